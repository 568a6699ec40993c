"""The optimizers that take a gradient, each in the fastest form that PyTorch has of it."""

from __future__ import annotations

from typing import Any

from ...contenders.namespace import Array
from ..updates import EPSILON, LEARNING_RATE
from .cases import OptimizerCase

RATE = 1e-2
_FIT_THE_CACHE = 200_000  # weights, with their gradients and slots


class _TorchAdaMaxAvg:
    def __init__(self, _: Any, weights: list[Array]) -> None:
        self.weights, self.values = weights, [w.detach() for w in weights]
        self.means, self.peaks = ([w.new_zeros(w.shape) for w in weights] for _ in range(2))
        self.averages = [w.clone() for w in self.values]

    def zero_grad(self) -> None:
        for weight in self.weights:
            weight.grad = None

    def step(self) -> None:
        import torch

        grads = [w.grad for w in self.weights]
        torch._foreach_lerp_(self.means, grads, 0.1)
        sizes = torch._foreach_abs(grads)
        torch._foreach_add_(sizes, 1e-8)
        torch._foreach_mul_(self.peaks, 0.999)
        torch._foreach_maximum_(self.peaks, sizes)
        torch._foreach_addcdiv_(self.values, self.means, self.peaks, -LEARNING_RATE)
        torch._foreach_lerp_(self.averages, self.values, 0.01)


def _jax_adamax_avg(optax: Any) -> Any:
    import jax.numpy as jnp

    def init(weights: list[Array]) -> Any:
        return [(jnp.zeros_like(w), jnp.zeros_like(w), jnp.array(w)) for w in weights]

    def one(g: Array, state: Any, w: Array) -> Any:
        mean, peak = 0.9 * state[0] + 0.1 * g, jnp.maximum(0.999 * state[1], abs(g) + 1e-8)
        move = -LEARNING_RATE * mean / peak
        return move, (mean, peak, 0.99 * state[2] + 0.01 * (w + move))

    return optax.GradientTransformation(
        init, lambda *lists: tuple(map(list, zip(*map(one, *lists), strict=True)))
    )


def sgd(speed: float = 1.0) -> OptimizerCase:
    """At `speed` times the usual learning rate."""
    return OptimizerCase(
        lambda optim: optim.SGD(speed * RATE),
        lambda optim, weights: optim.SGD(weights, speed * RATE, fused=True),
        lambda optax: optax.sgd(speed * RATE),
    )


def _unfused(weights: list[Array]) -> dict[str, bool]:
    """On the CPU, `foreach` saves a little Python, but takes large weights out of the cache."""
    return {"foreach": sum(w.numel() for w in weights) < _FIT_THE_CACHE}


def _adam(name: str, form: Any = lambda _: {"fused": True}, **options: float) -> OptimizerCase:
    theirs = {"eps": EPSILON, **options}
    return OptimizerCase(
        lambda optim: getattr(optim, name)(LEARNING_RATE, epsilon=EPSILON, **options),
        lambda optim, ws: getattr(optim, name)(ws, LEARNING_RATE, **theirs, **form(ws)),
        lambda optax: getattr(optax, name.lower())(LEARNING_RATE, **theirs),
    )


CASES: dict[str, OptimizerCase] = {
    "SGD": sgd(),
    "Nesterov": OptimizerCase(
        lambda optim: optim.Nesterov(RATE),
        lambda optim, weights: optim.SGD(weights, RATE, 0.9, nesterov=True, fused=True),
        lambda optax: optax.sgd(RATE, 0.9, nesterov=True),
    ),
    "Adagrad": OptimizerCase(
        lambda optim: optim.Adagrad(RATE),
        lambda optim, ws: optim.Adagrad(ws, RATE, initial_accumulator_value=0.1, fused=True),
        lambda optax: optax.adagrad(RATE),
    ),
    "RMSprop": OptimizerCase(  # PyTorch adds its epsilon outside the root
        lambda optim: optim.RMSprop(LEARNING_RATE, epsilon=EPSILON**2),
        lambda optim, ws: optim.RMSprop(ws, LEARNING_RATE, 0.9, EPSILON, **_unfused(ws)),
        lambda optax: optax.rmsprop(LEARNING_RATE, eps=EPSILON**2),
    ),
    "Adadelta": OptimizerCase(
        lambda optim: optim.Adadelta(RATE),
        lambda optim, ws: optim.Adadelta(ws, RATE, 0.95, 1e-7, **_unfused(ws)),
        lambda optax: optax.adadelta(RATE, 0.95, 1e-7, weight_decay=0),
    ),
    "Adam": _adam("Adam"),
    "AdamW": _adam("AdamW", weight_decay=0.1),
    "Adamax": _adam("Adamax", _unfused),
    "AdaMaxAvg": OptimizerCase(
        lambda optim: optim.AdaMaxAvg(LEARNING_RATE), _TorchAdaMaxAvg, _jax_adamax_avg, False
    ),
}
