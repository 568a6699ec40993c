"""Training, measuring and predicting on one batch at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..optim.guard import NonFiniteError, refusing_non_finite
from ..tensor import nest
from ..tensor.modes import no_grad
from . import refitting
from .feeding import one_batch
from .fitting import Fitting
from .lagging import Lag
from .logs import EpochLogs, as_returned, step_argument


class SingleBatches(Fitting):
    """The part of `Model` for loops of your own. All rows given are one batch."""

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Take one step. Returns this batch's loss and metrics, in the form that `evaluate` does.

        A loss or gradient that is not finite raises `FloatingPointError` and changes no weight.
        """
        batch = one_batch(x, y, sample_weight, class_weight, self._expected_data(training=True))
        if getattr(self.optimizer, "holds_averages", False):
            refitting.keep_frozen_statistics(self, self.optimizer)
        logs = EpochLogs(self)
        lag = Lag(self, logs, "train_step")
        try:
            with logs.on_the_side(), self._run_stream.in_use(), refusing_non_finite(), lag:
                if not math.isfinite(lag.run(batch, None)):
                    raise NonFiniteError("the loss that train_step returned is not finite")
        except NonFiniteError as error:
            raise FloatingPointError(f"train_on_batch refused the batch: {error}") from None
        return as_returned(logs.current(), return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """This batch's loss and metrics, in the form that `evaluate` does."""
        batch = one_batch(x, y, sample_weight, None, self._expected_data())
        logs = EpochLogs(self)
        with logs.on_the_side(), no_grad(), Lag(self, logs, "test_step") as lag:
            lag.run(batch, None)
        return as_returned(logs.current(), return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        """The outputs for this batch, as numpy arrays nested like the model's output."""
        with no_grad():
            outputs = self.predict_step(step_argument(one_batch(x, expected=self._expected_data())))
        return nest.map_leaves(np.array, outputs)
