"""A small writer of LLVM IR text, with values that support Python's operators."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...tensor.core import BOOL, INT
from ..values import Element
from ..values import Operand as Operand

POINTER = np.dtype(object)  # no tensor has this dtype
BYTE = np.dtype("uint8")

_ARITHMETIC = {  # for floats, for integers, for booleans
    "+": ("fadd", "add", "or"),
    "-": ("fsub", "sub", None),
    "*": ("fmul", "mul", "and"),
    "/": ("fdiv", None, None),
    "&": (None, "and", "and"),
    "|": (None, "or", "or"),
    "^": (None, "xor", "xor"),
}


@functools.cache
def type_name(dtype: np.dtype, lanes: int = 1) -> str:
    if dtype.kind == "f":
        element = "float" if dtype.itemsize == 4 else "double"
    else:
        element = {"b": "i1", "O": "ptr"}.get(dtype.kind) or f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


@functools.cache
def type_suffix(dtype: np.dtype, lanes: int) -> str:
    """How an intrinsic's name spells a type."""
    element = {"f": f"f{8 * dtype.itemsize}", "O": "p0"}.get(dtype.kind) or type_name(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


class Value(Element):
    """A scalar or a vector. In an operation with a vector, a scalar is repeated."""

    __slots__ = ("code", "dtype", "lanes", "name", "type")

    def __init__(self, code: Function, name: str, dtype: np.dtype, lanes: int = 1) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes
        self.type = type_name(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, instruction: str) -> Value:
        return self.code.emit(instruction, self.dtype, self.lanes)

    def instruction(self, name: str, other: Operand) -> Value:
        a, b = matched(self, other)
        return a.like(f"{name} {a}, {b.name}")

    def _arithmetic(self, symbol: str, other: Operand, swap: bool = False) -> Value:
        kind = self.dtype.kind
        if kind == "i" and type(other) is int and (symbol, other) in (("+", 0), ("*", 1)):
            return self
        name = _ARITHMETIC[symbol][0 if kind == "f" else 2 if kind == "b" else 1]
        a, b = matched(other, self) if swap else matched(self, other)
        return a.like(f"{name} {a}, {b.name}")

    def compare(self, test: str, other: Operand) -> Value:
        a, b = matched(self, other)
        if a.dtype.kind == "f":
            condition = "fcmp une" if test == "ne" else f"fcmp o{test}"
        else:
            sign = "" if test in ("eq", "ne") else "s" if a.dtype.kind == "i" else "u"
            condition = f"icmp {sign}{test}"
        return self.code.emit(f"{condition} {a}, {b.name}", BOOL, a.lanes)

    def astype(self, dtype: Any) -> Value:
        source, target = self.dtype, np.dtype(dtype)
        if target == BOOL:
            return self if source == BOOL else self.compare("ne", 0)
        if source.kind == "f" and target.kind != "f":
            # Out of range, LLVM's result is poison, which an index check could not see.
            wide = target if target.itemsize == 8 or target == np.int32 else INT
            whole = self.converted("fptosi" if wide.kind == "i" else "fptoui", wide)
            return whole.like(f"freeze {whole}").astype(target)
        if source.kind != "f" and target.kind == "f":
            return self.converted("sitofp" if source.kind == "i" else "uitofp", target)
        if source != BOOL and source.itemsize == target.itemsize:
            return Value(self.code, self.name, target, self.lanes)
        if source.itemsize > target.itemsize:
            return self.converted("fptrunc" if source.kind == "f" else "trunc", target)
        return self.converted({"f": "fpext", "i": "sext"}.get(source.kind, "zext"), target)

    def converted(self, how: str, dtype: np.dtype) -> Value:
        target = type_name(dtype, self.lanes)
        return self.code.emit(f"{how} {self} to {target}", dtype, self.lanes)

    def spread(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        if not self.name.startswith("%"):
            return Value(self.code, f"splat ({self})", self.dtype, lanes)
        vector = type_name(self.dtype, lanes)
        first = self.code.emit(f"insertelement {vector} poison, {self}, i32 0", self.dtype, lanes)
        return first.shuffled(first, [0] * lanes)

    def shuffled(self, other: Value, picks: Sequence[int]) -> Value:
        """The given lanes of this vector followed by `other`."""
        if len(picks) == 1:
            return self.code.emit(f"extractelement {self}, i32 {picks[0]}", self.dtype)
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.code.emit(f"shufflevector {self}, {other}, {mask}", self.dtype, len(picks))

    def at(self, offset: Operand, dtype: np.dtype) -> Value:
        """This pointer moved on by `offset` elements."""
        if type(offset) is int and offset == 0:
            return self
        offset = self.code.value(offset, INT)
        element = type_name(BYTE if dtype == BOOL else dtype)
        return self.code.emit(f"getelementptr {element}, {self}, {offset}", POINTER, offset.lanes)

    def load(self, dtype: np.dtype, lanes: int = 1, mask: Value | None = None) -> Value:
        """Consecutive elements, or one for each of a vector of pointers; 0 where masked out."""
        if dtype == BOOL:
            return self.load(BYTE, lanes, mask).astype(BOOL)
        if self.lanes == 1 and (mask is None or lanes == 1):
            return self.code.emit(f"load {type_name(dtype, lanes)}, {self}, align 1", dtype, lanes)
        name = self._masked("load", "gather", dtype, lanes)
        zero = self.code.value(0, dtype).spread(lanes)
        return self.code.call(name, [self, *self._alignment_and_mask(mask, lanes), zero], zero)

    def store(self, value: Value, mask: Value | None = None) -> None:
        value = value.astype(BYTE) if value.dtype == BOOL else value
        if self.lanes == 1 and (mask is None or value.lanes == 1):
            self.code.line(f"store {value}, {self}, align 1")
        else:
            name = self._masked("store", "scatter", value.dtype, value.lanes)
            self.code.call(name, [value, self, *self._alignment_and_mask(mask, value.lanes)])

    def prefetch(self, level: int = 1) -> None:
        """Start to bring this address into a cache. It need not be valid."""
        options = [self.code.value(option, np.dtype("int32")) for option in (0, 4 - level, 1)]
        self.code.call("llvm.prefetch.p0", [self, *options])

    def _masked(self, consecutive: str, scattered: str, dtype: np.dtype, lanes: int) -> str:
        kind = consecutive if self.lanes == 1 else scattered
        return f"llvm.masked.{kind}.{type_suffix(dtype, lanes)}.{type_suffix(POINTER, self.lanes)}"

    def _alignment_and_mask(self, mask: Value | None, lanes: int) -> list[Value]:
        enabled = self.code.value(True, BOOL).spread(lanes) if mask is None else mask
        return [self.code.value(1, np.dtype("int32")), enabled]

    def __neg__(self) -> Value:
        return self.like(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __floordiv__(self, other: Operand) -> Value:
        """For sizes and counters, which are never negative."""
        return self.instruction("udiv", other)

    def intrinsic(self, name: str, *others: Operand) -> Value:
        return intrinsic(name, self, *others)

    def choose(self, chosen: Operand, other: Operand) -> Value:
        return select(self, chosen, other)


def matched(*operands: Operand) -> list[Value]:
    """The operands as values of one type."""
    values = [x for x in operands if isinstance(x, Value)]
    lanes = max(x.lanes for x in values)
    return [values[0].code.value(x, values[0].dtype).spread(lanes) for x in operands]


def select(condition: Value, chosen: Operand, other: Operand) -> Value:
    a, b = matched(chosen, other)
    if condition.lanes > 1:
        a, b = a.spread(condition.lanes), b.spread(condition.lanes)
    return a.like(f"select {condition}, {a}, {b}")


def intrinsic(name: str, *operands: Operand) -> Value:
    """Call one of LLVM's functions whose arguments and result have one type."""
    args = matched(*operands)
    first = args[0]
    return first.code.call(f"llvm.{name}.{type_suffix(first.dtype, first.lanes)}", args, first)


@dataclass
class LoopState:
    counter: Value
    carried: list[Value]
    """Set it to the next turn's values. After the loop it holds the last ones."""


class Function:
    def __init__(self, module: Module, name: str, parameters: Sequence[np.dtype]) -> None:
        self.module, self.name = module, name
        self.args = [Value(self, f"%a{at}", dtype) for at, dtype in enumerate(parameters)]
        self.stack: list[str] = []
        self.lines: list[str] = []
        self.block = self.latest_loop = "entry"
        self.count = 0
        self.result: Value | None = None
        self.attributes = "nounwind"

    def fresh(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def line(self, text: str) -> None:
        self.lines.append(text)

    def emit(self, instruction: str, dtype: np.dtype, lanes: int = 1) -> Value:
        result = Value(self, self.fresh("%v"), dtype, lanes)
        self.lines.append(f"{result.name} = {instruction}")
        return result

    def value(self, x: Operand, dtype: np.dtype = INT) -> Value:
        if isinstance(x, Value):
            return x
        if dtype.kind == "f":  # LLVM spells every float as the bits of a double
            return Value(self, "0x" + struct.pack(">d", dtype.type(x)).hex(), dtype)
        return Value(self, str(bool(x)).lower() if dtype == BOOL else str(int(x)), dtype)

    def address_of(self, function: str | int) -> Value:
        """Of a function of this module by its name, or of another by its address."""
        if isinstance(function, str):
            return Value(self, f"@{function}", POINTER)
        return self.value(function).converted("inttoptr", POINTER)

    def lane_numbers(self, lanes: int, dtype: np.dtype) -> Value:
        numbers = ", ".join(f"{type_name(dtype)} {lane}" for lane in range(lanes))
        return Value(self, f"<{numbers}>" if lanes > 1 else "0", dtype, lanes)

    def stack_space(self, count: int, dtype: np.dtype) -> Value:
        return self.reserve(Value(self, self.fresh("%s"), POINTER), count, dtype)

    def reserve(self, pointer: Value, count: int, dtype: np.dtype) -> Value:
        """Stack space for a name, which earlier lines may have used already."""
        self.stack.append(f"{pointer.name} = alloca {type_name(dtype)}, i64 {count}, align 64")
        return pointer

    def constant_array(self, name: str, numbers: Sequence[int]) -> Value:
        items = ", ".join(f"i64 {number}" for number in numbers)
        self.module.declarations[name] = f"@{name} = constant [{len(numbers)} x i64] [{items}]"
        return self.address_of(name)

    def call(self, callee: str | Value, args: Sequence[Operand], like: Value | None = None) -> Any:
        """Call by name or address. The result has the type of `like`, or there is none."""
        values = [self.value(arg) for arg in args]
        result = "void" if like is None else like.type
        if isinstance(callee, str) and callee.startswith("llvm."):
            signature = ", ".join(value.type for value in values)
            self.module.declarations[callee] = f"declare {result} @{callee}({signature})"
        name = callee.name if isinstance(callee, Value) else f"@{callee}"
        text = f"call {result} {name}({', '.join(map(str, values))})"
        return self.line(text) if like is None else self.emit(text, like.dtype, like.lanes)

    def clear(self, start: Value, size: Operand) -> None:
        """Set `size` bytes to zero."""
        self.call("llvm.memset.p0.i64", [start, self.value(0, BYTE), size, self.value(0, BOOL)])

    def keep_order(self) -> None:
        """No instruction moves across this point, so no load takes a register before its time."""
        self.line('call void asm sideeffect "", "~{memory}"()')

    def start_block(self, label: str) -> None:
        self.block = label
        self.line(f"{label}:")

    @contextmanager
    def loop(
        self, start: Operand, stop: Operand, step: Operand = 1, carried: Sequence[Value] = ()
    ) -> Iterator[LoopState]:
        head, body, after = self.fresh("head"), self.fresh("body"), self.fresh("after")
        entered, firsts = self.block, [self.value(start), *carried]
        self.line(f"br label %{head}")
        self.start_block(head)
        place = len(self.lines)
        phis = [first.like("") for first in firsts]  # filled in once the body is known
        self.line(f"br {phis[0] < stop}, label %{body}, label %{after}")
        self.start_block(body)
        state = LoopState(phis[0], phis[1:])
        self.latest_loop = head
        yield state
        nexts = [phis[0].instruction("add nsw", step), *state.carried]
        for at, (phi, first, last) in enumerate(zip(phis, firsts, nexts, strict=True)):
            edges = f"[{first.name}, %{entered}], [{last.name}, %{self.block}]"
            self.lines[place + at] = f"{phi.name} = phi {phi.type} {edges}"
        if self.latest_loop != head:
            self._hide_counter(phis[0], place, place + len(phis) - 1)
        self.line(f"br label %{head}")
        self.start_block(after)
        state.carried = phis[1:]

    def _hide_counter(self, counter: Value, line: int, last_phi: int) -> None:
        """For an outer loop. LLVM would spend a fifth of its time on stepping all the addresses
        that depend on the counter, which saves next to nothing there."""
        name, kind = counter.name, counter.type
        self.lines[line] = self.lines[line].replace(name, f"{name}.phi", 1)
        self.lines[last_phi] += (
            f"\n{name}.copy = xor {kind} {name}.phi, 0\n{name} = freeze {kind} {name}.copy"
        )

    @contextmanager
    def when(self, condition: Value, carried: list[Value] | None = None) -> Iterator[None]:
        """A branch. Change the items of `carried` in it; afterwards they hold whichever applies."""
        body, after = self.fresh("then"), self.fresh("after")
        skipped, unchanged = self.block, list(carried or ())
        self.line(f"br {condition}, label %{body}, label %{after}")
        self.start_block(body)
        yield
        taken = self.block
        self.line(f"br label %{after}")
        self.start_block(after)
        if carried:
            carried[:] = [
                old.like(f"phi {old.type} [{old.name}, %{skipped}], [{new.name}, %{taken}]")
                for old, new in zip(unchanged, carried, strict=True)
            ]

    @contextmanager
    def repeat(self) -> Iterator[list[Value]]:
        """A loop that runs again while the condition that its body appends to the list holds."""
        body, after = self.fresh("body"), self.fresh("after")
        self.line(f"br label %{body}")
        self.start_block(body)
        again: list[Value] = []
        yield again
        self.line(f"br {again[0]}, label %{body}, label %{after}")
        self.start_block(after)

    def any_lane(self, flags: Value) -> Value:
        if flags.lanes == 1:
            return flags
        name = f"llvm.vector.reduce.or.{type_suffix(BOOL, flags.lanes)}"
        return self.call(name, [flags], self.value(False, BOOL))

    def text(self) -> str:
        kind, args = self.result.type if self.result else "void", ", ".join(map(str, self.args))
        header = f"define {kind} @{self.name}({args}) {self.attributes} {{"
        body = ["entry:", *self.stack, *self.lines, f"ret {self.result or kind}"]
        return "\n".join([header, *body, "}"])


class Module:
    def __init__(self) -> None:
        self.functions: list[Function] = []
        self.declarations: dict[str, str] = {}
        self._originals: dict[tuple[Any, ...], Function] = {}

    def function(self, name: str, *parameters: np.dtype) -> Function:
        self.functions.append(Function(self, name, parameters))
        return self.functions[-1]

    def glue(self, name: str, *parameters: np.dtype) -> Function:
        """A function that does little but call others, and so is not worth optimising."""
        code = self.function(name, *parameters)
        code.attributes += " noinline optnone"
        return code

    def without_duplicate(self, function: Function) -> Function:
        """The first of the finished functions given here that has this code. Only it is kept."""
        key = *map(str, function.args), *function.stack, *function.lines
        original = self._originals.setdefault(key, function)
        if original is not function:
            self.functions.remove(function)
        return original

    def text(self) -> str:
        return "\n".join([*self.declarations.values(), *[f.text() for f in self.functions]])
