"""Compare every general cell, at equal size, on Bach's chorales.

    nnkit-zoo chorales
    nnkit-zoo chorales --cells lstm gru rhn --weights 300000

Each model reads the piano keys that sound at one quarter note, and gives every key's chance of
sounding at the next. The score is the negative log-likelihood (NLL) of a step, in nats.
"""

from __future__ import annotations

import bisect
import functools
import math
import sys
import time
from typing import Any, NamedTuple

import numpy as np

import nnkit as nk
from nnkit import layers, losses, optim, recurrent

from .common import Run, Score, Script, at_least, cosine_schedule, plots
from .data import jsb
from .data.jsb import KEYS
from .parts.cells import CELLS, input_width

WEIGHTS, QUICK_WEIGHTS = 150_000, 20_000
EPOCHS, QUICK_EPOCHS = 25, 3
QUICK_CELLS = ["lstm", "gru"]  # compiling all would take longer than training them
BATCH_SIZE = 8
LEARNING_RATE = 0.01
INPUT_DROPOUT, DROPOUT = 0.1, 0.5  # with less, the models overfit within a dozen epochs
FIRST_LOGIT = math.log(4 / (KEYS - 4))  # four voices
# At its default ranks a tensor train of this size would be several times as wide as the others.
CELL_OPTIONS = {"tensor_train_lstm": {"ranks": (20, 20)}}
GOAL, PUBLISHED = 8.6, {"lstm": 8.45, "gru": 8.43}  # Bai, Kolter and Koltun (2018)


def build_model(cell: str = "lstm", units: int = 128) -> nk.Sequential:
    """A piano roll (batch, time, KEYS) to logits of the keys at the next step, of that shape."""
    width = input_width(cell, units, KEYS)
    return nk.Sequential(
        [
            nk.Input((None, KEYS)),
            layers.Dropout(INPUT_DROPOUT),
            *([layers.Dense(width)] if width != KEYS else []),
            recurrent.RNN(CELLS[cell](units, **CELL_OPTIONS.get(cell, {})), return_sequences=True),
            layers.Dropout(DROPOUT),
            layers.Dense(KEYS, bias_initializer=nk.initializers.Constant(FIRST_LOGIT)),
        ]
    )


