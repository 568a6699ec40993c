"""`tensor[key]`, with numpy's meaning, in terms of slices and one gather."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from . import indexing, shapes
from .core import BOOL, Tensor, as_tensor
from .dispatch import apply, composite

_PLAIN_ITEMS = frozenset({int, slice, type(None), type(Ellipsis)})
_WHOLE = slice(None)


@composite
def getitem(x: Tensor, key: Any) -> Tensor:
    items = key if isinstance(key, tuple) else (key,)
    if not _PLAIN_ITEMS.issuperset(map(type, items)):
        items = tuple([_parsed(item, x) for item in items])
    indices: dict[int, Tensor] = {}
    axis = 0
    for item in _without_ellipsis(items, x):
        if item is None:
            x = shapes.expand_dims(x, axis)
        elif isinstance(item, slice):
            x = _sliced(x, axis, item)
        elif isinstance(item, int):
            x = _picked(x, axis, item)
            continue
        elif item.dtype == BOOL:
            if item.shape != x.shape[axis : axis + item.ndim]:
                raise IndexError(f"a boolean index of shape {item.shape} does not fit {x.shape}")
            indices.update(enumerate(indexing.nonzero(item), axis))
            axis += item.ndim - 1
        else:
            indices[axis] = item
        axis += 1
    if not indices:
        return x
    # Beside index arrays, numpy counts plain integers as arrays when it places the result's axes.
    picks = [place for place, item in enumerate(items) if isinstance(item, (Tensor, int))]
    return _gathered(x, indices, adjacent=picks[-1] - picks[0] == len(picks) - 1)


def _parsed(item: Any, x: Tensor) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, (int, np.integer)) and not isinstance(item, bool):
        return operator.index(item)
    index = as_tensor(item)
    if index.dtype != BOOL:
        return indexing.as_indices(item, x)
    if index.ndim == 0:
        raise IndexError("cannot index by a single boolean")
    return index if index is item else index.to(x.device)


def _without_ellipsis(items: tuple[Any, ...], x: Tensor) -> tuple[Any, ...]:
    gaps, unused = [], len(x.data.shape)
    for place, item in enumerate(items):
        if item is Ellipsis:
            gaps.append(place)
        elif item is not None:
            unused -= item.ndim if isinstance(item, Tensor) and item.dtype == BOOL else 1
    if unused < 0 or len(gaps) > 1:
        raise IndexError(f"too many indices for a tensor of shape {x.shape}")
    return items[: gaps[0]] + (_WHOLE,) * unused + items[gaps[0] + 1 :] if gaps else items


def _sliced(x: Tensor, axis: int, item: slice) -> Tensor:
    length = x.data.shape[axis]
    start, stop, step = item.indices(length)
    if step < 0:
        x, start, stop, step = shapes.flip(x, axis), length - 1 - start, length - 1 - stop, -step
    if (start, stop, step) == (0, length, 1):
        return x
    return shapes.sliced(x, axis, start, max(start, stop), step)


def _picked(x: Tensor, axis: int, position: int) -> Tensor:
    length = x.shape[axis]
    if not -length <= position < length:
        raise IndexError(indexing.out_of_range(position, length))
    return shapes.picked(x, axis, position % length)


def _gathered(x: Tensor, indices: dict[int, Tensor], adjacent: bool) -> Tensor:
    axes = list(indices)
    if adjacent and len(axes) == 1:
        return indexing.take(x, indices[axes[0]], axes[0])
    leading = list(range(len(axes)))
    source = x if axes == leading else shapes.moveaxis(x, axes, leading)
    result = apply(indexing.GATHER, source, *indices.values(), wrap_negative=True)
    if not adjacent or axes[0] == 0:
        return result
    found = list(range(result.ndim - (x.ndim - len(axes))))
    return shapes.moveaxis(result, found, [axes[0] + axis for axis in found])
