"""Starting compiled code on several threads, within microseconds.

Waking a Python thread takes longer than a small kernel does. So helper threads wait inside native
code, polling a board for shares of work, and go back to sleep in Python when none comes for a
while. The caller does the shares that no helper takes, so results never depend on the helpers.

`Call.TABLES` points to a header (`Header`), and after it two numbers for each slot of each worker's
table: a value, and the number of the call's array whose data address is added to it, or -1.
"""

from __future__ import annotations

import ctypes
import functools
import os
import queue
import sys
import threading
from array import array
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from ...tensor.core import BOOL, INT
from . import interpreter, machine
from .interpreter import call_c, data_of, immortal
from .ir import POINTER, Function, Module, Operand, Value, select
from .memory import LINE
from .table import Call, Slot

ARENAS = 2  # the first arrays of a call, whose addresses are rounded up to a cache line
_POLLS = 2500  # about a millisecond


class Header(IntEnum):
    PACK = 0  # the functions, each followed by how many workers run it
    PACKERS = 1
    RUN = 2
    WORKERS = 3
    SLOTS = 4
    END = 5


class _Board(IntEnum):
    TAKEN = 0  # by a caller; another caller meanwhile works alone
    FUNCTION = 1
    ARGUMENT = 2
    UNCLAIMED = 3  # the shares 1 to this number are still to be had
    UNFINISHED = 4
    POLLING = 5  # how many helpers are awake
    END = 6


_POLLING = int(_Board.POLLING)  # looking up an enum member is slow


def _field(record: Value, field: int) -> Value:
    return record.at(int(field), INT)


def _atomic_load(place: Value) -> Value:
    return place.code.emit(f"load atomic i64, {place} seq_cst, align 8", INT)


def _atomic(operation: str, place: Value, amount: Operand) -> Value:
    return place.code.emit(
        f"atomicrmw {operation} {place}, {place.code.value(amount)} seq_cst", INT
    )


def _swapped(place: Value, old: Operand, new: Operand) -> Value:
    code = place.code
    pair = code.fresh("%p")
    code.line(f"{pair} = cmpxchg {place}, {code.value(old)}, {code.value(new)} seq_cst seq_cst")
    return code.emit(f"extractvalue {{i64, i1}} {pair}, 1", BOOL)


def _yield_processor(code: Function) -> None:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    call_c(code, function, [])


def _write_perform(module: Module) -> None:
    """Fill in one worker's table, and run a function on it."""
    code = module.function("perform", POINTER, POINTER, INT)
    call, function, worker = code.args
    header = _field(call, Call.TABLES).load(POINTER)
    slots = _field(header, Header.SLOTS).load(INT)
    table = code.emit(f"alloca i64, {slots}", POINTER)
    entries = header.at(2 * slots * worker + int(Header.END), INT)
    with code.loop(0, slots) as slot:
        value, source = (entries.at(2 * slot.counter + half, INT).load(INT) for half in (0, 1))
        entry = [value]
        with code.when(source >= 0, entry):
            data = data_of(_field(call, Call.ARRAYS).load(POINTER), source, INT)
            entry[0] = value + select(source < ARENAS, (data + (LINE - 1)) & -LINE, data)
        table.at(slot.counter, INT).store(entry[0])
    _field(table, Slot.CALL).store(call)
    code.call(function, [table])


def _take_a_share(code: Function, board: Value) -> Value:
    """Do one share if any is on offer, and say whether there was one."""
    share = _atomic_load(_field(board, _Board.UNCLAIMED))
    offered = share > 0
    with code.when(offered), code.when(_swapped(_field(board, _Board.UNCLAIMED), share, share - 1)):
        argument = _field(board, _Board.ARGUMENT).load(POINTER)
        code.call(_field(board, _Board.FUNCTION).load(POINTER), [argument, share])
        _atomic("sub", _field(board, _Board.UNFINISHED), 1)
    return offered


def _write_serve(module: Module) -> None:
    code = module.glue("serve", POINTER)
    (board,), patience = code.args, code.stack_space(1, INT)
    patience.store(code.value(_POLLS))
    _atomic("add", _field(board, _Board.POLLING), 1)
    with code.repeat() as again:
        found = _take_a_share(code, board)
        with code.when(~found):
            _yield_processor(code)
        busy = found | (_atomic_load(_field(board, _Board.UNFINISHED)) > 0)
        left = select(busy, _POLLS, patience.load(INT) - 1)
        patience.store(left)
        again.append(left > 0)
    _atomic("sub", _field(board, _Board.POLLING), 1)


