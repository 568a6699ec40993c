import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import nnkit as nk
from nnkit import losses
from nnkit.losses.lookup import by_name

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(2, 3, 4))
LABELS = RNG.integers(4, size=(2, 3))
Y = np.eye(4)[LABELS]
P, S = np.exp(Z) / np.exp(Z).sum(-1, keepdims=True), 1 / (1 + np.exp(-Z))
SURPRISE = -(Y * np.log(P)).sum(-1)
BINARY = -(Y * np.log(S) + (1 - Y) * np.log(1 - S)).mean(-1)
R = RNG.normal(size=(2, 3, 4))
E, SIGNS, Q = abs(Z - R), 2 * Y - 1, np.exp(R) / np.exp(R).sum(-1, keepdims=True)
SMOOTHED = -((0.8 * Y + 0.05) * np.log(P)).sum(-1)
ALPHA = np.array([0.1, 0.5, 1, 2])
FOCAL = -(ALPHA * (1 - P) ** 0.5 * Y * np.log(P)).sum(-1)
RIGHT = np.where(Y, S, 1 - S)
COSINE = (R * Z).sum(-1) / np.linalg.norm(R, axis=-1) / np.linalg.norm(Z, axis=-1)
(M0, V0), (M, V) = ((x[..., :2], np.exp(x[..., 2:])) for x in (R, Z))
GAUSSIAN = (np.log(V0 / V) / 2 + (V + (M - M0) ** 2) / (2 * V0) - 0.5).sum(-1)
W = RNG.normal(size=(2, 3, 4, 3))
MIXED = -np.log((P * stats.norm.pdf(R[..., :1], W[..., 1], np.exp(W[..., 2]))).sum(-1))
W[..., 0] = Z
COUNTS = RNG.integers(1, 9, size=Z.shape)
G = stats.power_divergence(COUNTS, P * COUNTS.sum(-1, keepdims=True), axis=-1, lambda_=0)[0]
CASES = {
    "mixture": (losses.MixtureNLL(), R[..., 0], W, MIXED),
    "g": (losses.GStatistic(), COUNTS, P, G),
    "g_logits": (losses.GStatistic(True), COUNTS, Z, G),
    "partial": (losses.PartialLabelNLL(ALPHA, 0.5), LABELS, P, ALPHA[LABELS] * SURPRISE),
    "balanced": (
        losses.BalancedCrossentropy(sampled=False),
        Y,
        S,
        -(np.where(Y, 2, 2 / 3) * np.log(RIGHT)).mean(-1),
    ),
    "mape": (losses.MeanAbsolutePercentageError(), R, Z, 100 * (E / abs(R)).mean(-1)),
    "msle": (losses.get("msle"), Q, S, (np.log((1 + S) / (1 + Q)) ** 2).mean(-1)),
    "huber": (losses.Huber(0.5), R, Z, np.where(E < 0.5, E**2 / 2, E / 2 - 0.125).mean(-1)),
    "log_cosh": (losses.LogCosh(), R, Z, np.log(np.cosh(E)).mean(-1)),
    "poisson": (losses.Poisson(), 3 * Y, S, (S - 3 * Y * np.log(S)).mean(-1)),
    "cosine": (losses.CosineSimilarity(), R, Z, -COSINE),
    "hinge": (losses.Hinge(), Y, Z, np.maximum(1 - SIGNS * Z, 0).mean(-1)),
    "squared_hinge": (
        losses.SquaredHinge(),
        SIGNS,
        Z,
        (np.maximum(1 - SIGNS * Z, 0) ** 2).mean(-1),
    ),
    "categorical_hinge": (
        losses.CategoricalHinge(),
        Y,
        Z,
        np.maximum(1 + np.where(Y, 0, Z).max(-1) - (Y * Z).sum(-1), 0),
    ),
    "ranking": (
        losses.MarginRanking(0.5),
        np.sign(R[..., 0]),
        Z[..., :2],
        np.maximum(0.5 - np.sign(R[..., 0]) * (Z[..., 0] - Z[..., 1]), 0),
    ),
    "kl": (losses.KLDivergence(), Q, P, (Q * np.log(Q / P)).sum(-1)),
    "gaussian_kl": (losses.GaussianKL(), R, Z, GAUSSIAN),
    "sparse_smoothed": (
        losses.SparseCategoricalCrossentropy(True, label_smoothing=0.2),
        LABELS,
        Z,
        SMOOTHED,
    ),
    "focal": (losses.CategoricalFocalCrossentropy(ALPHA, 0.5), Y, P, FOCAL),
    "sparse_focal": (losses.SparseCategoricalFocalCrossentropy(ALPHA, 0.5, True), LABELS, Z, FOCAL),
    "binary_focal": (
        losses.BinaryFocalCrossentropy(True, 0.3, from_logits=True),
        Y,
        Z,
        -(np.where(Y, 0.3, 0.7) * (1 - RIGHT) ** 2 * np.log(RIGHT)).mean(-1),
    ),
    "mse": (losses.MeanSquaredError(), Y, Z, ((Y - Z) ** 2).mean(-1)),
    "mae": (losses.MeanAbsoluteError(), Y, Z, abs(Y - Z).mean(-1)),
    "sparse": (losses.SparseCategoricalCrossentropy(), LABELS * 1.0, P, SURPRISE),
    "sparse_logits": (losses.SparseCategoricalCrossentropy(True), LABELS[..., None], Z, SURPRISE),
    "categorical": (losses.CategoricalCrossentropy(), Y, P, SURPRISE),
    "smoothed": (losses.CategoricalCrossentropy(True, label_smoothing=0.2), Y, Z, SMOOTHED),
    "binary": (losses.BinaryCrossentropy(), Y, S, BINARY),
    "binary_logits": (losses.BinaryCrossentropy(True), Y, Z, BINARY),
    "own": (losses.get(lambda y, p: -nk.sum(y * nk.log(p), -1)), Y, P, SURPRISE),
}
each_case = pytest.mark.parametrize(("loss", "y", "p", "items"), CASES.values(), ids=CASES)


