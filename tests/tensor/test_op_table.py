"""Each record of the op table agrees with itself: array function, shape, dtype and gradient."""

import numpy as np
import pytest

import nnkit as nk
from nnkit.tensor.dispatch import apply
from nnkit.tensor.op import OPS, Kind
from nnkit.tensor.windows import Slide

rng = np.random.default_rng(0)


def real(*shape):
    return rng.normal(size=shape)


def positive(*shape):
    return rng.uniform(0.5, 2, size=shape)


def whole(*shape, below=5):
    return rng.integers(below, size=shape)


def definite(*shape):
    root = real(*shape)
    return root @ root.swapaxes(-1, -2) + 2 * np.eye(shape[-1])


def case(*arrays, **params):
    return arrays, params


def unary(names, make):
    return {name: [case(make(2, 3)), case(make()), case(make(0, 2))] for name in names.split()}


def binary(names, make):
    pairs = [((2, 3), (2, 3)), ((2, 1, 3), (4, 1)), ((), (3,)), ((0, 3), (1, 3))]
    return {name: [case(make(*a), make(*b)) for a, b in pairs] for name in names.split()}


CASES = {
    **unary("identity stop_gradient negative abs square relu sign floor ceil rint", real),
    **unary("exp expm1 sin cos erf tanh sigmoid softplus", real),
    **unary("sqrt log log1p", positive),
    **unary("invert", whole),
    **binary("add subtract multiply maximum minimum arctan2", real),
    **binary("equal not_equal less less_equal greater greater_equal", real),
    **binary("divide floor_divide remainder power", positive),
    **binary("bitwise_and bitwise_or bitwise_xor left_shift right_shift", whole),
    **{
        name: [case(real(2, 3, 4), axes=axes) for axes in [(1,), (0, 2), (0, 1, 2)]]
        for name in ["sum", "max", "min"]
    },
    **{
        name: [case(real(2, 3, 4), axis=axis) for axis in range(3)]
        for name in ["argmax", "argsort", "cumsum", "flip"]
    },
    "where": [case(real(2, 1) > 0, real(3), real(2, 3)), case(real(4) > 0, real(), real(2, 1))],
    "clip_gradient": [case(real(2, 3), np.array(-99), np.array(99))],
    "cast": [case(real(2, 3), dtype=np.dtype(dtype)) for dtype in [np.longdouble, np.float64]],
    "reshape": [case(real(2, 3, 4), shape=(2, 12)), case(real(0, 3), shape=(5, 0))],
    "expand_dims": [case(real(2, 3), axes=(0, 2)), case(real(), axes=(0,))],
    "squeeze": [case(real(1, 3, 1), axes=(0, 2)), case(real(1, 1), axes=(1,))],
    "transpose": [case(real(2, 3, 4), order=(1, 2, 0))],
    "broadcast_to": [case(real(3, 1), shape=(2, 3, 4)), case(real(1), shape=(0,))],
    "slice": [
        case(real(2, 7), axis=1, start=start, stop=stop, step=step)
        for start, stop, step in [(0, 7, 1), (2, 5, 1), (3, 3, 1), (1, 7, 2), (4, 4, 3)]
    ],
    "concatenate": [case(real(2, 1), real(2, 0), real(2, 3), axis=1)],
    "gather": [
        case(real(5, 2), whole(3, 4) - 2, wrap_negative=True),
        case(real(5, 5, 2), whole(7, 1), whole(4), wrap_negative=False),
    ],
    "scatter_add": [
        case(real(3, 4, 2), whole(3, 4) - 2, shape=(5, 2), wrap_negative=True),
        case(real(7, 4), whole(7, 1), whole(4), shape=(5, 5), wrap_negative=False),
    ],
    "positions": [case(real(2, 3), axis=axis) for axis in [0, 1, None]],
    "matmul": [case(real(*a), real(a[-1], 2)) for a in [(4, 3), (2, 4, 3), (2, 4, 0), (0, 2, 3)]],
    "outer_sum": [case(real(5, 3), real(5, 2)), case(real(2, 4, 3), real(2, 4, 5))],
    "batched_matmul": [case(real(2, 1, 3, 4), real(5, 4, 2)), case(real(3, 4), real(2, 4, 3))],
    "windows": [
        case(real(2, 7, 2), shape=(2, 2, 3, 2), slides=(Slide(3, 1, 2, 1),)),
        case(real(1, 4, 5, 1), shape=(1, 2, 2, 2, 3, 1), slides=(Slide(2, 2), Slide(3, 2))),
    ],
    "overlap_add": [
        case(real(2, 2, 3, 2), shape=(2, 7, 2), slides=(Slide(3, 1, 2, 1),)),
        case(real(1, 2, 2, 2, 3, 1), shape=(1, 4, 5, 1), slides=(Slide(2, 2), Slide(3, 2))),
    ],
    "solve": [case(definite(3, 3) + real(3, 3) / 4, real(2, 3, 2))],
    "inv": [case(definite(2, 3, 3) + real(3, 3) / 4)],
    "cholesky": [case(definite(2, 3, 3))],
}
TABLE = {name: op for name, op in OPS.items() if op.kind is not Kind.LEAF}
every_case = pytest.mark.parametrize(
    "op, arrays, params",
    [
        pytest.param(OPS[name], *one, id=f"{name}-{number}")
        for name, cases in CASES.items()
        for number, one in enumerate(cases)
    ],
)


