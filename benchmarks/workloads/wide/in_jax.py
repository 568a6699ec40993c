"""A trial in JAX, with one `jit` around each whole step."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax

from ...contenders import with_jax
from ...contenders.namespace import Array
from ...rows import Shape
from ..workload import Problem
from .cases import Library, Peer
from .trial import Runner, Trial, slices

_KERAS = Library(keras, keras.layers, keras.layers, keras.layers, keras.losses)
_PEERS = [Peer(jnp, jax.nn, with_jax.XP, flag) for flag in (False, True)]


def _layer(trial: Trial, size: Shape, problem: Problem) -> tuple[Any, list[Array], list[Array]]:
    """`(trainable, state, inputs, training) -> (output, state)`, and the first two's values."""
    case = trial.layer
    if (equations := case.jax) is not None:
        flags = [weight.trainable for weight in trial.built(size, problem.inputs).weights]

        def written(trainable: Any, state: Any, inputs: Any, training: bool) -> Any:
            sources = iter(state), iter(trainable)
            y = equations(_PEERS[training], *inputs, *[next(sources[x]) for x in flags])
            return y if isinstance(y, tuple) else (y, state)

        pairs = list(zip(problem.weights, flags, strict=True))
        return written, [w for w, flag in pairs if flag], [w for w, flag in pairs if not flag]
    layer = case.make(_KERAS, size)
    case.call(layer, *[keras.Input(x.shape[1:], dtype=x.dtype.name) for x in problem.inputs])
    layer.set_weights(problem.weights)

    def from_keras(trainable: Any, state: Any, inputs: Any, training: bool) -> Any:
        stateless = functools.partial(layer.stateless_call, trainable, state)
        return case.call(stateless, *inputs, training=training)

    trainable, state = layer.trainable_variables, layer.non_trainable_variables
    return from_keras, [x.value for x in trainable], [x.value for x in state]


def runner(trial: Trial, size: Shape, problem: Problem) -> Runner:
    """See `Runner`."""
    layer, own, state = _layer(trial, size, problem)
    has_gain, optimizer = not own, trial.optimizer.jax(optax)
    weights = [jnp.array(w) for w in own or [np.ones(problem.inputs[0].shape[-1], "float32")]]
    state, moments = [jnp.array(x) for x in state], optimizer.init(weights)
    *xs, y = jax.device_put([*problem.inputs, problem.target])
    written = trial.loss.jax
    loss = trial.loss.make(_KERAS) if written is None else functools.partial(written, _PEERS[1])

    def model(weights: Any, state: Any, inputs: Any, training: bool) -> Any:
        if has_gain:
            return layer([], state, [inputs[0] * weights[0], *inputs[1:]], training)
        return layer(weights, state, inputs, training)

    @functools.partial(jax.value_and_grad, has_aux=True)
    def gradients(weights: Any, state: Any, batch: Any) -> Any:
        y_pred, state = model(weights, state, batch[:-1], True)
        value, penalty = loss(batch[-1], y_pred), trial.layer.penalty
        return value + penalty(y_pred) if penalty else value, state

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def updated(weights: Any, moments: Any, grads: Any) -> Any:
        updates, moments = optimizer.update(grads, moments, weights)
        return optax.apply_updates(weights, updates), moments

    @functools.partial(jax.jit, donate_argnums=(0, 1, 2))
    def trained(weights: Any, moments: Any, state: Any, batch: Any) -> Any:
        (value, state), grads = gradients(weights, state, batch)
        return *updated(weights, moments, grads), state, value

    predicted = jax.jit(lambda weights, state, inputs: model(weights, state, inputs, False)[0])
    bare = jax.jit(lambda _, state, x: layer([], state, x, False)[0]) if has_gain else predicted
    loss_value = jax.jit(lambda y_true, y_pred: loss(y_true, y_pred))

    def output() -> Array:
        return bare(weights, state, xs).block_until_ready()

    def update() -> Any:
        nonlocal weights, moments
        weights, moments = updated(weights, moments, fixed)
        return weights[0].block_until_ready()

    def train(batches: list[Any]) -> Array:
        nonlocal weights, moments, state
        for batch in batches:
            weights, moments, state, value = trained(weights, moments, state, batch)
        return value.block_until_ready()

    y_pred = None
    if trial.subject == "loss":  # of copies, since training gives the weights away
        y_pred = model(jax.tree.map(jnp.copy, weights), state, xs, True)[0]
    fixed = jax.jit(gradients)(weights, state, [*xs, y])[1] if trial.subject == "optimizer" else []
    return Runner(
        output,
        lambda: loss_value(y, y_pred).block_until_ready(),
        update,
        lambda inputs: np.concatenate(
            [predicted(weights, state, batch) for batch in slices(inputs, size[0])]
        ),
        lambda steps: train([[*xs, y]] * steps),
        lambda inputs, targets: train(slices([*inputs, targets], size[0])),
    )
