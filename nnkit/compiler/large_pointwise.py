"""Large pointwise ops and reductions outside any trace run as generated code, as do gradient rules.

numpy works on one thread, writes to fresh pages, is slow along short rows, and takes a pass over
memory for each term of a formula or a rule. Axes that broadcast alike are merged first, so that
one piece of code serves all ranks and sizes.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..tensor import accumulation, autograd, dispatch, pointwise
from ..tensor.core import Tensor, wrap
from ..tensor.modes import modes, switched
from ..tensor.op import OPS, Kind, Op, Shape, Spec, broadcast_shapes
from ..tensor.reductions import SUM
from .graph import Graph, Loop, dim
from .plans import LONG_SUM, compiled
from .rows import has_rows

if TYPE_CHECKING:
    from .cpu.executable import Executable

_Params: TypeAlias = tuple[tuple[str, Any], ...]
_Runner: TypeAlias = Callable[[Sequence[np.ndarray]], list[Any]]
_form_of = operator.attrgetter(*Spec._fields)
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


@functools.cache
def _code(
    op: Op,
    params: _Params,
    wanted: tuple[bool, ...] | None,
    specs: tuple[Spec, ...],
    long_sums: bool,
) -> tuple[Executable, list[int], list[int | None]]:
    """For the op; or for its `wanted` gradients, from that of its result, that, and its inputs.

    Also which of those operands the code reads, and which of its outputs each result is.
    """
    graph = Graph()
    inputs = [graph.input(at, *spec) for at, spec in enumerate(specs)]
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
        code = compiled(graph, loop, _ROWS, long_sums)
    places = [None if node is None else loop.outputs.index(node) for node in nodes]
    return code, list(map(inputs.index, code.inputs)), places


class _Merged:
    """Shapes that broadcast together, with each run of axes that they all treat alike made one."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        whole = broadcast_shapes(*shapes)
        padded = [(1,) * (len(whole) - len(shape)) + shape for shape in shapes]
        axes = [axis for axis, size in enumerate(whole) if size != 1]
        sizes, spans = [], []
        for spanning, run in itertools.groupby(axes, lambda axis: [s[axis] != 1 for s in padded]):
            sizes.append(math.prod(whole[axis] for axis in run))
            spans.append(spanning)
        self.sizes, self._spans = tuple(sizes), list(zip(*spans, strict=True))

    def shapes(self, sizes: Sequence[Any]) -> list[Shape]:
        """With `sizes` where they are not broadcast. That of a single number is ()."""
        return [
            tuple(n if flag else 1 for n, flag in zip(sizes, own, strict=True)) if any(own) else ()
            for own in self._spans
        ]

    def runner(
        self,
        op: Op,
        params: _Params,
        wanted: tuple[bool, ...] | None,
        operands: Sequence[Spec],
        results: Sequence[Shape],
        summed: int = 1,
    ) -> _Runner:
        """See `_code`. `summed` is the most terms that a sum within one row may have."""
        dims = self.shapes([*map(dim, range(len(self.sizes)))])
        specs = tuple(Spec(shape, x.dtype) for shape, x in zip(dims, operands, strict=False))
        code, read, places = _code(op, params, wanted, specs, summed > LONG_SUM)
        sizes, shapes = self.sizes, self.shapes(self.sizes)

        def run(arrays: Sequence[np.ndarray]) -> list[Any]:
            outputs, _ = code.call([arrays[at].reshape(shapes[at]) for at in read], sizes, 1)
            pairs = zip(places, results, strict=True)
            return [None if at is None else outputs[at].reshape(shape) for at, shape in pairs]

        return run


def _can_take(operands: Sequence[Spec]) -> bool:
    return all(x.dtype.char in _DTYPES and 0 not in x.shape for x in operands)


@functools.lru_cache(1024)
def _op_runner(op: Op, params: _Params, *forms: Any) -> _Runner | None:
    operands = list(map(Spec._make, forms))
    dtypes = [x.dtype for x in operands]
    dtypes.append(op.dtype(*dtypes, **dict(params)) if op.dtype else dtypes[0])
    if not (_can_take(operands) and dtypes[-1].char in _DTYPES and "f" in [x.kind for x in dtypes]):
        return None
    shape = op.shape(*[x.shape for x in operands], **dict(params))
    merged = _Merged([*[x.shape for x in operands], shape])
    if op.kind is Kind.POINTWISE:
        return merged.runner(op, params, None, operands, [shape])
    axes = tuple(axis for axis, size in enumerate(merged.shapes(merged.sizes)[1]) if size == 1)
    # numpy is as fast over all axes, and faster at an extreme of whole rows.
    if not axes or (op is not SUM and axes != (len(merged.sizes) - 1,)):
        return None
    summed = math.prod(merged.sizes[axis] for axis in axes if axis)
    return merged.runner(op, (("axes", axes),), None, operands, [shape], summed)


@functools.lru_cache(1024)
def _rule_runner(op: Op, wanted: tuple[bool, ...], *forms: Any) -> _Runner | None:
    operands = list(map(Spec._make, forms))
    if not _can_take(operands):
        return None
    shapes = [x.shape for x in operands]
    merged = _Merged(shapes)
    return merged.runner(op, (), wanted, operands, shapes[2:], math.prod(merged.sizes[1:]))


def _is_compiling() -> bool:
    return modes.compiling and not modes.detecting_anomalies


def _compute(op: Op, arrays: list[np.ndarray], params: dict[str, Any]) -> np.ndarray:
    if (op in _POINTWISE or op.kind is Kind.REDUCTION) and _is_compiling():
        # A sliced or transposed array would be copied first, which only a dear formula repays.
        plain = all([x.flags.c_contiguous or 0 in x.strides for x in arrays])
        if plain or (op.dear and op in _POINTWISE):
            run = _op_runner(op, tuple(params.items()), *map(_form_of, arrays))
            if run is not None:
                return run(arrays)[0]
    return op.compute(np, *arrays, **params)


def _pull_back(
    op: Op, wanted: Sequence[bool], g: Tensor, out: Tensor, inputs: Sequence[Tensor], params: Any
) -> list[Any]:
    """A rule that reads no values hands `g` on, or sums it, so it has nothing to fuse."""
    fuses = op in _POINTWISE and op.reads != "nothing" and type(g.data) is np.ndarray
    if fuses and not modes.recording and _is_compiling():
        arrays = [g.data, g.data if out.data is None else out.data, *[x.data for x in inputs]]
        if (run := _rule_runner(op, tuple(wanted), *map(_form_of, arrays))) is not None:
            return [None if part is None else wrap(part) for part in run(arrays)]
    return accumulation.pull_back(op, wanted, g, out, inputs, params)


def install() -> None:
    dispatch.compute_large = _compute
    autograd.pull_back_large = _pull_back
