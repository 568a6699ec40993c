import copy
import functools
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nnkit as nk
from nnkit import layers, recurrent
from tests.helpers import masked


class Scale(layers.Layer):
    def build(self, input_shape):
        self.seen = self.add_weight(initializer="zeros", trainable=False, name="seen")
        self.gain = self.add_weight(input_shape[-1:], "ones", name="gain")

    def call(self, x):
        return x * self.gain


class Flag(layers.Layer):
    def call(self, x, training=False):
        return x + int(training)


class Chain(layers.Layer):
    def __init__(self, *parts, **options):
        super().__init__(**options)
        self.parts = {"all": list(parts)}

    def call(self, x):
        for part in self.parts["all"]:
            x = part(x)
        return x


def test_builds_once_and_lists_trainable_weights_first():
    layer = Scale(name="s")
    assert not layer.built
    layer(np.ones((2, 3)))
    layer.build((None, 3))
    assert [w.name for w in layer.weights] == ["s/gain", "s/seen"]
    assert [w.name for w in layer.non_trainable_weights] == ["s/seen"]
    assert layer.count_params() == 4


def test_build_gets_the_shapes_it_names():
    class Pair(layers.Layer):
        def build(self, query_shape, value_shape):
            super().build(query_shape)
            self.w = self.add_weight((query_shape[-1], value_shape[-1]))

        def call(self, query, value):
            return query @ self.w + value

    layer = Pair()
    assert layer(np.ones((1, 2)), np.ones((1, 5))).dtype == "float32"
    assert layer.w.shape == (2, 5)


def test_a_failed_build_leaves_no_weights_behind():
    layer = layers.Dense(2, bias_initializer="orthogonal")
    with pytest.raises(ValueError, match="two axes"):
        layer(np.ones((1, 3)))
    assert not layer.built and layer.weights == []


def test_nested_and_shared_layers_are_tracked_once():
    shared = layers.Dense(3)
    model = Chain(shared, Chain(shared, layers.Dense(1)))
    model(np.ones((1, 3)))
    assert [w.shape for w in model.weights] == [(3, 3), (3,), (3, 1), (1,)]


def test_freezing_reaches_nested_layers_whenever_they_are_built():
    inner = Chain(Scale(), trainable=False)
    outer = Chain(inner, layers.Dense(1))
    outer(np.ones((1, 2)))
    assert [w.shape for w in outer.trainable_weights] == [(2, 1), (1,)]
    inner.trainable = True
    assert [w.shape for w in outer.trainable_weights] == [(2,), (2, 1), (1,)]


def test_training_is_inherited_within_a_call_and_a_thread_only():
    class InThread(layers.Layer):
        def call(self, x):
            found = []
            thread = threading.Thread(target=lambda: found.append(Flag()(x)))
            thread.start()
            thread.join()
            return found[0]

    model = Chain(Chain(Flag()))
    assert model([0.0], training=True).item() == 1
    assert model([0.0]).item() == 0
    assert Flag()([0.0], True).item() == 1
    assert InThread()([0.0], training=True).item() == 0
    with pytest.raises(ValueError):
        layers.Dense(1)(1.0, training=True)
    assert Flag()([0.0]).item() == 0


def test_floats_are_cast_to_the_layer_dtype_without_a_detour():
    assert Scale()(np.ones((1, 2))).dtype == "float32"
    assert Scale(dtype="float64")([[0.1]]).item() == 0.1


def test_weights_are_copied_both_ways_and_checked_before_any_changes():
    layer = layers.Dense(2)
    layer.build((None, 3))
    given = [np.ones((3, 2), "float32"), np.ones(2, "float32")]
    layer.set_weights(given)
    given[0][:] = 7
    layer.get_weights()[0][:] = 8
    with pytest.raises(ValueError, match=r"Dense.*expected shape \(2,\).*bias, got \(3,\)"):
        layer.set_weights([np.zeros((3, 2)), np.zeros(3)])
    with pytest.raises(ValueError, match="expected 2 weights, got 1"):
        layer.set_weights(given[:1])
    assert_array_equal(layer.kernel.numpy(), 1)


def test_a_deep_copy_has_its_own_weights():
    layer = Scale()
    layer.build((None, 1))
    twin = copy.deepcopy(layer)
    twin.set_weights([[3.0], 0.0])
    assert (layer([[1.0]]).item(), twin([[1.0]]).item()) == (1, 3)


def test_a_layer_that_cannot_honour_a_mask_raises():
    with pytest.raises(ValueError, match="Scale 's'.*does not support masking"):
        Scale(name="s")(masked([[[1.0], [2.0]]], [[1, 0]]))


def test_a_mask_argument_reaches_call_and_leaves_the_input_alone():
    class Count(layers.Layer):
        def call(self, x, mask=None):
            return nk.sum(mask, 1)

    x = nk.ones((1, 3, 2))
    assert Count()(x, mask=[[True, False, True]]).item() == 2
    assert x.mask is None
    with pytest.raises(ValueError, match=r"fits shape \(1, 3, 2\), got shape \(1, 2\)"):
        Count()(x, mask=[[True, False]])


def test_nan_padding_reaches_neither_output_nor_gradient():
    layer = layers.Dense(1, kernel_initializer="ones", bias_initializer="ones")
    y = layer(masked([[[2.0], [np.nan]]], [[1, 0]]))
    assert y.tolist() == [[[3], [0]]] and y.mask.tolist() == [[True, False]]
    assert [g.item() for g in nk.grad(y.sum(), layer.weights)] == [2, 1]


