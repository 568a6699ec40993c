"""erf, which numpy lacks, as 1 - exp(-x p(x)) for a polynomial fitted to the standard library."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from .pointwise import exp, smooth_op, unary


@functools.cache
def _fitted(double: bool) -> tuple[float, list[float]]:
    """From where erf rounds to 1, and the coefficients of p up to there, lowest first."""
    flat, degree = (6.0, 24) if double else (4.0, 7)
    x = (1 + np.polynomial.chebyshev.chebpts1(256)) * flat / 2
    value, rest = np.vectorize(math.erf)(x), np.vectorize(math.erfc)(x)
    wanted = -np.where(x < 0.5, np.log1p(-np.minimum(value, 0.9)), np.log(rest)) / x
    weights = x * rest / value + 1e-9  # what an error in p does to erf; the floor keeps p tame
    p = np.polynomial.Polynomial([0.0])
    for _ in range(2):  # the second round takes out the rounding of the first
        fit = np.polynomial.Chebyshev.fit(x, wanted - p(x), degree, w=weights)
        p = p + fit.convert(kind=np.polynomial.Polynomial)
    return flat, list(map(float, p.coef))


def _polynomial(x: Any, terms: list[Any]) -> Any:
    """By Estrin's scheme, since a long chain of dependent operations is what limits speed."""
    pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
    return pairs[0] if len(terms) == 2 else _polynomial(x * x, pairs + terms[2 * len(pairs) :])


def _erf(xp: Any, x: Any) -> Any:
    flat, coefficients = _fitted(x.dtype.itemsize == 8)
    size = xp.minimum(xp.abs(x), flat)
    below_zero = xp.expm1(-size * _polynomial(size, coefficients))
    return xp.where(x < 0, below_zero, -below_zero)


erf = unary(
    smooth_op("erf", lambda g, y, x: g * exp(-x * x) * (2 / math.sqrt(math.pi)), formula=_erf),
    "The error function",
)
