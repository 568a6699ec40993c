"""Putting (batch, time) masks on tensors, and keeping padding out of results."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from .. import tensor as ops
from ..tensor import nest
from ..tensor.core import BOOL, Tensor, TensorLike, as_tensor, with_logits_alike


def checked_mask(mask: TensorLike, x: Tensor) -> Tensor:
    real = as_tensor(mask)
    if real.dtype.kind == "f":
        raise TypeError(f"expected a boolean mask, got {real.dtype}")
    if real.ndim != 2 or real.shape != x.shape[:2]:
        raise ValueError(
            f"expected a (batch, time) mask that fits shape {x.shape}, got shape {real.shape}"
        )
    return ops.cast(real, BOOL)


def with_mask(x: Tensor, mask: TensorLike) -> Tensor:
    """`x` carrying `mask`, or none. The caller's tensor is left as it is."""
    if x.mask is mask and (mask is None or isinstance(mask, Tensor)):
        return x
    real = None if mask is None else checked_mask(mask, x)

    def relabelled(values: Tensor) -> Tensor:
        view = ops.reshape(values, values.shape)
        view.mask = real
        return view

    return with_logits_alike(relabelled, x)


def where_real(mask: Tensor, x: Tensor, padding: TensorLike) -> Tensor:
    """`x` at real steps and `padding` at the others. Selecting, unlike multiplying, stops NaN."""
    return ops.where(ops.expand_dims(mask, range(2, x.ndim)), x, padding)


def zero_padding(x: Any) -> Any:
    if not isinstance(x, Tensor) or x.mask is None:
        return x
    mask = checked_mask(x.mask, x)
    zeroed = with_logits_alike(lambda values: where_real(mask, values, False), x)
    zeroed.mask = mask
    return zeroed


def masks_of(inputs: Any) -> Any:
    """The mask of each tensor, nested like `inputs`; None if there is none at all."""
    for x in nest.leaves(inputs):
        if isinstance(x, Tensor) and x.mask is not None:
            return nest.map_leaves(_own_mask, inputs)
    return None


def _own_mask(x: Any) -> Tensor | None:
    return checked_mask(x.mask, x) if isinstance(x, Tensor) and x.mask is not None else None


def joint_mask(masks: Any) -> Tensor | None:
    """The steps that are real in all of a nest of masks, of which any may be None."""
    distinct = {id(mask): mask for mask in nest.leaves(masks)}
    return functools.reduce(ops.logical_and, distinct.values()) if distinct else None


def with_masks(nested: Any, masks: Any) -> Any:
    """A list of masks pairs up with a list of tensors; a single mask goes on every tensor."""
    if isinstance(nested, (list, tuple)) and isinstance(masks, (list, tuple)):
        pairs = itertools.zip_longest(nested, masks[: len(nested)])
        items = [with_masks(*pair) for pair in pairs]
        return items if isinstance(nested, list) else tuple(items)
    if isinstance(nested, dict) and isinstance(masks, dict):
        return {key: with_masks(item, masks.get(key)) for key, item in nested.items()}
    return nest.map_leaves(lambda x: with_mask(x, masks) if isinstance(x, Tensor) else x, nested)
