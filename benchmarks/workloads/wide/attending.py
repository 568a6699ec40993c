"""The attention layers, each of a sequence to itself."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...contenders.namespace import Array
from ...rows import Shape
from ..workload import Draws
from .cases import SEQUENCES, LayerCase, Peer

_HEADS = 4


def _with_unit_scores(size: Shape, draws: Draws) -> list[np.ndarray]:
    """Larger products would saturate the softmax."""
    return [draws.normal(*size) * size[-1] ** -0.25]


def _as_query_and_value(layer: Any, x: Any, **options: Any) -> Any:
    return layer([x, x], **options)


def _dot(peer: Peer, x: Array) -> Array:
    head = x[:, None]  # the fused kernel takes only rank 4
    return peer.nn.scaled_dot_product_attention(head, head, head, scale=1.0)[:, 0]


def _additive(peer: Peer, x: Array, scale: Array) -> Array:
    return ((x[:, :, None] + x[:, None]).tanh_() @ scale).softmax(-1) @ x


def _multi_head(peer: Peer, x: Array, *weights: Array) -> Array:
    *projections, last = zip(weights[::2], weights[1::2], strict=True)
    heads = [peer.nn.linear(x, *pair).unflatten(-1, (_HEADS, -1)) for pair in projections]
    mixed = peer.nn.scaled_dot_product_attention(*[head.transpose(1, 2) for head in heads])
    return peer.nn.linear(mixed.transpose(1, 2).flatten(2), *last)


def _as_linear_layers(weights: list[np.ndarray]) -> list[np.ndarray]:
    size = len(weights[0])
    return [w.reshape(size, size).T.copy() if w.ndim == 3 else w.ravel() for w in weights]


CASES: dict[str, LayerCase] = {
    "AdditiveAttention": LayerCase(
        lambda lib, _: lib.attention.AdditiveAttention(),
        (SEQUENCES[0], (14, 60, 56)),
        _additive,
        call=_as_query_and_value,
    ),
    "Attention": LayerCase(
        lambda lib, _: lib.attention.Attention(),
        (SEQUENCES[0], (36, 110, 72)),
        _dot,
        inputs=_with_unit_scores,
        call=_as_query_and_value,
    ),
    "MultiHeadAttention": LayerCase(
        lambda lib, size: lib.attention.MultiHeadAttention(_HEADS, size[-1] // _HEADS),
        (SEQUENCES[0], (20, 90, 96)),
        _multi_head,
        call=lambda layer, x, **options: layer(x, x, **options),
        torch_layout=_as_linear_layers,
    ),
}
