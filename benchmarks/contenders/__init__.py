"""Who competes. The modules here hold what many workloads need of one framework.

A process must load no framework but its own, so `with_jax` and `with_torch` are imported only
inside the functions that use them.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Task(NamedTuple):
    """A row, ready to run."""

    run: Callable[[], Any]
    """What is timed. It returns only when the work is done."""
    results: Callable[[Any], list[np.ndarray]]
    """Turns what `run` returned into arrays in nnkit's order and layout."""


OURS = "nnkit"
OURS_EAGER = "nnkit-eager"  # never timed: the reference for rows that have no peer
PEERS = {  # and the packages that they need
    "torch-builtin": ("torch",),
    "torch-eager": ("torch",),
    "torch-compile": ("torch",),
    "jax": ("jax", "optax"),
    "keras": ("jax", "keras"),
}


def installed(peer: str) -> bool:
    """Whether the packages that `peer` needs can be imported."""
    return all(importlib.util.find_spec(package) for package in PEERS[peer])


def as_arrays(found: Any) -> list[np.ndarray]:
    """Tensors of any framework."""
    return [np.asarray(x.detach().to("cpu") if hasattr(x, "detach") else x) for x in found]


def time_major(sequences: np.ndarray) -> np.ndarray:
    """Exchange batch and time. Peers get their favourite layout for free, outside the timing."""
    return np.ascontiguousarray(sequences.swapaxes(0, 1))


def other_gru_order(array: np.ndarray) -> np.ndarray:
    """PyTorch has a GRU's first two gates the other way round, here on the last axis."""
    first, second, candidate = np.split(array, 3, axis=-1)
    return np.concatenate([second, first, candidate], axis=-1)
