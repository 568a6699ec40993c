"""Jobs that must come out the same on several ranks as in one process.

Each makes a model and the arguments for `compile` and `fit`. With 25 rows in batches of 8, the
shares are uneven, and in the last batch only rank 0 has a row.
"""

import numpy as np

import nnkit as nk
from nnkit import layers, losses, metrics, optim, recurrent

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(25, 4)).astype("float32"), RNG.integers(0, 3, 25)
TARGETS = (X @ RNG.normal(size=(4, 2)) + 5).astype("float32")
LENGTHS = [0, 0, 0, 0, 9, 1, 7, 2, *RNG.integers(1, 9, 17)]  # rank 0 starts without items
WORDS = [RNG.integers(1, 6, n) for n in LENGTHS]
TAGS = [words % 3 for words in WORDS]
CLASSES = "sparse_categorical_crossentropy"
JOBS = {}


def job(function):
    JOBS[function.__name__] = function
    return function


def classifier(*middle):
    return nk.Sequential([layers.Dense(5, "tanh"), *middle, layers.Dense(3, "softmax")])


def tagger(*middle, table=6, **options):
    rnn = recurrent.GRU(4, return_sequences=True, **options)
    return nk.Sequential([layers.Embedding(table, 3), rnn, *middle, layers.Dense(3, "softmax")])


def plain(optimizer=None, **more):
    return {"optimizer": optimizer or optim.SGD(0.2, momentum=0.5), "loss": CLASSES, **more}


def rows(x=X, y=Y, **more):
    return {"x": x, "y": y, "batch_size": 8, "validation_data": (x[:17], y[:17]), **more}


@job
def dense():
    return classifier(), plain(optim.Adam(0.01), metrics=["accuracy"]), rows()


@job
def clipped_and_weighted():
    optimizer = optim.SGD(0.3, global_clipnorm=0.1, log_gradient_norm=True)
    return classifier(), plain(optimizer), rows(class_weight={0: 3.0}, steps_per_epoch=3)


@job
def one_row_in_every_batch():
    return classifier(), plain(metrics=["accuracy"]), rows(X[:3], Y[:3], batch_size=1)


@job
def masks():
    return tagger(), plain(metrics=["accuracy"]), rows(WORDS, TAGS, shuffle=False)


@job
def a_batch_of_padding_with_a_penalty():
    model = tagger(kernel_regularizer=nk.regularizers.L2(0.1))
    return model, plain(), rows(WORDS, TAGS, batch_size=4, shuffle=False)


@job
def a_loss_function_under_masks():
    def loss(y_true, y_pred):
        return losses.SparseCategoricalCrossentropy(reduction=None)(y_true, y_pred)

    return tagger(layers.BatchNormalization()), plain(loss=loss), rows(WORDS, TAGS, shuffle=False)


@job
def batch_norm():
    return classifier(layers.BatchNormalization(momentum=0.5)), plain(), rows()


@job
def batch_norm_under_masks():
    model = tagger(layers.BatchNormalization(momentum=0.5), layers.RunningStandardization())
    return model, plain(), rows(WORDS, TAGS, shuffle=False)


@job
def terms_with_their_own_counts():
    ids = nk.Input((None,), dtype="int64")
    states, last = recurrent.GRU(4, return_sequences=True, return_state=True)(
        layers.Embedding(6, 3)(ids)
    )
    whole = layers.Dense(3, "softmax", activity_regularizer=nk.regularizers.L2(0.3), name="whole")
    model = nk.Model(ids, [layers.Dense(3, "softmax", name="each")(states), whole(last)])
    return model, plain(loss_weights=[1, 0.5]), {"x": WORDS, "y": [TAGS, Y], "batch_size": 8}


@job
def accumulated_terms():
    model, settings, data = terms_with_their_own_counts()
    return model, settings | {"optimizer": optim.SGD(0.3, gradient_accumulation_steps=3)}, data


@job
def svrg():
    return tagger(), plain(optim.SVRG(0.3)), rows(WORDS, TAGS)


@job
def svrg_with_batch_norm():
    return classifier(layers.BatchNormalization()), plain(optim.SVRG(0.02)), rows(batch_size=11)


@job
def averaged_with_batch_norm():
    optimizer = optim.SGD(0.1, use_ema=True, ema_momentum=0.5)
    return classifier(layers.BatchNormalization()), plain(optimizer), rows()


