"""Finding the layers, weights and metrics that a layer holds."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Collection, Iterator
from typing import Any

from ..tensor.core import Tensor
from .config import Configurable
from .weight import Weight

_RECORDS = ("_arguments", "_built_with", "_compile_arguments", "_first_shapes")
"""Attributes that describe a layer, so that what they mention is not a part of it."""
_PARTS = (Configurable, Weight)
_HOLDERS = (list, tuple, dict)


def attributes_of(thing: Any) -> list[Any]:
    """The values of those that can hold its parts."""
    return [value for name, value in vars(thing).copy().items() if name not in _RECORDS]


class Inventory:
    """What is held in the attributes of `root`, at any depth, each thing once.

    Training asks for this several times a step. So it is kept, with every list and dict that it
    came from, the types of their items, and those items that can be or hold a part. Comparing
    these is much quicker than searching again.

    Attributes
    ----------
    children : the layers that `root` holds itself
    parts : layers and weights below `root`; a layer's weights come before its nested layers
    layers, weights : those of `parts`
    others : the remaining `Configurable` objects, such as metrics
    holds_a_graph : whether keeping this would keep a graph alive after its attribute is replaced
    """

    def __init__(self, root: Any, layer_class: type) -> None:
        self.parts: list[Any] = []
        self.others: list[Any] = []
        self._layer_class = layer_class
        self._containers: list[Collection[Any]] = []
        self._seen = {id(root)}
        self.holds_a_graph = False
        self.children = self._search(root)
        self.layers = [part for part in self.parts if not isinstance(part, Weight)]
        self.weights = [part for part in self.parts if isinstance(part, Weight)]
        self._lengths = list(map(len, self._containers))
        contents = list(itertools.chain.from_iterable(self._containers))
        self._types = list(map(type, contents))
        self._matter = [isinstance(x, _PARTS + _HOLDERS) for x in contents]
        self._mattering = list(itertools.compress(contents, self._matter))

    def is_current(self) -> bool:
        contents = [*itertools.chain.from_iterable(self._containers)]
        return (
            [*map(len, self._containers)] == self._lengths
            and [*map(type, contents)] == self._types
            and all(map(operator.is_, itertools.compress(contents, self._matter), self._mattering))
        )

    def _search(self, layer: Any) -> list[Any]:
        self._containers.append(vars(layer).values())
        # The weights from `add_weight` come first, since their lists are set first.
        held = list(self._held(attributes_of(layer), ()))
        children = {id(x): x for x in held if isinstance(x, self._layer_class)}
        for item in held:
            if id(item) not in children and id(item) not in self._seen:
                self._seen.add(id(item))
                (self.parts if isinstance(item, Weight) else self.others).append(item)
        for child in children.values():
            if id(child) not in self._seen:
                self._seen.add(id(child))
                self.parts.append(child)
                self._search(child)
        return [child for child in children.values() if child is not layer]

    def _held(self, items: Collection[Any], around: tuple[int, ...]) -> Iterator[Any]:
        for item in items:
            if isinstance(item, _PARTS):
                yield item
            elif isinstance(item, _HOLDERS) and id(item) not in around:
                inside = item.values() if isinstance(item, dict) else item
                if not isinstance(item, tuple):
                    self._containers.append(inside)
                yield from self._held(inside, (*around, id(item)))
            elif around and isinstance(item, Tensor) and item.origin is not None:
                self.holds_a_graph = True
