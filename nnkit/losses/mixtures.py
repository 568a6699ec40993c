"""Mixtures of Gaussians: their likelihood, and drawing from them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .. import tensor as ops
from ..compiler import jit
from ..layers.checks import name_in_error
from ..layers.masking import with_mask, zero_padding
from ..layers.sequence_checks import padded_rows
from ..tensor import random
from ..tensor.core import Tensor, TensorLike
from ..tensor.pointwise import promoted
from .crossentropy import is_label
from .loss import BuiltInLoss
from .options import check_options, fused_per_item
from .placement import on_device_of
from .targets import mismatch


class Mixture(NamedTuple):
    """K Gaussians in D dimensions, in the order that `mixture_nll` and `mixture_sample` take."""

    logits: Tensor
    """(..., K): the weights are their softmax."""
    means: Tensor
    """(..., K, D)"""
    log_scales: Tensor
    """(..., K, D): the logarithms of the standard deviations."""
    atanh_correlations: Tensor | None = None
    """(..., K), for D = 2: the correlations are their tanh."""


def unpacked(parameters: TensorLike) -> Mixture:
    """The parts of (..., K, 1 + 2 D), or of (..., K, 6) for correlated pairs."""
    packed = padded_rows(parameters)
    d = _dimensions(packed, least_rank=2)
    parts = packed[..., 0], packed[..., 1 : 1 + d], packed[..., 1 + d : 1 + 2 * d]
    return Mixture(*parts, packed[..., 5] if packed.shape[-1] == 6 else None)


def _dimensions(packed: Tensor, least_rank: int) -> int:
    width = packed.shape[-1] if packed.ndim >= least_rank and packed.shape[-2] else 0
    if width != 6 and (width < 3 or width % 2 == 0):
        raise ValueError(
            "expected the output of a MixtureDensity, (batch, ..., K, 1 + 2 D) or "
            f"(batch, ..., K, 6), got shape {packed.shape}"
        )
    return (width - 1) // 2


@on_device_of("logits")
def mixture_nll(
    y: TensorLike,
    logits: TensorLike,
    means: TensorLike,
    log_scales: TensorLike,
    atanh_correlations: TensorLike = None,
) -> Tensor:
    """-log Σ softmax(logits)[k] N(y; means[k], exp(log_scales[k])²): one value an item, (...).

    `y` is (..., D), `logits` (..., K), and `means` and `log_scales` (..., K, D). For D = 2,
    tanh(`atanh_correlations`), (..., K), is the correlation within each component.
    """
    try:
        parts = _checked(logits, means, log_scales, atanh_correlations)
        y = padded_rows(y, parts[0].dtype)
        if all(x.mask is None for x in (y, *parts)):
            return _surprise(_points(y, parts[1]), *parts)
        columns = [x if x.ndim == parts[1].ndim else ops.expand_dims(x, -1) for x in parts]
        return _packed_nll(y, ops.concatenate(columns, -1))
    except ValueError as error:
        name_in_error("mixture_nll", error)
        raise


def _checked(logits: Any, means: Any, log_scales: Any, atanh_correlations: Any) -> list[Tensor]:
    """The parts that are given, in one dtype."""
    paired = [] if atanh_correlations is None else [atanh_correlations]
    parts = promoted([logits, means, log_scales, *paired], floating=True)
    shapes = [part.shape for part in parts]
    wide = shapes[1]
    expected = [wide[:-1], wide, wide, wide[:-1]][: len(parts)]
    if len(wide) < 2 or 0 in wide[-2:] or shapes != expected or (paired and wide[-1] != 2):
        raise ValueError(
            "expected logits (..., K), means and log scales (..., K, D), and correlations (..., K) "
            f"only if D is 2, got shapes {', '.join(map(str, shapes))}"
        )
    return parts


def _points(y: Tensor, components: Tensor, dimensions: int | None = None) -> Tensor:
    """`y` as (..., D). For D = 1 it may lack that axis."""
    items, d = components.shape[:-2], dimensions or components.shape[-1]
    if y.shape != (*items, d) and (d != 1 or y.shape != items):
        raise mismatch(f"shapes (..., {d}) and (..., K, {components.shape[-1]})", y, components)
    return y if y.shape != items else ops.expand_dims(y, -1)


@fused_per_item
def _packed_nll(y_true: Tensor, y_pred: Tensor) -> Tensor:
    dimensions = _dimensions(y_pred, least_rank=3)
    return _packed_surprise(_points(ops.cast(y_true, y_pred.dtype), y_pred, dimensions), y_pred)


@jit
def _packed_surprise(y: Tensor, parameters: Tensor) -> Tensor:
    return _surprise(y, *unpacked(parameters))


@jit
def _surprise(
    y: Tensor, logits: Tensor, means: Tensor, log_scales: Tensor, r: Tensor | None = None
) -> Tensor:
    z = _standardized(ops.expand_dims(y, -2) - means, log_scales)
    if r is None:
        costs = ops.sum(0.5 * ops.square(z) + log_scales, -1)
    else:
        costs = ops.sum(log_scales, -1)
        for sign, log_spread in _diagonals(r):
            along = _standardized(z[..., 0] + sign * z[..., 1], log_spread)
            costs = costs + 0.125 * ops.square(along) + log_spread
        costs = costs + math.log(2)
    constant = y.shape[-1] * math.log(2 * math.pi) / 2
    return constant - ops.logsumexp(ops.log_softmax(logits) - costs, -1)


def _standardized(x: Tensor, log_scale: Tensor) -> Tensor:
    """x / exp(log_scale), cut off where its square overflows anyway.

    No factor on the way is infinite. A component that is far too narrow to matter has the weight
    0 in the gradient, and that times infinity would be NaN.
    """
    largest = float(np.finfo(x.dtype).max)
    root, bound = ops.exp(ops.minimum(-0.5 * log_scale, math.log(largest) - 1)), 2 * largest**0.5
    return ops.clip(ops.clip(x * root, -largest, largest) * root, -bound, bound)


def _diagonals(r: Tensor) -> list[tuple[int, Tensor]]:
    """A standardised pair with correlation ρ = tanh r has independent (z₀ ± z₁) / 2, of variance
    (1 ± ρ) / 2 = sigmoid(±2 r). This gives each sign and log deviation, exact even as |ρ| nears 1.
    """
    return [(sign, -0.5 * ops.softplus(-2 * sign * r)) for sign in (1, -1)]


@on_device_of("logits")
def mixture_sample(
    logits: TensorLike,
    means: TensorLike,
    log_scales: TensorLike,
    atanh_correlations: TensorLike = None,
    *,
    temperature: float = 1.0,
    seed: random.Seed = None,
) -> Tensor:
    """One draw (..., D) from each mixture; the parts are those of `mixture_nll`.

    `temperature` divides the logits and multiplies the variances. At 0 the result is the mean of
    the heaviest component.
    """
    check_options("mixture_sample", temperature=temperature)
    parts = _checked(logits, means, log_scales, atanh_correlations)
    logits, means, log_scales, *paired = map(zero_padding, parts)
    # An integer gives the same bits at every use, so each of the two draws needs its own.
    own: Any = seed
    seeds = [own] * 2 if isinstance(own, random.SeedGenerator | None) else [2 * own, 2 * own + 1]
    if temperature:
        choice = random.categorical(with_mask(logits, None) / temperature, seed=seeds[0])
    else:
        choice = ops.argmax(logits, -1)
    chosen = ops.expand_dims(is_label(choice, logits), -1)
    unknown = ops.any(ops.isnan(logits), -1, keepdims=True)

    def of_choice(part: Tensor) -> Tensor:
        return ops.sum(ops.where(chosen, part, 0), -2)

    centre = ops.where(unknown, math.nan, of_choice(means))
    z = random.normal(centre.shape, dtype=centre.dtype, seed=seeds[1], device=centre.device)
    if paired:
        (_, total), (_, gap) = _diagonals(of_choice(paired[0][..., None]))
        total, gap = z[..., :1] * ops.exp(total), z[..., 1:] * ops.exp(gap)
        z = ops.concatenate([total + gap, total - gap], -1)
    scale = math.sqrt(temperature) * ops.exp(of_choice(log_scales)) if temperature else 0
    return zero_padding(centre + z * scale)


class MixtureNLL(BuiltInLoss, function=_packed_nll, name="mixture_nll"):
    """The mean of `mixture_nll` over the real items, for the output of `layers.MixtureDensity`.

    Targets are (..., D). Predictions are (..., K, 1 + 2 D): each component's logit, means and log
    scales. Correlated pairs are (..., K, 6), with atanh of the correlation last.
    """
