"""Plain layers are traced once, and still see whatever has changed since."""

import numpy as np
import pytest

import nnkit as nk
from nnkit import layers
from nnkit.compiler import api


def outputs_and_gradients(layer, x):
    y = layer(x)
    return [part.numpy() for part in (y, *nk.grad(nk.sum(y * y), [x, *layer.trainable_weights]))]


def assert_equals_eager(layer, x):
    compiled = outputs_and_gradients(layer, x)
    with nk.eager():
        for ours, right in zip(compiled, outputs_and_gradients(layer, x), strict=True):
            np.testing.assert_allclose(ours, right, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", [layers.Conv1D, layers.Conv1DTranspose])
def test_a_second_call_is_not_traced_and_is_not_stale(kind, monkeypatch):
    nk.seed(0)
    x = nk.Tensor(nk.random.normal((2, 6, 3)), requires_grad=True)
    layer = kind(4, 3, strides=2, padding="same", activation="tanh")
    layer(x)
    layer.set_weights([weight + 0.1 for weight in layer.get_weights()])
    with monkeypatch.context() as patch:
        patch.delattr(api, "call_recording")
        assert_equals_eager(layer, x)

    assert_equals_eager(kind(4, 3, strides=1, padding="same", activation="tanh"), x)
    layer.activation = nk.activations.relu
    assert_equals_eager(layer, x)
    layer.convolution_op = lambda inputs, kernel: 0 * kind.convolution_op(layer, inputs, kernel)
    np.testing.assert_allclose(layer(x).numpy(), 0.1)


@pytest.mark.parametrize(
    "layer",
    [
        layers.DepthwiseConv1D(3),
        layers.SeparableConv1D(4, 3),
        layers.UpSampling1D(),
        layers.ZeroPadding1D(),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_other_layers_are_traced_once(layer, monkeypatch):
    x = nk.Tensor(nk.random.normal((2, 6, 3)), requires_grad=True)
    layer(x)
    layer.set_weights([weight + 0.1 for weight in layer.get_weights()])
    monkeypatch.delattr(api, "call_recording")
    assert_equals_eager(layer, x)
