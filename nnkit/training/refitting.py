"""Moving statistics that fit the weights as they are now, such as averaged ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import tensor as ops
from ..attention.batch_norm import BatchNormTransform
from ..layers.batch_normalization import BatchNormalization
from ..layers.calling import context
from ..layers.running_standardization import RunningStandardization
from ..layers.weight import Weight
from ..optim import Optimizer, averaging, counting
from ..optim.rehearsing import rehearsal, streams_of
from ..tensor import nest
from ..tensor.core import Tensor
from .feeding import Batch
from .feeding.sources import on_device
from .interrupts import uninterrupted
from .logs import step_argument
from .stateful import at_batch, states_aside
from .steps import Steps

if TYPE_CHECKING:
    from .fitting import Fitting


def layers_with_statistics(model: Fitting) -> list[Any]:
    """The unfrozen ones that have a `momentum` and a weight named "moving_..."."""
    return [
        layer
        for layer in model.flatten_layers()
        if layer.trainable
        and isinstance(getattr(layer, "momentum", None), float)
        and any("/moving_" in weight.name for weight in layer._own_fixed_weights)
    ]


def statistics(model: Fitting) -> list[Weight]:
    """The weights that `refit` may change."""
    return [
        weight for layer in layers_with_statistics(model) for weight in layer._own_fixed_weights
    ]


def keep_frozen_statistics(model: Fitting, optimizer: Optimizer) -> None:
    """Before training goes on from the raw weights: a layer frozen meanwhile keeps what it has."""
    frozen = [
        x
        for layer in model.flatten_layers()
        if not layer.trainable
        for x in layer._own_fixed_weights
    ]
    averaging.leave_as_they_are(optimizer.slots, frozen)


def refit_to_averages(model: Fitting, optimizer: Optimizer, batches: Iterable[Batch]) -> None:
    """`refit` while `optimizer` holds averages. Its raw weights will bring the old values back."""
    optimizer._set_aside(statistics(model))
    refit(model, batches)
    averaging.note_refitted(optimizer.slots, statistics(model))


def refit(model: Fitting, batches: Iterable[Batch]) -> None:
    """Give those layers the statistics of `batches` in training mode, and change nothing else."""
    layers = layers_with_statistics(model)
    pools = {
        x: pooling for x in layers for kind, pooling in _POOLING.items() if isinstance(x, kind)
    }
    with states_aside(model), rehearsal(streams_of(model), model), ExitStack() as leaving:
        for layer in layers:
            leaving.callback(setattr, layer, "momentum", layer.momentum)
        for layer, pooling in pools.items():
            leaving.enter_context(pooling(layer))
        rows = 0
        for batch in batches:
            earlier, rows = rows, rows + len(nest.leaves(batch[0])[0])
            for layer in layers:  # the others make a running mean of their batches' statistics
                layer.momentum = 0.0 if layer in pools else earlier / (rows or 1)
            with at_batch(model, batch):
                _run(model, batch)
        found: dict[Weight, Any] = {w: w.data for layer in layers for w in layer._own_fixed_weights}
    with uninterrupted():
        for weight, values in found.items():
            weight.assign(values)


def _run(model: Fitting, batch: Batch) -> None:
    """Only a step of its own knows how to call the model."""
    if type(model).train_step is Steps.train_step:
        with ops.no_grad():
            model(on_device(batch[0], model._placed_on), training=True)
    else:
        with counting.idling():
            model.train_step(step_argument(batch))


class _Pool:
    """The mean and variance of all items, from those of their batches."""

    def __init__(self, mean: Weight, variance: Weight) -> None:
        self._weights = mean, variance
        self.count: Any = 0.0
        self._mean: Any = 0.0
        self._variance: Any = 0.0

    def add(self, count: Any) -> None:
        """Take in what the weights hold, as of `count` items, and give them the whole's values.

        `count` is a number, or has one for each row of the weights.
        """
        mean, variance = (ops.cast(weight, np.float64).detach() for weight in self._weights)
        count = ops.convert_to_tensor(count, np.float64).to(mean.device)
        self.count = self.count + count
        share, shift = count / ops.where(self.count > 0, self.count, 1), mean - self._mean
        self._mean = self._mean + shift * share
        earlier = self._variance + ops.square(shift) * share
        self._variance = earlier * (1 - share) + variance * share
        for weight, pooled in zip(self._weights, (self._mean, self._variance), strict=True):
            weight.assign(ops.where(self.count > 0, ops.cast(pooled, weight.dtype), weight))


def _pooling_calls(layer: Any) -> AbstractContextManager[None]:
    call, pool = layer.call, _Pool(layer.moving_mean, layer.moving_variance)

    def pooled(inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        outputs = call(inputs, *args, **kwargs)
        real = 1.0 if inputs.mask is None or not inputs.size else inputs.mask.numpy().mean()
        if context.training and inputs.size and real:
            pool.add(inputs.size * float(real))
            if isinstance(layer, RunningStandardization):  # whose output uses the moving ones
                return call(inputs, **(kwargs | {"training": False}))
        return outputs

    return _replaced(layer, "call", pooled)


def _pooling_steps(layer: BatchNormTransform) -> AbstractContextManager[None]:
    """Each step has its own count, and those that no batch reaches are no longer used."""
    move, pool = layer._move, _Pool(*layer.moving)

    def pooled(n: Tensor, counts: Tensor, *used: Tensor) -> None:
        move(n, counts, *used)
        if counts.any():
            rows = ops.where(counts, ops.one_hot(n, layer.steps, dtype=np.float64), 0)
            pool.add(ops.sum(rows, 0)[:, None])
            layer.reached.assign(
                ops.max(ops.arange(layer.steps, device=n.device)[pool.count[:, 0] > 0])
            )

    return _replaced(layer, "_move", pooled)


@contextmanager
def _replaced(layer: Any, method: str, function: Callable[..., Any]) -> Iterator[None]:
    vars(layer)[method] = function
    try:
        yield
    finally:
        del vars(layer)[method]


_POOLING: dict[type, Callable[[Any], AbstractContextManager[None]]] = {
    BatchNormalization: _pooling_calls,
    RunningStandardization: _pooling_calls,
    BatchNormTransform: _pooling_steps,
}
"""Contexts in which a layer at momentum 0, which leaves each batch's statistics, pools them."""
