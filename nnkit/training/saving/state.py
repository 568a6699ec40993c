"""The part of a file that goes into a model which already exists: weights, and the state of a run.

Reading gives a list of changes and makes none, so that a failure leaves the model as it was.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...layers.config import is_built_in
from ...layers.layer import Layer
from ...layers.weight import can_take
from ...optim import Optimizer
from ...optim.slots import Slots
from ...recurrent.carrying import PLACES
from ...tensor import devices, nest, tables
from ...tensor.core import Tensor
from ...tensor.random import SeedGenerator
from .container import Arrays
from .errors import Refusal
from .fields import LEARNING_RATE, READ_ONLY, fields_of, held_by, require_can_set, set_field
from .values import Decoder, Encoder, is_data

Change: TypeAlias = Callable[[], None]
Shape: TypeAlias = tuple[int, ...]
_STATE_OF = "the optimizer's state of "


class _Parts:
    """What has state in a model, in an order that the same code gives every time."""

    def __init__(self, model: Layer) -> None:
        self.layers = model.flatten_layers()
        held = {id(x): x for layer in self.layers for _, x in held_by(fields_of(layer))}.values()
        self.optimizers = [x for x in held if isinstance(x, Optimizer)]
        self.streams = [x for x in held if isinstance(x, SeedGenerator)]
        self.tensors: list[Tensor] = [*model.weights, *(x for x in held if type(x) is Tensor)]


def stored_weights(model: Layer, arrays: Arrays) -> dict[str, Any]:
    """The entries of a manifest that `load_weights` reads."""
    encode = Encoder(arrays).encode
    return {
        "weights": [
            {"name": w.name, "trainable": w.trainable, "array": arrays.add(w.numpy())}
            for w in model.weights
        ],
        "buffers": [
            [*place, encode(_detached(value))] for place, (_, value) in _buffers(model).items()
        ],
    }


def weight_changes(model: Layer, manifest: dict[str, Any], arrays: Any) -> list[Change]:
    weights, entries = model.weights, manifest["weights"]
    if len(weights) != len(entries):
        hint = "" if model.built else ". It is not built yet: call it, or its build, first."
        raise Refusal(f"expected {len(weights)} weights for {model!r}, got {len(entries)}{hint}")
    changes = _value_changes(weights, [entry["array"] for entry in entries], arrays)
    decode, buffers = Decoder(arrays).decode, _buffers(model)
    for *place, stored in manifest["buffers"]:
        if tuple(place) in buffers:
            layer, present = buffers[tuple(place)]
            changes += _buffer_changes(layer, place[-1], present, decode(stored))
    return changes


def _value_changes(tensors: Sequence[Tensor], numbers: Sequence[int], arrays: Any) -> list[Change]:
    pairs = list(zip(tensors, numbers, strict=True))
    for tensor, number in pairs:
        shape = arrays.describe(number)[0]
        _require_fit(tensor, shape if can_take(tensor, shape) else tensor.shape, number, arrays)
    return [functools.partial(setattr, x, "data", _read_for(x, n, arrays)) for x, n in pairs]


def _require_fit(tensor: Tensor, expected: Shape, number: int, arrays: Any, role: str = "") -> None:
    shape, dtype = arrays.describe(number)
    if shape != expected or dtype.kind != tensor.dtype.kind:
        raise Refusal(
            f"expected {tensor.dtype} of shape {expected} for {role}"
            f"{getattr(tensor, 'name', 'a tensor')}, got {dtype} of shape {shape}"
        )


def _read_for(tensor: Tensor, number: int, arrays: Any) -> Any:
    return devices.moved(arrays.read(number).astype(tensor.dtype, copy=False), tensor.device)


def _buffers(model: Layer) -> dict[tuple[str, int, str], tuple[Layer, Any]]:
    """Arrays in the attributes of users' layers, by class, number in that class, and attribute."""
    found = {}
    counts: dict[str, int] = {}
    for layer in model.flatten_layers():
        kind = type(layer).__name__
        if not is_built_in(type(layer)):
            counts[kind] = counts.get(kind, -1) + 1
            for name, value in fields_of(layer).items():
                leaves = nest.leaves(value)
                plain = leaves and all(type(leaf) in (np.ndarray, Tensor) for leaf in leaves)
                if plain and is_data(_detached(value)):
                    found[kind, counts[kind], name] = layer, value
    return found


