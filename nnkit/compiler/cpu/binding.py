"""All that a call needs but the arrays' addresses, worked out once for their shapes and strides.

Memory safety rests on this: the code is given only arrays that it has been bound to.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ...tensor.core import INT
from ..program import Buffer, Role
from ..rows import has_rows
from . import memory
from .layout import Layout
from .runtime import ARENAS, Header
from .table import Slot, Table, has_row_stride

_WORKSPACE, _TAPE = range(ARENAS)
# Steps of fewer bytes are saved row by row, or each core would prefetch the others' rows.
_SMALL_STEP = 16384
Entries: TypeAlias = dict[int, tuple[int, int]]  # slot: (value, the array it counts from or -1)


class Form(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype

    def swapped(self) -> Form:
        """With the first two axes exchanged."""
        (first, second, *rest), (outer, inner, *strides), dtype = self
        return Form((second, first, *rest), (inner, outer, *strides), dtype)


class Tape(NamedTuple):
    """What a forward pass saves, as one allocation: where each buffer is, by its number."""

    arena: memory.Arena
    numbers: dict[Buffer, int]


@functools.lru_cache(1024)  # a call's arrays share a few shapes
def _row_major(shape: tuple[int, ...], dtype: np.dtype) -> Form:
    strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    return Form(shape, tuple(strides), dtype)


def _free_axes(buffer: Buffer) -> int:
    """How many leading axes, time included, may have any stride."""
    return buffer.timed + has_row_stride(buffer)


def can_walk(buffer: Buffer, form: Form, table: Table) -> bool:
    plain = _row_major(form.shape, form.dtype).strides
    if form.strides == plain:
        return True
    free = 2 if buffer in table.any_order else _free_axes(buffer)
    inner = list(zip(form.shape, form.strides, plain, strict=True))[free:]
    whole_elements = not any(stride % form.dtype.itemsize for stride in form.strides[:free])
    return whole_elements and all(size == 1 or given == needed for size, given, needed in inner)


def walkable(buffer: Buffer, given: np.ndarray, time_axis: int) -> np.ndarray:
    """A copy that the code can walk. What a broadcast repeats along free axes is copied once."""
    if buffer.timed and time_axis:
        return walkable(buffer, given.swapaxes(0, 1), 0).swapaxes(0, 1)
    leading = given.strides[: _free_axes(buffer)]
    distinct = given[(*[slice(None if stride else 1) for stride in leading], ...)]
    copy = memory.allocator(distinct.shape, given.dtype)()
    copy[...] = distinct
    return copy if copy.shape == given.shape else np.broadcast_to(copy, given.shape)


class Binding:
    """A call's arrays are: workspace, tape, `arguments`, then those that `allocators` make.

    `forms` describes the arguments as they are given, for `Crew.fits`.
    """

    def __init__(
        self,
        layout: Layout,
        functions: tuple[int, int],
        forms: np.ndarray,
        arguments: dict[Buffer, Form],
        results: Sequence[Buffer],
        tape: Tape,
        time_axis: int,
        reverse: bool,
    ) -> None:
        self.workers, self.threads, self.tape = layout.workers, layout.threads, tape.arena
        self.spans, self.forms = list(np.array(layout.calls, INT)), forms
        self._layout, self._reverse = layout, reverse
        self._entries: Entries = {
            Slot.BLOCKS: (layout.blocks, -1),
            Slot.BLOCK_ROWS: (layout.block_rows, -1),
            Slot.LENGTH: (layout.length, -1),
            Slot.CHUNK: (layout.chunk, -1),
            Slot.PRODUCT_THREADS: (layout.product_threads, -1),
            Slot.PACKERS: (layout.packers, -1),
            **{slot: (size, -1) for slot, size in enumerate(layout.sizes, layout.table.sizes)},
        }
        self._own: list[Entries] = [{} for _ in range(layout.workers)]
        for source, (buffer, form) in enumerate(arguments.items(), ARENAS):
            if (form.shape, form.dtype) != (layout.shape(buffer), buffer.dtype):
                raise ValueError(
                    f"compiled code expected {buffer.dtype} of shape {layout.shape(buffer)}, "
                    f"got {form.dtype} of shape {form.shape}"
                )
            self._enter(buffer, form, source)
        for buffer, number in tape.numbers.items():
            form = _row_major(layout.shape(buffer), buffer.dtype)
            if _free_axes(buffer) == 2 and form.strides[0] <= _SMALL_STEP:
                form = _row_major(form.swapped().shape, form.dtype).swapped()
            self._enter(buffer, form, _TAPE, tape.arena.offsets[number])
        self._place_results(results, ARENAS + len(arguments), time_axis, _batch_first(arguments))
        self._place_scratch()

        slots = layout.table.sizes + len(layout.sizes)
        tables = [functions[0], layout.packers, functions[1], self.workers, slots]
        assert len(tables) == Header.END
        for number in range(self.threads):  # those beyond the workers only pack
            own = self._own[number] if number < self.workers else {}
            entries = self._entries | own | {Slot.PACKER: (number, -1)}
            for slot in range(slots):
                tables += entries.get(slot, (0, -1))
        self.tables = np.array(tables, INT)

    def _enter(self, buffer: Buffer, form: Form, source: int, offset: int = 0) -> None:
        slot = self._layout.table.buffers[buffer]
        if buffer.timed:
            step = form.strides[0]
            if self._reverse:
                offset, step = offset + (form.shape[0] - 1) * step, -step
            self._entries[slot + 1] = step, -1
        if any_order := buffer in self._layout.table.any_order:
            self._entries[slot + 1] = form.strides[1] // form.dtype.itemsize, -1
        if any_order or has_row_stride(buffer):
            self._entries[slot + 2] = form.strides[buffer.timed] // form.dtype.itemsize, -1
        self._entries[slot] = offset, source

    def _place_results(
        self, results: Sequence[Buffer], first: int, time_axis: int, batch_first: bool
    ) -> None:
        layout = self._layout
        self.allocators: list[Callable[[], np.ndarray]] = []
        for source, buffer in enumerate(results, first):
            form = _row_major(layout.shape(buffer), buffer.dtype)
            stored_swapped = (batch_first or time_axis == 1) and _free_axes(buffer) == 2
            if stored_swapped:
                form = _row_major(form.swapped().shape, form.dtype)
            allocate = memory.allocator(form.shape, form.dtype)
            if buffer.timed and stored_swapped != (time_axis == 1):
                allocate = _swapping(allocate)
            form = form.swapped() if stored_swapped else form
            self._enter(buffer, form, source)
            self.allocators.append(allocate)
        self.partial_sums: list[tuple[int, int]] = []
        """Pairs of new arrays, of which the second is to be added to the first."""
        for place, buffer in enumerate(results):
            if buffer.role is Role.SUM and not has_rows(buffer.shape, layout.program.rows):
                for own in self._own[1:]:
                    own[layout.table.buffers[buffer]] = 0, first + len(self.allocators)
                    self.partial_sums.append((place, len(self.allocators)))
                    self.allocators.append(self.allocators[place])

    def _place_scratch(self) -> None:
        layout = self._layout
        shared, private = layout.shared_bytes, layout.private_bytes
        self.workspace = memory.Arena([*shared.values(), *[*private.values()] * self.workers])
        offsets = iter(self.workspace.offsets)
        self._entries.update((slot, (next(offsets), _WORKSPACE)) for slot in shared)
        for buffer in layout.program.scratch:
            self._entries[layout.table.buffers[buffer] + 2] = layout.row_stride(buffer), -1
        for worker, own in enumerate(self._own):
            own.update((slot, (next(offsets), _WORKSPACE)) for slot in private)
            own[Slot.FIRST_BLOCK] = worker * layout.blocks // self.workers, -1
            own[Slot.END_BLOCK] = (worker + 1) * layout.blocks // self.workers, -1


def _batch_first(arguments: dict[Buffer, Form]) -> bool:
    """Outputs follow batch-first inputs in memory, so that the next layer need not copy them."""
    timed = [form.strides for x, form in arguments.items() if x.timed and len(form.shape) > 1]
    return any(0 < abs(strides[0]) < abs(strides[1]) for strides in timed)


def _swapping(allocate: Callable[[], np.ndarray]) -> Callable[[], np.ndarray]:
    return lambda: allocate().swapaxes(0, 1)
