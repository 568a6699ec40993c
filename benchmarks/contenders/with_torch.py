"""PyTorch three ways: its built-in layers, a loop over an eager step, and over a compiled step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from . import other_gru_order
from .namespace import NORM_EPSILON, Array, Namespace, State

device = "cpu"
"""Where tensors are made. PyTorch's own default device would slow every call of an op."""


def _loop(
    xp: Namespace, step: Any, state: State, xs: Any, *constants: Array, shown: int = 1
) -> list[Array]:
    outputs = []
    for x in zip(*map(torch.unbind, xs), strict=True) if isinstance(xs, tuple) else xs.unbind():
        state = step(xp, state, x, *constants)
        outputs.append(state[:shown])
    return [torch.stack(steps) for steps in zip(*outputs, strict=True)]


@functools.cache
def compiled(function: Any) -> Any:
    """`torch.compile`, for fixed sizes."""
    return torch.compile(function, dynamic=False, fullgraph=True)


def _compiled_loop(xp: Namespace, step: Any, state: State, *rest: Any, shown: int = 1) -> Any:
    # First states that need no gradient would have the step compiled a second time.
    state = tuple(part.requires_grad_() for part in state)
    return _loop(xp, compiled(step), state, *rest, shown=shown)


def _conv(x: Array, w: Array, b: Array) -> Array:
    """The permutations of `x` copy nothing: they give PyTorch its channels-last format."""
    kernel = w.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return functional.conv2d(x.permute(0, 3, 1, 2), kernel, b).permute(0, 2, 3, 1)


EAGER = Namespace(
    sigmoid=torch.sigmoid,
    tanh=torch.tanh,
    relu=torch.relu,
    exp=torch.exp,
    floor=torch.floor,
    softmax=lambda x: torch.softmax(x, -1),
    normalise=lambda x: functional.layer_norm(x, x.shape[-1:], eps=NORM_EPSILON),
    split=lambda x, count: x.chunk(count, -1),
    concatenate=lambda parts, axis=-1: torch.cat(parts, axis),
    stack=torch.stack,
    zeros=lambda shape: torch.zeros(shape, device=device),
    arange=lambda count: torch.arange(count, device=device),
    einsum=torch.einsum,
    addmm=torch.addmm,
    conv=_conv,
    pool=lambda x: functional.max_pool2d(x.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1),
    scan=_loop,
)
COMPILED_STEPS = EAGER._replace(scan=_compiled_loop)


class BuiltIn:
    """A recurrent module of `torch.nn`, holding weights that were given in nnkit's layout."""

    def __init__(self, name: str, w: np.ndarray, u: np.ndarray, b: np.ndarray) -> None:
        self.is_gru = name == "GRU"
        self.module = getattr(torch.nn, name)(len(w), len(u)).to(device)
        biases = list(b) if self.is_gru else [b, np.zeros_like(b)]
        self.weights = list(self.module.parameters())
        for parameter, array in zip(self.weights, [w, u, *biases], strict=True):
            parameter.data.copy_(torch.from_numpy(self._other_gate_order(array).T))
        if not self.is_gru:  # nnkit's other cells have a single bias
            self.weights.pop().requires_grad_(False)

    def _other_gate_order(self, array: np.ndarray) -> np.ndarray:
        return other_gru_order(array) if self.is_gru else array

    def in_our_layout(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """Arrays shaped like `weights`, as nnkit would hold them."""
        w, u, *biases = (self._other_gate_order(array.T) for array in arrays)
        return [w, u, np.stack(biases) if self.is_gru else biases[0]]


def leaves(arrays: list[np.ndarray]) -> list[Array]:
    """Copies that take gradients."""
    return [torch.tensor(array, requires_grad=True, device=device) for array in arrays]


def both_passes(forward: Any, wanted: list[Array], cotangent: np.ndarray) -> Callable[[], Any]:
    """A function that gives `forward()` and the gradients of `wanted`."""
    given = torch.from_numpy(cotangent).to(device)

    def run() -> list[Array]:
        y = forward()
        return [y, *torch.autograd.grad(y, wanted, given)]

    return run
