"""What the built-in cells share: input and recurrent kernels, and dropout fixed for a sequence."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

from .. import tensor as ops
from ..layers import activations, constraints, initializers, regularizers
from ..layers.arguments import checked_count, checked_rate
from ..layers.checks import feature_size, require_features
from ..layers.configured import add_configured
from ..layers.dropout import own_stream
from ..layers.normalization import layer_normalized
from ..layers.weight import Weight
from ..tensor import random
from ..tensor.core import Tensor
from ..tensor.nest import outline
from .cell import Cell

_AXES = ("batch", "features")

Norm = tuple[Weight, Weight | None]
"""The gamma and beta of one layer normalisation."""

FIRST_BETAS = initializers.RandomNormal(stddev=0.2)
"""With betas of 0, leading zeros in the input keep the states at 0, where each LN multiplies the
gradient by 1 / √epsilon. It would overflow within 20 steps."""


class DropoutMasks(NamedTuple):
    """Factors of 0 or 1 / (1 - rate), a row a sequence; None for a rate of 0."""

    inputs: Tensor | None
    state: Tensor | None


class KernelCell(Cell):
    """A cell that multiplies its input by `kernel` and its state by `recurrent_kernel`.

    The last parameter of `call` is `gate_input=None`, (batch, `gate_width`), which is added to the
    input's product. Transforms reach the gates through it, in any cell that offers these two.

    Parameters
    ----------
    units : int
        The width of the output and of each state.
    activation : name or function
    use_bias : bool
    kernel_initializer, recurrent_initializer, bias_initializer : name or function
    kernel_regularizer, recurrent_regularizer, bias_regularizer : name or function, optional
    kernel_constraint, recurrent_constraint, bias_constraint : name or function, optional
    dropout, recurrent_dropout : float
        In training, the share of the input and of the state that is dropped on its way into the
        products. A sequence keeps one mask for all its steps and gates.
    seed : int, optional
        Gives dropout a random stream of its own.
    """

    gate_count: ClassVar[int] = 1  # blocks of `units` columns in the input's product
    _side_columns: ClassVar[int] = 0  # at the end of the input; they do not meet `kernel`

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        use_bias: bool = True,
        *,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.units = self.state_size = self.output_size = checked_count(self, "units", units)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.recurrent_initializer = initializers.get(recurrent_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.recurrent_regularizer = regularizers.get(recurrent_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.recurrent_constraint = constraints.get(recurrent_constraint)
        self.bias_constraint = constraints.get(bias_constraint)
        self.dropout = checked_rate(self, "dropout", dropout)
        self.recurrent_dropout = checked_rate(self, "recurrent_dropout", recurrent_dropout)
        self.seed = seed
        self._stream = own_stream(seed)
        self._fed_back = self.units  # the width of the state that meets `recurrent_kernel`

    @property
    def gate_width(self) -> int:
        """The width of all gates' pre-activations together, and so of `gate_input`."""
        return self.gate_count * self.units

    def _read_features(self, input_shape: Any) -> int:
        """Note and give the number of input columns that meet `kernel`."""
        if len(input_shape) != 2:
            raise ValueError(
                "expected sequences of shape (batch, time, features) or a step of shape "
                f"(batch, features), got steps of shape {input_shape}"
            )
        self._features = feature_size(input_shape, _AXES) - self._side_columns
        if self._side_columns and self._features < 1:
            raise ValueError(
                "expected at least one feature before the input's last column, "
                f"got steps of shape {input_shape}"
            )
        return self._features

    def _add_kernels(self, input_shape: Any, width: int) -> None:
        self.kernel = add_configured(self, "kernel", (self._read_features(input_shape), width))
        self.recurrent_kernel = self._add_recurrent_kernel(width, "recurrent_kernel")

    def _add_recurrent_kernel(self, width: int, name: str) -> Weight:
        return add_configured(self, "recurrent", (self._fed_back, width), name=name)

    def _add_bias(
        self, shape: tuple[int, ...], initializer: Any = None, name: str = "bias"
    ) -> Weight | None:
        if not self.use_bias:
            return None
        return add_configured(self, "bias", shape, initializer, name)

    def _add_norm(self, width: int, part: str) -> Norm:
        gamma = self.add_weight((width,), "ones", name=f"gamma_{part}")
        return gamma, self._add_bias((width,), name=f"beta_{part}")

    def _require_built(self) -> None:
        if not self.built:
            raise ValueError(f"{self!r} is not built yet: call it, or its build, first")

    def check_step(self, x: Tensor, states: list[Any]) -> None:
        require_features(x, self._features + self._side_columns, _AXES)
        super().check_step(x, states)

    def prepare(self, batch_size: int, constants: Any, training: bool) -> Any:
        """The dropout masks of one batch of sequences, or None if nothing is dropped."""
        if constants is not None:
            raise TypeError(f"got constants, but {self!r} uses none")
        if not training or not (self.dropout or self.recurrent_dropout):
            return None
        self._require_built()
        return DropoutMasks(
            self._dropout_mask((batch_size, self._features), self.dropout),
            self._dropout_mask((batch_size, self._fed_back), self.recurrent_dropout),
        )

    def _dropout_mask(self, shape: tuple[int, int], rate: float) -> Tensor | None:
        if rate == 0:
            return None
        ones = ops.ones(shape, self.dtype, self.weights[0].device)
        return random.dropout(ones, rate, None, self._stream)


def with_dropout(x: Tensor, h: Tensor, masks: DropoutMasks | None) -> tuple[Tensor, Tensor]:
    if masks is None:
        return x, h
    return (
        x if masks.inputs is None else x * masks.inputs,
        h if masks.state is None else h * masks.state,
    )


def with_gate_input(product: Tensor, gate_input: Tensor | None) -> Tensor:
    if gate_input is None:
        return product
    if not isinstance(gate_input, Tensor) or gate_input.shape != product.shape:
        raise ValueError(
            f"expected a gate_input of shape (batch, gate_width) = {product.shape}, "
            f"got {outline(gate_input)}"
        )
    return product + gate_input


def normalised(v: Tensor, norm: Norm, epsilon: float) -> Tensor:
    return layer_normalized(v, *norm, (1,), epsilon)
