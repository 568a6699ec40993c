"""How arguments reach a layer's `call` and `build`."""

from __future__ import annotations

import inspect
import numbers
import threading
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from .. import tensor as ops
from ..tensor import nest
from ..tensor.core import Tensor, with_logits_alike


class _Context(threading.local):
    training: bool | None = None  # of the layer being called, for the layers that it calls
    calling = False  # whether a layer is being called
    outermost_calls = 0
    stepping: Any = None  # the model whose train_step, test_step or predict_step is running
    step_losses: list[Any] | None = None  # inside a recurrent step, what it has added
    earlier: dict[Any, Any] | None = None  # to undo a run: non-trainable weights' values before it

    def __init__(self) -> None:
        # For each layer, the number of the outermost call in which it added losses, and those.
        self.losses: WeakKeyDictionary[Any, tuple[int | None, list[Any]]] = WeakKeyDictionary()


context = _Context()


class Parameters(NamedTuple):
    """What a method takes after `self` and its first argument."""

    names: frozenset[str]
    positional: tuple[str, ...] | None
    """In order; None if positional arguments cannot be passed by name instead."""
    first: str = "inputs"


def parameters_of(method: Callable[..., Any], overridden: Parameters | None = None) -> Parameters:
    """A `**kwargs` counts as taking what the `overridden` method took, so as to hand it on."""
    found = list(inspect.signature(method).parameters.values())[1:]
    nameless = any(p.kind is p.VAR_POSITIONAL for p in found) or any(
        p.kind is p.POSITIONAL_ONLY for p in found[1:]
    )
    positional = tuple(p.name for p in found[1:] if p.kind is p.POSITIONAL_OR_KEYWORD)
    names = frozenset(p.name for p in found[1:])
    if overridden is not None and any(p.kind is p.VAR_KEYWORD for p in found):
        names |= overridden.names
    return Parameters(names, None if nameless else positional, found[0].name if found else "inputs")


def first_argument(parameters: Parameters, kwargs: dict[str, Any]) -> Any:
    if parameters.first not in kwargs:
        raise TypeError(f"expected an input, as the first argument or as {parameters.first}=")
    return kwargs.pop(parameters.first)


class overridable:
    """Like `property`, but a user's layer may keep something else under this common name."""

    def __init__(self, getter: Callable[[Any], Any]) -> None:
        self._getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, layer: Any, kind: type | None = None) -> Any:
        return self if layer is None else self._getter(layer)


def by_name(parameters: Parameters, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple:
    """Move `args` into `kwargs` where their names are known. Returns those that stay."""
    names = (parameters.positional or ())[: len(args)]
    if len(names) < len(args) or not kwargs.keys().isdisjoint(names):
        return args
    kwargs.update(zip(names, args, strict=True))
    return ()


def as_input(value: Any, dtype: np.dtype | None) -> Any:
    """Like `as_argument`, but plain lists of numbers count as one array."""
    if _is_plain_numbers(value):
        value = np.asarray(value)
        if value.dtype.kind == "f" and dtype is None:
            dtype = np.dtype("float32")
    return as_argument(value, dtype)


def _is_plain_numbers(value: Any) -> bool:
    if not isinstance(value, (list, tuple)):
        return type(value) not in (Tensor, np.ndarray) and isinstance(value, numbers.Real)
    if value and type(value[0]) is Tensor:
        return False
    return all(isinstance(leaf, numbers.Real) for leaf in nest.leaves(value))


def as_argument(value: Any, dtype: np.dtype | None) -> Any:
    """Arrays, however nested, as tensors, with floats in `dtype`. Other values stay as they are."""
    if type(value) is np.ndarray:
        value = Tensor(value)
    elif not isinstance(value, Tensor):
        if isinstance(value, (list, tuple, dict)):
            return nest.map_leaves(lambda leaf: as_argument(leaf, dtype), value)
        if not hasattr(value, "__array__") or isinstance(value, np.generic):
            return value
        value = Tensor(value)
    if dtype is None or value.data.dtype == dtype or value.data.dtype.kind != "f":
        return value
    return ops.cast(value, dtype)


def shapes_of(nested: Any) -> Any:
    return nest.map_leaves(lambda x: getattr(x, "shape", None), nested)


def has_values(x: Any) -> bool:
    """Whether it is a tensor, and no symbolic one."""
    return isinstance(x, Tensor) and not hasattr(x, "spec")


def on_device(nested: Any, device: str) -> Any:
    """With its tensors moved. One that occurs twice, as in self-attention, stays one."""
    moved: dict[int, Tensor] = {}

    def move(x: Any) -> Any:
        if not has_values(x) or x.device == device:
            return x
        if id(x) not in moved:
            moved[id(x)] = with_logits_alike(lambda part: part.to(device), x)
        return moved[id(x)]

    return nest.map_leaves(move, nested)
