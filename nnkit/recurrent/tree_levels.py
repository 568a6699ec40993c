"""Checking a batch of trees, and sorting their nodes into levels."""

from __future__ import annotations

import numpy as np

from ..layers.checks import whole_numbers
from ..tensor.core import INT, Tensor
from ..tensor.modes import modes


class Levels:
    """The real nodes of a batch, checked, and sorted from the deepest level to the roots.

    Levels go by depth, so each reads only the one before, and cost stays linear in the nodes.
    Each level has a few spare slots, so that its size is one that the compiler has seen before.

    Attributes
    ----------
    places : (nodes,): the index of each real node in the flattened batch, in that order
    slots : (nodes,): the slot of each
    sources : (slots,): the index in the flattened batch of each slot's input
    levels : a slice of the slots for each level; at least one
    links : (slots, 2): the parent's index in its level, or -1 for none, and 1 for a right child
    """

    def __init__(self, parents: Tensor, mask: Tensor | None, binary: bool) -> None:
        real = np.ones(parents.shape, bool) if mask is None else mask.numpy()
        flat, counts = real.ravel().nonzero()[0], real.sum(1)
        rows = np.arange(len(real)).repeat(counts)
        firsts, numbers = (counts.cumsum() - counts).repeat(counts), np.arange(len(rows))
        self._rows, self._numbers, self.places = rows, numbers - firsts, flat
        given = parents.numpy().ravel()[flat]
        if given.dtype.kind == "f":
            given = whole_numbers("parents", Tensor(given)).numpy()
        if modes.in_trial and not given.any():  # shapes are being found by a run on zeros
            given = self._numbers - 1
        for node in ((given < -1) | (given >= counts[rows])).nonzero()[0][:1]:
            expected = f"parents from -1 to {counts[rows[node]] - 1}"
            raise self._error(expected, str(given[node]), node)
        above = firsts + given.astype(INT)
        self._roots = (given < 0).nonzero()[0]
        above[self._roots] = -1
        depths = self._depths(above)

        sizes = np.bincount(depths, minlength=1)
        in_level = np.empty_like(depths)
        in_level[depths.argsort(kind="stable")] = numbers - (sizes.cumsum() - sizes).repeat(sizes)
        widths = _rounded_up(sizes)
        ends = widths[::-1].cumsum()
        bounds = [0, *ends.tolist()]
        self.levels = list(map(slice, bounds, bounds[1:]))
        self.slots = (ends[::-1] - widths)[depths] + in_level
        self.sources = np.full(bounds[-1], flat[0] if len(flat) else 0)
        self.sources[self.slots] = flat
        self.links = np.zeros((bounds[-1], 2), INT)
        self.links[:, 0] = -1
        self.links[self.slots, 0] = np.append(in_level, -1)[above]
        if binary:
            self.links[self.slots, 1] = self._sides(above)

    def _depths(self, above: np.ndarray) -> np.ndarray:
        """By pointer jumping: each round doubles the distance that a node looks up."""
        # The index -1 reaches one more entry, which stands for all that is above the roots.
        ancestors = np.append(above, -1)
        depths = (ancestors >= 0).astype(INT)
        for _ in range(len(above).bit_length()):
            depths += depths[ancestors]
            ancestors = ancestors[ancestors]
            if ancestors.max() < 0:
                break
        for node in ancestors[ancestors >= 0][:1]:
            raise self._error("a tree, with -1 as the root's parent", "a cycle", node)
        return depths[:-1]

    def _sides(self, above: np.ndarray) -> np.ndarray:
        children = np.bincount(above[above >= 0])
        for node in np.flatnonzero(children > 2)[:1]:
            raise self._error('at most 2 children in mode "binary"', str(children[node]), node)
        sides = np.ones_like(above)
        sides[np.unique(above, return_index=True)[1]] = 0
        return sides

    def rows_of_roots(self) -> np.ndarray:
        rows = self._rows[self._roots]
        for node in self._roots[1:][rows[1:] == rows[:-1]][:1]:
            raise self._error("one root a row (padding needs a mask)", "another", node)
        return rows

    def _error(self, expected: str, got: str, node: int) -> ValueError:
        where = f"node {self._numbers[node]} of row {self._rows[node]}"
        return ValueError(f"expected {expected}, got {got} at {where}")


def _rounded_up(sizes: np.ndarray) -> np.ndarray:
    """To multiples of 4 that have at most three significant bits."""
    step = np.maximum(4, 2 ** np.frexp(sizes)[1].astype(INT) // 8)
    return -(-sizes // step) * step
