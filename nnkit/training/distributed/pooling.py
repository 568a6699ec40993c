"""An epoch's loss and metrics over all ranks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...layers.config import is_built_in
from ...optim.guard import NonFiniteError
from ...tensor.modes import modes
from ...tensor.sharing import Ranks
from ..callbacks.callback import Logs
from ..feeding import Batch
from ..logs import NOT_FINITE, EpochLogs, is_own_step
from .shares import Shares

if TYPE_CHECKING:
    from ..fitting import Fitting


class PooledLogs(EpochLogs):
    """Each rank takes in its own rows. Reading the logs gives every rank the sums of all.

    Rank 0 then keeps those, and the others start from nothing at their next step.
    """

    may_lag = False  # all ranks must hear of a failure in the step that has it

    def __init__(self, model: Fitting, ranks: Ranks, shares: Shares) -> None:
        super().__init__(model)
        self._ranks, self._shares, self._pooled = ranks, shares, False

    def reset(self) -> None:
        super().reset()
        self._pooled = False

    def run(self, step: Callable[[Any], Logs], batch: Batch) -> float:
        if self._pooled and self._ranks.rank:
            self.reset()
        self._pooled = False
        with self._shares.of(batch) as own:
            share = modes.share
            if share is None:
                return super().run(step, own)
            before = None if share.count else super().get_state()
            loss = super().run(step, own)
            if before is not None:  # a stand-in's row is rank 0's
                self.reset()
                super().set_state(before)
            if modes.refusing_non_finite and not is_own_step(self._model, step):
                if not math.isfinite(loss):
                    share.failure = share.failure or NonFiniteError(NOT_FINITE)
                share.raise_any_failure()
        return loss

    def glimpse(self) -> Logs:
        return super().current()

    def current(self) -> Logs:
        self._pool()
        return super().current()

    def get_state(self) -> dict[str, Any]:
        self._pool()
        return super().get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._pooled = True

    def _pool(self) -> None:
        if self._pooled:
            return
        own = super().get_state()
        states, sources = zip(*self._ranks.gathered((own, self._sources())), strict=True)
        for place, metric in enumerate(self._model._all_metrics()):
            metric.set_state(metric.merge_states([state["metrics"][place] for state in states]))
        readings, self._results, self._sums = self._readings(), {}, {}
        for state in states:
            self._results |= dict.fromkeys(state["results"])
            for name, (total, count) in state["sums"].items():
                earlier = self._sums.get(name, (0.0, 0))
                self._sums[name] = earlier[0] + total, earlier[1] + count
        for name in self._results.keys() - self._sums.keys():
            first, *others = [each[name] for each in sources if name in each]
            common = [source for source in first if all(source in each for each in others)]
            if not common:
                raise ValueError(
                    f"cannot combine {name!r} over the ranks. Keep its metric in an attribute of "
                    "the model, and report its result() after its last update in the step."
                )
            self._results[name] = readings[name if name in common else common[0]]
        self._pooled = True

    def _sources(self) -> dict[str, list[Any]]:
        """A step may report a metric under any name, so only the value tells which it was."""
        reported = {name: value for name, value in self._results.items() if value is not None}
        readings = self._readings() if reported else {}
        return {
            name: [key for key, x in readings.items() if np.array_equal(x, value, equal_nan=True)]
            for name, value in reported.items()
        }

    def _readings(self) -> dict[Any, Any]:
        """The results by name, and also by place, since two metrics may have one name."""
        model = self._model
        results = {id(metric): metric.result() for metric in model._all_metrics()}
        readings: dict[Any, Any] = (
            model._results_by_name(lambda metric: results[id(metric)])
            if is_built_in(model.get_metrics_result)
            else dict(model.get_metrics_result())
        )
        for place, result in enumerate(results.values()):
            parts = result if isinstance(result, dict) else {None: result}
            readings |= {(place, name): value for name, value in parts.items()}
        return readings
