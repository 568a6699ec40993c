"""The losses of independent items. Cross-entropies are given logits."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...contenders.namespace import Array
from ...rows import Shape
from ..workload import Draws
from .cases import VECTORS, LossCase, Peer, Sizes

_EPSILON = 1e-7
_LOGITS = {"from_logits": True}
_ALPHA = 0.25  # of the focal losses, whose γ is 2


def labels(size: Shape, draws: Draws) -> np.ndarray:
    """A class for each item."""
    return draws.integers(size[-1], *size[:-1]).astype(np.int64)


def _some_labels(size: Shape, draws: Draws) -> np.ndarray:
    return np.where(draws.normal(*size[:-1]) > 0, labels(size, draws), -1)


def _one_hot(size: Shape, draws: Draws) -> np.ndarray:
    return np.eye(size[-1], dtype=np.float32)[labels(size, draws)]


def _bits(size: Shape, draws: Draws) -> np.ndarray:
    return (draws.normal(*size) > 1).astype(np.float32)


def _signs(size: Shape, draws: Draws) -> np.ndarray:
    return 2 * _bits(size, draws) - 1


def _counts(size: Shape, draws: Draws) -> np.ndarray:
    return draws.integers(6, *size).astype(np.float32)


def _positive(size: Shape, draws: Draws) -> np.ndarray:
    return 1 + _counts(size, draws)


def _shares(size: Shape, draws: Draws) -> np.ndarray:
    counts = _positive(size, draws)
    return counts / counts.sum(-1, keepdims=True)


class _Case(NamedTuple):
    """A `LossCase`, but for the name of its class."""

    torch: Callable[[Peer, Array, Array], Array]
    jax: Callable[[Peer, Array, Array], Array] | None = None
    target: Callable[[Shape, Draws], np.ndarray] = LossCase._field_defaults["target"]
    activation: str = "linear"
    sizes: Sizes = VECTORS
    options: Mapping[str, Any] = {}

    def of(self, name: str) -> LossCase:
        return LossCase(lambda lib: getattr(lib.losses, name)(**self.options), *self[:-1])


def _squared_log_error(peer: Peer, y: Array, p: Array) -> Array:
    return peer.nn.mse_loss(p.clip(_EPSILON).log1p(), y.clip(_EPSILON).log1p())


def _log_cosh(peer: Peer, y: Array, p: Array) -> Array:
    error = p - y
    return (error + peer.nn.softplus(-2 * error)).mean() - math.log(2)


def _surprise(peer: Peer, y: Array, z: Array) -> Array:
    """In JAX, for each item."""
    return peer.nn.logsumexp(z, -1) - z[peer.xp.arange(len(y)), y]


def _partial_surprise(peer: Peer, y: Array, z: Array) -> Array:
    return _surprise(peer, y, z).mean(where=y >= 0)


def _focused(peer: Peer, surprise: Array) -> Array:
    return _ALPHA * peer.ops.square(peer.ops.expm1(-surprise)) * surprise


def _focal(peer: Peer, y: Array, z: Array) -> Array:
    log_p = peer.nn.log_softmax(z, -1)
    return -_ALPHA * (y * peer.ops.square(1 - peer.xp.exp(log_p)) * log_p).sum(-1).mean()


def _binary_terms(peer: Peer, y: Array, z: Array) -> Array:
    return peer.nn.softplus(z) - y * z


def _binary_focal(peer: Peer, y: Array, z: Array) -> Array:
    miss = y + (1 - 2 * y) * peer.xp.sigmoid(z)
    return (peer.ops.square(miss) * _binary_terms(peer, y, z)).mean()


def _balance(peer: Peer, y: Array) -> Array:
    share = y.mean()
    return peer.ops.where(y == 1, 0.5 / share, 0.5 / (1 - share))


def _negated_cosine(peer: Peer, y: Array, p: Array) -> Array:
    """Faster than PyTorch's and Keras's own, which divide each element."""
    lengths = [peer.ops.linalg.vector_norm(x, axis=-1) for x in (y, p)]
    return -((y * p).sum(-1) / (lengths[0] * lengths[1]).clip(_EPSILON)).mean()


def _hinge(peer: Peer, y: Array, p: Array) -> Array:
    """Keras's own spends most of its time on finding out which convention the targets follow."""
    return peer.xp.relu(1 - y * p).mean()


def _squared_hinge(peer: Peer, y: Array, p: Array) -> Array:
    return peer.ops.square(peer.xp.relu(1 - y * p)).mean()


def _categorical_hinge(peer: Peer, y: Array, p: Array) -> Array:
    right = y * p
    return peer.xp.relu(1 + peer.ops.amax(p - right, -1) - right.sum(-1)).mean()


def _gaussian_kl(peer: Peer, y: Array, p: Array) -> Array:
    (gap, log_ratio), log_variance = peer.xp.split(p - y, 2), peer.xp.split(y, 2)[1]
    terms = peer.ops.expm1(log_ratio) - log_ratio + gap * gap * peer.xp.exp(-log_variance)
    return 0.5 * terms.sum(-1).mean()


