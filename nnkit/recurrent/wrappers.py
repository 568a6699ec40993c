"""Cells that wrap any other cell: variational dropout, zoneout and a residual connection."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import tensor as ops
from ..layers.arguments import checked_number, checked_rate
from ..layers.config import is_built_in
from ..layers.dropout import own_stream
from ..tensor import nest, random
from ..tensor.core import Tensor
from ..tensor.nest import outline
from .cell import (
    Cell,
    are_added,
    as_cell,
    batch_size_of,
    initial_states,
    inner_step,
    prepared_by,
    require_like,
    shared_dtype,
)
from .kernel_cell import DropoutMasks, KernelCell
from .probing import map_shapes, output_shape


class Wrapper(Cell):
    """A cell with the states, constants and gates of the `cell` inside it."""

    def __init__(self, cell: Any, *, dtype: Any = None, **options: Any) -> None:
        super().__init__(dtype=shared_dtype(self, [cell], dtype), **options)
        self.cell = cell

    state_size = property(lambda self: self.cell.state_size)
    output_size = property(lambda self: self.cell.output_size, doc="The inner cell's.")
    units = property(lambda self: self.cell.units, doc="The inner cell's.")
    gate_width = property(lambda self: self.cell.gate_width, doc="The inner cell's.")

    def build(self, input_shape: Any, constants_shape: Any = None) -> None:
        self.cell.build_from_shapes(input_shape, constants_shape=constants_shape)

    def check_step(self, x: Tensor, states: list[Any]) -> None:
        if isinstance(self.cell, Cell):
            self.cell.check_step(x, states)

    def prepare(self, batch_size: int, constants: Any, training: bool) -> Any:
        """What the inner cell prepares."""
        return prepared_by(self.cell, batch_size, constants, training)

    def get_initial_state(self, batch_size: int, constants: Any = None) -> list[Any]:
        """Those of the inner cell."""
        return initial_states(as_cell(self.cell), batch_size, constants)


class ResidualCell(Wrapper):
    """output = x + the output of `cell`, which must be as wide as x. The states are left alone.

    Of several inputs or outputs, the first ones are added.
    """

    def call(
        self,
        inputs: Any,
        states: list[Any],
        training: bool = False,
        constants: Any = None,
        gate_input: Tensor | None = None,
    ) -> tuple[Any, list[Any]]:
        output, states = inner_step(self.cell, inputs, states, training, constants, gate_input)
        x = nest.leaves(inputs)[0]

        def added(y: Tensor) -> Tensor:
            if y.shape != x.shape:
                raise ValueError(
                    f"expected {self.cell!r} to give an output of its input's shape {x.shape} for "
                    f"a residual connection, got shape {y.shape}"
                )
            return x + y

        return _with_first(added, output), states


class ZoneoutCell(Wrapper):
    """Each element of a state keeps its value with probability `rate` (Krueger et al. 2016).

        s' = where(keep, s, cell's new s)       in training, with new draws at each step
        s' = rate s + (1 - rate) cell's new s   otherwise

    An output that is one of the cell's new states, as h is in an LSTM, becomes that s'. States of
    integers or booleans are left alone, as are those of a transform.

    Parameters
    ----------
    rate : float from 0 to 1, or a list with one for each state, such as [0.05, 0.5] for h and c
    seed : int, optional
        Gives the draws a random stream of their own.
    """

    def __init__(
        self, cell: Any, rate: float | Sequence[float], seed: int | None = None, **options: Any
    ) -> None:
        super().__init__(cell, **options)
        self.rate = nest.map_leaves(lambda p: checked_number(self, "rate", p, 0, 1), rate)
        self.seed = seed
        self._stream = own_stream(seed)

    def call(
        self,
        inputs: Any,
        states: list[Any],
        training: bool = False,
        constants: Any = None,
        gate_input: Tensor | None = None,
    ) -> tuple[Any, list[Any]]:
        output, after = inner_step(self.cell, inputs, states, training, constants, gate_input)
        (new, structure), old = nest.flatten(after), nest.leaves(states)
        if [x.shape for x in new] != [x.shape for x in old]:
            require_like(states, after, f"{self.cell!r} to return states")
        own = [n for n, added in enumerate(are_added(after)) if not added]
        listed = isinstance(self.rate, (list, tuple))
        rates = nest.leaves(self.rate) if listed else [self.rate] * len(own)
        if len(rates) != len(own):
            raise ValueError(
                f"expected one zoneout rate, or one for each of the states {outline(states)}, "
                f"got {self.rate}"
            )
        zoned = {
            n: self._zoned(old[n], new[n], rate, training)
            for n, rate in zip(own, rates, strict=True)
        }

        def became(y: Any) -> Any:
            return next((zoned[n] for n in own if new[n] is y), y)

        kept = [zoned[n] if n in zoned else became(x) for n, x in enumerate(new)]
        return nest.map_leaves(became, output), nest.rebuild(structure, kept)

    def _zoned(self, old: Tensor, new: Tensor, rate: float, training: bool) -> Tensor:
        if not rate or new.dtype.kind != "f":
            return new
        if not training:
            return new + rate * (old - new)
        keep = random.bernoulli(rate, new.shape, bool, self._stream, new.device)
        return ops.where(keep, old, new)


class _Masks(NamedTuple):
    """What `DropoutCell` prepares. A mask is None where nothing is dropped."""

    inner: Any
    inputs: Any = None
    state: Tensor | None = None
    output: Tensor | None = None


class DropoutCell(Wrapper):
    """Variational dropout: in training, a sequence keeps one mask m of each kind for all its steps.

        y, s' = cell(x m_input, [h m_state, *other states])
        output = y m_output

    A mask is 0 with the probability of its rate, and otherwise 1 / (1 - rate). h is the first
    state. A built-in cell applies m_state as it does its `recurrent_dropout`, only where h enters a
    product: a GRU would otherwise scale up the h that it carries over, step after step. Of a tuple
    of outputs, the first is dropped. Integers, inputs without features, and the column of
    time or score that a built-in cell reads are left alone.

    Parameters
    ----------
    input_rate, state_rate, output_rate : float from 0 to below 1
    seed : int, optional
        Gives the masks a random stream of their own.
    """

    not_saved = ("_output_shape",)

    def __init__(
        self,
        cell: Any,
        input_rate: float = 0.0,
        state_rate: float = 0.0,
        output_rate: float = 0.0,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(cell, **options)
        self.input_rate = checked_rate(self, "input_rate", input_rate)
        self.state_rate = checked_rate(self, "state_rate", state_rate)
        self.output_rate = checked_rate(self, "output_rate", output_rate)
        self.seed = seed
        self._stream = own_stream(seed)

    def build(self, input_shape: Any, constants_shape: Any = None) -> None:
        super().build(input_shape, constants_shape)
        self._shapes = input_shape, constants_shape

    @functools.cached_property
    def _output_shape(self) -> tuple[Any, ...]:
        return output_shape(self.cell, *self._shapes)

    def prepare(self, batch_size: int, constants: Any, training: bool) -> _Masks:
        """The masks of one batch of sequences, with what the inner cell prepares."""
        inner = super().prepare(batch_size, constants, training)
        inputs = state = output = None
        if training and self.input_rate:
            shapes: list[tuple[Any, ...]] = []
            map_shapes(shapes.append, self._shapes[0])
            inputs = [self._mask(batch_size, shape, self.input_rate) for shape in shapes]
            if side := _side_columns(self.cell):
                features = inputs[0][:, :-side]
                inputs = [ops.concatenate([features, ops.ones_like(inputs[0][:, -side:])], 1)]
        if training and self.state_rate:
            inner, state = self._state_mask(batch_size, inner)
        if training and self.output_rate:
            output = self._mask(batch_size, self._output_shape, self.output_rate)
        return _Masks(inner, inputs, state, output)

    def _state_mask(self, rows: int, inner: Any) -> tuple[Any, Tensor | None]:
        """`inner` and the mask; or for a built-in cell, `inner` with the mask put in, and None."""
        cell, h = self.cell, super().get_initial_state(rows, inner)[0]
        zoned = False
        while isinstance(cell, (ResidualCell, ZoneoutCell)):
            cell, zoned = cell.cell, zoned or isinstance(cell, ZoneoutCell)
        if isinstance(h, Tensor) and not is_built_in(type(cell).call):
            if zoned:
                raise ValueError(
                    "state_rate would scale up the states that zoneout keeps, step after step. Put "
                    f"the DropoutCell directly around {cell!r}, inside the ZoneoutCell."
                )
            return inner, self._mask(rows, h.shape, self.state_rate)
        own = getattr(inner, "masks", inner)
        if not isinstance(cell, KernelCell) or not isinstance(own, DropoutMasks | None):
            raise ValueError(
                f"state_rate cannot tell where {cell!r} multiplies its state. Wrap each cell "
                "inside it by itself, or use its recurrent_dropout."
            )
        mask, (inputs, state) = self._mask(rows, h.shape, self.state_rate), own or (None, None)
        masks = DropoutMasks(inputs, mask if state is None else state * mask)
        return masks if own is inner else inner._replace(masks=masks), None

    def _mask(self, rows: int, shape: tuple[Any, ...], rate: float) -> Tensor:
        device = next((weight.device for weight in self.weights), None)
        sizes = [rows, *(size or 1 for size in shape[1:])]  # an open axis shares its draws
        return random.dropout(ops.ones(sizes, self.dtype, device), rate, None, self._stream)

    def get_initial_state(self, batch_size: int, constants: Any = None) -> list[Any]:
        """Those of the inner cell."""
        inner = constants.inner if type(constants) is _Masks else constants
        return super().get_initial_state(batch_size, inner)

    def call(
        self,
        inputs: Any,
        states: list[Any],
        training: bool = False,
        constants: Any = None,
        gate_input: Tensor | None = None,
    ) -> tuple[Any, list[Any]]:
        masks = constants
        if type(masks) is not _Masks:
            masks = self.prepare(batch_size_of(inputs), constants, training)
        if masks.inputs is not None:
            leaves, structure = nest.flatten(inputs)
            inputs = nest.rebuild(structure, map(_dropped_features, leaves, masks.inputs))
        if masks.state is not None:
            states = [states[0] * masks.state, *states[1:]]
        output, states = inner_step(self.cell, inputs, states, training, masks.inner, gate_input)
        if masks.output is not None:
            output = _with_first(lambda y: masks.output * y, output)
        return output, states


def _side_columns(cell: Any) -> int:
    """How many of the input's last columns are no features to the first cell that reads it."""
    if isinstance(cell, KernelCell):
        return cell._side_columns
    inner = getattr(cell, "cell", None) or next(iter(getattr(cell, "cells", ())), None)
    return _side_columns(inner) if isinstance(inner, Cell) else 0


def _dropped_features(x: Tensor, mask: Tensor) -> Tensor:
    """Ids and labels are no features."""
    return x * mask if x.dtype.kind == "f" and x.ndim > 1 else x


def _with_first(function: Callable[[Tensor], Tensor], output: Any) -> Any:
    """The other outputs, such as alignments, pass as they are."""
    (first, *others), structure = nest.flatten(output)
    return nest.rebuild(structure, [function(first), *others])
