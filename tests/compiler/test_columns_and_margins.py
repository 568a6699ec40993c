"""Folds over positions, and signals of which only the margins are cleared, against numpy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit as nk
from nnkit.compiler.cpu import memory
from nnkit.tensor.windows import Slide, overlap_add


@nk.jit
def folds(x, weights):
    return nk.sum(x, 1), nk.max(x, 1), nk.min(x * weights, 1)


@pytest.mark.parametrize("lines", [2, 16, 35])
@pytest.mark.parametrize("channels", [3, 8, 21])
def test_folds_over_a_middle_axis(lines, channels):
    numbers = np.random.default_rng(0)
    x = numbers.normal(size=(4, lines, channels)).astype("float32")
    x[0, -1, -1], x[1, 0, 0] = np.nan, np.inf
    weights = numbers.normal(size=(4, lines, 1)).astype("float32")
    expected = x.sum(1), x.max(1), (x * weights).min(1)
    for ours, right in zip(folds(nk.Tensor(x), nk.Tensor(weights)), expected, strict=True):
        assert_allclose(ours, right, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool"])
def test_all_that_no_window_covers_is_cleared(dtype, monkeypatch):
    def allocator(shape, dtype, brief=False):
        return lambda: np.ones(shape, dtype)

    monkeypatch.setattr(memory, "allocator", allocator)
    slides = [Slide(2, 2, start=1), Slide(1), Slide(3, 3, start=2)]
    placed = nk.jit(lambda parts, lengths: overlap_add(parts, lengths, slides))
    for counts, lengths in [
        ((2, 3, 2), (5, 3, 8)),
        ((3, 2, 4), (9, 5, 15)),
        ((1, 1, 1), (4, 1, 5)),
    ]:
        expected = np.zeros((2, *lengths, 3), dtype)
        expected[:, 1 : 1 + 2 * counts[0], : counts[1], 2 : 2 + 3 * counts[2]] = 1
        assert_array_equal(placed(nk.ones((2, *counts, 2, 1, 3, 3), dtype), lengths), expected)
