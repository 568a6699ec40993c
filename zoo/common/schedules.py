"""The schedule of learning rates that most scripts follow."""

from __future__ import annotations

import math

from nnkit.optim.schedules import CosineDecay


def cosine_schedule(
    rate: float, rows: int, batch_size: int, epochs: int, warm_up: float = 0
) -> CosineDecay:
    """From `rate` down to 0 over all the updates of `epochs` passes through `rows` examples.

    In the first `warm_up` share of them it rises instead, in a straight line from 0 to `rate`.
    """
    updates = epochs * math.ceil(rows / batch_size)
    rising = int(warm_up * updates)
    if not rising:
        return CosineDecay(rate, updates)
    return CosineDecay(0.0, updates - rising, warmup_target=rate, warmup_steps=rising)
