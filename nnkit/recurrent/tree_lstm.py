"""The tree-structured LSTMs of Tai, Socher and Manning (2015)."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from .. import tensor as ops
from ..compiler import jit
from ..layers import activations, constraints, initializers, regularizers
from ..layers.activations import Activation
from ..layers.arguments import checked_count
from ..layers.checks import feature_size, require_features
from ..layers.configured import add_configured
from ..layers.dense import activated
from ..layers.layer import Layer
from ..layers.masking import with_mask
from ..tensor.core import Tensor
from ..tensor.nest import outline
from ..tensor.shapes import sliced
from .tree_levels import Levels

_AXES = ("batch", "nodes", "features")


class TreeLSTM(Layer):
    """An LSTM that runs from the leaves of each row's tree to its root, a level at a time.

    Call it as `layer([features, parents])`, with features (batch, nodes, features) and parents
    (batch, nodes): the index of each node's parent, or -1 for the root. Nodes come in any order.
    Either input may carry a mask; indices then count real nodes only. For a node with input x
    and children k:

        i, f, g, o = split(x W + b)
        c = σ(i + s U_i) φ(g + s U_g) + Σ σ(f + r_k) c_k
        h = σ(o + s U_o) φ(c)

    | mode | s | r_k | U |
    |---|---|---|---|
    | "child_sum" | Σ h_k | h_k U_f | (units, 4 units): i, f, g, o |
    | "binary" | [h_left, h_right] | s U_k | (2 units, 5 units): i, left, right, g, o |

    The left child is the earlier node, and a missing child's states are zero. The weights are
    W (features, 4 units), U and b (4 units,), so on a chain "child_sum" is `LSTM`, whose other
    arguments these are.

    Parameters
    ----------
    return_sequences : bool
        Give h of every node, (batch, nodes, units), instead of the root's, (batch, units).
        Without `return_state`, a row may then hold several trees.
    return_state : bool
        Give `(output, h, c)`, with the root's states. They are zero for a row without nodes.
    """

    def __init__(
        self,
        units: int,
        mode: str = "child_sum",
        *,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        unit_forget_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        return_sequences: bool = False,
        return_state: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if mode not in ("child_sum", "binary"):
            raise ValueError(f'TreeLSTM: expected mode "child_sum" or "binary", got {mode!r}')
        self.units, self.mode = checked_count(self, "units", units), mode
        self.activation = activations.get(activation)
        self.recurrent_activation = activations.get(recurrent_activation)
        self.use_bias, self.unit_forget_bias = use_bias, unit_forget_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.recurrent_initializer = initializers.get(recurrent_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.recurrent_regularizer = regularizers.get(recurrent_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.recurrent_constraint = constraints.get(recurrent_constraint)
        self.bias_constraint = constraints.get(bias_constraint)
        self.return_sequences, self.return_state = return_sequences, return_state

    def build(self, input_shape: Any) -> None:
        units, features = self.units, feature_size(_pair(input_shape)[0], _AXES)
        shape = (2 * units, 5 * units) if self.mode == "binary" else (units, 4 * units)
        self.kernel = add_configured(self, "kernel", (features, 4 * units))
        self.recurrent_kernel = add_configured(self, "recurrent", shape, name="recurrent_kernel")
        first = self._bias_that_remembers if self.unit_forget_bias else None
        self.bias = add_configured(self, "bias", (4 * units,), first) if self.use_bias else None

    def _bias_that_remembers(self, shape: tuple[int], dtype: Any) -> Tensor:
        forgets = np.arange(4 * self.units) // self.units == 1
        return ops.where(forgets, 1, self.bias_initializer(shape, dtype=dtype))

    def call(self, inputs: Any, mask: Any = None) -> Any:
        features, parents = _pair(inputs)
        require_features(features, self.kernel.shape[0], _AXES)
        real = _shared_mask(features, parents)
        trees = Levels(parents, real, self.mode == "binary")
        x = ops.reshape(with_mask(features, None), (parents.size, features.shape[2]))
        x = ops.cast(ops.take(x, trees.sources, axis=0), self.dtype)
        h, c = self._states(activated(x, self.kernel, self.bias, activations.linear), trees)

        roots = []
        if self.return_state or not self.return_sequences:
            rows, wanted = trees.rows_of_roots(), (h[-1], c)[: 1 + self.return_state]
            roots = [_spread(state[: len(rows)], rows, len(features)) for state in wanted]
        if self.return_sequences:
            nodes = _spread(
                ops.take(ops.concatenate(h), trees.slots, 0), trees.places, parents.size
            )
            output = ops.reshape(nodes, (*parents.shape, self.units))
            output.mask = real
        else:
            output = roots[0]
        return (output, *roots) if self.return_state else output

    def _states(self, sums: Tensor, trees: Levels) -> tuple[list[Tensor], Tensor]:
        """h of each level, the deepest first, and c of the roots."""
        level = _binary_level
        kernels: list[Tensor] = [self.recurrent_kernel]
        if self.mode == "child_sum":
            u_i, u_f, u_g, u_o = ops.split(self.recurrent_kernel, 4, axis=1)
            level, kernels = _child_sum_level, [ops.concatenate([u_i, u_g, u_o], axis=1), u_f]
        functions = self.recurrent_activation, self.activation
        h, c = _leaves(sliced(sums, 0, 0, trees.levels[0].stop), *functions)
        outputs, all_links = [h], Tensor(trees.links, device=sums.device)
        for children, nodes in itertools.pairwise(trees.levels):
            links = sliced(all_links, 0, children.start, children.stop)
            h, c = level(sliced(sums, 0, nodes.start, nodes.stop), h, c, links, kernels, *functions)
            outputs.append(h)
        return outputs, c


def _spread(rows: Tensor, places: np.ndarray, count: int) -> Tensor:
    """`count` rows: these at their ascending `places`, and zeros between them."""
    if len(places) == count:
        return rows
    return ops.scatter(places[:, None], rows, (count, rows.shape[1]))


def _node_states(
    i: Tensor, g: Tensor, o: Tensor, kept: Any, gate: Activation, squash: Activation
) -> tuple[Tensor, Tensor]:
    c = gate(i) * squash(g) + kept
    return gate(o) * squash(c), c


def _linked(state: Tensor, links: Tensor) -> Tensor:
    """Zero in spare slots, which then add nothing to the parent that their index -1 reaches."""
    return ops.where(links[:, :1] >= 0, state, 0)


@jit
def _leaves(sums: Tensor, gate: Activation, squash: Activation) -> tuple[Tensor, Tensor]:
    i, _, g, o = ops.split(sums, 4, axis=1)
    return _node_states(i, g, o, 0, gate, squash)


@jit
def _child_sum_level(
    sums: Tensor,
    h: Tensor,
    c: Tensor,
    links: Tensor,
    kernels: list[Tensor],
    gate: Activation,
    squash: Activation,
) -> tuple[Tensor, Tensor]:
    """The states of a level, from its x W + b and the states and links of the level below."""
    i, f, g, o = ops.split(sums, 4, axis=1)
    h, c = _linked(h, links), _linked(c, links)
    forget = gate(ops.take(f, links[:, 0], axis=0) + h @ kernels[1])
    summed, kept = (ops.scatter(links[:, :1], x, f.shape) for x in (h, forget * c))
    di, dg, do = ops.split(summed @ kernels[0], 3, axis=1)
    return _node_states(i + di, g + dg, o + do, kept, gate, squash)


@jit
def _binary_level(
    sums: Tensor,
    h: Tensor,
    c: Tensor,
    links: Tensor,
    kernels: list[Tensor],
    gate: Activation,
    squash: Activation,
) -> tuple[Tensor, Tensor]:
    i, f, g, o = ops.split(sums, 4, axis=1)
    count, units = f.shape
    h, c = _linked(h, links), _linked(c, links)
    h, c = (ops.scatter(links, x, (count, 2, units)) for x in (h, c))
    di, left, right, dg, do = ops.split(ops.reshape(h, (count, 2 * units)) @ kernels[0], 5, axis=1)
    kept = gate(f + left) * c[:, 0] + gate(f + right) * c[:, 1]
    return _node_states(i + di, g + dg, o + do, kept, gate, squash)


def _pair(inputs: Any) -> Any:
    if not isinstance(inputs, (list, tuple)) or len(inputs) != 2:
        raise ValueError("expected two inputs, [features, parents]")
    return inputs


def _shared_mask(features: Tensor, parents: Any) -> Tensor | None:
    if not isinstance(parents, Tensor) or parents.shape != features.shape[:2]:
        raise ValueError(f"expected parents of shape {features.shape[:2]}, got {outline(parents)}")
    if parents.dtype.kind == "b":
        raise TypeError("expected parents to be indices, got booleans")
    if features.mask is None or parents.mask is None:
        return parents.mask if features.mask is None else features.mask
    for row in np.flatnonzero((features.mask.numpy() != parents.mask.numpy()).any(1))[:1]:
        raise ValueError(
            f"expected features and parents to have the same mask, but they differ in row {row}. "
            "A node without a word needs an id of its own, not the padding's"
        )
    return features.mask
