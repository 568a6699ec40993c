"""Activations as layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import tensor as ops
from ..compiler import jit
from ..tensor.core import Tensor
from ..tensor.op import checked_axes
from . import activations, constraints, initializers, regularizers
from .arguments import checked_integers, checked_number
from .checks import one_shape, refuse_mask, require_shape, require_tensor, widened
from .configured import add_configured
from .layer import Layer
from .masking import stepwise, stepwise_unfused, where_real, with_mask, zero_padding, zeroes_padding

_ACROSS_LAST_AXIS = (activations.glu, activations.log_softmax, activations.softmax)


@jit
def _fused(x: Tensor, function: Any, *settings: Any) -> Tensor:
    return function(x, *settings)


class Activation(Layer):
    """`activation(x)`, for a name in `nk.activations` or any function of a tensor.

    With a masked input, an activation that mixes steps, as a softmax over time does, raises.
    """

    supports_masking = True

    def __init__(self, activation: Any, **options: Any) -> None:
        super().__init__(**options)
        self.activation = activations.get(activation)

    @zeroes_padding
    def call(self, inputs: Tensor) -> Tensor:
        if require_tensor(inputs).ndim == 2 and self.activation in _ACROSS_LAST_AXIS:
            refuse_mask(inputs, "its last axis is time. The Softmax layer takes real steps only")
        inputs = widened(inputs, self.dtype)
        if self.activation is activations.linear:
            return zero_padding(inputs)
        if activations.is_fusable(self.activation):
            return stepwise(_fused, inputs, self.activation)
        return stepwise_unfused(lambda x: activations.keeping_mask(self.activation, x), inputs)


class ReLU(Layer):
    """min(x, max_value) above `threshold`, else negative_slope (x - threshold)."""

    supports_masking = True

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        limited = max_value is not None and max_value != math.inf
        self.max_value = checked_number(self, "max_value", max_value, 0) if limited else None
        self.negative_slope = checked_number(self, "negative_slope", negative_slope, 0)
        self.threshold = checked_number(self, "threshold", threshold, 0)

    @zeroes_padding
    def call(self, inputs: Tensor) -> Tensor:
        settings = self.negative_slope, self.max_value, self.threshold
        x = widened(require_tensor(inputs), self.dtype)
        return stepwise(_fused, x, activations.relu, *settings)


class LeakyReLU(Layer):
    """x, times `negative_slope` where it is negative."""

    supports_masking = True

    def __init__(self, negative_slope: float = 0.3, **options: Any) -> None:
        super().__init__(**options)
        self.negative_slope = checked_number(self, "negative_slope", negative_slope, 0)

    @zeroes_padding
    def call(self, inputs: Tensor) -> Tensor:
        return stepwise(_fused, require_tensor(inputs), activations.leaky_relu, self.negative_slope)


class ELU(Layer):
    """x where it is positive, else alpha (eˣ - 1)."""

    supports_masking = True

    def __init__(self, alpha: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.alpha = checked_number(self, "alpha", alpha)

    @zeroes_padding
    def call(self, inputs: Tensor) -> Tensor:
        return stepwise(_fused, require_tensor(inputs), activations.elu, self.alpha)


@jit
def _prelu(x: Tensor, alpha: Tensor) -> Tensor:
    return ops.relu(x) - alpha * ops.relu(-x)


class PReLU(Layer):
    """x, times the weight `alpha` where it is negative.

    `alpha` has the shape of one row of the input, with size 1 at `shared_axes`. A masked input
    needs its time axis, 1, among them.
    """

    supports_masking = True

    def __init__(
        self,
        alpha_initializer: Any = "zeros",
        alpha_regularizer: Any = None,
        alpha_constraint: Any = None,
        shared_axes: int | Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.alpha_initializer = initializers.get(alpha_initializer)
        self.alpha_regularizer = regularizers.get(alpha_regularizer)
        self.alpha_constraint = constraints.get(alpha_constraint)
        shared_axes = () if shared_axes is None else shared_axes
        self.shared_axes = checked_integers(self, "shared_axes", shared_axes)

    def build(self, input_shape: Any) -> None:
        shape = one_shape(input_shape)
        free = (0, *checked_axes(self.shared_axes, len(shape)))
        if any(size is None for axis, size in enumerate(shape) if axis not in free):
            raise ValueError(f"expected known sizes outside shared_axes, got shape {shape}")
        self._expected = tuple(None if axis in free else size for axis, size in enumerate(shape))
        sizes = [1 if size is None else size for size in self._expected[1:]]
        self.alpha = add_configured(self, "alpha", sizes)

    @zeroes_padding
    def call(self, inputs: Tensor) -> Tensor:
        require_shape(inputs, self._expected)
        if inputs.ndim > 1 and self._expected[1] is not None:
            refuse_mask(inputs, "each step has its own alpha. Put 1 in shared_axes")
        return stepwise(_prelu, widened(inputs, self.dtype), self.alpha)


@jit
def _softmax_of_real(x: Tensor, mask: Tensor, axes: tuple[int, ...]) -> Tensor:
    # With -inf as the filling, a row that is all padding would give NaN.
    real = ops.expand_dims(mask, range(2, x.ndim))
    filling = ops.where(ops.any(real, [axis for axis in axes if axis < 2], True), -math.inf, 0.0)
    return where_real(mask, ops.softmax(where_real(mask, x, ops.cast(filling, x.dtype)), axes), 0)


class Softmax(Layer):
    """exp(x) / Σ exp(x) over `axis`, an integer or a list of them.

    Over the time axis of a masked input, the real steps share all the weight.
    """

    supports_masking = True

    def __init__(self, axis: int | Sequence[int] = -1, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axis
        self._axes = checked_integers(self, "axis", axis)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        axes = checked_axes(self._axes, require_tensor(inputs).ndim)
        if mask is not None and min(axes, default=2) < 2:
            return _softmax_of_real(ops.cast(with_mask(inputs, None), self.dtype), mask, axes)
        axis, inputs = axes[0] if len(axes) == 1 else axes, widened(inputs, self.dtype)
        return stepwise(_fused, inputs, ops.softmax, axis)
