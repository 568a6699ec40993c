"""Convolutions, pooling and resizing.

PyTorch's inputs and kernels have their channels last in memory. It has that format for two and
three axes only, so a sequence is an image of height 1. JAX's own 3D, transposed and depthwise
convolutions and its windowed maximum are slow on a CPU, so it gets the usual rewrites of those.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...contenders.namespace import Array
from ...rows import Shape
from ..workload import Draws
from .cases import IMAGES, SEQUENCES, VOLUMES, LayerCase, Peer, Sizes

_SIZES = {1: SEQUENCES, 2: IMAGES, 3: VOLUMES}
_COARSE: dict[int, Sizes] = {  # for layers that enlarge
    1: SEQUENCES,
    2: ((12, 10, 10, 12), (24, 26, 26, 48)),
    3: ((4, 5, 5, 5, 6), (6, 11, 11, 11, 24)),
}


def _channels_first(x: Array) -> Array:
    return (x.unsqueeze(1) if x.ndim == 3 else x).movedim(-1, 1)


def _channels_last(y: Array, rank: int) -> Array:
    return y.movedim(1, -1).squeeze(1) if rank == 1 else y.movedim(1, -1)


def _kernel(w: np.ndarray) -> np.ndarray:
    """(*sizes, a, b) as (b, a, *sizes), with `a` last in memory."""
    w = w[None] if w.ndim == 3 else w
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(w, -1, 0)), -1, 1)


def _kernel_first(weights: list[np.ndarray]) -> list[np.ndarray]:
    return [_kernel(weights[0]), *weights[1:]]


def _depthwise_first(weights: list[np.ndarray]) -> list[np.ndarray]:
    depthwise, *pointwise, bias = weights
    return [*map(_kernel, [depthwise.swapaxes(-1, -2), *pointwise]), bias]


def _each_axis(rank: int, size: int, height: int = 1) -> tuple[int, ...]:
    return (height, size) if rank == 1 else (size,) * rank


def _function(peer: Peer, name: str, rank: int) -> Any:
    return getattr(peer.nn, f"{name}{max(rank, 2)}d")


def _with_margin(peer: Peer, x: Array) -> Array:
    return peer.ops.pad(x, [(0, 0), *[(1, 1)] * (x.ndim - 2), (0, 0)])


def _valid_in_jax(x: Array, w: Array) -> Array:
    from jax import lax

    if x.ndim < 5:
        axes = "HW"[: x.ndim - 2]
        layouts = f"N{axes}C", f"{axes}IO", f"N{axes}C"
        return lax.conv_general_dilated(x, w, [1] * len(axes), "VALID", dimension_numbers=layouts)
    depth = x.shape[1] - len(w) + 1
    planes = [x[:, at : at + depth].reshape(-1, *x.shape[2:]) for at in range(len(w))]
    y: Array = sum(map(_valid_in_jax, planes, w))
    return y.reshape(len(x), depth, *y.shape[1:])


def _plain_in_jax(peer: Peer, x: Array, w: Array, b: Array) -> Array:
    return peer.nn.relu(_valid_in_jax(_with_margin(peer, x), w) + b)


def _transposed_in_jax(peer: Peer, x: Array, w: Array, b: Array) -> Array:
    """For size 4 and stride 2: a convolution of size 2 for each parity of the output's place."""
    rank, (filters, channels) = x.ndim - 2, w.shape[-2:]
    taps, parities = range(0, 2 * rank, 2), range(1, 2 * rank, 2)
    w = peer.ops.flip(w.reshape(*[2, 2] * rank, filters, channels), tuple(taps))
    w = w.transpose(*taps, 2 * rank + 1, *parities, 2 * rank).reshape(*[2] * rank, channels, -1)
    y = _valid_in_jax(_with_margin(peer, x), w)
    y = y.reshape(*y.shape[:-1], *[2] * rank, filters)
    y = y.transpose(0, *[axis + n for axis in range(1, rank + 1) for n in (0, rank)], -1)
    y = y.reshape(len(x), *[2 * n + 2 for n in x.shape[1:-1]], filters)
    return peer.nn.relu(y[(slice(None), *[slice(1, -1)] * rank)] + b)


def _depthwise_in_jax(peer: Peer, x: Array, w: Array, *mixing_and_bias: Array) -> Array:
    (*mixing, b), padded, lengths = mixing_and_bias, _with_margin(peer, x), x.shape[1:-1]
    y = sum(
        padded[(slice(None), *map(slice, tap, np.add(tap, lengths)))] * w[tap][:, 0]
        for tap in itertools.product(range(3), repeat=len(lengths))
    )
    return peer.nn.relu((y @ mixing[0].squeeze() if mixing else y) + b)


