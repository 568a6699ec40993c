"""A generated function that checks that all that a trace has read is still the same.

It follows the references from the traced function and from the globals that it used, through every
attribute whose name it used. Objects need not be the same ones, since a step's closure and tensors
are often new at each call. They must have the same types, contents and sharing.

Code is of three kinds. Trusted code (tensor ops, the compiler, a few pure functions) is not looked
into. The rest of nnkit is, but its modules are taken to keep their functions. All else is checked
in full, and what is not written in Python is refused.
"""

from __future__ import annotations

import abc
import builtins
import functools
import itertools
import math
import operator
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from ..tensor.core import Tensor
from ..tensor.modes import modes
from ..tensor.op import Op
from ..tensor.random import SeedGenerator
from .observing import LOOK_UPS, OutsideOp, Reads, Unguardable, is_trusted

Guard: TypeAlias = Callable[[Any], tuple[list[Tensor], list[Any]] | None]
MAX_CHECKS = 2000
_MISSING = object()
_SINGLETONS = (type(None), bool, type(...), type(NotImplemented))
_VALUES = (int, float, complex, str, bytes, range, np.dtype, np.number, np.bool_)
_FIELDS = types.MemberDescriptorType, type(OutsideOp.op)  # of slots, and of named tuples
_KEPT = SeedGenerator, Op, type(modes)  # a trace refers to these, whatever they hold
_ABSTRACT = frozenset({"abc", "collections.abc", "numbers", "typing"})
# Methods that Python calls unnamed, and whose absence means something.
_SPECIAL = {
    f"__{x}__" for x in ("bool", "contains", "eq", "getattr", "getattribute", "iter", "len")
}
_TENSOR_PARTS = "mask", "squashed", "trace"
_NATIVE = (
    types.BuiltinFunctionType,
    types.ClassMethodDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)
_PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


def _named(module: Any, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split()]


_PURE = [
    *_named(builtins, "abs all any bool callable dict divmod enumerate filter float frozenset"),
    *_named(builtins, "int isinstance issubclass iter len list map max min next"),
    *_named(
        builtins, "object pow range reversed round set slice sorted str sum super tuple type zip"
    ),
    *_named(np, "arange array asarray dtype errstate eye finfo full iinfo ndarray ones zeros"),
    *_named(operator, "add getitem index is_ is_not itemgetter matmul mul neg sub truediv"),
    *_named(functools, "partial reduce"),
    *vars(math).values(),
    tuple.__new__,
]
_PURE_IDS = frozenset(map(id, _PURE))
_NUMPY_FUNCTIONS = np.ufunc, type(np.concatenate)


def _is_pure(item: Any) -> bool:
    """Whether this function or class from outside Python depends on its arguments alone."""
    if isinstance(item, type) and item.__module__ in ("builtins", "numpy"):
        return id(item) in _PURE_IDS or issubclass(item, (BaseException, np.generic))
    if isinstance(item, functools._lru_cache_wrapper):
        return item.__module__.startswith("nnkit.")
    if isinstance(item, _NUMPY_FUNCTIONS):
        return vars(np).get(item.__name__) is item
    return id(item) in _PURE_IDS


def _same(a: Any, b: Any) -> bool:
    """1, 1.0 and True differ, and so do 0.0 and -0.0."""
    return type(a) is type(b) and a == b and (bool(a) or repr(a) == repr(b))


def guard_for(roots: tuple[Any, ...], reads: Reads) -> Guard:
    """For such roots it gives the tensors and all mutable objects within reach, or None if
    anything but the tensors' values and forms has changed."""
    return _Writer(reads).written(roots)


