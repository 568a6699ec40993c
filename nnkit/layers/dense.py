"""The fully connected layer."""

from __future__ import annotations

from typing import Any

from ..compiler import jit
from ..tensor.core import Tensor
from . import activations, constraints, initializers, regularizers
from .activations import Activation
from .arguments import checked_count
from .checks import feature_size, require_features
from .configured import add_configured
from .layer import Layer
from .masking import stepwise, stepwise_unfused, zeroes_padding

_AXES = ("...", "features")


def affine(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    return x @ kernel if bias is None else x @ kernel + bias


@jit
def activated(x: Tensor, kernel: Tensor, bias: Tensor | None, activation: Activation) -> Tensor:
    return activation(affine(x, kernel, bias))


class Dense(Layer):
    """activation(x @ kernel + bias): (..., features) to (..., units).

    The weights are `kernel` (features, units) and, with `use_bias`, `bias` (units,).
    """

    supports_masking = True

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(activity_regularizer=activity_regularizer, **options)
        self.units = checked_count(self, "units", units)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)

    def build(self, input_shape: Any) -> None:
        shape = (feature_size(input_shape, _AXES), self.units)
        self.kernel = add_configured(self, "kernel", shape)
        self.bias = None
        if self.use_bias:
            self.bias = add_configured(self, "bias", (self.units,))

    @zeroes_padding
    def call(self, inputs: Tensor) -> Tensor:
        require_features(inputs, self.kernel.shape[0], _AXES)
        if activations.is_fusable(self.activation):
            return stepwise(activated, inputs, self.kernel, self.bias, self.activation)
        sums = stepwise(activated, inputs, self.kernel, self.bias, activations.linear)
        return stepwise_unfused(lambda x: activations.keeping_mask(self.activation, x), sums)
