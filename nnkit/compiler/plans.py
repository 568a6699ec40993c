"""Finding or building the compiled code for a trace."""

from __future__ import annotations

import functools
import importlib
import itertools
import math
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..tensor.op import Shape
from ..tensor.reductions import SUM
from . import rewrites
from .differentiation import Backward, backward_of, differentiable, reading_saved
from .errors import Uncompilable
from .graph import Dim, Graph, Loop, Node, in_order, signature
from .rows import independent_rows
from .saving import worth_saving
from .scheduling import schedule
from .sizes import Outline, generalised
from .skipping import Ranking

if TYPE_CHECKING:
    from .cpu.executable import Executable

MAX_OPS = 2000
MAX_PLANS = 256
LONG_SUM = 8192  # from here on, float32 loses digits that numpy's pairwise sums keep
_compilations = 0
# A plan that is used all the time, at known sizes, is not looked up here and so grows old.
_alive: weakref.WeakValueDictionary[Any, Plan] = weakref.WeakValueDictionary()


def compilation_count() -> int:
    """How many forward and backward passes this process has compiled."""
    return _compilations


def compiled(
    graph: Graph,
    loop: Loop,
    rows: Dim | None,
    wide_sums: bool = False,
    ranking: Ranking | None = None,
    saves: int = 0,
    restores: Sequence[Node] = (),
    device: str = "cpu",
) -> Executable:
    if not all(node.dtype.isnative for node in loop.inputs):
        raise TypeError(
            "expected arrays in this machine's byte order. nk.Tensor and assign convert them, but "
            "setting .data does not."
        )
    # Imported late, since LLVM takes a tenth of a second to load. Both have one interface.
    generator = importlib.import_module(f".{device}.executable", __package__)

    global _compilations
    _compilations += 1
    loop = rewrites.before_scheduling(graph, loop, wide_sums, device)
    return generator.Executable(schedule(graph, loop, rows, ranking, saves), saves, restores)


class Forward(NamedTuple):
    code: Executable
    tracked: list[bool]
    """Which of the loop's outputs have a gradient."""
    saved: dict[Node, Node]
    """The values that the backward pass reads, and its inputs that take them."""
    taped: list[Node]
    """Those of these inputs that come from the tape."""
    reused: list[tuple[Node, int]]
    """The others, and the positions of the outputs that hold them anyway."""
    ranking: Ranking | None
    """If both passes leave out padding."""


class Plan:
    """One graph's code for all sizes. Each variant is compiled when it is first needed."""

    def __init__(self, graph: Graph, loop: Loop, rows: Dim | None, wide_sums: bool) -> None:
        self.graph, self.loop, self.rows, self.wide_sums = graph, loop, rows, wide_sums
        self.inputs = loop.inputs
        self.ops = tuple(node.op for node in in_order(loop.outputs))
        self.used = False
        self.passes: dict[Any, Any] = {}  # what `running` has settled
        self.forward = functools.cache(self._forward)
        self.backward = functools.cache(self._backward)

    def _backward_of(self, wanted: Sequence[bool], seeded: Sequence[int]) -> Backward:
        targets = itertools.compress(self.inputs, wanted)
        return backward_of(self.graph, self.loop, self.rows, targets, seeded)

    def _forward(self, wanted: tuple[bool, ...], device: str) -> Forward:
        loop, rows, saved = self.loop, self.rows, {}
        active = differentiable(loop, itertools.compress(self.inputs, wanted))
        tracked = [node in active for node in loop.outputs]
        if seeded := [position for position, flag in enumerate(tracked) if flag]:
            backward = self._backward_of(wanted, seeded)
            rows = backward.rows
            for node in worth_saving(loop, backward.loop):
                saved[node] = self.graph.input(("saved", node), node.shape, node.dtype)
        extra = [node for node in saved if node not in loop.ys]
        reused = [(saved[y], at) for at, y in enumerate(loop.ys, len(loop.carries)) if y in saved]
        extended = loop._replace(ys=(*loop.ys, *extra))
        ranking = None
        skips = device == "cpu"  # a GPU runs its rows side by side anyway
        if skips and rows and loop.mask is not None and loop.xs[loop.mask].shape[0] is rows:
            ranking = Ranking.of(self.graph, rows)
        code = compiled(
            self.graph, extended, self.rows, self.wide_sums, ranking, len(extra), (), device
        )
        return Forward(code, tracked, saved, [saved[node] for node in extra], reused, ranking)

    def _backward(
        self,
        prepared: tuple[bool, ...],
        wanted: tuple[bool, ...],
        seeded: tuple[int, ...],
        device: str,
    ) -> tuple[Executable, Backward]:
        forward, backward = self.forward(prepared, device), self._backward_of(wanted, seeded)
        loop = reading_saved(self.graph, backward.loop, forward.saved)
        wide_sums = self.wide_sums or backward.rows is not self.rows  # then sums span all rows
        code = compiled(
            self.graph, loop, backward.rows, wide_sums, forward.ranking, 0, forward.taped, device
        )
        return code, backward


