"""Letting the host run ahead of a GPU, and telling in which batch a deferred check failed."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ..optim.guard import UndoingChecks
from ..tensor.modes import modes
from . import explaining
from .feeding import Batch, Feed
from .logs import EpochLogs, is_own_step

if TYPE_CHECKING:
    from .fitting import Fitting

_STEPS_AHEAD = 50


class Place(NamedTuple):
    """A batch: its number in the epoch, and its number in the pass that `seed` shuffled."""

    batch: int
    feed: Feed
    seed: int | None
    number: int

    def origin(self, error: Exception) -> str:
        return explaining.origin(self.feed, self.seed, self.number, error)


class Lag(UndoingChecks):
    """Takes the steps of a pass. As a context, it leaves no check pending.

    Only nnkit's own steps put their checks off: a user's may assign to weights by itself.

    Attributes
    ----------
    logs : which take in the steps' results
    place : of the step that raised, if one has
    """

    def __init__(self, model: Fitting, logs: EpochLogs, step: str) -> None:
        super().__init__()
        self._model, self.logs, self._step = model, logs, step
        self._ahead = 0
        self.place: Any = None

    def __enter__(self) -> Lag:
        return self

    def __exit__(self, *exception: object) -> None:
        self.settle()  # also after an error, which an earlier failure should have come before

    def run(self, batch: Batch, place: Any) -> float:
        """As `EpochLogs.run`."""
        step, outer = getattr(self._model, self._step), modes.checks
        lags = (
            self._model._placed_on != "cpu" and self.logs.may_lag and is_own_step(self._model, step)
        )
        self.tag, modes.checks = place, self if lags else None
        try:
            loss = self.logs.run(step, batch)
        except Exception:
            self.place = self.place or place
            raise
        finally:
            modes.checks = outer
        self._ahead += lags
        if self._ahead >= _STEPS_AHEAD:
            self.settle()
        return loss

    def settle(self) -> None:
        self._ahead = 0
        if self.failed is None:
            return
        try:
            super().settle()
        except Exception as error:
            self.place = self.failed_tag
            if self.place is not None:  # the loops have better words for it
                error.__notes__.pop()
            raise

    def settled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, which then sees nothing from after a failure."""

        def call(*args: Any) -> Any:
            self.settle()
            return function(*args)

        return function if self._model._placed_on == "cpu" else call
