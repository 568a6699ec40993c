"""Large matrix products, look-ups and scatters outside any trace also use the generated code.

numpy's BLAS would do the products as fast, but its threads then spin for many milliseconds, and
take a core from the compiled loop that follows. numpy's `add.at` is slow on an embedding's rows.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from ..tensor import indexing, products, shapes
from ..tensor.core import INT
from ..tensor.dispatch import apply
from ..tensor.modes import modes
from .graph import Graph, Loop, Node, dim
from .plans import compiled

if TYPE_CHECKING:
    from .cpu.executable import Executable

_LEAST_WORK = 1 << 19  # multiply-adds; OpenBLAS does less than this on the calling thread
_LEAST_TERMS = 1 << 17  # numpy adds fewer in the time that binding a new size takes
_LEAST_SIDE = 8  # packing a matrix does not pay for a few rows


@functools.cache
def _code(dtype: np.dtype, flip_a: bool) -> tuple[Executable, Node, Node]:
    """Code for a @ b, with sizes (rows, depth, columns), given the transpose of a flipped `a`."""
    graph, (rows, depth, columns) = Graph(), map(dim, range(3))
    a = graph.input("a", (depth, rows) if flip_a else (rows, depth), dtype)
    b = graph.input("b", (depth, columns), dtype)
    op = products.OUTER_SUM if flip_a else products.MATMUL
    out = (apply(op, graph.tensor(a), graph.tensor(b)).data,)
    loop = Loop((), (), (a, b), (), () if flip_a else out, out if flip_a else (), timed=False)
    return compiled(graph, loop, depth if flip_a else rows), a, b


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.size * b.shape[-1] < _LEAST_WORK:
        return a @ b
    if b.ndim > 2:
        return _stacked_product(a, b)
    sizes = (*a.shape, b.shape[1])
    worth_it = min(sizes) >= _LEAST_SIDE
    if not (worth_it and modes.compiling and a.shape[1] == len(b) and a.dtype.char in "fd"):
        return a @ b
    flip_a = a.strides[0] == a.itemsize != b.strides[0]
    code, left, right = _code(a.dtype, flip_a)
    return code.run({left: a.T if flip_a else a, right: b}, sizes, 1)[0][0]


@functools.cache
def _stacked_code(dtype: np.dtype, *orders: tuple[int, ...]) -> tuple[Executable, Node, Node]:
    """Code for a @ b, with sizes (*stack, rows, depth, columns), given their axes in `orders`."""
    graph, (*stack, rows, depth, columns) = Graph(), map(dim, range(len(orders[0]) + 1))
    inputs, factors = [], []
    for name, order, matrix in zip("ab", orders, [(rows, depth), (depth, columns)], strict=True):
        shape = (*stack, *matrix)
        inputs.append(graph.input(name, tuple(shape[axis] for axis in order), dtype))
        factors.append(shapes.transpose(graph.tensor(inputs[-1]), np.argsort(order).tolist()))
    out = apply(products.BATCHED_MATMUL, *factors).data
    loop = Loop((), (), tuple(inputs), (), (out,), (), timed=False)
    return compiled(graph, loop, stack[0]), inputs[0], inputs[1]


def _stacked_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    sides = (*a.shape[-2:], b.shape[-1])
    worth_it = min(sides) >= _LEAST_SIDE
    fits = a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2]
    if not (worth_it and fits and modes.compiling and a.dtype.char in "fd"):
        return a @ b
    first, second = _memory_order(a), _memory_order(b)
    code, left, right = _stacked_code(a.dtype, first, second)
    given = {left: a.transpose(first), right: b.transpose(second)}
    return code.run(given, (*a.shape, b.shape[-1]), 1)[0][0]


def _memory_order(x: np.ndarray) -> tuple[int, ...]:
    """The order of axes in which a transposed view needs no copy. Threads split the first."""
    return 0, *sorted(range(1, x.ndim), key=lambda axis: -x.strides[axis])


@functools.cache
def _scatter_code(dtype: np.dtype) -> tuple[Executable, Node, Node]:
    graph, (count, width, length) = Graph(), map(dim, range(3))
    values, rows = graph.input("values", (count, width), dtype), graph.input("rows", (count,), INT)
    operands = map(graph.tensor, (values, rows))
    total = apply(indexing.SCATTER_ADD, *operands, shape=(length, width), wrap_negative=False).data
    loop = Loop((), (), (values, rows), (), (), (total,), timed=False)
    return compiled(graph, loop, None), values, rows


def _scattered(values: np.ndarray, rows: np.ndarray, length: int) -> np.ndarray | None:
    worth_it = values.size >= _LEAST_TERMS and values.shape[1] >= _LEAST_SIDE
    if not (worth_it and modes.compiling and values.dtype.char in "fd"):
        return None
    code, *inputs = _scatter_code(values.dtype)
    given = dict(zip(inputs, (values, rows.astype(INT, copy=False)), strict=True))
    return code.run(given, (*values.shape, length), 1)[0][0]


@functools.cache
def _gather_code(dtype: np.dtype) -> tuple[Executable, Node, Node]:
    graph, (count, length, width) = Graph(), map(dim, range(3))
    table, rows = graph.input("table", (length, width), dtype), graph.input("rows", (count,), INT)
    taken = apply(indexing.GATHER, *map(graph.tensor, (table, rows)), wrap_negative=False).data
    loop = Loop((), (), (table, rows), (), (taken,), (), timed=False)
    return compiled(graph, loop, count), table, rows


def _gathered(table: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    width = table.shape[1] if table.ndim == 2 else 0
    worth_it = rows.size * width >= _LEAST_TERMS and width >= _LEAST_SIDE
    if not (worth_it and modes.compiling and table.dtype.char in "fd"):
        return None
    code, *inputs = _gather_code(table.dtype)
    given = dict(zip(inputs, (table, rows.ravel().astype(INT, copy=False)), strict=True))
    return code.run(given, (rows.size, *table.shape), 1)[0][0].reshape(*rows.shape, width)


def install() -> None:
    indexing.host_gather = _gathered
    products.host_product = _product
    indexing.host_scatter = _scattered
