"""Callbacks that set the learning rate between epochs."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable
from typing import Any

from .callback import Callback, Logs
from .monitoring import Monitoring
from .settings import checked_epochs, checked_number
from .values import logged


class LearningRateScheduler(Callback):
    """Starts each epoch at the rate `schedule(epoch, rate)`, or `schedule(epoch)`.

    The logs get "learning_rate". For a rate that changes with each step, give the optimizer one
    of `optim.schedules` instead.
    """

    def __init__(self, schedule: Callable[..., float], verbose: int = 0) -> None:
        if not callable(schedule):
            raise TypeError(
                f"LearningRateScheduler: expected a function of (epoch, rate), got {schedule!r}"
            )
        self.schedule = schedule
        self.verbose = verbose

    def on_train_begin(self, logs: Logs | None = None) -> None:
        _require_settable_rate(self)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        optimizer = self.model.optimizer
        arguments = (epoch, optimizer.learning_rate) if _takes_two(self.schedule) else (epoch,)
        rate = logged(self.schedule(*arguments))
        if not isinstance(rate, numbers.Real):
            raise ValueError(
                f"LearningRateScheduler: expected the schedule to return a number, got {rate!r}"
            )
        optimizer.learning_rate = rate
        if self.verbose:
            self._say(f"epoch {epoch + 1}: learning rate set to {rate:.4g}")

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        _log_rate(self.model, logs)


class ReduceLROnPlateau(Monitoring):
    """After `patience` epochs in a row without improvement, rate = max(factor rate, min_lr).

    The logs get "learning_rate", the rate at which the epoch ran.

    Parameters
    ----------
    monitor, mode, min_delta : as for `EarlyStopping`
    cooldown : how many epochs pass after a reduction before patience runs again
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        if not 0 <= checked_number(self, "factor", factor) < 1:
            raise ValueError(f"ReduceLROnPlateau: expected factor from 0 to below 1, got {factor}")
        self.factor = factor
        self.patience = checked_epochs(self, "patience", patience)
        self.verbose = verbose
        self.cooldown = checked_epochs(self, "cooldown", cooldown)
        self.min_lr = checked_number(self, "min_lr", min_lr)
        self.wait = self.cooldown_counter = 0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        _require_settable_rate(self)
        self.best = None
        self.wait = self.cooldown_counter = 0

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        _log_rate(self.model, logs)
        value = self._monitored(logs)
        if value is None:
            return
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self._beats(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience and self.model.optimizer.learning_rate > self.min_lr:
                self._reduce(epoch)

    def _reduce(self, epoch: int) -> None:
        rate = max(self.model.optimizer.learning_rate * self.factor, self.min_lr)
        self.model.optimizer.learning_rate = rate
        self.cooldown_counter, self.wait = self.cooldown, 0
        if self.verbose:
            self._say(f"epoch {epoch + 1}: learning rate reduced to {rate:.4g}")


def _require_settable_rate(callback: Callback) -> None:
    optimizer, owner = callback.model.optimizer, type(callback).__name__
    if optimizer is None:
        raise ValueError(f"{owner}: the model has no optimizer; give one to compile")
    if callable(optimizer._rate_or_schedule):
        raise ValueError(
            f"{owner}: expected an optimizer whose learning_rate is a number, got one with a "
            "schedule, which this callback would discard"
        )


def _log_rate(model: Any, logs: Logs | None) -> None:
    if logs is not None:
        logs.setdefault("learning_rate", model.optimizer.learning_rate)


def _takes_two(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(0, 0.0)
    except TypeError:
        return False
    return True
