"""The peers' cells, written once for PyTorch and JAX.

Sequences are time-major, and whatever does not depend on the state is computed before the loop.
"""

from __future__ import annotations

import math
from typing import Any

from ..contenders.namespace import Array, Namespace, State

HEAD_WIDTH = 16
CORNN = 0.05, 2.0, 3.0  # dt, gamma, epsilon
INPUT_DELAY, READOUT_DELAY = 4, 3  # of the echo state network


def zero_states(xp: Namespace, x: Array, *widths: int) -> State:
    return tuple(xp.zeros((x.shape[1], width)) for width in widths)


def _from_zeros(xp: Namespace, step: Any, count: int, x: Array, u: Array, *more: Array) -> Array:
    """The outputs of a cell with `count` states that meet the matrix `u`."""
    return xp.scan(xp, step, zero_states(xp, x, *[len(u)] * count), x, u, *more)[0]


def _elman_step(xp: Namespace, state: State, x: Array, u: Array) -> State:
    return (xp.tanh(xp.addmm(x, state[0], u)),)


def elman(xp: Namespace, x: Array, w: Array, u: Array, b: Array) -> Array:
    return _from_zeros(xp, _elman_step, 1, x @ w + b, u)


def _lstm_gates(xp: Namespace, sums: Array, c: Array) -> State:
    """σ(o) and c'."""
    i, f, g, o = xp.split(sums, 4)
    return xp.sigmoid(o), xp.sigmoid(f) * c + xp.sigmoid(i) * xp.tanh(g)


def lstm_step(xp: Namespace, state: State, x: Array, u: Array) -> State:
    o, c = _lstm_gates(xp, xp.addmm(x, state[0], u), state[1])
    return o * xp.tanh(c), c


def lstm(xp: Namespace, x: Array, w: Array, u: Array, b: Array) -> Array:
    return _from_zeros(xp, lstm_step, 2, x @ w + b, u)


def _factorized_step(xp: Namespace, state: State, x: Array, u: Array, e: Array, b: Array) -> State:
    return lstm_step(xp, (xp.addmm(x, state[0], u), state[1]), b, e)


def factorized_lstm(xp: Namespace, x: Array, w: Array, u: Array, e: Array, b: Array) -> Array:
    return _from_zeros(xp, _factorized_step, 2, x @ w, u, e, b)


def multiplied_out(xp: Namespace, *weights: Array) -> State:
    """An LSTM's W, U and b, from three cores for each matrix and b."""

    def dense(first: Array, second: Array, third: Array) -> Array:
        digits = xp.einsum("gair,grbjs,gsck->abcgijk", first[:, 0], second, third[..., 0])
        return digits.reshape(math.prod(digits.shape[:3]), -1)

    return dense(*weights[:3]), dense(*weights[3:6]), weights[6]


def tensor_train_lstm(xp: Namespace, x: Array, *weights: Array) -> Array:
    return lstm(xp, x, *multiplied_out(xp, *weights))


def _stacked_norms(xp: Namespace, norms: State) -> State:
    """Gamma and beta for the four gates together, with the forget bias of 1; then those for c."""
    betas = norms[1], norms[3] + 1, norms[5], norms[7]
    return xp.stack(norms[0:8:2]), xp.stack(betas), *norms[8:]


def _normalised_gates(xp: Namespace, sums: Array, c: Array, norms: State) -> State:
    """σ(o), c' and LN(c')."""
    gates = xp.normalise(sums.reshape(len(c), 4, -1)) * norms[0] + norms[1]
    o, c = _lstm_gates(xp, gates.reshape(len(c), -1), c)
    return o, c, xp.normalise(c) * norms[2] + norms[3]


def _layer_norm_lstm_step(xp: Namespace, state: State, x: Array, u: Array, *norms: Array) -> State:
    o, _, c = _normalised_gates(xp, xp.addmm(x, state[0], u), state[1], norms)
    return o * xp.tanh(c), c


def layer_norm_lstm(xp: Namespace, x: Array, w: Array, u: Array, *norms: Array) -> Array:
    return _from_zeros(xp, _layer_norm_lstm_step, 2, x @ w, u, *_stacked_norms(xp, norms))


