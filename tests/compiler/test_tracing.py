"""Traces never go stale, impure steps raise, and what cannot be compiled says why."""

import random
import threading
import warnings

import numpy as np
import pytest

import nnkit as nk
from nnkit import recurrent
from nnkit.compiler import compilation_count, plans
from nnkit.layers.normalization import layer_normalized

SCALE = 2
STEPS = 0


def outputs(step, length=4):
    return nk.scan(step, nk.zeros(1), nk.ones((length, 1)))[1][:, 0].tolist()


class Scaling(recurrent.Cell):
    state_size, scale = 1, 2

    def call(self, x, states):
        return x * self.scale, states


def test_a_changed_attribute_closure_or_global_is_seen(monkeypatch):
    layer, x = recurrent.RNN(Scaling()), nk.ones((1, 1, 1))
    found = []
    for value in (2, 3):
        layer.cell.scale = value
        monkeypatch.setitem(globals(), "SCALE", value)
        found.append(layer(x).item())
        found += outputs(lambda h, x: (h, x * value), 1)  # noqa: B023
        found += outputs(lambda h, x: (h, x * SCALE), 1)
    assert found == [2, 2, 2, 3, 3, 3]


def test_a_changed_array_branch_or_axis_is_seen():
    table, x = np.array([1.0], "float32"), nk.Tensor([[1.0, 2], [3, 5]])
    assert outputs(lambda h, x: (h, x * table), 1) == [1]
    table[0] = 7
    assert outputs(lambda h, x: (h, x * table), 1) == [7]
    function = nk.jit(lambda x, axis, first: nk.split(x, 2, axis)[0 if first else 1])
    found = [function(x, *options).tolist() for options in [(0, True), (1, True), (1, False)]]
    assert found == [[[1, 2]], [[1], [3]], [[2], [5]]]


@pytest.mark.parametrize("cell", ["LSTMCell", "GRUCell", "LayerNormLSTMCell", "RHNCell"])
@pytest.mark.parametrize("masked", [False, True])
def test_new_batch_sizes_and_lengths_compile_nothing(cell, masked):
    layer = recurrent.RNN(getattr(recurrent, cell)(4), return_sequences=True)
    counts = []
    for batch, length in zip(range(1, 51), [*range(25, 0, -1), *range(26, 51)], strict=True):
        mask = np.ones((batch, length), bool) if masked else None
        layer(nk.ones((batch, length, 3)), mask=mask).sum().backward()
        counts.append(compilation_count())
    assert len(set(counts)) == 1


def test_new_memory_lengths_compile_nothing():
    w = nk.Tensor(np.eye(4, dtype="float32"), requires_grad=True)
    counts = []
    for batch, length in [(1, 1), (2, 5), (4, 4), (7, 40), (3, 1)]:
        memory = nk.ones((batch, length, 4)) * w[0]

        def step(h, x, memory=memory):
            weights = nk.softmax(nk.einsum("bmd,bd->bm", memory, h @ w))
            return nk.sum(weights[..., None] * memory, 1), weights

        last, weights = nk.scan(step, nk.ones((batch, 4)), nk.zeros(3))
        last.sum().backward()
        np.testing.assert_allclose(weights, np.full((3, batch, length), 1 / length), rtol=1e-6)
        counts.append(compilation_count())
    assert len(set(counts)) == 1


def test_draws_differ_by_step_and_call_repeat_by_seed_and_return_in_backward():
    w = nk.Tensor([1.0], requires_grad=True)

    def noise():
        return nk.scan(lambda h, x: (h, nk.random.normal((1,)) * w), nk.zeros(1), nk.zeros(4))[1]

    nk.seed(3)
    first, second = noise(), noise()
    assert len({*first[:, 0].tolist(), *second[:, 0].tolist()}) == 8
    assert nk.grad(first.sum(), w)[0].item() == pytest.approx(first.sum().item())
    nk.seed(3)
    in_a_plain_loop = [nk.random.normal((1,)).item() for _ in range(8)]
    np.testing.assert_allclose(
        np.concatenate([first.numpy(), second.numpy()])[:, 0], in_a_plain_loop, 1e-5
    )


def impure_steps():
    count, log, generator, weight = 0, [], np.random.default_rng(0), nk.zeros(1)

    def counts(h, x):
        nonlocal count
        count += 1
        return h, x * count

    def changes_course_later(h, x):
        nonlocal count
        count += 1
        return h, x if count < 1000 else -x

    def counts_globally(h, x):
        global STEPS
        STEPS += 1
        return h, x

    def collects(h, x):
        log.append(x)
        return h, x

    flags = iter([True] * 100)

    class Shared:
        calls = 0

    def counts_in_a_class(h, x):
        Shared.calls += 1
        return h, x

    def counts_in_a_default(h, x, calls=[0]):  # noqa: B006
        calls[0] += 1
        return h, x

    return {
        "class counter": (counts_in_a_class, "Shared.calls"),
        "default counter": (counts_in_a_default, "default"),
        "iterator": (lambda h, x: (h, x if next(flags) else h), "`flags`"),
        "counter": (counts, "changes `count`"),
        "hidden counter": (changes_course_later, "changes `count`"),
        "global counter": (counts_globally, "changes `STEPS`"),
        "numpy noise": (lambda h, x: (h, x + np.random.rand(1)), "numpy's random state"),
        "rare branch": (lambda h, x: (h, x if np.random.rand() < 2 else h), "numpy's random state"),
        "own generator": (lambda h, x: (h, x if generator.random() < 2 else h), "`generator`"),
        "python noise": (lambda h, x: (h, x * random.random()), "Python's random state"),
        "fresh generator": (lambda h, x: (h, x + np.random.default_rng().random(1)), "differ"),
        "escape": (collects, "escaped"),
        "assignment": (lambda h, x: (h, weight.assign([1.0])), "assigns"),
    }


