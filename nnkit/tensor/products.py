"""Matrix products and einsum."""

from __future__ import annotations

import math
import operator
import string
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import indexing, pointwise, reductions, shapes
from .core import Tensor, TensorLike, as_tensor
from .devices import Array
from .dispatch import apply, beside, composite, on_one_device
from .op import Kind, Op, Shape, broadcast_shapes, checked_axis, each


def _as_matrix(x: Array) -> Array:
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


host_product: Callable[[Array, Array], Array] = operator.matmul
"""Multiplies two numpy matrices, or stacks of them. The compiler puts its own in its place."""


def _product(xp: Any, a: Array, b: Array) -> Array:
    return host_product(a, b) if xp is np else a @ b


def _matmul(xp: Any, a: Array, b: Array) -> Array:
    if a.ndim == 2:
        return _product(xp, a, b)
    return _product(xp, _as_matrix(a), b).reshape(*a.shape[:-1], b.shape[1])


def _product_shape(a: Shape, b: Shape) -> Shape:
    if a[-1] != b[-2]:
        raise ValueError(f"shapes {a} and {b} do not fit: {a[-1]} columns against {b[-2]} rows")
    return (*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])


def _outer_sum_shape(a: Shape, b: Shape) -> Shape:
    if a[:-1] != b[:-1]:
        raise ValueError(f"shapes {a} and {b} differ before their last axes")
    return a[-1], b[-1]


MATMUL: Op = Op(  # (..., k) by one (k, n) matrix
    "matmul",
    Kind.STRUCTURAL,
    _matmul,
    _product_shape,
    each(
        lambda g, y, a, b: apply(MATMUL, g, shapes.matrix_transpose(b)),
        lambda g, y, a, b: apply(OUTER_SUM, a, g),
    ),
    dear=True,
    has_plain_rule=True,
)
OUTER_SUM: Op = Op(  # (..., k) and (..., n) to (k, n): the gradient of a weight matrix
    "outer_sum",
    Kind.STRUCTURAL,
    lambda xp, a, b: _product(xp, _as_matrix(a).T, _as_matrix(b)),
    _outer_sum_shape,
    each(
        lambda g, y, a, b: apply(MATMUL, b, shapes.matrix_transpose(g)),
        lambda g, y, a, b: apply(MATMUL, a, g),
    ),
    dear=True,
)
BATCHED_MATMUL = Op(
    "batched_matmul",
    Kind.STRUCTURAL,
    _product,
    _product_shape,
    each(
        lambda g, y, a, b: g @ shapes.matrix_transpose(b),
        lambda g, y, a, b: shapes.matrix_transpose(a) @ g,
    ),
    has_plain_rule=True,
    dear=True,
)


