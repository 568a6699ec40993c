"""The peers' versions of what no other table has: wrappers, trees, and further transforms.

Functions of `xp` take time-major sequences, and functions of `peer` batch-major ones.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...contenders import other_gru_order
from ...contenders.namespace import Array, Namespace, State
from .. import cell_equations
from ..attention_equations import additive_list, additive_weights, reading
from ..cell_equations import gru_step, lstm_step, zero_states
from .cases import Peer

RATE = 0.2  # of dropout and zoneout
FED_BACK = 0.5  # the share of labels that give way to predictions
NORM_EPSILON = 1e-3


def batch_major(equations: Callable[..., Array]) -> Callable[..., Array]:
    """A function of `xp` as one of `peer`."""
    return lambda peer, x, *rest: equations(peer.xp, x.swapaxes(0, 1), *rest).swapaxes(0, 1)


looped_lstm = batch_major(cell_equations.lstm)


def transposed(weights: list[np.ndarray]) -> list[np.ndarray]:
    """The layout of PyTorch's recurrent kernels."""
    return [np.ascontiguousarray(w.T) for w in weights]


def gru_layout(weights: list[np.ndarray]) -> list[np.ndarray]:
    *kernels, biases = map(other_gru_order, weights)
    return [*transposed(kernels), biases]


def _built_in(peer: Peer, kernel: str, x: Array, weights: list[Array], both: bool = False) -> Array:
    """The kernel of `torch.nn.LSTM` or its like. Each layer and direction has four weights."""
    count = len(weights) // 4
    zeros = peer.ops.zeros(count, len(x), weights[1].shape[1])
    state, depth = (zeros, zeros) if kernel == "lstm" else zeros, count // (1 + both)
    run = getattr(peer.ops, kernel)
    return run(x, state, weights, True, depth, 0.0, peer.training, both, True)[0]


def _with_second_biases(weights: State) -> list[Array]:
    triples = zip(weights[::3], weights[1::3], weights[2::3], strict=True)
    return [part for w, u, b in triples for part in (w, u, b, b.new_zeros(b.shape))]


def built_in_lstm(peer: Peer, x: Array, *weights: Array, both: bool = False) -> Array:
    return _built_in(peer, "lstm", x, _with_second_biases(weights), both)


def built_in_elman(peer: Peer, x: Array, *weights: Array) -> Array:
    return _built_in(peer, "rnn_tanh", x, _with_second_biases(weights))


def built_in_gru(peer: Peer, x: Array, w: Array, u: Array, biases: Array) -> Array:
    return _built_in(peer, "gru", x, [w, u, *biases])


def lstm(peer: Peer, x: Array, w: Array, u: Array, b: Array) -> Array:
    """For weights in nnkit's layout, which were computed and so could not be laid out before."""
    if peer.ops.__name__ == "torch":
        return built_in_lstm(peer, x, w.T.contiguous(), u.T.contiguous(), b)
    return looped_lstm(peer, x, w, u, b)


def tensor_train_lstm(peer: Peer, x: Array, *weights: Array) -> Array:
    return lstm(peer, x, *cell_equations.multiplied_out(peer.xp, *weights))


def stacked_lstms(xp: Namespace, x: Array, *weights: Array) -> Array:
    return cell_equations.lstm(xp, cell_equations.lstm(xp, x, *weights[:3]), *weights[3:])


def bidirectional_lstm(xp: Namespace, x: Array, *weights: Array) -> Array:
    back = cell_equations.lstm(xp, x[::-1], *weights[3:])[::-1]
    return xp.concatenate([cell_equations.lstm(xp, x, *weights[:3]), back])


def _fractions(peer: Peer, x: Array, *shape: int) -> Array:
    """Uniform draws. JAX's key comes from `x`, or XLA could draw once and for all."""
    if peer.ops.__name__ == "torch":
        return peer.ops.rand(shape)
    import jax

    return jax.random.uniform(jax.random.key(x[0, 0, 0].view("uint32")), shape)


def _dropped_step(xp: Namespace, state: State, x: Array, u: Array, mask: Array) -> State:
    return lstm_step(xp, (state[0] * mask, state[1]), x, u)


def dropped_lstm(peer: Peer, x: Array, w: Array, u: Array, b: Array) -> Array:
    """The input is as wide as the state."""
    if not peer.training:
        return lstm(peer, x, w, u, b)
    xp, masks = peer.xp, (_fractions(peer, x, 3, len(x), len(u)) >= RATE) / (1 - RATE)
    x = x.swapaxes(0, 1) * masks[0]
    (y,) = xp.scan(xp, _dropped_step, zero_states(xp, x, len(u), len(u)), x @ w + b, u, masks[1])
    return (y * masks[2]).swapaxes(0, 1)


def zoned_lstm(peer: Peer, x: Array, w: Array, u: Array, b: Array) -> Array:
    def drawn(xp: Namespace, old: State, xs: State) -> State:
        new = lstm_step(xp, old, xs[0], u)
        return tuple(map(peer.ops.where, xs[1:], old, new))

    def expected(xp: Namespace, old: State, x: Array) -> State:
        pairs = zip(old, lstm_step(xp, old, x, u), strict=True)
        return tuple(new + RATE * (before - new) for before, new in pairs)

    xp, x = peer.xp, x.swapaxes(0, 1)
    state, sums = zero_states(xp, x, len(u), len(u)), x @ w + b
    if not peer.training:
        return xp.scan(xp, expected, state, sums)[0].swapaxes(0, 1)
    kept = _fractions(peer, x, 2, *x.shape[:2], len(u)) < RATE
    return xp.scan(xp, drawn, state, (sums, kept[0], kept[1]))[0].swapaxes(0, 1)


