"""Watching one trace, line by line, to learn what its Python code reads."""

from __future__ import annotations

import dis
import functools
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from ..tensor import dispatch, nest, pointwise, random
from ..tensor.core import Tensor, wrap
from ..tensor.modes import in_package, modes
from ..tensor.op import Op
from .tracing import Recording

_TRUSTED = (
    *("nnkit.tensor.", "nnkit.compiler.", "numpy."),
    *("abc.", "collections.", "contextlib.", "functools.", "numbers.", "typing."),
    "namedtuple_",  # the constructors of named tuples
)
_FORM = frozenset({"shape", "dtype", "ndim", "size"})
# With these, code reaches attributes that it does not name.
LOOK_UPS = "getattr", "hasattr"
_INDIRECT = frozenset({*LOOK_UPS, "format", "format_map", "data", "origin"})
_PLAIN_DUNDERS = frozenset({"__call__", "__class__", "__init__"})
_MAKERS = wrap.__code__, Tensor.__init__.__code__
_READ_NO_VALUES = Tensor.device.fget.__code__, pointwise.scalar.__code__  # type: ignore[attr-defined]
_EFFECTS = random.SeedGenerator.reseed.__code__, random.SeedGenerator.take_keys.__code__
_HANDLE_NODES = (
    "nnkit.compiler.tracing",
    "nnkit.compiler.graph",
)  # and read values by `_values` only
settings = operator.attrgetter("recording", "stream", "device", "watching_masks", "in_trial")
"""Those of the modes that a trace can depend on."""


class Unguardable(Exception):
    """The trace may depend on something that no guard can check, so it cannot be reused."""


def is_trusted(module: str | None) -> bool:
    """Such code depends on its arguments and on `modes` alone, once a guard has let it in."""
    return f"{module}.".startswith(_TRUSTED)


@dataclass(frozen=True)
class Reads:
    """What the code that is not trusted has named, in the lines that ran."""

    attributes: set[str]
    variables: dict[tuple[int, str], dict[str, Any]]
    """For each global, by its namespace's id and its name, that namespace."""
    codes: set[CodeType]

    def __or__(self, other: Reads) -> Reads:
        attributes, codes = self.attributes | other.attributes, self.codes | other.codes
        return Reads(attributes, self.variables | other.variables, codes)

    def __le__(self, other: Reads) -> bool:
        named = self.attributes <= other.attributes and self.codes <= other.codes
        return named and self.variables.keys() <= other.variables.keys()


class OutsideOp(NamedTuple):
    """An op on tensors from outside the trace alone, which therefore ran at once."""

    op: Op
    inputs: tuple[Tensor, ...]
    params: dict[str, Any]
    result: Tensor


class _Line(NamedTuple):
    attributes: set[str]
    variables: set[str]
    values_of: set[str | None]
    """The locals whose `.data` is taken for more than its form; None for any other expression."""
    opaque: set[str]


@functools.lru_cache(1024)
def _lines(code: CodeType) -> dict[int | None, _Line]:
    lines: dict[int | None, _Line] = defaultdict(lambda: _Line(set(), set(), set(), set()))
    steps = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    numbers = [x.positions.lineno if x.positions else None for x in steps]
    stored = {
        (number, name)
        for number, step in zip(numbers, steps, strict=True)
        if step.opname.startswith(("STORE_FAST", "STORE_DEREF"))
        for name in nest.leaves(step.argval)
    }
    for at, (number, step) in enumerate(zip(numbers, steps, strict=True)):
        line = lines[number]
        if step.opname.endswith("_GLOBAL"):
            line.variables.add(step.argval)
        elif step.opname.endswith(("_ATTR", "_METHOD")):
            line.attributes.add(step.argval)
            before, after = steps[at - 1], steps[at + 1]
            if step.argval == "data" and (after.opname != "LOAD_ATTR" or after.argval not in _FORM):
                is_local = "LOAD_FAST" in before.opname and not step.is_jump_target
                name = nest.leaves(before.argval)[-1] if is_local else None
                line.values_of.add(None if (number, name) in stored else name)
        elif step.opcode in dis.hasname or step.opname == "MATCH_CLASS":  # such as an import
            line.opaque.add(step.opname)
    return lines


