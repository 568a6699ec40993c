"""Dot-product and additive attention between two sequences, without projections."""

from __future__ import annotations

from typing import Any

from ... import tensor as ops
from ...compiler import jit
from ...layers.arguments import checked_rate
from ...layers.checks import require_features
from ...layers.dropout import own_stream
from ...layers.layer import Layer
from ...layers.masking import with_mask
from ...layers.normalization import zeroed
from ...layers.weight import Weight
from ...tensor import random
from ...tensor.core import Tensor
from .common import attention_weights, bare, real_steps, require_fitting, require_tensors, spread


@jit
def _tanh_scores(query: Tensor, key: Tensor, inner: Tensor | None, outer: Tensor | None) -> Tensor:
    """Fused, so that the (..., queries, keys, features) sums are never stored whole."""
    sums = ops.expand_dims(query, -2) + ops.expand_dims(key, -3)
    terms = ops.tanh(sums if inner is None else inner * sums)
    return ops.sum(terms if outer is None else outer * terms, axis=-1)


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

    def _scores(self, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor | None]:
        """The scores, and a factor that is yet to be applied to them."""
        if self.score_mode == "concat":
            return _tanh_scores(query, key, self.scale, None), self.concat_score_weight
        return query @ ops.matrix_transpose(key), self.scale

    def call(
        self,
        inputs: Any,
        mask: Any = None,
        training: bool = False,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        query, value, key = _query_value_key(inputs)
        require_tensors(query, value, key)
        _require_comparable(query.shape, value.shape, key.shape)
        queries, keys = real_steps(query), real_steps(value, key.mask)
        query, value, key = bare(self.dtype, query, value, key)
        compared = zeroed(key, keys)
        weights = attention_weights(
            *self._scores(zeroed(query, queries), compared),
            spread(queries, query),
            spread(keys, key),
            use_causal_mask,
        )
        if training and self.dropout:
            weights = random.dropout(weights, self.dropout, None, self._stream)
        output = zeroed(weights @ (compared if value is key else zeroed(value, keys)), queries)
        output.mask = queries
        return (output, with_mask(weights, queries)) if return_attention_scores else output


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

    def _scores(self, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.scale is not None:
            require_features(query, len(self.scale), ("...", "features"))
        return _tanh_scores(query, key, None, self.scale), None


def _query_value_key(inputs: Any) -> tuple[Any, Any, Any]:
    listed = isinstance(inputs, (list, tuple)) and len(inputs) in (2, 3)
    if not listed or any(x is None or isinstance(x, int) for x in inputs):
        got = f"a list of {len(inputs)}" if isinstance(inputs, list) else "one input"
        raise ValueError(f"expected [query, value] or [query, value, key], got {got}")
    return inputs[0], inputs[1], inputs[-1]


def _require_comparable(query: Any, value: Any, key: Any) -> None:
    require_fitting(query, value, key)
    if query[-1] != key[-1]:
        raise ValueError(
            f"expected query and key to have the same features, got shapes {query} and {key}"
        )