def _detached(value: Any) -> Any:
    return nest.map_leaves(lambda x: Tensor(x.data) if _is_trained(x) else x, value)


def _is_trained(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad and value.origin is None


def _buffer_changes(layer: Layer, name: str, present: Any, stored: Any) -> list[Change]:
    """One of another shape is no part of what was learned: a cache, or a table of another size."""
    (old, structure), new = nest.flatten(present), nest.leaves(stored)
    if [(type(x), x.shape) for x in old] != [(type(x), x.shape) for x in new]:
        return []
    pairs = list(zip(old, new, strict=True))
    changes: list[Change] = [functools.partial(a.assign, b) for a, b in pairs if _is_trained(a)]
    leaves = [a if _is_trained(a) else b.astype(a.dtype) for a, b in pairs]
    return [*changes, functools.partial(set_field, layer, name, nest.rebuild(structure, leaves))]


def stored_run(model: Layer, arrays: Arrays) -> dict[str, Any]:
    """The entry of a manifest that only `restore` reads."""
    parts, encode = _Parts(model), Encoder(arrays).encode
    positions = {id(tensor): position for position, tensor in enumerate(parts.tensors)}

    def entry(thing: Any) -> dict[str, Any]:
        fields = {name: encode(value) for name, value in _running_fields(thing).items()}
        return {"class": type(thing).__name__, "fields": fields}

    return {
        "layers": [entry(layer) for layer in parts.layers],
        "streams": [entry(stream) for stream in parts.streams],
        "optimizers": [
            entry(optimizer) | {"slots": stored_slots(optimizer, positions, arrays)}
            for optimizer in parts.optimizers
        ],
    }


def _running_fields(thing: Any) -> dict[str, Any]:
    """What a callback or a step may have changed: of nnkit's layers, only floats such as rates,
    and the states of stateful ones."""
    floats_only = isinstance(thing, Layer) and is_built_in(type(thing))
    return {
        name: value
        for name, value in fields_of(thing).items()
        if name not in (*READ_ONLY, "name", "built")
        and (name.startswith("#") or name in PLACES or isinstance(value, float) or not floats_only)
        and is_data(value)
    }


def run_changes(model: Layer, manifest: dict[str, Any], arrays: Any) -> list[Change]:
    if "run" not in manifest:
        raise Refusal("it holds weights alone, and nothing of the optimizer; use load_weights")
    parts, run, decode = _Parts(model), manifest["run"], Decoder(arrays).decode
    changes: list[Change] = [
        functools.partial(setattr, weight, "trainable", entry["trainable"])
        for weight, entry in zip(model.weights, manifest["weights"], strict=True)
    ]
    for role in ("layers", "streams", "optimizers"):
        things, entries = getattr(parts, role), run[role]
        expected, found = [type(x).__name__ for x in things], [entry["class"] for entry in entries]
        if expected != found:
            raise Refusal(f"expected the {role} of {model!r}, {expected}, got {found}")
        for thing, entry in zip(things, entries, strict=True):
            fields = {name: decode(value) for name, value in entry["fields"].items()}
            require_can_set(thing, fields)
            held = vars(thing)
            fields |= {n: held[n] for n, x in fields.items() if n in held and _is_same(held[n], x)}
            changes += [functools.partial(set_field, thing, *field) for field in fields.items()]
    shapes: dict[Tensor, Shape] = {
        weight: arrays.describe(entry["array"])[0]
        for weight, entry in zip(model.weights, manifest["weights"], strict=True)
    }
    for optimizer, entry in zip(parts.optimizers, run["optimizers"], strict=True):
        if LEARNING_RATE not in entry["fields"] and is_data(fields_of(optimizer)[LEARNING_RATE]):
            raise Refusal(f"it was trained with a schedule, which {optimizer.name} here lacks")
        pairs = [(parts.tensors[position], numbers) for position, numbers in entry["slots"]]
        slots = {**optimizer.slots, **dict.fromkeys(parts.tensors)}
        slots = {w: s for w, s in slots.items() if s is not None}
        slots |= read_slots(pairs, arrays, shapes)
        changes.append(functools.partial(setattr, optimizer, "slots", slots))
    return changes


def _is_same(present: Any, stored: Any) -> bool:
    """Then `present` stays, since a callback may steer the layer through that very object."""
    if type(present) is not type(stored) or not is_data(present):
        return False
    if isinstance(present, dict):
        return _is_same(list(present.items()), list(stored.items()))
    if isinstance(present, (list, tuple)):
        return len(present) == len(stored) and all(map(_is_same, present, stored))
    if isinstance(present, Tensor):
        return _is_same([present.numpy(), present.mask], [stored.numpy(), stored.mask])
    if isinstance(present, np.ndarray):
        return present.dtype == stored.dtype and np.array_equal(present, stored)
    return bool(present == stored)


def stored_slots(optimizer: Optimizer, numbers: Mapping[int, int], arrays: Arrays) -> list[Any]:
    """Pairs of a weight's number and its slots, for the weights that `numbers` has.

    The slots are numbers of arrays. A dict of the named ones follows them, if there are any.
    """

    def entry(weight: Tensor, slot: Tensor) -> Any:
        part = tables.rows_of(slot)
        if part is not None:
            return [arrays.add(devices.moved(array, "cpu")) for array in part[:2]]
        number = arrays.add(slot.numpy())
        _require_fit(weight, weight.shape, number, arrays, _STATE_OF)
        return number

    stored = []
    for weight, slots in optimizer.slots.items():
        if id(weight) in numbers:
            named = {name: entry(weight, slot) for name, slot in slots.named.items()}
            entries = [entry(weight, slot) for slot in slots]
            stored.append([numbers[id(weight)], [*entries, named] if named else entries])
    return stored


def read_slots(
    pairs: list[tuple[Tensor, list[Any]]], arrays: Any, shapes: dict[Tensor, Shape] | None = None
) -> dict[Tensor, Slots]:
    """`shapes` are those that weights are about to have, if they have not been given them yet."""
    found = {}
    for weight, entries in pairs:
        shape = (shapes or {}).get(weight, weight.shape)
        *listed, named = entries if entries and type(entries[-1]) is dict else [*entries, {}]
        found[weight] = Slots(
            [_read_slot(weight, shape, number, arrays) for number in listed],
            {
                name: (_read_rows if type(x) is list else _read_slot)(weight, shape, x, arrays)
                for name, x in named.items()
            },
        )
    return found


def _read_slot(weight: Tensor, shape: Shape, number: Any, arrays: Any) -> Tensor:
    _require_fit(weight, shape, number, arrays, _STATE_OF)
    return Tensor(_read_for(weight, number, arrays), device=weight.device)


def _read_rows(weight: Tensor, whole: Shape, numbers: Any, arrays: Any) -> Tensor:
    """A sum of gradients that is stored as some rows' numbers and values."""
    (count, kind), (shape, dtype) = map(arrays.describe, numbers)
    length = whole[0]
    if (kind.kind, dtype.kind, shape) == ("i", "f", count + whole[1:]) and (
        len(count) == 1 and count[0] <= length
    ):
        rows = arrays.read(numbers[0])
        if (np.diff(rows, prepend=-1, append=length) > 0).all():
            values = _read_for(weight, numbers[1], arrays)
            part = tables.Lookup(devices.moved(rows, weight.device), values, length)
            return tables.RowGradient(part)
    name = getattr(weight, "name", "a tensor")
    raise Refusal(f"expected ascending rows of shape {whole} for {_STATE_OF}{name}")
