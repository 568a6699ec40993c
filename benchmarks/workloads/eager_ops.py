"""Tiny ops run one by one, forward and backward, so that nearly all the time is the framework's.

The time is that of one op in a chain of products, sums, tanh and multiplications. Sizes: the rows
and columns of every operand.
"""

from __future__ import annotations

from collections.abc import Callable

import nnkit as nk

from ..contenders import Task, as_arrays, with_nnkit
from ..contenders.namespace import Array
from ..rows import Row, Shape
from .workload import Draws, Problem, Workload

_ROUNDS, _OPS_A_ROUND = 25, 4


def _chain(tanh: Callable[[Array], Array], h: Array, w: Array, b: Array, gain: Array) -> Array:
    for _ in range(_ROUNDS):
        h = tanh(h @ w + b) * gain
    return h


class _EagerOps(Workload):
    targets = {(8, 8): 1}
    steps_a_call = _ROUNDS * _OPS_A_ROUND

    def problem(self, size: Shape) -> Problem:
        draws = Draws()
        w, b, gain = draws.weights([size] * 3)
        return Problem([draws.normal(*size)], [w, b, 1 + gain], draws.normal(*size))

    def nnkit(self, row: Row, problem: Problem) -> Task:
        x, *weights = with_nnkit.leaves(problem.inputs + problem.weights)
        return with_nnkit.both_passes(lambda: _chain(nk.tanh, x, *weights), weights, problem.target)

    def torch(self, row: Row, problem: Problem, compiled: bool) -> Task | None:
        import torch

        from ..contenders.with_torch import both_passes, leaves

        x, *weights = leaves(problem.inputs + problem.weights)
        run = both_passes(lambda: _chain(torch.tanh, x, *weights), weights, problem.target)
        return None if compiled else Task(run, as_arrays)


WORKLOADS = {"eager-op": _EagerOps()}
