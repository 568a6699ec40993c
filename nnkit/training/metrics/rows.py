"""A batch as a table of its real items, for metrics that are no mean of item values."""

from __future__ import annotations

import numpy as np

from ...losses.items import paired
from ...losses.targets import require_same_shape
from ...losses.totals import fitted_weights
from ...tensor.core import TensorLike


def real_rows(
    y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Targets, predictions and weights as (real items, features). A vector has one feature."""
    target, prediction, mask = paired(y_true, y_pred)
    require_same_shape(target, prediction)
    shape = prediction.shape
    if sample_weight is None:
        weights = np.ones(shape)
    else:
        weights = np.broadcast_to(fitted_weights(sample_weight, shape, np.float64).numpy(), shape)
    features = shape[-1] if len(shape) > 1 else 1
    real = ... if mask is None else mask.numpy()
    targets, predictions, row_weights = (
        x[real].reshape(-1, features) for x in (target.numpy(), prediction.numpy(), weights)
    )
    return targets, predictions, row_weights


def accumulated(total: np.ndarray | None, batch: np.ndarray) -> np.ndarray:
    """The sum of two arrays whose last axis is the features. `total` is None at first."""
    if total is None:
        return batch
    if total.shape != batch.shape:
        raise ValueError(f"expected {total.shape[-1]} classes or features, got {batch.shape[-1]}")
    return total + batch


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """part / whole, or 0 where the whole is 0. NaN stays."""
    return np.where(whole == 0, part * 0, part) / np.where(whole == 0, 1, whole)
