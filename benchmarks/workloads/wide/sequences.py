"""Recurrent layers, cells and transforms. Inputs and memories are as wide as the state."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit import attention, layers, recurrent

from ...contenders.namespace import Array
from ...rows import Shape
from .. import attention_equations, cell_equations
from ..paper_cells import CoupledOscillatorCell
from ..workload import Draws
from . import sequence_peers as peers
from .cases import LayerCase, Sizes
from .sequence_peers import batch_major

_STEPS: Sizes = (12, 30, 40), (28, 60, 120)  # batch, steps, units
_FACTORED: Sizes = (12, 30, 36), _STEPS[1]  # widths that a tensor train need not pad
_TREES: Sizes = (12, 31, 40), (72, 63, 120)  # batch, nodes, units
_READINGS: Sizes = (12, 14, 22, 40), (28, 24, 36, 120)  # batch, steps, frames, units
_CLASSES = 45
Equations = Callable[..., Array]


def _layer(make: Callable[[int], Any], torch: Equations, jax: Equations, **more: Any) -> LayerCase:
    """`make` is given the units. A cell gets an `RNN` around it."""

    def made(_: Any, size: Shape) -> Any:
        found = make(size[-1])
        return recurrent.RNN(found, True) if isinstance(found, recurrent.Cell) else found

    return LayerCase(made, more.pop("sizes", _STEPS), torch, jax, **more)


def _written(make: Callable[[int], Any], equations: Equations, **more: Any) -> LayerCase:
    return _layer(make, equations, equations, **more)


def _looped(make: Callable[[int], Any], equations: Equations, **more: Any) -> LayerCase:
    return _written(make, batch_major(equations), **more)


def _around_lstm(make: Callable[[int], Any], around: Equations) -> LayerCase:
    """`around(lstm, x, *weights)`, with PyTorch's kernel and its layout."""

    def using(lstm: Equations) -> Equations:
        return lambda peer, *arrays: around(functools.partial(lstm, peer), *arrays)

    versions = using(peers.built_in_lstm), using(peers.looped_lstm)
    return _layer(make, *versions, torch_layout=peers.transposed)


def _in_a_kernel(
    make: Callable[[int], Any], torch: Equations, jax: Equations, layout: Any = peers.transposed
) -> LayerCase:
    return _layer(make, torch, batch_major(jax), torch_layout=layout)


def _sequences_of(kind: Any) -> Callable[[int], Any]:
    return functools.partial(kind, return_sequences=True)


def _wrapped(kind: Any, *arguments: Any) -> Callable[[int], Any]:
    return lambda units: kind(recurrent.LSTMCell(units), *arguments)


def _transformed(kind: Any, **options: Any) -> Callable[[int], Any]:
    return lambda units: attention.TransformCell(recurrent.LSTMCell(units), kind(**options))


def _with_constants(layer: Any, x: Any, *constants: Any, **options: Any) -> Any:
    return layer(x, constants=list(constants), **options)


