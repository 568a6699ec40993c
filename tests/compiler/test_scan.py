"""What `scan` and `jit` compute, against hand-worked values and numpy."""

import contextlib
from collections import namedtuple

import numpy as np
import pytest

import nnkit as nk
from nnkit.compiler import compilation_count, scheduling
from nnkit.compiler.cpu import binding, ir

both_ways = pytest.mark.parametrize("mode", [contextlib.nullcontext, nk.eager])


def leaf(*shape, seed=0):
    return nk.Tensor(np.random.default_rng(seed).normal(size=shape), requires_grad=True)


def running_sum(h, x):
    return h + x, h + x


@both_ways
def test_reverse_and_mask(mode):
    xs, mask = [[1.0, 1], [np.nan, 2], [3, np.nan]], np.array([[1, 1], [0, 1], [1, 0]], bool)
    with mode():
        last, ys = nk.scan(running_sum, nk.zeros(2), nk.Tensor(xs), reverse=True, mask=mask)
    assert (last.tolist(), ys.tolist()) == ([4, 3], [[4, 3], [0, 2], [3, 0]])


@both_ways
def test_padding_cannot_poison_a_step_that_is_singular_at_zero(mode):
    w, xs = leaf(3), np.ones((2, 3, 3))
    mask = np.array([[1, 0, 0], [0, 1, 0]], bool)
    xs[~mask] = 0
    with mode():
        last, _ = nk.scan(lambda h, x: (h + w / x, h), nk.zeros((3, 3), "float64"), xs, mask=mask)
    assert nk.grad(last.sum(), w)[0].tolist() == [2, 2, 2]


@both_ways
def test_nested_carries_keep_their_form(mode):
    Pair = namedtuple("Pair", "count total")

    def step(carry, x):
        pair = Pair(carry["pair"].count + 1, carry["pair"].total + x["a"] * x["b"][0])
        return {"none": None, "pair": pair}, None

    init = {"pair": Pair(nk.Tensor(0), nk.zeros(1)), "none": None}
    with mode():
        last, ys = nk.scan(step, init, {"a": nk.ones((3, 1)), "b": [nk.arange(3.0)]})
    assert (last["pair"].count.item(), last["pair"].total.tolist(), ys) == (3, [3], None)


@both_ways
@pytest.mark.parametrize(("length", "batch"), [(0, 2), (3, 0)])
def test_empty_inputs(mode, length, batch):
    with mode():
        last, ys = nk.scan(running_sum, nk.ones((batch, 4)), nk.ones((length, batch, 4)))
    assert (last.shape, ys.shape) == ((batch, 4), (length, batch, 4))
    assert (last.numpy() == 1).all()


def test_greedy_decoding_with_integer_state():
    table = np.random.default_rng(0).normal(size=(7, 7)).astype("float32")

    def step(token, _):
        following = nk.argmax(nk.take(table, token, axis=0), axis=-1)
        return following, following

    expected, token = [], np.arange(5)
    for _ in range(4):
        token = table[token].argmax(-1)
        expected.append(token.tolist())
    assert nk.scan(step, nk.arange(5), nk.zeros(4))[1].tolist() == expected


def test_a_shift_along_an_axis_of_any_size_compiles_once():
    def shifted(width):
        sources = nk.maximum(nk.arange(width) - 1, 0)
        start = nk.broadcast_to(nk.arange(float(width)), (3, width))
        return nk.scan(lambda h, _: (h[:, sources], None), start, nk.zeros(2))[0]

    assert shifted(4).tolist() == [[0, 0, 0, 1]] * 3
    before = compilation_count()
    assert shifted(6).tolist() == [[0, 0, 0, 1, 2, 3]] * 3
    assert compilation_count() == before


def test_rows_that_mix_are_not_split(tiny_pieces):
    xs = np.random.default_rng(0).normal(size=(3, 9, 4))
    nk.set_num_threads(4)
    _, ys = nk.scan(lambda h, x: (h, x - x.mean(0)), nk.zeros(()), xs)
    np.testing.assert_allclose(ys, xs - xs.mean(1, keepdims=True), atol=1e-14)


