"""Measure nnkit against its peers, and print Markdown tables.

Exits with status 1 if a contender fails or gives different results; never because of a timing.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Collection

import nnkit as nk
from nnkit.compiler.cpu.threads import usable_cpus

from .contenders import OURS, PEERS, installed
from .race import Arena
from .rows import GPU_ROWS
from .tables import TABLES, Report
from .workloads import SPEED_ROWS


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"expected some of {', '.join(known)}, got {unknown}")
        return text.split(",")

    return parse


def _parser(cores: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only",
        type=_names([*TABLES, *SPEED_ROWS]),
        help=f"comma-separated tables ({', '.join(TABLES)}) "
        f"or speed rows ({', '.join(SPEED_ROWS)})",
    )
    parser.add_argument(
        "--size",
        type=_names("1234567"),
        help="comma-separated positions in each list of sizes, from 1",
    )
    parser.add_argument(
        "--contenders",
        type=_names([OURS, *PEERS]),
        help=f"comma-separated, from {', '.join(PEERS)}; {OURS} always runs",
    )
    parser.add_argument(
        "--device",
        choices=("cpu", "cuda"),
        default="cpu",
        help=f"cuda has only the speed rows {', '.join(GPU_ROWS)}, at the three larger sizes",
    )
    parser.add_argument("--threads", type=int, choices=range(1, cores + 1), default=cores)
    parser.add_argument(
        "--quick",
        action="store_true",
        help="check results on the first sizes, with rough timings and without torch-compile",
    )
    return parser


def _gpu_obstacle(options: argparse.Namespace) -> str:
    """Why the selection cannot run on a GPU, if so."""
    known = {"speed", OURS, *GPU_ROWS, *[peer for peers, _ in GPU_ROWS.values() for peer in peers]}
    if others := {*(options.only or ()), *(options.contenders or ())} - known:
        return f"--device cuda does not measure {', '.join(sorted(others))}."
    try:
        nk.device("cuda")
    except (ImportError, RuntimeError) as error:
        return str(error)
    return ""


def main() -> int:
    """Run what the command line selects, and return the exit status."""
    cores = sorted(usable_cpus())
    options = _parser(len(cores)).parse_args()
    on_gpu = options.device == "cuda"
    if on_gpu and (obstacle := _gpu_obstacle(options)):
        print(obstacle, file=sys.stderr)
        return 1
    if hasattr(os, "sched_setaffinity"):  # workers inherit it, and JAX obeys no other limit
        os.sched_setaffinity(0, cores[: options.threads])
    usual = [name for name in PEERS if not (options.quick and name == "torch-compile")]
    peers = [name for name in options.contenders or usual if name != OURS]
    if not on_gpu and (missing := [name for name in peers if not installed(name)]):
        print(f"Missing {', '.join(missing)}: install nnkit's [peers] extra.", file=sys.stderr)
        return 1
    positions = [int(size) for size in options.size or ("1" if options.quick else ())]
    with Arena(options.threads, options.quick, options.device) as arena:
        report = Report(arena, peers, positions)
        (report.print_gpu_table if on_gpu else report.print_tables)(options.only or TABLES)
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(main())
