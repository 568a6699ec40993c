"""A gradient for each example of a batch."""

from __future__ import annotations

from collections.abc import Sequence

from . import creation
from .autograd import grad
from .core import Tensor
from .devices import module_for


def per_example_grad(
    losses: Tensor | Sequence[Tensor],
    xs: Tensor | Sequence[Tensor],
    *,
    retain_graph: bool = False,
    allow_unused: bool = False,
) -> list[Tensor | None]:
    """For each x, the gradients d losses[i] / dx, stacked to (examples, *x.shape).

    There is one backward pass an example, through all that its loss was computed from. So a list
    of losses that were computed one by one takes time in proportion to the examples, and a vector
    that was computed as a batch takes that of a whole batch for each.

    Parameters
    ----------
    losses : a tensor (examples,), or a list of tensors of one element
    xs : Tensor or list of them
    retain_graph : allow another pass through the same graph
    allow_unused : give None for an x that no loss depends on, instead of raising
    """
    if isinstance(losses, Tensor) and losses.ndim != 1:
        raise ValueError(
            "per_example_grad: expected one loss for each example, of shape (examples,), got "
            f"shape {losses.shape}. Reduce the other axes, and not the batch."
        )
    xs = [xs] if isinstance(xs, Tensor) else list(xs)
    count = len(losses)
    if not count:
        raise ValueError("per_example_grad: expected at least one loss, got none")
    found: list[Tensor | None] = [None] * len(xs)
    for at in range(count):
        if isinstance(losses, Tensor):
            loss, seed = losses, module_for(losses.device).zeros(count, losses.dtype)
            seed[at] = 1
        else:
            loss, seed = losses[at], None
        retain = retain_graph or at < count - 1
        grads = grad(loss, xs, grad_outputs=seed, retain_graph=retain, allow_unused=True)
        for position, (x, g) in enumerate(zip(xs, grads, strict=True)):
            if g is not None:
                if (rows := found[position]) is None:
                    rows = found[position] = creation.zeros((count, *x.shape), x.dtype, x.device)
                rows.data[at] = g.data
    for position, rows in enumerate(found):
        if rows is None and not allow_unused:
            raise ValueError(
                f"per_example_grad: no loss depends on xs[{position}], or requires_grad is off on "
                "it. Pass allow_unused=True to get None."
            )
    return found
