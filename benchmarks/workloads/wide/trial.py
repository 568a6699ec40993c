"""A model, a loss and an optimizer, of which one is under test, through each interface.

call     the layer's output or the loss's value without gradients; or the optimizer's update
predict  numpy batches in, one numpy array out
loop     a hand-written training step, on batches that are tensors already
fit      training on numpy arrays; for the peers, that same step in a loop over their slices

A layer without trainable weights trains a gain on its input, so that its gradient is needed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import nnkit as nk
from nnkit import attention, layers, losses, optim, recurrent

from ...contenders import Task, as_arrays
from ...rows import Row, Shape
from ..workload import Draws, Problem, Workload
from .cases import LayerCase, Library, LossCase, OptimizerCase

OURS = Library(nk, layers, recurrent, attention, losses)
INTERFACES = ("call", "predict", "loop", "fit")
_BATCHES = 40, 4  # in one `fit` or `predict`, at the small and the large size


class Runner(NamedTuple):
    """One contender's way to do each thing. Training changes what `predict` gives."""

    layer: Callable[[], Any]
    loss: Callable[[], Any]
    optimizer: Callable[[], Any]
    predict: Callable[[list[np.ndarray]], Any]
    loop: Callable[[int], Any]
    """Takes that many steps."""
    fit: Callable[[list[np.ndarray], np.ndarray], Any]


class Gain(layers.Layer):
    """Scales each feature."""

    def build(self, input_shape: Any) -> None:
        self.gain = self.add_weight(input_shape[-1:], "ones")

    def call(self, inputs: nk.Tensor) -> nk.Tensor:
        return inputs * self.gain


class Trial(Workload):
    """`subject` is "layer", "loss" or "optimizer". A row's variant names the interface."""

    def __init__(
        self, subject: str, layer: LayerCase, loss: LossCase, optimizer: OptimizerCase
    ) -> None:
        self.subject, self.layer, self.loss, self.optimizer = subject, layer, loss, optimizer
        self.sizes = layer.sizes
        self.interfaces = [x for x in INTERFACES if subject == "layer" or x != "predict"]

    def steps(self, row: Row) -> int:
        return 1 if row.variant == "call" else _BATCHES[self.sizes.index(row.size)]

    def allowed_error(self, row: Row) -> float:
        """Training is compared by the small change that it makes to the output."""
        trains = row.variant in ("loop", "fit") or self.subject == "optimizer"
        return 2e-2 if trains else 1e-3

    def problem(self, size: Shape) -> Problem:
        return _problem(self, size)

    def built(self, size: Shape, inputs: list[np.ndarray]) -> Any:
        """nnkit's layer, with the same weights in every process."""
        nk.seed(0)
        layer = self.layer.make(OURS, size)
        with nk.eager():
            self.layer.call(layer, *[x[:1] for x in inputs])
        return layer

    def nnkit(self, row: Row, problem: Problem) -> Task:
        return self._task(row, problem, _nnkit_runner)

    def jax(self, row: Row, problem: Problem) -> Task:
        from .in_jax import runner

        return self._task(row, problem, runner)

    def torch(self, row: Row, problem: Problem, compiled: bool) -> Task | None:
        from .in_torch import runner

        return None if compiled else self._task(row, problem, runner)

    def _task(self, row: Row, problem: Problem, make: Callable[..., Runner]) -> Task:
        runner, steps = _runner(make, self, row.size), self.steps(row)
        *xs, y = (np.concatenate([x] * steps) for x in (*problem.inputs, problem.target))
        if row.variant == "predict":
            return Task(lambda: runner.predict(xs), lambda found: [found])
        if row.variant == "call" and self.subject != "optimizer":
            return Task(getattr(runner, self.subject), lambda found: as_arrays([found]))

        def run() -> Any:
            if row.variant == "fit":
                return runner.fit(xs, y)
            return runner.optimizer() if row.variant == "call" else runner.loop(steps)

        def change(_: Any) -> list[np.ndarray]:
            before = runner.predict(problem.inputs)
            run()
            differs = self.layer.draws or (row.variant == "fit" and not self.optimizer.fits_alike)
            return [] if differs else [runner.predict(problem.inputs) - before]

        return Task(run, change)


@functools.lru_cache(1)  # the interfaces share it, and so what it has compiled
def _runner(make: Callable[..., Runner], trial: Trial, size: Shape) -> Runner:
    return make(trial, size, _problem(trial, size))


@functools.lru_cache(1)
def _problem(trial: Trial, size: Shape) -> Problem:
    draws = Draws()
    inputs = trial.layer.inputs(size, draws)
    layer = trial.built(size, inputs)
    output = trial.layer.call(layer, *[x[:1] for x in inputs])
    target = trial.loss.target((size[0], *output.shape[1:]), draws)
    return Problem(inputs, layer.get_weights(), target)


def _nnkit_runner(trial: Trial, size: Shape, problem: Problem) -> Runner:
    case, layer = trial.layer, trial.built(size, problem.inputs)
    gain = [] if layer.trainable_weights else [Gain()]
    entries = [nk.Input(x.shape[1:], dtype=x.dtype) for x in problem.inputs]
    if len(entries) == 1 and case.call is LayerCase._field_defaults["call"]:
        model: Any = nk.Sequential([*entries, *gain, layer])
    else:
        first = gain[0](entries[0]) if gain else entries[0]
        model = nk.Model(entries, case.call(layer, first, *entries[1:]))
    loss, optimizer = trial.loss.make(OURS), trial.optimizer.make(optim)
    model.compile(optimizer, loss)
    *xs, y = map(nk.Tensor, (*problem.inputs, problem.target))
    weights = model.trainable_weights

    def given(inputs: list[Any]) -> Any:
        return inputs if len(inputs) > 1 else inputs[0]

    def gradients() -> list[nk.Tensor]:
        value = loss(y, model(given(xs), training=True))
        value = sum(model.losses, value) if case.penalty else value
        return nk.grad(value, weights, allow_unused=True)

    def loop(steps: int) -> None:
        for _ in range(steps):
            optimizer.apply(gradients(), weights)

    def output() -> nk.Tensor:
        with nk.no_grad():
            return case.call(layer, *xs)

    y_pred = output()
    y_pred.squashed = None  # the peers are not given the logits either
    fixed = gradients() if trial.subject == "optimizer" else []
    return Runner(
        output,
        lambda: loss(y, y_pred),
        lambda: optimizer.apply(fixed, weights),
        lambda inputs: model.predict(given(inputs), batch_size=size[0], verbose=0),
        loop,
        lambda inputs, targets: model.fit(
            given(inputs), targets, batch_size=size[0], shuffle=False, verbose=0
        ),
    )


def slices(arrays: list[np.ndarray], rows: int) -> list[list[np.ndarray]]:
    """The batches of `arrays`, as views."""
    return [[x[at : at + rows] for x in arrays] for at in range(0, len(arrays[0]), rows)]
