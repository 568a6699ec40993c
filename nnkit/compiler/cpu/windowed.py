"""Products whose operands are not matrices in memory, such as a signal's overlapping windows.

Generated code lists where each row starts and where each term lies, some at a time. A routine then
does this for a strip of a few vectors' width, with tiles of a few rows in registers:

    out[out_rows[i] + j] (+)= Σₖ a[a_rows[i] + a_terms[k]] b[b_terms[k] + j b_stride]

In a product by channel, `a` too moves on with j. Offsets and strides count elements.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from ...tensor.core import INT
from ..program import Axis, Load, axes_of
from . import gemm
from .ir import POINTER, Module, Operand, Value, intrinsic
from .machine import NativeCode, Target
from .nests import BatchedProductEmitter

ROWS = 960  # listed at a time, which repays packing a strip of `b`
_TERMS = 192  # so many of a strip stay in the first-level cache
_MOST_TILE_ROWS = 8  # each takes a general register
_WHOLE_TILES = 24  # rows that tiles of any height divide


class _Place(NamedTuple):
    """An operand's first element, and how far each loop moves it."""

    origin: Value
    strides: Sequence[Operand]


class WindowedProductEmitter(BatchedProductEmitter):
    """The last loop runs along the strips. Rows are the loops that share the elements of `b`."""

    def _outer_loops(self, depth: int) -> None:
        (left, right, _), (store,) = self.nest.values, self.nest.stores
        assert isinstance(left, Load) and isinstance(right, Load)
        axes = list(map(Axis, range(len(self.extents))))
        self.values.update(dict.fromkeys(axes, 0))
        located = (self._matrix(part, *axes) for part in (left, right, store))
        a, b, out = (_Place(origin, strides) for origin, *strides in located)
        kept = axes_of(*store.indices) - {self.inner}
        outer = kept & (right.axes | self.nest.ordered)
        summed = set(range(self.inner)) - kept
        by_channel, dtype = self.inner in left.axes, left.dtype
        with (
            self._listed(kept - outer, (a, out), ROWS, _WHOLE_TILES) as (_, rows, *row_lists),
            self._listed(summed, (a, b), _TERMS, 1) as (earlier, terms, *term_lists),
            self._loops(outer, (a, b, out)) as offsets,
        ):
            accumulate = (earlier > 0).astype(INT) if store.fresh else 1
            for start, count, width in _strips(self.target, dtype, self.extents[-1]):
                routine = self.code.address_of(_routine(self.target, dtype, width, by_channel))
                with self.code.loop(start, start + count * width, width) as strip:
                    corners = [
                        x.origin.at(strip.counter * x.strides[-1] + offset, dtype)
                        for x, offset in zip((a, b, out), offsets, strict=True)
                    ]
                    lists = *row_lists, *term_lists
                    args = rows, terms, *corners, *lists, b.strides[-1], accumulate
                    self.code.call(routine, args)

    @contextmanager
    def _loops(self, axes: set[int] | frozenset[int], places: Sequence[_Place]) -> Iterator[list]:
        """Loops over `axes`, around code that is given how far they have moved each place."""
        offsets: list[Operand] = [0] * len(places)
        with ExitStack() as loops:
            for axis in sorted(axes):
                counter = loops.enter_context(self.code.loop(*self.spans[axis])).counter
                moves = [counter * place.strides[axis] for place in places]
                offsets = [move + offset for move, offset in zip(moves, offsets, strict=True)]
            yield offsets

    @contextmanager
    def _listed(
        self, axes: set[int] | frozenset[int], places: Sequence[_Place], most: int, unit: int
    ) -> Iterator[tuple[Value, ...]]:
        """Code in it runs for even shares of the turns of `axes`, of at most `most` turns each.

        It is given how many turns came before, how many it has, and their offsets in each place.
        """
        code = self.code
        total = code.value(self.frame.count(tuple(self.extents[axis] for axis in axes)))
        shares = (total + (most - 1)) // most
        share = ((total + shares - 1) // shares + (unit - 1)) // unit * unit
        lists = [code.stack_space(most, INT) for _ in places]
        listed, wanted, earlier = (code.stack_space(1, INT) for _ in range(3))
        listed.store(code.value(0))
        earlier.store(code.value(0))
        wanted.store(intrinsic("smin", share, total))
        with self._loops(axes, places) as offsets:
            at = listed.load(INT)
            for entries, offset in zip(lists, offsets, strict=True):
                entries.at(at, INT).store(code.value(offset))
            count = at + 1
            listed.store(count)
            with code.when(count.compare("eq", wanted.load(INT))):
                before = earlier.load(INT)
                yield before, count, *lists
                listed.store(code.value(0))
                earlier.store(before + count)
                wanted.store(intrinsic("smin", share, total - before - count))


def _strips(target: Target, dtype: np.dtype, columns: int) -> Iterator[tuple[int, int, int]]:
    """Runs of strips, as their first column, count and width. Widths are as even as can be."""
    lanes, widest = target.lanes(dtype), 3 if target.registers < 32 else 4
    vectors = math.ceil(columns / lanes)
    count = math.ceil(vectors / widest)
    widths = [(vectors + count - 1 - at) // count * lanes for at in range(count)]
    widths[-1] -= vectors * lanes - columns
    start = 0
    for width, run in itertools.groupby(widths):
        count = len(list(run))
        yield start, count, width
        start += count * width


def _routine(target: Target, dtype: np.dtype, columns: int, by_channel: bool) -> int:
    return _library(target, dtype, columns, by_channel).addresses["strip"]


@functools.cache
def _library(target: Target, dtype: np.dtype, columns: int, by_channel: bool) -> NativeCode:
    module = Module()
    code = module.function("strip", INT, INT, *[POINTER] * 7, INT, INT)
    rows, terms, a, b, out, a_rows, out_rows, a_terms, b_terms, b_stride, accumulate = code.args
    lanes = target.lanes(dtype)
    starts = range(0, columns, lanes)
    width = len(starts) * lanes
    height = min((target.registers - 1) // len(starts) - 1, _MOST_TILE_ROWS)
    panel = _packed(b, b_terms, b_stride, terms, dtype, columns, width)

    def vector(row: Value, start: int) -> Value:
        return _resized(row.at(start, dtype).load(dtype, min(lanes, columns - start)), lanes)

    with gemm.flushing_denormals(code, target), code.loop(0, rows, height) as tile:
        # The last tile repeats its last row, and so stores the same sums to it again.
        numbers = [intrinsic("smin", tile.counter + at, rows - 1) for at in range(height)]
        sources = [gemm.opaque(a.at(a_rows.at(n, INT).load(INT), dtype)) for n in numbers]
        zeros = [code.value(0, dtype).spread(lanes)] * (height * len(starts))
        with code.loop(0, terms, 1, zeros) as term:
            offset = a_terms.at(term.counter, INT).load(INT)
            line = panel.at(term.counter * width, dtype)
            weights = [line.at(start, dtype).load(dtype, lanes) for start in starts]
            earlier, sums = iter(term.carried), []
            for source in sources:
                place = source.at(offset, dtype)
                if by_channel:
                    factors = [vector(place, start) for start in starts]
                else:
                    factors = [place.load(dtype).spread(lanes)] * len(starts)
                pairs = zip(factors, weights, strict=True)
                sums += [intrinsic("fmuladd", *pair, next(earlier)) for pair in pairs]
                code.keep_order()  # a tile may have no register to spare
            term.carried = sums
        sums = term.carried
        lines = [out.at(out_rows.at(n, INT).load(INT), dtype) for n in numbers]
        targets = list(itertools.product(lines, starts))
        with code.when(accumulate.compare("ne", 0), sums):
            sums[:] = [x + vector(*place) for x, place in zip(sums, targets, strict=True)]
        for x, (line, start) in zip(sums, targets, strict=True):
            line.at(start, dtype).store(_resized(x, min(lanes, columns - start)))
    return NativeCode(module, target)


def _packed(
    b: Value, offsets: Value, stride: Value, terms: Value, dtype: np.dtype, columns: int, width: int
) -> Value:
    """The strip of `b`, row-major on the stack, in lines of `width`."""
    code = b.code
    panel = code.stack_space(_TERMS * width, dtype)
    with code.loop(0, terms) as term:
        source = b.at(offsets.at(term.counter, INT).load(INT), dtype)
        line = panel.at(term.counter * width, dtype)
        with code.when(stride.compare("eq", 1)):
            line.store(_resized(source.load(dtype, columns), width))
        with code.when(stride.compare("ne", 1)):
            line.store(code.value(0, dtype).spread(width))
            with code.loop(0, columns) as column:
                value = source.at(column.counter * stride, dtype).load(dtype)
                line.at(column.counter, dtype).store(value)
    return panel


def _resized(x: Value, lanes: int) -> Value:
    """Its first `lanes` lanes. Any that it lacks are filled up."""
    if x.lanes in (1, lanes):
        return x.spread(lanes)
    zeros = x.code.value(0, x.dtype).spread(x.lanes)
    return x.shuffled(zeros, [min(lane, x.lanes) for lane in range(lanes)])
