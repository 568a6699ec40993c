"""Joining the outputs of batches into what `predict` returns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...tensor import nest
from ...tensor.core import Tensor
from ...tensor.nest import outline


class Origin(NamedTuple):
    """What a batch was made of."""

    rows: int
    lengths: Sequence[np.ndarray] = ()
    """Of the rows of each input that the feed padded."""


class _Part(NamedTuple):
    values: np.ndarray
    real: np.ndarray | None


class _Column:
    """One output of all batches.

    Given room for its rows, it copies each batch there at once, while that is in the cache.
    """

    def __init__(self, first: Any, room: int) -> None:
        self.parts: list[_Part] = []
        self._whole, self._filled = np.empty((room, *first.shape[1:]), first.dtype), 0

    def add(self, output: Any, origin: Origin) -> None:
        values = output.numpy() if isinstance(output, Tensor) else np.asarray(output)
        place = self._whole[self._filled : self._filled + origin.rows]
        if place.shape == values.shape and place.dtype == values.dtype:
            place[...] = values
            values, self._filled = place, self._filled + origin.rows
        self.parts.append(_Part(values, _real_steps(output, origin)))

    def joined(self, padded: bool, places: np.ndarray | None) -> Any:
        parts = self.parts
        uneven = len({part.values.shape[1:] for part in parts}) > 1
        if not uneven and not (padded and any(part.real is not None for part in parts)):
            complete = 0 < len(self._whole) == self._filled == sum(len(x.values) for x in parts)
            whole = self._whole if complete else np.concatenate([part.values for part in parts])
            return whole if places is None else whole[places]
        rows: list[np.ndarray] = []
        for values, real in parts:
            rows += list(values) if real is None else map(np.ndarray.__getitem__, values, real)
        return rows if places is None else [rows[place] for place in places]


def assemble(
    outputs: Iterable[Any],
    origins: Iterable[Origin],
    order: np.ndarray | None = None,
    expected_rows: int = 0,
) -> Any:
    """`order` has the number of each row that the batches held, if they were rearranged."""
    columns: list[_Column] = []
    structure, padded, batches, rows = None, False, 0, 0
    for output, origin in zip(outputs, origins, strict=False):
        if not batches:
            structure = nest.flatten(output)[1]
        batches, rows = batches + 1, rows + origin.rows
        leaves = nest.leaves_like(structure, output)
        if leaves is None:
            raise ValueError(
                f"predict expected outputs nested alike in all batches, got {outline(output)} in "
                f"batch {batches}"
            )
        for at, leaf in enumerate(leaves):
            if getattr(leaf, "shape", ())[:1] != (origin.rows,):
                raise ValueError(
                    f"predict expected outputs with the batch's {origin.rows} rows first, "
                    f"got {outline(output)}"
                )
            if at == len(columns):
                columns.append(_Column(np.asarray(leaf), expected_rows))
            columns[at].add(leaf, origin)
        padded = padded or bool(origin.lengths)
    if not batches:
        raise ValueError("predict expected at least one batch, got none")
    if order is not None and columns and rows not in (0, len(order)):
        raise ValueError("cannot put rows back in order without the outputs of all batches")
    places = None if order is None else np.argsort(order)
    return nest.rebuild(structure, [column.joined(padded, places) for column in columns])


def _real_steps(output: Any, origin: Origin) -> np.ndarray | None:
    """Steps that the model itself masked within a sequence stay, so as to line up with it."""
    if getattr(output, "mask", None) is None:
        return None
    real = np.asarray(output.mask, bool)
    steps = np.arange(real.shape[1])
    given = [steps < n[:, None] for n in origin.lengths if max(n.max(), 1) == len(steps)]
    return min((mask for mask in given if (mask >= real).all()), key=np.sum, default=real)
