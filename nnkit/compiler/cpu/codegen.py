"""A whole `Program` as two native functions of a worker's `Table`.

pack    packs the worker's share of every weight matrix
run     takes some of the worker's blocks through some of the steps

Each task is a function of its own, and tasks that differ only in their buffers share one.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from ...tensor.core import INT
from ..graph import Dim
from ..program import (
    Axis,
    BatchedProduct,
    Buffer,
    Margins,
    Matrix,
    Nest,
    OuterSum,
    Product,
    Program,
    Role,
    Task,
    WindowedProduct,
    is_weight,
)
from ..rows import has_rows
from . import gemm, sharing
from .columns import ColumnFoldEmitter, folds_columns
from .ir import POINTER, Function, Module, Operand, Value, intrinsic, select
from .machine import Target
from .margins import MarginsEmitter
from .nests import BatchedProductEmitter, NestEmitter
from .table import Call, ExcerptFrame, Frame, Place, Slot, Table, seat
from .windowed import WindowedProductEmitter

_Chunk: TypeAlias = tuple[Value, Value]  # its steps, and the rows that ran in all of them
_EMITTERS = {
    Nest: NestEmitter,
    Margins: MarginsEmitter,
    BatchedProduct: BatchedProductEmitter,
    WindowedProduct: WindowedProductEmitter,
}


def generate(table: Table, target: Target) -> Module:
    return _Generator(table, target).module


class _Generator:
    def __init__(self, table: Table, target: Target) -> None:
        self.table, self.target, self.program = table, target, table.program
        self.module = Module()
        self.first_term_stored = _sums_of_one_product(self.program)
        self.excerpts: list[int] = []  # the slots that each task reads, one task after another
        self._write_pack()
        self._write_run()
        self._write_copy_excerpts()

    def _write_pack(self) -> None:
        frame = Frame(self.table, self.module.glue("pack", POINTER))
        part, parts = frame.read(Slot.PACKER), frame.read(Slot.PACKERS)
        for matrix, slot in self.table.weights.items():
            dtype, (depth, columns) = matrix.buffer.dtype, map(frame.size, matrix.shape)
            args = *_located(frame, matrix), depth, columns, frame.address(slot), part, parts
            gemm.call(frame, self.target, dtype, "pack_share", *args)

    def _write_copy_excerpts(self) -> None:
        code = self.module.function("copy_excerpts", POINTER, POINTER)
        (table, excerpts), slots = code.args, code.constant_array("slots", self.excerpts)
        with code.loop(0, len(self.excerpts)) as at:
            slot = slots.at(at.counter, INT).load(INT)
            excerpts.at(at.counter, INT).store(table.at(slot, INT).load(INT))
        self.run.reserve(self.excerpt_space, len(self.excerpts), INT)

    def _write_run(self) -> None:
        self.run = code = self.module.glue("run", POINTER)
        top, self.excerpt_space = Frame(self.table, code), Value(code, "%excerpts", POINTER)
        code.call("copy_excerpts", [code.args[0], self.excerpt_space])
        first_turn, end_turn, first, end = (
            top.call_field(field).load(INT)
            for field in (Call.FIRST_TURN, Call.END_TURN, Call.FIRST_STEP, Call.END_STEP)
        )
        total, blocks = top.size(self.program.rows or 1), top.read(Slot.BLOCKS)
        own, chunk, length = top.read(Slot.FIRST_BLOCK), top.read(Slot.CHUNK), top.read(Slot.LENGTH)
        last = intrinsic("smin", own + end_turn, top.read(Slot.END_BLOCK))
        with code.loop(own + first_turn, last) as block:
            number = self.block_number = block.counter
            self.blocks = blocks
            self.block = Place(number, number * total // blocks, (number + 1) * total // blocks)
            if self.program.ranking is not None:
                self.block = Place(number, 0, self._dealt(total))
            self.continues_sums = number > own
            with code.when(first.compare("eq", 0)):
                self._clear_sums()
                self._tasks(self.program.start, self._frame(step=first - 1))
            with code.loop(first, end, chunk) as chunks:
                start = chunks.counter
                count = intrinsic("smin", end - start, chunk)
                self._for_all_steps(self.program.before, start, count)
                self._step_by_step(self.program.loop, start, count, self.program.idle)
                self._for_all_steps(self.program.after, start, count)
            with code.when(end.compare("eq", length)):
                self._tasks(self.program.finish, self._frame(step=end))

    def _dealt(self, ranks: Operand) -> Value:
        """How many of the first `ranks` the block has."""
        rounds = self.run.value(ranks) // self.blocks
        extra = seat(rounds, self.block_number, self.blocks) < ranks - rounds * self.blocks
        return rounds + extra.astype(INT)

    def _frame(self, **place: Operand) -> Frame:
        return Frame(self.table, self.run, self.block._replace(**place))

    def _clear_sums(self) -> None:
        frame, code = self._frame(), self.run
        for buffer in self.program.outputs:
            shared = buffer.role is Role.SUM and not has_rows(buffer.shape, self.program.rows)
            if shared and buffer not in self.first_term_stored:
                size = code.value(frame.count(buffer.shape) * buffer.dtype.itemsize)
                code.clear(frame.origin(buffer), select(self.continues_sums, 0, size))

    def _step_by_step(
        self, tasks: list[Task], start: Value, count: Value, idle: Sequence[Task] = ()
    ) -> Value:
        """Returns the number of rows that ran, over all the steps."""
        with self.run.loop(0, count, 1, [self.run.value(0)]) as steps:
            step, end, (earlier,) = start + steps.counter, self.block.end, steps.carried
            if self.program.ranking is not None:
                end = self._dealt(self._frame(step=step).origin(self.program.ranking[1]).load(INT))
                with self.run.when(end < self.block.end):
                    self._tasks(idle, self._frame(first=end, step=step))
            frame = self._frame(end=end, step=step, slot=steps.counter, earlier_rows=earlier)
            self._tasks(tasks, frame)
            steps.carried = [earlier + end - self.block.first]
        return steps.carried[0]

    def _for_all_steps(self, tasks: list[Task], start: Value, count: Value) -> None:
        for are_nests, run in itertools.groupby(tasks, key=lambda task: isinstance(task, Nest)):
            if are_nests:
                self._step_by_step(list(run), start, count)
            else:
                rows = count * (self.block.end - self.block.first)
                if self.program.ranking is not None:
                    rows = self._step_by_step([], start, count)
                self._tasks(list(run), self._frame(step=start), (count, rows))

    def _tasks(self, tasks: Sequence[Task], frame: Frame, chunk: _Chunk | None = None) -> None:
        for task in tasks:
            args = [self.excerpt_space.at(len(self.excerpts), INT), *frame.place]
            if not isinstance(task, Nest):
                args += [self._height(task.a, frame, chunk), self.continues_sums.astype(INT)]
            function = self._task(task)
            if isinstance(task, Nest) and sharing.shared_loop(self.program, task) is not None:
                sharing.call_shared(frame, task, function, args)
            else:
                self.run.call(function.name, args)

    def _task(self, task: Task) -> Function:
        """It takes its excerpt and its place. A product or a shared nest takes two more numbers."""
        loop, count = sharing.shared_loop(self.program, task), len(Place._fields)
        numbers = count if isinstance(task, Nest) and loop is None else count + 2
        code = self.module.function(f"task{len(self.module.functions)}", POINTER, *[INT] * numbers)
        place, extras = code.args[1 : 1 + count], code.args[1 + count :]
        frame = ExcerptFrame(self.table, code, Place(*place))
        if isinstance(task, Nest):
            by_columns = not self.program.timed and folds_columns(task)
            emitter = ColumnFoldEmitter if by_columns else _EMITTERS[type(task)]
            spans = {} if loop is None else {loop: sharing.own_span(frame, task, loop, *extras)}
            emitter(task, frame, self.target).emit(spans)
        elif isinstance(task, Product):
            self._product(task, frame, extras[0])
        else:
            self._outer_sum(task, frame, *extras)
        self.excerpts += frame.slots
        return self.module.without_duplicate(code)

    def _height(self, buffer: Buffer, frame: Frame, chunk: _Chunk | None) -> Operand:
        """Of a buffer as a matrix, at one step or at all of a chunk's."""
        if chunk is None:
            return frame.count(buffer.shape[:-1])
        if has_rows(buffer.shape, self.program.rows):
            return chunk[1] * frame.count(buffer.shape[1:-1])
        return chunk[0] * frame.count(buffer.shape[:-1])

    def _corner(self, frame: Frame, buffer: Buffer) -> Value:
        """The first element of the block's part of a buffer."""
        if not has_rows(buffer.shape, self.program.rows):
            return frame.origin(buffer)
        return frame.origin(buffer).at(frame.place.first * frame.strides(buffer)[0], buffer.dtype)

    def _lines(self, frame: Frame, buffer: Buffer) -> tuple[Value, Operand]:
        """That part as a matrix: its first element and its row stride."""
        return self._corner(frame, buffer), frame.strides(buffer)[-2]

    def _product(self, task: Product, frame: Frame, rows: Operand) -> None:
        dtype, (depth, columns) = task.a.dtype, map(frame.size, task.b.shape)
        (a, stride), out = self._lines(frame, task.a), self._lines(frame, task.out)
        operands = rows, columns, depth, a, stride, stride, 1, *self._right(frame, task.b), *out, 0
        gemm.multiply(frame, self.target, dtype, gemm.Operands._make(operands))

    def _right(self, frame: Frame, matrix: Matrix) -> Sequence[Operand]:
        """A product's `b`, whether it is packed, and its strides."""
        if not is_weight(matrix):
            return _unpacked(frame, matrix)
        width = gemm.panel_width(self.target, matrix.buffer.dtype)
        packed = frame.address(self.table.weights[matrix]), 1, width, frame.size(matrix.shape[0])
        if self.program.timed:
            return packed
        plain = _unpacked(frame, matrix)
        ahead = frame.read(Slot.PACKERS) > 0
        return [select(ahead, frame.code.value(x), y) for x, y in zip(packed, plain, strict=True)]

    def _outer_sum(self, task: OuterSum, frame: Frame, depth: Value, continues: Value) -> None:
        code, dtype = frame.code, task.a.dtype
        rows, columns = map(frame.size, task.out.shape)
        (corner, line), (b, b_stride) = self._lines(frame, task.a), self._lines(frame, task.b)
        a = [corner, *map(code.value, (1, 1, line))]
        panels = frame.address(Slot.LEFT_PANELS)
        wide = code.value(columns) > gemm.FEW_PANELS * gemm.panel_width(self.target, dtype)
        with code.when(wide, a):
            count = code.value(rows + (gemm.TILE_ROWS - 1)) // gemm.TILE_ROWS
            source = corner, line, 1, depth, rows
            gemm.call(frame, self.target, dtype, "pack_left", *source, panels, 0, count)
            a[:] = panels, *map(code.value, (depth, 1, gemm.TILE_ROWS))
        out, stride, _ = _located(frame, task.out)
        add: Operand = int(task.accumulate)
        if task.out.buffer in self.first_term_stored:
            add = continues | (frame.step > 0).astype(INT)
        operands = rows, columns, depth, *a, b, 0, b_stride, 1, out, stride, add
        gemm.multiply(frame, self.target, dtype, gemm.Operands._make(operands))


