"""From a loop's graph to its `Program`: buffers, products, and nests of fused elementwise work."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any, TypeVar

from ..tensor.core import BOOL, INT
from ..tensor.indexing import GATHER
from ..tensor.op import OPS, Shape, broadcast_shapes, is_one, replaced
from ..tensor.pointwise import ADD, MAXIMUM, MULTIPLY, WHERE
from ..tensor.products import MATMUL
from ..tensor.reductions import CUMSUM
from ..tensor.shapes import RESHAPE
from ..tensor.windows import OVERLAP_ADD, Slide
from . import ordering, views
from .graph import CONSTANT, INPUT, IOTA, Dim, Graph, Loop, Node, constant_value
from .program import (
    Apply,
    Axis,
    BatchedProduct,
    Buffer,
    Expr,
    Index,
    Indices,
    InRange,
    Literal,
    Load,
    Margins,
    Matrix,
    Nest,
    OuterSum,
    Position,
    Product,
    Program,
    Role,
    Store,
    Task,
    WindowedProduct,
    axes_of,
    identity_of,
)
from .rows import has_rows
from .skipping import Ranking
from .work import OWN_TASK, Form, Phase, Work, WorkList

_E = TypeVar("_E", bound=Expr)
_LARGEST_NEST = 128  # items; the time to compile one grows faster than its size
_ROW_AND_COLUMN = (Index.of(Axis(0)), Index.of(Axis(1)))


def schedule(
    graph: Graph, loop: Loop, rows: Dim | None, ranking: Ranking | None, saves: int
) -> Program:
    """The last `saves` of the loop's ys are read only at the steps that ran."""
    work = WorkList(graph, loop, rows)
    ordering.order(work)
    groups = _grouped(work.items)
    memory = _Memory(work, {item: key for key, group in groups.items() for item in group})
    phases: tuple[list[Task], list[Task], list[Task]] = [], [], []
    for (phase, *_), group in sorted(groups.items(), key=lambda entry: entry[0][:2]):
        if group[0].form is Form.PRODUCT:
            phases[phase].append(_product(group[0], memory))
        elif group[0].form is Form.BATCHED:
            phases[phase].append(_batched_product(group[0], memory))
        elif group[0].form is Form.WINDOWED:
            phases[phase].extend(_windowed_product(group[0], memory))
        else:
            phases[phase].extend(_NestWriter(memory, group).nests())
    carries = list(work.carries.values())
    firsts: list[tuple[Buffer, Any]] = [
        (x, memory.argument(node)) for node, x in work.carries.items()
    ]
    firsts += [(x, 0) for x in work.outputs if x.role is Role.SUM and has_rows(x.shape, rows)]
    ranks, idle = None, []
    if ranking is not None:
        ranks = memory.argument(ranking.order), memory.argument(ranking.running, timed=True)
        ys = work.outputs[len(carries) :][: len(loop.ys) - saves]
        idle = _assignments([*[(x, x) for x in carries], *[(y, 0) for y in ys]])
    start = _assignments(firsts)
    finish = _assignments(list(zip(work.outputs, carries, strict=False)))
    scratch = [*carries, *memory.homes.values()]
    return Program(
        rows,
        loop.timed,
        memory.arguments,
        work.outputs,
        scratch,
        start,
        *phases,
        finish,
        ranks,
        idle,
    )