def test_every_op_has_a_case():
    assert set(CASES) == set(TABLE)


@every_case
def test_gradients_of_first_and_second_order(op, arrays, params):
    if op.gradient is None:
        inputs = [nk.Tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
        assert not apply(op, *inputs, **params).requires_grad
        return
    # The sine makes the upstream gradient depend on the inputs, so that the rule of a linear op
    # is differentiated too.
    nk.gradcheck(lambda *xs: nk.sin(apply(op, *xs, **params)), arrays, order=2)


@every_case
@pytest.mark.parametrize("floats", ["float32", "float64"])
def test_shape_and_dtype_rules_describe_the_result(op, arrays, params, floats):
    inputs = [nk.Tensor(x, floats if x.dtype.kind == "f" else None) for x in arrays]
    result = apply(op, *inputs, **params)
    dtypes = [x.dtype for x in inputs]
    assert type(result.data) is np.ndarray
    assert result.shape == op.shape(*[x.shape for x in inputs], **params)
    assert result.dtype == (dtypes[0] if op.dtype is None else op.dtype(*dtypes, **params))


@pytest.mark.parametrize("dtype", ["float16", "int8", "int32", "uint32", "bool"])
def test_pointwise_dtype_rules_hold_for_each_accepted_kind(dtype):
    for name, op in TABLE.items():
        arrays, params = CASES[name][0]
        if op.kind is Kind.POINTWISE and np.dtype(dtype).kind in op.accepts:
            inputs = [nk.ones(x.shape, dtype) for x in arrays]
            dtypes = [x.dtype for x in inputs]
            expected = dtype if op.dtype is None else op.dtype(*dtypes, **params)
            assert apply(op, *inputs, **params).dtype == expected, name


@every_case
def test_float32_gradients_keep_shape_and_dtype_and_leave_inputs_alone(op, arrays, params):
    copies = [np.array(x, "float32" if x.dtype.kind == "f" else None) for x in arrays]
    inputs = [nk.Tensor(x.copy(), requires_grad=x.dtype.kind == "f") for x in copies]
    result = apply(op, *inputs, **params)
    if result.requires_grad:
        result.backward(nk.ones_like(result))
    for x, before in zip(inputs, copies, strict=True):
        np.testing.assert_array_equal(x.numpy(), before)
        if x.requires_grad and result.requires_grad:
            assert (x.grad.shape, x.grad.dtype) == (x.shape, x.dtype)
