"""`explain`: a readable account of what the compiler made of a layer or function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ..tensor.core import Tensor
from ..tensor.modes import modes, switched
from ..tensor.op import Shape
from .plans import Plan
from .program import Apply, BatchedProduct, Nest, Product, Task, WindowedProduct

if TYPE_CHECKING:
    from .cpu.executable import Executable


def explain(target: Callable[..., Any], *args: Any, **kwargs: Any) -> str:
    """Call `target(*args, **kwargs)`, and report on each `scan` and `jit` that it ran.

    The report says whether each was compiled or why not, what left the loop, which kernels remain,
    what is saved for the backward pass, and how long compiling took. n0, n1, ... are sizes that
    can change without compiling again.
    """
    sections: list[str] = []
    with switched("explanation", sections):
        target(*args, **kwargs)
    if sections:
        return "\n\n".join(dict.fromkeys(sections))
    why = "it ran no scan or jit on data" if modes.compiling else "nk.eager() is on"
    return f"{name_of(target)}: not compiled, because {why}"


def name_of(owner: Any) -> str:
    return getattr(owner, "__qualname__", type(owner).__name__)


def note_fallback(message: str) -> bool:
    """Whether `explain` took the message."""
    if modes.explanation is not None:
        modes.explanation.append(f"Not compiled: {message}")
    return modes.explanation is not None


def note_compiled(owner: Any, plan: Plan, inputs: list[Tensor], device: str) -> None:
    if modes.explanation is None:
        return
    wanted = tuple(modes.recording and x.requires_grad for x in inputs)
    forward = plan.forward(wanted, device)
    lines = [f"{name_of(owner)}: compiled", *_pass("forward", forward.code)]
    if any(forward.tracked):
        saved = ", ".join(f"{node.op.name} {_shape(node.shape)}" for node in forward.saved)
        lines.append(f"  saved for backward: {saved or 'nothing'}")
        seeded = tuple(position for position, flag in enumerate(forward.tracked) if flag)
        lines += _pass("backward", plan.backward(wanted, wanted, seeded, device)[0])
    modes.explanation.append("\n".join(lines))


def _pass(title: str, code: Executable) -> Iterator[str]:
    program = code.program
    split = "rows are not independent"
    if program.rows is not None:
        split = f"threads split the {program.rows} rows"
    yield f"  {title} (compile time {code.compile_seconds * 1000:.0f} ms; {split})"
    for heading, tasks in (
        ("hoisted before the loop", program.before),
        ("in the loop" if program.timed else "kernels", program.loop),
        ("hoisted after the loop", program.after),
    ):
        if tasks:
            yield f"    {heading}:"
            yield from (f"      {_task(task)}" for task in tasks)


def _task(task: Task) -> str:
    if isinstance(task, Product):
        return f"product {_shape(task.a.shape)} @ {_shape(task.b.shape)}"
    if not isinstance(task, Nest):
        return f"product {_shape(task.a.shape)}.T @ {_shape(task.b.shape)}"
    if isinstance(task, BatchedProduct):
        *stack, rows, columns, depth = task.extents
        return f"product {_shape((*stack, rows, depth))} @ {_shape((*stack, depth, columns))}"
    if isinstance(task, WindowedProduct):
        return f"product of windows {_shape(task.extents)}"
    names = Counter(x.op.name for x in task.values if isinstance(x, Apply))
    names.update(f"fold by {store.combine.name}" for store in task.stores if store.combine)
    del names["identity"]
    listed = ", ".join(name if n == 1 else f"{n} {name}" for name, n in names.items())
    return f"kernel {_shape(task.extents)}: {listed or 'copy'}"


def _shape(shape: Shape) -> str:
    return f"({', '.join(map(str, shape))})"
