"""Broadcast operands, results with many uses, and shape assertions: op by op and compiled."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy.special import expit

import nnkit as nk
from nnkit.compiler import compilation_count

RNG = np.random.default_rng(0)
H, W, C = 4, 4, 5
BROADCAST = [(1,), (H, 1, 1), (H, W, C), (C,), (1, H, 1, 1), (1, H, W, 1), (1, H, W, C), (W, C)]
either_way = pytest.mark.parametrize("wrap", [lambda f: f, nk.jit], ids=["eager", "compiled"])


def check(ours, reference, arrays):
    """The value against numpy, and each input's gradient against numpy's finite differences."""
    inputs = [nk.Tensor(x, requires_grad=True) for x in arrays]
    y = ours(*inputs)
    assert_allclose(y, reference(*arrays), rtol=1e-10, strict=True)
    weights = RNG.normal(size=y.shape)
    for at, gradient in enumerate(nk.grad(y, inputs, grad_outputs=weights)):
        assert gradient.shape == arrays[at].shape
        step = 1e-6 * RNG.normal(size=gradient.shape)
        up, down = (
            reference(*arrays[:at], arrays[at] + move, *arrays[at + 1 :]) for move in (step, -step)
        )
        change = (weights * (up - down)).sum() / 2
        assert (gradient.numpy() * step).sum() == pytest.approx(change, rel=1e-5, abs=1e-13)


@either_way
def test_each_broadcast_shape_on_either_side(wrap):
    def chain(sigmoid):
        def function(x, *terms):
            for right, left in zip(terms[::2], terms[1::2], strict=True):
                x = 4 * sigmoid(left + 4 * sigmoid(x + right) - 2) - 2  # a slope near 1
            return x.reshape(3, -1)

        return function

    terms = [0.3 * RNG.normal(size=shape) for shape in BROADCAST for _ in range(2)]
    check(wrap(chain(nk.sigmoid)), chain(expit), [RNG.normal(size=(6, H, W, C)), *terms])


@either_way
def test_a_convolution_that_feeds_many_branches(wrap):
    def branches(conv, sigmoid, tan):
        def function(x, kernel, a, b, c):
            y = conv(x, kernel)
            below, above = y - b, c + y
            return (y + a - tan(y)) + (below + sigmoid(below)) + above - sigmoid(above)

        return function

    def conv(x, kernel):
        return np.einsum("bhwcij,ijcf->bhwf", sliding_window_view(x, (3, 2), (1, 2)), kernel)

    arrays = [RNG.normal(size=(2, 7, 5, 3)), 0.05 * RNG.normal(size=(3, 2, 3, 4))]
    arrays += list(RNG.normal(size=(3, 1, 1, 1, 4)))
    check(wrap(branches(nk.conv, nk.sigmoid, nk.tan)), branches(conv, expit, np.tan), arrays)


@pytest.mark.parametrize(
    "shape", [(2, 3), [None, 3], (...,), (..., 3), (2, ..., None), (2, 3, ...)]
)
def test_a_shape_that_fits_gives_the_tensor_itself(shape):
    x = nk.ones((2, 3))
    assert nk.specify_shape(x, shape) is x


@either_way
@pytest.mark.parametrize("shape", [(3, 2), (2,), (2, 3, None), (..., 2), (1, ..., 2, 3), (2, -1)])
def test_a_shape_that_does_not_fit_raises(wrap, shape):
    with pytest.raises(ValueError, match=r"specify_shape: expected shape .*, got \(2, 3\)"):
        wrap(lambda x: nk.specify_shape(x + 1, shape))(nk.ones((2, 3)))


@pytest.mark.parametrize("shape", [(2.0, 3), (..., ...), ("batch", 3)])
def test_what_is_no_shape_raises(shape):
    with pytest.raises(TypeError, match="expected integers, None and at most one"):
        nk.specify_shape(nk.ones((2, 3)), shape)


def test_a_specified_shape_leaves_the_compiled_code_as_it_was():
    w, xs = nk.random.normal((3, 3)), nk.random.normal((4, 2, 3))

    def run(checked):
        def step(h, x):
            return nk.tanh(checked(checked(h @ w) + x)), ()

        return nk.scan(step, xs[0], xs)[0].tolist()

    plain, compiled = run(lambda x: x), compilation_count()
    assert run(lambda x: nk.specify_shape(x, (2, 3))) == plain
    assert compilation_count() == compiled


def test_a_functional_model_can_specify_a_shape():
    x = nk.Input((3,))
    assert nk.Model(x, 2 * nk.specify_shape(x, (None, 3)))(np.ones((1, 3))).tolist() == [[2] * 3]
    with pytest.raises(ValueError, match=r"expected shape \(None, 4\)"):
        nk.specify_shape(x, (None, 4))


@pytest.mark.parametrize("rows", [(), (300,), (20, 15)])
@pytest.mark.parametrize("share", [0.1, 0.9, 1])
def test_where_on_whole_rows_of_a_large_array(rows, share):
    chosen = RNG.random((*rows, 1)) < share
    values = np.where(chosen, RNG.normal(size=(*rows, 40 if rows else 9000)), np.nan)
    x = nk.Tensor(values.copy(), requires_grad=True)
    y = nk.where(nk.Tensor(chosen), x, 7)
    assert_allclose(y, np.where(chosen, values, 7), strict=True)
    assert_allclose(x.numpy(), values)
    given = RNG.normal(size=y.shape)
    assert_allclose(nk.grad(y, [x], grad_outputs=given)[0], given * chosen)


def test_one_number_is_broadcast_as_numpy_does():
    for source in (np.array(2.5), np.arange(9).reshape(3, 3)[1:2, 2:], np.ones(1, bool)):
        for shape in [(1, 1), (4, 3), (2, 0, 3)]:
            found = nk.broadcast_to(source, shape).data
            np.testing.assert_array_equal(found, np.broadcast_to(source, shape), strict=True)
            assert not found.flags.writeable
    for source, shape in [(np.array(1), (-1,)), (np.array(1), (2, -2)), (np.ones((1, 1)), (3,))]:
        with pytest.raises(ValueError):
            nk.broadcast_to(source, shape)
