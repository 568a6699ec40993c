"""Running one op, or handing it to a trace."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy import ndarray

from . import devices, nest
from .core import Tensor, wrap
from .modes import modes, switched
from .op import Op, Shape

_F = TypeVar("_F", bound=Callable[..., Any])
LARGE = 1 << 17  # elements; on fewer, numpy is done before generated code has started its threads


def compute_large(op: Op, arrays: list[ndarray], params: dict[str, Any]) -> ndarray:
    """For numpy arrays of which one is `LARGE`. The compiler puts a faster one here."""
    return op.compute(np, *arrays, **params)


def apply(op: Op, *inputs: Tensor, **params: Any) -> Tensor:
    """Run `op`, noting what backward will need, or add it to the trace that an input belongs to."""
    arrays = []
    on_host = True
    tracked = masked = large = False
    for tensor in inputs:
        if tensor.trace is not None:
            return tensor.trace.record(op, inputs, params)
        array = tensor.data
        arrays.append(array)
        if type(array) is not ndarray:
            on_host = False
        elif array.size >= LARGE:
            large = True
        if tensor.requires_grad:
            tracked = True
        if tensor.mask is not None:
            masked = True
    xp = np if on_host else devices.common_module(op.name, arrays)
    try:
        if large:
            array = compute_large(op, arrays, params)
        elif on_host and op.ufunc:
            array = op.ufunc(*arrays)
        else:
            array = op.compute(xp, *arrays, **params)
    except ValueError:
        checked_shape(op, [array.shape for array in arrays], params)  # says it better, if it can
        raise
    except MemoryError as error:
        devices.note_full_device(error)
        raise
    if type(array) is not ndarray:
        array = xp.asarray(array)
    if tracked and op.gradient is not None and modes.recording and array.dtype.kind == "f":
        result = wrap(array, autograd.OpOrigin(op, inputs, arrays, array, params))
    else:
        result = wrap(array)
    if masked:
        result.mask = masks.passed_on(op, inputs, result, params)
    return result


def beside(x: Tensor, other: Tensor) -> Tensor:
    """`other` as part of the trace that `x` is in, if any, so that ops on it alone are traced."""
    if x.trace is None or other.mask is not None:
        return other
    return wrap(x.trace.node_of(other), None, x.trace)


def on_one_device(function: _F) -> _F:
    """Marks a function of several operands: those that are host data go to its tensors' device."""

    @functools.wraps(function)
    def placed(*args: Any, **kwargs: Any) -> Any:
        # `may_use_gpu`, without the cost of a call in every op
        if "cupy" in sys.modules and (home := _home((args, kwargs))) != modes.device:
            with switched("device", home):
                return function(*args, **kwargs)
        return function(*args, **kwargs)

    return cast(_F, placed)


def _home(operands: Any) -> str:
    for leaf in nest.leaves(operands):
        if isinstance(leaf, Tensor):
            return leaf.device
        if devices.is_cuda(leaf):
            return "cuda"
    return modes.device


def composite(function: _F, fixed_numbers: bool = True) -> _F:
    """Marks a pure function made of ops, whose nodes a trace may remember instead of redoing it.

    Numbers that it uses become constants of the compiled code, so they must not depend on sizes.
    """

    @functools.wraps(function)
    def remembered(*args: Any, **kwargs: Any) -> Any:
        if modes.trace is None:
            return function(*args, **kwargs)
        return modes.trace.recall(function, args, kwargs, fixed_numbers)

    return cast(_F, remembered)


def sized_composite(function: _F) -> _F:
    """`composite`, for a function with numbers that vary with its sizes or arguments.

    It may also take floats, and weights whose values it does not read.
    """
    return composite(function, fixed_numbers=False)


def checked_shape(op: Op, input_shapes: Sequence[Shape], params: dict[str, Any]) -> Shape:
    try:
        return op.shape(*input_shapes, **params)
    except ValueError as error:
        raise ValueError(f"{op.name}: {error}") from None


# These are written in ops, and `apply` calls them.
from . import autograd, masks  # noqa: E402
