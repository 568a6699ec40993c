"""Checks that targets and predictions fit each other, and are what a loss takes them for.

Those of values may raise late, on a GPU (see `deferred.check`) and in a fused loss (see `fusing`),
so the caller must be safe with any values.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import TypeAlias

import numpy as np

from .. import tensor as ops
from ..layers.checks import whole_numbers
from ..tensor import deferred
from ..tensor.core import Tensor, with_logits_alike
from ..tensor.devices import Array, is_cuda
from ..tensor.modes import modes
from ..tensor.op import checked_axis

EPSILON = 1e-7  # Keras's: keeps a logarithm or a quotient finite
LOGITS_HINT = ". If these are logits, pass from_logits=True."
_ROUNDING = 1e-6
_LARGEST_EXACT = 2**24  # whole number in float32
_SUM_TOLERANCE = 2e-3  # lets through probabilities that were stored in half precision
filling: ContextVar[tuple[Tensor, ...]] = ContextVar("filling", default=())
"""The masks of the calls of `items.real_values` that are under way."""
checking: ContextVar[str] = ContextVar("checking", default="")
"""The name of the loss or metric at work, for errors that are raised after it has returned."""
Doubt: TypeAlias = tuple[Tensor, ...]
"""Signs of bad values: booleans with the batch first. A check fails if each holds somewhere."""
doubts: ContextVar[list[Doubt] | None] = ContextVar("doubts", default=None)
"""Where checks leave their work while a fused loss is traced."""


def array_of(x: Tensor) -> Array:
    """The values, on their own device."""
    return x._values()


def to_check(x: Tensor) -> Array:
    """What the checks below take: the values, or while a fused loss is traced, the tensor."""
    return x._values() if doubts.get() is None else x


def doubted(*signs: Array) -> bool:
    """Whether a fused loss is being traced, which then takes over the check for these signs."""
    found = doubts.get()
    if found is not None:
        found.append(signs)
    return found is not None


def mismatch(wanted: str, target: Tensor, prediction: Tensor, hint: str = "") -> ValueError:
    shapes = f"{target.shape} and {prediction.shape}"
    return ValueError(f"expected targets and predictions of {wanted}, got {shapes}{hint}")


def require_same_shape(target: Tensor, prediction: Tensor) -> None:
    if target.shape != prediction.shape:
        raise mismatch("the same shape", target, prediction)


def matching(target: Tensor, prediction: Tensor) -> Tensor:
    """The target in the prediction's dtype, provided that their shapes are equal."""
    require_same_shape(target, prediction)
    return ops.cast(target, prediction.dtype)


def axis_last(target: Tensor, prediction: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Both with `axis` moved to the end. Labels have no such axis, and stay as they are."""
    if axis == -1 or checked_axis(axis, prediction.ndim) == prediction.ndim - 1:
        return target, prediction
    if target.ndim == prediction.ndim:
        target = ops.moveaxis(target, axis, -1)
    moved = with_logits_alike(lambda y: ops.moveaxis(y, axis, -1), prediction)
    if moved.squashed is not None and moved.squashed[0] == "softmax":  # over another axis
        moved.squashed = None
    return target, moved


def require_classes(scores: Tensor, hint: str = "") -> None:
    shape = scores.shape
    if not shape or shape[-1] < 2:
        raise ValueError(f"expected predictions for two classes or more, got shape {shape}{hint}")


def one_each(target: Tensor, scores: Tensor) -> Tensor:
    """The target as (...), given as that or as (..., 1), for scores (..., n)."""
    items = scores.shape[:-1]
    if target.shape == items:
        return target
    if target.shape != (*items, 1):
        raise mismatch("shapes (...) and (..., classes)", target, scores)
    return ops.squeeze(target, -1)


def class_labels(target: Tensor, scores: Tensor, allow_negative: bool = False) -> Tensor:
    """The target as checked labels (...) for scores (..., classes)."""
    given, classes = one_each(target, scores), scores.shape[-1]
    labels = whole_numbers("labels", given)
    if doubts.get() is not None:
        wrong = labels >= classes if allow_negative else (labels >= classes) | (labels < 0)
        if given.dtype.kind == "f":
            wrong = wrong | (ops.floor(given) != given) | (abs(given) >= _LARGEST_EXACT)
        doubted(wrong)
        return labels
    values = np.maximum(array_of(labels), 0) if allow_negative else array_of(labels)
    unsigned = values.astype(np.uint64)  # negative labels become huge, so one pass finds both
    if is_cuda(unsigned) or np.maximum.reduce(unsigned, None, initial=0) >= classes:
        refuse(unsigned >= classes, values, f"labels from 0 to {classes - 1}")
    return labels


def refuse(wrong: Array, values: Array, expected: str, hint: str = "") -> None:
    """Raise, naming the first of `values` that is `wrong`."""
    if doubted(wrong):
        return
    on_gpu = is_cuda(wrong)
    if not (wrong.size if on_gpu else wrong.any()):
        return
    late = on_gpu and modes.checks is not None
    owner = f"{checking.get()}: " if late and checking.get() else ""

    def error(first: np.ndarray) -> ValueError:
        shown = format(first.item(), "g" if first.dtype.kind == "f" else "")
        return ValueError(f"{owner}expected {expected}, got {shown}{hint}")

    deferred.check(wrong.any(), error, values.ravel().take(wrong.argmax().reshape(1)))


def require_probabilities(role: str, values: Array, hint: str = "") -> None:
    """NaN passes, and shows in the result."""
    refuse((values < -_ROUNDING) | (values > 1 + _ROUNDING), values, f"{role} from 0 to 1", hint)


def require_distributions(role: str, values: Array, hint: str = "") -> None:
    require_probabilities(role, values, hint)
    sums = values.sum(-1, keepdims=True)
    wrong = abs(sums - 1) > _SUM_TOLERANCE
    if is_cuda(wrong):  # there, zeros stand in for a batch that is all padding
        for real in filling.get():
            wrong &= real.data.any()
    refuse(wrong, sums, f"{role} that sum to 1 over the classes", hint)


def require_binary(values: Array) -> None:
    refuse((values != 0) & (values != 1), values, "targets of 0 or 1")


def known_logits(prediction: Tensor, activation: str, from_logits: bool) -> Tensor | None:
    """The logits for `activation`, or None if there are only probabilities."""
    if prediction.squashed is None:
        return prediction if from_logits else None
    applied, logits = prediction.squashed
    if applied == activation:
        return logits
    if from_logits:
        raise ValueError(f"expected logits, got the output of a {applied}")
    return None
