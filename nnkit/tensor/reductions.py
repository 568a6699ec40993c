"""Sums, extremes, statistics, running totals, and the softmax family."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from . import pointwise, shapes
from .core import BOOL, INT, Axes, Tensor, TensorLike, as_tensor
from .dispatch import apply, composite, sized_composite
from .op import Kind, Op, Shape, checked_axes, checked_axis, each, replaced, same_shape
from .pointwise import as_floats, cast, exp, log, stop_gradient, where


def _reduced_shape(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def _extreme_gradient(g: Tensor, y: Tensor, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    ties = cast((x == y) | (x != x), x.dtype)
    return ties * (g / apply(SUM, ties, axes=axes))


def _reduction(name: str, compute: Any, rule: Any, combine: Op, reads: str) -> Op:
    """Reductions keep the reduced axes, with size 1."""
    fields: dict[str, Any] = {"dear": True, "combine": combine, "has_plain_rule": True}
    return Op(name, Kind.REDUCTION, compute, _reduced_shape, each(rule), reads, **fields)


def _extreme(name: str, combine: Op) -> Op:
    def compute(xp: Any, x: Any, axes: tuple[int, ...]) -> Any:
        return getattr(x, name)(axes, keepdims=True)

    return _reduction(name, compute, _extreme_gradient, combine, "both")


SUM: Op = _reduction(
    "sum",
    lambda xp, x, axes: x.sum(axes, x.dtype, keepdims=True),
    lambda g, y, x, axes: apply(shapes.BROADCAST_TO, g, shape=x.shape),
    pointwise.ADD,
    "nothing",
)
MAX = _extreme("max", pointwise.MAXIMUM)
MIN = _extreme("min", pointwise.MINIMUM)
ARGMAX = Op(
    "argmax",
    Kind.STRUCTURAL,
    lambda xp, x, axis: x.argmax(axis, keepdims=True).astype(INT, copy=False),
    lambda shape, axis: replaced(shape, axis, 1),
    None,
    dtype=lambda source, axis: INT,
)
CUMSUM = Op(
    "cumsum",
    Kind.STRUCTURAL,
    lambda xp, x, axis: x.cumsum(axis, x.dtype),
    same_shape,
    each(lambda g, y, x, axis: shapes.flip(cumsum(shapes.flip(g, axis), axis), axis)),
    reads="nothing",
    dear=True,
)


def _reduce(op: Op, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    axes = checked_axes(axis, len(x.data.shape))
    if not axes:
        return x
    result = apply(op, x, axes=axes)
    return result if keepdims else apply(shapes.SQUEEZE, result, axes=axes)


def countable(x: TensorLike) -> Tensor:
    x = as_tensor(x)
    return x if x.data.dtype.kind == "f" or x.dtype.itemsize == 8 else cast(x, INT)


def sum(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, by default all. Booleans and small integers are summed as int64."""
    return _reduce(SUM, countable(x), axis, keepdims)


