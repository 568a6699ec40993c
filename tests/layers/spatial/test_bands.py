import numpy as np
import pytest
from numpy.testing import assert_allclose

import nnkit as nk
from nnkit import layers
from nnkit.layers.spatial import bands


@pytest.mark.parametrize(
    "kind, shape, options",
    [
        (layers.Conv1D, (2, 37, 4), {"padding": "causal", "dilation_rate": 2}),
        (layers.Conv1D, (1, 40, 4), {"padding": "same", "strides": 3, "groups": 2}),
        (layers.Conv1D, (3, 19, 1), {"strides": 4}),
        (layers.Conv2D, (2, 11, 6, 3), {"padding": "same", "strides": (2, 1)}),
        (layers.Conv2D, (2, 3, 10, 5), {"data_format": "channels_first"}),
        (layers.Conv3D, (1, 7, 4, 3, 2), {"padding": "same"}),
    ],
)
def test_bands_give_the_results_of_the_whole(monkeypatch, kind, shape, options):
    layer = kind(66, 3, activation="tanh", dtype="float64", **options)
    x = nk.Tensor(np.random.default_rng(0).normal(size=shape), requires_grad=True)

    def results():
        y = layer(x)
        return [y, *nk.grad(nk.sum(y * y), [x, *layer.weights])]

    whole = results()
    monkeypatch.setattr(bands, "LARGE", 0)
    monkeypatch.setattr(bands, "_BAND", 40)
    assert "_bands" in nk.explain(layer, x)
    for banded, expected in zip(results(), whole, strict=True):
        assert_allclose(banded, expected, atol=1e-11)


def test_an_activation_that_mixes_masked_steps_raises():
    layer = layers.Conv1D(2, 1, activation=lambda y: nk.softmax(y, 1))
    with pytest.raises(ValueError, match="lose the mask"):
        layer(nk.ones((1, 3, 2)), mask=np.array([[True, True, False]]))
