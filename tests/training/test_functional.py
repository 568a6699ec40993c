import copy
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit as nk
from nnkit import layers, recurrent
from tests.helpers import normal

IDS = np.array([[1, 2, 0], [3, 0, 0]])


@pytest.fixture(autouse=True)
def uncompiled():
    with nk.eager():  # graphs are the subject here, and compiling each shape would take most time
        yield


def two_towers():
    left, right = nk.Input((3,), name="left"), nk.Input((None, 2), name="right")
    shared = layers.Dense(3, "tanh", name="shared")
    pooled = nk.mean(layers.Dense(3, name="steps")(right), axis=1)
    joined = nk.concatenate([shared(left), shared(pooled) * 2], axis=-1)
    return nk.Model([left, right], {"score": layers.Dense(1, name="top")(joined), "both": joined})


TOWER_DATA = [normal(4, 3), normal(4, 5, 2)]


def test_a_graph_computes_what_its_layers_do_for_inputs_in_any_form():
    model, (left, right) = two_towers(), TOWER_DATA
    shared, steps, top = map(model.get_layer, ["shared", "steps", "top"])
    joined = nk.concatenate([shared(left), 2 * shared(steps(right).mean(1))], -1)
    for given in ([left, right], (left, right), {"right": right, "left": left}):
        outputs = model.predict(given, batch_size=3, verbose=0)
        assert_allclose(outputs["both"], joined.numpy(), atol=1e-6)
        assert_allclose(outputs["score"], top(joined).numpy(), atol=1e-6)
    assert model.weights == steps.weights + shared.weights + top.weights
    assert model.output_shape == {"score": (None, 1), "both": (None, 6)}


