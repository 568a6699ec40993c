"""Caption images of several digits, letter by letter, with a CNN and an LSTM.

    nnkit-zoo captioner               an image of a 4 and a 2 becomes "four two"
    nnkit-zoo captioner --digits 3

The image's features are the LSTM's first input, and it never sees them again. A caption counts
only if every letter is right.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view

import nnkit as nk
from nnkit import attention, layers, losses, optim, recurrent

from .common import Run, Score, Script, plots
from .data import mnist
from .parts.judge import Judge

NAMES = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"
LETTERS = "." + "".join(sorted(set(" ".join(NAMES))))
STOP = 0  # the full stop ends a caption, and also starts it
SLACK = 4  # pixels by which a digit may move, down and to the right
FILTERS = 16, 32, 64  # each layer halves the height and the width
FEATURES, UNITS = 64, 128
EPOCHS, QUICK_EPOCHS = 3, 2
QUICK_DIGITS = 1600, 300  # to train on, and in each held-out part
LEARNING_RATE = 0.005
BATCH_SIZE = 32
BEAM_WIDTH, SEARCH_BATCH_SIZE = 3, 500


class Captioner(nk.Model):
    """From {"image": (batch, height, width), "so_far": letter ids} to logits of the next letter."""

    def __init__(self, units: int) -> None:
        super().__init__()
        convolutions = [layers.Conv2D(n, 3, 2, "same", activation="relu") for n in FILTERS]
        # Normalised, the features are as loud as the letters from the first update on.
        summary = [layers.Flatten(), layers.Dense(FEATURES), layers.LayerNormalization()]
        self.cnn = nk.Sequential([*convolutions, *summary])
        self.embedding = layers.Embedding(
            len(LETTERS), FEATURES, nk.initializers.RandomNormal(0, 0.3)
        )
        self.lstm = recurrent.LSTM(units, return_sequences=True)
        self.readout = layers.Dense(len(LETTERS))

    def look(self, images: nk.Tensor) -> list[nk.Tensor]:
        """The LSTM's states after its first step, which reads the images' features."""
        cell = self.lstm.cell
        return cell(self.cnn(images[..., None]), cell.get_initial_state(len(images)))[1]

    def call(self, inputs: dict[str, nk.Tensor]) -> nk.Tensor:
        states = self.look(inputs["image"])
        return self.readout(self.lstm(self.embedding(inputs["so_far"]), initial_state=states))


def build_model(units: int = UNITS) -> Captioner:
    """Pixels are from 0 to 1. The first images fix the size."""
    return Captioner(units)


def compose(
    digits: mnist.Digits, chosen: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, list[str]]:
    """For places in `digits`, (n, count): n images with those side by side, and their captions."""
    (_, height, width), (rows, count) = digits.images.shape, chosen.shape
    images = np.zeros((rows, height + SLACK, count * width + SLACK), np.uint8)
    shifts = rng.integers(SLACK + 1, size=(rows, count, 2))
    patches = sliding_window_view(images, (height, width), (1, 2), writeable=True)
    for place, (top, left) in enumerate(shifts.transpose(1, 2, 0)):
        at = np.arange(rows), top, left + place * width
        patches[at] = np.maximum(patches[at], digits.images[chosen[:, place]])
    captions = [" ".join(NAMES[label] for label in row) for row in digits.labels[chosen]]
    return images / np.float32(255), captions


def teacher_forced(images: np.ndarray, captions: list[str]) -> tuple[dict[str, Any], nk.Tensor]:
    ids = [[LETTERS.index(letter) for letter in f".{caption}."] for caption in captions]
    so_far, following = (
        nk.data.pad([row[:-1] for row in ids]),
        nk.data.pad([row[1:] for row in ids]),
    )
    return {"image": images, "so_far": so_far}, following


class FreshImages(nk.data.PyDataset):
    """Each batch is composed anew, from its number and the seed, so that a run can be resumed."""

    def __init__(self, digits: mnist.Digits, count: int, batches: int, seed: int) -> None:
        super().__init__()
        self.digits, self.count, self.batches, self.seed = digits, count, batches, seed

    def __len__(self) -> int:
        return self.batches

    def __getitem__(self, index: int) -> tuple[dict[str, Any], nk.Tensor]:
        rng = np.random.default_rng([self.seed, index])
        chosen = rng.integers(len(self.digits.labels), size=(BATCH_SIZE, self.count))
        return teacher_forced(*compose(self.digits, chosen, rng))


def held_out(digits: mnist.Digits, count: int) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Each digit once in each place, whatever the run's seed: which ones, images and captions."""
    rng = np.random.default_rng(0)
    chosen = np.stack([rng.permutation(len(digits.labels)) for _ in range(count)], 1)
    return chosen, *compose(digits, chosen, rng)


