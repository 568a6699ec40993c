"""The distance between sequences of labels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...layers.checks import whole_numbers
from ...layers.masking import checked_mask
from ...losses.items import real_in_both
from ...losses.options import check_options
from ...losses.structured import CTC
from ...losses.totals import fitted_weights
from ...tensor.core import Tensor, TensorLike, as_tensor
from .means import ComparingMean


class EditDistance(ComparingMean):
    """The fewest insertions, deletions and substitutions that turn predictions into targets.

    Targets are labels (batch, length). Predictions are labels (batch, time), or scores
    (batch, time, classes), of which the top class is taken. Labels may also be lists of different
    lengths. Each side loses its own masked steps; scores with one step a target and no `blank`
    lose the steps masked on either side. Sample weights are (batch,).

    Parameters
    ----------
    normalize : divide all edits by all target labels (the error rate), not by the rows
    blank : a label to drop from both sides. Scores then have their repeats merged first, as in CTC.
        In a model whose loss is `losses.CTC`, it is by default the loss's.
    """

    supports_masking = True
    _step_by_step = False
    _on_host = True
    _direction = "down"
    _options = ("normalize", "blank")

    def __init__(
        self,
        normalize: bool = True,
        blank: int | None = None,
        name: str | None = "edit_distance",
        dtype: Any = None,
    ) -> None:
        super().__init__(name, dtype)
        check_options("EditDistance", normalize=normalize, blank=blank)
        self.normalize, self.blank = normalize, blank

    @property
    def _blank(self) -> int | None:
        loss = self._loss_of_model
        return loss.blank if self.blank is None and isinstance(loss, CTC) else self.blank

    def _take(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike) -> None:
        target, prediction = _whole(y_true), _whole(y_pred)
        shared = self._shared_mask(target, prediction)
        targets, predictions = _real_steps(target, shared), _real_steps(prediction, shared)
        if len(targets) != len(predictions):
            raise ValueError(f"expected {len(targets)} predicted rows, got {len(predictions)}")
        weights = np.ones(len(targets))
        if sample_weight is not None:
            weights = weights * fitted_weights(sample_weight, weights.shape, np.float64).numpy()
        total = items = 0.0
        for wanted, got, weight in zip(targets, predictions, weights.tolist(), strict=True):
            labels = self._labels(wanted[:, 0] if wanted.shape[1:] == (1,) else wanted)
            unknown = got.ndim == 2 and np.isnan(got).any()
            total += weight * (math.nan if unknown else _edits(labels, self._decoded(got)))
            items += weight * (len(labels) if self.normalize else bool(len(wanted) or len(got)))
        self._add(total, items)

    def _shared_mask(self, target: Any, prediction: Any) -> Tensor | None:
        if self._blank is not None or isinstance(target, list) or isinstance(prediction, list):
            return None
        aligned = prediction.ndim == 3 and target.shape[:2] == prediction.shape[:2]
        masked = target.mask is not None or prediction.mask is not None
        return real_in_both(target, prediction) if aligned and masked else None

    def _decoded(self, steps: np.ndarray) -> np.ndarray:
        if steps.ndim == 2:
            if steps.shape[1] < 2:
                raise ValueError("expected scores for two classes or more, got one")
            steps = steps.argmax(1)
            if self._blank is not None:
                steps = steps[np.diff(steps, prepend=-1) != 0]
        return self._labels(steps)

    def _labels(self, steps: np.ndarray) -> np.ndarray:
        if steps.ndim != 1:
            raise ValueError(f"expected each row to be labels (length,), got shape {steps.shape}")
        labels = whole_numbers("labels", Tensor(steps)).numpy()
        return labels if self._blank is None else labels[labels != self._blank]


def _whole(batch: TensorLike) -> Any:
    return list(batch) if isinstance(batch, (list, tuple)) else as_tensor(batch)


def _real_steps(batch: Any, shared: Tensor | None) -> list[np.ndarray]:
    if isinstance(batch, list):
        return [as_tensor(row).numpy() for row in batch]
    mask = batch.mask if shared is None else shared
    if mask is None:
        return [np.asarray(row) for row in batch.numpy()]
    real = checked_mask(mask, batch).numpy()
    return [row[steps] for row, steps in zip(batch.numpy(), real, strict=True)]


def _edits(first: np.ndarray, second: np.ndarray) -> int:
    """Levenshtein's table, a row at a time."""
    short, long = sorted((first, second), key=len)
    places = np.arange(len(long) + 1)
    row = places
    for label in short:
        best = row + 1
        np.minimum(best[1:], row[:-1] + (long != label), out=best[1:])
        row = np.minimum.accumulate(best - places) + places  # any run of insertions
    return int(row[-1])
