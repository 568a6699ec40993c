"""Nested tuples, lists and dicts, taken apart and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from .core import Tensor

Structure: TypeAlias = Any  # None for a leaf, else (type, dict keys, the children's structures)
_LEAF = None
_NOTHING = (type(None), (), ())
_SEQUENCES = (tuple, list)
_NESTED = (tuple, list, dict, type(None))


def flatten(nested: Any) -> tuple[list[Any], Structure]:
    """The leaves in order, and what `rebuild` needs. None holds no leaves."""
    if type(nested) is Tensor:
        return [nested], _LEAF
    found: list[Any] = []
    return found, _collect(nested, found)


def _collect(nested: Any, found: list[Any]) -> Structure:
    kind: type
    keys: tuple[Any, ...] = ()
    items: Iterable[Any]
    if isinstance(nested, _SEQUENCES):
        kind, items = type(nested), nested
    elif isinstance(nested, dict):
        kind, keys, items = dict, tuple(nested), nested.values()
    elif nested is None:
        return _NOTHING
    else:
        found.append(nested)
        return _LEAF
    children: list[Structure] = []
    for item in items:
        if type(item) is Tensor:  # as most are
            found.append(item)
            children.append(_LEAF)
        else:
            children.append(_collect(item, found))
    return kind, keys, tuple(children)


def leaves(nested: Any) -> list[Any]:
    if type(nested) is Tensor or not isinstance(nested, _NESTED):
        return [nested]
    found = []
    for item in nested.values() if isinstance(nested, dict) else nested or ():
        if type(item) is Tensor:
            found.append(item)
        else:
            found += leaves(item)
    return found


def rebuild(structure: Structure, items: Iterable[Any]) -> Any:
    return _build(structure, iter(items))


def _build(structure: Structure, items: Iterator[Any]) -> Any:
    if structure is _LEAF:
        return next(items)
    kind, keys, children = structure
    built = [next(items) if child is _LEAF else _build(child, items) for child in children]
    if kind is list or kind is tuple:
        return kind(built)
    if kind is dict:
        return dict(zip(keys, built, strict=True))
    if kind is type(None):  # not `is _NOTHING`, since structures get pickled
        return None
    return kind(*built) if hasattr(kind, "_fields") else kind(built)


def map_leaves(function: Callable[[Any], Any], nested: Any) -> Any:
    if type(nested) is Tensor or not isinstance(nested, _NESTED):
        return function(nested)
    if type(nested) is list or type(nested) is tuple:
        return type(nested)([map_leaves(function, item) for item in nested])
    found, structure = flatten(nested)
    return rebuild(structure, map(function, found))


def leaves_like(structure: Structure, nested: Any) -> list[Any] | None:
    """The leaves of `nested` in the order of `structure`, or None if it is nested differently.

    Lists and tuples stand for each other, and dict entries go by key.
    """
    if structure is _LEAF:
        return [nested] if type(nested) is Tensor or not isinstance(nested, _NESTED) else None
    if structure is _NOTHING:
        return [] if nested is None else None
    kind, keys, children = structure
    if kind is dict:
        if not isinstance(nested, dict) or nested.keys() != set(keys):
            return None
        nested = [nested[key] for key in keys]
    if not isinstance(nested, (tuple, list)) or len(nested) != len(children):
        return None
    found = []
    for child, item in zip(children, nested, strict=True):
        part = leaves_like(child, item)
        if part is None:
            return None
        found += part
    return found


def outline(nested: Any) -> str:
    """Dtypes and shapes, such as [float32(2, 3), int64(2,)]."""

    def describe(x: Any) -> str:
        return f"{x.dtype}{x.shape}" if hasattr(x, "dtype") else type(x).__name__

    return str(map_leaves(describe, nested)).replace("'", "")
