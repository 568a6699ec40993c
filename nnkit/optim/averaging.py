"""The moving average of the weights, and exchanging it for the weights that training works on."""

from __future__ import annotations

import operator
from collections.abc import Iterable

import numpy as np

from .. import tensor as ops
from ..tensor.core import Tensor, wrap
from .changes import Changes, Rule
from .guard import on_failure, unless_failed
from .slots import Slots

AVERAGE = "average"
RAW = "raw"  # a tensor's value in training, while the model holds another
REFITTED = "refitted"  # a moving statistic's value that goes with the averages


def _moved(share: Tensor, weight: Tensor, average: Tensor) -> tuple[Tensor]:
    return (average + (weight - average) * share,)


_MOVE = Rule(_moved)


def follow(changes: Changes, slots: dict[Tensor, Slots], momentum: float, overwrite: bool) -> None:
    """Move each weight's average towards its updated value. It starts as the first of those."""
    old = {w: state.named[AVERAGE] for w, state in slots.items() if AVERAGE in state.named}
    new = {w: ops.zeros_like(w) for w in slots if w not in old}
    for weight, average in new.items():
        changes.call(operator.setitem, slots[weight].named, AVERAGE, average)
        on_failure(slots[weight].named.pop, AVERAGE, None)
    for share, averages in ((1 - momentum, old), (1.0, new)):
        values = list(map(changes.after, averages))
        changes.run(_MOVE, [share], values, list(averages.values()), in_place=not overwrite)
    for weight, average in (old | new).items() if overwrite else ():
        value = constrained(weight, wrap(changes.after(average)))
        changes.replace(weight, unless_failed(value, weight))


def constrained(weight: Tensor, value: Tensor) -> Tensor:
    constraint = getattr(weight, "constraint", None)
    if constraint is None:
        return value
    with ops.no_grad():
        return constraint(value)


def put_in(changes: Changes, slots: dict[Tensor, Slots], weights: Iterable[Tensor]) -> bool:
    """Give the weights their averages, and say whether any has one."""
    found = False
    for weight in dict.fromkeys(weights):
        named = slots[weight].named if weight in slots else {}
        if AVERAGE not in named or RAW in named:
            continue
        if weight.requires_grad:
            found = True
            changes.call(operator.setitem, named, RAW, wrap(weight.data))
            changes.replace(weight, constrained(weight, wrap(named[AVERAGE].data.copy())))
        else:  # it has been frozen, and stays as it is
            changes.call(operator.delitem, named, AVERAGE)
    return found


def take_out(changes: Changes, slots: dict[Tensor, Slots]) -> None:
    """Go back to the raw values. After the user has set or frozen a weight, start from there.

    A moving statistic that the user has set stays by itself, and the rest go back.
    """
    held = {weight: state.named for weight, state in slots.items() if RAW in state.named}
    untouched = all(_is_as_left(w, named[AVERAGE]) for w, named in held.items() if AVERAGE in named)
    for weight, named in held.items():
        assigned = REFITTED in named and not np.array_equal(weight.data, named[REFITTED].data)
        if untouched and not assigned:
            changes.replace(weight, named[RAW])
        elif AVERAGE in named:
            changes.replace(named[AVERAGE], wrap(weight.data))
        changes.call(operator.delitem, named, RAW)
        changes.call(named.pop, REFITTED, None)


def note_refitted(slots: dict[Tensor, Slots], statistics: Iterable[Tensor]) -> None:
    """Keep their values, by which `take_out` tells whether they have been set since."""
    for tensor in statistics:
        slots[tensor].named[REFITTED] = wrap(tensor.data.copy())


def leave_as_they_are(slots: dict[Tensor, Slots], statistics: Iterable[Tensor]) -> None:
    """`take_out` is not to bring back the raw values of these."""
    for tensor in statistics:
        if tensor in slots and REFITTED in slots[tensor].named:
            del slots[tensor].named[RAW], slots[tensor].named[REFITTED]


def _is_as_left(weight: Tensor, average: Tensor) -> bool:
    """By value, so that it holds after loading, where a constraint may round otherwise."""
    if not weight.requires_grad:
        return False
    expected = constrained(weight, average)
    if expected is average:
        return bool(np.array_equal(weight.data, average.data))
    return bool(np.allclose(weight.data, expected.data, 8 * np.finfo(weight.dtype).eps, 0))
