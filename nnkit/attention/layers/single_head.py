"""Dot-product and additive attention between two sequences, without projections."""

from __future__ import annotations

import functools
from typing import Any

from ... import tensor as ops
from ...compiler import jit
from ...layers.arguments import checked_rate
from ...layers.checks import require_features
from ...layers.dropout import own_stream
from ...layers.layer import Layer
from ...layers.weight import Weight
from ...tensor import random
from ...tensor.core import Tensor
from ...tensor.op import Shape
from .common import (
    attention_weights,
    bare,
    only,
    real_steps,
    require_fitting,
    require_lined_up,
    shapes_of_tensors,
    spread,
)


def _dot_scores(query: Tensor, key: Tensor, scale: Tensor | None) -> Tensor:
    scores = query @ ops.matrix_transpose(key)
    return scores if scale is None else scores * scale


def _tanh_terms(query: Tensor, key: Tensor, scale: Tensor | None) -> Tensor:
    sums = ops.expand_dims(query, -2) + ops.expand_dims(key, -3)
    return ops.tanh(sums if scale is None else scale * sums)


def _concat_scores(query: Tensor, key: Tensor, scale: Tensor | None, weight: Tensor) -> Tensor:
    return ops.sum(_tanh_terms(query, key, scale), axis=-1) * weight


def _additive_scores(query: Tensor, key: Tensor, scale: Tensor | None) -> Tensor:
    terms = _tanh_terms(query, key, None)
    if scale is not None:
        require_features(query, len(scale), ("...", "features"))
    return ops.sum(terms if scale is None else scale * terms, axis=-1)


@jit
def _attended(
    inputs: list[Tensor],
    masks: tuple[Tensor | None, Tensor | None],
    scoring: tuple[Any, ...],
    causal: bool,
    dropout: tuple[float, random.Seed] | None,
    with_weights: bool,
) -> Any:
    (query, value, key), (score, *learned) = inputs, scoring
    queries, keys = spread(masks[0], query), spread(masks[1], key)
    scores = score(only(queries, query), only(keys, key), *learned)
    weights = attention_weights(scores, queries, keys, causal)
    if dropout is not None:
        weights = random.dropout(weights, dropout[0], None, dropout[1])
    output = only(queries, weights @ only(keys, value))
    return (output, weights) if with_weights else output


class Attention(Layer):
    """softmax(scores) @ value, where a score is scale q·k, or w Σ tanh(scale (q + k)).

    Call it as `layer([query, value])` or `layer([query, value, key])`, with query (batch, queries,
    features), value (batch, keys, width) and key (batch, keys, features), by default the value.
    The output is (batch, queries, width). It is zero at masked queries, and for a query that sees
    no key. A key is real if it is real in the masks of both value and key.

    The call also takes `mask=[query_mask, value_mask]`, `training`, `use_causal_mask` (the i-th
    real query sees the first i real keys) and `return_attention_scores`, which adds the weights
    (batch, queries, keys), after dropout, to the result.

    Parameters
    ----------
    use_scale : bool
        Learn the number `scale`, which is otherwise 1.
    score_mode : "dot", or "concat" for the second form, with the learned number w
    dropout : float
        In training, the share of attention weights that is dropped.
    seed : int, optional
        Gives dropout a random stream of its own.
    """

    def __init__(
        self,
        use_scale: bool = False,
        score_mode: str = "dot",
        dropout: float = 0.0,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if score_mode not in ("dot", "concat"):
            raise ValueError(
                f'Attention: expected score_mode "dot" or "concat", got {score_mode!r}'
            )
        self.use_scale = use_scale
        self.score_mode = score_mode
        self.dropout = checked_rate(self, "dropout", dropout)
        self.seed = seed
        self._stream = own_stream(seed)

    def build(self, input_shape: Any) -> None:
        _require_comparable(*_query_value_key(input_shape))
        self.scale = self._add_number("scale") if self.use_scale else None
        concat = self.score_mode == "concat"
        self.concat_score_weight = self._add_number("concat_score_weight") if concat else None

    def _add_number(self, name: str) -> Weight:
        return self.add_weight((), "ones", name=name)

    def _scoring(self) -> tuple[Any, ...]:
        """The function of the scores, and the weights that it takes after query and key."""
        if self.score_mode == "concat":
            return _concat_scores, self.scale, self.concat_score_weight
        return _dot_scores, self.scale

    def call(
        self,
        inputs: Any,
        mask: Any = None,
        training: bool = False,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        query, value, key = _query_value_key(inputs)
        _require_comparable_tensors(*shapes_of_tensors(query, value, key))
        masks = real_steps(query), real_steps(value, key.mask)
        if use_causal_mask and query.ndim == 3:
            require_lined_up(query, key, *masks)
        result = _attended(
            bare(self.dtype, query, value, key),
            masks,
            self._scoring(),
            bool(use_causal_mask),
            (self.dropout, self._stream) if training and self.dropout else None,
            bool(return_attention_scores),
        )
        for y in result if return_attention_scores else [result]:
            y.mask = masks[0]
        return result


class AdditiveAttention(Attention):
    """`Attention` with the score Σ scale tanh(q + k), summed over the features.

    With `use_scale` the weight is `scale` (features,); otherwise it is 1.
    """

    def __init__(
        self,
        use_scale: bool = True,
        dropout: float = 0.0,
        *,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        if "score_mode" in options:
            raise TypeError("AdditiveAttention: unknown or unsupported argument score_mode")
        super().__init__(use_scale, dropout=dropout, seed=seed, **options)

    def build(self, input_shape: Any) -> None:
        query, value, key = _query_value_key(input_shape)
        _require_comparable(query, value, key)
        self.scale = self.add_weight(query[-1:], name="scale") if self.use_scale else None

    def _scoring(self) -> tuple[Any, ...]:
        return _additive_scores, self.scale


def _query_value_key(inputs: Any) -> tuple[Any, Any, Any]:
    listed = isinstance(inputs, (list, tuple)) and len(inputs) in (2, 3)
    if not listed or any([x is None or isinstance(x, int) for x in inputs]):
        got = f"a list of {len(inputs)}" if isinstance(inputs, list) else "one input"
        raise ValueError(f"expected [query, value] or [query, value, key], got {got}")
    return inputs[0], inputs[1], inputs[-1]


@functools.lru_cache(256)
def _require_comparable_tensors(*shapes: Shape) -> None:
    _require_comparable(*shapes)


def _require_comparable(query: Any, value: Any, key: Any) -> None:
    require_fitting(query, value, key)
    if query[-1] != key[-1]:
        raise ValueError(
            f"expected query and key to have the same features, got shapes {query} and {key}"
        )
