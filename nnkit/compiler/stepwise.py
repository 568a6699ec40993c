"""Proving that a function of sequences treats each step by itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..tensor.core import Tensor, wrap
from ..tensor.indexing import GATHER, POSITIONS
from ..tensor.op import Spec
from ..tensor.reductions import CUMSUM
from ..tensor.shapes import FLIP
from .graph import INPUT, Dim, Graph, Node, in_order
from .sizes import generalised
from .tracing import trace_call

_LENGTHS = 1009, 1013  # no other axis is likely to have these sizes


def is_stepwise(function: Callable[[Tensor], Any], step: Spec) -> bool:
    """Whether `function` of (batch, time, ...) gives at each time a function of that step alone.

    `step` describes (batch, ...). Raises `Uncompilable` if the function cannot be traced.
    """
    numbers = []
    for length in _LENGTHS:
        shape = (step.shape[0], length, *step.shape[1:])
        x = wrap(np.broadcast_to(np.zeros((), step.dtype), shape))
        recording = trace_call(function, [x], {})
        nodes = in_order(recording.loop.inputs + recording.loop.outputs)
        loop = generalised(recording.loop, nodes)[0].built(Graph())
        source, time = loop.constants[0], loop.constants[0].shape[1]
        if not (
            isinstance(time, Dim)
            and loop.ys
            and all(y.shape[1:2] == (time,) for y in loop.ys)
            and all(node is source or _keeps_apart(node, time) for node in in_order(loop.ys))
        ):
            return False
        numbers.append(recording.numbers)
    return numbers[0] == numbers[1]  # or else it reads the length


def _keeps_apart(node: Node, time: Dim) -> bool:
    if not any(time in x.shape for x in node.inputs):
        return node.op is not INPUT or time not in node.shape
    if node.shape.count(time) != 1:
        return False
    if node.op in (FLIP, CUMSUM, POSITIONS):
        return node.params["axis"] not in (None, node.shape.index(time))
    return node.op is not GATHER or time not in node.inputs[0].shape[: len(node.inputs) - 1]
