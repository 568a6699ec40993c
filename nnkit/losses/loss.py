"""`Loss`, the base class."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from ..layers.arguments import require_choice
from ..layers.calling import context
from ..layers.checks import name_in_error
from ..layers.config import Configurable
from ..layers.names import snake_case
from ..tensor.core import Tensor, TensorLike, as_tensor
from ..tensor.modes import modes
from .items import ItemFunction, as_batches, in_loss_dtype, item_values, zeroed
from .options import FromFunction, values_by
from .placement import on_device_of
from .targets import checking
from .totals import Totals, row_count, totals_of, weighted

MEAN = "sum_over_batch_size"
WEIGHTED_MEAN = "mean_with_sample_weight"


def checked_name(owner: object, name: Any) -> str:
    if not isinstance(name, (str, type(None))):
        raise TypeError(f"{type(owner).__name__}: expected name to be a string, got {name!r}")
    return name or snake_case(type(owner).__name__)


class Loss(Configurable):
    """`loss(y_true, y_pred, sample_weight=None)` is the mean of `call` over the real items.

    A subclass writes `call(y_true, y_pred)`, which gives a value an item: (batch,) or
    (batch, time). Steps masked in either argument never reach it and do not count. Sample weights,
    (batch,) or (batch, time), multiply the values and leave the count alone.

    With `supports_masking = True`, `call` gets the batches whole, and reads their `.mask` itself.
    Its values count unless it masks them.

    Parameters
    ----------
    name : str, optional
    reduction : "sum_over_batch_size" (or "mean"), "sum", "none" (or None), or
        "mean_with_sample_weight", which divides by the sum of the weights
    dtype : what predictions are cast to; by default float32, unless they are float64
    """

    supports_masking = False
    _combined_axis = -1  # the one whose elements `call` combines

    def __init__(
        self, name: str | None = None, reduction: str | None = MEAN, dtype: Any = None
    ) -> None:
        self.name = checked_name(self, name)
        self.reduction = {"mean": MEAN, None: "none"}.get(reduction, reduction)
        require_choice(self.name, "reduction", self.reduction, (MEAN, WEIGHTED_MEAN, "sum", "none"))
        self.dtype = None if dtype is None else np.dtype(dtype)
        if self.dtype is not None and self.dtype.kind != "f":
            raise TypeError(f"{self.name}: expected a floating-point dtype, got {self.dtype}")

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """One value an item."""
        raise NotImplementedError(f"{type(self).__name__} must define call")

    def item_values(self, y_true: TensorLike, y_pred: TensorLike) -> Tensor:
        """The values of `call`, with masked zeros for padding."""
        if not self.supports_masking:
            return item_values(self.call, y_true, y_pred, self._combined_axis, self.dtype)
        return self._whole_values(y_true, y_pred)

    @on_device_of("y_pred")
    def _whole_values(self, y_true: TensorLike, y_pred: TensorLike) -> Tensor:
        target, prediction = as_batches(y_true, y_pred)
        return zeroed(as_tensor(self.call(target, in_loss_dtype(prediction, self.dtype))))

    def totals(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None
    ) -> Totals:
        """The weighted sum over the real items, and what their mean divides it by."""
        values, rows = self._named_values(y_true, y_pred), row_count(y_pred)
        return totals_of(values, rows, sample_weight, self.reduction == WEIGHTED_MEAN)

    def _named_values(self, y_true: TensorLike, y_pred: TensorLike) -> Tensor:
        outer = checking.set(self.name)
        try:
            return self.item_values(y_true, y_pred)
        except (ValueError, TypeError, IndexError) as error:
            name_in_error(self.name, error)
            raise
        finally:
            checking.reset(outer)

    def __call__(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None
    ) -> Tensor:
        if self.reduction == "none":
            return weighted(self._named_values(y_true, y_pred), sample_weight)
        share = modes.share
        if share is not None and (
            modes.trace is not None or context.step_losses is not None or checking.get()
        ):
            share = None  # ranks do not keep in step inside loops, metrics or other losses
        if self.reduction == "sum":
            total = totals_of(self._named_values(y_true, y_pred), 1, sample_weight).total
            if share is not None and total.requires_grad:
                raise ValueError(
                    f'{self.name}: ranks cannot tell how to weigh reduction="sum", which covers '
                    "only the rows of each. Use the mean."
                )
            return total
        totals = self.totals(y_true, y_pred, sample_weight)
        if share is None:
            return totals.mean()
        return share.balanced([(totals.mean(), totals.items)])[0]


class BuiltInLoss(FromFunction, Loss):
    """The class of a loss function: it takes that function's options, then those of `Loss`."""

    _common: ClassVar = {"reduction": MEAN, "name": None, "dtype": None}
    axis = -1
    _combined_axis: Any = property(lambda self: self.axis)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return type(self)._formula(y_true, y_pred, **self._option_values())

    def item_values(self, y_true: TensorLike, y_pred: TensorLike) -> Tensor:
        if getattr(self.call, "__func__", None) is not BuiltInLoss.call or self.supports_masking:
            return super().item_values(y_true, y_pred)
        return values_by(type(self)._function, y_true, y_pred, self._option_values(), self.dtype)


class FunctionLoss(Loss):
    """A plain function `(y_true, y_pred)` as a loss."""

    def __init__(self, function: ItemFunction) -> None:
        super().__init__(function_name(function))
        self.function = function

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return self.function(y_true, y_pred)


def function_name(function: Any) -> str:
    if isinstance(function, Loss):
        return function.name
    return snake_case(getattr(function, "__name__", type(function).__name__)).strip("<>")
