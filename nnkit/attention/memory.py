"""Memories, laid out so that a position is a count of real frames, and windows on them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import tensor as ops
from ..compiler import jit, scan_layer
from ..compiler.api import MAX_UNROLLED
from ..layers.checks import refuse_any
from ..layers.inference import is_shape
from ..layers.masking import checked_mask, where_real, with_mask
from ..tensor import nest
from ..tensor.core import BOOL, Tensor
from ..tensor.dispatch import beside
from ..tensor.indexing import positions, scatter_along_axis
from ..tensor.modes import modes
from ..tensor.nest import outline
from ..tensor.windows import Slide, windows


class Memory(NamedTuple):
    """A batch of memories, each row with its real frames first, in reading order, then zeros.

    Attributes
    ----------
    values : (batch, positions, features)
    keys : (batch, positions, template), once they are projected
    real : (batch, positions) booleans
    places : (batch, positions), the number of each position, from 0
    length : (batch, 1), the number of real frames
    order, ranks : the given frame at each place, and the place of each given frame; None if the
        memory came in this layout
    whole : for a window, the memory that it was cut from, to which `places` and `length` refer
    start : for the result of `window`, (batch, 1), its first place
    """

    values: Tensor
    keys: Any
    real: Tensor
    places: Tensor
    length: Tensor
    order: Tensor | None = None
    ranks: Tensor | None = None
    whole: Any = None
    start: Any = 0

    def window(self, start: Tensor, size: int) -> Memory:
        """Each row's `size` positions from `start`, (batch, 1). Those outside are not real."""
        places = start + ops.arange(size, device=start.device)
        return self.at(places, (places >= 0) & (places < self.length))._replace(start=start)

    def at(self, places: Tensor, real: Tensor) -> Memory:
        """The window of the positions `places`, (batch, size), which count where `real`."""
        places = ops.where(real, places, 0)
        keys = None if self.keys is None else _frames(self.keys, places)
        return Memory(_frames(self.values, places), keys, real, places, self.length, whole=self)

    def spread(self, weights: Tensor) -> Tensor:
        """From the positions of a window to those of the whole memory, with zeros outside."""
        if self.whole is None:
            return weights
        shape = self.whole.real.shape
        spread = scatter_along_axis(ops.where(self.real, weights, 0), self.places, 1, shape)
        return ops.where(self.whole.real, spread, 0)

    def as_given(self, x: Tensor) -> Tensor:
        """`x`, (batch, positions), in the order of the frames that the caller gave."""
        return x if self.ranks is None else ops.take_along_axis(x, self.ranks, 1)

    def around(self, weights: Tensor, width: int) -> Tensor:
        """(batch, positions, width, 1): the whole memory's `weights` near each position.

        The positions count on from `start`, so it does not serve a window made by `at`.
        """
        count, before = self.real.shape[1], width // 2
        places = self.start + ops.arange(-before, count + width - 1 - before, device=weights.device)
        inside = (places >= 0) & (places < beside(weights, self.length))
        stretch = ops.where(inside, _frames(weights, ops.where(inside, places, 0)), 0)
        return windows(stretch[..., None], [count], [Slide(width)])

    def softmax(self, logits: Tensor) -> Tensor:
        """Over the real positions. A row that has none gets zeros."""
        return ops.where(self.real, ops.softmax(self.hidden(logits)), 0)

    def hidden(self, logits: Tensor) -> Tensor:
        """-inf at padding, except in a row of nothing else, where that would make NaN."""
        real = beside(logits, self.real)
        shown = real | ~ops.any(real, 1, keepdims=True)
        return ops.where(shown, logits, -math.inf)

    def scan(self, owner: Any, step: Callable[..., Any], first: list[Tensor], xs: Any) -> Any:
        """`states, y = step(states, x)` along the real positions of `xs`; gives `(states, ys)`."""
        if modes.trace is not None and (self.whole is None or self.real.shape[1] > MAX_UNROLLED):
            # Unrolling would compile the step again for every length of memory.
            modes.trace.refuse(
                f"loops over a memory in {owner!r}",
                f"That loop is still compiled. A beam of up to {MAX_UNROLLED} compiles it all.",
            )

        def masked_step(states: list[Tensor], frame: tuple[Any, Tensor]) -> tuple[Any, Any]:
            after, y = step(states, frame[0])
            pairs = zip(after, states, strict=True)
            return [ops.where(frame[1], new, old) for new, old in pairs], y

        return scan_layer(owner, masked_step, first, (xs, self.real[..., None]), time_axis=1)


