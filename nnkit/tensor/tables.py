"""Tensors whose rows are looked up, and their gradients, which are zero in most rows."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import devices, indexing
from .core import Tensor, TensorLike, wrap
from .devices import Array
from .op import Shape

_tables: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def note_look_up(x: Tensor) -> None:
    if x.requires_grad and x.origin is None and id(x) not in _tables:
        _tables[id(x)] = x


def is_table(x: Tensor) -> bool:
    """Whether rows of this leaf have been looked up, be it op by op or in compiled code."""
    return id(x) in _tables


class Lookup(NamedTuple):
    """The gradient of `table[index]`, as a part of the table's: (n,) and (n, ...)."""

    rows: Array
    values: Array
    length: int


class RowGradient(Tensor):
    """A tensor that is zero outside some rows, and is stored as those until its `data` is read.

    Attributes
    ----------
    part : the rows, distinct and ascending, and their values; None once `data` has been read
    """

    __slots__ = ("_array", "part")

    def __init__(self, part: Lookup) -> None:
        self.part: Lookup | None = part
        self.grad = self.mask = self.origin = self.squashed = self.trace = None
        self.requires_grad = False

    @property
    def data(self) -> Array:
        part = self.part
        if part is not None:  # the reader may write into the array, so the rows cannot be kept
            array = devices.module_for(self.device).zeros(self.shape, self.dtype)
            array[part.rows] = part.values
            self.data = array
        return self._array

    @data.setter
    def data(self, array: Array) -> None:
        self._array, self.part = array, None

    @property
    def shape(self) -> Shape:
        return (self.part.length, *self.part.values.shape[1:]) if self.part else self._array.shape

    @property
    def dtype(self) -> np.dtype:
        return stored(self).dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> str:
        return devices.device_of(stored(self))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return (RowGradient, (self.part,)) if self.part else (Tensor, (self._array,))

    # Adding and rescaling gradients, as custom loops do, keeps the other rows at zero.

    def __add__(self, other: TensorLike) -> Tensor:
        ours, theirs = _constant_rows(self), _constant_rows(other)
        if ours and theirs and (self.shape, self.dtype) == (other.shape, other.dtype):
            return added_up([ours, theirs])
        return super().__add__(other)

    def __mul__(self, other: TensorLike) -> Tensor:
        if (part := _constant_rows(self)) and _is_finite_number(other):
            return RowGradient(part._replace(values=part.values * other))
        return super().__mul__(other)

    __rmul__ = __mul__

    def __truediv__(self, other: TensorLike) -> Tensor:
        if (part := _constant_rows(self)) and _is_finite_number(other) and other:
            return RowGradient(part._replace(values=part.values / other))
        return super().__truediv__(other)


def _constant_rows(x: Any) -> Lookup | None:
    return x.part if type(x) is RowGradient and not x.requires_grad else None


def _is_finite_number(x: Any) -> bool:
    return type(x) in (int, float) and math.isfinite(x)


def rows_of(x: Tensor) -> Lookup | None:
    """The rows that `x` is stored as, if it is."""
    return x.part if type(x) is RowGradient else None


def stored(x: Tensor) -> Array:
    """An array that has all the nonzero elements of `x`."""
    return x.part.values if type(x) is RowGradient and x.part else x.data


def separate(x: Tensor) -> Tensor:
    """Another tensor with these values and no history."""
    return RowGradient(x.part) if type(x) is RowGradient and x.part else wrap(x.data)


def added_up(parts: Sequence[Lookup]) -> RowGradient:
    """The sum of the parts, in which a row may occur any number of times."""
    rows, values, length = parts[0]
    xp = devices.module_for(devices.device_of(values))
    if len(parts) > 1:
        rows = xp.concatenate([part.rows for part in parts])
        values = xp.concatenate([part.values for part in parts])
    order = xp.argsort(rows, kind="stable")
    rows = rows[order]
    first = xp.ones(len(rows), bool)
    first[1:] = rows[1:] != rows[:-1]
    distinct, places = rows[first], xp.cumsum(first) - 1
    if xp is np and values.ndim == 2 and indexing.host_scatter is not None:
        unsorted = np.empty_like(places)
        unsorted[order] = places
        # With room for all rows, since each new size would have to be bound.
        if (sums := indexing.host_scatter(values, unsorted, len(rows))) is not None:
            return RowGradient(Lookup(distinct, sums[: len(distinct)], length))
    sums = values.take(order[first], axis=0)
    if len(sums) < len(rows):
        add_rows(xp, sums, places[~first], values.take(order[~first], axis=0))
    return RowGradient(Lookup(distinct, sums, length))


def add_rows(xp: Any, target: Array, rows: Array, values: Array) -> None:
    """`target[rows] += values` for a contiguous target, counting each repeat of a row."""
    width = math.prod(target.shape[1:])
    if xp is not np:
        lines = target.reshape(len(target), width)
        return _add_in_order(xp, lines, rows.ravel(), values.reshape(rows.size, width))
    flat = rows.reshape(-1, 1) * width + xp.arange(width)
    xp.add.at(target.reshape(-1), flat.ravel(), values.ravel())  # only vectors get the fast loop


def _add_in_order(xp: Any, target: Array, rows: Array, values: Array) -> None:
    """CuPy's `add.at` is atomic, so it rounds differently in each run, and takes few dtypes."""
    if not values.size:
        return
    order = xp.argsort(rows, kind="stable")
    rows, sums = rows[order], values[order]
    for doubling in range((len(rows) - 1).bit_length()):  # running totals within each row's run
        reach = 1 << doubling
        same = (rows[reach:] == rows[:-reach])[:, None]
        sums[reach:] = xp.where(same, sums[reach:] + sums[:-reach], sums[reach:])
    target[rows] += sums[xp.searchsorted(rows, rows, side="right") - 1]  # repeats write the same