def full_binary_trees(peer: Peer, x: Array, _: Array, w: Array, u: Array, b: Array) -> Array:
    """The child-sum tree LSTM. Unlike nnkit, it is told the trees' shape: levels, leaves first."""
    xp, (rows, nodes, _), units = peer.xp, x.shape, len(u)
    u_i, for_children, u_g, u_o = xp.split(u, 4)
    for_sum, start, count = xp.concatenate([u_i, u_g, u_o]), 0, (nodes + 1) // 2
    h: Any = None
    c: Any = None
    while count:
        i, f, g, o = xp.split(x[:, start : start + count] @ w + b, 4)
        kept = 0
        if start:
            h, c = (state.reshape(rows, count, 2, units) for state in (h, c))
            di, dg, do = xp.split(h.sum(2) @ for_sum, 3)
            i, g, o = i + di, g + dg, o + do
            kept = (xp.sigmoid(f[:, :, None] + h @ for_children) * c).sum(2)
        c = xp.sigmoid(i) * xp.tanh(g) + kept
        h, start, count = xp.sigmoid(o) * xp.tanh(c), start + count, count // 2
    return h[:, 0]


def batch_normalised_lstm(peer: Peer, x: Array, *weights: Array) -> Array:
    """It is spared the update of the moving statistics."""
    w, u, b, kernel, gamma, means, variances, _ = weights

    def step(xp: Namespace, state: State, xs: State) -> State:
        (x, mean, variance), product = xs, state[0] @ kernel
        deviation = product - (product.mean(0) if peer.training else mean)
        variance = (deviation * deviation).mean(0) if peer.training else variance
        return lstm_step(xp, state, x + deviation * (gamma * (variance + NORM_EPSILON) ** -0.5), u)

    xp, x = peer.xp, x.swapaxes(0, 1)
    xs = x @ w + b, means[: len(x)], variances[: len(x)]
    return xp.scan(xp, step, zero_states(xp, x, len(u), len(u)), xs)[0].swapaxes(0, 1)


def label_feedback(peer: Peer, x: Array, labels: Array, *weights: Array) -> Array:
    w, u, b, table, readout, readout_bias = weights

    def step(xp: Namespace, state: State, xs: State) -> State:
        predicted = xp.softmax(xp.addmm(readout_bias, state[0], readout)) * xs[1]
        return lstm_step(xp, state, xp.addmm(xs[0], predicted, table), u)

    xp, x = peer.xp, x.swapaxes(0, 1)
    predicts = xp.arange(len(x))[:, None, None] > 0
    if peer.training:
        predicts = predicts & (_fractions(peer, x, *x.shape[:2], 1) < FED_BACK)
    given = (labels.T[..., None] == xp.arange(len(table))) & ~predicts
    xs = x @ w + b + (given * 1.0) @ table, predicts * 1.0
    return xp.scan(xp, step, zero_states(xp, x, len(u), len(u)), xs)[0].swapaxes(0, 1)


def joined_memories(xp: Namespace, x: Array, first: Array, second: Array, *weights: Array) -> Array:
    return additive_list(xp, x, xp.concatenate([first, second]), *weights)


def _context(weights: Array, frames: Array) -> Array:
    return (weights[:, None] @ frames)[:, 0]


def conditional_gru(xp: Namespace, x: Array, memory: Array, *weights: Array) -> Array:
    w, u, b, second_u, second_d, c, scorer, q, qb, k, kb = weights
    keys, d = xp.tanh(memory @ k + kb), b[1]

    def step(xp: Namespace, state: State, x: Array) -> State:
        state = gru_step(xp, state, x, u, d)
        alignment = additive_weights(xp, xp.tanh(xp.addmm(qb, state[0], q)), keys, scorer)
        return gru_step(xp, state, _context(alignment, memory) @ c, second_u, second_d)

    return xp.scan(xp, step, zero_states(xp, x, len(u)), x @ w + b[0])[0]


def two_levels(binned: bool) -> Callable[..., Array]:
    """Attention to a memory and to another of half its length: in bins, or else as a tree."""

    def equations(xp: Namespace, x: Array, fine: Array, coarse: Array, *weights: Array) -> Array:
        w, u, b, c, scorer, q, qb, k, kb, coarse_q, coarse_qb, coarse_k, coarse_kb = weights
        keys, coarse_keys = xp.tanh(fine @ k + kb), xp.tanh(coarse @ coarse_k + coarse_kb)
        rows = xp.arange(len(fine))
        key_bins, bins = (v.reshape(*coarse.shape[:2], 2, -1) for v in (keys, fine))

        def step(xp: Namespace, state: State, x: Array) -> State:
            query = xp.tanh(xp.addmm(coarse_qb, state[0], coarse_q))
            above = additive_weights(xp, query, coarse_keys, scorer)
            query = xp.tanh(xp.addmm(qb, state[0], q))
            if not binned:
                query = (query + _context(above, coarse_keys)) / 2
                return reading(xp, state, x, additive_weights(xp, query, keys, scorer), fine, c, u)
            best = rows, above.argmax(1)
            shares = additive_weights(xp, query, key_bins[best], scorer) * above[best][:, None]
            return reading(xp, state, x, shares, bins[best], c, u)

        return xp.scan(xp, step, zero_states(xp, x, len(u), len(u)), x @ w + b)[0]

    return equations
