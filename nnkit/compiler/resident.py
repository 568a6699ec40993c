"""A step that stays ready to run: traced once, with its weights packed and its carry in place."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..tensor import nest
from ..tensor.core import Tensor, wrap
from ..tensor.devices import Array
from ..tensor.modes import no_grad
from . import reporting
from .api import planned
from .plans import Plan
from .stepping import Scan, Step, advance, checked_scan
from .tracing import Recording, trace_scan


def make_resident(owner: Any, step: Step, carry: list[Tensor], xs: list[Tensor]) -> Resident:
    """This fixes what `step` reads, and the shapes and dtypes. `owner` is for messages."""
    sequences = [wrap(x.data[None]) for x in xs]
    scan = checked_scan(step, carry, sequences, None, False, 0, False)
    with no_grad():
        recording, found, failure = planned(owner, scan, lambda: trace_scan(scan))
    if recording is None or found is None:
        reporting.fell_back(owner, failure)
        return _OpByOp([x.data for x in carry], scan)
    if recording.device == "cpu":
        return _InPlace(scan, recording, *found)
    return _OnGpu([x.data for x in carry], recording, *found)


class Resident(ABC):
    """Runs `carry, y = step(carry, xs)` a call at a time, on lists, without gradients."""

    _carry: list[Array]

    @property
    def carry(self) -> list[Tensor]:
        return [wrap(array.copy()) for array in self._present()]

    @carry.setter
    def carry(self, tensors: Sequence[Tensor]) -> None:
        self._keep([x.data for x in tensors])

    def _present(self) -> list[Array]:
        return self._carry

    def _keep(self, arrays: list[Array]) -> None:
        self._carry = [array.copy() for array in arrays]

    @abstractmethod
    def __call__(self, *xs: Array) -> Any:
        """Take one step, and give its y."""


class _InPlace(Resident):
    """On the CPU, where the code is bound to its arrays once."""

    def __init__(
        self, scan: Scan, recording: Recording, plan: Plan, sizes: tuple[int, ...]
    ) -> None:
        loop, given = recording.loop, {node: x.data for node, x in recording.arguments.items()}
        self._recording = recording
        # Two sets of carries take turns, so that a step that fails has changed nothing.
        self._carries = [[np.array(given[x], order="C") for x in loop.carries] for _ in range(2)]
        inputs = {x: np.empty((1, *x.shape), x.dtype) for x in loop.xs}
        outputs = [np.empty((1, *y.shape), y.dtype) for y in loop.ys]
        self._inputs = [inputs[x] for x in loop.xs[: len(scan.xs)]]
        self._keys = {x: inputs[x] for x in loop.xs[len(scan.xs) :]}
        self._outputs = [y[0, ...] for y in outputs]
        others = [*inputs.values(), *[np.array(given[x], order="C") for x in loop.constants]]
        self._turns = plan.forward((False,) * len(plan.inputs), "cpu").code.resident(
            sizes,
            [
                (dict(zip(plan.inputs, before + others, strict=True)), after + outputs)
                for before, after in (self._carries, self._carries[::-1])
            ],
        )
        self._turn = 0

    def _present(self) -> list[Array]:
        return self._carries[self._turn]

    def _keep(self, arrays: list[Array]) -> None:
        for own, array in zip(self._present(), arrays, strict=True):
            own[...] = array

    def __call__(self, *xs: Array) -> Any:
        for at, array in enumerate(self._inputs):
            array[0] = xs[at]
        if self._keys:
            for node, key in self._recording.fresh_keys(1, 0).items():
                self._keys[node][...] = key.data
        self._turns[self._turn]()
        self._turn ^= 1
        structure = self._recording.structure
        if structure is None:
            return wrap(self._outputs[0].copy())
        return nest.rebuild(structure, [wrap(y.copy()) for y in self._outputs])


class _OnGpu(Resident):
    """Each step gives new arrays."""

    def __init__(
        self, carry: list[Array], recording: Recording, plan: Plan, sizes: tuple[int, ...]
    ) -> None:
        self._carry, self._recording, self._plan, self._sizes = carry, recording, plan, sizes
        self._code = plan.forward((False,) * len(plan.inputs), "cuda").code
        self._constants = [recording.arguments[x].data.copy() for x in recording.loop.constants]

    def __call__(self, *xs: Array) -> Any:
        recording, carry = self._recording, self._carry
        keys = recording.fresh_keys(1, 0) if recording.draws else {}
        inputs = [x[None] for x in xs] + [keys[x].data for x in recording.loop.xs[len(xs) :]]
        arrays = dict(zip(self._plan.inputs, carry + inputs + self._constants, strict=True))
        results, _ = self._code.run(arrays, self._sizes, 1)
        self._carry = results[: len(carry)]
        return nest.rebuild(recording.structure, [wrap(y[0]) for y in results[len(carry) :]])


class _OpByOp(Resident):
    """For a step that is not compiled."""

    def __init__(self, carry: list[Array], scan: Scan) -> None:
        self._carry, self._scan = carry, scan

    def __call__(self, *xs: Array) -> Any:
        with no_grad():
            copies = [wrap(x.copy()) for x in xs]  # a carry may keep one, and callers reuse them
            carry, ys, structure = advance(self._scan, self.carry, copies, None)
        self.carry = carry
        return nest.rebuild(structure, ys)
