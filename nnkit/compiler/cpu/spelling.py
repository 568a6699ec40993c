"""The `xp` that ops' formulas get from this generator."""

from ..spelling import *  # noqa: F403
from .transcendental import cos, exp, expm1, log, log1p, sigmoid, sin, softplus, tanh  # noqa: F401
