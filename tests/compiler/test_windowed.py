"""Convolutions that read their windows in place, against numpy's products of copied windows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit as nk
from nnkit.compiler import plans
from nnkit.compiler.cpu import machine, windowed
from tests.compiler.settings import TARGETS


def normal(*shapes, dtype="float64"):
    numbers = np.random.default_rng(0)
    return [nk.Tensor(numbers.normal(size=shape), dtype, requires_grad=True) for shape in shapes]


def results(function, inputs):
    y = function(*inputs)
    seed = np.cos(np.arange(y.size, dtype=y.dtype)).reshape(y.shape)
    return [x.numpy() for x in (y, *nk.grad(y, inputs, grad_outputs=seed))]


def assert_equals_eager(function, inputs, products):
    assert nk.explain(nk.jit(function), *inputs).count("product of windows") == products
    with nk.eager():
        expected = results(function, inputs)
    for ours, right in zip(results(nk.jit(function), inputs), expected, strict=True):
        assert_allclose(ours, right, atol=100 * np.finfo(right.dtype).eps * np.abs(right).max())


@pytest.mark.parametrize(
    "function, shapes, products",
    [
        # More positions, and then more terms, than are listed at a time
        (lambda x, k: nk.conv(x, k, padding="same"), [(3, 37, 29, 9), (2, 3, 9, 13)], 3),
        (lambda x, k: nk.conv(x, k, 2, dilation_rate=2), [(5, 21, 330), (3, 330, 5)], 3),
        (lambda x, k: nk.conv_transpose(x, k, 2, "same"), [(2, 3, 5, 7), (3, 4, 10, 7)], 3),
        (lambda x, k: nk.conv(x, k, padding="same"), [(4, 17, 16, 21), (3, 4, 1, 21)], 2),
        (lambda x, k: nk.conv(x, k), [(2, 6, 8), (3, 4, 10)], 4),
        (lambda x, k: nk.conv(nk.moveaxis(x, 1, -1), k), [(2, 8, 5, 1), (1, 1, 8, 3)], 3),
        # All taps are then one element, and must still be added to the signal one after another.
        (
            lambda x, k: nk.conv_transpose(x, nk.broadcast_to(k, (3, 8, 4))),
            [(2, 9, 4), (8, 4)],
            3,
        ),
        (lambda x, k: nk.conv(x, k), [(2, 6, 8), (3, 8, 65)], 0),
    ],
)
def test_values_and_gradients(function, shapes, products):
    nk.set_num_threads(2)
    assert_equals_eager(function, normal(*shapes), products)


@pytest.mark.parametrize("target", TARGETS)
def test_every_vector_width(target, monkeypatch):
    monkeypatch.setattr(machine, "host", lambda: TARGETS[target])
    plans.clear_caches()
    inputs = normal((2, 11, 8), (2, 8, 49), dtype="float32")
    assert_equals_eager(lambda x, k: nk.conv(x, k), inputs, 3)
    plans.clear_caches()


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_strips_cover_each_column_once(target):
    for columns in range(2, 200):
        runs = windowed._strips(target, np.dtype("float32"), columns)
        covered = [at for start, count, wide in runs for at in range(start, start + count * wide)]
        assert covered == list(range(columns))


def test_nan_reaches_only_the_windows_that_hold_it():
    x, kernel = normal((2, 9, 8), (3, 8, 5))
    x.assign(np.where(np.arange(9)[:, None] == 4, np.nan, x.numpy()))
    y = nk.jit(nk.conv)(x, kernel).numpy()
    assert_array_equal(np.isnan(y), np.broadcast_to((abs(np.arange(7) - 3) < 2)[:, None], y.shape))


def test_a_signal_that_is_one_number():
    def function(x, kernel):
        return nk.conv(nk.broadcast_to(2 * x, (2, 5, 8)), kernel)

    assert_equals_eager(function, normal((), (3, 8, 4)), 3)


def test_a_kernel_from_outside_the_function():
    x, kernel = normal((2, 5, 8), (3, 8, 8))
    assert_equals_eager(lambda x: nk.conv_transpose(nk.conv(x, kernel), kernel), [x], 6)


def test_second_derivatives():
    nk.gradcheck(nk.jit(nk.conv), [x.numpy() for x in normal((1, 3, 2), (2, 2, 2))], order=2)
