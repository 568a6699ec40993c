"""Graph rewrites that leave fewer kinds of op to schedule, and more work to fuse or hoist."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from typing import Any

import numpy as np

from .. import tensor as ops
from ..tensor.core import INT, Tensor
from ..tensor.dispatch import apply
from ..tensor.indexing import POSITIONS
from ..tensor.op import Kind, is_one
from ..tensor.pointwise import CLIP_GRADIENT, IDENTITY, STOP_GRADIENT
from ..tensor.products import BATCHED_MATMUL, MATMUL
from ..tensor.reductions import ARGMAX, SUM
from ..tensor.shapes import CONCATENATE, EXPAND_DIMS, SLICE, SQUEEZE, TRANSPOSE, sliced
from ..tensor.windows import WINDOWS
from . import windowing
from .graph import IOTA, Graph, Loop, Node, dependents, in_order

_MAX_PUSH_DEPTH = 24
_MAX_UNROLLED_TERMS = 27
_MAX_REPEATED_OPS = 4


def before_differentiation(graph: Graph, loop: Loop) -> Loop:
    nodes = in_order(loop.outputs)
    stateful, varying = dependents(nodes, loop.carries), dependents(nodes, loop.carries + loop.xs)

    def rule(node: Node, *inputs: Tensor) -> Tensor | None:
        if node.op is MATMUL and node.inputs[0].op is CONCATENATE and node.inputs[1] not in varying:
            parts = [part in stateful for part in node.inputs[0].inputs]
            if len(set(parts)) > 1 and node.inputs[0].params["axis"] == len(node.shape) - 1:
                return _product_by_parts(graph, inputs[0], inputs[1], parts)
        if node.op is BATCHED_MATMUL:
            sides = (*node.shape[-2:], inputs[0].shape[-1])
            if node.dtype.kind != "f" or any(map(is_one, sides)):
                return _summed_product(*inputs)
        if node.op is MATMUL:
            return _product(*inputs)
        if node.op is ARGMAX:
            return _first_largest(inputs[0], node.params["axis"])
        return None

    return _with_slices_pushed(graph, graph.rewritten(loop, rule))


def before_scheduling(graph: Graph, loop: Loop, wide_sums: bool, device: str) -> Loop:
    # A GPU leaves its products to a library, and a timed loop moves some out of its steps.
    windows_in_place = device == "cpu" and not loop.timed

    def rule(node: Node, *inputs: Tensor) -> Tensor | None:
        if windows_in_place and (product := windowing.in_place(graph, node, *inputs)) is not None:
            return product
        if node.op in (STOP_GRADIENT, IDENTITY):
            return inputs[0]
        if node.op is SQUEEZE and (inner := inputs[0].data).op is EXPAND_DIMS:
            # A product would copy this view, which is no more than the buffer below it.
            return graph.tensor(inner.inputs[0]) if inner.params == node.params else None
        if node.op is POSITIONS:
            params = {"axis": node.params["axis"], "shape": node.shape, "dtype": INT}
            return graph.tensor(graph.node(IOTA, (), params))
        if node.op.kind is Kind.REDUCTION and _folds_small_windows(node):
            return _unrolled(graph, node, inputs[0].data)
        if node.op is SUM and wide_sums and node.dtype == np.float32:
            return ops.cast(apply(SUM, ops.cast(inputs[0], np.float64), **node.params), node.dtype)
        return None

    return _with_slices_pushed(graph, graph.rewritten(loop, rule))


def _folds_small_windows(fold: Node) -> bool:
    """Whether it reduces each of some small windows, after at most a few cheap pointwise ops."""
    sizes = [fold.inputs[0].shape[axis] for axis in fold.params["axes"]]
    if any(type(size) is not int for size in sizes) or math.prod(sizes) > _MAX_UNROLLED_TERMS:
        return False
    pending, repeated, windowed = [fold.inputs[0]], 0, False
    while pending and repeated <= _MAX_REPEATED_OPS:
        node = pending.pop()
        windowed |= node.op is WINDOWS
        if _is_cheap(node):
            repeated += 1
            pending += node.inputs
    return windowed and not pending


def _is_cheap(node: Node) -> bool:
    return node.op.kind is Kind.POINTWISE and not node.op.dear


def _unrolled(graph: Graph, fold: Node, source: Node) -> Tensor:
    """A fold as a chain of pointwise ops, which keeps its running value in a register."""
    axes = [axis - len(source.shape) for axis in fold.params["axes"]]

    def term(node: Node, places: tuple[int, ...]) -> Tensor:
        spanned = [(axis, at) for axis, at in zip(axes, places, strict=True) if _spans(node, axis)]
        if spanned and _is_cheap(node):
            return graph.remade(node, [term(x, places) for x in node.inputs])
        x = graph.tensor(node)
        for axis, at in spanned:
            x = sliced(x, axis + x.ndim, at, at + 1)
        return x

    assert fold.op.combine is not None
    terms = [term(source, places) for places in np.ndindex(*[source.shape[a] for a in axes])]
    return functools.reduce(functools.partial(apply, fold.op.combine), terms)


def _product(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind != "f" or any(map(is_one, b.shape)):
        return _summed_product(a, b)
    return apply(MATMUL, a, b)


def _summed_product(a: Tensor, b: Tensor) -> Tensor:
    """A product of integers or with vectors, as a sum that fuses with its inputs."""
    along_rows_of_b = b.data.op is TRANSPOSE or is_one(b.shape[-1])
    if along_rows_of_b and not (a.data.op is TRANSPOSE and not is_one(a.shape[-2])):
        terms, axis = ops.expand_dims(a, -2) * ops.expand_dims(ops.matrix_transpose(b), -3), -1
    else:
        terms, axis = ops.expand_dims(a, -1) * ops.expand_dims(b, -3), -2
    return ops.cast(ops.sum(terms, axis), a.dtype)


def _product_by_parts(graph: Graph, joined: Tensor, w: Tensor, stateful: list[bool]) -> Tensor:
    """[x, h] @ w as x @ w[:n] + h @ w[n:], so that the first product can leave the loop."""
    terms, start = [], 0
    parts = zip(stateful, joined.data.inputs, strict=True)
    for _, run in itertools.groupby(parts, key=lambda pair: pair[0]):
        part = ops.concatenate([graph.tensor(node) for _, node in run], -1)
        terms.append(_product(part, sliced(w, 0, start, start + part.shape[-1])))
        start += part.shape[-1]
    return functools.reduce(ops.add, terms)


def _first_largest(x: Tensor, axis: int) -> Tensor:
    largest = (x == ops.max(x, axis, keepdims=True)) | (x != x)
    places = ops.where(largest, apply(POSITIONS, x, axis=axis), np.iinfo(INT).max)
    return ops.min(places, axis, keepdims=True)


def _with_slices_pushed(graph: Graph, loop: Loop) -> Loop:
    """split(a + b) as split(a) + split(b), so that the sum fuses with what follows the split."""
    nodes = in_order(loop.outputs)
    uses: dict[Node, set[Any]] = defaultdict(set, {node: {None} for node in loop.outputs})
    pushable: set[Node] = set()
    for node in reversed(nodes):  # a use is the axis sliced, counted from the end, or None
        use = None
        if node.op is SLICE:
            use = node.params["axis"] - len(node.shape)
        elif node.op is CLIP_GRADIENT:
            pass  # the gradients of overlapping slices must add up before they are clipped
        elif node.op.kind is Kind.POINTWISE and len(uses[node]) == 1 and None not in uses[node]:
            pushable.add(node)
            (use,) = uses[node]
        for x in node.inputs:
            uses[x].add(use if use is None or _spans(x, use) else None)

    new: dict[Node, Tensor] = {}

    @functools.cache
    def part(node: Node, axis: int, start: int, stop: int, step: int, depth: int) -> Tensor:
        if node in pushable and depth < _MAX_PUSH_DEPTH:
            pieces = [
                part(x, axis, start, stop, step, depth + 1) if _spans(x, axis) else new[x]
                for x in node.inputs
            ]
            return graph.remade(node, pieces)
        return _slice(graph, new[node], axis + len(node.shape), start, stop, step)

    def rule(node: Node, *inputs: Tensor) -> Tensor:
        if node.op is SLICE and not is_one(node.inputs[0].shape[node.params["axis"]]):
            axis, start, stop, step = node.params.values()
            new[node] = part(node.inputs[0], axis - len(node.shape), start, stop, step, 0)
        else:
            new[node] = graph.remade(node, inputs)
        return new[node]

    return graph.rewritten(loop, rule)


def _spans(node: Node, axis: int) -> bool:
    return len(node.shape) >= -axis and not is_one(node.shape[axis])


def _slice(graph: Graph, x: Tensor, axis: int, start: int, stop: int, step: int) -> Tensor:
    """A slice that lies within one part of a join is taken from that part."""
    while x.data.op is CONCATENATE and x.data.params["axis"] == axis:
        offset = 0
        for part in x.data.inputs:
            if offset <= start and stop <= offset + part.shape[axis]:
                x, start, stop = graph.tensor(part), start - offset, stop - offset
                break
            offset += part.shape[axis]
        else:
            break
    whole = (start, stop, step) == (0, x.shape[axis], 1)
    return x if whole else sliced(x, axis, start, stop, step)
