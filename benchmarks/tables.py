"""The Markdown tables. Each line is printed as soon as it is measured."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from . import first_step, growth, rows
from .contenders import OURS, installed
from .markdown import heading, line, ms
from .measuring import CAN_MEASURE_MEMORY
from .race import Arena
from .rows import Row
from .worker import ContenderError
from .workloads import SPEED_ROWS, WORKLOADS, attention, cells, embedding, gigaflop

TABLES = ("speed", "variants", "odd", "ragged", "embedding", "compile", "start", "memory", "growth")
Item = TypeVar("Item")


class Report:
    """Measures and prints. `positions` picks from each list of sizes, from 1; empty means all."""

    def __init__(self, arena: Arena, peers: Sequence[str], positions: Sequence[int]) -> None:
        self.arena, self.peers, self.positions = arena, peers, positions
        self.failed = False

    def print_tables(self, names: Sequence[str]) -> None:
        """Print the named tables; the name of a workload stands for its lines of "speed"."""
        if workloads := [name for name in SPEED_ROWS if name in names or "speed" in names]:
            self._speed(workloads)
        for name in TABLES[1:]:
            if name in names:
                getattr(self, f"_{name}")()

    def print_gpu_table(self, names: Sequence[str]) -> None:
        """Print the named rows, or all of them for "speed"."""
        chosen = [name for name in rows.GPU_ROWS if name in names or "speed" in names]
        usable = []
        for peer in self.peers:
            if any(peer in rows.GPU_ROWS[name][0] for name in chosen):
                with self._going_on_after_failure(peer):
                    if installed(peer) and self.arena.has_device(peer):
                        usable.append(peer)
                    else:
                        print(f"Skipping {peer}: no build of it that can use the GPU is installed.")
        heading(
            "Both passes on the GPU: median ms in float32, without TF32",
            "Work | Size | nnkit | Fastest peer | Ratio | Target | Result | Other peers",
        )
        for workload in chosen:
            rivals, target = rows.GPU_ROWS[workload]
            for size in self._picked(rows.GPU_SIZES):
                with self._going_on_after_failure(workload, size):
                    self._gpu_line(Row(workload, size), rivals, usable, target)

    def _gpu_line(self, row: Row, rivals: Sequence[str], usable: list[str], target: float) -> None:
        if not (present := [name for name in rivals if name in usable]):
            (ours,) = self.arena.against_itself([row])
            line(row.workload, row.size, ms(ours), "", "", f"{target}x", "", "")
            return
        ours, peers, ratio = self._standings(row, present)
        # A peer that is absent might have been the faster one.
        verdict = _verdict(ratio >= target) if ratio < target or len(peers) == len(rivals) else ""
        shown = peers[0], f"{ratio:.2f}x", f"{target}x", verdict, "; ".join(peers[1:])
        line(row.workload, row.size, ms(ours), *shown)

    def _standings(self, row: Row, names: Sequence[str]) -> tuple[float, list[str], float]:
        """Our seconds, the peers' times as text from the fastest on, and its ratio to ours."""
        seconds = self.arena.against_peers(row, names)
        ours = seconds.pop(OURS)
        peers = [f"{ms(t)} {name}" for name, t in sorted(seconds.items(), key=lambda p: p[1])]
        return ours, peers, min(seconds.values(), default=0) / ours

    def _picked(self, sizes: Iterable[Item]) -> list[Item]:
        numbered = enumerate(sizes, 1)
        return [size for at, size in numbered if not self.positions or at in self.positions]

    @contextmanager
    def _going_on_after_failure(self, *label: object) -> Iterator[None]:
        try:
            yield
        except ContenderError as error:
            self.failed = True
            line(*label, "**failed**")
            print(error, file=sys.stderr)

    def _matrix_rate(self) -> float:
        with self._going_on_after_failure("large matrix product"):
            # The best of three races: a rate that came out too low would let slow rows pass.
            count = 1 if self.arena.quick else 3
            races = [self.arena.against_peers(rows.LARGE_PRODUCT, self.peers) for _ in range(count)]
            return gigaflop(rows.LARGE_PRODUCT) / min(min(race.values()) for race in races)
        return float("nan")

    def _speed(self, workloads: Sequence[str]) -> None:
        matrix_rate = self._matrix_rate()
        heading(
            f"Speed: median ms in float32 on {self.arena.threads} threads, where a large matrix "
            f"product reaches {matrix_rate:.0f} GFLOP/s",
            "Work | Size | nnkit | Fastest peer | Ratio | Target | GFLOP/s | Share of matrix rate "
            "| Result | Other peers",
        )
        of_cells = []
        for workload in workloads:
            for size, target in self._picked(WORKLOADS[workload].targets.items()):
                with self._going_on_after_failure(workload, size):
                    ratio = self._speed_line(Row(workload, size), target, matrix_rate)
                    if ratio and workload in cells.WORKLOADS:
                        of_cells.append(ratio)
        if of_cells:
            mean, target = statistics.geometric_mean(of_cells), rows.LEAST_CELL_MEAN
            print(f"\nGeometric mean of the cells' ratios: {mean:.2f}x; the target is {target}x.")

    def _speed_line(self, row: Row, target: float, matrix_rate: float) -> float:
        ours, peers, ratio = self._standings(row, self.peers)
        rate = gigaflop(row) / ours
        passed = ratio >= target or rate >= rows.PASSING_SHARE_OF_MATRIX_RATE * matrix_rate
        line(
            row.workload,
            row.size,
            ms(ours),
            *([peers[0], f"{ratio:.2f}x"] if peers else ["", ""]),
            f"{target}x",
            *([f"{rate:.0f}", f"{rate / matrix_rate:.0%}"] if rate else ["", ""]),
            _verdict(passed) if peers or passed else "",
            "; ".join(peers[1:]),
        )
        return ratio

    def _variants(self) -> None:
        heading(
            "What the LSTM's options cost: median ms",
            "Option | Size | With | Without | Extra | Target | Result",
        )
        for size in self._picked(rows.CELL_SIZES):
            with self._going_on_after_failure("all", size):
                plain, *others = self.arena.against_itself(
                    [Row("lstm", size, variant) for variant in ("", *rows.VARIANTS)]
                )
                for variant, seconds in zip(rows.VARIANTS, others, strict=True):
                    line(variant, size, *_extra_cost(seconds, plain, rows.MOST_VARIANT_COST))

    def _odd(self) -> None:
        heading(
            "The LSTM at odd sizes",
            "Size | GFLOP/s | Round size | Its GFLOP/s | Share | Target | Result",
        )
        for odd, even in self._picked(rows.ODD_AND_ROUND_SIZES):
            with self._going_on_after_failure(odd):
                pair = [Row("lstm", odd), Row("lstm", even)]
                seconds = self.arena.against_itself(pair)
                rate, full = (gigaflop(row) / t for row, t in zip(pair, seconds, strict=True))
                share, least = rate / full, rows.LEAST_ODD_RATE
                shares = f"{share:.0%}", f"{least:.0%}"
                line(odd, f"{rate:.0f}", even, f"{full:.0f}", *shares, _verdict(share >= least))

    def _ragged(self) -> None:
        heading(
            "The LSTM on rows of very different lengths, and on as many steps in equal rows: ms",
            "Size | Lengths | Real steps | Ragged | Equal | Extra | Target | Result",
        )
        for size in self._picked(rows.RAGGED_SIZES):
            with self._going_on_after_failure(size):
                lengths = cells.ragged_lengths(*size[:2])
                steps = round(lengths.mean())
                ragged, equal = self.arena.against_itself(
                    [Row("lstm", size, "ragged"), Row("lstm", (size[0], steps, *size[2:]))]
                )
                line(
                    size,
                    f"{lengths.min()} to {lengths.max()}",
                    f"{lengths.mean() / size[1]:.0%}",
                    *_extra_cost(ragged, equal * lengths.mean() / steps, rows.MOST_RAGGED_COST),
                )

    def _embedding(self) -> None:
        small, large = sizes = rows.SMALL_AND_LARGE_EMBEDDING
        heading(
            f"A step of fit on {small[0]} by {small[1]} embeddings of width {small[2]}: median ms",
            f"Optimizer | {large[-1]:,} rows | {small[-1]:,} rows | Extra | Target | Result",
        )
        for name in embedding.OPTIMIZERS:
            with self._going_on_after_failure(name):
                few, many = self.arena.against_itself([Row("embedding", s, name) for s in sizes])
                line(name, *_extra_cost(many, few, rows.MOST_LARGE_EMBEDDING_COST))

    def _compile(self) -> None:
        heading(
            "Compiling both passes in a fresh process: the first call less a later one",
            "Work | Size | Seconds | Target | Compilations for other batches and lengths | Result",
        )
        workloads = [*cells.WORKLOADS, *attention.WORKLOADS]
        for workload in (workloads[0], workloads[-1]) if self.arena.quick else workloads:
            row = Row(workload, list(WORKLOADS[workload].targets)[1])
            with self._going_on_after_failure(workload, row.size):
                seconds, more = self.arena.in_fresh_process(OURS, "compile_cost", row)
                most = rows.MOST_COMPILE_SECONDS
                verdict = _verdict(seconds < most and more == 0)
                line(workload, row.size, f"{seconds:.2f}", most, more, verdict)

    def _start(self) -> None:
        heading(
            f"From the start of a process to the end of an LSTM's first step, at {first_step.SIZE}",
            "Measure | nnkit | torch-builtin | Ratio | Target | Result",
        )
        names = [OURS, *{"torch-builtin"}.intersection(self.peers)]
        targets = {"ms": rows.LEAST_START_RATIO, "peak MiB": 1 / rows.MOST_START_MEMORY}
        with self._going_on_after_failure("all"):
            costs = [(1000 * t, size) for t, size in self.arena.from_process_start(names)]
            for (measure, target), ours, *peers in zip(targets.items(), *costs, strict=True):
                comparison = ["", "", f"{target:g}x", ""]
                if peers and (ratio := peers[0] / ours) > 0:  # memory may be unknown
                    comparison[:2] = f"{peers[0]:.0f}", f"{ratio:.2f}x"
                    comparison[3] = _verdict(ratio >= target)
                line(measure, f"{ours:.0f}", *comparison)

    def _memory(self) -> None:
        if not CAN_MEASURE_MEMORY:
            print("\nPeak memory can be measured on Linux only.")
            return
        heading(
            "Peak MiB above a warmed-up process that holds the inputs; the target is PyTorch's",
            "Work | Mode | Size | nnkit | torch-builtin | Result",
        )
        for cell in rows.MEMORY_CELLS:
            for mode in ("training", "inference"):
                for size in self._picked(rows.MEMORY_SIZES):
                    with self._going_on_after_failure(cell, mode, size):
                        self._memory_line(Row(cell, size, mode))

    def _memory_line(self, row: Row) -> None:
        ours = self.arena.in_fresh_process(OURS, "peak_memory", row)
        comparison = ["", ""]
        if "torch-builtin" in self.peers:
            theirs = self.arena.in_fresh_process("torch-builtin", "peak_memory", row)
            comparison = [f"{theirs:.1f}", _verdict(ours <= theirs)]
        line(row.workload, row.variant, row.size, f"{ours:.1f}", *comparison)

    def _growth(self) -> None:
        heading(
            f"At {growth.FACTOR} times one size: median ms, peak MiB allocated, and their factors "
            "beside those that the algorithm requires",
            "Work | Size | ms | Factor | Required | MiB | Factor | Required | Result",
        )
        for entry in self._picked(growth.lines()):
            size = f"{entry.size} from {growth.small_sizes(entry.work)[entry.size]}"
            with self._going_on_after_failure(entry.work, size):
                small, large = self.arena.growth_costs(entry)
                line(
                    entry.work,
                    size,
                    f"{ms(small.seconds)} to {ms(large.seconds)}",
                    f"{large.seconds / small.seconds:.1f}x",
                    f"{entry.time}x",
                    f"{small.mebibytes:.1f} to {large.mebibytes:.1f}",
                    f"{large.mebibytes / small.mebibytes:.1f}x",
                    f"{entry.memory}x",
                    _verdict(entry.allows(small, large)),
                )


def _extra_cost(seconds: float, plain: float, most: float) -> list[str]:
    extras = f"{seconds / plain - 1:+.0%}", f"{most - 1:+.0%}"
    return [ms(seconds), ms(plain), *extras, _verdict(seconds <= most * plain)]


def _verdict(passed: bool) -> str:
    return "pass" if passed else "**miss**"