def _case(
    name: str,
    sizes: Sizes,
    arguments: Callable[[int], dict[str, Any]],
    *peers: Any,
    **options: Any,
) -> dict[str, LayerCase]:
    """`arguments` takes the number of channels."""

    def make(lib: Any, size: Shape) -> Any:
        return getattr(lib.layers, name)(**arguments(size[-1]))

    return {name: LayerCase(make, sizes, *peers, **options)}


def _convolutions(rank: int) -> dict[str, LayerCase]:
    same, two = _each_axis(rank, 1, 0), _each_axis(rank, 2)
    options = {"kernel_size": 3, "padding": "same", "activation": "relu"}
    doubling = options | {"kernel_size": 4, "strides": 2}

    def plain(peer: Peer, x: Array, w: Array, b: Array) -> Array:
        y = _function(peer, "conv", rank)(_channels_first(x), w, b, padding=same)
        return _channels_last(y.relu_(), rank)

    def transposed(peer: Peer, x: Array, w: Array, b: Array) -> Array:
        y = _function(peer, "conv_transpose", rank)(_channels_first(x), w, b, two, same)
        return _channels_last(y.relu_(), rank)

    def depthwise(peer: Peer, x: Array, w: Array, b: Array) -> Array:
        y = peer.nn.conv2d(_channels_first(x), w, b, padding=same, groups=len(w))
        return _channels_last(y.relu_(), rank)

    def separable(peer: Peer, x: Array, w: Array, mixing: Array, b: Array) -> Array:
        y = peer.nn.conv2d(_channels_first(x), w, padding=same, groups=len(w))
        return _channels_last(peer.nn.conv2d(y, mixing, b).relu_(), rank)

    def as_wide(channels: int) -> dict[str, Any]:
        return options | {"filters": channels}

    def half_as_wide(channels: int) -> dict[str, Any]:
        return doubling | {"filters": channels // 2}

    sizes, name = _SIZES[rank], f"Conv{rank}D"
    case = functools.partial(_case, torch_layout=_kernel_first)
    cases = case(name, sizes, as_wide, plain, _plain_in_jax if rank == 3 else None)
    cases |= case(f"{name}Transpose", _COARSE[rank], half_as_wide, transposed, _transposed_in_jax)
    if rank < 3:
        case = functools.partial(_case, jax=_depthwise_in_jax, torch_layout=_depthwise_first)
        cases |= case(f"Depthwise{name}", sizes, lambda _: options, depthwise)
        cases |= case(f"Separable{name}", sizes, as_wide, separable)
    return cases


def _rectified(size: Shape, draws: Draws) -> list[np.ndarray]:
    """With a mean of 0, a global average would train by less than the rounding of its gain."""
    return [np.maximum(draws.normal(*size), 0)]


def _poolings(rank: int, kind: str, pool: str, reduction: str) -> dict[str, LayerCase]:
    two, axes = _each_axis(rank, 2), tuple(range(1, rank + 1))

    def local(peer: Peer, x: Array) -> Array:
        return _channels_last(_function(peer, pool, rank)(_channels_first(x), two), rank)

    def reshaped(peer: Peer, x: Array) -> Array:
        pairs = x.reshape(len(x), *[m for n in x.shape[1:-1] for m in (n // 2, 2)], x.shape[-1])
        return getattr(peer.ops, reduction)(pairs, tuple(2 * axis for axis in axes))

    def whole(peer: Peer, x: Array) -> Array:
        return getattr(x, reduction)(axes)

    sizes, name = _SIZES[rank], f"{kind}Pooling{rank}D"
    cases = _case(name, sizes, lambda _: {"pool_size": 2}, local, reshaped)
    return cases | _case(f"Global{name}", sizes, lambda _: {}, whole, inputs=_rectified)


def _resizings(rank: int) -> dict[str, LayerCase]:
    two, margins = _each_axis(rank, 2), (0, 0, *[2, 2] * rank)
    inside = (slice(None), *[slice(2, -2)] * rank)

    def doubled(peer: Peer, x: Array) -> Array:
        return _channels_last(peer.nn.interpolate(_channels_first(x), scale_factor=two), rank)

    def padded(peer: Peer, x: Array) -> Array:
        return peer.nn.pad(x, margins)

    sizes = _SIZES[rank]
    return (
        _case(f"UpSampling{rank}D", _COARSE[rank], lambda _: {"size": 2}, doubled)
        | _case(f"ZeroPadding{rank}D", sizes, lambda _: {"padding": 2}, padded)
        | _case(f"Cropping{rank}D", sizes, lambda _: {"cropping": 2}, lambda _, x: x[inside])
    )


CASES: dict[str, LayerCase] = {
    name: case
    for rank in _SIZES
    for cases in (
        _convolutions(rank),
        _poolings(rank, "Max", "max_pool", "amax"),
        _poolings(rank, "Average", "avg_pool", "mean"),
        _resizings(rank),
    )
    for name, case in cases.items()
}
