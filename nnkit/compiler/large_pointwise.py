"""Large pointwise ops and reductions outside any trace run as generated code, as do gradient rules.

numpy works on one thread, writes to fresh pages, is slow along short rows, and takes a pass over
memory for each term of a formula or a rule. Axes that broadcast alike are merged first, so that
one piece of code serves all ranks and sizes.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..tensor import accumulation, autograd, dispatch, pointwise
from ..tensor.core import Tensor, wrap
from ..tensor.modes import modes, switched
from ..tensor.op import OPS, Kind, Op, Shape, broadcast_shapes
from ..tensor.reductions import SUM
from .graph import Graph, Loop, Node, dim
from .plans import LONG_SUM, compiled
from .rows import has_rows

if TYPE_CHECKING:
    from .cpu.executable import Executable

_ROWS = dim(0)
_DTYPES = frozenset("fd?")
_WITHOUT_WORK = pointwise.IDENTITY, pointwise.STOP_GRADIENT, pointwise.CLIP_GRADIENT
_WITHOUT_VECTOR_CODE = "arctan2", "floor_divide", "power", "remainder"
# nnkit's own, since an op that a user declares later need not be one that can be compiled.
_POINTWISE = frozenset(
    op
    for op in OPS.values()
    if op.kind is Kind.POINTWISE and op not in _WITHOUT_WORK and op.name not in _WITHOUT_VECTOR_CODE
)


class _Merged(NamedTuple):
    """Shapes that broadcast together, with each run of axes that they all treat alike made one."""

    whole: Shape
    """What they broadcast to, before merging."""
    sizes: tuple[int, ...]
    """The same, after."""
    shapes: tuple[Shape, ...]
    open_shapes: tuple[Shape, ...]
    """With a `Dim` for each size that is not broadcast."""
    long_sums: bool


@functools.lru_cache(1024)
def _merged(*shapes: Shape) -> _Merged:
    whole = broadcast_shapes(*shapes)
    padded = [(1,) * (len(whole) - len(shape)) + shape for shape in shapes]
    axes = [axis for axis, size in enumerate(whole) if size != 1]
    sizes, spans = [], []
    for spanning, run in itertools.groupby(axes, lambda axis: [s[axis] != 1 for s in padded]):
        sizes.append(math.prod(whole[axis] for axis in run))
        spans.append(spanning)

    def with_sizes(values: Sequence[Any]) -> tuple[Shape, ...]:
        return tuple(
            tuple(n if flag else 1 for n, flag in zip(values, own, strict=True)) * any(own)
            for own in zip(*spans, strict=True)
        )

    dims = list(map(dim, range(len(sizes))))
    long_sums = math.prod(sizes[1:]) > LONG_SUM
    return _Merged(whole, tuple(sizes), with_sizes(sizes), with_sizes(dims), long_sums)


class _Code(NamedTuple):
    executable: Executable
    inputs: list[Node]
    places: list[int | None]
    """For each result, which of the executable's outputs it is."""

    def run(self, arrays: Sequence[Any], merged: _Merged) -> list[Any]:
        given = {
            node: array.reshape(shape)
            for node, array, shape in zip(self.inputs, arrays, merged.shapes, strict=False)
            if type(array) is np.ndarray
        }
        outputs, _ = self.executable.run(given, merged.sizes, 1)
        return [None if at is None else outputs[at] for at in self.places]


@functools.cache
def _code(
    op: Op,
    params: tuple[tuple[str, Any], ...],
    wanted: tuple[bool, ...] | None,
    shapes: tuple[Shape, ...],
    dtypes: tuple[np.dtype, ...],
    long_sums: bool,
) -> _Code:
    """For the op; or for its `wanted` gradients, from those of its result, that, and its inputs."""
    graph = Graph()
    inputs = [graph.input(at, *spec) for at, spec in enumerate(zip(shapes, dtypes, strict=True))]
    operands = list(map(graph.tensor, inputs))
    with switched("trace", None):  # a step's ops on outside tensors come here too
        if wanted is None:
            results = [dispatch.apply(op, *operands, **dict(params))]
        else:
            g, y, *xs = operands
            results = accumulation.pull_back(op, wanted, g, y, xs, dict(params))
        nodes = [None if x is None else x.data for x in results]
        ys = tuple(node for node in nodes if node and has_rows(node.shape, _ROWS))
        sums = tuple(node for node in nodes if node and node not in ys)
        loop = Loop((), (), tuple(inputs), (), ys, sums, timed=False)
        executable = compiled(graph, loop, _ROWS, long_sums)
    return _Code(executable, inputs, [node and loop.outputs.index(node) for node in nodes])


def _suits(op: Op, arrays: Sequence[Any]) -> bool:
    """A sliced or transposed array would be copied first, which only a dear op repays."""
    dear = op.dear and op.kind is Kind.POINTWISE
    for array in arrays:
        if array.dtype.char not in _DTYPES or 0 in array.shape:
            return False
        if type(array) is np.ndarray and not (
            array.flags.c_contiguous or dear or 0 in array.strides
        ):
            return False
    return modes.compiling and not modes.detecting_anomalies


def _compute(op: Op, arrays: list[np.ndarray], params: dict[str, Any]) -> np.ndarray:
    if op in _POINTWISE and _suits(op, arrays):
        dtypes = tuple([array.dtype for array in arrays])
        has_floats = any(dtype.kind == "f" for dtype in (*dtypes, *params.values()))
        if has_floats and all(dtype.char in _DTYPES for dtype in params.values()):
            merged = _merged(*[array.shape for array in arrays])
            code = _code(op, tuple(params.items()), None, merged.open_shapes, dtypes, False)
            return code.run(arrays, merged)[0].reshape(merged.whole)
    elif op.kind is Kind.REDUCTION and arrays[0].dtype.kind == "f" and _suits(op, arrays):
        (x,), shape = arrays, op.shape(arrays[0].shape, **params)
        merged = _merged(x.shape, shape)
        axes = tuple(axis for axis, size in enumerate(merged.shapes[1]) if size == 1)
        # numpy is as fast over all axes, and faster at an extreme of whole rows.
        if axes and (op is SUM or axes == (len(merged.sizes) - 1,)):
            long_sums = math.prod(merged.sizes[axis] for axis in axes if axis) > LONG_SUM
            code = _code(op, (("axes", axes),), None, merged.open_shapes[:1], (x.dtype,), long_sums)
            return code.run(arrays, merged)[0].reshape(shape)
    return op.compute(np, *arrays, **params)


def _pull_back(
    op: Op, wanted: Sequence[bool], g: Tensor, out: Tensor, inputs: Sequence[Tensor], params: Any
) -> list[Any]:
    """A rule that reads no values hands `g` on, or sums it, so it has nothing to fuse."""
    if op in _POINTWISE and op.reads != "nothing" and type(g.data) is np.ndarray:
        arrays = [g.data, g.data if out.data is None else out.data, *[x.data for x in inputs]]
        if not modes.recording and _suits(op, arrays):
            merged = _merged(*[array.shape for array in arrays])
            dtypes = tuple([array.dtype for array in arrays])
            code = _code(op, (), tuple(wanted), merged.open_shapes, dtypes, merged.long_sums)
            pairs = zip(code.run(arrays, merged), inputs, strict=True)
            return [None if part is None else wrap(part.reshape(x.shape)) for part, x in pairs]
    return accumulation.pull_back(op, wanted, g, out, inputs, params)


def install() -> None:
    dispatch.compute_large = _compute
    autograd.pull_back_large = _pull_back
