"""Copying a matrix into the panels that products read: strips of its columns, one after another.

    pack(source, row_stride, column_stride, depth, columns, panels, first_panel, end_panel)
    pack_share(...)  the same, but with the last two the number of a share and how many there are

Strides count elements. The last panel is filled up with zeros.
"""

from __future__ import annotations

import math

import numpy as np

from ...tensor.core import INT
from .ir import POINTER, Module, Value, intrinsic, select

SQUARE = 8  # the side of the squares in which a transposed matrix is turned
_BAND = 16  # rows packed at a time, so that both sides are walked in whole cache lines
_INT32 = np.dtype("int32")


def write_pack(module: Module, name: str, dtype: np.dtype, width: int, any_strides: bool) -> None:
    """Without `any_strides`, the column stride must be 1."""
    code = module.function(name, POINTER, INT, INT, INT, INT, POINTER, INT, INT)
    source, row_stride, column_stride, depth, columns, panels, first, end = code.args
    side = math.gcd(width, SQUARE)
    with code.loop(0, depth, _BAND) as bands, code.loop(first, end) as panel:
        top, bottom = bands.counter, intrinsic("smin", bands.counter + _BAND, depth)
        left = panel.counter * width
        origin = source.at(left * column_stride, dtype)
        packed = panels.at(left * depth, dtype)
        present = intrinsic("smin", columns - left, width)
        plain, whole = column_stride.compare("eq", 1), present.compare("eq", width)
        inside = code.lane_numbers(width, _INT32) < present.astype(_INT32)
        for case, mask in ((plain & whole, None), (plain & ~whole, inside)):
            with code.when(case), code.loop(top, bottom) as row:
                values = origin.at(row.counter * row_stride, dtype).load(dtype, width, mask)
                packed.at(row.counter * width, dtype).store(values)
        if not any_strides:
            return
        with code.when(~plain):
            with code.when(~whole), code.loop(top, bottom) as row:
                packed.at(row.counter * width, dtype).store(code.value(0, dtype).spread(width))
            squared = select(row_stride.compare("eq", 1), present & -side, 0)
            low = bottom & -side
            with code.loop(0, squared, side) as column, code.loop(top, low, side) as row:
                corner = origin.at(column.counter * column_stride + row.counter, dtype)
                lines = [
                    corner.at(column_stride * at, dtype).load(dtype, side) for at in range(side)
                ]
                for at, line in enumerate(_transposed(lines)):
                    packed.at((row.counter + at) * width + column.counter, dtype).store(line)
            with (
                code.loop(select(low < bottom, 0, squared), present) as column,
                code.loop(select(column.counter < squared, low, top), bottom) as row,
            ):
                value = origin.at(column.counter * column_stride + row.counter * row_stride, dtype)
                packed.at(row.counter * width + column.counter, dtype).store(value.load(dtype))


def write_pack_share(module: Module, width: int) -> None:
    code = module.glue("pack_share", POINTER, INT, INT, INT, INT, POINTER, INT, INT)
    *args, share, shares = code.args
    count = (args[4] + (width - 1)) // width
    code.call("pack", [*args, count * share // shares, count * (share + 1) // shares])


def _transposed(lines: list[Value]) -> list[Value]:
    """A square of 2ⁿ vectors, by swapping the off-diagonal parts of ever smaller squares."""
    side, lines = len(lines), lines[:]
    for bit in [1 << n for n in range(side.bit_length() - 1)]:
        low = [side + lane - bit if lane & bit else lane for lane in range(side)]
        high = [side + lane if lane & bit else lane + bit for lane in range(side)]
        for at in range(side):
            if not at & bit:
                a, b = lines[at], lines[at + bit]
                lines[at], lines[at + bit] = a.shuffled(b, low), a.shuffled(b, high)
    return lines
