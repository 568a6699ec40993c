"""Masked sequences in layers that mix neighbouring steps.

Each row's real steps are closed up into one run, with a neutral value around it. The layer then
runs as on any batch, and its outputs are spread out again. Positions are worked out from the mask
alone, on the host; steps that are already in place are not moved.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ... import tensor as ops
from ...compiler import jit
from ...tensor.convolution import same_padding
from ...tensor.core import Tensor, with_logits_alike
from ..masking import where_real
from .geometry import Geometry

Mask: TypeAlias = np.ndarray  # (batch, time) booleans


def output_mask(mask: Mask, geometry: Geometry) -> Mask:
    """Padding keeps its place between the real steps, scaled as the length is.

    So layers whose changes of length cancel put each output back at its input's step.
    """
    lengths = mask.sum(1)
    counts = geometry.output_size(lengths)
    size = geometry.output_size(_working_size(mask, geometry))
    if np.array_equal(mask, _leading(lengths, mask.shape[1])):
        return _leading(counts, size)
    padding_so_far = np.zeros(mask.shape, int)  # before each row's first, second... real step
    padding_so_far[_leading(lengths, mask.shape[1])] = np.cumsum(~mask, 1)[mask]
    rows, outputs = np.nonzero(_leading(counts, size))
    inputs = np.minimum(outputs * geometry.down // geometry.up, lengths[rows] - 1)
    result = np.zeros((len(mask), size), bool)
    result[rows, outputs + padding_so_far[rows, inputs] * geometry.up // geometry.down] = True
    return result


def over_real_steps(
    transform: Callable[[Tensor, Tensor, Tensor], Tensor],
    x: Tensor,
    mask: Mask,
    geometry: Geometry,
    neutral: float,
) -> Tensor:
    """`transform` of each row's real steps by themselves, laid out as `output_mask` says.

    It is given the closed-up rows, their mask and that of its result, and must treat `neutral`
    as it treats its own padding.
    """
    lengths, size = mask.sum(1), _working_size(mask, geometry)
    strides_skipped = (np.cumsum(mask, 1) == 0).sum(1) // geometry.down * (lengths > 0)
    starts = strides_skipped * geometry.down
    if geometry.centred and geometry.down > 1:
        # The layer pads for the size of the batch. A whole number of strides gets the least, so
        # each row can make up the rest of its own padding by starting later.
        size += -size % geometry.down
        before = np.array([same_padding(n, geometry.centred)[0] for n in [size, *lengths.tolist()]])
        starts += before[1:] - before[0]
    closed_up = _runs(starts, lengths, size)
    computed = _runs(
        strides_skipped * geometry.up, geometry.output_size(lengths), geometry.output_size(size)
    )
    masks = [Tensor(real, device=x.device) for real in (closed_up, computed)]
    y = transform(_moved(x, mask, closed_up, neutral), *masks)
    spread_out = output_mask(mask, geometry)
    return with_logits_alike(lambda values: _moved(values, computed, spread_out, False), y)


def _working_size(mask: Mask, geometry: Geometry) -> int:
    """A batch of rows that are all too short must not fail where more padding would save it."""
    return max(mask.shape[1], geometry.least_size)


def _leading(lengths: np.ndarray, size: int) -> Mask:
    return np.arange(size) < lengths[:, None]


def _runs(starts: np.ndarray, lengths: np.ndarray, size: int) -> Mask:
    steps = np.arange(size) - starts[:, None]
    return (steps >= 0) & (steps < lengths[:, None])


def _moved(x: Tensor, source: Mask, target: Mask, padding: float) -> Tensor:
    """The steps of `x` at `source`, in their order at `target`, and `padding` elsewhere."""
    real = Tensor(target, device=x.device)
    if np.array_equal(source, target):
        return _selected(real, x, padding)
    if not source.shape[1]:
        x = ops.pad(x, ((0, 0), (0, 1), (0, 0)))  # something to index
    steps = np.zeros(target.shape, int)
    steps[target] = np.nonzero(source)[1]
    return _gathered(real, x, Tensor(steps, device=x.device), padding)


_selected = jit(where_real)


@jit
def _gathered(real: Tensor, x: Tensor, steps: Tensor, padding: float) -> Tensor:
    return where_real(real, ops.take_along_axis(x, ops.expand_dims(steps, 2), axis=1), padding)
