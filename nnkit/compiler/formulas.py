"""Calling nnkit's own jitted functions without tracing them again.

A user's function may read anything, so its trace needs a guard (see `reusing`). One of nnkit's
module-level functions reads only its arguments, so arguments that look alike give the same trace.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from ..tensor.core import Tensor
from ..tensor.modes import in_package
from ..tensor.random import SeedGenerator
from . import running
from .graph import Node
from .plans import Plan
from .tracing import Output, Recording

_MAX_REPLAYS = 1024
_SETTINGS = frozenset({bool, int, float, str, type(None), SeedGenerator})


def is_formula(function: Any) -> bool:
    if type(function) is not FunctionType or not in_package(function.__code__.co_filename):
        return False
    inner = getattr(function, "__wrapped__", None)  # of a composite function
    return function.__closure__ is None if inner is None else is_formula(inner)


@functools.lru_cache(_MAX_REPLAYS)
def _is_named_in_package(function: FunctionType) -> bool:
    """Such a function was made at import, so it holds nothing of a user's."""
    names = vars(sys.modules[function.__module__]) if function.__module__ in sys.modules else {}
    return in_package(names.get("__file__") or "") and any(x is function for x in names.values())


def describe(args: Iterable[Any], key: list[Any], tensors: list[Tensor]) -> bool:
    """Add all that a trace can see of `args` to `key`. False if something may change unnoticed."""
    for arg in args:
        kind = type(arg)
        if isinstance(arg, Tensor):
            array = arg.data
            if arg.mask is not None or arg.trace is not None:
                return False
            key += array.shape, array.dtype, type(array), arg.squashed is None
            tensors.append(arg)
            if arg.squashed is not None and not describe(arg.squashed, key, tensors):
                return False
        elif kind in _SETTINGS or (kind is FunctionType and _is_named_in_package(arg)):
            key += kind, arg
        elif kind is tuple or kind is list:
            key += kind, len(arg)
            if not describe(arg, key, tensors):
                return False
        else:
            return False
    return True


def _is_plain(leaf: Any) -> bool:
    return type(leaf) is Output and leaf.mask is None and leaf.squashed_by is None


def repeats(tensors: list[Tensor]) -> tuple[int, ...]:
    """Where each first occurs. A trace takes one tensor in two places as one input."""
    return tuple(map([*map(id, tensors)].index, map(id, tensors)))


class Replay:
    """A trace whose inputs are the call's tensors, its random keys, and numbers that stay."""

    def __init__(
        self, plan: Plan, sizes: tuple[int, ...], recording: Recording, places: dict[Node, int]
    ) -> None:
        self._plan, self._sizes, self._recording = plan, sizes, recording.without_tensors()
        inputs = recording.loop.inputs
        self._inputs: list[Any] = list(map(recording.literals.get, inputs))
        self._given = [(at, places[node]) for at, node in enumerate(inputs) if node in places]
        self._gives_one_tensor = recording.structure is None and _is_plain(recording.leaves[0])

    def __call__(self, tensors: list[Tensor]) -> Any:
        recording, inputs = self._recording, self._inputs[:]
        for at, place in self._given:
            inputs[at] = tensors[place]
        if recording.draws:
            keys = recording.fresh_keys(1, 0)
            inputs = [keys.get(*pair) for pair in zip(recording.loop.inputs, inputs, strict=True)]
        ys = running.run(self._plan, self._sizes, recording.loop, inputs, 1, 0, recording.device)
        return ys[0] if self._gives_one_tensor else recording.result(ys)


replays: dict[tuple[Any, ...], Callable[[list[Tensor]], Any]] = {}


def remember(
    key: list[Any], tensors: list[Tensor], recording: Recording, plan: Plan, sizes: tuple[int, ...]
) -> None:
    place_of = {tensor: place for place, tensor in enumerate(tensors)}
    places = {node: place_of[x] for node, x in recording.arguments.items() if x in place_of}
    accounted_for = places.keys() | recording.literals.keys()
    if accounted_for.issuperset(recording.loop.constants) and not any(
        isinstance(leaf, Tensor) for leaf in recording.leaves
    ):
        if len(replays) >= _MAX_REPLAYS:
            replays.clear()
        replays[tuple(key)] = Replay(plan, sizes, recording, places)
