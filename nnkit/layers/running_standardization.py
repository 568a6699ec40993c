"""Standardising by running statistics, in training too."""

from __future__ import annotations

from typing import Any

from .. import tensor as ops
from ..compiler import jit
from ..optim.guard import check_finite
from ..tensor.core import Tensor
from ..tensor.modes import modes
from ..tensor.op import checked_axes
from .arguments import checked_integers, checked_number
from .checks import one_shape, refuse_mask, require_shape
from .layer import Layer
from .masking import with_mask, zeroed
from .normalization import along, count_in_rows, whole_batch_moments


class RunningStandardization(Layer):
    """(x - moving_mean) / max(1, √moving_variance), as for the learning signal of an estimator.

    In training, each statistic first becomes momentum × itself + (1 - momentum) × the batch's, over
    the real steps; the first batch replaces them. No gradient flows through them. A batch that is
    empty, all padding or not finite leaves them as they are, and so does a frozen layer.

    The weights are `moving_mean`, `moving_variance` and `started`, which is 0 before that batch.

    Parameters
    ----------
    momentum : from 0 to 1
    axis : None for one mean and variance in all, or the axes whose elements each have their own
    """

    supports_masking = True

    def __init__(self, momentum: float = 0.9, axis: Any = None, **options: Any) -> None:
        super().__init__(**options)
        self.momentum, self.axis = checked_number(self, "momentum", momentum, 0, 1), axis
        self._given_axes = () if axis is None else checked_integers(self, "axis", axis)

    def build(self, input_shape: Any) -> None:
        shape = one_shape(input_shape)
        self._axes = checked_axes(self._given_axes, len(shape))
        sizes: Any = [shape[axis] for axis in self._axes]
        if 0 in self._axes or None in sizes:
            raise ValueError(
                f"expected axes of known size after the batch, got axis {self.axis} of {shape}"
            )
        self._shape = tuple(n if axis in self._axes else None for axis, n in enumerate(shape))
        self.moving_mean = self.add_weight(sizes, "zeros", trainable=False, name="moving_mean")
        self.moving_variance = self.add_weight(
            sizes, "ones", trainable=False, name="moving_variance"
        )
        self.started = self.add_weight((), "zeros", trainable=False, name="started")

    def call(self, inputs: Tensor, training: bool = False, mask: Tensor | None = None) -> Tensor:
        require_shape(inputs, self._shape)
        if 1 in self._axes:
            refuse_mask(inputs, "it has statistics for each step")
        x = ops.cast(with_mask(inputs, None), self.dtype)
        moving: list[Tensor] = [self.moving_mean, self.moving_variance, self.started]
        if training and self.trainable and (x.size or modes.share):  # other ranks have rows
            move = _moved_in_one_process if modes.share is None else _moved
            variance, moved = move(x.detach(), mask, moving, self.momentum, self._axes)
            check_finite(f"the variance of the batch in {self!r}", variance)
            for statistic, value in zip(moving, moved, strict=True):
                statistic.assign(value)
        return _standardized(x, mask, self.moving_mean, self.moving_variance, self._axes)


def _spread(statistic: Tensor, axes: tuple[int, ...], x: Tensor) -> Tensor:
    return along(statistic, axes, x.ndim) if axes else statistic


def _moved(
    x: Tensor, mask: Tensor | None, moving: list[Tensor], momentum: float, axes: tuple[int, ...]
) -> tuple[Tensor, list[Tensor]]:
    """The batch's variance, and the next values of the weights."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    if mask is None:
        count = max(count_in_rows(x, None, others), 1)
    else:
        count = ops.maximum(ops.sum(count_in_rows(x, mask, others[1:])), 1)
    mean = ops.sum(zeroed(x, mask), others) / count
    variance = ops.sum(ops.square(zeroed(x - _spread(mean, axes, x), mask)), others) / count
    mean, variance, usable = whole_batch_moments(x, mask, mean, variance)
    kept = ops.where(moving[2] == 0, 0, ops.full_like(moving[2], momentum))
    moved = [
        ops.where(usable, old * kept + new * (1 - kept), old)
        for old, new in zip(moving, (mean, variance), strict=False)
    ]
    return variance, [*moved, ops.where(usable, 1, moving[2])]


_moved_in_one_process = jit(_moved)


@jit
def _standardized(
    x: Tensor, mask: Tensor | None, mean: Tensor, variance: Tensor, axes: tuple[int, ...]
) -> Tensor:
    factor = _spread(ops.rsqrt(ops.maximum(variance, 1)), axes, x)
    return zeroed((x - _spread(mean, axes, x)) * factor, mask)
