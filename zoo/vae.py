"""Train a variational autoencoder on MNIST, and estimate its likelihood.

    nnkit-zoo vae                              by the evidence lower bound
    nnkit-zoo vae --bound-samples 5            by the importance-weighted bound
    nnkit-zoo vae --model runs/vae --codes fixed --picture digits.png

Training images are binarised afresh in each epoch, and held-out ones once. Losses are in nats an
image.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import nnkit as nk
from nnkit import layers, optim

from .common import Run, Score, Script, at_least, cosine_schedule, plots
from .parts import binary_digits, sampling
from .parts.binary_digits import BinaryDigits, Estimate, bernoulli_log_probability

UNITS, QUICK_UNITS = 320, 64
CODE_SIZE = 32
EPOCHS, QUICK_EPOCHS = 32, 3
LEARNING_RATE = 0.003
WARM_UP = 1 / 30  # the share of the steps in which the rate rises
BATCH_SIZE = 128
# Each is a pass through the decoder for every test image. Too few can only overstate the NLL.
LIKELIHOOD_SAMPLES, QUICK_LIKELIHOOD_SAMPLES = 250, 20


@nk.jit
def drawn_codes(posterior: nk.Tensor, samples: int) -> tuple[nk.Tensor, nk.Tensor]:
    """z ~ q, (batch, samples, size), and log q(z) - log p(z), for q's means and log scales."""
    mean, log_scale = nk.split(posterior[:, None], 2, axis=-1)
    noise = nk.random.normal((mean.shape[0], samples, mean.shape[2]))
    codes = mean + nk.exp(log_scale) * noise
    return codes, nk.sum((codes * codes - noise * noise) / 2 - log_scale, axis=-1)


class ResidualPerceptron(layers.Layer):
    """(..., inputs) to (..., outputs) by two hidden layers; the second adds to the first."""

    def __init__(self, inputs: int, units: int, outputs: int, **options: Any) -> None:
        super().__init__(**options)
        self.first = layers.Dense(units, "silu", kernel_initializer="he_normal")
        self.second = layers.Dense(units, "silu", kernel_initializer="he_normal")
        self.readout = layers.Dense(outputs)
        for layer, size in ((self.first, inputs), (self.second, units), (self.readout, units)):
            layer.build((None, size))

    def call(self, x: nk.Tensor) -> nk.Tensor:
        h = self.first(x)
        return self.readout(h + self.second(h))


class VariationalAutoencoder(nk.Model):
    """p(z) = N(0, I), q(z | x) a diagonal Gaussian, and p(x | z) a Bernoulli for each pixel.

    Calling it on (batch, pixels) gives (batch,) draws of a lower bound on log p(x),
    log mean p(x, z) / q(z | x) over `bound_samples` codes, and makes minus their mean its loss.
    """

    def __init__(
        self, shape: tuple[int, ...], units: int, code_size: int, bound_samples: int, **options: Any
    ) -> None:
        super().__init__(**options)
        self.image_shape, self.bound_samples = shape, bound_samples
        pixels = math.prod(shape)
        self.encoder = ResidualPerceptron(pixels, units, 2 * code_size)
        self.decoder = ResidualPerceptron(code_size, units, pixels)
        # The encoder's input is centred, which makes it learn faster.
        self.pixel_means = self.add_weight(shape=(pixels,), initializer="zeros", trainable=False)
        self.fixed_codes = nk.random.normal((sampling.FIXED_CODES, code_size))
        self.reconstruction = nk.metrics.Mean(name="reconstruction")
        self.kl = nk.metrics.Mean(name="kl")

    def terms(self, x: nk.Tensor, samples: int) -> tuple[nk.Tensor, nk.Tensor]:
        """log p(x | z) and log q(z | x) - log p(z), each (batch, samples), for binary x."""
        codes, log_ratio = drawn_codes(self.encoder(x - self.pixel_means), samples)
        return bernoulli_log_probability(x[:, None], self.decoder(codes)), log_ratio

    def log_weights(self, x: nk.Tensor, samples: int) -> nk.Tensor:
        log_likelihood, log_ratio = self.terms(x, samples)
        return log_likelihood - log_ratio

    def call(self, pixels: nk.Tensor) -> nk.Tensor:
        log_likelihood, log_ratio = self.terms(binary_digits.binarised(pixels), self.bound_samples)
        bound = nk.logsumexp(log_likelihood - log_ratio, axis=1) - math.log(self.bound_samples)
        self.add_loss(-nk.mean(bound))
        self.reconstruction.update_state(-log_likelihood)
        self.kl.update_state(log_ratio)
        return bound

    def draw(self, codes: nk.Tensor) -> nk.Tensor:
        """The probabilities of the pixels, (n, height, width), for (n, code_size)."""
        return nk.sigmoid(self.decoder(codes)).reshape(-1, *self.image_shape)


