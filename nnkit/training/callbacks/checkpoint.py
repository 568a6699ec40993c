"""Saving the model as it trains."""

from __future__ import annotations

import os
import string
import tempfile
from pathlib import Path
from typing import Any

from .. import saving
from .callback import Logs
from .monitoring import Monitoring
from .settings import checked_number, checked_save_freq


class ModelCheckpoint(Monitoring):
    """Saves the model, or its weights. A file is replaced in one step, so it is always readable.

    A folder that cannot be written, or a model that cannot be saved, raises when `fit` starts.

    Parameters
    ----------
    filepath : may hold fields such as "{epoch:02d}-{val_loss:.2f}.h5": the names in the logs,
        and "epoch" and "batch", which count from 1. Folders are made as needed.
    save_best_only : save only when `monitor` is the best so far, over all calls of `fit`
    monitor, mode : as for `EarlyStopping`
    save_freq : "epoch", or a number of batches, counted across epochs
    initial_value_threshold : the value that the first best one must beat
    """

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        initial_value_threshold: float | None = None,
    ) -> None:
        super().__init__(monitor, mode)
        self.filepath = os.fspath(filepath)
        self.verbose = verbose
        self.save_best_only = save_best_only
        self.save_weights_only = save_weights_only
        self.save_freq = checked_save_freq(self, save_freq)
        if initial_value_threshold is not None:
            self.best = checked_number(self, "initial_value_threshold", initial_value_threshold)
        self._epoch = self._unsaved_batches = 0
        try:
            self._pieces = list(string.Formatter().parse(self.filepath))
        except ValueError as error:
            raise ValueError(f"ModelCheckpoint: in filepath {self.filepath!r}: {error}") from None
        self._fields = [field for _, field, *_ in self._pieces if field is not None]
        if any(not field or field.isdigit() for field in self._fields):
            raise ValueError(
                "ModelCheckpoint: expected each field of filepath to have a name, such as "
                f"{{epoch}}, got {self.filepath!r}"
            )
        if not os.path.basename(self.filepath):
            raise ValueError(f"ModelCheckpoint: expected the path of a file, got {self.filepath!r}")
        if save_best_only and save_freq != "epoch" and monitor.startswith("val_"):
            raise ValueError(
                f"ModelCheckpoint: {monitor!r} is known only at the end of an epoch, so it cannot "
                f'pick the best with save_freq={save_freq}. Use save_freq="epoch".'
            )

    def get_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("best", "_seen", "_unsaved_batches")}

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if not self._leads:
            return
        before_fields = self._pieces[0][0]
        require_writable_folder(self, os.path.dirname(before_fields))
        if os.path.isdir(self.filepath):
            raise IsADirectoryError(
                f"ModelCheckpoint: expected the path of a file, got the folder {self.filepath!r}"
            )
        if os.path.exists(self.filepath) and not os.access(self.filepath, os.W_OK):
            raise PermissionError(f"ModelCheckpoint: {self.filepath!r} is read-only")

    def _on_model_built(self) -> None:
        if not self.save_weights_only:
            saving.require_saveable(self.model)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if self.save_freq != "epoch":
            self._unsaved_batches = (self._unsaved_batches + 1) % self.save_freq
            if not self._unsaved_batches:
                self._consider(self._epoch, {"batch": batch + 1, **(logs or {})})

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self.save_freq == "epoch":
            self._consider(epoch, logs or {})

    def _listens(self, hook: str) -> bool:
        own = getattr(type(self), hook) is getattr(ModelCheckpoint, hook)
        idle = own and hook == "on_train_batch_end" and self.save_freq == "epoch"
        return not idle and super()._listens(hook)

    def _consider(self, epoch: int, logs: Logs) -> None:
        awaited = [name for name in self._fields if name.startswith("val_") and name not in logs]
        if (
            awaited
            and self.save_freq == "epoch"
            and self._training_run
            and self._training_run.skipped_validation
        ):
            return
        if not self.save_best_only:
            return self._save(epoch, logs)
        value = self._monitored(logs)
        if value is not None and self._beats(value, self.best):
            self._save(epoch, logs)
            self.best = value
        elif value is not None and self.verbose:
            self._say(f"epoch {epoch + 1}: {self.monitor} did not improve on {self.best}")

    def _save(self, epoch: int, logs: Logs) -> None:
        fields = logs | {"epoch": epoch + 1}
        try:
            path = self.filepath.format_map(fields)
        except KeyError as error:
            raise ValueError(
                f"ModelCheckpoint: filepath {self.filepath!r} names {error}, but the logs have "
                f"only {', '.join(fields)}"
            ) from None
        if self._leads:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        if self.verbose:
            self._say(f"epoch {epoch + 1}: saved {path}")


def require_writable_folder(owner: object, folder: str | Path) -> None:
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=Path(folder)).close()
    except OSError as error:
        message = f"{type(owner).__name__} cannot write in this folder ({error.strerror})"
        raise OSError(error.errno, message, os.path.abspath(folder)) from None
