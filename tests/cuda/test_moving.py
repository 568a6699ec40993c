"""`layer.to("cuda")` is the only change that a user makes."""

import contextlib
import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit as nk
from nnkit import attention, layers, recurrent
from nnkit.tensor import deferred, devices, nest, tables
from tests.attention.test_cell_decoder import END, START, decoder_parts, listening, memories
from tests.helpers import masked

X = np.random.default_rng(0).normal(size=(3, 5, 4)).astype("float32")
REAL = np.array([[1, 1, 1, 0, 0], [0, 1, 0, 1, 1], [0, 0, 0, 0, 0]], bool)


def assert_same(on_cuda, on_cpu):
    for found, expected in zip(nest.leaves(on_cuda), nest.leaves(on_cpu), strict=True):
        assert found.device == "cuda"
        assert_allclose(found.numpy(), np.asarray(expected), 1e-4, 1e-4, equal_nan=False)


class Anchored(nk.regularizers.Regularizer):
    def __init__(self):
        self.anchor = nk.ones(4)

    def __call__(self, w):
        return nk.sum(nk.square(w - self.anchor + nk.zeros(4)))


class Homemade(recurrent.Cell):
    """Makes tensors wherever it can, and names no device."""

    state_size = 4

    def __init__(self):
        super().__init__()
        self.device = "a sensor"
        self.tables = {"scale": (nk.Tensor([1.0, 2, 3, 4]),)}
        self.gain = self.add_weight((4,), regularizer=Anchored())

    def build(self, input_shape):
        self.ramp = nk.arange(4.0)
        self.noise = self.add_weight((4,), nk.random.normal)
        self.inner = layers.Dense(4)

    def prepare(self, batch_size, constants, training):
        return nk.random.uniform((batch_size, 4)) + nk.zeros(4)

    def call(self, x, states, constants):
        h = self.inner(x * self.tables["scale"][0]) + self.ramp * nk.Tensor(
            np.float32([1, 0, 1, 0])
        )
        h = h * self.gain + self.noise + nk.random.normal(x.shape) + nk.arange(4) + nk.ones(4)
        h = nk.tanh(h * constants + states[0])
        return h, [h]


@pytest.mark.parametrize("built", [False, True])
def test_a_users_cell_needs_no_change(built, cupy):
    def run(device):
        nk.seed(0)
        layer = recurrent.RNN(Homemade())
        with nk.eager():
            layer(X) if built else layer.to(device)(X)
        y = layer.to(device)(X)
        assert (layer.device, layer.cell.device) == (device, "a sensor")
        return y, layer.losses, nk.grad(y.sum(), layer.weights)

    with nk.eager():
        expected = run("cpu")
    assert_same(run("cuda"), expected)


@nk.eager()
def test_gradients_and_states_move_there_and_back(cupy):
    model = nk.Sequential([layers.Embedding(1000, 3), recurrent.GRU(2, stateful=True)])
    ids = np.array([[1, 7], [7, 9]])
    model(ids).sum().backward()
    twin, table = copy.deepcopy(model), model.weights[0]
    assert model.to("cuda") is model and model.weights[0] is table
    assert_array_equal(tables.rows_of(table.grad).rows.get(), [1, 7, 9])
    assert model.layers[1].states[0].device == "cuda"
    for part in model, twin:
        part(ids).sum().backward()
    assert_same([w.grad for w in model.weights], [w.grad for w in twin.weights])
    assert_allclose(model.to("cpu")(ids).data, twin(ids).data, atol=1e-5)


@nk.eager()
def test_a_failed_move_changes_nothing(cupy, monkeypatch):
    layer, moves, original = recurrent.LSTM(2), [], devices.moved
    expected = layer(X).numpy()

    def short_of_memory(array, device):
        moves.append(device)
        if moves.count("cuda") == 3:
            raise MemoryError
        return original(array, device)

    monkeypatch.setattr(devices, "moved", short_of_memory)
    with pytest.raises(MemoryError):
        layer.to("cuda")
    with pytest.raises(ValueError, match='must be "cpu" or "cuda"'):
        layers.Dropout(0.5).to("gpu")
    assert_array_equal(layer(X).data, expected)


