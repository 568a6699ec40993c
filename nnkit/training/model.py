"""`Model`: a layer with `compile`, `fit`, `evaluate`, `predict`, `save` and `summary`."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from ..layers import inference, symbolic
from ..layers.arguments import refuse_options
from ..layers.calling import context, overridable
from ..layers.config import given_arguments
from ..layers.inference import Spec
from ..layers.input_layer import InputLayer
from ..layers.layer import Layer
from ..layers.weight import Weight
from ..tensor import nest
from ..tensor.core import TensorLike
from . import graph_config, refitting, resizing, saving, summaries
from .feeding.columns import labels_of, require_trained_order
from .graph import Graph, fitted_shape
from .ports import in_order
from .single_batches import SingleBatches


def _with_open_signature(method: Callable[..., Any]) -> Callable[..., Any]:
    """Tells type checkers that a subclass may give `method` any parameters, as a layer may."""
    return method


class Model(SingleBatches):
    """A layer that can be trained: `Model(inputs, outputs)`, or a subclass with a `call`.

    `inputs` come from `Input` and `outputs` from layers called on them; each may be one symbolic
    value or lists and dicts of them. Several real inputs are nested alike, or are a dict by name.

    A mask on the input travels on the tensors to the layers inside, which honour it or raise. An op
    that would lose it, such as a mean over time, raises too, unless it is in a `call` that takes
    `mask`.

    Attributes
    ----------
    optimizer, loss : as given to `compile`
    history : the `History` of the latest `fit`, also if that was interrupted
    """

    not_saved: ClassVar[tuple[str, ...]] = ("_call_graph",)
    _masks_left_to_nested_layers = True
    _call_graph: Graph | None = None

    def __init__(self, inputs: Any = None, outputs: Any = None, **options: Any) -> None:
        if inputs is None and outputs is None:
            super().__init__(**options)
            return
        graph = Graph(inputs, outputs)
        super().__init__(**{"autocast": False, **options})  # each input has its own dtype
        if options.get("dtype") is not None:
            for layer in graph.layers:
                self._require_own_dtype(layer)
        self._call_graph = graph
        self._layers = graph.layers  # the inventory looks into lists, but not into a graph
        self._mark_built(nest.map_leaves(lambda x: x.shape, inputs))

    def _require_own_dtype(self, layer: Layer) -> None:
        if layer.dtype != self.dtype and not isinstance(layer, InputLayer):
            raise TypeError(
                f"{self!r}: expected layers of dtype {self.dtype}, got {layer!r} of {layer.dtype}. "
                "Give each layer the dtype."
            )

    @functools.wraps(Layer.__call__)
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if trained := getattr(self, "_column_orders", None):
            for x in nest.leaves([*args, *kwargs.values()][:1]):
                if hasattr(x, "iloc") and x.ndim == 2:
                    require_trained_order("x[...]", labels_of(x), trained)
        return super().__call__(*args, **kwargs)

    @_with_open_signature
    def call(self, inputs: Any, training: bool | None = None) -> Any:
        """Run the layers between `inputs` and `outputs`. A subclass without those overrides it."""
        if training is None or training == context.training:
            return self._run_layers(inputs)
        inherited, context.training = context.training, training  # from super().call(x, training)
        try:
            return self._run_layers(inputs)
        finally:
            context.training = inherited

    def _run_layers(self, inputs: Any) -> Any:
        if self._call_graph is None:
            raise NotImplementedError(
                f"{type(self).__name__} must define call, or be made as Model(inputs, outputs)"
            )
        return self._call_graph.run(inputs)

    def _call_with_masks(self, inputs: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A mask may also arise inside, from an embedding, so unmasked inputs are watched too.
        return self._call_watched(not self._honours_masks(), inputs, args, kwargs)

    def build(self, input_shape: Any) -> None:
        """Build the layers inside by running on zeros. None in a shape stands for any size.

        For several inputs, give a list or a dict of shapes.
        """
        if type(self).build is Model.build:  # not the super().build(...) of a subclass
            self._build_layers(inference.specs_for(input_shape, self.dtype))

    def _build_layers(self, specs: Any) -> None:
        inference.run_specs(lambda inputs: _tensors_only(self.call(inputs)), (specs,), {})

    def build_from_shapes(self, input_shape: Any, **other_shapes: Any) -> None:
        """A real call needs no trial run: each layer builds when its input reaches it."""
        if not self._mark_built(input_shape):
            super().build_from_shapes(input_shape, **other_shapes)

    def _mark_built(self, input_shape: Any) -> bool:
        """Unless a subclass has a `build` of its own to run."""
        if type(self).build is Model.build:
            Layer.build(self, input_shape)
        return type(self).build is Model.build

    def _output_specs(self, args: Any, kwargs: dict[str, Any]) -> Any:
        graph = self._declared_graph()
        if graph is None or type(self).call is not Model.call or kwargs or len(args) > 1:
            return super()._output_specs(args, kwargs)
        given = graph.matched(args[0])
        specs = list(map(_narrowed, given, graph.inputs, graph.ports.names))
        if specs == [x.spec for x in graph.inputs]:
            return symbolic.specs_of(graph.unwrapped(graph.output))
        by_name = dict(zip(graph.ports.names, specs, strict=True))
        return super()._output_specs((by_name,), kwargs)

    def _declared_graph(self) -> Graph | None:
        """The graph, if real inputs must fit its inputs."""
        return self._call_graph

    def _full_graph(self) -> Graph:
        if self._call_graph is None:
            raise AttributeError(
                f"{self!r} has no symbolic inputs and outputs; only a model made from nk.Input does"
            )
        return self._call_graph

    def _known_outputs(self) -> tuple[Any, Sequence[str]]:
        if self._call_graph is None or type(self).call is not Model.call:
            return None, ()
        return self._call_graph.unwrapped(self._call_graph.output), [
            y.name for y in self._call_graph.outputs
        ]

    def _known_ranks(self) -> tuple[Any, Any]:
        graph = self._declared_graph()
        if graph is None or type(self).call is not Model.call:
            return None, None
        ranks = functools.partial(nest.map_leaves, lambda x: x.ndim)
        return ranks(graph.unwrapped(graph.input)), ranks(graph.unwrapped(graph.output))

    @overridable
    def layers(self) -> list[Layer]:
        """The layers that the model holds itself, in the order of `weights`."""
        return self._inventory().children[:]

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """One of `layers`, by its name or its position."""
        layers = [layer for layer in nest.leaves(self.layers) if isinstance(layer, Layer)]
        if (name is None) == (index is None):
            raise ValueError(f"{self!r}: get_layer expected either a name or an index")
        if index is not None and -len(layers) <= index < len(layers):
            return layers[index]
        found = list({id(layer): layer for layer in layers if layer.name == name}.values())
        if len(found) != 1:
            raise ValueError(
                f"{self!r}: expected one layer {name or index!r}, found {len(found)} among "
                f"{[layer.name for layer in layers]}"
            )
        return found[0]

    @overridable
    def inputs(self) -> list[Any]:
        """The symbolic inputs, as a flat list."""
        return self._full_graph().inputs[:]

    @overridable
    def outputs(self) -> list[Any]:
        """The symbolic outputs, as a flat list."""
        return self._full_graph().outputs[:]

    def _first_call(self) -> Any:
        """`input` and `output` are the model's own where it has any, as in Keras."""
        try:
            return self._full_graph()
        except AttributeError:
            if not self._symbolic_calls:
                raise
        return super()._first_call()

    @overridable
    def input_shape(self) -> Any:
        """The shape of `input`, or a nest of shapes."""
        return nest.map_leaves(lambda x: x.shape, Graph.unwrapped(self.input))

    @overridable
    def output_shape(self) -> Any:
        """The shape of `output`, or a nest of shapes."""
        return nest.map_leaves(lambda y: y.shape, Graph.unwrapped(self.output))

    def refit_statistics(
        self, x: Any, y: Any = None, batch_size: int | None = None, steps: int | None = None
    ) -> None:
        """Replace the moving statistics of unfrozen layers, such as batch norm, by those of `x`.

        `fit` does so for averaged weights. The data is as for `fit`, in its own order, and needs
        `y` only if a `train_step` of yours does. With `steps`, only so many batches are read.
        """
        batch_size, steps = (
            self._checked_count("the batch size", batch_size),
            self._checked_count("steps", steps),
        )
        batches = self._feed_for(x, y, batch_size=batch_size).without_hooks().batches()
        if getattr(self.optimizer, "holds_averages", False):
            refitting.refit_to_averages(self, self.optimizer, itertools.islice(batches, steps))
        else:
            refitting.refit(self, itertools.islice(batches, steps))

    def resize_weight(self, weight: Weight, size: int) -> None:
        """Cut a weight at the end of its `resizable_axis` to `size`, or extend it with zeros.

        Its state in the optimizers that this model holds follows.
        """
        resizing.resize(self, weight, size)

    def set_weights(self, values: Sequence[TensorLike]) -> None:
        """Copy `values` into `weights`. If any does not fit, none is changed."""
        with resizing.state_following(self):
            super().set_weights(values)

    def summary(
        self,
        *,
        print_fn: Callable[[str], Any] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
        **unsupported: Any,
    ) -> None:
        """Print a table of the layers, their output shapes and their numbers of parameters.

        `print_fn` gets the whole text. `expand_nested` also lists the layers of nested models.
        """
        refuse_options("summary", unsupported)
        (print_fn or print)(summaries.summary(self, expand_nested, show_trainable))

    def _summary_rows(self) -> list[summaries.Row]:
        if self._call_graph is None:
            return summaries.rows_of_layers(self._inventory().children)
        others = [x for x in self._inventory().children if x not in self._call_graph.layers]
        return summaries.rows_of_graph(self._call_graph) + summaries.rows_of_layers(others)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments. Symbolic ones become the calls that lead to them."""
        given = given_arguments(self)
        if self._call_graph is None or not symbolic.among(given):
            return super().get_config()
        return {"graph": graph_config.described(self._call_graph, given)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """A new model from the result of `get_config`. Its layers and weights are new."""
        is_graph = config.keys() == {"graph"}
        return super().from_config(graph_config.replayed(config["graph"]) if is_graph else config)

    def save(
        self, filepath: Any, overwrite: bool = True, *, include_optimizer: bool = True
    ) -> None:
        """Write all that `nk.load_model` needs to go on training, as one HDF5 file, atomically."""
        _check_overwriting(filepath, overwrite)
        saving.save_model(self, filepath, include_optimizer=include_optimizer)

    def save_weights(self, filepath: Any, overwrite: bool = True) -> None:
        """Write the weights alone, atomically."""
        _check_overwriting(filepath, overwrite)
        saving.save_weights(self, filepath)

    def load_weights(self, filepath: Any) -> None:
        """Take the weights from a file of `save` or `save_weights`: all of them, or none."""
        with resizing.state_following(self):
            saving.load_weights(self, filepath)


def _check_overwriting(filepath: Any, overwrite: bool) -> None:
    if not overwrite and os.path.exists(filepath):
        raise FileExistsError(f"{os.fspath(filepath)!r} exists, and overwrite is False")


def _narrowed(given: Any, declared: Any, name: str) -> Spec:
    """What the model makes of `given`: the input's dtype, and its sizes for open ones."""
    shape = fitted_shape(given.shape, declared.shape, name)
    sizes = (shape[0], *(m or n for m, n in zip(shape[1:], declared.shape[1:], strict=True)))
    masked = given.masked if isinstance(given, Spec) else given.mask is not None
    return dataclasses.replace(declared.spec, shape=sizes, masked=masked)


def _tensors_only(outputs: Any) -> list[Any]:
    return [y for y in in_order(outputs) if hasattr(y, "mask")]
