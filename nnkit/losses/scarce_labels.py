"""Cross-entropies for targets in which labels, or one of the classes, are scarce."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from .. import tensor as ops
from ..compiler import jit
from ..tensor.core import INT, Tensor
from ..tensor.random import numpy_generator
from .crossentropy import (
    BINARY_HINT,
    Crossentropy,
    binary_logits,
    binary_terms,
    class_logits,
    label_surprise,
    of_label,
    per_class,
)
from .items import feature_mean, stand_ins
from .options import NEGATIVE, fused_per_item, per_item
from .targets import axis_last, class_labels, matching, require_binary, require_classes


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
        values = values * of_label(weights, labels, logits)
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
    y = matching(y_true, y_pred)
    require_binary(targets := y.numpy())
    logits = binary_logits(y_pred, from_logits)
    weights, drawn = _balanced(targets == 1, sampled)
    constant = functools.partial(Tensor, device=y.device)
    of_one, of_zero = (constant(weight, y.dtype) for weight in weights)
    return _weighted_surprise(
        y, logits, of_one, of_zero, None if drawn is None else constant(drawn)
    )


def _balanced(ones: np.ndarray, sampled: bool) -> tuple[list[float], np.ndarray | None]:
    """The weights of a one and of a zero, and which elements count, unless all do.

    Each class gets half the number of real elements in all.
    """
    real = ~stand_ins(ones.shape)
    classes = ones & real, ~ones & real
    counts = list(map(np.count_nonzero, classes))
    if 0 in counts:
        return [1, 1], None
    if not sampled:
        return [sum(counts) / 2 / count for count in counts], None
    rare, common = classes if counts[0] <= counts[1] else classes[::-1]
    others = np.flatnonzero(common)
    np.put(rare, numpy_generator().choice(others, min(counts), replace=False, shuffle=False), True)
    return [sum(counts) / 2 / min(counts)] * 2, rare


@jit
def _weighted_surprise(
    y: Tensor, logits: Tensor, of_one: Tensor, of_zero: Tensor, drawn: Tensor | None
) -> Tensor:
    weights = ops.where(y == 1, of_one, of_zero)
    if drawn is not None:
        weights = ops.where(drawn, weights, 0)
    return feature_mean(weights * binary_terms(y, logits))


class PartialLabelNLL(Crossentropy, function=partial_label_nll):
    """The mean of `partial_label_nll` over the labelled and self-labelled items, or 0 for none."""

    ignore_class = NEGATIVE


class BalancedCrossentropy(Crossentropy, function=balanced_crossentropy):
    """The mean of `balanced_crossentropy` over the real items."""

    activation = "sigmoid"