@pytest.mark.parametrize("wrapper", ["scan", "jit"])
def test_first_and_second_derivatives_match_finite_differences(wrapper):
    def function(h, xs, w):
        def step(h, x):
            h = nk.tanh(nk.concatenate([x, h], -1) @ w) * (h + w[0])
            return h, h * x

        return nk.scan(step, h, xs) if wrapper == "scan" else nk.jit(step)(h, xs[0])

    assert nk.gradcheck(function, [leaf(2, 3), leaf(4, 2, 3, seed=1), leaf(6, 3, seed=2)], order=2)


def test_second_derivatives_reuse_the_random_draws():
    w = leaf(4)
    last, _ = nk.scan(lambda h, x: (h + nk.random.normal((4,)) * w**2, h), w * 0, nk.zeros(3))
    (slope,) = nk.grad(last.sum(), w, create_graph=True)
    np.testing.assert_allclose(nk.grad(slope.sum(), w)[0], (2 * last / w**2).numpy(), rtol=1e-6)


def test_an_unused_output_does_not_reach_the_gradient():
    w, unused = leaf(2), leaf(2)
    zeros = nk.zeros((3, 2), "float64")
    last, _ = nk.scan(lambda h, x: (h + w, nk.sqrt(x * w * unused)), zeros[0], zeros)
    found, missing = nk.grad(last.sum(), [w, unused], allow_unused=True)
    assert (found.tolist(), missing) == ([3, 3], None)


def test_no_grad_inside_a_step():
    def step(h, x):
        with nk.no_grad():
            frozen = x * 2
        return h + frozen * x, h

    xs = nk.Tensor([[3.0]], requires_grad=True)
    assert nk.grad(nk.scan(step, nk.zeros(1), xs)[0].sum(), xs)[0].tolist() == [[6]]


def test_backward_sees_the_weights_of_its_forward_pass():
    w = nk.Tensor([2.0], requires_grad=True)
    last, _ = nk.scan(lambda h, x: (h * w, h), nk.ones(1), nk.zeros(2))
    w.assign([5.0])
    assert nk.grad(last.sum(), w, retain_graph=True)[0].tolist() == [4]
    assert nk.grad(last.sum(), w, create_graph=True)[0].tolist() == [4]