@nk.eager()
def test_shared_layers(cupy):
    dense, plain = layers.Dense(4, name="shared"), layers.Activation("tanh")
    one, other, weightless = (nk.Sequential(x) for x in ([dense, plain, dense], [dense], [plain]))
    expected = one(X)
    assert_same(one.to("cuda")(X), expected)
    assert weightless(X).device == "cpu"
    with pytest.raises(ValueError, match='\'shared\' is on "cuda", but is called by .* on "cpu"'):
        other(X)
    dense.to("cpu")
    with pytest.raises(ValueError, match='\'shared\' is on "cpu", but is called by .* on "cuda"'):
        one(X)


@nk.eager()
@pytest.mark.parametrize("declared", [False, True])
def test_layers_added_after_the_move_follow(declared, cupy):
    model = nk.Sequential([nk.Input((5, 4))] * declared).to("cuda")
    model.add(layers.Dense(2))
    model.add(recurrent.Bidirectional(recurrent.GRU(2)))
    assert {x.device for x in [model(X), *model.weights, *model.flatten_layers()]} == {"cuda"}


@nk.eager()
def test_the_default_device_places_new_layers_only(cupy):
    old, unbuilt, plain = layers.Dense(2), layers.Dense(2), layers.ReLU()
    plain(old(X))
    with nk.device("cuda"):
        new = layers.Dense(2)
        assert [layer(X).device for layer in (old, unbuilt, plain)] == ["cpu", "cuda", "cuda"]
    new.build((None, 4))
    assert [layer(X).device for layer in (new, unbuilt, plain)] == ["cuda", "cuda", "cpu"]


@nk.eager()
def test_a_functional_model_with_constants(cupy):
    x = nk.Input((5, 4))
    y = recurrent.GRU(2)(x * nk.arange(4.0) + X[0], initial_state=nk.ones((3, 2)))
    model = nk.Model(x, y)
    model.kept, expected = y, model(X)
    assert_same(model.to("cuda")(X), expected)
    assert model.compute_output_shape((3, 5, 4)) == (3, 2)
    assert_allclose(model.to("cpu")(X).data, expected.data)


@nk.eager()
def test_copies_keep_the_device_and_files_do_not(cupy, tmp_path):
    model = nk.Sequential([layers.Rescaling([1, 2, 3, 4]), recurrent.LSTM(2)])
    expected = model(X)
    model.to("cuda").save(tmp_path / "model.nnkit")
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_same(twin(X), expected)
    assert_array_equal(nk.load_model(tmp_path / "model.nnkit")(X).data, expected.data)


def test_the_logits_of_a_softmax_move_with_it(cupy):
    shares = layers.Identity().to("cuda")(nk.softmax(X))
    assert_same(shares.squashed[1], X)


@nk.eager()
@pytest.mark.parametrize("ids, message", [(1.5, "whole numbers, got 1.5"), (9.0, "out of range")])
def test_bad_ids_raise_without_a_wait_in_the_call(ids, message, cupy):
    layer, returned = layers.Embedding(4, 2, mask_zero=True).to("cuda"), []
    with pytest.raises((ValueError, IndexError), match=message), deferred.checks():
        returned.append(layer(np.float32([[1, 0, ids]])))
    assert returned


def test_a_compiled_masked_model_does_not_wait(cupy, stand_in):
    both = recurrent.Bidirectional(recurrent.SimpleRNN(2))
    model = nk.Sequential([nk.Input((None,)), layers.Embedding(4, 2, mask_zero=True), both])
    model.to("cuda")(REAL * 3.0, training=True)  # the first use of a step is checked for purity
    with deferred.checks():
        stand_in.waits.clear()
        nk.grad(model(REAL * 3.0, training=True).sum(), both.weights)
        assert not stand_in.waits


@nk.eager()
@pytest.mark.parametrize("real", [REAL, REAL & False, REAL[:, :0]], ids=["some", "none", "empty"])
def test_padding_reaches_no_gradient(real, cupy):
    def step(h, x):
        return h + x / nk.abs(x) * w, ()

    found = []
    for device in "cuda", "cpu":
        w, xs = nk.Tensor(2.0, None, True, device), np.where(real.T, 3, 0).astype("float32")
        with nk.device(device):
            h, _ = nk.scan(step, nk.zeros(3), xs, mask=real.T)
            found.append([h, *nk.grad(h.sum() + w, [w])])
    assert_same(*found)


def test_until_and_resets(cupy):
    x, reset = masked(np.tile(X, (1, 4, 1)), np.tile(REAL, 4)), np.tile(np.eye(3, 5, 1) > 0, 4)
    layer = recurrent.SimpleRNN(2, until=lambda x, output, states: x[:, 0] > 1)
    with nk.eager():
        expected = layer(x, reset=reset)
    assert_same(layer.to("cuda")(x, reset=reset), expected)


