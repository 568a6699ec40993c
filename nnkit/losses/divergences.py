"""Kullback-Leibler divergences."""

from __future__ import annotations

import math

import numpy as np

from .. import tensor as ops
from ..compiler import jit
from ..tensor.core import Tensor, TensorLike
from ..tensor.pointwise import promoted
from .loss import BuiltInLoss
from .options import fused_per_item
from .placement import on_device_of
from .targets import (
    EPSILON,
    known_logits,
    matching,
    require_classes,
    require_probabilities,
    to_check,
)


@fused_per_item
def kl_divergence(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """Σ y log(y / p), both first raised to 1e-7: two of (..., classes) to (...).

    After a softmax, log p comes from the logits, and has no such floor where y has mass.
    """
    require_classes(y_pred)
    target = matching(y_true, y_pred)
    require_probabilities("targets", to_check(target))
    logits = known_logits(y_pred, "softmax", from_logits=False)
    if logits is None:
        require_probabilities("predictions", to_check(y_pred))
    return _divergence(target, y_pred if logits is None else logits, logits is not None)


@jit
def _divergence(y: Tensor, prediction: Tensor, from_logits: bool) -> Tensor:
    raised = ops.clip(y, EPSILON, None)
    if not from_logits:
        return ops.sum(raised * ops.log(raised / ops.clip(prediction, EPSILON, None)), -1)
    log_p = ops.log_softmax(prediction)
    log_p = ops.where(y < EPSILON, ops.maximum(log_p, math.log(EPSILON)), log_p)
    return ops.sum(raised * (ops.log(raised) - log_p), -1)


@on_device_of("mean")
def gaussian_kl(
    mean: TensorLike,
    log_variance: TensorLike,
    prior_mean: TensorLike = 0.0,
    prior_log_variance: TensorLike = 0.0,
) -> Tensor:
    """KL(N(m, v) ‖ N(m₀, v₀)) for diagonal Gaussians: two of (..., d) to (...).

    That is Σ (v / v₀ + (m - m₀)² / v₀ - 1 - log(v / v₀)) / 2. The prior is broadcast to (..., d),
    and is by default the standard normal.
    """
    parts = promoted((mean, log_variance, prior_mean, prior_log_variance), floating=True)
    shape = parts[0].shape
    if not shape or parts[1].shape != shape:
        raise ValueError(
            "gaussian_kl: expected means and log variances of one shape (..., d), "
            f"got {shape} and {parts[1].shape}"
        )
    if len(shape) == 2 and any(part.mask is not None for part in parts):  # one number a step
        return gaussian_kl(*[ops.expand_dims(part, -1) if part.ndim else part for part in parts])
    if np.broadcast_shapes(*[part.shape for part in parts]) != shape:
        raise ValueError(f"gaussian_kl: expected a prior that broadcasts to shape {shape}")
    prior = ops.concatenate([ops.broadcast_to(part, shape) for part in parts[2:]], -1)
    return _packed_gaussian_kl(prior, ops.concatenate(parts[:2], -1))


@fused_per_item
def _packed_gaussian_kl(y_true: Tensor, y_pred: Tensor) -> Tensor:
    if y_pred.ndim == 0 or y_pred.shape[-1] % 2:
        raise ValueError(
            f"expected means and then log variances, (..., 2 d), got shape {y_pred.shape}"
        )
    return _gaussian_divergence(matching(y_true, y_pred), y_pred)


@jit
def _gaussian_divergence(prior: Tensor, posterior: Tensor) -> Tensor:
    gap, log_ratio = ops.split(posterior - prior, 2, -1)
    precision = ops.exp(-ops.split(prior, 2, -1)[1])
    return 0.5 * ops.sum(ops.expm1(log_ratio) - log_ratio + ops.square(gap) * precision, -1)


class KLDivergence(BuiltInLoss, function=kl_divergence):
    """The mean of `kl_divergence` over the real items."""


class GaussianKL(BuiltInLoss, function=_packed_gaussian_kl, name="gaussian_kl"):
    """The mean of KL(prediction ‖ target) over the real items; see `gaussian_kl`.

    Both are (..., 2 d): d means, then d log variances. A target of zeros is the standard normal.
    """
