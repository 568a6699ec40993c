"""Random draws outside any trace use generated code too: op by op, the hash is 25 passes."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..tensor import random
from ..tensor.core import Tensor, wrap
from ..tensor.modes import modes, switched
from .api import jit
from .graph import Graph, Loop, Node, dim
from .plans import compiled

if TYPE_CHECKING:
    from .cpu.executable import Executable

_fused_dropout = jit(random.dropped)


@functools.cache
def _code(count: int, dtype: np.dtype, device: str) -> tuple[Executable, Node]:
    """For vectors, which serve all shapes."""
    graph, size = Graph(), dim(0)
    key = graph.input("key", (2,), np.dtype("uint32"))
    with switched("trace", None):  # a step's draws with a fixed seed come here too
        vectors = tuple(x.data for x in random.fractions(graph.tensor(key), (size,), count, dtype))
        loop = Loop((), (), (key,), (), vectors, (), timed=False)
        return compiled(graph, loop, size, device=device), key


def _fractions(key: Tensor, shape: tuple[int, ...], count: int, dtype: np.dtype) -> list[Tensor]:
    compiles = modes.compiling and key.trace is None and dtype.char in "fd"
    if not compiles or min(shape, default=1) < 1:
        return random.fractions(key, shape, count, dtype)
    code, node = _code(count, dtype, key.device)
    vectors, _ = code.run({node: key.data}, (math.prod(shape),), 1)
    return [wrap(x.reshape(shape)) for x in vectors]


def _dropout(x: Tensor, rate: float, noise_shape: Any, seed: random.Seed) -> Tensor:
    compiles = x.data.dtype.char in "fd" and not isinstance(rate, Tensor)
    return (_fused_dropout if compiles else random.dropped)(x, rate, noise_shape, seed)


def install() -> None:
    random.draw_fractions = _fractions
    random.draw_dropout = _dropout