@pytest.mark.parametrize("name", impure_steps())
def test_an_impure_step_raises_every_time(name):
    step, message = impure_steps()[name]
    outputs(lambda h, x: (h, x * 2)), outputs(lambda h, x: (h, x))  # the same graphs, but pure
    for _ in range(2):
        with pytest.raises(nk.ImpureStepError, match=message):
            outputs(step)


def test_a_step_that_turns_impure_raises():
    def step(h, x):
        return h, x * (np.random.rand() if noisy else 1.0)

    noisy = False
    assert outputs(step) == [1] * 4
    noisy = True
    with pytest.raises(nk.ImpureStepError):
        outputs(step)


def test_a_cell_that_counts_is_named():
    class Counting(Scaling):
        def call(self, x, states):
            self.scale += 1
            return super().call(x, states)

    with pytest.raises(nk.ImpureStepError, match=r"self\.scale.*carry"):
        recurrent.RNN(Counting())(nk.ones((1, 3, 1)))


def test_an_escaped_tensor_cannot_be_used():
    step, _ = impure_steps()["escape"]
    with pytest.raises(nk.ImpureStepError):
        outputs(step)
    (escaped,) = step.__closure__[0].cell_contents
    for use in (lambda: escaped + 1, escaped.numpy, lambda: nk.jit(nk.tanh)(escaped)):
        with pytest.raises(nk.ImpureStepError, match="escaped"):
            use()


def test_a_reference_cycle_in_a_step_is_no_escape():
    def step(h, x):
        cycle = [h + x]
        cycle.append(cycle)
        return cycle[0], cycle[0]

    assert outputs(step) == [1, 2, 3, 4]


def swallowing(h, x):
    try:
        return h, x * float(x)
    except Exception:
        return h, x * 0


@pytest.mark.parametrize(
    ("step", "expected", "reason"),
    [
        (lambda h, x: (h + x, h if h > 1 else x), [1, 1, 2, 3], "branches.*nk.where"),
        (lambda h, x: (h + x, x * h.item()), [0, 1, 2, 3], "reads a tensor's values"),
        (lambda h, x: (h + x, nk.Tensor(h.data.copy())), [0, 1, 2, 3], "AttributeError"),
        (lambda h, x: (h + x, nk.sort(h)), [0, 1, 2, 3], "needs argsort"),
        (lambda h, x: (h + x, h.astype("float16")), [0, 1, 2, 3], "uses float16"),
        (swallowing, [1, 1, 1, 1], "reads a tensor's values"),
    ],
)
def test_what_cannot_be_compiled_runs_eagerly_with_one_warning(step, expected, reason):
    with pytest.warns(nk.FallbackWarning, match=reason) as caught:
        assert [outputs(step), outputs(step)] == [expected] * 2
    assert [warning.filename for warning in caught] == [__file__]


def test_the_warning_names_the_line():
    def step(h, x):
        y = h + x
        if y > 2:
            y = y * 0
        return y, y

    with pytest.warns(nk.FallbackWarning, match=f"py:{step.__code__.co_firstlineno + 2}\\."):
        assert outputs(step) == [1, 2, 0, 1]
    with nk.eager(), warnings.catch_warnings(action="error"):
        outputs(lambda h, x: step(h, x))


def test_a_huge_step_is_not_compiled():
    def step(h, x):
        for _ in range(plans.MAX_OPS):
            h = h + x
        return h, h

    with pytest.warns(nk.FallbackWarning, match="more than"):
        assert outputs(step, 1) == [plans.MAX_OPS]


def test_detect_anomaly_sees_into_a_step():
    xs = nk.Tensor([[-1.0]], requires_grad=True)
    with nk.detect_anomaly(), np.errstate(invalid="ignore"):
        _, ys = nk.scan(lambda h, x: (h, nk.where(x > 0, nk.sqrt(x), x)), nk.zeros(1), xs)
        with pytest.raises(FloatingPointError, match="sqrt.*test_tracing.py"):
            ys.sum().backward()


