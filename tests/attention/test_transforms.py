"""What is particular to one transform, to `TransformCell`, or to bad input."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit as nk
from nnkit import attention, layers, recurrent
from nnkit.attention import TransformCell, get
from nnkit.tensor import nest
from nnkit.tensor.modes import switched
from nnkit.training.saving import save_model
from tests.attention.transform_cases import CLASSES, FINE, STEPS, case, listed
from tests.attention.transform_equations import fed_back, lstm, softmax
from tests.helpers import masked


@pytest.fixture(autouse=True)
def eager():
    with nk.eager():
        yield


def normal(*shape):
    return nk.random.normal(shape)


def decoder(transform, cell=None, **options):
    cell = TransformCell(cell or recurrent.GRUCell(3), transform)
    return recurrent.RNN(cell, **{"return_sequences": True} | options)


class Sum(recurrent.Cell):
    """h = h + x + the term, and the output is 10 h."""

    state_size = gate_width = 1

    def call(self, x, states, gate_input=None):
        h = states[0] + x + gate_input
        return 10 * h, [h]


class Doubling(attention.Transform):
    state_size = 1

    def call(self, previous, states, constants):
        self.add_loss(previous)
        return (2 * previous + constants, states[0]), [states[0] + 1]


def test_a_users_transform_reads_the_output_of_a_users_cell():
    layer = decoder(Doubling(), Sum())
    x = masked(np.array([[[1], [9], [2]]], "float32"), [[1, 0, 1]])
    y, counts = layer(x, constants=nk.Tensor([[0.5]]))
    assert y.numpy().ravel().tolist() == [15, 0, 10 * (1.5 + 2 + 30.5)]
    assert counts.numpy().ravel().tolist() == [0, 0, 1]
    assert [loss.item() for loss in layer.losses] == [7.5]


class Nearest(attention.distances.Distance):
    def call(self, query, memory):
        return nk.cast(memory.places, query.dtype)


def test_a_users_distance_counts_real_frames():
    layer = decoder(get("attention_list", distance=Nearest(), store=True))
    _, weights = layer(normal(1, 1, 2), constants=masked(normal(1, 4, 2), [[0, 1, 0, 1]]))
    first, second = softmax(np.array([0, -1]))
    assert_allclose(weights[0, 0], [0, first, 0, second], rtol=1e-6)


CELLS = [name for name in recurrent.__all__ if hasattr(getattr(recurrent, name), "gate_count")]


@pytest.mark.parametrize("name", CELLS)
def test_every_built_in_cell_takes_a_transform(name):
    x, memory, context = abs(normal(2, 3, 4)), normal(2, 5, 2), normal(2, 3)
    context = context if name == "ContextGRUCell" else None
    cell = getattr(recurrent, name)(4)
    layer = decoder("attention_list", cell)
    attending = layer(x, constants={"cell": context, "transform": [memory]})
    alone = recurrent.RNN(cell, return_sequences=True)(x, constants=context)
    assert_allclose(decoder("none", cell)(x, constants=context), alone)
    assert not np.allclose(attending, alone)


@pytest.mark.parametrize("conditional", [False, True])
def test_the_cell_alone_repeats_the_layer(conditional):
    chosen = case("attention_list", conditional, momentum="mono", beam=3)
    cell, x, memory = chosen.made("float32").cell, normal(2, 3, 2), normal(2, 6, 4)
    constants = [memory, np.array([3, 3])]
    states, outputs = cell.get_initial_state(2, constants), []
    for step in nk.unstack(x, axis=1):
        output, states = cell(step, states, constants=constants)
        outputs.append(output)
    expected = recurrent.RNN(cell, return_sequences=True)(x, constants=memory)
    assert_allclose(nk.stack(outputs, 1), expected, atol=1e-6)
    with pytest.raises(ValueError, match="number of steps"):
        cell(step, states, constants=memory)


def test_a_sequence_can_be_continued_from_its_states():
    layer = decoder(get("attention_time_gauss", beam=4), return_state=True)
    x, memory = normal(2, 5, 2), normal(2, 6, 4)
    whole, *_ = layer(x, constants=memory)
    _, *states = layer(x[:, :2], constants=memory)
    assert_allclose(layer(x[:, 2:], states, constants=memory)[0], whole[:, 2:], atol=1e-6)


def test_transforms_nest_and_work_inside_wrappers():
    inner = TransformCell(recurrent.GRUCell(3), get("attention_list", beam=2))
    cell = recurrent.ResidualCell(TransformCell(inner, "batch_norm"))
    layer = recurrent.Bidirectional(recurrent.RNN(cell, return_sequences=True))
    x, memory = masked(normal(4, 5, 3), STEPS), normal(4, 6, 2)
    assert layer(x, constants=memory, training=True).shape == (4, 5, 6)
    norms = [p for p in layer.flatten_layers() if isinstance(p, attention.BatchNormTransform)]
    assert [norm.reached.item() for norm in norms] == [2, 2]


@pytest.mark.parametrize("name", ["attention_list", "attention_time_gauss"])
@pytest.mark.parametrize("frames", [0, 3])
def test_a_row_that_sees_nothing_gets_zero_weights_and_finite_gradients(name, frames):
    layer = decoder(get(name, store=True))
    memory = masked(np.full((1, frames, 2), np.nan, "float32"), [[0] * frames])
    y, weights = layer(normal(1, 2, 2), constants=memory)
    assert_array_equal(weights, np.zeros((1, 2, frames)))
    assert all(np.isfinite(g.numpy()).all() for g in nk.grad(y.sum(), layer.trainable_weights))


def with_known_query(transform, memory, query):
    """The weights of one step, in which keys are the memory itself."""
    layer = decoder(transform)
    layer(normal(1, 1, 2), constants=memory)
    (reader,) = transform.readers
    reader.set_weights([np.zeros((3, 2)), query, np.eye(2), np.zeros(2)])
    y, weights = layer(normal(1, 1, 2), constants=memory)
    assert all(np.isfinite(g.numpy()).all() for g in nk.grad(y.sum(), reader.weights))
    return weights.numpy()[0, 0]


@pytest.mark.parametrize("distance", ["l2", "sqr", "l1", "dot", "cos"])
@pytest.mark.parametrize("sharpening", [1, 1e6])
def test_the_key_that_equals_the_query_gets_most_weight(distance, sharpening):
    options = {"distance": distance, "sharpening": sharpening, "activation": None, "store": True}
    memory = nk.Tensor([[[0.0, 0], [1, 2], [-1, -2], [2, -1]]])
    weights = with_known_query(attention.ListAttention(2, **options), memory, [1, 2])
    assert weights.argmax() == 1 and weights.sum() == pytest.approx(1)


def test_weights_that_underflow_are_still_renormalised():
    options = {"distance": "l1", "norm": "sigmoid", "nbest": 2, "activation": None, "store": True}
    memory = nk.Tensor([[[200.0, 0], [100, 0], [101, 0]]])
    weights = with_known_query(attention.ListAttention(2, **options), memory, [0, 0])
    assert_allclose(weights, [0, *softmax(np.array([0, -2]))], rtol=1e-4)


def test_the_coarse_levels_of_bins_get_gradients():
    layer = decoder("attention_bin")
    y = layer(normal(2, 3, 2), constants=[normal(2, frames, 2) for frames in (8, 4, 2)])
    assert all(g.numpy().any() for g in nk.grad(y.sum(), layer.trainable_weights))


@pytest.mark.parametrize("direction", [1, -1])
def test_the_monotonic_path_is_the_best_of_all(direction):
    chosen = listed(align=True, direction=direction, sharpening=5.0)
    (_, weights, _, costs, origins, _, _), _ = chosen.run(chosen.built(), chosen.batch())
    path = attention.monotonic_path(costs, origins)
    ends = [np.flatnonzero(row)[::direction][2] for row in FINE[:2]]
    forced = attention.monotonic_path(costs, origins, [*ends, 0, 0]).numpy()
    for row in (0, 1):
        steps, frames = np.flatnonzero(STEPS[row]), np.flatnonzero(FINE[row])[::direction]
        moves = itertools.product([0, 1], repeat=len(steps) - 1)
        every = [frames[np.cumsum([0, *move])] for move in moves]
        every.sort(key=lambda found: -weights.numpy()[row, steps, found].prod())
        assert_array_equal(path.numpy()[row, steps], every[0])
        assert_array_equal(forced[row, steps], next(p for p in every if p[-1] == ends[row]))
    assert path.numpy()[3, :2].tolist() == [-1, -1]  # its memory is all padding
    assert_array_equal(path.mask, STEPS)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_batch_norm_takes_statistics_over_the_nth_real_steps(mode):
    chosen = case("batch_norm", steps=5, momentum=0.75)
    layer, batch = chosen.built(), chosen.batch()
    kernel, gamma, means, variances, _ = layer.cell.transform.get_weights()
    layer.cell.transform.reached.assign(4)
    with switched("compiling", mode == "compiled"):
        (y,), _ = chosen.run(layer, batch, training=True)
    h, c = np.zeros((2, 4, 3))
    for n in range(4):
        rows = np.flatnonzero(STEPS.sum(1) > n)
        products, mean, variance = h[rows] @ kernel, means[n], variances[n]
        if len(rows) > 1:
            mean, variance = products.mean(0), products.var(0)
            means[n], variances[n] = 0.75 * means[n] + mean / 4, 0.75 * variances[n] + variance / 4
        for row, term in zip(
            rows, gamma * (products - mean) / np.sqrt(variance + 1e-3), strict=True
        ):
            t = np.flatnonzero(STEPS[row])[n]
            x, weights = batch.x.numpy()[row, t], layer.cell.cell.get_weights()
            h[row], c[row] = lstm(x, h[row], c[row], weights, term)
            assert_allclose(y.numpy()[row, t], h[row], atol=1e-12)
    assert_allclose(layer.cell.transform.get_weights()[2:4], [means, variances], atol=1e-12)


def test_batch_norm_predicts_what_it_did_in_training_and_freezes():
    layer, x = decoder(get("batch_norm", momentum=0.0)), normal(8, 6, 2)
    trained = layer(x, training=True)
    assert_allclose(layer(x), trained, atol=1e-5)
    assert_allclose(layer.cell.transform.gamma, 0.1)
    layer.trainable = False
    assert_allclose(layer(x[:2], training=True), trained[:2], atol=1e-5)
    layer.trainable, layer.until = True, lambda x, y, states: x[:, 0] > 0
    with pytest.raises(ValueError, match="cannot be trained with until"):
        layer(x, training=True)


@pytest.mark.parametrize(("dtype", "rows", "atol"), [("float16", 64, 1e-2), ("float32", 512, 3e-6)])
def test_batch_norm_averages_many_steps_into_its_last_statistics(dtype, rows, atol):
    transform = get("batch_norm", momentum=0.0, steps=1, dtype=dtype)
    cell = TransformCell(recurrent.SimpleRNNCell(3, dtype=dtype), transform, dtype=dtype)
    layer = recurrent.RNN(cell, return_sequences=True, dtype=dtype)
    x = np.ones((rows, 80, 2), dtype) + np.arange(rows, dtype=dtype)[:, None, None] % 2
    y = layer(x, training=True).numpy().astype("float64")
    products = np.pad(y, [(0, 0), (1, 0), (0, 0)])[:, :-1] @ transform.kernel.numpy()
    assert_allclose(transform.moving[0].numpy()[0], products.mean((0, 1)), atol=atol)


def test_batch_norm_keeps_its_statistics_when_the_batch_holds_nan():
    layer, x = decoder(get("batch_norm", momentum=0.0)), np.array(normal(8, 6, 2))
    layer(x, training=True)
    before, x[3, 4] = layer.get_weights(), np.nan
    layer(x, training=True)
    assert all(map(np.array_equal, layer.get_weights(), before))


def test_labels_are_replaced_at_the_rate_and_train_the_readout():
    transform = get("lm", classes=CLASSES, droplm=0.25, dtype="float64")
    cell = TransformCell(recurrent.GRUCell(3, dtype="float64"), transform)
    labels = nk.random.randint((400, 2), 0, CLASSES)
    layer = recurrent.RNN(cell, return_sequences=True)
    sampled, (cost,) = layer(labels, training=True).numpy(), layer.losses
    free = layer(labels).numpy()
    assert_array_equal(layer(labels * [1, 0] - [0, 1]), free)  # only the start token is read
    transform.force_lm = True
    forced = layer(labels).numpy()
    own, true = (np.isclose(sampled, y).all((1, 2)) for y in (free, forced))
    assert (own ^ true).all() and own.mean() == pytest.approx(0.25, abs=0.07)
    logs = nk.log_softmax(transform.readout(free[:, 0])).numpy()
    assert cost.item() == pytest.approx(-logs[range(400), labels.numpy()[:, 1]].sum() / 800)


@pytest.mark.parametrize("activation", [None, "softmax"])
def test_the_models_own_readout_makes_the_prediction(activation):
    readout = layers.Dense(CLASSES, activation)
    layer = decoder(get("lm", classes=CLASSES, readout=readout), recurrent.LSTMCell(3))
    y = layer(np.array([[2, 0]]), training=True)
    assert not layer.losses
    y, h, c = layer(np.array([[2, 0]])).numpy(), np.zeros(3), np.zeros(3)
    for n in range(2):
        term = fed_back(layer.cell.transform, h, n, 2, "soft", False)
        h, c = lstm(np.zeros(1), h, c, layer.cell.cell.get_weights(), term)
        assert_allclose(y[0, n], h, atol=1e-6)


@pytest.mark.parametrize(
    "name, options, message",
    [
        ("attention", {}, "one of the names attention_bin"),
        ("attention_list", {"distanse": "l2"}, "unknown or unsupported argument distanse"),
        ("attention_list", {"distance": "l3"}, "expected distance to be one of 'l2'"),
        ("attention_list", {"norm": "max"}, "expected norm"),
        ("attention_list", {"momentum": "conv3d"}, "expected momentum"),
        ("attention_list", {"accumulator": "lstm"}, "expected accumulator"),
        ("attention_list", {"distance": "dot", "norm": "sigmoid"}, "cannot be used with"),
        ("attention_list", {"filters": 2, "momentum": "mono"}, "filters needs"),
        ("attention_list", {"nbest": 3, "beam": 2}, "cannot keep"),
        ("attention_list", {"droplm": 0.5}, "droplm needs lm"),
        ("attention_list", {"lm": "soft"}, "classes"),
        ("attention_list", {"lm": "firm", "classes": 3}, "'soft', 'hard'"),
        ("attention_list", {"direction": 0}, "direction"),
        ("attention_list", {"sharpening": -1}, "sharpening"),
        ("attention_list", {"smooth": -1}, "smooth"),
        ("attention_list", {"glimpse": 0}, "glimpse"),
        ("attention_list", {"factors": 2}, "factors"),
        ("attention_list", {"distance": Nearest(dtype="float64")}, "dtype"),
        ("attention_bin", {"factors": [2, 0]}, "factors"),
        ("attention_time_gauss", {"distance": "l2"}, "distance"),
        ("attention_time_gauss", {"dt_min": 2}, "dt_max"),
        ("attention_time_gauss", {"std_min": 0}, "std_min"),
        ("lm", {"classes": 3, "droplm": 2}, "droplm"),
        ("none", {"store": True}, "store"),
    ],
)
def test_unknown_and_contradictory_options_raise(name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        get(name, **options)


@pytest.mark.parametrize(
    "name, shapes, message",
    [
        ("attention_list", None, "expected memories .* got none"),
        ("attention_list", [(2, 3)], r"expected memories \(batch, frames, features\)"),
        ("attention_list", [(2, 3, 4), (1, 3, 4)], "batch size of 2"),
        ("attention_list", [(2, 3, 4), (2,)], "numbers of steps"),
        ("attention_time_gauss", [(1, 3, 4)], "batch size of 2"),
        ("attention_time", [(2, 3, 4), (2, 4, 4)], "of one length"),
        ("attention_bin", [(2, 4, 4)], "two memories or more"),
        ("attention_bin", [(2, 6, 4), (2, 2, 4)], "one frame for every 2 .* 2 for 6 in row 0"),
        ("test", [(2, 3, 4)], "got constants"),
    ],
)
def test_unfit_memories_raise(name, shapes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        decoder(name)(normal(2, 3, 2), constants=shapes and [normal(*s) for s in shapes])


def test_other_misuse_names_its_cause():
    x, layer = normal(2, 3, 2), decoder("attention_time")
    unequal = [masked(x, [[1, 1, 1], mask]) for mask in ([1, 1, 0], [0, 1, 1])]
    with pytest.raises(ValueError, match="masks differ in row 1"):
        layer(x, constants=unequal)
    with pytest.raises(ValueError, match=r"\[\(batch, frames, 2\), \(batch, frames, 2\)\]"):
        layer(x, constants=x)
    with pytest.raises(TypeError, match="gate_input"):
        TransformCell(layers.Dense(2), "none")
    with pytest.raises(ValueError, match=r"term of shape \(batch, gate_width\)"):
        decoder(Doubling())(x, constants=nk.ones((2, 1)))
    with pytest.raises(ValueError, match="recurrent_kernel"):
        decoder("rnn", Sum())(x[..., :1])
    with pytest.raises(ValueError, match=r"\[x, labels\]"):
        decoder(get("lm", classes=3))(x)
    with pytest.raises(IndexError, match="out of range"):
        decoder(get("lm", classes=3))(np.array([[0, -1]]), training=True)


def test_all_that_beam_search_reorders_has_the_batch_first():
    chosen = listed(momentum="mono", align=True, smooth=1.0, direction=-1, lm="soft", classes=5)
    states, options = chosen.built().begin(4, chosen.batch().memories)
    assert {len(x) for x in nest.leaves((states, options)) if isinstance(x, nk.Tensor)} == {4}


@pytest.mark.parametrize("name", ["attention_list", "attention_bin"])
def test_a_model_of_open_lengths_with_shared_parts_is_saved(name, tmp_path):
    readout, location = layers.Dense(CLASSES), attention.locations.Conv1DLocation(2, width=3)
    transform = get(name, momentum=location, lm="hard", classes=CLASSES, readout=readout, seed=3)
    inputs = [nk.Input((None,), dtype="int64"), nk.Input((None, 2)), nk.Input((None, 2))]
    layer = decoder(transform, TransformCell(recurrent.GRUCell(3), "rnn"))
    model = nk.Model(inputs, readout(layer(inputs[0], constants=inputs[1:])))
    model.save(tmp_path / "model.h5")
    loaded, given = (
        nk.load_model(tmp_path / "model.h5"),
        [STEPS * 2, normal(4, 6, 2), normal(4, 3, 2)],
    )
    assert len(loaded.weights) == len(model.weights)
    assert_array_equal(loaded(given, training=True), model(given, training=True))


def test_a_cell_that_first_met_prepared_constants_is_saved(tmp_path):
    cell, x, memory = decoder("attention_list").cell, normal(2, 2), normal(2, 4, 3)
    prepared = cell.prepare(2, memory, False)
    states = cell.get_initial_state(2, prepared)
    expected, _ = cell(x, states, constants=prepared)
    save_model(cell, tmp_path / "cell.h5")
    assert_array_equal(
        nk.load_model(tmp_path / "cell.h5")(x, states, constants=memory)[0], expected
    )
