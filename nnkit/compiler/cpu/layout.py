"""For one call's sizes: how many workers, blocks and steps a chunk, and how much scratch."""

from __future__ import annotations

import math
from typing import Any

from ...tensor.op import Shape
from ..graph import Dim
from ..program import Apply, BatchedProduct, Buffer, Nest, OuterSum, Role, Task, WindowedProduct
from ..rows import has_rows
from . import gemm, memory, sharing, windowed
from .machine import Target
from .table import Slot, Table, has_row_stride

# Rough costs, in seconds. They only decide when threads pay and how often Python gets a turn.
_MULTIPLY_ADD = 3e-11
_ELEMENT_OP = 6e-11
_ELEMENT_MOVE = 1e-10  # from a cache that all cores share
_PARTIAL_SUM = 6  # as many moves, for each element of one
_LEAST_STEP = 2e-8  # however small, it waits for the step before
_WORTH_A_THREAD = 2e-5
_LONGEST_CALL = 0.1
_PACKING_WORTH_THREADS = 1 << 17  # bytes

_PRODUCT_ROWS = 256  # rows that make a product outside the loop efficient
_RECURRENT_ROWS = 96  # and one inside it
_ELEMENTS = 8192  # without products, a block is what stays in the cache
_CHUNK_BYTES = 4 << 20


