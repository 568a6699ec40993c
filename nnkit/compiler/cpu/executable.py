"""A compiled program, and calling it on numpy arrays."""

from __future__ import annotations

import functools
import math
import operator
import time
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...tensor.indexing import out_of_range
from ..graph import Node
from ..program import Program
from . import binding, codegen, machine, memory, runtime, threads
from .binding import Binding, Form, Tape
from .layout import Layout
from .table import Call, Table

_MAX_BINDINGS = 256
_FAILED, _PACKERS = int(Call.FAILED), int(runtime.Header.PACKERS)
_form_of = operator.attrgetter(*Form._fields)


class Saved(NamedTuple):
    """What a forward pass leaves for its backward pass."""

    arena: memory.Arena
    lease: np.ndarray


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
            at for at, pair in enumerate(arguments.items()) if not binding.can_walk(*pair)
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
        """The outputs and the tape. Given a tape, this is a backward pass: steps run in reverse."""
        given = [arrays[node] for node in self.inputs]
        key = sizes, length, time_axis, threads.get_num_threads(), saved and saved.arena
        bound = self._binding(*key, *map(_form_of, given))
        if isinstance(bound, list):
            for at in bound:
                buffer = self.program.arguments[self.inputs[at]]
                given[at] = binding.walkable(buffer, given[at], time_axis)
            bound = self._binding(*key, *map(_form_of, given))
            assert isinstance(bound, Binding)
        saved = saved or Saved(bound.tape, bound.tape.lease())
        made = [allocate() for allocate in bound.allocators]
        workspace = bound.workspace.borrow()  # last, so as not to take a block that fits an output
        ids = [id(workspace), id(saved.lease), *map(id, given), *map(id, made)]
        memory.drop_idle_blocks()
        crew = runtime.crew()
        for span in bound.calls:
            call = _call(bound, span, ids)
            crew.launch(call, bound.threads)
            if call[_FAILED]:
                raise _failure(call)
        for total, part in bound.partial_sums:
            made[total] += made[part]
        return made[: len(self._results)], saved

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
            arrays = [workspace, workspace, *map(given.__getitem__, self.inputs), *results]
            calls = [_call(bound, span, map(id, arrays)) for span in bound.calls]

            def run(needed: Any = arrays) -> None:
                for call in calls:
                    runtime.crew().launch(call, bound.threads)
                    if call[_FAILED]:
                        raise _failure(call)
                bound.tables[_PACKERS] = 0

            return run

        return [prepared(*turn) for turn in turns]


def _call(bound: Binding, span: tuple[int, ...], ids: Iterable[int]) -> array:
    return array("q", [bound.address, *span, 0, 0, 0, 0, *ids])


def _failure(call: array) -> IndexError:
    call[_FAILED] = 0
    return IndexError(out_of_range(call[Call.BAD_INDEX], call[Call.BAD_SIZE]))