def test_two_graphs_of_one_step_can_be_alive_at_once():
    def run(xs):
        return nk.scan(lambda h, x: (nk.tanh(h + x), h), nk.zeros((64, 64), "float64"), xs)[1]

    first, second = leaf(20, 64, 64), leaf(20, 64, 64, seed=1)
    outputs = [run(first)[::2], run(second)]  # only a view keeps the first result's memory
    grads = nk.grad(outputs[0].sum() + outputs[1].sum(), [first, second])
    with nk.eager():
        expected = [run(first)[::2], run(second)]
        expected += nk.grad(expected[0].sum() + expected[1].sum(), [first, second])
    for ours, theirs in zip(outputs + grads, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_a_scan_inside_a_step_is_unrolled():
    def outer(h, x):
        return nk.scan(running_sum, h, nk.transpose(x))[0], None

    assert nk.scan(outer, nk.zeros(2), nk.ones((4, 2, 3)))[0].tolist() == [12, 12]


@both_ways
@pytest.mark.parametrize("index", [3, -4, 2**40])
def test_an_index_out_of_range_raises(mode, index):
    table = nk.ones((3, 2))
    with mode(), pytest.raises(IndexError, match=f"index {index} is out of range .* size 3"):
        nk.scan(lambda h, i: (h + table[i], h), nk.zeros((2, 2)), np.array([[0, index]]))


@pytest.mark.parametrize("shape", [(3_000_000,), (2, 1_500_000), (1_000_000, 3), (120, 150, 160)])
def test_long_float32_sums_keep_their_digits(shape):
    x, scale = nk.full(shape, 0.1), nk.Tensor(1.0, requires_grad=True)
    exact = x.size * float(np.float32(0.1))
    assert nk.jit(nk.sum)(x).item() == pytest.approx(exact, rel=1e-6)
    (slope,) = nk.grad(nk.jit(nk.multiply)(x, scale).sum(), scale)
    assert slope.item() == pytest.approx(exact, rel=1e-4)


def test_nan_survives_reductions_and_wins_argmax():
    x = np.ones((2, 19), "float32")
    x[1, 11] = np.nan
    found = nk.jit(lambda x: [x.max(1), x.min(1), x.sum(1), x.argmax(1)])(nk.Tensor(x))
    np.testing.assert_array_equal(found, [[1, np.nan], [1, np.nan], [19, np.nan], [0, 11]])


def test_jit_passes_other_values_masks_and_logits_through():
    x, untouched = nk.Tensor([[[0.0, 200.0]]]), nk.ones(1)
    x.mask = nk.Tensor([[True]])
    found = nk.jit(lambda x, label: {"p": nk.softmax(x), "rest": (label, untouched)})(x, label="a")
    assert found["rest"][0] == "a" and found["rest"][1] is untouched
    assert found["p"].mask.tolist() == [[True]]
    assert nk.losses.sparse_categorical_crossentropy([[0]], found["p"]).item() == 200


def test_arrays_with_odd_strides_and_addresses():
    records = np.zeros((5, 4), [("flag", "u1"), ("value", "f4", 3)])
    records["value"] = np.arange(60).reshape(5, 4, 3)
    shifted = np.frombuffer(b"\0" + records["value"].tobytes(), "f4", offset=1).reshape(5, 4, 3)
    for xs in (records["value"], shifted, np.broadcast_to(np.float32(2), (5, 4, 3))):
        np.testing.assert_array_equal(nk.scan(running_sum, nk.zeros((4, 3)), xs)[1], xs.cumsum(0))


@pytest.mark.parametrize("flips", list(np.ndindex(2, 2)))
def test_large_eager_products(flips, tiny_pieces):
    a, b = (leaf(*shape).data for shape in [(131, 97), (97, 83)])
    left, right = (
        nk.Tensor(x.T.copy().T if flip else x) for x, flip in zip((a, b), flips, strict=True)
    )
    np.testing.assert_allclose(left @ right, a @ b, atol=1e-12)
    assert nk.gradcheck(nk.matmul, [left, right], atol=1e-5)


def test_a_transposed_weight_is_packed_from_where_it_lies(monkeypatch):
    monkeypatch.setattr(binding, "walkable", lambda *_, **__: pytest.fail("it was copied"))
    w, xs = leaf(19, 21), leaf(2, 9, 21, seed=1)
    _, ys = nk.scan(lambda h, x: (h, x @ w.T), (), xs)
    np.testing.assert_allclose(ys, xs.data @ w.data.T, atol=1e-12)
    (slope,) = nk.grad(ys, xs, grad_outputs=ys.numpy())
    np.testing.assert_allclose(slope, ys.data @ w.data, atol=1e-12)


def test_a_long_step_is_cut_into_kernels_and_repeats_no_code(monkeypatch):
    h, w = leaf(3, 5), leaf(5, 5, seed=1)

    def run(turns):
        def repeated(h):
            for _ in range(turns):
                h = nk.tanh(nk.sin(h @ w) * h)
            return h

        y = nk.jit(repeated)(h)
        return y, *nk.grad(y.sum(), [h, w])

    def text(module, real=ir.Module.text):
        counts.append(len(module.functions))
        return real(module)

    monkeypatch.setattr(scheduling, "_LARGEST_NEST", 2)
    run(3)
    counts = []
    monkeypatch.setattr(ir.Module, "text", text)
    run(4)
    found = run(9)
    assert counts[2] == counts[0]
    with nk.eager():
        for ours, theirs in zip(found, run(9), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-10)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (3, 2, 1, 0)])
def test_large_eager_products_of_stacks(order, tiny_pieces):
    a, b = leaf(5, 3, 41, 29).data, leaf(5, 3, 29, 37).data
    left, right = (nk.Tensor(x.transpose(order).copy().transpose(order)) for x in (a, b))
    np.testing.assert_allclose(left @ right, a @ b, atol=1e-12)
    np.testing.assert_allclose(left @ right[:, :1], a @ b[:, :1], atol=1e-12)


@pytest.mark.parametrize("lengths", [None, [3, 1, 0, 2, 3]])
def test_a_product_of_each_rows_own_matrices_is_no_kernel(lengths, tiny_pieces):
    nk.set_num_threads(2)
    assert "fold by add" not in nk.explain(check_products_of_stacks, lengths)


def check_products_of_stacks(lengths):
    def run(h, xs):
        def step(h, x):
            q = nk.swapaxes(h, 1, 2)
            return nk.swapaxes(nk.tanh(q @ nk.matrix_transpose(x) @ x), 1, 2), h

        mask = lengths and np.arange(3)[:, None] < lengths
        return nk.scan(step, h, xs * 0.3, mask=mask)

    h, xs = leaf(5, 7, 2, 9), leaf(3, 5, 2, 4, 9, seed=1)
    found = []
    for mode in (contextlib.nullcontext, nk.eager):
        with mode():
            last, ys = run(h, xs)
            found.append([last, ys, *nk.grad(last.sum() + (ys * ys).sum(), [h, xs])])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)


