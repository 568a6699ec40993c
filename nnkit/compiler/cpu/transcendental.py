"""exp, log, tanh and relatives as inline vector code, within a few units in the last place.

Each reduces its argument to a short interval, sums a Taylor series there, and settles infinities
and NaN by selects. None makes a denormal on the way to a normal result.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from .ir import Operand, Value, intrinsic, select

_LN2_HIGH = 0.693145751953125  # few enough bits that its product with an exponent is exact
_LN2_LOW = 1.4286068203094173e-06
_HALF_PI_HIGH = 1.5707963267341256  # likewise, for quotients below 2**20
_HALF_PI_LOW = 6.077100506506192e-11
_X_COTH_X = [1, 1 / 3, -1 / 45, 2 / 945, -1 / 4725, 2 / 93555, -1382 / 638512875]  # in powers of x²


def _fma(a: Operand, b: Operand, c: Operand) -> Value:
    return intrinsic("fmuladd", a, b, c)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Terms go in pairs, since a long chain of dependent operations is what limits speed."""
    square = _fma(x, x, np.finfo(x.dtype).smallest_normal)  # never denormal
    terms: list[Operand] = [
        _fma(x, coefficients[at + 1], low) if at + 1 < len(coefficients) else low
        for at, low in enumerate(coefficients)
        if at % 2 == 0
    ]
    return functools.reduce(lambda total, term: _fma(total, square, term), reversed(terms))


def _bits(x: Value) -> Value:
    return x.converted("bitcast", np.dtype(f"i{x.dtype.itemsize}"))


def _from_exponent_field(field: Value, dtype: np.dtype) -> Value:
    """The power of two whose biased exponent is in the low bits of `field`."""
    return field.instruction("shl", np.finfo(dtype).nmant).converted("bitcast", dtype)


def _nearest_whole(x: Value, scale: float, bias: int = 0) -> tuple[Value, Value]:
    """n = round(x * scale), and an integer whose low bits are those of n + bias.

    Adding a large number pushes the fraction out of the float.
    """
    shift = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + bias
    shifted = _fma(x, scale, shift)
    return shifted - shift, _bits(shifted)


def _reduced(x: Value, rate: int, bias_change: int = 0) -> tuple[Value, Value]:
    """The exponent field of 2ⁿ, and r, for exp(rate x) = 2ⁿ exp(rate r), |rate r| <= ln 2 / 2."""
    bias = np.finfo(x.dtype).maxexp - 1 + bias_change
    whole, field = _nearest_whole(x, rate / math.log(2), bias)
    return field, _fma(whole, -_LN2_LOW / rate, _fma(whole, -_LN2_HIGH / rate, x))


def _exp_series(r: Value, rate: int, first: int) -> Value:
    """exp(rate r) if `first` is 0, and (exp(rate r) - 1) / r if it is 1."""
    degree = 7 if r.dtype.itemsize == 4 else 13
    return _polynomial(r, [rate**k / math.factorial(k) for k in range(first, degree + 1)])


def _clamped(x: Value, low: float, high: float) -> Value:
    x = select(x > high, high, x)  # written so that NaN passes
    return select(x < low, low, x)


def _largest_log(dtype: np.dtype) -> float:
    """Just above the log of the largest float."""
    return np.finfo(dtype).maxexp * math.log(2) + 0.25


def exp(x: Value) -> Value:
    info, high = np.finfo(x.dtype), _largest_log(x.dtype)
    vanishes = x < math.log(info.smallest_subnormal) - 1
    # With the bias twice over, the field splits into two factors, which reach the denormals too.
    field, r = _reduced(select(vanishes, 0, select(x > high, high, x)), 1, info.maxexp - 1)
    half = field.instruction("lshr", 1)
    first, second = (_from_exponent_field(part, x.dtype) for part in (half, field - half))
    return select(vanishes, 0, _fma(_exp_series(r, 1, 1), r * first, first) * second)


def expm1(x: Value) -> Value:
    field, r = _reduced(_clamped(x, -40, _largest_log(x.dtype)), 1, -1)
    half, rest = _from_exponent_field(field, x.dtype), _exp_series(r, 1, 1) * r
    return select(half.compare("eq", 0.5), rest, _fma(half, rest, half - 0.5) * 2)


def _times_coth(r: Value, rate: float) -> Value:
    """c = r coth(rate r), so that exp(2 rate r) = (c + r) / (c - r). Its series is very short."""
    terms = _X_COTH_X[: 3 if r.dtype.itemsize == 4 else 7]
    square = _fma(r, r, np.finfo(r.dtype).smallest_normal)  # never denormal
    coefficients: list[Operand] = [term * rate ** (2 * k - 1) for k, term in enumerate(terms)]
    return functools.reduce(lambda total, term: _fma(total, square, term), reversed(coefficients))


