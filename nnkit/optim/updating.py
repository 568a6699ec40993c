"""One update of all the weights: clipping, decay, the optimizer's rule, constraints, averages."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import tensor as ops
from ..compiler.sweeps import can_sweep
from ..layers.config import is_built_in
from ..tensor.core import Tensor, wrap
from ..tensor.devices import Array, module_for
from ..tensor.modes import modes
from . import averaging
from .changes import Changes, Rule
from .gradients import Gradients, all_on_cuda, cuda_norms, norms
from .guard import on_failure, settle, unless_failed
from .slots import Slots

if TYPE_CHECKING:
    from .optimizer import Optimizer

_PLAIN = frozenset({bool, int, float, str, type(None), np.float32, np.float64})
_MAX_RULES = 64


def prepare(
    optimizer: Optimizer, changes: Changes, gradients: Gradients, weights: list[Tensor]
) -> None:
    scales = _clipping_scales(optimizer, changes, gradients, weights)
    rule, rate, step = _rule_of(optimizer), optimizer.learning_rate, optimizer.iterations + 1
    averaged, every = optimizer.use_ema, optimizer.ema_overwrite_frequency
    overwriting = averaged and every is not None and step % every == 0
    decay = (optimizer.weight_decay or 0.0) * rate
    # Weights that can go in one pass: their gradients, and each weight followed by its slots.
    alike: dict[tuple[Any, ...], tuple[list[Array], list[Tensor]]] = defaultdict(lambda: ([], []))
    for (weight, gradient), scale in zip(gradients.items(), scales):  # noqa: B905
        slots = optimizer.slots.get(weight)
        if slots is None or len(slots) < optimizer.slot_count:
            slots = optimizer.slots.setdefault(weight, Slots())
            slots += optimizer.initial_slots(weight)[len(slots) :]
        own_decay = decay if decay and _decays(optimizer, weight) else 0.0
        constrained = getattr(weight, "constraint", None) is not None
        # Whatever is computed from the new weight before the commit needs it at once.
        in_place = not (constrained or overwriting or (averaged and not can_sweep(weight.data)))
        numbers = rate, step, scale, own_decay
        if used := optimizer._rows_to_update(weight, gradient, own_decay):
            changes.run_on_rows(rule, numbers, *used, [weight, *slots], in_place)
        elif in_place and type(scale) is float:  # or else it is on the GPU
            sources, states = alike[numbers, len(slots)]
            sources.append(gradient.data)
            states += weight, *slots
        else:
            changes.run(rule, numbers, [gradient.data], [weight, *slots], in_place)
        if constrained:
            value = averaging.constrained(weight, wrap(changes.after(weight)))
            changes.replace(weight, unless_failed(value, weight))
    for (numbers, _), (sources, states) in alike.items():
        changes.run(rule, numbers, sources, states)
    if averaged:
        idle = [w for w in weights if w not in gradients and w.requires_grad]
        followed = {w: optimizer.slots[w] for w in [*gradients, *idle] if w in optimizer.slots}
        averaging.follow(changes, followed, optimizer.ema_momentum, overwriting)
    changes.call(setattr, optimizer, "iterations", step)
    on_failure(setattr, optimizer, "iterations", step - 1)


def _clipping_scales(
    optimizer: Optimizer, changes: Changes, gradients: Gradients, weights: list[Tensor]
) -> list[Any]:
    limit = optimizer.clipnorm or optimizer.global_clipnorm
    if not (limit or optimizer.log_gradient_norm or modes.refusing_non_finite):
        if not all_on_cuda(gradients):
            settle()
    elif all_on_cuda(gradients) and not optimizer.log_gradient_norm:
        xp, lengths = module_for("cuda"), cuda_norms(gradients, weights)
        if optimizer.global_clipnorm:
            lengths = xp.broadcast_to(xp.sqrt(xp.square(lengths).sum()), lengths.shape)
        if limit:
            return list(xp.where(lengths <= limit, 1.0, limit / lengths))
    else:
        found = norms(gradients, weights)
        if optimizer.log_gradient_norm:
            changes.call(setattr, optimizer, "gradient_norm", math.hypot(*found))
        if optimizer.global_clipnorm:
            found = [math.hypot(*found)] * len(found)
        if limit:
            return [1.0 if norm <= limit else limit / norm for norm in found]
    return [1.0] * len(gradients)


def _decays(optimizer: Optimizer, weight: Tensor) -> bool:
    if not (optimizer.undecayed_weights or optimizer.undecayed_names):
        return True
    name = getattr(weight, "name", "")
    return id(weight) not in map(id, optimizer.undecayed_weights) and not any(
        re.search(pattern, name if "/" in pattern else name.rpartition("/")[2])
        for pattern in optimizer.undecayed_names
    )


def _whole_update(
    optimizer: Optimizer,
    rate: Tensor,
    step: Tensor,
    scale: Tensor,
    decay: Tensor,
    gradient: Tensor,
    weight: Tensor,
    *slots: Tensor,
) -> tuple[Tensor, ...]:
    if optimizer.clipnorm or optimizer.global_clipnorm:
        gradient = gradient * scale
    if optimizer.clipvalue is not None:
        gradient = ops.clip(gradient, -optimizer.clipvalue, optimizer.clipvalue)
    if optimizer.weight_decay:
        weight = weight - weight * decay
    weight, updated_slots = optimizer.update(weight, gradient, slots, rate, step)
    return weight, *updated_slots


def _rule_of(optimizer: Optimizer) -> Rule:
    """What the update depends on is known only of nnkit's own optimizers."""
    attributes = vars(optimizer)
    kind: Any = type(optimizer)
    names, read = _setting_names(kind, tuple(attributes))
    if names and _PLAIN.issuperset(map(type, values := read(attributes))):
        return _fixed_rule(kind, names, values)
    return Rule(_whole_update, optimizer, fixed=False)


@functools.lru_cache(_MAX_RULES)
def _setting_names(kind: type[Optimizer], attributes: tuple[str, ...]) -> tuple[Any, Any]:
    """Those attributes that `update` may read, and their getter; none if it may read anything."""
    if not is_built_in(kind) or "update" in attributes:
        return (), None
    names = tuple(name for name in attributes if name not in kind._not_read_by_rule)
    return names, operator.itemgetter(*names)


@functools.lru_cache(_MAX_RULES)
def _fixed_rule(kind: type[Optimizer], names: tuple[str, ...], values: tuple[Any, ...]) -> Rule:
    """It is traced on a stand-in that has only the settings, so it can depend on nothing else."""
    optimizer = kind.__new__(kind)
    vars(optimizer).update(zip(names, values, strict=True))
    return Rule(_whole_update, optimizer)
