"""Multi-head scaled dot-product attention."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ... import tensor as ops
from ...layers import activations, constraints, initializers, penalties, regularizers
from ...layers.arguments import checked_count, checked_integers, checked_rate
from ...layers.checks import feature_size
from ...layers.dropout import own_stream
from ...layers.layer import Layer
from ...tensor.core import Tensor
from ...tensor.op import Shape
from .common import bare, real_steps, require_fitting, require_lined_up, shapes_of_tensors, spread
from .grid import Grid
from .heads import Projection, attended


class MultiHeadAttention(Layer):
    """Each head gives softmax(q kᵀ / √key_dim) v of its own projections; a last one joins them.

    Call it as `layer(query, value, key=None)`, with query (batch, queries, features) and value and
    key (batch, keys, any features); the key is by default the value. The output is (batch, queries,
    *output_shape), and zero at masked queries. A query that sees no key gives the output's bias.

    The call also takes:

    - `query_mask`, `value_mask`, `key_mask`: (batch, time), in addition to the tensors' own masks
    - `attention_mask`: True where a query may see a key; (queries, keys), (batch, queries, keys)
      or (batch, heads, queries, keys), where any size may be 1
    - `use_causal_mask`: the i-th real query sees the first i real keys
    - `return_attention_scores`: adds the weights (batch, heads, queries, keys), before dropout
    - `training`

    The weights are a kernel and a bias for each of `query_dense`, `key_dense`, `gate_dense` (with
    `use_gate`) and `value_dense`, (features, heads, size) and (heads, size), and then for
    `output_dense`, (heads, value_dim, *output_shape) and `output_shape`.

    Parameters
    ----------
    num_heads : int
    key_dim, value_dim : int
        The size of a head's queries and keys, and of its values, by default `key_dim`.
    dropout : float
        In training, the share of attention weights that is dropped.
    output_shape : int or tuple, by default the query's features
    attention_axes : int or tuple, by default all between the batch and the features
        Attention runs over these axes together, and treats the others like the batch.
    sliding_window : int, optional
        A query sees only keys fewer than this many real steps away.
    activity_regularizer : optional
        Acts on the output of each projection.
    use_gate : bool
        Multiply each head's result by the sigmoid of a projection of the query.
    """

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: int | Sequence[int] | None = None,
        attention_axes: int | Sequence[int] | None = None,
        sliding_window: int | None = None,
        flash_attention: bool | None = None,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        use_gate: bool = False,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if flash_attention:
            raise TypeError("MultiHeadAttention: unknown or unsupported argument flash_attention")
        self.num_heads = checked_count(self, "num_heads", num_heads)
        self.key_dim = checked_count(self, "key_dim", key_dim)
        self.value_dim = checked_count(
            self, "value_dim", key_dim if value_dim is None else value_dim
        )
        self.dropout = checked_rate(self, "dropout", dropout)
        self.use_bias, self.use_gate, self.seed = use_bias, use_gate, seed
        self.attention_axes = self.sliding_window = self._output_shape = None
        if attention_axes is not None:
            self.attention_axes = checked_integers(self, "attention_axes", attention_axes)
        if sliding_window is not None:
            self.sliding_window = checked_count(self, "sliding_window", sliding_window)
        if output_shape is not None:
            sizes = checked_integers(self, "output_shape", output_shape)
            self._output_shape = tuple(checked_count(self, "output_shape", n) for n in sizes)
        self._projection_options = {
            "use_bias": use_bias,
            "kernel_initializer": initializers.get(kernel_initializer),
            "bias_initializer": initializers.get(bias_initializer),
            "kernel_regularizer": regularizers.get(kernel_regularizer),
            "bias_regularizer": regularizers.get(bias_regularizer),
            "activity_regularizer": regularizers.get(activity_regularizer),
            "kernel_constraint": constraints.get(kernel_constraint),
            "bias_constraint": constraints.get(bias_constraint),
        }
        self._stream = own_stream(seed)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("mask") is not None:  # it would reach only the query
            raise TypeError(
                f"{self!r}: expected query_mask, value_mask or attention_mask, got mask"
            )
        return super().__call__(*args, **kwargs)

    def build(self, query_shape: Any, value_shape: Any = None, key_shape: Any = None) -> None:
        if value_shape is None:
            raise TypeError("expected a query and a value, as in layer(x, x), got only a query")
        shapes = query_shape, value_shape, value_shape if key_shape is None else key_shape
        query, value, key = self._features = [feature_size(s, ("...", "features")) for s in shapes]
        require_fitting(*shapes, _axes(self.attention_axes, len(query_shape)))
        keys, values = (self.num_heads, self.key_dim), (self.num_heads, self.value_dim)
        self.query_dense = self._projection("query", [query], keys)
        self.key_dense = self._projection("key", [key], keys)
        if self.use_gate:
            self.gate_dense = self._projection("gate", [query], values, activations.sigmoid)
        self.value_dense = self._projection("value", [value], values)
        self.output_dense = self._projection(
            "attention_output", values, self._output_shape or [query]
        )

    def _projection(
        self, name: str, sources: Any, targets: Any, activation: Any = None
    ) -> Projection:
        options = {"name": name, "dtype": self.dtype, **self._projection_options}
        layer = Projection(sources, targets, activation=activation, **options)
        layer.build()
        return layer

    def call(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        query_mask: Any = None,
        value_mask: Any = None,
        key_mask: Any = None,
        attention_mask: Any = None,
        return_attention_scores: bool = False,
        training: bool = False,
        use_causal_mask: bool = False,
        *,
        mask: Any = None,  # the query's own
    ) -> Any:
        key = value if key is None else key
        grid = self._checked_grid(query, value, key, use_causal_mask)
        queries = real_steps(query, query_mask)
        keys = real_steps(value, value_mask, key.mask, key_mask)
        if (use_causal_mask or self.sliding_window) and grid.axes == [1]:
            require_lined_up(query, key, queries, keys)
        allowed = None if attention_mask is None else grid.checked_pairs(attention_mask)
        gate = [self.gate_dense] if self.use_gate else []
        layers = [self.query_dense, self.key_dense, *gate, self.value_dense, self.output_dense]
        regularized = any([layer.activity_regularizer is not None for layer in layers])
        outputs, weights = attended(
            [*map(grid.as_steps, bare(self.dtype, query, value, key))],
            [grid.as_steps(spread(queries, query)), grid.as_steps(spread(keys, key))],
            [layer.parts() for layer in layers],
            (bool(use_causal_mask), self.sliding_window, allowed),
            (self.dropout, self._stream) if training and self.dropout else None,
            bool(return_attention_scores),
            regularized,
        )
        for layer, steps in zip(layers[-len(outputs) :], outputs, strict=True):
            of_keys = layer is self.key_dense or layer is self.value_dense
            output = grid.as_given(steps, grid.keys if of_keys else grid.queries)
            output.mask = keys if of_keys else queries
            if layer.activity_regularizer is not None:
                penalties.add_activity(layer, output)
        return output if weights is None else (output, ops.reshape(weights, grid.pairs))

    def _checked_grid(self, query: Tensor, value: Tensor, key: Tensor, causal: bool) -> Grid:
        shapes = shapes_of_tensors(query, value, key)
        grid = _grid(self.attention_axes, self.num_heads, *shapes)
        features = [shape[-1] for shape in shapes]
        if features != self._features:
            raise ValueError(
                f"expected query, value and key with {self._features} features, got {features}"
            )
        if len(grid.axes) > 1 and (causal or self.sliding_window):
            raise ValueError(
                f"expected one attention axis for a causal mask or a window, got {grid.axes}"
            )
        return grid


def _axes(given: tuple[int, ...] | None, rank: int) -> list[int]:
    if given is None:
        return list(range(1, rank - 1))
    axes = [axis + rank if axis < 0 else axis for axis in given]
    if not axes or len(set(axes)) < len(axes) or not all(0 < axis < rank - 1 for axis in axes):
        raise ValueError(
            "expected distinct attention_axes between the batch and the features of inputs of "
            f"rank {rank}, got {given}"
        )
    return axes


@functools.lru_cache(256)
def _grid(
    given: tuple[int, ...] | None, heads: int, query: Shape, value: Shape, key: Shape
) -> Grid:
    axes = _axes(given, len(query))
    require_fitting(query, value, key, axes)
    return Grid(query, key, axes, heads)
