"""The record of how tensors were computed, and the backward walk over it. It knows no one op."""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from . import accumulation, array_rules, devices, pointwise, tables
from .core import Tensor, TensorLike, as_tensor, wrap
from .devices import Array
from .dispatch import LARGE, on_one_device
from .modes import modes, switched, user_line
from .op import Op, Spec

Vertex: TypeAlias = "Origin | Tensor"  # a computed tensor's origin, or a leaf tensor itself
Flags: TypeAlias = tuple[bool, ...]  # one for each parent
Parts: TypeAlias = Any  # a gradient, or a list of parts that `accumulation.total` adds up
Backward: TypeAlias = Callable[[list[Any], Flags], Sequence[Tensor | None]]
serials = itertools.count(1)
pull_back_large = accumulation.pull_back  # the compiler puts one here that fuses a rule's ops
_serial_of = operator.attrgetter("serial")
_FREED = (
    "this graph was freed by an earlier backward pass. Pass retain_graph=True to that one, or "
    "compute the result again."
)


class Origin:
    """A step of the graph. It points to its inputs only, so graphs hold no reference cycles."""

    __slots__ = ("parents", "serial", "tracked")
    parents: Sequence[Vertex | None]
    serial: int
    tracked: Flags
    """Which of the parents are not None."""

    def pull(self, parts: Parts, wanted: Flags, retain: bool) -> Sequence[Any]:
        """Turn the parts of this step's gradient into one gradient a parent."""
        raise NotImplementedError


def vertex_of(tensor: Tensor) -> Vertex | None:
    return (tensor.origin or tensor) if tensor.requires_grad else None


class OpOrigin(Origin):
    """`forms` has each input's shape and dtype in turn; `inputs` their arrays, if they are read."""

    __slots__ = ("forms", "inputs", "line", "op", "output", "params")

    def __init__(
        self, op: Op, inputs: Sequence[Tensor], arrays: list[Array], output: Array, params: Any
    ) -> None:
        parents, tracked, forms, reads = [], [], [], op.reads
        for x in inputs:
            parents.append((x.origin or x) if x.requires_grad else None)
            tracked.append(x.requires_grad)
        for array in arrays:
            forms.append(array.shape)
            forms.append(array.dtype)
        self.serial, self.parents, self.tracked = next(serials), parents, tuple(tracked)
        self.op, self.params, self.forms = op, params, forms
        self.inputs: Sequence[Array] | None = arrays if reads in ("inputs", "both") else ()
        self.output = output if reads in ("output", "both") else None
        self.line = user_line() if modes.detecting_anomalies else None

    def pull(self, parts: Parts, wanted: Flags, retain: bool) -> Sequence[Any]:
        op, inputs = self.op, self.inputs
        if inputs is None:
            raise RuntimeError(_FREED)
        g = parts if type(parts) is Tensor else accumulation.total(parts)
        key = rule = None
        if op.has_plain_rule and type(g.data) is ndarray and not modes.recording:
            key = op, wanted, *self.forms, *self.params.values()
            rule = array_rules.written.get(key)
        grads = rule(g, self.output, *inputs) if rule else self._pull_by_ops(g, wanted, key)
        if modes.detecting_anomalies:
            self._refuse_nan(grads)
        if not retain:
            self.inputs = self.output = None
        return grads

    def _pull_by_ops(self, g: Tensor, wanted: Flags, key: Any) -> list[Any]:
        arrays = self.inputs or [*map(Spec, self.forms[::2], self.forms[1::2])]
        if modes.recording:
            inputs, output = [*map(revived, arrays, self.parents)], wrap(self.output, self)
        else:
            inputs, output = [*map(wrap, arrays)], wrap(self.output)
        if g.data.size >= LARGE:
            return pull_back_large(self.op, wanted, g, output, inputs, self.params)
        grads = accumulation.pull_back(self.op, wanted, g, output, inputs, self.params)
        if key is not None:
            array_rules.note_use(key, self.op, wanted, g, inputs, self.params)
        return grads

    def _refuse_nan(self, grads: Sequence[Any]) -> None:
        if any(isinstance(g, Tensor) and pointwise.isnan(g).any() for g in grads):
            where = "at {}:{}".format(*self.line) if self.line else "before detect_anomaly began"
            raise FloatingPointError(f"the gradient of {self.op.name}, called {where}, is NaN")


