"""`Metric`, the base class."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import tensor as ops
from ...layers import initializers
from ...layers.arguments import require_choice
from ...layers.checks import name_in_error
from ...layers.config import Configurable
from ...losses.crossentropy import Crossentropy
from ...losses.loss import Loss, checked_name
from ...losses.placement import call_on, home_of
from ...losses.structured import CTC
from ...losses.targets import checking
from ...tensor import devices, nest
from ...tensor.core import FLOAT, Tensor
from ...tensor.devices import may_use_gpu
from ...tensor.modes import switched
from .padding import calls_without_padding
from .state import Variable, captured, merged_value, restored

_SETTINGS = (
    "name",
    "dtype",
    "_arguments",
    "_direction",
    "_inherited",
    "_loss_of_model",
    "_variables",
)


class RunningValue(float):
    """A metric's result. It covers the epoch so far, so `fit` does not average it again."""

    __slots__ = ()

    def item(self) -> float:
        """The plain number, as from a tensor."""
        return float(self)

    def numpy(self) -> np.float64:
        """The numpy number, as from a tensor."""
        return np.float64(self)


class RunningArray(np.ndarray):
    """A `RunningValue` of several numbers, such as one a class."""

    def numpy(self) -> np.ndarray:
        """The plain array, as from a tensor."""
        return np.asarray(self)


def running(result: Any) -> Any:
    """A number, an array or a dict of them, marked as a metric's result."""
    if isinstance(result, (float, int)):
        return RunningValue(result)
    if isinstance(result, dict):
        return {name: running(value) for name, value in result.items()}
    values = np.array(result.numpy() if isinstance(result, Tensor) else result, np.float64)
    return values.view(RunningArray) if values.ndim else RunningValue(values)


