"""A linear-chain conditional random field as plain functions, and the loss of `layers.CRF`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import tensor as ops
from ...layers.chains import Chain
from ...layers.crf import Tagging
from ...layers.masking import with_mask
from ...layers.sequence_checks import padded_rows, require_equal_rows, scores_of, shared_mask
from ...tensor.core import Tensor, TensorLike
from ..items import WHOLE_ROWS_HINT
from ..loss import MEAN, BuiltInLoss
from ..placement import on_device_of


@on_device_of("potentials")
def crf_log_likelihood(
    tags: TensorLike,
    potentials: TensorLike,
    transitions: TensorLike,
    mask: TensorLike = None,
    start: TensorLike = None,
    end: TensorLike = None,
) -> Tensor:
    """score(tags) - log Σ exp(score(y)) over all sequences of tags y: (batch,).

        score(y) = start[y₁] + Σₜ potentials[t, yₜ] + Σₜ transitions[yₜ₋₁, yₜ] + end[y_last]

    t runs over the real steps, so a transition reaches across a gap. A score of -inf forbids.

    Parameters
    ----------
    tags : (batch, time) whole numbers. Steps that they mask are left out too.
    potentials : (batch, time, n)
    transitions : (n, n), from the row's tag to the column's
    mask : (batch, time) booleans. Steps that the potentials mask are left out too.
    start, end : (n,); zeros by default
    """
    require_equal_rows(tags, potentials)
    chain, path = _chain(potentials, transitions, mask, start, end).paired_with(tags)
    return -chain.surprise(path)


@on_device_of("potentials")
def crf_decode(
    potentials: TensorLike,
    transitions: TensorLike,
    mask: TensorLike = None,
    start: TensorLike = None,
    end: TensorLike = None,
    return_scores: bool = False,
) -> Any:
    """The tags of the highest score (Viterbi): (batch, time), with the mask, and 0 for padding.

    The arguments are those of `crf_log_likelihood`. With `return_scores`, the result is the tags
    and their scores, (batch,).
    """
    chain = _chain(potentials, transitions, mask, start, end)
    tags, scores = chain.best_path()
    if (undecided := ~np.isfinite(scores.numpy())).any():
        row = undecided.argmax()
        raise ValueError(f"row {row} has no best path: its top score is {scores.numpy()[row]}")
    tags.mask = chain.mask
    return (tags, scores) if return_scores else tags


@on_device_of("potentials")
def crf_marginals(
    potentials: TensorLike,
    transitions: TensorLike,
    mask: TensorLike = None,
    start: TensorLike = None,
    end: TensorLike = None,
) -> Tensor:
    """The probability of each tag at each step: (batch, time, n), with the mask, and 0 for padding.

    The arguments are those of `crf_log_likelihood`.
    """
    chain = _chain(potentials, transitions, mask, start, end)
    return with_mask(chain.marginals(), chain.mask)


def _chain(
    potentials: TensorLike,
    transitions: TensorLike,
    mask: TensorLike,
    start: TensorLike,
    end: TensorLike,
) -> Chain:
    given = scores_of("potentials", padded_rows(potentials), "tags")
    count = given.shape[2]

    def checked(role: str, scores: TensorLike, shape: tuple[int, ...]) -> Tensor:
        found = ops.convert_to_tensor(scores, given.dtype)
        if found.shape != shape:
            raise ValueError(f"expected {role} of shape {shape}, got shape {found.shape}")
        return found

    return Chain(
        with_mask(given, None),
        checked("transitions", transitions, (count, count)),
        checked("start", np.zeros(count) if start is None else start, (count,)),
        checked("end", np.zeros(count) if end is None else end, (count,)),
        shared_mask(given, given.mask, mask),
    )


class CRFLoss(BuiltInLoss):
    """The mean of -`crf_log_likelihood` over the rows, for tags and the output of a `layers.CRF`.

    Its name in `compile` is "crf". Rows without a real step do not count. Weights are (batch,).
    It is computed in the layer's dtype.
    """

    _options = ()

    def __init__(self, reduction: str | None = MEAN, name: str | None = "crf") -> None:
        super().__init__(name, reduction)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if not isinstance(y_pred, Tagging):
            raise TypeError(
                "expected the very output of a layers.CRF, with no layer or op after it. For "
                f"potentials and transitions of your own, use crf_log_likelihood{WHOLE_ROWS_HINT}"
            )
        real = shared_mask(y_pred, y_pred.chain.mask, y_pred.mask)
        chain, tags = y_pred.chain._replace(mask=real).paired_with(y_true)
        values = chain.surprise(tags)
        values.mask = None if chain.mask is None else ops.any(chain.mask, 1)
        return values

    @on_device_of("y_pred")
    def item_values(self, y_true: TensorLike, y_pred: TensorLike) -> Tensor:
        return self.call(padded_rows(y_true), y_pred)  # a cast would lose the chain
