"""An object as a file sees it: fields whose names outlast changes inside nnkit.

A field is a public attribute, a private one of a user's class, or one of the names below. nnkit's
own private attributes never reach a file.
"""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Iterator
from typing import Any

from ...layers import symbolic
from ...layers.config import Configurable, assigned_by, given_arguments, is_built_in
from ...layers.layer import Layer
from ...layers.weight import Weight
from ...optim import Optimizer
from ...tensor.core import Tensor
from ...tensor.random import SeedGenerator
from ..compiling import Compiling
from ..metrics import Metric
from .errors import Refusal
from .values import has_identity

OWN_WEIGHTS = "#weights"  # what `add_weight` made, trainable ones first
HIDDEN_LAYERS = "#layers"  # in nnkit's private attributes
HIDDEN_STREAMS = "#streams"  # likewise
TRAINABLE = "#trainable"
RUN_STREAM = "#run_stream"
LEARNING_RATE = "#learning_rate"  # a number or a schedule
READ_ONLY = (OWN_WEIGHTS, HIDDEN_LAYERS, HIDDEN_STREAMS)

_WEIGHT_FIELDS = ("name", "trainable", "regularizer", "constraint")
_STREAM_FIELDS = ("base", "draws")
_RECORDS = {"_arguments", "_built_with", "_compile_arguments"}
_MARKS = {"_nested_layers_built", "_updated"}
_MODEL_FIELDS = {"built", "layers", "loss", "name", "optimizer"}


def fields_of(thing: Any) -> dict[str, Any]:
    if isinstance(thing, Tensor):
        names = _WEIGHT_FIELDS if isinstance(thing, Weight) else ()
        return {name: getattr(thing, name) for name in names}
    if isinstance(thing, SeedGenerator):
        return {name: getattr(thing, name) for name in _STREAM_FIELDS}
    kind: Any = type(thing)
    attributes = _attributes(thing)
    hidden = [value for name, value in attributes.items() if _is_internal(kind, name)]
    fields = {
        name: value
        for name, value in attributes.items()
        if not _is_internal(kind, name) and name not in _bookkeeping(kind)
    }
    held = list({id(x): x for _, x in held_by(hidden)}.values())
    fields[HIDDEN_LAYERS] = [x for x in held if isinstance(x, Layer)]
    fields[HIDDEN_STREAMS] = [x for x in held if type(x) is SeedGenerator]
    if isinstance(thing, Layer):
        fields[OWN_WEIGHTS], fields[TRAINABLE] = (
            thing._own_trainable_weights + thing._own_fixed_weights,
            thing._trainable,
        )
    if hasattr(thing, "_run_stream"):
        fields[RUN_STREAM] = thing._run_stream.__getstate__()
    if isinstance(thing, Optimizer):
        fields[LEARNING_RATE] = thing._rate_or_schedule
    return fields


def class_constants(kind: type) -> dict[str, Any]:
    """The public numbers and texts on a user's class, which may have been assigned at run time."""
    names = {name for base in kind.__mro__ if not is_built_in(base) for name in vars(base)}
    found = {n: inspect.getattr_static(kind, n) for n in sorted(names - _left_out(kind))}
    return {n: x for n, x in found.items() if n[0] != "_" and type(x) in (bool, int, float, str)}


def internals_of(thing: Any) -> dict[str, Any]:
    """nnkit's private attributes that must follow from the arguments and shapes alone."""
    if not isinstance(thing, Configurable):
        return {}
    kind: Any = type(thing)
    return {
        name: value
        for name, value in _attributes(thing).items()
        if _is_internal(kind, name) and name not in _bookkeeping(kind)
    }


def set_field(thing: Any, name: str, value: Any) -> None:
    if name == TRAINABLE:  # the property would also change the layers inside
        thing._trainable = bool(value)
        thing._freeze_when_built &= not value
    elif name == RUN_STREAM:
        thing._run_stream.__setstate__({key: value[key] for key in (*_STREAM_FIELDS, "started")})
    elif name == LEARNING_RATE:
        thing.learning_rate = value
    else:
        object.__setattr__(thing, _settable(thing, name), value)


def require_can_set(thing: Any, fields: dict[str, Any]) -> None:
    """Raise what `set_field` would, and change nothing."""
    stand_in = object.__new__(type(thing))
    vars(stand_in).update(vars(thing))
    if hasattr(thing, "_run_stream"):
        vars(stand_in)["_run_stream"] = copy.copy(thing._run_stream)
    for name, value in fields.items():
        if isinstance(inspect.getattr_static(type(thing), name, None), property):
            raise Refusal(f"{name!r} of {type(thing).__name__} is a property, and no field")
        set_field(stand_in, name, value)


def remove_field(thing: Any, name: str) -> None:
    if name in fields_of(thing):
        object.__delattr__(thing, _settable(thing, name))


def _settable(thing: Any, name: str) -> str:
    if not isinstance(thing, Configurable):
        allowed = name in fields_of(thing)
    else:
        allowed = not name.startswith(("#", "__")) and not _is_internal(type(thing), name)
    if not allowed:
        raise Refusal(f"{name!r} of {type(thing).__name__} is not an attribute that can be set")
    return name


def uses_config(thing: Any) -> bool:
    """Whether its class has a `get_config` or `from_config` that was written for its `__init__`."""
    kind = type(thing)
    if symbolic.among(thing._arguments):  # which only a model's `get_config` can describe
        return True
    for base in kind.__mro__[: kind.__mro__.index(Configurable)]:
        if "get_config" in vars(base) or "from_config" in vars(base):
            return True
        if "__init__" in vars(base):
            return False
    return False


def recipe_of(thing: Any) -> dict[str, Any]:
    """What it is made from."""
    if not isinstance(thing, Configurable):
        return {}
    return thing.get_config() if uses_config(thing) else given_arguments(thing)


def held_by(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The objects with identity in nested lists, tuples and dicts, and the keys that lead there."""
    if has_identity(value):
        yield path, value
    elif isinstance(value, (list, tuple, dict)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, (int, float, str)):
                yield from held_by(item, (*path, key))


def follow(value: Any, path: Any) -> Any:
    """What `held_by` found at `path`, or None."""
    for key in path:
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, (list, tuple)) and key in range(len(value)):
            value = value[key]
        else:
            return None
    return value


def _attributes(thing: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(thing)
    found = {**state[0], **state[1]} if isinstance(state, tuple) else state  # with __slots__
    kind: Any = type(thing)
    return {name: value for name, value in found.items() if name not in _left_out(kind)}


@functools.cache
def _left_out(kind: type) -> set[str]:
    return _RECORDS.union(*(vars(base).get("not_saved", ()) for base in kind.__mro__))


def _is_internal(kind: type, name: str) -> bool:
    return name.startswith("_") and (is_built_in(kind) or name in _assigned_by_nnkit(kind))


@functools.cache
def _assigned_by_nnkit(kind: type) -> set[str]:
    return set().union(*(assigned_by(base) for base in kind.__mro__ if is_built_in(base)))


@functools.cache
def _bookkeeping(kind: type) -> set[str]:
    """What the base classes keep about building, compiling and the last run."""
    names = {"slots"} if issubclass(kind, Optimizer) else set()
    for base in filter(is_built_in, kind.__mro__):
        assigned = assigned_by(base)
        if issubclass(base, Compiling):
            names |= assigned - _MODEL_FIELDS
        elif base in (*Layer.__mro__, Metric, Optimizer):
            names |= {name for name in assigned if name.startswith("_")}
    return names | _MARKS
