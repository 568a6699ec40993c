"""Leaving out the trace of a function that is called again and again, while nothing has changed.

One trace is observed, and gives a guard. A later one that is observed too, reads no more, and finds
the guard passing before and after, is a pure function of what the guard checks and of its tensors'
forms. It then stands for all such calls. Each observed trace is one that was due anyway, and a
reused one runs the same code on the same numbers, so none of this shows in any result.
"""

from __future__ import annotations

import contextlib
import operator
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from ..tensor.core import Tensor
from ..tensor.dispatch import apply
from ..tensor.modes import modes
from .guards import Guard, guard_for
from .observing import Observation, Reads, Unguardable, settings
from .stepping import Scan, step_shape
from .tracing import Output, Recording, trace_call, trace_scan

PATIENCE = 16  # calls; observing one takes as long as a few dozen traces
_MAX_FUNCTIONS, _MAX_GUARDS, _MAX_FORMS = 256, 8, 256
_MAX_KEPT_BYTES = 1 << 18
_PLAIN = (bool, int, float, str)


class _Replay:
    """Makes the recording of an observed trace again, for other tensors."""

    def __init__(self, seen: Observation, found: list[Tensor], scanned: int) -> None:
        recording = seen.recording
        self._places = {tensor: place for place, tensor in enumerate(found)}
        self._constants: list[Tensor] = []
        fixed = seen.made | set(recording.literals.values())
        self._ops = []
        for op, inputs, params, result in seen.outside_ops:
            if fixed.issuperset(inputs):
                fixed.add(result)
            else:
                self._ops.append((op, [self._place(x, fixed) for x in inputs], params))
                self._places[result] = len(found) + len(self._ops) - 1
        if not fixed.issuperset(seen.looked_at):
            raise Unguardable("the values of a tensor")
        arguments = list(recording.arguments.items())
        self._scanned = [node for node, _ in arguments[:scanned]]
        self._captured = [(node, self._place(x, fixed)) for node, x in arguments[scanned:]]
        self._masks = {}
        for position, leaf in enumerate(recording.leaves):
            if type(leaf) is Output and leaf.mask is not None:
                self._masks[position] = self._place(leaf.mask, set())
            elif type(leaf) is not Output and type(leaf) not in _PLAIN:
                raise Unguardable("a result that is not traced")
        if not _has_plain_keys(recording.structure):
            raise Unguardable("a result with objects as keys")
        if sum(_bytes_held(x.data) for x in self._constants) > _MAX_KEPT_BYTES:
            raise Unguardable("large tensors that it makes")
        leaves = [x._replace(mask=None) if type(x) is Output else x for x in recording.leaves]
        self._kept = recording.without_tensors()
        self._kept.leaves, self._kept.literals = leaves, recording.literals
        del self._places

    def _place(self, x: Tensor, fixed: set[Tensor]) -> int:
        """In the list of the guard's tensors, the ops' results, and the constants. The last count
        from the end, since how many results precede them is not known yet."""
        if not isinstance(x, Tensor) or (x not in self._places and x not in fixed):
            raise Unguardable("a tensor from an unknown place")
        if x not in self._places:
            if x.requires_grad:
                raise Unguardable("a weight that it makes")
            self._constants.insert(0, x)
            self._places[x] = -len(self._constants)
        return self._places[x]

    def __call__(self, tensors: list[Tensor], scanned: list[Tensor]) -> Recording:
        kept, count = self._kept, len(tensors)
        tensors += [None] * len(self._ops) + self._constants  # type: ignore[arg-type,operator]
        for place, (op, inputs, params) in enumerate(self._ops, count):
            tensors[place] = apply(op, *[tensors[at] for at in inputs], **params)
        arguments = dict(zip(self._scanned, scanned, strict=True))
        for node, place in self._captured:
            arguments[node] = tensors[place]
        leaves = kept.leaves[:]
        for position, place in self._masks.items():
            leaves[position] = leaves[position]._replace(mask=tensors[place])
        recording = Recording(kept.structure, arguments, kept.draws, kept.literals, [], leaves)
        recording.loop, recording.reused = kept.loop, True
        return recording


