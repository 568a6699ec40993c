"""Convolution and pooling over the axes between the batch and the channels.

Sizes, strides and dilation rates are one integer, or one an axis. `padding` is "valid" (none),
"same" (ceil(length / stride) outputs, with any odd element of padding at the end), or a
(before, after) pair an axis.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

from . import pointwise, reductions, shapes
from .core import Tensor, TensorLike
from .indexing import positions
from .windows import Slide, offset_axes, overlap_add, padded, windows

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | Sequence[tuple[int, int]]
FEW_FILTERS = 64
"""With up to so many in a group, compiled code on the CPU makes no copy of the windows."""
_MOST_PRODUCTS = 32  # more groups than this are too narrow for a matrix product each


def conv(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: Sizes = 1,
    padding: Padding = "valid",
    dilation_rate: Sizes = 1,
) -> Tensor:
    """y[b, i, f] = Σ x[b, i stride + k dilation, c] kernel[k, c, f], summed over k and c.

    (batch, *lengths, channels) and a kernel (*sizes, channels / groups, filters) give
    (batch, *counts, filters). Each group of filters sees its own group of channels.
    """
    x, kernel = pointwise.promoted((inputs, kernel), floating=True)
    slides = _slides("conv", x, _kernel_sizes("conv", x, kernel), strides, dilation_rate)
    width, filters = kernel.shape[-2:]
    groups = x.shape[-1] // width if width else 0
    if not groups or groups * width != x.shape[-1] or filters % groups:
        raise ValueError(
            f"conv: a kernel of shape {kernel.shape} does not fit {x.shape[-1]} channels"
        )
    if width == 1 < groups < filters:  # with a channel for each filter, vectors run along those
        x, groups = shapes.repeat(x, filters // groups, -1), filters
    patches = _patches("conv", x, slides, padding)[0]
    if groups == 1:
        return _filtered(patches, kernel)
    if width == 1 or groups > _MOST_PRODUCTS:
        return _filtered_elementwise(patches, kernel, groups)
    pairs = zip(shapes.split(patches, groups, -1), shapes.split(kernel, groups, -1), strict=True)
    return shapes.concatenate([_filtered(*pair) for pair in pairs], -1)


def _filtered(patches: Tensor, kernel: Tensor) -> Tensor:
    depth = math.prod(kernel.shape[:-1])
    rows = shapes.reshape(patches, (*patches.shape[: kernel.ndim - 1], depth))
    return _of_fixed_width(rows @ _as_matrix(kernel))


def _as_matrix(kernel: Tensor) -> Tensor:
    return shapes.reshape(kernel, (math.prod(kernel.shape[:-1]), kernel.shape[-1]))


def _of_fixed_width(x: Tensor) -> Tensor:
    """A slice of all channels makes their number known to compiled code, which fits tiles to it."""
    return x if x.trace is None else shapes.sliced(x, x.ndim - 1, 0, x.shape[-1])


def _filtered_elementwise(patches: Tensor, kernel: Tensor, groups: int) -> Tensor:
    *sizes, width, filters = kernel.shape
    rank = len(sizes)
    offsets = range(rank + 1, 2 * rank + 1)
    if width == 1:
        return reductions.sum(patches * shapes.squeeze(kernel, -2), offsets)
    grouped = shapes.reshape(patches, (*patches.shape[:-1], groups, width, 1))
    weights = shapes.swapaxes(shapes.reshape(kernel, (*sizes, width, groups, -1)), -2, -3)
    sums = reductions.sum(grouped * weights, (*offsets, grouped.ndim - 2))
    return shapes.reshape(sums, (*sums.shape[:-2], filters))


def conv_transpose(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: Sizes = 1,
    padding: str = "valid",
    output_padding: Sizes | None = None,
    dilation_rate: Sizes = 1,
) -> Tensor:
    """The adjoint of `conv`: x[b, i, c] kernel[k, f, c] is added to y[b, i stride + k dilation, f].

    (batch, *lengths, channels) and a kernel (*sizes, filters, channels) give `filters` channels.
    With s the kernel's dilated size, a length n becomes (n - 1) stride + max(s, stride) if
    `padding` is "valid", and n stride if it is "same". With `output_padding` p, these are
    (n - 1) stride + s + p and (n - 1) stride + s mod 2 + p.
    """
    name = "conv_transpose"
    x, kernel = pointwise.promoted((inputs, kernel), floating=True)
    slides = _slides(name, x, _kernel_sizes(name, x, kernel), strides, dilation_rate)
    if kernel.shape[-1] != x.shape[-1]:
        raise ValueError(
            f"{name}: a kernel of shape {kernel.shape} does not fit {x.shape[-1]} channels"
        )
    if padding not in ("valid", "same"):
        raise ValueError(f'{name}: expected padding "valid" or "same", got {padding!r}')
    extras: Sequence[int | None] = [None] * len(slides)
    if output_padding is not None:
        extras = _each_axis(name, "output_padding", output_padding, len(slides), least=0)
    starts, counts, lengths = [], [], []
    for length, slide, extra in zip(x.shape[1:-1], slides, extras, strict=True):
        start, last = transposed_span(slide, padding, extra)
        starts.append(Slide(1, start=start))
        counts.append((length - 1) * slide.stride + last if length else 0)
        lengths.append(max(slide.reach(length), start + counts[-1]))
    rows = _of_fixed_width(x) @ _as_matrix(kernel).T
    parts = shapes.reshape(rows, (*x.shape[:-1], *kernel.shape[:-1]))
    kept = windows(overlap_add(parts, lengths, slides), counts, starts)
    return shapes.squeeze(kept, offset_axes(x))


def transposed_span(slide: Slide, padding: str, extra: int | None) -> tuple[int, int]:
    """How many elements are cut from the front, and how many one input alone would give."""
    if padding == "valid":
        return 0, max(slide.span, slide.stride) if extra is None else slide.span + extra
    length = slide.stride if extra is None else slide.span % 2 + extra
    return max(slide.span - length, 0) // 2, length


def max_pool(
    inputs: TensorLike, pool_size: Sizes, strides: Sizes | None = None, padding: Padding = "valid"
) -> Tensor:
    """The largest value of each window, padding aside. Ties share the gradient equally.

    (batch, *lengths, channels) to (batch, *counts, channels). `strides` defaults to `pool_size`.
    """
    x = pointwise.as_floats(inputs)
    slides = _slides("max_pool", x, pool_size, pool_size if strides is None else strides, 1)
    patches, inside = _patches("max_pool", x, slides, padding, marking=True)
    if inside is not None:
        patches = pointwise.where(inside, patches, -math.inf)
    return reductions.max(patches, offset_axes(x))


def average_pool(
    inputs: TensorLike, pool_size: Sizes, strides: Sizes | None = None, padding: Padding = "valid"
) -> Tensor:
    """The mean of each window, in which padding does not count. Shapes are as in `max_pool`."""
    x = pointwise.as_floats(inputs)
    slides = _slides("average_pool", x, pool_size, pool_size if strides is None else strides, 1)
    patches, inside = _patches("average_pool", x, slides, padding, marking=True)
    axes = offset_axes(x)
    if inside is None:
        return reductions.mean(patches, axes)
    return reductions.sum(patches, axes) / reductions.sum(pointwise.cast(inside, x.dtype), axes)


def _patches(
    name: str, x: Tensor, slides: list[Slide], padding: Padding, marking: bool = False
) -> tuple[Tensor, Tensor | None]:
    """The windows of `x` padded with zeros and, if `marking` padding, which elements are real."""
    lengths = x.shape[1:-1]
    pads = padding_pairs(name, lengths, slides, padding)
    totals = [n + before + after for n, (before, after) in zip(lengths, pads, strict=True)]
    counts = [(n - s.span) // s.stride + 1 for n, s in zip(totals, slides, strict=True)]
    if padding == "same":
        counts = [count if n else 0 for count, n in zip(counts, lengths, strict=True)]
    elif min(counts) < 1:
        spans = tuple(slide.span for slide in slides)
        raise ValueError(f"{name}: a window of {spans} does not fit an input of shape {x.shape}")
    if not any(map(any, pads)):
        return windows(x, counts, slides), None
    x = padded(x, pads)
    if not marking:
        return windows(x, counts, slides), None
    inside: Any = True
    for axis, (length, (before, _)) in enumerate(zip(lengths, pads, strict=True), 1):
        place = positions(x, axis) - before
        inside = (place >= 0) & (place < length) & inside
    return windows(x, counts, slides), windows(inside, counts, slides)


def padding_pairs(
    name: str, lengths: Sequence[int], slides: Sequence[Slide], padding: Padding
) -> list[Sequence[int]]:
    if padding == "valid":
        return [(0, 0)] * len(slides)
    if padding == "same":
        return list(map(same_padding, lengths, slides))
    if not isinstance(padding, (tuple, list)) or len(padding) != len(slides):
        raise ValueError(
            f'{name}: expected padding "valid", "same" or {len(slides)} pairs, got {padding!r}'
        )
    return [_each_axis(name, "each pair of padding", pair, 2, least=0) for pair in padding]


def same_padding(length: int, slide: Slide) -> Sequence[int]:
    total = max(slide.reach(-(-length // slide.stride)) - length, 0)
    return total // 2, total - total // 2


def _kernel_sizes(name: str, x: Tensor, kernel: Tensor) -> Sequence[int]:
    if kernel.ndim != x.ndim:
        raise ValueError(
            f"{name}: expected an input and a kernel of one rank, got {x.shape} and {kernel.shape}"
        )
    return kernel.shape[:-2]


def _slides(name: str, x: Tensor, sizes: Sizes, strides: Sizes, dilations: Sizes) -> list[Slide]:
    if x.ndim < 3:
        raise ValueError(f"{name}: expected shape (batch, *lengths, channels), got {x.shape}")
    given = {"the window's size": sizes, "strides": strides, "dilation_rate": dilations}
    return list(map(Slide, *[_each_axis(name, *item, x.ndim - 2) for item in given.items()]))


def _each_axis(name: str, role: str, value: Any, rank: int, least: int = 1) -> list[int]:
    values = value if isinstance(value, (tuple, list)) else [value] * rank
    if len(values) != rank or any(not isinstance(n, numbers.Integral) or n < least for n in values):
        raise ValueError(
            f"{name}: expected {role} as one or {rank} integers of {least} or more, got {value!r}"
        )
    return list(map(int, values))
