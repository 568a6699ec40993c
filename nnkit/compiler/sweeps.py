"""Passes over whole weights and gradients, as flat vectors, with next to no Python for each.

These are the only writes into a tensor's array. An array that anything else refers to is copied
first, so no view, graph or caller can tell.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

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

Job: TypeAlias = tuple[Array, Sequence[Tensor]]  # a source, and the states that it changes
_DTYPES = frozenset(map(np.dtype, ("float32", "float64")))


def may_sweep() -> bool:
    return modes.compiling and not modes.detecting_anomalies


def is_sweepable(array: Any, kind: type = ndarray) -> bool:
    return type(array) is kind and array.dtype in _DTYPES


def _references(tensor: Tensor) -> int:
    array = tensor.data
    return sys.getrefcount(array)


_UNSHARED = _references(wrap(np.empty(1)))


def unshared(tensor: Tensor) -> Any:
    """The tensor's array, contiguous and safe to write into."""
    array = tensor.data  # counted just as in `_references`
    if sys.getrefcount(array) <= _UNSHARED and array.base is None:
        flags = array.flags
        if flags.carray if type(array) is ndarray else flags.c_contiguous:
            return array
    tensor.data = array = array.copy()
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
        self._dtype, self._states = dtype, states
        scalars, vectors = tuple(inputs[: -1 - states]), tuple(inputs[-1 - states :])
        self._code = _pointwise_code(scalars, vectors, recording.loop.outputs)

    def action(self, numbers: Sequence[float], jobs: Sequence[Job]) -> Callable[[], None]:
        """A native call that overwrites the states of all the jobs. No Python code runs in it."""
        dtype, rows, needed = self._dtype, [], []
        for source, states in jobs:
            arrays = [np.asarray(source, dtype, "C"), *map(unshared, states)]
            size = source.size
            for array in arrays:
                if type(array) is not ndarray or array.size != size or array.dtype != dtype:
                    raise ValueError(
                        f"expected a weight and its state as {size} numbers in {dtype} on the "
                        f"CPU, got {array.size} in {array.dtype}, in a {type(array).__name__}"
                    )
            rows += size, *map(id, arrays)
            needed.append(arrays)
        assert len(rows) == len(jobs) * (2 + self._states)
        return self._code.prepared([*self._literals, *numbers], rows, needed)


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
    if len({(type(x), x.dtype) for x in arrays}) != 1:
        return [sums_of_squares([x])[0] for x in arrays]
    if is_sweepable(arrays[0]) and may_sweep():
        return _squares_code(arrays[0].dtype)(list(map(np.ascontiguousarray, arrays)))
    return [float(np.vdot(wide, wide)) for wide in (x.astype(float, copy=False) for x in arrays)]
