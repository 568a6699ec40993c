"""Without masks, the layers give what their definitions say."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit as nk
from nnkit import layers
from tests.layers.spatial import brute_force
from tests.layers.spatial.brute_force import built, normal

SHAPES = {1: (2, 8, 4), 2: (2, 6, 7, 4), 3: (2, 3, 5, 4, 4)}


def make(name, *args, **options):
    """A built float64 layer, and an input for it."""
    layer = getattr(layers, name)(*args, dtype="float64", **options)
    return built(layer, SHAPES[layer.rank]), normal(*SHAPES[layer.rank])


def assert_gives(layer, x, expected):
    y = layer(x)
    assert (y.shape, y.dtype, y.mask) == (expected.shape, np.float64, None)
    assert_allclose(y.numpy(), expected, atol=1e-12)
    with nk.eager():
        assert_allclose(layer(x).numpy(), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("Conv1D", 3, {}),
        ("Conv1D", 4, {"padding": "same", "strides": 3}),
        ("Conv1D", 11, {"padding": "same"}),
        ("Conv1D", 3, {"padding": "causal", "dilation_rate": 2}),
        ("Conv1D", 2, {"padding": "causal", "strides": 3, "groups": 2}),
        ("Conv2D", (2, 3), {"strides": (2, 1), "groups": 4}),
        ("Conv2D", (2, 3), {"padding": "same", "dilation_rate": (3, 2)}),
        ("Conv3D", (1, 2, 3), {"padding": "same", "strides": 2}),
    ],
    ids=str,
)
def test_convolution(name, size, options):
    layer, x = make(name, 8, size, activation="tanh", **options)
    kernel, bias = layer.get_weights()
    assert_gives(layer, x, np.tanh(brute_force.convolve(x, kernel, layer) + bias))


def test_a_convolution_is_not_flipped_and_a_causal_one_looks_back():
    layer = layers.Conv1D(1, 2, padding="causal", use_bias=False)
    layer.build((None, None, 1))
    layer.set_weights([np.array([10, 1]).reshape(2, 1, 1)])
    assert layer([[[1], [2], [3]]]).tolist() == [[[1], [12], [23]]]


@pytest.mark.parametrize(
    ("rank", "options"),
    [
        (1, {"padding": "causal", "dilation_rate": 2}),
        (2, {"padding": "same", "strides": 2, "dilation_rate": 2, "depth_multiplier": 3}),
    ],
    ids=str,
)
def test_depthwise_and_separable_convolution(rank, options):
    layer, x = make(f"DepthwiseConv{rank}D", 3, **options)
    kernel, bias = layer.get_weights()
    assert_gives(layer, x, brute_force.convolve_depthwise(x, kernel, layer) + bias)
    layer, x = make(f"SeparableConv{rank}D", 5, 3, **options)
    depthwise, pointwise, bias = layer.get_weights()
    mixed = brute_force.convolve_depthwise(x, depthwise, layer) @ pointwise[(0,) * rank]
    assert_gives(layer, x, mixed + bias)


@pytest.mark.parametrize(
    ("rank", "size", "options", "output_padding", "lengths"),
    [
        (1, 3, {"dilation_rate": 2}, None, (12,)),
        (1, 2, {"strides": 3}, None, (24,)),
        (1, 3, {"strides": 3}, 2, (26,)),
        (1, 3, {"strides": 2, "padding": "same"}, 0, (15,)),
        (2, (3, 4), {"strides": (2, 3), "padding": "same"}, None, (12, 21)),
        (3, 2, {"strides": (1, 2, 2)}, (0, 1, 0), (4, 11, 8)),
    ],
    ids=str,
)
def test_a_transposed_convolution_is_the_adjoint(rank, size, options, output_padding, lengths):
    name = f"Conv{rank}DTranspose"
    layer, x = make(name, 3, size, output_padding=output_padding, **options)
    kernel, bias = layer.get_weights()
    y = layer(x).numpy() - bias
    assert y.shape == (2, *lengths, 3)
    probe = normal(*y.shape, seed=5)
    assert_allclose((y * probe).sum(), (brute_force.convolve(probe, kernel, layer) * x).sum())


@pytest.mark.parametrize(("kind", "reduce"), [("Max", np.max), ("Average", np.mean)])
@pytest.mark.parametrize(
    ("rank", "arguments"),
    [(1, (3,)), (1, (4, 3, "same")), (2, ((2, 3), 1)), (2, (3, 2, "same")), (3, (2, None, "same"))],
    ids=str,
)
def test_pooling(kind, reduce, rank, arguments):
    layer, x = make(f"{kind}Pooling{rank}D", *arguments)
    x -= 10  # so that zeros of padding would show
    assert_gives(layer, x, brute_force.pool(reduce, x, layer))


@pytest.mark.parametrize(("kind", "reduce"), [("Max", np.max), ("Average", np.mean)])
@pytest.mark.parametrize(("rank", "keepdims"), [(1, True), (2, False), (3, True)])
def test_global_pooling(kind, reduce, rank, keepdims):
    layer, x = make(f"Global{kind}Pooling{rank}D", keepdims=keepdims)
    assert_gives(layer, x, reduce(x, tuple(range(1, rank + 1)), keepdims=keepdims))


@pytest.mark.parametrize("name", ["MaxPooling1D", "AveragePooling1D"])
def test_pooling_does_not_hide_nan(name):
    y = getattr(layers, name)(2)([[[1.0], [np.nan], [3.0], [3.0]]])
    assert_array_equal(y.numpy().ravel(), [np.nan, 3])


@pytest.mark.parametrize(
    ("name", "argument", "expected"),
    [
        ("UpSampling1D", 3, lambda x: x.repeat(3, 1)),
        ("UpSampling2D", (1, 2), lambda x: x.repeat(2, 2)),
        ("UpSampling3D", 2, lambda x: x.repeat(2, 1).repeat(2, 2).repeat(2, 3)),
        ("ZeroPadding1D", (1, 2), lambda x: np.pad(x, [(0, 0), (1, 2), (0, 0)])),
        ("ZeroPadding2D", (1, 2), lambda x: np.pad(x, [(0, 0), (1, 1), (2, 2), (0, 0)])),
        ("ZeroPadding3D", [0, 0, (3, 0)], lambda x: np.pad(x, [(0, 0)] * 3 + [(3, 0), (0, 0)])),
        ("Cropping1D", (2, 0), lambda x: x[:, 2:]),
        ("Cropping2D", ((0, 1), (2, 3)), lambda x: x[:, :-1, 2:-3]),
        ("Cropping3D", 1, lambda x: x[:, 1:-1, 1:-1, 1:-1]),
    ],
)
def test_resizing(name, argument, expected):
    layer, x = make(name, argument)
    assert_gives(layer, x, expected(x))
    assert_gives(layer, nk.Tensor(x, requires_grad=True), expected(x))
    assert layer(x.astype("int32")).dtype == np.int32


def test_bilinear_up_sampling():
    layer, expected = make("UpSampling2D", (2, 3), interpolation="bilinear")
    x = expected
    for axis, factor in ((1, 2), (2, 3)):
        size = x.shape[axis]
        centres = (np.arange(size * factor) + 0.5) / factor - 0.5
        weights = np.array([np.interp(centres, range(size), unit) for unit in np.eye(size)])
        expected = np.moveaxis(np.tensordot(expected, weights, (axis, 0)), -1, axis)
    assert_gives(layer, x, expected)


ONE_OF_EACH = [
    ("Conv1D", (3, 2), {"padding": "causal", "activation": "tanh"}),
    ("Conv2DTranspose", (3, 2), {"strides": (1, 2)}),
    ("DepthwiseConv1D", (3,), {"depth_multiplier": 2}),
    ("SeparableConv2D", (3, 2), {"strides": 2}),
    ("MaxPooling2D", (), {"padding": "same"}),
    ("AveragePooling3D", (2,), {}),
    ("GlobalMaxPooling2D", (), {}),
    ("GlobalAveragePooling1D", (), {"keepdims": True}),
    ("UpSampling2D", ((1, 2),), {"interpolation": "bilinear"}),
    ("ZeroPadding2D", ((1, 2),), {}),
    ("Cropping3D", ((0, 1, 1),), {}),
]
each_family = pytest.mark.parametrize(("name", "args", "options"), ONE_OF_EACH, ids=str)


@each_family
def test_channels_first_moves_the_channels_and_nothing_else(name, args, options):
    last, x = make(name, *args, **options)
    first = getattr(layers, name)(*args, **options, data_format="channels_first", dtype="float64")
    moved = np.moveaxis(x, -1, 1)
    with nk.eager():
        expected = np.moveaxis(last(x).numpy(), -1, 1)
    assert_gives(built(first, moved.shape), nk.Tensor(moved, requires_grad=True), expected)


@each_family
def test_gradients_match_finite_differences_in_a_random_direction(name, args, options):
    layer, x = make(name, *args, **options)
    leaves = [nk.Tensor(x, requires_grad=True), *layer.weights]
    y = layer(leaves[0])
    probe = normal(*y.shape, seed=7)
    for leaf, gradient in zip(leaves, nk.grad((y * probe).sum(), leaves), strict=True):
        start, direction, ends = leaf.numpy(), normal(*leaf.shape, seed=8), []
        for step in (1e-6, -1e-6, 0):
            leaf.assign(start + step * direction)
            ends.append((layer(leaves[0]) * probe).sum().item())
        assert_allclose((gradient * direction).sum().item(), (ends[0] - ends[1]) / 2e-6, rtol=1e-5)


@each_family
def test_an_empty_batch_and_copies(name, args, options):
    layer, x = make(name, *args, **options)
    with nk.eager():
        expected = layer(x).numpy()
        for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            twin.set_weights([w * 0 for w in twin.get_weights()])
            assert twin(x).numpy().any() != bool(twin.weights)
            twin.set_weights(layer.get_weights())
            assert_array_equal(twin(x).numpy(), expected)
    empty = nk.Tensor(x[:0], requires_grad=True)
    y = layer(empty)
    assert y.shape == (0, *expected.shape[1:])
    assert not any(g.numpy().any() for g in nk.grad(y.sum(), [empty, *layer.weights]))


def test_integer_images_are_taken_as_floats_of_the_layers_dtype():
    pixels = np.full((1, 2, 2, 1), 255, "uint8")
    for layer, expected in [
        (layers.Conv2D(1, 2, kernel_initializer="ones"), 1020),
        (layers.AveragePooling2D(2), 255),
        (layers.GlobalAveragePooling2D(), 255),
    ]:
        y = layer(pixels)
        assert (y.dtype, y.item()) == (np.float32, expected)


def test_a_subclass_may_override_convolution_op():
    class Doubled(layers.Conv2D):
        def convolution_op(self, inputs, kernel):
            return super().convolution_op(inputs, 2 * kernel)

    layer = Doubled(1, 2, kernel_initializer="ones", bias_initializer="ones")
    assert layer(nk.ones((1, 2, 2, 1))).item() == 9


def test_an_activation_that_cannot_be_compiled_is_applied_outside():
    layer, x = make("Conv1D", 3, 2, activation=lambda y: y / y.numpy().max())
    assert_allclose(layer(x).numpy().max(), 1)


@pytest.mark.parametrize(
    ("name", "args", "roles"),
    [
        ("Conv2D", (2, 2), ["kernel", "bias"]),
        ("Conv3DTranspose", (2, 2), ["kernel", "bias"]),
        ("DepthwiseConv1D", (2,), ["depthwise", "bias"]),
        ("SeparableConv2D", (2, 2), ["depthwise", "pointwise", "bias"]),
    ],
)
def test_each_weight_gets_its_own_initializer_regularizer_and_constraint(name, args, roles):
    options = {}
    for number, role in enumerate(roles, 1):
        options[f"{role}_initializer"] = nk.initializers.Constant(number)
        options[f"{role}_regularizer"] = nk.regularizers.L2(number)
        options[f"{role}_constraint"] = nk.constraints.MaxNorm(number)
    layer = getattr(layers, name)(*args, **options)
    layer.build(SHAPES[layer.rank])
    for number, (role, weight) in enumerate(zip(roles, layer.weights, strict=True), 1):
        assert (weight.numpy() == number).all()
        assert weight.regularizer is options[f"{role}_regularizer"]
        assert weight.constraint is options[f"{role}_constraint"]


def test_the_default_kernel_is_scaled_for_its_whole_window():
    layer = layers.Conv2D(40, (3, 5))
    layer.build((None, None, None, 20))
    limit = (6 / (3 * 5 * (20 + 40))) ** 0.5
    assert 0.98 * limit < np.abs(layer.kernel.numpy()).max() < 1.001 * limit


def test_bilinear_up_sampling_keeps_infinity():
    y = layers.UpSampling2D((1, 3), interpolation="bilinear")([[[[1.0], [np.inf]]]])
    assert y.numpy().ravel().tolist() == [1, 1, np.inf, np.inf, np.inf, np.inf]


def test_the_activity_regularizer_sees_the_output():
    layer = layers.DepthwiseConv1D(2, depthwise_initializer="ones", activity_regularizer="l1")
    layer([[[1.0], [2.0], [4.0]]])
    assert_allclose([loss.item() for loss in layer.losses], [0.01 * (3 + 6)], rtol=1e-6)
