"""Checks of what the functions over whole sequences are given: scores and labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import tensor as ops
from ..tensor.core import FLOAT, INT, Tensor, TensorLike, as_tensor
from .masking import checked_mask, joint_mask


def padded_rows(batch: TensorLike, dtype: Any = None) -> Tensor:
    """A tensor as it is; a list of sequences of different lengths as one with a mask."""
    lengths = _row_lengths(batch)
    if not lengths:
        return as_tensor(batch) if dtype is None else ops.convert_to_tensor(batch, dtype)
    if min(lengths) == max(lengths):
        whole = ops.convert_to_tensor(batch, dtype)
    else:
        rows = [ops.convert_to_tensor(row, dtype) for row in batch]
        widths = [(0, max(lengths) - length) for length in lengths]
        whole = ops.stack(
            [
                ops.pad(row, [width] + [(0, 0)] * (row.ndim - 1))
                for row, width in zip(rows, widths, strict=True)
            ]
        )
        whole.mask = Tensor(np.arange(max(lengths)) < np.c_[lengths], device=whole.device)
    sources: list[Any] = [getattr(row, "squashed", None) for row in batch]
    if all(source and source[0] == sources[0][0] for source in sources):
        whole.squashed = sources[0][0], padded_rows([logits for _, logits in sources], dtype)
    return whole


def _row_lengths(batch: TensorLike) -> list[int]:
    """Empty, unless `batch` is a list of sequences."""
    if isinstance(batch, (list, tuple)) and all(
        isinstance(row, (list, tuple)) or getattr(row, "ndim", 0) for row in batch
    ):
        return list(map(len, batch))
    return []


def require_equal_rows(targets: TensorLike, predictions: TensorLike) -> None:
    """Lists hold no padding, so the steps that only one of them has would be dropped unseen."""
    ours, theirs = _row_lengths(targets), _row_lengths(predictions)
    if len(set(ours)) > 1 or len(set(theirs)) > 1:
        for row, (wanted, given) in enumerate(zip(ours, theirs, strict=False)):
            if wanted != given:
                raise ValueError(
                    f"expected a target for each of the {given} steps of row {row}, got {wanted}"
                )


def shared_mask(x: Tensor, *masks: TensorLike) -> Tensor | None:
    """The steps of `x` that are real in all of `masks`, of which any may be None."""
    return joint_mask([checked_mask(mask, x) for mask in masks if mask is not None])


def scores_of(role: str, x: Tensor, last_axis: str) -> Tensor:
    """`x`, which is (batch, time, n), in float32 unless it is float64."""
    if x.ndim != 3 or not x.shape[2]:
        raise ValueError(
            f"expected {role} of shape (batch, time, {last_axis}), got shape {x.shape}"
        )
    return x if x.dtype == np.float64 else ops.cast(x, FLOAT)


def checked_labels(role: str, x: Tensor, real: np.ndarray, classes: int, filler: int) -> np.ndarray:
    """The integers of `x`, (batch, length), with `filler` wherever it is not `real`."""
    values = x.numpy()
    wrong = real & ~((values >= 0) & (values < classes))
    if values.dtype.kind == "f":
        wrong |= real & (np.floor(values) != values)
    if np.count_nonzero(wrong):
        row, place = np.argwhere(wrong)[0]
        raise ValueError(
            f"expected {role} that are whole numbers from 0 to {classes - 1}, "
            f"got {values[row, place]} at place {place} of row {row}"
        )
    return np.where(real, values, INT.type(filler)).astype(INT, copy=False)
