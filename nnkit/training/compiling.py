"""`compile`, and what it gives a model: an optimizer, an objective and metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

from .. import optim
from ..layers.arguments import refuse_options
from ..layers.config import is_built_in, rebuilding
from ..layers.layer import Layer
from ..tensor import nest
from .distributed import world
from .feeding.expected import Expected, ranks_of
from .metrics import Metric
from .objective import Objective
from .running_loss import RunningLoss


class Compiling(Layer):
    """The part of `Model` that holds what it is trained and measured with."""

    not_saved: ClassVar[tuple[str, ...]] = ("_column_orders",)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._column_orders: dict[str, list[Any]] = {}
        self.optimizer: Any = None
        self.loss: Any = None
        self.run_eagerly = False
        self._compiled_objective = Objective(None, None, None, None, ())
        self._loss_so_far = RunningLoss()
        self._compile_arguments: dict[str, Any] | None = None

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        distribute: str | None = None,
        **unsupported: Any,
    ) -> None:
        """Choose what `fit` and `evaluate` use. Each may be an object or a name.

        For several outputs, give a list with an entry for each, or a dict by their names.

        Parameters
        ----------
        loss : one for all outputs or one for each, where None means none.
            Leave it out if `add_loss` or your own `compute_loss` gives the whole loss.
        loss_weights : the factor of each output's loss; 1 by default
        metrics, weighted_metrics : a list for each output; only the latter get sample weights
        run_eagerly : run the steps under `nk.eager()`, for debugging
        steps_per_execution : only 1
        jit_compile : True, False and "auto" are alike, since layers compile, not whole steps
        distribute : "mpi" has `fit` share each batch among the processes that `mpiexec` started
        """
        refuse_options("compile", unsupported)
        if distribute not in (None, "mpi"):
            raise ValueError(
                f'compile: expected distribute to be "mpi" or None, got {distribute!r}'
            )
        if distribute and rebuilding.sandbox is None:  # a saved model must load without MPI
            world.joined()
        if steps_per_execution != 1:
            raise ValueError(
                f"compile: expected steps_per_execution=1, got {steps_per_execution!r}. Steps are "
                "not compiled whole, so grouping them would save nothing."
            )
        if jit_compile not in (True, False, "auto"):
            raise ValueError(
                f'compile: expected jit_compile to be True, False or "auto", got {jit_compile!r}'
            )
        given = {
            "loss": loss,
            "loss_weights": loss_weights,
            "metrics": metrics,
            "weighted_metrics": weighted_metrics,
        }
        outputs, names = self._known_outputs()
        objective = Objective(loss, loss_weights, metrics, weighted_metrics, names)
        if outputs is not None:
            objective.match(outputs)
        self.optimizer = None if optimizer is None else optim.get(optimizer)
        self._compiled_objective, self.loss, self.run_eagerly = (
            objective,
            objective.loss,
            bool(run_eagerly),
        )
        self._compile_arguments = {"optimizer": self.optimizer, "loss": loss}
        self._compile_arguments |= {key: value for key, value in given.items() if value is not None}
        if run_eagerly:
            self._compile_arguments["run_eagerly"] = True
        if distribute:
            self._compile_arguments["distribute"] = distribute

    def to(self, device: str) -> Self:
        """Move the model to "cpu" or "cuda", with its optimizers' and metrics' state."""
        super().to(device)
        for optimizer in optimizers_of(self):
            optimizer._follow_weights()
        for entry in self._all_metrics():
            metric = getattr(entry, "metric", entry) if is_built_in(type(entry)) else entry
            if is_built_in(type(metric)):  # its sums go by way of the host
                metric.set_state(metric.get_state())
            metric._move_state(device)
        return self

    def _known_outputs(self) -> tuple[Any, Sequence[str]]:
        """A nest like the outputs, or None until a batch shows it; and their layers' names."""
        return None, ()

    def _known_ranks(self) -> tuple[Any, Any]:
        """Nests of the numbers of axes of the inputs and of the outputs, or None."""
        return None, None

    def _expected_data(self, training: bool = False) -> Expected:
        """What settles data that could be read in two ways."""
        inputs, outputs = self._known_ranks()
        if not inputs and self.built and hasattr(self, "_built_with"):
            args, kwargs = self._built_with
            inputs = ranks_of([*args, *kwargs.values(), None][0])
        return Expected(
            inputs,
            outputs,
            self._compiled_objective.kind_of_targets(),
            self._column_orders,
            training,
        )

    @property
    def compiled(self) -> bool:
        """Whether `compile` has been called."""
        return self._compile_arguments is not None

    @property
    def metrics(self) -> list[Metric]:
        """The metrics that each epoch resets: "loss", those of `compile`, those in attributes."""
        compiled = self._compiled_objective.metrics
        held = [
            part
            for part in self._inventory().others
            if isinstance(part, Metric)
            and type(part) is not RunningLoss
            and not any(part is entry.metric for entry in compiled)
        ]
        return [self._loss_so_far, *compiled, *held]

    @property
    def metrics_names(self) -> list[str]:
        """The names of what `evaluate` returns. A subclassed model must have seen a batch."""
        return list(dict.fromkeys(["loss", *self.get_metrics_result()]))

    def _all_metrics(self) -> list[Metric]:
        """With those that an override of `metrics` leaves out, in an order that `compile` fixes."""
        found = [self._loss_so_far, *self._compiled_objective.metrics, *self.metrics]
        return list({id(metric): metric for metric in found}.values())

    def reset_metrics(self) -> None:
        """Have the loss and all metrics forget the batches so far."""
        for metric in self._all_metrics():
            metric.reset_state()

    @contextmanager
    def _keeping_metrics(self) -> Iterator[None]:
        """Context: what the loss and the metrics take in is forgotten again."""
        kept = [(metric, metric.get_state()) for metric in self._all_metrics()]
        rows = self._loss_so_far._rows
        try:
            yield
        finally:
            for metric, state in kept:
                metric.set_state(state)
            self._loss_so_far.begin_step(rows)

    def get_metrics_result(self) -> dict[str, Any]:
        """The loss, that of each output, and the metrics, over the batches since the last reset."""
        return self._results_by_name(lambda metric: metric.result())

    def _results_by_name(self, result_of: Callable[[Metric], Any]) -> dict[str, Any]:
        running, compiled = self._loss_so_far, self._compiled_objective.reported()
        running.catch_up()
        logs = {"loss": result_of(running), **running.of_outputs()} if running.updates else {}
        for metric in [*compiled, *self._all_metrics()[1 + len(compiled) :]]:
            value = result_of(metric)
            logs.update(value if isinstance(value, dict) else {metric.name: value})
        return logs


def optimizers_of(model: Layer) -> list[optim.Optimizer]:
    """Those in the attributes of `model` and of the layers inside it."""
    return optimizers_among([list(vars(layer).values()) for layer in model.flatten_layers()])


def optimizers_among(nested: Any) -> list[optim.Optimizer]:
    """In order, each once."""
    return list({id(x): x for x in nest.leaves(nested) if isinstance(x, optim.Optimizer)}.values())
