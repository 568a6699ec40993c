"""Convolutions, plain and transposed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from ... import tensor as ops
from ...compiler import get_num_threads, jit
from ...tensor.convolution import FEW_FILTERS, conv, conv_transpose
from ...tensor.core import Tensor
from ...tensor.windows import Slide
from .. import activations, constraints, initializers, regularizers
from ..activations import Activation
from ..arguments import checked_choice, checked_count
from ..configured import add_configured
from ..masking import where_real, with_mask
from ..weight import Weight
from . import bands, geometry
from .base import LocalLayer, checked_sizes

Sliding = tuple[Callable[..., Tensor], tuple[Any, ...]]  # for function(x, kernel, *settings)


@jit
def _activated(
    affine: Callable[[Tensor], Tensor], x: Tensor, real: Tensor | None, activation: Activation
) -> Tensor:
    y = affine(x)
    # Padding gets a harmless value, or an infinite slope there would put NaN in the gradient.
    return activation(y if real is None else where_real(real, y, 1))


@jit
def _plainly_activated(
    x: Tensor, kernel: Tensor, bias: Tensor | None, sliding: Sliding, activation: Activation
) -> Tensor:
    """Unlike `_activated`, this is given no method of a layer, so it need not be traced again."""
    slide, settings = sliding
    y = slide(x, kernel, *settings)
    return activation(y if bias is None else y + bias)


class Convolution(LocalLayer):
    """activation(linear(x) + bias), where the linear part slides kernels over `x`."""

    kernel: Weight
    _takes_causal: ClassVar[bool] = True

    def __init__(
        self,
        kernel_size: Any,
        strides: Any,
        padding: str,
        data_format: str | None,
        dilation_rate: Any,
        activation: Any,
        use_bias: bool,
        **options: Any,
    ) -> None:
        super().__init__(data_format, **options)
        self.kernel_size = checked_sizes(self, "kernel_size", kernel_size, self.rank)
        self.strides = checked_sizes(self, "strides", strides, self.rank)
        self.dilation_rate = checked_sizes(self, "dilation_rate", dilation_rate, self.rank)
        causal = ["causal"] if self.rank == 1 and self._takes_causal else []
        self.padding = checked_choice(self, "padding", padding, ["valid", "same", *causal])
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self._slides = tuple(map(Slide, self.kernel_size, self.strides, self.dilation_rate))
        self._set_geometry(geometry.sliding(slide, self.padding) for slide in self._slides)

    def _refuse_dilated_strides(self) -> None:
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise ValueError(
                f"{type(self).__name__}: expected either strides or dilation_rate to be 1, "
                f"got strides={self.strides} and dilation_rate={self.dilation_rate}"
            )

    def _configure(self, role: str, initializer: Any, regularizer: Any, constraint: Any) -> None:
        """Set the attributes `kernel_initializer` and so on, for the role "kernel"."""
        setattr(self, f"{role}_initializer", initializers.get(initializer))
        setattr(self, f"{role}_regularizer", regularizers.get(regularizer))
        setattr(self, f"{role}_constraint", constraints.get(constraint))

    def build(self, input_shape: Any) -> None:
        self._require_shape(input_shape)
        self._channels = int(self._channels_in(input_shape))
        if not self._channels:
            raise ValueError(f"expected an input with 1 channel or more, got shape {input_shape}")
        filters = self._add_kernels(self._channels)
        self.bias = add_configured(self, "bias", (filters,)) if self.use_bias else None

    def _add_kernels(self, channels: int) -> int:
        """Returns the number of output channels."""
        raise NotImplementedError

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        """The convolution by `kernel` alone, with this layer's options. Subclasses may override."""
        return self._with_channels_last(self._convolved, inputs, kernel)

    @property
    def _padding(self) -> Any:
        return ((self._slides[0].span - 1, 0),) if self.padding == "causal" else self.padding

    def _sliding(self) -> Sliding:
        return conv, (self.strides, self._padding, self.dilation_rate)

    def _convolved(self, x: Tensor, kernel: Tensor) -> Tensor:
        if self._is_large(x):
            return bands.conv_in_bands(x, kernel, self._slides, self._padding)
        slide, settings = self._sliding()
        return slide(x, kernel, *settings)

    def _is_plain(self, x: Tensor) -> bool:
        """Whether `convolution_op` is no more than `_sliding` says."""
        return getattr(
            self.convolution_op, "__func__", None
        ) is Convolution.convolution_op and not (self._channels_first or self._is_large(x))

    def _is_large(self, x: Tensor) -> bool:
        """Whether rows should be cut into bands."""
        return False

    def _linear(self, x: Tensor) -> Tensor:
        return self.convolution_op(x, self.kernel)

    def _affine(self, x: Tensor) -> Tensor:
        return self._biased(self._linear(x))

    def _biased(self, y: Tensor) -> Tensor:
        if self.bias is None:
            return y
        if self._channels_first:
            return y + ops.expand_dims(self.bias, range(1, self.rank + 1))
        return y + self.bias

    def _plain_transform(self, x: Tensor) -> Tensor:
        return _plainly_activated(x, self.kernel, self.bias, self._sliding(), self.activation)

    def _transform(self, x: Tensor, real: Tensor | None = None) -> Tensor:
        if real is None and activations.is_fusable(self.activation) and self._is_plain(x):
            return self._plain_transform(x)
        affine, x = (self._biased, self._linear(x)) if self._is_large(x) else (self._affine, x)
        if activations.is_fusable(self.activation):
            return _activated(affine, x, real, self.activation)
        y = _activated(affine, x, real, activations.linear)
        return with_mask(activations.keeping_mask(self.activation, with_mask(y, real)), None)

    def _transform_padded(self, x: Tensor, real_inputs: Tensor, real_outputs: Tensor) -> Tensor:
        return self._transform(x, None if self.activation is activations.linear else real_outputs)


