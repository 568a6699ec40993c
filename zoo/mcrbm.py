"""Train a mean-covariance RBM on image patches, by hybrid Monte Carlo.

    nnkit-zoo mcrbm

The patches come from electron-microscope sections, and are whitened. The scores say by how many
nats held-out patches have a lower free energy than shuffled ones.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import nnkit as nk
from nnkit import optim

from .common import Run, Score, Script, cosine_schedule, plots
from .data import DataError, isbi
from .parts import hamiltonian
from .parts.binary_digits import Estimate
from .parts.contrastive import ContrastiveModel
from .parts.pca import PCA

SIDE = 12
COMPONENTS, QUICK_COMPONENTS = 36, 10  # a patch's other principal components are mostly noise
SPREAD = 0.25  # of each component; below 1, since covariance units can only narrow the model
SHRINKING = 2  # so that a patch is wide enough to show the course of a membrane
GRID, QUICK_GRID = 10, 5  # the covariance filters lie on a square of this side
MEAN_UNITS, QUICK_MEAN_UNITS = 50, 5
STRIDE, QUICK_STRIDE = 4, 10  # between training patches; held-out ones do not overlap
EPOCHS, QUICK_EPOCHS = 8, 4
LEARNING_RATE = 0.03
BATCH_SIZE = CHAINS = 128
LEAPS, TARGET_ACCEPTANCE = 12, 0.9
SOFTENING = 0.5  # keeps a flat patch from being scaled up without limit


@nk.register
def equal_lengths(filters: nk.Tensor) -> nk.Tensor:
    """All columns at their mean length, so that none can die out."""
    lengths = nk.norm(filters, axis=0)
    return filters * (nk.mean(lengths) / lengths)


def neighbourhoods(grid: int) -> np.ndarray:
    """(grid², grid²) a column for each place on a torus: the mean of the 2 by 2 from there."""
    ring = (np.eye(grid) + np.roll(np.eye(grid), 1, axis=0)) / 2
    return np.kron(ring, ring)


class MeanCovarianceRBM(ContrastiveModel):
    """Ranzato and Hinton (2010). For u = v / sqrt(mean(v²) + 0.5), the free energy is

        F(v) = |v|² / 2 - v·a - Σ softplus(vW + c) - Σ softplus(b + (uC)² P / 2)

    P is fixed and never positive, so a filter's response turns covariance units off. Each unit
    that is on holds the responses of its filters near 0.
    """

    def __init__(self, size: int, grid: int, mean_units: int, **options: Any) -> None:
        super().__init__(**options)
        start, on = nk.initializers.RandomNormal(0, 0.5), nk.initializers.Constant(2.0)
        self.filters = self.add_weight((size, grid**2), start, constraint=equal_lengths)
        self.covariance_bias = self.add_weight((grid**2,), on)
        self.mean_kernel = self.add_weight((size, mean_units), start)
        self.mean_bias = self.add_weight((mean_units,), nk.initializers.Constant(-2.0))
        self.visible_bias = self.add_weight((size,), "zeros")
        self.pooling = nk.Tensor(-neighbourhoods(grid), "float32")
        self.chains, self.step_size = nk.random.normal((CHAINS, size), 0, SPREAD), 0.1
        self.acceptance = nk.metrics.Mean(name="acceptance")

    def covariance_logits(self, responses: nk.Tensor) -> nk.Tensor:
        return self.covariance_bias + (responses * responses) @ self.pooling / 2

    @nk.jit
    def call(self, v: nk.Tensor) -> nk.Tensor:
        u = v * nk.rsqrt(nk.mean(v * v, axis=-1, keepdims=True) + SOFTENING)
        covariance = nk.sum(nk.softplus(self.covariance_logits(u @ self.filters)), axis=-1)
        mean = nk.sum(nk.softplus(v @ self.mean_kernel + self.mean_bias), axis=-1)
        return nk.sum(v * (v / 2 - self.visible_bias), axis=-1) - covariance - mean

    def slope(self, v: nk.Tensor) -> nk.Tensor:
        """dF / dv, written out because `nk.grad` does not compile inside a step."""
        scale = nk.rsqrt(nk.mean(v * v, axis=-1, keepdims=True) + SOFTENING)
        u = v * scale
        responses = u @ self.filters
        precisions = -nk.sigmoid(self.covariance_logits(responses)) @ self.pooling.T
        by_u = (precisions * responses) @ self.filters.T
        by_v = scale * (by_u - u * nk.mean(by_u * u, axis=-1, keepdims=True))
        mean = nk.sigmoid(v @ self.mean_kernel + self.mean_bias) @ self.mean_kernel.T
        return v - self.visible_bias - mean + by_v

    def advance_chains(self) -> None:
        self.chains, accepted = hamiltonian.transition(
            self.call, self.slope, self.chains, self.step_size, LEAPS
        )
        self.acceptance.update_state(accepted)
        self.step_size *= 1.02 if nk.mean(accepted).item() > TARGET_ACCEPTANCE else 0.98

    def test_step(self, data: Any) -> dict[str, Any]:
        return {"loss": super().test_step(data)["loss"]}  # no chain moves, so none is accepted


def build_model(size: int = COMPONENTS, grid: int = GRID, mean_units: int = MEAN_UNITS) -> Any:
    """Whitened patches (batch, size) to free energies (batch,)."""
    return MeanCovarianceRBM(size, grid, mean_units)


def patches(sections: isbi.Sections, stride: int) -> np.ndarray:
    """(n, SIDE²) from the shrunken sections."""
    small = nk.average_pool(sections.pixels()[..., None], SHRINKING).numpy()[..., 0]
    squares = sliding_window_view(small, (SIDE, SIDE), (1, 2))[:, ::stride, ::stride]
    return squares.reshape(-1, SIDE * SIDE)


def whitened(pca: PCA, pixels: np.ndarray) -> np.ndarray:
    """(n, SIDE²) all the components. The model is given the first of them."""
    return pca.encode(pixels) * (SPREAD / pca.deviations)


def gap(model: Any, real: np.ndarray, shuffled: np.ndarray, name: str) -> Score:
    """The baseline is the best Gaussian, which also serves for the components past the model's."""
    size = len(model.filters)
    gaussian = (np.square(shuffled, dtype=float) - np.square(real, dtype=float)) / (2 * SPREAD**2)
    before, after = (model.predict(v[:, :size], 1000, verbose=0) for v in (real, shuffled))
    rises = after - before + gaussian[:, size:].sum(1)
    print(f"{name}: F rises by {Estimate.of(rises)}, and for {np.mean(rises > 0):.1%} of patches")
    baselines = {"Gaussian": round(float(gaussian.sum(1).mean()), 6) + 0.0}  # 0, and never -0
    return Score(f"test free-energy gap, {name}", float(rises.mean()), baselines, at_least=0)


