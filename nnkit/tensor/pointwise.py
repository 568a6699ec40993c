"""Elementwise ops, and the rules that choose their dtype."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import deferred, devices
from .core import BOOL, FLOAT, INT, Tensor, TensorLike, as_tensor, checked_dtype, wrap
from .dispatch import apply, on_one_device
from .division import float_divmod
from .modes import modes
from .op import Kind, Op, Rule, broadcast_shapes, each

Unary: TypeAlias = Callable[[TensorLike], Tensor]
NUMBERS = (float, int, np.number, np.bool_)
_PLAIN = (float, int)
_WORTH_A_COPY, _WIDE_ROW = 1 << 13, 32  # elements


def scalar(value: Any, dtype: np.dtype, like: Tensor | None) -> Tensor:
    """A number as a tensor on the device of `like`, or else on the default one."""
    # A Python integer that does not fit raises, where a numpy one would wrap round.
    is_numpy_integer = type(value) not in _PLAIN and isinstance(value, np.integer)
    array = np.array(int(value) if is_numpy_integer else value, dtype)
    if like is not None and like.trace is not None:
        return like.trace.number(array)
    if like is not None and type(like.data) is np.ndarray:
        return wrap(array)
    device = modes.device if like is None else like.device
    return wrap(array if device == "cpu" else devices.cuda_number(array))


def promoted(args: Sequence[TensorLike], floating: bool = False) -> list[Tensor]:
    """The arguments as tensors of one dtype. Integers and plain numbers never widen a float."""
    dtypes = {x.data.dtype if isinstance(x, Tensor) else None for x in args}
    if len(dtypes) == 1 and (dtype := dtypes.pop()) is not None and dtype.kind == "f":
        return list(args)
    return _promoted(args, floating)


@on_one_device
def _promoted(args: Sequence[TensorLike], floating: bool) -> list[Tensor]:
    operands = [arg if isinstance(arg, NUMBERS) else as_tensor(arg) for arg in args]
    dtype, like = BOOL, None
    for operand in operands:
        if isinstance(operand, Tensor):
            like = operand if like is None or like.trace is None else like
            other = operand.data.dtype
            if (other.kind == "f") == (dtype.kind == "f"):
                dtype = np.promote_types(dtype, other)
            elif other.kind == "f":
                dtype = other
    if dtype.kind != "f":
        if floating or any(isinstance(operand, (float, np.floating)) for operand in operands):
            dtype = FLOAT
        elif dtype == BOOL and any(_is_integer(operand) for operand in operands):
            dtype = INT
    # Lists are converted afresh, so that Python floats reach float64 with all their digits.
    return [scalar(x, dtype, like) if isinstance(x, NUMBERS) else cast(x, dtype) for x in args]


def as_floats(x: TensorLike) -> Tensor:
    """`x` as a tensor of floats; float32 if it held none."""
    x = as_tensor(x)
    return x if x.data.dtype.kind == "f" else cast(x, FLOAT)


def _is_integer(value: object) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)


def _apply_promoted(op: Op, *args: TensorLike) -> Tensor:
    try:
        operands = promoted(args, floating=op.accepts == "f")
    except OverflowError:
        if op.dtype is not _boolean:
            raise
        operands = _widened(args)  # uint8 labels can be compared with -1
    if operands[0].dtype.kind not in op.accepts:
        raise TypeError(f"{op.name} does not work on {operands[0].dtype}; cast the tensor first")
    return apply(op, *operands)


@on_one_device
def _widened(args: Sequence[TensorLike]) -> list[Tensor]:
    return [cast(arg, INT) for arg in args]


def _op(name: str, *rules: Rule | None, formula: Rule | None = None, **fields: Any) -> Op:
    """Declare a pointwise op. Without a formula, it is the array module's function of that name."""
    compute = formula or (lambda xp, *arrays: getattr(xp, name)(*arrays))
    gradient = each(*rules) if rules else None
    fields |= {"ufunc": None if formula else getattr(np, name), "has_plain_rule": True}
    return Op(name, Kind.POINTWISE, compute, _shape, gradient, **fields)


def _shape(*shapes: Any, **params: Any) -> Any:
    return broadcast_shapes(*shapes)


