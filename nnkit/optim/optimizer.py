"""`Optimizer`: everything but the rule for one weight."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NoReturn, TypeAlias

import numpy as np

from .. import tensor as ops
from ..layers.arguments import (
    checked_count,
    checked_number,
    checked_positive,
    checked_rate,
    refuse_options,
)
from ..layers.config import Configurable, is_built_in
from ..tensor import tables
from ..tensor.core import Tensor, TensorLike, wrap
from ..tensor.devices import Array, may_use_gpu
from ..tensor.modes import modes, switched
from . import accumulating, averaging, combining, counting, updating
from .changes import Changes
from .counting import Term
from .gradients import Gradients, checked, norms, require_some
from .guard import check_finite, settle
from .slots import Slots

LearningRate: TypeAlias = float | Callable[[int], float]


class Optimizer(Configurable):
    """Base class. A subclass gives `slot_count` and writes `update` for one weight.

    Parameters
    ----------
    learning_rate : float, or a schedule: a function of the number of batches so far
    weight_decay : float, optional
        Before each update, w = w - learning_rate weight_decay w.
    clipnorm : float, optional
        Scale each gradient down to at most this norm.
    global_clipnorm : float, optional
        Scale all gradients down together, to at most this joint norm.
    clipvalue : float, optional
        Limit each element of a gradient to ±clipvalue. At most one kind of clipping may be set.
    use_ema, ema_momentum : after each update, average = average + (1 - ema_momentum) (w - average).
        `fit` validates with the averages and leaves them in the model.
    ema_overwrite_frequency : int, optional
        After every so many updates, training itself goes on from the averages.
    gradient_accumulation_steps : int, optional
        Update once in so many batches, by the gradient that they would have as one batch.
    log_gradient_norm : keep `gradient_norm`, which `fit` then logs

    Attributes
    ----------
    iterations : the number of updates made
    slots : for each weight seen so far, the list of its state tensors
    gradient_norm : the joint norm of the latest update's gradients, before clipping
    accumulated_batches, accumulated_items : since the latest update; items by the loss's terms
    holds_averages : whether the weights have their averages in place of their raw values
    """

    slot_count = 0
    _needs_the_loss: ClassVar[bool] = False  # so that only `step` can serve it
    _needs_each_example: ClassVar[bool] = False  # whether that loss is one for each
    _not_read_by_rule: ClassVar[frozenset[str]] = frozenset(
        {
            "_arguments",
            "_rate_or_schedule",
            "name",
            "iterations",
            "slots",
            "gradient_norm",
            "holds_averages",
        }
        | {"accumulated_batches", "accumulated_items", "undecayed_names", "undecayed_weights"}
    )

    def __init__(
        self,
        learning_rate: LearningRate,
        *,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        gradient_accumulation_steps: int | None = None,
        log_gradient_norm: bool = False,
        name: str | None = None,
        **unsupported: Any,
    ) -> None:
        refuse_options(type(self).__name__, unsupported)
        self.name = name or type(self).__name__
        limits = {"clipnorm": clipnorm, "clipvalue": clipvalue, "global_clipnorm": global_clipnorm}
        chosen = {key: limit for key, limit in limits.items() if limit is not None}
        if len(chosen) > 1:
            raise ValueError(f"{self.name}: expected at most one kind of clipping, got {chosen}")
        limits |= {key: self._positive(key, limit) for key, limit in chosen.items()}
        self.clipnorm, self.clipvalue, self.global_clipnorm = limits.values()
        self.weight_decay = weight_decay and self._in_range("weight_decay", weight_decay)
        self.undecayed_names: list[str] = []
        self.undecayed_weights: list[Tensor] = []
        self.use_ema = bool(use_ema)
        self.ema_momentum = checked_number(self, "ema_momentum", ema_momentum, 0, 1)
        self.ema_overwrite_frequency = self._checked_count(
            "ema_overwrite_frequency", ema_overwrite_frequency
        )
        if not use_ema and (ema_overwrite_frequency or ema_momentum != 0.99):
            raise ValueError(
                f"{self.name}: ema_momentum and ema_overwrite_frequency need use_ema=True"
            )
        steps = self._checked_count("gradient_accumulation_steps", gradient_accumulation_steps)
        self.gradient_accumulation_steps = None if steps == 1 else steps
        self.log_gradient_norm = bool(log_gradient_norm)
        self.learning_rate = learning_rate
        self.iterations = self.accumulated_batches = 0
        self.accumulated_items: dict[str, float] = {}
        self.gradient_norm: float | None = None
        self.holds_averages = False
        self.slots: dict[Tensor, Slots] = {}

    def _in_range(self, name: str, value: Any, below: float = math.inf) -> float:
        return checked_rate(self.name, name, _plain(value), below)

    def _positive(self, name: str, value: Any) -> float:
        """Infinity passes, as a limit that nothing reaches."""
        number = _plain(value)
        return number if number == math.inf else checked_positive(self.name, name, number)

    def _checked_count(self, name: str, value: int | None) -> int | None:
        return None if value is None else checked_count(self, name, value)

    @property
    def learning_rate(self) -> Any:
        """The rate of the next step. It can be set to a number or a schedule."""
        if not callable(self._rate_or_schedule):
            return self._rate_or_schedule
        updated = self.iterations * (self.gradient_accumulation_steps or 1)
        return self._in_range(
            "the scheduled rate", self._rate_or_schedule(updated + self.accumulated_batches)
        )

    @learning_rate.setter
    def learning_rate(self, rate: LearningRate) -> None:
        scheduled = callable(rate) and not isinstance(rate, type)
        self._rate_or_schedule: Any = rate if scheduled else self._in_range("learning_rate", rate)

    def _refuse_lr(self, *value: Any) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} has no lr; it is called learning_rate")

    lr = property(_refuse_lr, _refuse_lr, doc="Raises, since setting it would have no effect.")

    def exclude_from_weight_decay(
        self, var_list: Iterable[Tensor] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spare these weights, and those whose name matches one of these regular expressions.

        An expression is sought in the last part of a name, such as "bias". One with a slash is
        sought in the whole name, such as "dense/bias". Each call replaces the one before.
        """
        weights, names = [] if var_list is None else var_list, var_names or []
        if isinstance(weights, Tensor) or isinstance(names, str):
            raise TypeError(f"{self.name}: expected var_list and var_names as lists")
        weights, names = list(weights), [re.compile(name).pattern for name in names]
        if not all(isinstance(weight, Tensor) for weight in weights):
            raise TypeError(f"{self.name}: expected weights in var_list, got {weights!r}")
        self.undecayed_weights, self.undecayed_names = weights, names

    def update(
        self, weight: Tensor, gradient: Tensor, slots: Sequence[Tensor], rate: Tensor, step: Tensor
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """The next weight and slots, as a pure function in tensor ops. It is compiled.

        There are `slot_count` slots, which come from `initial_slots`. `rate` and `step`, which
        counts from 1, are floats of rank 0.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def initial_slots(self, weight: Tensor) -> list[Tensor]:
        """`slot_count` tensors of the weight's shape and dtype; zeros by default."""
        return [
            ops.zeros(weight.shape, weight.dtype, weight.device) for _ in range(self.slot_count)
        ]

    def step(
        self,
        loss_fn: Callable[[], Tensor],
        weights: Iterable[Tensor],
        *,
        count: float | None = None,
    ) -> Tensor:
        """Take one step down the gradient of `loss_fn()`. Returns the loss before the step.

        `count` is as for `apply`. A loss from `model.compute_loss` brings its own.
        """
        if may_use_gpu():
            self._follow_weights()
        if not self.holds_averages or counting.batch.idle:
            return self._step_from_loss(loss_fn, weights, count)
        with self._going_on_from_raw():
            return self._step_from_loss(loss_fn, weights, count)

    def _step_from_loss(
        self, loss_fn: Callable[[], Any], weights: Iterable[Tensor], count: Any
    ) -> Tensor:
        """`weights` is read after the loss, whose first evaluation may make them."""
        if not self.gradient_accumulation_steps:
            loss, weights = loss_fn(), list(weights)
            check_finite("the loss", loss)
            counted = {} if count is None else {"count": count}  # an override may not take it
            self.apply(ops.grad(loss, weights, allow_unused=True), weights, **counted)
            return loss.detach()
        loss, means = counting.evaluated(self.name, loss_fn, count)
        weights = list(weights)
        terms = counting.differentiated(self.name, means, weights)
        loss = loss.detach()
        del means  # what is left of the graph refers to the weights, which would have to be copied
        self._learn(Changes(self.name), terms, weights)
        return loss

    def apply_gradients(self, grads_and_weights: Iterable[tuple[TensorLike, Tensor]]) -> None:
        """`apply`, for (gradient, weight) pairs."""
        pairs = list(grads_and_weights)
        self.apply([gradient for gradient, _ in pairs], [weight for _, weight in pairs])

    def apply(
        self, grads: Iterable[TensorLike], weights: Iterable[Tensor], *, count: float | None = None
    ) -> None:
        """Update each weight by its gradient, then apply its constraint.

        A weight whose gradient is None is left alone. Either all weights change or, after an error
        or Ctrl-C, none.

        `count` is the number of items that the loss is the mean of, by which accumulation weights
        this batch. In a model's `train_step` it is known; elsewhere batches count alike without it.
        """
        if self._needs_the_loss:
            raise TypeError(
                f"{self.name} cannot learn from a gradient alone; call step(loss_fn, weights)"
            )
        if may_use_gpu():
            self._follow_weights()
        weights = list(weights)
        gradients = checked(self.name, list(grads), weights)
        terms = [Term("", gradients, counting.counted(self.name, count))]
        if not self.holds_averages or counting.batch.idle:
            return self._learn(Changes(self.name), terms, weights)
        with self._going_on_from_raw():
            return self._learn(Changes(self.name), terms, weights)

    def _follow_weights(self) -> None:
        """Move the state of each weight to where that weight now is."""
        for weight, slots in self.slots.items():
            slots.move_to(weight.device)

    def _learn(self, changes: Changes, terms: list[Term], weights: list[Tensor]) -> None:
        """Take in one batch, together with any `changes` so far."""
        if counting.batch.idle:
            return
        if modes.share is not None:
            terms = combining.combined(modes.share, terms, weights)
            with switched("share", None):  # from here on all ranks compute the same
                return self._learn(changes, terms, weights)
        gradients = terms[0].gradients
        require_some(self.name, gradients or any(term.gradients for term in terms), weights)
        recording, modes.recording = modes.recording, False
        try:
            if self.gradient_accumulation_steps or self.accumulated_batches:
                gradients = self._accumulate(changes, terms, weights)
            if gradients:
                updating.prepare(self, changes, gradients, weights)
        finally:
            modes.recording = recording
        changes.commit()

    def _accumulate(self, changes: Changes, terms: list[Term], weights: list[Tensor]) -> Gradients:
        """The gradients to update by, or none until enough batches have come."""
        terms = [Term(name, gradients, float(items)) for name, gradients, items in terms]
        batches, gradients = self.accumulated_batches + 1, {}
        counts = accumulating.new_counts(self.accumulated_items, terms)
        if batches >= (self.gradient_accumulation_steps or 1):
            gradients = accumulating.take_means(changes, self.slots, terms, counts)
            batches, counts = 0, {}
        else:
            for term in terms if modes.refusing_non_finite else ():
                norms(term.gradients, weights)
            accumulating.add(changes, self.slots, terms)
        if gradients and modes.checks is not None:  # the sums are about to go
            norms(gradients, weights)
        changes.call(
            vars(self).update, {"accumulated_batches": batches, "accumulated_items": counts}
        )
        return gradients

    def _rows_to_update(
        self, weight: Tensor, gradient: Tensor, decay: float
    ) -> tuple[Array, Array] | None:
        """The only rows that will change, and their gradients, if they are known to be few."""
        if type(gradient) is Tensor or decay or not self._is_still_at_zero():
            return None
        part = tables.rows_of(gradient)
        return part[:2] if part is not None and is_built_in(self.update) else None

    def _is_still_at_zero(self) -> bool:
        """Whether this class's own rule leaves weight and slots alone where the gradient is 0."""
        return False

    def finalize_variable_values(self, var_list: Iterable[Tensor]) -> None:
        """With `use_ema`, give these weights their averages, as `fit` does when it ends.

        Their raw values are kept, for `restore_raw_weights` and the next step.
        """
        self._follow_weights()
        changes = Changes(self.name)
        if self.use_ema and averaging.put_in(changes, self.slots, var_list):
            changes.call(setattr, self, "holds_averages", True)
        changes.commit()

    def restore_raw_weights(self) -> None:
        """Undo `finalize_variable_values`.

        If an averaged weight has been set or frozen since, all weights stay as they are instead,
        and the averages start again from there.
        """
        if self.holds_averages:
            self._follow_weights()
            changes = Changes(self.name)
            averaging.take_out(changes, self.slots)
            changes.call(setattr, self, "holds_averages", False)
            changes.commit()

    def _set_aside(self, statistics: Iterable[Tensor]) -> None:
        """Have `restore_raw_weights` also bring back the present values of these."""
        for tensor in statistics:
            self.slots.setdefault(tensor, Slots()).named.setdefault(
                averaging.RAW, wrap(tensor.data)
            )

    @contextmanager
    def _going_on_from_raw(self) -> Iterator[None]:
        """Context for a step. If that fails, the model keeps the averages."""
        settle()
        before = self.get_state(self.slots)
        try:
            self.restore_raw_weights()
            yield
            settle()
        except BaseException:
            self.set_state(before)
            raise

    def get_state(self, weights: Iterable[Tensor] = ()) -> dict[str, Any]:
        """A snapshot of the slots, counters and settings, and of the values of any `weights`.

        It can be given to `set_state` any number of times. To keep state in a file, save the model.
        """
        attributes = {name: x for name, x in vars(self).items() if name != "slots"}
        return _copied(attributes, self.slots) | {"weights": {w: w.data for w in weights}}

    def set_state(self, state: dict[str, Any]) -> None:
        """Go back to what `get_state` gave."""
        fresh, changes = _copied(state["attributes"], state["slots"]), Changes(self.name)
        for weight, array in state["weights"].items():
            changes.replace(weight, wrap(array).to(weight.device))
        changes.call(vars(self).update, fresh["attributes"] | {"slots": fresh["slots"]})
        changes.commit()


class Momentum:
    """An optimizer's `momentum`. Once above 0 it needs a last slot, even if it is set later."""

    def __init__(self, other_slots: Callable[[Any], int]) -> None:
        self._other_slots = other_slots

    def __get__(self, optimizer: Any, kind: Any = None) -> Any:
        return self if optimizer is None else vars(optimizer)["momentum"]

    def __set__(self, optimizer: Optimizer, value: float) -> None:
        vars(optimizer)["momentum"] = optimizer._in_range("momentum", value, below=1)
        needed = self._other_slots(optimizer) + bool(value)
        optimizer.slot_count = max(optimizer.slot_count, needed)


def _plain(value: Any) -> Any:
    """A tensor or array of one element, as a schedule may give, as a Python number."""
    return value.item() if getattr(value, "shape", None) in ((), (1,)) else value


def _copied(attributes: dict[str, Any], slots: dict[Tensor, Slots]) -> dict[str, Any]:
    changeable = (list, dict, set, np.ndarray, Tensor)
    return {
        "attributes": {
            name: copy.copy(x) if type(x) in changeable else x for name, x in attributes.items()
        },
        "slots": {weight: state.snapshot() for weight, state in slots.items()},
    }
