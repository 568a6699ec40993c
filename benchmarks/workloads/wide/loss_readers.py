"""The optimizers that evaluate the loss themselves. No peer has them, so they are written out.

They have no update apart from a step. A `loop`, like a `fit`, is an epoch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import nnkit as nk
from nnkit import optim

from ...contenders import Task
from ...contenders.namespace import Array
from ...rows import Row, Shape
from ..workload import Problem
from .cases import LayerCase, LossCase, OptimizerCase, Peer, Sizes
from .optimizers import RATE
from .trial import OURS, Runner, Trial, slices

_EXAMPLES = 1_000_000


class _Framework(NamedTuple):
    peer: Peer
    array: Callable[[np.ndarray], Array]
    fed: Callable[[np.ndarray], Array]
    """What a step takes an array as."""
    grad: Callable[..., Any]
    row_grads: Callable[..., Any]
    """Both turn a function of `(weights, x, y)` into its gradient by the weights."""
    jit: Callable[..., Any]
    """It may overwrite the function's first argument."""
    added: Callable[[list[Array], list[Array], Any], list[Array]]
    """a + b * factor, which may overwrite a."""
    wait: Callable[[Any], Any]


def _torch() -> _Framework:
    import torch

    from ...contenders import with_torch

    def grad(loss: Any) -> Any:
        def gradient(weights: list[Array], *batch: Array) -> Any:
            leaves = [w.detach().requires_grad_() for w in weights]
            return list(torch.autograd.grad(loss(leaves, *batch), leaves))

        return gradient

    def row_grads(loss: Any) -> Any:
        return torch.func.vmap(torch.func.grad(loss), (None, 0, 0))

    def added(a: list[Array], b: list[Array], factor: float) -> list[Array]:
        torch._foreach_add_(a, b, alpha=factor)
        return a

    peer, array = Peer(torch, torch.nn.functional, with_torch.EAGER, True), torch.from_numpy
    return _Framework(peer, array, array, grad, row_grads, lambda f: f, added, lambda _: None)


def _jax() -> _Framework:
    import jax

    from ...contenders import with_jax

    return _Framework(
        Peer(jax.numpy, jax.nn, with_jax.XP, True),
        jax.numpy.array,
        np.asarray,
        jax.grad,
        lambda loss: jax.vmap(jax.grad(loss), (None, 0, 0)),
        lambda function: jax.jit(function, donate_argnums=0),
        lambda a, b, factor: [x + y * factor for x, y in zip(a, b, strict=True)],
        jax.block_until_ready,
    )


def _svrg(lib: _Framework, loss: Any, start: list[Array]) -> Any:
    grad = lib.grad(loss)

    @lib.jit
    def gathered(full: Any, weights: Any, batch: Any, share: float) -> Any:
        return lib.added(full, grad(weights, *batch), share)

    @lib.jit
    def stepped(weights: Any, snapshot: Any, full: Any, batch: Any) -> Any:
        direction = lib.added(grad(weights, *batch), grad(snapshot, *batch), -1)
        return lib.added(weights, lib.added(direction, full, 1), -RATE)

    def epoch(weights: Any, batches: list[Any]) -> Any:
        snapshot, full = [w * 1 for w in weights], [w * 0 for w in weights]
        for batch in batches:
            full = gathered(full, weights, batch, 1 / len(batches))
        for batch in batches:
            weights = stepped(weights, snapshot, full, batch)
        return weights

    return epoch


def _constant_sgd(lib: _Framework, loss: Any, start: list[Array]) -> Any:
    row_grads, variances, steps = lib.row_grads(loss), [w * 0 for w in start], 0

    @lib.jit
    def stepped(state: Any, x: Array, y: Array, share: float, gain: float) -> Any:
        moves, updated = [], []
        for g, old in zip(row_grads(state[0], x[:, None], y[:, None]), state[1], strict=True):
            mean = g.mean(0)
            updated.append(old + (((g - mean) ** 2).sum(0) / (len(x) - 1) - old) * share)
            moves.append(mean / updated[-1])
        return lib.added(state[0], moves, -gain), updated

    def epoch(weights: Any, batches: list[Any]) -> Any:
        nonlocal variances, steps
        for x, y in batches:
            steps += 1
            gain = 2 * len(x) / _EXAMPLES * min(1, steps * (len(x) - 1) / 32) ** 2
            weights, variances = stepped((weights, variances), x, y, 2 / (steps + 1), gain)
        return weights

    return epoch