def matmul(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The matrix product (..., m, k) by (..., k, n) to (..., m, n). Vectors work as in numpy."""
    if not (isinstance(x1, Tensor) and isinstance(x2, Tensor) and x1.data.dtype is x2.data.dtype):
        x1, x2 = pointwise.promoted((x1, x2))
    left, right = len(x1.data.shape), len(x2.data.shape)
    if left >= 2 and right >= 2:
        return apply(MATMUL if right == 2 else BATCHED_MATMUL, x1, x2)
    if left == 0 or right == 0:
        raise ValueError(f"matmul: expected vectors or matrices, got {x1.shape} and {x2.shape}")
    if right == 1:
        return shapes.squeeze(matmul(x1, shapes.expand_dims(beside(x1, x2), 1)), -1)
    return shapes.squeeze(matmul(shapes.expand_dims(x1, 0), x2), -2)


def dot(x1: TensorLike, x2: TensorLike) -> Tensor:
    """numpy's dot: the last axis of `x1` against the second last (or only) axis of `x2`."""
    a, b = pointwise.promoted((x1, x2))
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@on_one_device
def outer(x1: TensorLike, x2: TensorLike) -> Tensor:
    """result[i, j] = x1[i] x2[j], after flattening both."""
    return shapes.ravel(x1)[:, None] * shapes.ravel(x2)


@on_one_device
def tensordot(x1: TensorLike, x2: TensorLike, axes: int | Sequence[Any] = 2) -> Tensor:
    """Sum products over the last `axes` of `x1` and first of `x2`, or over a pair of axis lists."""
    a, b = as_tensor(x1), as_tensor(x2)
    pairs = (list(range(-axes, 0)), list(range(axes))) if isinstance(axes, int) else axes
    left = list(string.ascii_lowercase[: a.ndim])
    right = list(string.ascii_uppercase[: b.ndim])
    for i, j in zip(*map(shapes.as_shape, pairs), strict=True):
        if a.shape[checked_axis(i, a.ndim)] != b.shape[checked_axis(j, b.ndim)]:
            raise ValueError(f"tensordot: shapes {a.shape} and {b.shape} differ at axes {i}, {j}")
        right[j] = left[i]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


@composite
def einsum(subscripts: str, *operands: TensorLike) -> Tensor:
    """Sums of products in numpy's index notation, such as "bmd,bd->bm". Pairs go left to right."""
    tensors = pointwise.promoted(operands)
    terms, output = _parsed(subscripts, tensors)
    x, letters = _without_repeats(tensors[0], terms[0])
    for position in range(1, len(tensors)):
        needed = output + "".join(terms[position + 1 :])
        other = _without_repeats(tensors[position], terms[position])
        x, letters = _contracted(x, letters, *other, needed)
    x, letters = _summed(x, letters, output)
    return _arranged(x, letters, output)


def _parsed(subscripts: str, tensors: Sequence[Tensor]) -> tuple[list[str], str]:
    """One string of labels an operand, and the output's. Axes under "..." get labels too."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    problem = ValueError(f"einsum: {subscripts!r} does not fit shapes {[t.shape for t in tensors]}")
    written = (inputs.replace(",", "") + output).replace("...", "")
    if len(terms) != len(tensors) or not set(written) <= set(string.ascii_letters):
        raise problem
    spans = [
        x.ndim - len(term) + 3 if "..." in term else 0
        for x, term in zip(tensors, terms, strict=True)
    ]
    dots = "".join(chr(0x100 + axis) for axis in range(max(spans)))
    if not arrow:
        once = sorted(letter for letter, count in Counter(written).items() if count == 1)
        output = "..." + "".join(once)
    terms = [t.replace("...", dots[len(dots) - n :], 1) for t, n in zip(terms, spans, strict=True)]
    output = output.replace("...", dots, 1)
    sizes: dict[str, int] = {}
    for x, term in zip(tensors, terms, strict=True):
        if len(term) != x.ndim or "." in term:
            raise problem
        for letter, size in zip(term, x.shape, strict=True):
            mine = x.shape[term.index(letter)]
            if size != mine or (size != 1 and sizes.setdefault(letter, size) != size):
                raise problem
    if len(set(output)) != len(output) or not set(dots) <= set(output) <= set("".join(terms)):
        raise problem
    return terms, output


def _without_repeats(x: Tensor, letters: str) -> tuple[Tensor, str]:
    for letter in letters:
        while letters.count(letter) > 1:
            first = letters.index(letter)
            x = indexing.diagonal(x, 0, first, letters.index(letter, first + 1))
            letters = letters.replace(letter, "", 2) + letter
    return x, letters


def _summed(x: Tensor, letters: str, needed: str) -> tuple[Tensor, str]:
    axes = [axis for axis, letter in enumerate(letters) if letter not in needed]
    return reductions.sum(x, axes) if axes else x, _among(letters, needed)


def _among(letters: str, others: str) -> str:
    return "".join(letter for letter in letters if letter in others)


def _arranged(x: Tensor, letters: str, order: str) -> Tensor:
    """`x` with its axes in `order`, and size 1 for labels that it lacks."""
    x = shapes.transpose(x, [letters.index(letter) for letter in _among(order, letters)])
    return shapes.expand_dims(x, [at for at, letter in enumerate(order) if letter not in letters])


def _contracted(a: Tensor, left: str, b: Tensor, right: str, needed: str) -> tuple[Tensor, str]:
    if a.trace is None and b.trace is not None and right[:1] not in left:  # weights go second
        return _contracted(b, right, a, left, needed)
    a, left = _summed(a, left, right + needed)
    b, right = _summed(b, right, left + needed)
    batch = _among(_among(left, right), needed)
    inner = "".join(letter for letter in _among(left, right) if letter not in needed)
    rows = "".join(letter for letter in left if letter not in right)
    columns = "".join(letter for letter in right if letter not in left)
    if a.trace is not None and batch and rows[:1] == left[0]:
        batch, rows = rows[0] + batch, rows[1:]  # the compiler splits only an axis that stays first
    stretched = any(a.shape[left.index(k)] != b.shape[right.index(k)] for k in inner)
    if not inner or stretched:
        order = left + columns
        return _summed(_arranged(a, left, order) * _arranged(b, right, order), order, needed)
    a, b = _arranged(a, left, batch + rows + inner), _arranged(b, right, batch + inner + columns)
    row_sizes, column_sizes = a.shape[len(batch) : -len(inner)], b.shape[len(batch + inner) :]
    a = _merged(a, len(batch + rows), len(inner))
    b = _merged(_merged(b, len(batch + inner), len(columns)), len(batch), len(inner))
    if batch or not rows:
        product = _unmerged(_merged(a, len(batch), len(rows)) @ b, len(batch), row_sizes)
    else:
        product = a @ b
    return _unmerged(product, product.ndim - 1, column_sizes), batch + rows + columns


def _merged(x: Tensor, axis: int, count: int) -> Tensor:
    """`x` with `count` axes made one. Avoids reshapes, which fix sizes in compiled code."""
    if count <= 1:
        return x if count else shapes.expand_dims(x, axis)
    size = math.prod(x.shape[axis : axis + count])
    return shapes.reshape(x, (*x.shape[:axis], size, *x.shape[axis + count :]))


def _unmerged(x: Tensor, axis: int, sizes: Shape) -> Tensor:
    if len(sizes) <= 1:
        return x if sizes else shapes.squeeze(x, axis)
    return shapes.reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))
