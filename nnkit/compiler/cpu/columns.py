"""Nests that only fold along their second last loop, as a sum over positions of each channel does.

Run as they stand, they would load and store each total at every turn, and wait for it to arrive.
"""

from __future__ import annotations

from ..program import Axis, Expr, Load, Nest, Store, axes_of
from .ir import Value, intrinsic
from .nests import NestEmitter, combined

_LINES = 16  # folded in registers; so few are all still in the cache for the next vector


def folds_columns(nest: Nest) -> bool:
    line, inner = len(nest.extents) - 2, len(nest.extents) - 1
    accesses: list[Load | Store] = [*nest.stores, *[x for x in nest.values if isinstance(x, Load)]]
    terms = [term for part in accesses for index in part.indices for term, _ in index.terms]
    return (
        type(nest) is Nest
        and line >= 0
        and not nest.ordered
        and not any(isinstance(term, Expr) for term in terms)
        and all(x.combine and axes_of(*x.indices) & {line, inner} == {inner} for x in nest.stores)
        # Anything else of a line would be computed again for each vector.
        and all(isinstance(x, Load) for x in nest.values if max(x.axes, default=-1) == line)
    )


class ColumnFoldEmitter(NestEmitter):
    """Each turn of the inner loop covers several lines, that is turns of the loop around it."""

    def _outer_loops(self, depth: int) -> None:
        if depth < self.inner - 1:
            super()._outer_loops(depth)
            return
        self._evaluate_level(depth - 1)
        start, stop = self.spans[depth]
        with self.code.loop(start, stop, _LINES) as band:
            self.lines = band.counter, intrinsic("smin", band.counter + _LINES, stop)
            self.values[Axis(depth)] = band.counter
            self._inner_loop()

    def _stored_values(self) -> dict[int, Value]:
        stores = self.nest.stores
        firsts = [self._identity(store).spread(self.lanes) for store in stores]
        with self.code.loop(*self.lines, 1, firsts) as line:
            self.values[Axis(self.inner - 1)] = line.counter
            self._evaluate_level(self.inner - 1)
            for load in self.nest.values:
                if isinstance(load, Load) and self.inner in load.axes:
                    self.accesses[id(load)] = self._access(load)
            terms = super()._stored_values()
            pairs = zip(stores, line.carried, strict=True)
            line.carried = [combined(x.combine, total, terms[id(x)]) for x, total in pairs]
        self.values.pop(Axis(self.inner), None)  # it was made inside that loop
        return dict(zip(map(id, stores), line.carried, strict=True))
