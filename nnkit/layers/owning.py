"""The part of `Layer` that makes, lists, freezes and copies weights."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from ..tensor import devices
from ..tensor.core import FLOAT, Tensor, TensorLike
from ..tensor.modes import modes, switched
from ..tensor.op import checked_axis
from . import constraints, initializers, moving, regularizers
from .arguments import refuse_options
from .calling import overridable
from .config import Configurable, rebuilding
from .inventory import Inventory
from .names import fresh_name
from .undoing import for_keeps
from .weight import Weight, can_take

if TYPE_CHECKING:
    from .layer import Layer

# The calls would bring whole models along.
_NOT_COPIED = ("_build_lock", "_kept_inventory", "_symbolic_calls")
_OWN_WEIGHTS = ("_own_trainable_weights", "_own_fixed_weights")


def once(build: Callable[..., None]) -> Callable[..., None]:
    """Make `build` run only on an unbuilt layer, and leave it built or, on failure, as it was."""

    @functools.wraps(build)
    def guarded(layer: Owner, *args: Any, **kwargs: Any) -> None:
        layer._require_init()
        with layer._build_lock:  # two threads may each bring the first input
            return alone(layer, *args, **kwargs)

    def alone(layer: Owner, *args: Any, **kwargs: Any) -> None:
        if layer._building:  # super().build(...)
            return build(layer, *args, **kwargs)
        if layer.built:
            return None
        layer._follow_if_new()
        before = vars(layer) | {name: vars(layer)[name][:] for name in _OWN_WEIGHTS}
        settled = [] if layer._trainable or layer._freeze_when_built else layer.flatten_layers()
        layer._building = True
        try:
            with for_keeps(), layer._on_own_device():
                build(layer, *args, **kwargs)
        except BaseException:
            vars(layer).clear()
            vars(layer).update(before)
            raise
        layer._building, layer.built, layer._built_with = False, True, (args, kwargs)
        if layer._freeze_when_built:
            layer.trainable = False
        elif not layer._trainable:  # frozen by assignment, which missed the layers just made
            for part in layer.flatten_layers():
                if part not in settled:
                    part.trainable = False
        return None

    return guarded


def _other_name_for(attribute: str) -> Callable[[Any], Any]:
    def getter(layer: Any) -> Any:
        return getattr(layer, attribute)

    getter.__doc__ = f"Keras's other name for `{attribute}`."
    return getter


class Owner(Configurable):
    """Owns the weights and layers in its attributes, and in lists, tuples and dicts there."""

    __slots__ = ("_build_lock", "_kept_inventory")  # outside the attributes that the latter watches
    _build_lock: threading.RLock
    _kept_inventory: Inventory | None
    built = False
    _placed_on = "cpu"  # in the instance's attributes once it has been put somewhere
    _built_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls, *args, **kwargs)
        instance._build_lock, instance._kept_inventory = threading.RLock(), None
        return instance

    def __init__(self, name: str | None, trainable: bool, dtype: Any) -> None:
        self.name = name or fresh_name(type(self))
        self.dtype = FLOAT if dtype is None else np.dtype(dtype)
        if self.dtype.kind != "f":
            raise TypeError(f"{self!r}: expected a floating-point dtype, got {self.dtype}")
        self._trainable = bool(trainable)
        self._freeze_when_built = not trainable  # nested layers do not exist yet
        self._building = False
        self._own_trainable_weights: list[Weight] = []
        self._own_fixed_weights: list[Weight] = []
        if modes.device != "cpu":
            self._placed_on = modes.device

    def __repr__(self) -> str:
        return f"{type(self).__name__} {getattr(self, 'name', '')!r}"

    def __getstate__(self) -> Any:
        attributes, slots = cast(Any, object.__getstate__(self))
        users = {name: value for name, value in slots.items() if name not in _NOT_COPIED}
        return (dict(attributes), users) if users else dict(attributes)

    def _require_init(self) -> None:
        if not hasattr(self, "_own_trainable_weights"):
            raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__() first")

    def add_weight(
        self,
        shape: Sequence[int] = (),
        initializer: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        *,
        regularizer: Any = None,
        constraint: Any = None,
        name: str | None = None,
        resizable_axis: int | None = None,
        **unsupported: Any,
    ) -> Weight:
        """A new weight of this layer. `initializer` is a name or a function `(shape, dtype)`.

        By default floats start from "glorot_uniform" and other dtypes from "zeros". Along
        `resizable_axis`, `Model.resize_weight` can change its size, and loading takes the file's.
        """
        self._require_init()
        refuse_options("add_weight", unsupported)
        if self.built and not self._building:
            raise ValueError("cannot add a weight to a built layer; add it in __init__ or build")
        if any(size is None for size in shape):
            raise ValueError(f"expected a weight's sizes to be known, got shape {tuple(shape)}")
        shape = tuple(map(operator.index, shape))
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if initializer is None:
            initializer = "glorot_uniform" if dtype.kind == "f" else "zeros"
        loading = rebuilding.sandbox  # if so, the values are about to come from a file
        with for_keeps(), self._on_own_device():
            value = 0 if loading else initializers.get(initializer)(shape, dtype=dtype)
        name = name or f"weight_{len(self._own_trainable_weights) + len(self._own_fixed_weights)}"
        weight = Weight(value, dtype, trainable and self._trainable, f"{self.name}/{name}")
        if loading:
            loading.postpone(weight, shape, initializer)
        elif weight.device != self._placed_on:
            weight.data = devices.moved(weight.data, self._placed_on)
        if weight.shape != shape:
            raise ValueError(
                f"expected the initializer of {weight.name} to give shape {shape}, "
                f"got {weight.shape}"
            )
        if resizable_axis is not None:
            weight.resizable_axis = checked_axis(resizable_axis, len(shape))
        weight.regularizer = regularizers.get(regularizer)
        weight.constraint = constraints.get(constraint)
        (self._own_trainable_weights if trainable else self._own_fixed_weights).append(weight)
        return weight

    def _inventory(self) -> Inventory:
        inventory = self._kept_inventory
        if inventory is None or not inventory.is_current():
            inventory = Inventory(self, Owner)
            self._kept_inventory = None if inventory.holds_a_graph else inventory
        return inventory

    def flatten_layers(self) -> list[Layer]:
        """This layer and every layer inside it, once each, outer ones first."""
        return [self, *self._inventory().layers]  # type: ignore[list-item]

    @property
    def weights(self) -> list[Weight]:
        """Every weight once: this layer's own, trainable ones first, then each nested layer's."""
        return self._inventory().weights[:]

    @property
    def trainable_weights(self) -> list[Weight]:
        """The weights that training changes."""
        return [w for w in self._inventory().weights if w.requires_grad] if self._trainable else []

    @property
    def non_trainable_weights(self) -> list[Weight]:
        """The weights that training leaves alone."""
        return [weight for weight in self.weights if not (weight.trainable and self._trainable)]

    add_variable = add_weight
    compute_dtype = variable_dtype = overridable(_other_name_for("dtype"))
    variables = property(_other_name_for("weights"))
    trainable_variables = property(_other_name_for("trainable_weights"))
    non_trainable_variables = property(_other_name_for("non_trainable_weights"))

    @property
    def trainable(self) -> bool:
        """Set it to freeze or thaw this layer and all layers inside it."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self.flatten_layers():
            layer._trainable, layer._freeze_when_built = bool(value), False
            for weight in layer._own_trainable_weights:
                weight.trainable = value

    @overridable
    def device(self) -> str:
        """Where the weights are and the calls run: "cpu" or "cuda"."""
        return self._placed_on

    def to(self, device: str) -> Self:
        """Move this layer and those inside it to "cpu" or "cuda", and return it.

        Weights, their gradients, states and other tensors in attributes move in place: all of
        them or, on failure, none. Later builds and calls run there, and calls move their inputs.
        """
        layers = self.flatten_layers()
        moving.move(layers, device)
        for layer in layers:
            layer._placed_on = device
        return self

    def _on_own_device(self) -> AbstractContextManager[None]:
        return switched("device", self._placed_on)

    def _follow_if_new(self) -> None:
        """A layer that has no weights yet, and was not put anywhere, goes where it is built."""
        elsewhere = self._placed_on != modes.device and "_placed_on" not in vars(self)
        if elsewhere and not self.built and not self.weights:
            Owner.to(self, modes.device)

    def zero_grad(self) -> None:
        """Clear `grad` of every weight, which `backward` would otherwise add to."""
        for weight in self.weights:
            weight.grad = None

    def get_weights(self) -> list[np.ndarray]:
        """Copies of the values of `weights`."""
        return [weight.numpy().copy() for weight in self.weights]

    def set_weights(self, values: Sequence[TensorLike]) -> None:
        """Copy `values` into `weights`. If any does not fit, none is changed."""
        weights = self.weights
        if len(values) != len(weights):
            hint = "" if self.built else ". It is not built yet: call it, or its build, first."
            raise ValueError(f"{self!r}: expected {len(weights)} weights, got {len(values)}{hint}")
        pairs = [(w, Tensor(value, w.dtype)) for w, value in zip(weights, values, strict=True)]
        for weight, value in pairs:
            if not can_take(weight, value.shape):
                raise ValueError(
                    f"{self!r}: expected shape {weight.shape} for {weight.name}, got {value.shape}"
                )
        for weight, value in pairs:
            if value.shape == weight.shape:
                weight.assign(value)
            else:
                weight.data, weight.grad = value.to(weight.device).data.copy(), None

    def count_params(self) -> int:
        """The number of elements in all weights."""
        if not self.built:
            raise ValueError(f"{self!r} is not built yet: call it, or its build, first")
        return sum(weight.size for weight in self.weights)
