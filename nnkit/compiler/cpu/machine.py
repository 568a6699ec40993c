"""The processor to generate for, and turning IR into code that it can call."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from ...tensor.locks import fork_safe_lock
from .ir import Module

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

lock = fork_safe_lock()


class Target(NamedTuple):
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    """How many vector registers there are."""

    def lanes(self, dtype: np.dtype) -> int:
        return self.vector_bytes // dtype.itemsize

    @property
    def is_x86(self) -> bool:
        return llvm.get_process_triple().startswith("x86_64")


@functools.cache
def host() -> Target:
    features = llvm.get_host_cpu_features()
    width = 64 if features.get("avx512f") else 32 if features.get("avx2") else 16
    registers = 16 if features.get("sse2") and width < 64 else 32
    cpu = llvm.get_host_cpu_name()
    if cpu.startswith("znver"):  # LLVM's tuning for these is slow, and gives no faster code
        cpu = "x86-64"
    return Target(cpu, features.flatten(), width, registers)


class NativeCode:
    """A compiled module. Its memory is freed with it."""

    def __init__(self, module: Module, target: Target) -> None:
        with lock:
            # The IR is already vectorised and hoisted, so LLVM's slow optimiser is not run.
            self._context = llvm.create_context()
            parsed = llvm.parse_assembly(module.text(), self._context)
            parsed.triple = llvm.get_process_triple()
            parsed.verify()
            machine = llvm.Target.from_triple(parsed.triple).create_target_machine(
                target.cpu, target.features, opt=2, jit=True
            )
            self._engine = llvm.create_mcjit_compiler(parsed, machine)
            self._engine.finalize_object()
            self.addresses = {
                function.name: self._engine.get_function_address(function.name)
                for function in module.functions
            }

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_exiting():  # Numba's hooks in llvmlite may be gone by now
            return
        for name in ("_engine", "_context"):  # the context must outlive the engine's module
            if hasattr(self, name):
                getattr(self, name).close()