def _our_svrg(optimizer: Any, model: Any, x: Any, y: Any, steps: int) -> None:
    def epoch() -> None:
        for _ in range(steps):
            optimizer.step(lambda: model.loss(y, model(x)), weights)

    weights = model.trainable_weights
    with optimizer.snapshotting():
        epoch()
    epoch()


def _our_constant_sgd(optimizer: Any, model: Any, x: Any, y: Any, steps: int) -> None:
    weights, of_rows = model.trainable_weights, type(model.loss)(reduction="none")
    for _ in range(steps):
        optimizer.step(lambda: of_rows(y, model(x)), weights)


class _Reader(NamedTuple):
    make: Callable[[Any], Any]
    ours: Callable[..., None]
    theirs: Callable[..., Any]
    sizes: Sizes | None = None
    resamples: bool = False


READERS = {
    "SVRG": _Reader(lambda optim: optim.SVRG(RATE), _our_svrg, _svrg),
    "ConstantSGD": _Reader(
        lambda optim: optim.ConstantSGD(_EXAMPLES, diagonal=True),
        _our_constant_sgd,
        _constant_sgd,
        ((20, 24), (56, 104)),  # it holds a gradient for each row
        resamples=True,
    ),
}


class ReaderTrial(Trial):
    """The layer's equations for PyTorch must serve JAX too, and the loss is the squared error."""

    def __init__(self, layer: LayerCase, loss: LossCase, reader: _Reader) -> None:
        case = OptimizerCase(reader.make, reader.theirs, reader.theirs, not reader.resamples)
        super().__init__("optimizer", layer._replace(sizes=reader.sizes or layer.sizes), loss, case)
        self.reader, self.interfaces = reader, ["loop", "fit"]

    def nnkit(self, row: Row, problem: Problem) -> Task:
        return self._task(row, problem, _nnkit_runner)

    def jax(self, row: Row, problem: Problem) -> Task:
        return self._task(row, problem, _jax_runner)

    def torch(self, row: Row, problem: Problem, compiled: bool) -> Task | None:
        return None if compiled else self._task(row, problem, _torch_runner)


def _runner(predict: Any, loop: Any, fit: Any) -> Runner:
    return Runner(NotImplemented, NotImplemented, NotImplemented, predict, loop, fit)


def _nnkit_runner(trial: ReaderTrial, size: Shape, problem: Problem) -> Runner:
    model, optimizer = trial.built(size, problem.inputs), trial.reader.make(optim)
    model.compile(optimizer, trial.loss.make(OURS))
    x, y = map(nk.Tensor, (*problem.inputs, problem.target))
    options = {"batch_size": size[0], "verbose": 0}
    return _runner(
        lambda inputs: model.predict(*inputs, **options),
        lambda steps: trial.reader.ours(optimizer, model, x, y, steps),
        lambda inputs, ys: model.fit(*inputs, ys, shuffle=trial.reader.resamples, **options),
    )


def _peer_runner(lib: _Framework, trial: ReaderTrial, size: Shape, problem: Problem) -> Runner:
    def model(weights: list[Array], x: Array) -> Array:
        return trial.layer.torch(lib.peer, x, *weights)

    weights = [lib.array(w.copy()) for w in problem.weights]
    epoch = trial.reader.theirs(lib, lambda ws, x, y: ((model(ws, x) - y) ** 2).mean(), weights)
    batch = [*map(lib.array, (*problem.inputs, problem.target))]

    def train(batches: list[Any]) -> None:
        nonlocal weights
        lib.wait(weights := epoch(weights, batches))

    def fit(inputs: list[np.ndarray], targets: np.ndarray) -> None:
        train([[*map(lib.fed, batch)] for batch in slices([*inputs, targets], size[0])])

    return _runner(
        lambda inputs: np.asarray(model(weights, lib.array(inputs[0]))),
        lambda steps: train([batch] * steps),
        fit,
    )


def _jax_runner(*arguments: Any) -> Runner:
    return _peer_runner(_jax(), *arguments)


def _torch_runner(*arguments: Any) -> Runner:
    return _peer_runner(_torch(), *arguments)
