"""The measurements, as they run inside one contender's process."""

from __future__ import annotations

import ctypes
import gc
import re
import statistics
import time
from pathlib import Path

import numpy as np

import nnkit as nk

from . import gpu, growth
from .contenders import Task
from .rows import OTHER_BATCHES_AND_LENGTHS, Row
from .workloads import WORKLOADS, prepare

_IDLE_WINDOW_SECONDS = 0.015
_STATUS = Path("/proc/self/status")
CAN_MEASURE_MEMORY = _STATUS.exists()


class Bench:
    """One contender, with the rows that it has ready."""

    def __init__(self, name: str, threads: int, device: str = "cpu") -> None:
        self.name, self.threads, self.device = name, threads, device
        self.tasks: dict[Row, Task] = {}
        self._synchronise = gpu.start(name) if device == "cuda" else lambda: None

    def has_device(self) -> bool:
        """Whether this build of the contender can use the device."""
        return self._synchronise is not None

    def _seconds(self, task: Task) -> float:
        assert self._synchronise is not None
        self._synchronise()
        start = time.perf_counter()
        task.run()
        self._synchronise()
        return time.perf_counter() - start

    def _task(self, row: Row) -> Task:
        task = prepare(self.name, row, self.threads, self.device)
        if task is None:
            raise NotImplementedError(f"{self.name} cannot run {row}")
        return task

    def prepare(self, rows: list[Row]) -> list[list[np.ndarray]] | None:
        """Drop earlier rows and run each of these once. Gives the results; None if it cannot."""
        self.tasks.clear()
        for row in rows:
            if (task := prepare(self.name, row, self.threads, self.device)) is None:
                return None
            self.tasks[row] = task
        results = [task.results(task.run()) for task in self.tasks.values()]
        gc.collect()
        return results

    def take_turn(self, row: Row, turn_seconds: float) -> list[float]:
        """The seconds a step took, in as many calls as fill a turn."""
        times: list[float] = []
        while sum(times) < turn_seconds:
            times.append(self._seconds(self.tasks[row]))
        # The first call also wakes the threads and refills the caches.
        return [seconds / WORKLOADS[row.workload].steps(row) for seconds in times[1:] or times]

    def take_turns(self, turn_seconds: float) -> list[list[float]]:
        """A turn for each row that is ready."""
        return [self.take_turn(row, turn_seconds) for row in self.tasks]

    def compile_cost(self, row: Row) -> tuple[float, int]:
        """In a fresh process: seconds spent compiling, and compilations that other sizes add."""
        from nnkit.compiler import compilation_count

        task = self._task(row)
        first = self._seconds(task)
        later = statistics.median(self._seconds(task) for _ in range(3))
        before = compilation_count()
        for size in OTHER_BATCHES_AND_LENGTHS:
            self._task(row._replace(size=size + row.size[2:])).run()
        return first - later, compilation_count() - before

    def peak_memory(self, row: Row) -> float:
        """In a fresh process: the most MiB that one call adds, after a warm-up on a few steps."""
        task = self._task(row)
        self._task(row._replace(size=(row.size[0], 4, *row.size[2:]))).run()
        gc.collect()
        _return_freed_memory()
        _STATUS.with_name("clear_refs").write_text("5")  # restarts this process's VmHWM
        baseline = _mebibytes("VmRSS")
        task.run()
        return _mebibytes("VmHWM") - baseline

    def growth_costs(self, line: growth.Growth) -> tuple[growth.Cost, growth.Cost]:
        """See `growth.costs`."""
        nk.set_num_threads(self.threads)
        return growth.costs(line)


def _return_freed_memory() -> None:
    """What set-up freed would otherwise be in the baseline, and be reused without being counted."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", _STATUS.read_text())[0]) / 1024


def wait_until_idle() -> None:
    """Thread pools spin for a while after their work, which would slow the next contender."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(_IDLE_WINDOW_SECONDS)
        if time.process_time() - before < _IDLE_WINDOW_SECONDS / 10:
            return
    raise RuntimeError("threads keep spinning while idle, so others cannot be timed fairly")
