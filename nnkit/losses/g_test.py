"""The G-test of counts against multinomial models."""

from __future__ import annotations

import math

import numpy as np

from .. import tensor as ops
from ..compiler import jit
from ..layers.checks import refuse_mask
from ..tensor.core import FLOAT, Tensor, TensorLike, as_tensor
from .loss import BuiltInLoss
from .options import fused_per_item
from .placement import on_device_of
from .targets import (
    LOGITS_HINT,
    known_logits,
    refuse,
    require_classes,
    require_distributions,
    require_same_shape,
    to_check,
)

_WIDE = np.dtype("float64")  # G is a small difference of terms as large as the counts


@on_device_of("models")
def g_statistic(models: TensorLike, counts: TensorLike) -> Tensor:
    """G = 2 Σ c log(c / (n p)), with n = Σ c, for each model p and each row of counts c.

    Probabilities (M, K) and counts (N, K) give (M, N). Either may have more leading axes, or none.
    A count of 0 adds nothing, and any other count makes G infinite where p is 0.
    """
    given = as_tensor(models)
    for x in (given, as_tensor(counts)):
        refuse_mask(x, "g_statistic pairs all rows. Select the real ones first")
    observed = ops.convert_to_tensor(counts, _WIDE)
    if given.shape[-1:] != observed.shape[-1:]:
        raise ValueError(
            "g_statistic: expected models (..., K) and counts (..., K), "
            f"got shapes {given.shape} and {observed.shape}"
        )
    exact = given if given is models else ops.convert_to_tensor(models, _WIDE)
    scores, are_logits = _checked(exact, observed, False, "")
    log_p, ruled_out = _log_probabilities(scores, are_logits)
    g = 2 * (_best_fit(observed) - ops.tensordot(log_p, observed, ([-1], [-1])))
    g = ops.maximum(g, 0)  # rounding can take a perfect fit below it
    if ops.any(ruled_out):
        clashes = ops.tensordot(ops.cast(ruled_out, _WIDE), observed, ([-1], [-1]))
        g = g + ops.where(clashes > 0, math.inf, 0)
    return ops.cast(g, _WIDE if given.dtype == _WIDE else FLOAT)


def _checked(p: Tensor, counts: Tensor, from_logits: bool, hint: str) -> tuple[Tensor, bool]:
    """The logits of `p` if they are known, or else `p`, and which of the two."""
    require_classes(p)
    values = to_check(counts)
    refuse((values < 0) | (values == np.inf), values, "finite counts from 0 up")
    logits = known_logits(p, "softmax", from_logits)
    if logits is None:
        require_distributions("probabilities", to_check(p), hint)
    return (p, False) if logits is None else (logits, True)


@jit
def _log_probabilities(scores: Tensor, are_logits: bool) -> tuple[Tensor, Tensor]:
    """log p, with 0 in place of -inf, and where that is. Rounded p is made to sum to 1."""
    scores = ops.cast(scores, _WIDE)
    if not are_logits:
        return _log_shares(scores), scores <= 0
    ruled_out = scores == -math.inf
    return ops.where(ruled_out, 0, ops.log_softmax(scores)), ruled_out


def _log_shares(x: Tensor) -> Tensor:
    """log(x / Σ x), and 0 where x is 0."""
    total = ops.sum(x, -1, keepdims=True)
    return ops.log(ops.where(x <= 0, 1, x / ops.where(total == 0, 1, total)))


@jit
def _best_fit(counts: Tensor) -> Tensor:
    return ops.sum(counts * _log_shares(counts), -1)


@fused_per_item
def _row_by_row(y_true: Tensor, y_pred: Tensor, from_logits: bool = False) -> Tensor:
    require_same_shape(y_true, y_pred)
    return _paired_statistic(y_true, *_checked(y_pred, y_true, from_logits, LOGITS_HINT))


@jit
def _paired_statistic(counts: Tensor, scores: Tensor, are_logits: bool) -> Tensor:
    counts, (log_p, ruled_out) = ops.cast(counts, _WIDE), _log_probabilities(scores, are_logits)
    terms = ops.where(ruled_out & (counts > 0), math.inf, counts * (_log_shares(counts) - log_p))
    return ops.cast(2 * ops.sum(terms, -1), scores.dtype)


class GStatistic(BuiltInLoss, function=_row_by_row, name="g_statistic"):
    """The mean of G over the real items, each of counts against its own prediction.

    Targets are counts (..., K), and predictions probabilities or logits; see `g_statistic`.
    """
