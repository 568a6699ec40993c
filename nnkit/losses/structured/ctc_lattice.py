"""The recursion over all alignments of labels to frames, for their sum or for the best one."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ... import tensor as ops
from ...compiler import jit
from ...compiler.api import scan_layer
from ...tensor.core import INT, Tensor, wrap
from ...tensor.dispatch import apply, composite
from ...tensor.indexing import GATHER, positions
from ...tensor.windows import Slide, overlap_add, windows
from . import wide
from .ctc_inputs import Frames, Targets

_BLOCK = 8  # states come in multiples of this, since part of a vector is slower than a whole one


def surprise(frames: Frames, targets: Targets, best: bool) -> Tensor:
    """-log of the summed probability of the alignments: (batch,), and inf where there is none.

    With `best` it is that of the likeliest one, and its gradient is -1 at that path's logits.
    Place i has two states: the blank before label i, and that label. The carry holds the weight of
    the paths that may enter each at the next frame, and the log of the weight of all paths.
    """
    logits = frames.logits
    rows, _, classes = logits.shape
    dtype, longest = logits.dtype, int(targets.lengths.max(initial=0))
    labels = np.full((rows, (longest // _BLOCK + 1) * _BLOCK), frames.blank, INT)
    labels[:, :longest] = targets.labels[:, :longest]
    repeats = np.zeros(labels.shape, bool)
    repeats[:, 1:] = labels[:, 1:] == labels[:, :-1]
    constant = wrap if logits.device == "cpu" else functools.partial(Tensor, device="cuda")
    emitted, needs_blank = constant(labels), constant(repeats)
    is_blank, none_before, *start = map(
        constant, _by_size(*labels.shape, classes, frames.blank, dtype)
    )

    def step(carry: Any, frame: Tensor) -> tuple[Any, tuple[()]]:
        to_blank, to_label, total = carry
        scores, total = _scores_and_total(frame, total)
        # take_along_axis, but with row numbers that the compiler can tell for its own.
        own = apply(GATHER, scores, positions(to_label[0], 0), emitted, wrap_negative=False)
        blank = wide.times_exp(to_blank, ops.sum(scores * is_blank, 1, keepdims=True))
        m, n = label = wide.times_exp(to_label, own)
        to_blank = wide.combined(blank, [_moved_on(m), _moved_on(n) + none_before], best)
        arriving = [ops.where(needs_blank, *pair) for pair in zip(blank, to_blank, strict=True)]
        return (to_blank, wide.combined(label, arriving, best), total), ()

    init = start, start, constant(np.zeros((rows, 1)))
    mask = None if frames.all_real else constant(frames.real)
    (to_blank, _, total), _ = scan_layer(step, step, init, logits, mask=mask, time_axis=1)
    return _ending(to_blank, total.detach() if best else total, constant(targets.lengths[:, None]))


@functools.lru_cache(16)
def _by_size(rows: int, places: int, classes: int, blank: int, dtype: np.dtype) -> list[np.ndarray]:
    """Which class is the blank; nothing before place 0; and the start, all weight at place 0."""
    is_blank, none_before = np.zeros(classes, dtype), np.zeros(places, dtype)
    only_first = np.full((rows, places), wide.NOTHING, dtype)
    is_blank[blank], none_before[0], only_first[:, 0] = 1, wide.NOTHING, 0
    return [is_blank, none_before, np.ones_like(only_first), only_first]


@composite
def _scores_and_total(frame: Tensor, total: Tensor) -> list[Tensor]:
    scores = frame - ops.max(ops.stop_gradient(frame), 1, keepdims=True)
    scores = ops.where(scores < wide.NOTHING, wide.NOTHING, scores)
    normaliser = ops.log(ops.sum(ops.exp(scores), 1, keepdims=True))
    return [scores, total + ops.cast(normaliser, total.dtype)]


@composite
def _moved_on(x: Tensor) -> Tensor:
    """x[:, i - 1] at i, and 0 at 0. A slice and a join would be compiled anew for each length."""
    places = x.shape[1]
    longer = overlap_add(ops.expand_dims(x, (2, 3)), [places + _BLOCK], [Slide(1, start=1)])
    return ops.squeeze(windows(longer, [places], [Slide(1)]), (2, 3))


@jit
def _ending(to_blank: wide.Wide, total: Tensor, lengths: Tensor) -> Tensor:
    """The paths that may enter the blank after the last label are the complete ones."""
    weight = wide.logarithm([ops.take_along_axis(x, lengths, 1) for x in to_blank])
    return ops.cast(ops.squeeze(total - weight, 1), to_blank[0].dtype)
