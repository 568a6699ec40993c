"""Recommend each user's next film with a time-gated GRU and an attentional GRU.

    nnkit-zoo next_item

Each user's last tenth of ratings is the test, and the tenth before it the validation. A step reads
one film and the time since the one before, so nothing of the next rating, not even its time, is
known. The true next film is ranked among all that the user has not yet rated.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import nnkit as nk
from nnkit import layers, losses, optim, recurrent

from .common import Run, Score, Script, cosine_schedule
from .data import movielens
from .data.movielens import Viewer
from .parts.true_ranks import rank_curves, true_ranks

CELLS = {
    "time-gated GRU": recurrent.TimeGatedGRUCell,
    "attentional GRU": recurrent.AttentionalGRUCell,
    "plain GRU": recurrent.GRUCell,  # shows what the time gate and the attention add
}
UNITS = 64
DROPOUT = 0.3
EPOCHS, QUICK_EPOCHS = 12, 2
QUICK_USERS = 40
WINDOW = 40  # ratings in a training row
BATCH_SIZE = 32
LEARNING_RATE = 0.01
NEGATIVES = 512  # the films that stand in for all others in a training step's softmax
TOP = 10

Films = tuple[nk.Tensor, nk.Tensor]  # vectors and biases


class FilmRecommender(nk.Model):
    """Film ids (batch, time) and elapsed times (batch, time, 1) to a query (batch, time, units).

    A film's score as the next one is query · its vector + its bias.
    """

    def __init__(self, films: int, cell: str, units: int, **options: Any) -> None:
        super().__init__(**options)
        self.vectors = layers.Embedding(films, units)
        self.biases = layers.Embedding(films, 1, "zeros")
        self.norm, self.dropout = layers.LayerNormalization(), layers.Dropout(DROPOUT)
        self.rnn = recurrent.RNN(CELLS[cell](units), return_sequences=True)
        self.query = layers.Dense(units)
        if isinstance(self.rnn.cell, recurrent.AttentionalGRUCell):
            self.interest = recurrent.GRU(units, return_sequences=True)
            self.relevance = layers.Dense(1, "sigmoid")
        self.biases.build()

    def call(self, inputs: dict[str, nk.Tensor], training: bool | None = None) -> nk.Tensor:
        x = self.dropout(self.norm(self.vectors(inputs["films"])))
        if isinstance(self.rnn.cell, recurrent.TimeGatedGRUCell):
            x = nk.concatenate([x, inputs["elapsed"]], axis=-1)
        elif isinstance(self.rnn.cell, recurrent.AttentionalGRUCell):
            # Scored against the interest so far. Against the target, it would give that away.
            x = nk.concatenate([x, self.relevance(x * self.interest(x))], axis=-1)
        return self.query(self.dropout(self.rnn(x)))

    def scores(self, queries: Any, films: Any) -> nk.Tensor:
        """Queries (..., units) and film ids (n,) to scores (..., n)."""
        return nk.matmul(queries, self.vectors(films).T) + self.biases(films)[:, 0]

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> nk.Tensor:
        """A sampled softmax: the true film is class 0, and the others are drawn uniformly."""
        films = self.vectors.input_dim
        drawn = nk.random.randint((NEGATIVES,), 0, films)
        true = self.vectors(y), self.biases(y)
        others = self.vectors(drawn), self.biases(drawn)[:, 0] + math.log(films / NEGATIVES)
        logits = contest(y_pred, true, others, y[..., None] == drawn)
        return super().compute_loss(x, y * 0, logits, sample_weight, training)


@nk.jit
def contest(queries: nk.Tensor, true: Films, others: Films, is_true: nk.Tensor) -> nk.Tensor:
    """(batch, time, 1 + n): the score of each step's true film, then those of n others."""
    first = nk.sum(queries * true[0], axis=-1, keepdims=True) + true[1]
    return nk.concatenate([first, nk.where(is_true, -1e9, queries @ others[0].T + others[1])], -1)


def build_model(films: int, cell: str = "time-gated GRU", units: int = UNITS) -> FilmRecommender:
    return FilmRecommender(films, cell, units)


