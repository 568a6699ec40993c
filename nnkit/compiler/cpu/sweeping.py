"""Code that passes over any number of flat arrays, of any lengths, in one native call.

A call's argument is a job, in 64-bit fields: how many workers and how many rows it has, some
numbers, and then `id`s of arrays: a source for each row, followed by the states of each row. The
arrays of a row have one shape, and each worker takes its share of every row.
"""

from __future__ import annotations

import ctypes
import struct
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ...tensor.core import BOOL, INT
from ..graph import CONSTANT, Node, constant_value, in_order
from . import interpreter, machine, runtime, spelling, threads
from .interpreter import CONTIGUOUS, OWNS_DATA, WRITEABLE
from .ir import POINTER, Module, Value, select

_WORKERS, _ROWS, _NUMBERS = range(3)  # the places of a job's fields
_WORTH_A_THREAD = 1 << 16  # elements
_SHARES_START_AT = 32  # a multiple of so many elements, so that few cache lines have two writers
_DOUBLE = np.dtype("float64")


class _Code:
    """A subclass writes `share(job, worker)`, and then has it compiled."""

    def __init__(self, dtype: np.dtype, numbers: int, states: int) -> None:
        self._dtype, self._numbers, self._states = dtype, numbers, states
        self._module, self._head = Module(), struct.Struct(f"2q{numbers}d")
        self._share = self._module.function("share", POINTER, INT)

    def _row(self, job: Value, row: Value) -> list[Value]:
        """The objects that a row lists."""
        ids, rows = job.at(_NUMBERS + self._numbers, INT), job.at(_ROWS, INT).load(INT)
        places = [row, *(rows + row * self._states + at for at in range(self._states))]
        return [ids.at(place, INT).load(POINTER) for place in places]

    @contextmanager
    def _each_row(self) -> Iterator[tuple[Value, list[Value], Value, Value]]:
        """A loop. It gives the row's number, its arrays' elements, and the worker's range."""
        job, worker = self._share.args
        workers, rows = (job.at(field, INT).load(INT) for field in (_WORKERS, _ROWS))
        with self._share.loop(0, rows) as loop:
            arrays = self._row(job, loop.counter)
            size = interpreter.size(arrays[0])
            start, stop = (size * n // workers & -_SHARES_START_AT for n in (worker, worker + 1))
            stop = select(worker + 1 < workers, stop, size)
            yield loop.counter, list(map(interpreter.elements, arrays)), start, stop

    def _compile(self) -> None:
        """With `measure(job)`: the number of elements, or -1 if `share` must not be given it."""
        code = self._module.glue("measure", POINTER)
        (job,), first = code.args, [code.value(True, BOOL), code.value(0)]
        with code.loop(0, job.at(_ROWS, INT).load(INT), 1, first) as loop:
            arrays, state = self._row(job, loop.counter), loop.carried[:]
            for owner in arrays:
                state[0] = state[0] & interpreter.is_array(owner)
            with code.when(state[0], state):
                for at, owner in enumerate(arrays):
                    flags = CONTIGUOUS | OWNS_DATA | WRITEABLE if at else CONTIGUOUS
                    state[0] = state[0] & interpreter.is_like(owner, arrays[0], self._dtype, flags)
                state[1] = state[1] + interpreter.size(arrays[0]) * len(arrays)
            loop.carried = state
        code.result = select(loop.carried[0], loop.carried[1], -1)
        self._code = machine.NativeCode(self._module, machine.host())
        kind = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_size_t)
        self._measure = kind(self._code.addresses["measure"])

    def _job(self, numbers: Sequence[float], arrays: list[np.ndarray]) -> array | None:
        """None unless all arrays are contiguous and fit, and states can be written."""
        rows, extra = divmod(len(arrays), 1 + self._states)
        job = array("q", self._head.pack(1, rows, *numbers))
        job.fromlist(list(map(id, arrays)))
        elements = self._measure(job.buffer_info()[0])
        if elements >= 2 * _WORTH_A_THREAD:
            job[_WORKERS] = min(elements // _WORTH_A_THREAD, threads.get_num_threads())
        return None if extra or elements < 0 else job

    def _action(self, job: array, arrays: list[np.ndarray]) -> Callable[[], None]:
        return runtime.crew().shared(
            self._code.addresses["share"], job, job[_WORKERS], self, arrays
        )


def _in_vectors(
    start: Value, stop: Value, lanes: int, turn: Callable[..., list[Value]], *carried: Value
) -> list[Value]:
    """`carried = turn(position, mask, *carried)` along the range. Only the last turn has a mask."""
    code, whole = start.code, start + ((stop - start) & -lanes)
    with code.loop(start, whole, lanes, carried) as loop:
        loop.carried = turn(loop.counter, None, *loop.carried)
    with code.when(whole < stop, loop.carried):
        left = (stop - whole).astype(np.int32)
        loop.carried[:] = turn(whole, code.lane_numbers(lanes, left.dtype) < left, *loop.carried)
    return loop.carried


class PointwiseCode(_Code):
    """Computes `results` from `numbers` and `vectors`, and stores them over all vectors but one."""

    def __init__(
        self, numbers: Sequence[Node], vectors: Sequence[Node], results: Sequence[Node]
    ) -> None:
        dtype = vectors[0].dtype
        super().__init__(dtype, len(numbers), len(results))
        code, lanes = self._share, machine.host().lanes(dtype)
        values = {
            node: code.args[0].at(at, INT).load(_DOUBLE).astype(node.dtype)
            for at, node in enumerate(numbers, _NUMBERS)
        }
        nodes = [x for x in in_order(results) if x not in values and x not in vectors]

        def evaluate(node: Node) -> None:
            if node.op is CONSTANT:
                values[node] = code.value(constant_value(node), node.dtype)
            else:
                values[node] = node.op.compute(
                    spelling, *map(values.get, node.inputs), **node.params
                )

        def turn(position: Value, mask: Value | None) -> list[Value]:
            places = [address.at(position, dtype) for address in addresses]
            values.update(zip(vectors, [x.load(dtype, lanes, mask) for x in places], strict=True))
            for node in nodes:
                if node.shape:
                    evaluate(node)
            for place, node in zip(places[1:], results, strict=True):
                place.store(values[node], mask)
            return []

        for node in nodes:
            if not node.shape:
                evaluate(node)
        with self._each_row() as (_, addresses, start, stop):
            _in_vectors(start, stop, lanes, turn)
        self._compile()

    def prepared(
        self, numbers: Sequence[float], arrays: list[np.ndarray]
    ) -> Callable[[], None] | None:
        """The call, free of Python code, if it can take these sources and states."""
        job = self._job(numbers, arrays)
        return None if job is None else self._action(job, arrays)


class SquaresCode(_Code):
    """Adds up squares in float64, where those of float32 cannot overflow."""

    def __init__(self, dtype: np.dtype) -> None:
        super().__init__(dtype, 1, 0)  # the one number's field takes the address of the sums
        code, lanes = self._share, 8 * machine.host().lanes(_DOUBLE)  # so no sum waits for the last
        job, worker = code.args

        def turn(position: Value, mask: Value | None, total: Value) -> list[Value]:
            x = addresses[0].at(position, dtype).load(dtype, lanes, mask).astype(_DOUBLE)
            return [x.intrinsic("fmuladd", x, total)]

        with self._each_row() as (row, addresses, start, stop):
            (total,) = _in_vectors(start, stop, lanes, turn, code.value(0, _DOUBLE).spread(lanes))
            while half := total.lanes // 2:
                low, high = (total.shuffled(total, range(n, n + half)) for n in (0, half))
                total = low + high
            place = worker * job.at(_ROWS, INT).load(INT) + row
            job.at(_NUMBERS, INT).load(POINTER).at(place, _DOUBLE).store(total)
        self._compile()

    def __call__(self, arrays: list[np.ndarray]) -> list[float] | None:
        """One sum for each, if it can take them."""
        if (job := self._job([0], arrays)) is None:
            return None
        count, workers = len(arrays), job[_WORKERS]
        sums = array("d", bytes(8 * count * workers))
        job[_NUMBERS] = sums.buffer_info()[0]
        self._action(job, arrays)()
        return sums.tolist() if workers == 1 else [sum(sums[at::count]) for at in range(count)]
