import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit as nk
from nnkit import layers, losses, optim, recurrent
from tests.helpers import masked


def identity(width=1, loss="mae", activation=None, **options):
    """A model whose output is its input, and stays so."""
    model = nk.Sequential([layers.Dense(width, activation, kernel_initializer="identity")])
    model.compile(optim.SGD(0.0), loss, **options)
    return model


def test_learns_a_task_that_needs_memory():
    nk.seed(0)
    rng = np.random.default_rng(0)
    x = rng.integers(1, 4, (200, 5)) * (np.arange(5) < rng.integers(1, 6, (200, 1)))
    model = nk.Sequential(
        [layers.Embedding(4, 8, mask_zero=True), recurrent.GRU(16), layers.Dense(3, "softmax")]
    )
    model.compile(optim.Adam(0.03), "sparse_categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(x, x[:, 0] - 1, epochs=10, validation_split=0.2, verbose=0)
    assert list(history.history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert history.epoch == list(range(10)) and history.history["val_accuracy"][-1] == 1
    assert_array_equal(model.predict(x, verbose=0).argmax(1), x[:, 0] - 1)


def test_fit_takes_the_steps_of_gradient_descent():
    x, y = np.array([[1.0], [2.0], [3.0]]), np.array([2.0, 0.0, 1.0])
    model = nk.Sequential([layers.Dense(1, None, False, "ones", dtype="float64")])
    model.compile(optim.SGD(0.05), "mse")
    model.fit(x, y, 2, epochs=2, shuffle=False, verbose=0)
    w = 1.0
    for rows in [slice(2), slice(2, 3)] * 2:
        w -= 0.05 * np.mean(2 * (w * x[rows, 0] - y[rows]) * x[rows, 0])
    assert model.get_weights()[0].item() == pytest.approx(w, rel=1e-12)


def test_one_seed_fixes_a_run():
    def run(seed):
        nk.seed(seed)
        model = nk.Sequential([layers.Dropout(0.5), layers.Dense(1)])
        model.compile("adam", "mse")
        return model.fit(np.eye(8), np.arange(8), 3, epochs=2, verbose=0).history

    assert run(1) == run(1) != run(2)


def test_a_short_last_batch_weighs_less():
    x, y = np.array([[1.0], [1.0], [4.0]]), np.zeros(3)
    model = identity(metrics=["mse"])
    assert model.fit(x, y, 2, verbose=0).history == {"loss": [2], "mse": [6]}
    assert model.evaluate(x, y, 2, verbose=0) == [2, 6]


@pytest.mark.parametrize("batch_size", [1, 2, 3])
def test_means_are_over_real_steps(batch_size):
    mask = [[0, 0, 0], [1, 1, 1], [1, 0, 0]]
    steps = np.where(mask, [[0, 0, 0], [1, 1, 1], [5, 0, 0]], np.nan)
    x = masked(np.stack([steps, -steps], -1), mask)
    model = identity(2, lambda y, p: p[..., 0], metrics=["accuracy"])
    labels = np.array([[9, 9, 9], [0, 0, 0], [1, 9, 9]])
    history = model.fit(x, labels, batch_size, shuffle=False, verbose=0).history
    assert history == {"loss": [2], "accuracy": [0.75]}


def test_sample_weights_multiply_but_do_not_count():
    x, y, weights = np.ones((2, 1)), np.zeros(2), np.array([1, 3])
    history = identity().fit(x, y, sample_weight=weights, validation_data=(x, y), verbose=0)
    assert history.history == {"loss": [2], "val_loss": [1]}


SCORES = [[0.1, 0.2, 0.7], [0.1, 0.8, 0.1]]
ONE_HOT = [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("loss", "activation", "x", "y", "expected"),
    [
        ("sparse_categorical_crossentropy", None, SCORES, [2, 1], 1),
        (lambda y, p: p[:, 0], None, SCORES, [2, 1], 1),
        ("categorical_crossentropy", None, SCORES, ONE_HOT, 0.5),
        ("mse", "softmax", SCORES, ONE_HOT, 0.5),
        (losses.binary_crossentropy, None, SCORES, ONE_HOT, 4 / 6),
        (losses.BinaryCrossentropy(from_logits=True), None, [[0.3]], [1], 1),
        (losses.BinaryCrossentropy(from_logits=True), "sigmoid", [[-0.3]], [1], 0),
        ("binary_crossentropy", None, [[0.3]], [1], 0),
        ("mse", "sigmoid", [[0.3]], [1], 1),
    ],
)
def test_accuracy_means_what_the_task_implies(loss, activation, x, y, expected):
    model = identity(len(x[0]), loss, activation, metrics=["accuracy"])
    assert model.evaluate(x, y, verbose=0)[1] == pytest.approx(expected)


def test_accuracy_neither_guesses_nor_hides_nan():
    with pytest.raises(ValueError, match="ambiguous"):
        identity(3, "mse", metrics=["accuracy"]).evaluate(SCORES, ONE_HOT, verbose=0)
    with pytest.raises(ValueError, match="threshold=0"):
        identity(metrics=["binary_accuracy"]).evaluate([[3.0]], [1], verbose=0)
    metric = nk.metrics.SparseCategoricalAccuracy()
    metric.update_state([0], [[np.nan, 1.0]])
    assert np.isnan(metric.result())


def test_the_split_takes_the_tail_and_warns_of_an_unseen_class():
    y = np.array([0, 0, 1, 1, 2, 2])
    x = np.array([[0.5, 0.25, 0.25]] * 6)
    model = identity(3, "sparse_categorical_crossentropy")
    with pytest.warns(UserWarning, match=r"class \[2\]") as caught:
        history = model.fit(x, y, validation_split=1 / 3, verbose=0).history
    assert caught[0].filename == __file__
    assert history["val_loss"] == pytest.approx([np.log(4)])
    with warnings.catch_warnings(action="error"):
        model.fit(x.repeat(9, 0), y.repeat(9), validation_split=1 / 3, validation_seed=0, verbose=0)


class Custom(nk.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(1, kernel_initializer="ones")
        self.seen = nk.metrics.Mean("seen")
        self.batches = []

    def call(self, x):
        return self.dense(x)

    def train_step(self, data):
        x, y = data
        self.batches.append(y.tolist())
        self.zero_grad()
        loss = nk.sqrt(nk.square(self(x, training=True)[:, 0] - y)).mean()
        loss.backward()
        self.optimizer.apply([w.grad for w in self.weights], self.weights)
        self.seen.update_state(y)
        return {"loss": loss, "seen": self.seen.result()}


def test_a_custom_step_gets_shuffled_aligned_batches_and_true_means():
    nk.seed(0)
    model, y = Custom(), np.arange(1.0, 8)
    model.compile(optim.SGD(0.0))
    history = model.fit(2 * y[:, None], y, 3, epochs=2, verbose=0).history
    assert_allclose([history["loss"], history["seen"]], 4, rtol=1e-6)
    first, second = sum(model.batches[:3], []), sum(model.batches[3:], [])
    assert sorted(first) == sorted(second) == y.tolist() and first != second
    assert model.seen.items == 7


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("make", "bad", "culprit"),
    [(identity, np.nan, "the loss is NaN"), (Custom, 0.0, "the gradient of .*kernel is NaN")],
)
def test_a_non_finite_batch_stops_fit_before_the_update(make, bad, culprit):
    x, y = np.array([[1.0], [0.0]]), np.array([1.5, bad])
    stopped, reference = make(), make()
    for model in (stopped, reference):
        model.compile(optim.SGD(0.0 if make is Custom else 0.1), "mse")
    with pytest.raises(FloatingPointError, match=f"batch 2 of epoch 1: {culprit}"):
        stopped.fit(x, y, 1, shuffle=False, verbose=0)
    reference.fit(x[:1], y[:1], verbose=0)
    for found, expected in zip(stopped.get_weights(), reference.get_weights(), strict=True):
        assert_array_equal(found, expected)


def test_a_subclassed_model_passes_masks_and_nests_its_predictions():
    class Residual(nk.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.rnn = layers.Dense(2), recurrent.LSTM(3, return_state=True)

        def call(self, x):
            return self.rnn(x + self.dense(x))

    model, x = Residual(), np.random.default_rng(0).normal(size=(3, 3, 2))
    found = model.predict(masked(x, [[1, 1, 0]] * 3), batch_size=2, verbose=0)
    assert_allclose(found, model.predict(x[:, :2], verbose=0), atol=1e-6)
    assert [y.shape for y in model.predict(x[:0], verbose=0)] == [(0, 3)] * 3


def test_dropout_is_off_outside_training():
    model = nk.Sequential([layers.Dropout(0.5), *identity(8).layers])
    model.compile(optim.SGD(0.0), "mae")
    x = np.ones((4, 8))
    assert model.fit(x, x, validation_data=(x, x), verbose=0).history == {
        "loss": [1],
        "val_loss": [0],
    }
    assert_array_equal(model.predict(x, verbose=0), x)


def test_sequential_builds_from_a_shape():
    model = nk.Sequential([layers.Embedding(5, 2), recurrent.SimpleRNN(3)])
    model.build((None, None))
    assert model.count_params() == 10 + 6 + 9 + 3


@pytest.mark.parametrize(("verbose", "stream"), [(0, None), (1, "err"), (2, "out")])
def test_progress(verbose, stream, capsys):
    x = np.ones((2, 1))
    identity().fit(x, 3 * x, verbose=verbose, validation_data=(x, x * 4))
    for name, text in capsys.readouterr()._asdict().items():
        assert "loss=2.000, val_loss=3.000" in text if name == stream else text == ""


X = np.ones((4, 1))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda m: m.fit(X, X[:3]), "'x': 4, 'y': 3"),
        (lambda m: m.fit(X[:0], X[:0]), "at least one row"),
        (lambda m: m.fit(X), "expected targets"),
        (lambda m: m.fit(X, X, workers=2), "unsupported argument workers"),
        (lambda m: m.fit(X, X, callbacks=[nk.callbacks.History]), "Callback objects"),
        (lambda m: m.fit(X, X, callbacks=[nk.History()] * 2), "twice"),
        (lambda m: m.fit(X, X, shuffle="batch"), "True or False"),
        (lambda m: m.fit(X, X, verbose=3), "verbose"),
        (lambda m: m.fit(X, X, epochs=1, initial_epoch=2), "initial_epoch <= epochs"),
        (lambda m: m.fit(X, X, steps_per_epoch=2.5), "steps_per_epoch to be a positive"),
        (lambda m: m.fit(X, X, validation_steps=1), "need validation_data"),
        (lambda m: m.fit(X, X, validation_data=(X, X), validation_freq=0), "validation_freq"),
        (lambda m: m.fit(X, X, validation_data=(X,) * 4), "a tuple of 4"),
        (lambda m: m.fit(iter([(X, X)]), epochs=2), "read once.*steps_per_epoch"),
        (lambda m: m.fit(X, X, 2, 2, validation_data=iter([(X, X)])), "Give validation_steps"),
        (lambda m: m.fit(iter([])), "at least one batch"),
        (lambda m: m.evaluate(iter([])), "at least one batch"),
        (lambda m: m.predict(iter([])), "at least one batch"),
        (lambda m: m.predict(X, steps=0), "steps to be a positive"),
        (lambda m: m.fit(X, X, batch_size=0), "batch size"),
        (lambda m: m.fit(X, X, validation_split=0.9), "each side"),
        (lambda m: m.fit(X, X, validation_split=0.5, validation_data=(X, X)), "both"),
        (lambda m: m.fit(X, X, sample_weight=np.ones((4, 2))), "sample weights"),
        (lambda m: m.compile("adam", "mse", metrics=["mse", "mse"]), "distinct"),
        (lambda m: nk.Sequential([layers.Dense(1)]).fit(X, X), "call compile"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        misuse(identity())


class Recorder(nk.Model):
    """Notes the rows of each batch, and one draw with it."""

    def __init__(self):
        super().__init__()
        self.trained, self.tested, self.draws = [], [], []

    def train_step(self, x):
        self.trained.append(x[:, 0].tolist())
        self.draws.append(nk.random.uniform(()).item())
        return {"loss": x.mean()}

    def test_step(self, x):
        self.tested.append(x[:, 0].tolist())
        return {"loss": x.mean(), "draw": nk.random.uniform(())}


ROWS = np.arange(5.0)[:, None]


def counting(stop):
    return (np.full((1, 1), float(n)) for n in range(stop))


class Loader:
    """Can be read again, and has no length."""

    def __iter__(self):
        return counting(3)


def test_arguments_come_in_the_order_of_keras():
    x, y, seen = np.ones((4, 1)), np.array([0, 0, 1, 1]), []
    spy = nk.callbacks.LambdaCallback(on_test_batch_end=lambda batch, logs: seen.append(batch))
    model = identity(loss=lambda y, p: p[:, 0])
    history = model.fit(x, y, 2, 4, 0, [spy], 0.0, (x, y), False, {1: 3}, None, 1, 1, 3, 1, 2)
    assert history.history == {"loss": [3, 1, 3], "val_loss": [1, 1]}
    assert history.params == {"verbose": 0, "epochs": 4, "steps": 1} and seen == [0, 1, 2] * 2
    assert model.evaluate(x, y, 1, 0, np.arange(4), 2, [spy], True) == {"loss": 0.5}
    assert model.predict(x, 1, 0, 3, []).shape == (3, 1)


@pytest.mark.parametrize("data", [ROWS[:3], Loader(), [(row,) for row in counting(3)]])
def test_steps_per_epoch_goes_on_through_the_data(data):
    model, size = Recorder(), 1 if isinstance(data, np.ndarray) else None
    history = model.fit(data, None, size, 4, 0, shuffle=False, steps_per_epoch=2)
    assert sum(model.trained, []) == [0, 1, 2, 0, 1, 2, 0, 1]
    assert history.history["loss"] == [0.5, 1, 1.5, 0.5]


def test_short_epochs_still_see_every_row_once_a_pass():
    nk.seed(0)
    model = Recorder()
    for _ in range(2):
        model.fit(ROWS, None, 1, 5, 0, steps_per_epoch=2)
    passes = np.reshape(model.trained, (4, 5))
    assert (np.sort(passes) == range(5)).all() and len(np.unique(passes, axis=0)) == 4


def test_data_of_unknown_length_is_read_in_each_epoch(capsys):
    history = Recorder().fit(Loader(), epochs=2, verbose=1, validation_data=Loader())
    assert history.history["loss"] == history.history["val_loss"] == [1, 1]
    assert history.params["steps"] is None and "3batch" in capsys.readouterr().err


def test_generators_go_on_and_lose_no_batch():
    source, held_out = ((x, 0 * x) for x in counting(99)), ((x, 0 * x) for x in counting(99))
    history = identity().fit(
        source, epochs=2, verbose=0, steps_per_epoch=2, validation_data=held_out, validation_steps=3
    )
    assert history.history == {"loss": [0.5, 2.5], "val_loss": [1, 4]}
    assert next(source)[0] == 4 and next(held_out)[0] == 6


@pytest.mark.parametrize(("batches", "losses"), [(3, [0.5, 2]), (4, [0.5, 2.5])])
def test_running_dry_ends_fit_with_a_warning_and_no_empty_epoch(batches, losses):
    with pytest.warns(UserWarning, match=f"ran out after {batches % 2} batches") as caught:
        history = Recorder().fit(counting(batches), epochs=9, steps_per_epoch=2, verbose=0)
    assert history.history == {"loss": losses} and caught[0].filename == __file__


def test_an_iterable_that_cannot_start_again_is_found_out():
    class Spent:
        batches = counting(2)

        def __iter__(self):
            return self.batches

    with pytest.warns(UserWarning, match="ran out after 0 batches of epoch 2"):
        assert Recorder().fit(Spent(), epochs=3, verbose=0).epoch == [0]
    with pytest.raises(ValueError, match="validation: expected at least one batch"):
        Recorder().fit(ROWS, epochs=3, verbose=0, validation_data=counting(2), validation_steps=2)


def test_more_steps_than_batches_measure_each_row_once():
    with pytest.warns(UserWarning, match="after 3 of the 4 batches"):
        assert identity().evaluate(ROWS, 0 * ROWS, 2, 0, steps=4) == 2
    with pytest.warns(UserWarning, match="after 3 of the 4 batches"):
        assert_array_equal(identity().predict(ROWS, 2, 0, steps=4), ROWS)


@pytest.mark.parametrize(("frequency", "count"), [(2, 2), ([1, 2, 5], 3), (9, 0)])
def test_validation_starts_at_its_first_batch_in_the_chosen_epochs(frequency, count):
    model = Recorder()
    model.fit(
        ROWS, None, 2, 5, 0, validation_data=ROWS, validation_steps=2, validation_freq=frequency
    )
    assert model.tested == [[0, 1], [2, 3]] * count


def test_validation_and_callbacks_leave_training_as_it_would_be():
    def run(**options):
        nk.seed(0)
        model = Recorder()
        model.fit(ROWS, None, 2, 3, 0, **options)
        return model.trained, model.draws

    def draw(*_):
        nk.random.normal((2,))

    hooks = dict.fromkeys(["on_train_begin", "on_batch_begin", "on_epoch_end"], draw)
    plain = run()
    assert run(validation_data=ROWS, callbacks=[nk.callbacks.LambdaCallback(**hooks)]) == plain
    assert len(set(plain[1])) == 9


def test_evaluating_in_mid_epoch_keeps_the_running_metrics():
    model, found = identity(metrics=["mse"]), []
    measuring = nk.callbacks.LambdaCallback(
        on_batch_end=lambda *_: found.append(model.evaluate([[7.0]], [0], verbose=0))
    )
    history = model.fit(ROWS, 0 * ROWS, 2, verbose=0, callbacks=[measuring])
    assert history.history == {"loss": [2], "mse": [6]} and found == [[7, 49]] * 3


def test_class_weight_is_the_same_for_any_data_and_spares_validation():
    x, y, weights = np.ones((2, 1)), np.array([0, 1]), {0: 1, 1: 3}
    model = identity(loss=lambda y, p: p[:, 0])
    for data in [(x, y), (iter([(x, y)]),)]:
        history = model.fit(*data, class_weight=weights, validation_data=[x, y], verbose=0)
        assert history.history == {"loss": [2], "val_loss": [1]}
    with pytest.raises((ValueError, TypeError), match="'x'"):
        model.fit(x, y, class_weight={"x": 2}, verbose=0)


class ColumnMaxima(nk.metrics.Metric):
    def __init__(self):
        super().__init__("maxima")
        self.reset_state()
        self.results = 0

    def update_state(self, y_true, y_pred):
        self.top = np.maximum(self.top, y_pred.numpy().max(0))

    def result(self):
        self.results += 1
        return self.top

    def reset_state(self):
        self.top = np.zeros(2)


def test_logs_may_hold_vectors(capsys):
    class Columns(nk.Model):
        def train_step(self, x):
            return {"means": x.mean(0)}

    x = np.array([[1.0, 6], [2, 3], [6, 0]])
    history = identity(2, metrics=[ColumnMaxima()]).fit(x, x, 2, shuffle=False, verbose=2)
    assert_array_equal(history.history["maxima"], [[6, 6]])
    assert "maxima=[6.000 6.000]" in capsys.readouterr().out
    assert_allclose(Columns().fit(x, None, 2, verbose=0).history["means"], [[3, 3]])


def test_results_that_nobody_reads_are_not_computed(tmp_path):
    metric, x = ColumnMaxima(), np.ones((20, 2))
    callbacks = [
        nk.callbacks.EarlyStopping("loss"),
        nk.callbacks.ModelCheckpoint(tmp_path / "a.weights.h5", save_weights_only=True),
    ]
    identity(2, metrics=[metric]).fit(x, x, 1, verbose=0, callbacks=callbacks)
    assert metric.results <= 2


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_refused_batch_leaves_no_trace_in_batch_norm():
    model = nk.Sequential([layers.BatchNormalization(), layers.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.raises(FloatingPointError, match="batch 1 of epoch 1"):
        model.fit(ROWS, ROWS * np.nan, verbose=0)
    assert [weight.item() for weight in model.non_trainable_weights] == [0, 1]


@pytest.mark.parametrize("steps", [4000, pytest.param(10_000, marks=pytest.mark.slow)])
def test_memory_stays_flat_over_many_steps(no_cycle_collector, steps):
    """Python's count of its blocks sees any object that a step leaves, at no cost in time."""
    blocks = []
    count = nk.callbacks.LambdaCallback(
        on_batch_end=lambda batch, _: batch % 1000 or blocks.append(sys.getallocatedblocks())
    )
    model = identity(metrics=["mse"])
    model.fit(ROWS, ROWS, 1, verbose=0, callbacks=[count], steps_per_epoch=steps + 1)
    settled = blocks[2]  # Python's free lists fill up first
    assert blocks[steps // 1000] - settled < 500


def test_predict_joins_batches_that_differ_in_dtype_and_shares_no_memory():
    class Widening(nk.Model):
        def call(self, x):
            return x if len(x) == 4 else nk.cast(x, "float64") + 1e-12

    x = np.arange(6, dtype="float32")[:, None]
    found = Widening().predict(x, 4, verbose=0)
    assert found.dtype == "float64" and found[:, 0].tolist() == [0, 1, 2, 3, 4 + 1e-12, 5 + 1e-12]
    assert not np.shares_memory(Widening().predict(x[:4], 4, verbose=0), x)