class _Writer:
    """Names and values reach the generated code as constants, never as text."""

    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {"same": _same, "missing": _MISSING}
        self._pending: deque[tuple[str, Any]] = deque()
        self._places: dict[int, tuple[str, Any]] = {}  # of objects that are not constants
        self._opened: set[int] = set()  # classes and modules
        self._tensors: list[str] = []
        self._codes: set[types.CodeType] = set()

    def written(self, roots: tuple[Any, ...]) -> Any:
        self._follow("roots", roots)
        for (_, name), namespace in self._reads.variables.items():
            if name in namespace:
                self._follow_globals(namespace, [name])
            elif name not in LOOK_UPS and not _is_pure(getattr(builtins, name, None)):
                raise Unguardable(name)
            elif not _is_ours(namespace):
                self._require(f"{self._constant(name)} not in {self._constant(namespace)}")
        while self._pending:
            self._check(*self._pending.popleft())
        inner = {x for code in self._reads.codes for x in code.co_consts if type(x) is type(code)}
        for code in self._reads.codes - self._codes - inner:
            raise Unguardable(f"{code.co_qualname}, which was reached in an unknown way")
        objects = self._local(f"[{', '.join(name for name, _ in self._places.values())}]")
        self._require(f"len({{*map(id, {objects})}}) == {len(self._places)}")
        body = "\n        ".join([*self._lines, f"return [{', '.join(self._tensors)}], {objects}"])
        source = f"def guard(roots):\n    try:\n        {body}\n    except Exception: pass"
        exec(compile(source, "<nnkit guard>", "exec"), self._constants)
        return self._constants.pop("guard")

    def _constant(self, value: Any) -> str:
        """A user's class or function may hold large things, so it is not kept alive."""
        name = f"k{len(self._constants)}"
        is_weak = isinstance(value, (type, types.FunctionType)) and not _is_resident(value)
        self._constants[name] = weakref.ref(value) if is_weak else value
        return f"({name}() or missing)" if is_weak else name

    def _require(self, condition: str) -> None:
        if len(self._lines) > MAX_CHECKS:
            raise Unguardable("too much")
        self._lines.append(f"if not ({condition}): return")

    def _local(self, expression: str) -> str:
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def _follow(self, expression: str, item: Any) -> None:
        if len(self._pending) > MAX_CHECKS:
            raise Unguardable("too much")
        self._pending.append((expression, item))

    def _follow_entries(self, place: str, entries: Mapping[Any, Any], keys: Iterable[Any]) -> None:
        for key in keys:
            self._follow(f"{place}[{self._constant(key)}]", entries[key])

    def _follow_globals(self, namespace: dict[str, Any], names: list[str]) -> None:
        """nnkit's modules keep their functions, as `formulas` assumes too."""
        if _is_ours(namespace):
            names = [name for name in names if not self._is_settled(namespace[name])]
        self._follow_entries(self._constant(namespace), namespace, names)

    def _is_settled(self, item: Any) -> bool:
        """Whether it is one of nnkit's functions that hold nothing of a user's."""
        while type(item) is types.FunctionType and _is_ours(item.__globals__):
            self._codes.add(item.__code__)
            if not hasattr(item, "__wrapped__"):
                return item.__closure__ is None and "<locals>" not in item.__code__.co_qualname
            item = item.__wrapped__
        return False

    def _check(self, expression: str, item: Any) -> None:
        kind = type(item)
        if id(item) in self._places:
            self._require(f"{expression} is {self._places[id(item)][0]}")
        elif isinstance(item, _VALUES) and kind.__module__.startswith(("builtins", "numpy")):
            value = self._constant(item)
            self._require(f"{expression} is {value} or same({expression}, {value})")
        elif (
            _is_fixed(item) or self._is_settled(item) or isinstance(item, (type, types.ModuleType))
        ):
            self._require(f"{expression} is {self._constant(item)}")
            if isinstance(item, type) and not _is_pure(item):
                self._open_class(item)
            elif isinstance(item, types.ModuleType) and id(item) not in self._opened:
                self._opened.add(id(item))
                self._follow_globals(vars(item), self._used(vars(item)))
                if not is_trusted(item.__name__):
                    self._require_absent(self._constant(vars(item)), vars(item))
        else:
            place = self._local(expression)
            self._require(f"type({place}) is {self._constant(kind)}")
            if kind not in _PARTS and not isinstance(item, tuple):
                self._places[id(item)] = place, item
            self._check_contents(place, item)

    def _check_contents(self, place: str, item: Any) -> None:
        kind = type(item)
        if kind in _PARTS:
            for name in _PARTS[kind]:
                self._follow(f"{place}.{name}", getattr(item, name))
            if kind.__dictoffset__:
                self._check_namespace(f"{place}.__dict__", vars(item), False)
        elif kind is types.FunctionType:
            self._check_function(place, item)
        elif kind is dict:
            self._require(f"len({place}) == {len(item)}")
            entries = self._local(f"*{place}, *{place}.values()")
            self._follow_items(entries, itertools.chain(item, item.values()))
        elif kind is list or kind is tuple:
            self._check_items(place, item)
        else:
            self._check_instance(place, item)

    def _check_items(self, place: str, items: Any) -> None:
        self._require(f"len({place}) == {len(items)}")
        self._follow_items(place, items)

    def _follow_items(self, place: str, items: Iterable[Any]) -> None:
        for position, item in enumerate(items):
            self._follow(f"{place}[{position}]", item)

    def _check_function(self, place: str, function: types.FunctionType) -> None:
        code = function.__code__
        home = function.__globals__.get("__name__", "")
        self._require(f"{place}.__code__ is {self._constant(code)}")
        if is_trusted(home):  # and not fixed, so at best a decorator's wrapper, such as `jit`'s
            if not hasattr(function, "__wrapped__") or home.startswith("numpy"):
                raise Unguardable(code.co_qualname)
            self._require(f"{place} is {self._constant(function)}")
            self._follow(f"{place}.__wrapped__", function.__wrapped__)
        elif code in self._reads.codes:
            self._codes.add(code)
            self._require(f"{place}.__globals__ is {self._constant(function.__globals__)}")
            for name in ("__defaults__", "__kwdefaults__"):
                self._follow(f"{place}.{name}", getattr(function, name))
            for position, cell in enumerate(function.__closure__ or ()):
                if cell == types.CellType():
                    raise Unguardable("a variable that has no value yet")
                self._follow(f"{place}.__closure__[{position}].cell_contents", cell.cell_contents)
        self._check_namespace(f"{place}.__dict__", vars(function), False)

    def _check_instance(self, place: str, item: Any) -> None:
        kind, names = type(item), self._used(dir(type(item)))
        self._open_class(kind)
        if isinstance(item, Tensor):
            self._tensors.append(place)
            names = sorted({*names, *_TENSOR_PARTS})
        elif isinstance(item, tuple):
            self._check_items(place, item)
        elif any(
            is_trusted(base.__module__) for base in kind.__mro__ if base.__module__ not in _ABSTRACT
        ):
            if not isinstance(item, _KEPT):  # trusted code reads it unobserved
                raise Unguardable(kind.__qualname__)
            self._require(f"{place} is {self._constant(item)}")
        for name in names:
            if name in _TENSOR_PARTS and isinstance(item, Tensor):
                self._follow(f"{place}.{name}", getattr(item, name))
            elif type(getattr(kind, name, None)) is types.MemberDescriptorType:
                slot = f"getattr({place}, {self._constant(name)}, missing)"
                self._follow(slot, getattr(item, name, _MISSING))
        if kind.__dictoffset__ or isinstance(item, threading.local):
            self._check_namespace(self._local(f"{place}.__dict__"), vars(item), False)

    def _open_class(self, kind: type) -> None:
        if type(kind) not in (type, abc.ABCMeta):
            raise Unguardable(kind.__qualname__)
        for base in kind.__mro__:
            if id(base) in self._opened or base in (object, tuple, threading.local):
                continue
            self._opened.add(id(base))
            home = base.__module__
            if (home in _ABSTRACT or home.startswith("nnkit.tensor")) and _is_resident(base):
                continue
            if any(
                isinstance(x, _NATIVE) and x is not object.__hash__ for x in vars(base).values()
            ):
                raise Unguardable(base.__qualname__)
            is_ours = home.startswith("nnkit.") and _is_resident(base)
            entries = self._local(f"{self._constant(base)}.__dict__")
            self._check_namespace(entries, vars(base), is_ours)

    def _check_namespace(self, place: str, entries: Mapping[str, Any], is_ours: bool) -> None:
        ran = [name for name, entry in entries.items() if self._has_run(entry)]
        self._follow_entries(place, entries, sorted({*self._used(entries), *ran}))
        if is_ours:  # nothing leaves nnkit's classes, so counting shows what was added
            self._require(f"len({place}) == {len(entries)}")
        else:
            self._require_absent(place, entries)

    def _require_absent(self, place: str, entries: Mapping[str, Any]) -> None:
        absent = frozenset((self._reads.attributes | _SPECIAL).difference(entries))
        self._require(f"{place}.keys().isdisjoint({self._constant(absent)})")

    def _has_run(self, entry: Any) -> bool:
        """Special methods run without being named."""
        function = entry.__func__ if type(entry) in (staticmethod, classmethod) else entry
        return type(function) is types.FunctionType and function.__code__ in self._reads.codes

    def _used(self, names: Iterable[str]) -> list[str]:
        return sorted(self._reads.attributes.intersection(names))


def _is_ours(namespace: dict[str, Any]) -> bool:
    return namespace.get("__name__", "").startswith("nnkit.")


def _is_resident(item: Any) -> bool:
    """Whether a class or function is the one that its module has under its name."""
    module = sys.modules.get(item.__module__)
    return item.__module__ == "builtins" or (module and vars(module).get(item.__name__)) is item


def _is_fixed(item: Any) -> bool:
    """Whether being the same object is all that matters."""
    if type(item) is frozenset:
        return all(type(x) is str or _is_fixed(x) for x in item)
    if type(item) is types.FunctionType:
        home = item.__globals__.get("__name__", "")
        if is_trusted(home) and not home.startswith("numpy") and not hasattr(item, "__wrapped__"):
            return item.__closure__ is None or home.startswith(("nnkit.tensor", "collections"))
    return item is _MISSING or isinstance(item, _SINGLETONS + _FIELDS) or _is_pure(item)
