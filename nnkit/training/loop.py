"""The passes that change no weight: measuring and predicting."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from ..tensor.modes import no_grad
from .callbacks.callback import Logs
from .callbacks.listeners import Listeners
from .explaining import locate
from .feeding.caller import warn
from .feeding.sources import on_device
from .lagging import Lag
from .logs import EpochLogs, step_argument
from .passes import Passes
from .progress import Progress
from .stateful import at_batch, states_aside

if TYPE_CHECKING:
    from .fitting import Fitting


def measure(
    model: Fitting,
    logs: EpochLogs,
    data: Passes,
    listeners: Listeners,
    verbose: int,
    title: str,
    place: str = "",
) -> Logs:
    """The means of what `test_step` reports. Stateful layers start afresh, and keep nothing.

    `place` names the pass in the errors of its steps, if `title` does not say enough.
    """
    with states_aside(model):
        model.stop_evaluating = False
        listeners.call("on_test_begin", {})
        lag = Lag(model, logs, "test_step")
        with Progress(verbose, title, data.epoch_length) as progress, logs.on_the_side():
            try:
                with lag:
                    done = _test_steps(model, lag, data, listeners, progress)
            except Exception as error:
                if (failed := lag.place) is not None:
                    where = f"batch {failed.batch + 1} of {place or title}"
                    locate(error, f"{where}.{failed.origin(error)}")
                raise
            _report_lack_of_data(title, data, done)
            results = logs.current()
            progress.finish(results)
        listeners.call("on_test_end", results)
    return results


def _test_steps(
    model: Fitting, lag: Lag, data: Passes, listeners: Listeners, progress: Progress
) -> int:
    """Gives the number of batches."""
    before, after = listeners.hooks("on_test_batch_begin"), listeners.hooks("on_test_batch_end")
    done, reads_logs = 0, listeners.read_logs("on_test_batch_end")
    current = lag.settled(lag.logs.current)
    for batch in data.from_the_start():
        for hook in before:
            hook(done, {})
        with no_grad(), at_batch(model, batch):
            lag.run(batch, data.place(done))
        progress.advance(current)
        so_far = current() if reads_logs else None
        for hook in after:
            hook(done, so_far)
        done += 1
        if model.stop_evaluating:
            data.rewind()
            break
    return done


def predictions(
    model: Fitting, data: Passes, listeners: Listeners, verbose: int
) -> Generator[Any, None, None]:
    """What `predict_step` gives for each batch."""
    before = listeners.hooks("on_predict_batch_begin")
    after = listeners.hooks("on_predict_batch_end")
    done = 0
    with Progress(verbose, "predict", data.epoch_length) as progress:
        for batch in data.from_the_start():
            for hook in before:
                hook(done, {})
            with no_grad(), at_batch(model, batch):
                try:
                    outputs = model.predict_step(step_argument(batch))
                    if model._placed_on != "cpu":
                        outputs = on_device(outputs, "cpu")
                except Exception as error:
                    locate(error, f"batch {done + 1} of predict.{data.place(done).origin(error)}")
                    raise
            progress.advance()
            for hook in after:
                hook(done, {"outputs": outputs})
            done += 1
            yield outputs
            if model.stop_predicting:
                break
    _report_lack_of_data("predict", data, done)


def _report_lack_of_data(title: str, data: Passes, done: int) -> None:
    if not done:
        raise ValueError(
            f"{title}: expected at least one batch of data, got none. A generator can be read once."
        )
    if data.ran_dry:
        warn(f"{title}: the data ran out after {done} of the {data.steps} batches asked for")
