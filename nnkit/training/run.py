"""One call of `fit`: its epochs, and the state from which it can go on."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..optim.guard import NonFiniteError, refusing_non_finite
from ..tensor.modes import modes, switched
from .callbacks.callback import Logs, TerminateOnNaN
from .callbacks.listeners import Listeners
from .explaining import locate, numbers_for_variables
from .feeding import Batch
from .feeding.caller import warn
from .interrupts import Interrupts
from .lagging import Lag
from .logs import NOT_FINITE, EpochLogs
from .loop import measure
from .optimizer_hooks import OptimizerHooks
from .passes import Passes, drawing_aside
from .progress import Progress
from .saving.values import is_data
from .stateful import at_batch, require_rows_to_go_on

if TYPE_CHECKING:
    from .fitting import Fitting


class Validation(NamedTuple):
    data: Passes
    epochs: Container[int]
    """Those that end with a validation, counted from 1."""


class TrainingRun:
    """The loop of `fit`.

    Attributes
    ----------
    epoch, batch : the numbers of the next ones to train on
    skipped_validation : whether `validation_freq` left out the latest epoch
    diverged : whether a non-finite loss or gradient ended the run
    leads : whether this process prints and saves; of several ranks, only the first does
    """

    leads = True

    def __init__(
        self,
        model: Fitting,
        data: Passes,
        validation: Validation | None,
        listeners: Listeners,
        epochs: range,
        verbose: int,
    ) -> None:
        self.model, self.data, self.validation = model, data, validation
        self.listeners, self.epochs, self.verbose = listeners, epochs, verbose
        self.epoch, self.batch = epochs.start, 0
        self.skipped_validation = self.diverged = False
        self._logs = self.new_logs()
        self._lag = Lag(model, self._logs, "train_step")
        self._last_logs: Logs = {}
        self._announced_built = self._data_checked = False
        self._interrupts = Interrupts()
        self._optimizers = OptimizerHooks(self)

    @property
    def is_over(self) -> bool:
        return self.batch == 0 and (self.epoch >= self.epochs.stop or self.is_stopping)

    @property
    def is_stopping(self) -> bool:
        return bool(self.model.stop_training)

    @property
    def is_built(self) -> bool:
        return all(layer.built for layer in self.model.flatten_layers())

    def execute(self) -> None:
        self.model.stop_training = False
        with self.model._run_stream.in_use():
            self.data.start_at(self.epoch, self.model._run_stream)
        with ExitStack() as leaving:
            leaving.enter_context(self._interrupts)
            leaving.enter_context(numbers_for_variables())
            for callback in self.listeners.callbacks:
                leaving.callback(setattr, callback, "_training_run", None)
                callback._training_run = self
            self._optimizers.begin(leaving)
            self.listeners.call("on_train_begin", {})
            if self.is_built:
                self._announce_built()
            while not self.is_over and not self.diverged and self._run_epoch():
                pass
            if not self.diverged:
                self._optimizers.put_in_averages()
            self.listeners.call("on_train_end", self._last_logs)

    def new_logs(self) -> EpochLogs:
        return EpochLogs(self.model)

    def own_rows(self, batch: Batch) -> AbstractContextManager[Batch]:
        """Context for a step outside the logs. It gives what this process takes of `batch`."""
        return nullcontext(batch)

    def readable(self, folder: Path, names: Iterable[str]) -> Path:
        """A folder in which this process finds those of the leader's files that exist."""
        return folder

    def _announce_built(self) -> None:
        self._announced_built = True
        self.listeners.call("_on_model_built")

    def _run_epoch(self) -> bool:
        """Whether there was an epoch to record."""
        epoch = self.epoch
        self._logs.reset()
        self.listeners.call("on_epoch_begin", epoch, {})
        title = f"epoch {epoch + 1}/{self.epochs.stop}"
        with Progress(self.verbose, title, self.data.epoch_length, self.batch) as progress:
            if self.batch == 0 or not self.is_stopping:
                self._train(progress)
            if self.data.ran_dry:
                self._stop_for_lack_of_data()
            if self.diverged or self.batch == 0:
                return False
            logs = self._logs.current()
            self._optimizers.before_results(validating=self._validates())
            logs |= self._validated()
            progress.finish(logs)
        self.epoch, self.batch, self._last_logs = epoch + 1, 0, logs
        self.listeners.call("on_epoch_end", epoch, logs)
        return True

    def _train(self, progress: Progress) -> None:
        lag = self._lag = Lag(self.model, self._logs, "train_step")
        hooks = [self.listeners.hooks(f"on_train_batch_{moment}") for moment in ("begin", "end")]
        outside = list(map(self._outside_training, [*hooks, [self._announce_built]]))
        with self.model._run_stream.in_use(), refusing_non_finite(), self._logs.collecting():
            try:
                self._optimizers.before_steps()
            except NonFiniteError as error:
                return self._stop_for_non_finite(f"in SVRG's snapshot, {error}")
            try:
                with lag:
                    self._steps(progress, *outside)
            except Exception as error:
                if lag.place is None:  # it is a callback's, or the data's
                    raise
                self.batch, origin = lag.place.batch, lag.place.origin(error)
                if isinstance(error, NonFiniteError):
                    return self._stop_for_non_finite(str(error), origin)
                locate(error, f"{self._place}.{origin}")
                raise

    def _steps(self, progress: Progress, before: Any, after: Any, announce_built: Any) -> None:
        lag, interrupts = self._lag, self._interrupts
        logs, glimpse = lag.settled(self._logs.current), lag.settled(self._logs.glimpse)
        after_logs = logs if self.listeners.read_logs("on_train_batch_end") else dict
        for batch in self.data.epoch(self.batch):
            if before:
                lag.settle()
                before(self.batch, {})
            interrupts.held = True
            try:
                self._step(batch)
            finally:
                interrupts.release()
            self.batch += 1
            progress.advance(glimpse)
            if after:
                after(self.batch - 1, after_logs())
            if not self._announced_built and announce_built:
                lag.settle()
                announce_built()
            if self.is_stopping:
                break

    def _step(self, batch: Batch) -> None:
        if not self._data_checked and self.model.built:
            self._check_data()
        place = self.data.place(self.batch)
        with at_batch(self.model, batch):
            if not math.isfinite(self._lag.run(batch, place)):
                self._lag.place = place
                raise NonFiniteError(NOT_FINITE)
            if self._optimizers.watches_steps:
                self._optimizers.after_step(batch)
        if not self._data_checked:  # a `train_step` of the user's has only now made the layers
            self._check_data()

    def _check_data(self) -> None:
        self._data_checked = True
        require_rows_to_go_on(self.model, self.all_data())

    def _outside_training(self, hooks: list[Callable[..., None]]) -> Callable[..., None] | None:
        """Callbacks neither take training's random numbers nor fall under its check for NaN."""
        stream, refusing = modes.stream, modes.refusing_non_finite

        def call(*args: Any) -> None:
            with switched("stream", stream), switched("refusing_non_finite", refusing):
                for hook in hooks:
                    hook(*args)

        return call if hooks else None

    def _validates(self) -> bool:
        return self.validation is not None and self.epoch + 1 in self.validation.epochs

    def _validated(self) -> Logs:
        if self.validation is None:
            return {}
        self.skipped_validation = not self._validates()
        if self.skipped_validation:
            return {}
        stream, place = self.model._run_stream, f"the validation of epoch {self.epoch + 1}"
        with drawing_aside(stream.base, stream.draws):
            data = self.validation.data
            logs = measure(
                self.model, self.new_logs(), data, self.listeners, 0, "validation", place
            )
        return {f"val_{name}": value for name, value in logs.items()}

    @property
    def _place(self) -> str:
        return f"batch {self.batch + 1} of epoch {self.epoch + 1}"

    def _stop_for_non_finite(self, cause: str, origin: str = "") -> None:
        error = FloatingPointError(
            f"fit stopped at {self._place}: {cause}. Check the data for NaN, lower the learning "
            f"rate, or find the op with nk.detect_anomaly().{origin}"
        )
        handlers = self.listeners.of_kind(TerminateOnNaN)
        if not handlers:
            raise error from None
        handlers[0]._report(error)
        self.diverged = self.model.stop_training = True

    def _stop_for_lack_of_data(self) -> None:
        """Raising would cost the user what has been trained, unless that is nothing."""
        if (self.epoch, self.batch) == (self.epochs.start, 0):
            raise ValueError(
                "fit: expected at least one batch of data, got none. A generator can be read once."
            )
        warn(
            f"fit stopped early: the data ran out after {self.batch} batches of epoch "
            f"{self.epoch + 1} of {self.epochs.stop}. Give data that can be read again, such as a "
            "list or a PyDataset, or a generator of steps_per_epoch * epochs batches."
        )
        self.model.stop_training = True

    def all_data(self) -> dict[str, Passes]:
        held_out = {} if self.validation is None else {"validation": self.validation.data}
        return {"training": self.data, **held_out}

    def get_state(self) -> dict[str, Any]:
        """All that the model's own file leaves out. A failure that is still pending raises."""
        self._lag.settle()
        callbacks = self.listeners.by_identity()
        return {
            "epoch": self.epoch,
            "batch": self.batch,
            "stop_training": self.is_stopping,
            "logs": self._logs.get_state() if self.batch else None,
            "last_logs": {k: v for k, v in self._last_logs.items() if is_data(v)},
            "places": {role: data.get_state() for role, data in self.all_data().items()},
            "callbacks": {name: callback.get_state() for name, callback in callbacks.items()},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Take up all of `get_state` but the places in the data."""
        self.epoch, self.batch = state["epoch"], state["batch"]
        self.model.stop_training, self._last_logs = state["stop_training"], state["last_logs"]
        if state["logs"] is not None:
            self._logs.set_state(state["logs"])
        for name, callback in self.listeners.by_identity().items():
            if name in state["callbacks"]:
                callback.set_state(state["callbacks"][name])
