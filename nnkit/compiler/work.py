"""A loop's graph as a list of work items that know what they wait for."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto

from ..tensor.core import Tensor
from ..tensor.dispatch import apply
from ..tensor.indexing import GATHER, SCATTER_ADD
from ..tensor.op import Kind, Shape, replaced
from ..tensor.pointwise import ADD, IDENTITY
from ..tensor.products import BATCHED_MATMUL, MATMUL, OUTER_SUM
from ..tensor.reductions import CUMSUM
from ..tensor.shapes import CONCATENATE
from ..tensor.windows import OVERLAP_ADD
from . import views
from .graph import CONSTANT, INPUT, Dim, Graph, Loop, Node, constant_value, in_order
from .program import Buffer, Indices, Role
from .rows import has_rows
from .windowing import WINDOWED_PRODUCT

_MAX_TERMS = 256  # shared terms, as in y = x + x repeated, would double at each level
_MAX_NUMBER_DEPTH = 16


class Phase(IntEnum):
    BEFORE = 0
    LOOP = 1
    AFTER = 2


class Form(Enum):
    VALUE = auto()  # an element from elements; it can stay in a register
    WRITE = auto()  # a copy into an output or a join
    FOLD = auto()  # a reduction or an overlap-add
    ORDERED = auto()  # a scatter or a running sum, which gets a nest of its own
    PRODUCT = auto()  # with a matrix that all rows share, or that matrix's gradient
    BATCHED = auto()  # a product of two stacks of matrices
    WINDOWED = auto()  # a convolution, or one of its gradients
    JOIN = auto()  # a concatenation: nothing but the buffer that its writes fill


OWN_TASK = {
    MATMUL: Form.PRODUCT,
    OUTER_SUM: Form.PRODUCT,
    BATCHED_MATMUL: Form.BATCHED,
    WINDOWED_PRODUCT: Form.WINDOWED,
    SCATTER_ADD: Form.ORDERED,
    CUMSUM: Form.ORDERED,
}
"""The ops that fuse with nothing."""


@dataclass(eq=False)
class Work:
    form: Form
    node: Node
    """What it computes, or for a write, copies."""
    shape: Shape
    """What its loops cover."""
    target: Buffer | Work | None = None
    """Where the result goes, if not to a buffer of its own: an output, or a join."""
    offsets: tuple[int, ...] = ()
    needs: dict[Work, bool] = field(default_factory=dict)
    """What it reads, and whether only the element that the same turn of its loops computes."""
    reads_carry: bool = False
    phase: Phase = Phase.LOOP
    level: int = 0
    """Items of one phase, level and domain share a nest; levels run in order."""


class WorkList:
    def __init__(self, graph: Graph, loop: Loop, rows: Dim | None) -> None:
        self.loop = loop = _with_copies(graph, loop)
        self.items: list[Work] = []
        self.producers: dict[Node, Work] = {}
        self.numbers = _computed_numbers(loop)
        self.carries = {x: Buffer(Role.CARRY, x.shape, x.dtype, False) for x in loop.carries}
        results = [Buffer(Role.RESULT, y.shape, y.dtype, loop.timed) for y in loop.ys]
        sums = [Buffer(Role.SUM, y.shape, y.dtype, False) for y in loop.sums]
        finals = [Buffer(Role.RESULT, x.shape, x.dtype, False) for x in loop.carries]
        self.outputs = [*finals, *results, *sums]

        writes = zip(loop.next_carries + loop.ys, [*self.carries.values(), *results], strict=True)
        plan = [(node, buffer, (0,) * len(node.shape)) for node, buffer in writes]
        for node, buffer in zip(loop.sums, sums, strict=True):
            plan += [(term, buffer, offsets) for term, offsets in _terms(node)]
        uses = Counter(x for node in in_order(loop.outputs) for x in node.inputs)
        uses.update(loop.outputs)

        def writes_itself(node: Node, buffer: Buffer) -> bool:
            if buffer.role is Role.SUM:
                # A weight's gradient is as large as the weight, so it is never formed for one step.
                return node.op in (OUTER_SUM, SCATTER_ADD)
            one_block = not loop.timed and (rows is None or has_rows(node.shape, rows))
            direct = node.op in (MATMUL, BATCHED_MATMUL, WINDOWED_PRODUCT, OVERLAP_ADD)
            return one_block and uses[node] == 1 and direct

        direct = [entry for entry in plan if writes_itself(*entry[:2])]
        copied = [entry for entry in plan if not writes_itself(*entry[:2])]
        needed = [node for node, *_ in copied] + [x for node, *_ in direct for x in node.inputs]
        for node in in_order(needed):
            if node.inputs and node.op.kind is not Kind.VIEW and node not in self.numbers:
                self.producers[node] = self._add(node)
        for node, buffer, offsets in direct:
            work = self._add(node)
            work.target, work.offsets = buffer, offsets
        for node, buffer, offsets in copied:
            self._write(node, buffer, offsets)

    def _add(self, node: Node) -> Work:
        op, first = node.op, node.inputs[0]
        if op is CONCATENATE:
            work, axis, start = Work(Form.JOIN, node, node.shape), node.params["axis"], 0
            for part in node.inputs:
                offsets = replaced((0,) * len(node.shape), axis, start)
                work.needs[self._write(part, work, offsets)] = True
                start += part.shape[axis]
        elif op.kind is Kind.POINTWISE or op is GATHER:
            work = Work(Form.VALUE, node, node.shape)
            for x in node.inputs:
                self._read(work, x, op is not GATHER)
        elif op.kind is Kind.REDUCTION or op is OVERLAP_ADD:
            work = Work(Form.FOLD, node, first.shape)
            self._read(work, first, True)
        else:
            work = Work(OWN_TASK[op], node, first.shape)
            for x in node.inputs:
                self._read(work, x, False)
        self.items.append(work)
        return work

    def _write(self, node: Node, target: Buffer | Work, offsets: tuple[int, ...]) -> Work:
        work = Work(Form.WRITE, node, node.shape, target, offsets)
        self._read(work, node, True)
        self.items.append(work)
        return work

    def _read(self, work: Work, node: Node, elementwise: bool) -> None:
        source = views.base(node)
        work.reads_carry |= source in self.carries
        producer = self.producers.get(source)
        if producer is not None:
            fuses = (
                elementwise
                and producer.form is Form.VALUE
                and views.domain(source.shape) == views.domain(work.shape)
                and _indices_read(work, node) == views.own_indices(source.shape)
            )
            work.needs[producer] = fuses and work.needs.get(producer, True)


def _computed_numbers(loop: Loop) -> set[Node]:
    """Scalars made from constants. A nest computes them before its loops, and so waits for none."""
    depths = dict.fromkeys([x for x in loop.constants if not x.shape], 0)
    for node in in_order(loop.outputs):
        if node.op is CONSTANT:
            depths[node] = 0
        elif node.op.kind is Kind.POINTWISE and all(x in depths for x in node.inputs):
            depth = 1 + max(depths[x] for x in node.inputs)
            if depth <= _MAX_NUMBER_DEPTH:
                depths[node] = depth
    return {node for node, depth in depths.items() if depth}


def _indices_read(work: Work, node: Node) -> Indices:
    return views.resolved(node, views.broadcast(views.own_indices(work.shape), node.shape))[1]


def _terms(total: Node) -> list[tuple[Node, tuple[int, ...]]]:
    """A sum's terms with their offsets, so that each can be added to the output where it arises."""
    terms: list[tuple[Node, tuple[int, ...]]] = []
    pending = [(total, (0,) * len(total.shape))]
    while pending:
        node, offsets = pending.pop()
        plain_sum = node.op is ADD and all(x.shape == node.shape for x in node.inputs)
        if plain_sum and len(pending) + len(terms) < _MAX_TERMS:
            pending += [(x, offsets) for x in node.inputs]
        elif node.op is CONCATENATE:
            axis = node.params["axis"]
            for part in node.inputs:
                pending.append((part, offsets))
                offsets = replaced(offsets, axis, offsets[axis] + part.shape[axis])
        elif not (views.base(node).op is CONSTANT and constant_value(views.base(node)) == 0):
            terms.append((node, offsets))
    return terms


