import itertools
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import nnkit as nk
from nnkit import callbacks, layers, optim
from tests.training import resumable_run
from tests.training.resumable_run import X, Y, at_every_hook, make_model, outcome, train

needs_signals = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


class Crash(BaseException):
    pass


def crashing(after):
    calls = itertools.count()

    def act(*_):
        if next(calls) == after:
            raise Crash

    return act


def start(*arguments):
    command = [sys.executable, "-m", resumable_run.__name__, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]
    )


def test_three_epochs_and_three_more_in_a_new_process_equal_six(tmp_path):
    first = make_model()
    first.fit(X, Y, 3, 3, 0)
    first.save(tmp_path / "model.h5")
    with start("train_a_loaded_model", tmp_path / "model.h5") as process:
        unbroken = make_model()
        unbroken.fit(X, Y, 3, 6, 0)
        assert process.stdout.read().strip() == str(outcome(unbroken))


@pytest.mark.parametrize("steps", [2, 3, 7])
def test_a_saved_run_goes_on_in_mid_pass(steps, tmp_path):
    first = make_model()
    first.fit(X, Y, 3, 2, 0, steps_per_epoch=steps)
    first.save(tmp_path / "model.h5")
    loaded = nk.load_model(tmp_path / "model.h5")
    loaded.fit(X, Y, 3, 4, 0, steps_per_epoch=steps, initial_epoch=2)
    unbroken = make_model()
    unbroken.fit(X, Y, 3, 4, 0, steps_per_epoch=steps)
    assert outcome(loaded) == outcome(unbroken)


def test_backups_do_not_change_the_run(tmp_path):
    results = []
    for chosen in [], [callbacks.BackupAndRestore(tmp_path, 2)]:
        model = make_model()
        model.fit(X, Y, 3, 2, 0, chosen)
        results.append(outcome(model))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("save_freq", "options"), [("epoch", {"append": True}), (1, {"steps_per_epoch": 2}), (5, {})]
)
def test_a_run_that_crashes_at_any_hook_resumes_to_the_same_end(save_freq, options, tmp_path):
    """The folder is copied at each hook, as a crash would leave it, and each copy is resumed."""
    folder, states = tmp_path / "unbroken", {}
    folder.mkdir()

    def note(hook):
        files = [(path.relative_to(folder), path.read_bytes()) for path in folder.rglob("*.*")]
        states[tuple(sorted(files))] = None

    expected = train(make_model(), folder, save_freq, note, **options)
    assert expected["epochs"] == [0, 1, 2, 3] and expected["weights"] == expected["best"]
    assert expected["files"] == ["best.weights.h5", "log.csv"] and len(states) > 7
    for number, files in enumerate(states):
        left = tmp_path / str(number)
        (left / "backup").mkdir(parents=True)
        for name, content in files:
            (left / name).write_bytes(content)
        model = make_model()
        if any(name.parent.name == "backup" for name, _ in files):
            nk.seed(99)  # nothing may come from this process's own random numbers
        assert train(model, left, save_freq, **options) == expected, number


def test_the_same_model_resumes_after_each_of_many_crashes(tmp_path):
    expected = train(make_model(), tmp_path / "unbroken", 2)
    model, crashes = make_model(), 0
    while crashes < 30:
        try:
            found = train(model, tmp_path / "broken", 2, crashing(after=27))
            break
        except Crash:
            crashes += 1
    assert 3 < crashes < 30 and found == expected


@needs_signals
def test_a_killed_process_resumes_to_the_same_end(tmp_path):
    """Each process goes on from the last. Two callbacks hear each hook, the first and the last."""
    folder = tmp_path / "killed"
    kills = {
        "before_renaming": 6,
        "on_test_batch_end": 3,
        "on_epoch_end": 2,
        "on_train_batch_end": 7,
    }
    for moment, count in kills.items():
        with start("train_until_killed", folder, moment, count) as process:
            said = process.stdout.readline()
            process.kill()
        assert said == "now\n" and process.returncode == -signal.SIGKILL
        model = make_model()
        model.build(X.shape)
        model.load_weights(folder / "backup" / "latest.h5")
    model.load_weights(folder / "best.weights.h5")
    with nk.eager():
        assert train(make_model(), folder, 2) == train(make_model(), tmp_path / "unbroken", 2)


