"""Reading and writing by index. Every form comes down to one gather and one scatter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import deferred, devices, pointwise, reductions, shapes, tables
from .core import FLOAT, INT, Tensor, TensorLike, as_tensor, wrap
from .devices import Array
from .dispatch import apply, composite, on_one_device
from .modes import modes
from .op import Kind, Op, Shape, broadcast_shapes, checked_axis, each, replaced, same_shape

_ROWS_PER_LOOKUP = 4  # in a smaller table, a dense gradient costs less than sorting the indices


def _in_range(xp: Any, indices: Sequence[Array], shape: Shape, wrap_negative: bool) -> list[Array]:
    """Indices counted from 0, after a check."""
    if xp is not np:
        pairs = zip(indices, shape, strict=False)
        return [_in_range_on_device(index, size, wrap_negative) for index, size in pairs]
    checked = []
    for index, size in zip(indices, shape, strict=False):
        low, high = (int(index.min()), int(index.max())) if index.size else (0, -1)
        if high >= size or low < (-size if wrap_negative else 0):
            raise IndexError(out_of_range(high if high >= size else low, size))
        checked.append(xp.where(index < 0, index + size, index) if low < 0 else index)
    return checked


def _in_range_on_device(index: Array, size: int, wrap_negative: bool) -> Array:
    """CuPy would wrap any index round. Until the check is read, that keeps a bad one harmless."""

    def error(low: Array, high: Array) -> IndexError:
        return IndexError(out_of_range(int(high if high >= size else low), size))

    if not index.size:
        return index
    low, high = index.min(), index.max()
    if not size:
        raise error(low, high)
    deferred.check((high >= size) | (low < (-size if wrap_negative else 0)), error, low, high)
    return index % size


def out_of_range(index: int, size: int) -> str:
    return f"index {index} is out of range for an axis of size {size}"


host_gather: Any = None  # the compiler's way to take many rows; it may decline, with None


def _gather(xp: Any, x: Array, *indices: Array, wrap_negative: bool) -> Array:
    checked = _in_range(xp, indices, x.shape, wrap_negative)
    if len(checked) == 1 and x.flags.c_contiguous:
        result = host_gather(x, checked[0]) if xp is np and host_gather is not None else None
        return x.take(checked[0], axis=0) if result is None else result
    return x[tuple(checked)]


host_scatter: Any = None  # the compiler's way to add up large rows; it may decline, with None


def _scatter_add(
    xp: Any, values: Array, *indices: Array, shape: Shape, wrap_negative: bool
) -> Array:
    _scattered_shape(values.shape, *[index.shape for index in indices], shape=shape)
    rows = 0
    for index, size in zip(_in_range(xp, indices, shape, wrap_negative), shape, strict=False):
        rows = rows * size + index
    rows, length = xp.asarray(rows), math.prod(shape[: len(indices)])
    if xp is np and host_scatter is not None and values.size:
        result = host_scatter(values.reshape(rows.size, -1), rows.ravel(), length)
        if result is not None:
            return result.reshape(shape)
    result = xp.zeros(shape, values.dtype)
    tables.add_rows(xp, result.reshape(length, *shape[len(indices) :]), rows, values)
    return result


def _gathered_shape(shape: Shape, *indices: Shape, wrap_negative: bool = True) -> Shape:
    return broadcast_shapes(*indices) + shape[len(indices) :]


def _scattered_shape(values: Shape, *indices: Shape, shape: Shape, **_: bool) -> Shape:
    expected = _gathered_shape(shape, *indices)
    if values != expected:
        raise ValueError(f"expected values of shape {expected}, got {values}")
    return shape


def _positions(xp: Any, like: Array, axis: int | None) -> Array:
    if axis is None:
        return xp.arange(like.size, dtype=INT).reshape(like.shape)
    line = xp.arange(like.shape[axis], dtype=INT).reshape(replaced([1] * like.ndim, axis, -1))
    return xp.broadcast_to(line, like.shape)


def _gather_gradient(g: Tensor, y: Tensor, x: Tensor, *at: Tensor, wrap_negative: bool) -> Any:
    plain = g.trace is None and at[0].trace is None and not modes.recording
    if plain and len(at) == 1 and not modes.detecting_anomalies:
        count, length = at[0].size, x.shape[0]
        # On a GPU, counting the distinct rows would make the host wait.
        if 0 < count * _ROWS_PER_LOOKUP <= length and type(g.data) is np.ndarray:
            values = g.data.reshape(count, *x.shape[1:])
            return tables.Lookup(at[0].data.ravel() % length, values, length)
    return apply(SCATTER_ADD, g, *at, shape=x.shape, wrap_negative=wrap_negative)


GATHER: Op = Op("gather", Kind.STRUCTURAL, _gather, _gathered_shape, each(_gather_gradient))
SCATTER_ADD: Op = Op(
    "scatter_add",
    Kind.STRUCTURAL,
    _scatter_add,
    _scattered_shape,
    each(lambda g, y, values, *at, shape, **wrap: apply(GATHER, g, *at, **wrap)),
    dear=True,
)
POSITIONS = Op(
    "positions", Kind.STRUCTURAL, _positions, same_shape, None, dtype=lambda *_, axis: INT
)


def positions(like: Tensor, axis: int | None) -> Tensor:
    """Each element's index along `axis`, or its row-major rank, in the shape of `like`."""
    return apply(POSITIONS, like, axis=axis)