EXPRESSIONS = {
    "arithmetic": (lambda x: (1 - x) ** 2 / (abs(-x) + 1) + 2**x, (None, None, 4)),
    "constants": (lambda x: np.ones(4, "float32") * x + nk.arange(4.0) * x, (None, None, 4)),
    "product": (lambda x: x @ normal(4, 2), (None, None, 2)),
    "last step": (lambda x: x[:, -1], (None, 4)),
    "differences": (lambda x: x[:, 1:] - x[:, :-1], (None, None, 4)),
    "head": (lambda x: x[:, :3], (None, None, 4)),
    "tail": (lambda x: x[:, 30:], (None, None, 4)),
    "features": (lambda x: x[..., [2, 0], None], (None, None, 2, 1)),
    "mean": (lambda x: nk.mean(x, axis=1), (None, 4)),
    "methods": (lambda x: x.std(1, keepdims=True).transpose(0, 2, 1), (None, 4, 1)),
    "batch mean": (lambda x: x - x.mean(), (None, None, 4)),
    "join": (lambda x: nk.concatenate([x, x[:, ::-1]], 1), (None, None, 4)),
    "split": (lambda x: nk.split(x, 2, axis=-1)[1], (None, None, 2)),
    "rows": (lambda x: nk.reshape(x, (-1, 4)), (None, 4)),
    "scores": (lambda x: nk.einsum("btf,bsf->bts", x, x), (None, None, None)),
    "choice": (lambda x: nk.where(x > 0, nk.zeros_like(x), x).argmax(-1), (None, None)),
    "found": (lambda x: x[x > 0], (None,)),
    "inverse": (lambda x: nk.inv(nk.swapaxes(x, 1, 2) @ x + nk.eye(4)), (None, 4, 4)),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_functions_of_symbolic_values_hold_for_any_batch_and_length(name, tmp_path):
    function, shape = EXPRESSIONS[name]
    x = nk.Input((None, 4))
    model = nk.Model(x, function(x))
    assert model.output.shape == shape
    model.save(tmp_path / "model.h5")
    loaded = nk.load_model(tmp_path / "model.h5")
    for data in (normal(1, 2, 4), normal(5, 33, 4)):
        expected = function(nk.Tensor(data))
        assert expected.dtype == model.output.dtype
        assert_array_equal(model(data).numpy(), expected.numpy())
        assert_array_equal(loaded(data).numpy(), expected.numpy())
        assert_array_equal(pickle.loads(pickle.dumps(model))(data).numpy(), expected.numpy())


def test_top_level_functions_stay_usable_as_values(tmp_path):
    model = nk.Sequential([nk.Input((2,)), layers.Dense(2, nk.tanh), layers.Lambda(nk.exp)])
    model.save(tmp_path / "model.h5")
    for twin in (nk.load_model(tmp_path / "model.h5"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin(normal(1, 2)).numpy(), model(normal(1, 2)).numpy())
    with pytest.raises(ValueError, match="add"):
        nk.add(nk.ones(2), nk.ones(3))


def test_open_sizes_survive_layers_that_need_long_or_divisible_axes():
    x = nk.Input((None, 1))
    y = x
    for _ in range(6):
        y = layers.MaxPooling1D(2)(layers.Conv1D(2, 5)(y))
    assert y.shape == (None, None, 2)
    assert nk.Sequential([nk.Model(x, y)])(nk.Input((None, 1))).shape == (None, None, 2)
    assert layers.Conv1D(2, 400, strides=160)(x).shape == (None, None, 2)
    assert layers.Conv1D(2, 3, strides=100, padding="same")(x).shape == (None, None, 2)
    assert layers.Reshape((-1, 11))(x).shape == (None, None, 11)
    assert nk.reshape(nk.Input((3,)), (-1, 50, 3)).shape == (None, 50, 3)
    assert (x + nk.Input((7, 1))).shape == (None, 7, 1)
    assert (x + np.ones((9, 1))).shape == (None, 9, 1)
    assert layers.Conv1D(2, 3).compute_output_shape((None, 9, 1)) == (None, 7, 2)
    assert layers.Dense(2)(nk.Input((3,), batch_size=5)).shape == (5, 2)


def test_wrong_shapes_raise_while_the_model_is_made():
    dense = layers.Dense(2, name="d")
    dense(nk.Input((3,)))
    assert dense.kernel.shape == (3, 2)
    with pytest.raises(ValueError, match=r"^Dense 'd': expected an input of shape \(..., 3\)"):
        dense(nk.Input((4,)))
    with pytest.raises(ValueError, match=r"Dense.*\(None, None\)"):
        layers.Dense(2)(nk.Input((None,)))
    with pytest.raises(ValueError, match="add"):
        nk.Input((3,)) + nk.Input((4,))
    with pytest.raises(ValueError, match="depends on an open size"):
        nk.unstack(nk.Input((None, 2)), axis=1)


def test_a_layer_that_cannot_run_on_zeros_may_state_its_shape():
    class Positive(layers.Layer):
        def call(self, x):
            if (x <= 0).any():
                raise ValueError("not positive")
            return nk.log(x)

    class Stated(Positive):
        def compute_output_shape(self, input_shape):
            return input_shape

    with pytest.raises(ValueError, match="not positive"):
        Positive()(nk.Input((2,)))
    assert Stated()(nk.Input((2,))).shape == (None, 2)


def test_laying_out_a_model_has_no_side_effects():
    class Noisy(layers.Layer):
        def build(self, input_shape):
            self.calls = self.add_weight(initializer="ones", trainable=False)
            self.stream = nk.random.SeedGenerator(1)
            self.inner = layers.Dense(2)

        def call(self, x):
            self.calls.assign(self.calls + 1)
            self.add_loss(x.sum())
            x = self.inner(x)
            return x + nk.random.normal(x.shape) + nk.random.normal(x.shape, seed=self.stream)

    nk.seed(0)
    x, noisy = nk.Input((2,)), Noisy()
    model = nk.Model(x, noisy(x))
    assert noisy.calls.item() == 1 and model.losses == []
    first = model(normal(3, 2)).numpy()
    nk.seed(0)
    assert_array_equal(Noisy()(normal(3, 2)).numpy(), first)


def test_symbolic_keyword_arguments_and_several_results():
    source, target = nk.Input((None,), dtype="int32"), nk.Input((None, 2))
    embedding = layers.Embedding(5, 3, mask_zero=True)
    encoder = recurrent.LSTM(4, return_state=True)
    decoder = recurrent.LSTM(4, return_sequences=True)
    _, *states = encoder(embedding(source))
    model = nk.Model([source, target], decoder(sequences=target, initial_state=states))
    steps = normal(2, 6, 2)
    expected = decoder(steps, initial_state=encoder(embedding(IDS))[1:]).numpy()
    assert_array_equal(model([IDS, steps]).numpy(), expected)
    assert_allclose(model([IDS[1:, :1], steps[1:]]).numpy(), expected[1:], atol=1e-6)


def test_constants_and_masks_may_be_symbolic():
    class Shifted(recurrent.Cell):
        state_size = 1

        def call(self, x, states, constants):
            h = states[0] + x + constants
            return h, [h]

    x, shift, ids = nk.Input((None, 1)), nk.Input((1,)), nk.Input((None,))
    mask = layers.Embedding(5, 1, mask_zero=True)(ids).mask
    assert x.mask is None and mask.dtype == bool
    model = nk.Model([x, shift, ids], recurrent.RNN(Shifted())(x, constants=shift, mask=mask))
    assert model([np.ones((2, 3, 1)), np.full((2, 1), 10), IDS]).tolist() == [[22], [11]]


def test_masks_travel_and_are_never_lost():
    ids = nk.Input((None,))
    h = layers.Embedding(5, 3, mask_zero=True)(ids)
    model = nk.Model(ids, recurrent.GRU(2)(h + nk.tanh(layers.Dense(3)(h))))
    assert_allclose(model(IDS).numpy()[1], model(IDS[1:, :1]).numpy()[0], atol=1e-6)
    with pytest.raises(ValueError, match="would lose the mask"):
        h[:, -1]
    x = nk.Input((None, 1))
    with pytest.raises(ValueError, match="would lose the mask"):
        nk.Model(x, nk.mean(x, 1))(nk.data.pad([np.ones((1, 1)), np.ones((2, 1))]))


def test_training_is_inherited_unless_a_call_fixes_it():
    x, ones = nk.Input((64,)), np.ones((1, 64))
    dropout = layers.Dropout(0.5)
    model = nk.Model(x, [dropout(x), dropout(x, training=True), dropout(x, training=False)])
    assert [bool(y.all()) for y in model(ones)] == [True, False, True]
    assert [bool(y.all()) for y in model(ones, training=True)] == [False, False, True]


def test_a_frozen_nested_model_stays_as_it_is():
    inner = nk.Input((3,))
    base = nk.Model(inner, layers.BatchNormalization()(layers.Dense(3)(inner)))
    base.trainable = False
    x = nk.Input((3,))
    model = nk.Model(x, layers.Dense(1)(base(base(x))))
    before = model.get_weights()
    model.compile("sgd", "mse")
    model.fit(normal(8, 3), normal(8), verbose=0)
    changed = [(a != b).any() for a, b in zip(before, model.get_weights(), strict=True)]
    assert changed == [False] * 6 + [True] * 2
    assert base.input is inner


class Tower(nk.Model):
    def __init__(self, units, **options):
        x = nk.Input((3,))
        super().__init__(x, layers.Dense(units, name="only")(x) + 1, **options)
        self.units = units


class Doubled(nk.Model):
    def __init__(self, *args, factor=2, **kwargs):
        super().__init__(*args, **kwargs)
        self.factor = factor

    def call(self, x, training=None):
        return super().call(x, training=training) * self.factor


def test_subclasses_may_lay_out_or_be_given_a_graph(tmp_path):
    tower, data = Tower(2, name="t"), normal(2, 3)
    assert tower.get_config()["units"] == 2
    doubled = Doubled(inputs=tower.input, outputs=tower.output, factor=3)
    assert_allclose(doubled(data).numpy(), 3 * (tower.get_layer("only")(data).numpy() + 1))
    for model in (tower, doubled):
        model.save(tmp_path / "model.h5")
        loaded = nk.load_model(tmp_path / "model.h5")
        assert type(loaded) is type(model)
        assert_array_equal(loaded(data).numpy(), model(data).numpy())


def saved_and_loaded(model, folder):
    model.save(folder / "model.h5")
    return nk.load_model(folder / "model.h5")


COPIES = {
    "same": lambda model, _: model,
    "deepcopy": lambda model, _: copy.deepcopy(model),
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "file": saved_and_loaded,
}


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("functional", [False, True])
def test_parts_of_a_model_or_its_copy_make_new_models(how, functional, tmp_path):
    x, first, second = nk.Input((3,)), layers.Dense(4, name="first"), layers.Dense(2)
    model = nk.Model(x, second(first(x))) if functional else nk.Sequential([x, first, second])
    model, data = COPIES[how](model, tmp_path), normal(2, 3)
    assert (model.get_layer("first") is first) == (how == "same")
    middle = model.get_layer("first").output
    features = nk.Model(model.input, middle)(data)
    assert_array_equal(features.numpy(), first(data).numpy())
    head = COPIES[how](nk.Model(middle, model.outputs), tmp_path)
    assert_array_equal(head(features).numpy(), second(first(data)).numpy())


def test_a_model_of_features_may_leave_an_input_unused(tmp_path):
    towers = two_towers()
    steps = towers.get_layer("steps")
    model = saved_and_loaded(nk.Model(towers.inputs, steps.output), tmp_path)
    assert [layer.name for layer in model.layers] == ["right", "left", "steps"]
    assert_array_equal(model(TOWER_DATA).numpy(), steps(TOWER_DATA[1]).numpy())


def test_a_deep_graph_needs_no_recursion(tmp_path):
    x = y = nk.Input((1,), batch_size=1)
    for _ in range(sys.getrecursionlimit() // 2 + 50):
        y = layers.Identity()(y + 1)
    model = nk.Model(x, y)
    for how in COPIES.values():
        assert how(model, tmp_path)(np.zeros((1, 1))).item() == len(model.layers) - 1
    model.summary(print_fn=len)


def test_a_config_names_only_known_functions():
    x = nk.Input((1,))
    config = nk.Model(x, nk.exp(x)).get_config()
    assert nk.Model.from_config(config)([[0.0]]).item() == 1
    config["graph"]["calls"][-1]["operation"] = "seed"
    with pytest.raises(ValueError, match="name of an array function, got 'seed'"):
        nk.Model.from_config(config)


def test_inputs_are_cast_and_may_lack_a_last_axis_of_one():
    x, ids = nk.Input((1,), name="x"), nk.Input((), dtype="uint8", name="ids")
    model = nk.Model({"x": x, "ids": ids}, [x, ids])
    a, b = model({"x": np.arange(2), "ids": np.ones((2, 1))})
    assert (a.shape, a.dtype, b.shape, b.dtype) == ((2, 1), "float32", (2,), "uint8")
    for bad, message in [(0.5, "whole numbers"), (256, "fit its dtype uint8")]:
        with pytest.raises(ValueError, match=message):
            model({"x": np.ones(1), "ids": np.array([bad])})
    with pytest.raises(ValueError, match="as a dict"):  # written order and Keras's order differ
        model([np.ones(1), np.ones(1)])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (TOWER_DATA[0], r"2 inputs \['left', 'right'\].*a single one"),
        (TOWER_DATA * 2, "a list of 4"),
        ({"left": TOWER_DATA[0]}, "input 'right', got none"),
        ({"left": TOWER_DATA[0], "rihgt": TOWER_DATA[1]}, "keys.*rihgt"),
        (TOWER_DATA[::-1], r"'left' to have shape \(None, 3\), got \(4, 5, 2\)"),
    ],
)
def test_wrong_inputs_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        two_towers()(given)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda a, b: nk.Model(a, a + b), "disconnected.*'b'.*not among the inputs"),
        (lambda a, b: nk.Model([a, a], a), "each input once"),
        (lambda a, b: nk.Model([a, c := nk.Input((2,), name="a")], a + c), "distinct names"),
        (lambda a, b: nk.Model(a, nk.ones(2)), "outputs that come from nk.Input"),
        (lambda a, b: nk.Model(a), "outputs that come from nk.Input"),
        (lambda a, b: nk.Model(a, layers.Dense(1)(a), dtype="float64"), "dtype float64"),
        (lambda a, b: nk.Model(a, -a).get_layer("nope"), "one layer 'nope', found 0"),
        (lambda a, b: a * layers.Weight([1.0]), "a weight"),
        (lambda a, b: bool(a > 0), "has no values"),
        (lambda a, b: np.asarray(a), "has no values"),
        (lambda a, b: nk.activations.elu(a), "layers.Lambda"),
        (lambda a, b: layers.Dense(1).output, "not been called on a symbolic"),
        (lambda a, b: nk.Input(3), "shape of positive integers"),
        (lambda a, b: nk.Input((3,), sparse=True), "sparse"),
        (lambda a, b: nk.Input((2**20, 2**20)) + 1, "at most"),
        (lambda a, b: nk.Sequential([layers.Dense(1), a]), "before all layers"),
        (lambda a, b: nk.Sequential([layers.Dense(1)]).input, "no known input"),
        (lambda a, b: layers.Dense(1, input_dim=3)(a), r"\(None, 3\), as declared"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        misuse(nk.Input((2,), name="a"), nk.Input((2,), name="b"))


@pytest.mark.parametrize(
    "start",
    [
        lambda: [nk.Input((None, 3)), recurrent.GRU(2)],
        lambda: [layers.InputLayer(shape=(None, 3)), recurrent.GRU(2)],
        lambda: [recurrent.GRU(2, input_shape=(None, 3))],
    ],
)
def test_a_sequential_with_an_input_builds_as_it_grows(start, tmp_path):
    model = nk.Sequential(start())
    assert (model.count_params(), model.output_shape) == (42, (None, 2))
    model.add(last := layers.Dense(5))
    with pytest.raises(ValueError, match="Conv1D"):
        model.add(layers.Conv1D(1, 1))
    assert (model.count_params(), model.output_shape) == (57, (None, 5))
    assert model.pop() is last
    model = saved_and_loaded(model, tmp_path)
    assert (len(model.layers), model.output_shape) == (1, (None, 2))
    assert model.predict(normal(4, 6, 3), verbose=0).shape == (4, 2)
    with pytest.raises(ValueError, match=r"to have shape \(None, None, 3\)"):
        model(normal(4, 3))


def test_a_sequential_that_was_called_knows_its_input_yet_takes_other_lengths():
    model = nk.Sequential([layers.Dense(2), layers.Dense(1)])
    model(normal(4, 5, 3))
    assert (model.input_shape, model.layers[0].output.shape) == ((None, 5, 3), (None, 5, 2))
    assert model(normal(1, 9, 3)).shape == (1, 9, 1)


def test_a_sequential_may_be_built_again_after_growing():
    model = nk.Sequential([layers.Dense(2)])
    model.build((None, 3))
    model.add(layers.Dense(1))
    model.build((None, 3))
    assert nk.Model(model.inputs, model.layers[0].output)(normal(4, 3)).shape == (4, 2)


def test_a_declared_input_tells_a_list_of_sequences_from_several_inputs():
    model = nk.Sequential([nk.Input((None, 2)), layers.GlobalAveragePooling1D()])
    rows = [np.full((3, 2), n) for n in range(3)]
    assert model.predict(rows, verbose=0)[:, 0].tolist() == [0, 1, 2]
    assert model.predict_on_batch(rows)[:, 0].tolist() == [0, 1, 2]


def test_finding_the_shapes_of_a_long_scan_takes_a_few_steps():
    taken = []

    def step(total, x):
        taken.append(x.shape)
        return total + x, total

    def running_sums(x):
        return nk.scan(step, x[:, 0] * 0, nk.swapaxes(x, 0, 1))[1].transpose(1, 0, 2)

    x = nk.Input((200, 1))
    model = nk.Model(x, layers.Lambda(running_sums)(x))
    assert model.output.shape == (None, 200, 1) and len(taken) < 20
    assert_array_equal(model(np.ones((1, 200, 1)))[0, :, 0], np.arange(200))
