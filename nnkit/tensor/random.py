"""Seeded random numbers.

A draw hashes each element's position with a key that it takes from a stream. The hash is written
in tensor ops, so eager and compiled code, on any device and any number of threads, agree.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import os
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np

from . import indexing, reductions, shapes
from .core import FLOAT, INT, Tensor, TensorLike, as_tensor
from .dispatch import composite, on_one_device
from .locks import fork_safe_lock
from .modes import modes, switched
from .mrg import MRG31k3p
from .pointwise import NUMBERS, cast, cos, log, promoted, sqrt, where

__all__ = [
    "MRG31k3p",
    "SeedGenerator",
    "bernoulli",
    "categorical",
    "dropout",
    "normal",
    "numpy_generator",
    "randint",
    "uniform",
]

_lock = fork_safe_lock()
_KEYS_A_BLOCK = 64  # they take hardly longer to make than one


def _keys(base: int, first: int, count: int) -> np.ndarray:
    """By SplitMix64."""
    bits = np.arange(first, first + count, dtype=np.uint64) * 0x9E3779B97F4A7C15 + base
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return (bits ^ (bits >> 31)).view(np.uint32).reshape(count, 2)


@functools.lru_cache(256)
def _block_of_keys(base: int, number: int) -> np.ndarray:
    keys = _keys(base, number * _KEYS_A_BLOCK, _KEYS_A_BLOCK)
    keys.flags.writeable = False
    return keys


class SeedGenerator:
    """A stream of its own: pass it as `seed=` for repeatable draws that differ by call."""

    _differs_by_rank = True  # in the steps of a distributed `fit`

    def __init__(self, seed: int | None = None) -> None:
        if modes.trace is not None:
            modes.trace.refuse("makes a SeedGenerator", "Make it outside.")
        self.reseed(int(numpy_generator().integers(2**63)) if seed is None else seed)

    def reseed(self, seed: int) -> None:
        """Start again from `seed`."""
        if operator.index(seed) < 0:
            raise ValueError(f"expected a seed of 0 or more, got {seed}")
        self.base = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
        self.draws = 0

    def take_keys(self, count: int) -> np.ndarray:
        """The keys of the next `count` draws, (count, 2) uint32."""
        with _lock:
            first, self.draws = self.draws, self.draws + (0 if modes.in_trial else count)
        base = self.base
        if modes.share is not None and self._differs_by_rank:
            base ^= modes.share.ranks.rank * 0xD1B54A32D192ED03 % 2**64
            modes.share.drew |= self is modes.stream
        block, at = divmod(first, _KEYS_A_BLOCK)
        if at + count > _KEYS_A_BLOCK:
            return _keys(base, first, count)
        return _block_of_keys(base, block)[at : at + count]


class _FixedSeed(SeedGenerator):
    _differs_by_rank = False


Seed: TypeAlias = int | SeedGenerator | None
global_stream = SeedGenerator(int.from_bytes(os.urandom(8)))
_seedings = itertools.count(1)
_last_seeding = 0


def seed(n: int) -> None:
    """Fix every later draw, initial weight and shuffle. numpy's own seed is left alone."""
    global _last_seeding
    global_stream.reseed(n)
    _last_seeding = next(_seedings)


class RunStream(SeedGenerator):
    """What one model draws from while it trains, so that a saved run can go on where it was.

    It starts from the global stream when it is first used, and again after each `seed`.
    """

    def __init__(self) -> None:
        super().__init__(0)
        self.started = False
        self._seeding = _last_seeding

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Only a `seed` that comes after loading or copying starts it again."""
        vars(self).update(state, _seeding=_last_seeding)

    def __getstate__(self) -> dict[str, Any]:
        started = self.started and self._seeding == _last_seeding
        return {"base": self.base, "draws": self.draws, "started": started}

    def in_use(self) -> AbstractContextManager[None]:
        """Context: this thread's unseeded draws come from here."""
        if not self.started or self._seeding != _last_seeding:
            self.reseed(int(numpy_generator().integers(2**63)))
            self.started, self._seeding = True, _last_seeding
        return switched("stream", self)


def _stream(seed: Seed) -> SeedGenerator:
    if seed is None:
        return modes.stream or global_stream
    if isinstance(seed, SeedGenerator):
        return seed
    with switched("trace", None):  # one draw from a fixed seed is the same at every step
        return _FixedSeed(seed)


def numpy_generator(seed: Seed = None) -> np.random.Generator:
    """A numpy generator seeded by one draw, for host-side work such as shuffling."""
    if modes.trace is not None and not isinstance(seed, int):
        modes.trace.refuse("makes weights or a numpy generator", "Build layers before the call.")
    return np.random.default_rng(_stream(seed).take_keys(1)[0])


def _scrambled(bits: Tensor) -> Tensor:
    """Wellons's lowbias32 permutation of 32-bit integers."""
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = (bits ^ (bits >> 15)) * 0x846CA68B
    return bits ^ (bits >> 16)


def _key(shape: Any, seed: Seed, device: str | None) -> Tensor:
    """That of a single draw."""
    if math.prod(shape) > 2**32:
        raise ValueError(f"one draw gives at most 2**32 numbers, got shape {shape}")
    if modes.trace is not None and (seed is None or isinstance(seed, SeedGenerator)):
        return modes.trace.draw_key(_stream(seed))
    return Tensor(_stream(seed).take_keys(1)[0], device=device)


@composite
def _hashed(key: Tensor, shape: Any, count: int) -> list[Tensor]:
    """`count` independent uint32 tensors."""
    first, second = key[0], key[1]
    places = cast(indexing.positions(shapes.broadcast_to(first, shape), None), np.uint32)
    mixed = _scrambled(places + first)
    return [_scrambled(mixed ^ (second + word * 0x3C6EF372)) for word in range(count)]