def leave_pictures(run: Run, model: Any, pca: PCA, validation: np.ndarray) -> None:
    size = len(model.filters)
    axes, scales = pca.axes[:, :size], pca.deviations[:size] / SPREAD

    def as_patches(v: np.ndarray) -> np.ndarray:
        return (pca.mean + (v * scales) @ axes.T).reshape(-1, SIDE, SIDE)

    def as_filters(weight: nk.Tensor) -> np.ndarray:
        rows = weight.numpy().T @ axes.T
        return (rows / np.abs(rows).max(1, keepdims=True)).reshape(-1, SIDE, SIDE)

    groups = {
        "Validation patches": as_patches(run.rng.permutation(validation)[:48]),
        "The model's chains": as_patches(model.chains.numpy()[:48]),
        "The Gaussian's samples": as_patches(run.rng.normal(0, SPREAD, (48, size))),
    }
    run.picture("samples", plots.images(groups, 16))
    groups = {
        "Covariance filters": as_filters(model.filters),
        "Mean filters": as_filters(model.mean_kernel),
    }
    run.picture("filters", plots.images(groups, math.isqrt(model.filters.shape[1]), (-1, 1), 6))


def experiment(run: Run) -> None:
    sections, *held_out = isbi.load(run.data, smallest_side=SIDE * SHRINKING)
    training = patches(sections, run.pick(STRIDE, QUICK_STRIDE))
    pca = PCA(training, SIDE * SIDE)
    if pca.deviations[-1] <= 1e-3 * pca.deviations[0]:
        raise DataError("the training patches are too few or too alike to be whitened")
    validation, test = (patches(part, SIDE) for part in held_out)
    size = run.pick(COMPONENTS, QUICK_COMPONENTS)
    model = build_model(size, run.pick(GRID, QUICK_GRID), run.pick(MEAN_UNITS, QUICK_MEAN_UNITS))
    epochs = run.epochs(EPOCHS, QUICK_EPOCHS)
    schedule = cosine_schedule(LEARNING_RATE, len(training), BATCH_SIZE, epochs)
    model.compile(optim.Adam(schedule), distribute=run.distribute)
    training, validation = (whitened(pca, x)[:, :size] for x in (training, validation))
    history = run.fit(model, training, None, BATCH_SIZE, epochs, validation_data=(validation,))
    run.picture("curves", plots.learning_curves(history, "loss", "acceptance"))
    leave_pictures(run, model, pca, validation)
    real = whitened(pca, test)
    leading = real[:, :size]
    scores = (
        gap(model, real, whitened(pca, run.rng.permuted(test, axis=1)), "pixels shuffled"),
        # This shuffle keeps each patch's length, and so leaves the Gaussian nothing to notice.
        gap(model, leading, run.rng.permuted(leading, axis=1), "components shuffled"),
    )
    run.finish(model, *scores, extra={"whitening": vars(pca) | {"spread": SPREAD}})


main = Script("mcrbm", __doc__, experiment)

if __name__ == "__main__":
    sys.exit(main())
