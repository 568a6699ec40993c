"""The arguments of the CTC functions, checked and brought into one form."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...layers.arguments import is_whole
from ...layers.masking import checked_mask, with_mask
from ...layers.sequence_checks import checked_labels, padded_rows, scores_of
from ...tensor.core import Tensor, TensorLike, as_tensor
from ...tensor.devices import moved
from ..targets import known_logits


class Frames(NamedTuple):
    logits: Tensor
    """(batch, time, classes), without a mask."""
    real: np.ndarray
    """(batch, time) booleans."""
    blank: int

    @property
    def all_real(self) -> bool:
        return np.count_nonzero(self.real) == self.real.size


class Targets(NamedTuple):
    labels: np.ndarray
    """(batch, length): each row's labels, then blanks."""
    lengths: np.ndarray


def checked_blank(blank: Any) -> int:
    if not is_whole(blank) or blank < 0:
        raise ValueError(f"expected blank to be an integer from 0 up, got {blank!r}")
    return int(blank)


def checked_frames(
    logits: TensorLike, lengths: TensorLike, blank: int, role: str, only_ranked: bool = False
) -> Frames:
    """`role` is the name of `lengths`. Scores that are `only_ranked` may be probabilities."""
    given = padded_rows(logits)
    found = known_logits(given, "softmax", from_logits=True)
    assert found is not None
    found = scores_of("logits", with_mask(found, None), "classes")
    classes = found.shape[2]
    if checked_blank(blank) >= classes:
        raise ValueError(f"expected blank to be one of the {classes} classes, got {blank}")
    frames = Frames(found, _real_steps(given, lengths, role), int(blank))
    if not only_ranked:
        _refuse_probabilities(frames)
    return frames


def checked_targets(labels: TensorLike, lengths: TensorLike, frames: Frames) -> Targets:
    """Without `lengths`, the blanks at the end of a row are padding too."""
    given, (rows, _, classes), blank = padded_rows(labels), frames.logits.shape, frames.blank
    if given.ndim != 2 or len(given) != rows:
        raise ValueError(f"expected labels of shape ({rows}, length), got shape {given.shape}")
    real = _real_steps(given, lengths, "label_lengths")
    values = checked_labels("labels", given, real, classes, blank)
    blanks = values == blank  # and padding
    if not np.count_nonzero(blanks):
        return Targets(values, real.sum(1))
    if lengths is None:
        real &= ~np.logical_and.accumulate(blanks[:, ::-1], axis=1)[:, ::-1]
    if np.count_nonzero(misplaced := real & blanks):
        row, place = np.argwhere(misplaced)[0]
        raise ValueError(
            f"expected labels other than the blank, {blank}, got it at place {place} of row {row}"
        )
    counts = real.sum(1)
    packed = np.full_like(values, blank)
    packed[np.arange(real.shape[1]) < counts[:, None]] = values[real]
    return Targets(packed, counts)


def _real_steps(x: Tensor, lengths: TensorLike, role: str) -> np.ndarray:
    """Of each row's steps that are not masked, the first `lengths`."""
    rows, steps = x.shape[:2]
    real = np.ones((rows, steps), bool)
    if x.mask is not None:
        real &= checked_mask(x.mask, x).numpy()
    if lengths is None:
        return real
    counts = as_tensor(lengths).numpy()
    if counts.shape not in ((rows,), (rows, 1)) or counts.dtype.kind == "b":
        raise ValueError(
            f"expected {role} as numbers of shape ({rows},), got {counts.dtype}{counts.shape}"
        )
    counts, most = counts.reshape(rows), real.sum(1)
    if (wrong := (counts < 0) | (counts > most) | (np.floor(counts) != counts)).any():
        row = wrong.argmax()
        raise ValueError(
            f"expected {role} that are whole numbers from 0 to {most[row]}, "
            f"got {counts[row]} in row {row}"
        )
    return real & (real.cumsum(1) <= counts[:, None])


def _refuse_probabilities(frames: Frames) -> None:
    """They are valid logits, but hardly meant as such. One frame clears nearly all true logits."""

    def are_distributions(values: np.ndarray) -> bool:
        return bool(values.min() >= 0 and (abs(values.sum(-1) - 1) < 1e-4).all())

    if np.count_nonzero(frames.real):
        first = divmod(int(frames.real.argmax()), frames.real.shape[1])
        if are_distributions(moved(frames.logits.data[first], "cpu")):
            values = frames.logits.numpy()[frames.real]
            if are_distributions(values) and (values % 1).any() and np.ptp(values) > 0:
                raise ValueError(
                    "expected logits, got probabilities: every frame sums to 1. Pass their "
                    "logarithms. If they are logits after all, subtract 1, which changes nothing."
                )
