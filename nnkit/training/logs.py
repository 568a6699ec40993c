"""The means over an epoch of what its steps report."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from ..tensor import nest
from .callbacks.callback import Logs
from .callbacks.values import logged
from .feeding import Batch
from .metrics.metric import RunningArray, RunningValue
from .steps import Steps

if TYPE_CHECKING:
    from .fitting import Fitting

_RUNNING = (RunningValue, RunningArray)
NOT_FINITE = "the loss that train_step returned is not finite"
_OWN_STEPS = (Steps.train_step, Steps.test_step)


class _Turns:
    """A model has one set of metrics, which passes in callbacks and in other threads share."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.holder = 0  # the id of the logs whose sums the metrics hold
        self.in_mid_epoch = False


_turns: WeakKeyDictionary[Fitting, _Turns] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_turns.clear)  # another thread may have held a lock


class EpochLogs:
    """Metrics' results as they are, and means of other values, weighted by each batch's items.

    The running loss, which `compute_loss` feeds, tells how many real items a batch had. For a
    step that does not call it, rows count as items.
    """

    may_lag = True  # whether the steps' checks on a GPU may be put off

    def __init__(self, model: Fitting) -> None:
        self._model, self._turns = model, _turns.setdefault(model, _Turns())
        self._results: Logs = {}
        self._sums: dict[str, tuple[Any, float]] = {}
        self._deferred = False  # whether `_results` lags behind the model's metrics

    def reset(self) -> None:
        self._results, self._sums, self._deferred = {}, {}, False
        with self._turns.lock:
            self._model.reset_metrics()
            self._turns.holder = id(self)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Context: the model's metrics hold an unfinished epoch."""
        with self._turns.lock:
            if self._turns.holder != id(self):  # as after an `evaluate` in `on_epoch_begin`
                self.reset()
            outer, self._turns.in_mid_epoch = self._turns.in_mid_epoch, True
        try:
            yield
            self._catch_up()
        finally:
            with self._turns.lock:
                self._turns.in_mid_epoch = outer

    @contextmanager
    def on_the_side(self) -> Iterator[None]:
        """Context: collect from scratch. An epoch that a callback interrupts for it can go on."""
        with self._turns.lock:
            metrics = self._model._all_metrics() if self._turns.in_mid_epoch else []
            kept, holder = [(metric, metric.get_state()) for metric in metrics], self._turns.holder
            self.reset()
            try:
                with self.collecting():
                    yield
            finally:
                for metric, state in kept:
                    metric.set_state(state)
                if kept:
                    self._turns.holder = holder

    def run(self, step: Callable[[Any], Logs], batch: Batch) -> float:
        """Take the step, and give the loss that it reports, or 0."""
        own = is_own_step(self._model, step)
        with self._turns.lock:
            return self._run_deferring(step, batch) if own else self._run_reporting(step, batch)

    def _run_reporting(self, step: Callable[[Any], Logs], batch: Batch) -> float:
        loss = self._model._loss_so_far
        loss.catch_up()
        counted, updates = loss.items, loss.updates
        reported = step(step_argument(batch))
        if not isinstance(reported, dict):
            raise TypeError(
                f"expected {step.__name__} to return a dict, got {type(reported).__name__}"
            )
        loss.catch_up()
        if loss.updates > updates:
            items = loss.items - counted
            if "loss" not in reported:
                self._results["loss"] = loss.result()
        else:
            items = len(nest.leaves(batch[0])[0])
        self._add(reported, items)
        found = reported.get("loss", 0.0)
        return found if isinstance(found, float) else float(np.sum(logged(found)))

    def _run_deferring(self, step: Callable[[Any], Logs], batch: Batch) -> float:
        """No code of the user's reads this step's results, and one such as an AUC is costly."""
        objective = self._model._compiled_objective
        objective.deferring = self._deferred = True
        try:
            step(step_argument(batch))
        finally:
            objective.deferring = False
        return 0.0

    def _catch_up(self) -> None:
        if self._deferred:
            with self._turns.lock:
                self._results, self._deferred = self._model.get_metrics_result(), False

    def _add(self, reported: Logs, items: float) -> None:
        for name, value in reported.items():
            if isinstance(value, _RUNNING):
                self._results[name] = value
            elif isinstance(value, dict):  # from a metric with several results
                self._add(value, items)
            else:
                value = value if type(value) is float else _numeric(name, value)
                total, count = self._sums.get(name, (0.0, 0))
                self._sums[name] = total + value * items, count + items
                self._results[name] = None  # keeps its place in the order

    def current(self) -> Logs:
        """The values for the epoch so far, the loss first."""
        self._catch_up()
        means = {name: total / (count or 1) for name, (total, count) in self._sums.items()}
        found = self._results | means
        return {name: logged(found[name]) for name in sorted(found, key="loss".__ne__)}

    def glimpse(self) -> Logs:
        """`current`, as far as it is known without waiting for other processes."""
        return self.current()

    def get_state(self) -> dict[str, Any]:
        self._catch_up()
        with self._turns.lock:
            return {
                "results": {name: logged(value) for name, value in self._results.items()},
                "sums": dict(self._sums),
                "metrics": [metric.get_state() for metric in self._model._all_metrics()],
            }

    def set_state(self, state: dict[str, Any]) -> None:
        self._results, self._sums = dict(state["results"]), dict(state["sums"])
        with self._turns.lock:
            for metric, saved in zip(self._model._all_metrics(), state["metrics"], strict=True):
                metric.set_state(saved)
            self._turns.holder = id(self)


def is_own_step(model: Fitting, step: Callable[[Any], Logs]) -> bool:
    measuring = getattr(model.compute_metrics, "__func__", None)
    return getattr(step, "__func__", None) in _OWN_STEPS and measuring is Steps.compute_metrics


def as_returned(logs: Logs, by_name: bool) -> Any:
    """The dict, a list of its values, or the only one."""
    values = list(logs.values())
    return logs if by_name else values[0] if len(values) == 1 else values


def step_argument(batch: Batch) -> Any:
    """x alone is passed bare, unless it would then look like (x, y)."""
    return batch if len(batch) > 1 or isinstance(batch[0], tuple) else batch[0]


def _numeric(name: str, value: Any) -> Any:
    array = np.asarray(logged(value))
    if array.dtype.kind not in "biuf":
        raise TypeError(f"expected the step to report {name!r} as numbers, got {value!r}")
    return float(array.item()) if array.size == 1 else array.astype(float)
