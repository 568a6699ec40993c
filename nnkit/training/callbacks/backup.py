"""Going on after a crash."""

from __future__ import annotations

import contextlib
import itertools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..feeding.caller import warn
from ..interrupts import uninterrupted
from ..logs import step_argument
from ..passes import drawing_aside
from ..saving.files import read_extra, restore, save_state
from .attributes import Attributes
from .callback import Callback, Logs
from .checkpoint import require_writable_folder
from .fingerprints import (
    code_digests,
    data_description,
    data_digest,
    model_description,
    where_they_part,
)
from .settings import checked_save_freq

if TYPE_CHECKING:
    from ..run import TrainingRun

_LATEST, _PREVIOUS = "latest.h5", "previous.h5"
_UNFINISHED_SAVES = ".nnkit-*.tmp"


class _OtherRun(ValueError):
    """The backup is sound, but not of this run."""


class BackupAndRestore(Callback):
    """Makes the same call of `fit`, after a crash or Ctrl-C, go on from the last backup.

    A backup holds the weights, the optimizer, the random streams, the place in the data, the
    epoch's running metrics, the history and each callback's `get_state()`. On indexable data the
    run ends with the very weights of an unbroken one. A backup of another model or other data
    raises.

    Parameters
    ----------
    backup_dir : a folder for this run alone
    save_freq : "epoch", or a number of batches, counted across epochs
    double_checkpoint : keep the backup before the last too, and use it if the last is damaged
    delete_checkpoint : remove the backup when `fit` is complete
    """

    _turn = 2  # a backup must find every other callback done with the batch or the epoch
    _reads_batch_logs = False
    _training_run: TrainingRun

    def __init__(
        self,
        backup_dir: str | os.PathLike[str],
        save_freq: str | int = "epoch",
        double_checkpoint: bool = False,
        delete_checkpoint: bool = True,
    ) -> None:
        if not backup_dir:
            raise ValueError(f"BackupAndRestore: expected a backup_dir, got {backup_dir!r}")
        self.backup_dir = Path(backup_dir)
        self.save_freq = checked_save_freq(self, save_freq)
        self.double_checkpoint = double_checkpoint
        self.delete_checkpoint = delete_checkpoint

    def get_state(self) -> dict[str, Any]:
        return {"_unsaved_batches": self._unsaved_batches}

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if len(self._training_run.listeners.of_kind(BackupAndRestore)) > 1:
            raise ValueError("expected at most one BackupAndRestore among the callbacks")
        self._folder = self._training_run.readable(self.backup_dir, (_LATEST, _PREVIOUS))
        require_writable_folder(self, self._folder)
        self._remove(_UNFINISHED_SAVES)
        data = self._training_run.all_data()
        self._data = {role: data_description(passes) for role, passes in data.items()}
        self._digests = {role: data_digest(passes) for role, passes in data.items()}
        self._unsaved_batches = 0
        self._first_trainable: list[bool] | None = None
        self._attributes = Attributes(self.model, self._training_run.listeners.by_identity())
        self._source: Path | None = None  # of a resumed run
        self._resuming = False
        self._resume()

    def _on_model_built(self) -> None:
        """A first backup finds faults at once, and notes what a log held before this run."""
        if self._source is None:
            self._attributes.note_objects()
            self._save()

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Other callbacks have now begun this epoch twice, which must not halve a rate twice."""
        if self._resuming and self._source is not None:
            self._restore(self._source)
        self._resuming = False

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if self.save_freq != "epoch":
            self._unsaved_batches = (self._unsaved_batches + 1) % self.save_freq
            if not self._unsaved_batches:
                self._save()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self.save_freq == "epoch" or (self._training_run.is_over and not self.delete_checkpoint):
            self._save()

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self.delete_checkpoint and not self._training_run.diverged:
            self._remove(_PREVIOUS, _LATEST)
            with contextlib.suppress(OSError):  # it stays if it holds anything else
                self._folder.rmdir()

    def _save(self) -> None:
        run, latest = self._training_run, self._folder / _LATEST
        self._first_trainable = self._first_trainable or self._trainable()
        backup = {
            "model": model_description(self.model),
            "code": code_digests(self.model),
            "trainable": [self._first_trainable, self._trainable()],  # a callback may thaw layers
            "data": self._data,
            "digests": self._digests,
            "trained": (run.epoch, run.batch) != (run.epochs.start, 0),
            "run": run.get_state(),
            "attributes": self._attributes.get_state(),
        }
        if not self._leads:  # which has had its part in the run's state
            return
        if self.double_checkpoint and latest.exists():
            latest.replace(self._folder / _PREVIOUS)
        save_state(self.model, latest, {"backup": backup})

    def _trainable(self) -> list[bool]:
        return [weight.trainable for weight in self.model.weights]

    def _remove(self, *patterns: str) -> None:
        for path in itertools.chain.from_iterable(map(self._folder.glob, patterns)):
            path.unlink()

    def _resume(self) -> None:
        latest, previous = self._folder / _LATEST, self._folder / _PREVIOUS
        found = [path for path in (latest, previous) if path.exists()]
        try:
            if found:
                self._resume_from(found[0])
        except ValueError as error:
            if len(found) < 2 or isinstance(error, _OtherRun):
                raise
            self._resume_from(previous)
            warn(f"BackupAndRestore went back to {previous}: {error}")
            latest.unlink()  # or the next backup would move it over the good one

    def _resume_from(self, path: Path) -> None:
        extra = read_extra(path)
        if not isinstance(extra, dict) or "backup" not in extra:
            raise _OtherRun(f"BackupAndRestore: {path} is a model file but no backup; move it away")
        run, backup, state = self._training_run, extra["backup"], extra["backup"]["run"]
        difference = self._difference(backup)
        if difference is not None and not backup["trained"]:
            return  # nothing is lost by starting afresh
        if difference is not None:
            raise _OtherRun(
                f"BackupAndRestore: {path} is the backup of another run: {difference}. Delete it "
                "to start afresh, or give this run its own backup_dir."
            )
        if state["batch"]:
            self._rehearse()
        self._restore(path)
        self._first_trainable = backup["trainable"][0]
        for name, digest in code_digests(self.model).items():
            if backup["code"].get(name, digest) != digest:  # which may be what mends the crash
                warn(
                    f"BackupAndRestore: the code of {name.split()[0]} has changed since {path} was "
                    "trained. Delete that file if the run should start afresh."
                )
        for role, data in run.all_data().items():
            data.set_state(state["places"][role])
            if self._digests[role] == backup["digests"][role]:
                data.replay_hooks()
            else:
                warn(
                    f"BackupAndRestore: the {role} data gives other batches than in the run that "
                    f"{path} continues. That is harmless if it shuffles or augments at random."
                )
        for name, callback in run.listeners.by_identity().items():
            if name not in state["callbacks"] and callback.get_state():
                warn(f"BackupAndRestore: {path} has no state for {name}, which starts afresh")
        self._source, self._resuming = path, run.batch > 0
        if run.verbose:
            print(f"resuming from {path} after {run.epoch} epochs and {run.batch} batches")

    def _difference(self, backup: dict[str, Any]) -> str | None:
        run, state = self._training_run, backup["run"]
        if not run.epochs.start <= state["epoch"] <= run.epochs.stop - bool(state["batch"]):
            return (
                f"it has trained {state['epoch']} epochs and {state['batch']} batches, outside "
                f"initial_epoch={run.epochs.start} and epochs={run.epochs.stop}"
            )
        for role in ("training", "validation"):
            then, now = backup["data"].get(role, "absent"), self._data.get(role, "absent")
            if then != now:
                return f"its {role} data was {then}, and this is {now}"
        for role, data in run.all_data().items():
            fixed = data.feed.indexable and data.data_set is None
            if fixed and self._digests[role] != backup["digests"][role]:
                return f"its {role} data had other values, weights or batch sizes"
        if backup["trained"] and not run.is_built:
            self._rehearse()
        lines = itertools.zip_longest(backup["model"], model_description(self.model))
        changed = [(then, now) for then, now in lines if then != now]
        if changed:
            return "its model had {}, where this has {}".format(*where_they_part(*changed[-1]))
        if self._trainable() not in backup["trainable"]:
            return "it had other weights frozen"
        return None

    def _rehearse(self) -> None:
        """Only a step makes all weights and settles all metrics. The backup then replaces them."""
        with drawing_aside():
            self.model.train_step(step_argument(self._training_run.data.first()))

    def _restore(self, path: Path) -> None:
        self._attributes.note_objects()
        with uninterrupted():
            backup = restore(self.model, path)["backup"]
            self._training_run.set_state(backup["run"])
            self._attributes.set_state(backup["attributes"])