def test_explain_shows_what_was_hoisted():
    w = nk.Tensor(np.ones((7, 4), "float32"), requires_grad=True)

    def step(h, x):
        return nk.tanh(nk.concatenate([x, h], -1) @ w), h

    report = nk.explain(nk.scan, step, nk.zeros((2, 4)), nk.ones((5, 2, 3)))
    before, rest = report.split("in the loop", 1)
    assert "step: compiled" in before and "compile time" in before
    assert "@ (3, " in before and "@ (4, " in rest.split("backward")[0]
    assert ".T @" in rest.split("hoisted after the loop")[1]


def test_explain_gives_the_reason_instead_of_warning():
    assert "branches" in nk.explain(outputs, lambda h, x: (h, x if x else h))
    assert "no scan or jit" in nk.explain(nk.tanh, nk.ones(1))
    with nk.no_grad():
        assert "backward" not in nk.explain(recurrent.LSTM(2), nk.ones((1, 2, 3)))


@pytest.mark.parametrize("switch", ["training", "attribute"])
def test_a_rare_random_branch_raises_although_the_cell_ran_purely_before(switch):
    class Sampling(Scaling):
        sampling = False

        def call(self, x, states, training=False):
            return x * 0 if (training or self.sampling) and np.random.rand() < 1e-9 else x, states

    layer, x = recurrent.RNN(Sampling()), nk.ones((1, 3, 1))
    layer(x)
    layer.cell.sampling = switch == "attribute"
    with pytest.raises(nk.ImpureStepError):
        layer(x, training=switch == "training")


def test_another_thread_drawing_from_numpy_is_not_blamed_on_the_step():
    def load():
        while not done.is_set():
            np.random.rand(200_000)

    done, loader = threading.Event(), threading.Thread(target=load)
    loader.start()
    try:
        for scale in range(30):
            assert outputs(lambda h, x: (h, x * scale), 1) == [scale]  # noqa: B023
    finally:
        done.set()
        loader.join()


def test_a_stream_made_in_the_step_repeats_as_in_a_plain_loop():
    with pytest.warns(nk.FallbackWarning, match="SeedGenerator"):
        draws = outputs(lambda h, x: (h, nk.random.uniform(1, seed=nk.random.SeedGenerator(3))))
    assert draws == outputs(lambda h, x: (h, nk.random.uniform(1, seed=3))) == draws[:1] * 4


def test_compiling_for_size_after_size_is_reported():
    def step(h, x):
        return nk.roll(h, 1, 1) * 0.37, None

    with pytest.warns(RuntimeWarning, match="8 different sizes") as caught:
        for width in range(3, 13):
            nk.scan(step, nk.ones((2, width)), nk.zeros(2))
    assert len(caught) == 1


def test_a_scan_inside_jit_is_compiled_by_itself():
    report = nk.explain(
        nk.jit(lambda x: nk.scan(lambda h, x: (h + x, h), x[0], x)), nk.ones((3, 2))
    )
    assert "contains a scan" in report and "<lambda>: compiled" in report


def test_a_remembered_normalisation_follows_its_width_epsilon_and_weights():
    def step(h, x):
        h = layer_normalized(h + x, gamma, None, (1,), epsilon) + nk.var(x * 3, 1, keepdims=True)
        return h, h

    rng = np.random.default_rng(0)
    for width, epsilon in [(5, 0.5), (5, 0.5), (7, 0.5), (7, 2.0), (5, 0.5)]:  # noqa: B007
        gamma, xs = nk.Tensor(rng.normal(size=width)), rng.normal(size=(3, 2, width))
        h = np.zeros((2, width))
        found = nk.scan(step, h, xs)[0]
        for x in xs:
            h = h + x
            h = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + epsilon)
            h = h * gamma.numpy() + 9 * x.var(1, keepdims=True)
        np.testing.assert_allclose(found, h)


@pytest.mark.parametrize("rows", [[0, 1, 2], [2, 0, 0], [0, 1, 1]])
def test_row_numbers_from_outside_keep_rows_independent_only_if_they_are_the_rows_own(rows):
    rng = np.random.default_rng(0)
    picks, rows, xs = (
        rng.integers(0, 5, (3, 4)),
        np.array(rows)[:, None],
        rng.normal(size=(2, 3, 5)),
    )

    def step(h, x):
        return h + x[rows, picks] * nk.take_along_axis(x, picks, 1), ()

    expected = sum(x[rows, picks] * np.take_along_axis(x, picks, 1) for x in xs)
    np.testing.assert_allclose(nk.scan(step, np.zeros((3, 4)), xs)[0], expected)
    report = nk.explain(nk.scan, step, np.zeros((3, 4)), xs)
    assert ("threads split" in report) == (rows.ravel().tolist() == [0, 1, 2])


@pytest.mark.parametrize("f", [nk.jit(lambda x: x * x), lambda x: x @ x, lambda x: x * x])
def test_data_in_another_byte_order_gives_the_right_result_or_an_error(f):
    x = nk.full((600, 600), 2.0)
    expected = f(x).numpy()
    x.data = x.data.astype(x.dtype.newbyteorder())
    try:
        np.testing.assert_array_equal(f(x), expected)
    except TypeError as error:
        assert "byte order" in str(error)
