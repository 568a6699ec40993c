"""A contender's process, and the handle through which the parent calls its `Bench`."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import time
import traceback
from pathlib import Path
from typing import Any

from . import first_step, gpu
from .measuring import Bench, wait_until_idle


class ContenderError(Exception):
    """A contender raised, died, or disagreed with another."""


def _started(module_and_arguments: list[str], threads: int, device: str = "cpu") -> Any:
    environment = dict(os.environ, KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
    if device == "cuda":
        environment.update(gpu.ENVIRONMENT)
    for pinned in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they may hold BLAS back
        environment.pop(pinned, None)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    for library in ("OMP", "OPENBLAS", "MKL"):
        environment[f"{library}_NUM_THREADS"] = str(threads)
    return subprocess.Popen(
        [sys.executable, "-m", *module_and_arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[1],
        env=environment,
    )


def first_step_cost(name: str, threads: int) -> tuple[float, float]:
    """The seconds from starting a process to the end of its first training step, and its MiB."""
    start = time.perf_counter()
    with _started([first_step.__name__, name], threads) as process:
        report = process.stdout.readline()
        seconds = time.perf_counter() - start
    if process.returncode:
        raise ContenderError(f"{name} ended with status {process.returncode}")
    return seconds, float(report)


class Worker:
    """A child process that runs one contender. As a context, it ends the child on leaving."""

    def __init__(self, name: str, threads: int, device: str = "cpu") -> None:
        self.name = name
        self._process = _started([__name__, name, str(threads), device], threads, device)

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.communicate()

    @property
    def alive(self) -> bool:
        """Whether the child is still running."""
        return self._process.poll() is None

    def send(self, method: str, *arguments: object) -> None:
        """Start a call of a `Bench` method."""
        pickle.dump((method, arguments), self._process.stdin)
        self._process.stdin.flush()

    def receive(self) -> Any:
        """Wait for the result of a call, and for the child's threads to rest."""
        try:
            result, failure = pickle.load(self._process.stdout)
        except EOFError:
            raise ContenderError(f"{self.name} died with status {self._process.wait()}") from None
        if failure:
            raise ContenderError(f"{self.name} raised\n{failure}")
        return result

    def call(self, method: str, *arguments: object) -> Any:
        """`send`, then `receive`."""
        self.send(method, *arguments)
        return self.receive()


def _serve(name: str, threads: str, device: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a framework prints must stay out of the replies
    bench = Bench(name, int(threads), device)
    while True:
        try:
            method, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:  # the parent is gone
            return
        reply: tuple[Any, str]
        try:
            reply = getattr(bench, method)(*arguments), ""
            if device == "cpu":
                wait_until_idle()
        except Exception:
            reply = None, traceback.format_exc()
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
