"""Time every public layer, loss and optimizer against PyTorch and JAX, through each interface.

Exits with status 1 if a contender fails or gives different results; never because of a timing.
"""

from __future__ import annotations

import argparse
import operator
import statistics
import sys
from collections.abc import Callable

from nnkit.compiler.cpu.threads import usable_cpus

from .markdown import heading, line, ms
from .race import Arena
from .rows import Row
from .worker import ContenderError
from .workloads.wide import FAMILIES, WORKLOADS
from .workloads.wide.trial import INTERFACES

PEERS = ("torch-eager", "jax")
LEAST_RATIO = 0.7
_SIZES = ("small", "large")
Ratios = dict[tuple[str, str, str], list[list[float]]]  # by family, size and interface; one a peer


def _ratio(value: float) -> str:
    return f"{value:.2f}x" if value >= LEAST_RATIO else f"**{value:.2f}x**"


def _measure(arena: Arena, family: str, name: str, size: str, ratios: Ratios) -> None:
    trial = WORKLOADS[name]
    shape = trial.sizes[_SIZES.index(size)]
    rows = [Row(name, shape, interface) for interface in trial.interfaces]
    cells = dict.fromkeys(INTERFACES, "")
    for row, (ours, *theirs) in zip(rows, arena.side_by_side(rows, PEERS), strict=True):
        ratios.setdefault((family, size, row.variant), []).append([t / ours for t in theirs])
        cells[row.variant] = f"{ms(ours)}, {_ratio(min(theirs) / ours)}"
    line(name, shape, *cells.values())


def _summarise(ratios: Ratios, rival: str, pick: Callable[[list[float]], float]) -> None:
    heading(
        f"Against {rival}: geometric means, and how many are below {LEAST_RATIO}x",
        " | ".join(["Family", "Size", *INTERFACES]),
    )
    for family, size in dict.fromkeys(key[:2] for key in ratios):
        columns = [[*map(pick, ratios.get((family, size, name), ()))] for name in INTERFACES]
        line(family, size, *[_summary(found) if found else "" for found in columns])


def _summary(found: list[float]) -> str:
    low = sum(ratio < LEAST_RATIO for ratio in found)
    return f"{_ratio(statistics.geometric_mean(found))}, {low} of {len(found)}"


def main() -> int:
    """Run what the command line selects, and return the exit status."""
    parser = argparse.ArgumentParser("python -m benchmarks.survey", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"classes, or families: {', '.join(FAMILIES)}")
    parser.add_argument("--size", choices=_SIZES)
    parser.add_argument(
        "--quick", action="store_true", help="check the first of each family, at the small size"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in FAMILIES | WORKLOADS]:
        parser.error(f"expected classes or families, got {', '.join(unknown)}")
    sizes = [options.size] if options.size else _SIZES[: 1 if options.quick else 2]
    ratios: Ratios = {}
    failed = False
    with Arena(len(usable_cpus()), options.quick) as arena:
        for family, trials in FAMILIES.items():
            names = [x for x in trials if not options.names or {x, family} & {*options.names}]
            if names:
                title = f"{family}: nnkit's ms a batch, and the faster peer's time over that"
                heading(title, " | ".join(["Class", "Size", *INTERFACES]))
            for name in names[: 1 if options.quick else None]:
                for size in sizes:
                    try:
                        _measure(arena, family, name, size, ratios)
                    except ContenderError as error:
                        failed = True
                        line(name, size, "**failed**")
                        print(error, file=sys.stderr)
    _summarise(ratios, "the faster peer", min)
    _summarise(ratios, "PyTorch alone", operator.itemgetter(0))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
