"""Up-sampling, padding and cropping."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import tensor as ops
from ...compiler import jit
from ...tensor.core import Tensor
from ...tensor.modes import modes
from ...tensor.shapes import sliced
from ...tensor.windows import cropped, enlarged, padded
from ..arguments import checked_choice
from .base import LocalLayer, checked_sizes, is_sequence
from .geometry import Geometry


@jit
def _resized(resize: Callable[..., Tensor], x: Tensor, amounts: tuple, first: Any) -> Tensor:
    """`resize(x, amounts)`. Channels that come first are one more axis, with the amount `first`."""
    if first is None:
        return resize(x, amounts)
    return ops.squeeze(resize(ops.expand_dims(x, -1), (first, *amounts)), -1)


class UpSampling(LocalLayer):
    _needs_floats = False

    def __init__(self, size: Any = 2, data_format: str | None = None, **options: Any) -> None:
        super().__init__(data_format, **options)
        self._factors = sizes = checked_sizes(self, "size", size, self.rank)
        self.size = sizes[0] if self.rank == 1 else sizes
        self._set_geometry(Geometry(up=factor) for factor in sizes)

    def _transform(self, x: Tensor) -> Tensor:
        return _resized(enlarged, x, self._factors, 1 if self._channels_first else None)


class UpSampling1D(UpSampling):
    """Repeats each step, and its mask: (batch, time, channels) to (batch, time size, channels)."""

    rank = 1


class UpSampling2D(UpSampling):
    """Enlarges the height and width of (batch, height, width, channels) by the factors `size`.

    `interpolation` is "nearest", which repeats pixels, or "bilinear", which takes pixels to be
    samples at their centres, and the edges to go on unchanged.
    """

    rank = 2

    def __init__(
        self,
        size: Any = 2,
        data_format: str | None = None,
        interpolation: str = "nearest",
        **options: Any,
    ) -> None:
        super().__init__(size, data_format, **options)
        self.interpolation = checked_choice(
            self, "interpolation", interpolation, ("nearest", "bilinear")
        )

    def _transform(self, x: Tensor) -> Tensor:
        if self.interpolation == "nearest":
            return super()._transform(x)
        for axis, factor in zip(self._axes, self._factors, strict=True):
            x = _interpolated(self._as_floats(x), factor, axis)
        return x


class UpSampling3D(UpSampling):
    """Repeats the voxels of (batch, depth, height, width, channels) by the factors `size`."""

    rank = 3


def _interpolated(x: Tensor, factor: int, axis: int) -> Tensor:
    parts = _neighbours(x.shape[axis], factor, x.ndim - 1 - axis, x.dtype)
    return _blended(x, axis, *[Tensor(part, device=x.device) for part in parts])


@functools.lru_cache(64)
def _neighbours(size: int, factor: int, later_axes: int, dtype: np.dtype) -> tuple[np.ndarray, ...]:
    """For each new pixel: the old ones below and above it, and the share of the latter."""
    centres = np.clip((np.arange(size * factor) + 0.5) / factor - 0.5, 0, size - 1)
    below, above = np.floor(centres).astype(int), np.ceil(centres).astype(int)
    # A pixel hit exactly is both neighbours. A share of 0 would turn infinity into NaN.
    share = np.where(below == above, 0.5, centres - below).astype(dtype)
    return below, above, share.reshape(-1, *[1] * later_axes)


@jit
def _blended(x: Tensor, axis: int, below: Tensor, above: Tensor, share: Tensor) -> Tensor:
    return ops.take(x, below, axis) * (1 - share) + ops.take(x, above, axis) * share


class Margins(LocalLayer):
    _needs_floats = False

    def _checked_margins(self, name: str, value: Any) -> Any:
        """Notes a (before, after) pair for each axis. Returns them, or in 1D the only one."""
        margins = value if self.rank > 1 and is_sequence(value) else [value] * self.rank
        if len(margins) != self.rank:
            raise ValueError(
                f"{type(self).__name__}: expected {name} to be an integer, or {self.rank} "
                f"integers or (before, after) pairs, got {value!r}"
            )
        self._margins = tuple(checked_sizes(self, name, pair, 2, least=0) for pair in margins)
        return self._margins[0] if self.rank == 1 else self._margins


class ZeroPadding(Margins):
    def __init__(self, padding: Any = 1, data_format: str | None = None, **options: Any) -> None:
        super().__init__(data_format, **options)
        self.padding = self._checked_margins("padding", padding)
        self._set_geometry(Geometry(extra=sum(pair), takes_empty=True) for pair in self._margins)

    def _transform(self, x: Tensor) -> Tensor:
        return _resized(padded, x, self._margins, (0, 0) if self._channels_first else None)


class ZeroPadding1D(ZeroPadding):
    """Adds steps of zeros to (batch, time, channels): `padding` at each end, or (before, after).

    In a masked row they go around the real steps, and are real themselves.
    """

    rank = 1


class ZeroPadding2D(ZeroPadding):
    """Adds zeros around (batch, height, width, channels).

    `padding` is one number for all sides, or for each axis a number or a (before, after) pair.
    """

    rank = 2


class ZeroPadding3D(ZeroPadding):
    """As `ZeroPadding2D`, for (batch, depth, height, width, channels)."""

    rank = 3


class Cropping(Margins):
    def __init__(self, cropping: Any = 1, data_format: str | None = None, **options: Any) -> None:
        super().__init__(data_format, **options)
        self.cropping = self._checked_margins("cropping", cropping)
        self._set_geometry(Geometry(extra=-sum(pair)) for pair in self._margins)

    def _transform(self, x: Tensor) -> Tensor:
        # Both passes of the next layer would copy a view that has gaps within its rows.
        if self.rank > 1 and x.requires_grad and modes.recording:
            return _resized(cropped, x, self._margins, (0, 0) if self._channels_first else None)
        for axis, (before, after) in zip(self._axes, self._margins, strict=True):
            x = sliced(x, axis, before, x.shape[axis] - after)
        return x


class Cropping1D(Cropping):
    """Cuts steps off (batch, time, channels): `cropping` at each end, or (before, after).

    A masked row loses real steps, wherever its padding is.
    """

    rank = 1


class Cropping2D(Cropping):
    """Cuts the margins off (batch, height, width, channels).

    `cropping` is one number for all sides, or for each axis a number or a (before, after) pair.
    """

    rank = 2

    def __init__(self, cropping: Any = 0, data_format: str | None = None, **options: Any) -> None:
        super().__init__(cropping, data_format, **options)


class Cropping3D(Cropping):
    """As `Cropping2D`, for (batch, depth, height, width, channels)."""

    rank = 3