def unary(op: Op, doc: str) -> Unary:
    def function(x: TensorLike) -> Tensor:
        if isinstance(x, Tensor) and x.data.dtype.kind in op.accepts:
            return apply(op, x) if x.trace is None else x.trace.record(op, (x,), {})
        return _apply_promoted(op, x)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"{doc}, element by element."
    return function


def _binary(op: Op, doc: str) -> Callable[[TensorLike, TensorLike], Tensor]:
    def function(x1: TensorLike, x2: TensorLike) -> Tensor:
        # The common cases need no promotion: equal dtypes, or a float tensor and a plain number.
        if isinstance(x1, Tensor):
            dtype = x1.data.dtype
            if type(x2) in _PLAIN and dtype.kind == "f":
                x2 = scalar(x2, dtype, x1)
            elif not (isinstance(x2, Tensor) and dtype is x2.data.dtype):
                return _apply_promoted(op, x1, x2)
        elif type(x1) in _PLAIN and isinstance(x2, Tensor) and x2.data.dtype.kind == "f":
            dtype = x2.data.dtype
            x1 = scalar(x1, dtype, x2)
        else:
            return _apply_promoted(op, x1, x2)
        if dtype.kind not in op.accepts:
            return _apply_promoted(op, x1, x2)
        return apply(op, x1, x2) if x1.trace is None else x1.trace.record(op, (x1, x2), {})

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"{doc}, element by element, with broadcasting."
    return function


def _rounding(name: str, doc: str) -> Unary:
    rounded = unary(_op(name, accepts="f"), doc)

    @functools.wraps(rounded)
    def function(x: TensorLike) -> Tensor:
        x = as_tensor(x)
        return rounded(x) if x.dtype.kind == "f" else x  # float32 would change large integers

    return function


def _boolean(*dtypes: np.dtype) -> np.dtype:
    return BOOL


def _unchanged(g: Tensor, *_: Tensor, **params: Any) -> Tensor:
    return g


def _negated(g: Tensor, *_: Tensor) -> Tensor:
    return -g


def _share(g: Tensor, loses: Tensor, tie: Tensor) -> Tensor:
    return where(loses, 0, where(tie, 0.5 * g, g))


def _sigmoid(xp: Any, x: Any) -> Any:
    if hasattr(xp, "sigmoid"):  # a code generator may have a shorter way
        return xp.sigmoid(x)
    small = xp.exp(-xp.abs(x))  # never overflows
    return xp.where(x < 0, small, 1) / (1 + small)


def _softplus(xp: Any, x: Any) -> Any:
    if xp is not np and hasattr(xp, "softplus"):
        return xp.softplus(x)
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))


def _where(xp: Any, chosen: Any, a: Any, b: Any) -> Any:
    """To blank a few wide rows, as padding is, a copy is up to three times as fast as numpy's."""
    if xp is np and a.size >= _WORTH_A_COPY and a.shape[-1] >= _WIDE_ROW:
        by_rows = not b.ndim and chosen.shape == (*a.shape[:-1], 1)
        if by_rows and 3 * np.count_nonzero(chosen) >= 2 * chosen.size:
            result = a.copy()
            result[~chosen[..., 0]] = b
            return result
    return xp.where(chosen, a, b)


def _division(name: str, part: int, *rules: Rule) -> Op:
    def formula(xp: Any, a: Any, b: Any) -> Any:
        if xp is not np and a.dtype.kind == "f":
            return float_divmod(xp, a, b)[part]
        return getattr(xp, name)(a, b)

    return _op(name, *rules, formula=formula, accepts="fiu")


def _power(xp: Any, a: Any, b: Any) -> Any:
    if xp is not np and devices.is_cuda(b) and b.dtype.kind == "i":  # CuPy would not say
        refusal = "Integers to negative integer powers are not allowed."
        deferred.check((b < 0).any(), lambda: ValueError(refusal))
    return xp.power(a, b)


_signed = functools.partial(_op, accepts="fiu")
_bitwise = functools.partial(_op, accepts="iub")
_test = functools.partial(_op, dtype=_boolean)
smooth_op = functools.partial(_op, accepts="f", dear=True)

