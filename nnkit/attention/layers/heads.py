"""Attention by several heads, and the projections to and from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from ... import tensor as ops
from ...compiler import jit
from ...layers import initializers
from ...layers.activations import Activation
from ...layers.checks import require_features
from ...layers.configured import add_configured
from ...layers.dense import Dense, affine
from ...tensor import random
from ...tensor.core import Tensor
from .common import attention_weights, only

Parts: TypeAlias = tuple[Tensor, Tensor | None, int, Activation]
"""Of a projection: its kernel, bias, number of summed axes and activation."""


@jit
def _projected(x: Tensor, real: Tensor | None, parts: Parts) -> Tensor:
    kernel, bias, summed_axes, activation = parts
    leading, targets = x.shape[:-summed_axes], kernel.shape[summed_axes:]
    width, units = math.prod(kernel.shape[:summed_axes]), math.prod(targets)
    x = only(real, ops.reshape(x, (*leading, width)))
    flat_bias = None if bias is None else ops.ravel(bias)
    y = activation(affine(x, ops.reshape(kernel, (width, units)), flat_bias))
    return ops.reshape(only(real, y), leading + targets)


@jit
def attended(
    inputs: list[Tensor],
    masks: list[Tensor | None],
    projections: list[Parts],
    sight: tuple[bool, int | None, Tensor | None],
    dropout: tuple[float, random.Seed] | None,
    with_weights: bool,
    with_activities: bool,
) -> tuple[list[Tensor], Tensor | None]:
    """Over the last axis but one of query, value and key, whose `masks` lack only the features.

    `projections` are in the order of the layer's weights, and `sight` has the last arguments of
    `attention_weights`. Gives the last projection's output, or all of theirs, and the weights.
    """
    (query, value, key), (queries, keys), allowed = inputs, masks, sight[-1]
    if allowed is not None:  # steps that take part in no pair are padding, and may hold NaN
        sees, seen = (ops.any(allowed, (-3, axis)) for axis in (-1, -2))
        query, value, key = only(sees, query), only(seen, value), only(seen, key)
    to_query, to_key, *to_gate, to_value, to_output = projections
    q, k = _projected(query, queries, to_query), _projected(key, keys, to_key)
    gates = [_projected(query, queries, parts) for parts in to_gate]
    v = _projected(value, keys, to_value)
    scores = ops.swapaxes(q, -2, -3) @ ops.moveaxis(k, -3, -1) * q.shape[-1] ** -0.5
    for_heads = [None if real is None else ops.expand_dims(real, -2) for real in masks]
    weights = attention_weights(scores, for_heads[0], for_heads[1], *sight)
    kept = weights if dropout is None else random.dropout(weights, dropout[0], None, dropout[1])
    heads = ops.swapaxes(kept @ ops.swapaxes(v, -2, -3), -2, -3)
    output = _projected(heads * gates[0] if gates else heads, queries, to_output)
    outputs = [q, k, *gates, v, output] if with_activities else [output]
    return outputs, weights if with_weights else None


class Projection(Dense):
    """`Dense` from the last axes `sources` to the axes `targets`: its kernel has all of them."""

    def __init__(self, sources: Sequence[int], targets: Sequence[int], **options: Any) -> None:
        super().__init__(math.prod(targets), **options)
        self.sources, self.targets = tuple(sources), tuple(targets)

    def build(self, input_shape: Any = None) -> None:
        scaled = isinstance(self.kernel_initializer, initializers.VarianceScaling)
        shape = self.sources + self.targets
        self.kernel = add_configured(self, "kernel", shape, self._as_matrix if scaled else None)
        self.bias = add_configured(self, "bias", self.targets) if self.use_bias else None

    def _as_matrix(self, shape: Any, dtype: Any) -> Tensor:
        """The fans are the product's, where an initializer would see those of a convolution."""
        matrix = self.kernel_initializer((math.prod(self.sources), self.units), dtype=dtype)
        return ops.reshape(matrix, shape)

    def parts(self) -> Parts:
        return self.kernel, self.bias, len(self.sources), self.activation

    def call(self, inputs: Tensor) -> Tensor:
        require_features(inputs, self.sources[-1], ("...", "features"))
        return _projected(inputs, None, self.parts())
