"""The calls between a functional model's inputs and outputs: their order, and running them."""

from __future__ import annotations

from typing import Any, NamedTuple

from .. import tensor as ops
from ..layers import inference
from ..layers.checks import whole_numbers
from ..layers.input_layer import InputLayer
from ..layers.layer import Layer
from ..layers.masking import zero_padding
from ..layers.symbolic import Call, Symbolic
from ..tensor import deferred, nest
from ..tensor.core import Tensor, with_logits_alike
from ..tensor.nest import outline
from .ports import Ports, in_order


class _Step(NamedTuple):
    call: Call
    reads: list[tuple[int, int]]
    """For each symbolic one of the call's leaves, its position there and its slot."""
    writes: list[tuple[int, int]]
    """Likewise for its outputs."""
    frees: list[int]


class Graph:
    """Nothing here recurses along the calls, so a model may be any number of layers deep.

    Attributes
    ----------
    input, output : the nests of symbolic values, as given
    inputs, outputs : their leaves, dicts in the order of their keys
    calls : each after those it depends on
    calls_by_operation : those of each layer, and each call of a function, in Keras's order
    layers : in that order, which is that of the weights
    """

    def __init__(self, inputs: Any, outputs: Any) -> None:
        self.input, self.output = _copied("inputs", inputs), _copied("outputs", outputs)
        self.inputs, self.outputs = in_order(inputs), in_order(outputs)
        if len(set(self.inputs)) < len(self.inputs):
            raise ValueError(f"Model: expected each input once, got {self.inputs}")
        self._entries = {x: _entry_for(x) for x in self.inputs}
        self.calls, first_seen = self._traverse()
        self.calls_by_operation = self._by_depth(first_seen)
        self.layers = [x for x in self.calls_by_operation if isinstance(x, Layer)]
        names = [self._entries[x].name for x in self.inputs]
        if len(set(names)) < len(names):
            raise ValueError(f"Model: expected inputs with distinct names, got {names}")
        self.ports = Ports("input", inputs, names)
        self._plan()

    def source(self, x: Symbolic) -> Call:
        """The call that gives `x` in this graph."""
        return self._entries.get(x) or x.source  # type: ignore[return-value]

    def parents(self, call: Call) -> list[Call]:
        return [self.source(x) for x in in_order(call.arguments) if type(x) is Symbolic]

    def _traverse(self) -> tuple[list[Call], dict[Any, int]]:
        """Depth first from the outputs. Also numbers layers and functions as they are first met."""
        entries = set(self._entries.values())
        finished: dict[Call, None] = {}
        first_seen: dict[Any, int] = {}
        pending = [(self.source(x), False) for x in reversed(self.outputs)]
        while pending:
            call, parents_done = pending.pop()
            if call is None or (isinstance(call.layer, InputLayer) and call not in entries):
                missing = "a value" if call is None else repr(call.outputs[0])
                raise ValueError(
                    f"Model: the graph is disconnected. The outputs depend on {missing}, which is "
                    f"not among the inputs {[x.name for x in self.inputs]}."
                )
            if parents_done:
                finished[call] = None
            elif call not in finished:
                first_seen.setdefault(_operation(call), len(first_seen))
                pending.append((call, True))
                pending += [(parent, False) for parent in reversed(self.parents(call))]
        for place, entry in enumerate(self._entries.values(), -len(entries)):
            finished.setdefault(entry)  # an unused input, as in a model of another's features
            first_seen.setdefault(entry.layer, place)
        return list(finished), first_seen

    def _by_depth(self, first_seen: dict[Any, int]) -> dict[Any, list[Call]]:
        """Those farthest from the outputs first. A shared layer is as far as its farthest call."""
        below: dict[Call, int] = {}
        depths: dict[Any, int] = {}
        for call in reversed(self.calls):
            depth = max(below.get(call, 0), depths.get(_operation(call), 0))
            depths[_operation(call)] = depth
            for parent in self.parents(call):
                below[parent] = max(below.get(parent, 0), depth + 1)
        order = sorted(depths, key=lambda operation: (-depths[operation], first_seen[operation]))
        calls: dict[Any, list[Call]] = {operation: [] for operation in order}
        for call in self.calls:
            calls[_operation(call)].append(call)
        return calls

    def _plan(self) -> None:
        """Number the values, and note the step after which each can go."""
        slots = {x: slot for slot, x in enumerate(self.inputs)}
        last_use: dict[int, _Step] = {}
        self._steps = []
        for call in self.calls:
            if isinstance(call.layer, InputLayer):
                continue
            reads = [(at, slots[x]) for at, x in enumerate(call.leaves) if type(x) is Symbolic]
            fresh = [(at, y) for at, y in enumerate(call.outputs) if y not in slots]
            step = _Step(
                call, reads, [(at, slots.setdefault(y, len(slots))) for at, y in fresh], []
            )
            last_use.update((slot, step) for _, slot in step.reads + step.writes)
            self._steps.append(step)
        results, self._output_structure = nest.flatten(self.output)
        self._results, self._slot_count = [slots[y] for y in results], len(slots)
        for slot in last_use.keys() - set(self._results):
            last_use[slot].frees.append(slot)

    def matched(self, given: Any) -> list[Any]:
        """What `given` holds for each of `inputs`."""
        if isinstance(given, Tensor) and len(self.inputs) == 1:
            return [given]
        listed = self.ports.is_flat_list and type(given) in (list, tuple)
        if listed and list(map(type, given)) == [Tensor] * len(self.inputs):
            return list(given)
        parts = self.ports.spread("data", given)
        for name, part in zip(self.ports.names, parts, strict=True):
            if not isinstance(part, (Tensor, inference.Spec)):
                found = "none" if part is None else outline(part)
                raise ValueError(f"expected a tensor for the input {name!r}, got {found}")
        return parts

    def run(self, given: Any) -> Any:
        values: list[Any] = [None] * self._slot_count
        parts = self.matched(given)
        values[: len(parts)] = map(conformed, parts, self.inputs, self.ports.names)
        for call, reads, writes, frees in self._steps:
            leaves = call.leaves[:]
            for position, slot in reads:
                leaves[position] = values[slot]
            result = call.run(leaves)
            results = (
                [result] if isinstance(result, Tensor) or result is None else nest.leaves(result)
            )
            if len(results) != len(call.outputs):
                raise ValueError(
                    f"expected {len(call.outputs)} outputs from {call.name!r}, as when the model "
                    f"was made, got {len(results)}"
                )
            for position, slot in writes:
                values[slot] = results[position]
            for slot in frees:
                values[slot] = None
        if self._output_structure is None:
            return values[self._results[0]]
        results = [values[slot] for slot in self._results]
        return self.unwrapped(nest.rebuild(self._output_structure, results))

    @staticmethod
    def unwrapped(nested: Any) -> Any:
        """A list of one stands for its item."""
        return nested[0] if isinstance(nested, (list, tuple)) and len(nested) == 1 else nested


