"""Running a step on symbolic tensors to get its graph.

Nodes are shared between traces, which makes a repeated trace a series of dictionary hits, and makes
equal graphs equal tuples.
"""

from __future__ import annotations

import gc
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..tensor import masks, nest
from ..tensor.core import Tensor, wrap
from ..tensor.devices import cuda_number, module_for, moved
from ..tensor.indexing import GATHER, POSITIONS, SCATTER_ADD
from ..tensor.modes import modes
from ..tensor.op import Kind, Op, Shape
from ..tensor.pointwise import POWER, STOP_GRADIENT
from ..tensor.random import SeedGenerator
from .errors import ImpureStepError, Uncompilable
from .graph import INPUT, Graph, Loop, Node
from .stepping import Scan, advance, kept_output, step_shape

_MAX_SHARED_NODES = 50_000
_MOST_WAITS = 2000  # in a finalizer, the collection is this thread's own and does not end
_SMALL_ARRAY = 4096
_KEY = np.dtype("uint32")
_ESCAPED = (
    "a traced tensor escaped from its step, by being stored in an attribute, a list or an outer "
    "variable. It holds no values. Return it instead, by itself or in tuples, lists and dicts."
)
_shared = Graph()
_known = _shared.nodes.get
_recalled: dict[Any, Any] = {}  # the nodes that composite functions gave


class Output(NamedTuple):
    """Marks the place of an output in a function's result."""

    mask: Tensor | None
    squashed_by: str | None
    """If so, its logits are the next output."""


class _Numbers(NamedTuple):
    """What a composite function adds to a trace's inputs."""

    values: dict[Node, Tensor]
    nodes: dict[Tensor, Node]
    bits: list[bytes]


@dataclass(slots=True)
class Recording:
    """A finished trace: the graph, and this call's value for each of its inputs."""

    loop: Loop = field(init=False)
    structure: nest.Structure = None
    arguments: dict[Node, Tensor] = field(default_factory=dict)
    draws: dict[SeedGenerator, list[Node]] = field(default_factory=dict)
    literals: dict[Node, Tensor] = field(default_factory=dict)
    """Those of the arguments that were plain numbers."""
    numbers: list[bytes] = field(default_factory=list)
    leaves: list[Any] = field(default_factory=list)
    made_large_arrays: bool = False
    device: str = "cpu"
    reused: bool = False

    def settle_device(self) -> bool:
        """Move the plain numbers to where the tensors are. False if they are on several devices."""
        found = {x.device for node, x in self.arguments.items() if node not in self.literals}
        if (found or {modes.device}) == {"cuda"}:
            self.device = "cuda"
            self.literals = {node: wrap(cuda_number(x.data)) for node, x in self.literals.items()}
            self.arguments |= self.literals
        return len(found) < 2

    def result(self, outputs: list[Tensor]) -> Any:
        """What the traced function returned, with `outputs` in place of its traced tensors."""
        remaining, leaves = iter(outputs), []
        for leaf in self.leaves:
            if type(leaf) is Output:
                mask, squashed_by = leaf
                leaf = next(remaining)
                leaf.mask = mask
                if squashed_by is not None:
                    leaf.squashed = squashed_by, next(remaining)
                    leaf.squashed[1].mask = mask
            leaves.append(leaf)
        return nest.rebuild(self.structure, leaves)

    def without_tensors(self) -> Recording:
        """A copy that can be kept, since it holds none of the call's arrays."""
        kept = Recording(self.structure, draws=self.draws, leaves=self.leaves, device=self.device)
        kept.loop = self.loop
        return kept

    def fresh_keys(self, length: int, time_axis: int) -> dict[Node, Tensor]:
        """For each draw of each step, the key that it would get in a plain loop."""
        found = {}
        for stream, nodes in self.draws.items():
            keys = stream.take_keys(length * len(nodes)).reshape(length, len(nodes), 2)
            for at, node in enumerate(nodes):
                own = keys[:, at] if self.device == "cpu" else moved(keys[:, at], self.device)
                found[node] = wrap(own.swapaxes(0, time_axis) if self.loop.timed else own[0])
        return found


