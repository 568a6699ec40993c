"""Normalisations that treat each row by itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import tensor as ops
from ..compiler import jit
from ..tensor.core import Tensor
from ..tensor.dispatch import sized_composite
from ..tensor.modes import modes
from ..tensor.op import checked_axes
from . import constraints, initializers, regularizers
from .arguments import checked_count, checked_integers, checked_number
from .checks import one_shape, refuse_mask, require_shape, require_tensor
from .configured import add_configured
from .layer import Layer
from .masking import stepwise, with_mask, zeroed, zeroes_padding
from .norms import unit_length


def along(values: Tensor, axes: tuple[int, ...], rank: int) -> Tensor:
    """`values`, whose own axes are `axes` of an input, made to broadcast against that input."""
    if axes[0] + len(axes) == rank:
        return values
    return ops.expand_dims(values, [a - axes[0] for a in range(axes[0], rank) if a not in axes])


def scaled_and_shifted(
    x: Tensor, gamma: Tensor | None, beta: Tensor | None, axes: tuple[int, ...]
) -> Tensor:
    x = x if gamma is None else x * along(gamma, axes, x.ndim)
    return x if beta is None else x + along(beta, axes, x.ndim)


def count_in_rows(x: Tensor, mask: Tensor | None, axes: Sequence[int]) -> Any:
    """How many real elements a sum over `axes` takes from each row: a number, or (batch, 1)."""
    if mask is None:
        return math.prod(x.shape[axis] for axis in axes)
    steps = ops.sum(ops.cast(mask, x.dtype), 1, keepdims=True)
    return steps * math.prod(x.shape[axis] for axis in axes if axis != 1)


def whole_batch_moments(
    x: Tensor, mask: Tensor | None, mean: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The moments of `x` over all ranks, and whether moving statistics may take them in."""
    has_items = None if mask is None else ops.any(mask)
    if modes.share is not None:
        mean, variance, has_items = _pooled_moments(x, mask, mean, variance)
    usable = ops.all(ops.isfinite(variance))  # then the mean is finite too
    return mean, variance, usable if has_items is None else usable & has_items


