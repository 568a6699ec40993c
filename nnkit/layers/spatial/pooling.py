"""The maximum or mean of each window, or of all positions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

from ... import tensor as ops
from ...compiler import jit
from ...tensor.convolution import average_pool, max_pool
from ...tensor.core import Tensor
from ...tensor.windows import Slide
from ..arguments import checked_choice
from ..checks import require_tensor
from ..masking import where_real
from . import geometry
from .base import LocalLayer, SpatialLayer, checked_sizes


class Pooling(LocalLayer):
    _pool: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        pool_size: Any,
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(data_format, name=name, **options)
        self.pool_size = checked_sizes(self, "pool_size", pool_size, self.rank)
        strides = pool_size if strides is None else strides
        self.strides = checked_sizes(self, "strides", strides, self.rank)
        self.padding = checked_choice(self, "padding", padding, ("valid", "same"))
        slides = map(Slide, self.pool_size, self.strides)
        self._set_geometry(geometry.sliding(slide, self.padding) for slide in slides)

    def _transform(self, x: Tensor) -> Tensor:
        pool = type(self)._pool
        return self._with_channels_last(pool, x, self.pool_size, self.strides, self.padding)


class MaxPooling(Pooling):
    _pool = jit(max_pool)
    _neutral = -math.inf

    def __init__(self, pool_size: Any = 2, *args: Any, **options: Any) -> None:
        super().__init__(pool_size, *args, **options)


class AveragePooling(Pooling):
    _pool = jit(average_pool)

    def _transform_padded(self, x: Tensor, real_inputs: Tensor, real_outputs: Tensor) -> Tensor:
        if self.padding == "valid":
            return self._transform(x)
        return _mean_of_real(self._transform, x, real_inputs, real_outputs)


@jit
def _mean_of_real(
    pool: Callable[[Tensor], Tensor], x: Tensor, real_inputs: Tensor, real_outputs: Tensor
) -> Tensor:
    real_share = pool(ops.cast(ops.expand_dims(real_inputs, 2), x.dtype))
    return pool(x) / where_real(real_outputs, real_share, 1)


class MaxPooling1D(MaxPooling):
    """The maximum of each window: (batch, time, channels) to (batch, new time, channels).

    Windows of `pool_size` steps start `strides` apart, by default `pool_size`. With
    `padding="same"` they overhang both ends, for ceil(time / strides) outputs.
    A masked row gives what it gives with its masked steps deleted.
    """

    rank = 1


class MaxPooling2D(MaxPooling):
    """As `MaxPooling1D`, for (batch, height, width, channels), and without masks."""

    rank = 2


class MaxPooling3D(MaxPooling):
    """As `MaxPooling1D`, for (batch, depth, height, width, channels), and without masks."""

    rank = 3


class AveragePooling1D(AveragePooling):
    """The mean of each window: (batch, time, channels) to (batch, new time, channels).

    The windows are those of `MaxPooling1D`. What overhangs an end does not count in the mean.
    """

    rank = 1


class AveragePooling2D(AveragePooling):
    """As `AveragePooling1D`, for (batch, height, width, channels), and without masks."""

    rank = 2


class AveragePooling3D(AveragePooling):
    """As `AveragePooling1D`, for (batch, depth, height, width, channels), and without masks."""

    rank = 3


class GlobalPooling(SpatialLayer):
    _reduce: ClassVar[Callable[..., Tensor]]

    def __init__(
        self, data_format: str | None = None, keepdims: bool = False, **options: Any
    ) -> None:
        super().__init__(data_format, **options)
        self.keepdims = bool(keepdims)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        self._require_shape(require_tensor(inputs).shape)
        x, mask = self._without_mask(self._as_floats(inputs), mask)
        if mask is None:
            self._require_sizes(x.shape, [1] * self.rank)
        elif not x.shape[1]:
            return ops.sum(x, 1, self.keepdims)  # zeros, as for any rows without real steps
        return type(self)._reduce(x, mask, self._axes, self.keepdims)

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> None:
        return None


@jit
def _global_max(x: Tensor, mask: Tensor | None, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    if mask is None:
        return ops.max(x, axes, keepdims)
    largest = ops.max(where_real(mask, x, -math.inf), axes, keepdims)
    return ops.where(ops.any(ops.expand_dims(mask, 2), axes, keepdims), largest, 0)


@jit
def _global_mean(x: Tensor, mask: Tensor | None, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    if mask is None:
        return ops.mean(x, axes, keepdims)
    count = ops.sum(ops.expand_dims(mask, 2), axes, keepdims)
    return ops.sum(where_real(mask, x, 0), axes, keepdims) / ops.maximum(count, 1)


class GlobalMaxPooling1D(GlobalPooling):
    """The maximum over real steps, or 0: (batch, time, channels) to (batch, channels).

    With `keepdims` the time axis stays, with size 1.
    """

    rank, _reduce = 1, _global_max


class GlobalMaxPooling2D(GlobalPooling):
    """The maximum over positions: (batch, height, width, channels) to (batch, channels)."""

    rank, _reduce = 2, _global_max


class GlobalMaxPooling3D(GlobalPooling):
    """The maximum over positions: (batch, depth, height, width, channels) to (batch, channels)."""

    rank, _reduce = 3, _global_max


class GlobalAveragePooling1D(GlobalPooling):
    """The mean over real steps, or 0: (batch, time, channels) to (batch, channels).

    With `keepdims` the time axis stays, with size 1.
    """

    rank, _reduce = 1, _global_mean


class GlobalAveragePooling2D(GlobalPooling):
    """The mean over positions: (batch, height, width, channels) to (batch, channels)."""

    rank, _reduce = 2, _global_mean


class GlobalAveragePooling3D(GlobalPooling):
    """The mean over positions: (batch, depth, height, width, channels) to (batch, channels)."""

    rank, _reduce = 3, _global_mean
