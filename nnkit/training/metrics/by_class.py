"""Metrics that count, for exclusive classes, what each item was and what it was taken for."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ... import tensor as ops
from ...losses.crossentropy import Crossentropy, is_counted
from ...losses.items import paired
from ...losses.options import check_options
from ...losses.targets import (
    LOGITS_HINT,
    axis_last,
    class_labels,
    known_logits,
    one_each,
    require_distributions,
    require_probabilities,
)
from ...losses.totals import fitted_weights
from ...tensor.core import Tensor, TensorLike, with_logits_alike
from .metric import ComparingMetric, running
from .rows import accumulated, ratio


class _Items(NamedTuple):
    """The real items of a batch."""

    labels: Tensor  # (items,), not yet checked
    scores: Tensor  # (items, classes), or (items, 1)
    weights: np.ndarray


class _ByClass(ComparingMetric):
    _summed = ("_sums",)

    def __init__(
        self, from_logits: bool, ignore_class: int | str | None, name: str | None, dtype: Any
    ) -> None:
        super().__init__(name, dtype)
        check_options(type(self).__name__, from_logits=from_logits, ignore_class=ignore_class)
        self.from_logits, self.ignore_class = from_logits, ignore_class
        self._sums: np.ndarray | None = None

    def reset_state(self) -> None:
        self._sums = None
        self._reset_variables()  # those of a subclass

    def _items(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike) -> _Items:
        loss = self._loss_of_model if isinstance(self._loss_of_model, Crossentropy) else None
        target, scores, mask = paired(y_true, y_pred)
        same_shape = target.shape == scores.shape
        if same_shape and (scores.ndim < 2 or scores.dtype.kind != "f"):  # one number an item
            scores = with_logits_alike(lambda y: ops.expand_dims(y, -1), scores)
        elif loss is not None:
            target, scores = axis_last(target, scores, loss.axis)
        one_hot = target.shape == scores.shape and scores.shape[-1] > 1
        values = (target if one_hot else one_each(target, scores)).numpy()
        real = np.ones(scores.shape[:-1], bool)
        if mask is not None:
            real[~mask.numpy()] = False
        if one_hot:
            require_distributions("one-hot targets", values[real], ". For labels add a last axis.")
            values = np.where(np.isnan(values).any(-1), np.nan, values.argmax(-1))
        ignored = loss.ignore_class if loss and self.ignore_class is None else self.ignore_class
        if ignored is not None:
            real &= is_counted(Tensor(values), ignored).numpy()
        weights = fitted_weights(1 if sample_weight is None else sample_weight, real.shape, float)
        return _Items(
            Tensor(values[real]),
            with_logits_alike(lambda y: Tensor(y.numpy()[real]), scores),
            np.broadcast_to(weights.numpy(), real.shape)[real],
        )

    def _probabilities(self, scores: Tensor) -> Tensor:
        """(items, classes). A single output is the probability of class 1."""
        single = scores.shape[1] == 1
        activation = "sigmoid" if single else self._pending_activation() or "softmax"
        if self.from_logits or self._pending_activation() is not None:
            scores = getattr(ops, activation)(known_logits(scores, activation, True))
        require_probabilities("predictions", scores.numpy(), LOGITS_HINT)
        return ops.concatenate([1 - scores, scores], 1) if single else scores

    def _add(self, sums: np.ndarray, scores: Tensor) -> None:
        self._sums = accumulated(self._sums, sums + (np.nan if np.isnan(scores.data).any() else 0))


class ConfusionCounts(_ByClass):
    """(classes, 4): for each class its real positives, real negatives, true positives and true
    negatives, as sums of weights.

    Targets are labels (...) of any rank, or one-hot. Predictions are scores (..., classes), whose
    first peak is the answer; one probability (..., 1), for two classes; or integer labels (...).

    Parameters
    ----------
    num_classes : needed if the predictions are labels
    from_logits : a single output is a logit
    ignore_class : a label to leave out, or "negative"
    """

    _options = ("num_classes", "from_logits", "ignore_class")

    def __init__(
        self,
        num_classes: int | None = None,
        from_logits: bool = False,
        ignore_class: int | str | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(from_logits, ignore_class, name, dtype)
        check_options("ConfusionCounts", num_classes=num_classes)
        self.num_classes = num_classes

    def _take(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike) -> None:
        target, scores, weights = self._items(y_true, y_pred, sample_weight)
        if scores.shape[1] == 1 and scores.dtype.kind != "f":
            if self.num_classes is None:
                raise ValueError("expected num_classes to be given, since predictions are labels")
            like = ops.broadcast_to(0, (len(scores), self.num_classes))
            answers = class_labels(scores, like).numpy()
        else:
            like = scores if scores.shape[1] > 1 else self._probabilities(scores)
            answers = like.numpy().argmax(1)
        classes = like.shape[1]
        if self.num_classes not in (None, classes):
            raise ValueError(f"expected scores for {self.num_classes} classes, got {classes}")
        labels = class_labels(target, like).numpy().astype(np.intp)
        real, said, right = (
            np.bincount(bins.astype(np.intp), each, classes)
            for bins, each in [
                (labels, weights),
                (answers, weights),
                (labels, weights * (labels == answers)),
            ]
        )
        others = weights.sum() - real
        self._add(np.stack([real, others, right, others - (said - right)]), scores)

    def result(self) -> Any:
        return running(np.zeros((self.num_classes or 0, 4)) if self._sums is None else self._sums.T)


class ConfidentPrecision(_ByClass):
    """right / total, over the items whose top class is `class_id` with a probability above
    `threshold`; 0 if there are none. `counts()` gives the two numbers.

    Targets are labels (...) or one-hot. Predictions are (..., classes), or (..., 1) for class 1 of
    two. The other arguments are those of `ConfusionCounts`.
    """

    _direction = "up"
    _options = ("class_id", "threshold", "from_logits", "ignore_class")

    def __init__(
        self,
        class_id: int = 1,
        threshold: float = 0.5,
        from_logits: bool = False,
        ignore_class: int | str | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(from_logits, ignore_class, name, dtype)
        check_options("ConfidentPrecision", class_id=class_id, threshold=threshold)
        if class_id is None or threshold is None or not 0 <= threshold <= 1:
            raise ValueError(
                "ConfidentPrecision: expected a class_id and a threshold from 0 to 1, "
                f"got {class_id} and {threshold}"
            )
        self.class_id, self.threshold = class_id, threshold

    def _take(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike) -> None:
        target, scores, weights = self._items(y_true, y_pred, sample_weight)
        chances = self._probabilities(scores)
        if self.class_id >= chances.shape[1]:
            raise ValueError(f"expected a class_id below {chances.shape[1]}, got {self.class_id}")
        labels, p = class_labels(target, chances).numpy(), chances.numpy()
        said = (p.argmax(1) == self.class_id) & (p[:, self.class_id] > float(self.threshold))
        right = said & (labels == self.class_id)
        self._add(np.array([weights @ right, weights @ said]), scores)

    def counts(self) -> tuple[float, float]:
        """The weights of the right predictions and of all predictions so far."""
        return (0.0, 0.0) if self._sums is None else tuple(self._sums.tolist())

    def result(self) -> Any:
        return running(ratio(*np.array(self.counts())))
