"""The part of a backup for what callbacks tune as a run goes on, such as a penalty's factor."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from ...layers.config import Configurable, is_built_in
from ...layers.constraints import Constraint
from ...layers.regularizers import Regularizer
from ...losses import Loss
from ...tensor import nest
from ...tensor.core import Tensor
from ..saving.fields import fields_of
from ..saving.values import is_data
from .callback import Callback

Place: TypeAlias = tuple[Any, ...]  # a holder's key, an attribute's name, and the keys within that
_LONGEST = 1000  # a longer list is data, whose items nobody steers by


class Attributes:
    """Keeps the attributes of losses, regularizers and constraints, which no layer's state covers.

    It also keeps links: a tensor, array, list or dict that a callback may share with a layer is
    refilled, and not replaced, unless the run itself had replaced it.
    """

    def __init__(self, model: Any, callbacks: dict[str, Callback]) -> None:
        self._model, self._callbacks = model, callbacks
        self._at_start: dict[Place, Any] = {}
        self.note_objects()

    def _tunable(self) -> list[Configurable]:
        model = self._model
        held = [*nest.leaves(model.loss), *model._inventory().others]
        held += [part for w in model.weights for part in (w.regularizer, w.constraint)]
        kinds = Loss | Regularizer | Constraint
        return list({id(part): part for part in held if isinstance(part, kinds)}.values())

    def _holders(self) -> dict[Any, Any]:
        own = [layer for layer in self._model.flatten_layers() if not is_built_in(type(layer))]
        numbered = [(("layer", n), layer) for n, layer in enumerate(own)]
        numbered += [(("part", n), part) for n, part in enumerate(self._tunable())]
        return {**self._callbacks, **dict(numbered)}

    def _changeable(self) -> Iterator[tuple[Place, Any]]:
        for key, holder in self._holders().items():
            for name, value in vars(holder).items():
                if is_data(value):
                    yield from _changeable((key, name), value)

    def note_objects(self) -> None:
        """Before the first step, and again if that made more."""
        for place, value in self._changeable():
            self._at_start.setdefault(place, value)

    def get_state(self) -> dict[str, Any]:
        return {
            "parts": [_settings(part) for part in self._tunable()],
            "unreplaced": [at for at, x in self._changeable() if self._at_start.get(at) is x],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """After layers and callbacks have been given theirs."""
        for part, settings in zip(self._tunable(), state["parts"], strict=False):
            vars(part).update(settings)
        kept = {at: self._at_start[at] for at in state["unreplaced"] if at in self._at_start}
        holders, refilled = self._holders(), set(map(id, kept.values()))
        # What started as one object with another, and then was replaced, is not to change with it.
        parted = [at for at, x in self._changeable() if id(x) in refilled and at not in kept]
        for key, name, *_ in parted:
            vars(holders[key])[name] = copy.deepcopy(vars(holders[key])[name])
        for key, name in dict.fromkeys(place[:2] for place in kept):
            if name in (held := vars(holders[key]) if key in holders else {}):
                held[name] = _relinked((key, name), held[name], kept)


def _entries(value: Any) -> list[tuple[Any, Any]]:
    if type(value) not in (list, tuple, dict) or len(value) > _LONGEST:
        return []
    return list(value.items() if isinstance(value, dict) else enumerate(value))


def _changeable(place: Place, value: Any) -> Iterator[tuple[Place, Any]]:
    if type(value) in (Tensor, np.ndarray, list, dict):
        yield place, value
    for key, item in _entries(value):
        yield from _changeable((*place, key), item)


def _relinked(place: Place, restored: Any, kept: dict[Place, Any]) -> Any:
    """The values of `restored`, in those of the objects that were `kept` which can take them."""
    if entries := {key: _relinked((*place, key), x, kept) for key, x in _entries(restored)}:
        restored = entries if isinstance(restored, dict) else type(restored)(entries.values())
    old = kept.get(place, restored)
    shapes = {getattr(x, "shape", None) for x in (old, restored)}
    if old is restored or type(old) is not type(restored) or len(shapes) > 1:
        return restored
    if isinstance(old, Tensor):
        old.assign(restored)
    elif isinstance(old, dict):
        old.clear()
        old.update(restored)
    elif isinstance(old, list):
        old[:] = restored
    elif old.flags.writeable:
        old[...] = restored
    return old


def _settings(part: Configurable) -> dict[str, Any]:
    floats_only = is_built_in(type(part))
    return {
        name: value
        for name, value in fields_of(part).items()
        if name[0] != "#" and (isinstance(value, float) if floats_only else is_data(value))
    }
