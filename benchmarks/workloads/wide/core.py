"""The layers that are neither spatial nor recurrent."""

from __future__ import annotations

from .cases import VECTORS, LayerCase

CASES: dict[str, LayerCase] = {
    "Dense": LayerCase(
        lambda lib, size: lib.layers.Dense(size[-1], "relu"),
        VECTORS,
        lambda peer, x, w, b: peer.ops.addmm(b, x, w).relu(),
    ),
    "Dropout": LayerCase(
        lambda lib, size: lib.layers.Dropout(0.3),
        VECTORS,
        lambda peer, x: peer.nn.dropout(x, 0.3, peer.training),
        draws=True,
    ),
}
