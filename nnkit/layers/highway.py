"""The highway layer, and the gate that it shares with the recurrent highway cell."""

from __future__ import annotations

import functools
from typing import Any

from .. import tensor as ops
from ..compiler import jit
from ..tensor.core import Tensor
from . import activations, constraints, initializers, regularizers
from .activations import Activation
from .arguments import checked_number
from .checks import feature_size, require_features
from .configured import add_configured
from .dense import affine
from .layer import Layer
from .masking import stepwise, stepwise_unfused, zeroes_padding

_AXES = ("...", "features")


def gated(sums: Tensor, carried: Tensor, activation: Activation) -> Tensor:
    """σ(t) activation(g) + (1 - σ(t)) carried, where g and t are the halves of `sums`."""
    g, t = ops.split(sums, 2, axis=-1)
    return carried + ops.sigmoid(t) * (activation(g) - carried)


def with_transfer_bias(bias: Tensor, transfer_bias: float) -> Tensor:
    g, t = ops.split(bias, 2)
    return ops.concatenate([g, t + transfer_bias])


def _highway(x: Tensor, kernel: Tensor, bias: Tensor, activation: Activation) -> Tensor:
    return gated(affine(x, kernel, bias), x, activation)


_fused_highway = jit(_highway)


class Highway(Layer):
    """A gate between x and a dense layer of it (Srivastava et al. 2015), on (..., features).

        g, t = split(x W + b)
        y = σ(t) activation(g) + (1 - σ(t)) x

    The weights are W (features, 2 features) and b (2 features,). `transfer_bias` is added to the
    first value of b for t; below 0, the layer starts out near the identity.
    """

    supports_masking = True

    def __init__(
        self,
        activation: Any = "relu",
        *,
        transfer_bias: float = -2.0,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.activation = activations.get(activation)
        self.transfer_bias = checked_number(self, "transfer_bias", transfer_bias)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)

    def build(self, input_shape: Any) -> None:
        features = feature_size(input_shape, _AXES)
        self.kernel = add_configured(self, "kernel", (features, 2 * features))
        self.bias = add_configured(self, "bias", (2 * features,), self._shifted_bias)

    def _shifted_bias(self, shape: tuple[int], dtype: Any) -> Tensor:
        return with_transfer_bias(self.bias_initializer(shape, dtype=dtype), self.transfer_bias)

    @zeroes_padding
    def call(self, inputs: Tensor) -> Tensor:
        require_features(inputs, self.kernel.shape[0], _AXES)
        if activations.is_fusable(self.activation):
            return stepwise(_fused_highway, inputs, self.kernel, self.bias, self.activation)
        watched = functools.partial(activations.keeping_mask, self.activation)
        return stepwise_unfused(lambda x: _highway(x, self.kernel, self.bias, watched), inputs)
