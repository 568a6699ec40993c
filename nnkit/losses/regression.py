"""Losses for real-valued targets. Each takes two of (..., features) to (...)."""

from __future__ import annotations

from collections.abc import Callable

from .. import tensor as ops
from ..compiler import jit
from ..tensor.core import Tensor
from .items import feature_mean
from .loss import BuiltInLoss
from .options import fused_per_item
from .targets import EPSILON, axis_last, matching, refuse, to_check


@jit
def mean_of(
    term: Callable[..., Tensor], target: Tensor, prediction: Tensor, *options: float
) -> Tensor:
    """The mean of `term(target, prediction, *options)` over the features, fused."""
    return feature_mean(term(target, prediction, *options))


@fused_per_item
def mean_squared_error(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """mean((p - y)²) over the last axis: two of (..., features) to (...)."""
    return mean_of(lambda y, p: ops.square(p - y), matching(y_true, y_pred), y_pred)


@fused_per_item
def mean_absolute_error(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """mean(|p - y|) over the last axis: two of (..., features) to (...)."""
    return mean_of(lambda y, p: ops.abs(p - y), matching(y_true, y_pred), y_pred)


@fused_per_item
def mean_absolute_percentage_error(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """100 mean(|p - y| / max(|y|, 1e-7)) over the last axis: two of (..., features) to (...)."""
    return mean_of(_percentage, matching(y_true, y_pred), y_pred)


def _percentage(y: Tensor, p: Tensor) -> Tensor:
    return 100 * ops.abs(p - y) / ops.maximum(ops.abs(y), EPSILON)


@fused_per_item
def mean_squared_logarithmic_error(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """mean((log(1 + p) - log(1 + y))²), both first raised to 1e-7: (..., features) to (...)."""
    return mean_of(_squared_log_ratio, matching(y_true, y_pred), y_pred)


def _squared_log_ratio(y: Tensor, p: Tensor) -> Tensor:
    y, p = ops.maximum(y, EPSILON), ops.maximum(p, EPSILON)
    low, high = ops.where(p < y, p, y), ops.where(p < y, y, p)
    return ops.square(ops.log1p((high - low) / (1 + low)))  # one logarithm, and nothing cancels


@fused_per_item
def huber(y_true: Tensor, y_pred: Tensor, delta: float = 1.0) -> Tensor:
    """The mean of e² / 2 up to e = |p - y| = δ, and δ (e - δ / 2) beyond: (..., n) to (...)."""
    return mean_of(_huber, matching(y_true, y_pred), y_pred, delta)


def _huber(y: Tensor, p: Tensor, delta: float) -> Tensor:
    error = ops.abs(p - y)
    slope = ops.minimum(error, delta)
    return slope * (error - 0.5 * slope)


@fused_per_item
def log_cosh(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """mean(log cosh(p - y)) over the last axis: two of (..., features) to (...)."""
    return mean_of(_log_cosh, matching(y_true, y_pred), y_pred)


def _log_cosh(y: Tensor, p: Tensor) -> Tensor:
    error = ops.abs(p - y)
    return error + ops.log1p(0.5 * ops.expm1(-2 * error))  # no overflow, and accurate near 0


@fused_per_item
def poisson(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """mean(p - y log(p + 1e-7)) for counts y and rates p: two of (..., features) to (...)."""
    target, rates = matching(y_true, y_pred), to_check(y_pred)
    refuse(rates < 0, rates, "rates from 0 up", '. End the model in "exponential" or "softplus".')
    return mean_of(lambda y, p: p - y * ops.log(p + EPSILON), target, y_pred)


@fused_per_item
def cosine_similarity(y_true: Tensor, y_pred: Tensor, axis: int = -1) -> Tensor:
    """-y·p / (|y| |p|) along `axis`, or 0 for a zero vector: two of (..., features) to (...)."""
    target, prediction = axis_last(matching(y_true, y_pred), y_pred, axis)
    if prediction.shape[-1:] in ((), (1,)):
        raise ValueError(f"expected vectors of two features or more, got shape {y_pred.shape}")
    return _negated_cosine(target, prediction)


@jit
def _negated_cosine(y: Tensor, p: Tensor) -> Tensor:
    def length(x: Tensor) -> Tensor:
        return ops.sqrt(ops.maximum(ops.sum(ops.square(x), -1), EPSILON**2))

    return -ops.sum(y * p, -1) / length(y) / length(p)


class MeanSquaredError(BuiltInLoss, function=mean_squared_error):
    """The mean of `mean_squared_error` over the real items."""


class MeanAbsoluteError(BuiltInLoss, function=mean_absolute_error):
    """The mean of `mean_absolute_error` over the real items."""


class MeanAbsolutePercentageError(BuiltInLoss, function=mean_absolute_percentage_error):
    """The mean of `mean_absolute_percentage_error` over the real items."""


class MeanSquaredLogarithmicError(BuiltInLoss, function=mean_squared_logarithmic_error):
    """The mean of `mean_squared_logarithmic_error` over the real items."""


class Huber(BuiltInLoss, function=huber, name="huber_loss"):
    """The mean of `huber` over the real items."""


class LogCosh(BuiltInLoss, function=log_cosh):
    """The mean of `log_cosh` over the real items."""


class Poisson(BuiltInLoss, function=poisson):
    """The mean of `poisson` over the real items."""


class CosineSimilarity(BuiltInLoss, function=cosine_similarity):
    """The mean of `cosine_similarity` over the real items: -1 is best."""
