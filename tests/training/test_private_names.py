"""Everyday private names belong to a user's subclasses."""

import numpy as np
import pytest

import nnkit as nk
from nnkit import layers, optim

NAMES = [
    "_count",
    "_expected",
    "_feed",
    "_loss",
    "_objective",
    "_rate",
    "_run",
    "_running_loss",
    "_step",
    "_verbosity",
]


class Marked:
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        vars(self).update({name: name for name in self.marks})


def trained(marks):
    class Net(Marked, nk.Model):
        def build(self, input_shape):
            self.dense = layers.Dense(1, kernel_initializer="ones")

        def call(self, x):
            return self.dense(x)

    bases = optim.SGD, nk.metrics.MeanAbsoluteError, nk.callbacks.Callback
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Marked, "marks", marks, raising=False)
        parts = [type("Mine", (Marked, base), {})() for base in bases]
        model, (optimizer, metric, callback) = Net(), parts
    x = np.arange(8.0).reshape(4, 2)
    model.compile(optimizer, "mse", metrics=[metric])
    history = model.fit(x, x[:, :1], epochs=2, shuffle=False, callbacks=[callback], verbose=0)
    optimizer.step(lambda: model(x).sum(), model.trainable_weights)
    return [model, *parts], list(history.history.values()), model.predict(x, verbose=0).tolist()


def test_attributes_with_everyday_names_keep_their_values_and_change_nothing():
    things, *results = trained(NAMES)
    assert results == list(trained([])[1:])
    for thing in things:
        assert [getattr(thing, name) for name in NAMES] == NAMES
