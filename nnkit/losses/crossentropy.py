"""Cross-entropies. After a "softmax" or "sigmoid" activation they work from its logits."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .. import tensor as ops
from ..compiler import jit
from ..tensor.core import INT, Tensor
from ..tensor.indexing import positions
from ..tensor.pointwise import NUMBERS, scalar
from .items import feature_mean, real_values
from .loss import BuiltInLoss
from .options import NEGATIVE, fused_per_item
from .targets import (
    EPSILON,
    LOGITS_HINT,
    axis_last,
    class_labels,
    known_logits,
    matching,
    one_each,
    require_classes,
    require_distributions,
    require_probabilities,
    to_check,
)

BINARY_HINT = ". For a single output use binary_crossentropy or binary_accuracy."


@fused_per_item
def sparse_categorical_crossentropy(
    y_true: Tensor,
    y_pred: Tensor,
    from_logits: bool = False,
    ignore_class: int | str | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
) -> Tensor:
    """-log p[label]: labels (...) and probabilities or logits (..., classes) to (...).

    Items labelled `ignore_class` are padding; "negative" stands for every label below 0.
    For `label_smoothing` see `categorical_crossentropy`.
    """

    def surprise(labels: Tensor, scores: Tensor) -> Tensor:
        logits = class_logits(scores, from_logits)
        if label_smoothing:
            return _expected_surprise(labels, logits, label_smoothing)
        return label_surprise(labels, logits)

    return by_label(surprise, y_true, y_pred, ignore_class, axis)


@fused_per_item
def categorical_crossentropy(
    y_true: Tensor,
    y_pred: Tensor,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """-Σ y log p: distributions y and probabilities or logits, both (..., classes), to (...).

    `label_smoothing` s replaces y by (1 - s) y + s / classes.
    """
    return _expected_surprise(*_distributions(y_true, y_pred, from_logits, axis), label_smoothing)


@fused_per_item
def binary_crossentropy(
    y_true: Tensor,
    y_pred: Tensor,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """The mean of -y log p - (1 - y) log(1 - p) over the last axis: two of (..., n) to (...).

    `label_smoothing` s replaces y by (1 - s) y + s / 2.
    """
    return _binary_surprise(*_chances(y_true, y_pred, from_logits, axis), label_smoothing)


@fused_per_item
def sparse_categorical_focal_crossentropy(
    y_true: Tensor,
    y_pred: Tensor,
    alpha: float | Sequence[float] = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    ignore_class: int | str | None = None,
    axis: int = -1,
) -> Tensor:
    """`categorical_focal_crossentropy` for labels (...), of which `ignore_class` is padding."""

    def surprise(labels: Tensor, scores: Tensor) -> Tensor:
        logits = class_logits(scores, from_logits)
        return _focal_label_surprise(labels, logits, per_class("alpha", alpha, logits), gamma)

    return by_label(surprise, y_true, y_pred, ignore_class, axis)


@fused_per_item
def categorical_focal_crossentropy(
    y_true: Tensor,
    y_pred: Tensor,
    alpha: float | Sequence[float] = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """-Σ α (1 - p)^γ y log p, with one α or one a class: two of (..., classes) to (...)."""
    target, logits = _distributions(y_true, y_pred, from_logits, axis)
    weights = per_class("alpha", alpha, logits)
    return _focal_surprise(target, logits, label_smoothing, weights, gamma)


@fused_per_item
def binary_focal_crossentropy(
    y_true: Tensor,
    y_pred: Tensor,
    apply_class_balancing: bool = False,
    alpha: float | Sequence[float] = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """`binary_crossentropy` with each term times (y (1 - p) + (1 - y) p)^γ.

    `apply_class_balancing` also multiplies it by y α + (1 - y) (1 - α).
    """
    target, logits = _chances(y_true, y_pred, from_logits, axis)
    balance = per_class("alpha", alpha, logits) if apply_class_balancing else None
    if balance is not None:
        require_probabilities("alpha", to_check(ops.broadcast_to(balance, logits.shape)))
    return _binary_surprise(target, logits, label_smoothing, gamma, balance)


def by_label(
    function: Callable[[Tensor, Tensor], Tensor],
    target: Tensor,
    scores: Tensor,
    ignore_class: int | str | None,
    axis: int,
) -> Tensor:
    """`function` of checked labels (...) and scores (..., classes), but for the ignored class."""
    target, scores = axis_last(target, scores, axis)
    require_classes(scores, BINARY_HINT)
    if ignore_class is None:
        return function(class_labels(target, scores), scores)
    target = one_each(target, scores)
    counted = is_counted(target, ignore_class)
    return real_values(lambda y, p: function(class_labels(y, p), p), target, scores, counted)


def is_counted(labels: Tensor, ignore_class: int | str) -> Tensor:
    """NaN counts, and so raises later."""
    return ~(labels < 0) if ignore_class == NEGATIVE else labels != ignore_class


def _distributions(y: Tensor, p: Tensor, from_logits: bool, axis: int) -> tuple[Tensor, Tensor]:
    """Checked targets, and logits for a softmax."""
    y, p = axis_last(y, p, axis)
    require_classes(p, BINARY_HINT)
    y = matching(y, p)
    require_distributions("targets", to_check(y))
    return y, class_logits(p, from_logits)


def class_logits(prediction: Tensor, from_logits: bool) -> Tensor:
    logits = known_logits(prediction, "softmax", from_logits)
    if logits is not None:
        return logits
    require_distributions("predictions", to_check(prediction), LOGITS_HINT)
    return ops.log(ops.clip(prediction, EPSILON, None))


def _chances(y: Tensor, p: Tensor, from_logits: bool, axis: int) -> tuple[Tensor, Tensor]:
    """Checked targets, and logits for a sigmoid."""
    y, p = axis_last(matching(y, p), p, axis)
    require_probabilities("targets", to_check(y))
    return y, binary_logits(p, from_logits)


def binary_logits(p: Tensor, from_logits: bool) -> Tensor:
    logits = known_logits(p, "sigmoid", from_logits)
    if logits is None:
        require_probabilities("predictions", to_check(p), LOGITS_HINT)
        p = ops.clip(p, EPSILON, 1 - EPSILON)
        logits = ops.log(p / (1 - p))
    return logits


def per_class(role: str, given: float | Sequence[float], logits: Tensor) -> Tensor:
    if isinstance(given, NUMBERS):
        return scalar(given, logits.dtype, logits)
    weights = ops.convert_to_tensor(given, logits.dtype).to(logits.device)
    if weights.shape not in ((), logits.shape[-1:]):
        raise ValueError(
            f"expected one {role}, or one for each of {logits.shape[-1]} classes, "
            f"got shape {weights.shape}"
        )
    return weights


def is_label(labels: Tensor, logits: Tensor) -> Tensor:
    classes = ops.cast(positions(logits, logits.ndim - 1), "int32")  # as narrow as the logits
    return classes == ops.cast(ops.expand_dims(labels, -1), "int32")


def of_label(weights: Tensor, labels: Tensor, logits: Tensor) -> Tensor:
    """Each item's one of the `per_class` weights."""
    return ops.sum(ops.where(is_label(labels, logits), weights, 0), -1) if weights.ndim else weights