def _write_share_out(module: Module) -> None:
    """Call `function(argument, worker)` for each worker, and return when all are done."""
    code = module.glue("share_out", POINTER, POINTER, POINTER, INT)
    board, function, argument, workers = code.args
    helped = [code.value(False, BOOL)]
    with code.when(workers > 1, helped):
        helped[0] = _swapped(_field(board, _Board.TAKEN), 0, 1)
    with code.when(~helped[0]), code.loop(0, workers) as worker:
        code.call(function, [argument, worker.counter])
    with code.when(helped[0]):
        _field(board, _Board.ARGUMENT).store(argument)
        _field(board, _Board.FUNCTION).store(function)
        for field in (_Board.UNFINISHED, _Board.UNCLAIMED):
            _atomic("xchg", _field(board, field), workers - 1)
        code.call(function, [argument, 0])
        with code.repeat() as again:
            _take_a_share(code, board)
            again.append(_atomic_load(_field(board, _Board.UNFINISHED)) > 0)
            with code.when(again[0]):
                _yield_processor(code)
        _atomic("xchg", _field(board, _Board.TAKEN), 0)


def share_out(board: Value, function: Function, argument: Value, workers: Value) -> None:
    """Generate a call of the routine above, for a function of the caller's module."""
    code = board.code
    routine = code.address_of(library().addresses["share_out"])
    code.call(routine, [board, code.address_of(function.name), argument, workers])


def _write_launch(module: Module) -> None:
    """See `Crew.launch`. Its owner is the board."""
    code, python = module.glue("launch", POINTER, POINTER, INT), ctypes.pythonapi
    owner, arguments, _ = code.args
    board, header, span = interpreter.elements(owner), data_of(arguments, 0), data_of(arguments, 1)
    call = code.stack_space(Call.END, INT)
    _field(call, Call.TABLES).store(header)
    _field(call, Call.FIRST_TURN).store(span.load(INT, 4))
    _field(call, Call.FAILED).store(code.value(0))
    _field(call, Call.BOARD).store(board)
    _field(call, Call.ARRAYS).store(arguments.at(2, INT))
    progress = _field(call, Call.FIRST_TURN).load(INT) + _field(call, Call.FIRST_STEP).load(INT)
    packers = select(progress > 0, 0, _field(header, Header.PACKERS).load(INT))
    workers = _field(header, Header.WORKERS).load(INT)
    thread = call_c(code, python.PyEval_SaveThread, [], POINTER)
    for field, count in ((Header.PACK, packers), (Header.RUN, workers)):
        share = module.glue(f"{field.name.lower()}_share", POINTER, INT)
        tables = _field(share.args[0], Call.TABLES).load(POINTER)
        share.call("perform", [share.args[0], _field(tables, field).load(POINTER), share.args[1]])
        code.call("share_out", [board, code.address_of(share.name), call, count])
    call_c(code, python.PyEval_RestoreThread, [thread])
    report = _field(call, Call.BAD_INDEX), _field(call, Call.FAILED).load(INT) * (2 * INT.itemsize)
    code.result = call_c(code, python.PyBytes_FromStringAndSize, report, POINTER)


@functools.cache
def library() -> machine.NativeCode:
    module = Module()
    for write in (_write_perform, _write_serve, _write_share_out, _write_launch):
        write(module)
    interpreter.write_fits(module)
    return immortal(machine.NativeCode(module, machine.host()))


class Crew:
    """The board, and the helper threads of this process.

    Attributes
    ----------
    launch : the built-in `launch(tables, span, *arrays)` runs a `Call` to its end, without the
        GIL. It gives no bytes, or those of an index that was out of range and of its axis's size.
    fits : see `interpreter.write_fits`
    """

    def __init__(self) -> None:
        addresses, word = library().addresses, ctypes.c_size_t
        self._board = immortal(array("q", [0] * _Board.END))
        self._address = self._board.buffer_info()[0]
        self._serve = ctypes.CFUNCTYPE(None, word)(addresses["serve"])
        share_out = ctypes.CFUNCTYPE(None, word, word, word, word)
        self._share_out = share_out(addresses["share_out"])
        self._alarms: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._helpers: list[threading.Thread] = []
        self.launch = interpreter.built_in("launch", addresses["launch"], np.asarray(self._board))
        self.fits = interpreter.built_in("fits", addresses["fits"])

    def shared(self, function: int, job: array, workers: int, *needed: Any) -> Callable[[], None]:
        """A call, free of Python code, of `function(job, worker)` for each worker.

        It keeps alive what is `needed`.
        """
        if workers > 1:
            self.wake(workers - 1)
        address = job.buffer_info()[0]
        action = functools.partial(self._share_out, self._address, function, address, workers)
        action.needed = job, needed  # type: ignore[attr-defined]
        return action

    def wake(self, wanted: int) -> None:
        """Have that many helpers poll."""
        if self._board[_POLLING] >= wanted:
            return
        while len(self._helpers) < wanted:
            helper = threading.Thread(target=self._help, name="nnkit", daemon=True)
            helper.start()
            self._helpers.append(helper)
        for _ in range(wanted - self._board[_POLLING] - self._alarms.qsize()):
            self._alarms.put(None)

    def _help(self) -> None:
        while True:
            self._alarms.get()
            self._serve(self._address)


crew = functools.cache(Crew)
if hasattr(os, "register_at_fork"):  # a child has no helpers, and its board may be in mid-call
    os.register_at_fork(after_in_child=crew.cache_clear)
