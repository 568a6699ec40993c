"""The op record, and the table of all ops.

Shape rules also run on symbolic sizes, from which the compiler learns what can vary at run time.
So a rule compares sizes with `==`, and calls `int` on those whose value it really needs.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[Any, ...]  # ints or, inside the compiler, symbolic sizes
Rule: TypeAlias = Callable[..., Any]


class Kind(Enum):
    """How an op's output relates to its inputs, which is all that a scheduler needs to know."""

    POINTWISE = auto()
    VIEW = auto()  # the input's elements under other indices
    REDUCTION = auto()
    STRUCTURAL = auto()  # scheduled one by one: products, joins, gathers, scatters
    EAGER_ONLY = auto()
    LEAF = auto()  # a traced graph's inputs and constants


class Spec(NamedTuple):
    """Stands in for an array whose values are not needed."""

    shape: Shape
    dtype: np.dtype


@dataclass(eq=False, slots=True)
class Op:
    """Everything that nnkit knows about one primitive."""

    name: str
    kind: Kind
    compute: Rule
    """`(xp, *arrays, **params) -> array`, where `xp` is numpy or CuPy. A code generator passes its
    own numpy-like `xp` to a pointwise op, so the one formula is also the op's spelling."""
    shape: Rule
    """`(*shapes, **params) -> shape`; raises ValueError for inputs that do not fit."""
    gradient: Rule | None
    """`(wanted, g, out, *inputs, **params) -> one gradient an input`, written in other ops. The
    caller undoes broadcasting. None declares that no gradient flows through the op."""
    reads: str = "inputs"
    """Whose values the gradient needs: "inputs", "output", "both" or "nothing"."""
    dtype: Rule | None = None
    """`(*dtypes, **params) -> dtype`; by default the first input's."""
    accepts: str = "fiub"
    """The dtype kinds that a pointwise op works in."""
    dear: bool = False
    """Whether a compiled backward pass should store the result sooner than compute it again."""
    combine: Op | None = None
    """The pointwise op that a reduction folds with."""
    ufunc: Rule | None = None
    """numpy's own function, if `compute` does no more than call it."""
    has_plain_rule: bool = False
    """Whether `gradient` gives tensors, from ops that only shapes, dtypes and params choose."""

    def __post_init__(self) -> None:
        if self.kind is not Kind.LEAF:
            OPS[self.name] = self

    def __repr__(self) -> str:
        return self.name


OPS: dict[str, Op] = {}


def each(*rules: Rule | None) -> Rule:
    """A gradient made of one rule `(g, out, *inputs, **params)` an input."""
    given = [(position, rule) for position, rule in enumerate(rules) if rule is not None]

    def gradient(wanted: Sequence[bool], *args: Any, **params: Any) -> list[Any]:
        found: list[Any] = [None] * len(wanted)
        for position, rule in given:
            if wanted[position]:
                found[position] = rule(*args, **params)
        return found

    return gradient


def same_shape(shape: Shape, **params: Any) -> Shape:
    return shape


def is_one(size: Any) -> bool:
    """True for a literal 1, as opposed to a run-time size that happens to be 1."""
    return type(size) is int and size == 1


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if is_one(result[axis]):
                result[axis] = size
            elif is_one(size) or size == result[axis] or size == 1:
                continue
            elif result[axis] == 1:
                result[axis] = size
            else:
                raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(result)


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return operator.index(axis) % rank


def checked_axes(axis: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Sorted non-negative axes; None means all."""
    if axis is None:
        return tuple(range(rank))
    if type(axis) is int and -rank <= axis < rank:
        return (axis % rank,)
    if type(axis) is not tuple and not isinstance(axis, Sequence):
        return (checked_axis(axis, rank),)
    axes = tuple(sorted({checked_axis(one, rank) for one in axis}))
    if len(axes) != len(axis):
        raise ValueError(f"axis {tuple(axis)} names an axis twice")
    return axes


def replaced(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])
