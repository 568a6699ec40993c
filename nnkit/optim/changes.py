"""A step's changes to weights and state, prepared first and then made all at once."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import tensor as ops
from ..compiler import jit
from ..compiler.sweeps import CudaSweep, Sweep, can_sweep, unshared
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
        self,
        rule: Rule,
        numbers: Sequence[Any],
        sources: list[Array],
        states: list[Tensor],
        in_place: bool = True,
    ) -> None:
        """`states` has as many for each of the sources. `numbers` are floats, or on the GPU.

        Without `in_place`, the results can be read at once through `after`.
        """
        if not sources:
            return
        first, count = sources[0], len(states) // len(sources)
        if in_place and rule.fixed and can_sweep(first):
            sweep = rule.sweep(first.dtype, len(numbers), count)
            if action := sweep.action(numbers, sources, states):
                return self._actions.append(action)
        if len(sources) == 1:
            return self._run_aside(rule, numbers, first, states)
        for at, source in enumerate(sources):
            self.run(rule, numbers, [source], states[at * count : (at + 1) * count], in_place)

    def _run_aside(
        self, rule: Rule, numbers: Sequence[Any], source: Array, states: Sequence[Tensor]
    ) -> None:
        arrays, dtype = [state.data for state in states], np.promote_types(source.dtype, FLOAT)
        for array in arrays if rule.fixed else ():
            if array.shape != source.shape:  # which might broadcast
                raise ValueError(
                    f"{self._owner}: its state has shape {array.shape}, but the weight now has "
                    f"{source.shape}. A model resizes the state only of the optimizers that it "
                    "holds."
                )
            if array.dtype != source.dtype:
                raise ValueError(
                    f"{self._owner}: its state has {array.dtype}, but the weight has {source.dtype}"
                )
        numbers = [x.astype(dtype) if is_cuda(x) else np.array(x, dtype) for x in numbers]
        if rule.fixed and is_cuda(source) and source.size and can_sweep(source, type(arrays[0])):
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
        at_once.run(rule, numbers, [source], parts)
        at_once.commit()
        for state, target, part in zip(states, targets, parts, strict=True):
            if in_place:
                self.call(operator.setitem, target, rows, part.data)
            else:
                target[rows] = part.data
                self.replace(state, wrap(target))