class Layout:
    def __init__(
        self, table: Table, target: Target, sizes: tuple[int, ...], length: int, threads: int
    ) -> None:
        self.table, self.target, self.sizes, self.length = table, target, sizes, length
        self.program = program = table.program
        rows = self.value(program.rows or 1)
        self.products = [task for task in program.tasks if not isinstance(task, Nest)]
        step_seconds = sum(map(self._seconds, program.tasks))
        threads = max(1, min(threads, int(step_seconds * length / _WORTH_A_THREAD)))
        self.workers, self.product_threads = min(threads, rows), 1
        if threads > 1 and self._threads_should_share_products(rows):
            self.workers, self.product_threads = 1, threads
        self.threads = max(self.workers, self.product_threads)
        turns = math.ceil(rows / self.workers / self._ideal_block())
        self.blocks = min(rows, self.workers * turns)
        self.block_rows = math.ceil(rows / self.blocks)
        self.chunk = self._ideal_chunk()
        self.calls = self._calls(step_seconds / self.blocks + _LEAST_STEP)
        # Weights that a worker meets only once are packed by their products.
        once = not program.timed and self._lines(rows) <= gemm.ROW_BLOCK * self.workers
        self.shared_bytes = {
            slot: self._panel_bytes(w.buffer, self.value(w.shape[0]), w.shape[1])
            for w, slot in table.weights.items()
            if not once
        }
        heavy = sum(self.shared_bytes.values()) > _PACKING_WORTH_THREADS
        self.packers = self.threads if heavy else int(bool(self.shared_bytes))
        self.private_bytes = self._private_bytes()

    def _calls(self, block_step_seconds: float) -> list[tuple[int, int, int, int]]:
        """Ranges of turns and of steps. Between calls, Python can deliver a KeyboardInterrupt."""
        turns, length = math.ceil(self.blocks / self.workers), self.length
        steps = max(1, int(_LONGEST_CALL / (block_step_seconds * self.chunk))) * self.chunk
        at_once = max(1, steps // length)
        return [
            (turn, turn + at_once, step, min(step + steps, length))
            for turn in range(0, turns, at_once)
            for step in range(0, length, steps)
        ]

    def shape(self, buffer: Buffer) -> tuple[int, ...]:
        """Of the array behind one of the caller's buffers."""
        return (self.length,) * buffer.timed + tuple(map(self.value, buffer.shape))

    def value(self, size: Any) -> int:
        return self.sizes[size.number] if isinstance(size, Dim) else size

    def _count(self, shape: Shape, rows: int | None = None) -> int:
        """The elements of `shape`, with `rows` in place of all the rows."""
        return math.prod(rows if rows and n is self.program.rows else self.value(n) for n in shape)

    def _seconds(self, task: Task) -> float:
        if isinstance(task, (BatchedProduct, WindowedProduct)):
            return self._count(task.extents) * _MULTIPLY_ADD
        if isinstance(task, Nest):
            dear = sum(isinstance(x, Apply) and x.op.dear for x in task.values)
            ops = len(task.values) + 15 * dear + 2 * len(task.stores)
            return self._count(task.extents) * ops * _ELEMENT_OP
        return self._count(task.a.shape) * self.value(task.b.shape[-1]) * _MULTIPLY_ADD

    def _threads_should_share_products(self, rows: int) -> bool:
        """Instead of the rows. The nests then run on one thread, but for those of `sharing`."""
        program = self.program
        if rows == 1 and any(map(self._is_large_and_shared, program.tasks)):
            return True
        if not self._has_large_products(program.tasks if rows == 1 else program.loop):
            return False
        if program.timed or rows == 1:
            return rows <= gemm.FREE_ROWS  # so few rows wait for the weights to arrive
        # Each worker would read every weight, and have its own copy of a weight's gradient.
        repeated = sum(self._count(w.shape) for w in self.table.weights)
        repeated += _PARTIAL_SUM * sum(
            self._count(x.shape)
            for x in program.outputs
            if x.role is Role.SUM and not has_rows(x.shape, program.rows)
        )
        # Whereas the nests' operands would go to and fro between the cores.
        moved = sum(
            self._count(x.shape) for x in self.table.buffers if has_rows(x.shape, program.rows)
        )
        nests = sum(self._seconds(task) for task in program.tasks if isinstance(task, Nest))
        return (repeated - moved / 2) * _ELEMENT_MOVE > nests

    def _is_large_and_shared(self, task: Task) -> bool:
        if isinstance(task, BatchedProduct):
            return self._count(task.extents[-3:]) >= 2 * gemm.SHARE
        shared = sharing.shared_loop(self.program, task) is not None
        return shared and isinstance(task, Nest) and self._count(task.extents) >= 2 * sharing.SHARE

    def _has_large_products(self, tasks: list[Task]) -> bool:
        for task in tasks:
            if not isinstance(task, Nest):
                # A hoisted product runs once a chunk, too seldom to keep helpers awake cheaply.
                steps = 1 if task in self.program.loop else self.length // 8
                lines = max(self._count(task.a.shape[:-1]) * steps, gemm.FREE_ROWS)
                if lines * self._count((task.a.shape[-1], task.b.shape[-1])) >= 2 * gemm.SHARE:
                    return True
        return False

    def _lines(self, rows: int) -> int:
        """The most rows that a product has in one step of a block."""
        return max((self._count(task.a.shape[:-1], rows) for task in self.products), default=0)

    def _ideal_block(self) -> int:
        if self.products:
            return max(
                1, (_RECURRENT_ROWS if self.program.timed else _PRODUCT_ROWS) // self._lines(1)
            )
        tasks = [task for task in self.program.tasks if isinstance(task, WindowedProduct)]
        if tasks:
            return max(1, windowed.ROWS // max(self._count(task.positions, 1) for task in tasks))
        shapes = [buffer.shape for buffer in self.table.buffers]
        widths = [self._count(shape, 1) for shape in shapes if has_rows(shape, self.program.rows)]
        return max(1, _ELEMENTS // max(widths, default=1))

    def _ideal_chunk(self) -> int:
        step_bytes = sum(self._bytes(buffer) for buffer in self.program.scratch if buffer.timed)
        if not step_bytes:
            return min(self.length, 16)
        rows = self._lines(self.block_rows)
        most = max(1, min(_PRODUCT_ROWS // rows, max(_CHUNK_BYTES // step_bytes, 96 // rows)))
        return math.ceil(self.length / math.ceil(self.length / most))

    def row_stride(self, buffer: Buffer) -> int:
        """Rows start on cache lines, and not a power of two apart, where they would collide."""
        count, item = self._count(buffer.shape[1:]), buffer.dtype.itemsize
        if len(buffer.shape) != 2 or not has_row_stride(buffer) or count * item < memory.LINE:
            return count
        lines = math.ceil(count * item / memory.LINE)
        return (lines + (lines % 8 == 0)) * memory.LINE // item

    def _bytes(self, buffer: Buffer) -> int:
        lines = self._count(buffer.shape[:1], self.block_rows)
        return lines * self.row_stride(buffer) * buffer.dtype.itemsize

    def _panel_bytes(self, like: Buffer, depth: int, columns: Any, width: int | None = None) -> int:
        width = width or gemm.panel_width(self.target, like.dtype)
        return depth * math.ceil(self.value(columns) / width) * width * like.dtype.itemsize

    def _private_bytes(self) -> dict[int, int]:
        """What each worker needs, by the slot that says where it is."""
        found: dict[int, int] = {
            self.table.buffers[x]: self._bytes(x)
            * (self.chunk if x.timed else 1 + (x.role is Role.CARRY))
            for x in self.program.scratch
        }
        left = [0]
        for task in self.products:
            if isinstance(task, OuterSum):
                steps = 1 if task in self.program.loop else self.chunk
                depth = self._count(task.a.shape[:-1], self.block_rows) * steps
                left.append(self._panel_bytes(task.a, depth, task.a.shape[-1], gemm.TILE_ROWS))
        return found | {Slot.LEFT_PANELS: max(left)}