def inputs_of(pieces: list[tuple[Viewer, slice]]) -> dict[str, list[np.ndarray]]:
    """Gaps run from seconds to years, so the model gets their logarithm."""
    return {
        "films": [viewer.films[at] for viewer, at in pieces],
        "elapsed": [np.log1p(viewer.elapsed[at, None]) / 5 for viewer, at in pieces],
    }


def ranks_of(scores: Callable[[slice], np.ndarray], viewers: list[Viewer], part: str) -> np.ndarray:
    """The rank of each rating in `part`, given `scores(rows)` of all films for a block of them."""
    asked = [(viewer.films, at) for viewer in viewers for at in viewer.part(part)]

    def unrated(rows: slice) -> np.ndarray:
        block = np.array(scores(rows), np.float32)
        for row, (films, at) in zip(block, asked[rows], strict=True):
            row[films[:at]] = -np.inf
        return block

    return true_ranks(unrated, np.array([films[at] for films, at in asked]))


def model_ranks(model: FilmRecommender, viewers: list[Viewer], part: str) -> np.ndarray:
    """The query for a rating is the output at the rating before it."""
    x = inputs_of([(viewer, slice(viewer.part(part).stop - 1)) for viewer in viewers])
    outputs = zip(viewers, model.predict(x, 32, verbose=0), strict=True)
    queries = np.concatenate([steps[viewer.part(part).start - 1 :] for viewer, steps in outputs])
    films = np.arange(model.vectors.input_dim)
    with nk.no_grad():
        return ranks_of(lambda rows: model.scores(queries[rows], films).numpy(), viewers, part)


def popularity_ranks(viewers: list[Viewer], films: int, part: str) -> np.ndarray:
    rated = np.concatenate([viewer.films[viewer.part("training")] for viewer in viewers])
    asked = sum(len(viewer.part(part)) for viewer in viewers)
    counts = np.broadcast_to(np.bincount(rated, minlength=films), (asked, films))
    return ranks_of(lambda rows: counts[rows], viewers, part)


def hits(ranks: np.ndarray) -> float:
    return float(np.mean(ranks <= TOP))


def train(run: Run, cell: str, viewers: list[Viewer], films: int) -> FilmRecommender:
    pieces = [
        (viewer, slice(start, min(start + WINDOW, last)))
        for viewer in viewers
        for last in [viewer.part("training")[-1]]
        for start in range(0, last, WINDOW)
    ]
    y = [viewer.films[at.start + 1 : at.stop + 1] for viewer, at in pieces]
    model, epochs = build_model(films, cell), run.epochs(EPOCHS, QUICK_EPOCHS)
    schedule = cosine_schedule(LEARNING_RATE, len(y), BATCH_SIZE, epochs)
    loss = losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optim.Adam(schedule, global_clipnorm=1.0), loss, distribute=run.distribute)
    print(f"training the {cell}")
    run.fit(model, inputs_of(pieces), y, BATCH_SIZE, epochs, stage=cell)
    return model


def experiment(run: Run) -> None:
    viewers, movie_ids = movielens.load(run.data)
    # By length, so that batches of whole histories hold little padding.
    viewers = sorted(viewers[: run.pick(None, QUICK_USERS)], key=lambda viewer: len(viewer.films))
    models = {cell: train(run, cell, viewers, len(movie_ids)) for cell in CELLS}
    print("ranking the held-out films")
    validation = {cell: hits(model_ranks(models[cell], viewers, "validation")) for cell in CELLS}
    ranks = {cell: model_ranks(models[cell], viewers, "test") for cell in CELLS}
    ranks["popularity"] = popularity_ranks(viewers, len(movie_ids), "test")
    run.picture("ranks", rank_curves(ranks, len(movie_ids)))
    baselines = {name: hits(ranks[name]) for name in ("popularity", "plain GRU")}
    goal = math.nextafter(baselines["popularity"], math.inf)
    steered = [cell for cell in CELLS if cell not in baselines]
    scores = [
        Score(f"test hits@{TOP}, {cell}", hits(ranks[cell]), baselines, at_least=goal)
        for cell in steered
    ]
    saved = max(steered, key=validation.__getitem__)
    details = {f"validation hits@{TOP}": validation, "saved": saved}
    run.finish(models[saved], *scores, extra={"movie_ids": movie_ids}, details=details)


main = Script("next_item", __doc__, experiment)

if __name__ == "__main__":
    sys.exit(main())
