"""The losses."""

from __future__ import annotations

from .cases import LossCase

CASES: dict[str, LossCase] = {
    "MeanSquaredError": LossCase(
        lambda lib: lib.losses.MeanSquaredError(),
        lambda peer, y_true, y_pred: peer.nn.mse_loss(y_pred, y_true),
    ),
}
