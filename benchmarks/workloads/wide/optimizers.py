"""The optimizers, each in the fastest form that PyTorch has of it."""

from __future__ import annotations

from .cases import OptimizerCase

RATE = 1e-2

CASES: dict[str, OptimizerCase] = {
    "SGD": OptimizerCase(
        lambda optim: optim.SGD(RATE),
        lambda optim, weights: optim.SGD(weights, RATE, fused=True),
        lambda optax: optax.sgd(RATE),
    ),
}
