"""Arranging any attention axes as one axis of steps."""

from __future__ import annotations

import math
from typing import Any

from ... import tensor as ops
from ...layers.checks import refuse_any
from ...layers.masking import with_mask
from ...tensor.core import BOOL, Tensor, as_tensor
from ...tensor.op import Shape


class Grid:
    """Moves between (batch, ..., features) and (batch, *other axes, steps, features), where the
    steps are those of all attention axes together. The features may be any number of axes."""

    def __init__(self, query: Shape, key: Shape, axes: list[int], heads: int) -> None:
        others = [axis for axis in range(len(query) - 1) if axis not in axes]
        self.axes, self._others = axes, len(others)
        self._in_place = axes == [len(others)]
        self.queries, self.keys = ([shape[axis] for axis in axes] for shape in (query, key))
        self.pairs = (*[query[axis] for axis in others], heads, *self.queries, *self.keys)

    def as_steps(self, x: Any) -> Any:
        """Of a tensor or None."""
        if self._in_place or x is None:
            return x
        start, stop = self._others, self._others + len(self.axes)
        x = ops.moveaxis(x, self.axes, list(range(start, stop)))
        return ops.reshape(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))

    def as_given(self, x: Tensor, sizes: list[int]) -> Tensor:
        """The reverse, for steps that came from axes of `sizes`."""
        if self._in_place:
            return x
        start = self._others
        x = ops.reshape(x, (*x.shape[:start], *sizes, *x.shape[start + 1 :]))
        return ops.moveaxis(x, list(range(start, start + len(sizes))), self.axes)

    def checked_pairs(self, attention_mask: Any) -> Tensor:
        """As (batch, *other axes, heads, queries, keys), with leading sizes that may be 1."""
        given = with_mask(as_tensor(attention_mask), None)
        if given.dtype.kind == "f":
            refuse_any(
                (given != 0) & (given != 1),
                "expected an attention_mask of 1 where a query sees a key and 0 elsewhere, got "
                "other values. It is not added to the scores",
            )
        paired = 2 * len(self.keys)
        lacking = [1] * (len(self.pairs) - given.ndim)
        shape = (*given.shape[:-paired], *lacking, *given.shape[-paired:])
        if not paired <= given.ndim <= len(self.pairs) or any(
            size not in (1, wanted) for size, wanted in zip(shape, self.pairs, strict=True)
        ):
            raise ValueError(
                f"expected an attention_mask that fits scores of shape {self.pairs}, with or "
                f"without their heads and batch, got shape {given.shape}"
            )
        leading = shape[:-paired]
        allowed = ops.reshape(ops.cast(given, BOOL), shape)
        allowed = ops.broadcast_to(allowed, leading + self.pairs[-paired:])
        return ops.reshape(allowed, (*leading, math.prod(self.queries), math.prod(self.keys)))
