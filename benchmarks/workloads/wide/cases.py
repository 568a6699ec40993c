"""How a layer, a loss or an optimizer is written down for nnkit, PyTorch and JAX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...contenders.namespace import Array, Namespace
from ...rows import Shape
from ..workload import Draws

Sizes: TypeAlias = tuple[Shape, Shape]  # a small and a large one, with the batch first

VECTORS: Sizes = (48, 120), (384, 900)
SEQUENCES: Sizes = (12, 30, 40), (40, 150, 144)
IMAGES: Sizes = (12, 20, 20, 12), (24, 52, 52, 24)
VOLUMES: Sizes = (4, 10, 10, 10, 6), (6, 22, 22, 22, 12)


class Library(NamedTuple):
    """The public modules of nnkit, or those of Keras that hold the same names."""

    top: Any
    layers: Any
    recurrent: Any
    attention: Any
    losses: Any


class Peer(NamedTuple):
    """What a peer's equations are written in. Many serve both peers."""

    ops: Any
    """`torch` or `jax.numpy`"""
    nn: Any
    """`torch.nn.functional` or `jax.nn`"""
    xp: Namespace
    training: bool


def normal_input(size: Shape, draws: Draws) -> list[np.ndarray]:
    """One input, of shape `size`."""
    return [draws.normal(*size)]


def _called(layer: Any, *inputs: Any, **options: Any) -> Any:
    return layer(inputs[0] if len(inputs) == 1 else list(inputs), **options)


class LayerCase(NamedTuple):
    """A layer with one output."""

    make: Callable[[Library, Shape], Any]
    sizes: Sizes
    torch: Callable[..., Array]
    """`(peer, *inputs, *weights)`, in PyTorch's own kernel where it has one."""
    jax: Callable[..., Array] | None = None
    """The same; by default Keras's layer inside `jax.jit`, which leaves none of Keras's Python.
    Equations that change the non-trainable weights give `(output, their new values)`."""
    inputs: Callable[[Shape, Draws], list[np.ndarray]] = normal_input
    call: Callable[..., Any] = _called
    """`(layer, *inputs, **options)`, for nnkit and Keras."""
    torch_layout: Callable[[list[np.ndarray]], list[np.ndarray]] = list
    """Rearranges each weight as PyTorch likes it, outside the timing."""
    draws: bool = False
    """Whether it draws random numbers in training, whose results then cannot be compared."""
    penalty: Callable[[Array], Array] | None = None
    """What it adds to the loss, from its output, for both peers."""
    speed: float = 1.0
    """Multiplies the learning rate, where training would otherwise be lost in rounding."""


class LossCase(NamedTuple):
    """A loss of predictions that come from `activation`."""

    make: Callable[[Library], Any]
    torch: Callable[[Peer, Array, Array], Array]
    """`(peer, y_true, y_pred)` gives the mean."""
    jax: Callable[[Peer, Array, Array], Array] | None = None
    """The same; by default Keras's loss inside `jax.jit`."""
    target: Callable[[Shape, Draws], np.ndarray] = lambda size, draws: draws.normal(*size)
    """For predictions of the given shape."""
    activation: str = "linear"
    sizes: Sizes = VECTORS


class OptimizerCase(NamedTuple):
    """The same update rule three times."""

    make: Callable[[Any], Any]
    """From `nnkit.optim`."""
    torch: Callable[[Any, list[Array]], Any]
    """From `torch.optim` and the weights."""
    jax: Callable[[Any], Any]
    """From `optax`."""
    fits_alike: bool = True
    """False if nnkit's `fit` also resamples rows or puts in averages, so cannot be compared."""
