"""Memory for compiled code. Large blocks are reused, because fresh pages are slow."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

LINE = 64
_PAGE = 4096
_POOLED = 1 << 17  # below this, the C library reuses memory by itself
_SPARE = 1 << 20
_SLACK = 32 << 20
_PATIENCE = 3.0  # seconds

_free: deque[tuple[memoryview, float]] = deque()  # with when each was freed; deques need no lock
_leases: dict[int, tuple[weakref.ref[np.ndarray], memoryview]] = {}
_spares: list[np.ndarray] = []
_made = itertools.count()
_most_in_use = 0


def allocator(
    shape: tuple[int, ...], dtype: np.dtype, brief: bool = False
) -> Callable[[], np.ndarray]:
    """Makes empty arrays whose memory goes back to the pool when their last view is gone.

    One that is `brief` is given back so soon that it may take a block of any size above its own.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < _POOLED:
        return functools.partial(np.empty, shape, dtype)
    return functools.partial(_leased, shape, dtype, size, math.inf if brief else size + size // 4)


def _leased(shape: tuple[int, ...], dtype: np.dtype, size: int, most: float) -> np.ndarray:
    block = _reused(size, most) or _fresh(size)
    lease = np.frombuffer(block, dtype, size // dtype.itemsize)
    watcher = weakref.ref(lease, _release)
    _leases[id(watcher)] = watcher, block
    return lease.reshape(shape)


def _fresh(size: int) -> memoryview:
    """As a memoryview, so that views of an array made from it refer to that array, not past it."""
    _make_room(size)
    memory = np.empty(size + _PAGE, np.uint8)
    # Arrays that are walked together should not compete for the same cache sets.
    start = (next(_made) * 5 * LINE - memory.ctypes.data) % _PAGE
    return memory.data[start : start + size]


def _make_room(size: int) -> None:
    """Drop the oldest free blocks, so as never to hold much more than was in use at once."""
    global _most_in_use
    in_use = size + sum(len(block) for _, block in _leases.copy().values())
    _most_in_use = max(_most_in_use, in_use)
    excess = in_use + sum(len(block) for block, _ in _free.copy()) - _most_in_use * 5 // 4 - _SLACK
    with contextlib.suppress(IndexError):
        while excess > 0:
            excess -= len(_free.popleft()[0])


def _release(watcher: weakref.ref[np.ndarray]) -> None:
    _free.append((_leases.pop(id(watcher))[1], time.monotonic()))


def _reused(size: int, most: float) -> memoryview | None:
    """The most recently freed block of `size` to `most` bytes."""
    passed, found = [], None
    try:
        while found is None:
            entry = _free.pop()
            if size <= len(entry[0]) <= most:
                found = entry[0]
            else:
                passed.append(entry)
    except IndexError:
        pass
    _free.extend(reversed(passed))
    return found


def drop_idle_blocks() -> None:
    while _free:
        try:
            if time.monotonic() - _free[0][1] < _PATIENCE:
                return
            _free.popleft()
        except IndexError:  # another thread emptied it
            return


def drop_free_blocks() -> None:
    _free.clear()
    _spares.clear()


def _spare() -> np.ndarray:
    """Small calls all work in the same block, which so stays in the cache."""
    try:
        return _spares.pop()
    except IndexError:
        return np.empty(_SPARE, np.uint8)


class Arena:
    """Buffers in one allocation. `offsets` count from the first cache line of a `lease()`.

    What `borrow()` gives is for the length of a call, and should then go to `give_back`.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        padded = [size + -size % LINE + LINE for size in sizes]
        *self.offsets, total = itertools.accumulate(padded, initial=0)
        shape, byte, small = (total + LINE,), np.dtype("uint8"), total + LINE <= _SPARE
        self.lease = allocator(shape, byte)
        self.borrow = _spare if small else allocator(shape, byte, brief=True)
        self.give_back: Callable[[np.ndarray], None] = _spares.append if small else lambda _: None
