"""Layers that make one tensor of a list of them, and their functions.

A step of the result is real where it is real in every input that has a mask, as for `a + b`.
"""

from __future__ import annotations

import functools
import string
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .. import tensor as ops
from ..compiler import jit
from ..tensor.core import Tensor
from ..tensor.nest import outline
from ..tensor.op import broadcast_shapes, checked_axis
from .arguments import checked_integers
from .checks import refuse_mask, widened
from .layer import Layer
from .masking import joint_mask, masks_of, with_mask, zero_padding, zeroed
from .norms import unit_length


def _checked_inputs(inputs: Any, count: int | None = None) -> Sequence[Tensor]:
    listed = isinstance(inputs, (list, tuple)) and len(inputs) == (count or len(inputs) or 1)
    if not listed or not all([isinstance(x, Tensor) and x.shape for x in inputs]):
        raise TypeError(
            f"expected a list of {count or 'one or more'} tensors of shape (batch, ...), "
            f"got {outline(inputs)}"
        )
    return inputs


def _aligned(inputs: list[Tensor]) -> list[Tensor]:
    ranks = {x.ndim for x in inputs}
    if len(ranks) == 1:
        return inputs
    rank = max(ranks)
    for x in inputs:
        if x.ndim < rank:
            refuse_mask(x, f"it has no axis of time in common with an input of rank {rank}")
    return [ops.expand_dims(x, range(1, 1 + rank - x.ndim)) for x in inputs]


@jit
def _merged(combine: Any, inputs: list[Tensor], mask: Tensor | None, averaged: bool) -> Tensor:
    total = functools.reduce(combine, [zeroed(x, mask) for x in inputs])
    return total / len(inputs) if averaged else total


class _Elementwise(Layer):
    """Sizes of 1 broadcast, and an input of lower rank gains axes just after the batch."""

    supports_masking = True
    _combine: ClassVar[Callable[[Tensor, Tensor], Tensor]]
    _input_count: ClassVar[int | None] = None
    _averaged: ClassVar[bool] = False

    def call(self, inputs: Sequence[Tensor], mask: Any = None) -> Tensor:
        convert, combine = ops.cast if self._averaged else widened, type(self)._combine
        given = _checked_inputs(inputs, self._input_count)
        given = _aligned([convert(x, self.dtype) for x in given])
        if masks := [x.mask for x in given if x.mask is not None]:
            real, steps = joint_mask(masks), broadcast_shapes(*[x.shape for x in given])[:2]
            real = real if real is None or real.shape == steps else ops.broadcast_to(real, steps)
            bare = [with_mask(x, None) for x in given]
            return with_mask(_merged(combine, bare, real, self._averaged), real)
        if combine in (ops.add, ops.subtract, ops.multiply) and not self._averaged:
            return functools.reduce(combine, given)  # their gradients have nothing to fuse
        return _merged(combine, given, None, self._averaged)


class Add(_Elementwise):
    """The sum of a list of tensors."""

    _combine = ops.add


class Subtract(_Elementwise):
    """a - b, of the list [a, b]."""

    _input_count = 2
    _combine = ops.subtract


class Multiply(_Elementwise):
    """The product of a list of tensors, element by element."""

    _combine = ops.multiply


class Average(_Elementwise):
    """The mean of a list of tensors."""

    _combine = ops.add
    _averaged = True


class Maximum(_Elementwise):
    """The largest of a list of tensors, element by element."""

    _combine = ops.maximum


class Minimum(_Elementwise):
    """The smallest of a list of tensors, element by element."""

    _combine = ops.minimum


class Concatenate(Layer):
    """Joins a list of tensors along `axis`. Along time, their masks are joined too."""

    supports_masking = True

    def __init__(self, axis: int = -1, **options: Any) -> None:
        super().__init__(**options)
        (self.axis,) = checked_integers(self, "axis", [axis])

    def call(self, inputs: Sequence[Tensor], mask: Any = None) -> Tensor:
        return zero_padding(ops.concatenate(_checked_inputs(inputs), self.axis))


