"""The losses over whole sequences, and the output layers that go with a loss of their own."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...contenders.namespace import Array, Namespace, State
from ...rows import Shape
from ..workload import Draws
from .cases import SEQUENCES, VECTORS, LayerCase, LossCase, Peer
from .losses import labels

_TAGS, _COMPONENTS, _DIMENSIONS = 17, 20, 3


def _spellings(size: Shape, draws: Draws) -> np.ndarray:
    batch, frames, classes = size
    return 1 + draws.integers(classes - 1, batch, frames // 5)


def _torch_ctc(peer: Peer, y: Array, z: Array) -> Array:
    lengths = [[x.shape[1]] * len(x) for x in (z, y)]
    return peer.nn.ctc_loss(z.log_softmax(-1).transpose(0, 1), y, *lengths, reduction="sum") / len(
        y
    )


def _jax_ctc(peer: Peer, y: Array, z: Array) -> Array:
    import optax

    return optax.ctc_loss(z, peer.xp.zeros(z.shape[:2]), y, peer.xp.zeros(y.shape)).mean()


def _chain(peer: Peer, x: Array, w: Array, b: Array, *scores: Array) -> list[Array]:
    """Time-major potentials, the transitions, the start and the end."""
    return [(x @ w + b).swapaxes(0, 1), *scores]


def _torch_crf(peer: Peer, *arrays: Array) -> Any:
    """In training, the chain alone: the loss needs no best path."""
    potentials, transitions, start, end = chain = _chain(peer, *arrays)
    if peer.training:
        return chain
    scores, sources = start + potentials[0], []
    for step in potentials[1:]:
        best, source = (scores[:, :, None] + transitions).max(1)
        scores = best + step
        sources.append(source)
    path = [(scores + end).argmax(1, keepdim=True)]
    for source in reversed(sources):
        path.append(source.gather(1, path[-1]))
    return peer.nn.one_hot(peer.ops.cat(path[::-1], 1), _TAGS).float()


def _jax_crf(peer: Peer, *arrays: Array) -> Any:
    from jax import lax

    potentials, transitions, start, end = chain = _chain(peer, *arrays)
    if peer.training:
        return chain

    def forward(scores: Array, step: Array) -> tuple[Array, Array]:
        return (scores[:, :, None] + transitions).max(1) + step, scores

    def back(tag: Array, scores: Array) -> tuple[Array, Array]:
        return (scores + transitions.T[tag]).argmax(1), tag

    scores, earlier = lax.scan(forward, start + potentials[0], potentials[1:])
    first, rest = lax.scan(back, (scores + end).argmax(1), earlier, reverse=True)
    return peer.nn.one_hot(peer.ops.concatenate([first[None], rest]).T, _TAGS)


def _chain_surprise(logsumexp: Any, xp: Namespace, y: Array, chain: list[Array]) -> Array:
    (potentials, transitions, start, end), tags = chain, y.T

    def forward(_: Namespace, state: State, step: Array) -> State:
        return (logsumexp(state[0][:, :, None] + transitions, 1) + step,)

    (scores,) = xp.scan(xp, forward, (start + potentials[0],), potentials[1:])
    own = potentials[xp.arange(len(tags))[:, None], xp.arange(len(y)), tags].sum(0)
    moves = start[tags[0]] + transitions[tags[:-1], tags[1:]].sum(0) + end[tags[-1]]
    return (logsumexp(scores[-1] + end, 1) - own - moves).mean()


def _mixtures(peer: Peer, x: Array, w: Array, b: Array) -> Array:
    return peer.xp.addmm(b, x, w).reshape(len(x), _COMPONENTS, -1)


CTC = LossCase(
    lambda lib: lib.losses.CTC(),
    _torch_ctc,
    _jax_ctc,
    _spellings,
    sizes=((12, 30, 40), (24, 150, 72)),
)
CRF = LayerCase(lambda lib, _: lib.layers.CRF(_TAGS), SEQUENCES, _torch_crf, _jax_crf)
CRF_LOSS = LossCase(
    lambda lib: lib.losses.CRFLoss(),
    lambda peer, y, chain: _chain_surprise(peer.ops.logsumexp, peer.xp, y, chain),
    lambda peer, y, chain: _chain_surprise(peer.nn.logsumexp, peer.xp, y, chain),
    labels,
)
MIXTURE_DENSITY = LayerCase(
    lambda lib, _: lib.layers.MixtureDensity(_COMPONENTS, _DIMENSIONS),
    VECTORS,
    _mixtures,
    _mixtures,
)
