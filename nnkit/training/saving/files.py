"""Saving and loading, as users and callbacks ask for it."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ...layers.layer import Layer
from ...tensor.modes import modes, switched
from . import container, state
from .atomic import PathLike
from .container import Arrays
from .errors import Refusal
from .names import Finder
from .places import in_model_order, places_of
from .planning import plan
from .replay import Replay
from .sandbox import Sandbox
from .values import Decoder, Encoder


def save_model(
    model: Layer, path: PathLike, extra: Any = None, *, include_optimizer: bool = True
) -> None:
    """Write the architecture, weights, optimizer and random state of `model`, or of any layer.

    `extra`, a nest of numbers, text and arrays, comes back from `restore`. Without
    `include_optimizer`, nothing that `compile` was given is saved. A model that would not load as
    it is raises `ValueError`; then, as after any failure, `path` keeps what it held.
    """
    arrays = Arrays()
    with _saving(model):
        manifest = {"architecture": plan(model, arrays, include_optimizer)}
        manifest |= _stored_state(model, arrays, extra, include_optimizer)
        container.write(path, manifest, arrays)


def save_state(model: Layer, path: PathLike, extra: Any = None) -> None:
    """Write all that `restore` needs, but no architecture, so that lambdas are no obstacle."""
    arrays = Arrays()
    with _saving(model):
        container.write(path, _stored_state(model, arrays, extra, True), arrays)


def save_weights(model: Layer, path: PathLike) -> None:
    """Write the weights of `model`, and the arrays that users' layers keep in attributes."""
    arrays = Arrays()
    with _saving(model):
        if not model.built and not model.weights:
            raise Refusal("it has no weights yet; call it, or its build, first")
        container.write(path, _stored_weights(model, arrays), arrays)


def require_saveable(model: Layer) -> None:
    """Raise what `save_model` would raise about `model` itself, without writing anything."""
    with _saving(model):
        container.as_json(plan(model, Arrays(), True))


def load_model(
    filepath: PathLike, custom_objects: Mapping[str, Any] | None = None, compile: bool = True
) -> Any:
    """The model that `model.save` wrote, ready to predict or to go on training.

    It is on the CPU, or inside `nk.device("cuda")` on the GPU, wherever it was saved.

    Nothing is imported and no code from the file runs. A file that is damaged, foreign or too new,
    or that names an unknown class, raises `ValueError`.

    Parameters
    ----------
    custom_objects : your classes and functions by name. Not needed for imported subclasses of
        nnkit's classes, nor for what `nk.register` has seen.
    compile : False leaves out the optimizer, loss and metrics
    """
    if not isinstance(custom_objects, Mapping | None):
        raise TypeError(f"expected custom_objects as a dict by name, got {custom_objects!r}")
    with _loading(filepath) as contents:
        if "architecture" not in contents.manifest:
            raise Refusal("it holds no architecture; build the model and use its load_weights")
        architecture = contents.manifest["architecture"]
        steps = architecture["steps"] + (architecture["compile_steps"] if compile else [])
        sandbox = Sandbox(contents.size, len(architecture["steps"] + architecture["compile_steps"]))
        replay = Replay(
            contents, Finder(architecture["custom"], custom_objects or {}).find, sandbox
        )
        with switched("device", "cpu"), sandbox.entered():
            replay.run_all(steps)
            model = replay.objects.at(architecture["model"])
            replay.require_filled(model.weights)
            sandbox.initialize_the_rest()
        _apply(_column_changes(model, contents.manifest))
    return model if modes.device == "cpu" else model.to(modes.device)


def load_weights(model: Layer, path: PathLike) -> None:
    """Take the weights from a file of weights or of a whole model: all, or none."""
    with _loading(path) as contents, switched("device", model._placed_on):
        manifest = in_model_order(model, contents.manifest, movable=True)
        changes = state.weight_changes(model, manifest, contents)
        changes += _column_changes(model, contents.manifest)
    _apply(changes)


def restore(model: Layer, path: PathLike) -> Any:
    """Give a built and compiled `model` the saved weights, optimizer and random state.

    An attribute that has the saved value already stays the object that it is, and so stays shared.
    Returns the file's `extra`. A failure changes nothing.
    """
    with _loading(path) as contents, switched("device", model._placed_on):
        manifest = in_model_order(model, contents.manifest, movable=False)
        changes = state.weight_changes(model, manifest, contents)
        changes += _column_changes(model, contents.manifest)
        changes += state.run_changes(model, manifest, contents)
        extra = Decoder(contents).decode(contents.manifest["extra"])
    _apply(changes)
    return extra


def read_extra(path: PathLike) -> Any:
    """What `restore` would return, for deciding whether to call it."""
    with _loading(path) as contents:
        return Decoder(contents).decode(contents.manifest.get("extra"))


def _apply(changes: list[state.Change]) -> None:
    list(map(operator.call, changes))  # no Python runs between two weights, so no Ctrl-C arrives


def _stored_weights(model: Layer, arrays: Arrays) -> dict[str, Any]:
    stored = state.stored_weights(model, arrays) | {"places": places_of(model)}
    columns = getattr(model, "_column_orders", None)
    return stored | {"columns": columns} if columns else stored


def _column_changes(model: Layer, manifest: dict[str, Any]) -> list[state.Change]:
    """Weights fit the columns that they were trained on, so the labels go wherever they go."""
    if "columns" not in manifest or not hasattr(model, "_column_orders"):
        return []
    columns = {name: list(map(str, labels)) for name, labels in manifest["columns"].items()}
    return [functools.partial(setattr, model, "_column_orders", columns)]


def _stored_state(model: Layer, arrays: Arrays, extra: Any, with_run: bool) -> dict[str, Any]:
    stored = _stored_weights(model, arrays) | {"extra": Encoder(arrays).encode(extra)}
    return stored | {"run": state.stored_run(model, arrays)} if with_run else stored


@contextmanager
def _saving(model: Layer) -> Iterator[None]:
    if not isinstance(model, Layer):
        raise TypeError(f"expected a model or a layer to save, got {model!r}")
    try:
        with switched("device", "cpu"):  # where the model is made again, as a rehearsal
            yield
    except Refusal as error:
        raise ValueError(f"cannot save {model!r}: {error}") from error.__cause__
    except RecursionError:
        raise ValueError(
            f"cannot save {model!r}: something in it is nested too deeply, or holds itself"
        ) from None


@contextmanager
def _loading(path: PathLike) -> Iterator[container.Contents]:
    start = f"cannot load {os.fspath(path)!r}"
    try:
        with container.opened(path) as contents:
            yield contents
    except Refusal as error:
        raise ValueError(f"{start}: {error}") from error.__cause__
    except (OSError, MemoryError, Warning):
        raise
    except RecursionError:
        raise ValueError(f"{start}: its layers are nested too deeply") from None
    except Exception as error:  # from a description that makes no sense, or a class's own code
        raise ValueError(
            f"{start}: its description does not fit ({type(error).__name__}: {error})"
        ) from error
