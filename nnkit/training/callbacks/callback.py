"""`Callback`: the hooks, and the state that a backup keeps."""

from __future__ import annotations

import copy
import inspect
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from ...layers.arguments import refuse_options
from ..saving.values import is_data

if TYPE_CHECKING:
    from ..run import TrainingRun

Logs: TypeAlias = dict[str, Any]


class Callback:
    """Base class. A subclass overrides the hooks that it needs; the others cost nothing.

    Epochs and batches count from 0. The `logs` at the end of a batch are the means over the epoch
    so far. What `on_epoch_end` adds to its `logs` reaches later callbacks and the history.

    Attributes
    ----------
    model : the model at work. Set its `stop_training`, `stop_evaluating` or `stop_predicting`
        to end the loop after the current batch.
    params : {"verbose", "epochs", "steps"}; steps is None for data of unknown length
    """

    model: Any = None
    params: Any = None
    _training_run: TrainingRun | None = None  # during `fit`
    _turn: ClassVar[int] = 0  # higher ones are called later, wherever they stand in the list
    _reads_batch_logs: ClassVar[bool] = True
    _given: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        instance._given = args, kwargs
        return instance

    def __init__(self) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes no part in the current run, which may hold generators and open files."""
        return {name: value for name, value in vars(self).items() if name != "_training_run"}

    def set_model(self, model: Any) -> None:
        """Called before any hook."""
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        """Called before any hook."""
        self.params = params

    def get_state(self) -> dict[str, Any]:
        """What `BackupAndRestore` keeps of this callback.

        By default: the attributes that are numbers, strings, None or numpy arrays, or lists, tuples
        and dicts of those, except any that still holds an argument of the constructor.
        """
        args, kwargs = self._given
        bound = inspect.signature(self.__init__).bind_partial(*args, **kwargs)  # type: ignore[misc]
        bound.apply_defaults()
        settings = bound.arguments | kwargs
        objects = {
            id(x) for x in (*args, *kwargs.values()) if not isinstance(x, int | float | str | None)
        }
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("model", "params", "_training_run", "_given")
            and settings.get(name.lstrip("_"), settings) is not value
            and id(value) not in objects
            and is_data(value)
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Go on from what `get_state` gave. It is called after `on_train_begin`."""
        vars(self).update(copy.deepcopy(state))

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """At the start of `fit`."""

    def on_train_end(self, logs: Logs | None = None) -> None:
        """At the end of a `fit` that did not raise, with the last epoch's logs."""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Before an epoch."""

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """After an epoch and its validation, whose names start with "val_"."""

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Before a training step."""
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """After a training step."""
        self.on_batch_end(batch, logs)

    def on_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Another name for `on_train_batch_begin`."""

    def on_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Another name for `on_train_batch_end`."""

    def on_test_begin(self, logs: Logs | None = None) -> None:
        """At the start of `evaluate` or of a validation."""

    def on_test_end(self, logs: Logs | None = None) -> None:
        """At the end of `evaluate` or of a validation."""

    def on_test_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Before a batch of `evaluate` or of a validation."""

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """After a batch of `evaluate` or of a validation."""

    def on_predict_begin(self, logs: Logs | None = None) -> None:
        """At the start of `predict`."""

    def on_predict_end(self, logs: Logs | None = None) -> None:
        """At the end of `predict`."""

    def on_predict_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Before a batch of `predict`."""

    def on_predict_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """After a batch of `predict`; `logs["outputs"]` holds its outputs."""

    @property
    def _leads(self) -> bool:
        """Whether to print and write files here, and not leave it to rank 0."""
        return self._training_run is None or self._training_run.leads

    def _say(self, text: object) -> None:
        if self._leads:
            print(text, flush=True)

    def _on_model_built(self) -> None:
        """Once in `fit`: after `on_train_begin`, or after the first step if that makes weights."""

    def _identity(self) -> str:
        """A saved state goes only to a callback that gives the same text."""
        return type(self).__name__

    def _listens(self, hook: str) -> bool:
        names = (hook, hook.replace("_train_batch_", "_batch_"))
        return any(
            name in vars(self) or getattr(type(self), name) is not getattr(Callback, name)
            for name in names
        )


HOOKS = tuple(name for name in vars(Callback) if name.startswith("on_"))


class LambdaCallback(Callback):
    """A callback made of functions, each given under the name of its hook.

    They get what the hook gets: `(epoch, logs)`, `(batch, logs)` or `(logs)`.
    """

    def __init__(
        self,
        on_epoch_begin: Any = None,
        on_epoch_end: Any = None,
        on_train_begin: Any = None,
        on_train_end: Any = None,
        on_train_batch_begin: Any = None,
        on_train_batch_end: Any = None,
        **other_hooks: Any,
    ) -> None:
        refuse_options("LambdaCallback", {k: v for k, v in other_hooks.items() if k not in HOOKS})
        functions = other_hooks | {
            "on_epoch_begin": on_epoch_begin,
            "on_epoch_end": on_epoch_end,
            "on_train_begin": on_train_begin,
            "on_train_end": on_train_end,
            "on_train_batch_begin": on_train_batch_begin,
            "on_train_batch_end": on_train_batch_end,
        }
        for hook, function in functions.items():
            if callable(function):
                setattr(self, hook, function)
            elif function is not None:
                raise TypeError(f"LambdaCallback: expected a function for {hook}, got {function!r}")


class TerminateOnNaN(Callback):
    """Makes `fit` return its history where it would raise for a non-finite loss or gradient.

    The reason is printed, and the unfinished epoch is not recorded. With `raise_error`, `fit`
    raises `RuntimeError`.
    """

    def __init__(self, raise_error: bool = False) -> None:
        self.raise_error = raise_error

    def _report(self, error: FloatingPointError) -> None:
        if self.raise_error:
            raise RuntimeError(str(error)) from error
        self._say(error)
