"""What happens around every step of a model, whoever wrote the step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from ..compiler import eager
from ..layers import penalties
from ..layers.calling import context
from ..layers.undoing import undo
from ..optim.counting import batch
from ..optim.guard import on_failure
from ..tensor.devices import may_use_gpu
from ..tensor.modes import modes
from .feeding.sources import on_device

if TYPE_CHECKING:
    from .steps import Steps


def managed_step(step: Callable[..., Any]) -> Callable[..., Any]:
    """Have a step, a user's too, start afresh and on failure leave statistics as they were."""

    learns = step.__name__ == "train_step"

    @functools.wraps(step)
    def managed(model: Steps, data: Any, *args: Any, **kwargs: Any) -> Any:
        outer, earlier = context.stepping, context.earlier
        if outer is model:  # super().train_step(data)
            return step(model, data, *args, **kwargs)
        if modes.device != model._placed_on:
            model._follow_if_new()
            with model._on_own_device():
                return managed(model, data, *args, **kwargs)
        if may_use_gpu():
            data = on_device(data, model._placed_on)
        if context.losses:
            penalties.forget(model.flatten_layers())
        outer_items, batch.items = batch.items, rows_of(data)
        model._loss_so_far.begin_step(batch.items)
        context.stepping, context.earlier = model, {} if earlier is None else earlier
        try:
            averaged = learns and getattr(model.optimizer, "holds_averages", False)
            if not model.run_eagerly and not averaged:
                return step(model, data, *args, **kwargs)
            with ExitStack() as contexts:
                if model.run_eagerly:
                    contexts.enter_context(eager())
                if averaged and not batch.idle:
                    if earlier is None:  # the statistics to go back to are those of the averages
                        fixed = [w for w in model.optimizer.slots if not w.requires_grad]
                        context.earlier = {w: w.data for w in fixed}
                    contexts.enter_context(model.optimizer._going_on_from_raw())
                return step(model, data, *args, **kwargs)
        except BaseException:
            if earlier is None:
                undo(context.earlier or {})
            raise
        finally:
            if earlier is None and context.earlier:
                on_failure(undo, context.earlier)
            context.stepping, context.earlier, batch.items = outer, earlier, outer_items

    managed.is_managed = True  # type: ignore[attr-defined]
    return managed


def rows_of(data: Any) -> int:
    while isinstance(data, (tuple, list, dict)) and data:
        data = next(iter(data.values())) if isinstance(data, dict) else data[0]
    return (*getattr(data, "shape", ()), 1)[0]