def build_model(
    shape: tuple[int, ...] = (28, 28),
    units: int = UNITS,
    code_size: int = CODE_SIZE,
    bound_samples: int = 1,
) -> VariationalAutoencoder:
    """For images of `shape`, given flat. One sample makes the bound the evidence lower bound."""
    return VariationalAutoencoder(shape, units, code_size, bound_samples)


def train(run: Run, digits: BinaryDigits) -> VariationalAutoencoder:
    units = run.pick(UNITS, QUICK_UNITS)
    model = build_model(digits.shape, units, bound_samples=run.args.bound_samples)
    _, visible_bias = model.decoder.readout.weights
    visible_bias.assign(binary_digits.pixel_logits(digits.training))
    model.pixel_means.assign(digits.training.mean(0))
    epochs = run.epochs(EPOCHS, QUICK_EPOCHS)
    schedule = cosine_schedule(LEARNING_RATE, len(digits.training), BATCH_SIZE, epochs, WARM_UP)
    optimizer = optim.Adam(schedule, beta_2=0.99, log_gradient_norm=True)
    model.compile(optimizer, distribute=run.distribute)
    snapshots = sampling.FixedCodeSnapshots()
    history = run.fit(
        model,
        digits.training,
        batch_size=BATCH_SIZE,
        epochs=epochs,
        validation_data=(digits.validation,),
        callbacks=[snapshots],
    )
    run.picture("curves", plots.learning_curves(history, "loss", "reconstruction", "kl"))
    run.picture("samples", snapshots.figure())
    return model


def experiment(run: Run) -> None:
    digits = binary_digits.load(run.data, run.args.quick)
    model = train(run, digits)
    samples = run.args.likelihood_samples or run.pick(LIKELIHOOD_SAMPLES, QUICK_LIKELIHOOD_SAMPLES)
    bound, nll = (
        Estimate.of(-binary_digits.importance_sampled(model.log_weights, digits.test, count))
        for count in (1, samples)
    )
    print(f"test NLL: at most {bound} from one sample, and {nll} from {samples}")
    baseline = binary_digits.independent_pixels_nll(digits.training, digits.test)
    published = {"VAE": 86.76, "IWAE with 5 samples": 85.54}
    score = Score("test NLL", nll.mean, {"independent pixels": baseline}, published, at_most=92)
    details = {"standard_error": nll.standard_error, "samples": samples, "elbo": -bound.mean}
    run.finish(model, score, details=details)


def add_options(group: Any) -> None:
    group.add_argument(
        "--bound-samples",
        metavar="K",
        type=at_least(1),
        default=1,
        help="codes for each image in the training bound (default: 1)",
    )
    binary_digits.add_likelihood_option(group, LIKELIHOOD_SAMPLES)


main = Script(
    "vae", __doc__, experiment, add_options, sampling.write_samples, sampling.add_sample_options
)

if __name__ == "__main__":
    sys.exit(main())
