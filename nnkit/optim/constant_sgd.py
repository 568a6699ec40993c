"""Gradient descent as a sampler of the posterior."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import tensor as ops
from ..compiler import jit
from ..layers.arguments import checked_number
from ..tensor.core import Tensor
from ..tensor.modes import modes, switched
from ..tensor.per_example import per_example_grad
from .changes import Changes
from .counting import Term, counted
from .gradients import Gradients, checked, norms, require_some
from .guard import check_finite
from .optimizer import LearningRate
from .sgd import LossReading

_MOST_FOR_FULL = 4096
_TRUSTED_DEGREES = 32  # of freedom in C
_MOST_PASSES = 10  # without two gradients that differ; one odd example is then missed 1 in e¹⁰


def _moments(rows: Tensor, diagonal: bool) -> tuple[Tensor, Tensor]:
    """The mean and the sample covariance of (examples, n), in float64.

    They are measured from the first row. Equal numbers can differ from their mean by rounding,
    which would pass for a variance.
    """
    size, first = len(rows), ops.cast(rows[0], np.float64)
    differences = ops.cast(rows, np.float64) - first
    shift = ops.sum(differences, 0) / size
    if diagonal:
        products = ops.sum(ops.square(differences), 0) - ops.square(shift) * size
    else:
        products = differences.T @ differences - shift[:, None] * (shift * size)
    return first + shift, products / (size - 1)


_fused_moments = jit(_moments)


class ConstantSGD(LossReading):
    """Constant SGD (Mandt, Hoffman and Blei 2017), whose weights sample the posterior.

    An example's loss must be -log p(example | w) - log p(w) / N, for N examples, and a batch must
    be drawn with replacement, as `fit` then does. For S examples with mean gradient g, at step t:

        C = C + (covariance of the examples' gradients - C) 2 / (t + 1)
        w = w - rate (2 S / N) C⁻¹ g min(1, t (S - 1) / 32)²

    The batches supply all the noise. The samples are right for a near-Gaussian posterior and
    S much smaller than N. The `loss_fn` of `step` gives a loss for each example, as a vector or a
    list; see `nk.per_example_grad`. For the shared options see `Optimizer`.

    Parameters
    ----------
    num_examples : N. By default, the number of rows that `fit` trains on.
    diagonal : keep only the diagonal of C, which gets each variance right only without correlations
    damping : the share by which C is shrunk towards its diagonal, or more in the first steps
    learning_rate : multiplies the covariance of the samples

    Attributes
    ----------
    covariance : C over the flattened weights, in float64: (n, n), or with `diagonal` (n,)
    covariance_steps : t
    """

    not_saved = ("_examples_in_fit",)
    _needs_each_example = True
    _not_read_by_rule = LossReading._not_read_by_rule.union(
        not_saved, ("covariance", "covariance_steps")
    )

    def __init__(
        self,
        num_examples: int | None = None,
        *,
        diagonal: bool = False,
        damping: float = 1e-4,
        learning_rate: LearningRate = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.num_examples = self._checked_count("num_examples", num_examples)
        self.diagonal = bool(diagonal)
        self.damping = checked_number(self, "damping", damping, 0, 1)
        self.covariance: Tensor | None = None
        self.covariance_steps = 0
        self._examples_in_fit: int | None = None

    def _follow_weights(self) -> None:
        super()._follow_weights()
        if self.covariance is not None and self.slots:
            self.covariance = self.covariance.to(next(iter(self.slots)).device)

    def _step_from_loss(
        self, loss_fn: Callable[[], Any], weights: Iterable[Tensor], count: Any
    ) -> Tensor:
        total = self.num_examples or self._examples_in_fit
        if total is None:
            raise ValueError(f"{self.name}: outside fit, expected num_examples, got None")
        losses, weights, share = loss_fn(), list(weights), modes.share
        loss = (
            ops.stack([x.detach() for x in losses]) if isinstance(losses, list | tuple) else losses
        )
        if share is not None and loss.ndim:
            loss = share.joined(loss)
        if loss.ndim == 0 or len(loss) < 2:
            raise ValueError(
                f"{self.name}: expected a loss for each of at least 2 examples, got shape "
                f"{loss.shape}"
            )
        size, loss = len(loss), ops.mean(loss.detach())
        check_finite("the loss", loss)
        grads = zip(weights, per_example_grad(losses, weights, allow_unused=True), strict=True)
        each = {weight: g for weight, g in grads if g is not None}
        if share is not None:
            share.raise_any_failure()
            each = {weight: share.joined(g) for weight, g in each.items()}
        with switched("share", None):
            self._move(each, weights, size, total, count)
        return loss

    def _move(
        self, each: Gradients, weights: list[Tensor], size: int, total: int, count: Any
    ) -> None:
        """By the gradients of each of `size` examples, out of `total`."""
        require_some(self.name, each, weights)
        norms(each, weights)  # which refuses NaN inside `fit`
        rows = [g.reshape(size, -1) for g in each.values()]
        changes = Changes(self.name)
        gain = 2 * size * (self.gradient_accumulation_steps or 1) / total
        direction = self._preconditioned(changes, rows, total) * gain
        ends = itertools.pairwise([0, *itertools.accumulate(weight.size for weight in each)])
        moves = {w: direction[a:b].reshape(w.shape) for w, (a, b) in zip(each, ends, strict=True)}
        gradients = checked(self.name, list(map(moves.get, weights)), weights)
        items = counted(self.name, size if count is None else count)
        self._learn(changes, [Term("", gradients, items)], weights)

    def _preconditioned(self, changes: Changes, parts: list[Tensor], total: int) -> Tensor:
        """C⁻¹ g, for the gradients (examples, n), in parts, of some of `total` examples."""
        size, n = len(parts[0]), sum(part.shape[1] for part in parts)
        if n > _MOST_FOR_FULL and not self.diagonal:
            raise ValueError(
                f"{self.name}: a full covariance serves up to {_MOST_FOR_FULL} numbers, got "
                f"weights with {n}. Pass diagonal=True."
            )
        if self.diagonal:
            moments = zip(*[_fused_moments(part, True) for part in parts], strict=True)
            mean, covariance = map(ops.concatenate, moments)
        else:
            mean, covariance = _moments(ops.concatenate(parts, axis=1), False)
        steps = 1
        if self.covariance is not None and self.covariance.shape == covariance.shape:
            # Later steps count more, so that the way down to the posterior is soon forgotten.
            steps = self.covariance_steps + 1
            covariance = self.covariance + (covariance - self.covariance) * (2 / (steps + 1))
        changes.call(vars(self).update, {"covariance": covariance, "covariance_steps": steps})
        variances = covariance if self.diagonal else ops.diag(covariance)
        degrees = steps * (size - 1)
        if not ops.any(variances != 0):
            if degrees >= max(_TRUSTED_DEGREES, _MOST_PASSES * total):
                raise ValueError(f"{self.name}: all the examples have the same gradient")
            return ops.zeros_like(mean)
        variances = ops.where(variances == 0, ops.mean(variances), variances)
        # A few examples may agree by chance, and so small a C would throw the weights far away.
        mean = mean * min(1, degrees / _TRUSTED_DEGREES) ** 2
        if self.diagonal:
            return mean / variances
        share = max(self.damping, (n / (n + degrees)) ** 2)  # a young C is singular
        return ops.solve(covariance * (1 - share) + ops.diag(variances) * share, mean)
