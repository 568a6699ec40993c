"""Layers without weights that leave each element in its place."""

from __future__ import annotations

import math
from typing import Any

from .. import tensor as ops
from ..compiler import jit
from ..tensor.core import Tensor, TensorLike, as_tensor
from .arguments import checked_number
from .checks import refuse_mask, require_tensor
from .layer import Layer
from .masking import stepwise, with_mask, zeroes_padding
from .regularizers import L1L2


class Identity(Layer):
    """Gives its input back: a tensor, or a nest of them."""

    supports_masking = True

    def call(self, inputs: Any) -> Any:
        return inputs


class ActivityRegularization(Identity):
    """The identity, which adds (l1 Σ|x| + l2 Σx²) / batch size to the loss."""

    def __init__(self, l1: float = 0.0, l2: float = 0.0, **options: Any) -> None:
        super().__init__(activity_regularizer=L1L2(l1, l2), **options)


@jit
def _steps_other_than(x: Tensor, value: float) -> Tensor:
    return ops.any(x == x if math.isnan(value) else x != value, range(2, x.ndim))


class Masking(Layer):
    """Marks as padding, and zeroes, each step of (batch, time, ...) that is all `mask_value`.

    `mask_value` may be NaN. Steps that were padding already stay so.
    """

    supports_masking = True

    def __init__(self, mask_value: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        special = mask_value != mask_value or mask_value in (math.inf, -math.inf)
        self.mask_value = mask_value if special else checked_number(self, "mask_value", mask_value)

    def call(self, inputs: Tensor) -> Tensor:
        if require_tensor(inputs).ndim < 3:
            raise ValueError(
                f"expected an input of shape (batch, time, features), got shape {inputs.shape}"
            )
        return inputs

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> Tensor:
        real = _steps_other_than(with_mask(as_tensor(inputs), None), self.mask_value)
        return real if previous_mask is None else real & previous_mask


@jit
def _rescaled(x: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
    return ops.cast(x, scale.dtype) * scale + offset


class Rescaling(Layer):
    """x * scale + offset, in the layer's dtype. Both are numbers, or broadcast along last axes."""

    supports_masking = True

    def __init__(self, scale: TensorLike, offset: TensorLike = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.scale, self.offset = Tensor(scale, self.dtype), Tensor(offset, self.dtype)

    @zeroes_padding
    def call(self, inputs: Tensor) -> Tensor:
        if require_tensor(inputs).mask is not None:
            for values in (self.scale, self.offset):
                if math.prod(values.shape[: max(values.ndim - inputs.ndim + 2, 0)]) > 1:
                    refuse_mask(inputs, "scale or offset differs from step to step")
        device = inputs.device
        return stepwise(_rescaled, inputs, self.scale.to(device), self.offset.to(device))
