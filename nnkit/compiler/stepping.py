"""What a scan means: its arguments, one step with its mask, and the plain loop that defines it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .. import tensor as ops
from ..tensor import devices, nest
from ..tensor.autograd import alias
from ..tensor.core import BOOL, Tensor, TensorLike, as_tensor, wrap
from ..tensor.dispatch import beside, composite
from ..tensor.modes import modes
from ..tensor.nest import Structure, outline

Step: TypeAlias = Callable[[Any, Any], tuple[Any, Any]]
_TRIAL_STEPS = 3  # enough to build layers and to find shapes


@dataclass(slots=True)
class Scan:
    """A checked call of `scan`, with nested arguments as flat lists."""

    step: Step
    init: list[Tensor]
    xs: list[Tensor]
    carry_structure: Structure
    x_structure: Structure
    mask: Tensor | None
    fillers: list[Tensor | None]
    """For each of `xs`, what masked rows read in place of their padding."""
    length: int
    time_axis: int
    """0, or 1 if `xs`, `mask` and the stacked outputs have the batch first."""
    last_only: bool


def checked_scan(
    step: Step, init: Any, xs: Any, mask: TensorLike, reverse: bool, time_axis: int, last_only: bool
) -> Scan:
    carry, carry_structure = nest.flatten(init)
    inputs, x_structure = nest.flatten(xs)
    carry, inputs = list(map(bare, carry)), list(map(bare, inputs))
    lengths = {x.data.shape[time_axis : time_axis + 1] for x in inputs}
    if len(lengths) != 1 or () in lengths:
        raise ValueError(
            f"scan: expected xs that share a length along axis {time_axis}, "
            f"got shapes {[x.shape for x in inputs]}"
        )
    if reverse:
        inputs = [ops.flip(x, time_axis) for x in inputs]
    fillers = []
    if mask is not None:
        mask = _checked_mask(bare(mask), carry, inputs, time_axis)
        mask = ops.flip(mask, time_axis) if reverse else mask
        fillers = [filler_for(x, mask, time_axis) for x in inputs]
    ((length,),) = lengths
    structures = carry_structure, x_structure
    return Scan(step, carry, inputs, *structures, mask, fillers, length, time_axis, last_only)


def at_step(x: Tensor, t: int, time_axis: int) -> Tensor:
    return x[:, t] if time_axis else x[t]


def step_shape(x: Tensor, time_axis: int) -> tuple[int, ...]:
    shape = x.data.shape
    return shape[:time_axis] + shape[time_axis + 1 :]


def bare(value: TensorLike) -> Tensor:
    """Just the values and their gradient, which is all that passes into and out of a step."""
    x = as_tensor(value)
    if x.mask is None and x.squashed is None:
        return x
    return alias(x) if x.trace is None else wrap(x.data, None, x.trace)


def _checked_mask(mask: Tensor, carry: list[Tensor], xs: list[Tensor], time_axis: int) -> Tensor:
    if mask.dtype != BOOL:
        raise TypeError(f"scan: expected a boolean mask, got {mask.dtype}")
    if mask.ndim != 2 or any(x.shape[:2] != mask.shape[: x.ndim] for x in xs):
        raise ValueError(
            f"scan: expected a (time, batch) mask that fits xs of shapes {[x.shape for x in xs]}, "
            f"got {mask.shape}"
        )
    _require_rows("carry", carry, mask.shape[1 - time_axis])
    return mask


def _require_rows(role: str, tensors: Sequence[Tensor], rows: int) -> None:
    for x in tensors:
        if x.data.shape[:1] != (rows,):
            raise ValueError(
                f"scan: expected each {role} to have the batch of {rows} first, got shape {x.shape}"
            )


def filler_for(x: Tensor, mask: Tensor, time_axis: int) -> Tensor | None:
    """Each row's first real input, or another row's. Zeros would not do: a step such as x / |x|
    turns them into NaN, which reaches the weights' gradients although the result is dropped."""
    if x.ndim < 2:
        return None
    real, harmless = mask._values().swapaxes(0, time_axis), int(x.dtype.kind == "f")
    on_host = type(real) is np.ndarray  # a shortcut would mean waiting for a GPU
    if on_host and len(real) and real[0].all():
        return wrap(x._values().swapaxes(0, time_axis)[0])
    if not real.size or (on_host and not real.any()):
        return ops.full(step_shape(x, time_axis), harmless, x.dtype, x.device)
    steps = x._values().swapaxes(0, time_axis)
    xp, has_real = devices.common_module("scan", [steps, real]), real.any(axis=0)
    rows = xp.where(has_real, xp.arange(real.shape[1]), has_real.argmax())
    found = steps[real.argmax(axis=0)[rows], rows]
    return wrap(found if on_host else xp.where(has_real.any(), found, x.dtype.type(harmless)))


