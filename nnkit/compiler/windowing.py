"""Finding products of sliding windows that can work on the signal where it lies.

A convolution is written as a copy of all windows, times a matrix. With few filters that copy, which
is many times as large as the signal, takes about as long as the product.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from .. import tensor as ops
from ..tensor.convolution import FEW_FILTERS
from ..tensor.core import Tensor
from ..tensor.dispatch import apply
from ..tensor.op import Kind, Op, Shape, broadcast_shapes, is_one
from ..tensor.pointwise import IDENTITY, MULTIPLY
from ..tensor.products import MATMUL, OUTER_SUM
from ..tensor.reductions import SUM
from ..tensor.shapes import RESHAPE, SLICE
from ..tensor.windows import OVERLAP_ADD, WINDOWS, Slide
from . import views
from .graph import Graph, Node

_LEAST_CHANNELS = 8  # fewer fill too little of a vector to be added to a signal one tap at a time
_LEAST_TAPS = 8  # a sum of fewer is faster unrolled, since it then fuses with what follows


class _ScheduledOp(Op):
    """It arises after differentiation and is only ever compiled, so it is not in the op table."""

    def __post_init__(self) -> None:
        pass


def _shape(a: Shape, b: Shape, axes: tuple[int, ...], slides: Any, signal: Shape | None) -> Shape:
    return signal or tuple(n for axis, n in enumerate(broadcast_shapes(a, b)) if axis not in axes)


WINDOWED_PRODUCT = _ScheduledOp("windowed_product", Kind.STRUCTURAL, NotImplemented, _shape, None)
"""The sum of a * b over `axes`. With `slides`, that is then overlap-added to a `signal`."""


def in_place(graph: Graph, node: Node, *inputs: Tensor) -> Tensor | None:
    """The op of `node` on `inputs` as a windowed product, if it can be one and that pays."""
    if node.op is MATMUL:
        return _filtered(graph, *inputs)
    if node.op is OUTER_SUM:
        a, b = inputs
        if (mirrored := _correlated(graph, b, a)) is not None:
            return ops.transpose(mirrored)
        return _correlated(graph, a, b)
    if node.op is OVERLAP_ADD:
        return _spread(graph, inputs[0].data, node.params["slides"], node.shape)
    if node.op is SUM and inputs[0].data.op is MULTIPLY:
        return _by_channel(graph, inputs[0].data, node.params["axes"])
    return None


def _product(
    a: Tensor,
    b: Tensor,
    axes: Iterable[int],
    slides: tuple[Slide, ...] = (),
    signal: Shape | None = None,
) -> Tensor:
    stored = [x if views.base(x.data).shape else apply(IDENTITY, x) for x in (a, b)]
    return apply(WINDOWED_PRODUCT, *stored, axes=tuple(axes), slides=slides, signal=signal)


def _are_few(filters: Any) -> bool:
    return type(filters) is int and 1 < filters <= FEW_FILTERS


def _flattened_windows(graph: Graph, rows: Tensor) -> Tensor | None:
    """The windows, or one group of their channels, if `rows` has each as one vector."""
    if rows.data.op is not RESHAPE:
        return None
    source = inner = rows.data.inputs[0]
    if inner.op is SLICE:
        inner = inner.inputs[0]
    fits = inner.op is WINDOWS and _flattens(source.shape, rows.shape)
    return graph.tensor(source) if fits else None


def _flattens(windows: Shape, rows: Shape) -> bool:
    return windows[: len(windows) // 2] == rows[:-1]


def _filtered(graph: Graph, rows: Tensor, matrix: Tensor) -> Tensor | None:
    """A convolution."""
    windows, lead = _flattened_windows(graph, rows), rows.ndim - 1
    if windows is None or not _are_few(matrix.shape[-1]):
        return None
    kernel = apply(RESHAPE, matrix, shape=(*windows.shape[lead:], matrix.shape[-1]))
    return _product(ops.expand_dims(windows, -1), kernel, range(lead, 2 * lead))


def _correlated(graph: Graph, rows: Tensor, other: Tensor) -> Tensor | None:
    """The gradient of a convolution's kernel."""
    windows, lead, filters = _flattened_windows(graph, rows), rows.ndim - 1, other.shape[-1]
    if windows is None or not _are_few(filters):
        return None
    other = ops.expand_dims(other, range(lead, 2 * lead))
    kernel = _product(ops.expand_dims(windows, -1), other, range(lead))
    return apply(RESHAPE, kernel, shape=(rows.shape[-1], filters))


def _spread(graph: Graph, parts: Node, slides: tuple[Slide, ...], signal: Shape) -> Tensor | None:
    """A transposed convolution."""
    if parts.op is not RESHAPE or parts.inputs[0].op is not MATMUL:
        return None
    (x, matrix), lead = map(graph.tensor, parts.inputs[0].inputs), len(slides) + 1
    filters = x.shape[-1]
    if not (_flattens(parts.shape, x.shape) and _are_few(filters)) or signal[-1] < _LEAST_CHANNELS:
        return None
    kernel = ops.moveaxis(apply(RESHAPE, matrix, shape=(filters, *parts.shape[lead:])), 0, -2)
    x = ops.expand_dims(x, (*range(lead, 2 * lead - 1), 2 * lead))
    return _product(x, kernel, [2 * lead - 1], slides, signal)


def _by_channel(graph: Graph, terms: Node, axes: tuple[int, ...]) -> Tensor | None:
    """A depthwise convolution, or the gradient of its kernel."""
    windows, other = sorted(terms.inputs, key=lambda x: x.op is not WINDOWS)
    if windows.op is not WINDOWS or windows.shape != terms.shape or terms.dtype.kind != "f":
        return None
    in_order = windows.inputs[0].op.kind is not Kind.VIEW  # so that its channels are neighbours
    shared = len(views.domain(views.base(other).shape)) < len(views.domain(terms.shape))
    if not (in_order and shared) or is_one(terms.shape[-1]) or len(terms.shape) - 1 in axes:
        return None
    sizes = [terms.shape[axis] for axis in axes]
    if all(type(size) is int for size in sizes) and math.prod(sizes) < _LEAST_TAPS:
        return None
    return ops.expand_dims(_product(graph.tensor(windows), graph.tensor(other), axes), axes)
