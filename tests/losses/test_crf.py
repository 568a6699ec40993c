"""The linear-chain CRF against the enumeration of all sequences of tags."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit as nk
from nnkit import layers, losses
from nnkit.compiler import compilation_count
from nnkit.losses import crf_decode, crf_log_likelihood, crf_marginals
from tests.helpers import masked

REAL = np.array([[1] * 5, [1, 1, 0, 0, 0], [0, 0, 0, 1, 0], [1, 0, 1, 0, 1], [0] * 5], bool)


def problem(scale=1, rows=5, steps=5, count=3):
    rng = np.random.default_rng(0)
    shapes = (rows, steps, count), (count, count), count, count
    return rng.integers(count, size=(rows, steps)), *[scale * rng.normal(size=s) for s in shapes]


def all_scores(potentials, transitions, start, end):
    def score(y):
        steps = sum(potentials[t, k] for t, k in enumerate(y))
        return start[y[0]] + steps + sum(transitions[a] for a in itertools.pairwise(y)) + end[y[-1]]

    paths = itertools.product(range(len(start)), repeat=len(potentials))
    return {y: score(y) if y else 0.0 for y in paths}


@pytest.mark.parametrize(("scale", "real"), [(1, None), (1, REAL), (500, REAL)])
def test_likelihood_best_path_and_marginals(scale, real):
    tags, potentials, transitions, start, end = problem(scale)
    if real is not None:
        tags[~real], potentials[~real] = -9, np.nan
    given = potentials, transitions, real, start, end
    values, marginals = crf_log_likelihood(tags, *given).numpy(), crf_marginals(*given).numpy()
    paths, tops = (x.numpy() for x in crf_decode(*given, return_scores=True))
    for row, steps in enumerate(np.ones_like(REAL) if real is None else real):
        scores = all_scores(potentials[row, steps], transitions, start, end)
        total = np.logaddexp.reduce([*scores.values()])
        assert values[row] == pytest.approx(scores[tuple(tags[row, steps])] - total, abs=1e-10)
        assert tuple(paths[row, steps]) == max(scores, key=scores.get)
        assert tops[row] == pytest.approx(max(scores.values()))
        shares = sum(np.exp(score - total) * np.eye(3)[list(y)] for y, score in scores.items())
        assert_allclose(marginals[row, steps], shares, atol=1e-10)
        assert not marginals[row, ~steps].any() and not paths[row, ~steps].any()


def test_gradients_with_gaps_and_forbidden_transitions():
    tags, potentials, transitions, start, end = problem()
    tags, wall = tags % 2, np.zeros((3, 3))
    wall[:, 2] = wall[2, 0] = -np.inf

    def likelihood(potentials, transitions, start, end):
        padded = nk.where(REAL[..., None], potentials, np.nan)
        return crf_log_likelihood(tags, padded, transitions + wall, REAL, start, end)

    assert nk.gradcheck(likelihood, [potentials, transitions, start, end])


def test_gradients_with_gaps_and_mild_transitions():
    tags, *scores = problem()

    def likelihood(potentials, transitions, start, end):
        return crf_log_likelihood(tags, potentials, transitions, REAL, start, end)

    assert nk.gradcheck(likelihood, scores)


@pytest.mark.parametrize("barrier", [29, 31, 60, 120])
def test_a_tag_that_is_unlikely_now_still_counts_in_float32(barrier):
    """Tag 1 starts far behind, but only from there is the way on open."""
    transitions = np.array([[-barrier] * 2, [barrier] * 2], "float32")
    potentials = np.array([[[0, -2 * barrier], [0, 0]]], "float32")
    assert_allclose(crf_log_likelihood([[0, 0]], potentials, transitions), -np.log(4), rtol=1e-5)


@nk.eager()
def test_a_step_without_a_possible_tag_spares_the_other_rows():
    tags, potentials, transitions, *_ = problem(rows=2)
    potentials[0, 2] = -np.inf
    transitions = nk.Tensor(transitions, requires_grad=True)
    with np.errstate(invalid="ignore"):
        (found,) = nk.grad(crf_log_likelihood(tags, potentials, transitions)[1], transitions)
    (expected,) = nk.grad(crf_log_likelihood(tags[1:], potentials[1:], transitions), transitions)
    assert_allclose(found, expected)


def test_ties_give_one_whole_path():
    alternating = np.array([[-np.inf, 0], [0, -np.inf]])
    assert crf_decode(np.zeros((1, 4, 2)), alternating).tolist() in ([[0, 1] * 2], [[1, 0] * 2])


def test_float32_keeps_its_digits_on_long_inputs():
    tags, potentials, transitions, *_ = problem(3, rows=1, steps=10_000)
    potentials, transitions = potentials.astype("float32"), transitions.astype("float32")
    tags, results = crf_decode(potentials, transitions), []
    for dtype in ("float32", "float64"):
        x = nk.Tensor(potentials, dtype, requires_grad=True)
        value = crf_log_likelihood(tags, x, transitions)
        results.append((value.item(), nk.grad(value, x)[0].numpy()))
    assert results[0][0] == pytest.approx(results[1][0], rel=1e-5)
    assert_allclose(results[0][1], results[1][1], atol=1e-4)


def test_new_sizes_compile_nothing():
    def run(rows, steps):
        tags, potentials, transitions, *_ = problem(rows=rows, steps=steps)
        x = masked(potentials, tags > 0)
        x.requires_grad = True
        nk.grad(crf_log_likelihood(tags, x, transitions).sum(), x)
        crf_decode(x, transitions)

    run(5, 4)
    before = compilation_count()
    for rows, steps in [(3, 3), (1, 30), (9, 1)]:
        run(rows, steps)
    assert compilation_count() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tags": [[0, 1], [1, 3]]}, "tags .* from 0 to 2, got 3 at place 1 of row 1"),
        ({"tags": [[0, 1, 1], [1, 0, 0]]}, r"tags of shape \(2, 2\)"),
        (
            {"tags": [[0, 1], [1]], "potentials": [np.ones((1, 3)), np.ones((2, 3))]},
            "a target for each of the 1 steps of row 0, got 2",
        ),
        ({"potentials": np.zeros((2, 3))}, r"potentials of shape \(batch, time, tags\)"),
        ({"transitions": np.zeros(3)}, r"transitions of shape \(3, 3\)"),
        ({"end": np.zeros(1)}, r"end of shape \(3,\)"),
        ({"mask": np.ones((2, 3), bool)}, "mask that fits"),
    ],
)
def test_bad_arguments(arguments, message):
    fine = {"tags": np.ones((2, 2)), "potentials": np.ones((2, 2, 3)), "transitions": np.eye(3)}
    with pytest.raises(ValueError, match=message):
        crf_log_likelihood(**fine | arguments)


def test_nan_is_not_hidden():
    _, potentials, transitions, *_ = problem()
    potentials[1, 2, 0] = np.nan
    with pytest.raises(ValueError, match="row 1 has no best path"):
        crf_decode(potentials, transitions)
    output = layers.CRF(3, use_kernel=False, dtype="float64")(potentials).numpy()
    assert np.isnan(output).any((1, 2)).tolist() == [0, 1, 0, 0, 0]


@pytest.mark.parametrize("plain", [False, True])
def test_the_layer_and_its_loss_equal_the_functions(plain):
    tags, x, transitions, start, end = problem()
    layer = layers.CRF(3, use_kernel=not plain, use_boundary=not plain, dtype="float64")
    layer.build((None, None, 3))
    kernel, bias = transitions[::-1], start * end
    layer.set_weights([transitions] if plain else [kernel, bias, transitions, start, end])
    given = (x, transitions, REAL) if plain else (x @ kernel + bias, transitions, REAL, start, end)
    output = layer(masked(np.where(REAL[..., None], x, np.nan), REAL))
    assert_array_equal(output, np.eye(3)[crf_decode(*given).numpy()] * REAL[..., None])
    assert_array_equal(output.mask, REAL)
    loss = losses.CRFLoss()(tags, output)
    assert loss.item() == pytest.approx(-crf_log_likelihood(tags, *given).numpy().sum() / 4)
    assert all(np.isfinite(g.numpy()).all() for g in nk.grad(loss, layer.weights))
    assert losses.CRFLoss()(masked(tags, REAL), layer(x)).item() == pytest.approx(loss.item())


@nk.eager()
def test_every_mask_counts():
    x, tags = np.random.default_rng(0).normal(size=(1, 4, 2)), np.array([[0, 1, 1, 0]])
    late, early = np.array([[0, 1, 1, 1]], bool), np.array([[1, 1, 1, 0]], bool)
    value = crf_log_likelihood(tags, masked(x, late), np.eye(2), early)
    assert_allclose(value, crf_log_likelihood(tags[:, 1:3], x[:, 1:3], np.eye(2)))
    layer, loss = layers.CRF(2), losses.CRFLoss()
    outputs = layer(masked(x, late))
    outputs.mask = nk.Tensor(early)
    assert loss(tags, outputs).item() == pytest.approx(loss(tags[:, 1:3], layer(x[:, 1:3])).item())


def test_an_output_keeps_its_loss_when_the_weights_change():
    layer, loss = layers.CRF(2), losses.CRFLoss()
    outputs = layer(np.ones((1, 3, 2)))
    before = loss([[0, 1, 1]], outputs).item()
    nk.optim.SGD(1.0).apply([nk.random.normal(w.shape) for w in layer.weights], layer.weights)
    assert loss([[0, 1, 1]], outputs).item() == before
    layer.set_weights([np.arange(w.size).reshape(w.shape) for w in layer.get_weights()])
    assert loss([[0, 1, 1]], outputs).item() == before


@nk.eager()
def test_a_half_precision_output_keeps_its_chain():
    outputs = layers.CRF(2, use_kernel=False, dtype="float16")(np.ones((1, 2, 2)))
    assert losses.CRFLoss()([[0, 1]], outputs).item() == pytest.approx(np.log(4), rel=1e-2)


def test_the_loss_needs_the_layers_own_output():
    model = nk.Sequential([layers.CRF(3), layers.Activation("softmax")])
    model.compile("sgd", "crf")
    with pytest.raises(TypeError, match="very output of a layers.CRF"):
        model.evaluate(np.ones((2, 4, 3)), np.ones((2, 4)), verbose=0)


class Tagger(nk.Model):
    def __init__(self):
        super().__init__()
        self.embedding, self.crf = layers.Embedding(5, 4, mask_zero=True), layers.CRF(3)

    def call(self, words):
        return self.crf(self.embedding(words))


def functional():
    words = nk.Input((None,), dtype="int64")
    return nk.Model(words, layers.CRF(3)(layers.Embedding(5, 4, mask_zero=True)(words)))


def sequential():
    return nk.Sequential([layers.Embedding(5, 4, mask_zero=True), layers.CRF(3)])


@pytest.mark.parametrize(
    ("make", "loss"), [(sequential, "crf"), (functional, losses.CRFLoss()), (Tagger, "crf_loss")]
)
def test_fit_learns_what_only_transitions_can_tell(make, loss, tmp_path):
    """Tags count round from the one that the first word names; the other words say nothing."""
    nk.seed(0)
    rng = np.random.default_rng(0)
    real, first = rng.random((24, 7)) < 0.7, rng.integers(3, size=(24, 1))
    places = real.cumsum(1) - 1
    x, y = np.where(places == 0, first + 1, 4) * real, (first + places) % 3 * real
    model = make()
    model.compile(nk.optim.Adam(0.2), loss, metrics=["accuracy"])
    accuracy = model.fit(x, y, epochs=25, verbose=0).history["accuracy"]
    assert accuracy[0] < 0.8 and accuracy[-1] == 1
    assert_array_equal(model.predict(x, verbose=0).argmax(-1), y)
    logs = model.evaluate(x, y, verbose=0)
    model.save(tmp_path / "model.h5")
    twins = nk.load_model(tmp_path / "model.h5"), copy.deepcopy(model)
    for twin in (*twins, pickle.loads(pickle.dumps(model))):
        assert_allclose(twin.evaluate(x, y, batch_size=5, verbose=0), logs, rtol=1e-5)


def test_a_step_that_is_given_its_transitions_compiles():
    draw = np.random.default_rng(0).normal
    potentials, transitions = draw(size=(2, 1, 2, 3)), draw(size=(2, 3, 3))

    def step(carry, scores):
        return carry, losses.crf_marginals(*scores)

    found = nk.scan(step, nk.zeros(1), (nk.Tensor(potentials), nk.Tensor(transitions)))[1]
    with nk.eager():
        expected = losses.crf_marginals(potentials[1], transitions[1])
    np.testing.assert_allclose(found[1], expected)
