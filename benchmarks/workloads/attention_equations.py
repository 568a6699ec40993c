"""The peers' attention decoders, written once for PyTorch and JAX. Memories are batch-major."""

from __future__ import annotations

import math

from ..contenders.namespace import Array, Namespace, State
from .cell_equations import lstm_step, zero_states

BEAM = 20  # of the Gaussian window; no memory may be shorter


def reading(
    xp: Namespace, state: State, x: Array, weights: Array, memory: Array, c: Array, u: Array
) -> State:
    """An LSTM step whose gates also get the context of `weights`."""
    return lstm_step(xp, state[:2], xp.addmm(x, (weights[:, None] @ memory)[:, 0], c), u)


def additive_weights(xp: Namespace, query: Array, keys: Array, scorer: Array) -> Array:
    return xp.softmax(xp.tanh(keys + query[:, None]) @ scorer)


def _additive_step(xp: Namespace, state: State, x: Array, q: Array, *constants: Array) -> State:
    weights = additive_weights(xp, state[0] @ q, *constants[:2])
    return reading(xp, state, x, weights, *constants[2:])


def additive(xp: Namespace, x: Array, memory: Array, *weights: Array) -> Array:
    k, q, scorer, c, w, u, b = weights
    state, constants = zero_states(xp, x, len(u), len(u)), (q, memory @ k, scorer, memory, c, u)
    return xp.scan(xp, _additive_step, state, x @ w + b, *constants)[0]


def _list_step(xp: Namespace, state: State, x: Array, q: Array, qb: Array, *rest: Array) -> State:
    weights = additive_weights(xp, xp.tanh(xp.addmm(qb, state[0], q)), *rest[:2])
    return reading(xp, state, x, weights, *rest[2:])


def additive_list(xp: Namespace, x: Array, memory: Array, *weights: Array) -> Array:
    w, u, b, c, scorer, q, qb, k, kb = weights
    constants = q, qb, xp.tanh(memory @ k + kb), scorer, memory, c, u
    return xp.scan(xp, _list_step, zero_states(xp, x, len(u), len(u)), x @ w + b, *constants)[0]


def _location_step(xp: Namespace, state: State, x: Array, *constants: Array) -> State:
    q, qb, keys, for_previous, for_current, *rest = constants
    weights = xp.softmax((keys @ xp.tanh(xp.addmm(qb, state[0], q))[..., None])[..., 0])
    weights = weights * xp.sigmoid(xp.addmm(state[2] @ for_previous, weights, for_current))
    weights = weights / weights.sum(-1)[:, None]
    return *reading(xp, state, x, weights, *rest), weights


def dot_with_location(xp: Namespace, x: Array, memory: Array, *weights: Array) -> Array:
    """Each convolution along the memory is a product with a banded matrix."""
    w, u, b, c, filters, mixer, q, qb, k, kb = weights
    places, width = xp.arange(memory.shape[1]), filters.shape[1]
    diagonals = (places[:, None] - places)[..., None] == xp.arange(width) - width // 2
    bands = [(diagonals * taps).sum(-1) for taps in filters @ mixer]
    constants = q, qb, xp.tanh(memory @ k + kb), *bands, memory, c, u
    state = zero_states(xp, x, len(u), len(u), len(places))
    return xp.scan(xp, _location_step, state, x @ w + b, *constants)[0]


def _window_step(xp: Namespace, state: State, xs: State, *constants: Array) -> State:
    (h, _, t), (x, count), (kernel, bias, p, frames, *rest) = state, xs, constants
    controls = xp.sigmoid(xp.addmm(bias, h, kernel))
    a, b = xp.split(controls, 2)
    first, std = xp.floor(t + 0.5) - BEAM // 2, 1 + b
    offsets = (frames - first) % len(frames)
    density = xp.exp(-0.5 * ((first + offsets - t) / std) ** 2) / (std * math.sqrt(2 * math.pi))
    x = xp.addmm(x, xp.concatenate([1 - (t + 1) / count, controls]), p)
    return *reading(xp, state, x, density * (offsets < BEAM), *rest), t + 0.5 + a


def gaussian_window(xp: Namespace, x: Array, memory: Array, *weights: Array) -> Array:
    """The window is spread over the whole memory, which spares the gradient of a gather."""
    w, u, b, kernel, bias, c, p = weights
    constants = kernel, bias, p, xp.arange(memory.shape[1]), memory, c, u
    state, xs = zero_states(xp, x, len(u), len(u), 1), (x @ w + b, xp.arange(len(x)) + 1.0)
    return xp.scan(xp, _window_step, state, xs, *constants)[0]
