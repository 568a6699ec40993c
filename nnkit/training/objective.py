"""The losses and metrics of `compile`, matched to a model's outputs."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

from .. import losses
from ..layers.calling import context
from ..layers.checks import name_in_error
from ..layers.config import is_built_in
from ..losses.loss import MEAN, WEIGHTED_MEAN
from ..losses.totals import Totals
from ..tensor import nest
from ..tensor.core import Tensor
from ..tensor.modes import modes
from . import metrics as metrics_module
from .feeding.caller import warn
from .feeding.expected import Targets
from .metrics import Metric
from .pairing import require_paired_steps
from .ports import Ports, in_order
from .strays import refuse_strays

Triple = tuple[Any, Any, Any]  # one output's target, prediction and sample weights
_TARGETS: dict[type, Targets] = {
    losses.SparseCategoricalCrossentropy: "labels",
    losses.SparseCategoricalFocalCrossentropy: "labels",
    losses.PartialLabelNLL: "labels",
    losses.CRFLoss: "labels",
    losses.CTC: "labels",
    losses.CategoricalCrossentropy: "one_hot",
    losses.CategoricalFocalCrossentropy: "one_hot",
    losses.BinaryCrossentropy: "binary",
    losses.BinaryFocalCrossentropy: "binary",
    losses.BalancedCrossentropy: "binary",
}


class CompiledMetric(Metric):
    """A metric given to `compile`. It takes all targets and outputs, and picks its own.

    Attributes
    ----------
    name : the name in the logs
    metric : the one that measures; its other attributes can be read from this one too
    """

    supports_masking = True
    _direction: Any = property(lambda self: self.metric._direction)

    def __init__(self, objective: Objective, given: Any, loss: Any, weighted: bool) -> None:
        self.metric = metrics_module.get(given, loss)
        super().__init__(name=self.metric.name)
        self._objective, self._given, self._loss_of_model, self._weighted = (
            objective,
            given,
            loss,
            weighted,
        )
        self._position = 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "metric":
            raise AttributeError(name)
        return getattr(self.metric, name)

    def attach(self, position: int, loss: losses.Loss | None) -> None:
        if loss is not self._loss_of_model:  # which tells what "accuracy" means
            earlier, self.metric = self.metric, metrics_module.get(self._given, loss)
            self._loss_of_model = loss
            if self.metric is not earlier:  # a resumed run has its sums before its first batch
                self.metric.set_state(earlier.get_state())
        self._position = position

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        self.measure(self._objective.by_output(y_true, y_pred, sample_weight))

    def measure(self, outputs: list[Triple]) -> None:
        y_true, y_pred, sample_weight = outputs[self._position]
        if y_true is None:
            raise ValueError(f"expected targets y for the metric {self.name}, got none")
        if self._weighted and sample_weight is not None:
            self.metric.update_state(y_true, y_pred, sample_weight=sample_weight)
        else:
            self.metric.update_state(y_true, y_pred)

    def result(self) -> Any:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()

    def get_state(self) -> Any:
        return self.metric.get_state()

    def set_state(self, state: Any) -> None:
        self.metric.set_state(state)

    def merge_states(self, states: Sequence[Any]) -> Any:
        return self.metric.merge_states(states)


class Objective:
    """A subclassed model's outputs are known only from a batch, so matching can wait for one.

    Attributes
    ----------
    loss : as given, with a `Loss` for each name or function
    metrics : all that were given, unweighted ones first
    deferring : whether the loop that called this step will ask for the results when it needs them
    """

    deferring = False
    _audited = False

    def __init__(
        self, loss: Any, loss_weights: Any, metrics: Any, weighted: Any, names: Sequence[str]
    ) -> None:
        self.loss = nest.map_leaves(_checked_loss, loss)
        self._loss_weights = nest.map_leaves(_checked_factor, loss_weights)
        if loss_weights is not None and not nest.leaves(loss):
            raise ValueError("compile: got loss_weights without a loss")
        self._layer_names = names
        self._metrics_by_role = {
            "metrics": self._wrapped("metrics", metrics),
            "weighted_metrics": self._wrapped("weighted_metrics", weighted),
        }
        self.metrics: list[CompiledMetric] = nest.leaves(self._metrics_by_role)
        if len({id(entry.metric) for entry in self.metrics}) < len(self.metrics):
            raise ValueError("compile: expected each metric object once; make one for each use")
        self._structure: Any = ()  # of the outputs that it is matched to: none yet
        flat = self._metrics_by_role["metrics"]
        if len(names) == 1 and isinstance(self.loss, losses.Loss) and isinstance(flat, list):
            _require_distinct([entry.name for entry in flat if isinstance(entry, Metric)])

    def _wrapped(self, role: str, given: Any) -> Any:
        if not isinstance(given, (list, tuple, dict, type(None))):
            raise TypeError(f"compile: expected {role} as a list or a dict, got {given!r}")

        def wrapped(part: Any, loss: Any) -> Any:
            if isinstance(part, dict):
                return {key: wrapped(item, _entry(loss, key)) for key, item in part.items()}
            if isinstance(part, (list, tuple)):
                return [wrapped(item, _entry(loss, key)) for key, item in enumerate(part)]
            if part is None:
                return None
            likely = loss if isinstance(loss, losses.Loss) else None
            return CompiledMetric(self, part, likely, role == "weighted_metrics")

        return wrapped(given, self.loss)

    def match(self, outputs: Any) -> None:
        """Give each of `outputs`, real or symbolic, its loss, loss weight and metrics."""
        ports = self._ports = Ports("output", outputs, self._layer_names)
        chosen = ports.spread("a loss", self.loss, one_for_all=True)
        factors = ports.spread("loss_weights", self._loss_weights, one_for_all=True)
        for role, parts in (("loss", chosen), ("loss weight", factors)):
            if any(isinstance(part, (list, tuple, dict)) for part in parts):
                raise ValueError(f"expected one {role} for each of the outputs {ports.names}")
        several = sum(loss is not None for loss in chosen) > 1
        self._losses = [
            (position, loss, 1.0 if factor is None else factor, f"{name}_loss" if several else "")
            for position, (loss, factor, name) in enumerate(
                zip(chosen, factors, ports.names, strict=True)
            )
            if loss is not None
        ]
        names = ["loss", *(name for *_, name in self._losses if name)]
        for role, given in self._metrics_by_role.items():
            whole = len(ports) == 1 and not isinstance(given, dict)
            for position, entries in enumerate(
                [given] if whole else ports.spread(role, given or None)
            ):
                prefix = f"{ports.names[position]}_" if len(ports) > 1 else ""
                for entry in in_order(entries):
                    entry.attach(position, chosen[position])
                    entry.name = prefix + entry.metric.name
                    if role == "weighted_metrics" and entry.name in names:
                        entry.name = f"{prefix}weighted_{entry.metric.name}"
                    names.append(entry.name)
        _require_distinct(names)
        self._reported = self.metrics
        if len(ports) > 1:  # Keras's order, which `evaluate` returns them in
            self._reported = sorted(self.metrics, key=lambda entry: entry.name)
        self._structure = nest.flatten(outputs)[1]

    def by_output(self, y: Any, y_pred: Any, sample_weight: Any) -> list[Triple]:
        if self._structure is None and isinstance(y_pred, Tensor):
            if not isinstance(y, (list, tuple, dict)) and not isinstance(
                sample_weight, (list, tuple, dict)
            ):
                return [(y, y_pred, sample_weight)]
        elif nest.flatten(y_pred)[1] != self._structure:
            self.match(y_pred)
        predictions = in_order(y_pred)
        weights = self._spread("sample weights", sample_weight, one_for_all=True)
        return list(zip(self._targets(y), predictions, weights, strict=True))

    def _spread(self, role: str, given: Any, one_for_all: bool = False) -> list[Any]:
        if isinstance(given, (list, tuple)) and given and all(map(_is_number, nest.leaves(given))):
            given = Tensor(given) if nest.leaves(given) else None
        return self._ports.spread(role, given, one_for_all)

    def _targets(self, y: Any) -> list[Any]:
        """Outputs without a loss may be left out, from a list too."""
        given = list(y) if isinstance(y, (list, tuple)) else [y]
        if not isinstance(y, dict) and len(given) == len(self._losses) < len(self._ports):
            targets: list[Any] = [None] * len(self._ports)
            for (position, *_), target in zip(self._losses, given, strict=True):
                targets[position] = target
            return targets
        return self._spread("targets y", y)

    def totals(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any
    ) -> list[tuple[str, Totals, float]]:
        """For each output with a loss: its name in the logs, if any, its sum and its factor."""
        if not self._audited and modes.recording:
            self._audit(y_pred)
        if self.loss is None:
            return []
        if y_pred is None:
            raise ValueError("compute_loss: expected y_pred, got none")
        outputs, found = self.by_output(y, y_pred, sample_weight), []
        for position, loss, factor, name in self._losses:
            output = self._ports.names[position]
            if outputs[position][0] is None:
                which = f" of the output {output!r}" if len(outputs) > 1 else ""
                raise ValueError(f"expected targets y for the loss{which}, got none")
            try:
                target, prediction, _ = outputs[position]
                # A loss that reads masks itself, such as CTC, need not have a target a step.
                if getattr(target, "mask", None) is not None and not loss.supports_masking:
                    require_paired_steps(x, target, prediction)
                found.append((name, loss.totals(*outputs[position]), factor))
            except (ValueError, TypeError) as error:
                if len(outputs) > 1:
                    name_in_error(f"output {output!r}", error)
                raise
        return found

    def _audit(self, y_pred: Any) -> None:
        """Look once for what would keep `fit` from learning. A user's step may have its reasons."""
        if context.stepping is None or not is_built_in(context.stepping.train_step):
            return
        refuse_strays(context.stepping, y_pred)
        outputs = in_order(y_pred)
        for y in outputs:
            squashed = getattr(y, "squashed", None)
            if squashed and squashed[0] == "softmax" and y.shape[-1] == 1 and y.mask is None:
                problem = f"a softmax over the one class of {y.shape} is always 1; use a sigmoid"
                if len(outputs) == 1:
                    raise ValueError(problem)
                warn(problem)  # it may be the weights of a mixture that has one component
        self._audited = True

    def measure(self, y: Any, y_pred: Any, sample_weight: Any) -> None:
        if self.metrics:
            outputs = self.by_output(y, y_pred, sample_weight)
            for entry in self.metrics:
                entry.measure(outputs)

    def kind_of_targets(self) -> Targets | None:
        """How the losses read y, if all agree."""
        kinds = {
            next((kind for base, kind in _TARGETS.items() if isinstance(loss, base)), None)
            for loss in nest.leaves(self.loss)
        }
        return kinds.pop() if len(kinds) == 1 else None

    def reported(self) -> list[CompiledMetric]:
        """The metrics in the order of the logs."""
        return self.metrics if self._structure == () else self._reported


def _checked_loss(given: Any) -> losses.Loss:
    loss = losses.get(given)
    if loss.reduction not in (MEAN, WEIGHTED_MEAN):
        raise ValueError(
            f"compile: expected a loss that takes the mean, got reduction {loss.reduction!r}"
        )
    return loss


def _checked_factor(given: Any) -> float:
    if not _is_number(given) or not math.isfinite(given):
        raise ValueError(f"compile: expected finite numbers as loss_weights, got {given!r}")
    return float(given)


def _is_number(x: Any) -> bool:
    return isinstance(x, numbers.Real)


def _entry(loss: Any, key: Any) -> Any:
    """The loss that a metric under `key` most likely goes with."""
    if isinstance(loss, dict):
        return loss.get(key)
    if isinstance(loss, (list, tuple)):
        return loss[key] if key in range(len(loss)) else None
    return loss


def _require_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"compile: expected metrics with distinct names, got {names}")
