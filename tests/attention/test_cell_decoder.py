"""What `cell_decoder` decodes must have the likelihood that the training layers give it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit as nk
from nnkit import attention, layers, recurrent
from nnkit.attention import beam_search, cell_decoder, greedy_search, sample
from nnkit.compiler import compilation_count
from tests.helpers import masked

START, END, VOCABULARY = 1, 2, 4
REAL = np.array([[1, 1, 1, 0, 0], [0, 1, 0, 1, 1], [0, 0, 0, 0, 0]], bool)
VALUES = np.random.default_rng(0).normal(size=(3, 5, 6)).astype("float32")


def memories(rows=slice(None)):
    return [masked(np.where(REAL[..., None], VALUES, np.nan)[rows], REAL[rows])]


def randomise(*parts):
    rng = np.random.default_rng(1)
    for part in parts:
        part.set_weights([rng.normal(0, 0.7, w.shape) if w.trainable else w for w in part.weights])


def assert_rescored(decoded, logits_for):
    """`logits_for(inputs, rows)` runs whole sequences for those rows of the batch."""
    tokens, lengths, scores = (x.numpy() for x in decoded)
    rows = np.arange(len(tokens)).repeat(lengths.size // len(tokens))
    tokens = tokens.reshape(len(rows), -1)
    with nk.eager():
        logits = logits_for(np.c_[np.full(len(rows), START), tokens[:, :-1]], rows)
    terms = np.take_along_axis(nk.log_softmax(logits).numpy(), tokens[..., None], 2)[..., 0]
    expected = terms.sum(1, where=np.arange(tokens.shape[1]) < lengths.reshape(-1, 1))
    assert_allclose(scores.ravel(), expected, atol=1e-4, equal_nan=False)


def decoder_parts(cell, constants=None, **options):
    parts = [
        layers.Embedding(VOCABULARY, 3),
        recurrent.RNN(cell, return_sequences=True, **options),
        layers.Dense(VOCABULARY),
    ]

    def model(inputs, **given):
        outputs = parts[1](parts[0](inputs), **given)
        return parts[2](outputs[0] if isinstance(outputs, tuple) else outputs)

    with nk.eager():
        model(np.ones((3, 1), int), constants=constants)
    randomise(*parts)
    return parts, model


def listening(name="attention_list", **options):
    return attention.TransformCell(recurrent.LSTMCell(4), attention.get(name, **options))


class PlainCell(layers.Layer):
    """As Keras writes cells."""

    state_size = 3

    def call(self, x, states):
        return nk.tanh(x + states[0]), [x - states[0]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: recurrent.LSTMCell(4, dropout=0.5, recurrent_dropout=0.5),
        lambda: recurrent.StackedRNNCells([recurrent.LSTMCell(4), recurrent.GRUCell(5)]),
        PlainCell,
    ],
    ids=["LSTM", "stacked", "plain"],
)
def test_every_search_from_given_states(make):
    parts, model = decoder_parts(make())
    with nk.eager():
        prompted = recurrent.RNN(parts[1].cell, return_state=True)

        def states(rows):
            return list(prompted(VALUES[rows, :, :3])[1:])

        first = states(slice(None))
    step, state, constants = cell_decoder(*parts, initial_state=first)
    for search in (greedy_search, sample, beam_search):
        decoded = search(step, state, START, END, 5, constants=constants)
        assert_rescored(decoded, lambda x, rows: model(x, initial_state=states(rows)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: listening(momentum="conv1d", store=True),
        lambda: listening("attention_time_gauss", beam=4),
        lambda: attention.ConditionalGRUCell(4),
        lambda: recurrent.StackedRNNCells([listening(distance="cos"), recurrent.GRUCell(4)]),
    ],
    ids=["location", "gaussian", "conditional", "stacked"],
)
def test_attention_cells_with_masked_memories(make):
    parts, model = decoder_parts(make(), memories())
    step, state, constants = cell_decoder(*parts, constants=memories())
    decoded = beam_search(step, state, START, END, 4, 3, constants)
    assert_rescored(decoded, lambda x, rows: model(x, constants=memories(rows)))

    with nk.eager():
        step, state, constants = cell_decoder(*parts, constants=[VALUES[1:2, REAL[1]]])
        alone = beam_search(step, state, START, END, 4, 3, constants)
    assert_array_equal(decoded.tokens.numpy()[1, :, : alone.tokens.shape[2]], alone.tokens[0])
    assert_allclose(decoded.scores[1], alone.scores[0], atol=1e-5)


def test_a_wide_beam_finds_the_likeliest_sequences_of_a_sequential():
    model = nk.Sequential(
        [
            layers.Embedding(VOCABULARY, 3, mask_zero=True),
            recurrent.GRU(4, return_sequences=True, learn_initial_state=True),
            nk.Sequential([layers.Dropout(0.5), layers.BatchNormalization()]),
            recurrent.LSTM(4, return_sequences=True, activity_regularizer="l2"),
            layers.TimeDistributed(layers.Dense(VOCABULARY, "softmax")),
        ]
    )
    every = 1 + np.array(list(np.ndindex(3, 3, 3)))  # 0 is padding

    def logits_for(inputs, rows=None):
        return np.log(model(inputs).numpy())

    with nk.eager():
        model(every)
        randomise(model)
        terms = nk.log_softmax(logits_for(np.c_[np.full(27, START), every[:, :-1]])).numpy()
    step, state, constants = cell_decoder(model)
    decoded = beam_search(step, state, START, None, 3, 27, constants)
    expected = np.take_along_axis(terms, every[..., None], 2).sum((1, 2))
    assert_allclose(decoded.scores[0], np.sort(expected)[::-1], atol=1e-4)
    assert_rescored(decoded, logits_for)


def test_a_cell_that_reads_labels_is_fed_the_chosen_tokens():
    readout = layers.Dense(VOCABULARY)
    rnn = recurrent.RNN(listening("lm", classes=VOCABULARY), return_sequences=True)
    with nk.eager():
        readout(rnn(np.ones((1, 1), int)))
    randomise(rnn, readout)
    step, state, constants = cell_decoder(rnn, readout, batch_size=2)
    decoded = beam_search(step, state, START, END, 4, 3, constants)
    with nk.eager():
        assert_array_equal(rnn(np.array([[1, 2]])), rnn(np.array([[1, 3]])))
    rnn.cell.transform.force_lm = True
    assert_rescored(decoded, lambda x, _: readout(rnn(x)))


def test_a_function_after_the_cell_can_attend_to_constants():
    (embedding, rnn, readout), _ = decoder_parts(recurrent.GRUCell(6))
    attend = attention.Attention()

    def informed(h, constants):
        return readout(h + attend([h, *constants]))

    informed(nk.ones((3, 1, 6)), memories())
    step, state, constants = cell_decoder(embedding, rnn, informed, constants=[None, memories()])
    decoded = beam_search(step, state, START, END, 4, 3, constants)
    assert_rescored(decoded, lambda x, rows: informed(rnn(embedding(x)), memories(rows)))


def test_zoneout_bins_and_a_beam_are_decoded_as_they_were_trained():
    transform = attention.get("attention_bin", beam=1, direction=-1)
    cell = attention.TransformCell(recurrent.ZoneoutCell(recurrent.LSTMCell(4), 0.3), transform)
    coarse, first = np.arange(2) < np.array([[2], [1], [0]]), [VALUES[:, n, :4] for n in (0, 1)]

    def given(rows):
        pooled = masked(VALUES[rows, :2], coarse[rows])
        return {
            "constants": [*memories(rows), pooled, np.array([4, 2, 3])[rows]],
            "initial_state": [state[rows] for state in first],
        }

    parts, model = decoder_parts(cell, given(slice(None))["constants"])
    step, state, constants = cell_decoder(*parts, **given(slice(None)))
    decoded = beam_search(step, state, START, END, 4, 3, constants)
    assert_rescored(decoded, lambda x, rows: model(x, **given(rows)))


def test_a_function_gets_all_outputs_of_a_bare_cell():
    (embedding, rnn, readout), _ = decoder_parts(listening(store=True), memories())

    def biased(outputs, constants=2):
        return readout(outputs[0]) + constants * outputs[1][..., :VOCABULARY]

    step, state, constants = cell_decoder(embedding, rnn.cell, biased, constants=memories())
    decoded = greedy_search(step, state, START, END, 4, constants)
    assert_rescored(decoded, lambda x, _: biased(rnn(embedding(x), constants=memories())))


def test_the_step_is_a_function_of_its_arguments_and_can_be_wrapped():
    parts, model = decoder_parts(recurrent.GRUCell(4))
    step, state, constants = cell_decoder(*parts, batch_size=2)
    first, later = step([1, 3], state, constants)
    second, _ = step([0, 2], later, constants)
    assert_array_equal(step([1, 3], state, constants)[0], first)
    with nk.eager():
        assert_allclose(nk.stack([first, second], 1), model([[1, 0], [3, 2]]), atol=1e-5)

    def wrapped(*arguments):
        return step(*arguments)

    results = [beam_search(f, state, START, END, 5, 3, constants) for f in (step, wrapped)]
    for direct, indirect in zip(*results, strict=True):
        assert_allclose(direct, indirect, atol=1e-5)


def test_a_search_uses_the_present_weights():
    parts, model = decoder_parts(listening(), memories())
    step, state, constants = cell_decoder(*parts, constants=memories())
    greedy_search(step, state, START, END, 4, constants)
    for part in parts:
        part.set_weights([-w for w in part.get_weights()])
    decoded = greedy_search(step, state, START, END, 4, constants)
    assert_rescored(decoded, lambda x, _: model(x, constants=memories()))


def test_new_sizes_compile_nothing():
    parts, _ = decoder_parts(listening(), memories())

    def decode(batch, frames, width):
        memory = masked(np.ones((batch, frames, 6)), np.ones((batch, frames)))
        step, state, constants = cell_decoder(*parts, constants=[memory])
        beam_search(step, state, START, END, 1 + frames, width, constants)

    decode(3, 5, 3)
    before = compilation_count()
    for sizes in [(2, 4, 2), (5, 9, 1), (1, 3, 7)]:
        decode(*sizes)
    assert compilation_count() == before


class Doubled(recurrent.GRU):
    def call(self, x):
        return 2 * super().call(x)


def test_what_cannot_be_decoded_is_refused():
    (embedding, rnn, readout), _ = decoder_parts(recurrent.GRUCell(3))
    across = [
        layers.Conv1D(3, 2, padding="causal"),
        recurrent.Bidirectional(recurrent.GRU(3, return_sequences=True), merge_mode="sum"),
    ]
    backwards, x = recurrent.GRU(3, go_backwards=True), VALUES[..., :3]
    doubled = Doubled(3)
    with nk.eager():
        for layer in [*across, backwards, doubled]:
            layer(x)
    across += [
        lambda x: x + nk.arange(x.shape[1])[:, None],
        lambda x: attention.Attention()([x, x], use_causal_mask=True),
    ]
    for stages, options, message in [
        *[((embedding, rnn, stage, readout), {}, "each step by itself") for stage in across],
        ((embedding, backwards, readout), {}, "go_backwards"),
        ((embedding, doubled, readout), {}, "Give its cell"),
        ((embedding, readout), {}, "RNN layer or a cell among"),
        ((embedding, rnn, layers.Dense(3)), {}, "not built"),
        ((embedding, rnn, readout, [x[:, 0]]), {}, "by name"),
        ((embedding, rnn, readout), {"initial_state": x}, "initial_state like"),
        ((embedding, rnn, rnn, readout), {"initial_state": [x[:, 0]]}, "each of the 2 stages"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            cell_decoder(*stages, **options)

    step, state, constants = cell_decoder(embedding, rnn, readout, batch_size=2)
    with nk.eager():
        with pytest.raises(TypeError, match="constants that cell_decoder returned"):
            greedy_search(step, state, START, END, 3)
        with pytest.raises(ValueError, match="2 integer tokens"):
            step([1], state, constants)
        with pytest.raises(ValueError, match="a state like"):
            step([1, 1], [x[:1, 0]], constants)
        with pytest.raises(IndexError, match="9"):
            greedy_search(step, state, 9, END, 3, constants)


@pytest.mark.slow
def test_a_trained_model_reverses_sequences(tmp_path):
    nk.seed(0)
    rng = np.random.default_rng(0)
    words = [rng.integers(3, 9, size) for size in rng.integers(2, 6, 1100)]
    targets = [np.r_[word[::-1], END] for word in words]
    source, previous = nk.Input((None,), dtype="int64"), nk.Input((None,), dtype="int64")
    embedding = layers.Embedding(9, 16, mask_zero=True, name="embedding")
    encoder = recurrent.Bidirectional(recurrent.GRU(24, return_sequences=True), name="encoder")
    decoder = recurrent.RNN(attention.ConditionalGRUCell(32), return_sequences=True, name="decoder")
    outputs = decoder(embedding(previous), constants=[encoder(embedding(source))])
    model = nk.Model([source, previous], layers.Dense(9, "softmax", name="readout")(outputs))
    rate = nk.optim.schedules.CosineDecay(0.01, 12 * 32)  # at a constant one, the loss has spikes
    model.compile(nk.optim.Adam(rate), "sparse_categorical_crossentropy")
    inputs = [words[100:], [np.r_[START, target[:-1]] for target in targets[100:]]]
    model.fit(inputs, targets[100:], epochs=12, verbose=0)
    model.save(tmp_path / "model.h5")

    loaded = nk.load_model(tmp_path / "model.h5")
    embedding, encoder, *rest = map(
        loaded.get_layer, ["embedding", "encoder", "decoder", "readout"]
    )
    memory = encoder(embedding(nk.data.pad(words[:100])))
    step, state, constants = cell_decoder(embedding, *rest, constants=[memory])
    tokens, lengths, _ = (
        x.numpy()[:, 0] for x in beam_search(step, state, START, END, 9, 4, constants)
    )
    right = [np.array_equal(tokens[n, : lengths[n]], targets[n]) for n in range(100)]
    assert np.mean(right) >= 0.95


@pytest.mark.parametrize("search", [greedy_search, sample, beam_search])
def test_a_search_neither_starts_from_padding_nor_chooses_it(search):
    parts, model = decoder_parts(recurrent.SimpleRNNCell(3))
    parts[0].mask_zero = True
    parts[2].bias.assign([9, 0, 0, 0])
    with nk.eager():
        step, state, constants = cell_decoder(*parts)
        decoded = search(step, state, START, None, 4, constants=constants)
        assert decoded.tokens.numpy().all()
        assert_rescored(decoded, lambda inputs, rows: model(inputs))
        assert search(step, state, START, 0, 4, constants=constants).lengths.numpy().flat[0] == 1
        with pytest.raises(ValueError, match="start other than 0"):
            search(step, state, 0, END, 4, constants=constants)
