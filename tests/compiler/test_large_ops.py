"""Large ops outside a trace run as generated code, and must give what numpy gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit as nk
from nnkit.compiler import compilation_count
from nnkit.compiler.cpu.executable import Executable
from nnkit.tensor import autograd, dispatch
from nnkit.tensor.pointwise import smooth_op, unary


@pytest.fixture
def runs(monkeypatch):
    """Makes 60 elements large, and lists the runs of generated code."""
    found, call = [], Executable.call
    monkeypatch.setattr(dispatch, "LARGE", 60)
    monkeypatch.setattr(autograd, "LARGE", 60)
    monkeypatch.setattr(Executable, "call", lambda *a: found.append(a) or call(*a))
    return found


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape, dtype)


def assert_like_numpy(function, *arrays, order=1):
    def results():
        xs = [nk.Tensor(array, requires_grad=True) for array in arrays]
        y = function(*xs)
        found = nk.grad(y, xs, order > 1, grad_outputs=normal(*y.shape), allow_unused=True)
        return [y, *found, *(nk.grad(found[0].sum(), xs) if order > 1 else ())]

    with nk.eager():
        expected = results()
    for ours, theirs in zip(results(), expected, strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), 2e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((3, 5, 7), (3, 5, 7)),
        ((1, 3, 1, 5, 7), (7,)),
        ((3, 5, 7), (3, 1, 7)),
        ((1, 1), (3, 5, 7)),
    ],
)
def test_broadcasting_and_its_gradients(runs, first, second):
    assert_like_numpy(nk.multiply, normal(*first), normal(*second) + 1)
    assert len(runs) == 2


def test_selecting_keeps_nan_out_and_passes_the_mask_on(runs):
    x, real = normal(3, 5, 7), np.arange(15).reshape(3, 5) % 3 > 0
    x[~real] = np.nan
    assert_like_numpy(lambda x: nk.where(nk.Tensor(real[..., None]), x, 0), x)
    assert len(runs) == 2
    masked = nk.Tensor(x)
    masked.mask = nk.Tensor(real)
    assert (masked * masked).mask is masked.mask


def test_rules_that_read_the_output_in_float64_and_twice(runs):
    x = normal(9, 14, dtype="float64")
    assert_like_numpy(nk.tanh, x[::-1, ::2])
    assert len(runs) == 2
    assert_like_numpy(nk.tanh, x, order=2)


@pytest.mark.parametrize(
    ("reduce", "axis"), [(nk.sum, (0, 1)), (nk.sum, (0, 3)), (nk.sum, -1), (nk.max, (2, 3))]
)
def test_reductions(runs, reduce, axis):
    x = normal(3, 2, 5, 7)
    x[0, 0, 0, 0] = np.nan
    with nk.eager():
        expected = reduce(x, axis)
    assert_allclose(reduce(x, axis).numpy(), expected.numpy(), atol=1e-5, strict=True)
    assert len(runs) == 1


def test_a_long_sum_keeps_its_digits():
    assert_allclose(nk.sum(np.full((2, 1 << 20), 0.1, "float32"), 1), 0.1 * (1 << 20), 2e-7)


def test_other_ranks_and_sizes_compile_nothing(runs):
    nk.multiply(normal(20, 4), normal(4))
    before = compilation_count()
    nk.multiply(normal(2, 3, 1, 5, 6), normal(5, 6))
    assert (len(runs), compilation_count()) == (2, before)


def test_what_generated_code_cannot_do_is_left_to_numpy(runs, monkeypatch):
    monkeypatch.setattr("nnkit.tensor.op.OPS", {})
    cbrt = unary(smooth_op("cbrt", lambda g, y, x: g / (3 * y * y)), "The cube root")
    x = normal(10, 7)
    assert_array_equal(cbrt(x), np.cbrt(x))
    assert_array_equal(nk.square(x.astype("float16")), x.astype("float16") ** 2)
    assert_array_equal(nk.cast(nk.Tensor(x), "int32"), x.astype("int32"))
    assert nk.add(x[..., None], np.ones(0, "float32")).shape == (10, 7, 0)
    assert nk.stop_gradient(x).data is x
    with pytest.raises(ValueError, match=r"add: shapes \(10, 7\) and \(3,\) do not broadcast"):
        nk.add(x, normal(3))
    assert not runs


def test_a_step_may_be_the_first_to_run_one_on_outside_tensors(runs):
    w = nk.Tensor(normal(8, 8, dtype="float64"))
    last, _ = nk.scan(lambda h, x: (h + x * nk.exp(w), ()), nk.zeros_like(w), np.ones((3, 8, 8)))
    assert_allclose(last, 3 * np.exp(w.numpy()))
    assert len(runs) > 1


def test_many_rows_are_looked_up_as_by_numpy():
    table, ids = normal(50, 301), np.random.default_rng(0).integers(-50, 50, (20, 50))[:, ::2]
    assert_array_equal(nk.take(table, ids, axis=0).numpy(), table[ids], strict=True)
    with pytest.raises(IndexError, match="index 50 is out of range"):
        nk.take(table, ids + 1, axis=0)


def test_the_gradient_of_many_rows_of_a_large_table_adds_up_repeats():
    table = nk.Tensor(np.zeros((2000, 301), "float32"), requires_grad=True)
    ids, upstream = np.random.default_rng(0).integers(0, 2000, 500), normal(500, 301)
    (found,) = nk.grad(nk.take(table, ids, axis=0), [table], grad_outputs=upstream)
    assert_array_equal(found.part.rows, np.unique(ids))
    np.add.at(table.data, ids, upstream)
    assert_array_equal(found.numpy(), table.data)