def _g_statistic(peer: Peer, y: Array, z: Array) -> Array:
    shares = (y / y.sum(-1)[:, None]).clip(_EPSILON)
    return 2 * (y * (peer.ops.log(shares) - peer.nn.log_softmax(z, -1))).sum(-1).mean()


def _mixture(logsumexp: Any, peer: Peer, y: Array, p: Array) -> Array:
    d = y.shape[-1]
    logits, means, log_scales = p[..., 0], p[..., 1 : 1 + d], p[..., 1 + d :]
    z = (y[:, None] - means) * peer.xp.exp(-log_scales)
    fits = peer.nn.log_softmax(logits, -1) - (0.5 * z * z + log_scales).sum(-1)
    return d * math.log(2 * math.pi) / 2 - logsumexp(fits, -1).mean()


_CASES = {
    "MeanSquaredError": _Case(lambda peer, y, p: peer.nn.mse_loss(p, y)),
    "MeanAbsoluteError": _Case(lambda peer, y, p: peer.nn.l1_loss(p, y)),
    "MeanAbsolutePercentageError": _Case(
        lambda peer, y, p: 100 * ((p - y).abs() / y.abs().clip(_EPSILON)).mean(), target=_positive
    ),
    "MeanSquaredLogarithmicError": _Case(_squared_log_error, target=_counts),
    "Huber": _Case(lambda peer, y, p: peer.nn.huber_loss(p, y)),
    "LogCosh": _Case(_log_cosh, _log_cosh),
    "Poisson": _Case(
        lambda peer, y, p: peer.nn.poisson_nll_loss(p, y, log_input=False, eps=_EPSILON),
        target=_counts,
        activation="sigmoid",
    ),
    "CosineSimilarity": _Case(_negated_cosine, _negated_cosine),
    "SparseCategoricalCrossentropy": _Case(
        lambda peer, y, z: peer.nn.cross_entropy(z, y),
        lambda peer, y, z: _surprise(peer, y, z).mean(),
        labels,
        options=_LOGITS,
    ),
    "CategoricalCrossentropy": _Case(
        lambda peer, y, z: peer.nn.cross_entropy(z, y), target=_one_hot, options=_LOGITS
    ),
    "BinaryCrossentropy": _Case(
        lambda peer, y, z: peer.nn.binary_cross_entropy_with_logits(z, y),
        lambda peer, y, z: _binary_terms(peer, y, z).mean(),
        _bits,
        options=_LOGITS,
    ),
    "SparseCategoricalFocalCrossentropy": _Case(
        lambda peer, y, z: _focused(peer, peer.nn.cross_entropy(z, y, reduction="none")).mean(),
        lambda peer, y, z: _focused(peer, _surprise(peer, y, z)).mean(),
        labels,
        options=_LOGITS,
    ),
    "CategoricalFocalCrossentropy": _Case(_focal, _focal, _one_hot, options=_LOGITS),
    "BinaryFocalCrossentropy": _Case(_binary_focal, _binary_focal, _bits, options=_LOGITS),
    "PartialLabelNLL": _Case(
        lambda peer, y, z: peer.nn.cross_entropy(z, y, ignore_index=-1),
        _partial_surprise,
        _some_labels,
        options=_LOGITS,
    ),
    "BalancedCrossentropy": _Case(
        lambda peer, y, z: peer.nn.binary_cross_entropy_with_logits(z, y, _balance(peer, y)),
        lambda peer, y, z: (_balance(peer, y) * _binary_terms(peer, y, z)).mean(),
        _bits,
        options=_LOGITS | {"sampled": False},  # samples could not be compared
    ),
    "KLDivergence": _Case(
        lambda peer, y, p: peer.nn.kl_div(p.clip(_EPSILON).log(), y, reduction="batchmean"),
        target=_shares,
        activation="softmax",
    ),
    "GaussianKL": _Case(_gaussian_kl, _gaussian_kl),
    "GStatistic": _Case(_g_statistic, _g_statistic, _counts, options=_LOGITS),
    "Hinge": _Case(_hinge, _hinge, _signs),
    "SquaredHinge": _Case(_squared_hinge, _squared_hinge, _signs),
    "CategoricalHinge": _Case(_categorical_hinge, target=_one_hot),
    "MarginRanking": _Case(
        lambda peer, y, p: peer.nn.margin_ranking_loss(*p.unbind(-1), y, margin=1),
        lambda peer, y, p: peer.xp.relu(1 - y * (p[..., 0] - p[..., 1])).mean(),
        lambda size, draws: _signs(size[:-1], draws),
        sizes=((48, 60, 2), (384, 450, 2)),
    ),
    "MixtureNLL": _Case(
        lambda peer, y, p: _mixture(peer.ops.logsumexp, peer, y, p),
        lambda peer, y, p: _mixture(peer.nn.logsumexp, peer, y, p),
        lambda size, draws: draws.normal(size[0], size[-1] // 2),
        sizes=((48, 10, 7), (2400, 20, 7)),
    ),
}
CASES = {name: case.of(name) for name, case in _CASES.items()}
