"""From targets and predictions to one value a real item.

The `mask` of item values marks the real ones. It covers their leading axes: (batch, time) for
padding, or all of them for an ignored class.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .. import tensor as ops
from ..layers.masking import with_mask
from ..layers.sequence_checks import padded_rows, require_equal_rows, shared_mask
from ..tensor.core import FLOAT, Tensor, TensorLike, as_tensor, with_logits_alike
from ..tensor.devices import Array, is_cuda
from ..tensor.nest import outline
from ..tensor.op import Shape, checked_axis
from .placement import on_device_of
from .targets import array_of, doubts, filling, mismatch

ItemFunction = Callable[..., Tensor]
WHOLE_ROWS_HINT = (
    ". A loss of your own over whole rows, such as one that calls CTC or the CRF's, is a Loss "
    "subclass with supports_masking = True."
)


def as_batches(y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    """Target and prediction as tensors. Rows of different lengths are padded and masked."""
    if isinstance(y_pred, tuple) and any(isinstance(y, Tensor) and y.ndim for y in y_pred):
        raise TypeError(f"expected one prediction to compare, got {outline(y_pred)}")
    target, prediction = padded_rows(y_true), padded_rows(y_pred)
    if target is not y_true and target.dtype.kind == "f":
        target = padded_rows(y_true, np.promote_types(target.dtype, prediction.dtype))
    return target, prediction


def in_loss_dtype(prediction: Tensor, dtype: np.dtype | None) -> Tensor:
    """Cast to `dtype`; by default to float32, unless it is float64."""
    own = prediction.data.dtype
    if dtype is None:
        dtype = own if own.kind == "f" and own.itemsize > 2 else FLOAT
    if own == dtype:
        return prediction
    return with_logits_alike(lambda y: ops.cast(y, dtype), prediction)


def paired(y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor, Tensor | None]:
    """Target and prediction as tensors, with a missing trailing 1 added, and their joint mask."""
    target, prediction, mask = masked_batches(y_true, y_pred)
    return *_aligned(target, prediction, mask), mask


def masked_batches(y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor, Tensor | None]:
    """Target and prediction as tensors, and their joint mask."""
    target, prediction = y_true, y_pred
    if not (isinstance(y_true, Tensor) and isinstance(y_pred, Tensor)):
        target, prediction = as_batches(y_true, y_pred)
        require_equal_rows(y_true, y_pred)
    if target.mask is None and prediction.mask is None:
        return target, prediction, None
    hint = WHOLE_ROWS_HINT if (target.ndim, prediction.ndim) == (2, 3) else ""
    return target, prediction, real_in_both(target, prediction, hint)


def _aligned(target: Tensor, prediction: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    shape = prediction.shape
    if target.shape == (*shape, 1) or (mask is not None and len(shape) == 2):
        prediction = with_logits_alike(lambda y: ops.expand_dims(y, -1), prediction)
        shape = prediction.shape
    if shape == (*target.shape, 1):
        target = ops.expand_dims(target, -1)
    return target, prediction


def real_in_both(target: Tensor, prediction: Tensor, hint: str = "") -> Tensor:
    """The steps that are real in both. At least one of them has a mask."""
    if target.shape[:2] != prediction.shape[:2]:
        raise mismatch("the same batch and time axes", target, prediction, hint)
    mask = shared_mask(target, target.mask, prediction.mask)
    assert mask is not None
    return mask


@on_device_of("y_pred")
def item_values(
    function: ItemFunction,
    y_true: TensorLike,
    y_pred: TensorLike,
    axis: int = -1,
    dtype: np.dtype | None = None,
) -> Tensor:
    """The values of `function`, which never sees padding and combines the elements of `axis`."""
    target, prediction, mask = masked_batches(y_true, y_pred)
    return values_of(function, target, in_loss_dtype(prediction, dtype), mask, axis)


def values_of(
    function: ItemFunction, target: Tensor, prediction: Tensor, mask: Tensor | None, axis: int
) -> Tensor:
    """`item_values`, for the result of `masked_batches`."""
    target, prediction = _aligned(target, prediction, mask)
    if mask is None:
        return as_tensor(function(target, prediction))
    if checked_axis(axis, prediction.ndim) < 2:
        raise ValueError(f"with a mask, expected an axis after batch and time, got axis {axis}")
    return real_values(function, target, prediction, mask)


def real_values(function: ItemFunction, target: Tensor, prediction: Tensor, real: Tensor) -> Tensor:
    """The values of `function` where `real` holds, and masked zeros elsewhere."""
    if doubts.get() is not None:
        return _kept(real, _values_on_zeros(function, target, prediction, real))
    flags = array_of(real)
    unread = is_cuda(flags) and flags.size > 0  # reading them would make the host wait
    if not (unread or flags.any()):  # no item could stand in for the others
        nothing = selected(real, with_mask(prediction, None), 0)
        return _only(real, ops.sum(nothing, range(real.ndim, nothing.ndim)))
    pair = with_mask(target, None), with_mask(prediction, None)
    if unread or not flags.all():
        pair = _filled(pair[0], real), _filled(pair[1], real)
    outer = filling.set((*filling.get(), real))
    try:
        return _kept(real, as_tensor(function(*pair)))
    finally:
        filling.reset(outer)


def _values_on_zeros(function: ItemFunction, y: Tensor, p: Tensor, real: Tensor) -> Tensor:
    """In a fused loss, zeros can replace padding. It has no weights that items share, so whatever
    comes of them is selected away again: in its values, its gradients and its doubts."""
    found = doubts.get()
    assert found is not None
    earlier = len(found)
    values = function(*[with_logits_alike(lambda x: selected(real, x, False), y) for y in (y, p)])
    found[earlier:] = [
        tuple([selected(real, sign, False) for sign in doubt]) for doubt in found[earlier:]
    ]
    return values


def _kept(real: Tensor, values: Tensor) -> Tensor:
    if values.shape[: real.ndim] != real.shape:
        raise ValueError(
            f"with a mask of shape {real.shape}, expected a value for each step, "
            f"got shape {values.shape}{WHOLE_ROWS_HINT}"
        )
    inner = real_items(values)
    return _only(real if inner is None else selected(real, inner, False), values)


def stand_ins(shape: Shape) -> np.ndarray:
    """For an item function that looks at the whole batch: which elements replace padding."""
    found = np.zeros(shape, bool)
    for real in filling.get():
        if real.shape != shape[: real.ndim]:
            raise ValueError(
                f"expected the axes of the mask, {real.shape}, to come first, so that padding can "
                f"be left out, got shape {shape}"
            )
        found[~real.numpy()] = True
    return found


def selected(real: Tensor, x: Tensor, other: TensorLike) -> Tensor:
    return ops.where(ops.expand_dims(real, range(real.ndim, x.ndim)), x, other)


def _only(real: Tensor, values: Tensor) -> Tensor:
    values = selected(real, values, 0)
    values.mask = real
    return values


def _filled(y: Tensor, real: Tensor) -> Tensor:
    """`y` with a real item in place of the others. Zeros would not be valid for every loss."""
    flags = array_of(real)
    first = flags.argmax()

    def item(values: Array) -> Array:
        if not is_cuda(values):
            return np.asarray(values[np.unravel_index(first, real.shape)])
        found = values.reshape(real.size, *values.shape[real.ndim :]).take(first.reshape(1), 0)
        return np.where(flags.any(), found, np.zeros_like(found))[0]

    return with_logits_alike(lambda part: selected(real, part, Tensor(item(part.data))), y)


def zeroed(values: Tensor) -> Tensor:
    """Item values with 0 wherever they are masked."""
    real = real_items(values)
    return values if real is None else _only(real, values)


def real_items(values: Tensor) -> Tensor | None:
    """The mask of item values, provided that it fits them."""
    if values.mask is None:
        return None
    real = as_tensor(values.mask)
    if real.dtype.kind == "f" or real.shape != values.shape[: real.ndim]:
        raise ValueError(f"expected a mask that fits shape {values.shape}, got {outline(real)}")
    return ops.cast(real, bool).to(values.device)


def feature_mean(values: Tensor) -> Tensor:
    """The mean over the last axis, unless that is the batch: then each element is an item."""
    return ops.mean(values, -1) if values.ndim > 1 else values
