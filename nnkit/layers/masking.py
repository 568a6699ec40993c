"""Putting (batch, time) masks on tensors, and keeping padding out of results."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

from .. import tensor as ops
from ..compiler import jit
from ..tensor import autograd, nest
from ..tensor.core import BOOL, Tensor, TensorLike, as_tensor, with_logits_alike, wrap
from ..tensor.modes import modes

_Call = TypeVar("_Call", bound=Callable[..., Any])
_WORTH_COMPILING = 1 << 12  # elements; numpy selects fewer in the time of a compiled call
_zeroing_calls: set[Any] = set()  # an attribute would be copied to wrappers by `functools.wraps`


def checked_mask(mask: TensorLike, x: Tensor) -> Tensor:
    real = as_tensor(mask)
    shape, dtype = real.data.shape, real.data.dtype
    if dtype.kind == "f":
        raise TypeError(f"expected a boolean mask, got {dtype}")
    if len(shape) != 2 or shape != x.shape[:2]:
        raise ValueError(
            f"expected a (batch, time) mask that fits shape {x.shape}, got shape {real.shape}"
        )
    return real if dtype is BOOL else ops.cast(real, BOOL)


def _twin(x: Tensor) -> Tensor:
    """Another tensor for the same values, through which gradients flow."""
    if x.trace is not None or modes.trace is not None:
        return ops.reshape(x, x.shape)
    return autograd.alias(x) if modes.recording else wrap(x.data)


def _labelled(fresh: Tensor, mask: Tensor | None) -> Tensor:
    fresh.mask = mask
    if fresh.squashed is not None:
        fresh.squashed[1].mask = mask
    return fresh


def with_mask(x: Tensor, mask: TensorLike) -> Tensor:
    """`x` carrying `mask`, or none. The caller's tensor is left as it is."""
    if x.mask is mask and (mask is None or isinstance(mask, Tensor)):
        return x
    return _labelled(with_logits_alike(_twin, x), None if mask is None else checked_mask(mask, x))


def where_real(mask: Tensor, x: Tensor, padding: TensorLike) -> Tensor:
    """`x` at real steps and `padding` at the others. Selecting, unlike multiplying, stops NaN."""
    return ops.where(ops.expand_dims(mask, tuple(range(2, x.ndim))), x, padding)


def zeroed(x: Tensor, mask: Tensor | None) -> Tensor:
    """`x` with zeros at the steps that are False in `mask`."""
    return x if mask is None else where_real(mask, x, 0 if x.dtype.kind == "f" else False)


def _zeroed_with_logits(x: Tensor, mask: Tensor) -> Tensor:
    return with_logits_alike(lambda values: zeroed(values, mask), x)


_zeroed_in_one_pass = jit(_zeroed_with_logits)


def zero_padding(x: Any) -> Any:
    if not isinstance(x, Tensor) or x.mask is None:
        return x
    mask = checked_mask(x.mask, x)
    compiles = x.size >= _WORTH_COMPILING and x.dtype.char in "fd"
    zero = _zeroed_in_one_pass if compiles else _zeroed_with_logits
    return _labelled(zero(with_mask(x, None), mask), mask)


@jit
def _on_real_steps(formula: Any, mask: Tensor, x: Tensor, *settings: Any) -> Tensor:
    y = formula(_zeroed_with_logits(x, mask), *settings)
    return _zeroed_with_logits(y, checked_mask(mask, y))


def stepwise(formula: Callable[..., Tensor], x: Tensor, *settings: Any) -> Tensor:
    """A jitted `formula(x, *settings)`, with any padding zeroed before and after, in one call."""
    if x.mask is None:
        return formula(x, *settings)
    mask = checked_mask(x.mask, x)
    return _labelled(_on_real_steps(formula, mask, with_mask(x, None), *settings), mask)


def stepwise_unfused(function: Callable[[Tensor], Tensor], x: Tensor) -> Any:
    """`stepwise`, for a function that may not compile."""
    if x.mask is None:
        return function(x)
    return nest.map_leaves(zero_padding, with_masks(function(zero_padding(x)), x.mask))


def zeroes_padding(call: _Call) -> _Call:
    """Marks a layer's `call` that does so itself, by `stepwise`. An override is not marked."""
    _zeroing_calls.add(call)
    return call


def is_zeroing_padding(method: Callable[..., Any]) -> bool:
    return getattr(method, "__func__", None) in _zeroing_calls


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
