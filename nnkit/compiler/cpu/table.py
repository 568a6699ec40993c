"""The table of 64-bit integers through which a worker's code learns its sizes and addresses."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ...tensor.core import INT
from ...tensor.op import Shape, is_one
from ..graph import Dim
from ..program import Buffer, Load, Matrix, Nest, Product, Program, Role, is_weight
from ..rows import has_rows
from .ir import BYTE, POINTER, Function, Operand, Value, select


class Slot(IntEnum):
    FIRST_BLOCK = 0  # the worker's share of the blocks
    END_BLOCK = 1
    BLOCKS = 2
    LENGTH = 3
    CHUNK = 4
    PACKER = 5  # its number among those that pack the weights
    PACKERS = 6  # if 0, each product packs its weights as it goes
    LEFT_PANELS = 7  # its own space for packing transposed matrices
    PRODUCT_THREADS = 8  # how many threads one product may use
    CALL = 9  # the address of the `Call`
    BLOCK_ROWS = 10  # the most that a block has
    END = 11


class Call(IntEnum):
    """The fields of one native call, which all its workers share."""

    TABLES = 0  # see `runtime`
    FIRST_TURN = 1  # which of each worker's blocks to run
    END_TURN = 2
    FIRST_STEP = 3
    END_STEP = 4
    FAILED = 5  # the code sets these three on meeting an index out of range
    BAD_INDEX = 6
    BAD_SIZE = 7
    BOARD = 8  # set by the runtime
    ARRAYS = 9  # the address of a list of the numpy arrays
    END = 10


def has_row_stride(buffer: Buffer) -> bool:
    """Whether axis 0 has a stride of its own in the table."""
    shape = buffer.shape
    return bool(shape) and isinstance(shape[0], Dim) and not all(map(is_one, shape[1:]))


def seat(round_number: Value, block: Operand, blocks: Value) -> Value:
    """When a block is dealt its rank. Rounds go to and fro, or block 0 would get all long rows."""
    return select(
        (round_number & 1).compare("eq", 0), round_number.code.value(block), blocks - 1 - block
    )


class Table:
    """After the `Slot`s come three slots a buffer, one a packed weight, then the open sizes.

    A buffer's are its address, its time stride in bytes, and its axis 0 stride in elements.
    The `any_order` matrices have no time stride, and a stride for axis 1 in its place.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        buffers = [*program.arguments.values(), *program.outputs, *program.scratch]
        self.buffers = {buffer: Slot.END + 3 * at for at, buffer in enumerate(buffers)}
        for task in program.tasks:
            for operand in () if isinstance(task, Nest) else (task.a, task.b):
                if isinstance(operand, Buffer) and operand.base is not None:
                    self.buffers[operand] = self.buffers[operand.base]
        products = [task for task in program.tasks if isinstance(task, Product)]
        weights = dict.fromkeys(task.b for task in products if is_weight(task.b))
        first = Slot.END + 3 * len(buffers)
        self.weights = {matrix: slot for slot, matrix in enumerate(weights, first)}
        self.sizes = first + len(weights)
        self.any_order = _only_packed(program, weights)


def _only_packed(program: Program, weights: Iterable[Matrix]) -> set[Buffer]:
    """The weight matrices that nothing but packing reads, which takes any strides."""
    others = {w.buffer for w in weights if [len(index.terms) for index in w.indices] != [1, 1]}
    for task in [*program.start, *program.tasks]:
        if isinstance(task, Nest):
            others.update(x.buffer for x in task.values if isinstance(x, Load))
        else:
            others.update(x.base or x for x in (task.a, task.b) if isinstance(x, Buffer))
    return {w.buffer for w in weights} - others


class Place(NamedTuple):
    """Which rows are being worked on, and at which step."""

    block: Operand = 0
    first: Operand = 0
    end: Operand = 0
    step: Operand = 0
    slot: Operand = 0
    """How many steps of the chunk came before."""
    earlier_rows: Operand = 0
    """And how many rows those ran, all together."""


