"""A trial in eager PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ...contenders import with_torch
from ...contenders.namespace import Array
from ...rows import Shape
from ..workload import Problem
from .cases import Peer
from .trial import Runner, Trial, slices

_PEERS = [Peer(torch, torch.nn.functional, with_torch.EAGER, flag) for flag in (False, True)]


class _Module(torch.nn.Module):
    def __init__(self, equations: Any, arrays: list[Array]) -> None:
        super().__init__()
        self.equations, self.arrays = equations, arrays

    def forward(self, *inputs: Array, training: bool = False) -> Array:
        return self.equations(_PEERS[training], *inputs, *self.arrays)


def _tensors(arrays: list[np.ndarray]) -> list[Array]:
    return [torch.from_numpy(x) for x in arrays]


def runner(trial: Trial, size: Shape, problem: Problem) -> Runner:
    """See `Runner`."""
    ours = trial.built(size, problem.inputs).weights
    arrays = [
        torch.from_numpy(np.array(array)).requires_grad_(weight.trainable)
        for array, weight in zip(trial.layer.torch_layout(problem.weights), ours, strict=True)
    ]
    layer, loss = _Module(trial.layer.torch, arrays), _Module(trial.loss.torch, [])
    weights, gain = [x for x in arrays if x.requires_grad], None
    if not weights:
        gain = torch.ones(problem.inputs[0].shape[-1], requires_grad=True)
        weights = [gain]
    optimizer = trial.optimizer.torch(torch.optim, weights)
    *xs, y = _tensors([*problem.inputs, problem.target])

    def model(first: Array, *others: Array, training: bool = False) -> Array:
        return layer(first if gain is None else first * gain, *others, training=training)

    def step(*batch: Array) -> None:
        optimizer.zero_grad()
        y_pred, penalty = model(*batch[:-1], training=True), trial.layer.penalty
        value = loss(batch[-1], y_pred)
        (value + penalty(y_pred) if penalty else value).backward()
        optimizer.step()

    def output() -> Array:
        with torch.no_grad():
            return layer(*xs)

    def predict(inputs: list[np.ndarray]) -> np.ndarray:
        with torch.no_grad():
            return torch.cat([model(*_tensors(batch)) for batch in slices(inputs, size[0])]).numpy()

    def loop(steps: int) -> None:
        for _ in range(steps):
            step(*xs, y)

    def fit(inputs: list[np.ndarray], targets: np.ndarray) -> None:
        for batch in slices([*inputs, targets], size[0]):
            step(*_tensors(batch))

    y_pred = None
    if trial.subject == "loss":
        y_pred = trial.layer.torch(_PEERS[True], *xs, *[x.detach() for x in arrays])
    if trial.subject == "optimizer":
        loss(y, model(*xs, training=True)).backward()
    return Runner(output, lambda: loss(y, y_pred), optimizer.step, predict, loop, fit)
