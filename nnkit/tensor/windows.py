"""Sliding windows and their adjoint, from which convolutions and pooling are made.

A signal is (batch, *lengths, channels), and its windows are (batch, *counts, *sizes, channels).
Along each axis, element k of window i is element `start + i stride + k dilation` of the signal.
Lengths and counts are given, not derived from each other, so compiled code leaves both open.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import shapes
from .core import Tensor
from .devices import Array
from .dispatch import apply
from .op import Kind, Op, Shape, each


class Slide(NamedTuple):
    """How windows move along one axis."""

    size: int
    stride: int = 1
    dilation: int = 1
    start: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def reach(self, count: int) -> int:
        """The length that `count` windows need."""
        return self.start + (count - 1) * self.stride + self.span if count else 0


def _require_fit(signal: Shape, windows: Shape, slides: tuple[Slide, ...]) -> None:
    rank = len(slides)
    expected = (signal[0], *[slide.size for slide in slides], int(signal[-1]))
    fits = len(signal) == rank + 2 and (windows[0], *windows[rank + 1 :]) == expected
    # Symbolic sizes have passed this check as numbers.
    for slide, count, length in zip(slides, windows[1:], signal[1:], strict=False):
        if type(count) is int and type(length) is int:
            fits = fits and slide.reach(count) <= length
    if not fits:
        raise ValueError(f"windows of shape {windows} do not fit shape {signal}")


def _windows_shape(signal: Shape, shape: Shape, slides: tuple[Slide, ...]) -> Shape:
    _require_fit(signal, shape, slides)
    return shape


def _signal_shape(windows: Shape, shape: Shape, slides: tuple[Slide, ...]) -> Shape:
    _require_fit(shape, windows, slides)
    return shape


def _windows(xp: Any, x: Array, shape: Shape, slides: tuple[Slide, ...]) -> Array:
    _require_fit(x.shape, shape, slides)
    x = x[(slice(None), *[slice(slide.start, None) for slide in slides])]
    batch, *steps, channel = x.strides
    between = [step * slide.stride for step, slide in zip(steps, slides, strict=True)]
    within = [step * slide.dilation for step, slide in zip(steps, slides, strict=True)]
    return xp.lib.stride_tricks.as_strided(x, shape, (batch, *between, *within, channel))


def _overlap_add(xp: Any, parts: Array, shape: Shape, slides: tuple[Slide, ...]) -> Array:
    total = xp.zeros(shape, parts.dtype)
    targets = _windows(xp, total, parts.shape, slides)
    for offset in itertools.product(*[range(slide.size) for slide in slides]):
        targets[(..., *offset, slice(None))] += parts[(..., *offset, slice(None))]
    return total


WINDOWS: Op = Op(
    "windows",
    Kind.VIEW,
    _windows,
    _windows_shape,
    each(lambda g, y, x, shape, slides: apply(OVERLAP_ADD, g, shape=x.shape, slides=slides)),
    reads="nothing",
)
OVERLAP_ADD: Op = Op(
    "overlap_add",
    Kind.STRUCTURAL,
    _overlap_add,
    _signal_shape,
    each(lambda g, y, x, shape, slides: apply(WINDOWS, g, shape=x.shape, slides=slides)),
    reads="nothing",
)


def windows(x: Tensor, counts: Sequence[int], slides: Sequence[Slide]) -> Tensor:
    """A view of `counts` windows along the axes between the first and the last."""
    shape = (x.shape[0], *counts, *[slide.size for slide in slides], x.shape[-1])
    return apply(WINDOWS, x, shape=shape, slides=tuple(slides))


def overlap_add(parts: Tensor, lengths: Sequence[int], slides: Sequence[Slide]) -> Tensor:
    """A signal of `lengths` that starts at zero and has each window added at its place."""
    shape = (parts.shape[0], *lengths, parts.shape[-1])
    return apply(OVERLAP_ADD, parts, shape=shape, slides=tuple(slides))


def offset_axes(x: Tensor) -> range:
    """The axes that run within the windows of `x`."""
    return range(x.ndim - 1, 2 * x.ndim - 3)


def padded(x: Tensor, margins: Sequence[Sequence[int]]) -> Tensor:
    """A signal with zeros around it: a (before, after) pair of counts for each of its lengths."""
    lengths = [n + sum(pair) for n, pair in zip(x.shape[1:-1], margins, strict=True)]
    places = [Slide(1, start=before) for before, _ in margins]
    return overlap_add(shapes.expand_dims(x, offset_axes(x)), lengths, places)


def cropped(x: Tensor, margins: Sequence[Sequence[int]]) -> Tensor:
    """A view of a signal without a (before, after) pair of counts for each of its lengths."""
    counts = [n - sum(pair) for n, pair in zip(x.shape[1:-1], margins, strict=True)]
    places = [Slide(1, start=before) for before, _ in margins]
    return shapes.squeeze(windows(x, counts, places), offset_axes(x))


def enlarged(x: Tensor, factors: Sequence[int]) -> Tensor:
    """A signal with each element repeated, by one factor for each of its lengths."""
    *lead, channels = x.shape
    parts = shapes.broadcast_to(shapes.expand_dims(x, offset_axes(x)), (*lead, *factors, channels))
    lengths = [n * factor for n, factor in zip(lead[1:], factors, strict=True)]
    return overlap_add(parts, lengths, [Slide(factor, factor) for factor in factors])
