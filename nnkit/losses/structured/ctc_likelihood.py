"""Connectionist temporal classification: the loss, and forced alignment."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import tensor as ops
from ...layers.arguments import require_choice
from ...tensor.core import Tensor, TensorLike
from ...tensor.modes import switched
from ..loss import MEAN, BuiltInLoss
from .ctc_inputs import Frames, Targets, checked_blank, checked_frames, checked_targets
from .ctc_lattice import surprise

_ON_IMPOSSIBLE = "raise", "skip"


def ctc_loss(
    labels: TensorLike,
    logits: TensorLike,
    label_lengths: TensorLike = None,
    logit_lengths: TensorLike = None,
    blank: int = 0,
    on_impossible: str = "raise",
    return_skipped: bool = False,
) -> Any:
    """-log Σ Πₜ softmax(logits[t])[path[t]] over the paths that spell the labels: (batch,).

    A path has a class a frame. It spells what is left when its repeats are merged and its blanks
    are then dropped. Masked labels and frames are left out, wherever they are, and the lengths
    do not count them.

    Parameters
    ----------
    labels : (batch, length) whole numbers, or a list of rows
    logits : (batch, time, classes), or a list of rows. A softmax's output stands for its input.
    label_lengths : (batch,). Without it, the blanks at the end of a row are padding.
    logit_lengths : (batch,); by default all frames
    blank : the class that stands for no label
    on_impossible : what to do about a row that no path spells, as with too few frames. "raise"
        names it. "skip" gives it 0 and no gradient.
    return_skipped : also give (batch,) booleans that mark the skipped rows
    """
    require_choice("ctc_loss", "on_impossible", on_impossible, _ON_IMPOSSIBLE)
    frames = checked_frames(logits, logit_lengths, blank, "logit_lengths")
    values, skipped = _losses(frames, checked_targets(labels, label_lengths, frames), on_impossible)
    if not return_skipped:
        return values
    return values, ops.zeros(values.shape, bool, values.device) if skipped is None else skipped


def ctc(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Keras's form of `ctc_loss`: labels (batch, length) padded with the blank 0, and logits."""
    return ctc_loss(y_true, y_pred)


def _losses(frames: Frames, targets: Targets, on_impossible: str) -> tuple[Tensor, Tensor | None]:
    """The values, and which rows were skipped, if any may be."""
    values = surprise(frames, targets, best=False)
    if on_impossible == "raise":
        _require_possible(values, frames, targets, '. To leave it out, use on_impossible="skip".')
        return values, None
    skipped = ops.isinf(values)
    return ops.where(skipped, 0, values), skipped


def _require_possible(values: Tensor, frames: Frames, targets: Targets, hint: str = "") -> None:
    if not np.count_nonzero(impossible := np.isinf(values.numpy())):
        return
    row = impossible.argmax()
    labels, given = targets.labels[row, : targets.lengths[row]], frames.real[row].sum()
    needed = len(labels) + np.count_nonzero(labels[1:] == labels[:-1])
    reason = "each path that spells its labels has a logit of -inf"
    if needed > given:
        reason = (
            f"its {len(labels)} labels need {needed} frames, with a blank between equal "
            f"neighbours, and it has {given}"
        )
    raise ValueError(f"row {row} of the batch cannot be aligned: {reason}{hint}")


def ctc_align(
    labels: TensorLike,
    logits: TensorLike,
    label_lengths: TensorLike = None,
    logit_lengths: TensorLike = None,
    blank: int = 0,
    return_scores: bool = False,
) -> Any:
    """The likeliest path that spells the labels: (batch, time) classes, with the frames' mask.

    The arguments are those of `ctc_loss`. Padded frames get the blank. With `return_scores`, the
    result is the paths and their log probabilities, (batch,).
    """
    frames = checked_frames(logits, logit_lengths, blank, "logit_lengths")
    targets = checked_targets(labels, label_lengths, frames)
    source = Tensor(frames.logits, requires_grad=True)
    with switched("recording", True):
        best = -surprise(frames._replace(logits=source), targets, best=True)
    scores = best.detach()
    _require_possible(scores, frames, targets)
    if (unknown := np.isnan(scores.numpy())).any():
        raise ValueError(f"expected logits that have a softmax, got NaN in row {unknown.argmax()}")
    # The gradient of a maximum marks the winner: here, a class in each frame.
    (marks,) = ops.grad(best, [source], grad_outputs=ops.ones_like(best), allow_unused=True)
    real = Tensor(frames.real, device=source.device)
    paths = ops.where(real, ops.argmax(source.detach() if marks is None else marks, 2), blank)
    paths.mask = real
    return (paths, scores) if return_scores else paths


class CTC(BuiltInLoss):
    """The mean of `ctc_loss` over the rows, for labels (batch, length) and logits.

    Frame counts come from the mask of the logits. Labels are padded with the blank, or masked.
    Skipped rows, and those with neither frames nor labels, do not count. Weights are (batch,).

    Attributes
    ----------
    skipped : how many rows `on_impossible="skip"` has left out so far. It may be set back to 0.
    """

    supports_masking = True
    _options = ("blank", "on_impossible")
    not_saved = ("skipped",)

    def __init__(
        self,
        reduction: str | None = MEAN,
        name: str | None = "ctc",
        dtype: Any = None,
        blank: int = 0,
        on_impossible: str = "raise",
    ) -> None:
        super().__init__(name, reduction, dtype)
        require_choice(self.name, "on_impossible", on_impossible, _ON_IMPOSSIBLE)
        self.blank, self.on_impossible, self.skipped = checked_blank(blank), on_impossible, 0

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        frames = checked_frames(y_pred, None, self.blank, "logit_lengths")
        targets = checked_targets(y_true, None, frames)
        values, skipped = _losses(frames, targets, self.on_impossible)
        if skipped is None and frames.all_real and frames.real.size:
            return values
        counted = frames.real.any(1)
        if skipped is not None:
            left_out = skipped.numpy()
            self.skipped += int(left_out.sum())
            counted &= ~left_out
        values.mask = None if counted.all() else Tensor(counted, device=values.device)
        return values
