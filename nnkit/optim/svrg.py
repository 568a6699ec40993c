"""Stochastic variance-reduced gradient."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .. import tensor as ops
from ..layers.calling import context
from ..tensor.core import Tensor, wrap
from ..tensor.modes import modes, switched
from ..tensor.random import SeedGenerator
from . import accumulating, combining, counting
from .changes import Changes
from .counting import Term
from .gradients import Gradients, checked, norms, require_some
from .optimizer import LearningRate
from .rehearsing import rehearsal, streams_of, undone
from .sgd import LossReading
from .slots import Slots

_SNAPSHOT, _FULL = "snapshot", "full_gradient"


@dataclass
class _Pass:
    """The gradient of the batches so far, as sums and counts."""

    sums: dict[Tensor, Slots] = field(default_factory=dict)
    counts: dict[str, float] = field(default_factory=dict)
    weights: dict[Tensor, None] = field(default_factory=dict)


class SVRG(LossReading):
    """SVRG (Johnson and Zhang 2013). For the shared options see `Optimizer`.

    A snapshot keeps the weights s and the gradient G(s) of all the data. A step evaluates one batch
    at w and at s, with the same random draws:

        w = w - rate (g(w) - g(s) + G(s))

    The noise vanishes at the optimum, so a constant rate converges. `fit` takes a snapshot before
    each epoch. In a loop of your own, call `take_snapshot` or `snapshotting` as often, and `step`.
    """

    not_saved = ("_pass", "_streams")
    _not_read_by_rule = LossReading._not_read_by_rule.union(not_saved)

    def __init__(self, learning_rate: LearningRate = 0.01, **options: Any) -> None:
        super().__init__(learning_rate, **options)
        self._pass: _Pass | None = None
        self._streams: list[SeedGenerator] | None = None

    @property
    def has_snapshot(self) -> bool:
        """Whether `step` can be called."""
        return any(_SNAPSHOT in slots.named for slots in self.slots.values())

    def take_snapshot(self, loss_fn: Callable[[], Tensor], weights: Iterable[Tensor]) -> None:
        """Keep the weights and the gradient of `loss_fn()`, the mean loss of all the data."""
        with self.snapshotting():
            self.step(loss_fn, weights)

    @contextmanager
    def snapshotting(self) -> Iterator[None]:
        """Context for a snapshot in batches: `step` only adds its batch to the full gradient.

        Give `step` a `count` where batches differ in size. Moving statistics stay as they were.
        """
        self.restore_raw_weights()
        self._pass = gathered = _Pass()
        try:
            with undone():
                yield
        finally:
            self._pass = self._streams = None
        if not gathered.weights:
            raise ValueError(f"{self.name}: expected a call of step for each batch, got none")
        changes = Changes(self.name)
        full = accumulating.take_means(changes, gathered.sums, [], gathered.counts)
        for weight in gathered.weights:
            self.slots.setdefault(weight, Slots())
        for weight, slots in self.slots.items():
            named = {name: x for name, x in slots.named.items() if name not in (_SNAPSHOT, _FULL)}
            if weight in gathered.weights:
                named[_SNAPSHOT] = wrap(weight.data)
            if weight in full:
                named[_FULL] = wrap(full[weight].data)
            changes.call(setattr, slots, "named", named)
        changes.commit()

    def _step_from_loss(
        self, loss_fn: Callable[[], Any], weights: Iterable[Tensor], count: Any
    ) -> Tensor:
        if self._pass is not None:
            return self._gather(self._pass, loss_fn, weights, count)
        weights = list(weights)
        kept = {w: self.slots[w].named for w in weights if w in self.slots}
        kept = {weight: named for weight, named in kept.items() if _SNAPSHOT in named}
        if not kept:
            raise ValueError(
                f"{self.name}: these weights have no snapshot. Train with fit, or call "
                "take_snapshot(full_loss_fn, weights) first."
            )
        if self._streams is None:
            self._streams = streams_of(loss_fn)
        with rehearsal(self._streams, context.stepping), _holding(kept):
            _, _, before = self._evaluated(loss_fn, list(kept), count)
        loss, items, gradients = self._evaluated(loss_fn, weights, count)
        for weight, named in kept.items():
            if weight in before:
                gradients[weight] = gradients.get(weight, 0.0) - before[weight]
            if _FULL in named and weight.requires_grad:
                gradients[weight] = gradients.get(weight, 0.0) + named[_FULL]
        self._learn(Changes(self.name), [Term("", gradients, items)], weights)
        return loss

    def _evaluated(
        self, loss_fn: Callable[[], Tensor], weights: list[Tensor], count: Any
    ) -> tuple[Tensor, float, Gradients]:
        loss, means = counting.evaluated(self.name, loss_fn, count)
        grads = ops.grad(loss, weights, allow_unused=True)
        return loss.detach(), float(means[""][1]), checked(self.name, grads, weights)

    def _gather(
        self, so_far: _Pass, loss_fn: Callable[[], Tensor], weights: Iterable[Tensor], count: Any
    ) -> Tensor:
        loss, means = counting.evaluated(self.name, loss_fn, count)
        weights, changes = list(weights), Changes(self.name)
        terms = counting.differentiated(self.name, means, weights)
        if modes.share is not None:
            terms = combining.combined(modes.share, terms, weights)
        require_some(self.name, any(term.gradients for term in terms), weights)
        with switched("share", None):
            for term in terms:
                norms(term.gradients, weights)  # which refuses NaN inside `fit`
        accumulating.add(changes, so_far.sums, terms)
        changes.call(setattr, so_far, "counts", accumulating.new_counts(so_far.counts, terms))
        changes.call(operator.ior, so_far.weights, dict.fromkeys(weights))
        changes.commit()
        return loss.detach()


@contextmanager
def _holding(kept: dict[Tensor, dict[str, Tensor]]) -> Iterator[None]:
    """Context: the weights have the snapshot's values."""
    there, back = Changes("SVRG"), Changes("SVRG")
    for weight, named in kept.items():
        there.call(setattr, weight, "data", named[_SNAPSHOT].data)
        back.call(setattr, weight, "data", weight.data)
    try:
        there.commit()
        yield
    finally:
        back.commit()
