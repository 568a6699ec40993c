"""Native code for one nest: scalar outer loops around an inner loop over vectors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...tensor.core import FLOAT, INT
from ...tensor.op import Op
from ...tensor.pointwise import MAXIMUM
from ..graph import Dim
from ..program import (
    Apply,
    Axis,
    Buffer,
    Expr,
    InRange,
    Literal,
    Load,
    Nest,
    Position,
    Role,
    Store,
    axes_of,
    identity_of,
)
from . import gemm, spelling
from .ir import BYTE, Operand, Value, select
from .machine import Target
from .table import Call, Frame

_LIGHT = 64  # a body of fewer values takes two vectors a turn, or it would wait on its own results
_FAR = 16384  # bytes; a next step that lies further off would leave the cache before its use
_AHEAD = 1024  # so this far on in the same step is fetched instead
_INT32 = np.dtype("int32")
_ROW = object()  # in an index: the caller's row for the rank that the loop is at


class _Access(NamedTuple):
    """A pointer with all but the inner loop's terms applied, and those terms with their strides."""

    pointer: Value
    inner: list[tuple[Any, Operand]]
    dtype: np.dtype


class NestEmitter:
    def __init__(self, nest: Nest, frame: Frame, target: Target) -> None:
        self.nest, self.frame, self.code, self.target = nest, frame, frame.code, target
        self.extents = nest.extents or (1,)
        self.inner = len(self.extents) - 1
        self.width = self._width(target)
        self.values: dict[Any, Operand] = {}  # expressions, loop counters and open sizes
        self.accesses: dict[Any, _Access] = {}
        self.origins: dict[tuple[Buffer, bool], tuple[Value, list[Operand]]] = {}
        self.folds = [s for s in nest.stores if s.combine and self.inner not in axes_of(*s.indices)]
        self.spread = [s for s in nest.stores if not any(s is fold for fold in self.folds)]
        self.streams = [
            part
            for part in [*nest.values, *nest.stores]
            if isinstance(part, (Load, Store))
            and part.buffer.timed
            and part.buffer.role is not Role.SCRATCH
            and len(axes_of(*part.indices)) == len(self.extents)
        ]
        program = frame.table.program
        ranked = program.ranking is not None and program.rows in self.extents
        self.rank = Axis(self.extents.index(program.rows)) if ranked else None
        self.lanes = 1
        self.mask: Value | None = None

    def _width(self, target: Target) -> int:
        if self.inner in self.nest.ordered:
            return 1
        varying = [x for x in self.nest.values if self.inner in x.axes]
        floats = [x.dtype for x in varying if x.dtype.kind == "f"]
        lanes = target.lanes(min(floats, default=FLOAT))
        extent = self.extents[-1]
        light = len(varying) < _LIGHT
        return 2 * lanes if light and isinstance(extent, int) and extent >= 2 * lanes else lanes

    def emit(self, narrowed: Mapping[int, tuple[Value, Value]]) -> None:
        """The `narrowed` loops start and stop where that says."""
        for part in [*self.nest.values, *self.nest.stores]:
            if isinstance(part, (Load, Store)):
                key = part.buffer, isinstance(part, Store)
                if key not in self.origins:
                    self.origins[key] = self.frame.origin(*key), self.frame.strides(part.buffer)
        self.spans: list[tuple[Operand, Operand]] = [
            narrowed.get(at) or self.frame.span(n) for at, n in enumerate(self.extents)
        ]
        for size in _open_sizes(self.nest):
            self.values[size] = self.frame.size(size)
        self._outer_loops(0)

    def _outer_loops(self, depth: int) -> None:
        self._evaluate_level(depth - 1)
        if depth == self.inner:
            self._inner_loop()
            return
        with self.code.loop(*self.spans[depth]) as loop:
            self.values[Axis(depth)] = loop.counter
            self._outer_loops(depth + 1)

    def _evaluate_level(self, level: int) -> None:
        """Each expression is computed in the outermost loop that determines it."""
        for expr in self.nest.values:
            if max(expr.axes, default=-1) == level:
                self.values[expr] = self._evaluate(expr)

    def _inner_loop(self) -> None:
        code, width = self.code, self.width
        for part in [*self.nest.values, *self.nest.stores]:
            if isinstance(part, Store) or (isinstance(part, Load) and self.inner in part.axes):
                self.accesses[id(part)] = self._access(part)
        start, stop = self.spans[-1]
        fixed = isinstance(stop, int)
        whole = stop - stop % width if fixed else start + ((stop - start) & -width)
        totals = [self._identity(fold).spread(width) for fold in self.folds]
        if fixed and whole == width:
            totals = self._turn(code.value(0), width, totals)
        elif not fixed or whole:
            with code.loop(start, whole, width, totals) as loop:
                loop.carried = self._turn(loop.counter, width, loop.carried)
            totals = loop.carried
        if fixed and whole < stop:
            totals = self._turn(code.value(whole), stop - whole, totals)
        elif not fixed and width > 1:
            with code.when(whole < stop, totals):
                totals[:] = self._turn(whole, width, totals, stop - whole)
        self.lanes, self.mask = 1, None
        for fold, total in zip(self.folds, totals, strict=True):
            _store(fold, self._pointer(fold), _across_lanes(fold.combine, total))

    def _turn(
        self, counter: Value, lanes: int, totals: list[Value], count: Value | None = None
    ) -> list[Value]:
        """One turn of the inner loop. Given a `count`, only that many lanes are within it."""
        self.counter, self.lanes, self.mask = counter, lanes, None
        if count is not None:
            self.mask = self.code.lane_numbers(lanes, _INT32) < count.astype(_INT32)
        values = self._stored_values()
        writes = [(x, self._pointer(x), values[id(x)]) for x in self.spread]
        if count is None:
            for write in writes:
                _store(*write)
            self._fetch_ahead()
        else:
            self._store_first(writes, count)
        return [
            combined(fold.combine, total, self._padded(fold, values[id(fold)]))
            for fold, total in zip(self.folds, totals, strict=True)
        ]

    def _stored_values(self) -> dict[int, Value]:
        """Of this turn, by the `id` of each store."""
        self.values.pop(Axis(self.inner), None)
        self._evaluate_level(self.inner)
        return {id(x): self.values[x.value].spread(self.lanes) for x in self.nest.stores}

    def _store_first(self, writes: list[tuple[Store, Value, Value]], count: Value) -> None:
        """In pieces of 2ⁿ lanes, since a masked store is many times slower on some processors."""
        consecutive = [write for write in writes if write[1].lanes == 1]
        values = [value for *_, value in consecutive]
        while values and (half := values[0].lanes // 2):
            wholes, offset = values, count & -(2 * half)
            values = [x.shuffled(x, range(half)) for x in wholes]
            with self.code.when((count & half).compare("ne", 0), values):
                for (store, pointer, _), value in zip(consecutive, values, strict=True):
                    _store(store, pointer.at(offset, value.dtype), value)
                values[:] = [x.shuffled(x, range(half, 2 * half)) for x in wholes]
        for write in writes:
            if write[1].lanes > 1:
                _store(*write, self.mask)

    def _fetch_ahead(self) -> None:
        """Each row of each sequence is a stream, which are too many for the processor to follow."""
        for part in self.streams:
            pointer, step = self._pointer(part), self.frame.time_stride(part.buffer)
            if pointer.lanes == 1:
                near = (step <= _FAR) & (step >= -_FAR)
                pointer.at(select(near, step, _AHEAD), BYTE).prefetch()

    def _identity(self, fold: Store) -> Value:
        assert fold.combine is not None
        return self.code.value(identity_of(fold.combine, fold.buffer.dtype), fold.buffer.dtype)

    def _padded(self, fold: Store, value: Value) -> Value:
        """`value` at full width, with the fold's identity in the lanes past the end."""
        identity, lanes = self._identity(fold), value.lanes
        if self.mask is not None:
            return select(self.mask, value, identity)
        if lanes == 1 < self.width:
            return select(self.code.lane_numbers(self.width, _INT32) < 1, value, identity)
        if lanes < self.width:
            return value.shuffled(
                identity.spread(lanes), [min(at, lanes) for at in range(self.width)]
            )
        return value

    def _evaluate(self, expr: Expr) -> Value:
        if isinstance(expr, Apply):
            return expr.op.compute(spelling, *[self.values[x] for x in expr.args], **expr.params)
        if isinstance(expr, Load):
            if self.inner not in expr.axes:
                return self._access(expr).pointer.load(expr.dtype)
            return self._pointer(expr).load(expr.dtype, self.lanes, self.mask)
        if isinstance(expr, Literal):
            return self.code.value(expr.value, expr.dtype)
        if isinstance(expr, Position):
            return self.code.value(
                self._total([(self._by_row(term), n) for term, n in expr.index.terms])
                + expr.index.offset
            )
        assert isinstance(expr, InRange)
        return self._in_range(expr)

    def _in_range(self, expr: InRange) -> Value:
        given = self.values[expr.index]
        size = self.values[expr.size] if isinstance(expr.size, Dim) else expr.size
        index = select(given < 0, given + size, given) if expr.wrap_negative else given
        outside = (index < 0) | (index >= size)
        if self.mask is not None and index.lanes > 1:
            outside = outside & self.mask
            index = select(self.mask, index, 0)
        with self.code.when(self.code.any_lane(outside)):
            worst = _across_lanes(MAXIMUM, select(outside, given, np.iinfo(INT).min))
            for field, value in ((Call.FAILED, 1), (Call.BAD_INDEX, worst), (Call.BAD_SIZE, size)):
                self.frame.call_field(field).store(self.code.value(value))
        return select(outside, 0, index)

    def _access(self, part: Load | Store) -> _Access:
        origin, strides = self.origins[part.buffer, isinstance(part, Store)]
        outer: list[tuple[Any, Operand]] = []
        inner: list[tuple[Any, Operand]] = []
        offset: Operand = 0
        own = part.buffer.role in (Role.SCRATCH, Role.CARRY)
        for index, stride in zip(part.indices, strides, strict=True):
            offset = stride * index.offset + offset if index.offset else offset
            for term, factor in index.terms:
                terms = inner if self.inner in axes_of(term) else outer
                terms.append((term if own else self._by_row(term), stride * factor))
        return _Access(
            origin.at(self._total(outer) + offset, part.buffer.dtype), inner, part.buffer.dtype
        )

    def _by_row(self, term: Any) -> Any:
        return _ROW if isinstance(term, Axis) and term == self.rank else term

    def _pointer(self, part: Load | Store) -> Value:
        """One pointer if the lanes are consecutive in memory, else one a lane."""
        access = self.accesses[id(part)]
        if len(access.inner) == 1:
            term, stride = access.inner[0]
            if isinstance(term, Axis) and type(stride) is int and stride == 1:
                return access.pointer.at(self.counter, access.dtype)
        return access.pointer.at(self._total(access.inner), access.dtype)

    def _total(self, terms: Any) -> Operand:
        total: Operand = 0
        for term, factor in terms:
            total = self._term(term) * factor + total
        return total

    def _term(self, term: Any) -> Operand:
        if term is _ROW:
            return self.frame.row_of(self._term(self.rank), self.mask)
        if term not in self.values:  # the inner counter is made a vector only when needed
            self.values[term] = self.code.lane_numbers(self.lanes, INT) + self.counter
        return self.values[term]


class BatchedProductEmitter(NestEmitter):
    """Leaves the last three loops to the matrix routines."""

    def _outer_loops(self, depth: int) -> None:
        if depth < len(self.extents) - 3:
            with self.code.loop(*self.spans[depth]) as loop:
                self.values[Axis(depth)] = loop.counter
                self._outer_loops(depth + 1)
            return
        row, column, inner = map(Axis, range(depth, depth + 3))
        (left, right, _), (store,) = self.nest.values, self.nest.stores
        assert isinstance(left, Load) and isinstance(right, Load)
        rows, columns, count = (stop for _, stop in self.spans[depth:])
        self.values.update({row: 0, column: 0})
        a, a_row, a_depth = self._matrix(left, row, inner)
        b, *b_strides = self._matrix(right, inner, column)
        out, out_stride, _ = self._matrix(store, row, column)
        operands = rows, columns, count, a, a_row, a_row, a_depth, b, 0, *b_strides, out, out_stride
        gemm.multiply(self.frame, self.target, left.dtype, gemm.Operands._make((*operands, 0)))

    def _matrix(self, part: Load | Store, *axes: Axis) -> list[Operand]:
        """Its first element, and how far each of the axes moves it."""
        strides = self.origins[part.buffer, isinstance(part, Store)][1]
        moves: dict[Any, Operand] = dict.fromkeys(axes, 0)
        for index, stride in zip(part.indices, strides, strict=True):
            for term, factor in index.terms:
                if term in moves:
                    moves[term] = stride * factor + moves[term]
        return [self._access(part).pointer, *moves.values()]


def _open_sizes(nest: Nest) -> list[Dim]:
    """Those that indices mention. They are read up front, where every later use can see them."""
    terms = [x.size for x in nest.values if isinstance(x, InRange)]
    indices = [x.index for x in nest.values if isinstance(x, Position)]
    indices += [index for x in nest.values if isinstance(x, Load) for index in x.indices]
    terms += [term for index in indices for term, _ in index.terms]
    return [term for term in terms if isinstance(term, Dim)]


def _store(store: Store, pointer: Value, value: Value, mask: Value | None = None) -> None:
    if store.combine is not None and not store.fresh:
        value = combined(store.combine, pointer.load(value.dtype, value.lanes, mask), value)
    pointer.store(value, mask)


def combined(combine: Op | None, a: Value, b: Value) -> Value:
    assert combine is not None
    return combine.compute(spelling, a, b)


def _across_lanes(combine: Op | None, x: Value) -> Value:
    while x.lanes > 1:  # an odd count overlaps, which is harmless for a maximum; sums have 2ⁿ lanes
        half = (x.lanes + 1) // 2
        x = combined(
            combine, x.shuffled(x, range(half)), x.shuffled(x, range(x.lanes - half, x.lanes))
        )
    return x
