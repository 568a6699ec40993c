"""What the attention layers share: which keys a query sees, and the softmax over those."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from ... import tensor as ops
from ...layers.checks import refuse_any
from ...layers.masking import checked_mask, with_mask
from ...tensor.core import Tensor
from ...tensor.indexing import positions
from ...tensor.nest import outline
from ...tensor.op import Shape


def require_fitting(query: Any, value: Any, key: Any, axes: Sequence[int] | None = None) -> None:
    """Of shapes. Queries and keys may differ in their features and at `axes`, by default -2."""
    shapes = [query, value, key]
    if not all(isinstance(s, (tuple, list)) and len(s) == len(query) >= 3 for s in shapes):
        raise ValueError(
            f"expected query, value and key of shape (batch, time, features), got shapes {shapes}"
        )
    shared = [axis for axis in range(len(query) - 1) if axis not in (axes or [len(query) - 2])]
    pairs = [*zip(value[:-1], key[:-1], strict=True), *((query[at], key[at]) for at in shared)]
    if any(None not in pair and pair[0] != pair[1] for pair in pairs):
        raise ValueError(
            "expected value and key to agree but for their features, and query to share their "
            f"batch, got query {query}, value {value} and key {key}"
        )


def shapes_of_tensors(*inputs: Any) -> list[Shape]:
    if not all([isinstance(x, Tensor) for x in inputs]):
        raise TypeError(f"expected tensors as query, value and key, got {outline(inputs)}")
    return [x.shape for x in inputs]


def all_of(*conditions: Tensor | None) -> Tensor | None:
    """None stands for a condition that holds everywhere."""
    given = dict.fromkeys([x for x in conditions if x is not None])
    return functools.reduce(operator.and_, given) if given else None


def real_steps(x: Tensor, *masks: Any) -> Tensor | None:
    """The steps of `x` that are real in its own mask and in all those given."""
    given = [with_mask(checked_mask(m, x), None) for m in (x.mask, *masks) if m is not None]
    return all_of(*given) if given else None


def bare(dtype: Any, *inputs: Tensor) -> list[Tensor]:
    """In `dtype` and without masks. Inputs that are one tensor stay one."""
    done = {x: ops.cast(with_mask(x, None), dtype) for x in dict.fromkeys(inputs)}
    return [done[x] for x in inputs]


def spread(real: Tensor | None, x: Tensor) -> Tensor | None:
    """A (batch, time) mask for each vector of `x`: in its shape, but for the features."""
    if real is None or x.ndim == 3:
        return real
    return ops.broadcast_to(ops.expand_dims(real, range(2, x.ndim - 1)), x.shape[:-1])


def only(real: Tensor | None, x: Tensor) -> Tensor:
    """The vectors of `x` that are True in `real`, and zeros for the others."""
    return x if real is None else ops.where(ops.expand_dims(real, -1), x, 0)


def require_lined_up(query: Tensor, key: Tensor, *masks: Tensor | None) -> None:
    """For a causal mask or a window over time. Self-attention that was given only the keys' mask
    would otherwise see the future."""
    given = [mask for mask in masks if mask is not None]
    if len(given) == 1 and query.shape[1] == key.shape[1]:
        refuse_any(
            given[0][:, 1:] & ~given[0][:, :-1],
            "cannot tell how queries and keys line up for a causal mask or a window: only one of "
            "them has a mask, and it has padding before real steps. Give both a mask",
        )


def attention_weights(
    scores: Tensor,
    real_queries: Tensor | None,
    real_keys: Tensor | None,
    causal: bool,
    window: int | None = None,
    allowed: Tensor | None = None,
) -> Tensor:
    """softmax(scores) over the keys that a query sees, and zeros if it sees none.

    `scores` is (..., queries, keys), as is `allowed`, and the masks are (..., steps).
    """
    if not scores.shape[-1]:
        return scores
    rows = None if real_queries is None else ops.expand_dims(real_queries, -1)
    columns = None if real_keys is None else ops.expand_dims(real_keys, -2)
    visible = all_of(rows, columns, allowed)
    if causal or window is not None:
        ahead = _places(scores, columns, -1) - _places(scores, rows, -2)
        near = None if window is None else abs(ahead) < window
        visible = all_of(visible, ahead <= 0 if causal else None, near)
    if visible is None:
        weights = ops.softmax(scores)
        weights.squashed = None  # or the scores would be stored as well
        return weights
    sees = ops.any(visible, axis=-1, keepdims=True)
    hidden = ops.where(sees, ops.where(visible, scores, -math.inf), 0)
    return ops.where(sees, ops.softmax(hidden), 0)


def _places(scores: Tensor, real: Tensor | None, axis: int) -> Tensor:
    """Only real steps count, so that padding moves no query against the keys."""
    places = positions(scores, scores.ndim + axis) + 1 if real is None else ops.cumsum(real, axis)
    return ops.cast(places, "int32")
