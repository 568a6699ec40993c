"""Checking and measuring the gradients that an optimizer is given."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from .. import tensor as ops
from ..compiler.sweeps import sums_of_squares
from ..tensor import deferred, tables
from ..tensor.core import Tensor, TensorLike, wrap
from ..tensor.devices import Array, is_cuda, may_use_gpu, module_for
from ..tensor.modes import modes
from .guard import NonFiniteError, check_finite, not_finite, settle

Gradients: TypeAlias = dict[Tensor, Tensor]  # by weight, for those that have one


def checked(owner: str, grads: Sequence[TensorLike], weights: Sequence[Tensor]) -> Gradients:
    """Each gradient as a tensor of its weight's shape and dtype."""
    if len(grads) != len(weights):
        raise ValueError(f"{owner}: expected {len(weights)} gradients, got {len(grads)}")
    if len(set(map(id, weights))) != len(weights):
        raise ValueError(f"{owner}: expected each weight once, got one of them twice")
    found = {}
    for gradient, weight in zip(grads, weights):  # noqa: B905
        if not isinstance(weight, Tensor) or weight.origin is not None:
            raise TypeError(
                f"{owner}: expected {_label(weight, weights)} to be a weight or a leaf tensor"
            )
        if gradient is None:
            continue
        values = weight.data
        if not isinstance(gradient, Tensor) or gradient.dtype is not values.dtype:
            gradient = ops.convert_to_tensor(gradient, values.dtype).to(weight.device)
        if gradient.trace is not None:
            gradient.trace.refuse("updates weights")
        if gradient.shape != values.shape:
            raise ValueError(
                f"{owner}: expected a gradient of shape {values.shape} for "
                f"{_label(weight, weights)}, got {gradient.shape}"
            )
        found[weight] = gradient
    return found


def require_some(owner: str, gradients: Any, weights: Sequence[Tensor]) -> None:
    if not gradients:
        raise ValueError(
            f"{owner}: got no gradient for any of {len(weights)} weights. Is the model built and "
            "trainable, and does the loss depend on it?"
        )


def norms(gradients: Gradients, weights: Sequence[Tensor]) -> list[float]:
    """The norm of each. Inside `fit`, a gradient that is not finite raises, and at once."""
    if all_on_cuda(gradients):
        measured = cuda_norms(gradients, weights)
        settle()
        return measured.tolist()
    arrays = list(map(tables.stored, gradients.values()))
    squares = sums_of_squares(arrays)
    if not sum(squares) < math.inf:
        for weight, array in zip(gradients, arrays, strict=True):
            check_finite(f"the gradient of {_label(weight, weights)}", wrap(array))
    settle()
    return list(map(math.sqrt, squares))


def all_on_cuda(gradients: Gradients) -> bool:
    if not (may_use_gpu() and gradients):
        return False
    return all(map(is_cuda, map(tables.stored, gradients.values())))


def cuda_norms(gradients: Gradients, weights: Sequence[Tensor]) -> Array:
    """`norms` as a float64 vector on the GPU, whose check can be deferred."""
    xp, owners = module_for("cuda"), list(gradients)
    arrays = list(map(tables.stored, gradients.values()))
    sums = [xp.square(x, dtype=float).sum() for x in arrays]
    squares = xp.stack(sums)

    def error(found: Array) -> NonFiniteError:
        at = int((~(found < math.inf)).argmax())
        return not_finite(f"the gradient of {_label(owners[at], weights)}", found[at])

    if modes.refusing_non_finite:
        telling = squares
        if any(x.dtype == float for x in arrays):  # whose squares may overflow
            pairs = zip(arrays, sums, strict=True)
            telling = xp.stack([abs(x).max().astype(float) if x.size else s for x, s in pairs])
        deferred.check(~xp.isfinite(telling).all(), error, telling)
    return xp.sqrt(squares)


def nonzero_rows(gradient: Tensor) -> tuple[Array, Array] | None:
    """The numbers and values of the rows that are not all zero, or None if that is every row."""
    values, part = tables.stored(gradient), tables.rows_of(gradient)
    lines = values.reshape(len(values), math.prod(values.shape[1:]))
    nonzero = lines[:, :1].any(axis=1)  # which settles nearly all of those that are
    nonzero[~nonzero] = lines[~nonzero].any(axis=1)
    (used,) = nonzero.nonzero()
    if len(used) == len(values):
        return None if part is None else (part.rows, values)
    return used if part is None else part.rows[used], values.take(used, axis=0)


def _label(weight: Any, weights: Sequence[Any]) -> str:
    places = [f"weights[{at}]" for at, other in enumerate(weights) if other is weight]
    return getattr(weight, "name", None) or (*places, "a weight")[0]
