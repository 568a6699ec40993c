"""The LSTM that a smaller one rescales."""

from __future__ import annotations

from typing import Any, NamedTuple

from .. import tensor as ops
from ..layers import initializers
from ..layers.arguments import checked_choice, checked_count, checked_number, checked_positive
from ..layers.dense import affine
from ..layers.weight import Weight
from ..tensor.core import Tensor
from ..tensor.dispatch import beside
from .kernel_cell import (
    FIRST_BETAS,
    DropoutMasks,
    KernelCell,
    normalised,
    with_dropout,
    with_gate_input,
)
from .layer_norm_lstm import LayerNormLSTMCell
from .lstm import LSTMCell, lstm_step


class _Head(NamedTuple):
    """Turns the small LSTM's output into a vector for each gate."""

    embedding: Weight
    offset: Weight | None
    expansion: Weight


class HyperLSTMCell(KernelCell):
    """A small LSTM reads [x, h] and rescales the main one's products (Ha et al. 2016).

    The states are [h, c] and then the small LSTM's two. With its new output s, for each gate:

        dx = (s Ex + ex) Dx     dh = (s Eh + eh) Dh     db = (s Eb) Db
        i, f, g, o = LN(dx (x W) + dh (h U) + db + b)
        c' = σ(f + forget_bias) c + σ(i) φ(g)
        h' = σ(o) φ(LN(c'))

    The weights are W (features, 4 units), U (units, 4 units); Ex, ex, Dx; Eh, eh, Dh; Eb, Db;
    b (4 units,); gamma and beta of each LN; then the small LSTM's. Each E is (hyper_units,
    4 embedding_size), each e (4 embedding_size,) and each D (4, embedding_size, units).
    `use_bias=False` drops db, b and all betas. Initializers, regularizers and constraints apply to
    W, U, b and the main betas; the last two start random, as in `LayerNormLSTMCell`. For the other
    arguments see `KernelCell`.

    Parameters
    ----------
    hyper_units : int, by default a quarter of `units`, at least 8
    embedding_size : int
    layer_norm : "gates", "products" or None
        "gates" is as above, with an LN for each of i, f, g, o and c. "products" has two instead,
        over all gates at once: LN(dx (x W)) + LN(dh (h U)) + db + b. The small LSTM is a
        `LayerNormLSTMCell`, or with None an `LSTMCell`.
    """

    gate_count = 4

    def __init__(
        self,
        units: int,
        hyper_units: int | None = None,
        embedding_size: int = 4,
        activation: Any = "tanh",
        *,
        layer_norm: str | None = "gates",
        forget_bias: float = 1.0,
        epsilon: float = 1e-5,
        bias_initializer: Any = FIRST_BETAS,
        **options: Any,
    ) -> None:
        super().__init__(units, activation, bias_initializer=bias_initializer, **options)
        hyper_units = max(8, self.units // 4) if hyper_units is None else hyper_units
        self.hyper_units = checked_count(self, "hyper_units", hyper_units)
        self.embedding_size = checked_count(self, "embedding_size", embedding_size)
        self.layer_norm = checked_choice(
            self, "layer_norm", layer_norm, ("gates", "products", None)
        )
        self.forget_bias = checked_number(self, "forget_bias", forget_bias)
        self.epsilon = checked_positive(self, "epsilon", epsilon)
        self.state_size = [self.units, self.units, self.hyper_units, self.hyper_units]
        shared: dict[str, Any] = {"use_bias": self.use_bias, "dtype": self.dtype}
        self.hyper_cell = (
            LSTMCell(self.hyper_units, **shared)
            if layer_norm is None
            else LayerNormLSTMCell(self.hyper_units, epsilon=self.epsilon, **shared)
        )

    def build(self, input_shape: Any) -> None:
        self._add_kernels(input_shape, self.gate_width)
        # Without LN nothing would make up for the paper's first scale of 0.1.
        scale = 1.0 if self.layer_norm is None else 0.1
        self.input_scale = self._add_head("input_scale", scale)
        self.state_scale = self._add_head("state_scale", scale)
        self.shift = self._add_head("shift", 0) if self.use_bias else None
        self.bias = self._add_bias((self.gate_width,))
        self.norms = []
        if self.layer_norm == "gates":
            self.norms = [self._add_norm(self.units, part) for part in "ifgoc"]
        elif self.layer_norm == "products":
            self.norms = [self._add_norm(self.gate_width, part) for part in ("input", "state")]
        self.hyper_cell.build((input_shape[0], self._features + self.units))

    def _add_head(self, name: str, start: float) -> _Head:
        """Its vectors start near `start`. With E = 0, an embedding's numbers would stay equal."""
        size = self.embedding_size
        small = initializers.RandomNormal(stddev=0.01)
        return _Head(
            self.add_weight((self.hyper_units, 4 * size), small, name=f"{name}_embedding"),
            self.add_weight((4 * size,), "ones", name=f"{name}_offset") if start else None,
            self.add_weight(
                (4, size, self.units), initializers.Constant(start / size), name=f"{name}_expansion"
            ),
        )

    def call(
        self,
        inputs: Tensor,
        states: list[Tensor],
        constants: DropoutMasks | None = None,
        gate_input: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        h, c, *hyper_states = states
        x, h = with_dropout(inputs, h, constants)
        s, hyper_states = self.hyper_cell.call(ops.concatenate([x, h], 1), hyper_states)
        from_input = _vectors(s, self.input_scale) * with_gate_input(x @ self.kernel, gate_input)
        from_state = _vectors(s, self.state_scale) * (h @ self.recurrent_kernel)
        if self.layer_norm == "products":
            from_input, from_state = map(self._normalised, (from_input, from_state), range(2))
        sums = from_input + from_state
        if self.shift is not None:
            sums = sums + _vectors(s, self.shift) + self.bias
        i, f, g, o = ops.split(sums, 4, 1)
        if self.layer_norm == "gates":
            i, f, g, o = map(self._normalised, (i, f, g, o), range(4))
        h, c = lstm_step(
            (i, f + self.forget_bias, g, o), c, ops.sigmoid, self.activation, self._squashed
        )
        return h, [h, c, *hyper_states]

    def _normalised(self, v: Tensor, index: int) -> Tensor:
        return normalised(v, self.norms[index], self.epsilon)

    def _squashed(self, c: Tensor) -> Tensor:
        return self.activation(self._normalised(c, 4) if self.layer_norm == "gates" else c)


def _vectors(s: Tensor, head: _Head) -> Tensor:
    """The four gates' vectors side by side: (batch, 4 units)."""
    embeddings = ops.split(affine(s, head.embedding, head.offset), 4, 1)
    pairs = zip(embeddings, ops.unstack(beside(s, head.expansion)), strict=True)
    return ops.concatenate([z @ expansion for z, expansion in pairs], 1)
