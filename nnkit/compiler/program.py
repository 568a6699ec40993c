"""The scheduled form that code generators read. It says what to do in which order, for no device.

A worker takes a block of rows through all steps, a chunk of steps at a time:

    `start`       set the carries
    for each chunk:
        `before`  each task for all the chunk's steps at once
        `loop`    for each step, every task
        `after`   each task for all the chunk's steps at once
    `finish`      hand the carries out

A task may read anything that earlier tasks wrote for the same block. Blocks never communicate.

With a `ranking`, a block's rows are ranks, dealt out evenly. At each step only its first ranks run
the tasks, and the others run `idle`. Scratch is indexed by rank, and all else by the rank's row.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..tensor.core import INT
from ..tensor.op import Op, Shape
from ..tensor.windows import Slide
from .graph import Dim, Node


class Role(Enum):
    ARGUMENT = auto()  # read only
    CARRY = auto()  # private to a block; loads see this step's value, stores set the next one's
    RESULT = auto()  # each element belongs to one block and step
    SUM = auto()  # without a row axis, each worker has one that starts at zero, and they are added
    SCRATCH = auto()  # private to a block


@dataclass(eq=False)
class Buffer:
    """Row-major memory. Only the time axis, and an axis 0 of open size, may have other strides.

    A generator may also accept any strides for a matrix that only its products read.
    """

    role: Role
    shape: Shape
    dtype: np.dtype
    timed: bool
    """Whether it has a slot for each step: of the sequence or, if scratch, of the chunk."""
    base: Buffer | None = None
    """The buffer whose memory this one reads under another shape, with the same axis 0."""


class Axis(NamedTuple):
    """The counter of one loop of a nest."""

    number: int


class Index(NamedTuple):
    """offset + Σ factor × term, where a term is an `Axis`, a `Dim` or an integer `Expr`."""

    terms: tuple[tuple[Any, int], ...] = ()
    offset: int = 0

    @staticmethod
    def of(term: Any) -> Index:
        return Index((), term) if isinstance(term, int) else Index(((term, 1),))

    def plus(self, other: Index) -> Index:
        return Index(self.terms + other.terms, self.offset + other.offset)

    def times(self, factor: int) -> Index:
        return Index(tuple((term, f * factor) for term, f in self.terms), self.offset * factor)


Indices: TypeAlias = tuple[Index, ...]


def axes_of(*parts: Any) -> frozenset[int]:
    """The loops that indices, their terms or expressions vary with."""
    found: set[int] = set()
    for part in parts:
        if isinstance(part, Index):
            found |= axes_of(*[term for term, _ in part.terms])
        elif isinstance(part, Axis):
            found.add(part.number)
        elif isinstance(part, Expr):
            found |= part.axes
    return frozenset(found)


class Expr:
    """One element's value inside a nest."""

    dtype: np.dtype
    axes: frozenset[int]


class Literal(Expr):
    def __init__(self, value: Any, dtype: np.dtype) -> None:
        self.value, self.dtype, self.axes = value, dtype, frozenset()


class Position(Expr):
    """An index as a number."""

    def __init__(self, index: Index) -> None:
        self.index, self.dtype, self.axes = index, INT, axes_of(index)


class Load(Expr):
    def __init__(self, buffer: Buffer, indices: Indices) -> None:
        self.buffer, self.indices = buffer, indices
        self.dtype, self.axes = buffer.dtype, axes_of(*indices)


class Apply(Expr):
    """A pointwise op."""

    def __init__(self, op: Op, args: list[Expr], dtype: np.dtype, params: dict[str, Any]) -> None:
        self.op, self.args, self.params = op, args, params
        self.dtype, self.axes = dtype, axes_of(*args)


class InRange(Expr):
    """An index that came from data. If it is out of range, the run reports so, and 0 is used."""

    def __init__(self, index: Expr, size: int | Dim, wrap_negative: bool) -> None:
        self.index, self.size, self.wrap_negative = index, size, wrap_negative
        self.dtype, self.axes = INT, index.axes


class Store(NamedTuple):
    buffer: Buffer
    indices: Indices
    value: Expr
    combine: Op | None = None
    """Fold the value into what is there, with this pointwise op."""
    fresh: bool = False
    """The fold runs over the last loop alone, and starts from nothing."""


@dataclass(eq=False)
class Nest:
    """Loops, one in another, around straight-line code. A loop over rows covers the block's."""

    extents: Shape
    values: list[Expr] = field(default_factory=list)
    """Every expression, each after those that it uses."""
    stores: list[Store] = field(default_factory=list)
    ordered: frozenset[int] = frozenset()
    """Loops whose turns may touch the same element, and so must run one after another."""


class BatchedProduct(Nest):
    """A matrix product for each turn of the outer loops, which a generator may run as any nest.

    The last three loops are over rows, columns and depth. The values are a load of each matrix and
    their product, and the one store sums that.
    """


@dataclass(eq=False)
class WindowedProduct(Nest):
    """A sum of products in which one operand, or the result, is a signal's sliding windows.

    The values are a load of each operand and their product, and the one store sums that. The last
    loop has a fixed extent, and runs along the store's last axis. Only the CPU is given these.
    """

    positions: Shape = ()
    """The batch and the windows' counts."""


@dataclass(eq=False)
class Margins(Nest):
    """Sets a signal to zero. A generator may leave out a box that the next nest overwrites."""

    covered: tuple[tuple[Slide, int | Dim], ...] = ()
    """For each axis between the first and the last: windows without gaps, and their count."""


class Matrix(NamedTuple):
    """A buffer's elements, indexed by `Axis(0)` for the row and `Axis(1)` for the column."""

    buffer: Buffer
    indices: Indices
    shape: Shape


def is_weight(matrix: Matrix) -> bool:
    """Such a matrix is the same for all steps and workers, so it is laid out once a call."""
    return matrix.buffer.role is Role.ARGUMENT and not matrix.buffer.timed


@dataclass(eq=False)
class Product:
    """out = a @ b. All axes of `a` and `out` but the last count as rows."""

    a: Buffer
    b: Matrix
    out: Buffer


@dataclass(eq=False)
class OuterSum:
    """out (+)= aᵀ @ b. All axes of `a` and `b` but the last count as rows."""

    a: Buffer
    b: Buffer
    out: Matrix
    accumulate: bool


Task: TypeAlias = Nest | Product | OuterSum


@dataclass(eq=False)
class Program:
    rows: Dim | None
    """The size of the axis that blocks split. If None, there is one block."""
    timed: bool
    arguments: dict[Node, Buffer]
    outputs: list[Buffer]
    """One for each of the loop's outputs."""
    scratch: list[Buffer]
    """The buffers that are private to a block, carries included."""
    start: list[Task]
    before: list[Task]
    loop: list[Task]
    after: list[Task]
    finish: list[Task]
    ranking: tuple[Buffer, Buffer] | None
    """The row of each rank, and for each step how many ranks run."""
    idle: list[Task]

    @property
    def tasks(self) -> list[Task]:
        """Those that run for every step."""
        return self.before + self.loop + self.after


def identity_of(combine: Op, dtype: np.dtype) -> Any:
    """The value that a fold by add, maximum or minimum starts from."""
    if combine.name == "add":
        return 0
    if dtype.kind == "f":
        low, high = -np.inf, np.inf
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if combine.name == "maximum" else high