def with_mask(values, mask, **options):
    x = nk.Tensor(values, **options)
    x.mask = nk.Tensor(np.array(mask, bool))
    return x


def test_every_loss_has_a_case():
    kinds = by_name().values()
    by_item = {kind for kind in kinds if kind.__name__ not in losses.structured.__all__}
    assert by_item <= {type(case[0]) for case in CASES.values()}


@each_case
def test_nan_shows_and_no_rows_give_zero(loss, y, p, items):
    assert loss(y[:0], p[:0]).item() == 0
    p = p.copy()
    p[1, 2] = np.nan
    assert np.isnan(loss(y, nk.Tensor(p, requires_grad=True)).item())


@each_case
def test_value_and_gradient(loss, y, p, items):
    x = nk.Tensor(p, requires_grad=True)
    assert loss(y, x).item() == pytest.approx(items.mean())
    weighted = loss(y, x, sample_weight=[1.0, 3.0]).item()
    assert weighted == pytest.approx((items[0].sum() + 3 * items[1].sum()) / 6)
    (gradient,) = nk.grad(loss(y, x), x)
    with nk.eager():
        assert nk.gradcheck(lambda p: loss(y, p), [p], eps=1e-7, atol=1e-6)
        assert_allclose(gradient, nk.grad(loss(y, x), x)[0], atol=1e-12)


@each_case
@pytest.mark.parametrize("masked", ["target", "prediction"])
def test_padding_is_harmless(loss, y, p, items, masked):
    mask = np.array([[0, 1, 1], [1, 0, 0]], bool)
    real = nk.Tensor(p[mask], requires_grad=True)
    with nk.eager():
        (expected,) = nk.grad(loss(y[mask], real), real)
    y, p = y.copy(), nk.Tensor(p.copy(), requires_grad=True)
    y[~mask], p.data[~mask] = np.nan if y.dtype.kind == "f" else -100, np.nan
    if masked == "target":
        y = with_mask(y, mask)
    else:
        p.mask = nk.Tensor(mask)
    value = loss(y, p, sample_weight=np.where(mask, 1, np.nan))
    assert value.item() == pytest.approx(items[mask].mean())
    gradient = nk.grad(value, p)[0].numpy()
    assert_allclose(gradient[mask], expected.numpy(), atol=1e-12)
    assert not gradient[~mask].any()


@each_case
def test_a_batch_of_padding_has_no_loss_and_no_gradient(loss, y, p, items):
    p = with_mask(p * np.nan, np.zeros((2, 3)), requires_grad=True)
    value = loss(y, p)
    assert value.item() == 0 and not nk.grad(value, p)[0].numpy().any()


