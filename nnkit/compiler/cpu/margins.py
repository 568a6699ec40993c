"""Clearing only that part of a signal which its windows will not overwrite."""

from __future__ import annotations

from ..program import Margins
from .ir import Operand, Value
from .nests import NestEmitter


class MarginsEmitter(NestEmitter):
    nest: Margins

    def _outer_loops(self, depth: int) -> None:
        (store,) = self.nest.stores
        self.buffer = store.buffer
        origin, self.strides = self.origins[store.buffer, True]
        with self.code.loop(*self.frame.span(store.buffer.shape[0])) as row:
            self._around(origin.at(row.counter * self.strides[0], store.buffer.dtype), 1)

    def _around(self, corner: Value, axis: int) -> None:
        """Along each axis, what lies before and after the windows is one run of memory."""
        (slide, count), stride = self.nest.covered[axis - 1], self.strides[axis]
        end = self.frame.size(count) * slide.stride + slide.start
        if slide.start:
            self._clear(corner, stride * slide.start)
        if axis < len(self.nest.covered):
            with self.code.loop(slide.start, end) as line:
                self._around(corner.at(line.counter * stride, self.buffer.dtype), axis + 1)
        rest = self.code.value(self.frame.size(self.buffer.shape[axis]) - end)
        with self.code.when(rest > 0):
            self._clear(corner.at(end * stride, self.buffer.dtype), rest * stride)

    def _clear(self, start: Value, count: Operand) -> None:
        self.code.clear(start, count * self.buffer.dtype.itemsize)
