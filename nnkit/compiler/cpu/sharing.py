"""Threads for the large nests of a function whose rows are not independent.

They share out one loop, so each element is computed as it would be on one thread.
"""

from __future__ import annotations

from collections import defaultdict

from ...tensor.core import INT
from ..graph import Dim
from ..program import Axis, Buffer, Index, Nest, Program, Task
from . import runtime
from .ir import POINTER, Function, Operand, Value, intrinsic
from .table import Call, Frame, Slot

SHARE = 1 << 15  # elements that repay handing them to another thread
_RUN = 64  # turns of an inner loop that stay together: whole vectors, and whole cache lines


def shared_loop(program: Program, task: Task) -> int | None:
    """The first loop whose turns never write to the same element, if threads may share one."""
    if program.rows is not None or program.timed or type(task) is not Nest:
        return None
    for loop, extent in enumerate(task.extents):
        fixed_inner = loop == len(task.extents) - 1 and not isinstance(extent, Dim)
        if loop not in task.ordered and not fixed_inner and _writes_apart(task, Axis(loop)):
            return loop
    return None


def _writes_apart(nest: Nest, axis: Axis) -> bool:
    summed: dict[Buffer, set[tuple[int, Index]]] = defaultdict(set)
    for store in nest.stores:
        places = [pair for pair in enumerate(store.indices) if pair[1].terms == ((axis, 1),)]
        if not places:
            return False
        if store.combine:
            summed[store.buffer].add(places[0])
    return all(len(places) == 1 for places in summed.values())


def own_span(
    frame: Frame, nest: Nest, loop: int, share: Value, shares: Value
) -> tuple[Value, Value]:
    """Where one share of the loop starts and stops."""
    size = frame.code.value(frame.size(nest.extents[loop]))
    unit = _RUN if loop == len(nest.extents) - 1 else 1
    count = (size + (unit - 1)) // unit
    start, stop = (count * edge // shares * unit for edge in (share, share + 1))
    return start, intrinsic("smin", stop, size)


def call_shared(frame: Frame, nest: Nest, task: Function, args: list[Operand]) -> None:
    """Generate calls of `task(*args, share, shares)`, on as many threads as its size repays."""
    code, module = frame.code, frame.code.module
    worth = code.value(frame.count(nest.extents)) // SHARE
    shares = intrinsic("smax", intrinsic("smin", frame.read(Slot.PRODUCT_THREADS), worth), 1)
    fields = [code.address_of(task.name), *map(code.value, args), shares]
    record = code.stack_space(len(fields), INT)
    for at, field in enumerate(fields):
        record.at(at, INT).store(field)

    caller = module.function(f"share{len(module.functions)}", POINTER, INT)
    given, share = caller.args
    function, *rest, count = (given.at(at, INT).load(x.dtype) for at, x in enumerate(fields))
    caller.call(function, [*rest, share, count])
    board = frame.call_field(Call.BOARD).load(POINTER)
    runtime.share_out(board, module.without_duplicate(caller), record, shares)
