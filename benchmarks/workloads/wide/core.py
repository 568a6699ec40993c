"""The layers that are neither spatial nor recurrent."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...contenders.namespace import Array
from ...rows import Shape
from ..workload import Draws
from .cases import IMAGES, SEQUENCES, VECTORS, VOLUMES, LayerCase, Peer, Sizes

_RATE = 0.3
_GROUPS = 4
_PENALTY = 1e-2
_IDS_A_FEATURE = 50


def _case(
    name: str, args: tuple[Any, ...], sizes: Sizes, torch: Callable[..., Array], **fields: Any
) -> tuple[str, LayerCase]:
    """Of a class whose arguments do not depend on the size."""
    return name, LayerCase(lambda lib, _: getattr(lib.layers, name)(*args), sizes, torch, **fields)


def _two_inputs(size: Shape, draws: Draws) -> list[np.ndarray]:
    return [draws.normal(*size), draws.normal(*size)]


def _merging(name: str, torch: Callable[..., Array], *args: Any) -> tuple[str, LayerCase]:
    return _case(name, args, VECTORS, torch, inputs=_two_inputs)


def _noise(name: str, sizes: Sizes, torch: Callable[..., Array]) -> tuple[str, LayerCase]:
    def equations(peer: Peer, x: Array) -> Array:
        return torch(peer, x) if peer.training else x

    return _case(name, (_RATE,), sizes, equations, draws=True)


def _channels_dropped(peer: Peer, x: Array) -> Array:
    return getattr(peer.nn, f"dropout{x.ndim - 2}d")(x.movedim(-1, 1), _RATE).movedim(1, -1)


def _batch_normalized(peer: Peer, x: Array, gamma: Array, beta: Array, *moving: Array) -> Array:
    y = peer.nn.batch_norm(x.movedim(-1, 1), *moving, gamma, beta, peer.training, 0.01, 1e-3)
    return y.movedim(1, -1)


def _group_normalized(peer: Peer, x: Array, gamma: Array, beta: Array) -> Array:
    def normalized(*weights: Array) -> Array:
        return peer.nn.group_norm(x.movedim(-1, 1), _GROUPS, *weights, eps=1e-3).movedim(1, -1)

    # With the channels last, PyTorch's backward kernel crashes if the input needs no gradient.
    return beta.addcmul(normalized(), gamma) if peer.training else normalized(gamma, beta)


def _running_in_torch(peer: Peer, x: Array, mean: Array, variance: Array, started: Array) -> Array:
    if peer.training:
        share = 0.1 if started else 1.0
        variance.lerp_(x.detach().var(correction=0), share)
        mean.lerp_(x.detach().mean(), share)
        started.fill_(1)
    return (x - mean) * variance.clamp(min=1).rsqrt()


def _running_in_jax(peer: Peer, x: Array, mean: Array, variance: Array, started: Array) -> Any:
    if peer.training:
        from jax.lax import stop_gradient

        share, seen = peer.ops.where(started, 0.1, 1.0), stop_gradient(x)
        mean += share * (seen.mean() - mean)
        variance += share * (seen.var() - variance)
        started = peer.ops.ones_like(started)
    return (x - mean) * peer.ops.maximum(variance, 1) ** -0.5, [mean, variance, started]


def _highway(peer: Peer, x: Array, w: Array, b: Array) -> Array:
    candidate, gate = peer.xp.split(peer.xp.addmm(b, x, w), 2)
    y, share = peer.xp.relu(candidate), peer.xp.sigmoid(gate)
    return x.lerp(y, share) if hasattr(x, "lerp") else x + share * (y - x)


def _polynomial(x: Array) -> Array:
    return (0.5 * x + 1) * x


_ACTIVATIONS = [
    _case("Activation", ("gelu",), VECTORS, lambda peer, x: peer.nn.gelu(x)),
    _case("ELU", (), VECTORS, lambda peer, x: peer.nn.elu(x)),
    _case("LeakyReLU", (), VECTORS, lambda peer, x: peer.nn.leaky_relu(x, 0.3)),
    _case("PReLU", (), VECTORS, lambda peer, x, alpha: peer.nn.prelu(x, alpha)),
    _case("ReLU", (), VECTORS, lambda peer, x: x.relu()),
    _case("Softmax", (), VECTORS, lambda peer, x: x.softmax(-1), speed=1e4),
]
_NORMALIZATIONS = [
    _case("BatchNormalization", (), IMAGES, _batch_normalized),
    _case("GroupNormalization", (_GROUPS,), IMAGES, _group_normalized),
    _case(
        "LayerNormalization",
        (),
        SEQUENCES,
        lambda peer, x, *w: peer.nn.layer_norm(x, x.shape[-1:], *w, 1e-3),
    ),
    _case(
        "Normalization",
        (),
        VECTORS,
        lambda peer, x, mean, variance, _: peer.nn.batch_norm(x, mean, variance, eps=1e-14),
        jax=lambda peer, x, mean, variance, _: (x - mean) * (variance + 1e-14) ** -0.5,
    ),
    _case(
        "RMSNormalization",
        (),
        SEQUENCES,
        lambda peer, x, scale: peer.nn.rms_norm(x, x.shape[-1:], scale, 1e-6),
    ),
    _case("Rescaling", (0.5, -1.0), IMAGES, lambda peer, x: x.mul(0.5).sub_(1)),
    _case("RunningStandardization", (), VECTORS, _running_in_torch, jax=_running_in_jax),
    _case(
        "UnitNormalization", (), VECTORS, lambda peer, x: peer.nn.normalize(x, dim=-1), speed=1e3
    ),
]
_NOISE = [
    _noise("AlphaDropout", VECTORS, lambda peer, x: peer.nn.alpha_dropout(x, _RATE, True)),
    _noise("Dropout", VECTORS, lambda peer, x: peer.nn.dropout(x, _RATE)),
    _noise(
        "GaussianDropout",
        VECTORS,
        lambda peer, x: x * peer.ops.empty_like(x).normal_(1, math.sqrt(_RATE / (1 - _RATE))),
    ),
    _noise("GaussianNoise", VECTORS, lambda peer, x: x.add(peer.ops.randn_like(x), alpha=_RATE)),
    _noise("SpatialDropout1D", SEQUENCES, _channels_dropped),
    _noise("SpatialDropout2D", IMAGES, _channels_dropped),
    _noise("SpatialDropout3D", VOLUMES, _channels_dropped),
]
_MERGING = [
    _merging("Add", lambda peer, a, b: a + b),
    _merging("Average", lambda peer, a, b: a.lerp(b, 0.5)),
    _merging("Concatenate", lambda peer, a, b: peer.ops.cat([a, b], -1)),
    _merging("Dot", lambda peer, a, b: peer.ops.linalg.vecdot(a, b)[:, None], -1),
    _merging("Maximum", lambda peer, a, b: a.maximum(b)),
    _merging("Minimum", lambda peer, a, b: a.minimum(b)),
    _merging("Multiply", lambda peer, a, b: a * b),
    _merging("Subtract", lambda peer, a, b: a - b),
]
_RESHAPING = [
    _case("Flatten", (), SEQUENCES, lambda peer, x: x.flatten(1)),
    _case("Permute", ((2, 1),), SEQUENCES, lambda peer, x: x.transpose(1, 2)),
    _case("RepeatVector", (3,), VECTORS, lambda peer, x: x[:, None].expand(-1, 3, -1)),
    _case("Reshape", ((-1, 12),), VECTORS, lambda peer, x: x.view(len(x), -1, 12)),
]
_OTHERS = [
    _case(
        "ActivityRegularization",
        (0.0, _PENALTY),
        VECTORS,
        lambda peer, x: x,
        jax=lambda peer, x: x,
        penalty=lambda y: (y * y).sum() * (_PENALTY / len(y)),
    ),
    _case("Highway", (), ((48, 120), (256, 360)), _highway, jax=_highway),
    _case("Identity", (), VECTORS, lambda peer, x: x),
    _case("Lambda", (_polynomial,), VECTORS, lambda peer, x: _polynomial(x)),
    # No step is padding, so that the peers' plain loss equals nnkit's masked one.
    _case("Masking", (), SEQUENCES, lambda peer, x: x * x.ne(0).any(-1, keepdim=True)),
]

CASES: dict[str, LayerCase] = {
    "Dense": LayerCase(
        lambda lib, size: lib.layers.Dense(size[-1], "relu"),
        VECTORS,
        lambda peer, x, w, b: peer.ops.addmm(b, x, w).relu(),
    ),
    "Embedding": LayerCase(
        lambda lib, size: lib.layers.Embedding(_IDS_A_FEATURE * size[-1], size[-1]),
        SEQUENCES,
        lambda peer, ids, table: peer.nn.embedding(ids, table),
        inputs=lambda size, draws: [draws.integers(_IDS_A_FEATURE * size[-1], *size[:-1])],
    ),
    "TimeDistributed": LayerCase(
        lambda lib, size: lib.layers.TimeDistributed(lib.layers.Dense(size[-1], "relu")),
        SEQUENCES,
        lambda peer, x, w, b: peer.nn.linear(x, w.T, b).relu(),
        lambda peer, x, w, b: peer.nn.relu(x @ w + b),
    ),
    **dict(_ACTIVATIONS + _NORMALIZATIONS + _NOISE + _MERGING + _RESHAPING + _OTHERS),
}
