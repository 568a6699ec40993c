"""Checking that contenders agree, then timing them in turns."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from .contenders import OURS, OURS_EAGER
from .growth import Cost, Growth
from .rows import Row
from .worker import ContenderError, Worker, first_step_cost
from .workloads import WORKLOADS

_ROUNDS_FOR_ALL = 2
_STARTS = 5
_CLEARLY_SLOWER = 1.4
_SHORT_ROUNDS, _SHORT_TURN_SECONDS = 3, 0.015


class Arena(ExitStack):
    """Keeps a process for each contender alive from row to row, until the context is left."""

    def __init__(self, threads: int, quick: bool, device: str = "cpu") -> None:
        super().__init__()
        self.threads, self.quick, self.device = threads, quick, device
        self.rounds, self._turn_seconds = (1, 0.02) if quick else (7, 0.1)
        self._workers: dict[str, Worker] = {}

    def _worker(self, name: str) -> Worker:
        if name not in self._workers or not self._workers[name].alive:
            self._workers[name] = self.enter_context(Worker(name, self.threads, self.device))
        return self._workers[name]

    def has_device(self, name: str) -> bool:
        """Whether the installed build of a contender can use the device."""
        return self._worker(name).call("has_device")

    def in_fresh_process(self, name: str, method: str, row: Row) -> Any:
        """The result of a `Bench` method, in a process that has done nothing else."""
        with Worker(name, self.threads, self.device) as worker:
            return worker.call(method, row)

    def growth_costs(self, line: Growth) -> tuple[Cost, Cost]:
        """nnkit's, at the small size and at the large one."""
        return self._worker(OURS).call("growth_costs", line)

    def from_process_start(self, names: Sequence[str]) -> list[list[float]]:
        """For each contender the medians of `first_step_cost`, once its files have been read."""
        rounds = [
            [first_step_cost(name, self.threads) for name in names]
            for _ in range(1 if self.quick else 1 + _STARTS)
        ]
        return np.median(rounds[-_STARTS:], axis=0).tolist()

    def against_peers(self, row: Row, peers: Sequence[str]) -> dict[str, float]:
        """Median seconds by contender, for nnkit and those of `peers` that can run `row`."""
        names = self._prepare([row], peers)
        medians = self._race([(name, row) for name in names])
        return {name: medians[name, row] for name in names}

    def against_itself(self, rows: list[Row]) -> list[float]:
        """nnkit's median seconds for each of `rows`, whose results its eager mode must confirm."""
        self._prepare(rows, [OURS_EAGER])
        return list(self._race([(OURS, row) for row in rows]).values())

    def side_by_side(self, rows: list[Row], peers: Sequence[str]) -> list[list[float]]:
        """For each row the median seconds of nnkit, then of the peers, from a few short turns."""
        times: dict[str, list[list[float]]] = {
            name: [[] for _ in rows] for name in self._prepare(rows, peers)
        }
        for _ in range(min(self.rounds, _SHORT_ROUNDS)):
            for name, columns in times.items():
                turns = self._worker(name).call("take_turns", _SHORT_TURN_SECONDS)
                for column, turn in zip(columns, turns, strict=True):
                    column += turn
        return [list(map(statistics.median, row)) for row in zip(*times.values(), strict=True)]

    def _prepare(self, rows: list[Row], others: Sequence[str]) -> list[str]:
        """Set `rows` up in all processes at once, and give the contenders that can run them."""
        workers = [self._worker(name) for name in (OURS, *others)]
        for worker in workers:
            worker.send("prepare", rows)
        results, failures = {}, []
        for worker in workers:
            try:
                if (found := worker.receive()) is not None:
                    results[worker.name] = found
            except ContenderError as error:
                failures.append(str(error))  # the other replies must still be read
        if failures:
            raise ContenderError("\n".join(failures))
        for name, found in results.items():
            for row, ours, theirs in zip(rows, results[OURS], found, strict=True):
                require_equal(name, ours, theirs, WORKLOADS[row.workload].allowed_error(row))
        return list(results)

    def _race(self, entries: list[tuple[str, Row]]) -> dict[tuple[str, Row], float]:
        times: dict[tuple[str, Row], list[float]] = {entry: [] for entry in entries}
        for finished in range(1, self.rounds + 1):
            for name, row in entries:
                times[name, row] += self._worker(name).call("take_turn", row, self._turn_seconds)
            medians = {entry: statistics.median(found) for entry, found in times.items()}
            if finished >= _ROUNDS_FOR_ALL:
                best = min((t for (name, _), t in medians.items() if name != OURS), default=0)
                limit = _CLEARLY_SLOWER * best
                entries = [e for e in entries if e[0] == OURS or min(times[e]) <= limit]
        return medians


def require_equal(
    name: str, ours: list[np.ndarray], theirs: list[np.ndarray], relative_error: float
) -> None:
    """Raise unless each of our results is finite and close to that of contender `name`."""
    shapes = [[array.shape for array in arrays] for arrays in (ours, theirs)]
    if shapes[0] != shapes[1]:
        raise ContenderError(f"{OURS} gives shapes {shapes[0]}, but {name} gives {shapes[1]}")
    for position, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        # Not `linalg.norm`: BLAS threads would spin in this process during the first turn.
        error, norm = (np.sqrt(np.square(x, dtype=np.float64).sum()) for x in (a - b, b))
        if a.dtype != np.float32 or not error <= relative_error * norm < np.inf:
            raise ContenderError(
                f"result {position} ({a.dtype}) of {OURS} is {error:.3g} away from that of {name}, "
                f"whose norm is {norm:.3g}"
            )