def _attending(make: Callable[[int], Any], equations: Equations, *strides: int) -> LayerCase:
    """With a memory for each of `strides`, which divide the frames."""

    def inputs(size: Shape, draws: Draws) -> list[np.ndarray]:
        batch, steps, frames, units = size
        return [draws.normal(batch, n, units) for n in (steps, *[frames // s for s in strides])]

    return _looped(make, equations, sizes=_READINGS, inputs=inputs, call=_with_constants)


def _steering(size: Shape, draws: Draws) -> list[np.ndarray]:
    """One more column, from 0 to 1."""
    return [np.concatenate([draws.normal(*size), draws.normal(*size[:2], 1) % 1], -1)]


def _full_binary_trees(size: Shape, draws: Draws) -> list[np.ndarray]:
    parents = [(size[1] + 1 + node) // 2 for node in range(size[1] - 1)] + [-1]
    return [draws.normal(*size), np.tile(np.array(parents, np.int32), (size[0], 1))]


def _feedback() -> attention.Transform:
    return attention.LabelFeedback(_CLASSES, droplm=peers.FED_BACK, readout=layers.Dense(_CLASSES))


_RECURRENT = {
    "LSTM": _in_a_kernel(_sequences_of(recurrent.LSTM), peers.built_in_lstm, cell_equations.lstm),
    "GRU": _in_a_kernel(
        _sequences_of(recurrent.GRU), peers.built_in_gru, cell_equations.gru, peers.gru_layout
    ),
    "SimpleRNN": _in_a_kernel(
        _sequences_of(recurrent.SimpleRNN), peers.built_in_elman, cell_equations.elman
    ),
    "RHN": _looped(_sequences_of(recurrent.RHN), cell_equations.rhn),
    "RNN": _looped(lambda n: CoupledOscillatorCell(n, *cell_equations.CORNN), cell_equations.cornn),
    "LayerNormLSTMCell": _looped(recurrent.LayerNormLSTMCell, cell_equations.layer_norm_lstm),
    "LayerNormGRUCell": _looped(recurrent.LayerNormGRUCell, cell_equations.layer_norm_gru),
    "HyperLSTMCell": _looped(recurrent.HyperLSTMCell, cell_equations.hyper_lstm),
    "FactorizedLSTMCell": _looped(recurrent.FactorizedLSTMCell, cell_equations.factorized_lstm),
    "TensorTrainLSTMCell": _written(
        recurrent.TensorTrainLSTMCell, peers.tensor_train_lstm, sizes=_FACTORED
    ),
    "CarryGateCell": _looped(recurrent.CarryGateCell, cell_equations.carry_gate),
    "TimeGatedGRUCell": _looped(
        recurrent.TimeGatedGRUCell, cell_equations.time_gated_gru, inputs=_steering
    ),
    "AttentionalGRUCell": _looped(
        recurrent.AttentionalGRUCell, cell_equations.attentional_gru, inputs=_steering
    ),
    "ContextGRUCell": _looped(
        recurrent.ContextGRUCell,
        cell_equations.context_gru,
        inputs=lambda size, draws: [draws.normal(*size), draws.normal(size[0], size[2])],
        call=_with_constants,
    ),
    "EchoStateCell": _in_a_kernel(
        recurrent.EchoStateCell, peers.built_in_elman, cell_equations.elman
    ),
    "Bidirectional": _in_a_kernel(
        lambda units: recurrent.Bidirectional(recurrent.LSTM(units, return_sequences=True)),
        functools.partial(peers.built_in_lstm, both=True),
        peers.bidirectional_lstm,
    ),
    "StackedRNNCells": _in_a_kernel(
        lambda units: recurrent.StackedRNNCells([recurrent.LSTMCell(units) for _ in range(2)]),
        peers.built_in_lstm,
        peers.stacked_lstms,
    ),
    "ResidualCell": _around_lstm(
        _wrapped(recurrent.ResidualCell), lambda lstm, x, *weights: x + lstm(x, *weights)
    ),
    "DropoutCell": _written(
        _wrapped(recurrent.DropoutCell, *[peers.RATE] * 3), peers.dropped_lstm, draws=True
    ),
    "ZoneoutCell": _written(
        _wrapped(recurrent.ZoneoutCell, peers.RATE), peers.zoned_lstm, draws=True
    ),
    "TreeLSTM": _written(
        recurrent.TreeLSTM, peers.full_binary_trees, sizes=_TREES, inputs=_full_binary_trees
    ),
}

_TRANSFORMS = {
    "ZeroTransform": _around_lstm(
        _transformed(attention.ZeroTransform), lambda lstm, *arrays: lstm(*arrays)
    ),
    "ProductTransform": _around_lstm(
        _transformed(attention.ProductTransform), lambda lstm, x, w, u, b, k: lstm(x, w, u + k, b)
    ),
    "RecurrentTransform": _around_lstm(
        _transformed(attention.RecurrentTransform), lambda lstm, x, w, u, b: lstm(x, w, 2 * u, b)
    ),
    # At this momentum the moving statistics are worked out, but stay as the peers have them.
    "BatchNormTransform": _written(
        _transformed(attention.BatchNormTransform, momentum=1), peers.batch_normalised_lstm
    ),
    "LabelFeedback": _written(
        _transformed(_feedback),
        peers.label_feedback,
        inputs=lambda size, draws: [
            draws.normal(*size),
            draws.integers(_CLASSES, *size[:2]),
        ],
        draws=True,
    ),
    "ListAttention": _attending(
        _transformed(attention.ListAttention), attention_equations.additive_list, 1
    ),
    "TransformCell": _attending(
        _transformed(attention.ListAttention, distance="dot", momentum="conv2d"),
        attention_equations.dot_with_location,
        1,
    ),
    "TimeAttention": _attending(_transformed(attention.TimeAttention), peers.joined_memories, 1, 1),
    "TreeAttention": _attending(
        _transformed(attention.TreeAttention), peers.two_levels(False), 1, 2
    ),
    "BinAttention": _attending(_transformed(attention.BinAttention), peers.two_levels(True), 1, 2),
    "GaussianWindow": _attending(
        _transformed(attention.GaussianWindow, beam=attention_equations.BEAM, end_cost=0),
        attention_equations.gaussian_window,
        1,
    ),
    "ConditionalGRUCell": _attending(attention.ConditionalGRUCell, peers.conditional_gru, 1),
}

CASES: dict[str, LayerCase] = _RECURRENT | _TRANSFORMS
