"""A trace is reused only while all that it read is unchanged, and never shows in a result."""

import abc
import collections
import dataclasses
import enum
import functools
import gc
import math
import os
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import nnkit as nk
from nnkit import attention, layers, recurrent
from nnkit.compiler import reusing

SCALE = 2.0
XS = np.linspace(-1, 1, 24, dtype="float32").reshape(4, 2, 3)
WARM_UP = 4  # calls, after which a trace is reused if it can be


@pytest.fixture(autouse=True)
def traces(monkeypatch):
    """Has an entry for each call that was traced."""
    made = []
    for name in ("trace_scan", "trace_call"):
        original = getattr(reusing, name)
        monkeypatch.setattr(reusing, name, lambda *a, f=original: made.append(1) or f(*a))
    monkeypatch.setattr(reusing, "PATIENCE", 1)
    monkeypatch.setattr(reusing, "_histories", {})
    return made


def is_reused(call, traces):
    for _ in range(WARM_UP):
        call()
    traces.clear()
    call()
    return not traces


def scanned(f):
    return nk.scan(lambda h, x: (h, f(x)), nk.zeros((2, 3)), XS)[1].numpy()


def scaled(x):
    return x * SCALE


def changes():
    """For each way to reach a value: a function that uses it, and a change to it."""

    class Base:
        shared = 2.0

        def method(self, x):
            return x * 2.0

        def __call__(self, x):
            return x * 2.0

        def __len__(self):
            return self.length

    class Holder(Base):
        number, length, axis, flag = 2.0, 2, 0, True
        doubled = property(lambda self: 2 * self.number)
        static = staticmethod(lambda x: x * 2.0)

        def method(self, x):
            return super().method(x)

    @dataclasses.dataclass(slots=True)
    class Slotted:
        number: float

    def with_default(x, by=2.0, *, keyword=2.0):
        return x * by * keyword

    def rebind():
        nonlocal number
        number = 3.0

    def setting(target, name, value):
        return lambda: setattr(target, name, value)

    o, slotted, number, module = Holder(), Slotted(2.0), 2.0, types.ModuleType("settings")
    w, other = nk.Tensor([1.0, 2, 3]), nk.Tensor([4.0, 5, 6])
    items, table, pair = [2.0], {"a": 2.0, "b": 5.0}, collections.namedtuple("Pair", "a b")
    o.w, o.same, o.zero, o.one, o.activation, o.pair = w, w, 0.0, 1, nk.tanh, pair(2.0, [2.0])
    o.partial, o.dtype, o.part = functools.partial(nk.multiply, 2.0), np.dtype("int8"), slice(1)
    module.number = with_default.number = 2.0
    jitted = nk.jit(lambda x: x * o.number)
    made = type("Made", (abc.ABC,), {"number": 2.0})
    o.partial.number = 2.0

    def optional(holder):
        def scale(x):
            try:
                return x * holder.optional
            except AttributeError:
                return x

        return scale

    return {
        **{
            f"new attribute of a {type(holder).__name__}": (
                optional(holder),
                setting(holder, "optional", 3.0),
            )
            for holder in (o, module, with_default, Holder)
        },
        "class made by type": (lambda x: x * made.number, setting(made, "number", 3.0)),
        "partial's attribute": (lambda x: x * o.partial.number, setting(o.partial, "number", 3.0)),
        "closure": (lambda x: x * number, rebind),
        "global": (scaled, lambda: globals().update(SCALE=3.0)),
        "shadowed builtin": (lambda x: abs(x), lambda: globals().update(abs=nk.square)),
        "module": (lambda x: x * module.number, setting(module, "number", 3.0)),
        "class attribute": (lambda x: x * o.shared, setting(Base, "shared", 3.0)),
        "hidden by a subclass": (lambda x: x * o.shared, setting(Holder, "shared", 3.0)),
        "hidden by the instance": (lambda x: x * o.shared, setting(o, "shared", 3.0)),
        "parent's method": (o.method, setting(Base, "method", lambda _, x: x)),
        "static method": (lambda x: o.static(x), setting(Holder, "static", staticmethod(abs))),
        "__call__": (o, setting(Holder, "__call__", lambda _, x: x)),
        "__len__": (lambda x: x * len(o), setting(o, "length", 3)),
        "new __len__": (lambda x: x * len(o), setting(Holder, "__len__", lambda _: 5)),
        "new __bool__": (lambda x: x if o else -x, setting(Base, "__bool__", lambda _: False)),
        "property": (lambda x: x * o.doubled, setting(o, "number", 3.0)),
        "slot": (lambda x: x * slotted.number, setting(slotted, "number", 3.0)),
        "default": (with_default, setting(with_default, "__defaults__", (3.0,))),
        "keyword default": (with_default, lambda: with_default.__kwdefaults__.update(keyword=3.0)),
        "function attribute": (
            lambda x: x * with_default.number,
            setting(with_default, "number", 3.0),
        ),
        "code": (
            with_default,
            setting(with_default, "__code__", (lambda x, b, *, keyword: x).__code__),
        ),
        "list item": (lambda x: x * items[0], lambda: items.__setitem__(0, 3.0)),
        "list length": (lambda x: x * sum(items), lambda: items.append(3.0)),
        "dict order": (lambda x: x * [*table.values()][0], lambda: table.update(a=table.pop("a"))),
        "named tuple": (lambda x: x * o.pair.b[0], lambda: o.pair.b.insert(0, 3.0)),
        "partial": (lambda x: o.partial(x), setting(o, "partial", functools.partial(nk.add, 2.0))),
        "function": (lambda x: o.activation(x), setting(o, "activation", nk.sigmoid)),
        "jitted function": (jitted, setting(o, "number", 3.0)),
        "branch": (lambda x: x if o.flag else x * o.number, setting(o, "flag", False)),
        "axis": (lambda x: x + x.sum(o.axis, keepdims=True), setting(o, "axis", 1)),
        "sign of zero": (lambda x: x * math.copysign(1, o.zero), setting(o, "zero", -0.0)),
        "1 to True": (lambda x: x if o.one is True else -x, setting(o, "one", True)),
        "dtype": (lambda x: x * (x * 200).astype(o.dtype), setting(o, "dtype", np.dtype("int32"))),
        "slice": (lambda x: x * w[o.part].sum(), setting(o, "part", slice(2))),
        "constant": (lambda x: x * nk.arange(o.one, o.one + 3), setting(o, "one", 2)),
        "tensor's values": (lambda x: x * w, lambda: w.assign([3.0, 2, 1])),
        "other tensor": (lambda x: x * o.w, setting(o, "w", other)),
        "tensor's shape": (lambda x: x * o.w * len(o.w), setting(o, "w", other[:1])),
        "ops on a tensor": (lambda x: x * nk.exp(w[::-1] * 0.5), lambda: w.assign([3.0, 2, 1])),
        "two tensors that were one": (lambda x: x * o.w + o.same, setting(o, "same", other)),
        "two tensors made one": (lambda x: x if o.w is other else -x, setting(o, "w", other)),
    }


