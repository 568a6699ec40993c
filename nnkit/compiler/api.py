"""`scan`, `jit` and `eager`: compile where that is possible, and run op by op where it is not."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar, cast

from ..tensor import flip, nest
from ..tensor.core import Tensor, TensorLike
from ..tensor.devices import may_use_gpu
from ..tensor.modes import modes, switched
from . import explaining, formulas, plans, purity, reporting, running
from .errors import ImpureStepError, Uncompilable
from .reusing import call_recording, scan_recording
from .stepping import Scan, Step, checked_scan, run_eagerly
from .stopping import Until, run_until
from .tracing import Recording, trace_scan

MAX_UNROLLED = 32
_F = TypeVar("_F", bound=Callable[..., Any])


class _Run(NamedTuple):
    outputs: list[Tensor]
    recording: Recording
    found: tuple[plans.Plan, tuple[int, ...]] | None


def eager() -> AbstractContextManager[None]:
    """Context or decorator: `scan` and `jit` run op by op in this thread, as for debugging."""
    return switched("compiling", False)


def scan(
    step: Step,
    init: Any,
    xs: Any,
    reverse: bool = False,
    mask: TensorLike = None,
    until: Until | None = None,
) -> tuple[Any, Any]:
    """Run `carry, y = step(carry, x)` along axis 0 of `xs`, compiled; return `(carry, ys)`.

    Parameters
    ----------
    step : a pure function of tensors. It may use any other tensor, and `nk.random`.
    init : the first carry: a tensor, or nested tuples, lists or dicts of them.
        The step keeps its shapes and dtypes.
    xs : a tensor (time, ...), or a nest of them of one length
    reverse : go from the last step to the first; `ys` still lines up with `xs`
    mask : (time, batch) booleans. Where it is False, a row keeps its carry and outputs zero,
        whatever `xs` holds there. Carries and outputs then have the batch axis first.
    until : `until(carry, y)` gives (batch,) booleans after each step. A row that has given True
        is treated as masked from the next step on, and the loop ends soon after all have.

    Returns
    -------
    The last carry, and each output of the step stacked along a new axis 0.
    """
    return scan_layer(step, step, init, xs, reverse=reverse, mask=mask, until=until)


def scan_layer(
    owner: Any,
    step: Step,
    init: Any,
    xs: Any,
    *,
    reverse: bool = False,
    mask: TensorLike = None,
    until: Until | None = None,
    time_axis: int = 0,
    last_only: bool = False,
    training: bool = False,
) -> tuple[Any, Any]:
    """`scan` for a layer whose `step` runs the code of `owner`, which messages then name.

    With `time_axis=1`, `xs`, `mask` and the stacked outputs have the batch first.
    With `last_only`, each row's last real output (zero if it has none) replaces the stack.
    `training` tells the purity check that the step may behave differently.
    """
    call = checked_scan(step, init, xs, mask, reverse, time_axis, last_only)
    if modes.trace is not None and (call.length > MAX_UNROLLED or not modes.trace.timed):
        modes.trace.refuse("contains a scan", "The scan itself is still compiled.")
    if until is not None and call.length > 0:
        stretch = functools.partial(scan_layer, owner, time_axis=time_axis, training=training)
        carry, ys, structure = run_until(call, until, stretch)
    else:
        carry, ys, structure = _run_scan(owner, call, training)
    if reverse and not last_only:
        ys = [flip(y, time_axis) for y in ys]
    return nest.rebuild(call.carry_structure, carry), nest.rebuild(structure, ys)


def _run_scan(
    owner: Any, call: Scan, training: bool
) -> tuple[list[Tensor], list[Tensor], nest.Structure]:
    done = failure = None
    if call.length > 0:
        trace = functools.partial(scan_recording, owner, call)
        done, failure = _attempt(owner, call, trace, training)
    if done is None:
        result = run_eagerly(call)
        reporting.fell_back(owner, failure)
        return result
    count = len(call.init)
    return done.outputs[:count], done.outputs[count:], done.recording.structure


def jit(fn: _F) -> _F:
    """Decorator: fuse the tensor ops of `fn` into native code, forward and backward.

    `fn` may depend on any Python value: it is traced again unless all that it reads is unchanged.
    Tensors among its arguments, also nested in tuples, lists and dicts, are symbolic meanwhile; the
    rest are passed as they are.
    """

    is_formula = formulas.is_formula(fn)

    @functools.wraps(fn)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        if not _compiling():
            return fn(*args, **kwargs)
        key = [fn, modes.recording, modes.stream]
        tensors: list[Tensor] = []
        settled = is_formula and not kwargs and formulas.describe(args, key, tensors)
        if len({*tensors}) < len(tensors):
            key.append(formulas.repeats(tensors))
        if settled and modes.explanation is None and (replay := formulas.replays.get(tuple(key))):
            return replay(tensors)
        done, failure = _attempt(fn, None, functools.partial(call_recording, fn, args, kwargs))
        if done is None:
            result = fn(*args, **kwargs)
            reporting.fell_back(fn, failure)
            return result
        if settled and done.found is not None:
            formulas.remember(key, tensors, done.recording, *done.found)
        return done.recording.result(done.outputs)

    return cast(_F, compiled)


def _compiling() -> bool:
    """Inside a trace, running op by op adds the ops to that trace."""
    return modes.compiling and modes.trace is None and not modes.detecting_anomalies


def planned(
    owner: Any, call: Scan | None, trace: Callable[[], Recording], training: bool = False
) -> tuple[Recording | None, tuple[plans.Plan, tuple[int, ...]] | None, Uncompilable | None]:
    """The trace and its plan, or else why there are none, if that is worth a warning."""
    if not _compiling():
        return None, None, None
    try:
        recording = trace()
        if not recording.loop.outputs:
            return recording, None, None
        if may_use_gpu() and not recording.settle_device():
            return None, None, None  # the op that mixes devices will say so
        found = plans.plan_for(recording.loop)
    except Uncompilable as refusal:
        return None, None, refusal.with_traceback(None)
    except ImpureStepError:
        raise
    except Exception as error:  # a fault in the step will come again, op by op, and more clearly
        return None, None, Uncompilable.caused_by(error)
    if found is None:
        return None, None, None
    plan = found[0]
    if not plan.used:
        plan.used = True
        reporting.compiled_anew(owner, plan)
    if call is not None and not recording.reused:
        again = functools.partial(trace_scan, call)
        purity.require_pure(owner, call.step, (plan, training, modes.recording), recording, again)
    return recording, found, None


def _attempt(
    owner: Any, call: Scan | None, trace: Callable[[], Recording], training: bool = False
) -> tuple[_Run | None, Uncompilable | None]:
    recording, found, failure = planned(owner, call, trace, training)
    if recording is None or found is None:
        return _Run([], recording, None) if recording and call is None else None, failure
    plan, sizes = found
    steps = (1, 0) if call is None else (call.length, call.time_axis)
    if recording.draws:
        recording.arguments |= recording.fresh_keys(*steps)
    inputs = list(map(recording.arguments.__getitem__, recording.loop.inputs))
    explaining.note_compiled(owner, plan, inputs, recording.device)
    outputs = running.run(plan, sizes, recording.loop, inputs, *steps, recording.device)
    return _Run(outputs, recording, found), None
