"""What the callbacks that watch one value share."""

from __future__ import annotations

import math

import numpy as np

from .callback import Callback, Logs
from .settings import checked_number
from .values import logged


class Monitoring(Callback):
    """A callback that follows `monitor` in the logs. NaN is never an improvement."""

    def __init__(self, monitor: str, mode: str, min_delta: float = 0) -> None:
        owner = type(self).__name__
        if not isinstance(monitor, str):
            raise TypeError(f"{owner}: expected monitor to be a name in the logs, got {monitor!r}")
        if mode not in ("auto", "min", "max"):
            raise ValueError(f'{owner}: expected mode "auto", "min" or "max", got {mode!r}')
        self.monitor, self.mode = monitor, mode
        self.min_delta = checked_number(self, "min_delta", min_delta)
        self.best: float | None = None
        self._seen = False

    def _identity(self) -> str:
        return f"{super()._identity()} of {self.monitor} in mode {self.mode}"

    def _monitored(self, logs: Logs | None) -> float | None:
        """The value, or None where this epoch has none but others do."""
        logs, owner = logs or {}, type(self).__name__
        if self.monitor not in logs:
            validates_later = (
                self._training_run is not None and self._training_run.skipped_validation
            )
            if self._seen or (validates_later and self.monitor.startswith("val_")):
                return None
            unvalidated = self.monitor.removeprefix("val_") in logs
            raise ValueError(
                f"{owner}: expected monitor to be one of {', '.join(logs)}, got {self.monitor!r}"
                + (". That needs validation_data or a validation_split." if unvalidated else "")
            )
        value = np.asarray(logged(logs[self.monitor]))
        if value.size != 1 or value.dtype.kind not in "biuf":
            raise ValueError(
                f"{owner}: expected {self.monitor!r} to be a single number, got {value!r}"
            )
        self._seen = True
        self._sign()  # an unknown direction raises now, not at the first comparison
        return float(value.item())

    def _beats(self, value: float, other: float | None) -> bool:
        if other is None:
            return not math.isnan(value)
        sign = self._sign()
        return sign * value - abs(self.min_delta) > sign * other

    def _sign(self) -> int:
        """1 if more is better, and -1 if less is."""
        mode = self._inferred_mode() if self.mode == "auto" else self.mode
        return 1 if mode == "max" else -1

    def _inferred_mode(self) -> str:
        name = self.monitor.removeprefix("val_")
        for metric in self.model.metrics:
            if metric.name == name and metric._direction:
                return "max" if metric._direction == "up" else "min"
        if name == "loss" or name.endswith("_loss"):
            return "min"
        raise ValueError(
            f"{type(self).__name__}: cannot tell whether {self.monitor!r} should rise or fall. "
            'Pass mode="max" or mode="min".'
        )