def _unit(shape: Any, count: int, dtype: Any, seed: Seed, device: str | None) -> list[Tensor]:
    """`count` independent tensors, uniform on [0, 1) at the dtype's full resolution."""
    dtype = np.dtype(dtype or FLOAT)
    if dtype.kind != "f":
        raise TypeError(f"expected a floating-point dtype, got {dtype}")
    shape = shapes.as_shape(shape)
    return draw_fractions(_key(shape, seed, device), shape, count, dtype)


def fractions(key: Tensor, shape: Any, count: int, dtype: np.dtype) -> list[Tensor]:
    """What `_unit` makes of its key."""
    bits = np.finfo(dtype).nmant + 1
    if bits <= 32:
        numbers = [cast(word >> (32 - bits), np.int32) for word in _hashed(key, shape, count)]
    else:
        words = [cast(word, INT) for word in _hashed(key, shape, 2 * count)]
        pairs = zip(words[::2], words[1::2], strict=True)
        numbers = [(high >> (64 - bits) << 32) | low for high, low in pairs]
    return [cast(number, dtype) * 2.0**-bits for number in numbers]


draw_fractions = fractions  # the compiler puts a faster one here


@on_one_device
def uniform(
    shape: Any,
    minval: TensorLike = 0.0,
    maxval: TensorLike = 1.0,
    dtype: Any = None,
    seed: Seed = None,
    device: str | None = None,
) -> Tensor:
    """Draws of `shape`, uniform from `minval` to `maxval`. An int `seed` always gives the same."""
    return _unit(shape, 1, dtype, seed, device)[0] * (maxval - minval) + minval


@on_one_device
def normal(
    shape: Any,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: Any = None,
    seed: Seed = None,
    device: str | None = None,
) -> Tensor:
    """Gaussian draws of `shape`, by the Box-Muller transform."""
    radius, angle = _unit(shape, 2, dtype, seed, device)
    return sqrt(-2 * log(1 - radius)) * cos(2 * math.pi * angle) * stddev + mean


def bernoulli(
    p: TensorLike,
    shape: Any = None,
    dtype: Any = None,
    seed: Seed = None,
    device: str | None = None,
) -> Tensor:
    """1 with probability `p` and else 0, as float32 in the shape of `p` unless told otherwise."""
    if isinstance(p, NUMBERS) and not 0 <= p <= 1:
        raise ValueError(f"bernoulli: expected p from 0 to 1, got {p}")
    (chance,) = promoted((p,), floating=True)
    chance = chance.to(device or chance.device)
    shape = chance.shape if shape is None else shape
    return cast(_unit(shape, 1, chance.dtype, seed, chance.device)[0] < chance, dtype or FLOAT)


def randint(
    shape: Any,
    minval: int,
    maxval: int,
    dtype: Any = "int32",
    seed: Seed = None,
    device: str | None = None,
) -> Tensor:
    """Integers of `shape`, uniform from `minval` up to but not including `maxval`."""
    if maxval <= minval:
        raise ValueError(f"randint: expected minval below maxval, got {minval} and {maxval}")
    limits = np.iinfo(dtype)
    if minval < limits.min or maxval - 1 > limits.max:
        raise ValueError(f"randint: {minval} to {maxval} does not fit {limits.dtype}")
    scaled = _unit(shape, 1, np.float64, seed, device)[0] * (maxval - minval)
    return cast(cast(scaled, INT) + minval, dtype)


def categorical(
    logits: TensorLike, num_samples: int | None = None, dtype: Any = "int32", seed: Seed = None
) -> Tensor:
    """Classes drawn from softmax(logits): (..., classes) to (..., num_samples), or to (...)."""
    (scores,) = promoted((logits,), floating=True)
    if num_samples is not None:
        shape = (*scores.shape[:-1], num_samples, scores.shape[-1])
        scores = shapes.broadcast_to(scores[..., None, :], shape)
    (unit,) = _unit(scores.shape, 1, scores.dtype, seed, scores.device)
    waits = -log(where(unit == 0, np.finfo(scores.dtype).epsneg / 2, unit))
    return cast(reductions.argmax(scores - log(waits), axis=-1), dtype)


def dropout(inputs: TensorLike, rate: float, noise_shape: Any = None, seed: Seed = None) -> Tensor:
    """Zero each element with probability `rate`, and scale the others by 1 / (1 - rate).

    `noise_shape` shares draws along its axes of size 1; None in it stands for the input's size.
    """
    return draw_dropout(as_tensor(inputs), rate, noise_shape, seed)


def dropped(x: Tensor, rate: float, noise_shape: Any, seed: Seed) -> Tensor:
    """`dropout`, op by op."""
    if not 0 <= rate < 1:
        raise ValueError(f"dropout: expected a rate from 0 to below 1, got {rate}")
    shape = x.shape
    if noise_shape is not None:
        given = list(enumerate(noise_shape, -len(noise_shape)))
        if len(given) > x.ndim or any(n not in (None, 1, x.shape[axis]) for axis, n in given):
            raise ValueError(f"dropout: noise_shape {noise_shape} does not fit shape {x.shape}")
        shape = tuple(x.shape[axis] if n is None else n for axis, n in given)
    kept = _hashed(_key(shape, seed, x.device), shape, 1)[0] >= int(rate * 2**32)
    return where(kept, x * (1 / (1 - rate)), 0)


draw_dropout = dropped  # the compiler puts a fused one here
