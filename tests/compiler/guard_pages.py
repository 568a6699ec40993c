"""Memory with an unreadable page against one end, so that a stray access kills the process.

As a script, it runs compiled code with every buffer so placed: give the end ("start" or "end")
and the number of random steps.
"""

import ctypes
import math
import mmap
import random
import sys

import numpy as np
import pytest

import nnkit as nk
from nnkit.compiler.cpu import executable, layout, memory, sharing
from tests.compiler.random_steps import RandomStep
from tests.compiler.random_windows import RandomWindows

_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded(size, side):
    """`size` bytes of 0xFF, which as floats are NaN, so that reading unwritten memory shows too."""
    page = mmap.PAGESIZE
    inner = size + -size % page
    block = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    block[:] = 0xFF
    for offset in (0, page + inner):
        assert _libc.mprotect(block.ctypes.data + offset, page, 0) == 0
    start = page if side == "start" else page + inner - size
    return block[start : start + size]


def guard_everything(side):
    def allocator(shape, dtype):
        size = math.prod(shape) * dtype.itemsize
        return lambda: guarded(size, side).view(dtype).reshape(shape)

    class Arena:
        """Each buffer is a mapping of its own."""

        def __init__(self, sizes):
            self.buffers = [guarded(size, side) for size in sizes]
            base = guarded(1, "start")
            self.offsets = [buffer.ctypes.data - base.ctypes.data for buffer in self.buffers]
            self.lease = self.borrow = lambda: base
            self.give_back = lambda block: None

    def moved(given):
        low, high = np.lib.array_utils.byte_bounds(given)
        space = guarded(high - low, side)
        copy = np.ndarray(given.shape, given.dtype, space, given.ctypes.data - low, given.strides)
        copy[...] = given
        return copy

    def call(self, given, *args, original=executable.Executable.call):
        self._binding.cache_clear()
        self._latest.clear()
        return original(self, list(map(moved, given)), *args)

    memory.allocator, memory.Arena, executable.Executable.call = allocator, Arena, call
    layout._WORTH_A_THREAD, sharing.SHARE = 1e-15, 1


def wild_indices():
    table = nk.Tensor(np.ones((5, 3), "float32"), requires_grad=True)
    steps = [
        lambda h, i: (h + table[i], h),
        lambda h, i: (h + table[:, 0][i][:, None], h),
        lambda h, i: (h + nk.take_along_axis(h, i[:, None], 1), h),
        lambda h, i: (h + nk.scatter(i[:, None], h, (5, 3)).sum(0), h),
    ]
    for step in steps:
        for bad in (5, -6, 2**31, 2**62, -(2**63)):
            with pytest.raises(IndexError):
                nk.scan(step, nk.zeros((11, 3)), np.array([[0] * 10 + [bad]] * 2))
    # Casting NaN to an integer gives any value at all, which may or may not be in range.
    for bad in (np.nan, np.inf, 1e30):
        try:
            nk.jit(lambda x: table[x.astype("int64")])(nk.Tensor([bad] * 9))
        except IndexError as error:
            assert "out of range" in str(error)
    # Backward reads the indices again, after the caller has overwritten them.
    tokens = np.zeros((2, 11), "int64")
    last, _ = nk.scan(steps[0], nk.zeros((11, 3)), tokens)
    tokens[:] = 10**9
    with pytest.raises(IndexError):
        last.sum().backward()


def all_small_sizes():
    for length, batch, inputs, units in np.ndindex(3, 3, 3, 3):
        w = nk.Tensor(np.ones((inputs, units), "float32"), requires_grad=True)
        xs = np.ones((length, batch, inputs), "float32")
        last, _ = nk.scan(lambda h, x, w=w: (h + x @ w, h), nk.zeros((batch, units)), xs)
        np.testing.assert_array_equal(last, np.full((batch, units), length * inputs))


def products():
    def stepping(b):
        """A scan packs all of `b` ahead."""
        return lambda h, x: (h, x @ b)

    numbers = np.random.default_rng(0)
    product = nk.jit(nk.matmul)
    few_rows = [(1, 5, 3), (1, 33, 16), (1, 7, 127), (1, 18, 300), (1, 700, 450), (3, 401, 999)]
    few_rows += [(2, 37, 512), (5, 90, 48)]
    stacks = [(3, 2, 13, 20, 37), (1, 70, 400, 90), (2, 5, 49, 16)]
    for *stack, rows, depth, columns in [
        *numbers.integers(2, 70, (25, 3)),
        (301, 530, 67),
        (601, 40, 35),
        (7, 1000, 17),
        (23, 301, 130),
        (41, 131, 333),
        *few_rows,
        *stacks,
    ]:
        a, b = (
            nk.Tensor(numbers.normal(size=shape), "float32", requires_grad=True)
            for shape in ((*stack, rows, depth), (*stack, depth, columns))
        )
        y = product(a, b)
        da, db = nk.grad(y, [a, b], grad_outputs=y.numpy())
        stepped = y if stack else nk.scan(stepping(b), (), a.data[None])[1][0]
        for ours, theirs in (
            (y, a.data @ b.data),
            (stepped, a.data @ b.data),
            (da, y.data @ b.data.swapaxes(-1, -2)),
            (db, a.data.swapaxes(-1, -2) @ y.data),
        ):
            np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())


def overrun():
    """A planted fault, to show that the guards do catch one."""
    layout.Layout._bytes = lambda self, buffer, real=layout.Layout._bytes: real(self, buffer) - 4
    nk.jit(nk.softmax)(nk.ones((3, 5)))


if __name__ == "__main__":
    side, count = sys.argv[1:]
    guard_everything(side)
    if count == "overrun":
        overrun()
    else:
        wild_indices()
        all_small_sizes()
        for threads in (1, 5):
            nk.set_num_threads(threads)
            products()
        for seed in range(int(count)):
            rng = random.Random(f"{side}{seed}")
            nk.set_num_threads(rng.choice([1, 2, 5]))
            RandomStep(rng, rng.choice(["float32", "float64"])).check()
            RandomWindows(rng).check()
    print("no stray access")
