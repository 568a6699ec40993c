"""Dropout and noise. All of these act in training only, and are the identity otherwise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from .. import tensor as ops
from ..compiler import jit
from ..tensor import random
from ..tensor.core import Tensor
from .activations import SELU_ALPHA, SELU_SCALE
from .arguments import checked_number, checked_rate, is_channels_first
from .checks import require_shape, require_tensor
from .layer import Layer
from .masking import stepwise, zero_padding, zeroes_padding


def own_stream(seed: int | None) -> random.SeedGenerator | None:
    """For a layer's `seed`: draws that differ from call to call, but not from run to run."""
    return None if seed is None else random.SeedGenerator(seed)


class _Random(Layer):
    supports_masking = True
    rate: float

    def __init__(self, seed: int | None, **options: Any) -> None:
        super().__init__(**options)
        self.seed = seed
        self._stream = own_stream(seed)

    @zeroes_padding
    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        x = ops.cast(require_tensor(inputs), self.dtype) if training else require_tensor(inputs)
        return self._disturbed(x) if training and self._has_effect() else zero_padding(x)

    def _has_effect(self) -> bool:
        return bool(self.rate)

    def _disturbed(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class Dropout(_Random):
    """In training, zeroes each element with probability `rate` and scales up the others.

    The factor is 1 / (1 - rate); outside training the layer is the identity. `noise_shape` shares
    draws along its axes of size 1, so (None, 1, None) drops the same features at every step.
    """

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(seed, **options)
        self.rate = checked_rate(self, "rate", rate)
        self.noise_shape = noise_shape

    def _disturbed(self, x: Tensor) -> Tensor:
        return stepwise(random.dropout, x, self.rate, self.noise_shape, self._stream)


class _SpatialDropout(Dropout):
    rank: ClassVar[int]

    def __init__(
        self, rate: float, data_format: str | None = None, seed: int | None = None, **options: Any
    ) -> None:
        shared = (1,) * self.rank
        first = is_channels_first(self, data_format)
        super().__init__(
            rate, (None, None, *shared) if first else (None, *shared, None), seed, **options
        )

    @zeroes_padding
    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return super().call(require_shape(inputs, (None,) * (self.rank + 2)), training)


class SpatialDropout1D(_SpatialDropout):
    """`Dropout` of whole channels of (batch, time, channels)."""

    rank = 1

    def __init__(self, rate: float, seed: int | None = None, **options: Any) -> None:
        super().__init__(rate, seed=seed, **options)


class SpatialDropout2D(_SpatialDropout):
    """`Dropout` of whole channels of (batch, height, width, channels)."""

    rank = 2


class SpatialDropout3D(_SpatialDropout):
    """`Dropout` of whole channels of (batch, depth, height, width, channels)."""

    rank = 3


@jit
def _alpha_dropped(x: Tensor, rate: float, noise_shape: Any, stream: random.Seed) -> Tensor:
    floor = -SELU_SCALE * SELU_ALPHA
    kept = 1 - rate
    above_floor = random.dropout(x - floor, rate, noise_shape, stream) * kept
    return (above_floor + floor * kept) / math.sqrt(kept * (1 + rate * floor**2))


class AlphaDropout(Dropout):
    """Dropout for `selu` networks, which keeps mean 0 and variance 1.

    Each element is set to selu(-∞) with probability `rate`, and all are then scaled and shifted.
    """

    def _disturbed(self, x: Tensor) -> Tensor:
        return stepwise(_alpha_dropped, x, self.rate, self.noise_shape, self._stream)


@jit
def _with_noise(x: Tensor, stddev: float, relative: bool, stream: random.Seed) -> Tensor:
    noise = random.normal(x.shape, 0.0, stddev, x.dtype, stream, x.device)
    return x + (x * noise if relative else noise)


class GaussianNoise(_Random):
    """In training, adds Gaussian noise of mean 0 and deviation `stddev`."""

    def __init__(self, stddev: float, seed: int | None = None, **options: Any) -> None:
        super().__init__(seed, **options)
        self.stddev = checked_number(self, "stddev", stddev, 0)

    def _has_effect(self) -> bool:
        return bool(self.stddev)

    def _disturbed(self, x: Tensor) -> Tensor:
        return stepwise(_with_noise, x, self.stddev, False, self._stream)


class GaussianDropout(_Random):
    """In training, multiplies by Gaussian noise of mean 1 and variance rate / (1 - rate)."""

    def __init__(self, rate: float, seed: int | None = None, **options: Any) -> None:
        super().__init__(seed, **options)
        self.rate = checked_rate(self, "rate", rate)

    def _disturbed(self, x: Tensor) -> Tensor:
        stddev = math.sqrt(self.rate / (1 - self.rate))
        return stepwise(_with_noise, x, stddev, True, self._stream)