def fit(model, folder, *data, crash=None, epochs=3, backup=None, others=(), **options):
    """Crashes at the start of step number `crash`."""
    chosen = [callbacks.BackupAndRestore(folder, **(backup or {"save_freq": 1})), *others]
    if crash is None:
        return model.fit(*data, epochs=epochs, verbose=0, callbacks=chosen, **options).history
    act = crashing(crash)
    chosen.append(callbacks.LambdaCallback(on_train_batch_begin=act))
    with pytest.raises(Crash):
        model.fit(*data, epochs=epochs, verbose=0, callbacks=chosen, **options)


def other_optimizer():
    model = make_model()
    model.compile(optim.Adam(0.01), "binary_crossentropy", metrics=["accuracy", nk.metrics.AUC()])
    return model


def partly_frozen():
    model = make_model()
    model.layers[0].trainable = False
    return model


@pytest.mark.parametrize(
    ("make", "data", "options", "message"),
    [
        (partly_frozen, (X, Y, 3), {}, "other weights frozen"),
        (lambda: make_model(rate=0.2), (X, Y, 3), {}, r"Dropout\(rate=0.3\).*Dropout\(rate=0.2\)"),
        (lambda: make_model(activation="relu"), (X, Y, 3), {}, "tanh.*relu"),
        (other_optimizer, (X, Y, 3), {}, "0.05.*0.01"),
        (make_model, (X, np.append(Y[:-1], 0), 3), {}, "other values"),
        (make_model, (X, Y, 4), {}, "was 3 batches.*is 2 batches"),
        (make_model, (X, Y, 3), {"shuffle": False}, "shuffle=False"),
        (make_model, (X, Y, 3), {"validation_data": (X, Y)}, "validation data was absent"),
        (make_model, (X, Y, 3), {"epochs": 1}, "has trained 1 epochs and 1 batches"),
    ],
)
def test_the_backup_of_another_run_is_refused_and_kept(make, data, options, message, tmp_path):
    fit(make_model(), tmp_path, X, Y, 3, crash=4)
    (tmp_path / "log.csv").write_text("epoch\n0\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    model = make()
    with pytest.raises(ValueError, match=f"backup of another run: .*{message}"):
        fit(model, tmp_path, *data, others=[callbacks.CSVLogger(tmp_path / "log.csv")], **options)
    assert model.optimizer.iterations == 0
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_other_wiring_of_the_same_layers_is_another_model(tmp_path):
    def make(skip):
        inputs = nk.Input((3,))
        first = layers.Dense(3)(inputs)
        outputs = layers.Add()([layers.Dense(3)(first), [inputs, first][skip]])
        model = nk.Model(inputs, outputs)
        model.compile("sgd", "mse")
        return model

    fit(make(0), tmp_path, X, X, crash=1)
    with pytest.raises(ValueError, match="another run"):
        fit(make(1), tmp_path, X, X)
    resumed = make(0)
    fit(resumed, tmp_path, X, X, crash=1)
    assert resumed.optimizer.iterations == 2


@pytest.mark.parametrize("nested", [False, True])
def test_ops_in_a_graph_count_by_what_they_do_and_not_by_their_names(nested, tmp_path):
    def make(shift):
        inputs = nk.Input((3,))
        model = nk.Model(inputs, nk.tanh(layers.Dense(3)(nk.square(inputs) - shift) * 2))
        model = nk.Sequential([model]) if nested else model
        model.compile("sgd", "mse")
        return model

    fit(make(0.5), tmp_path, X, X, crash=1)
    with pytest.raises(ValueError, match=r"another run: .*0\.5.*0\.25") as refusal:
        fit(make(0.25), tmp_path, X, X)
    assert len(str(refusal.value)) < 1000
    resumed = make(0.5)
    fit(resumed, tmp_path, X, X, crash=1)
    assert resumed.optimizer.iterations == 2


def test_a_layer_may_be_named_like_an_argument_or_its_value(tmp_path):
    def make(suffix):  # as the first and second model of a process are named
        inputs = nk.Input((3,))
        h = layers.Dense(3, activation="softmax", name=f"activation{suffix}")(inputs)
        outputs = [layers.Softmax(name=f"softmax{suffix}")(h), nk.exp(h)]
        model = nk.Model(inputs, outputs)
        model.compile("sgd", {output.name: "mse" for output in outputs})
        return model

    fit(make(""), tmp_path, X, [X, X], crash=1)
    resumed = make("_1")
    fit(resumed, tmp_path, X, [X, X], crash=1)
    assert resumed.optimizer.iterations == 2


def test_a_backup_without_progress_gives_way_and_other_files_stay(tmp_path):
    (tmp_path / "notes.txt").touch()
    fit(make_model(), tmp_path, X, Y, crash=0)
    fit(make_model(rate=0.1), tmp_path, X, Y)
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_a_kept_backup_extends_a_run_and_a_new_callback_is_mentioned(tmp_path):
    kept = {"save_freq": 4, "delete_checkpoint": False}
    fit(make_model(), tmp_path / "a", X, Y, 3, backup=kept, epochs=2)
    model, stopping = make_model(), callbacks.EarlyStopping("loss", patience=9)
    with pytest.warns(UserWarning, match="no state for EarlyStopping of loss"):
        found = fit(model, tmp_path / "a", X, Y, 3, backup=kept, others=[stopping])
    assert found == fit(make_model(), tmp_path / "b", X, Y, 3)
    assert stopping.best == found["loss"][2]


@pytest.mark.parametrize("double", [False, True])
def test_a_damaged_backup_raises_unless_there_is_a_second(double, tmp_path):
    backup, latest = {"double_checkpoint": double}, tmp_path / "latest.h5"
    fit(make_model(), tmp_path, X, Y, 3, crash=7, backup=backup)
    latest.write_bytes(latest.read_bytes()[:-100])
    if not double:
        with pytest.raises(ValueError, match="cannot load"):
            fit(make_model(), tmp_path, X, Y, 3, backup=backup)
        return
    with pytest.warns(UserWarning, match="went back to .*previous.h5"):
        found = fit(make_model(), tmp_path, X, Y, 3, backup=backup)
    assert found == fit(make_model(), tmp_path, X, Y, 3)


class SelfShuffling(nk.data.PyDataset):
    def __init__(self):
        super().__init__()
        self.order, self.random = np.arange(8), np.random.default_rng(0)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        rows = self.order[2 * index : 2 * index + 2]
        return X[rows] + nk.random.normal((2, 3)).numpy(), Y[rows]

    def on_epoch_begin(self):
        self.random.shuffle(self.order)

    on_epoch_end = on_epoch_begin


def generated(offset=0):
    return ((np.roll(X, n, 0) + offset, Y) for n in itertools.count())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("crash", [4, 6])
@pytest.mark.parametrize(
    ("make", "steps"),
    [(SelfShuffling, None), (SelfShuffling, 2), (SelfShuffling, 3), (generated, 3)],
)
def test_data_in_batches_resumes_at_its_place(make, steps, crash, tmp_path):
    def run(**options):
        options |= {"validation_data": make(), "validation_steps": 2, "steps_per_epoch": steps}
        return fit(make_model(), tmp_path, make(), epochs=4, **options)

    expected = run()
    run(crash=crash)
    assert run() == expected


def test_a_generator_that_gives_other_batches_is_mentioned(tmp_path):
    fit(make_model(), tmp_path, generated(), steps_per_epoch=2, crash=3)
    with pytest.warns(UserWarning, match="training data gives other batches"):
        fit(make_model(), tmp_path, generated(offset=1), steps_per_epoch=2)


class Rivals(nk.Model):
    """Two optimizers, a lambda, no `call`, and weights that only its step can make."""

    def __init__(self):
        super().__init__()
        self.parts = [layers.Dense(3, lambda x: x * x), layers.Dense(3)]
        self.optimizers = [optim.Adam(0.1), optim.SGD(0.1, 0.5)]
        self.spread = nk.metrics.Mean("spread")

    def train_step(self, x):
        for part, optimizer in zip(self.parts, self.optimizers, strict=True):
            loss = nk.square(part(x + nk.random.normal(x.shape)) - x).mean()
            optimizer.apply(nk.grad(loss, part.weights), part.weights)
        self.spread.update_state(abs(x))
        return {"loss": loss, "spread": self.spread.result()}


def test_a_step_of_ones_own_resumes_though_it_makes_the_weights(tmp_path):
    def run(seed, **options):
        nk.seed(seed)
        return fit(Rivals(), tmp_path, X, None, 3, **options)

    expected = run(0)
    run(0, crash=4)
    assert run(1) == expected


class Interrupted(nk.Sequential):
    """Gets Ctrl-C in its fifth step, after batch norm has moved and before the update."""

    presses = 1

    def compute_loss(self, *args, **kwargs):
        for _ in range(self.presses * (self.optimizer.iterations == 4)):
            signal.raise_signal(signal.SIGINT)
        return super().compute_loss(*args, **kwargs)


@pytest.fixture
def ctrl_c():
    """A shell starts background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def small(kind):
    nk.seed(0)
    model = kind([layers.BatchNormalization(), layers.Dense(1)])
    model.compile("adam", "mse")
    return model


def test_ctrl_c_waits_for_the_step_and_leaves_a_usable_model(ctrl_c, tmp_path):
    model, log = small(Interrupted), callbacks.CSVLogger(tmp_path / "log.csv")
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, 3, 9, 0, [log], shuffle=False)
    reference = small(nk.Sequential)
    reference.fit(X, Y, 3, 1, 0, shuffle=False, steps_per_epoch=5)
    assert outcome(model) == outcome(reference)
    assert model.history.epoch == [0] and len((tmp_path / "log.csv").read_text().split()) == 2
    again = [each.fit(X, Y, verbose=0, shuffle=False).history for each in (model, reference)]
    assert again[0] == again[1]


def test_a_second_ctrl_c_does_not_wait(ctrl_c):
    model = small(Interrupted)
    model.presses = 2
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, 3, 9, 0)
    assert model.optimizer.iterations == 4


def test_ctrl_c_in_a_callback_does_not_wait_and_fit_works_in_a_thread(ctrl_c):
    model = small(nk.Sequential)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, verbose=0, callbacks=[at_every_hook(lambda _: signal.raise_signal(2))])
    assert model.optimizer.iterations == 0
    thread = threading.Thread(target=model.fit, args=(X, Y, 4, 1, 0))
    thread.start()
    thread.join()
    assert model.history.epoch == [0]


def test_the_metrics_of_several_outputs_resume_in_mid_epoch(tmp_path):
    class Forked(nk.Model):
        def __init__(self):
            super().__init__()
            self.heads = {"z": layers.Dense(1), "a": layers.Dense(1)}

        def call(self, x):
            return {name: head(x) for name, head in self.heads.items()}

    def run(**options):
        nk.seed(0)
        model = Forked()
        model.compile("sgd", "mse", metrics={"z": ["mse"], "a": ["mae"]})
        return fit(model, tmp_path, X, {"z": Y, "a": -Y}, 3, **options)

    expected = run()
    run(crash=5)
    assert run() == expected and len(expected) == 5


@pytest.mark.parametrize("anew", [False, True])
def test_a_run_whose_callback_thaws_layers_resumes(anew, tmp_path):
    def run(model, **options):
        thaw = callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(model, "trainable", True))
        return fit(model, tmp_path, X, Y, 3, others=[thaw], **options)

    expected, model = run(partly_frozen()), partly_frozen()
    for crash in (4, 1):
        run(model, crash=crash)
        model = partly_frozen() if anew else model
    assert run(model) == expected


@pytest.mark.filterwarnings("error")
def test_a_change_in_the_code_of_a_layer_is_mentioned(tmp_path):
    def run(call, **options):
        model = nk.Sequential([layers.Dense(1), type("Mine", (layers.Layer,), {"call": call})()])
        model.compile("sgd", "mse")
        fit(model, tmp_path, X, Y, 3, **options)

    run(lambda self, x: x * 2, crash=2)
    run(lambda self, x: x * 2, crash=1)
    with pytest.warns(UserWarning, match="code of Mine.call has changed"):
        run(lambda self, x: x * 3)


def test_ctrl_c_in_a_finalizer_is_not_lost(ctrl_c):
    class Litter:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    model, hook = small(nk.Sequential), sys.unraisablehook
    littering = callbacks.LambdaCallback(on_epoch_end=lambda *_: Litter())
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, 4, 9, 0, [littering])
    assert model.optimizer.iterations == 3 and sys.unraisablehook is hook


class Weighted(nk.losses.Loss):
    def __init__(self):
        super().__init__()
        self.factor = 1.0

    def call(self, y_true, y_pred):
        return self.factor * nk.mean(nk.square(y_true - y_pred), -1)


class Penalised(layers.Layer):
    def __init__(self, beta, table):
        super().__init__()
        self.beta, self.table = beta, table
        self.last = self.first = nk.zeros(())

    def call(self, x):
        self.add_loss((self.beta + self.table + self.first + self.last) * nk.mean(x * x))
        self.last = nk.mean(abs(x)).detach()
        return x


@pytest.mark.parametrize("crash", [4, 7])
def test_what_a_callback_anneals_resumes_and_stays_linked(crash, tmp_path):
    def run(**options):
        nk.seed(0)
        beta, table, loss = nk.Tensor(0.0), np.zeros((), "float32"), Weighted()
        dense = layers.Dense(1, kernel_regularizer=(penalty := nk.regularizers.L2(0.1)))

        def anneal(epoch, logs):
            beta.assign_add(0.5)
            table[...] += 0.25
            loss.factor, penalty.l2 = loss.factor + 1, penalty.l2 * 2

        model = nk.Sequential([dense, Penalised(beta, table)])
        model.compile("sgd", loss)
        annealing = callbacks.LambdaCallback(on_epoch_end=anneal)
        return fit(model, tmp_path, X, Y, 3, epochs=4, others=[annealing], **options)

    expected = run()
    run(crash=crash)
    assert run() == expected


class Steered(layers.Layer):
    def __init__(self, settings):
        super().__init__()
        self.settings = settings
        self.rising = self.still = nk.zeros(())

    def call(self, x):
        self.still = nk.zeros(())
        factor = self.settings["shift"] + sum(self.settings["terms"]) + self.rising
        return x * (1 + factor / 10)


@pytest.mark.parametrize("crash", [1, 7])
def test_lists_and_dicts_that_a_callback_steers_by_stay_linked(crash, tmp_path):
    def run(**options):
        nk.seed(0)
        term = nk.Tensor(0.0)
        settings = {"shift": 0.0, "terms": (terms := [term])}
        layer, seen = Steered(settings), []

        def steer(epoch, logs):
            settings["shift"] += 0.5
            terms.append(0.25)
            term.assign_add(1)
            layer.rising.assign_add(1)

        model = nk.Sequential([layers.Dense(1), layer])
        model.compile("sgd", "mse")
        steering = callbacks.LambdaCallback(
            on_epoch_end=steer, on_train_batch_begin=lambda *_: seen.append(layer.still.item())
        )
        found = fit(model, tmp_path, X, Y, 3, epochs=4, others=[steering], **options)
        assert not any(seen)
        return found

    expected = run()
    run(crash=crash)
    assert run() == expected


def test_restore_keeps_only_objects_that_have_the_saved_values(tmp_path):
    def model_with(*terms):
        return nk.Sequential([nk.Input((1,)), Steered({"shift": 0.0, "terms": list(terms)})])

    nk.training.saving.save_state(model_with(1.0), tmp_path / "state.h5")
    for term, stays in [(1.0, True), (1, False), (2.0, False)]:
        model = model_with(term)
        layer, settings = model.layers[0], model.layers[0].settings
        nk.training.saving.restore(model, tmp_path / "state.h5")
        assert (layer.settings is settings) == stays and repr(layer.settings["terms"]) == "[1.0]"
