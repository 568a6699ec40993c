"""A compiled program, and calling it on CuPy arrays."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ...tensor import deferred
from ...tensor.core import INT
from ...tensor.devices import Array, module_for
from ...tensor.indexing import out_of_range
from ..graph import Node
from ..program import Buffer, Program, Role
from .kernels import Kernel, Kernels
from .layout import Layout
from .lowering import Job, Lowered, Multiply

_MAX_LAYOUTS = 256
# A value that two kernels compute must round alike in both: a maximum's gradient compares them.
_OPTIONS = ("--fmad=false",)


class Executable:
    """As the CPU's. Its tape is a list of arrays."""

    def __init__(self, program: Program, saves: int = 0, restores: Sequence[Node] = ()) -> None:
        started = time.perf_counter()
        self.program, self.lowered = program, Lowered(program)
        self.kernels, self.cupy = Kernels(self.lowered), module_for("cuda")
        module = self.cupy.RawModule(code=self.kernels.source, options=_OPTIONS)
        kernels = [*self.kernels.of.values(), self.kernels.resident]
        self.functions = {x.name: module.get_function(x.name) for x in kernels if x}
        self._results, self._restores = len(program.outputs) - saves, restores
        self.inputs = [node for node in program.arguments if node not in restores]
        self._layout = functools.lru_cache(_MAX_LAYOUTS)(functools.partial(Layout, self.lowered))
        self.compile_seconds = time.perf_counter() - started

    def call(self, given: Sequence[Array], *others: Any) -> tuple[list[Array], list[Array]]:
        """`run`, from arrays in the order of `inputs`."""
        return self.run(dict(zip(self.inputs, given, strict=True)), *others)

    def run(
        self,
        arrays: Mapping[Node, Array],
        sizes: tuple[int, ...],
        length: int,
        time_axis: int = 0,
        saved: list[Array] | None = None,
    ) -> tuple[list[Array], list[Array]]:
        """The outputs and the tape. Given a tape, this is a backward pass: steps run in reverse."""
        program, layout = self.program, self._layout(sizes, length)
        taped = dict(zip(self._restores, saved or (), strict=True))
        call = _Call(self, layout, backward=saved is not None)
        for node, buffer in program.arguments.items():
            if node in taped:
                call.take(buffer, taped[node])
            else:
                array = arrays[node]
                call.take(buffer, array.swapaxes(0, 1) if buffer.timed and time_axis else array)
        call.run()
        outputs = list(map(call.result, program.outputs))
        results = [
            y.swapaxes(0, 1) if buffer.timed and time_axis else y
            for y, buffer in zip(outputs[: self._results], program.outputs, strict=False)
        ]
        return results, outputs[self._results :]


def _bad_index(failure: Array) -> IndexError:
    return IndexError(out_of_range(*failure[1:].tolist()))


class _Call:
    def __init__(self, code: Executable, layout: Layout, backward: bool) -> None:
        self._code, self._layout, cupy = code, layout, code.cupy
        self._gpu = cupy.cuda.runtime.getDevice()
        self._order = (layout.length - 1, -1) if backward else (0, 1)
        self._arrays = {
            x: (cupy.zeros if x.role is Role.SUM else cupy.empty)(layout.shape(x), x.dtype)
            for x in [*code.program.outputs, *code.lowered.scratch]
        }
        self._failure = (cupy.zeros if code.kernels.checks_indices else cupy.empty)(3, INT)
        self._common = self._failure, *map(layout.value, code.kernels.sizes)

    def take(self, buffer: Buffer, array: Array) -> None:
        """Memory safety rests on this check."""
        expected = self._layout.shape(buffer)
        if (array.shape, array.dtype) != (expected, buffer.dtype):
            raise ValueError(
                f"compiled code expected {buffer.dtype} of shape {expected}, "
                f"got {array.dtype} of shape {array.shape}"
            )
        usable = array.flags.c_contiguous and array.device.id == self._gpu
        self._arrays[buffer] = array if usable else array.copy()

    def run(self) -> None:
        layout, lowered, resident = self._layout, self._code.lowered, self._code.kernels.resident
        self._do(lowered.start, -1)
        for first in range(0, layout.length, layout.chunk):
            steps = min(layout.chunk, layout.length - first)
            self._do(lowered.before, first, steps=steps)
            if resident and layout.resident_launch:
                self._launch(resident, layout.resident_launch, first, 0, steps)
            else:
                for slot in range(steps):
                    self._do(lowered.loop, first + slot, slot)
            self._do(lowered.after, first, steps=steps)
        self._do(lowered.finish, layout.length)
        if self._code.kernels.checks_indices:
            deferred.check(self._failure[0] != 0, _bad_index, self._failure)

    def result(self, buffer: Buffer) -> Array:
        array = self._arrays[buffer]
        return array.sum(0, array.dtype) if array.ndim > buffer.timed + len(buffer.shape) else array

    def _do(self, jobs: list[Job], step: int, slot: int = 0, steps: int = 1) -> None:
        for job in jobs:
            if isinstance(job, Multiply):
                a, b, out = (self._matrix(buffer, step, slot, steps) for buffer in job[:3])
                self._code.cupy.matmul(a.T if job.transposed else a, b, out=out)
            else:
                self._launch(
                    self._code.kernels.of[job], self._layout.launch(job), step, slot, steps
                )

    def _launch(self, kernel: Kernel, launch: tuple[int, int], *span: int) -> None:
        arguments = *map(self._arrays.__getitem__, kernel.buffers), *self._common, *span
        self._code.functions[kernel.name](launch[:1], launch[1:], (*arguments, *self._order))

    def _matrix(self, buffer: Any, step: int, slot: int, steps: int) -> Array:
        array = self._arrays[buffer.base or buffer]
        if buffer.role is Role.CARRY:
            array = array[step & 1]
        elif buffer.timed and buffer.role is Role.SCRATCH:
            array = array[slot : slot + steps]
        elif buffer.timed:
            array = array[self._order[0] + self._order[1] * step]
        return array.reshape(-1, self._layout.value(buffer.shape[-1]))