class Metric(Configurable):
    """Base class. A subclass writes `update_state` and `result`.

    It keeps its state in variables from `add_weight`, which `reset_state` zeroes, or in plain
    attributes, for which it writes `reset_state`.

    A subclass's `update_state(y_true, y_pred, sample_weight)` never sees padding: it is called for
    each group of equally long rows, with their masked steps deleted. To get whole batches, and read
    `.mask` itself, it sets `supports_masking = True`.
    """

    supports_masking = False
    _direction: str | None = None  # "up" or "down": which way is better, under Keras's name
    _options: tuple[str, ...] = ()  # attributes that are settings, and so no part of the state
    _summed: tuple[str, ...] = ()  # plain attributes that add up over batches
    _loss_of_model: Loss | None = None
    _updated = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith(f"{__package__}."):
            return
        if "result" in vars(cls):
            cls.result = _marking(cls.result)  # type: ignore[method-assign]
        if "update_state" in vars(cls):
            cls.update_state = _guarded(cls.update_state)  # type: ignore[method-assign]

    def __init__(self, name: str | None = None, dtype: Any = None) -> None:
        self.name = checked_name(self, name)
        self.dtype = FLOAT if dtype is None else np.dtype(dtype)
        self._variables: list[Variable] = []

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        """Take in one batch; a model passes `(y_true, y_pred, sample_weight=None)`."""
        raise NotImplementedError(f"{type(self).__name__} must define update_state")

    def result(self) -> Any:
        """The value over all batches since the last reset: a float, or a numpy array."""
        raise NotImplementedError(f"{type(self).__name__} must define result")

    def reset_state(self) -> None:
        """Forget all batches: zero the variables, and reset the metrics kept in attributes."""
        if self._updated and not self._own_variables() and not self._held(Metric):
            raise NotImplementedError(
                f"{type(self).__name__} has no variables from add_weight: define reset_state"
            )
        held = self._held(Tensor)
        if set(self._variables) - set(held) and not all(isinstance(x, Variable) for x in held):
            raise ValueError(
                f"{self.name}: an attribute that held a variable now holds another tensor, which "
                "would never be reset. Change variables with assign or assign_add."
            )
        self._reset_variables()

    def _reset_variables(self) -> None:
        for variable in self._own_variables():
            variable.assign(np.zeros(variable.shape))
        for metric in self._held(Metric):
            metric.reset_state()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.update_state(*args, **kwargs)
        return self.result()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r})"

    def add_variable(
        self,
        shape: Sequence[int] = (),
        initializer: Any = "zeros",
        dtype: Any = None,
        aggregation: str = "sum",
        name: str | None = None,
    ) -> Variable:
        """A tensor of state, to be changed with `assign` and `assign_add`."""
        if not hasattr(self, "_variables"):
            raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__() first")
        require_choice(self.name, "aggregation", aggregation, ("sum",))
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        value = initializers.get(initializer)(tuple(shape), dtype=dtype)
        self._variables.append(Variable(value, dtype, trainable=False, name=name or "variable"))
        return self._variables[-1]

    def add_weight(
        self,
        shape: Sequence[int] = (),
        initializer: Any = None,
        dtype: Any = None,
        name: str | None = None,
    ) -> Variable:
        """`add_variable` under its other name."""
        return self.add_variable(shape, initializer or "zeros", dtype, name=name)

    @property
    def variables(self) -> list[Variable]:
        """Those from `add_weight`, then those of the metrics kept in attributes."""
        inner = [variable for metric in self._held(Metric) for variable in metric.variables]
        return self._own_variables() + inner

    def _own_variables(self) -> list[Variable]:
        return list(dict.fromkeys([*self._variables, *self._held(Variable)]))

    def _held(self, kind: type) -> list[Any]:
        return [x for x in nest.leaves(self._state_attributes()) if isinstance(x, kind)]

    def _move_state(self, device: str) -> None:
        """Its variables, and the tensors that are attributes, go where the batches are."""
        for x in (*vars(self).get("_variables", ()), *vars(self).values()):
            if isinstance(x, Variable) or (type(x) is Tensor and not x.requires_grad):
                x.data = devices.moved(x.data, device)

    def _state_attributes(self) -> dict[str, Any]:
        settings = {*_SETTINGS, *self._options}
        return {name: value for name, value in vars(self).items() if name not in settings}

    def get_state(self) -> dict[str, Any]:
        """A copy of what has been taken in, as a nest of plain values and numpy arrays.

        It covers numbers, strings, arrays, tensors and metrics in attributes, also in lists,
        tuples, sets and dicts. A metric with other state overrides this and `set_state`.
        """
        return captured(self._state_attributes())

    def set_state(self, state: dict[str, Any]) -> None:
        """Go on from what `get_state` gave."""
        for name, saved in state.items():
            setattr(self, name, restored(saved, vars(self).get(name)))

    def merge_states(self, states: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """One result of `get_state` from several, as if one metric had seen all their batches.

        A distributed `fit` calls it. Variables add up. A metric with other state overrides this.
        """
        own = self.get_state()
        self.reset_state()
        fresh = self.get_state()
        self.set_state(own)
        merged: dict[str, Any] = {}
        for name in dict.fromkeys(name for state in states for name in state):
            saved = [state[name] for state in states if state.get(name) is not None]
            if name == "_updated":
                merged[name] = any(saved)
            elif name in self._summed or not saved:
                merged[name] = sum(map(restored, saved)) if saved else None
            else:
                owner = f"{type(self).__name__}.{name}"
                merged[name] = merged_value(owner, saved, fresh.get(name), vars(self).get(name))
        return merged

    def adapt_to(self, loss: Loss | None) -> None:
        """Learn from the model's loss what its outputs are, such as logits. `compile` calls it."""
        # A subclass with its own `update_state` may already convert what it passes on.
        converts = hasattr(type(self).update_state, "__wrapped__")
        self._loss_of_model = None if converts else loss

    def _pending_activation(self) -> str | None:
        """What turns the outputs into probabilities, if the loss says that they are logits."""
        loss = self._loss_of_model
        return loss.activation if isinstance(loss, Crossentropy) and loss.from_logits else None


class ComparingMetric(Metric):
    """A built-in metric of targets and predictions, whose errors start with its name."""

    _step_by_step = True  # it sets each target against the prediction at the same place
    _on_host = True  # it copies each batch from a GPU, and so waits for it

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Take in one batch. `sample_weight` covers its first axes: (batch,) or (batch, time)."""
        outer = checking.set(self.name)
        try:
            if self._step_by_step and isinstance(self._loss_of_model, CTC):
                raise ValueError(
                    'under a CTC loss, labels are not aligned with frames. Use "edit_distance".'
                )
            with ops.no_grad():
                if may_use_gpu():
                    device = "cpu" if self._on_host else home_of(y_pred, y_true)
                    call_on(device, self._take, y_true, y_pred, sample_weight)
                else:
                    self._take(y_true, y_pred, sample_weight)
        except (ValueError, TypeError, IndexError) as error:
            name_in_error(self.name, error)
            raise
        finally:
            checking.reset(outer)

    def _take(self, y_true: Any, y_pred: Any, sample_weight: Any) -> None:
        raise NotImplementedError


def _marking(result: Callable[[Any], Any]) -> Any:
    @functools.wraps(result)
    def marked(self: Metric) -> Any:
        return running(result(self))

    return marked


def _guarded(update: Callable[..., Any]) -> Any:
    def unpadded(self: Metric, *args: Any, **kwargs: Any) -> None:
        calls = [((self, *args), kwargs)]
        if not self.supports_masking:
            calls = calls_without_padding(update, *calls[0])
        for positional, named in calls:
            update(*positional, **named)

    @functools.wraps(update)
    def guarded(self: Metric, *args: Any, **kwargs: Any) -> None:
        self._updated = True
        # A running sum would keep every batch's graph, and ranks add up their own results.
        with ops.no_grad(), switched("share", None):
            if not may_use_gpu():
                return unpadded(self, *args, **kwargs)
            device = home_of(kwargs.get("y_pred", args[1:2]), args, kwargs)
            self._move_state(device)
            return call_on(device, unpadded, self, *args, **kwargs)

    return guarded