class Trace:
    """Receives the ops on its tensors. Every other tensor and number becomes an input."""

    __slots__ = (
        "__weakref__",
        "captured",
        "found",
        "inputs",
        "inside_composite",
        "keys",
        "open",
        "recording",
        "refusal",
        "timed",
    )

    def __init__(self, timed: bool) -> None:
        self.timed = timed
        self.found = Recording()
        self.captured: dict[Tensor, Node] = {}
        self.keys: list[Node] = []
        self.inputs = 0
        self.recording = modes.recording
        self.open, self.inside_composite = True, False
        self.refusal: Uncompilable | None = None

    @property
    def device(self) -> str:
        """That of the traced tensors, which is that of the first real one among the inputs."""
        given = (x for node, x in self.found.arguments.items() if node not in self.found.literals)
        return next((x.device for x in given), modes.device)

    def input(self, value: Tensor | None, shape: Shape, dtype: np.dtype) -> Node:
        self.inputs += 1
        node = _known((INPUT, (), self.inputs, shape, dtype))  # as `Graph.node`, without the calls
        node = node or _shared.input(self.inputs, shape, dtype)
        if value is not None:
            self.found.arguments[node] = value
        return node

    def node_of(self, x: Tensor) -> Node:
        if x.trace is self:
            return x.data
        if x.trace is not None:
            raise ImpureStepError(_ESCAPED)
        node = self.captured.get(x)
        if node is None:
            node = self.captured[x] = self.input(x, x.data.shape, x.data.dtype)
        return node

    def number(self, array: np.ndarray) -> Tensor:
        if self.inside_composite:
            return wrap(_shared.number(array).data, None, self)
        self.found.numbers.append(array.tobytes())
        value = wrap(array)
        node = self.captured[value] = self.input(value, (), array.dtype)
        self.found.literals[node] = value
        return wrap(node, None, self)

    def draw_key(self, stream: SeedGenerator) -> Tensor:
        node = self.input(None, (2,), _KEY)
        self.keys.append(node)
        self.found.draws.setdefault(stream, []).append(node)
        return wrap(node, None, self)

    def note_array(self, array: np.ndarray) -> None:
        """The step made a tensor from plain data, which an impure step would vary."""
        if array.size <= _SMALL_ARRAY:
            self.found.numbers.append(array.tobytes())
        else:
            self.found.made_large_arrays = True

    def record(self, op: Op, inputs: Sequence[Tensor], params: dict[str, Any]) -> Tensor:
        if not self.open:
            raise ImpureStepError(_ESCAPED)
        if (op is GATHER or op is SCATTER_ADD) and len(inputs) > 2:
            sizes = params.get("shape") or inputs[0].data.shape
            inputs = [inputs[0], *map(self._index, inputs[1:], sizes, range(len(sizes)))]
        nodes: tuple[Node, ...] = ()
        masked = False
        for x in inputs:
            nodes += (x.data if x.trace is self else self.node_of(x),)
            if x.mask is not None:
                masked = True
        node = _known((op, nodes, *params.values()) if params else (op, nodes))
        if node is None:
            if op.kind is Kind.EAGER_ONLY or (op is POWER and nodes[0].dtype.kind != "f"):
                self.refuse(f"needs {op.name} of {nodes[0].dtype}", "Move that out of the step.")
            node = _shared.node(op, nodes, params)
        if not modes.recording and self.recording:
            node = _shared.node(STOP_GRADIENT, (node,), {})
        result = wrap(node, None, self)
        if masked:
            result.mask = masks.passed_on(op, inputs, result, params)
        return result

    def _index(self, index: Tensor, size: int, axis: int) -> Tensor:
        """One from outside that only counts along its axis, as arange(batch)[:, None] does, is
        traced as such. That is what proves the rows independent, and it needs no range check."""
        if index.trace is not None or index.data.shape[axis : axis + 1] != (size,):
            return index
        array = index._values()
        others = [at for at in range(array.ndim) if at != axis]
        if any(array.shape[at] > 1 and array.strides[at] for at in others):
            return index
        line = array[tuple(0 if at in others else slice(None) for at in range(array.ndim))]
        if line.tolist() != list(range(size)):
            return index
        return self.record(POSITIONS, [index], {"axis": axis})

    def recall(self, function: Callable[..., Any], args: Any, kwargs: Any, fixed: bool) -> Any:
        """`function(*args, **kwargs)`, which gives a tensor or a list of them.

        The numbers that it uses become constants if they are `fixed`, and otherwise inputs.
        """
        fixed = fixed or self.inside_composite
        key = [function, modes.recording == self.recording, *kwargs]
        outside: list[Tensor] | None = None if fixed else []
        if not self._describe((*args, *kwargs.values()), key, outside):
            return function(*args, **kwargs)
        if outside:
            if Node not in map(type, key):  # then it runs once, before the compiled code
                return function(*args, **kwargs)
            key += map(self.node_of, outside)
        full_key = *key, fixed or -self.inputs
        known = _recalled.get(full_key)
        if known is None:
            return self._remember(full_key, function, args, kwargs, fixed)
        nodes, numbers = known
        if numbers is not None:
            self._add_numbers(numbers)
        if type(nodes) is list:
            return [wrap(node, None, self) for node in nodes]
        return wrap(nodes, None, self)

    def _remember(self, key: Any, function: Any, args: Any, kwargs: Any, fixed: bool) -> Any:
        inputs, literals, noted = self.inputs, len(self.found.literals), len(self.found.numbers)
        nested, self.inside_composite = self.inside_composite, fixed
        try:
            result = function(*args, **kwargs)
        finally:
            self.inside_composite = nested
        values = dict(list(self.found.literals.items())[literals:])
        plain = all(x.trace is self for x in nest.leaves(result))
        if plain and self.inputs == inputs + len(values):
            nodes = {value: node for node, value in values.items()}
            numbers = _Numbers(values, nodes, self.found.numbers[noted:]) if values else None
            _recalled[key] = nest.map_leaves(self.node_of, result), numbers
        return result

    def _add_numbers(self, numbers: _Numbers) -> None:
        found = self.found
        self.inputs += len(numbers.values)
        self.captured |= numbers.nodes
        found.arguments |= numbers.values
        found.literals |= numbers.values
        found.numbers += numbers.bits

    def _describe(self, args: Any, key: list[Any], outside: list[Tensor] | None) -> bool:
        """Add `args` to the key, unless they hold something that may differ in another trace.

        Floats and tensors from outside the trace pass only if there is a list for the latter.
        """
        for arg in args:
            kind = type(arg)
            if kind is int or kind is str or arg is None or arg is Ellipsis:
                key.append(arg)
            elif isinstance(arg, Tensor):
                if arg.mask is None and arg.trace is self:
                    key.append(arg.data)
                elif arg.mask is None and outside is not None:
                    key.append(Tensor)
                    outside.append(arg)
                else:
                    return False
            elif kind is bool or (kind is float and outside is not None):  # 1 == 1.0 == True
                key += kind, repr(arg)
            elif kind is tuple or kind is list or kind is slice:
                parts = (arg.start, arg.stop, arg.step) if kind is slice else arg
                key += kind, len(parts)
                if not self._describe(parts, key, outside):
                    return False
            else:
                return False
        return True

    def refuse(
        self, action: str, remedy: str = "Use tensor ops instead, such as nk.where for a branch."
    ) -> NoReturn:
        if not self.open:
            raise ImpureStepError(_ESCAPED)
        self.refusal = Uncompilable(action, remedy)
        raise self.refusal

    def refuse_assignment(self) -> NoReturn:
        if self.timed:
            raise ImpureStepError(
                "the step assigns to a tensor. Keep what changes in the carry, and assign after."
            )
        self.refuse("assigns to a tensor", "Return the new value, and assign it outside.")

    def finish(
        self, carries: Any, xs: Any, next_carries: Any, ys: Any, mask: int | None = None
    ) -> None:
        outputs = [tuple(map(self.node_of, group)) for group in (next_carries, ys)]
        self.found.loop = Loop(
            tuple([x.data for x in carries]),
            (*[x.data for x in xs], *self.keys),
            tuple(self.captured.values()),
            outputs[0],
            outputs[1],
            (),
            self.timed,
            mask,
        )