@job
def constant_sgd():
    settings = {"optimizer": optim.ConstantSGD(learning_rate=0.05, diagonal=True), "loss": "mse"}
    return nk.Sequential([layers.Dense(2)]), settings, rows(X, TARGETS, batch_size=2)


@job
def a_large_table():
    return tagger(table=5000), plain(optim.Adam(0.01, lazy=True)), rows(WORDS, TAGS)


@job
def windows_with_carried_state():
    ids = np.random.default_rng(1).integers(0, 6, (5, 12))
    windows = nk.data.Windows(ids, ids % 3, unroll=5, backroll=2, batch_size=4, resets=ids == 0)
    return tagger(stateful=True), plain(), {"x": windows, "validation_data": windows}


@job
def stateful():
    ids = np.random.default_rng(1).integers(0, 6, (15, 4))
    return (
        tagger(stateful=True),
        plain(),
        {"x": ids, "y": ids % 3, "batch_size": 5, "shuffle": False},
    )


@job
def a_declared_batch_size():
    model = nk.Sequential([nk.Input((4,), batch_size=8), layers.Dense(3, "softmax")])
    return model, plain(), {"x": X[:24], "y": Y[:24], "batch_size": 8}


@job
def a_generator():
    batches = ((X[n % 5 :: 5], Y[n % 5 :: 5]) for n in range(99))
    return classifier(), plain(), {"x": batches, "steps_per_epoch": 3}


@job
def metrics_that_are_no_means():
    chosen = [metrics.AUC(), metrics.Precision(), metrics.R2Score(), metrics.ConfusionCounts(2)]
    model = nk.Sequential([layers.Dense(1, "sigmoid")])
    return model, plain(loss="binary_crossentropy", metrics=chosen), rows(X, Y[:, None] % 2)


class Rivals(nk.Model):
    """Two optimizers, losses of its own, weights made in the first step, and metrics renamed."""

    def __init__(self):
        super().__init__()
        self.maker, self.judge = tagger(layers.BatchNormalization()), layers.Dense(1)
        self.second = optim.SGD(0.01)
        self.sizes, self.peaks = metrics.Mean(), metrics.Sum()

    def train_step(self, data):
        words, tags = data
        made = self.maker(words, training=True)
        loss = losses.SparseCategoricalCrossentropy()(tags, made)
        weights = self.maker.trainable_weights
        self.optimizer.apply(nk.grad(loss, weights), weights)
        verdicts = self.judge(made.detach())
        error = losses.MeanSquaredError()(nk.cast(tags, "float32"), verdicts)
        self.second.apply(nk.grad(error, self.judge.weights), self.judge.weights)
        self.sizes.update_state(verdicts)
        self.peaks.update_state(made)
        mean_length = nk.mean(nk.sum(nk.cast(words.mask, "float32"), 1))
        logs = {"size": self.sizes.result(), "peak": self.peaks.result()}
        return logs | {"length": mean_length, "error": error}


@job
def a_step_of_the_users():
    return Rivals(), plain(loss=None), {"x": WORDS, "y": TAGS, "batch_size": 8}


@job
def logs_after_each_batch():
    seen = []
    callback = nk.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: seen.append(logs["accuracy"] + logs["loss"]),
        on_test_batch_end=lambda batch, logs: seen.append(logs["loss"]),
        on_epoch_end=lambda epoch, logs: logs.update(seen=np.array(seen[-7:])),
    )
    return classifier(), plain(metrics=["accuracy"]), rows(callbacks=[callback])


class Rooted(nk.Sequential):
    def compute_loss(self, *arguments, **options):
        return nk.sqrt(super().compute_loss(*arguments, **options))


@job
def a_function_of_the_loss():
    return Rooted(tagger().layers), plain(), rows(WORDS, TAGS, shuffle=False)


class OwnMean(nk.Sequential):
    """Its steps take the mean over real steps by themselves."""

    def train_step(self, data):
        words, tags = data
        count = int(words.mask.numpy().sum())

        def outputs():
            return self(words, training=True)

        def loss():
            values = losses.SparseCategoricalCrossentropy(reduction=None)(tags, outputs())
            return nk.sum(values[values.mask]) / max(count, 1)

        first, weights = loss(), self.trainable_weights
        self.optimizer.apply(nk.grad(first, weights), weights, count=count)
        self.optimizer.step(loss, weights, count=count)
        return {}

    def test_step(self, data):
        return {"surprise": self.loss(data[1], self(data[0]))}


@job
def counts_of_the_users():
    return OwnMean(tagger().layers), plain(), rows(WORDS, TAGS, shuffle=False)


