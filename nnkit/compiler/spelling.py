"""numpy's pointwise functions on values in generated code: the `xp` that ops' formulas get.

Each generator adds exp, expm1, log, log1p, sin, cos and tanh, and may add sigmoid and softplus.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from ..tensor.division import floored
from .values import Element, Operand


def function_of_floats(name: str) -> Callable[..., Any]:
    return lambda x, *others: x.intrinsic(name, *others)


def where(condition: Element, chosen: Operand, other: Operand) -> Any:
    return condition.choose(chosen, other)


add, subtract, multiply, divide = operator.add, operator.sub, operator.mul, operator.truediv
negative, invert = operator.neg, operator.invert
bitwise_and, bitwise_or, bitwise_xor = operator.and_, operator.or_, operator.xor
less, less_equal, greater, greater_equal = operator.lt, operator.le, operator.gt, operator.ge
floor, ceil, rint, sqrt, power, arctan2 = (
    function_of_floats(name) for name in ("floor", "ceil", "rint", "sqrt", "pow", "atan2")
)


def equal(a: Element, b: Operand) -> Element:
    return a.compare("eq", b)


def not_equal(a: Element, b: Operand) -> Element:
    return a.compare("ne", b)


def abs(x: Any) -> Element:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else where(x < 0, -x, x)


def sign(x: Element) -> Element:
    return where(x > 0, 1, where(x < 0, -1, where(equal(x, 0), 0, x)))


def _extreme(beats: Any, a: Element, b: Operand) -> Element:
    result = where(beats(a, b), a, b)  # already right if b is NaN
    return where(not_equal(a, a), a, result) if a.dtype.kind == "f" else result


maximum = functools.partial(_extreme, operator.gt)
minimum = functools.partial(_extreme, operator.lt)


def fmod(a: Element, b: Element) -> Element:
    return a.instruction("frem", b)


def _divmod(a: Element, b: Element) -> tuple[Element, Element]:
    """Of integers, with numpy's results where the processor would trap. Floats use `fmod`."""
    signed = a.dtype.kind == "i"
    trapping = equal(b, 0) | equal(b, -1) if signed else equal(b, 0)
    divisor = where(trapping, 1, b)
    quotient = a.instruction("sdiv" if signed else "udiv", divisor)
    rest = a - quotient * divisor
    return floored(where, where(trapping, quotient * b, quotient), rest, b)


def floor_divide(a: Element, b: Element) -> Element:
    return _divmod(a, b)[0]


def remainder(a: Element, b: Element) -> Element:
    return _divmod(a, b)[1]


def _shifted(name: str, a: Element, count: Element, beyond: Operand) -> Element:
    within = (count >= 0) & (count < 8 * a.dtype.itemsize)
    return where(within, a.instruction(name, count), beyond)


def left_shift(a: Element, count: Element) -> Element:
    return _shifted("shl", a, count, 0)


def right_shift(a: Element, count: Element) -> Element:
    if a.dtype.kind == "u":
        return _shifted("lshr", a, count, 0)
    return _shifted("ashr", a, count, a.instruction("ashr", 8 * a.dtype.itemsize - 1))
