"""What a row is, and the sizes and targets of the tables that are not "speed"."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

Shape: TypeAlias = tuple[int, ...]


class Row(NamedTuple):
    """One piece of work, which every contender builds from the same arrays."""

    workload: str
    size: Shape
    variant: str = ""


# batch, steps, inputs, units
CELL_SIZES: list[Shape] = [
    (1, 200, 16, 32),
    (16, 100, 32, 64),
    (32, 100, 128, 256),
    (64, 50, 512, 512),
]

LEAST_CELL_MEAN = 2.5  # of the ratios of all cells at all sizes

GPU_SIZES = CELL_SIZES[1:]
GPU_ROWS = {  # the peers of each, and the least acceptable ratio of the fastest one's time to ours
    "lstm": (("torch-builtin",), 0.8),  # cuDNN
    **dict.fromkeys(["gru", "layer-norm-lstm", "cornn"], (("torch-compile", "jax"), 2.0)),
}

LARGE_PRODUCT = Row("matmul", (2048, 2048))
PASSING_SHARE_OF_MATRIX_RATE = 0.8

VARIANTS = ("mask", "recurrent dropout", "final states", "all states")
MOST_VARIANT_COST = 1.15

ODD_AND_ROUND_SIZES = [
    ((16, 100, 50, 50), (16, 100, 48, 48)),
    ((32, 100, 100, 100), (32, 100, 96, 96)),
    ((32, 100, 200, 200), (32, 100, 192, 192)),
    ((20, 35, 650, 650), (20, 35, 640, 640)),
    ((7, 100, 32, 64), (8, 100, 32, 64)),
    ((15, 100, 32, 64), (16, 100, 32, 64)),
    ((33, 100, 128, 256), (32, 100, 128, 256)),
]
LEAST_ODD_RATE = 0.8

# The steps are those of the longest row; about a quarter of all steps are real.
RAGGED_SIZES = [(16, 400, 32, 64), (32, 400, 128, 256), (64, 200, 512, 512)]
MOST_RAGGED_COST = 1.3

# batch, steps, width, rows of the table
SMALL_AND_LARGE_EMBEDDING = (32, 20, 32, 10_000), (32, 20, 32, 1_000_000)
MOST_LARGE_EMBEDDING_COST = 1.3

MOST_COMPILE_SECONDS = 0.5
OTHER_BATCHES_AND_LENGTHS = [(1, 1), (3, 7), (16, 33), (37, 150)]

LEAST_START_RATIO, MOST_START_MEMORY = 4, 0.5  # against PyTorch

MEMORY_CELLS = ("lstm", "gru")
MEMORY_SIZES = [(32, steps, 64, 128) for steps in (100, 1_000, 10_000)]
