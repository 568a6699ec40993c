"""Adding up the gradients of several batches, each weighted by its number of real items."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from ..tensor import tables
from ..tensor.core import Tensor
from .changes import Changes, Rule
from .counting import Term
from .gradients import Gradients
from .slots import Slots

_SUM = "sum:"  # followed by the term's name


def _added(items: Tensor, gradient: Tensor, total: Tensor) -> tuple[Tensor]:
    return (total + gradient * items,)


_ADD = Rule(_added)


def new_counts(counts: dict[str, float], terms: Sequence[Term]) -> dict[str, float]:
    return counts | {term.name: counts.get(term.name, 0.0) + term.items for term in terms}


def add(changes: Changes, slots: dict[Tensor, Slots], terms: Sequence[Term]) -> None:
    for name, gradients, items in terms:
        sources, totals = [], []
        for weight, gradient in gradients.items():
            named = slots.setdefault(weight, Slots()).named
            total = named.get(_SUM + name)
            if type(total) is Tensor and tables.rows_of(gradient) is None:
                sources.append(gradient.data)
                totals.append(total)
            else:
                changes.call(operator.setitem, named, _SUM + name, _plus(total, gradient * items))
        changes.run(_ADD, [items], sources, totals)


def take_means(
    changes: Changes, slots: dict[Tensor, Slots], terms: Sequence[Term], counts: dict[str, float]
) -> Gradients:
    """The gradient of all the batches as one, `terms` being the last. It empties the sums.

    `counts` includes those terms. What a weight gathered before it was frozen is dropped.
    """
    means: Gradients = {}
    for name, gradients, items in terms:
        for weight, gradient in gradients.items():
            share = items / counts[name] if counts[name] else 1.0
            means[weight] = _plus(means.get(weight), gradient * share)
    for weight, state in slots.items():
        for key in [key for key in state.named if key.startswith(_SUM)]:
            if weight.requires_grad or weight in means:
                count = counts[key.removeprefix(_SUM)]
                means[weight] = _plus(means.get(weight), state.named[key] / (count or 1.0))
            changes.call(operator.delitem, state.named, key)
    return means


def _plus(total: Tensor | None, part: Tensor) -> Tensor:
    return part if total is None else total + part