def _peak(logits: Tensor) -> Tensor:
    """Working from this, and not from a `log_softmax`, saves a pass over the classes each way."""
    return ops.max(ops.stop_gradient(logits), -1, keepdims=True)


@jit
def label_surprise(labels: Tensor, logits: Tensor) -> Tensor:
    peak, places = _peak(logits), ops.expand_dims(ops.cast(labels, INT), -1)
    places = ops.minimum(ops.maximum(places, 0), logits.shape[-1] - 1)  # bad ones may raise late
    picked = ops.take_along_axis(logits, places, -1, wrap_negative=False) - peak
    return ops.log(ops.sum(ops.exp(logits - peak), -1)) - ops.squeeze(picked, -1)


@jit
def _focal_label_surprise(labels: Tensor, logits: Tensor, alpha: Tensor, gamma: float) -> Tensor:
    surprise = label_surprise(labels, logits)
    return surprise * of_label(alpha, labels, logits) * _focused(-ops.expm1(-surprise), gamma)


@jit
def _expected_surprise(y: Tensor, logits: Tensor, smoothing: float) -> Tensor:
    if y.ndim < logits.ndim:
        y = ops.cast(is_label(y, logits), logits.dtype)
    y, shifted = _smoothed(y, smoothing, logits.shape[-1]), logits - _peak(logits)
    normaliser = ops.log(ops.sum(ops.exp(shifted), -1))
    return ops.sum(_surprise(y, shifted), -1) + ops.sum(y, -1) * normaliser


