"""Turning a trace with this call's sizes into a loop for any sizes.

Steps see plain ints in `.shape`. Afterwards the shape rules run again on sizes that note what the
rules relied on: which are equal, and which have a particular value. All others are left open.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..tensor.op import Op, Shape
from .graph import INPUT, Graph, Loop, Node, dim


class _Size:
    """A member of a set of sizes that must be equal (union-find)."""

    def __init__(self, value: int) -> None:
        self.value, self.leader, self.fixed = value, self, False

    def root(self) -> _Size:
        size = self
        while size.leader is not size:
            size.leader = size.leader.leader
            size = size.leader
        return size

    def fix(self) -> int:
        self.root().fixed = True
        return self.value

    def unify(self, other: Any) -> bool:
        """Whether the two are equal now. If so, they must stay equal."""
        if not isinstance(other, _Size):
            return self.value == other and self.fix() == other
        if self.value == other.value:
            mine, theirs = self.root(), other.root()
            theirs.leader, mine.fixed = mine, mine.fixed or theirs.fixed
        return self.value == other.value

    __int__ = fix
    __eq__ = unify  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]


class Outline(NamedTuple):
    """A loop with a `Dim` for each open size. It is equal for traces that differ only in those."""

    steps: tuple[tuple[Op, tuple[int, ...], tuple[tuple[str, Any], ...]], ...]
    """For each node its op, the places of its inputs among these, and its params."""
    places: Loop

    def built(self, graph: Graph) -> Loop:
        nodes: list[Node] = []
        for op, inputs, params in self.steps:
            nodes.append(graph.node(op, tuple([nodes[at] for at in inputs]), dict(params)))
        return self.places.mapped(nodes.__getitem__)  # type: ignore[arg-type]


def generalised(loop: Loop, nodes: list[Node]) -> tuple[Outline, tuple[int, ...]]:
    """The outline of `loop`, whose `nodes` are in order, and the value of each of its `Dim`s."""
    shapes: dict[Node, Shape] = {}
    params: dict[Node, dict[str, Any]] = {}
    for node in nodes:
        own = params[node] = node.params
        if "shape" in own:
            own = params[node] = {**own, "shape": tuple(map(_Size, own["shape"]))}
        shapes[node] = node.op.shape(*map(shapes.__getitem__, node.inputs), **own)
        if node.op is INPUT and len(node.shape) > 1 and node.shape[-1] == 1:
            shapes[node][-1].fix()  # a column: as an open size it would get an inner loop of one
    for old, new_value in zip(loop.carries, loop.next_carries, strict=True):
        for before, after in zip(shapes[old], shapes[new_value], strict=True):
            before.unify(after)
    batches = [shapes[x][0] for x in loop.carries + loop.xs if len(x.shape) > 1]
    for batch in batches:  # states that never meet should still be split by the same rows
        batch.unify(batches[0])

    numbers: dict[int, int] = {}
    values: list[int] = []

    def settled(size: _Size) -> Any:
        root = size.root()
        if root.fixed:
            return root.value
        if id(root) not in numbers:
            numbers[id(root)] = len(values)
            values.append(root.value)
        return dim(numbers[id(root)])

    place_of, steps = {node: at for at, node in enumerate(nodes)}.__getitem__, []
    for node, own in params.items():
        if "shape" in own:
            own["shape"] = tuple(map(settled, own["shape"]))
        steps.append((node.op, tuple(map(place_of, node.inputs)), tuple(own.items())))
    return Outline(tuple(steps), loop.mapped(place_of)), tuple(values)
