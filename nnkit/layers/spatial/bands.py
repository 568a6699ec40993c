"""Convolving large inputs a band at a time.

For many filters, compiled code lays out all windows of one row of the batch side by side. Cutting a
long signal or a large image into overlapping bands, each a row of its own, keeps those in the
cache. It also gives every thread work, even at batch 1.
"""

from __future__ import annotations

import functools
import math

from ... import tensor as ops
from ...compiler import jit
from ...tensor.convolution import Padding, conv, padding_pairs
from ...tensor.core import Tensor
from ...tensor.windows import Slide, padded, windows

LARGE = 1 << 20  # elements in the windows of one row
_BAND = 1 << 17

_conv = jit(conv)


@functools.lru_cache(1024)
def window_elements(shape: tuple[int, ...], slides: tuple[Slide, ...]) -> int:
    """About how many elements the windows of one row of an input of `shape` have."""
    return (
        math.prod(shape[1:])
        * math.prod(s.size for s in slides)
        // math.prod(s.stride for s in slides)
    )


def conv_in_bands(x: Tensor, kernel: Tensor, slides: tuple[Slide, ...], padding: Padding) -> Tensor:
    """`conv`, with the first axis of `slides` cut up."""
    (before, after), *other_pads = padding_pairs("conv", x.shape[1:-1], slides, padding)
    first, length = slides[0], x.shape[1]
    count = (before + length + after - first.span) // first.stride + 1
    wanted = max(count * _BAND // window_elements(x.shape, slides), first.span - 1, 1)
    height = 1 << (wanted - 1).bit_length()  # each height is compiled separately
    bands = math.ceil(count / height)
    cut = _bands(x, before, bands, first.reach(height), height * first.stride)
    y = _conv(
        ops.reshape(cut, (len(x) * bands, *cut.shape[2:])),
        kernel,
        [slide.stride for slide in slides],
        [(0, 0), *((low, high) for low, high in other_pads)],
        [slide.dilation for slide in slides],
    )
    y = ops.reshape(y, (len(x), bands * height, *y.shape[2:]))
    return y if bands * height == count else y[:, :count]


@jit
def _bands(x: Tensor, before: int, count: int, size: int, stride: int) -> Tensor:
    """(batch, length, ...) after `before` zeros, as (batch, count, size, ...)."""
    rank, band = x.ndim - 2, Slide(size, stride)
    length, *rest = x.shape[1:-1]
    x = padded(x, [(before, max(band.reach(count) - before - length, 0)), *[(0, 0)] * len(rest)])
    cut = windows(x, [count, *rest], [band, *[Slide(1)] * len(rest)])
    return ops.moveaxis(ops.squeeze(cut, range(rank + 2, 2 * rank + 1)), rank + 1, 2)
