"""Matrix products for any size, generated once for each dtype.

The right matrix is packed into panels a few vectors wide (see `packing`). A tile of a few rows by
one panel is then summed in registers. Strides count elements.

    pack_left(...)  packs a transposed left matrix, into panels as wide as a tile is high
    product(board, threads, rows, columns, depth, a, a_advance, a_row_stride, a_depth_stride,
            b, b_is_packed, b_depth_stride, b_column_stride, out, out_stride, accumulate)

`a_advance` is how far `a` moves for each row that a tile has covered. It equals the row stride
unless `a` is packed. A `b` that is not packed yet is packed a piece at a time, into the fastest
cache. For one that is, the strides are the panels' width and depth.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ...tensor.core import INT
from . import packing, runtime
from .ir import BYTE, POINTER, Function, Module, Operand, Value, intrinsic, select
from .machine import NativeCode, Target
from .memory import LINE
from .table import Call, Frame, Slot

TILE_ROWS = 6
FREE_ROWS = 4  # up to here, a product takes as long as reading its right matrix
FEW_PANELS = 4  # a transposed left matrix that meets no more is not worth packing
SHARE = 1 << 18  # multiply-adds that repay handing them to another thread
_UNROLL = 4
_ROW_SUMS = 8
ROW_BLOCK = 44 * TILE_ROWS  # this many rows of `a` stay in the second-level cache
_PANEL_BYTES = 16384  # and this much of a panel in the first
_WAY_BYTES, _WAYS = 4096, 8  # of lines that lie so far apart, that cache holds only so many
_SHALLOW = 32  # rows of an unpacked `b` that a few rows of `a` take at a time
_INT32 = np.dtype("int32")


class _Shape(NamedTuple):
    dtype: np.dtype
    lanes: int
    vectors: int

    @property
    def width(self) -> int:
        return self.lanes * self.vectors


class Operands(NamedTuple):
    """The arguments of `product` that describe the product."""

    rows: Operand
    columns: Operand
    depth: Operand
    a: Value
    a_advance: Operand
    a_row_stride: Operand
    a_depth_stride: Operand
    b: Value
    b_is_packed: Operand
    b_depth_stride: Operand
    b_column_stride: Operand
    out: Value
    out_stride: Operand
    accumulate: Operand


_OPERAND_TYPES = [POINTER if name in ("a", "b", "out") else INT for name in Operands._fields]


def _shape(target: Target, dtype: np.dtype) -> _Shape:
    return _Shape(dtype, target.lanes(dtype), target.registers // 8)


def panel_width(target: Target, dtype: np.dtype) -> int:
    return _shape(target, dtype).width


@functools.cache
def library(target: Target, dtype: np.dtype) -> NativeCode:
    module, shape = Module(), _shape(target, dtype)
    packing.write_pack(module, "pack", dtype, shape.width, any_strides=True)
    packing.write_pack_share(module, shape.width)
    _write_copy_partial(module, shape)
    packing.write_pack(module, "pack_left", dtype, TILE_ROWS, any_strides=False)
    for rows, vectors in _tile_sizes(shape):
        _write_tile(module, shape, rows, vectors)
    _write_multiply(module, shape, target)
    _write_multiply_row(module, shape, target)
    _write_product(module, shape)
    return NativeCode(module, target)


def _tile_sizes(shape: _Shape) -> list[tuple[int, int]]:
    """Rows and vectors. Lower tiles finish the rows, and narrower ones the columns."""
    lower = [(rows, shape.vectors) for rows in range(TILE_ROWS, 0, -1)]
    return lower + [(TILE_ROWS, vectors) for vectors in range(1, shape.vectors)]


def _smaller(a: Operand, b: Operand) -> Value:
    return intrinsic("smin", a, b)


def opaque(pointer: Value) -> Value:
    """Otherwise LLVM reaches each row of a tile from the one before, in one long chain of adds."""
    return pointer.like(f"freeze {pointer}")


def _write_tile(module: Module, shape: _Shape, rows: int, vectors: int) -> None:
    """out[rows, width] (+)= a[rows, depth] @ panel, while fetching `upcoming` into the cache."""
    kinds = INT, POINTER, INT, INT, POINTER, INT, POINTER, INT, INT, POINTER, INT
    code = module.function(f"tile{rows}x{vectors}", *kinds)
    depth, a, row_stride, depth_stride, panel, given_stride, *others = code.args
    out, out_stride, accumulate, upcoming, pace = others
    # A full tile has no instruction to spare for a stride, and is always given a packed panel.
    panel_stride = given_stride if rows < TILE_ROWS else shape.width
    dtype, lanes, _ = shape
    size = rows * vectors
    # A low tile has too few sums to keep the multipliers busy, so it splits each several ways.
    ways = max(way for way in (1, 2, 4) if way == 1 or way * rows <= TILE_ROWS)
    targets = [
        out.at(out_stride * row + vector * lanes, dtype)
        for row in range(rows)
        for vector in range(vectors)
    ]
    if rows > 1:
        for target in targets[:: max(1, LINE // (lanes * dtype.itemsize))]:
            target.prefetch()
    row_offsets = [row_stride * row if row else 0 for row in range(rows)]

    def add_products(sums: list[Value], first: int, column: Value, weights: Value) -> None:
        loaded = [weights.at(v * lanes, dtype).load(dtype, lanes) for v in range(vectors)]
        for row, offset in enumerate(row_offsets):
            factor = column.at(offset, dtype).load(dtype).spread(lanes)
            for at, weight in enumerate(loaded, first + row * vectors):
                sums[at] = intrinsic("fmuladd", factor, weight, sums[at])

    zeros = [code.value(0, dtype).spread(lanes)] * (size * ways)
    turns = _UNROLL if rows in (1, 4, TILE_ROWS) else 2  # the others are rare, and slow to compile
    bulk = depth & -turns
    with code.loop(0, bulk, turns, [a, panel, upcoming, *zeros]) as main:
        column, weights, ahead, *sums = main.carried
        for turn in range(turns):
            add_products(sums, turn % ways * size, column, weights)
            weights = weights.at(panel_stride, dtype)
            column = opaque(column.at(depth_stride, dtype))
            if rows > 2 and turn % 2 == 0:
                ahead.prefetch(level=2)
                ahead = ahead.at(pace, BYTE)
        main.carried = [column, weights, ahead, *sums]
    column, weights, _, *sums = main.carried
    sums = [functools.reduce(Value.__add__, sums[at::size]) for at in range(size)]
    with code.loop(bulk, depth, 1, [column, weights, *sums]) as rest:
        column, weights, *sums = rest.carried
        add_products(sums, 0, column, weights)
        rest.carried = [column.at(depth_stride, dtype), weights.at(panel_stride, dtype), *sums]
    sums = rest.carried[2:]
    with code.when(accumulate.compare("ne", 0), sums):
        sums[:] = [x + target.load(dtype, lanes) for x, target in zip(sums, targets, strict=True)]
    for x, target in zip(sums, targets, strict=True):
        target.store(x)


@contextmanager
def flushing_denormals(code: Function, target: Target) -> Iterator[None]:
    """Vanishing gradients are full of denormals, which many x86 chips multiply 50 times slower."""
    if not target.is_x86:
        yield
        return
    old, new = code.stack_space(1, _INT32), code.stack_space(1, _INT32)
    code.call("llvm.x86.sse.stmxcsr", [old])
    new.store(old.load(_INT32) | 0x8040)
    code.call("llvm.x86.sse.ldmxcsr", [new])
    yield
    code.call("llvm.x86.sse.ldmxcsr", [old])


def _write_multiply(module: Module, shape: _Shape, target: Target) -> None:
    code = module.function("multiply", *_OPERAND_TYPES)
    given, dtype, width = Operands(*code.args), shape.dtype, shape.width
    unpacked = given.b_is_packed.compare("eq", 0)
    along_rows = unpacked & given.b_column_stride.compare("eq", 1)
    deepest = max(128, _PANEL_BYTES // (width * dtype.itemsize))
    # Few rows wait for `b`, which arrives fastest in the order in which it lies in memory.
    few = given.rows <= TILE_ROWS
    colliding = (given.b_depth_stride * dtype.itemsize & (_WAY_BYTES // 2 - 1)).compare("eq", 0)
    shallow = select(colliding, code.value(_WAYS), _SHALLOW)
    usual = select(few & along_rows, shallow, deepest)
    slices = (given.depth + usual // 2) // usual
    slices = select((few & ~unpacked) | (slices < 1), 1, slices)
    slice_depth = ((given.depth + slices - 1) // slices + (packing.SQUARE - 1)) & -packing.SQUARE
    piece = code.stack_space(deepest * 3 // 2 * width, dtype)
    with (
        flushing_denormals(code, target),
        code.loop(0, given.depth, slice_depth) as layer,
        code.loop(0, given.rows, ROW_BLOCK) as block,
    ):
        k = layer.counter
        count = _smaller(given.depth - k, slice_depth)
        end = _smaller(block.counter + ROW_BLOCK, given.rows)
        # While a panel is in use, its tiles share out the fetching of the next one.
        tiles = (end - block.counter + (TILE_ROWS - 1)) // TILE_ROWS
        pace = (tiles + (2 * width * dtype.itemsize - 1)) // tiles
        pace = select(along_rows, given.b_depth_stride * dtype.itemsize, select(unpacked, 0, pace))
        fetching = select(unpacked, code.value(2), tiles)
        with code.loop(0, given.columns, width) as strip:
            present = _smaller(given.columns - strip.counter, width)
            source = given.b.at(
                strip.counter * given.b_column_stride + k * given.b_depth_stride, dtype
            )
            # One low tile reads each element once, so it may as well read it where it lies.
            in_place = along_rows & (given.rows < TILE_ROWS) & present.compare("eq", width)
            packs = unpacked & ~in_place
            with code.when(packs):
                strides = given.b_depth_stride, given.b_column_stride
                code.call("pack", [source, *strides, count, present, piece, 0, 1])
            following = source.at(given.b_column_stride * width, dtype)
            following = select(along_rows, following.at(width - 1, dtype), following)
            part = given._replace(
                columns=present,
                depth=count,
                a=given.a.at(k * given.a_depth_stride, dtype),
                b=select(packs, piece, source),
                b_depth_stride=select(packs, width, given.b_depth_stride),
                out=given.out.at(strip.counter, dtype),
                accumulate=select(k > 0, 1, given.accumulate),
            )
            with code.loop(0, tiles, 1, [block.counter, following]) as tile:
                top, upcoming = tile.carried
                evenly = given.a_advance.compare("eq", given.a_row_stride)
                height = _tile_height(end - top, evenly)
                step = select(tile.counter < fetching, pace, 0)
                _one_tile(shape, part, top, height, upcoming, step)
                tile.carried = [top + height, upcoming.at(step * (count // 2), BYTE)]


def _one_tile(
    shape: _Shape, part: Operands, top: Value, height: Value, upcoming: Value, pace: Value
) -> None:
    """Some rows of a product whose `b` is one panel."""
    code, dtype = top.code, shape.dtype
    spare = code.stack_space(TILE_ROWS * shape.width, dtype)
    needed = (part.columns + (shape.lanes - 1)) // shape.lanes
    vectors = select(height.compare("eq", TILE_ROWS), needed, shape.vectors)
    partial = part.columns < vectors * shape.lanes
    corner = part.out.at(top * part.out_stride, dtype)
    a = part.a.at(top * part.a_advance, dtype), part.a_row_stride, part.a_depth_stride
    out = select(partial, spare, corner), select(partial, shape.width, part.out_stride)
    args = [
        part.depth,
        *a,
        part.b,
        part.b_depth_stride,
        *out,
        select(partial, 0, part.accumulate),
        upcoming,
        pace,
    ]
    kind, (usual, *others) = height * shape.vectors + vectors, _tile_sizes(shape)
    function = code.address_of("tile{}x{}".format(*usual))
    for high, wide in others:
        fits = kind.compare("eq", high * shape.vectors + wide)
        function = select(fits, code.address_of(f"tile{high}x{wide}"), function)
    code.call(function, args)
    with code.when(partial):
        code.call(
            "copy_partial", [spare, corner, part.out_stride, height, part.columns, part.accumulate]
        )


def _write_multiply_row(module: Module, shape: _Shape, target: Target) -> None:
    """One row has too few sums in one panel to keep the multipliers busy, so it takes several."""
    code = module.function("multiply_row", INT, INT, POINTER, POINTER, POINTER)
    columns, depth, a, panels, out = code.args
    (dtype, lanes, vectors), width = shape, shape.width
    spare, done = code.stack_space(width, dtype), code.value(0)

    def sums(left: Value, count: int) -> list[Value]:
        ways = _ROW_SUMS // (count * vectors)  # fewer panels: split each sum instead
        starts = [
            panels.at((left + panel * width) * depth + vector * lanes, dtype)
            for panel in range(count)
            for vector in range(vectors)
        ]

        def added(totals: list[Value], k: Value) -> list[Value]:
            factor = a.at(k, dtype).load(dtype).spread(lanes)
            weights = [start.at(k * width, dtype).load(dtype, lanes) for start in starts]
            return [
                intrinsic("fmuladd", factor, *pair) for pair in zip(weights, totals, strict=True)
            ]

        size, bulk = len(starts), depth & -ways
        with code.loop(0, bulk, ways, [code.value(0, dtype).spread(lanes)] * _ROW_SUMS) as main:
            parts = [main.carried[way * size :][:size] for way in range(ways)]
            main.carried = [x for way in range(ways) for x in added(parts[way], main.counter + way)]
        totals = [functools.reduce(Value.__add__, main.carried[at::size]) for at in range(size)]
        with code.loop(bulk, depth, 1, totals) as rest:
            rest.carried = added(rest.carried, rest.counter)
        return rest.carried

    with flushing_denormals(code, target):
        count = _ROW_SUMS // vectors
        while count > 1:
            end = columns & -(count * width)
            with code.loop(done, end, count * width) as strip:
                for at, total in enumerate(sums(strip.counter, count)):
                    out.at(strip.counter + at * lanes, dtype).store(total)
            done, count = end, count // 2
        with code.loop(done, columns, width) as strip:
            corner, present = out.at(strip.counter, dtype), columns - strip.counter
            for at, total in enumerate(sums(strip.counter, 1)):
                select(present < width, spare, corner).at(at * lanes, dtype).store(total)
            with code.when(present < width):
                code.call("copy_partial", [spare, corner, 0, 1, present, 0])


def _multiply_here(code: Function, given: Operands) -> None:
    plain_row = given.rows.compare("eq", 1) & given.a_depth_stride.compare("eq", 1)
    plain_row &= given.b_is_packed.compare("ne", 0) & given.accumulate.compare("eq", 0)
    with code.when(plain_row):
        code.call("multiply_row", [given.columns, given.depth, given.a, given.b, given.out])
    with code.when(~plain_row):
        code.call("multiply", given)


def _write_product(module: Module, shape: _Shape) -> None:
    """Split one side between threads, if any are to spare and the product is large."""
    share, dtype = module.glue("product_share", POINTER, INT), shape.dtype
    record, number = share.args
    *args, shares = (record.at(at, INT).load(x) for at, x in enumerate([*_OPERAND_TYPES, INT]))
    given = Operands(*args)

    def part(size: Value, unit: int, split: Value) -> tuple[Value, Value]:
        count = (size + (unit - 1)) // unit
        start, stop = (count * edge // shares * unit for edge in (number, number + 1))
        return select(split, start, 0), select(split, _smaller(stop, size) - start, size)

    top, rows = part(given.rows, TILE_ROWS, given.rows >= given.columns)
    left, columns = part(given.columns, shape.width, given.rows < given.columns)
    own = given._replace(
        rows=rows,
        columns=columns,
        a=given.a.at(top * given.a_advance, dtype),
        b=given.b.at(left * given.b_column_stride, dtype),
        out=given.out.at(top * given.out_stride + left, dtype),
    )
    _multiply_here(share, own)

    code = module.glue("product", POINTER, INT, *_OPERAND_TYPES)
    board, threads, *args = code.args
    rows, columns, depth = args[:3]
    work = intrinsic("smax", rows, FREE_ROWS) * columns * depth
    units = select(rows >= columns, rows // TILE_ROWS, columns // shape.width)
    shares = _smaller(_smaller(threads, work // SHARE), units)
    with code.when(shares <= 1):
        _multiply_here(code, Operands(*args))
    with code.when(shares > 1):
        record = code.stack_space(len(args) + 1, INT)
        for at, value in enumerate([*args, shares]):
            record.at(at, INT).store(value)
        runtime.share_out(board, share, record, shares)


def call(frame: Frame, target: Target, dtype: np.dtype, name: str, *args: Operand) -> None:
    """Generate a call of one of the library's functions."""
    frame.code.call(frame.code.address_of(library(target, dtype).addresses[name]), args)


