"""Cross-entropies for targets in which labels, or one of the classes, are scarce."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import tensor as ops
from ..compiler import jit
from ..tensor.core import INT, Tensor
from ..tensor.random import numpy_generator
from .crossentropy import (
    BINARY_HINT,
    Crossentropy,
    binary_terms,
    chances,
    class_logits,
    is_label,
    label_surprise,
    per_class,
)
from .items import feature_mean, stand_ins
from .options import NEGATIVE, fused_per_item, per_item
from .targets import axis_last, class_labels, require_binary, require_classes


@fused_per_item
def partial_label_nll(
    y_true: Tensor,
    y_pred: Tensor,
    class_weights: Sequence[float] | None = None,
    self_label_threshold: float | None = None,
    from_logits: bool = False,
    axis: int = -1,
) -> Tensor:
    """-w[label] log p[label]: labels (...) and probabilities or logits (..., classes) to (...).

    An item with a negative label is padding, unless its top probability exceeds
    `self_label_threshold`: then that class is its label. w is `class_weights`, by default 1.
    """
    labels, scores = axis_last(y_true, y_pred, axis)
    require_classes(scores, BINARY_HINT)
    labels = class_labels(labels, scores, allow_negative=True)
    weights = None if class_weights is None else per_class("class weight", class_weights, scores)
    logits = class_logits(scores, from_logits)
    values, counted = _partial_surprise(labels, logits, weights, self_label_threshold)
    values.mask = counted
    return values


@jit
def _partial_surprise(
    labels: Tensor, logits: Tensor, weights: Tensor | None, threshold: float | None
) -> tuple[Tensor, Tensor]:
    """The values, and which of them count."""
    counted = labels >= 0
    if threshold is not None:
        scores = logits.detach()
        labels = ops.where(counted, ops.cast(labels, INT), ops.argmax(scores, -1))
        powers = ops.sum(ops.exp(scores - ops.max(scores, -1, keepdims=True)), -1)
        counted = counted | ~(1 / powers <= threshold)  # so that NaN shows
    values = label_surprise(labels, ops.where(counted[..., None], logits, 0))
    if weights is not None:
        values = values * ops.sum(ops.where(is_label(labels, logits), weights, 0), -1)
    return ops.where(counted, values, 0), counted


@per_item
def balanced_crossentropy(
    y_true: Tensor, y_pred: Tensor, from_logits: bool = False, sampled: bool = True
) -> Tensor:
    """`binary_crossentropy` in which a batch's ones and zeros count alike: (..., n) to (...).

    The mean of the result is the mean over all real elements of the rarer class and as many of the
    other, drawn at random. Without `sampled` it is the expected value of that: half of each
    class's mean. With one class absent it is the plain mean.
    """
    y, logits = chances(y_true, y_pred, from_logits, -1)
    require_binary(targets := y.numpy())
    weights = _balancing_weights(targets == 1, sampled, y.dtype)
    return _weighted_surprise(y, logits, Tensor(weights, device=y.device))


def _balancing_weights(ones: np.ndarray, sampled: bool, dtype: np.dtype) -> np.ndarray:
    """A weight for each element. Each class gets half the number of real elements in all."""
    real = ~stand_ins(ones.shape)
    rare, common = sorted(map(np.flatnonzero, (ones & real, ~ones & real)), key=len)
    if not len(rare):
        return np.ones(ones.shape, dtype)
    weights, half = np.zeros(ones.size, dtype), (len(rare) + len(common)) / 2
    if sampled:
        common = numpy_generator().choice(common, len(rare), replace=False, shuffle=False)
    weights[rare], weights[common] = half / len(rare), half / len(common)
    return weights.reshape(ones.shape)


@jit
def _weighted_surprise(y: Tensor, logits: Tensor, weights: Tensor) -> Tensor:
    return feature_mean(weights * binary_terms(y, logits))


class PartialLabelNLL(Crossentropy, function=partial_label_nll):
    """The mean of `partial_label_nll` over the labelled and self-labelled items, or 0 for none."""

    ignore_class = NEGATIVE


class BalancedCrossentropy(Crossentropy, function=balanced_crossentropy):
    """The mean of `balanced_crossentropy` over the real items."""

    activation = "sigmoid"
