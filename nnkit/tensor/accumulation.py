"""Applying an op's gradient rule, and adding up the parts of a gradient.

The eager walk and the compiler's differentiation both use these.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy import ndarray, zeros

from . import pointwise, reductions, shapes, tables
from .core import Tensor, wrap
from .dispatch import apply
from .modes import modes
from .op import Op, Shape, is_one, replaced

_WORTH_A_VIEW = 1 << 14  # elements


class Piece(NamedTuple):
    """A gradient that is zero outside `start:stop` of an axis of `length`.

    Pieces are joined once at the end, so n slices of a tensor cost its size and not n times that.
    """

    axis: int
    start: int
    stop: int
    length: int
    gradient: Tensor


def pull_back(
    op: Op, wanted: Sequence[bool], g: Tensor, out: Tensor, inputs: Sequence[Tensor], params: Any
) -> list[Any]:
    """The gradient of each wanted input, in that input's shape and dtype."""
    assert op.gradient is not None
    grads = op.gradient(wanted, g, out, *inputs, **params)
    for position, part in enumerate(grads):
        if isinstance(part, Tensor):
            ours, theirs = part.data, inputs[position].data
            if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
                grads[position] = fitted(part, inputs[position])
    return grads


def fitted(g: Tensor, x: Tensor) -> Tensor:
    """Sum `g` over the axes along which `x` was broadcast."""
    added, summed = _broadcast_axes(g.shape, x.shape)
    if summed:
        g = apply(reductions.SUM, reductions.countable(g), axes=summed)
    if added:
        g = apply(shapes.SQUEEZE, g, axes=added)
    return pointwise.cast(g, x.dtype)


@functools.lru_cache(256)
def _broadcast_axes(result: Shape, source: Shape) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Those that were added in front, and those together with the ones that were stretched."""
    extra = len(result) - len(source)
    if extra < 0 or any(n != m and n != 1 for n, m in zip(source, result[extra:], strict=True)):
        raise ValueError(f"a gradient of shape {result} does not fit an input of shape {source}")
    stretched = [axis for axis, n in enumerate(source, extra) if is_one(n) and result[axis] != 1]
    return tuple(range(extra)), (*range(extra), *stretched)


def add_part(parts: list[Any], part: Any) -> None:
    """Whole tensors are added at once, to free their memory; their sum stays first in `parts`."""
    if not isinstance(part, Tensor):
        parts.append(part)
    elif parts and isinstance(parts[0], Tensor):
        parts[0] = parts[0] + part
    else:
        parts.insert(0, part)


def together(parts: Tensor | list[Any], part: Any) -> Tensor | list[Any]:
    """`add_part`, where one whole tensor may stand for the list of it."""
    if type(parts) is Tensor and type(part) is Tensor:
        a, b = parts.data, part.data
        if type(a) is type(b) is ndarray and a.ndim and not modes.recording:
            return wrap(a + b)
        return parts + part
    parts = [parts] if isinstance(parts, Tensor) else parts
    add_part(parts, part)
    return parts


def total(parts: Tensor | list[Any]) -> Tensor:
    if isinstance(parts, Tensor):
        return parts
    whole: list[Tensor] = []
    lookups = []
    spans: dict[tuple[int, ...], list[Tensor]] = {}
    for part in parts:
        if type(part) is Piece:
            add_part(spans.setdefault(part[:4], []), part.gradient)
        elif type(part) is tables.Lookup:
            lookups.append(part)
        else:
            whole.append(part)
    if lookups:
        add_part(whole, tables.added_up(lookups))
    pieces = [(*span, spans[span][0]) for span in sorted(spans)]
    while pieces:
        joined, pieces = _join_disjoint(pieces)
        add_part(whole, joined)
    return whole[0]


def _join_disjoint(pieces: list[Any]) -> tuple[Tensor, list[Any]]:
    """Concatenate sorted pieces that do not overlap, with zeros between; also return the rest."""
    axis, _, _, length, like = pieces[0]
    row, rest, end = [], [], 0
    for piece in pieces:
        own_axis, start, stop, _, gradient = piece
        if own_axis != axis or start < end:
            rest.append(piece)
            continue
        if start > end:
            row.append(_zeros(like, axis, start - end))
        row.append(gradient)
        end = stop
    if length > end:
        row.append(_zeros(like, axis, length - end))
    return row[0] if len(row) == 1 else apply(shapes.CONCATENATE, *row, axis=axis), rest


def _zeros(like: Tensor, axis: int, size: int) -> Tensor:
    shape = replaced(like.shape, axis, size)
    if type(like.data) is ndarray and math.prod(shape) < _WORTH_A_VIEW:
        return wrap(zeros(shape, like.dtype))
    return apply(shapes.BROADCAST_TO, pointwise.scalar(0, like.dtype, like), shape=shape)
