"""Switches that belong to the calling thread, and the user's line for messages."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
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


def _holding(name: str, value: object) -> Iterator[None]:
    """Ctrl-C can cut `__enter__` or `__exit__` short. A generator that is dropped still ends."""
    own, previous = vars(modes), getattr(modes, name)
    try:
        own[name] = value
        yield
    finally:
        own[name] = previous


class Switch:
    """Context or decorator: one of this thread's modes has another value meanwhile."""

    __slots__ = ("_entered", "_name", "_value")

    def __init__(self, name: str, value: object) -> None:
        self._name, self._value = name, value
        self._entered: list[Iterator[None]] = []

    def __enter__(self) -> None:
        holding = _holding(self._name, self._value)
        next(holding)
        self._entered.append(holding)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        next(self._entered.pop(), None)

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