class Observation:
    """Makes a trace under `sys.settrace`.

    Attributes
    ----------
    outside_ops : in the order in which they ran
    made : the other tensors with values that came into being
    looked_at : the tensors whose values were read by anything but an op
    """

    def __init__(self, trace: Callable[[], Recording]) -> None:
        self.outside_ops: list[OutsideOp] = []
        self.made: set[Tensor] = set()
        self.looked_at: set[Tensor] = set()
        self._reads = Reads({"__call__"}, {}, set())
        self._pending: tuple[Any, ...] | None = None  # the outside op that is running
        self._settings = _op_settings()
        self._flags: dict[Tensor, tuple[bool, int]] = {}
        self._obstacle = ""
        sys.settrace(self._on_call)
        try:
            self.recording = trace()
        finally:
            if sys.gettrace() != self._on_call:
                self._obstacle = "a debugger"
            else:
                sys.settrace(None)

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        code, home = frame.f_code, frame.f_globals.get("__name__")
        if self._pending is not None or modes.trace is None:
            return None
        if code is dispatch.apply.__code__:
            op, inputs, params = (frame.f_locals[name] for name in ("op", "inputs", "params"))
            if any(x.trace is not None for x in inputs):
                return None
            if _op_settings() != self._settings:
                self._obstacle = "a mode that is switched around outside tensors"
            self._note_flags(inputs)
            self._pending = op, inputs, params
            return self._in_outside_op
        if code in _EFFECTS or str(home).startswith("nnkit.compiler.cpu"):
            self._obstacle = code.co_name
        if code in _MAKERS:
            return self._in_maker
        if not is_trusted(home):
            self._reads.codes.add(code)
            self._reads.attributes.add(code.co_name)  # a special method, which a subclass may get
            return self._in_other_code
        harmless = code in _READ_NO_VALUES or home in _HANDLE_NODES
        return self._in_core if in_package(code.co_filename) and not harmless else None

    def _in_outside_op(self, frame: FrameType, event: str, result: Any) -> Any:
        if event == "return" and self._pending is not None:
            self.outside_ops.append(OutsideOp(*self._pending, result))  # type: ignore[call-arg]
            self._pending = None
            if result is None:
                self._obstacle = "an op that raised"
            else:
                self._note_flags([result])
        return self._in_outside_op

    def _note_flags(self, tensors: Iterable[Tensor]) -> None:
        """An op that is run again finds its inputs as they are between calls."""
        for x in tensors:
            flags = x.requires_grad, id(x.mask)
            if self._flags.setdefault(x, flags) != flags:
                self._obstacle = "a change to an outside tensor"

    def _in_maker(self, frame: FrameType, event: str, result: Any) -> Any:
        if event == "return":
            tensor = frame.f_locals["self"] if result is None else result
            if tensor.trace is None:
                self.made.add(tensor)
        return self._in_maker

    def _in_core(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "line":
            self._note_values(frame)
        return self._in_core

    def _in_other_code(self, frame: FrameType, event: str, _: Any) -> Any:
        if event != "line":
            return self._in_other_code
        code, reads = frame.f_code, self._reads
        attributes, variables, _, opaque = _lines(code)[frame.f_lineno]
        reads.attributes.update(attributes)
        reads.variables.update({(id(frame.f_globals), x): frame.f_globals for x in variables})
        indirect = {x for x in attributes | variables if x in _INDIRECT or _is_dunder(x)}
        if in_package(code.co_filename):
            indirect -= {"data", "__name__", *LOOK_UPS}
            self._note_values(frame)
            if not variables.isdisjoint(LOOK_UPS):  # nnkit's steps look up only names at hand
                at_hand = *code.co_consts, *frame.f_locals.values()
                reads.attributes.update(x for x in at_hand if type(x) is str)
        for name in opaque | indirect:
            self._obstacle = f"{name}, in {code.co_qualname}"
        return self._in_other_code

    def _note_values(self, frame: FrameType) -> None:
        for name in _lines(frame.f_code)[frame.f_lineno].values_of:
            owner = None if name is None else frame.f_locals.get(name)
            if not isinstance(owner, Tensor):
                self._obstacle = f"values, in {frame.f_code.co_qualname}"
            elif owner.trace is None:
                self.looked_at.add(owner)

    def reads(self) -> Reads:
        """Raises `Unguardable` if they are not all that the trace depends on."""
        self._note_flags(self._flags)
        if self._obstacle:
            raise Unguardable(self._obstacle)
        self._reads.attributes.discard("data")
        return self._reads


def _op_settings() -> Any:
    return settings(modes), modes.compiling, modes.detecting_anomalies, np.geterr()


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__") and name not in _PLAIN_DUNDERS
