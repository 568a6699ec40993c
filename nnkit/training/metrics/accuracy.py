"""How often predictions are right. A NaN prediction gives NaN, and never passes for an answer."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import losses
from ...layers.checks import whole_numbers
from ...layers.masking import with_mask, zero_padding
from ...losses.crossentropy import Crossentropy, by_label, is_counted
from ...losses.items import item_values, paired, real_values
from ...losses.options import per_item
from ...losses.targets import (
    array_of,
    axis_last,
    known_logits,
    one_each,
    refuse,
    require_binary,
    require_classes,
    require_probabilities,
    require_same_shape,
)
from ...tensor.core import Tensor, TensorLike, wrap
from ...tensor.devices import Array, is_cuda, module_for
from .means import BuiltInMean, ComparingMean


def _scored(hits: Array, *sources: Array) -> Tensor:
    """Hits as ones and zeros, and NaN where an item of a source holds one."""
    on_gpu = is_cuda(hits)
    values = hits.astype(np.float32) if on_gpu else np.array(hits, np.float32)
    for source in sources:
        if on_gpu or math.isnan(np.maximum.reduce(source, None, initial=0)):
            unknown, within = np.isnan(source), tuple(range(values.ndim, source.ndim))
            unknown = unknown.any(within) if within else unknown
            values = np.where(unknown, np.float32("nan"), values)
    return wrap(values)


def _is_top(labels: Tensor, scores: Tensor) -> Tensor:
    values = array_of(scores)
    return _scored(values.argmax(-1) == array_of(labels), values)


def _in_top(k: int) -> Callable[[Tensor, Tensor], Tensor]:
    def hits(labels: Tensor, scores: Tensor) -> Tensor:
        values = array_of(scores)
        if k > values.shape[-1]:
            raise ValueError(f"expected k of at most the {values.shape[-1]} classes, got {k}")
        # On a GPU, a bad label may not have been reported yet.
        label = array_of(labels)[..., None].astype(np.int64) % values.shape[-1]
        own = np.take_along_axis(values, label, -1)
        classes = module_for(scores.device).arange(values.shape[-1])
        ahead = (values > own) | ((values == own) & (classes < label))
        return _scored(ahead.sum(-1) < k, values)

    return hits


def _by_peak(
    hits: Callable[[Tensor, Tensor], Tensor], target: Tensor, scores: Tensor, axis: int
) -> Tensor:
    """`hits`, with the peak of the target as the label."""
    require_same_shape(target, scores)
    target, scores = axis_last(target, scores, axis)
    require_classes(scores, ". For a single output use binary_accuracy.")
    values = array_of(target)
    return _scored(array_of(hits(Tensor(values.argmax(-1)), scores)), values)


@per_item
def sparse_categorical_accuracy(
    y_true: Tensor, y_pred: Tensor, ignore_class: int | str | None = None, axis: int = -1
) -> Tensor:
    """1 where the top score of (..., classes) is at the label (...), else 0."""
    return by_label(_is_top, y_true, y_pred, ignore_class, axis)


@per_item
def categorical_accuracy(y_true: Tensor, y_pred: Tensor, axis: int = -1) -> Tensor:
    """1 where scores and one-hot targets, both (..., classes), peak at the same class, else 0."""
    return _by_peak(_is_top, y_true, y_pred, axis)


@per_item
def top_k_categorical_accuracy(
    y_true: Tensor, y_pred: Tensor, k: int = 5, axis: int = -1
) -> Tensor:
    """1 where the one-hot target has one of the k top scores of (..., classes), else 0.

    Of equal scores, the lower class ranks first.
    """
    return _by_peak(_in_top(k), y_true, y_pred, axis)


@per_item
def sparse_top_k_categorical_accuracy(
    y_true: Tensor,
    y_pred: Tensor,
    k: int = 5,
    from_sorted_ids: bool = False,
    ignore_class: int | str | None = None,
    axis: int = -1,
) -> Tensor:
    """1 where the label (...) has one of the k top scores of (..., classes), else 0.

    Of equal scores, the lower class ranks first. With `from_sorted_ids`, predictions are class
    ids, the best first.
    """
    if not from_sorted_ids:
        return by_label(_in_top(k), y_true, y_pred, ignore_class, axis)

    def listed(labels: Tensor, ids: Tensor) -> Tensor:
        best = array_of(whole_numbers("class ids", ids))[..., :k]
        return _scored((best == array_of(whole_numbers("labels", labels))[..., None]).any(-1))

    y_true, y_pred = axis_last(y_true, y_pred, axis)
    if y_pred.dtype == np.float32:
        ids = array_of(y_pred)
        refuse(abs(ids) >= 2**24, ids, "ids below 2²⁴, or ids in float64")
    labels = one_each(y_true, y_pred)
    if ignore_class is None:
        return listed(labels, y_pred)
    return real_values(listed, labels, y_pred, is_counted(labels, ignore_class))


@per_item
def binary_accuracy(
    y_true: Tensor, y_pred: Tensor, threshold: float | None = None, from_logits: bool = False
) -> Tensor:
    """1 where `y_pred > threshold` equals the target of 0 or 1, else 0; element by element.

    Without a threshold it is 0.5, and predictions outside [0, 1] raise. A threshold of 0 cuts
    logits. With `from_logits`, one between 0 and 1 still means a probability.
    """
    require_same_shape(y_true, y_pred)
    target, cut = array_of(y_true), 0.5 if threshold is None else threshold
    require_binary(target)
    logits = known_logits(y_pred, "sigmoid", from_logits) if from_logits or cut == 0 else None
    values = array_of(y_pred if logits is None else logits)
    if logits is not None and 0 < cut < 1:
        cut = math.log(cut / (1 - cut))
    elif threshold is None:
        hint = ". For logits use BinaryAccuracy(threshold=0)."
        require_probabilities("predictions", values, hint)
    return _scored((values > cut) == (target == 1), values)


class _Share(BuiltInMean):
    _direction = "up"


class SparseCategoricalAccuracy(_Share, function=sparse_categorical_accuracy):
    """How often the top score of (..., classes) is at the label (...)."""


class CategoricalAccuracy(_Share, function=categorical_accuracy):
    """How often scores and one-hot targets, both (..., classes), peak at the same class."""


class TopKCategoricalAccuracy(
    _Share, function=top_k_categorical_accuracy, first=("k", "name", "dtype")
):
    """How often the class of the one-hot target has one of the k top scores."""


class SparseTopKCategoricalAccuracy(
    _Share, function=sparse_top_k_categorical_accuracy, first=("k", "name", "dtype")
):
    """How often the label has one of the k top scores."""


class BinaryAccuracy(_Share, function=binary_accuracy):
    """How often `y_pred > threshold` equals the target; see `binary_accuracy`."""


class Accuracy(ComparingMean):
    """How often predictions equal targets of the same shape, element by element."""

    _direction = "up"

    def _take(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike) -> None:
        *pair, mask = paired(y_true, y_pred)
        require_same_shape(*pair)
        target, prediction = (array_of(zero_padding(with_mask(y, mask))) for y in pair)
        if prediction.dtype.kind == "f":
            hint = '. For scores use "accuracy" by name, or another accuracy class.'
            scores = (prediction % 1 > 0) & ~(target % 1 > 0).any()
            refuse(scores, prediction, "predicted labels", hint)
            if target.dtype.kind == "f":
                target = target.astype(prediction.dtype)
        hits = _scored(target == prediction, target, prediction)
        hits.mask = mask
        self._add_values(hits, sample_weight)


class _InferredAccuracy(ComparingMean):
    """Plain "accuracy": the shapes, the last activation and the loss settle which one is meant."""

    _direction = "up"

    def _take(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike) -> None:
        axis = self._loss_of_model.axis if isinstance(self._loss_of_model, Crossentropy) else -1
        self._add_values(item_values(self._hits, y_true, y_pred, axis), sample_weight)

    def _hits(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        loss: Any = self._loss_of_model
        told = isinstance(loss, Crossentropy)
        axis = loss.axis if told else -1
        if y_true.shape != y_pred.shape:
            return by_label(_is_top, y_true, y_pred, loss.ignore_class if told else None, axis)
        applied = None if y_pred.squashed is None else y_pred.squashed[0]
        expected = loss.activation if told else None
        exclusive = isinstance(loss, (losses.CategoricalHinge, losses.KLDivergence))
        if exclusive or "softmax" in (applied, expected):
            return _by_peak(_is_top, y_true, y_pred, axis)
        single_output = y_pred.ndim < 2 or y_pred.shape[-1] == 1
        if expected == "sigmoid" or (applied == "sigmoid" and single_output):
            return BinaryAccuracy._formula(y_true, y_pred, from_logits=told and loss.from_logits)
        raise ValueError(
            f"ambiguous for targets and predictions of shape {y_pred.shape} under this loss. "
            "Use metrics.CategoricalAccuracy() or metrics.BinaryAccuracy(threshold=...)."
        )
