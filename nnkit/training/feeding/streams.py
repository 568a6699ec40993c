"""Data that comes in batches: iterables, and data sets indexed by batch."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from ...layers.checks import name_in_error
from ...tensor import nest
from ...tensor.core import Tensor, wrap
from ...tensor.nest import outline
from . import lengths
from .arrays import LISTS, NUMBER, is_array, row_count
from .assembling import Origin, assemble
from .expected import Expected
from .feed import Batch, Feed
from .reading import is_plain, read
from .sources import is_padded_by_feed, padded_by_feed
from .weights import ClassWeights, check_sample_weights


def whole_batch(sources: tuple[Any, ...], class_weights: ClassWeights | None) -> Batch:
    """All rows of the sources, checked, and copied: their producer may reuse its buffers."""
    lengths.check_alignment(sources)
    batch = nest.map_leaves(lambda part: _copied(part.take(slice(0, len(part)))), sources)
    if len(batch) > 2:
        check_sample_weights(batch)
    return batch if class_weights is None else class_weights.added_to(batch)


def _copied(tensor: Tensor) -> Tensor:
    copy = wrap(tensor.data.copy())
    if tensor.mask is not None:
        copy.mask = _copied(tensor.mask)
    return padded_by_feed(copy) if is_padded_by_feed(tensor) else copy


def given_parts(x: Any, y: Any = None, sample_weight: Any = None) -> tuple[Any, ...]:
    if sample_weight is None:
        return (x,) if y is None else (x, y)
    if y is None:
        raise ValueError("got sample_weight without y")
    return x, y, sample_weight


class StreamFeed(Feed):
    """An iterable of batches, taken in its own order."""

    def __init__(
        self, data: Any, class_weights: ClassWeights | None, expected: Expected, predicting: bool
    ) -> None:
        self._data, self._class_weights = data, class_weights
        self._expected, self._predicting = expected, predicting
        self._origins: list[Origin] = []
        self.one_shot = isinstance(data, Iterator) and not self.indexable

    @property
    def batch_count(self) -> int | None:
        try:
            return len(self._data)
        except TypeError:  # also from a DataLoader whose data set has no length
            return None

    def _items(self, shuffle_seed: int | None, start: int) -> Iterable[Any]:
        return itertools.islice(self._data, start, None)

    def batches(self, shuffle_seed: int | None = None, start: int = 0) -> Iterator[Batch]:
        self._origins.clear()
        given = 0
        for given, item in enumerate(self._items(shuffle_seed, start), 1):
            try:
                batch = self._batch(item)
            except (TypeError, ValueError) as error:
                name_in_error(f"batch {start + given}", error)
                raise
            yield batch
        if given and not start and self._class_weights is not None:
            self._class_weights.require_known_classes()

    def _batch(self, item: Any) -> Batch:
        parts, sources = read(self._parts_of(item), self._expected)
        if self._predicting:
            ragged = [x.lengths for x in sources.values() if x.lengths is not None]
            self._origins.append(Origin(len(next(iter(sources.values()))), ragged))
        return whole_batch(parts, self._class_weights)

    def _parts_of(self, item: Any) -> tuple[Any, ...]:
        """A DataLoader gives lists where a generator gives tuples."""
        if not isinstance(item, tuple) and not (isinstance(item, list) and _holds_arrays(item)):
            return (item,)
        if not 1 <= len(item) <= 3:
            raise ValueError(
                f"expected x, (x, y) or (x, y, sample_weight), got a {type(item).__name__} of "
                f"{len(item)} items"
            )
        if not self._predicting:
            return given_parts(*item)
        if (
            len({row_count(part) for part in item if is_array(part) or isinstance(part, NUMBER)})
            > 1
        ):
            raise ValueError(
                f"expected (x, y) with equal numbers of rows, got {outline(list(item))}. Yield a "
                "list of sequences as (sequences,)."
            )
        return (item[0],)

    def assembled(self, outputs: Iterable[Any], of_all: bool = False) -> Any:
        return assemble(outputs, self._origins)


class IndexedFeed(StreamFeed):
    """A `PyDataset` or a list of batches. Shuffling changes the order of whole batches."""

    indexable = True
    _begun = False  # a look at the first batch must not make an epoch begin twice
    _calls_hooks = True

    def without_hooks(self) -> Feed:
        feed = copy.copy(self)
        feed._calls_hooks = False
        return feed

    @property
    def batch_count(self) -> int | None:
        return len(self._data) if isinstance(self._data, Sized) else self._data.num_batches

    def selection(self, shuffle_seed: int | None, number: int) -> int | None:
        return next(iter(self._indices(shuffle_seed, number)), None)

    def _indices(self, shuffle_seed: int | None, start: int) -> Iterable[int]:
        count = self.batch_count
        if count is None:
            return itertools.count(start)
        if shuffle_seed is None:
            return range(start, count)
        return np.random.default_rng(shuffle_seed).permutation(count)[start:].tolist()

    def _items(self, shuffle_seed: int | None, start: int) -> Iterator[Any]:
        if self._calls_hooks and not self._begun and hasattr(self._data, "on_epoch_begin"):
            self._data.on_epoch_begin()
        self._begun = True
        for index in self._indices(shuffle_seed, start):
            yield self._data[index]
        self._begun = False
        if self._calls_hooks and hasattr(self._data, "on_epoch_end"):
            self._data.on_epoch_end()


def stream_type(x: Any, has_y: bool) -> type[StreamFeed] | None:
    """The feed for `x` if it comes in batches."""
    if isinstance(x, list):
        return IndexedFeed if _is_list_of_batches(x, has_y) else None
    if x is None or isinstance(x, (tuple, Mapping, str, bytes, set, *NUMBER)) or is_array(x):
        return None
    if hasattr(x, "__getitem__") and hasattr(x, "on_epoch_end"):
        return IndexedFeed
    if isinstance(x, Iterable):
        return StreamFeed
    if hasattr(x, "__getitem__"):
        raise TypeError(
            f"cannot tell whether the items of x, a {type(x).__name__}, are rows or batches. Wrap "
            "rows in a DataLoader; for batches, derive from nk.data.PyDataset."
        )
    if callable(x):
        raise TypeError("expected x to be data, got a function. Call it to get its generator.")
    return None


def _holds_arrays(item: Any) -> bool:
    """Whether a list or tuple has arrays or nests of them in it, and not only numbers."""
    return any(not is_plain(part) and getattr(part, "shape", None) != () for part in item[:3])


def _is_list_of_batches(items: list[Any], has_y: bool) -> bool:
    if len(items) > 1 and all(isinstance(item, Mapping) for item in items):
        raise TypeError(
            "cannot tell whether the dicts in the list x are rows or batches. Pass rows as one "
            "dict of lists, and batches as a list of tuples (x,) or (x, y)."
        )
    alike = (isinstance(item, LISTS) and len(item) == len(items[0]) for item in items)
    if not (items and all(alike) and len(items[0]) <= 3 and _holds_arrays(items[0])):
        return False
    if isinstance(items[0], tuple):
        return True
    # `list(loader)` holds lists, as do nested inputs and short sequences of vectors.
    shapes = {getattr(part, "shape", None) for part in items[0]}
    if has_y or None in shapes or len({row_count(part) for part in items[0]}) > 1:
        return False
    if len(shapes) == 1 and len(shapes.pop() or ()) > 1:
        raise TypeError(
            "cannot tell whether the lists of arrays in the list x are rows or batches. Stack "
            "each row into an array, or make each batch a tuple."
        )
    return len(shapes) > 1
