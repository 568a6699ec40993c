"""Ops that rearrange elements: reshapes, transposes, slices and joins."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import accumulation, indexing, pointwise
from .core import Axes, Tensor, TensorLike, as_tensor
from .dispatch import apply, checked_shape, composite
from .op import (
    Kind,
    Op,
    Shape,
    broadcast_shapes,
    checked_axes,
    checked_axis,
    each,
    replaced,
    same_shape,
)

_INTS = frozenset({int})
_trace_of = operator.attrgetter("trace")


def reshaped_span(source: Shape, target: Shape) -> tuple[int, int]:
    """How many leading and trailing axes a reshape leaves as they are."""
    most = min(len(source), len(target))
    lead = trail = 0
    while lead < most and source[lead] == target[lead]:
        lead += 1
    while lead + trail < most and source[-1 - trail] == target[-1 - trail]:
        trail += 1
    return lead, trail


def _reshape_shape(source: Shape, shape: Shape) -> Shape:
    lead, trail = reshaped_span(source, shape)
    before, after = (math.prod(map(int, s[lead : len(s) - trail])) for s in (source, shape))
    if before != after and not (0 in source and 0 in shape):
        raise ValueError(f"cannot turn shape {source} into {shape}")
    return shape


def _expanded_shape(shape: Shape, axes: tuple[int, ...]) -> Shape:
    sizes = list(shape)
    for axis in sorted(axes):
        sizes.insert(axis, 1)
    return tuple(sizes)


def _squeezed_shape(shape: Shape, axes: tuple[int, ...]) -> Shape:
    if any(shape[axis] != 1 for axis in axes):
        raise ValueError(f"expected size 1 at axes {axes}, got shape {shape}")
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])


def _broadcast_to_shape(source: Shape, shape: Shape) -> Shape:
    if broadcast_shapes(shape, source) != shape:
        raise ValueError(f"cannot broadcast shape {source} to {shape}")
    return shape


def _broadcast(xp: Any, x: Any, shape: Shape) -> Any:
    """One number, as the gradient of a sum is, takes a third of the time of numpy's general way."""
    if xp is not np or x.size != 1 or x.ndim > len(shape) or -1 in shape:
        return xp.broadcast_to(x, shape)
    view = np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    view.setflags(write=False)
    return view


def _sliced_shape(shape: Shape, axis: int, start: int, stop: int, step: int) -> Shape:
    return replaced(shape, axis, len(range(int(shape[axis]))[start:stop:step]))


def _slice_gradient(
    g: Tensor, y: Any, x: Tensor, axis: int, start: int, stop: int, step: int
) -> Any:
    if step == 1:
        return accumulation.Piece(axis, start, stop, x.shape[axis], g)
    places = indexing.positions(g, axis) * step + start
    return indexing.scatter_along_axis(g, places, axis, x.shape)


def _joined_shape(*shapes: Shape, axis: int) -> Shape:
    rest = replaced(shapes[0], axis, None)
    if any(len(shape) != len(rest) or replaced(shape, axis, None) != rest for shape in shapes):
        raise ValueError(f"shapes {' and '.join(map(str, shapes))} differ outside axis {axis}")
    return replaced(rest, axis, sum(int(shape[axis]) for shape in shapes))


def _join_gradient(wanted: Sequence[bool], g: Tensor, y: Any, *parts: Tensor, axis: int) -> Any:
    stops = itertools.accumulate(part.shape[axis] for part in parts)
    return [
        sliced(g, axis, stop - part.shape[axis], stop) if want else None
        for part, stop, want in zip(parts, stops, wanted, strict=True)
    ]


def _view(name: str, compute: Any, shape: Any, rule: Any, plain: bool = True) -> Op:
    return Op(name, Kind.VIEW, compute, shape, each(rule), reads="nothing", has_plain_rule=plain)