def as_indices(indices: TensorLike, like: Tensor) -> Tensor:
    index = as_tensor(indices)
    if index.dtype.kind not in "iu" and index.size:
        raise TypeError(f"expected integer indices, got {index.dtype}")
    return pointwise.cast(index if index is indices else index.to(like.device), INT)


@on_one_device
def take(
    x: TensorLike, indices: TensorLike, axis: int | None = None, *, wrap_negative: bool = True
) -> Tensor:
    """The slices of `x` at `indices` of `axis`, which the shape of `indices` replaces.

    Indices out of range raise IndexError; with `wrap_negative=False` all negative ones do.
    """
    x = shapes.ravel(x) if axis is None else as_tensor(x)
    axis, index = checked_axis(axis or 0, x.ndim), as_indices(indices, x)
    source = index
    if axis > 0:
        source = shapes.expand_dims(index, range(axis))
        source = shapes.broadcast_to(source, x.shape[:axis] + index.shape)
    else:
        tables.note_look_up(x)
    # Indexing the leading axes by their own positions keeps them in place for the compiler.
    leading = [positions(source, before) for before in range(axis)]
    result = apply(GATHER, x, *leading, source, wrap_negative=wrap_negative)
    if x.mask is not None and axis < 2 and index.ndim == 1:
        result.mask = take(x.mask, index, axis)
    return _with_mask_of(x, axis, result)


def _with_mask_of(x: Tensor, axis: int, result: Tensor) -> Tensor:
    if x.mask is not None and axis >= 2 and result.shape[:2] == x.shape[:2]:
        result.mask = x.mask
    return result


def _along_axis(index: Tensor, axis: int) -> list[Tensor]:
    return [index if other == axis else positions(index, other) for other in range(index.ndim)]


@composite
@on_one_device
def take_along_axis(
    x: TensorLike, indices: TensorLike, axis: int | None = None, *, wrap_negative: bool = True
) -> Tensor:
    """result[i, j] = x[i, indices[i, j]] for `axis=1`, and likewise. The other axes broadcast."""
    x = shapes.ravel(x) if axis is None else as_tensor(x)
    axis, index = checked_axis(axis or 0, x.ndim), as_indices(indices, x)
    if index.ndim != x.ndim:
        raise ValueError(f"take_along_axis: expected indices of rank {x.ndim}, got {index.shape}")
    common = broadcast_shapes(replaced(x.shape, axis, 1), replaced(index.shape, axis, 1))
    source = shapes.broadcast_to(x, replaced(common, axis, x.shape[axis]))
    index = shapes.broadcast_to(index, replaced(common, axis, index.shape[axis]))
    if source.shape == x.shape:
        source = x
    result = apply(GATHER, source, *_along_axis(index, axis), wrap_negative=wrap_negative)
    return _with_mask_of(x, axis, result)


def scatter_along_axis(values: Tensor, index: Tensor, axis: int, shape: Shape) -> Tensor:
    return apply(SCATTER_ADD, values, *_along_axis(index, axis), shape=shape, wrap_negative=True)