_NOWHERE = Place()


class Frame:
    """Addresses, for one generated function, at one block of rows and one step."""

    def __init__(self, table: Table, code: Function, place: Place = _NOWHERE) -> None:
        self.table, self.code, self.place = table, code, place
        self.rows, self.step = (place.first, place.end), place.step
        self.read = functools.cache(self._read)

    def _read(self, slot: int, dtype: np.dtype = INT) -> Value:
        return self.code.args[0].at(int(slot), INT).load(dtype)

    def address(self, slot: int) -> Value:
        return self.read(slot, POINTER)

    def call_field(self, field: Call) -> Value:
        """Its address. Not cached, so that it can be used inside a branch."""
        return self._read(Slot.CALL, POINTER).at(int(field), INT)

    def size(self, size: Any) -> Operand:
        return self.read(self.table.sizes + size.number) if isinstance(size, Dim) else size

    def span(self, size: Any) -> tuple[Operand, Operand]:
        """Where a loop over this size starts and stops."""
        return self.rows if size is self.table.program.rows else (0, self.size(size))

    def count(self, shape: Shape) -> Operand:
        """How many elements of `shape` the block has."""
        total: Operand = 1
        for size in shape:
            start, stop = self.span(size)
            total = (stop if isinstance(start, int) else stop - start) * total
        return total

    def strides(self, buffer: Buffer) -> list[Operand]:
        if buffer in self.table.any_order:
            return [self.read(self.table.buffers[buffer] + slot) for slot in (2, 1)]
        found = [self.count(buffer.shape[axis + 1 :]) for axis in range(len(buffer.shape))]
        if has_row_stride(buffer):
            found[0] = self.read(self.table.buffers[buffer] + 2)
        return found

    def time_stride(self, buffer: Buffer) -> Value:
        """In bytes."""
        return self.read(self.table.buffers[buffer] + 1)

    def origin(self, buffer: Buffer, storing: bool = False) -> Value:
        """Where element 0 of this step is. For a block's own buffer it may lie outside it."""
        slot, shape = self.table.buffers[buffer], buffer.shape
        pointer = self.address(slot)
        if buffer.role not in (Role.SCRATCH, Role.CARRY):
            return (
                pointer.at(self.step * self.time_stride(buffer), BYTE) if buffer.timed else pointer
            )
        lines: Operand = 0
        by_rows = has_rows(shape, self.table.program.rows)
        if buffer.role is Role.CARRY:  # two slots take turns
            height = self.read(Slot.BLOCK_ROWS) if by_rows else self.count(shape[:1])
            lines = ((self.step + int(storing)) & 1) * height
        elif buffer.timed:
            lines = self.place.earlier_rows if by_rows else self.place.slot * self.count(shape[:1])
        if by_rows and self.table.program.ranking is None:  # ranks count from 0 in each block
            lines = lines - self.rows[0]
        return pointer.at(lines * self.strides(buffer)[0] if shape else lines, buffer.dtype)

    def row_of(self, rank: Value, mask: Value | None) -> Value:
        """The caller's row for one of the block's ranks, or for a vector of them."""
        assert self.table.program.ranking is not None
        order, blocks = self.table.buffers[self.table.program.ranking[0]], self._read(Slot.BLOCKS)
        place = self._read(order, POINTER).at(
            rank * blocks + seat(rank, self.place.block, blocks), INT
        )
        return place.load(INT, rank.lanes, mask if rank.lanes > 1 else None)


class ExcerptFrame(Frame):
    """For a function that is given a copy of the `slots` that it reads, in that order."""

    def __init__(self, table: Table, code: Function, place: Place) -> None:
        super().__init__(table, code, place)
        self.slots: dict[int, int] = {}

    def _read(self, slot: int, dtype: np.dtype = INT) -> Value:
        return super()._read(self.slots.setdefault(int(slot), len(self.slots)), dtype)
