"""Applying an op's gradient rule, and adding up the parts of a gradient.

The eager walk and the compiler's differentiation both use these.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from . import pointwise, reductions, shapes, tables
from .core import Tensor
from .op import Op, is_one, replaced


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
    extra = g.ndim - x.ndim
    if extra < 0 or any(n != m and n != 1 for n, m in zip(x.shape, g.shape[extra:], strict=True)):
        raise ValueError(f"a gradient of shape {g.shape} does not fit an input of shape {x.shape}")
    stretched = [
        axis for axis, size in enumerate(x.shape, extra) if is_one(size) and g.shape[axis] != 1
    ]
    if extra or stretched:
        summed = reductions.sum(g, (*range(extra), *stretched), keepdims=True)
        g = shapes.squeeze(summed, tuple(range(extra)))
    return pointwise.cast(g, x.dtype)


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
    if isinstance(parts, Tensor):
        if isinstance(part, Tensor):
            return parts + part
        parts = [parts]
    add_part(parts, part)
    return parts


def total(parts: Tensor | list[Any]) -> Tensor:
    if isinstance(parts, Tensor):
        return parts
    if len(parts) == 1 and isinstance(parts[0], Tensor):
        return parts[0]
    whole = [part for part in parts if isinstance(part, Tensor)]
    if lookups := [part for part in parts if type(part) is tables.Lookup]:
        add_part(whole, tables.added_up(lookups))
    spans: dict[tuple[int, ...], list[Tensor]] = {}
    for part in parts:
        if isinstance(part, Piece):
            add_part(spans.setdefault(part[:4], []), part.gradient)
    pieces = [Piece(a, b, c, d, spans[a, b, c, d][0]) for a, b, c, d in sorted(spans)]
    while pieces:
        joined, pieces = _join_disjoint(pieces)
        add_part(whole, joined)
    return whole[0]


def _join_disjoint(pieces: list[Piece]) -> tuple[Tensor, list[Piece]]:
    """Concatenate sorted pieces that do not overlap, with zeros between; also return the rest."""
    axis, _, _, length, like = pieces[0]
    zero = pointwise.scalar(0, like.dtype, like)
    row, rest, end = [], [], 0

    def fill_to(position: int) -> None:
        if position > end:
            row.append(shapes.broadcast_to(zero, replaced(like.shape, axis, position - end)))

    for piece in pieces:
        if piece.axis != axis or piece.start < end:
            rest.append(piece)
        else:
            fill_to(piece.start)
            row.append(piece.gradient)
            end = piece.stop
    fill_to(length)
    return shapes.concatenate(row, axis), rest
