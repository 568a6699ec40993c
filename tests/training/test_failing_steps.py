"""Targets that do not pair with the predictions, and errors that say where they arose."""

import numpy as np
import pytest

import nnkit as nk
from nnkit import layers, losses, optim

LOSS = "sparse_categorical_crossentropy"


def steps(lengths):
    return [np.ones((n, 2), "float32") for n in lengths]


def labels(lengths):
    return [np.ones(n, int) for n in lengths]


def classifier(*first, optimizer="sgd", loss=LOSS):
    nk.seed(0)
    model = nk.Sequential([*first, layers.Dense(3, "softmax")])
    model.compile(optimizer, loss)
    return model


@pytest.mark.parametrize("lengths", [[5, 3, 6, 4], [6, 6, 6, 6], [5, 3, 7, 4]])
def test_targets_of_other_lengths_than_the_predictions_raise(lengths):
    x, y, model = steps(lengths), labels([4, 6, 3, 5]), classifier()
    for call in (
        lambda: model.fit(x, y, shuffle=False, verbose=0),
        lambda: model.fit(iter([(x, y)]), verbose=0),
        lambda: model.test_on_batch(x, y),
    ):
        with pytest.raises(ValueError, match=f"got 4 for {lengths[0]} in row 0 of the batch"):
            call()
    assert model.optimizer.iterations == 0


def test_targets_that_the_user_padded_may_end_early():
    x, y = steps([5, 3]), nk.data.pad(labels([2, 3]), 5)
    assert classifier().evaluate(x, y, verbose=0) == pytest.approx(
        classifier().evaluate(steps([2, 3]), labels([2, 3]), verbose=0)
    )


def test_steps_that_the_model_masks_still_need_targets():
    model = classifier(layers.Embedding(3, 2, mask_zero=True))
    x = [[1, 0, 2, 0], [2, 0], [0]]
    assert model.test_on_batch(x, labels([4, 2, 1])) == pytest.approx(
        model.test_on_batch([[1, 2, 2]], [[1, 1, 1]])
    )
    with pytest.raises(ValueError, match="got 3 for 2 in row 1"):
        model.test_on_batch(x, labels([4, 3, 1]))


def test_targets_pair_with_the_prediction_and_not_with_an_input():
    source, target = nk.Input((None, 2)), nk.Input((None, 2))
    summary = layers.GlobalAveragePooling1D(keepdims=True)(source)
    model = nk.Model([source, target], layers.Dense(3, "softmax")(target + summary))
    model.compile("sgd", LOSS)
    x = [steps([2, 4]), steps([4, 3])]
    model.fit(x, labels([4, 3]), verbose=0)
    with pytest.raises(ValueError, match="got 2 for 4 in row 0"):
        model.test_on_batch(x, labels([2, 4]))

    shortening = classifier(layers.Conv1D(2, 2))
    shortening.fit(steps([5, 3]), labels([4, 2]), verbose=0)
    with pytest.raises(ValueError, match="got 3 for 2 in row 1"):
        shortening.test_on_batch(steps([5, 3]), labels([4, 3]))


def test_windows_need_a_target_for_each_step():
    windows = nk.data.Windows(steps([5, 3, 4]), labels([5, 3, 5]), unroll=2)
    with pytest.raises(ValueError, match="got 5 for 4 in row 2"):
        classifier().fit(windows, verbose=0)


def test_a_loss_that_reads_masks_takes_any_targets():
    class Steps(losses.Loss):
        supports_masking = True

        def call(self, y_true, y_pred):
            return nk.cast(nk.sum(y_true.mask, 1), "float32")

    for y in (labels([1, 3]), nk.data.pad(labels([3, 1]), padding="pre")):
        assert classifier(loss=Steps()).test_on_batch(steps([3, 1]), y) == 2


def test_class_weights_read_the_tags_of_a_crf_as_labels():
    model = nk.Sequential([layers.Dense(2), layers.CRF(2)])
    for loss in ("crf", "ctc"):
        model.compile("sgd", loss)
        assert model._expected_data().targets == "labels"
    model.compile("sgd", "crf")
    with pytest.raises(ValueError, match="one value a row"):
        model.fit(np.ones((2, 2, 2)), np.eye(2, dtype=int), class_weight={1: 2.0}, verbose=0)


@pytest.mark.parametrize(
    ("optimizer", "place"), [("sgd", "epoch 1"), ("svrg", "SVRG's snapshot for epoch 1")]
)
def test_an_error_in_a_shuffled_step_leads_to_the_row(optimizer, place):
    lengths = [2, 5, 3, 4, 5, 2, 3, 4]
    y = labels([*lengths[:5], 1, *lengths[6:]])
    with pytest.raises(ValueError, match=rf"batch \d of {place}\. .* is row 5 there") as caught:
        classifier(optimizer=optimizer).fit(steps(lengths), y, 3, verbose=0)
    assert "is row 5 there" in str(caught.value)


def test_errors_name_the_batch_in_every_kind_of_pass():
    x, y = np.ones((6, 2), "float32"), np.array([0, 0, 0, 0, 0, 7])
    batches = [(x[at : at + 2], y[at : at + 2]) for at in (0, 2, 4)]
    with pytest.raises(ValueError, match=r"batch 3 of evaluate\. That batch holds rows \[4, 5\]"):
        classifier().evaluate(x, y, 2, verbose=0)
    with pytest.raises(ValueError, match=r"2 of the validation of epoch 2\. .* rows \[2\]"):
        classifier().fit(x, 0 * y, 2, 2, 0, validation_data=(x[3:], y[3:]), validation_freq=2)
    with pytest.raises(ValueError, match="That batch is item 2 of the data"):
        classifier().fit(batches, verbose=0)
    with pytest.raises(ValueError, match=r"batch 1 of epoch 3\.$"):
        classifier().fit(iter(batches), epochs=3, steps_per_epoch=1, verbose=0)
    with pytest.raises((IndexError, ValueError), match=r"batch 3 of predict\. .* rows \[4, 5\]"):
        classifier(layers.Embedding(3, 2)).predict(y, 2, verbose=0)
    x[3] = np.nan
    with pytest.raises(FloatingPointError, match=r"That batch holds rows \[3\]"):
        classifier().fit(x, 0 * y, 1, verbose=0)


def test_other_errors_keep_their_arguments_and_get_a_note():
    model = classifier(layers.Lambda(lambda x: {}["key"] if len(x) == 1 else x))
    with pytest.raises(KeyError, match="batch 2 of epoch 1") as caught:
        model.fit(np.ones((6, 2)), np.zeros(6), 5, verbose=0)
    assert caught.value.args == ("key",)


def test_keras_ways_to_set_the_rate_say_what_to_write():
    model = classifier(optimizer=optim.SGD())
    assigning = nk.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: model.optimizer.learning_rate.assign(0.1)
    )
    with pytest.raises(AttributeError, match=r"write optimizer\.learning_rate = value"):
        model.fit(np.ones((2, 2)), np.zeros(2), callbacks=[assigning], verbose=0)
    with pytest.raises(AttributeError, match="called learning_rate"):
        model.optimizer.lr = 0.1