def test_both_masks_count_and_reductions_agree():
    y = with_mask(np.zeros((2, 3)), [[1, 1, 1], [1, 1, 0]])
    p = with_mask([[1.0, 1, 1], [5, 9, 9]], [[1, 1, 1], [1, 0, 1]])
    assert losses.MeanAbsoluteError()(y, p).item() == 2
    assert losses.MeanAbsoluteError(reduction="sum")(y, p).item() == 8
    assert losses.MeanAbsoluteError(reduction=None)(y, p).tolist() == [[1, 1, 1], [5, 0, 0]]
    assert losses.mean_absolute_error(y, p).tolist() == [[1, 1, 1], [5, 0, 0]]


def test_a_column_meets_a_vector_row_by_row():
    column, vector = [[1.0], [2.0], [3.0]], [1.0, 2.0, 3.0]
    for loss in (losses.get("mse"), losses.get(lambda y, p: nk.square(y - p))):
        assert loss(column, vector).item() == loss(vector, column).item() == 0


def test_logits_are_not_taken_for_probabilities():
    value = losses.sparse_categorical_crossentropy([1], [[2.0, 6.0]], from_logits=True)
    assert value.item() == pytest.approx(0.018150, abs=1e-6)
    with pytest.raises(ValueError, match="from_logits=True"):
        losses.sparse_categorical_crossentropy([1], [[2.0, 6.0]])


@pytest.mark.parametrize("mask", [None, [[True, False]]])
@pytest.mark.parametrize(
    ("activation", "name", "y", "slope"),
    [
        ("softmax", "sparse_categorical_crossentropy", [[1, 1]], [1, -1]),
        (nk.softmax, "categorical_crossentropy", [[[0, 1]] * 2], [1, -1]),
        ("sigmoid", "binary_crossentropy", [[[0, 1]] * 2], [0.5, -0.5]),
    ],
)
def test_a_saturated_activation_keeps_its_loss_and_gradient(activation, name, y, slope, mask):
    layer = nk.layers.Dense(2, activation, kernel_initializer="identity")
    value = losses.get(name)(y, layer([[[200.0, -200.0]] * 2], mask=mask))
    assert value.item() == pytest.approx(400 * slope[0])
    assert_allclose(nk.grad(value, layer.bias)[0].numpy(), slope)


def test_a_class_that_is_ruled_out_makes_no_nan():
    z = nk.Tensor([[0.0, 0.0, -np.inf]], requires_grad=True)
    for value in (
        losses.sparse_categorical_crossentropy([0], z, True),
        losses.categorical_crossentropy([[1, 0, 0]], z, True),
    ):
        assert value.item() == pytest.approx(np.log(2))
        assert_allclose(nk.grad(value, z)[0].numpy(), [[-0.5, 0.5, 0]])


@pytest.mark.parametrize(
    ("name", "y", "p", "message"),
    [
        ("mse", [[1.0]], [[1.0, 2.0]], r"\(1, 1\) and \(1, 2\)"),
        ("sparse_categorical_crossentropy", [2], [[0.5, 0.5]], "from 0 to 1, got 2"),
        ("sparse_categorical_crossentropy", [-1], [[0.5, 0.5]], "got -1"),
        ("sparse_categorical_crossentropy", [0.5], [[0.5, 0.5]], "whole numbers"),
        ("sparse_categorical_crossentropy", [[0, 1]], [[0.5, 0.5]], "classes"),
        ("sparse_categorical_crossentropy", [0], [[0.1, 0.3]], "sum to 1"),
        ("sparse_categorical_crossentropy", [0], [[1.0]], "binary_crossentropy"),
        ("categorical_crossentropy", [[1, 1]], [[0.5, 0.5]], "targets that sum to 1"),
        ("binary_crossentropy", [-1], [0.5], "targets from 0 to 1"),
        ("binary_crossentropy", [1], [1.5], "from_logits"),
        ("binary_focal_crossentropy", [1], [1.5], "from_logits"),
        ("kld", [[0.5, 0.5]], [[2.0, -1.0]], "predictions from 0 to 1, got 2"),
        ("poisson", [1], [-0.5], "rates from 0 up"),
        ("hinge", [2], [0.5], "targets of -1 and 1, or of 0 and 1, got 2"),
        ("hinge", [-1, 0, 1], [0.5] * 3, "got 0"),
        ("categorical_hinge", [1], [[0.5, 0.1]], "same shape"),
        ("cosine_similarity", [[1.0]], [[2.0]], "two features"),
        ("margin_ranking", [1], [[1.0, 2.0, 3.0]], "pairs of scores"),
        ("gaussian_kl", [[0.0] * 3], [[0.0] * 3], "then log variances"),
        ("msee", [1], [1], "unknown loss"),
    ],
)
def test_what_cannot_be_right_raises(name, y, p, message):
    with pytest.raises(ValueError, match=message):
        losses.get(name)(y, p)