def revived(array: Array, vertex: Vertex | None) -> Tensor:
    """An input as the forward pass saw it, even if it is a weight that was assigned to since."""
    if not isinstance(vertex, Tensor):
        return wrap(array, vertex)
    return vertex if vertex.data is array else wrap(array, _Outlet(vertex, None))


class _Outlet(Origin):
    """Hands its gradient on: whole, or with its position among the outputs of a `_Joint`."""

    __slots__ = ("position",)

    def __init__(self, parent: Vertex, position: int | None) -> None:
        self.serial, self.parents, self.tracked = next(serials), (parent,), (True,)
        self.position = position

    def pull(self, parts: Parts, wanted: Flags, retain: bool) -> Sequence[Any]:
        g = accumulation.total(parts)
        return (g if self.position is None else (self.position, g),)


class _Joint(Origin):
    """A computation with any number of outputs and a backward function of its own.

    If only the output at `position` has a gradient, this is its origin. Otherwise outlets are.
    """

    __slots__ = ("backward", "count", "position")
    backward: Backward | None
    count: int
    position: int | None

    def pull(self, parts: Any, wanted: Flags, retain: bool) -> Sequence[Any]:
        if self.backward is None:
            raise RuntimeError(_FREED)
        grads: list[Any] = [None] * self.count
        if self.position is None:
            for position, gradient in parts:
                grads[position] = gradient
        else:
            grads[self.position] = parts if type(parts) is Tensor else accumulation.total(parts)
        found = self.backward(grads, wanted)
        if not retain:
            self.backward = None
        return found


def attach(
    outputs: Sequence[Tensor | None], inputs: Sequence[Tensor], backward: Backward
) -> list[Vertex | None]:
    """Make fresh `outputs` depend on `inputs` through `backward(output_grads, wanted)`.

    An output that received no gradient gives None. `backward` must not refer to the outputs.
    Returns the vertices of the inputs.
    """
    parents, tracked = list(map(vertex_of, inputs)), tuple([x.requires_grad for x in inputs])
    if modes.recording and True in tracked:
        live = [at for at, y in enumerate(outputs) if y is not None and y.data.dtype.kind == "f"]
        join(outputs, live, parents, tracked, backward)
    return parents


def join(
    outputs: Sequence[Any],
    live: Sequence[int],
    parents: Sequence[Vertex | None],
    tracked: Flags,
    backward: Backward,
) -> None:
    """`attach`, for a caller that knows the vertices, and which outputs have a gradient."""
    joint = _Joint()
    joint.serial, joint.parents, joint.tracked = next(serials), parents, tracked
    joint.backward, joint.count, joint.position = backward, len(outputs), None
    for position in live:
        output = outputs[position]
        output.requires_grad = True
        if len(live) == 1:
            output.origin, joint.position = joint, position
        else:
            output.origin = _Outlet(joint, position)


def alias(x: Tensor) -> Tensor:
    """A new vertex with the value of `x`, to take a partial derivative by."""
    vertex = vertex_of(x)
    return wrap(x.data, None if vertex is None else _Outlet(vertex, None))


def _history(roots: Iterable[Vertex], oldest: int) -> tuple[list[Origin], list[Vertex]]:
    """The origins that `roots` depend on, from the newest back to serial `oldest`.

    Also the vertices at which that ends: leaves, and older origins.
    """
    history: list[Origin] = []
    ends: list[Vertex] = []
    seen: set[Any] = {None}
    families: list[Iterable[Any]] = [roots]
    for family in families:
        for vertex in family:
            if vertex not in seen:
                seen.add(vertex)
                if isinstance(vertex, Origin) and vertex.serial >= oldest:
                    history.append(vertex)
                    families.append(vertex.parents)
                else:
                    ends.append(vertex)
    history.sort(key=_serial_of, reverse=True)
    return history, ends


