"""What a model does with one batch."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any, ClassVar

from .. import tensor as ops
from ..layers import penalties
from ..layers.batch_normalization import BatchNormalization
from ..layers.calling import context
from ..layers.config import is_built_in
from ..optim.counting import Means, batch
from ..optim.rehearsing import undone
from ..tensor.core import Tensor
from ..tensor.devices import is_cuda
from ..tensor.modes import modes, switched
from ..tensor.nest import outline
from .compiling import Compiling
from .loss_terms import added_terms, finite_number, means_of
from .managing import managed_step, rows_of
from .resampling import single_rows
from .running_loss import Term, number


class Steps(Compiling):
    """The part of `Model` that learns from, measures and predicts one batch."""

    _loss_takes_training: ClassVar[bool] = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in ("train_step", "test_step", "predict_step"):
            if not hasattr(getattr(cls, name), "is_managed"):
                setattr(cls, name, managed_step(getattr(cls, name)))
        cls._loss_takes_training = "training" in inspect.signature(cls.compute_loss).parameters

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """The loss of one batch: each output's mean over its real items, weighted, and `losses`."""
        parts, terms = [], []
        for name, totals, factor in self._compiled_objective.totals(x, y, y_pred, sample_weight):
            mean, items = totals.mean(), totals.items
            total = number(totals.total) if is_cuda(mean.data) else mean.item() * (items or 1)
            parts.append(mean if factor == 1 else mean * factor)
            terms.append(Term(name, total, items, factor))
        added = penalties.added_by(self.flatten_layers()) if context.losses else []
        if not parts and not added and (y is not None or not self.losses):
            raise ValueError(f"{self!r} has no loss; call compile(optimizer, loss) first")
        if extra := self.losses:
            parts += extra
            terms += added_terms(extra, added, rows_of(y_pred if x is None else x))
        if modes.share is not None or batch.losses is not None:
            means = means_of(parts, terms, len(extra), added)
        if modes.share is not None and self._needs_the_whole_loss(means):
            parts = modes.share.balanced(list(means.values()))
            means = {name: (part, means[name][1]) for name, part in zip(means, parts, strict=True)}
        loss = sum(parts[1:], parts[0])
        self._loss_so_far.add_terms(finite_number(loss), terms)
        if batch.items is not None:
            batch.items = terms[0].items
        if batch.losses is not None:
            batch.losses.append((loss, means))
        return loss

    def _needs_the_whole_loss(self, means: Means) -> bool:
        """Whether a rank cannot leave it to the optimizer and the logs to add up the ranks."""
        readers = self.compute_loss, self.train_step
        if not all(map(is_built_in, readers if modes.recording else (*readers, self.test_step))):
            return True
        return modes.recording and (modes.share.crossed or len(means) > 1)

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
    ) -> dict[str, Any]:
        """Add one batch to the compiled metrics, and give `get_metrics_result()`."""
        self._compiled_objective.measure(y, y_pred, sample_weight)
        return {} if self._compiled_objective.deferring else self.get_metrics_result()

    @managed_step
    def train_step(self, data: Any) -> dict[str, Any]:
        """Learn from one batch: x, (x, y) or (x, y, sample_weight), as tensors.

        An override returns a dict of numbers, which `fit` averages over the epoch, and of
        `Metric` results, which it takes as they are.
        """
        if self.optimizer is None:
            raise ValueError(f"{self!r} has no optimizer; call compile(optimizer, loss) first")
        if self.optimizer._needs_the_loss or self.optimizer.gradient_accumulation_steps:
            return self._step_by_optimizer(data)
        loss, logs = self._loss_and_logs(data, training=True)
        weights = self.trainable_weights
        self.optimizer.apply(ops.grad(loss, weights, allow_unused=True), weights)
        return logs

    def _step_by_optimizer(self, data: Any) -> dict[str, Any]:
        """The step of an optimizer that evaluates the loss itself."""
        logs: dict[str, Any] = {}

        def whole_loss() -> Tensor:
            loss, found = self._loss_and_logs(data, training=True)
            logs.update(found)
            return loss

        def row_losses() -> list[Tensor]:
            if any(
                isinstance(x, BatchNormalization) and x.trainable for x in self.flatten_layers()
            ):
                raise ValueError(
                    f"{self.optimizer.name} needs each row's own loss, but batch normalisation "
                    "mixes the rows. Freeze it, or use LayerNormalization."
                )
            with ops.no_grad():
                whole_loss()
            with self._keeping_metrics(), undone(), switched("share", None):
                return [
                    self._loss_of_batch(row, True)[0] for row in single_rows(data, rows_of(data))
                ]

        def weights() -> Iterator[Tensor]:  # once the first call has made them
            yield from self.trainable_weights

        loss_fn = row_losses if self.optimizer._needs_each_example else whole_loss
        self.optimizer.step(loss_fn, weights())
        return logs

    @managed_step
    def test_step(self, data: Any) -> dict[str, Any]:
        """Measure one batch, for `evaluate` and validation. Like `train_step`, under `no_grad`."""
        return self._loss_and_logs(data, training=False)[1]

    @managed_step
    def predict_step(self, data: Any) -> Any:
        """The outputs for one batch, for `predict`."""
        return self(unpacked(data)[0], training=False)

    def _loss_of_batch(self, data: Any, training: bool) -> tuple[Tensor, tuple[Any, ...]]:
        """The loss, and the arguments for `compute_metrics`."""
        x, y, sample_weight = unpacked(data)
        y_pred = self(x, training=training)
        if self._loss_takes_training:
            loss = self.compute_loss(x, y, y_pred, sample_weight, training=training)
        else:
            loss = self.compute_loss(x, y, y_pred, sample_weight)
        if not isinstance(loss, Tensor) or loss.data.size != 1:
            raise TypeError(f"expected compute_loss to return one number, got {outline(loss)}")
        return loss, (x, y, y_pred, sample_weight)

    def _loss_and_logs(self, data: Any, training: bool) -> tuple[Tensor, dict[str, Any]]:
        loss, compared = self._loss_of_batch(data, training)
        self._loss_so_far.confirm(finite_number(loss))
        return loss, self.compute_metrics(*compared)


def unpacked(data: Any) -> tuple[Any, Any, Any]:
    """x, y and sample_weight of a batch, with None for those that it lacks."""
    parts: list[Any] = [*data, None, None] if isinstance(data, tuple) else [data, None, None]
    return parts[0], parts[1], parts[2]
