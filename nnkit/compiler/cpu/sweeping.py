"""Code that passes over any number of flat arrays, of any lengths, in one native call.

A call's argument is a job, in 64-bit fields: how many workers and how many rows it has, some
numbers, then the rows. A row is a length and the `id`s of some contiguous arrays of that length,
which the caller must have checked and must keep alive. Each worker takes its share of every row.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...tensor.core import INT
from ..graph import CONSTANT, Node, constant_value, in_order
from . import machine, runtime, spelling, threads
from .interpreter import data_of
from .ir import POINTER, Function, Module, Value, select

_WORKERS, _ROWS, _NUMBERS = range(3)  # the places of a job's fields
_WORTH_A_THREAD = 1 << 16  # elements read
_SHARES_START_AT = 32  # a multiple of so many elements, so that few cache lines have two writers
_DOUBLE = np.dtype("float64")


@contextmanager
def _each_row(
    code: Function, numbers: int, arrays: int
) -> Iterator[tuple[Value, list[Value], Value, Value]]:
    """A loop. It gives the row's number, its arrays' addresses, and the worker's range of them."""
    job, worker = code.args
    workers, rows = (job.at(field, INT).load(INT) for field in (_WORKERS, _ROWS))
    with code.loop(0, rows) as loop:
        row = job.at(loop.counter * (1 + arrays) + (_NUMBERS + numbers), INT)
        length = row.load(INT)
        start, stop = (length * n // workers & -_SHARES_START_AT for n in (worker, worker + 1))
        addresses = [data_of(row, 1 + n) for n in range(arrays)]
        yield loop.counter, addresses, start, select(worker + 1 < workers, stop, length)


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


def _workers_for(elements: int) -> int:
    worthwhile = elements // _WORTH_A_THREAD
    return 1 if worthwhile < 2 else min(worthwhile, threads.get_num_threads())


class PointwiseCode:
    """Computes `results` from `numbers` and `vectors`, and stores them over the last vectors."""

    def __init__(
        self, numbers: Sequence[Node], vectors: Sequence[Node], results: Sequence[Node]
    ) -> None:
        module, dtype, self._width = Module(), vectors[0].dtype, len(vectors)
        code, lanes = module.function("share", POINTER, INT), machine.host().lanes(dtype)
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
            for place, node in zip(places[-len(results) :], results, strict=True):
                place.store(values[node], mask)
            return []

        for node in nodes:
            if not node.shape:
                evaluate(node)
        with _each_row(code, len(numbers), len(vectors)) as (_, addresses, start, stop):
            _in_vectors(start, stop, lanes, turn)
        self._code = machine.NativeCode(module, machine.host())

    def prepared(
        self, numbers: Sequence[float], rows: list[int], needed: Any
    ) -> Callable[[], None]:
        """The call, free of Python code. `rows` are flattened, and `needed` holds their arrays."""
        lengths = rows[:: 1 + self._width]
        workers = _workers_for(sum(lengths) * self._width)
        job = struct.pack(f"2q{len(numbers)}d{len(rows)}q", workers, len(lengths), *numbers, *rows)
        return runtime.crew().shared(self._code.addresses["share"], job, workers, self, needed)


class SquaresCode:
    """Adds up squares in float64, where those of float32 cannot overflow."""

    def __init__(self, dtype: np.dtype) -> None:
        module, lanes = Module(), 8 * machine.host().lanes(_DOUBLE)  # so no sum waits for the last
        code = module.function("share", POINTER, INT)
        job, worker = code.args

        def turn(position: Value, mask: Value | None, total: Value) -> list[Value]:
            x = addresses[0].at(position, dtype).load(dtype, lanes, mask).astype(_DOUBLE)
            return [x.intrinsic("fmuladd", x, total)]

        with _each_row(code, 1, 1) as (row, addresses, start, stop):
            (total,) = _in_vectors(start, stop, lanes, turn, code.value(0, _DOUBLE).spread(lanes))
            while half := total.lanes // 2:
                low, high = (total.shuffled(total, range(n, n + half)) for n in (0, half))
                total = low + high
            place = worker * job.at(_ROWS, INT).load(INT) + row
            job.at(_NUMBERS, INT).load(POINTER).at(place, _DOUBLE).store(total)
        self._code = machine.NativeCode(module, machine.host())

    def __call__(self, arrays: list[np.ndarray]) -> list[float]:
        """One sum for each of some contiguous arrays of its dtype."""
        count, rows = len(arrays), [n for x in arrays for n in (x.size, id(x))]
        workers = _workers_for(sum(rows[::2]))
        sums = array("d", bytes(8 * count * workers))
        job = struct.pack(f"{3 + len(rows)}q", workers, count, sums.buffer_info()[0], *rows)
        runtime.crew().shared(self._code.addresses["share"], job, workers)()
        return sums.tolist() if workers == 1 else [sum(sums[at::count]) for at in range(count)]
