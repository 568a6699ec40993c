"""Passes over whole weights and gradients, as flat vectors, with next to no Python for each.

These are the only writes into a tensor's array. An array that anything else refers to is copied
first, so no view, graph or caller can tell.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from .. import tensor as ops
from ..tensor.core import Tensor, wrap
from ..tensor.devices import Array, cuda_number
from ..tensor.modes import modes, switched
from ..tensor.op import Kind
from .graph import Node, in_order
from .plans import MAX_PLANS, plan_for
from .tracing import Recording, trace_call

if TYPE_CHECKING:
    from .cpu.sweeping import PointwiseCode, SquaresCode

_DTYPES = frozenset(map(np.dtype, ("float32", "float64")))


def can_sweep(array: Any, kind: Any = ndarray) -> bool:
    compiling = modes.compiling and not modes.detecting_anomalies
    return compiling and type(array) is kind and array.dtype in _DTYPES


def _most_references(arrays: list[Any]) -> int:
    return max(map(sys.getrefcount, arrays))


_ALONE = _most_references([np.empty(1)]) + 1  # its tensor has one too


def unshared(tensor: Tensor) -> Any:
    """The tensor's array, contiguous and safe to write into."""
    if _most_references([tensor.data]) <= _ALONE and tensor.data.base is None:
        flags = tensor.data.flags
        if flags.carray and flags.owndata if type(tensor.data) is ndarray else flags.c_contiguous:
            return tensor.data
    tensor.data = array = tensor.data.copy()
    return array


def _traced(
    function: Callable[..., Any], dtype: np.dtype, numbers: int, states: int, *leading: ndarray
) -> tuple[Recording, list[Node]]:
    """The trace, and the inputs that stand for its literals and then for the arguments."""
    shapes: list[Any] = [()] * numbers + [2] * (1 + states)
    examples = list(map(wrap, [*leading, *(np.zeros(shape, dtype) for shape in shapes)]))
    with switched("device", "cpu"):
        recording = trace_call(function, examples, {})
    assert all(x.op.kind in (Kind.POINTWISE, Kind.LEAF) for x in in_order(recording.loop.outputs))
    nodes = {x: node for node, x in recording.arguments.items()}
    return recording, [*recording.literals, *map(nodes.__getitem__, examples)]


@functools.lru_cache(MAX_PLANS)
def _pointwise_code(*nodes: tuple[Node, ...]) -> PointwiseCode:
    from .cpu.sweeping import PointwiseCode  # late, since LLVM is slow to load

    return PointwiseCode(*nodes)


class Sweep:
    """`states = function(*numbers, source, *states)`, for a function that works element by element.

    It is traced once, so it must depend on nothing else.
    """

    def __init__(
        self, function: Callable[..., Any], dtype: np.dtype, numbers: int, states: int
    ) -> None:
        recording, inputs = _traced(function, dtype, numbers, states)
        self._literals = [x.item() for x in recording.literals.values()]
        scalars, vectors = tuple(inputs[: -1 - states]), tuple(inputs[-1 - states :])
        self._code = _pointwise_code(scalars, vectors, recording.loop.outputs)

    def action(
        self, numbers: Sequence[float], sources: list[Array], states: list[Tensor]
    ) -> Callable[[], None] | None:
        """A native call, free of Python code, that overwrites each source's states.

        None unless all are on the CPU, in the sweep's dtype, and of their sources' shapes.
        """
        numbers, arrays = [*self._literals, *numbers], [state.data for state in states]
        if _most_references(arrays) <= _ALONE and (
            action := self._code.prepared(numbers, sources + arrays)
        ):
            return action
        del arrays  # whose references would count
        sources = [np.asarray(x, order="C") if type(x) is ndarray else x for x in sources]
        return self._code.prepared(numbers, [*sources, *map(unshared, states)])


class CudaSweep:
    """`Sweep` as one kernel that gives new arrays, with the old values if a flag holds."""

    def __init__(
        self, function: Callable[..., Any], dtype: np.dtype, numbers: int, states: int
    ) -> None:
        def unless(failed: Tensor, *arguments: Tensor) -> list[Tensor]:
            pairs = zip(arguments[-states:], function(*arguments), strict=True)
            return [ops.where(failed, old, new) for old, new in pairs]

        recording, inputs = _traced(unless, dtype, numbers, states, np.zeros((), bool))
        found = plan_for(recording.loop)
        assert found is not None and len(found[1]) == 1
        plan, places = found[0], map(inputs.index, recording.loop.inputs)
        self._code = plan.forward((False,) * len(plan.inputs), "cuda").code
        self._places = dict(zip(plan.inputs, places, strict=True))
        self._literals = [cuda_number(x.data) for x in recording.literals.values()]

    def results(
        self, failed: Array, numbers: Sequence[Array], source: Array, states: Sequence[Array]
    ) -> list[Array]:
        arrays = [*self._literals, failed, *numbers, *[x.ravel() for x in (source, *states)]]
        given = {node: arrays[at] for node, at in self._places.items()}
        return [y.reshape(source.shape) for y in self._code.run(given, (source.size,), 1)[0]]


@functools.cache
def _squares_code(dtype: np.dtype) -> SquaresCode:
    from .cpu.sweeping import SquaresCode

    return SquaresCode(dtype)


def sums_of_squares(arrays: list[Any]) -> list[float]:
    """One for each array. It is not finite if an element is not, or if it overflows float64."""
    first: Any = arrays[0] if arrays else None
    if can_sweep(first) and (sums := _squares_code(first.dtype)(arrays)):
        return sums
    if len(arrays) != 1:
        return [sums_of_squares([x])[0] for x in arrays]
    if can_sweep(first) and (sums := _squares_code(first.dtype)([first.ravel("K")])):
        return sums
    wide = first.astype(float, copy=False)
    return [float(np.vdot(wide, wide))]