def _traced(body: Callable[..., None], timed: bool, *args: Any) -> Recording:
    if len(_shared.nodes) + len(_recalled) > _MAX_SHARED_NODES:
        _shared.nodes.clear()
        _recalled.clear()
    trace = modes.trace = Trace(timed)
    try:
        body(trace, *args)
    finally:
        modes.trace, trace.open = None, False
    if trace.refusal is not None:  # the step caught it, and may have gone another way
        raise trace.refusal
    found, alive = trace.found, weakref.ref(trace)
    del trace
    for generation in range(5):  # each traced tensor keeps its trace alive
        if alive() is None:
            return found
        _collect(min(generation, 2))
    raise ImpureStepError(_ESCAPED)


def _collect(generation: int) -> None:
    """`gc.collect` does nothing while another thread is in a collection, so wait for that one."""
    for _ in range(_MOST_WAITS):
        earlier = gc.get_stats()[generation]["collections"]
        gc.collect(generation)
        if gc.get_stats()[generation]["collections"] > earlier:
            return
        time.sleep(0.001)


def trace_scan(scan: Scan) -> Recording:
    return _traced(_scan_body, True, scan)


def _scan_body(trace: Trace, scan: Scan) -> None:
    def stand_in(x: Tensor, shape: Shape) -> Tensor:
        return wrap(trace.input(x, shape, x.data.dtype), None, trace)

    carries = [stand_in(x, x.data.shape) for x in scan.init]
    xs = [stand_in(x, step_shape(x, scan.time_axis)) for x in scan.xs]
    real = None if scan.mask is None else stand_in(scan.mask, step_shape(scan.mask, scan.time_axis))
    after, ys, trace.found.structure = advance(scan, carries, xs, real)
    if scan.last_only:
        zeros = module_for(trace.device).zeros
        previous = [stand_in(wrap(zeros(y.shape, y.dtype)), y.shape) for y in ys]
        carries += previous
        after += [kept_output(real, y, old) for y, old in zip(ys, previous, strict=True)]
        ys = []
    if real is None:
        trace.finish(carries, xs, after, ys)
    else:
        trace.finish(carries, [*xs, real], after, [kept_output(real, y) for y in ys], mask=len(xs))