ADD = _op("add", _unchanged, _unchanged, reads="nothing")
MULTIPLY = _op("multiply", lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)
MAXIMUM = _op(
    "maximum",
    lambda g, y, a, b: _share(g, a < b, a == b),
    lambda g, y, a, b: _share(g, b < a, a == b),
)
MINIMUM = _op(
    "minimum",
    lambda g, y, a, b: _share(g, a > b, a == b),
    lambda g, y, a, b: _share(g, b > a, a == b),
)
POWER = _op(
    "power",
    lambda g, y, a, b: g * b * power(a, where(b == 0, 1, b - 1)),
    lambda g, y, a, b: g * y * log(where(a == 0, 1, a)),
    formula=_power,
    reads="both",
    accepts="fiu",
    dear=True,
)
WHERE = _op(
    "where",
    None,
    lambda g, y, chosen, a, b: where(chosen, g, 0),
    lambda g, y, chosen, a, b: where(chosen, 0, g),
    formula=_where,
    dtype=lambda chosen, a, b: a,
)
CAST = _op(
    "cast",
    _unchanged,
    formula=lambda xp, x, dtype: x.astype(dtype),
    reads="nothing",
    dtype=lambda source, dtype: dtype,
)
IDENTITY = _op("identity", _unchanged, formula=lambda xp, x: x, reads="nothing")
SIGMOID = smooth_op("sigmoid", lambda g, y, x: g * (y * (1 - y)), formula=_sigmoid, reads="output")
STOP_GRADIENT = _op("stop_gradient", formula=lambda xp, x: x)
# The one gradient rule that is not linear: it must be given the whole of g, never a part.
CLIP_GRADIENT = _op(
    "clip_gradient",
    lambda g, y, x, low, high: clip(g, low, high),
    formula=lambda xp, x, *bounds: x,
    accepts="f",
)

add = _binary(ADD, "x1 + x2")
subtract = _binary(_signed("subtract", _unchanged, _negated, reads="nothing"), "x1 - x2")
multiply = _binary(MULTIPLY, "x1 * x2")
divide = _binary(
    _op(
        "divide",
        lambda g, y, a, b: g / b,
        lambda g, y, a, b: -(g / b) * y,
        reads="both",
        accepts="f",
    ),
    "x1 / x2",
)
floor_divide = _binary(_division("floor_divide", 0), "floor(x1 / x2)")
mod = remainder = _binary(
    _division("remainder", 1, _unchanged, lambda g, y, a, b: -g * floor_divide(a, b)),
    "The remainder of x1 / x2, with the sign of x2",
)
maximum = _binary(MAXIMUM, "The larger of x1 and x2 (a tie shares the gradient)")
minimum = _binary(MINIMUM, "The smaller of x1 and x2 (a tie shares the gradient)")
arctan2 = _binary(
    smooth_op(
        "arctan2",
        lambda g, y, a, b: g * b / (a * a + b * b),
        lambda g, y, a, b: -g * a / (a * a + b * b),
    ),
    "The angle of the point (x2, x1)",
)

negative = unary(_signed("negative", _negated, reads="nothing"), "-x")
abs = absolute = unary(_signed("abs", lambda g, y, x: g * sign(x)), "|x|")
square = unary(_signed("square", lambda g, y, x: g * (x + x), formula=lambda xp, x: x * x), "x²")
relu = unary(
    _signed(
        "relu",
        lambda g, y, x: where(y <= 0, 0, g),
        formula=lambda xp, x: xp.maximum(x, 0),
        reads="output",
    ),
    "max(x, 0)",
)
sign: Unary = unary(_signed("sign"), "-1, 0 or 1")
floor = _rounding("floor", "The largest whole number not above x")
ceil = _rounding("ceil", "The smallest whole number not below x")
round = _rounding("rint", "The nearest whole number, ties going to the even one")
sqrt = unary(smooth_op("sqrt", lambda g, y, x: g / (y + y), reads="output"), "√x")
exp = unary(smooth_op("exp", lambda g, y, x: g * y, reads="output"), "eˣ")
expm1 = unary(smooth_op("expm1", lambda g, y, x: g * exp(x)), "eˣ - 1, accurate near 0")
log: Unary = unary(smooth_op("log", lambda g, y, x: g / x), "The natural logarithm")
log1p = unary(smooth_op("log1p", lambda g, y, x: g / (1 + x)), "log(1 + x), accurate near 0")
sin = unary(smooth_op("sin", lambda g, y, x: g * cos(x)), "The sine")
cos: Unary = unary(smooth_op("cos", lambda g, y, x: -g * sin(x)), "The cosine")
tanh = unary(smooth_op("tanh", lambda g, y, x: g * (1 - y * y), reads="output"), "tanh(x)")
softplus = unary(
    smooth_op("softplus", lambda g, y, x: g * sigmoid(x), formula=_softplus),
    "log(1 + eˣ), without overflow",
)

