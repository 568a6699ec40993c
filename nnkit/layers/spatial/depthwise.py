"""Convolutions that treat each channel by itself."""

from __future__ import annotations

from typing import Any

from ... import tensor as ops
from ...compiler import jit
from ...tensor.convolution import conv
from ...tensor.core import Tensor
from ..activations import Activation
from ..arguments import checked_count
from ..configured import add_configured
from ..dense import affine
from .convolution import Convolution, Sliding


def _depthwise_conv(x: Tensor, kernel: Tensor, *settings: Any) -> Tensor:
    one_group_a_channel = (*kernel.shape[:-2], 1, kernel.shape[-2] * kernel.shape[-1])
    return conv(x, ops.reshape(kernel, one_group_a_channel), *settings)


def _as_matrix(pointwise: Tensor) -> Tensor:
    return ops.squeeze(pointwise, range(pointwise.ndim - 2))


@jit
def _separably_activated(
    x: Tensor,
    depthwise: Tensor,
    pointwise: Tensor,
    bias: Tensor | None,
    sliding: Sliding,
    activation: Activation,
) -> Tensor:
    slide, settings = sliding
    return activation(affine(slide(x, depthwise, *settings), _as_matrix(pointwise), bias))


class Depthwise(Convolution):
    def _sliding(self) -> Sliding:
        return _depthwise_conv, super()._sliding()[1]


class DepthwiseConv(Depthwise):
    def __init__(
        self,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        bias_constraint: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(
            kernel_size, strides, padding, data_format, dilation_rate, activation, use_bias,
            activity_regularizer=activity_regularizer, **options,
        )  # fmt: skip
        self.depth_multiplier = checked_count(self, "depth_multiplier", depth_multiplier)
        self._configure(
            "depthwise", depthwise_initializer, depthwise_regularizer, depthwise_constraint
        )
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)

    def _add_kernels(self, channels: int) -> int:
        shape = (*self.kernel_size, channels, self.depth_multiplier)
        self.kernel = add_configured(self, "depthwise", shape, name="kernel")
        return channels * self.depth_multiplier


class DepthwiseConv1D(DepthwiseConv):
    """A `Conv1D` of each channel by itself, into `depth_multiplier` neighbouring channels.

    (batch, time, channels) becomes (batch, new time, channels * depth_multiplier). The weights are
    `kernel` (kernel_size, channels, depth_multiplier) and `bias` (channels * depth_multiplier,).
    """

    rank = 1


class DepthwiseConv2D(DepthwiseConv):
    """As `DepthwiseConv1D`, for (batch, height, width, channels), and without "causal" or masks.

    `kernel` is (kernel height, kernel width, channels, depth_multiplier).
    """

    rank = 2


class SeparableConv(Depthwise):
    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        depth_multiplier: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        pointwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        pointwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        pointwise_constraint: Any = None,
        bias_constraint: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(
            kernel_size, strides, padding, data_format, dilation_rate, activation, use_bias,
            activity_regularizer=activity_regularizer, **options,
        )  # fmt: skip
        self.filters = checked_count(self, "filters", filters)
        self.depth_multiplier = checked_count(self, "depth_multiplier", depth_multiplier)
        self._configure(
            "depthwise", depthwise_initializer, depthwise_regularizer, depthwise_constraint
        )
        self._configure(
            "pointwise", pointwise_initializer, pointwise_regularizer, pointwise_constraint
        )
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)

    def _add_kernels(self, channels: int) -> int:
        depthwise = (*self.kernel_size, channels, self.depth_multiplier)
        pointwise = (*[1] * self.rank, channels * self.depth_multiplier, self.filters)
        self.depthwise_kernel = add_configured(
            self, "depthwise", depthwise, name="depthwise_kernel"
        )
        self.pointwise_kernel = add_configured(
            self, "pointwise", pointwise, name="pointwise_kernel"
        )
        return self.filters

    def _linear(self, x: Tensor) -> Tensor:
        y = self.convolution_op(x, self.depthwise_kernel)
        return self._with_channels_last(ops.matmul, y, _as_matrix(self.pointwise_kernel))

    def _plain_transform(self, x: Tensor) -> Tensor:
        weights = self.depthwise_kernel, self.pointwise_kernel, self.bias
        return _separably_activated(x, *weights, self._sliding(), self.activation)


class SeparableConv1D(SeparableConv):
    """A `DepthwiseConv1D`, then a mixing of its channels into (batch, new time, filters).

    The weights are `depthwise_kernel` (kernel_size, channels, depth_multiplier),
    `pointwise_kernel` (1, channels * depth_multiplier, filters) and `bias` (filters,).
    """

    rank = 1


class SeparableConv2D(SeparableConv):
    """As `SeparableConv1D`, for (batch, height, width, channels), and without "causal" or masks.

    `depthwise_kernel` is (kernel height, kernel width, channels, depth_multiplier), and
    `pointwise_kernel` is (1, 1, channels * depth_multiplier, filters).
    """

    rank = 2
