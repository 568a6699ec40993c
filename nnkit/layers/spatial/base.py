"""What layers over time or space share: their axes, checks and treatment of masks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from ... import tensor as ops
from ...tensor.core import Tensor
from ..arguments import is_channels_first, is_whole
from ..checks import require_tensor
from ..layer import Layer
from ..masking import with_mask
from . import sequences
from .geometry import Geometry

_AXIS_NAMES = {1: ("time",), 2: ("height", "width"), 3: ("depth", "height", "width")}


def checked_sizes(owner: object, name: str, value: Any, count: int, least: int = 1) -> tuple:
    """`count` integers, given one by one or as one for all."""
    sizes = tuple(value) if is_sequence(value) else (value,) * count
    if len(sizes) != count or not all(is_whole(size) and size >= least for size in sizes):
        raise ValueError(
            f"{type(owner).__name__}: expected {name} to be an integer of {least} or more, "
            f"or a tuple of {count} of them, got {value!r}"
        )
    return tuple(map(int, sizes))


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim > 0)


class SpatialLayer(Layer):
    """A layer over `rank` axes, which lie between the batch and the channels, or after both."""

    rank: ClassVar[int]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "rank" in vars(cls):
            cls.supports_masking = cls.rank == 1

    def __init__(self, data_format: str | None, **options: Any) -> None:
        super().__init__(**options)
        self._channels_first = is_channels_first(self, data_format)
        self.data_format = data_format or "channels_last"
        self._axes = tuple(range(1 + self._channels_first, 1 + self._channels_first + self.rank))

    def _require_shape(self, shape: Any, channels: int | None = None) -> None:
        if (
            not isinstance(shape, (tuple, list))
            or len(shape) != self.rank + 2
            or not isinstance(found := self._channels_in(shape), (int, np.integer))
            or channels not in (None, found)
        ):
            names = ["batch", *_AXIS_NAMES[self.rank]]
            names.insert(1 if self._channels_first else len(names), str(channels or "channels"))
            raise ValueError(f"expected one input of shape ({', '.join(names)}), got shape {shape}")

    def _channels_in(self, shape: Sequence[Any]) -> Any:
        return shape[1 if self._channels_first else -1]

    def _require_sizes(self, shape: Sequence[Any], least: Sequence[int]) -> None:
        if not any(map(operator.lt, shape[self._axes[0] :], least)):
            return
        for name, axis, size in zip(_AXIS_NAMES[self.rank], self._axes, least, strict=True):
            if shape[axis] < size:
                raise ValueError(
                    f"the input is too small: expected its {name} axis to have size {size} or "
                    f"more, got shape {shape} ({self.data_format})"
                )

    def _without_mask(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """`x` and its mask apart. It keeps one that a subclass's `call` did not hand on."""
        mask = x.mask if mask is None else mask
        if mask is None:
            return x, None
        if self.rank > 1 or self._channels_first:
            raise ValueError(
                "got a masked input but does not support masking: a mask marks the steps of "
                "(batch, time, channels), so it needs a 1D layer with channels last"
            )
        return with_mask(x, None), mask

    def _as_floats(self, x: Tensor) -> Tensor:
        return x if x.dtype.kind == "f" else ops.cast(x, self.dtype)

    def _with_channels_last(self, function: Callable[..., Tensor], x: Tensor, *args: Any) -> Tensor:
        """`function(x, *args)`, for a function that takes and gives the channels last."""
        if not self._channels_first:
            return function(x, *args)
        return ops.moveaxis(function(ops.moveaxis(x, 1, -1), *args), -1, 1)


class LocalLayer(SpatialLayer):
    """Each output comes from the inputs near one position.

    Subclasses give a geometry and `_transform`, and get their checks and masking from those.
    """

    _channels: int | None = None  # if the weights fix them
    _neutral: ClassVar[float] = False  # what the layer pads with; a zero that widens no dtype
    _needs_floats: ClassVar[bool] = True

    def _set_geometry(self, axes: Iterable[Geometry]) -> None:
        self._geometry = tuple(axes)
        self._least_sizes = tuple(axis.least_size for axis in self._geometry)

    def _transform(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _transform_padded(self, x: Tensor, real_inputs: Tensor, real_outputs: Tensor) -> Tensor:
        """For rows that are each one run of real steps amid `_neutral`. Only real outputs count."""
        return self._transform(x)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        self._require_shape(require_tensor(inputs).shape, self._channels)
        x, mask = self._without_mask(inputs, mask)
        if self._needs_floats:
            x = self._as_floats(x)
        if mask is None:
            self._require_sizes(x.shape, self._least_sizes)
            return self._transform(x)
        return sequences.over_real_steps(
            self._transform_padded, x, mask.numpy(), self._geometry[0], self._neutral
        )

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Tensor | None:
        if previous_mask is None:
            return None
        real = Tensor(previous_mask)
        return Tensor(sequences.output_mask(real.numpy(), self._geometry[0]), device=real.device)
