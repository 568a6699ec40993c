"""Metrics that count true and false positives and negatives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import tensor as ops
from ...layers.arguments import require_choice
from ...losses.crossentropy import Crossentropy
from ...losses.options import check_options
from ...losses.targets import axis_last, require_binary, require_probabilities
from ...tensor.core import TensorLike, as_tensor
from ...tensor.pointwise import as_floats
from .metric import ComparingMetric, running
from .rows import accumulated, ratio, real_rows

Thresholds = float | Sequence[float] | None


class Counts(NamedTuple):
    """Sums of weights, each (thresholds, labels)."""

    true_positives: np.ndarray
    false_positives: np.ndarray
    false_negatives: np.ndarray
    true_negatives: np.ndarray

    def precision(self) -> np.ndarray:
        return ratio(self.true_positives, self.true_positives + self.false_positives)

    def recall(self) -> np.ndarray:
        return ratio(self.true_positives, self.true_positives + self.false_negatives)


def checked_thresholds(owner: object, thresholds: Any) -> list[float]:
    values = np.atleast_1d(thresholds)
    numeric = values.ndim == 1 and values.size > 0 and values.dtype.kind in "fiu"
    if not numeric or not ((values >= 0) & (values <= 1)).all():
        raise ValueError(
            f"{type(owner).__name__}: expected thresholds from 0 to 1, got {thresholds!r}"
        )
    return values.astype(float).tolist()


class ConfusionMetric(ComparingMetric):
    """Keeps the weight of the negatives and positives that lie between each two thresholds."""

    _options: tuple[str, ...] = ("thresholds",)
    _summed = ("_histogram",)
    _logits_hint = ". For logits use thresholds=0."
    thresholds: list[float]

    def __init__(self, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name, dtype)
        self._histogram: np.ndarray | None = None  # (2, thresholds + 1, labels)

    def reset_state(self) -> None:
        self._histogram = None
        self._reset_variables()  # those of a subclass

    def _rows(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike, probabilities: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`real_rows`, of any scores or of checked `probabilities`."""
        prediction = as_floats(y_pred)
        if isinstance(self._loss_of_model, Crossentropy):
            y_true, prediction = axis_last(as_tensor(y_true), prediction, self._loss_of_model.axis)
        target, scores, weights = real_rows(y_true, prediction, sample_weight)
        activation = self._pending_activation()
        if probabilities and activation is not None and prediction.squashed is None:
            scores = getattr(ops, activation)(scores).numpy()
        elif probabilities:
            require_probabilities("predictions", scores, self._logits_hint)
        return target, scores, weights

    def _count(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray, by_label: bool = False
    ) -> None:
        require_binary(target)
        edges = np.array(sorted(self.thresholds), scores.dtype)  # or float32 0.3 would exceed 0.3
        shape = 2, len(edges) + 1, scores.shape[1] if by_label else 1
        labels = np.arange(shape[2])
        cells = ((target == 1) * shape[1] + np.searchsorted(edges, scores)) * shape[2] + labels
        counts = np.bincount(cells.ravel(), weights.ravel(), math.prod(shape)).astype(float)
        if np.isnan(scores).any() or np.isnan(weights).any():
            counts[:] = np.nan
        self._histogram = accumulated(self._histogram, counts.reshape(shape))

    def counts(self) -> Counts:
        """The true and false positives and negatives so far, at each of `thresholds`."""
        histogram = self._histogram
        if histogram is None:
            histogram = np.zeros((2, len(self.thresholds) + 1, 1))
        ranks = np.searchsorted(np.sort(self.thresholds), self.thresholds)
        below = histogram.cumsum(1)[:, ranks]
        above = histogram[:, ::-1].cumsum(1)[:, ::-1][:, ranks + 1]
        return Counts(above[1], above[0], below[1], below[0])


