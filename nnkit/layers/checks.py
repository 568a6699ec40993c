"""Checks of inputs. `Layer.__call__` adds the layer's name to their messages."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import tensor as ops
from ..tensor import deferred
from ..tensor.core import INT, Tensor
from ..tensor.nest import outline


def name_in_error(owner: str, error: Exception) -> None:
    """Put `owner` before the message of an error about its arguments."""
    if type(error) in (ValueError, TypeError, IndexError) and len(error.args) == 1:
        error.args = (f"{owner}: {error}",)


def feature_size(shape: Any, axes: tuple[str, ...]) -> int:
    """The last size of one input whose axes are named `axes`; "..." stands for any number."""
    fits = (
        isinstance(shape, (tuple, list))
        and (len(shape) >= len(axes) - 1 if "..." in axes else len(shape) == len(axes))
        and isinstance(shape[-1], numbers.Integral)
    )
    if not fits:
        raise ValueError(f"expected one input of shape ({', '.join(axes)}), got shape {shape}")
    return int(shape[-1])


def require_features(x: Any, size: int, axes: tuple[str, ...]) -> None:
    shape = require_tensor(x).shape
    if not shape or shape[-1] != size or (len(shape) != len(axes) and "..." not in axes):
        expected = ", ".join([*axes[:-1], str(size)])
        raise ValueError(f"expected an input of shape ({expected}), got shape {shape}")
    if len(shape) == 2:
        refuse_mask(x, "its last axis is time. Add an axis of features")


def require_tensor(x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"expected one tensor as the input, got {outline(x)}")
    return x


def whole_numbers(role: str, x: Tensor) -> Tensor:
    """`x` in an integer dtype. Floats pass only if nothing is lost."""
    if x.dtype.kind != "f":
        return ops.cast(x, INT) if x.dtype.kind == "b" else x
    if x.trace is not None:
        # A step cannot read values. It turns fractions and NaN into -1, which no look-up accepts.
        return ops.cast(ops.where(ops.floor(x) == x, x, -1), INT)
    values, limit = x.data, 2 ** (np.finfo(x.dtype).nmant + 1)
    unfit = (np.floor(values) != values) | (abs(values) >= limit)
    deferred.check(unfit.any(), functools.partial(_not_whole, role), values)
    return ops.cast(x, INT)


def _not_whole(role: str, values: np.ndarray) -> ValueError:
    broken = (np.floor(values) != values) | np.isinf(values)
    if broken.any():
        return ValueError(f"expected {role} that are whole numbers, got {values[broken][0]}")
    return ValueError(
        f"got {role} as large as {np.abs(values).max():.0f} in {values.dtype}, which may have "
        "rounded them. Keep them in an integer dtype, in the Input too."
    )


def refuse_any(wrong: Tensor, message: str | Callable[..., str], *details: Tensor) -> None:
    """Raise `ValueError` if any of `wrong` holds; on a GPU perhaps later, see `deferred.check`.

    A function as `message` gets the `details` as numpy arrays.
    """

    def error(*arrays: np.ndarray) -> ValueError:
        return ValueError(message if isinstance(message, str) else message(*arrays))

    bad = wrong._values("branches on a tensor's value").any()
    deferred.check(bad, error, *[x.data for x in details])


def widened(x: Tensor, dtype: np.dtype) -> Tensor:
    """Unsigned and short integers, such as pixels, as floats: their arithmetic wraps round."""
    narrow = x.dtype.kind == "u" or (x.dtype.kind == "i" and x.dtype.itemsize < 4)
    return ops.cast(x, dtype) if narrow else x


def one_shape(shape: Any) -> tuple[int | None, ...]:
    """What `build` was given, if that is the shape of one tensor."""
    if not isinstance(shape, (tuple, list)) or not all(
        size is None or isinstance(size, numbers.Integral) for size in shape
    ):
        raise TypeError(f"expected one tensor as the input, got shapes {shape}")
    return tuple(shape)


def require_shape(x: Any, expected: tuple[int | None, ...]) -> Tensor:
    """None in `expected` stands for any size."""
    shape = require_tensor(x).shape
    if not _fits(shape, tuple(expected)):
        raise ValueError(f"expected an input of shape {expected}, got shape {shape}")
    return x


@functools.lru_cache(1024)
def _fits(shape: tuple[int, ...], expected: tuple[int | None, ...]) -> bool:
    pairs = zip(expected, shape, strict=False)
    return len(shape) == len(expected) and all(wanted in (None, size) for wanted, size in pairs)


def refuse_mask(x: Tensor, reason: str) -> None:
    if x.mask is not None:
        raise ValueError(f"cannot honour the mask of an input of shape {x.shape}: {reason}")