def units_for(cell: str, weights: int) -> int:
    """The width, a multiple of 4, at which the whole model has about so many `weights`."""

    @functools.cache
    def excess(units: int) -> int:
        return build_model(cell, units).count_params() - weights

    widest = 8
    while excess(widest) < 0:
        widest *= 2
    widths = range(widest // 2, widest + 1, 4)
    above = bisect.bisect_left(widths, 0, key=excess)
    return min(widths[max(above - 1, 0) : above + 1], key=lambda units: abs(excess(units)))


def shifted(rolls: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Inputs, and targets one step further on."""
    return [roll[:-1] for roll in rolls], [roll[1:] for roll in rolls]


def markov_nll(training: list[np.ndarray], held_out: list[np.ndarray]) -> float:
    """The baseline: each key's chance given only whether it sounded before, by counts plus ½."""
    counts, keys = np.full((KEYS, 2, 2), 0.5), np.arange(KEYS)
    before, now = (np.concatenate(part).astype(int) for part in shifted(training))
    np.add.at(counts, (keys, before, now), 1)
    chances = counts / counts.sum(-1, keepdims=True)
    before, now = (np.concatenate(part).astype(int) for part in shifted(held_out))
    return float(-np.log(chances[keys, before, now]).sum(-1).mean())


class Stopwatch(nk.callbacks.Callback):
    """Logs the processor time that an epoch's training took, without its validation."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.started = time.process_time()

    def on_test_begin(self, logs: Any = None) -> None:
        self.stopped = time.process_time()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs["cpu_seconds"] = self.stopped - self.started


def train(run: Run, model: nk.Model, cell: str, data: jsb.Chorales) -> dict[str, list[Any]]:
    """Keeps the weights of the best epoch, and returns the logs."""
    epochs = run.epochs(EPOCHS, QUICK_EPOCHS)
    schedule = cosine_schedule(LEARNING_RATE, len(data.training), BATCH_SIZE, epochs)
    model.compile(
        optim.Adam(schedule, global_clipnorm=1.0),
        losses.BinaryCrossentropy(from_logits=True),
        loss_weights=KEYS,  # the loss is a mean over the keys, and the NLL their sum
        distribute=run.distribute,
    )
    keep_best = nk.callbacks.EarlyStopping(patience=epochs, restore_best_weights=True)
    history = run.fit(
        model,
        *shifted(data.training),
        BATCH_SIZE,
        epochs,
        validation_data=shifted(data.validation),
        callbacks=[Stopwatch(), keep_best],
        stage=cell,
    )
    return history.history


class Entry(NamedTuple):
    """A line of the table."""

    units: int
    weights: int
    validation_nll: float
    test_nll: float
    steps_a_cpu_second: int  # in training; the median epoch's, which leaves out compiling


def table(entries: dict[str, Entry]) -> str:
    """From the best on validation down."""
    lines = [f"{'cell':<18} units   weights  validation   test  steps a CPU second"]
    for cell in sorted(entries, key=lambda cell: entries[cell].validation_nll):
        lines.append("{:<18}{:>6}{:>10,}{:>12.3f}{:>7.3f}{:>20,}".format(cell, *entries[cell]))
    return "\n".join(lines) + "\n"


def curves(histories: dict[str, dict[str, list[Any]]]) -> Any:
    figure, panels = plots.panels(len(histories), columns=4, inches=(3, 2.6))
    for panel, (cell, logs) in zip(panels, histories.items(), strict=True):
        series = {"training, with dropout": logs["loss"], "validation": logs["val_loss"]}
        panel.sharey(panels[0])
        plots.draw_lines(panel, series, "epoch", "NLL")
        panel.set_title(cell)
    return figure


def experiment(run: Run) -> None:
    data = jsb.load(run.data)
    steps = sum(len(roll) - 1 for roll in data.training)
    entries, models, histories = {}, {}, {}
    for cell in dict.fromkeys(run.args.cells or run.pick(list(CELLS), QUICK_CELLS)):
        units = units_for(cell, run.args.weights or run.pick(WEIGHTS, QUICK_WEIGHTS))
        nk.seed(run.args.seed)  # so that a cell's result does not depend on those before it
        model = models[cell] = build_model(cell, units)
        print(f"\n{cell}: {units} units, {model.count_params():,} weights")
        logs = histories[cell] = train(run, model, cell, data)
        test_nll: Any = model.evaluate(*shifted(data.test), verbose=0)
        speed = round(steps / np.median(logs["cpu_seconds"]))
        entries[cell] = Entry(units, model.count_params(), min(logs["val_loss"]), test_nll, speed)

    print(f"\n{table(entries)}", end="")
    run.text("table.txt", table(entries))
    run.picture("curves", curves(histories))
    best = min(entries, key=lambda cell: entries[cell].validation_nll)
    baselines = {"each key from its last value": markov_nll(data.training, data.test)}
    scores = [
        Score(
            f"{cell} test NLL",
            entry.test_nll,
            baselines,
            published={"with 300,000 weights": PUBLISHED[cell]} if cell in PUBLISHED else {},
            at_most=GOAL if cell in PUBLISHED else None,
        )
        for cell, entry in entries.items()
        if cell in (*PUBLISHED, best)
    ]
    details = {cell: entry._asdict() for cell, entry in entries.items()}
    run.finish(models[best], *scores, extra={"cell": best}, details=details)


def add_options(group: Any) -> None:
    add = group.add_argument
    add("--cells", nargs="+", choices=CELLS, metavar="CELL", help=f"some of {', '.join(CELLS)}")
    add("--weights", type=at_least(2_000), help=f"of each model (default: {WEIGHTS})")


main = Script("chorales", __doc__, experiment, add_options)

if __name__ == "__main__":
    sys.exit(main())
