"""An op's gradient rule as a function of numpy arrays, for inputs of given shapes and dtypes.

On small arrays, most of a rule's time goes into making tensors and dispatching ops, which a
backward pass that records nothing does not need. So a rule that is used again and again is run once
on stand-ins, which write down its numpy calls. Being the same calls, they give the same bits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from . import accumulation
from .core import Tensor, wrap
from .dispatch import LARGE
from .op import Op, Shape

PATIENCE = 16  # uses; writing a function takes as long as that many save
_MAX_RULES = 4096
_MAX_INPUTS = 8

written: dict[Any, Callable[..., list[Any]]] = {}
"""Functions of the gradient as a tensor, and the arrays that the op kept: (g, out, *inputs)."""
_uses: dict[Any, int] = {}


class _Variable(NamedTuple):
    text: str
    shape: Shape
    dtype: np.dtype


class _Writer:
    """Stands for a trace."""

    def __init__(self) -> None:
        self.names: dict[str, Any] = {"wrap": wrap, "asarray": np.asarray}
        self.lines: list[str] = []

    def tensor(self, text: str, shape: Shape, dtype: np.dtype) -> Tensor:
        return wrap(_Variable(text, shape, dtype), None, self)

    def _name(self, thing: object) -> str:
        name = f"known{len(self.names)}"
        self.names[name] = thing
        return name

    def number(self, array: np.ndarray) -> Tensor:
        return self.tensor(self._name(array), (), array.dtype)

    def text(self, x: Any) -> str:
        if not isinstance(x, Tensor) or x.trace is not self:
            self.refuse()
        return x.data.text

    def record(self, op: Op, inputs: Sequence[Tensor], params: dict[str, Any]) -> Tensor:
        if any(x.size >= LARGE for x in inputs):  # other code computes those
            self.refuse()
        function = self._name(op.ufunc or functools.partial(op.compute, np, **params))
        text = f"{function}({', '.join(map(self.text, inputs))})"
        shape, dtypes = op.shape(*[x.shape for x in inputs], **params), [x.dtype for x in inputs]
        dtype = dtypes[0] if op.dtype is None else op.dtype(*dtypes, **params)
        result = f"v{len(self.lines)}"
        self.lines.append(f"{result} = {text}" if shape else f"{result} = asarray({text})")
        return self.tensor(result, shape, dtype)

    def refuse(self, *why: str) -> NoReturn:
        raise NotImplementedError


def note_use(
    key: Any, op: Op, wanted: Sequence[bool], g: Tensor, inputs: Sequence[Tensor], params: Any
) -> None:
    """Add the function to `written` if its time has come, and if the rule is made of ops alone."""
    if len(_uses) >= _MAX_RULES:
        _uses.clear()
        written.clear()
    uses = _uses[key] = _uses.get(key, 0) + 1
    if uses != PATIENCE or len(inputs) > _MAX_INPUTS:
        return
    writer, names = _Writer(), [f"x{at}" for at in range(len(inputs))]
    g, y = (writer.tensor(name, g.shape, g.dtype) for name in ("g.data", "out"))
    xs = [writer.tensor(name, x.shape, x.dtype) for name, x in zip(names, inputs, strict=True)]
    try:
        texts = [
            "None" if part is None else "g" if part is g else f"wrap({writer.text(part)})"
            for part in accumulation.pull_back(op, wanted, g, y, xs, params)
        ]
    except NotImplementedError:
        return
    parameters = ", ".join(f"{name}=None" for name in names)
    body = "; ".join([*writer.lines, f"return [{', '.join(texts)}]"])
    exec(f"def rule(g, out, {parameters}): {body}", writer.names)
    written[key] = writer.names.pop("rule")
