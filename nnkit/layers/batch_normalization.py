"""Batch normalisation."""

from __future__ import annotations

from typing import Any

from .. import tensor as ops
from ..compiler import jit
from ..optim.guard import check_finite
from ..tensor.core import Tensor
from ..tensor.modes import modes
from . import initializers
from .arguments import checked_number
from .masking import with_mask, zeroed
from .normalization import (
    GammaBetaNormalization,
    along,
    count_in_rows,
    scaled_and_shifted,
    whole_batch_moments,
)


@jit
def _normalized(
    x: Tensor,
    mask: Tensor | None,
    moments: list[Tensor],
    gamma: Tensor | None,
    beta: Tensor | None,
    axis: int,
    epsilon: float,
) -> Tensor:
    mean, variance = moments
    factor = ops.rsqrt(variance + epsilon)
    factor = factor if gamma is None else factor * gamma
    centred = zeroed(x, mask) - along(mean, (axis,), x.ndim)
    return zeroed(scaled_and_shifted(centred, factor, beta, (axis,)), mask)


@jit
def _moments(x: Tensor, mask: Tensor | None, axis: int) -> tuple[Tensor, Tensor]:
    within_rows = [other for other in range(1, x.ndim) if other != axis]
    count = count_in_rows(x, mask, within_rows)
    count = max(len(x) * count, 1) if mask is None else ops.maximum(ops.sum(count), 1)

    def mean(values: Tensor) -> Tensor:
        return ops.sum(ops.sum(values, within_rows), 0) / count  # two short sums round less

    # The moments are taken about a rough mean, so that a large one costs no digits. They do not
    # depend on that pivot, which therefore needs no gradient.
    pivot = mean(zeroed(x, mask)).detach()
    centred = zeroed(x - along(pivot, (axis,), x.ndim), mask)
    shift = mean(centred)
    return pivot + shift, ops.relu(mean(ops.square(centred)) - ops.square(shift))


def _in_training(
    x: Tensor, mask: Tensor | None, moving: list[Tensor], momentum: float, *settings: Any
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The output, the batch's variance, and the next moving mean and variance."""
    gamma, beta, axis, epsilon = settings
    mean, variance, usable = whole_batch_moments(x, mask, *_moments(x, mask, axis))
    moved = [
        ops.where(usable, old * momentum + new.detach() * (1 - momentum), old)
        for old, new in zip(moving, (mean, variance), strict=True)
    ]
    y = _normalized(x, mask, [mean, variance], gamma, beta, axis, epsilon)
    return y, variance.detach(), moved


# This mixes rows, so it runs on one thread. It is bound by memory: split into passes that threads
# can share, it writes the input's gradient in two parts, and is no faster.
_in_one_process = jit(_in_training)


class BatchNormalization(GammaBetaNormalization):
    """gamma (x - mean) / √(variance + epsilon) + beta, for each channel at `axis`.

    In training, mean and variance are the batch's own, over all other axes and real steps only,
    and each moving statistic becomes momentum × itself + (1 - momentum) × the batch's. A batch that
    is empty, all padding or not finite leaves them as they are. Outside training, or when the layer
    is frozen, the moving statistics are used.

    The weights, each (channels,), are `gamma` (with `scale`), `beta` (with `center`),
    `moving_mean` and `moving_variance`.
    """

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        **options: Any,
    ) -> None:
        super().__init__(
            axis, epsilon, center, scale, beta_initializer, gamma_initializer, **options
        )
        self._require_one_axis()
        self.momentum = checked_number(self, "momentum", momentum, 0, 1)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        shape = self._weight_shape(input_shape)
        self.moving_mean = self.add_weight(
            shape, self.moving_mean_initializer, trainable=False, name="moving_mean"
        )
        self.moving_variance = self.add_weight(
            shape, self.moving_variance_initializer, trainable=False, name="moving_variance"
        )

    def call(self, inputs: Tensor, training: bool = False, mask: Tensor | None = None) -> Tensor:
        x = with_mask(self._checked(inputs), None)
        moving: list[Tensor] = [self.moving_mean, self.moving_variance]
        settings = self.gamma, self.beta, self._axes[0], self.epsilon
        if not (training and self.trainable and (x.size or modes.share)):  # others have rows
            return _normalized(x, mask, moving, *settings)
        train = _in_one_process if modes.share is None else _in_training
        y, variance, moved = train(x, mask, moving, self.momentum, *settings)
        for statistic, value in zip(moving, moved, strict=True):
            statistic.assign(value)
        check_finite(f"the variance of the batch in {self!r}", variance)
        return y
