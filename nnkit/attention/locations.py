"""Location terms: how the weights of the previous step steer those of this one."""

from __future__ import annotations

from typing import Any

from .. import tensor as ops
from ..layers.activations import log_sigmoid
from ..layers.arguments import checked_count
from ..layers.initializers import Constant
from ..layers.layer import Layer
from ..tensor.core import Tensor
from ..tensor.dispatch import beside
from .memory import Memory

__all__ = ["Conv1DLocation", "Conv2DLocation", "Location", "MonotonicLocation"]


class Location(Layer):
    """Shifts the query, gates the weights, or both. `build` gets the shape of the query.

    `previous` is the last step's weights over the whole memory, (batch, frames), zeros at first.
    `memory` may be a window.
    """

    def shift(self, previous: Tensor, memory: Memory) -> Tensor | None:
        """What is added to the query before its activation, (batch, template)."""
        return None

    def gate(self, previous: Tensor, weights: Tensor, memory: Memory) -> Tensor | None:
        """The logarithm of a factor for `weights`, (batch, positions), which are renormalised."""
        return None


class _Filters(Location):
    def __init__(self, filters: int, width: int, **options: Any) -> None:
        super().__init__(**options)
        self.filters = checked_count(self, "filters", filters)
        self.width = checked_count(self, "width", width)


class Conv1DLocation(_Filters):
    """Moves the query towards the keys near the previous weights p.

        v[m] = (p[m - 2], ..., p[m + 2]) F U
        shift = Σ v[m] k[m] / (Σ |v[m]| + 1e-6)    for each feature

    The weights are F (width, filters), which starts at 1, and U (filters, template).
    """

    def __init__(self, filters: int = 4, width: int = 5, **options: Any) -> None:
        super().__init__(filters, width, **options)

    def build(self, input_shape: Any) -> None:
        self.kernel = self.add_weight((self.width, self.filters), "ones", name="kernel")
        self.mixer = self.add_weight((self.filters, input_shape[-1]), name="mixer")

    def shift(self, previous: Tensor, memory: Memory) -> Tensor:
        near = ops.where(memory.real[..., None], memory.around(previous, self.width)[..., 0], 0)
        v = near @ (self.kernel @ self.mixer)
        return ops.sum(v * memory.keys, 1) / (ops.sum(abs(v), 1) + 1e-6)


class Conv2DLocation(_Filters):
    """Gates the weights w by a convolution over them and the previous weights p.

        gate[m] = σ(((p[m - 4], ..., p[m + 4]) F[0] + (w[m - 4], ..., w[m + 4]) F[1]) u)

    The weights are F (2, width, filters) and u (filters,).
    """

    def __init__(self, filters: int = 4, width: int = 9, **options: Any) -> None:
        super().__init__(filters, width, **options)

    def build(self, input_shape: Any) -> None:
        self.kernel = self.add_weight((2, self.width, self.filters), name="kernel")
        self.mixer = self.add_weight((self.filters,), name="mixer")

    def gate(self, previous: Tensor, weights: Tensor, memory: Memory) -> Tensor:
        for_previous, for_current = ops.unstack(beside(weights, self.kernel) @ self.mixer)
        before = memory.around(previous, self.width) * for_previous[:, None]
        now = memory.around(memory.spread(weights), self.width) * for_current[:, None]
        return log_sigmoid(ops.sum(before + now, 2)[..., 0])


class MonotonicLocation(Location):
    """Gates each position by how far it lies from the centre of the previous weights p.

        gate[m] = σ(tanh((m - centre) a) · b + c),  centre = Σ j p[j]

    The first centre is -1, so that one step forwards leads to position 0.
    The weights are a and b, both (units,), and the number c, which starts at -5.
    """

    def __init__(self, units: int = 16, **options: Any) -> None:
        super().__init__(**options)
        self.units = checked_count(self, "units", units)

    def build(self, input_shape: Any) -> None:
        self.slopes = self.add_weight((self.units,), name="slopes")
        self.scorer = self.add_weight((self.units,), name="scorer")
        # Only ratios of gates matter, and from 1/2 the open ones would soon be flat at 1.
        self.bias = self.add_weight((), Constant(-5.0), name="bias")

    def gate(self, previous: Tensor, weights: Tensor, memory: Memory) -> Tensor:
        whole = memory.whole or memory
        centre = ops.sum(previous * ops.cast(whole.places + 1, self.dtype), 1, keepdims=True) - 1
        ahead = ops.cast(memory.places, self.dtype) - centre
        hidden = ops.tanh(ahead[..., None] * self.slopes)
        return log_sigmoid(hidden @ self.scorer + self.bias)


BY_NAME: dict[str, type[Location]] = {
    "conv1d": Conv1DLocation,
    "conv2d": Conv2DLocation,
    "mono": MonotonicLocation,
}