class Conv(Convolution):
    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        groups: int = 1,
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
        super().__init__(
            kernel_size, strides, padding, data_format, dilation_rate, activation, use_bias,
            activity_regularizer=activity_regularizer, **options,
        )  # fmt: skip
        self._refuse_dilated_strides()
        self.filters = checked_count(self, "filters", filters)
        self.groups = checked_count(self, "groups", groups)
        if self.filters % self.groups:
            raise ValueError(
                f"{type(self).__name__}: expected filters to be a multiple of groups, "
                f"got filters={filters} and groups={groups}"
            )
        self._configure("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)

    def _is_large(self, x: Tensor) -> bool:
        if bands.window_elements(x.shape, self._slides) <= bands.LARGE or x.trace is not None:
            return False
        if self.groups == 1 and 1 < self.filters <= FEW_FILTERS:  # no windows are laid out
            return len(x) < 2 * get_num_threads()
        return not 1 < self.groups == self._channels  # nor are those of single channels

    def _add_kernels(self, channels: int) -> int:
        if channels % self.groups:
            raise ValueError(
                f"expected input channels that are a multiple of groups={self.groups}, "
                f"got {channels}"
            )
        shape = (*self.kernel_size, channels // self.groups, self.filters)
        self.kernel = add_configured(self, "kernel", shape)
        return self.filters


class Conv1D(Conv):
    """A convolution over time: (batch, time, channels) to (batch, new time, filters).

        y[t] = activation(bias + Σₖ x[t strides + k dilation_rate] @ kernel[k])

    `padding` is "valid" (none), "same" (zeros at both ends, for ceil(time / strides) outputs) or
    "causal" (as many outputs, with all the zeros first). With `groups`, each group of filters sees
    its own group of channels. A masked row gives what it gives with its masked steps deleted.

    The weights are `kernel` (kernel_size, channels / groups, filters) and `bias` (filters,).
    """

    rank = 1


class Conv2D(Conv):
    """As `Conv1D`, for (batch, height, width, channels), and without "causal" or masks.

    `kernel` is (kernel height, kernel width, channels / groups, filters).
    """

    rank = 2


class Conv3D(Conv):
    """As `Conv1D`, for (batch, depth, height, width, channels), and without "causal" or masks.

    `kernel` is (kernel depth, kernel height, kernel width, channels / groups, filters).
    """

    rank = 3


class ConvTranspose(Convolution):
    _takes_causal = False

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        output_padding: Any = None,
        data_format: str | None = None,
        dilation_rate: Any = 1,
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
        super().__init__(
            kernel_size, strides, padding, data_format, dilation_rate, activation, use_bias,
            activity_regularizer=activity_regularizer, **options,
        )  # fmt: skip
        self._refuse_dilated_strides()
        self.filters = checked_count(self, "filters", filters)
        if output_padding is not None:
            output_padding = checked_sizes(self, "output_padding", output_padding, self.rank, 0)
            if any(map(int.__ge__, output_padding, self.strides)):
                raise ValueError(
                    f"{type(self).__name__}: expected output_padding below strides, "
                    f"got output_padding={output_padding} and strides={self.strides}"
                )
        self.output_padding = output_padding
        axes = zip(self._slides, output_padding or [None] * self.rank, strict=True)
        self._set_geometry(geometry.spreading(slide, self.padding, more) for slide, more in axes)
        self._configure("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)

    def _add_kernels(self, channels: int) -> int:
        self.kernel = add_configured(self, "kernel", (*self.kernel_size, self.filters, channels))
        return self.filters

    def _sliding(self) -> Sliding:
        return conv_transpose, (self.strides, self.padding, self.output_padding, self.dilation_rate)


class Conv1DTranspose(ConvTranspose):
    """The transpose of `Conv1D`: (batch, time, channels) to (batch, new time, filters).

    Step t adds kernel[k] @ x[t] to output t strides + k dilation_rate. "valid" keeps all of those
    outputs, and "same" keeps time * strides. `output_padding` picks among the lengths that a
    strided `Conv1D` maps to `time`. A masked row gives what it gives with its masked steps deleted.

    The weights are `kernel` (kernel_size, filters, channels) and `bias` (filters,).
    """

    rank = 1


class Conv2DTranspose(ConvTranspose):
    """As `Conv1DTranspose`, for (batch, height, width, channels), and without masks.

    `kernel` is (kernel height, kernel width, filters, channels).
    """

    rank = 2


class Conv3DTranspose(ConvTranspose):
    """As `Conv1DTranspose`, for (batch, depth, height, width, channels), and without masks.

    `kernel` is (kernel depth, kernel height, kernel width, filters, channels).
    """

    rank = 3

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,  # Keras has these two the other way round in 3D alone
        output_padding: Any = None,
        *args: Any,
        **options: Any,
    ) -> None:
        super().__init__(
            filters, kernel_size, strides, padding, output_padding, data_format, *args, **options
        )
