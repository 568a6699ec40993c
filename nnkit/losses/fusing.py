"""A built-in loss as one compiled call: its casts, its mask, its checks of values and its formula.

The compiled code only counts the values that a check would refuse. If there are any, the loss runs
again op by op, which names the first.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import tensor as ops
from ..compiler import eager, jit
from ..tensor.autograd import alias
from ..tensor.core import Tensor, TensorLike, with_logits_alike, wrap
from ..tensor.modes import modes
from .items import in_loss_dtype, masked_batches, values_of
from .placement import on_device_of
from .targets import Doubt, doubts

_PLAIN = frozenset({bool, int, float, str, type(None), Tensor})
_UNCOMPILED = "eg"  # float16 and long double


@on_device_of("y_pred")
def fused_values(
    function: Any,
    y_true: TensorLike,
    y_pred: TensorLike,
    options: Iterable[Any],
    axis: int,
    dtype: np.dtype | None,
) -> Tensor:
    """`item_values` for a `fused_per_item` function, given all of its options in their order."""
    target, prediction, mask = masked_batches(y_true, y_pred)
    prediction = in_loss_dtype(prediction, dtype)
    # A GPU would have to be waited for, and a caller's trace has no values to look at.
    on_host = type(prediction.data) is np.ndarray and modes.trace is None
    if not on_host or target.data.dtype.char in _UNCOMPILED:
        return _values(function, target, prediction, mask, axis, *options)
    if mask is not None:
        target, prediction = _unmasked(target), _unmasked(prediction)
    settings = [x if type(x) in _PLAIN else _replayable(x) for x in (axis, *options)]
    found = _fused(function, target, prediction, mask, *settings)
    values, counted, *checks = found if type(found) is tuple else (found, None)
    for counts in checks:
        if all([np.count_nonzero(count.data) for count in counts]):
            with eager(), ops.no_grad():
                _values(function, target, prediction, mask, *settings)
    values.mask = mask if counted is None else counted
    return values


def _unmasked(x: Tensor) -> Tensor:
    """Nobody else sees the result, so it can share its step of autograd with `x`."""

    def view(y: Tensor) -> Tensor:
        return wrap(y.data, y.origin) if y.requires_grad and y.origin is not None else alias(y)

    return x if x.mask is None else with_logits_alike(view, x)


def _replayable(option: Any) -> Any:
    """As a plain number or a tensor. With anything else, every call would be traced."""
    if isinstance(option, Tensor):
        return option
    array = np.asarray(option)
    return Tensor(array, np.float64) if array.ndim else array.item()


def _values(
    function: Any, target: Tensor, prediction: Tensor, mask: Tensor | None, axis: int, *options: Any
) -> Tensor:
    return values_of(
        lambda y, p: function.__wrapped__(y, p, *options), target, prediction, mask, axis
    )


@jit
def _fused(
    function: Any, target: Tensor, prediction: Tensor, mask: Tensor | None, *settings: Any
) -> Any:
    """The values. If there is more to tell, with their own mask or None, and for each doubt the
    counts of its signs."""
    found: list[Doubt] = []
    outer = doubts.set(None if prediction.trace is None else found)
    try:
        values = _values(function, target, prediction, mask, *settings)
    finally:
        doubts.reset(outer)
    counted, values.mask = None if values.mask is mask else values.mask, None
    if counted is None and not found:
        return values
    checks = [[_count(sign) for sign in doubt] for doubt in found]
    alone: dict[Any, list[Tensor]] = {}  # those of one sign need only one result between them
    for count, *others in checks:
        if not others:
            alone.setdefault(count.shape, []).append(count)
    merged = [[sum(counts[1:], counts[0])] for counts in alone.values()]
    return values, counted, *merged, *[counts for counts in checks if len(counts) > 1]


def _count(sign: Tensor) -> Tensor:
    """Row by row, so that the rows stay independent, and in floats, which fill a vector."""
    return ops.sum(ops.cast(sign, np.float32), range(1, sign.ndim))