def test_a_loss_that_mixes_steps_cannot_honour_a_mask():
    with pytest.raises(ValueError, match="a value for each step"):
        losses.get(lambda y, p: nk.mean(p - y))(Y, with_mask(Z, [[1, 1, 0]] * 2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: losses.Huber(0), "Huber: expected delta to be a positive number, got 0"),
        (lambda: losses.huber(Y, Z, -1.0), "huber: expected delta"),
        (lambda: losses.Huber(width=1), "Huber: .*width"),
        (lambda: losses.BinaryCrossentropy("sum"), "from_logits to be True or False"),
        (lambda: losses.CategoricalCrossentropy(label_smoothing=2), "label_smoothing"),
        (lambda: losses.MeanSquaredError("average"), "reduction"),
        (lambda: losses.MeanSquaredError(dtype="int32"), "floating-point"),
        (lambda: losses.CategoricalFocalCrossentropy([1, 2])(Y, P), "each of 4 classes"),
        (lambda: losses.MeanSquaredError()(Y, Z, [1, 2, 3]), "sample weights of shape"),
        (lambda: losses.CosineSimilarity(1)(Y, with_mask(Z, [[1, 1, 0]] * 2)), "got axis 1"),
        (lambda: losses.gaussian_kl(Z, Z[0]), "of one shape"),
        (lambda: losses.gaussian_kl(Z[0], Z[0], Z), "prior"),
    ],
)
def test_bad_arguments_raise(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize("shape", [(12,), (3, 4), (2, 3, 2)])
def test_an_ignored_class_is_padding(shape):
    rng = np.random.default_rng(1)
    labels, z = rng.integers(-1, 3, shape), rng.normal(size=(*shape, 3))
    kept = labels >= 0
    z[~kept] = np.nan
    logits, real = nk.Tensor(z, requires_grad=True), nk.Tensor(z[kept], requires_grad=True)
    expected = losses.SparseCategoricalCrossentropy(True)(labels[kept], real)
    (slope,) = nk.grad(expected, real)
    for loss in (
        losses.SparseCategoricalCrossentropy(True, ignore_class=-1),
        losses.get(lambda y, p: losses.sparse_categorical_crossentropy(y, p, True, -1)),
    ):
        totals = loss.totals(labels, logits, np.where(kept, 1, np.nan))
        assert totals.items == kept.sum() < kept.size
        assert totals.mean().item() == pytest.approx(expected.item())
        gradient = nk.grad(totals.mean(), logits)[0].numpy()
        assert_allclose(gradient[kept], slope.numpy())
        assert not gradient[~kept].any()
        assert loss(np.full(shape, -1), logits).item() == 0


def test_an_ignored_class_and_a_mask_both_count():
    labels, mask = np.array([[0, 9, 1], [9, 2, 3]]), np.array([[0, 1, 1], [1, 1, 0]], bool)
    loss = losses.SparseCategoricalCrossentropy(ignore_class=9)
    expected = -np.log([P[0, 2, 1], P[1, 1, 2]]).mean()
    assert loss(labels, with_mask(P, mask)).item() == pytest.approx(expected)
    with pytest.raises(ValueError, match="got -1"):
        loss(labels - 1, P)


def test_the_weighted_mean_divides_by_the_weights_of_real_items():
    p = with_mask([[1.0, 1, 1], [5, 9, 9]], [[1, 1, 1], [1, 0, 0]])
    loss = losses.MeanAbsoluteError("mean_with_sample_weight")
    assert loss(np.zeros((2, 3)), p, [1, 5]).item() == (3 + 25) / 8
    assert loss(np.zeros((2, 3)), p, [0, 0]).item() == 0


def test_a_single_value_is_not_multiplied_by_a_sum():
    assert losses.CosineSimilarity(reduction="sum")([3.0, 4], [3.0, 4]).item() == pytest.approx(-1)


@pytest.mark.parametrize(
    ("loss", "y", "p", "value"),
    [
        (losses.BinaryCrossentropy(True), [[1, 0]], [[np.inf, -np.inf]], 0),
        (losses.BinaryFocalCrossentropy(gamma=0.5, from_logits=True), [[1]], [[200.0]], 0),
        (losses.BinaryFocalCrossentropy(from_logits=True), [[1]], [[-200.0]], 200),
        (losses.CategoricalFocalCrossentropy(1, 0.5, True), [[1, 0]], [[200.0, -np.inf]], 0),
        (losses.SparseCategoricalFocalCrossentropy(1, 2, True), [1], [[200.0, 0]], 200),
        (losses.CosineSimilarity(), [[1, 1]], [[0.0, 0.0]], 0),
        (losses.LogCosh(), [[0]], [[-500.0]], 500 - np.log(2)),
        (losses.LogCosh(), [[0]], [[1e-3]], 5e-7),
        (losses.Poisson(), [[0]], [[0.0]], 0),
        (losses.KLDivergence(), [[1, 0]], [[1.0, 0.0]], 0),
        (
            losses.get(lambda y, z: losses.kl_divergence(y, nk.softmax(z))),
            [[1, 0]],
            [[0, 200.0]],
            200,
        ),
    ],
)
def test_extremes_give_a_finite_value_and_gradient(loss, y, p, value):
    p = nk.Tensor(p, requires_grad=True)
    found = loss(y, p)
    assert found.item() == pytest.approx(value, rel=1e-3, abs=1e-12)
    assert np.isfinite(nk.grad(found, p)[0].numpy()).all()


def test_gaussian_kl_takes_means_and_log_variances():
    assert_allclose(losses.gaussian_kl(M, np.log(V), M0, np.log(V0)).numpy(), GAUSSIAN)
    standard = (V + M**2 - 1 - np.log(V)) / 2
    mask = np.array([[1, 1, 0], [0, 1, 0]], bool)
    means = np.where(mask[..., None], M, np.nan)
    found = losses.gaussian_kl(with_mask(means, mask), np.log(V))
    assert_allclose(found.numpy(), standard.sum(-1) * mask)
    assert found.mask.tolist() == mask.tolist()
    found = losses.gaussian_kl(with_mask(means[..., 0], mask), np.log(V[..., 0]))
    assert_allclose(found.numpy(), standard[..., 0] * mask)


def test_a_softmax_over_another_axis_is_not_taken_for_the_class_axis():
    with pytest.raises(ValueError, match="sum to 1"):
        losses.sparse_categorical_crossentropy(np.zeros((2, 4)), nk.softmax(Z), axis=1)


def test_predictions_are_cast():
    half = np.float16([[300.0]])
    assert losses.MeanSquaredError()([[0]], half).item() == 90_000
    assert losses.MeanSquaredError(dtype="float64")([[0]], half).dtype == np.float64


def test_a_loss_with_its_own_call_operator_is_not_bypassed():
    class Doubled(losses.MeanAbsoluteError):
        def __call__(self, y_true, y_pred, sample_weight=None):
            return 2 * super().__call__(y_true, y_pred, sample_weight)

    assert losses.get(Doubled).totals(R, Z).mean().item() == pytest.approx(2 * E.mean())


def test_options_are_attributes_and_survive_pickling():
    loss = losses.Huber(100.0, "sum", "mine")
    assert loss(R, Z).item() == pytest.approx((E**2 / 2).mean(-1).sum())
    loss.delta = 0.5
    loss = pickle.loads(pickle.dumps(loss))
    assert loss.name == "mine" and loss(R, Z).item() == pytest.approx(CASES["huber"][3].sum())


def test_values_that_a_loss_over_whole_batches_masks_do_not_count():
    class Squares(losses.Loss):
        supports_masking = True

        def call(self, y_true, y_pred):
            return nk.mean((y_pred - y_true) ** 2, -1)

    prediction = nk.Tensor([[[2.0], [5.0]]], requires_grad=True)
    prediction.mask = nk.Tensor([[True, False]])
    value = Squares()(nk.zeros((1, 2, 1)), prediction)
    assert value.item() == 4 and nk.grad(value, [prediction])[0].tolist() == [[[4], [0]]]
