"""Long streams, cut into windows for truncated backpropagation."""

from __future__ import annotations

import copy
import itertools
import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .. import tensor as ops
from ..layers.arguments import checked_count
from ..recurrent.carrying import Window
from ..tensor import nest
from ..tensor.core import Tensor, wrap
from ..tensor.nest import outline
from .feeding import Batch, Feed, feed_of
from .feeding.rows import RowFeed

_ALL_ROWS = 2**62


class Windows:
    """Long streams for `fit`, `evaluate` and `predict`, taken `unroll` steps at a time.

    The model's stateful layers carry their states from a window to the next, and gradients stop
    there. Each pass starts from the first states, and the layers' own `states` are left alone.

    Parameters
    ----------
    x, y : (streams, time, ...) each, or nests of such, in any form with rows that `fit` takes
        Streams may have masks, or differ in length.
    sample_weight : (streams, time) or (streams,), optional
    unroll : the number of steps in a window
    backroll : in training, a window starts with the last so many steps of the one before
        Their targets, and the losses that cells add there, are masked, so that each counts once
        and its gradient reaches at least `backroll` steps back.
    batch_size : the number of streams that run side by side; by default all
    resets : (streams, time) booleans, True where a new sequence begins within a stream
    ignore_label : a step whose target is this number, which may be NaN, does not count
    """

    def __init__(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        unroll: int,
        backroll: int = 0,
        batch_size: int | None = None,
        resets: Any = None,
        ignore_label: float | None = None,
    ) -> None:
        self.x, self.y, self.sample_weight, self.resets = x, y, sample_weight, resets
        self.unroll = checked_count(self, "unroll", unroll)
        if not isinstance(backroll, numbers.Integral) or not 0 <= int(backroll) < unroll:
            raise ValueError(
                f"Windows: expected a backroll from 0 to below unroll={unroll}, got {backroll!r}"
            )
        self.backroll: int = int(backroll)
        if batch_size is not None:
            batch_size = checked_count(self, "batch_size", batch_size)
        self.batch_size: int | None = batch_size
        if ignore_label is not None and not isinstance(ignore_label, numbers.Real):
            raise TypeError(f"Windows: expected a number as ignore_label, got {ignore_label!r}")
        if ignore_label is not None and y is None:
            raise ValueError("Windows: got ignore_label without y")
        self.ignore_label: float | None = ignore_label


class WindowBatch(tuple):
    window: Window


