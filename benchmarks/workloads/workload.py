"""What every workload has: its targets, its arrays, and a method for each contender."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..contenders import Task, as_arrays
from ..rows import Row, Shape


class Problem(NamedTuple):
    """Batch-major arrays, the same in every process. Weights have nnkit's order and shapes."""

    inputs: list[np.ndarray]
    weights: list[np.ndarray]
    target: Any
    """The output's cotangent, the labels of a fit, or the gradient that an optimizer applies."""

    def changes(self, trained: Any) -> list[np.ndarray]:
        """How far training moved each weight. The weights themselves would agree without it."""
        return [new - old for old, new in zip(self.weights, as_arrays(trained), strict=True)]


class Draws:
    """Seeded arrays."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)

    def normal(self, *shape: int) -> np.ndarray:
        """Standard normal float32."""
        return self._rng.standard_normal(shape, np.float32)

    def integers(self, end: int, *shape: int) -> np.ndarray:
        """From 0 to below `end`."""
        return self._rng.integers(end, size=shape, dtype=np.int32)

    def weights(self, shapes: Iterable[Shape]) -> list[np.ndarray]:
        """Small, to keep recurrences from chaos, which would blow rounding errors up."""
        return [
            self.normal(*shape) * (0.5 / math.sqrt(math.prod(shape[:-1])))
            if is_kernel(shape)
            else self.normal(*shape) * 0.1
            for shape in shapes
        ]


def is_kernel(shape: Shape) -> bool:
    """Whether a weight of this shape is an operand of a matrix product."""
    return len(shape) >= 2 and shape[0] > 2  # the GRU's bias has two rows


def kernel_sizes(shapes: Iterable[Shape]) -> list[int]:
    """The multiplications that each kernel costs a row."""
    return [math.prod(shape) for shape in shapes if is_kernel(shape)]


def training_gigaflop(multiplications: float) -> float:
    """Each comes with an addition, once forward and twice backward."""
    return 6 * multiplications / 1e9


class Workload:
    """A contender's method sets a row up, or gives None if that contender cannot run it."""

    targets: Mapping[Shape, float] = {}
    """The least acceptable ratio of the fastest peer's time to ours, by size."""
    steps_a_call = 1
    tolerance = 1e-4
    """The largest acceptable error of a result, relative to its norm."""

    def steps(self, row: Row) -> int:
        """The time of a call is divided by this."""
        return self.steps_a_call

    def allowed_error(self, row: Row) -> float:
        """The `tolerance`, unless that differs by row."""
        return self.tolerance

    def problem(self, size: Shape) -> Problem:
        """The arrays that all contenders start from."""
        raise NotImplementedError

    def gigaflop(self, size: Shape) -> float:
        """The floating-point operations in one step's matrix products, in billions."""
        return 0

    def nnkit(self, row: Row, problem: Problem) -> Task:
        """Through public names only."""
        raise NotImplementedError

    def jax(self, row: Row, problem: Problem) -> Task | None:
        """With one `jit` around a whole step."""
        return None

    def keras(self, row: Row, problem: Problem) -> Task | None:
        """On JAX, where Keras has the layer."""
        return None

    def torch_builtin(self, row: Row, problem: Problem) -> Task | None:
        """Where PyTorch has a kernel for the work."""
        return None

    def torch(self, row: Row, problem: Problem, compiled: bool) -> Task | None:
        """In plain ops, with or without `torch.compile`."""
        return None