def trace_call(function: Callable[..., Any], args: Any, kwargs: Any) -> Recording:
    return _traced(_call_body, False, function, args, kwargs)


def _holds_tensors(nested: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in nest.leaves(nested))


def _as_traced(trace: Trace, x: Any) -> Any:
    """As a closure that called itself, this would keep the trace alive until a collection."""
    if isinstance(x, Tensor):
        traced = wrap(trace.node_of(x), None, trace)
        traced.mask = x.mask
        traced.squashed = x.squashed and (x.squashed[0], _as_traced(trace, x.squashed[1]))
        return traced
    if isinstance(x, (tuple, list, dict)) and _holds_tensors(x):
        return nest.map_leaves(lambda leaf: _as_traced(trace, leaf), x)
    return x


def _call_body(trace: Trace, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
    args = [_as_traced(trace, x) for x in args]
    kwargs = {name: _as_traced(trace, value) for name, value in kwargs.items()}
    leaves, trace.found.structure = nest.flatten(function(*args, **kwargs))
    ys = []
    for leaf in leaves:
        if not isinstance(leaf, Tensor) or leaf.trace is None:
            trace.found.leaves.append(leaf)
            continue
        if isinstance(leaf.mask, Tensor) and leaf.mask.trace is not None:
            trace.refuse("computes a mask", "Set the mask outside the function.")
        trace.found.leaves.append(Output(leaf.mask, leaf.squashed and leaf.squashed[0]))
        ys += [leaf] if leaf.squashed is None else [leaf, leaf.squashed[1]]
    trace.finish((), (), (), ys)