def unguardable_changes():
    array, w, members = np.array([2.0], "float32"), nk.Tensor([2.0]), {1}
    o, name, template = types.SimpleNamespace(number=2.0), "number", "{0.number}"

    class Plain:
        number = 2.0

    plain, alias = Plain(), getattr
    assign, change = lambda: w.assign([3.0]), lambda: setattr(plain, "number", 3.0)

    def importing(x):
        from os import environ

        return x * len(environ.get("NNKIT_TEST", ""))

    def matching(x):
        match plain:
            case Plain(number=found):
                return x * found

    member = enum.Enum("Phase", "A").A
    member.number = 2.0
    return {
        "enum": (lambda x: x * member.number, lambda: setattr(member, "number", 3.0)),
        "__name__": (lambda x: x * len(change.__name__), lambda: setattr(change, "__name__", "a")),
        "array": (lambda x: x * array, lambda: array.fill(3)),
        "item": (lambda x: x * w.item(), assign),
        "item of an op's result": (lambda x: x * float(w + 1), assign),
        "data": (lambda x: x * nk.Tensor(w.data.copy()), assign),
        "numpy of a tensor": (lambda x: x * np.array(w), assign),
        "copy of a tensor": (lambda x: x * nk.Tensor(w), assign),
        "branch on a tensor": (lambda x: x if w > 2.5 else -x, assign),
        "set": (lambda x: x * len(members), lambda: members.add(2)),
        "native object": (lambda x: x * o.number, lambda: setattr(o, "number", 3.0)),
        "getattr": (lambda x: x * getattr(plain, name), change),
        "getattr's alias": (lambda x: x * alias(plain, name), change),
        "vars": (lambda x: x * len(vars(plain)), change),
        "__dict__": (lambda x: x * len(plain.__dict__), change),
        "format": (lambda x: x * float(template.format(plain)), change),
        "match": (matching, change),
        "operating system": (lambda x: x * len(os.getcwd()), lambda: os.chdir("..")),
        "import": (importing, lambda: os.environ.update(NNKIT_TEST="abc")),
        "thread count": (lambda x: x * nk.get_num_threads(), lambda: nk.set_num_threads(7)),
    }