def _hyper_step(xp: Namespace, state: State, xs: State, u: Array, *constants: Any) -> State:
    (h, c, *small), (x, small_x) = state, xs
    (embedding, offset, expansion, b), norms, (small_w, *small_weights) = constants
    s, small_c = _layer_norm_lstm_step(
        xp, tuple(small), xp.addmm(small_x, h, small_w), *small_weights
    )
    z = xp.addmm(offset, s, embedding).reshape(len(h), *expansion.shape[:2])
    dx, dh, db = xp.split(xp.einsum("bge,geu->bgu", z, expansion).reshape(len(h), -1), 3)
    o, c, normalised = _normalised_gates(xp, dx * x + dh * (h @ u) + db + b, c, norms)
    return o * xp.tanh(normalised), c, s, small_c


def hyper_lstm(xp: Namespace, x: Array, w: Array, u: Array, *weights: Array) -> Array:
    for_x, ex, dx, for_h, eh, dh, for_b, db, b = weights[:9]
    small_w, small_u = weights[19:21]
    heads = (
        xp.concatenate([for_x, for_h, for_b]),
        xp.concatenate([ex, eh, xp.zeros(ex.shape)]),
        xp.concatenate([dx, dh, db], 0),
        b,
    )
    small = small_w[len(w) :], small_u, *_stacked_norms(xp, weights[21:])
    state = zero_states(xp, x, len(u), len(u), len(small_u), len(small_u))
    xs = x @ w, x @ small_w[: len(w)]
    return xp.scan(xp, _hyper_step, state, xs, u, heads, _stacked_norms(xp, weights[9:19]), small)[
        0
    ]


def _gru_gates(xp: Namespace, from_input: Array, from_state: Array) -> State:
    """z and g."""
    (xz, xr, xg), (hz, hr, hg) = xp.split(from_input, 3), xp.split(from_state, 3)
    return xp.sigmoid(xz + hz), xp.tanh(xg + xp.sigmoid(xr + hr) * hg)


def gru_step(xp: Namespace, state: State, x: Array, u: Array, d: Array) -> State:
    z, g = _gru_gates(xp, x, xp.addmm(d, state[0], u))
    return (g + z * (state[0] - g),)


def gru(xp: Namespace, x: Array, w: Array, u: Array, b: Array) -> Array:
    return _from_zeros(xp, gru_step, 1, x @ w + b[0], u, b[1])


def context_gru(xp: Namespace, x: Array, context: Array, *weights: Array) -> Array:
    w, u, b, for_gates, for_state = weights
    from_input = x @ w + xp.addmm(b[0], context, for_gates)
    return xp.scan(xp, gru_step, (xp.tanh(context @ for_state),), from_input, u, b[1])[0]


def _gru_norms(xp: Namespace, product: Array, *norms: Array) -> State:
    cut = len(norms[0])
    gates, candidate = xp.normalise(product[..., :cut]), xp.normalise(product[..., cut:])
    return gates * norms[0] + norms[1], candidate * norms[2] + norms[3]


def _layer_norm_gru_step(xp: Namespace, state: State, xs: State, u: Array, *norms: Array) -> State:
    gates, candidate = _gru_norms(xp, state[0] @ u, *norms)
    z, r = xp.split(xp.sigmoid(xs[0] + gates), 2)
    g = xp.tanh(xs[1] + r * candidate)
    return (g + z * (state[0] - g),)


def layer_norm_gru(xp: Namespace, x: Array, w: Array, u: Array, *norms: Array) -> Array:
    state, xs = zero_states(xp, x, len(u)), _gru_norms(xp, x @ w, *norms[:4])
    return xp.scan(xp, _layer_norm_gru_step, state, xs, u, *norms[4:])[0]


def _time_gated_step(xp: Namespace, state: State, xs: State, u: Array, d: Array) -> State:
    (h, decaying), (x, t) = state, xs
    z, g = _gru_gates(xp, x, xp.addmm(d, h, u))
    return g + z * (h - g), g + z * t * (decaying - g)


def time_gated_gru(xp: Namespace, inputs: Array, *weights: Array) -> Array:
    w, u, b, for_x, for_elapsed, time_bias = weights
    x, elapsed = inputs[..., :-1], inputs[..., -1:]
    xs = x @ w + b[0], xp.sigmoid(xp.tanh(elapsed * for_elapsed) + x @ for_x + time_bias)
    state = zero_states(xp, x, len(u), len(u))
    return xp.concatenate(xp.scan(xp, _time_gated_step, state, xs, u, b[1], shown=2))