def conformed(x: Tensor, declared: Symbolic, name: str) -> Tensor:
    """`x` in the dtype of an input, if it has its shape, give or take a last axis of size 1."""
    shape, wanted = x.shape, declared.spec.shape
    if shape[1:] != wanted[1:] or not shape:
        fitted = fitted_shape(shape, wanted, name)
        if fitted != shape:
            x = with_logits_alike(lambda values: ops.reshape(values, fitted), x)
    dtype = declared.spec.dtype
    if x.dtype == dtype:
        return x
    if dtype.kind == "f":
        return ops.cast(x, dtype)
    whole = whole_numbers(f"values for the input {name!r}", zero_padding(x))
    narrowed = ops.cast(whole, dtype)
    if x.trace is None:
        message = f"expected values for the input {name!r} that fit its dtype {dtype}"
        deferred.check((narrowed.data != whole.data).any(), lambda: ValueError(message))
    return narrowed


def fitted_shape(shape: Any, wanted: Any, name: str) -> Any:
    for candidate in (shape, shape[:-1] if shape[-1:] == (1,) else (), (*shape, 1)):
        if inference.fits(candidate, wanted) and (len(candidate) <= len(shape) or wanted[-1] == 1):
            return candidate
    raise ValueError(f"expected the input {name!r} to have shape {wanted}, got {shape}")


def _copied(role: str, nested: Any) -> Any:
    leaves, structure = nest.flatten(nested)
    if not leaves or any(type(x) is not Symbolic for x in leaves):
        raise TypeError(
            f"Model: expected {role} that come from nk.Input, alone or in lists and dicts, "
            f"got {outline(nested)}"
        )
    return nest.rebuild(structure, leaves)


def _entry_for(x: Symbolic) -> Call:
    """A model may start in the middle of another, where there is no `InputLayer` yet."""
    if x.source is not None and isinstance(x.source.layer, InputLayer):
        return x.source
    return InputLayer(batch_shape=x.shape, dtype=x.dtype).output.source


def _operation(call: Call) -> Any:
    return call if call.layer is None else call.layer
