"""How time and memory grow when one size of a piece of work is multiplied by ten."""

from __future__ import annotations

import gc
import inspect
import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import nnkit as nk
from nnkit import attention, layers, losses, optim, recurrent

from .contenders import with_nnkit
from .workloads.workload import Draws

FACTOR = 10
MOST_EXTRA_TIME = 1.5  # the larger work no longer fits the caches
MOST_EXTRA_MEMORY, SPARE_MEBIBYTES = 1.2, 1.0
_TIMED_SECONDS, _LEAST_RUNS = 0.2, 3

Run: TypeAlias = Callable[[], Any]


class Cost(NamedTuple):
    seconds: float
    mebibytes: float
    """The peak of what a run allocates, without the array that it returns, if any."""


class Growth(NamedTuple):
    """A line of the table. The last two are the factors that the algorithm requires."""

    work: str
    size: str
    time: int = FACTOR
    memory: int = FACTOR

    def allows(self, small: Cost, large: Cost) -> bool:
        most = MOST_EXTRA_MEMORY * self.memory * small.mebibytes + SPARE_MEBIBYTES
        in_time = large.seconds <= MOST_EXTRA_TIME * self.time * small.seconds
        return in_time and large.mebibytes <= most


def _fitting(parts: list[layers.Layer], loss: Any, x: Any, y: Any, batch: int) -> Run:
    model = nk.Sequential(parts)
    model.compile(optim.Adam(), loss)
    return lambda: model.fit(x, y, batch_size=batch, verbose=0)


def _both_passes(forward: Callable[..., nk.Tensor], layer: Any, *inputs: np.ndarray) -> Run:
    """The gradients of the inputs, and of the weights of `layer`, if there is one."""
    leaves = with_nnkit.leaves(list(inputs))
    cotangent = np.ones(forward(*leaves).shape, np.float32)
    wanted = [*leaves, *(layer.weights if layer else ())]
    return with_nnkit.both_passes(lambda: forward(*leaves), wanted, cotangent).run


def _masked_lstm(batch: int = 16, length: int = 100) -> Run:
    draws = Draws()
    real = np.arange(length) < np.linspace(length / 2, length, batch)[:, None]
    ids = (1 + draws.integers(99, batch, length)) * real
    parts = [layers.Embedding(100, 32, mask_zero=True), recurrent.LSTM(64), layers.Dense(1)]
    return _fitting(parts, "mse", ids, draws.normal(batch), batch)


def _decoder(batch: int = 16, length: int = 20, frames: int = 20) -> Run:
    cell = attention.TransformCell(recurrent.LSTMCell(64), "attention_list")
    layer, draws = recurrent.RNN(cell, return_sequences=True), Draws()
    inputs = draws.normal(batch, length, 64), draws.normal(batch, frames, 64)
    return _both_passes(lambda x, memory: layer(x, constants=[memory]), layer, *inputs)


def _self_attention(batch: int = 4, length: int = 64) -> Run:
    layer = attention.MultiHeadAttention(4, 16)
    return _both_passes(lambda x: layer(x, x), layer, Draws().normal(batch, length, 64))


def _ctc(batch: int = 16, length: int = 100, classes: int = 30) -> Run:
    draws, counts = Draws(), (np.full(batch, 20), np.full(batch, length))
    labels, logits = (
        1 + draws.integers(classes - 1, batch, 20),
        draws.normal(batch, length, classes),
    )
    return _both_passes(lambda x: losses.ctc_loss(labels, x, *counts, blank=0), None, logits)


def _crf(batch: int = 16, length: int = 100, tags: int = 16) -> Run:
    draws = Draws()
    right = draws.integers(tags, batch, length)
    scores = draws.normal(batch, length, tags), draws.normal(tags, tags)
    return _both_passes(lambda *x: losses.crf_log_likelihood(right, *x), None, *scores)


def _convolution(batch: int = 8, height: int = 32) -> Run:
    layer = layers.Conv2D(32, 3, padding="same", activation="relu")
    return _both_passes(layer, layer, Draws().normal(batch, height, 32, 16))


def _softmax(length: int = 20, vocabulary: int = 2000) -> Run:
    x, y = Draws().integers(vocabulary, 2, 16, length)
    parts = [layers.Embedding(vocabulary, 64), layers.Dense(vocabulary, "softmax")]
    return _fitting(parts, "sparse_categorical_crossentropy", x, y, len(x))


def _beam_search(length: int = 20, vocabulary: int = 500, width: int = 4) -> Run:
    rnn = recurrent.LSTM(64, return_sequences=True)
    model = nk.Sequential([layers.Embedding(vocabulary, 32), rnn, layers.Dense(vocabulary)])
    model.build((None, None))
    step, state, constants = attention.cell_decoder(model, batch_size=8)
    return lambda: attention.beam_search(step, state, 1, None, length, width, constants)


def _perceptron() -> list[layers.Layer]:
    return [layers.Dense(64, "relu"), layers.Dense(8)]


def _predicting(rows: int = 10_000) -> Run:
    model, x = nk.Sequential(_perceptron()), Draws().normal(rows, 64)
    return lambda: model.predict(x, batch_size=128, verbose=0)


def _epoch(rows: int = 5000) -> Run:
    draws = Draws()
    return _fitting(_perceptron(), "mse", draws.normal(rows, 64), draws.normal(rows, 8), 128)


WORKS: dict[str, Any] = {  # each takes its sizes by name, and their defaults are the small ones
    "masked LSTM, fit": _masked_lstm,
    "attention decoder": _decoder,
    "MultiHeadAttention": _self_attention,
    "CTC": _ctc,
    "CRF": _crf,
    "Conv2D": _convolution,
    "embedding and softmax, fit": _softmax,
    "beam search": _beam_search,
    "predict": _predicting,
    "epoch of fit": _epoch,
}
_NOT_LINEAR = [
    Growth("MultiHeadAttention", "length", FACTOR**2, FACTOR**2),  # training keeps the weights
    Growth("CRF", "tags", time=FACTOR**2),
    Growth("predict", "rows", memory=1),
    Growth("epoch of fit", "rows", memory=1),
]


def small_sizes(work: str) -> dict[str, int]:
    parameters = inspect.signature(WORKS[work]).parameters
    return {name: parameter.default for name, parameter in parameters.items()}


def lines() -> list[Growth]:
    """One for each size of each work."""
    listed = {line[:2]: line for line in _NOT_LINEAR}
    pairs = [(work, size) for work in WORKS for size in small_sizes(work)]
    return [listed.get(pair, Growth(*pair)) for pair in pairs]


def costs(line: Growth) -> tuple[Cost, Cost]:
    """At the small sizes, and with one of them multiplied."""
    make, small = WORKS[line.work], small_sizes(line.work)[line.size]
    return _cost(make()), _cost(make(**{line.size: FACTOR * small}))


def _cost(run: Run) -> Cost:
    from nnkit.compiler.cpu import memory

    run()
    times: list[float] = []
    while sum(times) < _TIMED_SECONDS or len(times) < _LEAST_RUNS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    gc.collect()
    memory.drop_free_blocks()  # or they would be used again without being counted
    tracemalloc.start()  # which numpy's arrays report to, and compiled code has no others
    try:
        result = run()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    returned = result.nbytes if isinstance(result, np.ndarray) else 0
    return Cost(statistics.median(times), (peak - returned) / 2**20)
