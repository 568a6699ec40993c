"""For the rare step that must know more than its own row: which rows are real, and how long.

A layer inside a cell asks for `current_step` with a true attribute `needs_whole_batch`. One that
takes statistics over the rows in training also has `mixes_rows`. One with `charges_last_step` is
told only while the layer trains on parts of sequences.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import tensor as ops
from ..layers.masking import with_mask
from ..tensor import nest
from ..tensor.core import BOOL, Tensor
from ..tensor.indexing import positions
from . import carrying
from .cell import are_added
from .step_losses import StepLosses
from .sweep import Sweep

if TYPE_CHECKING:
    from .rnn import RNN


class BatchStep(NamedTuple):
    """What a step may know of the call that it is in.

    Attributes
    ----------
    real : (batch, 1), the rows that take this step, while a layer mixes the rows
    lengths : (batch, 1), each row's real steps in this call
    whole : whether those are one sequence, from its first step to its last
    truncated : whether it trains on parts of sequences: it is stateful, or windows overlap
    """

    real: Any
    lengths: Tensor
    whole: bool
    truncated: bool
    requests: list[tuple[Callable[..., None], tuple[Tensor, ...]]]

    def after_loop(self, function: Callable[..., None], *values: Tensor) -> None:
        """Have `function` called once, with each value's rows from all real steps."""
        self.requests.append((function, values))


class _Current(threading.local):
    step: BatchStep | None = None


_current = _Current()


def current_step() -> BatchStep | None:
    """None unless a call of a recurrent layer is running the step."""
    return _current.step


def sweep_for(layer: RNN, options: dict[str, Any], training: bool) -> Sweep:
    window = carrying.current.window
    truncated = training and (layer.stateful or (window is not None and window.overlap > 0))
    parts = [
        part
        for part in layer.cell.flatten_layers()
        if getattr(part, "needs_whole_batch", False)
        or (truncated and getattr(part, "charges_last_step", False))
    ]
    if parts:
        return _Informed(layer, options, training, parts, truncated)
    return Sweep(layer, options, training)


class _LossesAndRequests(StepLosses):
    """What `after_loop` is given leaves the loop along with the losses."""

    def __init__(self) -> None:
        super().__init__()
        self._functions: list[Callable[..., None]] = []

    def __bool__(self) -> bool:
        return super().__bool__() and not self._functions

    def step(self, cell: Any, x: Any, states: Any, options: Any) -> tuple[Any, list[Any], Any]:
        output, states, losses = super().step(cell, x, states, options)
        requests = _current.step.requests if _current.step else []
        self._functions = [function for function, _ in requests]
        return output, states, [*losses, *(values for _, values in requests)]

    def settle(self, losses: list[Any], mask: Tensor | None) -> None:
        count = len(losses) - len(self._functions)
        if count:
            super().settle(losses[:count], mask)
        for function, values in zip(self._functions, losses[count:], strict=True):
            function(*(_real_steps(x, mask) for x in values))


def _real_steps(x: Tensor, mask: Tensor | None) -> Tensor:
    return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) if mask is None else x[mask]


class _Informed(Sweep):
    def __init__(
        self, layer: RNN, options: dict[str, Any], training: bool, parts: list[Any], truncated: bool
    ) -> None:
        super().__init__(layer, options, training)
        self._losses = _LossesAndRequests()
        self._truncated = truncated
        self._mixing = [
            p for p in parts if training and p.trainable and getattr(p, "mixes_rows", False)
        ]

    def run(
        self,
        states: list[Any],
        sequences: Any,
        mask: Tensor | None,
        first: list[Any],
        reset: Tensor | None,
        overlap: int,
    ) -> None:
        x = nest.leaves(sequences)[0]
        real = ops.ones(x.shape[:2], BOOL, x.device) if mask is None else with_mask(mask, None)
        self._lengths = ops.sum(real, 1, keepdims=True)
        cut = self._layer.stateful or self._layer.until is not None or reset is not None
        self._whole = not cut and not _under_way(states, first)
        times = positions(real, 1)
        scattered = self._mixing and (real != (times < self._lengths)).any()
        if self._mixing and (self._layer.until is not None or (scattered and overlap)):
            raise ValueError(
                f"{self._mixing[0]!r} takes statistics over the rows, so it cannot be trained with "
                "until, nor in windows that overlap and have padding before real steps"
            )
        if not scattered:
            return super().run(states, (sequences, times), mask, first, reset, overlap)
        # The n-th real steps of all rows must meet, or statistics would depend on the padding.
        order = ops.argsort(~real, 1)
        sequences, real, reset = _reordered((sequences, real, reset), order)
        super().run(states, (sequences, times), real, first, reset, overlap)
        back, self.mask = ops.argsort(order, 1), mask
        self.all_states = _reordered(self.all_states, back)
        if self._layer.return_sequences:
            self.outputs = _reordered(self.outputs, back)

    def _step(self, states: list[Any], inputs: Any) -> tuple[list[Any], Any]:
        x, times = inputs
        # Masked rows read a copy of a first step, so the time is the latest that any row reads.
        real = (ops.max(times) if len(times) else 0) < self._lengths if self._mixing else None
        step = BatchStep(real, self._lengths, self._whole, self._truncated, [])
        outer, _current.step = _current.step, step
        try:
            return super()._step(states, x)
        finally:
            _current.step = outer


def _under_way(states: list[Any], first: list[Any]) -> bool:
    """Whether a count that a part keeps shows earlier steps."""
    if states is first:
        return False
    starts, structure = nest.flatten(first)
    given = zip(nest.leaves_like(structure, states) or (), starts, are_added(first), strict=True)
    return any(
        added and x is not start and x.dtype.kind == "i" and (x != start).any()
        for x, start, added in given
    )


def _reordered(sequences: Any, order: Tensor) -> Any:
    return nest.map_leaves(lambda x: with_mask(x, None)[positions(order, 0), order], sequences)