def tanh(x: Value) -> Value:
    """(e²ˣ - 1) / (e²ˣ + 1) for e²ˣ = 2ⁿ (c + r) / (c - r), with no digits lost near 0."""
    size = intrinsic("fabs", x)
    size = select(size > 20, 20, size)  # written so that NaN passes
    whole, field = _nearest_whole(size, 2 / math.log(2), np.finfo(x.dtype).maxexp - 2)
    r = _fma(whole, -math.log(2) / 2, size)  # its error grows with x, but tanh flattens faster
    c, growth = _times_coth(r, 1), _from_exponent_field(field, x.dtype) - 0.5
    return intrinsic("copysign", _fma(growth, c + r, r) / _fma(growth, c + r, c), x)


def sigmoid(x: Value) -> Value:
    """1 / (1 + e⁻ˣ) for e⁻ˣ = 2ⁿ (c - r) / (c + r), which may overflow unnoticed."""
    field, r = _reduced(_clamped(x, -_largest_log(x.dtype), 40), -1)
    c = _times_coth(r, 0.5)
    return (c + r) / _fma(_from_exponent_field(field, x.dtype), c - r, c + r)


def log(x: Value) -> Value:
    """x = 2ⁿ m with m near 1, and log m = 2 atanh((m - 1) / (m + 1))."""
    info = np.finfo(x.dtype)
    unusual = x.code.any_lane(~((x >= info.smallest_normal) & (x < math.inf)))
    pattern = [_bits(x)]
    with x.code.when(unusual, pattern):  # a denormal's, as if its exponent could go on falling
        scaled = _bits(x * 2.0**info.nmant) - (info.nmant << info.nmant)
        pattern[0] = select(x < info.smallest_normal, scaled, pattern[0])
    (bits,) = pattern
    lowest = int(x.dtype.type(math.sqrt(0.5)).view(bits.dtype))
    exponent = (bits - lowest).instruction("ashr", info.nmant)
    m = (bits - exponent.instruction("shl", info.nmant)).converted("bitcast", x.dtype)
    n = exponent.astype(np.int32).astype(x.dtype)
    s = (m - 1) / (m + 1)
    terms = 5 if x.dtype.itemsize == 4 else 11
    series = _polynomial(s * s, [2 / (2 * k + 1) for k in range(terms)])
    result = [_fma(n, _LN2_HIGH, _fma(s, series, n * _LN2_LOW))]
    with x.code.when(unusual, result):
        nan = x.code.value(math.nan, x.dtype)
        special = select(x < 0, nan, select(x.compare("eq", 0), -math.inf, x))
        result[0] = select((x > 0) & (x < math.inf), result[0], special)
    return result[0]


def log1p(x: Value) -> Value:
    """Scaling by x / (u - 1) undoes the rounding of u = 1 + x."""
    u = 1 + x
    return select(u.compare("eq", 1) | x.compare("eq", math.inf), x, log(u) * (x / (u - 1)))


def softplus(x: Value) -> Value:
    """max(x, 0) + log(1 + u) for u = exp(-|x|), which is at most 1: 2 atanh(u / (2 + u))."""
    u = exp(-intrinsic("fabs", x))
    twice = u / _fma(u, 0.5, 1)
    terms = 7 if x.dtype.itemsize == 4 else 16
    square = _fma(twice, twice, np.finfo(x.dtype).smallest_normal)  # never denormal
    series = _polynomial(square, [0.25**k / (2 * k + 1) for k in range(terms)])
    return _fma(twice, series, select(x > 0, x, 0))


def sin(x: Value) -> Value:
    return _sine("sin", x, 0)


def cos(x: Value) -> Value:
    return _sine("cos", x, 1)


def _sine(name: str, x: Value, quarter_turns: int) -> Value:
    """float32 is reduced in float64. Huge arguments, and float64 itself, go to the C library."""
    if x.dtype.itemsize == 8:
        return intrinsic(name, x)
    wide = x.astype(np.float64)
    whole, count = _nearest_whole(wide, 2 / math.pi)
    r = _fma(whole, -_HALF_PI_LOW, _fma(whole, -_HALF_PI_HIGH, wide)).astype(x.dtype)
    quadrant, square = count.astype(np.int32) + quarter_turns, r * r
    odd = r * _polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in range(5)])
    even = _polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in range(6)])
    size = select((quadrant & 1).compare("eq", 0), odd, even)
    result = [select((quadrant & 2).compare("eq", 0), size, -size)]
    huge = intrinsic("fabs", x) > 1e6
    with x.code.when(x.code.any_lane(huge), result):
        result[0] = select(huge, intrinsic(name, x), result[0])
    return result[0]