def _attentional_step(xp: Namespace, state: State, xs: State, u: Array, d: Array) -> State:
    (h,), (x, score) = state, xs
    z, g = _gru_gates(xp, x, xp.addmm(d, h, u))
    return (h + score * (1 - z) * (g - h),)


def attentional_gru(xp: Namespace, x: Array, w: Array, u: Array, b: Array) -> Array:
    xs = x[..., :-1] @ w + b[0], x[..., -1:]
    return xp.scan(xp, _attentional_step, zero_states(xp, x, len(u)), xs, u, b[1])[0]


def _rhn_step(xp: Namespace, state: State, x: Array, u: Array, *deeper: Array) -> State:
    (s,) = state
    for kernel, term in [(u, x), *zip(deeper[::2], deeper[1::2], strict=True)]:
        g, t = xp.split(xp.addmm(term, s, kernel), 2)
        s = s + xp.sigmoid(t) * (xp.tanh(g) - s)
    return (s,)


def rhn(xp: Namespace, x: Array, w: Array, u: Array, b: Array, *deeper: Array) -> Array:
    return _from_zeros(xp, _rhn_step, 1, x @ w + b, u, *deeper)


def _carry_gate_step(xp: Namespace, state: State, xs: State, u: Array) -> State:
    g, k = xp.split(xp.addmm(xs[0], state[0], u), 2)
    g = xp.tanh(g)
    return (g + xp.sigmoid(k) * (xs[1] - g),)


def carry_gate(xp: Namespace, x: Array, w: Array, u: Array, b: Array) -> Array:
    return xp.scan(xp, _carry_gate_step, zero_states(xp, x, len(u)), (x @ w + b, x), u)[0]


def _echo_step(xp: Namespace, state: State, x: Array, u: Array, f: Array, r: Array) -> State:
    y, *earlier = state
    h = xp.tanh(xp.addmm(xp.addmm(x, earlier[0], u), y, f))
    return earlier[-1] @ r, h, *earlier[:-1]


def echo_state(xp: Namespace, x: Array, r: Array, w: Array, u: Array, b: Array, f: Array) -> Array:
    now, late = xp.split(x @ w, 2)
    late = xp.concatenate([xp.zeros((INPUT_DELAY, *late.shape[1:])), late[:-INPUT_DELAY]], 0)
    state = zero_states(xp, x, len(f), *[len(u)] * READOUT_DELAY)
    return xp.scan(xp, _echo_step, state, now + late + b, u, f, r)[0]


def _cornn_step(xp: Namespace, state: State, x: Array, for_z: Array, for_y: Array) -> State:
    (y, z), (dt, gamma, epsilon) = state, CORNN
    force = xp.tanh(xp.addmm(xp.addmm(x, z, for_z), y, for_y))
    z = z + dt * (force - gamma * y - epsilon * z)
    return y + dt * z, z


def cornn(xp: Namespace, x: Array, w: Array, b: Array) -> Array:
    inputs, units = x.shape[-1], len(b)
    return _from_zeros(xp, _cornn_step, 2, x @ w[:inputs] + b, w[inputs:-units], w[-units:])


def _delta_net_step(xp: Namespace, state: State, x: Array, r: Array) -> State:
    y, fast = state
    sums, cut = xp.addmm(x, xp.tanh(y), r), 3 * len(r)
    q, k, v = (part.reshape(fast.shape[:3]) for part in xp.split(sums[:, :cut], 3))
    q, k = xp.softmax(q)[:, :, None], xp.softmax(k)[:, :, None]
    change = xp.sigmoid(sums[:, cut:, None]) * (v - (fast * k).sum(-1))
    fast = fast + change[..., None] * k
    return (fast * q).sum(-1).reshape(y.shape), fast


def delta_net(xp: Namespace, x: Array, w: Array, r: Array) -> Array:
    fast = xp.zeros((x.shape[1], len(r) // HEAD_WIDTH, HEAD_WIDTH, HEAD_WIDTH))
    return xp.scan(xp, _delta_net_step, (*zero_states(xp, x, len(r)), fast), x @ w, r)[0]
