"""From the values of items to their weighted sum, their count and their mean."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import tensor as ops
from ..layers.masking import with_mask
from ..tensor import autograd
from ..tensor.core import FLOAT, Tensor, TensorLike, as_tensor, wrap
from ..tensor.devices import Array, is_cuda
from ..tensor.modes import modes
from ..tensor.op import Shape
from .items import real_items, selected
from .targets import array_of


class Totals:
    """A sum over real items, and their number. Totals of batches add up to that of an epoch.

    It unpacks as `total, items`.

    Attributes
    ----------
    items : on a GPU, a count that depends on a mask or on weights is a float64 array of rank 0
    """

    __slots__ = ("_host_sum", "_terms", "_weights", "items")
    _host_sum: Any

    def __init__(self, terms: Tensor, items: float | Array, weights: Tensor | None = None) -> None:
        """`weights` broadcast to the `terms`, and both are 0 for padding."""
        values, self._host_sum = terms.data, None
        plain = type(values) is np.ndarray and values.dtype.char in "fd" and values.shape
        if not plain or modes.trace is not None or (weights is not None and weights.requires_grad):
            terms, weights = _sum(terms, weights), None
        else:  # at once, since the caller may go on to change the weights
            if weights is not None:
                values, weights = values * weights.data, wrap(weights.data)
            self._host_sum = np.add.reduce(values, None)
        self._terms, self._weights, self.items = terms, weights, items

    def __iter__(self) -> Iterator[Any]:
        return iter((self.total, self.items))

    def __getitem__(self, place: int) -> Any:
        return (*self,)[place]

    def __repr__(self) -> str:
        return f"Totals(total={self.total!r}, items={self.items!r})"

    @property
    def total(self) -> Tensor:
        """The sum."""
        if self._host_sum is None:
            return self._terms
        return self._sum_over(1) if modes.trace is None else _sum(self._terms, self._weights)

    def mean(self) -> Tensor:
        """total / items, or 0 if there are none."""
        if self._host_sum is not None and modes.trace is None:
            return self._sum_over(self.items or 1)
        total = self.total
        if not is_cuda(self.items):
            return total / (self.items or 1)
        divisor = wrap(self.items + (self.items == 0))
        return total / ops.cast(divisor, np.promote_types(total.dtype, FLOAT))

    def _sum_over(self, count: float) -> Tensor:
        """As one step of autograd, where the ops would be four. A trace must see the ops."""
        shape = self._terms.data.shape
        factors = None if self._weights is None else self._weights.data
        result = wrap(np.asarray(self._host_sum / count))

        def spread(grads: list[Tensor], wanted: Any) -> list[Tensor]:
            (g,), shares = grads, np.empty(shape, grads[0].data.dtype)
            shares.fill((1 if g.requires_grad else g.data.item()) / count)
            if factors is not None:
                shares *= factors
            return [g * wrap(shares) if g.requires_grad else wrap(shares)]

        if self._terms.requires_grad:
            autograd.attach([result], [self._terms], spread)
        return result


def _sum(terms: Tensor, weights: Tensor | None) -> Tensor:
    terms = with_mask(terms, None)
    return ops.sum(terms if weights is None else terms * weights)


def fitted_weights(sample_weight: TensorLike, shape: Shape, dtype: Any) -> Tensor:
    """Weights given for the first axes of `shape`, ready to be broadcast to it."""
    weight = with_mask(ops.convert_to_tensor(sample_weight, dtype), None)
    if weight.shape[-1:] == (1,) and weight.shape != shape[: weight.ndim]:
        weight = ops.squeeze(weight, -1)
    if weight.shape != shape[: weight.ndim]:
        hint = ". With one value a row, steps and their classes cannot be weighted."
        raise ValueError(
            f"expected sample weights of shape {shape}, or of its first axes, got {weight.shape}"
            + (hint if len(shape) == 1 < weight.ndim else "")
        )
    return ops.expand_dims(weight, range(weight.ndim, len(shape)))


def _real_weights(values: Tensor, real: Tensor | None, sample_weight: TensorLike) -> Tensor:
    if values.ndim == 0 and as_tensor(sample_weight).size != 1:
        raise ValueError("with sample weights, expected a value for each row, got only one")
    weight = fitted_weights(sample_weight, values.shape, values.dtype).to(values.device)
    return weight if real is None else selected(real, weight, 0)


def weighted(values: Tensor, sample_weight: TensorLike) -> Tensor:
    if sample_weight is None:
        return values
    return values * _real_weights(values, real_items(values), sample_weight)


def totals_of(
    values: Tensor, rows: int, sample_weight: TensorLike = None, count_weights: bool = False
) -> Totals:
    """Add up the result of `item_values`. A single value is taken as the mean of `rows` rows.

    With `count_weights`, each item counts as its weight.
    """
    real, shape = real_items(values), values.data.shape
    weights = None if sample_weight is None else _real_weights(values, real, sample_weight)
    items: float | Array
    if count_weights and sample_weight is not None:
        ones = ops.ones(shape, np.float64, values.device)
        items = array_of(ones * _real_weights(ones, real, sample_weight)).sum()
        items = items if is_cuda(items) else float(items)
    elif real is None:
        items = math.prod(shape)
    else:
        flags = array_of(real)
        count = flags.sum(dtype=np.float64) if is_cuda(flags) else int(np.count_nonzero(flags))
        items = count * math.prod(shape[real.ndim :])
    return Totals(values, items, weights) if shape else Totals(values * rows, items * rows, weights)


def row_count(y: TensorLike) -> int:
    if isinstance(y, (list, tuple)):
        return len(y)
    shape = getattr(y, "shape", None)
    return shape[0] if shape else 1
