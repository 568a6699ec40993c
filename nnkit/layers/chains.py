"""The dynamic programs of a linear-chain conditional random field."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import tensor as ops
from ..compiler import jit
from ..compiler.api import scan_layer
from ..tensor.core import BOOL, INT, Tensor, TensorLike
from ..tensor.devices import is_cuda
from ..tensor.modes import modes
from .masking import where_real
from .sequence_checks import checked_labels, padded_rows, shared_mask

_Move: TypeAlias = Callable[[Tensor], Tensor]
"""From the scores (batch, tags) of the paths that end in each tag, to those that enter each."""


class _Front(NamedTuple):
    """Where a sweep has got to. What grows with the length is kept apart, so that float32 keeps
    its digits: the paths that end in each tag score `scores + offset`."""

    scores: Tensor
    offset: Tensor
    """(batch,) float64"""
    started: Tensor
    """(batch,): whether there has been a real step."""


class Chain(NamedTuple):
    """score(y) = start[y₁] + Σₜ potentials[t, yₜ] + Σₜ transitions[yₜ₋₁, yₜ] + end[y_last]

    t runs over a row's real steps, so a transition reaches across a gap. A row without any has one
    path, the empty one, of score 0.
    """

    potentials: Tensor
    """(batch, time, tags), without a mask of its own."""
    transitions: Tensor
    start: Tensor
    end: Tensor
    mask: Tensor | None

    def paired_with(self, tags: TensorLike) -> tuple[Chain, Tensor]:
        """This chain on the steps that are real in `tags` too, and the checked tags."""
        given, (rows, steps, count) = padded_rows(tags), self.potentials.shape
        if given.shape == (rows, steps, 1):
            given = ops.squeeze(given, 2)
        if given.shape != (rows, steps):
            raise ValueError(f"expected tags of shape {(rows, steps)}, got shape {given.shape}")
        mask = shared_mask(self.potentials, self.mask, given.mask)
        real = np.ones((rows, steps), bool) if mask is None else mask.numpy()
        path = Tensor(checked_labels("tags", given, real, count, 0), INT, device=self.end.device)
        return self._replace(mask=mask), path

    def surprise(self, path: Tensor) -> Tensor:
        """-log p(path), (batch,), for a result of `paired_with`."""
        move, transitions, start = _summing(self.transitions), self.transitions, self.start

        def step(carry: Any, x: tuple[Tensor, Tensor]) -> tuple[Any, tuple[()]]:
            (front, previous), (potentials, tag) = carry, x
            own = ops.where(front.started, transitions[previous, tag], start[tag])
            own = own + ops.take_along_axis(potentials, tag[:, None], 1)[:, 0]
            front = _advanced(front, move, start, potentials)[0]
            return (front._replace(offset=front.offset - ops.cast(own, np.float64)), tag), ()

        init = self._first_front(), self._zeros(INT)
        ((scores, offset, started), last), _ = self._scan(step, init, (self.potentials, path))
        return _surprise_at_end(scores, offset, started, self.end, last)

    def best_path(self) -> tuple[Tensor, Tensor]:
        """Viterbi's (batch, time) tags, 0 for padding, and their (batch,) scores."""

        def step(following: Any, step_scores: tuple[Tensor, Tensor]) -> tuple[Any, Tensor]:
            tag = ops.argmax(step_scores[0] + step_scores[1] + following, 1)
            return ops.take(into, tag, 0), tag

        with ops.no_grad():
            into = self.transitions.T
            front, entering = self._sweep(lambda scores: ops.max(scores[:, None] + into, 2))
            end = ops.broadcast_to(self.end, front.scores.shape)
            _, tags = self._scan(step, end, (entering, self.potentials), reverse=True)
            return tags, _top_score(*front, self.end)

    def marginals(self) -> Tensor:
        """The probability of each tag at each step: (batch, time, tags), 0 for padding."""
        before = self._sweep(_summing(self.transitions))[1]
        after = self._replace(start=self.end)._sweep(_summing(self.transitions.T), True)[1]
        return _shares(before, self.potentials, after, self.mask)

    def _sweep(self, move: _Move, reverse: bool = False) -> tuple[_Front, Tensor]:
        """The last front, and the scores that enter each step and tag, less a constant a step."""
        start = self.start

        def step(front: _Front, potentials: Tensor) -> tuple[_Front, Tensor]:
            return _advanced(front, move, start, potentials)

        return self._scan(step, self._first_front(), self.potentials, reverse)

    def _scan(self, step: Any, init: Any, xs: Any, reverse: bool = False) -> tuple[Any, Any]:
        return scan_layer(step, step, init, xs, reverse=reverse, mask=self.mask, time_axis=1)

    def _first_front(self) -> _Front:
        scores = self._zeros(self.potentials.dtype, len(self.start))
        return _Front(scores, self._zeros(np.float64), self._zeros(BOOL))

    def _zeros(self, dtype: Any, *sizes: int) -> Tensor:
        return ops.zeros((len(self.potentials), *sizes), dtype, self.potentials.device)


def _summing(transitions: Tensor) -> _Move:
    """logsumexpᵢ(scores[i] + transitions[i, j]), for scores whose largest is 0.

    As a matrix product it needs an exp a tag instead of one a pair. Scores that underflow are then
    lost, which is below rounding as long as no transition is beyond a third of the range.
    """
    values, limit = transitions.data, math.log(np.finfo(transitions.dtype).max) / 3
    unread = modes.trace is not None or is_cuda(values)  # a GPU would have to be waited for
    if unread or not abs(values).max() <= limit:
        into = transitions.T
        return lambda scores: ops.logsumexp(scores[:, None] + into, 2)
    weights = ops.exp(transitions)

    def move(scores: Tensor) -> Tensor:
        sums = ops.exp(scores) @ weights
        return ops.where(sums == 0, -math.inf, ops.log(ops.where(sums == 0, 1, sums)))

    return move


def _advanced(
    front: _Front, move: _Move, start: Tensor, potentials: Tensor
) -> tuple[_Front, Tensor]:
    """The front after one more step, and the scores that entered that."""
    entering = ops.where(front.started[:, None], move(front.scores), start)
    scores = entering + potentials
    peak = ops.max(ops.stop_gradient(scores), 1, keepdims=True)
    offset = front.offset + ops.cast(peak[:, 0], np.float64)
    scores = scores - ops.where(ops.isinf(peak), 0, peak)
    return _Front(scores, offset, front.started | True), entering


def _ended(offset: Tensor, started: Tensor, ending: Tensor) -> Tensor:
    return ops.cast(offset + ops.cast(ops.where(started, ending, 0), np.float64), ending.dtype)


@jit
def _surprise_at_end(
    scores: Tensor, offset: Tensor, started: Tensor, end: Tensor, last: Tensor
) -> Tensor:
    return _ended(offset, started, ops.logsumexp(scores + end, 1) - end[last])


@jit
def _top_score(scores: Tensor, offset: Tensor, started: Tensor, end: Tensor) -> Tensor:
    return _ended(offset, started, ops.max(scores + end, 1))


@jit
def _shares(before: Tensor, potentials: Tensor, after: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return ops.softmax(before + potentials + after)
    return where_real(mask, ops.softmax(before + where_real(mask, potentials, 0) + after), 0)