@pytest.mark.parametrize("compiled", [False, True])
def test_streams(compiled, cupy):
    model = nk.Sequential([layers.Conv1D(4, 2, padding="causal"), recurrent.RNN(Homemade(), True)])

    def run(device):
        nk.seed(0)
        stepper = model.to("cpu").stream()
        with nk.eager():
            stepper(X[:, 0])
        model.to(device)
        stepper.refresh()
        outputs = [stepper(X[:, 1]), stepper(nk.Tensor(X[:, 2], device=device))]
        stepper.reset([1])
        outputs.append(stepper(X[:, 3], mask=REAL[:, 3]))
        stepper.states = [x.numpy() * 2 for x in stepper.states]
        return outputs, stepper(X[:, 4]), copy.deepcopy(stepper)(X[:, 0]), stepper.states

    with nk.eager():
        model(X)
        expected = run("cpu")
    with contextlib.nullcontext() if compiled else nk.eager():
        assert_same(run("cuda"), expected)


def test_decoding(cupy):
    parts, _ = decoder_parts(listening(), memories())

    def decoded():
        step, state, constants = attention.cell_decoder(*parts, constants=memories())
        return [
            step(np.ones(3, int), state, constants),
            attention.greedy_search(step, state, START, END, 4, constants),
            attention.beam_search(step, state, START, END, 4, 2, constants),
            attention.sample(step, state, START, END, 4, constants, seed=0),
        ]

    with nk.eager():
        expected = decoded()
    for part in parts:
        part.to("cuda")
    assert_same(decoded(), expected)


@nk.eager()
def test_searching_with_a_step_of_ones_own(cupy):
    embedding, cell = layers.Embedding(4, 4), recurrent.GRUCell(4)

    def step(tokens, state, constants):
        h, state = cell(embedding(tokens), state)
        return 50 * h, state

    expected = attention.beam_search(step, [X[:, 0]], START, END, 4, 2)
    embedding.to("cuda"), cell.to("cuda")
    assert_same(attention.beam_search(step, [X[:, 0]], START, END, 4, 2), expected)


@nk.eager()
def test_methods_beside_the_call(cupy):
    def run(device):
        nk.seed(0)
        crf, mixture = layers.CRF(3).to(device), layers.MixtureDensity(2, 2).to(device)
        scaling, rnn = layers.Normalization().to(device), recurrent.LSTM(2).to(device)
        scaling.adapt(X)
        rnn.build(X.shape)
        chain, many = crf(masked(X, REAL)).chain, attention.MultiHeadAttention(2, 2).to(device)
        return [
            scaling(X),
            rnn.get_initial_state(3),
            rnn.cell.get_initial_state(3),
            mixture.sample(mixture(X)),
            chain.best_path(),
            chain.surprise(chain.paired_with(REAL * 2)[1]),
            many(X, X, attention_mask=np.tri(5)[None], value_mask=REAL[[0, 0, 0]]),
            many(X, X, use_causal_mask=True, return_attention_scores=True),
        ]

    assert_same(run("cuda"), run("cpu"))


@nk.eager()
def test_a_failed_step_leaves_statistics_and_states_as_on_the_cpu(cupy):
    ids = np.random.default_rng(0).integers(0, 4, (8, 3))
    ids[4, 1] = 9

    def run(device):
        nk.seed(0)
        rnn = recurrent.GRU(2, stateful=True)
        model = nk.Sequential([layers.Embedding(4, 2), layers.BatchNormalization(), rnn]).to(device)
        model.compile("sgd", "mse")
        with pytest.raises(IndexError, match="9"):
            model.fit(ids, np.ones((8, 2)), batch_size=2, shuffle=False, verbose=0)
        return model.weights, rnn.states

    assert_same(run("cuda"), run("cpu"))


def test_inside_the_device_a_layer_takes_tensors_from_the_host_and_pad_makes_them_there(cupy):
    ids = nk.data.pad([[1, 2], [3]])
    with nk.device("cuda"):
        embedding, there = nk.layers.Embedding(4, 2), nk.data.pad([[1, 2], [3]])
        assert there.device == there.mask.device == "cuda"
        np.testing.assert_array_equal(embedding(ids).numpy(), embedding(there).numpy())