@both_ways
@pytest.mark.parametrize(
    ("step", "xs", "mask", "error", "message"),
    [
        (lambda h, x: h, (3, 2), None, TypeError, r"return \(carry, y\), got float32\(2,\)"),
        (lambda h, x: (h[:1], h), (3, 2), None, ValueError, r"float32\(2,\), got float32\(1,\)"),
        (lambda h, x: (h > 0, h), (3, 2), None, ValueError, r"got bool\(2,\)"),
        (lambda h, x: ((h, h), h), (3, 2), None, ValueError, "carry like its first"),
        (running_sum, (3, 5), None, ValueError, r"add: shapes \(2,\) and \(5,\)"),
        (running_sum, (), None, ValueError, "share a length"),
        (running_sum, (3, 2), np.ones((4, 2), bool), ValueError, r"got \(4, 2\)"),
        (running_sum, (3, 2), np.ones((3, 2)), TypeError, "boolean mask"),
        (lambda h, x: (h, h.sum()), (3, 2), np.ones((3, 2), bool), ValueError, "batch of 2 first"),
    ],
)
def test_misuse_is_named(mode, step, xs, mask, error, message):
    with mode(), pytest.raises(error, match=message):
        nk.scan(step, nk.zeros(2), nk.zeros(xs), mask=mask)


@pytest.mark.parametrize(
    ("form", "shape"),
    [("bhk,hkj->bhj", (2, 4, 4)), ("hjk,bhk->bhj", (2, 4, 4)), ("jk,bhk->bhj", (4, 4))],
)
def test_einsum_with_weights_keeps_rows_independent(form, shape):
    def run(h, w):
        def step(h, _):
            return nk.tanh(nk.einsum(form, *((h, w) if form[0] == "b" else (w, h)))), None

        return nk.scan(step, h, nk.zeros(3))[0]

    h, w = leaf(5, 2, 4), leaf(*shape)
    assert "not independent" not in nk.explain(run, h, w)
    assert nk.gradcheck(run, [h, w])
    with nk.eager():
        expected = run(h, w)
    np.testing.assert_allclose(run(h, w), expected, atol=1e-12)


@both_ways
def test_an_unused_last_carry_cannot_poison_the_gradient(mode):
    xs = nk.Tensor([[1.0], [4.0], [0.0]], requires_grad=True)
    with mode():
        _, ys = nk.scan(lambda h, x: (nk.sqrt(x), h * x), nk.ones(1), xs)
    assert nk.grad(ys.sum(), xs)[0].tolist() == [[3], [1], [2]]


def test_long_sums_keep_their_digits_when_only_the_backward_pass_is_unsplit():
    x, scale = nk.full((3_000_000,), 0.1), nk.Tensor(1.0, requires_grad=True)
    scaled, penalty = nk.jit(lambda x, s: (x * s, s * s))(x, scale)
    assert nk.grad(scaled.sum() + penalty, scale)[0].item() == pytest.approx(300_002, rel=1e-6)


def test_jit_keeps_the_logits_of_arguments_and_leaves_plain_containers_alone():
    def function(p, log):
        log["called"] = True
        return p

    log = {}
    p = nk.jit(function)(nk.softmax([[0.0, 200.0]]), log)
    assert (nk.losses.sparse_categorical_crossentropy([0], p).item(), log) == (
        200,
        {"called": True},
    )


def test_picking_one_column_a_row_keeps_rows_independent():
    def run():
        return nk.scan(lambda h, i: (h, h[nk.arange(3), i]), table, np.array([[2, 0, 1]]))[1]

    table = nk.arange(12.0).reshape(3, 4)
    assert run().tolist() == [[2, 4, 9]] and "not independent" not in nk.explain(run)


def test_a_window_of_one_compiles():
    def step(window, x):
        return nk.concatenate([window[:, 1:], x[:, None]], 1), window.sum(1)

    assert nk.scan(step, nk.zeros((1, 1)), nk.Tensor([[1.0], [2.0]]))[1].tolist() == [[0], [1]]