def max(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest value over `axis`. Ties share the gradient equally."""
    return _reduce(MAX, as_tensor(x), axis, keepdims)


def min(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest value over `axis`. Ties share the gradient equally."""
    return _reduce(MIN, as_tensor(x), axis, keepdims)


@composite
def any(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element over `axis` is nonzero."""
    return sum(cast(x, BOOL), axis, keepdims) > 0


def all(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether every element over `axis` is nonzero."""
    return sum(~cast(x, BOOL), axis, keepdims) == 0


@sized_composite
def mean(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The arithmetic mean over `axis`."""
    x = as_floats(x)
    shape = x.data.shape
    count = math.prod(map(shape.__getitem__, checked_axes(axis, len(shape))))
    if x.data.dtype.itemsize == 2:  # in float16, the sum and the count overflow at 65,504
        return cast(mean(cast(x, np.float32), axis, keepdims), x.dtype)
    return _reduce(SUM, x, axis, keepdims) / count


@sized_composite
def var(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The variance mean((x - mean(x))²) over `axis`."""
    x = as_floats(x)
    return mean(pointwise.square(x - mean(x, axis, keepdims=True)), axis, keepdims)


def std(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The standard deviation √var(x) over `axis`. Where it is 0, so is its gradient."""
    return _root(var(x, axis, keepdims), 2)


def _root(x: Tensor, degree: float) -> Tensor:
    """A root whose gradient at 0 is 0; the true one is infinite, and would turn into NaN."""
    return where(x == 0, 0, where(x == 0, 1, x) ** (1 / degree))


def norm(x: TensorLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The vector norm (Σ|x|ᵖ)^(1/p) over `axis`; by default p = 2. Its gradient at 0 is 0."""
    x = as_floats(x)
    if ord is not None and len(checked_axes(axis, x.ndim)) != 1:
        raise ValueError("norm: ord needs a single axis; matrix norms are not supported")
    if ord is None or ord == 2:
        return _root(sum(pointwise.square(x), axis, keepdims), 2)
    if not ord > 0:
        raise ValueError(f"norm: expected a positive ord, got {ord}")
    if ord == math.inf:
        return max(abs(x), axis, keepdims)
    return _root(sum(_root(abs(x), 1 / ord), axis, keepdims), ord)


@composite
def argmax(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int64 index of the first largest value along `axis`, or in the flattened tensor."""
    x = as_tensor(x)
    if axis is None:
        return shapes.reshape(argmax(shapes.ravel(x), 0), (1,) * x.ndim * keepdims)
    result = apply(ARGMAX, x, axis=checked_axis(axis, x.ndim))
    return result if keepdims else shapes.squeeze(result, axis)


def argmin(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int64 index of the first smallest value along `axis`, or in the flattened tensor."""
    return argmax(_order_reversed(as_tensor(x)), axis, keepdims)


def _order_reversed(x: Tensor) -> Tensor:
    return -x if x.dtype.kind == "f" else ~x  # negating an integer can overflow


def cumsum(x: TensorLike, axis: int | None = None) -> Tensor:
    """Running totals along `axis`, or over the flattened tensor."""
    x = countable(shapes.ravel(x) if axis is None else x)
    return apply(CUMSUM, x, axis=checked_axis(axis or 0, x.ndim))


def cumprod(x: TensorLike, axis: int | None = None) -> Tensor:
    """Running products along `axis`, or over the flattened tensor. Gradients are right at zeros."""
    x = countable(shapes.ravel(x) if axis is None else x)
    axis = checked_axis(axis or 0, x.ndim)
    length, reach = x.shape[axis], 1
    while reach < length:
        done, rest = shapes.split(x, [reach], axis)
        x = shapes.concatenate([done, rest * shapes.sliced(x, axis, 0, length - reach)], axis)
        reach *= 2
    return x


def prod(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The product over `axis`. Gradients are right at zeros."""
    x = countable(x)
    axes = checked_axes(axis, x.ndim)
    for one in axes:
        if x.shape[one] == 0:
            x = sum(x, one, keepdims=True) + 1
        while (half := x.shape[one] // 2) > 0:
            left, right, odd = shapes.split(x, [half, 2 * half], one)
            x = shapes.concatenate([left * right, odd], one) if odd.shape[one] else left * right
    return x if keepdims else shapes.squeeze(x, axes)


def _peak(x: Tensor, axis: Axes) -> Tensor:
    """What to subtract so that exp cannot overflow."""
    if 0 in x.shape:
        return sum(stop_gradient(x), axis, keepdims=True)
    return max(stop_gradient(x), axis, keepdims=True)


def softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """exp(x) / Σ exp(x) over `axis`, without overflow. A cross-entropy of it works from `x`."""
    x = as_floats(x)
    result = _softmax(x, axis)
    if axis == -1 or axis == x.ndim - 1:
        result.squashed = "softmax", x
    return result


@composite
def _softmax(x: Tensor, axis: Axes) -> Tensor:
    powers = exp(x - _peak(x, axis))
    return powers / sum(powers, axis, keepdims=True)


@composite
def log_softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """x - log Σ exp(x) over `axis`, without overflow."""
    x = as_floats(x)
    shifted = x - _peak(x, axis)
    return shifted - log(sum(exp(shifted), axis, keepdims=True))


@composite
def logsumexp(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """log Σ exp(x) over `axis`, without overflow. All -inf gives -inf, with zero gradients."""
    x = as_floats(x)
    peak = _peak(x, axis)
    infinite = pointwise.isinf(peak)
    shifted = where(infinite, 0, x - where(infinite, 0, peak))
    result = peak + log(sum(exp(shifted), axis, keepdims=True))
    return result if keepdims else shapes.squeeze(result, checked_axes(axis, x.ndim))