RESHAPE: Op = _view(
    "reshape",
    lambda xp, x, shape: x.reshape(shape),
    _reshape_shape,
    lambda g, y, x, shape: apply(RESHAPE, g, shape=x.shape),
)
EXPAND_DIMS = _view(
    "expand_dims",
    lambda xp, x, axes: x.reshape(_expanded_shape(x.shape, axes)),
    _expanded_shape,
    lambda g, y, x, axes: apply(SQUEEZE, g, axes=axes),
)
SQUEEZE: Op = _view(
    "squeeze",
    lambda xp, x, axes: x.squeeze(axes),
    _squeezed_shape,
    lambda g, y, x, axes: apply(EXPAND_DIMS, g, axes=axes),
)
TRANSPOSE: Op = _view(
    "transpose",
    lambda xp, x, order: x.transpose(order),
    lambda shape, order: tuple([shape[axis] for axis in order]),
    lambda g, y, x, order: apply(TRANSPOSE, g, order=tuple(map(order.index, range(len(order))))),
)
BROADCAST_TO = _view(
    "broadcast_to",
    _broadcast,
    _broadcast_to_shape,
    lambda g, y, x, shape: g,
)
SLICE = _view(
    "slice",
    lambda xp, x, axis, start, stop, step: x[(slice(None),) * axis + (slice(start, stop, step),)],
    _sliced_shape,
    _slice_gradient,
    plain=False,
)
FLIP: Op = _view(
    "flip",
    lambda xp, x, axis: x[(slice(None),) * axis + (slice(None, None, -1),)],
    same_shape,
    lambda g, y, x, axis: apply(FLIP, g, axis=axis),
)
CONCATENATE = Op(
    "concatenate",
    Kind.STRUCTURAL,
    lambda xp, *parts, axis: xp.concatenate(parts, axis),
    _joined_shape,
    _join_gradient,
    reads="nothing",
    has_plain_rule=True,
)


def as_shape(shape: Any) -> Shape:
    """A tuple of plain ints; the compiler's symbolic sizes pass through."""
    if type(shape) is int:
        return (shape,)
    if type(shape) in (tuple, list) and _INTS.issuperset(map(type, shape)):
        return tuple(shape)
    sizes = shape if isinstance(shape, (tuple, list)) else np.atleast_1d(shape).tolist()
    if any(isinstance(size, float) or size is None for size in sizes):
        raise TypeError(f"expected a shape of integers, got {shape}")
    return tuple([operator.index(n) if hasattr(n, "__index__") else n for n in sizes])


def shape(x: TensorLike) -> Shape:
    """The shape of `x`, as a tuple of ints."""
    return as_tensor(x).shape


def specify_shape(x: TensorLike, shape: Sequence[Any]) -> Tensor:
    """`x` itself, provided that it has `shape`. None is any size, and one `...` any axes."""
    x, wanted = as_tensor(x), list(shape)
    if wanted.count(...) > 1 or not all(
        size is None or size is ... or hasattr(size, "__index__") for size in wanted
    ):
        raise TypeError(f"specify_shape: expected integers, None and at most one ..., got {shape}")
    if ... in wanted:
        at = wanted.index(...)
        wanted[at : at + 1] = [None] * (x.ndim - len(wanted) + 1)
    if len(wanted) != x.ndim or any(
        size is not None and size != found for size, found in zip(wanted, x.shape, strict=True)
    ):
        expected = str(tuple(shape)).replace("Ellipsis", "...")
        raise ValueError(f"specify_shape: expected shape {expected}, got {x.shape}")
    return x


