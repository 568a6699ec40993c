"""Generated functions that Python calls as built-ins, and that read numpy's arrays themselves.

That takes a tenth of the time of finding addresses and strides in Python and calling by ctypes.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from array import array
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from ...tensor.core import INT
from .ir import BYTE, POINTER, Function, Module, Operand, Value

_HEADER = object.__basicsize__  # it ends with the object's type
_FASTCALL = 0x80  # (self, pointer to the arguments, their number)
CONTIGUOUS, OWNS_DATA, WRITEABLE = 0x1, 0x4, 0x400  # an array's flags
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")


class _Field(IntEnum):
    """The words of an array object, counted from the end of its header, as in numpy's C API."""

    TYPE = -1
    DATA = 0
    RANK = 1
    SHAPE = 2
    STRIDES = 3
    DTYPE = 5
    FLAGS = 6


class _Method(ctypes.Structure):
    """`PyMethodDef`"""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def immortal(thing: Any) -> Any:
    """For what native code may still use while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def built_in(name: str, address: int, owner: object = None) -> Callable[..., Any]:
    """The generated `function(owner, arguments, count)` as a Python function."""
    method = immortal(_Method(name.encode(), address, _FASTCALL, None))
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return kind(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(method), owner, None)


def call_c(code: Function, function: Any, args: Sequence[Operand], result: Any = None) -> Value:
    """Call a function that ctypes has found. `result` is the dtype of what it returns, if any."""
    address = code.address_of(ctypes.cast(function, ctypes.c_void_p).value or 0)
    return code.call(address, args, None if result is None else code.value(0, result))


def _read(owner: Value, field: _Field, dtype: np.dtype) -> Value:
    return owner.at(_HEADER + field * INT.itemsize, BYTE).load(dtype)


def elements(owner: Value, dtype: np.dtype = POINTER) -> Value:
    """The address of an array's elements."""
    return _read(owner, _Field.DATA, dtype)


def data_of(arrays: Value, number: Operand, dtype: np.dtype = POINTER) -> Value:
    """The same for one of a list of arrays, such as a built-in's arguments."""
    return elements(arrays.at(number, INT).load(POINTER), dtype)


def is_array(owner: Value) -> Value:
    """Whether an object is a plain numpy array. Only then may the other functions here read it."""
    return _read(owner, _Field.TYPE, INT).compare("eq", id(np.ndarray))


def _rank(owner: Value) -> Value:
    return _read(owner, _Field.RANK, np.dtype(ctypes.c_int)).astype(INT)


def _length(owner: Value, axis: Value) -> Value:
    return _read(owner, _Field.SHAPE, POINTER).at(axis, INT).load(INT)


def size(owner: Value) -> Value:
    """An array's number of elements."""
    with owner.code.loop(0, _rank(owner), 1, [owner.code.value(1)]) as axis:
        axis.carried = [axis.carried[0] * _length(owner, axis.counter)]
    return axis.carried[0]


def is_like(owner: Value, other: Value, dtype: np.dtype, flags: int) -> Value:
    """Whether an array has the shape of the `other`, a dtype equal to this one, and these flags."""
    # After its header and its scalar type, a dtype has a kind, a character and a byte order.
    letters = _read(owner, _Field.DTYPE, POINTER).at(_HEADER + INT.itemsize, BYTE)
    char, order = (letters.at(at, BYTE).load(BYTE).astype(INT) for at in (1, 2))
    own_flags = _read(owner, _Field.FLAGS, np.dtype(ctypes.c_int)).astype(INT)
    same = char.compare("eq", ord(dtype.char)) & order.compare("ne", _SWAPPED)
    same = same & (own_flags & flags).compare("eq", flags)
    same = same & _rank(owner).compare("eq", _rank(other))
    with owner.code.loop(0, same.choose(_rank(owner), 0), 1, [same]) as axis:
        equal = _length(owner, axis.counter).compare("eq", _length(other, axis.counter))
        axis.carried = [axis.carried[0] & equal]
    return axis.carried[0]


def described(forms: Iterable[tuple[tuple[int, ...], tuple[int, ...], np.dtype]]) -> np.ndarray:
    """Shapes, strides and dtypes as `fits` takes them."""
    words = array("q", [0])
    for shape, strides, dtype in forms:
        words[0] += 1
        words.extend((id(_usual(dtype)), len(shape), *shape, *strides))
    return np.array(words, INT)


@functools.cache
def _usual(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.name)


def write_fits(module: Module) -> None:
    """`fits(described(forms), *arrays)`. It knows a dtype only as numpy's usual object for it."""
    code = module.function("fits", POINTER, POINTER, INT)
    _, arguments, count = code.args
    words = data_of(arguments, 0)
    counted = words.load(INT).compare("eq", count - 1)
    with code.loop(1, count, 1, [words.at(1, INT), counted]) as each:
        state, owner = each.carried[:], arguments.at(each.counter, INT).load(POINTER)
        state[1] = state[1] & is_array(owner)
        with code.when(state[1], state):
            state[:] = _compared(owner, state[0])
        each.carried = state
    same = each.carried[1].astype(np.dtype(ctypes.c_long))
    code.result = call_c(code, ctypes.pythonapi.PyBool_FromLong, [same], POINTER)


def _compared(owner: Value, words: Value) -> tuple[Value, Value]:
    """The words after those that describe one array, and whether `owner` is such an array."""
    code, rank = owner.code, words.at(1, INT).load(INT)
    same_dtype = _read(owner, _Field.DTYPE, INT).compare("eq", words.load(INT))
    same = same_dtype & _rank(owner).compare("eq", rank)
    with code.loop(0, same.choose(rank, 0), 1, [same]) as axis:
        for field, first in ((_Field.SHAPE, 2), (_Field.STRIDES, rank + 2)):
            found = _read(owner, field, POINTER).at(axis.counter, INT).load(INT)
            expected = words.at(axis.counter + first, INT).load(INT)
            axis.carried = [axis.carried[0] & found.compare("eq", expected)]
    return words.at(2 * rank + 2, INT), axis.carried[0]