def _has_plain_keys(structure: Any) -> bool:
    _, keys, children = structure or (None, (), ())
    return all(type(key) in _PLAIN for key in keys) and all(map(_has_plain_keys, children))


def _bytes_held(array: Any) -> int:
    return max(array.nbytes, getattr(array.base, "nbytes", 0))


class _Guarded(NamedTuple):
    reads: Reads
    guard: Guard
    replays: dict[Any, _Replay]
    calls: Counter[Any]
    """Of the forms without a replay."""


class _History:
    """What is known of one function."""

    def __init__(self) -> None:
        self.guarded: tuple[_Guarded, ...] = ()
        self.unguarded_calls = self.reuses = 0

    def add_guard(self, roots: tuple[Any, ...], reads: Reads) -> None:
        new = _Guarded(reads, guard_for(roots, reads), {}, Counter())
        self.guarded = (new, *self.guarded)[:_MAX_GUARDS]


_histories: dict[Any, _History] = {}


def scan_recording(owner: Any, scan: Scan) -> Recording:
    """As `trace_scan`."""
    sequences = scan.xs if scan.mask is None else [*scan.xs, scan.mask]
    form: list[Any] = [scan.time_axis, scan.mask is None]
    for x in scan.init:
        form += x.data.shape, x.data.dtype, type(x.data)
    for x in sequences:
        form += step_shape(x, scan.time_axis), x.data.dtype, type(x.data)
    roots = scan.step, scan.last_only, scan.fillers, scan.carry_structure, scan.x_structure
    return _recording(owner, roots, form, scan.init + sequences, lambda: trace_scan(scan))


def call_recording(function: Callable[..., Any], args: Any, kwargs: Any) -> Recording:
    """As `trace_call`."""
    roots = function, args, kwargs
    return _recording(function, roots, [], [], lambda: trace_call(function, args, kwargs))


def _recording(
    owner: Any,
    roots: tuple[Any, ...],
    form: list[Any],
    scanned: list[Tensor],
    trace: Callable[[], Recording],
) -> Recording:
    key = id(getattr(owner, "__code__", owner))  # only a hint: the guards check everything
    history = _histories.get(key)
    if history is None:
        history = _added(_histories, key, _History(), _MAX_FUNCTIONS)
    for guarded in history.guarded:
        if (found := guarded.guard(roots)) is not None:
            break
    else:
        if history.reuses > 2 * PATIENCE:  # the earlier guards paid off, so the next may too
            history.unguarded_calls = history.reuses = 0
        history.unguarded_calls += 1
        if not _is_due(history.unguarded_calls):
            return trace()
        seen = Observation(trace)
        with _where_possible():
            history.add_guard(roots, seen.reads())
        return seen.recording

    tensors, objects = found
    for x in tensors:
        form += x.data.shape, x.data.dtype, type(x.data), x.requires_grad
    forms = *form, settings(modes)
    if (replay := guarded.replays.get(forms)) is not None:
        history.reuses += 1
        try:
            return replay(tensors, scanned)
        except Exception:  # from an outside op, which the function itself may be ready for
            return trace()
    if not _is_due(_added(guarded.calls, forms, guarded.calls[forms] + 1, 4 * _MAX_FORMS)):
        return trace()
    seen = Observation(trace)
    with _where_possible():
        reads, after = seen.reads(), guarded.guard(roots)
        if not reads <= guarded.reads:
            history.add_guard(roots, reads | guarded.reads)
        elif after is not None and all(map(operator.is_, objects, after[1])):
            _added(guarded.replays, forms, _Replay(seen, tensors, len(scanned)), _MAX_FORMS)
    return seen.recording


def _where_possible() -> contextlib.suppress:
    """Beside `Unguardable`, looking into a user's objects may raise anything."""
    return contextlib.suppress(Exception)


def _is_due(calls: int) -> bool:
    """Ever more rarely, so that what cannot be reused costs little. A debugger is left alone."""
    return calls >= PATIENCE and not calls & (calls - 1) and sys.gettrace() is None


def _added(table: dict[Any, Any], key: Any, value: Any, most: int) -> Any:
    if len(table) >= most:
        table.clear()
    table[key] = value
    return value