@composite
def select_rows(real: Tensor, chosen: Tensor, other: TensorLike) -> Tensor:
    return ops.where(ops.expand_dims(real, range(1, chosen.ndim)), chosen, other)


def advance(
    scan: Scan, carry: list[Tensor], xs: list[Tensor], real: Tensor | None
) -> tuple[list[Tensor], list[Tensor], Structure]:
    """One step. Rows that are not `real` keep their carry; see `kept_output` for the outputs."""
    if real is not None:
        xs = [
            x if filler is None else select_rows(real, x, beside(x, filler))
            for x, filler in zip(xs, scan.fillers, strict=True)
        ]
    result = scan.step(
        nest.rebuild(scan.carry_structure, carry), nest.rebuild(scan.x_structure, xs)
    )
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise TypeError(f"scan: expected the step to return (carry, y), got {outline(result)}")
    after = _checked_carry(scan, carry, result[0])
    ys, y_structure = nest.flatten(result[1])
    ys = [bare(y) for y in ys]
    if scan.time_axis or real is not None:
        _require_rows("output", ys, scan.xs[0].data.shape[0] if real is None else len(real))
    if real is not None:
        after = [select_rows(real, new, old) for new, old in zip(after, carry, strict=True)]
    return after, ys, y_structure


def kept_output(real: Tensor | None, y: Tensor, previous: Tensor | None = None) -> Tensor:
    """`y` in real rows; in the others `previous`, or zero."""
    if real is None:
        return y
    return select_rows(real, y, False if previous is None else previous)


def _checked_carry(scan: Scan, before: list[Tensor], returned: Any) -> list[Tensor]:
    leaves = nest.leaves_like(scan.carry_structure, returned)
    after = [bare(leaf) for leaf in leaves or ()]
    if leaves is None or any(
        new.data.shape != old.data.shape or new.data.dtype != old.data.dtype
        for new, old in zip(after, before, strict=True)
    ):
        expected = outline(nest.rebuild(scan.carry_structure, before))
        raise ValueError(
            f"scan: expected the step to return a carry like its first, {expected}, "
            f"got {outline(returned)}"
        )
    return after


def run_eagerly(scan: Scan) -> tuple[list[Tensor], list[Tensor], Structure]:
    if scan.length == 0:
        return _run_no_steps(scan)
    carry = scan.init
    history: list[list[Tensor]] = []
    steps = min(scan.length, _TRIAL_STEPS) if modes.in_trial else scan.length
    for t in range(steps):
        real = None if scan.mask is None else at_step(scan.mask, t, scan.time_axis)
        xs = [at_step(x, t, scan.time_axis) for x in scan.xs]
        carry, ys, structure = advance(scan, carry, xs, real)
        form = (structure, [(y.shape, y.dtype) for y in ys])
        if t == 0:
            first_form = form
        elif form != first_form:
            raise ValueError(f"scan: the output of step {t} differs in form from that of step 0")
        previous = history.pop() if scan.last_only and history else [None] * len(ys)
        history.append([kept_output(real, y, old) for y, old in zip(ys, previous, strict=True)])
    if scan.last_only:
        return carry, history[0], structure
    history += history[-1:] * (scan.length - steps)
    return carry, stacked(history, scan.time_axis), structure


def stacked(history: list[list[Tensor]], time_axis: int) -> list[Tensor]:
    return [ops.stack(column, time_axis) for column in zip(*history, strict=True)]


def _run_no_steps(scan: Scan) -> tuple[list[Tensor], list[Tensor], Structure]:
    """Only the step knows the shapes of its outputs, so it runs once, on made-up input."""
    xs = [ops.zeros(step_shape(x, scan.time_axis), x.dtype, x.device) for x in scan.xs]
    with ops.no_grad(), np.errstate(all="ignore"):
        _, ys, structure = advance(scan, scan.init, xs, None)
    axis, time = scan.time_axis, () if scan.last_only else (0,)
    empty = [ops.zeros(y.shape[:axis] + time + y.shape[axis:], y.dtype, y.device) for y in ys]
    return scan.init, empty, structure