@jit
def _focal_surprise(
    y: Tensor, logits: Tensor, smoothing: float, alpha: Tensor, gamma: float
) -> Tensor:
    terms = _surprise(_smoothed(y, smoothing, logits.shape[-1]), ops.log_softmax(logits))
    return ops.sum(terms * alpha * _focused(1 - ops.softmax(logits), gamma), -1)


@jit
def _binary_surprise(
    y: Tensor, logits: Tensor, smoothing: float, gamma: float = 0, alpha: Tensor | None = None
) -> Tensor:
    y = _smoothed(y, smoothing, 2)
    terms = binary_terms(y, logits)
    if gamma:
        against, odds = _of_unlikely_side(y, logits)
        chance = ops.sigmoid(odds)
        terms = terms * _focused(against * (1 - chance) + (1 - against) * chance, gamma)
    if alpha is not None:
        terms = terms * (y * alpha + (1 - y) * (1 - alpha))
    return feature_mean(terms)


def binary_terms(y: Tensor, logits: Tensor) -> Tensor:
    against, odds = _of_unlikely_side(y, logits)
    return ops.softplus(odds) + _surprise(against, odds)


def _of_unlikely_side(y: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Its target and its logit. In these terms one softplus will do, and nothing cancels."""
    return ops.where(logits > 0, 1 - y, y), ops.where(logits > 0, -logits, logits)


def _surprise(y: Tensor, log_p: Tensor) -> Tensor:
    ruled_out = (y == 0) & (log_p == -np.inf)  # 0 log 0 is 0
    return y * ops.where(ruled_out, 0, -log_p)


def _focused(miss: Tensor, gamma: float) -> Tensor:
    return ops.maximum(miss, EPSILON) ** gamma  # at 0, a power below 1 has an infinite slope


def _smoothed(y: Tensor, amount: float, classes: int) -> Tensor:
    return y * (1 - amount) + amount / classes if amount else y


class Crossentropy(BuiltInLoss):
    """What the cross-entropies tell metrics about a model's outputs."""

    from_logits: bool
    ignore_class: int | str | None = None
    activation = "softmax"
    """What turns the logits into probabilities."""


class SparseCategoricalCrossentropy(
    Crossentropy,
    function=sparse_categorical_crossentropy,
    first=("from_logits", "ignore_class", "reduction"),
):
    """The mean of `sparse_categorical_crossentropy` over the real items."""


class CategoricalCrossentropy(Crossentropy, function=categorical_crossentropy):
    """The mean of `categorical_crossentropy` over the real items."""


class BinaryCrossentropy(Crossentropy, function=binary_crossentropy):
    """The mean of `binary_crossentropy` over the real items."""

    activation = "sigmoid"


class SparseCategoricalFocalCrossentropy(
    Crossentropy, function=sparse_categorical_focal_crossentropy
):
    """The mean of `sparse_categorical_focal_crossentropy` over the real items."""


class CategoricalFocalCrossentropy(Crossentropy, function=categorical_focal_crossentropy):
    """The mean of `categorical_focal_crossentropy` over the real items."""


class BinaryFocalCrossentropy(Crossentropy, function=binary_focal_crossentropy):
    """The mean of `binary_focal_crossentropy` over the real items."""

    activation = "sigmoid"
