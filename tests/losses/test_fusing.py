"""A built-in loss is one compiled call, and refuses and gives what it does op by op."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nnkit as nk
from nnkit import losses
from nnkit.compiler import api
from tests.helpers import masked

Z = np.random.default_rng(0).normal(size=(2, 3, 4))
LABELS = np.array([[0, 1, 2], [3, 0, 1]])
REAL = np.array([[1, 1, 0], [1, 0, 1]], bool)


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("loss", "y", "bad", "message"),
    [
        (losses.CategoricalCrossentropy(True, 0.2), np.eye(4)[LABELS], 0.5, "sum to 1.* got 2"),
        (losses.SparseCategoricalCrossentropy(True), LABELS[..., None], 4, "from 0 to 3, got 4"),
        (losses.PartialLabelNLL(from_logits=True), LABELS * 1.0, -0.5, "whole numbers, got -0.5"),
        (losses.SquaredHinge(), -np.ones_like(Z), 0, "-1 and 1, or of 0 and 1, got 0"),
    ],
)
def test_a_bad_target_raises_at_a_real_step_only(loss, y, bad, message):
    p = masked(Z, REAL)
    assert loss(changed(y, (1, 1), bad), p).item() == loss(y, p).item()
    with pytest.raises(ValueError, match=message):
        loss(changed(y, (1, 2), bad), p)


def test_the_two_conventions_of_a_hinge_may_not_meet_in_different_rows():
    with pytest.raises(ValueError, match="got 0"):
        losses.hinge([[-1.0, 1], [0, 1]], np.zeros((2, 2)))


def test_a_balance_above_1_raises():
    with pytest.raises(ValueError, match="alpha from 0 to 1, got 2"):
        losses.binary_focal_crossentropy(Z > 0, Z, True, [0.5, 2, 1, 0], from_logits=True)


def test_a_loss_with_masks_weights_and_array_options_is_one_call_and_traced_once(monkeypatch):
    loss = losses.SparseCategoricalFocalCrossentropy(np.ones(4), np.float32(2), True, 3)
    given = masked(LABELS, REAL), masked(Z, REAL), [1, 2]
    assert nk.explain(loss, *given).count(": compiled") == 1
    before = loss(*given).item()
    monkeypatch.setattr(api, "planned", None)
    loss.alpha *= 2
    assert loss(*given).item() == pytest.approx(2 * before)


def test_half_precision_targets_are_no_reason_to_fall_back():
    assert losses.MeanAbsoluteError()(np.float16([[1, 2]]), [[0.0, 0]]).item() == 1.5


def test_a_subclass_has_its_own_call_run():
    class Doubled(losses.MeanAbsoluteError):
        def call(self, y_true, y_pred):
            return 2 * super().call(y_true, y_pred)

    assert Doubled()(0 * Z, masked(Z, REAL)).item() == pytest.approx(2 * abs(Z[REAL]).mean())


@pytest.mark.parametrize("weights_learn", [False, True])
@nk.eager()
def test_second_derivatives_pass_through_the_mask_the_weights_and_the_mean(weights_learn):
    def squared_loss(y, z, w=Z[..., 0]):
        y = nk.where(REAL[..., None], nk.sigmoid(y), np.nan)
        y.mask = nk.Tensor(REAL)
        return nk.square(losses.BinaryCrossentropy(True)(y, z, w))

    z = changed(Z, (0, 0), 0)[..., :1]  # where the formula changes sides
    assert nk.gradcheck(squared_loss, [-z, z, Z[..., 0]][: 2 + weights_learn], order=2)


@nk.eager()
def test_squared_logarithms_keep_their_digits_and_their_curvature():
    y, p = np.float32([1e30, 1e-5, 1e-5, 3]), np.float32([1e-5, 1e30, 2e-5, 3])
    expected = np.square(np.log1p(p, dtype=float) - np.log1p(y, dtype=float))
    assert_allclose(losses.mean_squared_logarithmic_error(y, p), expected, rtol=1e-5)
    assert nk.gradcheck(losses.mean_squared_logarithmic_error, [np.ones(1)] * 2, order=2)


def test_totals_unpack_and_their_sum_has_a_gradient():
    p = nk.Tensor([[1.0], [3.0]], requires_grad=True)
    total, items = losses.MeanAbsoluteError().totals([[0], [0]], p, [1, 2])
    assert (total.item(), items, nk.grad(total, p)[0].tolist()) == (7, 2, [[1], [2]])


def test_totals_stay_as_they_are_when_the_weights_are_refilled():
    p, weights = nk.Tensor([1.0, 3.0], requires_grad=True), nk.Tensor([1.0, 2.0])
    buffer = np.float32([1, 2])
    found = [losses.MeanAbsoluteError().totals([0, 0], p, w) for w in (weights, buffer)]
    weights.assign([5, 5])
    buffer[:] = 5
    assert [(totals[0].item(), totals.mean().item()) for totals in found] == [(7, 3.5)] * 2
    assert nk.grad(found[0].total, p)[0].tolist() == [1, 2]


def test_a_jitted_function_sees_new_values_in_a_loss_of_outside_tensors():
    y, p, loss = nk.zeros((2, 3)), nk.zeros((2, 3)), losses.MeanAbsoluteError()
    scaled = nk.jit(lambda x: x * loss(y, p))
    for step in range(80):  # long enough for its trace to be reused
        p.assign(np.full((2, 3), step))
        assert scaled(nk.ones(1)).item() == step