def _leading_to(goals: set[Vertex], history: list[Origin]) -> set[Any]:
    useful = set(goals)
    for origin in reversed(history):
        if not useful.isdisjoint(origin.parents):
            useful.add(origin)
    return useful


def _walk(
    pending: dict[Any, Any], goals: set[Vertex] | None, oldest: int, retain: bool, create: bool
) -> dict[Any, Parts]:
    """From the seeds in `pending`, the gradients at `goals`, or at every leaf.

    It skips what leads to no goal, as all before serial `oldest` does.
    """
    history, ends = _history(pending, oldest)
    useful = None if goals is None or goals.issuperset(ends) else _leading_to(goals, history)
    found: dict[Any, Parts] = {}
    was_recording, modes.recording = modes.recording, create
    try:
        for origin in history:
            parts = pending.pop(origin, None)
            if parts is None:
                continue
            if goals and origin in goals:
                parts = found[origin] = accumulation.total(parts)
            parents, wanted = origin.parents, origin.tracked
            if useful is not None:
                wanted = tuple([parent in useful for parent in parents])
                if True not in wanted:
                    continue
            for at, g in enumerate(origin.pull(parts, wanted, retain)):
                if g is not None and wanted[at]:
                    parent = parents[at]
                    if parent in pending:
                        pending[parent] = accumulation.together(pending[parent], g)
                    else:
                        pending[parent] = g if type(g) is Tensor else [g]
        found |= pending
        # Rules hand one tensor to several inputs; assigning to one gradient must spare the rest.
        for vertex, parts in found.items():
            if type(parts) is Tensor and not create:
                found[vertex] = wrap(parts.data)
            else:
                found[vertex] = (alias if create else tables.separate)(accumulation.total(parts))
    finally:
        modes.recording = was_recording
    return found


def _seed(y: Tensor, weights: TensorLike) -> Tensor:
    if not isinstance(y, Tensor):
        raise TypeError(f"expected a Tensor to differentiate, got {type(y).__name__}")
    array = y._values("takes a gradient")
    if weights is None:
        if array.size != 1:
            raise ValueError(
                f"expected a tensor of one element to differentiate, got shape {y.shape}. "
                "Reduce it first, or give a gradient of that shape."
            )
        if type(array) is ndarray:
            return wrap(np.array(1, array.dtype, ndmin=array.ndim))
        return wrap(devices.module_for(y.device).ones(y.shape, y.dtype))
    if not isinstance(weights, Tensor) or weights.data.dtype is not array.dtype:
        with switched("device", y.device):
            weights = pointwise.convert_to_tensor(weights, y.dtype)
    if weights.data.shape != array.shape:
        raise ValueError(f"expected a gradient of shape {y.shape}, got {weights.shape}")
    return weights if weights.mask is None else alias(weights)


def _refuse_in_trace(use: str) -> None:
    if modes.trace is not None:
        modes.trace.refuse(use)


def backward(y: Tensor, gradient: TensorLike, retain_graph: bool, create_graph: bool) -> None:
    _refuse_in_trace("takes a gradient")
    root = vertex_of(y)
    if root is None:
        raise ValueError(
            "this tensor depends on none with requires_grad=True, or was computed under no_grad"
        )
    seeds = {root: _seed(y, gradient)}
    for leaf, g in _walk(seeds, None, 0, retain_graph or create_graph, create_graph).items():
        if leaf.grad is None:
            leaf.grad = g
        else:
            with switched("recording", create_graph):
                leaf.grad = leaf.grad + g


