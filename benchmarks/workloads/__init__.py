"""All workloads by name. A family lives in one module: sizes, targets, arrays and contenders."""

from __future__ import annotations

from typing import Any

import nnkit as nk

from ..contenders import OURS, OURS_EAGER, Task
from ..rows import Row
from . import (
    attention,
    cells,
    ctc,
    eager_ops,
    embedding,
    fits,
    matmul,
    streaming,
    transduction,
    updates,
    wide,
    word_lm,
)
from .workload import Workload

_FAMILIES = (
    cells,
    attention,
    streaming,
    ctc,
    fits,
    word_lm,
    transduction,
    updates,
    eager_ops,
    embedding,
    matmul,
    wide,
)
WORKLOADS: dict[str, Workload] = {
    name: workload for family in _FAMILIES for name, workload in family.WORKLOADS.items()
}
SPEED_ROWS = [name for name, workload in WORKLOADS.items() if workload.targets]


def gigaflop(row: Row) -> float:
    """See `Workload.gigaflop`."""
    return WORKLOADS[row.workload].gigaflop(row.size)


def prepare(contender: str, row: Row, threads: int, device: str = "cpu") -> Task | None:
    """Set `row` up; None if the contender has no way to run it. nnkit compiles nothing yet."""
    workload = WORKLOADS[row.workload]
    with nk.eager():
        problem = workload.problem(row.size)
    if contender in (OURS, OURS_EAGER):
        nk.set_num_threads(threads)
        with nk.eager(), nk.device(device):
            task = workload.nnkit(row, problem)
        return task if contender == OURS else _eagerly(task)
    if contender in ("jax", "keras"):  # they take their thread count from the CPU affinity
        return getattr(workload, contender)(row, problem)
    import torch

    torch.set_num_threads(threads)
    if contender == "torch-builtin":
        return workload.torch_builtin(row, problem)
    if contender == "torch-compile":
        # Steps of earlier rows would count against the limit on recompiling. Kernels stay on disk.
        torch.compiler.reset()
    return workload.torch(row, problem, compiled=contender == "torch-compile")


def _eagerly(task: Task) -> Task:
    def run() -> Any:
        with nk.eager():
            return task.run()

    return Task(run, task.results)