def _pooled_moments(
    x: Tensor, mask: Tensor | None, mean: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """From the moments of this rank's share `x`, those of the whole batch, and if it has items."""
    real = x.size if mask is None else ops.sum(mask) * (x.size // max(mask.size, 1))
    wide, spread = ops.cast(mean, "float64"), ops.cast(variance, "float64")
    terms = ops.stack([ops.ones_like(wide), wide, spread + ops.square(wide)]) * real
    # A trace must get as far as the assignment, to be refused as in one process.
    count, first, second = terms if modes.trace is not None else modes.share.summed(terms)
    wide, second = first / ops.maximum(count, 1), second / ops.maximum(count, 1)
    spread = ops.relu(second - ops.square(wide))
    return ops.cast(wide, mean.dtype), ops.cast(spread, mean.dtype), ops.all(count > 0)


class _AlongAxes(Layer):
    """A normalisation whose weights have the input's sizes at `axis`."""

    supports_masking = True

    def __init__(self, axis: Any, epsilon: float, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axis
        self._given_axes = checked_integers(self, "axis", axis)
        self.epsilon = checked_number(self, "epsilon", epsilon, 0)

    def _weight_shape(self, input_shape: Any) -> list[int]:
        shape = one_shape(input_shape)
        self._axes = checked_axes(self._given_axes, len(shape))
        sizes = [size for axis in self._axes if (size := shape[axis]) is not None]
        if not self._axes or 0 in self._axes or len(sizes) < len(self._axes):
            raise ValueError(
                f"expected axis {self.axis} to have a known size and not to be the batch, "
                f"got shape {shape}"
            )
        self._expected = tuple(n if axis in self._axes else None for axis, n in enumerate(shape))
        return sizes

    def _checked(self, inputs: Tensor) -> Tensor:
        require_shape(inputs, self._expected)
        if 1 in self._axes:
            refuse_mask(inputs, f"axis {self.axis} includes time, so each step has its own weights")
        return ops.cast(inputs, self.dtype)


class GammaBetaNormalization(_AlongAxes):
    """Has the weights `gamma`, with `scale`, and then `beta`, with `center`."""

    def __init__(
        self,
        axis: Any = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        *,
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(axis, epsilon, **options)
        self.center, self.scale = center, scale
        self.beta_initializer = initializers.get(beta_initializer)
        self.gamma_initializer = initializers.get(gamma_initializer)
        self.beta_regularizer = regularizers.get(beta_regularizer)
        self.gamma_regularizer = regularizers.get(gamma_regularizer)
        self.beta_constraint = constraints.get(beta_constraint)
        self.gamma_constraint = constraints.get(gamma_constraint)

    def build(self, input_shape: Any) -> None:
        shape = self._weight_shape(input_shape)
        self.gamma = add_configured(self, "gamma", shape) if self.scale else None
        self.beta = add_configured(self, "beta", shape) if self.center else None

    def _require_one_axis(self) -> None:
        if len(self._given_axes) != 1:
            raise ValueError(f"{type(self).__name__}: expected one axis, got {self.axis!r}")


def _over_root_mean_square(x: Tensor, axes: tuple[int, ...], epsilon: float) -> Tensor:
    return x * ops.rsqrt(ops.mean(ops.square(x), axes, keepdims=True) + epsilon)


@sized_composite
def layer_normalized(
    x: Tensor, gamma: Tensor | None, beta: Tensor | None, axes: tuple[int, ...], epsilon: float
) -> Tensor:
    centred = x - ops.mean(x, axes, keepdims=True)
    return scaled_and_shifted(_over_root_mean_square(centred, axes, epsilon), gamma, beta, axes)


_layer_normalized = jit(layer_normalized)


class LayerNormalization(GammaBetaNormalization):
    """gamma (x - mean(x)) / √(var(x) + epsilon) + beta, over `axis`: an integer or a list.

    `gamma` (with `scale`) and `beta` (with `center`) have the input's sizes at `axis`.
    """

    @zeroes_padding
    def call(self, inputs: Tensor) -> Tensor:
        x = self._checked(inputs)
        return stepwise(_layer_normalized, x, self.gamma, self.beta, self._axes, self.epsilon)


@jit
def _rms_normalized(x: Tensor, scale: Tensor, axes: tuple[int, ...], epsilon: float) -> Tensor:
    return scaled_and_shifted(_over_root_mean_square(x, axes, epsilon), scale, None, axes)


class RMSNormalization(_AlongAxes):
    """scale x / √(mean(x²) + epsilon), over `axis`. The weight `scale` has the sizes there."""

    def __init__(
        self, axis: int | Sequence[int] = -1, epsilon: float = 1e-6, **options: Any
    ) -> None:
        super().__init__(axis, epsilon, **options)

    def build(self, input_shape: Any) -> None:
        self.scale = self.add_weight(self._weight_shape(input_shape), "ones", name="scale")

    @zeroes_padding
    def call(self, inputs: Tensor) -> Tensor:
        x = self._checked(inputs)
        return stepwise(_rms_normalized, x, self.scale, self._axes, self.epsilon)


@jit
def _group_normalized(
    x: Tensor,
    mask: Tensor | None,
    gamma: Tensor | None,
    beta: Tensor | None,
    axis: int,
    groups: int,
    epsilon: float,
) -> Tensor:
    others = [other for other in range(1, x.ndim) if other != axis]
    rows, channels = len(x), x.shape[axis]
    grouped = (rows, groups, channels // groups)
    count = count_in_rows(x, mask, others)
    count = max(count, 1) if mask is None else ops.maximum(count, 1)

    def group_mean(values: Tensor) -> Tensor:
        # Channels are summed first, so that the long loops run over all of them at once.
        means = ops.mean(ops.reshape(ops.sum(values, others) / count, grouped), 2, keepdims=True)
        by_channel = ops.reshape(ops.broadcast_to(means, grouped), (rows, channels))
        return ops.expand_dims(by_channel, others)

    x = zeroed(x, mask)
    centred = zeroed(x - group_mean(x), mask)
    normalized = centred * ops.rsqrt(group_mean(ops.square(centred)) + epsilon)
    return zeroed(scaled_and_shifted(normalized, gamma, beta, (axis,)), mask)


class GroupNormalization(GammaBetaNormalization):
    """gamma (x - mean) / √(var + epsilon) + beta, for each row and each group of channels.

    The channels, at `axis`, form `groups` equal runs; -1 gives each its own. Mean and variance span
    all other axes but the batch, and only real steps. `gamma` and `beta` are (channels,).
    """

    def __init__(self, groups: int = 32, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._require_one_axis()
        self.groups = -1 if groups == -1 else checked_count(self, "groups", groups)

    def build(self, input_shape: Any) -> None:
        (channels,) = self._weight_shape(input_shape)
        self.groups = channels if self.groups == -1 else self.groups
        if channels % self.groups:
            raise ValueError(
                f"expected channels that form {self.groups} equal groups, got {channels}"
            )
        super().build(input_shape)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        x = with_mask(self._checked(inputs), None)
        settings = self._axes[0], self.groups, self.epsilon
        return _group_normalized(x, mask, self.gamma, self.beta, *settings)


_unit_length = jit(unit_length)


class UnitNormalization(Layer):
    """x / max(‖x‖, 1e-12), with the Euclidean norm over `axis`: an integer or a list."""

    supports_masking = True  # zeroed padding adds nothing to a norm over time

    def __init__(self, axis: int | Sequence[int] = -1, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axis
        self._axes = checked_integers(self, "axis", axis)

    @zeroes_padding
    def call(self, inputs: Tensor) -> Tensor:
        x = ops.cast(require_tensor(inputs), self.dtype)
        return stepwise(_unit_length, x, self._axes, 1e-12)