@pytest.mark.parametrize("name", [*changes(), *unguardable_changes()])
def test_a_change_is_seen_at_the_next_call(name, traces, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    monkeypatch.setitem(globals(), "abs", None)
    monkeypatch.setenv("NNKIT_TEST", "a")
    del globals()["abs"]
    f, change = (changes() | unguardable_changes())[name]
    assert is_reused(lambda: scanned(f), traces) == (name in changes())
    before = scanned(f)
    change()
    with nk.eager():
        expected = scanned(f)
    assert not np.allclose(before, expected)
    for _ in range(2 * WARM_UP):
        np.testing.assert_allclose(scanned(f), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("patched", [recurrent.Cell, recurrent.SimpleRNNCell])
def test_a_patch_to_a_built_in_class_is_seen(patched, traces, monkeypatch):
    layer = recurrent.SimpleRNN(3, use_bias=False)
    assert is_reused(lambda: layer(XS), traces)
    monkeypatch.setattr(patched, "activation", property(lambda _: nk.zeros_like), raising=False)
    assert not layer(XS).any()


def test_a_path_that_only_another_shape_takes_is_guarded_too(traces):
    class Settings:
        wide = 2.0

    settings = Settings()
    f = nk.jit(lambda x: x * settings.wide if len(x) > 1 else x * 1.0)
    assert is_reused(lambda: f(nk.ones(1)), traces) and is_reused(lambda: f(nk.ones(2)), traces)
    settings.wide = 3.0
    assert f(nk.ones(2)).tolist() == [3, 3]


def test_a_jitted_function_with_effects_has_them_once_a_call(capsys):
    log, state = [], {"calls": 0}

    def counts(x):
        state["calls"] += 1
        return x * 2

    for f in map(nk.jit, (counts, lambda x: log.append(1) or x * 2, lambda x: print(1) or x * 2)):
        for _ in range(20):
            f(nk.ones(1))
    assert (state["calls"], len(log), capsys.readouterr().out.count("1")) == (20, 20, 20)


def test_an_effect_that_stores_a_like_object_goes_on():
    class Holder:
        log = None

    def resetting(x):
        Holder.log = []
        return x * 2

    f, logs = nk.jit(resetting), []
    for _ in range(2 * WARM_UP):
        f(nk.ones(1))
        logs.append(Holder.log)
    assert len(set(map(id, logs))) == len(logs)


def test_objects_that_are_keys_of_a_result_or_a_carry_are_those_of_the_call():
    class Head:
        number = 2.0

    def step(carry, x):
        return {head: h * head.number for head, h in carry.items()}, ()

    doubled = nk.jit(lambda head, x: {head: x * 2})
    for head in [Head()] * WARM_UP + [Head()]:
        assert list(doubled(head, nk.ones(1))) == [head]
    for head.number in [2.0] * WARM_UP + [3.0]:
        assert nk.scan(step, {head: nk.ones(1)}, nk.zeros(2))[0][head].item() == head.number**2


def test_a_weight_that_is_frozen_for_part_of_a_function_stays_so():
    w = nk.Tensor([3.0], requires_grad=True)

    @nk.jit
    def f(x):
        w.requires_grad = False
        fixed = w * 2
        w.requires_grad = True
        return x * w * fixed

    assert {nk.grad(f(nk.ones(1)), w)[0].item() for _ in range(2 * WARM_UP)} == {6}


def test_outside_ops_keep_the_modes_that_they_ran_in():
    class Pooling(nk.Model):
        def call(self, x):
            return nk.scan(lambda h, _: (h + pool(x), h), nk.zeros((1, 1)), nk.ones(2))[0]

    def quiet(x):
        with np.errstate(divide="ignore"):
            return x * nk.exp(nk.log(zero))

    pool, model, x, zero = (
        layers.GlobalAveragePooling1D(),
        Pooling(),
        nk.ones((1, 2, 1)),
        nk.zeros(1),
    )
    x.mask = nk.Tensor([[True, False]])
    with np.errstate(divide="raise"):
        for _ in range(2 * WARM_UP):
            assert model(x).item() == 2 and not scanned(quiet).any()


def test_an_object_that_raises_when_looked_into_is_not_the_function_s_fault():
    class Settings:
        __slots__ = ("unset", "values")

        def __getattr__(self, name):
            return self.values[name]

    def scale(x):
        return x * settings.number if settings else x * settings.unset

    settings = Settings()
    settings.values = {"number": 2.0}
    for _ in range(2 * WARM_UP):
        np.testing.assert_array_equal(scanned(scale), XS * 2)


def test_a_slice_of_a_large_table_is_not_kept(traces):
    f = nk.jit(lambda x: x + nk.zeros(1_000_000)[: len(x)])
    assert not is_reused(lambda: f(nk.ones(2)), traces)


def test_a_setting_that_changes_now_and_then_is_learnt_as_fast_each_time(traces):
    def call():
        return scanned(lambda x: x * scale)

    for scale in range(12):  # noqa: B007
        assert is_reused(call, traces)


def test_a_result_gets_the_mask_of_its_own_call(traces):
    f = nk.jit(lambda a, b: (a * 2, a + b))

    def call(first=(True, True), second=(True, True)):
        a, b = nk.ones((1, 2, 3)), nk.ones((1, 2, 3))
        a.mask, b.mask = nk.Tensor([first]), nk.Tensor([second])
        return [y.mask.tolist() for y in f(a, b)]

    assert is_reused(call, traces)
    assert call((True, False), (False, True)) == [[[True, False]], [[False, False]]]


def test_an_index_out_of_range_in_an_outside_op_still_raises(traces):
    table, index = nk.ones((4, 3)), nk.Tensor([1, 2])
    call = functools.partial(scanned, lambda x: x * table[index])
    assert is_reused(call, traces)
    index.assign([1, 4])
    with pytest.raises(IndexError, match="4 is out of range"):
        call()


class Nesting(recurrent.Cell):
    state_size = 3

    def __init__(self):
        super().__init__()
        self.dense, self.dropout = layers.Dense(3, "tanh"), layers.Dropout(0.3)

    def call(self, x, states):
        h = self.dropout(self.dense(nk.concatenate([x, states[0]], -1)))
        return h, [h]


CELLS = {
    "lstm": lambda: recurrent.LSTMCell(3, recurrent_dropout=0.3),
    "gru": lambda: recurrent.GRUCell(3),
    "layers in a cell": Nesting,
    "attention": lambda: attention.TransformCell(
        recurrent.SimpleRNNCell(3), attention.ListAttention(momentum="conv2d")
    ),
}


@pytest.mark.parametrize("name", CELLS)
def test_training_gives_the_same_bits_with_and_without_reuse(name, traces, monkeypatch):
    def trained():
        nk.seed(1)
        rng = np.random.default_rng(0)
        layer, optimizer = recurrent.RNN(CELLS[name]()), nk.optim.SGD(0.1)
        for length in [4, 5] * WARM_UP:
            traces.clear()
            x, mask = rng.normal(size=(2, length, 3)), rng.random((2, length)) < 0.7
            constants = rng.normal(size=(2, 6, 3)) if name == "attention" else None
            loss = layer(x, mask=mask, constants=constants, training=True).sum()
            optimizer.apply(nk.grad(loss, layer.weights, allow_unused=True), layer.weights)
        return layer.get_weights()

    reused = trained()
    assert not traces
    monkeypatch.setattr(reusing, "PATIENCE", math.inf)
    monkeypatch.setattr(reusing, "_histories", {})
    for found, expected in zip(reused, trained(), strict=True):
        np.testing.assert_array_equal(found, expected)
    assert traces


def test_a_cell_that_adds_a_loss_adds_it_every_time():
    class Penalised(recurrent.SimpleRNNCell):
        def call(self, inputs, states):
            self.add_loss(nk.sum(inputs, -1))
            return super().call(inputs, states)

    layer = recurrent.RNN(Penalised(2))
    for value in range(2 * WARM_UP):
        layer(nk.full((2, 4, 3), float(value)))
        assert [loss.item() for loss in layer.losses] == [3 * value]


def test_nothing_keeps_a_model_or_its_inputs_alive(traces):
    def used():
        class Closing(recurrent.GRUCell):
            def call(self, inputs, states):
                return super().call(inputs * gain, states)

        layer, x, gain = recurrent.RNN(Closing(3)), nk.Tensor(XS), nk.ones(3)
        assert is_reused(lambda: layer(x), traces)
        return [weakref.ref(item) for item in (layer, layer.cell, x, gain, *layer.weights)]

    watchers, _ = used(), used()  # saving knows the latest class of each name
    gc.collect()
    assert not any(watcher() is not None for watcher in watchers)


def test_a_debugger_is_left_in_place(traces):
    def debugger(frame, event, arg):
        return None

    before = sys.gettrace()
    sys.settrace(debugger)
    try:
        assert not is_reused(lambda: scanned(scaled), traces)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)


def test_threads_that_share_a_function_get_their_own_values():
    def work(scale):
        w = nk.full(3, float(scale))
        right.extend(
            np.allclose(scanned(lambda x: x * w * scale), XS * scale**2) for _ in range(30)
        )

    right, threads = [], [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 120


def test_a_scan_that_ends_early_is_reused_until_its_condition_changes(traces):
    limit = [20]

    def counts():
        def until(total, _):
            return total[:, 0] >= limit[0]

        xs = nk.ones((40, 2, 1))
        return nk.scan(lambda h, x: (h + x, ()), nk.zeros((2, 1)), xs, until=until)[0].tolist()

    assert is_reused(counts, traces) and counts() == [[20], [20]]
    limit[0] = 7
    assert counts() == [[7], [7]]


def test_a_step_that_calls_a_cell_within_a_layer_is_reused(traces):
    class Looping(layers.Layer):
        def build(self, input_shape):
            self.cell = recurrent.SimpleRNNCell(3)
            self.cell.build((None, 3))

        def call(self, xs):
            return nk.scan(lambda h, x: self.cell(x, h)[::-1], [nk.zeros((2, 3))], xs)[1]

    layer = Looping()
    assert is_reused(lambda: layer(XS), traces)
    layer.cell.activation = nk.zeros_like
    assert not layer(XS).numpy().any()
