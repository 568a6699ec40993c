"""Gradient rules that have been rewritten for arrays give the bits of the rules themselves."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nnkit as nk
from nnkit.tensor import array_rules
from nnkit.tensor.op import OPS
from nnkit.tensor.pointwise import smooth_op, unary

UNARY = "abs cos exp expm1 log log1p negative relu sigmoid sin softplus sqrt square tanh max min"
BINARY = "add subtract multiply divide power maximum minimum arctan2 mod"
CASES = {
    **{name: (lambda a, b, name=name: getattr(nk, name)(a)) for name in UNARY.split()},
    **{name: getattr(nk, name) for name in BINARY.split()},
    "where": lambda a, b: nk.where(a > 0.5, a, b),
    "cast": lambda a, b: a.astype("float32") * 2 + b,
    "clip_gradient": lambda a, b: nk.clip_gradient(a * b, -0.3, 0.2),
    "views": lambda a, b: nk.flip(nk.broadcast_to(b, (2, *a.shape)).T).reshape(-1)[None].sum(0),
    "concatenate": lambda a, b: nk.concatenate([a.reshape(-1), b.reshape(-1)]),
    "matmul": lambda a, b: a.reshape(1, -1, 1) @ b.reshape(1, -1) @ b.reshape(1, -1, 1),
}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(array_rules, "PATIENCE", 1)
    monkeypatch.setattr(array_rules, "written", {})
    monkeypatch.setattr(array_rules, "_uses", {})


def gradients(function, arrays, wanted):
    xs = [nk.Tensor(x, requires_grad=want) for x, want in zip(arrays, wanted, strict=True)]
    y = function(*xs)
    weights = np.random.default_rng(1).normal(size=y.shape)
    return nk.grad(y, xs, grad_outputs=weights, allow_unused=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", CASES)
def test_a_written_rule_gives_the_same_bits(name):
    rng = np.random.default_rng(0)
    for shapes in [((3, 4), (3, 4)), ((2, 3, 1), (1,)), ((3, 4), (1, 4)), ((), ()), ((5,), ())]:
        for dtype, wanted in [("f4", (True, True)), ("f8", (True, True)), ("f4", (True, False))]:
            a, b = (np.asarray(rng.normal(size=shape), dtype) for shape in shapes)
            a.flat[1:3] = [np.nan, 0]
            array_rules.written.clear()
            array_rules._uses.clear()
            expected, found = (gradients(CASES[name], (a.T.copy().T, b), wanted) for _ in "12")
            assert array_rules.written.keys() == array_rules._uses.keys()
            for ours, theirs in zip(found, expected, strict=True):
                assert (ours is None) == (theirs is None)
                if ours is not None:
                    assert type(ours.data) is np.ndarray
                    assert_array_equal(ours.data, theirs.data, strict=True)


def test_rules_are_told_apart_by_shapes_and_params():
    x = nk.Tensor(np.ones((2, 2)), requires_grad=True)
    for _ in range(3):
        for axis, expected in [(0, [[1, 2], [1, 2]]), (1, [[1, 1], [2, 2]])]:
            assert nk.grad(x.sum(axis), x, grad_outputs=[1, 2])[0].tolist() == expected
        for rows in (2, 3):
            assert nk.grad((x + np.ones((rows, 1, 1))).sum(), x)[0].tolist() == [[rows] * 2] * 2
    assert array_rules.written


def test_a_rule_that_reads_another_tensor_stays_as_it_is(monkeypatch):
    monkeypatch.setitem(OPS, "scaled", None)
    factor, x = nk.Tensor(1.0), nk.Tensor([1.0], requires_grad=True)
    scaled = unary(smooth_op("scaled", lambda g, y, x: g * factor, formula=lambda xp, x: x), "x")
    for value in (2, 3, 4):
        factor.assign(value)
        assert nk.grad(scaled(x), x)[0].item() == value


def test_second_derivatives_and_anomalies_do_not_change_with_use():
    x = nk.Tensor([0.0], requires_grad=True)
    for _ in range(3):
        assert nk.grad(nk.exp(2 * x), x)[0].item() == 2
        (slope,) = nk.grad(nk.exp(2 * x), x, create_graph=True)
        assert nk.grad(slope, x)[0].item() == 4
        with nk.detect_anomaly(), pytest.raises(FloatingPointError, match="multiply"):
            nk.grad(x * float("nan"), x)