def train(run: Run, model: nk.Model, training: mnist.Digits, validation: Any) -> nk.History:
    epochs, steps = run.epochs(EPOCHS, QUICK_EPOCHS), math.ceil(len(training.labels) / BATCH_SIZE)
    model.compile(
        optim.Adam(optim.schedules.CosineDecay(LEARNING_RATE, epochs * steps), global_clipnorm=1.0),
        losses.SparseCategoricalCrossentropy(from_logits=True),
        distribute=run.distribute,
    )
    batches = FreshImages(training, run.args.digits, epochs * steps, run.args.seed)
    return run.fit(model, batches, epochs=epochs, steps_per_epoch=steps, validation_data=validation)


def describe(model: Any, images: np.ndarray, count: int) -> list[str]:
    """The likeliest caption of each image, with room for one digit more than `count`."""
    captions, longest = [], (count + 1) * (max(map(len, NAMES)) + 1)
    for start in range(0, len(images), SEARCH_BATCH_SIZE):
        with nk.no_grad():
            states = model.look(nk.Tensor(images[start : start + SEARCH_BATCH_SIZE]))
        step, state, constants = attention.cell_decoder(
            model.embedding, model.lstm, model.readout, initial_state=states
        )
        found = attention.beam_search(step, state, STOP, STOP, longest, BEAM_WIDTH, constants)
        best = found.tokens.numpy()[:, 0]
        captions += ["".join(LETTERS[i] for i in ids if i != STOP) for ids in best]
    return captions


def gallery(images: np.ndarray, written: list[str], right: np.ndarray) -> Figure:
    """The first 12 images with the model's captions, and the next 8 mistakes. Those are red."""
    shown = [*range(min(12, len(images))), *12 + np.flatnonzero(~right[12:])[:8]]
    figure, panels = plots.panels(len(shown), 4, (images.shape[2] / images.shape[1] * 1.1, 1.4))
    for panel, row in zip(panels, shown, strict=True):
        panel.imshow(images[row], "gray")
        panel.set_title(written[row], color="black" if right[row] else "red")
        panel.axis("off")
    return figure


def experiment(run: Run) -> None:
    training, validation, test = mnist.load(run.data)
    if run.args.quick:
        training = training.first(QUICK_DIGITS[0])
        validation, test = validation.first(QUICK_DIGITS[1]), test.first(QUICK_DIGITS[1])
    model, count = build_model(), run.args.digits
    history = train(run, model, training, teacher_forced(*held_out(validation, count)[1:]))
    run.picture("curves", plots.learning_curves(history))

    chosen, images, captions = held_out(test, count)
    written = describe(model, images, count)
    right = np.array(written) == captions
    run.picture("captions", gallery(images, written, right))
    # The baseline has the easier job: it gets each digit cut out and centred, and need not spell.
    read = Judge(run, training, validation).probabilities(test.pixels()).argmax(1) == test.labels
    baselines = {"classifier of the separate digits": float(read[chosen].all(1).mean())}
    run.finish(model, Score("exact test captions", float(right.mean()), baselines, at_least=0.9))


def add_options(group: Any) -> None:
    group.add_argument("--digits", type=int, choices=range(1, 6), default=2, help="(default: 2)")


main = Script("captioner", __doc__, experiment, add_options)

if __name__ == "__main__":
    sys.exit(main())
