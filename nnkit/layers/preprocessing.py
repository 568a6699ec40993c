"""Standardising features by the statistics of a data set."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .. import tensor as ops
from ..compiler import jit
from ..tensor.core import Tensor, TensorLike
from ..tensor.op import checked_axes
from .arguments import checked_integers
from .checks import one_shape, refuse_mask, require_shape, require_tensor
from .layer import Layer
from .masking import stepwise, zeroes_padding
from .norms import EPSILON

_BLOCK_ELEMENTS = 1 << 18


@jit
def _standardized(
    x: Tensor, mean: Tensor, variance: Tensor, sizes: tuple[int | None, ...], invert: bool
) -> Tensor:
    shape = tuple(size or 1 for size in sizes)
    mean = ops.reshape(mean, shape)
    deviation = ops.reshape(ops.maximum(ops.sqrt(variance), EPSILON), shape)
    return mean + x * deviation if invert else (x - mean) / deviation


class Normalization(Layer):
    """(x - mean) / max(√variance, 1e-7), or with `invert` the reverse.

    Each position at `axis`, an integer or a list, has its own statistics; with None there is one
    pair for all. Give `mean` and `variance`, or call `adapt` before training. Without the former,
    the weights are `mean`, `variance` and Keras's unused `count`, none of them trainable.
    """

    supports_masking = True

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: TensorLike | None = None,
        variance: TensorLike | None = None,
        invert: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.axis = checked_integers(self, "axis", () if axis is None else axis)
        self.invert = invert
        if (mean is None) != (variance is None):
            raise ValueError("Normalization: expected both mean and variance, or neither")
        self._given = [np.array(x, self.dtype) for x in (mean, variance) if x is not None]
        if self._given and not (np.isfinite(self._given[0]).all() and (self._given[1] >= 0).all()):
            raise ValueError("Normalization: expected a finite mean and a variance of 0 or more")

    def build(self, input_shape: Any) -> None:
        shape = one_shape(input_shape)
        axes = checked_axes(self.axis, len(shape))
        sizes = [size for axis in axes if (size := shape[axis]) is not None]
        if 0 in axes or len(sizes) < len(axes):
            raise ValueError(
                f"expected axis {self.axis} to have a known size and not to be the batch, got "
                f"shape {shape}. For a single feature without an axis, pass axis=None"
            )
        first = min(axes, default=len(shape))
        self._expected = tuple(shape[a] if a in axes else None for a in range(first, len(shape)))
        if self._given:
            self.mean, self.variance = (
                Tensor(np.broadcast_to(x, sizes).copy()) for x in self._given
            )
            return
        self.mean = self.add_weight(sizes, "zeros", trainable=False, name="mean")
        self.variance = self.add_weight(sizes, "ones", trainable=False, name="variance")
        self.count = self.add_weight((), "zeros", trainable=False, name="count")

    def _kept_axes(self, x: Tensor) -> tuple[int, ...]:
        """Negative axes fit any rank, so statistics of single steps serve for sequences."""
        rank, expected = x.ndim, self._expected
        require_shape(x, (None,) * max(rank - len(expected), 1) + expected)
        axes = checked_axes(self.axis, rank)
        if axes and axes[0] != rank - len(expected):
            raise ValueError(f"expected as many axes as when it was built, got shape {x.shape}")
        if 1 in axes:
            refuse_mask(x, f"axis {self.axis} includes time, so each step has its own statistics")
        return axes

    @zeroes_padding
    def call(self, inputs: Tensor) -> Tensor:
        self._kept_axes(require_tensor(inputs))
        x, device = ops.cast(inputs, self.dtype), inputs.device
        mean, variance = self.mean.to(device), self.variance.to(device)
        return stepwise(_standardized, x, mean, variance, self._expected, self.invert)

    def adapt(self, data: Any) -> None:
        """Take the mean and variance of the real steps of `data`, reading a block at a time.

        `data` is an array, tensor, frame or h5py dataset, a list of sequences, or a finite
        iterable of batches: x, (x, y) or (x, y, sample_weight), of which only x counts.
        """
        if self._given:
            raise ValueError(f"{self!r} was given its mean and variance, so it cannot adapt")
        count, mean, squares = 0, np.zeros(()), np.zeros(())
        for block in _blocks(data):
            if not self.built:
                self.build((None, *block.shape[1:]))
            axes = self._kept_axes(block)
            values = np.moveaxis(block.numpy(), axes, range(-len(axes), 0))
            values = values if block.mask is None else values[block.mask.numpy()]
            values = values.reshape(-1, *self.mean.shape).astype(np.float64)
            if not np.isfinite(values).all():
                raise ValueError(f"{self!r}: expected finite data to adapt to, got NaN or infinity")
            if len(values):  # sums of squares about each block's own mean lose no digits
                count, shift = count + len(values), values.mean(0) - mean
                share = len(values) / count
                squares = squares + len(values) * (values.var(0) + shift**2 * (1 - share))
                mean = mean + shift * share
        if not count:
            raise ValueError(f"{self!r}: expected some data to adapt to, got none")
        self.mean.assign(mean)
        self.variance.assign(squares / count)


def _blocks(data: Any) -> Iterator[Tensor]:
    if isinstance(data, list) and data and not isinstance(data[0], tuple) and np.ndim(data[0]) < 2:
        rows = [np.atleast_1d(row) for row in data]  # numbers, vectors, or sequences of numbers
        data = np.stack(rows) if len(set(map(len, rows))) == 1 else np.concatenate(rows)
    if isinstance(data, Tensor):
        yield data
    elif hasattr(data, "shape"):
        size = max(_BLOCK_ELEMENTS // max(math.prod(data.shape[1:]), 1), 1)
        table = getattr(data, "iloc", data)
        for start in range(0, data.shape[0], size):
            yield Tensor(np.asarray(table[start : start + size], np.float64))
    else:
        for batch in data:
            paired = isinstance(batch, tuple | list) and batch and hasattr(batch[0], "shape")
            x = batch[0] if paired else batch
            yield from _blocks(x if hasattr(x, "shape") else np.array(x))
