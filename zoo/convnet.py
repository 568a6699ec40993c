"""Classify MNIST's digits with a convolutional network and Nesterov momentum.

    nnkit-zoo convnet
    nnkit-zoo convnet --filters 32    twice as wide

The baseline gives each image the label of the training image that is nearest to it.
"""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

import nnkit as nk
from nnkit import layers, losses, optim

from .common import Run, Score, Script, at_least, cosine_schedule, plots
from .data import DataError, mnist

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILTERS, QUICK_FILTERS = 16, 8
EPOCHS, QUICK_EPOCHS = 4, 2
QUICK_IMAGES = 3000
BATCH_SIZE = 64
LEARNING_RATE = 0.05
WARM_UP = 0.1  # the share of the steps in which the rate rises
WEIGHT_DECAY = 5e-3  # taken at the plain rate, which momentum does not multiply
DROPOUT = 0.2
LABEL_SMOOTHING = 0.1  # keeps a gradient alive once nearly all training images are right
NORM_MOMENTUM = 0.9  # at the default of 0.99, the moving statistics lag behind a short run
SMALLEST_SIDE = 16  # what two rounds of convolution and pooling leave one pixel of
MISTAKES_SHOWN = 20


def build_model(filters: int = FILTERS, size: tuple[int, ...] = (28, 28)) -> nk.Sequential:
    """Pixels from 0 to 1, (batch, *size) or flat, to the logits of the ten digits, (batch, 10).

    The convolutions have `filters` and twice as many channels; the dense layer four times as many.
    """
    model = nk.Sequential([layers.Reshape((*size, 1))])
    for channels in (filters, 2 * filters):
        model.add(layers.Conv2D(channels, 5, use_bias=False))
        model.add(layers.MaxPooling2D())  # first, which leaves the next two a quarter of the work
        model.add(layers.BatchNormalization(momentum=NORM_MOMENTUM))
        model.add(layers.ReLU())
    model.add(layers.Flatten())
    model.add(layers.Dropout(DROPOUT))
    model.add(layers.Dense(4 * filters, use_bias=False))
    model.add(layers.BatchNormalization(momentum=NORM_MOMENTUM))
    model.add(layers.ReLU())
    model.add(layers.Dense(10))
    return model


def train(
    run: Run, model: nk.Model, training: mnist.Digits, validation: mnist.Digits
) -> nk.History:
    epochs = run.epochs(EPOCHS, QUICK_EPOCHS)
    schedule = cosine_schedule(LEARNING_RATE, len(training.labels), BATCH_SIZE, epochs, WARM_UP)
    model.compile(
        optim.Nesterov(schedule, weight_decay=WEIGHT_DECAY),
        losses.SparseCategoricalCrossentropy(from_logits=True, label_smoothing=LABEL_SMOOTHING),
        metrics=["accuracy"],
        distribute=run.distribute,
    )
    held_out = validation.pixels(), validation.labels
    return run.fit(
        model, training.pixels(), training.labels, BATCH_SIZE, epochs, validation_data=held_out
    )


def nearest_neighbours(training: mnist.Digits, queries: mnist.Digits) -> np.ndarray:
    """The baseline: for each query, the label of the training image at the least distance."""
    known = training.pixels()
    half_lengths = np.square(known).sum(1) / 2
    blocks = np.array_split(queries.pixels(), math.ceil(len(queries.labels) / 500))
    nearest = [(block @ known.T - half_lengths).argmax(1) for block in blocks]
    return training.labels[np.concatenate(nearest)]


def mistakes(digits: mnist.Digits, logits: np.ndarray) -> Figure:
    """The images whose true label has the lowest log-probability."""
    chances = nk.log_softmax(logits).numpy()[np.arange(len(logits)), digits.labels]
    worst = np.argsort(chances)[:MISTAKES_SHOWN]
    figure, axes = plots.panels(len(worst), columns=10, inches=(0.9, 1.1))
    for panel, row in zip(axes, worst, strict=True):
        panel.imshow(digits.images[row], "gray")
        panel.set_title(f"{digits.labels[row]} as {logits[row].argmax()}", fontsize=10)
        panel.axis("off")
    return figure


def experiment(run: Run) -> None:
    training, validation, test = mnist.load(run.data, run.pick(None, QUICK_IMAGES))
    if min(size := training.images.shape[1:]) < SMALLEST_SIDE:
        raise DataError(f"expected images of {SMALLEST_SIDE} pixels a side or more, got {size}")
    model = build_model(run.args.filters or run.pick(FILTERS, QUICK_FILTERS), size)
    model.build((None, math.prod(size)))
    print(f"{len(training.labels):,} training images; {model.count_params():,} weights")
    history = train(run, model, training, validation)
    run.picture("curves", plots.learning_curves(history, "loss", "accuracy"))
    logits = model.predict(test.pixels(), batch_size=250, verbose=0)
    run.picture("mistakes", mistakes(test, logits))
    print("finding nearest neighbours, for the baseline")
    score = Score(
        "test accuracy",
        np.mean(logits.argmax(1) == test.labels),
        baselines={"nearest neighbour": np.mean(nearest_neighbours(training, test) == test.labels)},
        at_least=0.991,
    )
    run.finish(model, score)


def add_options(group: Any) -> None:
    group.add_argument(
        "--filters", type=at_least(1), help=f"channels of the first layer (default: {FILTERS})"
    )


main = Script("convnet", __doc__, experiment, add_options)

if __name__ == "__main__":
    sys.exit(main())
