"""A step's changes to weights and state, prepared first and then made all at once."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import tensor as ops
from ..compiler import jit
from ..compiler.sweeps import CudaSweep, Job, Sweep, is_sweepable, may_sweep, unshared
from ..tensor import deferred
from ..tensor.core import FLOAT, Tensor, wrap
from ..tensor.devices import Array, cuda_number, is_cuda
from .guard import settle, unless_failed

_jitted = functools.cache(jit)


class Rule:
    """`states = function(*leading, *numbers, source, *states)`, in tensor ops.

    A `fixed` one works element by element and always in the same way, so it is traced once and can
    overwrite its states. Any other is traced at each call.
    """

    def __init__(self, function: Callable[..., Any], *leading: Any, fixed: bool = True) -> None:
        self.fixed = fixed
        self._function, self._leading = function, leading
        self._sweeps: dict[tuple[Any, ...], Any] = {}

    def sweep(self, dtype: np.dtype, numbers: int, states: int) -> Sweep:
        sweep = self._sweeps.get((dtype, states))
        if sweep is None:
            function = functools.partial(self._function, *self._leading)
            sweep = self._sweeps[dtype, states] = Sweep(function, dtype, numbers, states)
        return sweep

    def on_cuda(self, numbers: Sequence[Array], source: Array, states: list[Array]) -> list[Array]:
        """The new states, or the old ones if a pending check has failed."""
        key = source.dtype, len(states), type(source)
        if key not in self._sweeps:
            function = functools.partial(self._function, *self._leading)
            self._sweeps[key] = CudaSweep(function, source.dtype, len(numbers), len(states))
        if (failed := deferred.failed()) is None:
            failed = cuda_number(np.array(False))
        numbers = [x if is_cuda(x) else cuda_number(x) for x in numbers]
        return self._sweeps[key].results(failed, numbers, source, states)

    def computed(self, numbers: Sequence[Array], arrays: Sequence[Array]) -> Sequence[Tensor]:
        tensors = list(map(wrap, arrays))
        scalars = [Tensor(number, device=tensors[0].device) for number in numbers]
        return _jitted(self._function)(*self._leading, *scalars, *tensors)


class Changes:
    """Until `commit`, nothing that a user can see has changed."""

    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._actions: list[Callable[[], Any]] = []
        self._replaced: dict[Tensor, Array] = {}

    def commit(self) -> None:
        # Python looks for Ctrl-C only while it runs Python code, and here it runs none.
        list(map(operator.call, self._actions))

    def call(self, built_in: Callable[..., Any], *args: Any) -> None:
        """Call a function such as `setattr`, which must run no Python code."""
        self._actions.append(functools.partial(built_in, *args))

    def after(self, tensor: Tensor) -> Array:
        """The array that will hold its values. If that is its own, it does not hold them yet."""
        return self._replaced.get(tensor, tensor.data)

    def replace(self, tensor: Tensor, value: Tensor) -> None:
        if value.shape != tensor.shape:
            raise ValueError(
                f"{self._owner}: expected the update and the constraint to keep shape "
                f"{tensor.shape}, got {value.shape}"
            )
        array = self._replaced[tensor] = ops.cast(value, tensor.dtype).data
        self.call(setattr, tensor, "data", array)

    def run(
        self, rule: Rule, numbers: Sequence[Any], jobs: Iterable[Job], in_place: bool = True
    ) -> None:
        """Apply the rule to each job. `numbers` are floats or, for jobs there, on the GPU.

        Without `in_place`, the results can be read at once through `after`.
        """
        swept: dict[tuple[np.dtype, int], list[Job]] = {}
        sweeping = in_place and rule.fixed and may_sweep()
        for job in jobs:
            source, states = job
            if states[-1].data.shape != source.shape and rule.fixed:  # a sweep would not notice
                raise ValueError(
                    f"{self._owner}: its state has shape {states[-1].shape}, but the weight now "
                    f"has {source.shape}. A model resizes the state only of the optimizers that "
                    "it holds."
                )
            if sweeping and is_sweepable(source) and type(states[0].data) is np.ndarray:
                swept.setdefault((source.dtype, len(states)), []).append(job)
            else:
                self._run_aside(rule, numbers, source, states)
        for (dtype, count), alike in swept.items():
            self._actions.append(rule.sweep(dtype, len(numbers), count).action(numbers, alike))

    def _run_aside(
        self, rule: Rule, numbers: Sequence[Any], source: Array, states: Sequence[Tensor]
    ) -> None:
        arrays, dtype = [state.data for state in states], np.promote_types(source.dtype, FLOAT)
        numbers = [x.astype(dtype) if is_cuda(x) else np.array(x, dtype) for x in numbers]
        on_cuda = is_cuda(source) and is_sweepable(source, type(arrays[0]))
        if on_cuda and rule.fixed and source.size and may_sweep():
            results = map(wrap, rule.on_cuda(numbers, source, arrays))
        else:
            pairs = zip(rule.computed(numbers, [source, *arrays]), states, strict=True)
            results = map(unless_failed, *zip(*pairs, strict=True))
        for state, value in zip(states, results, strict=True):
            self.replace(state, value)

    def run_on_rows(
        self,
        rule: Rule,
        numbers: Sequence[Any],
        rows: Array,
        source: Array,
        states: Sequence[Tensor],
        in_place: bool,
    ) -> None:
        """`run`, for these distinct rows of the states. `source` has only those."""
        settle()
        if not len(rows):
            return
        targets = [unshared(state) if in_place else state.data.copy() for state in states]
        parts = [wrap(target.take(rows, axis=0)) for target in targets]
        at_once = Changes(self._owner)
        at_once.run(rule, numbers, [(source, parts)])
        at_once.commit()
        for state, target, part in zip(states, targets, parts, strict=True):
            if in_place:
                self.call(operator.setitem, target, rows, part.data)
            else:
                target[rows] = part.data
                self.replace(state, wrap(target))