@composite
def reshape(x: TensorLike, newshape: Any) -> Tensor:
    """The elements of `x`, in row-major order, in another shape. One size may be -1."""
    x, target = as_tensor(x), as_shape(newshape)
    if target and min(target) < 0:
        known = -math.prod(target)
        if [size for size in target if size < 0] != [-1] or known == 0 or x.size % known:
            raise ValueError(f"reshape: cannot turn shape {x.shape} into {target}")
        target = replaced(target, target.index(-1), x.size // known)
    return apply(RESHAPE, x, shape=target)


def ravel(x: TensorLike) -> Tensor:
    """The elements of `x` as a vector."""
    return reshape(x, -1)


def expand_dims(x: TensorLike, axis: int | Sequence[int]) -> Tensor:
    """`x` with axes of size 1 at the given places of the result."""
    x = as_tensor(x)
    count = 1 if type(axis) is int or not isinstance(axis, Sequence) else len(axis)
    axes = checked_axes(axis, len(x.data.shape) + count)
    return apply(EXPAND_DIMS, x, axes=axes) if axes else x


def squeeze(x: TensorLike, axis: Axes = None) -> Tensor:
    """`x` without the given axes of size 1, by default all of them."""
    x = as_tensor(x)
    if axis is None:
        axis = [position for position, size in enumerate(x.shape) if size == 1]
    axes = checked_axes(axis, x.ndim)
    return apply(SQUEEZE, x, axes=axes) if axes else x


def transpose(x: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """`x` with its axes in the given order, by default reversed."""
    x = as_tensor(x)
    rank = x.ndim
    plain = tuple(range(rank))
    order = plain[::-1] if axes is None else tuple([checked_axis(axis, rank) for axis in axes])
    if axes is not None and tuple(sorted(order)) != plain:
        raise ValueError(f"transpose: expected an order of {rank} axes, got {axes}")
    return x if order == plain else apply(TRANSPOSE, x, order=order)


def swapaxes(x: TensorLike, axis1: int, axis2: int) -> Tensor:
    """`x` with two axes exchanged."""
    x = as_tensor(x)
    rank = x.ndim
    order = list(range(rank))
    first, second = checked_axis(axis1, rank), checked_axis(axis2, rank)
    order[first], order[second] = second, first
    return apply(TRANSPOSE, x, order=tuple(order))


def matrix_transpose(x: TensorLike) -> Tensor:
    """Matrices (..., n, m) as (..., m, n)."""
    x = as_tensor(x)
    return apply(TRANSPOSE, x, order=(1, 0)) if len(x.data.shape) == 2 else swapaxes(x, -1, -2)


def moveaxis(x: TensorLike, source: Any, destination: Any) -> Tensor:
    """`x` with the axis or axes `source` at `destination`, and the others in their order."""
    x = as_tensor(x)
    sources, places = (
        [checked_axis(a, x.ndim) for a in as_shape(s)] for s in (source, destination)
    )
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return transpose(x, order)


def broadcast_to(x: TensorLike, shape: Any) -> Tensor:
    """`x` repeated along new leading axes and axes of size 1, without a copy."""
    return apply(BROADCAST_TO, as_tensor(x), shape=as_shape(shape))


def sliced(x: Tensor, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
    """A slice of one axis, with 0 <= start <= stop <= its size and a positive step."""
    return apply(SLICE, x, axis=axis, start=start, stop=stop, step=step)


def picked(x: Tensor, axis: int, position: int) -> Tensor:
    """One slice of an axis, without that axis, with 0 <= position < its size."""
    return apply(SQUEEZE, sliced(x, axis, position, position + 1), axes=(axis,))


def flip(x: TensorLike, axis: Axes = None) -> Tensor:
    """`x` reversed along the given axes, by default all."""
    x = as_tensor(x)
    for one in checked_axes(axis, x.ndim):
        x = apply(FLIP, x, axis=one)
    return x


@composite
def concatenate(xs: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Join tensors along an existing axis."""
    parts = pointwise.promoted(list(xs))
    if not parts:
        raise ValueError("concatenate: expected at least one tensor, got none")
    axis = checked_axis(axis, parts[0].ndim)
    if any(map(_trace_of, parts)):  # compiled code has no empty tensors
        checked_shape(CONCATENATE, [part.shape for part in parts], {"axis": axis})
        parts = [part for part in parts if part.shape[axis]] or parts
    return parts[0] if len(parts) == 1 else apply(CONCATENATE, *parts, axis=axis)


@composite
def stack(xs: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return concatenate([expand_dims(x, axis) for x in pointwise.promoted(list(xs))], axis)


@composite
def split(x: TensorLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut `x` along `axis` into that many equal parts, or at the given positions."""
    x = as_tensor(x)
    axis = checked_axis(axis, x.ndim)
    length = x.shape[axis]
    if isinstance(indices_or_sections, (int, np.integer)):
        count = int(indices_or_sections)
        if count < 1 or length % count:
            raise ValueError(f"split: axis {axis} of shape {x.shape} has no {count} equal parts")
        width = length // count
        return [sliced(x, axis, part * width, (part + 1) * width) for part in range(count)]
    cuts = [0, *as_shape(indices_or_sections), length]
    return [x[(slice(None),) * axis + (slice(a, b),)] for a, b in itertools.pairwise(cuts)]


@composite
def unstack(x: TensorLike, num: int | None = None, axis: int = 0) -> list[Tensor]:
    """The slices of `x` along `axis`, without that axis. `num`, if given, must be their count."""
    x = as_tensor(x)
    axis = checked_axis(axis, x.ndim)
    if num is not None and num != x.shape[axis]:
        raise ValueError(f"unstack: expected size {num} at axis {axis}, got shape {x.shape}")
    return [picked(x, axis, position) for position in range(x.shape[axis])]


def _repeated(x: Tensor, axis: int, count: int, inner: bool) -> Tensor:
    if count == 1:
        return x
    spread = expand_dims(x, axis + inner)
    copies = broadcast_to(spread, replaced(spread.shape, axis + inner, count))
    return reshape(copies, replaced(x.shape, axis, x.shape[axis] * count))


def tile(x: TensorLike, repeats: int | Sequence[int]) -> Tensor:
    """`x` laid end to end `repeats` times along each of its last axes."""
    x, counts = as_tensor(x), as_shape(repeats)
    x = expand_dims(x, range(len(counts) - x.ndim))
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _repeated(x, axis, count, inner=False)
    return x


def repeat(x: TensorLike, repeats: int | Sequence[int], axis: int | None = None) -> Tensor:
    """Each element of `x` `repeats` times (one count, or one an element) along `axis`."""
    x = ravel(x) if axis is None else as_tensor(x)
    axis = checked_axis(axis or 0, x.ndim)
    if isinstance(repeats, (int, np.integer)):
        return _repeated(x, axis, int(repeats), inner=True)
    return indexing.take(x, np.repeat(np.arange(x.shape[axis]), np.asarray(repeats)), axis)


def roll(x: TensorLike, shift: int, axis: int | None = None) -> Tensor:
    """`x` shifted along `axis`, with what leaves at one end entering at the other."""
    x = as_tensor(x)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    length = x.shape[checked_axis(axis, x.ndim)]
    cut = -shift % length if length else 0
    return concatenate(split(x, [cut], axis)[::-1], axis) if cut else x


def pad(
    x: TensorLike, pad_width: Any, mode: str = "constant", constant_values: Any = None
) -> Tensor:
    """`x` extended by `pad_width`, a (before, after) pair for each axis or one for all.

    `mode` is "constant" (`constant_values`, or 0), "edge", "reflect", "symmetric" or "wrap".
    """
    x = as_tensor(x)
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise ValueError(f"pad: unknown mode {mode!r}")
    if mode != "constant" and constant_values is not None:
        raise ValueError(f'pad: constant_values needs mode "constant", got {mode!r}')
    widths = np.broadcast_to(pad_width, (x.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad: expected widths that are integers of 0 or more, got {pad_width}")
    value = pointwise.cast(0 if constant_values is None else constant_values, x.dtype).to(x.device)
    if value.ndim:
        raise ValueError(f"pad: expected one number as constant_values, got shape {value.shape}")
    for axis, (before, after) in enumerate(widths.tolist()):
        if mode == "constant":
            ends = [broadcast_to(value, replaced(x.shape, axis, n)) for n in (before, after)]
            x = concatenate([ends[0]] * bool(before) + [x] + [ends[1]] * bool(after), axis)
        elif before or after:
            sources = np.pad(np.arange(x.shape[axis]), (before, after), mode)  # type: ignore[call-overload]
            x = indexing.take(x, sources, axis)
    return x