def _with_copies(graph: Graph, loop: Loop) -> Loop:
    """Give products and axis-merging reshapes the plain buffers that they read."""

    def plain(x: Tensor, usable_input: bool) -> Tensor:
        op = x.data.op
        computed = op.kind not in (Kind.VIEW, Kind.LEAF)
        return x if computed or (op is INPUT and usable_input) else apply(IDENTITY, x)

    def operand(x: Tensor) -> Tensor:
        return x if views.regroups_rows(x.data) else plain(x, x.ndim == 2 and not loop.timed)

    def rule(node: Node, *inputs: Tensor) -> Tensor | None:
        if node.op is MATMUL:
            a, b = inputs
            if a.data not in loop.carries or a.ndim > 2:
                a = operand(a)
            return apply(MATMUL, a, b if views.base(b.data).op is INPUT else plain(b, True))
        if node.op is OUTER_SUM:
            return apply(OUTER_SUM, *map(operand, inputs))
        if node.op is BATCHED_MATMUL:  # it takes any view, but a number may have no buffer
            return apply(
                node.op, *[x if views.base(x.data).shape else plain(x, True) for x in inputs]
            )
        if views.merges_axes(node):
            return apply(node.op, plain(inputs[0], True), **node.params)
        return None

    return graph.rewritten(loop, rule)
