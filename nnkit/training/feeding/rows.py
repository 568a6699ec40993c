"""Data whose rows can be fetched in any order, which the feed cuts into batches itself."""

from __future__ import annotations

import copy
import itertools
import math
import numbers
import reprlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...tensor import nest
from ...tensor.random import Seed, numpy_generator
from . import lengths
from .assembling import Origin, assemble
from .caller import warn
from .feed import Batch, Feed
from .sources import Selection, Source
from .weights import ClassWeights, check_sample_weights, row_classes

_SCAN_BYTES = 1 << 18


class RowFeed(Feed):
    """`parts` is (x,), (x, y) or (x, y, sample_weight), as nests of sources of equal length."""

    indexable = True

    def __init__(
        self, parts: tuple[Any, ...], batch_size: int, class_weights: ClassWeights | None
    ) -> None:
        self._parts, self._batch_size, self._class_weights = parts, batch_size, class_weights
        sources = nest.leaves(parts)
        self._rows: range | np.ndarray = range(len(sources[0]))
        ragged = [source.lengths for source in sources if source.lengths is not None]
        self._lengths = np.sum(ragged, 0) if ragged else None
        if len(parts) > 2:
            for batch in self._scan():
                check_sample_weights(batch)
        if class_weights is not None:
            class_weights.study(self._scan)
        self._order: np.ndarray | None = None  # each row's place before `in_any_order`

    @property
    def batch_count(self) -> int:
        return max(math.ceil(len(self._rows) / self._batch_size), 1)

    def batches(self, shuffle_seed: int | None = None, start: int = 0) -> Iterator[Batch]:
        selections = itertools.islice(self._selections(shuffle_seed), start, None)
        batches = _taken(self._parts, selections)
        if self._class_weights is None:
            return batches
        return (self._class_weights.added_to(batch) for batch in batches)

    def selection(self, shuffle_seed: int | None, number: int) -> list[int]:
        rows = next(itertools.islice(self._selections(shuffle_seed), number, None))
        return list(range(rows.start, rows.stop)) if isinstance(rows, slice) else rows.tolist()

    def _selections(self, seed: int | None) -> Iterator[Selection]:
        if seed is None:
            return _cut(self._rows, self._batch_size)
        random = np.random.default_rng(seed)
        rows = random.permutation(len(self._rows))
        if isinstance(self._rows, range):
            rows += self._rows.start
        else:
            rows = self._rows[rows]
        if self._lengths is None:
            return _cut(rows, self._batch_size)
        return lengths.buckets(rows, self._lengths, self._batch_size, random)

    def _scan(self) -> Iterator[Batch]:
        """The targets and weights in small blocks, with those inputs that have masks."""
        x, *others = self._parts
        parts = ([source for source in nest.leaves(x) if source.masked], *others)
        row_bytes = sum(map(_row_bytes, nest.leaves(parts)))
        size = max(self._batch_size, _SCAN_BYTES // max(row_bytes, 1))
        return _taken(parts, _cut(self._rows, size))

    def _with_rows(self, rows: range | np.ndarray) -> RowFeed:
        feed = copy.copy(self)
        feed._rows = rows
        return feed

    def in_any_order(self) -> Feed:
        if self._lengths is None or self._order is not None:
            return self
        feed = copy.copy(self)
        feed._order = np.argsort(self._lengths[self._rows], kind="stable")
        feed._rows = np.asarray(self._rows)[feed._order]
        return feed

    def keep_on_cuda(self) -> None:
        # Class weights are looked up on the host.
        for source in nest.leaves(self._parts if self._class_weights is None else self._parts[0]):
            if self._class_weights is None or not source.masked:
                source.keep_on_cuda()

    def split(self, fraction: float, seed: Seed) -> tuple[Feed, Feed]:
        rows, usable = self._rows, isinstance(fraction, numbers.Real) and 0 < fraction < 1
        cut = math.floor(len(rows) * (1 - fraction)) if usable else 0
        if not 0 < cut < len(rows):
            raise ValueError(
                f"expected a validation_split that leaves some of the {len(rows)} rows on each "
                f"side, got {fraction!r}"
            )
        if seed is not None:
            rows = numpy_generator(seed).permutation(np.asarray(rows))
            rows[:cut].sort()  # neighbours are quicker to read, and shuffle=False keeps its meaning
            rows[cut:].sort()
        held_out = self._with_rows(rows[cut:])
        held_out._class_weights = None
        return self._with_rows(rows[:cut]), held_out

    def with_batch_size(self, batch_size: int) -> Feed:
        feed = copy.copy(self)
        feed._batch_size = batch_size
        return feed

    def warn_of_untrained_classes(self, held_out: Feed) -> None:
        if len(self._parts) < 2 or not isinstance(held_out, RowFeed):
            return
        for number in range(len(nest.leaves(self._parts[1]))):
            seen, validated = (
                row_classes(nest.leaves(batch[1])[number] for batch in feed._scan())
                for feed in (self, held_out)
            )
            if seen and validated - seen:
                advice = " Pass validation_seed to hold out random rows."
                warn(
                    "validation_split holds out every row of class "
                    f"{reprlib.repr(sorted(validated - seen))}, which is therefore never trained."
                    + (advice if isinstance(self._rows, range) else "")
                )

    def assembled(self, outputs: Iterable[Any], of_all: bool = False) -> Any:
        ragged = [x.lengths for x in nest.leaves(self._parts[0]) if x.lengths is not None]
        origins = (
            Origin(_count(rows), [each[rows] for each in ragged]) for rows in self._selections(None)
        )
        return assemble(
            outputs, origins, self._order, len(self._rows) if of_all and not ragged else 0
        )


def _cut(rows: range | np.ndarray, size: int) -> Iterator[Selection]:
    """No rows make one empty batch, from which `predict` learns the outputs' shapes."""
    for start in range(0, max(len(rows), 1), size):
        part = rows[start : start + size]
        yield slice(part.start, part.stop) if isinstance(part, range) else part


def _count(rows: Selection) -> int:
    return rows.stop - rows.start if isinstance(rows, slice) else len(rows)


def _taken(parts: tuple[Any, ...], selections: Iterator[Selection]) -> Iterator[Batch]:
    sources, structure = nest.flatten(parts)
    copies = itertools.tee(selections, len(sources))
    columns = [source.take_each(each) for source, each in zip(sources, copies, strict=True)]
    flat = all(isinstance(part, Source) for part in parts)
    for tensors in zip(*columns, strict=True):
        yield tensors if flat else nest.rebuild(structure, tensors)


def _row_bytes(source: Source) -> int:
    longest = 1 if source.lengths is None else int(source.lengths.max())
    return 8 * longest * math.prod(size for size in source.shape[1:] if size is not None)