def _sums_of_one_product(program: Program) -> set[Buffer]:
    """These need no clearing, since that product can store its first term instead of adding it."""
    if program.ranking is not None:  # the first step may have no rows
        return set()
    sums = [task.out for task in program.tasks if isinstance(task, OuterSum)]
    nests = [task for task in program.tasks if isinstance(task, Nest)]
    writers = Counter([x.buffer for x in sums] + [x.buffer for nest in nests for x in nest.stores])
    return {
        buffer
        for buffer, _, shape in sums
        if buffer.role is Role.SUM and writers[buffer] == 1 and shape == buffer.shape
    }


def _unpacked(frame: Frame, matrix: Matrix) -> Sequence[Operand]:
    corner, *strides = _located(frame, matrix)
    return corner, 0, *strides


def _located(frame: Frame, matrix: Matrix) -> tuple[Value, Operand, Operand]:
    """A matrix's first element, row stride and column stride."""
    offset: Operand = 0
    steps: list[Operand] = [0, 0]
    for index, stride in zip(matrix.indices, frame.strides(matrix.buffer), strict=True):
        offset = stride * index.offset + offset
        for term, factor in index.terms:
            if isinstance(term, Axis):
                steps[term.number] = stride * factor + steps[term.number]
            else:
                assert isinstance(term, Dim)
                offset = frame.size(term) * stride * factor + offset
    return frame.origin(matrix.buffer).at(offset, matrix.buffer.dtype), steps[0], steps[1]