def weighted_sum(weights: Tensor, frames: Tensor) -> Tensor:
    """(batch, positions) and (batch, positions, features) to (batch, features)."""
    return ops.sum(weights[..., None] * frames, axis=1)


def _frames(x: Tensor, places: Tensor) -> Tensor:
    return x[positions(places, 0), places]


@jit
def _zeroed(x: Tensor, real: Tensor, order: Tensor | None) -> Tensor:
    return where_real(real, x if order is None else _frames(x, order), 0)


def laid_out(x: Tensor, direction: int) -> Memory:
    """From (batch, frames, features), with any mask."""
    mask = None if x.mask is None else with_mask(checked_mask(x.mask, x), None)
    values, (rows, frames, _) = with_mask(x, None), x.shape
    real = ops.ones((rows, frames), BOOL, x.device) if mask is None else mask
    if not frames:  # one frame of padding gives every reduction and look-up something to work on
        values = ops.pad(values, [(0, 0), (0, 1), (0, 0)])
        real = ops.zeros((rows, 1), BOOL, x.device)
    places, length = positions(real, 1), ops.sum(real, 1, keepdims=True)
    leading = real if mask is None else places < length
    order = ranks = None
    scattered = mask is not None and (x.device != "cpu" or (leading != real).any())  # or may be
    if direction < 0 or not frames or scattered:
        order = ops.argsort(ops.where(real, direction * places, frames), 1)
        ranks = ops.argsort(order, 1)[:, :frames]
    if mask is not None or order is not None:
        values = _zeroed(values, leading, order)
    return Memory(values, None, leading, places, length, order, ranks)


def joined(memories: Sequence[Tensor]) -> Tensor:
    """Time-aligned memories as one, with the features of all."""
    if len({x.shape[1] for x in memories}) > 1:
        raise ValueError(f"expected time-aligned memories of one length, got {outline(memories)}")
    masks = [with_mask(checked_mask(x.mask, x), None) for x in memories if x.mask is not None]
    for mask in masks[1:]:
        differs = ops.any(mask != masks[0], 1)
        refuse_any(differs, _not_aligned, differs)
    return ops.concatenate(memories, -1) if len(memories) > 1 else memories[0]


def _not_aligned(differs: Any) -> str:
    return f"expected time-aligned memories, but their masks differ in row {differs.argmax()}"


def widths_of(shapes: Any) -> list[int]:
    """The number of features of each memory, from the shapes that `build` got."""
    listed = [shapes] if is_shape(shapes) or not isinstance(shapes, (list, tuple)) else list(shapes)
    if len(listed) > 1 and is_shape(listed[-1]) and len(listed[-1]) == 1:
        listed.pop()  # the numbers of steps
    if not all(is_shape(shape) and len(shape) == 3 and shape[2] for shape in listed):
        found = "none" if shapes is None else f"shapes {shapes}"
        raise ValueError(f"expected memories (batch, frames, features) as constants, got {found}")
    return [shape[2] for shape in listed]


def checked_memories(
    constants: Any, batch_size: int, widths: list[int]
) -> tuple[list[Tensor], Tensor | None]:
    """The memories, and the vector that follows them, if any."""
    memories = list(constants) if isinstance(constants, (list, tuple)) else nest.leaves(constants)
    steps = memories.pop() if memories and getattr(memories[-1], "ndim", 0) == 1 else None
    if len(memories) != len(widths) or not all(
        isinstance(x, Tensor) and x.dtype.kind == "f" and x.shape[2:] == (width,)
        for x, width in zip(memories, widths, strict=True)
    ):
        expected = ", ".join(f"(batch, frames, {width})" for width in widths)
        raise ValueError(
            f"expected float memories [{expected}] as constants, got {outline(constants)}"
        )
    if any(len(x) != batch_size for x in nest.leaves((memories, steps))):
        raise ValueError(
            f"expected constants with the inputs' batch size of {batch_size}, "
            f"got {outline(constants)}"
        )
    return memories, steps