@job
def statistics_of_real_steps_alone():
    inner = nk.Sequential([layers.RunningStandardization(), layers.BatchNormalization()])
    return tagger(layers.TimeDistributed(inner)), plain(), rows(WORDS, TAGS, shuffle=False)


@job
def penalties_on_activity():
    def of_the_mean(h):
        return nk.sum(nk.square(nk.mean(nk.reshape(h, (-1, h.shape[-1])), 0) - 0.3)) * 5

    each = layers.TimeDistributed(layers.Dense(4, activity_regularizer=nk.regularizers.L2(0.3)))
    cell = recurrent.SimpleRNNCell(3, activity_regularizer=of_the_mean)
    rnn = recurrent.RNN(cell, return_sequences=True)
    model = tagger(each, layers.Dense(4, "tanh", activity_regularizer=of_the_mean), rnn)
    gentle = optim.SGD(0.05, momentum=0.5)  # these penalties are stiff, and would magnify rounding
    return model, plain(gentle), rows(WORDS, TAGS, shuffle=False)


class Costly(recurrent.SimpleRNNCell):
    def call(self, x, states):
        output, states = super().call(x, states)
        self.add_loss(nk.sum(output * output, -1))
        return output, states


@job
def a_cost_at_each_step_and_a_crf():
    rnn = recurrent.RNN(Costly(3), return_sequences=True)
    model = nk.Sequential([layers.Embedding(6, 3), rnn, layers.CRF(3)])
    return model, plain(loss="crf"), rows(WORDS, TAGS, shuffle=False)


@job
def a_weighted_mean_in_float64():
    model = nk.Sequential([layers.Dense(4, dtype="float64"), layers.Dense(3, "softmax")])
    loss = losses.SparseCategoricalCrossentropy(reduction="mean_with_sample_weight")
    weights = np.maximum(np.arange(25) % 9 - 3, 0)
    settings = plain(loss=loss, weighted_metrics=["accuracy"])
    return model, settings, rows(sample_weight=weights, shuffle=False)


class Experts(layers.Layer):
    """Few rows reach the second, and none the third."""

    def build(self, shape):
        self.usual, self.rare, self.idle = (self.add_weight((shape[-1],), "ones") for _ in "abc")

    def call(self, x):
        chosen = x[:, :1] > 1
        return nk.where(chosen, x * self.rare, x * self.usual) if chosen.any() else x * self.usual


@job
def weights_that_few_rows_use():
    model = nk.Sequential([Experts(), layers.Dense(4, trainable=False), classifier()])
    return model, plain(optim.Adam(0.01, weight_decay=0.1)), rows()


class Noisy(nk.data.PyDataset):
    """Each read moves its generator on."""

    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return 4

    def __getitem__(self, n):
        return X[n::4] + self.rng.normal(size=4).astype("float32"), Y[n::4]


@job
def a_data_set_that_augments():
    return classifier(), plain(), {"x": Noisy(), "validation_data": Noisy()}


class Scaled(layers.Layer):
    def __init__(self):
        super().__init__()
        self.factor, self.settings = nk.Tensor(1.0), {"shift": 0.0}

    def call(self, x):
        return x * self.factor + self.settings["shift"]


@job
def a_callback_that_steers_a_layer():
    layer = Scaled()
    factor, settings = layer.factor, layer.settings

    def steer(epoch, logs):
        factor.assign(epoch + 2)
        settings["shift"] = epoch + 1.0

    steering = nk.callbacks.LambdaCallback(on_epoch_begin=steer)
    return classifier(layer), plain(), rows(callbacks=[steering])


class Smoothed(metrics.Metric):
    """It starts from one imagined item, and calls a loss for each length of row."""

    def __init__(self):
        super().__init__()
        self.total, self.count = self.add_weight(), self.add_weight(initializer="ones")

    def update_state(self, y_true, y_pred):
        self.total.assign_add(losses.SparseCategoricalCrossentropy()(y_true, y_pred) * y_true.size)
        self.count.assign_add(y_true.size)

    def reset_state(self):
        self.total.assign(0)
        self.count.assign(1)

    def result(self):
        return self.total / self.count


@job
def a_metric_that_starts_above_zero():
    return tagger(), plain(metrics=[Smoothed()]), rows(WORDS, TAGS)


@job
def an_empty_batch():
    return classifier(), plain(), {"x": [(X, Y), (X[:0], Y[:0]), (X[:3], Y[:3])]}
