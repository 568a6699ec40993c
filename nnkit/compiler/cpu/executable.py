"""A compiled program, and calling it on numpy arrays."""

from __future__ import annotations

import functools
import math
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...tensor.core import INT
from ...tensor.indexing import out_of_range
from ..graph import Node
from ..program import Program
from . import binding, codegen, interpreter, machine, memory, runtime, threads
from .binding import Binding, Form, Tape
from .layout import Layout
from .table import Table

_MAX_BINDINGS = 256
_PACKERS = int(runtime.Header.PACKERS)
_form_of = operator.attrgetter(*Form._fields)
Saved: TypeAlias = tuple[memory.Arena, np.ndarray]  # a forward pass's tape, and its lease


class Executable:
    """`saves` says how many of the last outputs go on the tape instead of being returned.

    `restores` lists the inputs, in the same order, that a backward pass finds on that tape.
    """

    def __init__(self, program: Program, saves: int = 0, restores: Sequence[Node] = ()) -> None:
        started = time.perf_counter()
        self.program, self._target, self._table = program, machine.host(), Table(program)
        with machine.lock:
            module = codegen.generate(self._table, self._target)
            self._code = machine.NativeCode(module, self._target)
        self._results = program.outputs[: len(program.outputs) - saves]
        self.inputs = [node for node in program.arguments if node not in restores]
        taped = program.outputs[len(self._results) :] or map(program.arguments.get, restores)
        self._taped = {buffer: at for at, buffer in enumerate(taped) if buffer is not None}
        self._binding = functools.lru_cache(_MAX_BINDINGS)(self._bind)
        self._latest: dict[tuple[Any, ...], Binding] = {}
        self.compile_seconds = time.perf_counter() - started

    def _bind(
        self,
        sizes: tuple[int, ...],
        length: int,
        time_axis: int,
        thread_count: int,
        tape: memory.Arena | None,
        *forms: Any,
    ) -> Binding | list[int]:
        """The binding, or else the positions of the arrays that must be copied first."""
        buffers = [self.program.arguments[node] for node in self.inputs]
        arguments = {
            buffer: Form(*form).swapped() if buffer.timed and time_axis else Form(*form)
            for buffer, form in zip(buffers, forms, strict=True)
        }
        if awkward := [
            at
            for at, pair in enumerate(arguments.items())
            if not binding.can_walk(*pair, self._table)
        ]:
            return awkward
        layout = Layout(self._table, self._target, sizes, length, thread_count)
        arena = tape or memory.Arena(
            [math.prod(layout.shape(buffer)) * buffer.dtype.itemsize for buffer in self._taped]
        )
        functions = self._code.addresses["pack"], self._code.addresses["run"]
        backward = tape is not None
        return Binding(
            layout,
            functions,
            interpreter.described(forms),
            arguments,
            self._results,
            Tape(arena, self._taped),
            time_axis,
            backward,
        )

    def run(
        self,
        arrays: Mapping[Node, np.ndarray],
        sizes: tuple[int, ...],
        length: int,
        time_axis: int = 0,
        saved: Saved | None = None,
    ) -> tuple[list[np.ndarray], Saved]:
        """`call`, with the arrays by their inputs."""
        return self.call([arrays[node] for node in self.inputs], sizes, length, time_axis, saved)

    def call(
        self,
        given: Sequence[np.ndarray],
        sizes: tuple[int, ...],
        length: int,
        time_axis: int = 0,
        saved: Saved | None = None,
    ) -> tuple[list[np.ndarray], Saved]:
        """The outputs and the tape, from arrays in the order of `inputs`.

        Given a tape, this is a backward pass: steps run in reverse.
        """
        key = sizes, length, time_axis, threads.get_num_threads(), saved and saved[0]
        crew, bound = runtime.crew(), self._latest.get(key)
        if bound is None or not crew.fits(bound.forms, *given):
            bound, given = self._rebound(key, given)
        saved = saved or (bound.tape, bound.tape.lease())
        made = [*map(operator.call, bound.allocators)]
        workspace = bound.workspace.borrow()  # last, so as not to take a block that fits an output
        memory.drop_idle_blocks()
        _launch(crew, bound, (workspace, saved[1], *given, *made))
        bound.workspace.give_back(workspace)
        if bound.partial_sums:
            for total, part in bound.partial_sums:
                made[total] += made[part]
            del made[len(self._results) :]
        return made, saved

    def _rebound(
        self, key: tuple[Any, ...], arrays: Sequence[np.ndarray]
    ) -> tuple[Binding, list[np.ndarray]]:
        """The binding for arrays unlike the last ones, and those arrays as it can take them."""
        given = list(map(np.asarray, arrays))  # a numpy scalar has a form, but no array's fields
        forms = list(map(_form_of, given))
        bound = self._binding(*key, *forms)
        if isinstance(bound, list):
            for at in bound:
                buffer = self.program.arguments[self.inputs[at]]
                given[at] = binding.walkable(buffer, given[at], time_axis=key[2])
                forms[at] = _form_of(given[at])
            bound = self._binding(*key, *forms)
            assert isinstance(bound, Binding)
        if len(self._latest) >= _MAX_BINDINGS:
            self._latest.clear()
        self._latest[key] = bound
        return bound, given

    def resident(
        self,
        sizes: tuple[int, ...],
        turns: Sequence[tuple[Mapping[Node, np.ndarray], Sequence[np.ndarray]]],
    ) -> list[Callable[[], None]]:
        """For each pair of row-major inputs and outputs, a function that runs one step on them.

        All have the same forms and the same weights, which are packed only once.
        """
        forms = [_form_of(turns[0][0][node]) for node in self.inputs]
        bound = self._bind(sizes, 1, 0, threads.get_num_threads(), None, *forms)
        assert isinstance(bound, Binding)
        workspace = bound.workspace.lease()

        def prepared(given: Mapping[Node, np.ndarray], results: Sequence[np.ndarray]) -> Any:
            arrays = workspace, workspace, *map(given.__getitem__, self.inputs), *results

            def run(code: Any = self._code) -> None:  # the binding has only its addresses
                _launch(runtime.crew(), bound, arrays)
                bound.tables[_PACKERS] = 0

            return run

        return [prepared(*turn) for turn in turns]


def _launch(crew: runtime.Crew, bound: Binding, arrays: tuple[np.ndarray, ...]) -> None:
    for span in bound.spans:
        if bound.threads > 1:
            crew.wake(bound.threads - 1)
        if failure := crew.launch(bound.tables, span, *arrays):
            raise IndexError(out_of_range(*np.frombuffer(failure, INT).tolist()))