class _AtThresholds(ConfusionMetric):
    """One number for each threshold, over all elements."""

    _options = ("thresholds", "top_k", "class_id")
    top_k: int | None = None
    class_id: int | None = None

    def __init__(
        self, thresholds: Thresholds = None, name: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(name, dtype)
        self.thresholds = checked_thresholds(self, 0.5 if thresholds is None else thresholds)

    def _take(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike) -> None:
        target, scores, weights = self._rows(
            y_true, y_pred, sample_weight, probabilities=max(self.thresholds) > 0
        )
        classes, unknown = scores.shape[1], np.isnan(scores)
        if (self.top_k or 0) > classes or (self.class_id or 0) >= classes:
            raise ValueError(
                f"expected top_k and class_id within the {classes} classes on the last axis, "
                f"got {self.top_k} and {self.class_id}"
            )
        if self.top_k is not None:
            losers = np.argsort(-scores, axis=1, kind="stable")[:, self.top_k :]
            scores = scores.copy()
            np.put_along_axis(scores, losers, -np.inf, 1)
            scores[unknown.any(1)] = np.nan
        chosen = slice(None) if self.class_id is None else [self.class_id]
        self._count(target[:, chosen], scores[:, chosen], weights[:, chosen])

    def _at_each(self, values: np.ndarray) -> Any:
        return running(values[:, 0] if len(values) > 1 else values[0, 0])


class TruePositives(_AtThresholds):
    """The weight of the targets of 1 predicted above each threshold (by default 0.5)."""

    _direction = "up"

    def result(self) -> Any:
        return self._at_each(self.counts().true_positives)


class FalsePositives(_AtThresholds):
    """The weight of the targets of 0 predicted above each threshold (by default 0.5)."""

    _direction = "down"

    def result(self) -> Any:
        return self._at_each(self.counts().false_positives)


class TrueNegatives(_AtThresholds):
    """The weight of the targets of 0 predicted up to each threshold (by default 0.5)."""

    _direction = "up"

    def result(self) -> Any:
        return self._at_each(self.counts().true_negatives)


class FalseNegatives(_AtThresholds):
    """The weight of the targets of 1 predicted up to each threshold (by default 0.5)."""

    _direction = "down"

    def result(self) -> Any:
        return self._at_each(self.counts().false_negatives)


class _Rate(_AtThresholds):
    _direction = "up"

    def __init__(
        self,
        thresholds: Thresholds = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(thresholds, name, dtype)
        check_options(type(self).__name__, top_k=top_k, class_id=class_id)
        self.top_k, self.class_id = top_k, class_id
        if thresholds is None and top_k is not None:
            self.thresholds = [-np.inf]


class Precision(_Rate):
    """TP / (TP + FP) over all elements of (..., classes), or over those of `class_id`.

    A prediction is positive above each of `thresholds` (0.5, unless `top_k` is given), provided
    that it is among the `top_k` of its item.
    """

    def result(self) -> Any:
        return self._at_each(self.counts().precision())


class Recall(_Rate):
    """TP / (TP + FN), with the arguments of `Precision`."""

    def result(self) -> Any:
        return self._at_each(self.counts().recall())


class FBetaScore(ConfusionMetric):
    """(1 + β²) TP / ((1 + β²) TP + β² FN + FP), for two of (..., classes).

    Parameters
    ----------
    average : None for a score a class; "micro" pools the counts, "macro" takes the mean of the
        scores, and "weighted" weights them by each class's positives
    threshold : predictions above it are positive. By default each item's first top score is.
    """

    _direction = "up"
    _options = ("thresholds", "threshold", "average", "beta")
    _logits_hint = ". End the model in a sigmoid, or give its loss from_logits=True."

    def __init__(
        self,
        average: str | None = None,
        beta: float = 1.0,
        threshold: float | None = None,
        name: str | None = "fbeta_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(name, dtype)
        require_choice(
            type(self).__name__, "average", average, (None, "micro", "macro", "weighted")
        )
        check_options(type(self).__name__, beta=beta, threshold=threshold)
        self.average, self.beta, self.threshold = average, beta, threshold
        self.thresholds = checked_thresholds(self, threshold or 0)

    def _take(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike) -> None:
        target, scores, weights = self._rows(y_true, y_pred, sample_weight, bool(self.threshold))
        if self.threshold is None:
            if scores.shape[1] < 2:
                raise ValueError("a single output is always the top one; pass threshold=0.5")
            first = np.arange(scores.shape[1]) == scores.argmax(1, keepdims=True)
            top = first & scores.any(1, keepdims=True)  # all zeros predict no class
            scores = np.where(np.isnan(scores), np.nan, top)
        self._count(target, scores, weights, by_label=True)

    def result(self) -> Any:
        right, false_alarms, misses, _ = (
            count[0].sum(keepdims=True) if self.average == "micro" else count[0]
            for count in self.counts()
        )
        hits = (1 + self.beta**2) * right
        scores = ratio(hits, hits + self.beta**2 * misses + false_alarms)
        if self.average == "weighted":
            return running(ratio(scores @ (right + misses), (right + misses).sum()))
        return running(scores if self.average is None else scores.mean())


class F1Score(FBetaScore):
    """2 TP / (2 TP + FN + FP); see `FBetaScore`."""

    def __init__(
        self,
        average: str | None = None,
        threshold: float | None = None,
        name: str | None = "f1_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(average, 1.0, threshold, name, dtype)
