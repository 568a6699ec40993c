"""Every public layer, loss and optimizer, at sizes that no other table uses."""

from __future__ import annotations

from typing import Any

from ...contenders.namespace import Array
from . import attending, core, losses, optimizers, sequences, spatial, structured
from .cases import LayerCase, LossCase, Peer
from .loss_readers import READERS, ReaderTrial
from .trial import Trial

_LOSS, _OPTIMIZER = losses.CASES["MeanSquaredError"], optimizers.CASES["SGD"]


def _predictions(loss: LossCase) -> LayerCase:
    def activated(peer: Peer, x: Array) -> Array:
        return x if loss.activation == "linear" else getattr(peer.xp, loss.activation)(x)

    return LayerCase(lambda lib, _: lib.layers.Activation(loss.activation), loss.sizes, activated)


def _three_layers(peer: Peer, x: Array, *weights: Array) -> Array:
    for w, b in zip(weights[::2], weights[1::2], strict=True):
        x = peer.xp.tanh(peer.xp.addmm(b, x, w))
    return x


def _perceptron(lib: Any, size: tuple[int, ...]) -> Any:
    return lib.top.Sequential([lib.layers.Dense(size[-1], "tanh") for _ in range(3)])


_PERCEPTRON = LayerCase(_perceptron, ((48, 120), (96, 700)), _three_layers, _three_layers)


def _layers(cases: dict[str, LayerCase]) -> dict[str, Trial]:
    return {
        name: Trial("layer", case, _LOSS, optimizers.sgd(case.speed))
        for name, case in cases.items()
    }


FAMILIES: dict[str, dict[str, Trial]] = {
    "layers": _layers(core.CASES | {"MixtureDensity": structured.MIXTURE_DENSITY})
    | {"CRF": Trial("layer", structured.CRF, structured.CRF_LOSS, _OPTIMIZER)},
    "spatial": _layers(spatial.CASES),
    "recurrent": _layers(sequences.CASES),
    "attending": _layers(attending.CASES),
    "losses": {
        name: Trial("loss", _predictions(case), case, _OPTIMIZER)
        for name, case in (losses.CASES | {"CTC": structured.CTC}).items()
    }
    | {"CRFLoss": Trial("loss", structured.CRF, structured.CRF_LOSS, _OPTIMIZER)},
    "optimizers": {
        name: Trial("optimizer", _PERCEPTRON, _LOSS, case)
        for name, case in optimizers.CASES.items()
    }
    | {name: ReaderTrial(_PERCEPTRON, _LOSS, reader) for name, reader in READERS.items()},
}
WORKLOADS = {name: trial for family in FAMILIES.values() for name, trial in family.items()}
