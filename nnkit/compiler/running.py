"""Running a plan as one step of autograd."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import tensor as ops
from ..tensor import autograd
from ..tensor.core import Tensor, wrap
from ..tensor.devices import Array, module_for
from ..tensor.modes import modes, switched
from .graph import Loop, Node, evaluate, in_order
from .plans import Plan
from .stepping import at_step, stacked

_Extent: TypeAlias = tuple[tuple[int, ...], int, int]  # the open sizes, length and time axis
_SMALL = 4096  # elements


def run(
    plan: Plan,
    sizes: tuple[int, ...],
    traced: Loop,
    inputs: list[Tensor],
    length: int,
    time_axis: int,
    device: str,
) -> list[Tensor]:
    """The loop's final carries and stacked ys, attached to the autograd graph."""
    arrays, flags, vertices = [], [], []
    for x in inputs:
        arrays.append(x.data)
        flags.append(x.requires_grad)
        vertices.append((x.origin or x) if x.requires_grad else None)
    prepared = tuple(flags) if modes.recording else ()
    forward = plan.passes.get((prepared, device))
    if forward is None:
        forward = plan.passes[prepared, device] = _Forward(plan, prepared, device)
    if forward.ranking is not None and traced.mask is not None:
        ranks = forward.ranking.arrays(arrays[len(traced.carries) + traced.mask], time_axis)
        arrays += map(ranks.__getitem__, forward.ranking)
    results, tape = forward.code.call(forward.pick(arrays), sizes, length, time_axis)
    outputs = [*map(wrap, results)]
    if forward.live:
        for position in forward.reused:
            arrays.append(results[position])
        extent = sizes, length, time_axis
        pull = functools.partial(_pull, forward, traced, extent, arrays, tape, vertices)
        autograd.join(outputs, forward.live, vertices, prepared, pull)
    return outputs


def _picker(
    offered: Sequence[Node | None], wanted: Sequence[Node | None]
) -> Callable[[list[Any]], Any]:
    """From a list with an item for each of `offered`, a sequence of those for `wanted`."""
    places = list(map({node: at for at, node in enumerate(offered)}.__getitem__, wanted))
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class _Forward:
    """All about a forward pass that is the same at each call with these inputs `prepared`."""

    def __init__(self, plan: Plan, prepared: tuple[bool, ...], device: str) -> None:
        self.plan, self.device = plan, device
        self.prepared = prepared or (False,) * len(plan.inputs)
        forward = plan.forward(self.prepared, device)
        self.code, self.ranking = forward.code, forward.ranking
        self.live = tuple(at for at, tracked in enumerate(forward.tracked) if tracked)
        self.reused = [position for _, position in forward.reused]
        self.kept = [*plan.inputs, *(forward.ranking or ()), *[node for node, _ in forward.reused]]
        self.pick = _picker(self.kept, self.code.inputs)
        self.backwards: dict[Any, _Backward] = {}


class _Backward:
    """The same for a backward pass, from the `seeded` outputs to the `wanted` inputs."""

    def __init__(
        self, forward: _Forward, wanted: tuple[bool, ...], seeded: tuple[int, ...]
    ) -> None:
        plan = forward.plan
        self.code, backward = plan.backward(forward.prepared, wanted, seeded, forward.device)
        self.seeds, self.may_invent_nan = list(backward.seeds), backward.may_invent_nan
        self.pick = _picker([*forward.kept, *backward.seeds.values()], self.code.inputs)
        found = set(backward.results).intersection(itertools.compress(plan.inputs, wanted))
        sources = [node if node in found else None for node in plan.inputs]
        self.spread = _picker([*backward.results, None], sources)
        """From the results and None, each input's gradient."""


def _pull(
    forward: _Forward,
    traced: Loop,
    extent: _Extent,
    kept: list[Array],
    tape: Any,
    vertices: list[Any],
    grads: list[Any],
    wanted: tuple[bool, ...],
) -> Sequence[Tensor | None]:
    create_graph = modes.recording
    if not create_graph:
        seeded = forward.live
        if len(seeded) > 1:
            seeded = tuple([at for at in seeded if grads[at] is not None])
        backward = forward.backwards.get((wanted, seeded))
        if backward is None:
            backward = forward.backwards[wanted, seeded] = _Backward(forward, wanted, seeded)
        arrays = kept[:]
        for at in backward.seeds:
            if (g := grads[at]) is not None:
                arrays.append(g.data)
            else:  # only a carry's can be missing
                arrays.append(module_for(forward.device).zeros(kept[at].shape, kept[at].dtype))
        computed, _ = backward.code.call(backward.pick(arrays), *extent, tape)
        if not (backward.may_invent_nan and any(map(_has_nan, computed))):
            return backward.spread([*map(wrap, computed), None])
    with switched("recording", True):
        revived = list(map(autograd.revived, kept, vertices))
        return _replayed(traced, revived, *extent[1:], grads, wanted, create_graph)


def _has_nan(array: Array) -> bool:
    if type(array) is np.ndarray and array.size <= _SMALL:  # `min` takes long to start
        return math.isnan(array.item(array.argmin()))
    return math.isnan(array.min())


def _replayed(
    loop: Loop,
    inputs: list[Tensor],
    length: int,
    time_axis: int,
    grads: list[Any],
    wanted: Sequence[bool],
    create_graph: bool,
) -> list[Tensor | None]:
    """Gradients from running the graph op by op."""
    given = {node: autograd.alias(x) for node, x in zip(loop.inputs, inputs, strict=True)}
    nodes, values, history = in_order(loop.outputs), dict(given), []
    for t in range(length):
        if loop.timed:
            values.update((x, at_step(given[x], t, time_axis)) for x in loop.xs)
        evaluate(nodes, values)
        history.append([values[y] for y in loop.ys])
        carries = [values[node] for node in loop.next_carries]
        values.update(zip(loop.carries, carries, strict=True))
    ys = stacked(history, time_axis) if loop.timed else history[0]
    seeded = [position for position, g in enumerate(grads) if g is not None]
    found = iter(
        ops.grad(
            [(carries + ys)[position] for position in seeded],
            [x for x, want in zip(given.values(), wanted, strict=True) if want],
            create_graph=create_graph,
            grad_outputs=[grads[position] for position in seeded],
            allow_unused=True,
        )
    )
    return [next(found) if want else None for want in wanted]