@on_one_device
def scatter(indices: TensorLike, values: TensorLike, shape: Sequence[int]) -> Tensor:
    """Zeros of `shape`, with `values[i]` added at position `indices[i]`; repeats add up.

    `indices` is (..., k), and `values` is (...) followed by `shape[k:]`.
    """
    values, target = as_tensor(values), shapes.as_shape(shape)
    columns = shapes.unstack(as_indices(indices, values), axis=-1)
    if not 0 < len(columns) <= len(target):
        raise ValueError(f"scatter: {len(columns)} indices a position do not fit shape {target}")
    return apply(SCATTER_ADD, values, *columns, shape=target, wrap_negative=True)


@on_one_device
def scatter_update(inputs: TensorLike, indices: TensorLike, updates: TensorLike) -> Tensor:
    """`inputs` with `updates[i]` at position `indices[i]`, (n, k). The last of repeats wins."""
    inputs, updates = pointwise.promoted((inputs, updates))
    index = as_indices(indices, inputs)
    if index.ndim != 2 or not 0 < index.shape[1] <= inputs.ndim:
        raise ValueError(f"scatter_update: indices {index.shape} do not fit shape {inputs.shape}")
    count, depth = index.shape
    updates = shapes.broadcast_to(updates, (count, *inputs.shape[depth:]))
    if count == 0:
        return inputs
    columns, xp = list(index._values().T), devices.module_for(index.device)
    winner = xp.full(inputs.shape[:depth], -1, np.int32)  # a dtype that CuPy's `at` takes
    columns = _in_range(xp, columns, winner.shape, wrap_negative=True)
    xp.maximum.at(winner, tuple(columns), xp.arange(count, dtype=np.int32))
    chosen = shapes.expand_dims(wrap(winner >= 0), range(depth, inputs.ndim))
    return pointwise.where(chosen, take(updates, wrap(winner), axis=0), inputs)


def one_hot(x: TensorLike, num_classes: int, axis: int = -1, dtype: Any = FLOAT) -> Tensor:
    """Labels (...) as rows (..., num_classes) of zeros with a single 1. Bad labels raise."""
    x = as_tensor(x)
    classes = wrap(devices.module_for(x.device).arange(num_classes, dtype=INT))
    checked = take(classes, x, axis=0, wrap_negative=False)
    checked.mask = x.mask
    return shapes.moveaxis(pointwise.cast(checked[..., None] == classes, dtype), -1, axis)


def nonzero(x: TensorLike) -> tuple[Tensor, ...]:
    """The indices of the nonzero elements, one vector an axis."""
    return tuple(map(wrap, as_tensor(x)._values("selects by a boolean tensor").nonzero()))


def tril(x: TensorLike, k: int = 0) -> Tensor:
    """Matrices (..., n, m) with zeros above diagonal `k`."""
    x = as_tensor(x)
    return pointwise.where(_diagonal_offsets(x) <= k, x, pointwise.scalar(0, x.dtype, x))


def triu(x: TensorLike, k: int = 0) -> Tensor:
    """Matrices (..., n, m) with zeros below diagonal `k`."""
    x = as_tensor(x)
    return pointwise.where(_diagonal_offsets(x) >= k, x, pointwise.scalar(0, x.dtype, x))


def _diagonal_offsets(x: Tensor) -> Tensor:
    return positions(x, checked_axis(-1, x.ndim)) - positions(x, checked_axis(-2, x.ndim))


def diagonal(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements x[i, i + offset] over two axes, which give way to one last axis."""
    x = shapes.moveaxis(x, (axis1, axis2), (-2, -1))
    row, column = max(-offset, 0), max(offset, 0)
    steps = np.arange(min(x.shape[-2] - row, x.shape[-1] - column))
    return x[..., steps + row, steps + column]


def trace(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of a diagonal."""
    return reductions.sum(diagonal(x, offset, axis1, axis2), axis=-1)


def diag(x: TensorLike, k: int = 0) -> Tensor:
    """Diagonal `k` of a matrix, or the square matrix that has a vector as that diagonal."""
    x = as_tensor(x)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag: expected a vector or a matrix, got shape {x.shape}")
    places = np.arange(len(x))[:, None] + [max(-k, 0), max(k, 0)]
    return scatter(places, x, (len(x) + abs(k),) * 2)
