"""Switches that belong to the calling thread, and the user's line for messages."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Modes(threading.local):
    recording = True  # ops note their origin, for backward
    checks: Any = None  # where checks on a GPU are put off to, if anywhere
    compiling = True
    device = "cpu"  # of new tensors
    detecting_anomalies = False
    refusing_non_finite = False  # inside `fit`
    watching_masks = False  # in code that has not taken charge of padding, so must not lose a mask
    in_trial = False  # a run that is only to find shapes, so draws do not advance their streams
    explanation: list[str] | None = None  # the sections that `explain` is collecting
    share: Any = None  # during a step of a distributed `fit`: this process's part of the batch
    stream: Any = None  # where unseeded draws come from, if not the global stream
    trace: Any = None  # the trace being made in this thread, if any


modes = _Modes()


class Switch:
    """Context or decorator: one of this thread's modes has another value meanwhile."""

    __slots__ = ("_name", "_previous", "_value")

    def __init__(self, name: str, value: object) -> None:
        self._name, self._value = name, value
        self._previous: list[object] = []

    def __enter__(self) -> None:
        self._previous.append(getattr(modes, self._name))
        setattr(modes, self._name, self._value)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        setattr(modes, self._name, self._previous.pop())

    def __call__(self, function: _Function) -> _Function:
        @functools.wraps(function)
        def decorated(*args: Any, **kwargs: Any) -> Any:
            with Switch(self._name, self._value):  # another thread may be in this one
                return function(*args, **kwargs)

        return cast(_Function, decorated)


switched = Switch


def no_grad() -> Switch:
    """Context or decorator: ops in this thread keep nothing for a backward pass."""
    return switched("recording", False)


def detect_anomaly() -> Switch:
    """Context: backward raises `FloatingPointError` at the first NaN, naming the op and its line.

    Run the forward pass inside it too. `scan` and `jit` run op by op meanwhile.
    """
    return switched("detecting_anomalies", True)


def in_package(filename: str) -> bool:
    return filename.startswith(_PACKAGE)


def user_line() -> tuple[str, int]:
    """File and line of the innermost caller outside nnkit."""
    frame = sys._getframe(1)
    while frame.f_back is not None and in_package(frame.f_code.co_filename):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
