"""Scans whose rows end on a condition.

The sequence is run in stretches, each an ordinary masked scan, until no row is left.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from .. import tensor as ops
from ..tensor import nest
from ..tensor.core import BOOL, Tensor, as_tensor
from ..tensor.op import replaced
from ..tensor.shapes import sliced
from .stepping import Scan, Step, advance, filler_for, kept_output

Until: TypeAlias = Callable[[Any, Any], Any]
_FIRST_STRETCH = 16


def run_until(
    call: Scan, until: Until, scan: Callable[..., tuple[Any, Any]]
) -> tuple[list[Tensor], list[Tensor], nest.Structure]:
    """As `run_eagerly`. `scan(step, init, xs, mask=...)` gives a stretch's stacked outputs."""
    axis, carry = call.time_axis, call.init
    batched = [x.shape[1 - axis] for x in call.xs if x.ndim > 1] + [len(x) for x in carry if x.ndim]
    if not batched:
        raise ValueError("scan: until needs a carry or xs with a batch axis")
    running = ops.ones(batched[0], BOOL, call.xs[0].device)
    real = call.mask
    if real is None:
        real = ops.broadcast_to(ops.expand_dims(running, axis), _grid(call, len(running)))
        call.fillers = [filler_for(x, real, axis) for x in call.xs]
    structures = call.carry_structure, call.x_structure
    step = functools.partial(_step, call.step, until, structures, call.fillers, call.last_only)
    stretches: list[list[Tensor]] = []
    start = 0
    while not stretches or (start < call.length and running.any()):
        stop = min(start + max(_FIRST_STRETCH, start // 2), call.length)
        xs = [sliced(x, axis, start, stop) for x in call.xs]
        mask = sliced(real, axis, start, stop) & ops.expand_dims(running, axis)
        (carry, running), (ran, y) = scan(step, (carry, running), xs, mask=mask)
        ys, structure = nest.flatten(y)
        stretches.append([*ys, *ran])
        start = stop
    if start < call.length and not call.last_only:
        shapes = [replaced(y.shape, axis, call.length - start) for y in stretches[0]]
        blanks = zip(shapes, stretches[0], strict=True)
        stretches.append([ops.zeros(shape, y.dtype, y.device) for shape, y in blanks])
    ys = [ops.concatenate(parts, axis) for parts in zip(*stretches, strict=True)]
    return carry, [_last(y, ys[-1], axis) for y in ys[:-1]] if call.last_only else ys, structure


def _step(
    step: Step,
    until: Until,
    structures: tuple[nest.Structure, nest.Structure],
    fillers: list[Tensor | None],
    last_only: bool,
    state: tuple[list[Tensor], Tensor],
    xs: list[Tensor],
) -> tuple[Any, Any]:
    """It takes all that it reads as arguments, which a guard can check: see `reusing`."""
    before, running = state
    call = Scan(step, before, xs, *structures, None, fillers, 1, 0, last_only)
    after, ys, structure = advance(call, before, xs, running)
    ended = as_tensor(until(nest.rebuild(structures[0], after), nest.rebuild(structure, ys)))
    if (ended.dtype, ended.shape) != (BOOL, running.shape):
        raise ValueError(
            f"scan: expected until to give booleans of shape {running.shape}, "
            f"got {ended.dtype} of shape {ended.shape}"
        )
    kept = nest.rebuild(structure, [kept_output(running, y) for y in ys])
    return (after, running & ~ended), ([running] if last_only else [], kept)


def _grid(call: Scan, rows: int) -> tuple[int, int]:
    return (rows, call.length) if call.time_axis else (call.length, rows)


def _last(y: Tensor, ran: Tensor, axis: int) -> Tensor:
    """Each row's output at the last step that it ran. A row that ran none has only zeros."""
    steps = ran.shape[axis] - 1 - ops.argmax(ops.flip(ran, axis), axis)
    rows = ops.arange(len(steps), device=y.device)
    return y[rows, steps] if axis else y[steps, rows]