equal = _binary(_test("equal"), "x1 == x2")
not_equal = _binary(_test("not_equal"), "x1 != x2")
less = _binary(_test("less"), "x1 < x2")
less_equal = _binary(_test("less_equal"), "x1 <= x2")
greater = _binary(_test("greater"), "x1 > x2")
greater_equal = _binary(_test("greater_equal"), "x1 >= x2")

bitwise_and = _binary(_bitwise("bitwise_and"), "x1 & x2")
bitwise_or = _binary(_bitwise("bitwise_or"), "x1 | x2")
bitwise_xor = _binary(_bitwise("bitwise_xor"), "x1 ^ x2")
invert = unary(_bitwise("invert"), "~x")
left_shift = _binary(_op("left_shift", accepts="iu"), "x1 << x2")
right_shift = _binary(_op("right_shift", accepts="iu"), "x1 >> x2")


def sigmoid(x: TensorLike) -> Tensor:
    """1 / (1 + e⁻ˣ), element by element. A binary cross-entropy of it is computed from `x`."""
    logits = as_floats(x)
    result = apply(SIGMOID, logits)
    result.squashed = "sigmoid", logits
    return result


def cast(x: TensorLike, dtype: Any) -> Tensor:
    """`x` in another dtype."""
    if not isinstance(x, Tensor):
        return convert_to_tensor(x, dtype)
    if x.data.dtype == dtype:
        return x
    return apply(CAST, x, dtype=checked_dtype(dtype))


def convert_to_tensor(x: TensorLike, dtype: Any = None) -> Tensor:
    """`x` as a tensor. Unlike `Tensor(x)`, gradients still flow back to tensors in `x`."""
    tensor = as_tensor(x)
    if dtype is None or tensor.dtype == dtype:
        return tensor
    if tensor is x or tensor.requires_grad or tensor.trace is not None:
        return cast(tensor, dtype)
    return Tensor(x, dtype)  # from the source, so that Python floats keep their precision


def stop_gradient(x: TensorLike) -> Tensor:
    """The value of `x`, with no gradient flowing back."""
    return apply(STOP_GRADIENT, as_tensor(x))


def clip_gradient(x: TensorLike, low: float | None, high: float | None) -> Tensor:
    """The value of `x`, with each element of the gradient that flows back limited to [low, high].

    The bounds are numbers on either side of 0, or None. In a step, each step's gradient is clipped.
    """
    x = as_tensor(x)
    bounds = -math.inf if low is None else low, math.inf if high is None else high
    if not all(isinstance(bound, NUMBERS) for bound in bounds) or not bounds[0] <= 0 <= bounds[1]:
        raise ValueError(f"clip_gradient: expected numbers low ≤ 0 ≤ high, got {low} and {high}")
    if x.dtype.kind != "f":
        return x
    if modes.trace is None:
        return apply(CLIP_GRADIENT, x, *[scalar(bound, x.dtype, x) for bound in bounds])
    # Traced bounds keep the op in the step, even if `x` comes from outside.
    return apply(CLIP_GRADIENT, x, *[modes.trace.number(np.array(b, x.dtype)) for b in bounds])