def multiply(frame: Frame, target: Target, dtype: np.dtype, operands: Operands) -> None:
    """Generate a product, with the threads that the frame's worker may use for one."""
    board = frame.call_field(Call.BOARD).load(POINTER)
    call(frame, target, dtype, "product", board, frame.read(Slot.PRODUCT_THREADS), *operands)


def _tile_height(left: Value, evenly: Value) -> Value:
    """Eight rows go as four and four, since a tile of two runs at a lower rate."""
    halved = evenly & (left > TILE_ROWS) & (left < TILE_ROWS + 4)
    return select(halved, (left + 1) // 2, _smaller(left, TILE_ROWS))


def _write_copy_partial(module: Module, shape: _Shape) -> None:
    """The last panel may be wider than what is left of `out`: copy it in pieces of 2ⁿ columns."""
    code = module.function("copy_partial", POINTER, POINTER, INT, INT, INT, INT)
    (tile, out, stride, rows, columns, add), dtype = code.args, shape.dtype
    for bit in range(shape.width.bit_length() - 1):
        lanes = 1 << bit
        start = columns & -(2 * lanes)
        with code.when((columns & lanes).compare("ne", 0)), code.loop(0, rows) as row:
            target = out.at(row.counter * stride + start, dtype)
            value = [tile.at(row.counter * shape.width + start, dtype).load(dtype, lanes)]
            with code.when(add.compare("ne", 0), value):
                value[0] = value[0] + target.load(dtype, lanes)
            target.store(value[0])