@jit
def _contracted(
    pair: list[Tensor], masks: list[Tensor | None], axes: tuple[int, int], normalize: bool
) -> Tensor:
    """The product over those places of `axes` that are real."""
    inputs = list(zip(pair, masks, axes, strict=True))
    summed = joint_mask([mask for _, mask, axis in inputs if axis == 1])
    a, b = (zeroed(ops.moveaxis(zeroed(x, mask), axis, 1), summed) for x, mask, axis in inputs)
    if normalize:
        a, b = unit_length(a, 1), unit_length(b, 1)
    left, right = string.ascii_uppercase[: a.ndim - 2], string.ascii_lowercase[2 : b.ndim]
    product = ops.einsum(f"ab{left},ab{right}->a{left}{right}", a, b)
    return ops.expand_dims(product, 1) if product.ndim == 1 else product


class Dot(Layer):
    """For each row of [a, b], the product summed over `axes`: one for both, or a pair.

    The result has the batch, the other axes of a, and then those of b; two vectors give
    (batch, 1). With `normalize` both are first scaled to length 1, which gives cosines.

    A sum over time takes the real steps. A masked time axis that is not summed over must become
    axis 1 of the result, or the call raises.
    """

    supports_masking = True

    def __init__(self, axes: int | Sequence[int], normalize: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.axes = checked_integers(self, "axes", axes)
        if len(self.axes) not in (1, 2):
            raise ValueError(f"Dot: expected one axis or a pair of them, got {axes}")
        self.normalize = normalize

    def call(self, inputs: Sequence[Tensor], mask: Any = None) -> Tensor:
        a, b = pair = [widened(x, self.dtype) for x in _checked_inputs(inputs, 2)]
        i, j = checked_axis(self.axes[0], a.ndim), checked_axis(self.axes[-1], b.ndim)
        if 0 in (i, j) or (len(a), a.shape[i]) != (len(b), b.shape[j]):
            raise ValueError(
                f"expected equal batch sizes, and equal sizes at other axes {(i, j)}, "
                f"got shapes {a.shape} and {b.shape}"
            )
        if j != 1 and a.ndim > 2:
            refuse_mask(b, "its time axis would not be axis 1 of the result, where masks are kept")
        if a.mask is None and b.mask is None:
            return _contracted(pair, [None, None], (i, j), self.normalize)
        masks, bare = masks_of(pair), [with_mask(x, None) for x in pair]
        kept = joint_mask([mask for mask, axis in zip(masks, (i, j), strict=True) if axis != 1])
        return zero_padding(with_mask(_contracted(bare, masks, (i, j), self.normalize), kept))


def add(inputs: Sequence[Any], **options: Any) -> Any:
    """`Add(**options)(inputs)`."""
    return Add(**options)(inputs)


def subtract(inputs: Sequence[Any], **options: Any) -> Any:
    """`Subtract(**options)(inputs)`."""
    return Subtract(**options)(inputs)


def multiply(inputs: Sequence[Any], **options: Any) -> Any:
    """`Multiply(**options)(inputs)`."""
    return Multiply(**options)(inputs)


def average(inputs: Sequence[Any], **options: Any) -> Any:
    """`Average(**options)(inputs)`."""
    return Average(**options)(inputs)


def maximum(inputs: Sequence[Any], **options: Any) -> Any:
    """`Maximum(**options)(inputs)`."""
    return Maximum(**options)(inputs)


def minimum(inputs: Sequence[Any], **options: Any) -> Any:
    """`Minimum(**options)(inputs)`."""
    return Minimum(**options)(inputs)


def concatenate(inputs: Sequence[Any], axis: int = -1, **options: Any) -> Any:
    """`Concatenate(axis, **options)(inputs)`."""
    return Concatenate(axis, **options)(inputs)


def dot(inputs: Sequence[Any], axes: int | Sequence[int] = -1, **options: Any) -> Any:
    """`Dot(axes, **options)(inputs)`."""
    return Dot(axes, **options)(inputs)