class _Keyed:
    """Lets `lru_cache` find a plan by a key, while handing it what building one needs."""

    def __init__(self, key: Any, *parts: Any) -> None:
        self.key, self.parts = key, parts

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: Any) -> bool:
        return bool(self.key == other.key)


@functools.lru_cache(MAX_PLANS)
def _plan(request: _Keyed) -> Plan:
    plan = _alive.get(request.key)
    if plan is None:
        plan = _alive[request.key] = Plan(*request.parts)
    return plan


@functools.lru_cache(MAX_PLANS)
def plan_for(traced: Loop) -> tuple[Plan, tuple[int, ...]] | None:
    """The plan for a trace, and the values of its open sizes. None if an input is empty."""
    if any(0 in node.shape for node in traced.inputs):
        return None
    nodes = in_order(traced.inputs + traced.outputs)
    if len(nodes) > MAX_OPS:
        raise Uncompilable(f"has more than {MAX_OPS} ops", "Split it up, or loop with nk.scan.")
    if any(0 in node.shape for node in nodes):
        raise Uncompilable("computes an empty tensor", "Leave that part out.")
    floats = {dtype.name for dtype in {x.dtype for x in nodes} if dtype.kind == "f"}
    if odd := floats - {"float32", "float64"}:
        raise Uncompilable(f"uses {min(odd)}", "Use float32 or float64.")
    outline, sizes = generalised(traced, nodes)
    graph, loop, rows, key, sums = _rewritten(outline)
    wide_sums = any(
        math.prod(sizes[n.number] if isinstance(n, Dim) else n for n in axes) > LONG_SUM
        for axes in sums
    )
    return _plan(_Keyed((key, wide_sums), graph, loop, rows, wide_sums)), sizes


@functools.lru_cache(MAX_PLANS)
def _rewritten(outline: Outline) -> tuple[Graph, Loop, Dim | None, Any, set[Shape]]:
    """All that a plan needs and that new sizes leave as it is."""
    graph = Graph()
    loop = rewrites.before_differentiation(graph, outline.built(graph))
    rows = independent_rows(loop)
    return graph, loop, rows, signature(loop), _summed_sizes(loop, rows)


def _summed_sizes(loop: Loop, rows: Dim | None) -> set[Shape]:
    """Those that each sum spans, but for the rows. The backward pass may sum along any one axis."""
    found: set[Shape] = set()
    for node in in_order(loop.outputs):
        found.update((size,) for size in node.shape if size is not rows)
        if node.op is SUM:
            spanned = [node.inputs[0].shape[axis] for axis in node.params["axes"]]
            found.add(tuple(size for size in spanned if size is not rows))
    return found


def clear_caches() -> None:
    plan_for.cache_clear()
    _rewritten.cache_clear()
    _plan.cache_clear()
    _alive.clear()