def _grouped(items: list[Work]) -> dict[Any, list[Work]]:
    """The items of each task, by a key that starts with its phase and level."""
    groups: dict[Any, list[Work]] = defaultdict(list)
    counts: Counter[Any] = Counter()
    for item in items:
        if item.form is not Form.JOIN:
            alone = item.form in OWN_TASK.values()
            key = item.phase, item.level, item if alone else views.domain(item.shape)
            groups[*key, counts[key] // _LARGEST_NEST].append(item)
            counts[key] += 1
    return groups


def _assignments(pairs: list[tuple[Buffer, Any]]) -> list[Task]:
    """Nests that set whole buffers, each to another buffer or to a number."""
    nests: dict[Shape, Nest] = {}
    for target, source in pairs:
        extents, at = views.domain(target.shape), views.own_indices(target.shape)
        nest = nests.setdefault(extents, Nest(extents))
        value = Load(source, at) if isinstance(source, Buffer) else Literal(source, target.dtype)
        nest.values.append(value)
        nest.stores.append(Store(target, at, value))
    return list(nests.values())


class _Memory:
    """Where values live. One that is read only in its own nest needs no buffer."""

    def __init__(self, work: WorkList, group_of: dict[Work, Any]) -> None:
        self.work = work
        self.arguments: dict[Node, Buffer] = {}
        self.homes_reshaped: dict[Node, Buffer] = {}
        phases: dict[Work, set[Phase]] = defaultdict(set)
        for item in work.items:
            for need in item.needs:
                if need.form is Form.WRITE:
                    phases[item].add(need.phase)
                elif need.form is not Form.VALUE or group_of[need] != group_of[item]:
                    phases[need] |= {need.phase, item.phase}
        self.homes = {
            item.node: Buffer(Role.SCRATCH, item.node.shape, item.node.dtype, used != {Phase.LOOP})
            for item, used in phases.items()
        }

    def of(self, node: Node) -> Buffer:
        if node.op is RESHAPE:
            base = self.homes[node.inputs[0]]
            return self.homes_reshaped.setdefault(node, replace(base, shape=node.shape, base=base))
        if node.op is not INPUT:
            return self.homes[node]
        return self.work.carries.get(node) or self.argument(node)

    def load(self, node: Node, at: Indices) -> Expr:
        """Of a value that has a buffer, or of a view of one."""
        source, indices = views.resolved(node, views.broadcast(at, node.shape))
        return Load(self.of(source), indices)

    def argument(self, node: Node, timed: bool = False) -> Buffer:
        timed = timed or (self.work.loop.timed and node in self.work.loop.xs)
        return self.arguments.setdefault(node, Buffer(Role.ARGUMENT, node.shape, node.dtype, timed))

    def buffer_for(self, item: Work) -> Buffer:
        return (
            item.target
            if isinstance(item.target, Buffer)
            else self.homes[(item.target or item).node]
        )

    def destination(self, item: Work, indices: Indices) -> tuple[Buffer, Indices]:
        buffer = self.buffer_for(item)
        if item.target is None:
            return buffer, indices
        moved = zip(indices, item.offsets, strict=True)
        return buffer, tuple(index.plus(Index.of(offset)) for index, offset in moved)


def _product(item: Work, memory: _Memory) -> Task:
    node = item.node
    a, b = node.inputs
    if node.op is MATMUL:
        source, indices = views.resolved(b, _ROW_AND_COLUMN)
        right = Matrix(memory.of(source), indices, b.shape)
        return Product(memory.of(a), right, memory.buffer_for(item))
    out = Matrix(*memory.destination(item, _ROW_AND_COLUMN), node.shape)
    return OuterSum(memory.of(a), memory.of(b), out, accumulate=item.target is not None)


def _batched_product(item: Work, memory: _Memory) -> Task:
    node, (a, b) = item.node, item.node.inputs
    extents = (*views.domain(node.shape), a.shape[-1])
    *stack, row, column, depth = views.own_indices((*node.shape, a.shape[-1]))
    factors = [memory.load(a, (*stack, row, depth)), memory.load(b, (*stack, depth, column))]
    term = Apply(MULTIPLY, factors, node.dtype, {})
    total = Store(memory.buffer_for(item), (*stack, row, column), term, ADD, fresh=True)
    return BatchedProduct(extents, [*factors, term], [total])


def _windowed_product(item: Work, memory: _Memory) -> list[Task]:
    node, buffer, (axes, slides, _) = item.node, memory.buffer_for(item), item.node.params.values()
    shape = broadcast_shapes(*[x.shape for x in node.inputs])
    at = views.own_indices(shape)
    factors = [memory.load(x, at) for x in node.inputs]
    term = Apply(MULTIPLY, factors, node.dtype, {})
    kept = tuple(index for axis, index in enumerate(at) if axis not in axes)
    nest = WindowedProduct(views.domain(shape), [*factors, term], positions=shape[: len(at) // 2])
    if not slides:
        nest.stores.append(Store(buffer, kept, term, ADD, fresh=True))
        return [nest]
    nest.stores.append(Store(buffer, views.signal_indices(kept, slides), term, ADD))
    nest.ordered = _overlapping(kept, slides)
    return [*_assignments([(buffer, 0)]), nest]


def _overlapping(at: Indices, slides: tuple[Slide, ...]) -> frozenset[int]:
    """The loops within windows whose turns reach the elements of other windows."""
    offsets = zip(slides, at[1 + len(slides) :], strict=False)
    return axes_of(*[index for slide, index in offsets if slide.span > slide.stride])


class _NestWriter:
    def __init__(self, memory: _Memory, items: list[Work]) -> None:
        self.memory, self.items = memory, items
        self.nest = Nest(views.domain(items[0].shape))
        self.fills: list[tuple[Buffer, Any]] = []
        self.margins: list[Task] = []
        self.known: dict[tuple[Node, Indices], Expr] = {}

    def nests(self) -> list[Task]:
        for item in self.items:
            at = views.own_indices(item.shape)
            if item.form is Form.VALUE:
                self._value(item, at)
            elif item.form is Form.WRITE:
                buffer, indices = self.memory.destination(item, at)
                combine = ADD if buffer.role is Role.SUM else None
                self.nest.stores.append(Store(buffer, indices, self._read(item.node, at), combine))
            elif item.node.op is OVERLAP_ADD:
                self._overlap_add(item, at)
            elif item.form is Form.FOLD:
                self._fold(item.node, at)
            elif item.node.op is CUMSUM:
                self._running_sum(item.node, at)
            else:
                self._scatter(item, at)
        return [*_assignments(self.fills), *self.margins, self.nest]

    def _add(self, expr: _E) -> _E:
        self.nest.values.append(expr)
        return expr

    def _apply(self, op: Any, dtype: Any, *args: Expr) -> Expr:
        return self._add(Apply(op, list(args), dtype, {}))

    def _read(self, node: Node, at: Indices) -> Expr:
        key = source, indices = views.resolved(node, views.broadcast(at, node.shape))
        if key not in self.known:
            if source.op is CONSTANT:
                self.known[key] = self._add(Literal(constant_value(source), source.dtype))
            elif source in self.memory.work.numbers:
                args = [self._read(x, ()) for x in source.inputs]
                self.known[key] = self._add(Apply(source.op, args, source.dtype, source.params))
            elif source.op is IOTA:
                self.known[key] = self._position(source, indices)
            else:
                self.known[key] = self._add(Load(self.memory.of(source), indices))
        return self.known[key]

    def _position(self, iota: Node, indices: Indices) -> Expr:
        if iota.params["axis"] is not None:
            return self._add(Position(indices[iota.params["axis"]]))
        flat: Expr = self._add(Literal(0, INT))
        for size, index in zip(iota.shape, indices, strict=True):
            scaled = self._apply(MULTIPLY, INT, flat, self._add(Position(Index.of(size))))
            flat = self._apply(ADD, INT, scaled, self._add(Position(index)))
        return flat

    def _value(self, item: Work, at: Indices) -> None:
        node = item.node
        if node.op is GATHER:
            value = self._read(node.inputs[0], self._addressed(node, node.inputs[0].shape, at))
        else:
            args = [self._read(x, at) for x in node.inputs]
            value = self._add(Apply(node.op, args, node.dtype, node.params))
        self.known[node, at] = value
        if node in self.memory.homes:
            self.nest.stores.append(Store(self.memory.homes[node], at, value))

    def _addressed(self, node: Node, table: Shape, at: Indices) -> Indices:
        """The element of `table` that a gather reads, or a scatter writes, at `at`."""
        lead = len(at) - (len(table) - len(node.inputs[1:]))
        found = []
        for index, size in zip(node.inputs[1:], table, strict=False):
            axis = index.params["axis"] if index.op is IOTA else None
            if axis is not None and index.shape[axis] == size:
                found.append(views.broadcast(at[:lead], index.shape)[axis])
            else:
                checked = InRange(self._read(index, at[:lead]), size, node.params["wrap_negative"])
                found.append(Index.of(self._add(checked)))
        return (*found, *at[lead:])

    def _fold(self, node: Node, at: Indices) -> None:
        combine, buffer = node.op.combine, self.memory.homes[node]
        assert combine is not None
        indices, value = views.broadcast(at, node.shape), self._read(node.inputs[0], at)
        folded = axes_of(*at) - axes_of(*indices)
        fresh = folded == {len(self.nest.extents) - 1}
        if folded and not fresh:
            self.fills.append((buffer, identity_of(combine, node.dtype)))
        self.nest.stores.append(Store(buffer, indices, value, combine if folded else None, fresh))

    def _scatter(self, item: Work, at: Indices) -> None:
        node = item.node
        buffer, indices = self.memory.destination(item, self._addressed(node, node.shape, at))
        if item.target is None:
            self.fills.append((buffer, 0))
        self.nest.stores.append(Store(buffer, indices, self._read(node.inputs[0], at), ADD))
        distinct = {term.number for i in indices for term, _ in i.terms if isinstance(term, Axis)}
        self.nest.ordered = axes_of(*at) - distinct

    def _overlap_add(self, item: Work, at: Indices) -> None:
        node, buffer = item.node, self.memory.buffer_for(item)
        slides = node.params["slides"]
        overlapping = _overlapping(at, slides)
        self.nest.ordered |= overlapping
        combine = ADD if overlapping else None
        indices, value = views.signal_indices(at, slides), self._read(node.inputs[0], at)
        if all(slide.size == slide.span == slide.stride for slide in slides):
            zero, covered = Literal(0, node.dtype), zip(slides, item.shape[1:], strict=False)
            fill = Store(buffer, views.own_indices(node.shape), zero)
            extents = views.domain(node.shape)
            self.margins.append(Margins(extents, [zero], [fill], covered=tuple(covered)))
        else:
            self.fills.append((buffer, 0))
        self.nest.stores.append(Store(buffer, indices, value, combine))

    def _running_sum(self, node: Node, at: Indices) -> None:
        axis, buffer = node.params["axis"], self.memory.homes[node]
        total = self._read(node.inputs[0], at)
        if not is_one(node.shape[axis]):
            zero, previous = (
                self._add(Literal(0, INT)),
                self._add(Position(at[axis].plus(Index.of(-1)))),
            )
            safe = Index.of(self._apply(MAXIMUM, INT, previous, zero))
            so_far = self._add(Load(buffer, replaced(at, axis, safe)))
            first = self._apply(OPS["less"], BOOL, previous, zero)
            total = self._apply(
                WHERE, node.dtype, first, total, self._apply(ADD, node.dtype, so_far, total)
            )
            self.nest.ordered = axes_of(at[axis])
        self.nest.stores.append(Store(buffer, at, total))
