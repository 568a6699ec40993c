"""nnkit's own jitted functions skip tracing, and must still follow every change."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nnkit as nk
from nnkit import layers
from nnkit.compiler import api, plans
from tests.helpers import masked


def test_a_repeated_call_is_not_traced_but_follows_weights_and_settings(monkeypatch):
    layer, x = layers.Dense(3, "relu"), np.random.default_rng(0).normal(size=(4, 5))
    layer(x)
    with monkeypatch.context() as patch:
        patch.setattr(api, "call_recording", None)
        layer.bias.assign([1, 2, 3])
        assert_allclose(layer(x), np.maximum(x @ layer.kernel.numpy() + [1, 2, 3], 0), atol=1e-6)
    layer.activation = nk.tanh
    assert_allclose(layer(x), np.tanh(x @ layer.kernel.numpy() + [1, 2, 3]), atol=1e-6)
    layer.trainable = False
    assert not layer(x).requires_grad


def test_repeated_calls_draw_as_op_by_op():
    def draws():
        nk.seed(0)
        layer = layers.Dropout(0.5)
        found = [layer(nk.ones((2, 50)), training=True) for _ in range(3)]
        layer.rate = 0.25
        return [*found, layer(nk.ones((2, 50)), training=True)]

    with nk.eager():
        expected = draws()
    assert_allclose(draws(), expected)


def test_one_tensor_in_two_places_does_not_stand_for_two():
    a, b = nk.ones((7, 11)), nk.zeros((7, 11))
    values = [nk.losses.MeanSquaredError()(*pair).item() for pair in [(a, a), (a, b), (b, b)]]
    assert values == [0, 1, 0]


def test_masked_inputs_and_self_attention_are_not_traced_again(monkeypatch):
    dense, attend = layers.Dense(3, "softmax"), nk.attention.Attention()

    def run(real):
        real = np.array(real, bool)
        y = dense(masked(np.where(real[..., None], np.arange(4.0), np.nan), real))
        return [y, y.squashed[1], attend([y, y]), *nk.grad(nk.sum(y * y), dense.weights)]

    run([[1, 1, 0], [1, 0, 0]])
    with nk.eager():
        expected = run([[0, 1, 1], [0, 0, 0]])
    monkeypatch.setattr(api, "call_recording", None)
    for ours, theirs in zip(run([[0, 1, 1], [0, 0, 0]]), expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-6, equal_nan=False)


def test_no_argument_is_kept_alive():
    layer, x = layers.Dense(13), nk.ones((3, 17))
    layer(x)
    arrays = [weakref.ref(x.data), weakref.ref(layer.kernel.data)]
    del layer, x
    assert [array() for array in arrays] == [None, None]


def test_a_formula_in_use_is_not_compiled_again_when_its_plan_leaves_the_cache():
    layer = nk.layers.Dense(3, "softplus")
    layer(nk.ones((2, 5)))
    before = plans.compilation_count()
    plans._plan.cache_clear()
    layer(nk.ones((977, 5)))
    assert plans.compilation_count() == before


def test_draws_have_the_bits_of_eager_ones_and_compile_once_for_all_shapes():
    def draws(shape):
        nk.seed(3)
        return [nk.random.normal(shape), nk.random.uniform(shape, dtype="float64")]

    draws((200, 200))
    compilations = plans.compilation_count()
    for shape in [(33333,), (7, 9, 5), (1,), (), (0, 3)]:
        with nk.eager():
            expected = draws(shape)
        for ours, theirs in zip(draws(shape), expected, strict=True):
            np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)
    assert plans.compilation_count() == compilations


def test_keys_do_not_depend_on_how_many_are_taken_at_once():
    whole, stream = nk.random.SeedGenerator(5).take_keys(200), nk.random.SeedGenerator(5)
    parts = [stream.take_keys(count) for count in (1, 62, 1, 3, 70, 0, 63)]
    np.testing.assert_array_equal(np.concatenate(parts), whole)


def test_new_sizes_of_a_known_graph_are_not_rewritten_again(monkeypatch):
    total = nk.jit(lambda x: nk.sum(nk.cos(x) * 0.1, 1))
    total(nk.zeros((2, 5)))
    monkeypatch.setattr(plans.rewrites, "before_differentiation", None)
    assert total(nk.zeros((3, 70))).tolist() == pytest.approx([7] * 3)
    # A sum this long needs other code, from the same graph.
    assert total(nk.zeros((2, 3_000_000))).tolist() == pytest.approx([300_000] * 2, rel=1e-6)
