"""Losses that ask scores to win by a margin."""

from __future__ import annotations

from .. import tensor as ops
from ..compiler import jit
from ..tensor.core import Tensor
from .loss import BuiltInLoss
from .options import fused_per_item
from .regression import mean_of
from .targets import (
    doubted,
    matching,
    one_each,
    refuse,
    require_classes,
    require_probabilities,
    to_check,
)


@fused_per_item
def hinge(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """mean(max(1 - y p, 0)) for y of -1 (or 0) and 1: two of (..., n) to (...)."""
    return mean_of(_shortfall, _checked_sides(matching(y_true, y_pred)), y_pred)


@fused_per_item
def squared_hinge(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """mean(max(1 - y p, 0)²) for y of -1 (or 0) and 1: two of (..., n) to (...)."""
    sides = _checked_sides(matching(y_true, y_pred))
    return mean_of(lambda y, p: ops.square(_shortfall(y, p)), sides, y_pred)


@fused_per_item
def categorical_hinge(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """max(1 + max((1 - y) p) - Σ y p, 0) for one-hot y: two of (..., classes) to (...)."""
    require_classes(y_pred, ". For a single output use hinge.")
    target = matching(y_true, y_pred)
    require_probabilities("targets", to_check(target))
    return _class_shortfall(target, y_pred)


@fused_per_item
def margin_ranking(y_true: Tensor, y_pred: Tensor, margin: float = 1.0) -> Tensor:
    """max(margin - y (p₀ - p₁), 0): targets (...) and pairs of scores (..., 2) to (...).

    y is 1 where the first score should be the higher, and -1 (or 0) where the second should.
    """
    if y_pred.shape[-1:] != (2,):
        raise ValueError(f"expected pairs of scores, (..., 2), got shape {y_pred.shape}")
    sides = _checked_sides(ops.cast(one_each(y_true, y_pred), y_pred.dtype))
    return _pair_shortfall(sides, y_pred, margin)


def _checked_sides(target: Tensor) -> Tensor:
    values = to_check(target)
    if doubted((abs(values) != 1) & (values != 0)):
        doubted(values == -1, values == 0)
        return target
    low = -(values == -1).any().astype(values.dtype)
    wrong = (values != low) & (values != 1)
    refuse(wrong, values, "targets of -1 and 1, or of 0 and 1")
    return target


def _shortfall(side: Tensor, score: Tensor, margin: float = 1.0) -> Tensor:
    return ops.maximum(margin - ops.where(side == 1, score, -score), 0)


@jit
def _pair_shortfall(side: Tensor, scores: Tensor, margin: float) -> Tensor:
    return _shortfall(side, scores[..., 0] - scores[..., 1], margin)


@jit
def _class_shortfall(y: Tensor, p: Tensor) -> Tensor:
    return ops.maximum(ops.max((1 - y) * p, -1) - ops.sum(y * p, -1) + 1, 0)


class Hinge(BuiltInLoss, function=hinge):
    """The mean of `hinge` over the real items."""


class SquaredHinge(BuiltInLoss, function=squared_hinge):
    """The mean of `squared_hinge` over the real items."""


class CategoricalHinge(BuiltInLoss, function=categorical_hinge):
    """The mean of `categorical_hinge` over the real items."""


class MarginRanking(BuiltInLoss, function=margin_ranking):
    """The mean of `margin_ranking` over the real items."""