class WindowFeed(Feed):
    """The windows of each batch of whole streams in turn. They overlap only for training."""

    indexable = True

    def __init__(
        self,
        windows: Windows,
        *others: Any,
        batch_size: int | None,
        predicting: bool = False,
        **options: Any,
    ) -> None:
        if batch_size is not None or any(part is not None for part in others):
            raise ValueError(
                "expected y, sample_weight and batch_size inside the Windows, not beside"
            )
        parts = [windows.x] if predicting else [windows.x, windows.y, windows.sample_weight]
        rows = windows.batch_size or _ALL_ROWS
        self._windows, self._overlap = windows, 0
        self._streams = _with_rows(feed_of(*parts, batch_size=rows, **options))
        self._resets = None
        if windows.resets is not None:
            self._resets = _with_rows(feed_of(windows.resets, batch_size=rows))
        self._lengths = list(itertools.starmap(_checked_length, self._groups(0)))

    def overlapping(self) -> WindowFeed:
        feed = copy.copy(self)
        feed._overlap = self._windows.backroll
        return feed

    def keep_on_cuda(self) -> None:
        self._streams.keep_on_cuda()

    def _groups(self, start: int) -> Iterator[tuple[Batch, Any]]:
        streams = self._streams.batches(None, start)
        if self._resets is None:
            return zip(streams, itertools.repeat(None))
        if self._resets.batch_count != self._streams.batch_count:
            raise ValueError("Windows: expected resets for each of the streams, and no others")
        return zip(streams, (flags for (flags,) in self._resets.batches(None, start)), strict=True)

    def _starts(self, length: int) -> range:
        return range(0, max(length - self._overlap, 1), self._windows.unroll - self._overlap)

    @property
    def batch_count(self) -> int:
        return sum(len(self._starts(length)) for length in self._lengths)

    def batches(self, shuffle_seed: int | None = None, start: int = 0) -> Iterator[Batch]:
        firsts = np.cumsum([0, *(len(self._starts(length)) for length in self._lengths)])
        group = int(firsts.searchsorted(start, "right")) - 1
        done = start - int(firsts[group])
        for (streams, resets), length in zip(
            self._groups(group), self._lengths[group:], strict=False
        ):
            starts = self._starts(length)
            for begin in starts[done:]:
                yield self._window(streams, resets, begin, begin == starts[-1])
            done = 0

    def _window(self, streams: Batch, resets: Tensor | None, begin: int, last: bool) -> Batch:
        steps = slice(begin, begin + self._windows.unroll)
        x, *others = nest.map_leaves(lambda part: _cut(part, steps), streams)
        flags = None if resets is None else wrap(resets.data[:, steps].astype(bool))
        batch = WindowBatch((x, *others))
        shape = nest.leaves(x)[0].shape[:2]
        batch.window = Window(shape, self._overlap, flags, first=not begin, last=last, left={})
        for y in nest.leaves(others[:1]):
            self._mask_uncounted(y, batch.window.repeated)
        return batch

    def _mask_uncounted(self, y: Tensor, repeated: int) -> None:
        label = self._windows.ignore_label
        if label is None and not repeated:
            return
        real = ops.broadcast_to(ops.arange(y.shape[1], device=y.device) >= repeated, y.shape[:2])
        if label is not None:
            ignored = y.data != y.data if label != label else y.data == label
            real = real & wrap(~ignored.all(tuple(range(2, y.ndim))))
        y.mask = real if y.mask is None else real & y.mask

    def assembled(self, outputs: Iterable[Any], of_all: bool = False) -> Any:
        remaining = iter(outputs)

        def groups() -> Iterator[Any]:
            for length in self._lengths:
                starts = self._starts(length)
                if parts := list(itertools.islice(remaining, len(starts))):
                    yield _joined(parts, [min(starts.step, length - begin) for begin in starts])
            next(remaining, None)  # lets the pass end

        return self._streams.assembled(groups())


def _with_rows(feed: Feed) -> RowFeed:
    if not isinstance(feed, RowFeed):
        raise TypeError("Windows: expected whole streams, such as arrays, got data in batches")
    return feed


def _checked_length(streams: Batch, resets: Any) -> int:
    weights = [w for w in nest.leaves(streams[2:]) if w.ndim > 1]
    grids = {part.shape[:2] for part in [*nest.leaves((streams[:2], resets)), *weights]}
    grid = grids.pop()
    if grids or len(grid) < 2:
        raise ValueError(
            "Windows: expected all parts to have the same axes (streams, time) first, got "
            f"{outline(streams)}{'' if resets is None else f' and resets {outline(resets)}'}. "
            "For one stream, give x[None]; to cut it into several, x.reshape(streams, -1)."
        )
    if resets is not None and (getattr(resets, "ndim", 0) != 2 or resets.dtype.kind == "f"):
        raise ValueError(f"Windows: expected resets as booleans {grid}, got {outline(resets)}")
    return grid[1]


def _cut(part: Tensor, steps: slice) -> Tensor:
    if part.ndim < 2:  # a weight for each stream
        return part
    cut = wrap(part.data[:, steps].copy())
    cut.mask = None if part.mask is None else _cut(part.mask, steps)
    return cut


def _joined(outputs: list[Any], lengths: list[int]) -> Any:
    """The outputs of successive windows as whole streams."""
    for output, length in zip(outputs, lengths, strict=False):
        if any(y.shape[1:2] != (length,) for y in nest.leaves(output)):
            raise ValueError(
                f"predict expected an output for each of a window's {length} steps, got "
                f"{outline(output)}"
            )
    columns = zip(*map(nest.leaves, outputs), strict=True)
    return nest.rebuild(nest.flatten(outputs[0])[1], [ops.concatenate(ys, 1) for ys in columns])
