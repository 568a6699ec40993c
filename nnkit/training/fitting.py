"""`fit`, `evaluate` and `predict`: their arguments, checked and handed to the loops."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Container, Sequence
from contextlib import closing, nullcontext
from functools import partial
from typing import Any

import numpy as np

from ..layers.arguments import checked_count, refuse_options
from ..layers.undoing import trial
from ..tensor.random import RunStream
from .callbacks.callback import Callback
from .callbacks.history import History
from .callbacks.listeners import Listeners
from .distributed import world
from .distributed.run import DistributedRun
from .feeding import Feed, feed_of
from .feeding.sources import on_device
from .feeding.streams import stream_type
from .logs import EpochLogs, as_returned
from .loop import measure, predictions
from .passes import Passes
from .progress import verbosity
from .run import TrainingRun, Validation
from .stateful import rows_may_move, stateful_layers, states_aside
from .steps import Steps
from .windows import WindowFeed, Windows


class Fitting(Steps):
    """The part of `Model` that runs over whole data sets."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.history: History | None = None
        self.stop_training = self.stop_evaluating = self.stop_predicting = False
        self._run_stream = RunStream()

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Sequence[Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Collection[int] = 1,
        *,
        validation_seed: int | None = None,
        **unsupported: Any,
    ) -> History:
        """Train for some epochs. The result is also kept in `self.history`.

        A loss or gradient that is not finite raises `FloatingPointError` before that batch changes
        a weight. Ctrl-C takes effect between two steps.

        Parameters
        ----------
        x, y : data with rows, such as arrays or dicts of them; or x alone, as an iterable of
            batches (x, y) or (x, y, sample_weight), or as `nk.data.Windows` of long streams
        batch_size : 32 by default; only for data with rows
        epochs, initial_epoch : run the epochs from `initial_epoch` up to `epochs`
        verbose : 0 for silence, 1 for a bar, 2 for a line an epoch; "auto" picks 1 or 2
        callbacks : a list of `nk.callbacks.Callback`
        validation_split : the share of rows to hold out: the last, or with `validation_seed`
            random ones
        validation_data : (x, y), (x, y, sample_weight), or anything that `x` may be
        shuffle : whether each pass takes the data in a new order; an iterable and `Windows`
            keep their own. Other data needs False for a model with a stateful layer.
        class_weight : {class: weight}; multiplies the training loss of each item of that class
        sample_weight : (rows,) or (rows, time); multiplies the loss of each item
        steps_per_epoch : batches in an epoch, which goes on where the one before ended
        validation_steps : validate on the first so many batches; a generator goes on
        validation_batch_size : `batch_size` by default
        validation_freq : validate every so many epochs, or after those listed, counted from 1
        """
        refuse_options("fit", unsupported)
        if not isinstance(shuffle, bool | np.bool_):
            raise TypeError(f"fit: expected shuffle to be True or False, got {shuffle!r}")
        ranks = world.joined() if self._distributes else None
        span, verbose = _epoch_range(initial_epoch, epochs), self._checked_verbosity(verbose)
        listeners = Listeners(callbacks, History)
        batch_size = self._checked_count("the batch size", batch_size)
        validation_batch_size = self._checked_count("validation_batch_size", validation_batch_size)
        steps_per_epoch = self._checked_count("steps_per_epoch", steps_per_epoch)
        validation_steps = self._checked_count("validation_steps", validation_steps)
        validated = self._validated_epochs(validation_freq, epochs)

        feed = self._feed_for(
            x, y, sample_weight, batch_size=batch_size, class_weight=class_weight, training=True
        )
        if isinstance(feed, WindowFeed):
            feed, shuffle = feed.overlapping(), False
        held_out, validation = None, None
        if validation_split:
            if validation_data is not None:
                raise ValueError("fit: expected validation_split or validation_data, got both")
            feed, held_out = feed.split(validation_split, validation_seed)
            if self._expected_data().targets is not None:
                feed.warn_of_untrained_classes(held_out)
            if validation_batch_size is not None:
                held_out = held_out.with_batch_size(validation_batch_size)
        elif validation_seed is not None:
            raise ValueError("fit: validation_seed needs a validation_split")
        elif validation_data is not None:
            parts = _validation_parts(validation_data)
            validation_data = parts[0]
            batched = isinstance(parts[0], Windows) or stream_type(parts[0], has_y=len(parts) > 1)
            inherited = None if batched else batch_size
            held_out = self._feed_for(*parts, batch_size=validation_batch_size or inherited)
        elif validation_steps or validation_batch_size or validation_freq != 1:
            raise ValueError(
                "fit: validation_steps, validation_batch_size and validation_freq need "
                "validation_data or a validation_split"
            )
        data = Passes(feed, x, steps_per_epoch, bool(shuffle))
        _require_enough(data, len(span), "x", "steps_per_epoch")
        self._build_on(data)
        if held_out is not None:
            passes = self._single_pass(
                held_out, validation_data, validation_steps, listeners, "test"
            )
            validations = sum(epoch + 1 in validated for epoch in span) if passes.one_shot else 0
            _require_enough(passes, validations, "validation_data", "validation_steps")
            validation = Validation(passes, validated)
        if self._placed_on != "cpu":
            feed.keep_on_cuda()  # and with it any rows that were split off
            if held_out is not None and not validation_split:
                held_out.keep_on_cuda()

        history = self.history = listeners.of_kind(History)[0]
        listeners.attach(self, verbose, epochs, data.epoch_length)
        run = TrainingRun if ranks is None or ranks.size == 1 else partial(DistributedRun, ranks)
        run(self, data, validation, listeners, span, verbose).execute()
        return history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Sequence[Callback] | None = None,
        return_dict: bool = False,
        **unsupported: Any,
    ) -> Any:
        """The loss, or with metrics the list [loss, *metrics]; by name with `return_dict`.

        The data is as for `fit`. With `steps`, only the first so many batches are measured.
        """
        refuse_options("evaluate", unsupported)
        listeners, verbose = Listeners(callbacks), self._checked_verbosity(verbose)
        batch_size, steps = (
            self._checked_count("the batch size", batch_size),
            self._checked_count("steps", steps),
        )
        feed = self._feed_for(x, y, sample_weight, batch_size=batch_size)
        data = self._single_pass(feed, x, steps, listeners, "test")
        listeners.attach(self, verbose, 1, data.epoch_length)
        results = measure(self, EpochLogs(self), data, listeners, verbose, "evaluate")
        return as_returned(results, return_dict)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Sequence[Callback] | None = None,
        **unsupported: Any,
    ) -> Any:
        """The outputs for the rows of `x`, as numpy arrays nested like the model's output.

        With `steps`, only the first so many batches are predicted. An output whose rows differ in
        length is a list with an array for each row.
        """
        refuse_options("predict", unsupported)
        listeners, verbose = Listeners(callbacks), self._checked_verbosity(verbose)
        batch_size, steps = (
            self._checked_count("the batch size", batch_size),
            self._checked_count("steps", steps),
        )
        feed = self._feed_for(x, batch_size=batch_size, predicting=True)
        data = self._single_pass(feed, x, steps, listeners, "predict")
        listeners.attach(self, verbose, 1, data.epoch_length)
        self.stop_predicting = False
        listeners.call("on_predict_begin", {})
        aside = states_aside(self) if isinstance(x, Windows) else nullcontext()
        with aside, closing(predictions(self, data, listeners, verbose)) as outputs:
            result = data.feed.assembled(outputs, of_all=not steps and not listeners.callbacks)
        listeners.call("on_predict_end", {})
        return result

    def reset_states(self) -> None:
        """Have every stateful layer start new sequences at its next call."""
        for layer in stateful_layers(self):
            layer.reset_state()

    @property
    def _distributes(self) -> bool:
        return "distribute" in (self._compile_arguments or {})

    def _checked_verbosity(self, given: Any) -> int:
        level = verbosity(given)
        return 0 if self._distributes and world.is_follower() else level

    def _feed_for(self, x: Any, *others: Any, training: bool = False, **options: Any) -> Feed:
        expected = self._expected_data(training)
        if isinstance(x, Windows):
            return WindowFeed(x, *others, expected=expected, stepwise=True, **options)
        return feed_of(x, *others, expected=expected, **options)

    def _single_pass(
        self, feed: Feed, data: Any, steps: int | None, listeners: Listeners, phase: str
    ) -> Passes:
        """Rows may be regrouped to save padding only where nobody could tell."""
        watched = any(listeners.hooks(f"on_{phase}_batch_{moment}") for moment in ("begin", "end"))
        regroup = not steps and not watched and rows_may_move(self)
        return Passes(feed.in_any_order() if regroup else feed, data, steps)

    def _build_on(self, data: Passes) -> None:
        """So that callbacks meet a built model. Only a step of its own knows how to call it."""
        if not self.built and type(self).train_step is Steps.train_step:
            inputs = on_device(data.first()[0], self._placed_on)
            with trial():
                self(inputs, training=False)

    def _checked_count(self, name: str, given: Any) -> int | None:
        return None if given is None else checked_count(self, name, given)

    def _validated_epochs(self, frequency: Any, epochs: int) -> Container[int]:
        if isinstance(frequency, list | tuple | set | range):
            return {checked_count(self, "each epoch in validation_freq", n) for n in frequency}
        return range(0, epochs + 1, checked_count(self, "validation_freq", frequency))


def _epoch_range(initial_epoch: Any, epochs: Any) -> range:
    whole = all(isinstance(n, numbers.Integral) for n in (initial_epoch, epochs))
    if not whole or not 0 <= initial_epoch <= epochs:
        raise ValueError(
            "fit: expected integers 0 <= initial_epoch <= epochs, "
            f"got {initial_epoch!r} and {epochs!r}"
        )
    return range(initial_epoch, epochs)


def _validation_parts(given: Any) -> Sequence[Any]:
    if not isinstance(given, tuple | list) or stream_type(given, has_y=False):
        return (given,)
    if not 1 <= len(given) <= 3:
        raise TypeError(
            "fit: expected validation_data as (x,), (x, y), (x, y, sample_weight) or batches, got "
            f"a {type(given).__name__} of {len(given)} items"
        )
    return given


def _require_enough(data: Passes, passes: int, role: str, remedy: str) -> None:
    if data.one_shot and data.steps is None and passes > 1:
        raise ValueError(
            f"fit: {role} is a generator or iterator, which can be read once, but {passes} epochs "
            f"need it. Give {remedy}, or data that can be read again, such as a list of batches."
        )