def grad(
    y: Tensor | Sequence[Tensor],
    xs: Tensor | Sequence[Tensor],
    create_graph: bool = False,
    *,
    grad_outputs: TensorLike = None,
    retain_graph: bool = False,
    allow_unused: bool = False,
) -> list[Any]:
    """The list of gradients dy/dx, each of the shape of its x. Leaves `.grad` alone.

    Parameters
    ----------
    y : Tensor of one element. With `grad_outputs`, any tensor or a list of them.
    xs : Tensor or list of them
    create_graph : make the gradients differentiable in turn; implies `retain_graph`
    grad_outputs : weights v of the shapes of y, to differentiate sum(v * y)
    retain_graph : allow another pass through the same graph
    allow_unused : give None for an x that y does not depend on, instead of raising
    """
    _refuse_in_trace("takes a gradient")
    vertices, oldest = _vertices([xs] if isinstance(xs, Tensor) else xs)
    if isinstance(y, Tensor) or not isinstance(y, Sequence):
        seed = _seed(y, grad_outputs)
        seeds = {y.origin or y: seed} if y.requires_grad else {}
    else:
        seeds = _seeds(y, [None] * len(y) if grad_outputs is None else grad_outputs, create_graph)
    goals: set[Any] = set(vertices)
    goals.discard(None)
    found = _walk(seeds, goals, oldest, retain_graph or create_graph, create_graph)
    grads = [*map(found.get, vertices)]
    if not allow_unused:
        for position, g in enumerate(grads):
            if g is None:
                is_off = vertices[position] is None
                why = "requires_grad is off on" if is_off else "y does not depend on"
                raise ValueError(f"grad: {why} xs[{position}]. Pass allow_unused=True to get None.")
    return grads


def _vertices(xs: Iterable[Tensor]) -> tuple[list[Vertex | None], int]:
    """Also the serial of the oldest, which is 0 for a leaf."""
    vertices: list[Vertex | None] = []
    oldest = sys.maxsize
    for x in xs:
        if not isinstance(x, Tensor) or x.data.dtype.kind != "f":
            got = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise TypeError(f"grad: expected xs[{len(vertices)}] to be a float Tensor, got {got}")
        if not x.requires_grad:
            vertices.append(None)
        elif x.origin is None:
            vertices.append(x)
            oldest = 0
        else:
            vertices.append(x.origin)
            oldest = min(oldest, x.origin.serial)
    return vertices, oldest


def _seeds(ys: Sequence[Tensor], weights: Sequence[TensorLike], create: bool) -> dict[Any, Any]:
    if len(weights) != len(ys):
        raise ValueError(f"grad: expected {len(ys)} grad_outputs, got {len(weights)}")
    seeds: dict[Any, Any] = {}
    for y, seed in zip(ys, map(_seed, ys, weights), strict=True):
        if (root := vertex_of(y)) in seeds:
            with switched("recording", create):
                seeds[root] = seeds[root] + seed
        elif root is not None:
            seeds[root] = seed
    return seeds


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """Decorator: `function(*inputs)` returns `(output, rule)`, and `rule` gives its gradient.

    `rule(upstream)` returns one gradient a positional input (None for none). Every tensor that
    needs a gradient must be among those inputs. A step that uses this runs eagerly.
    """

    @functools.wraps(function)
    @on_one_device
    def with_rule(*args: TensorLike, **options: Any) -> Tensor:
        _refuse_in_trace("uses custom_gradient")
        inputs = [alias(as_tensor(arg)) for arg in args]
        value, rule = function(*inputs, **options)
        value = as_tensor(value)
        _refuse_captured_weights(function, value, inputs)

        def pull(grads: list[Any], wanted: Sequence[bool]) -> list[Tensor | None]:
            found = rule(grads[0])
            found = found if isinstance(found, (tuple, list)) else [found]
            if len(found) != len(inputs):
                raise ValueError(f"expected {len(inputs)} custom gradients, got {len(found)}")
            return [
                accumulation.fitted(as_tensor(g), x) if want and g is not None else None
                for g, x, want in zip(found, inputs, wanted, strict=True)
            ]

        output = wrap(value.data)
        attach([output], inputs, pull)
        return output

    return with_rule


def _refuse_captured_weights(function: Any, value: Tensor, inputs: Sequence[Tensor]) -> None:
    seen: set[Vertex | None] = {None, *map(vertex_of, inputs)}
    pending = [vertex_of(value)]
    while pending:
        vertex = pending.pop()
        if vertex not in seen:
            if not isinstance(vertex, Origin):
                raise ValueError(
                    f"{function.__name__} uses a tensor that needs a gradient but is not one of "
                    "its positional inputs. Pass it in, or detach it."
                )
            seen.add(vertex)
            pending += vertex.parents