def where(condition: TensorLike, x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1` where `condition` holds and `x2` elsewhere, with broadcasting.

    Both branches are differentiated, so one whose derivative is infinite or NaN gives a NaN
    gradient even where it is not chosen. Select its input instead: `sqrt(where(x > 0, x, 1))`.
    """
    like, other = (x1, x2) if isinstance(x1, Tensor) else (x2, x1)
    if isinstance(like, Tensor) and isinstance(condition, Tensor):  # these need no promotion
        chosen, dtype = cast(condition, BOOL), like.data.dtype
        if isinstance(other, Tensor) and other.data.dtype is dtype:
            return apply(WHERE, chosen, x1, x2)
        if type(other) in _PLAIN and dtype.kind == "f":
            other = scalar(other, dtype, like)
            return apply(WHERE, chosen, *((x1, other) if like is x1 else (other, x2)))
    return _promoted_where(condition, x1, x2)


@on_one_device
def _promoted_where(condition: TensorLike, x1: TensorLike, x2: TensorLike) -> Tensor:
    chosen = cast(condition, BOOL)
    a, b = promoted((x1, x2))
    if isinstance(x1, NUMBERS) and isinstance(x2, NUMBERS):
        a, b = scalar(x1, a.dtype, chosen), scalar(x2, a.dtype, chosen)
    return apply(WHERE, chosen, a, b)


def power(x1: TensorLike, x2: TensorLike) -> Tensor:
    """x1 to the power x2, element by element, with broadcasting."""
    if isinstance(x2, NUMBERS) and x2 in (0.5, -0.5, -1, -2, 1, 2, 3, 4):
        base = promoted((x1, x2), floating=bool(x2 < 0))[0]
        order = builtins.abs(float(x2))
        result = sqrt(base) if order == 0.5 else functools.reduce(multiply, [base] * int(order))
        return 1 / result if x2 < 0 else result
    return _apply_promoted(POWER, x1, x2)


@on_one_device
def clip(x: TensorLike, x_min: TensorLike, x_max: TensorLike) -> Tensor:
    """`x` limited to [x_min, x_max]; either may be None. At a bound the gradient goes to `x`."""
    x = as_tensor(x)
    if x_min is not None:
        x = where((x < x_min) | _is_nan_bound(x_min), x_min, x)
    if x_max is not None:
        x = where((x > x_max) | _is_nan_bound(x_max), x_max, x)
    return x


def _is_nan_bound(bound: TensorLike) -> TensorLike:
    return math.isnan(bound) if isinstance(bound, NUMBERS) else isnan(bound)


def logaddexp(x1: TensorLike, x2: TensorLike) -> Tensor:
    """log(exp(x1) + exp(x2)) without overflow. Two -inf give -inf, with zero gradients."""
    a, b = promoted((x1, x2), floating=True)
    high, low = where(a < b, b, a), where(a < b, a, b)
    settled = isinf(high) & ~isnan(low)
    gap = where(settled, 0, low) - where(settled, 0, high)
    return where(settled, stop_gradient(high), high + softplus(gap))


def reciprocal(x: TensorLike) -> Tensor:
    """1 / x, element by element."""
    return divide(1, x)


def rsqrt(x: TensorLike) -> Tensor:
    """1 / √x, element by element."""
    return 1 / sqrt(x)


def log2(x: TensorLike) -> Tensor:
    """The base-2 logarithm, element by element."""
    return log(x) / math.log(2)


def log10(x: TensorLike) -> Tensor:
    """The base-10 logarithm, element by element."""
    return log(x) / math.log(10)


def tan(x: TensorLike) -> Tensor:
    """The tangent, element by element."""
    return sin(x) / cos(x)


def arctan(x: TensorLike) -> Tensor:
    """The inverse tangent, element by element."""
    return arctan2(x, 1)


def isnan(x: TensorLike) -> Tensor:
    """Whether each element is NaN."""
    return not_equal(x, x)


def isinf(x: TensorLike) -> Tensor:
    """Whether each element is infinite."""
    return abs(promoted((x,), floating=True)[0]) == math.inf


def isfinite(x: TensorLike) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return abs(promoted((x,), floating=True)[0]) < math.inf


@on_one_device
def logical_and(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Whether both are nonzero, element by element."""
    return cast(x1, BOOL) & cast(x2, BOOL)


@on_one_device
def logical_or(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Whether either is nonzero, element by element."""
    return cast(x1, BOOL) | cast(x2, BOOL)


@on_one_device
def logical_xor(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Whether exactly one is nonzero, element by element."""
    return cast(x1, BOOL) ^ cast(x2, BOOL)


def logical_not(x: TensorLike) -> Tensor:
    """Whether each element is zero."""
    return ~cast(x, BOOL)
