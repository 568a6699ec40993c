"""A recurrent product that is normalised over the batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import tensor as ops
from ..compiler import jit
from ..layers.arguments import checked_count, checked_number, checked_positive
from ..layers.initializers import Constant
from ..optim.guard import check_finite
from ..recurrent.whole_batch import current_step
from ..tensor.core import BOOL, INT, Tensor
from ..tensor.modes import modes
from .transform import Transform, named


@named("batch_norm")
class BatchNormTransform(Transform):
    """term = gamma (y W - mean) / √(variance + epsilon), with statistics for each step n of a row.

    In training they are those of the rows that have an n-th real step, wherever their padding is,
    and each moving statistic becomes momentum × itself + (1 - momentum) × the batch's. The moving
    ones serve outside training, when the layer is frozen, and at steps that only one row takes.
    Steps past `steps`, or past the last that training has reached, use the last ones.

    The weights are W (width of y, gate_width), gamma (gate_width,), which starts at 0.1, the moving
    mean and variance, each (steps, gate_width), and the last n reached. The state is n.
    """

    needs_whole_batch = mixes_rows = True

    def __init__(
        self, momentum: float = 0.9, epsilon: float = 1e-3, steps: int = 100, **options: Any
    ) -> None:
        super().__init__(**options)
        self.momentum = checked_number(self, "momentum", momentum, 0, 1)
        self.epsilon = checked_positive(self, "epsilon", epsilon)
        self.steps = checked_count(self, "steps", steps)

    def build(self, input_shape: Any, gate_shape: Any) -> None:
        width = gate_shape[-1]
        self.kernel = self.add_weight((input_shape[-1], width), "orthogonal", name="kernel")
        self.gamma = self.add_weight((width,), Constant(0.1), name="gamma")
        self.moving = [
            self.add_weight((self.steps, width), start, trainable=False, name=f"moving_{name}")
            for name, start in (("mean", "zeros"), ("variance", "ones"))
        ]
        self.reached = self.add_weight((), "zeros", trainable=False, name="reached")

    def get_initial_state(self, batch_size: int) -> list[Any]:
        return [ops.zeros((batch_size,), INT)]

    def call(
        self, previous: Tensor, states: list[Tensor], training: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        (n,) = states
        product = previous @ self.kernel
        known = ops.minimum(n, ops.cast(self.reached, INT))
        mean, variance = (ops.take(table, known, 0) for table in self.moving)
        if training and self.trainable:
            mean, variance = self._of_the_batch(product, n, mean, variance)
        term = self.gamma * (product - mean) * ops.rsqrt(variance + self.epsilon)
        return term, [ops.minimum(n + 1, self.steps - 1)]

    def _of_the_batch(self, product: Tensor, n: Tensor, *moving: Tensor) -> list[Tensor]:
        step = current_step()
        if step is None and modes.trace is not None:
            raise ValueError(f"{self!r} can be trained only by an RNN, or by calls of its cell")
        real = ops.ones((len(n), 1), BOOL, n.device) if step is None else step.real
        count = ops.maximum(ops.sum(real), 1)
        mean = ops.sum(ops.where(real, product, 0), 0) / count
        variance = ops.sum(ops.square(ops.where(real, product - mean, 0)), 0) / count
        several = real & (count > 1)
        used = [ops.where(several, *pair) for pair in zip((mean, variance), moving, strict=True)]
        noted = n, several, *(x.detach() for x in used)
        if step is None:
            self._move(*noted)
        else:
            step.after_loop(self._move, *noted)
        return used

    def _move(self, n: Tensor, counts: Tensor, *used: Tensor) -> None:
        """Take in the statistics that normalised each row at each real step that `counts`."""
        if not counts.any():
            return
        kept = *self.moving, self.reached
        with ops.no_grad():
            largest, *moved = _moved(n, counts, used, kept, self.momentum)
        check_finite(f"the variance of the batch in {self!r}", largest)
        if math.isfinite(largest.item()):
            for weight, values in zip(kept, moved, strict=True):
                weight.assign(values)


@jit
def _moved(
    n: Tensor, counts: Tensor, used: Sequence[Tensor], kept: Sequence[Tensor], momentum: float
) -> list[Tensor]:
    """The largest sum of variances, to be checked; the new tables; and the last n reached."""
    (*tables, reached), steps = kept, len(kept[0])
    # A scatter adds its terms one by one, and the last step's may be many thousands.
    totals, *sums = (
        ops.scatter(n[:, None], ops.where(counts, ops.cast(x, "float64"), 0), (steps, x.shape[1]))
        for x in (counts, *used)
    )
    moved = [
        table + (1 - momentum) * ((total - totals * table) / ops.maximum(totals, 1))
        for table, total in zip(tables, sums, strict=True)
    ]
    last = ops.cast(ops.max(ops.where(counts[:, 0], n, 0)), reached.dtype)
    return [ops.max(sums[1]), *moved, ops.maximum(reached, last)]