def test_weights_made_in_call_are_refused():
    class Late(layers.Layer):
        def call(self, x):
            return x * self.add_weight()

    with pytest.raises(ValueError, match="built layer"):
        Late()([1.0])


def test_forgetting_the_base_constructor_is_named():
    class Forgetful(layers.Layer):
        def __init__(self):
            pass

    with pytest.raises(RuntimeError, match=r"super\(\).__init__"):
        Forgetful()([1.0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.Dense(2, lora_rank=4), "Dense.*lora_rank"),
        (lambda: recurrent.LSTM(2, time_major=True), "LSTM.*time_major"),
        (lambda: layers.Dense(2.5), "positive integer, got 2.5"),
        (lambda: layers.Dense(2, "rellu"), "unknown activation 'rellu'"),
        (lambda: layers.Dense(2, dtype="int32"), "floating-point"),
        (lambda: layers.Dropout(1.0), "rate from 0 to below 1"),
    ],
)
def test_bad_arguments_raise(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_recurrent_layers_say_where_they_live():
    for name in recurrent.__all__:
        with pytest.raises(AttributeError, match=f"nnkit.recurrent.{name}"):
            getattr(layers, name)
    with pytest.raises(ImportError, match="nnkit.recurrent.LSTM"):
        from nnkit.layers import LSTM  # noqa: F401


def test_the_list_of_weights_follows_every_change_of_attributes():
    def built():
        layer = Scale()
        layer.build((None, 1))
        return layer

    inner = Chain(built())
    model = Chain(inner)
    changes = [
        lambda: inner.parts["all"].append(built()),
        lambda: inner.parts["all"].reverse(),
        lambda: inner.parts["all"].__setitem__(0, built()),
        lambda: inner.parts.update(more=(built(),)),
        lambda: inner.parts.pop("more"),
        lambda: setattr(inner, "parts", {"all": [Scale()]}),
        lambda: model([1.0]),
    ]
    for change in changes:
        before = model.weights
        change()
        held = [layer for group in inner.parts.values() for layer in group]
        expected = [id(weight) for layer in held for weight in layer.weights]
        assert list(map(id, model.weights)) == expected != list(map(id, before))


def test_the_input_may_be_passed_by_name_and_common_names_are_free():
    layer = Flag()
    assert layer(x=[1.0], training=True).item() == 2
    layer.output = layers.Dense(1)
    assert layer.flatten_layers() == [layer, layer.output]
    with pytest.raises(TypeError, match="first argument or as x="):
        layer(y=[1.0])


def test_private_names_of_a_users_layer_do_not_collide_unnoticed():
    class Scaled(layers.Layer):
        def build(self, input_shape):
            self.scale = self.add_weight(initializer="ones")

        def _fixed(self, x):
            return x + 1

        def _learned(self, x):
            return x * self.scale

        def call(self, x):
            return self._learned(self._fixed(x))

    assert Scaled()(nk.ones(2)).tolist() == [2, 2]
    for base, name in [(layers.Layer, "_inventory"), (Scaled, "_trainable"), (nk.Model, "_layers")]:
        with pytest.raises(TypeError, match=f"defines {name}, .* another name"):
            type("Mine", (base,), {name: lambda self: None})


def test_the_list_of_weights_follows_parts_and_outlasts_other_attributes():
    holder, first, second = layers.Layer(), layers.Dense(2), layers.Dense(3)
    for layer in (first, second):
        layer.build((None, 1))
    holder.steps, holder.part, holder.group = 1000, first, [first]
    kept = holder._inventory()
    holder.steps += 1
    assert holder._inventory() is kept
    holder.part = second
    assert [w.shape for w in holder.weights] == [(1, 3), (3,), (1, 2), (2,)]
    holder.group[0] = second
    assert [w.shape for w in holder.weights] == [(1, 3), (3,)]
    holder.steps = first
    assert [w.shape for w in holder.weights] == [(1, 2), (2,), (1, 3), (3,)]


@pytest.mark.parametrize("features", [2, 1000], ids=["by numpy", "compiled"])
def test_an_override_of_a_built_in_call_is_given_zeros_as_padding(features):
    class Shifted(layers.Dense):
        def call(self, inputs):
            self.seen = inputs.numpy()
            return super().call(inputs) + 1

    real = np.array([[1, 0, 1], [0, 0, 1]], bool)
    x = nk.Tensor(np.where(real[..., None], np.ones(features, "f"), np.nan), requires_grad=True)
    layer = Shifted(1, kernel_initializer="ones")
    y = layer(x, mask=real)
    np.testing.assert_array_equal(layer.seen, np.nan_to_num(x.numpy()))
    np.testing.assert_array_equal(y.numpy()[..., 0], real * (features + 1))
    np.testing.assert_array_equal(nk.grad(y.sum(), [x])[0], layer.seen)


def test_a_wrapped_or_replaced_call_does_not_pass_for_the_built_in_one():
    class Wrapped(layers.Dense):
        @functools.wraps(layers.Dense.call)
        def call(self, inputs):
            return super().call(inputs) + inputs + 1

    patched = layers.Dense(1, kernel_initializer="ones")
    patched.call = lambda x: layers.Dense.call(patched, x) + x + 1
    for layer in (Wrapped(1, kernel_initializer="ones"), patched):
        y = layer(np.array([[[2], [np.nan]]], "f"), mask=np.array([[True, False]]))
        assert y.tolist() == [[[5], [0]]]
