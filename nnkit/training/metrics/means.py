"""Sums and means over the real items of an epoch."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from ... import losses
from ...losses.crossentropy import Crossentropy
from ...losses.items import ItemFunction, real_items, zeroed
from ...losses.loss import FunctionLoss, Loss, function_name
from ...losses.options import FromFunction, values_by
from ...losses.totals import Totals, fitted_weights, row_count, totals_of
from ...tensor.core import Tensor, TensorLike, as_tensor, wrap
from ...tensor.devices import Array, is_cuda
from .metric import ComparingMetric, Metric, RunningValue


class Sum(Metric):
    """The weighted sum of the real elements of all `values` given to `update_state`."""

    # Both add up where the values are: on a GPU they are float64 arrays of rank 0.
    total: float | Array
    items: float | Array
    _summed = ("total", "items", "updates")

    def __init__(self, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name, dtype)
        self.total, self.items, self.updates = 0.0, 0.0, 0

    def update_state(self, values: TensorLike, sample_weight: TensorLike = None) -> None:
        """Take in values of any shape. `sample_weight` covers their first axes."""
        self._add_values(as_tensor(values), sample_weight)

    def add(self, totals: Totals) -> None:
        """Take in a sum and the number of its items."""
        total = totals.total.data
        self._add(total.astype(np.float64) if is_cuda(total) else totals.total.item(), totals.items)

    def _add(self, total: float | Array, items: float | Array) -> None:
        self.total, self.items = self.total + total, self.items + items  # never in place
        self.updates += 1

    def _add_values(self, values: Tensor, sample_weight: TensorLike, rows: int = 1) -> None:
        """A single value is taken as the mean of `rows` rows."""
        if is_cuda(values.data):  # picking the real items out would make the host wait
            wide = wrap(values.data.astype(np.float64))
            wide.mask = values.mask
            self.add(totals_of(zeroed(wide), rows, sample_weight, count_weights=True))
            return
        terms, real = values.numpy(), real_items(values)
        repeats = 1 if terms.ndim else rows
        chosen = ... if real is None else real.numpy()
        if sample_weight is None:
            terms = terms[chosen]
            items = float(terms.size)
        else:
            weights = fitted_weights(sample_weight, terms.shape, np.float64).numpy()
            weights = np.broadcast_to(weights, terms.shape)[chosen]
            terms, items = terms[chosen] * weights, float(weights.sum())
        self._add(float(np.add.reduce(terms, None, np.float64)) * repeats, items * repeats)

    def result(self) -> Any:
        return RunningValue(self.total)

    def reset_state(self) -> None:
        self.total, self.items, self.updates = 0.0, 0.0, 0
        self._reset_variables()  # those of a subclass


class Mean(Sum):
    """Σ weight value / Σ weight over the real elements of all `values` given to `update_state`."""

    def result(self) -> Any:
        return RunningValue(float(self.total) / (float(self.items) or 1))


class ComparingMean(ComparingMetric, Mean):  # type: ignore[misc]
    """A `Mean` of values that it works out from targets and predictions."""

    _on_host = False


class MeanMetricWrapper(ComparingMean):
    """The weighted mean over real items of `fn(y_true, y_pred, **kwargs)`: a loss, or its like."""

    _step_by_step = False  # that is up to `fn`

    def __init__(
        self, fn: ItemFunction, name: str | None = None, dtype: Any = None, **kwargs: Any
    ) -> None:
        if not callable(fn):
            raise TypeError(f"MeanMetricWrapper: expected a function or a loss, got {fn!r}")
        super().__init__(name or function_name(fn), dtype)
        self._measure: Loss = losses.get(functools.partial(fn, **kwargs) if kwargs else fn)
        if not isinstance(self._measure, FunctionLoss):
            self._direction = "down"

    def _take(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike) -> None:
        values = self._measure.item_values(y_true, y_pred)
        self._add_values(values, sample_weight, row_count(y_pred))


class BuiltInMean(FromFunction, ComparingMean):  # type: ignore[misc]
    """The class of a metric function: it takes `name`, `dtype` and that function's options."""

    _common: ClassVar = {"name": None, "dtype": None}
    _first = ("name", "dtype")
    _inherited: Mapping[str, Any] = {}  # the options that the model's loss settles

    def adapt_to(self, loss: Loss | None) -> None:
        super().adapt_to(loss)
        self._inherited = {}
        if isinstance(self._loss_of_model, Crossentropy):
            unset = {"from_logits": False, "ignore_class": None, "axis": -1}
            self._inherited = {
                name: getattr(self._loss_of_model, name)
                for name, default in unset.items()
                if name in self._options and getattr(self, name) == default
            }

    def _take(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike) -> None:
        options = {**self._option_values(), **self._inherited}
        self._add_values(values_by(type(self)._function, y_true, y_pred, options), sample_weight)
