"""The gated recurrent unit, and the gate arithmetic of all its variants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import tensor as ops
from ..layers import activations
from ..layers.activations import Activation
from ..layers.dense import affine
from ..tensor.core import Tensor
from ..tensor.dispatch import beside
from .kernel_cell import DropoutMasks, KernelCell, with_dropout, with_gate_input
from .rnn import NamedRNN


def mixed(share: Tensor, kept: Tensor, other: Tensor) -> Tensor:
    """share kept + (1 - share) other."""
    return other + share * (kept - other)


def gru_gates(
    from_input: Sequence[Tensor],
    from_state: Sequence[Tensor],
    reset: Callable[[Tensor], Tensor],
    gate: Activation,
    activation: Activation,
) -> tuple[Tensor, Tensor]:
    """z = gate(xz + hz) and g = activation(xg + reset(r)), where r = gate(xr + hr)."""
    (xz, xr, xg), (hz, hr) = from_input, from_state
    return gate(xz + hz), activation(xg + reset(gate(xr + hr)))


class GRUCell(KernelCell):
    """The GRU, with states [h] and output h'.

        z = σ(x Wz + bz + h Uz + dz)
        r = σ(x Wr + br + h Ur + dr)
        g = φ(x Wg + bg + r (h Ug + dg))    with reset_after
        g = φ(x Wg + bg + (r h) Ug)         without; then d = 0
        h' = z h + (1 - z) g

    σ is `recurrent_activation` and φ is `activation`. The weights are W (features, 3 units),
    U (units, 3 units) and the bias: [b, d] (2, 3 units) with `reset_after`, else b (3 units,).
    For the other arguments see `KernelCell`.
    """

    gate_count = 3

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        *,
        reset_after: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(units, activation, use_bias, **options)
        self.reset_after = reset_after
        self.recurrent_activation = activations.get(recurrent_activation)

    def build(self, input_shape: Any) -> None:
        width = self.gate_width
        self._add_kernels(input_shape, width)
        self.bias = self._add_bias((2, width) if self.reset_after else (width,))

    def call(
        self,
        inputs: Tensor,
        states: list[Tensor],
        constants: DropoutMasks | None = None,
        gate_input: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        z, g = self._gates(*with_dropout(inputs, states[0], constants), gate_input)
        h = mixed(z, states[0], g)
        return h, [h]

    def _gates(self, x: Tensor, h: Tensor, gate_input: Tensor | None) -> tuple[Tensor, Tensor]:
        """z and g."""
        b: Tensor | None = self.bias
        d = None
        if b is not None and self.reset_after:
            b, d = ops.unstack(beside(h, b))
        from_input = ops.split(with_gate_input(affine(x, self.kernel, b), gate_input), 3, 1)
        functions = self.recurrent_activation, self.activation
        if self.reset_after:
            hz, hr, hg = ops.split(affine(h, self.recurrent_kernel, d), 3, 1)
            return gru_gates(from_input, (hz, hr), lambda r: r * hg, *functions)
        for_gates, for_candidate = ops.split(self.recurrent_kernel, [2 * self.units], 1)
        from_state = ops.split(h @ for_gates, 2, 1)
        return gru_gates(from_input, from_state, lambda r: (r * h) @ for_candidate, *functions)


class GRU(NamedRNN):
    """`RNN(GRUCell(units, ...))`; takes the arguments of both."""

    cell_class = GRUCell
