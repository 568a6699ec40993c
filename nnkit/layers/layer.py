"""`Layer`: lazy building, and what happens around `call`."""

from __future__ import annotations

import sys
from typing import Any, ClassVar, Self

from ..tensor import nest
from ..tensor.core import Tensor
from ..tensor.modes import modes
from . import calling, inference, masking, penalties, regularizers, symbolic
from .arguments import refuse_options
from .calling import Parameters, context, overridable
from .checks import name_in_error
from .config import refuse_taken_names
from .owning import Owner, once

_BY_NAME: Any = object()  # the first argument came under the name that `call` gives it


class Layer(Owner):
    """A function of tensors that owns weights. Subclasses write `build` and `call`.

    `build(input_shape)` runs before the first call and makes the weights with `add_weight`.
    `call(inputs, ...)` computes the output, and is given `training` and `mask` if it names them.
    Layers and weights kept in attributes, or in lists, tuples and dicts there, belong to this one.

    A layer that is given a mask must honour it, in one of three ways, or the call raises:

    - `supports_masking = True` declares that it treats each step by itself. Padding is zeroed
      before and after `call`, and the mask goes on to the output.
    - `call` takes `mask` and deals with padding itself.
    - `compute_mask` gives the mask of the output.

    Parameters
    ----------
    name : str, optional
    trainable : bool
        False freezes the weights, those of nested layers included.
    dtype : float dtype, by default float32
        Of the weights. Float inputs are cast to it, unless `autocast` is False.
    activity_regularizer : a regularizer or its name, optional
        Each call adds its penalty of the output's real steps, over the batch size, to `losses`.
    input_shape : tuple, optional
        Without the batch axis; `input_dim=n` is short for (n,). On the first layer of a
        `Sequential` it stands for an `Input`. The layer's first input must fit it.
    """

    __slots__ = ("_symbolic_calls",)
    _symbolic_calls: list[symbolic.Call]
    not_saved: ClassVar[tuple[str, ...]] = (
        "_build_lock",
        "_first_shapes",
        "_kept_inventory",
        "_placed_on",
        "_symbolic_calls",
    )
    supports_masking = False
    activity_regularizer: Any = None
    _declared_shape: tuple[int | None, ...] | None = None
    _first_shapes: tuple[tuple[int | None, ...], ...] | None = None  # of the outputs, for `summary`
    _masks_left_to_nested_layers: ClassVar[bool] = False
    _call_parameters: ClassVar[Parameters] = Parameters(frozenset(), ())
    _computes_mask: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        refuse_taken_names(cls)
        super().__init_subclass__(**kwargs)
        inherited = cls._call_parameters
        if "call" in vars(cls) or len(cls.__bases__) > 1:
            cls._call_parameters = calling.parameters_of(cls.call, inherited)
        if "mask" in inherited.names - cls._call_parameters.names:
            # The parent honoured masks through an argument that it will no longer get.
            cls.supports_masking = vars(cls).get("supports_masking", False)
            if "compute_mask" not in vars(cls):
                cls.compute_mask = Layer.compute_mask  # type: ignore[method-assign]
        cls._computes_mask = cls.compute_mask is not Layer.compute_mask
        if "build" in vars(cls):
            cls.build = once(cls.build)  # type: ignore[method-assign]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls, *args, **kwargs)
        layer._symbolic_calls = []
        return layer

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        dtype: Any = None,
        autocast: bool = True,
        activity_regularizer: Any = None,
        input_shape: Any = None,
        input_dim: int | None = None,
        **unsupported: Any,
    ) -> None:
        refuse_options(type(self).__name__, unsupported)
        super().__init__(name, trainable, dtype)
        self.autocast = autocast
        self.activity_regularizer = regularizers.get(activity_regularizer)
        if input_dim is not None and input_shape is not None:
            raise ValueError(f"{self!r}: expected input_shape or input_dim, got both")
        if input_dim is not None or input_shape is not None:
            shape = (input_dim,) if input_shape is None else input_shape
            self._declared_shape = (None, *inference.checked_shape(repr(self), shape))

    @once
    def build(self, input_shape: Any) -> None:
        """Make the weights. A parameter named `x_shape` gets the shape of `call`'s argument `x`."""

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """The output for the given inputs. Use the layer as `layer(x)`, not `layer.call(x)`."""
        raise NotImplementedError(f"{type(self).__name__} must define call")

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        """The (batch, time) mask of the output, a list of them for several outputs, or None."""
        return previous_mask if self.supports_masking else None

    def __call__(
        self, inputs: Any = _BY_NAME, *args: Any, training: bool | None = None, **kwargs: Any
    ) -> Any:
        device = modes.device
        if self._placed_on != device and self._must_switch_device():
            with self._on_own_device():
                if self._placed_on == "cpu":  # the way to a GPU is below
                    inputs, args, kwargs = calling.on_device((inputs, args, kwargs), "cpu")
                return Layer.__call__(self, inputs, *args, training=training, **kwargs)
        inherited, outermost = context.training, not context.calling
        if outermost and device != "cpu":  # tensors from before `nk.device` are on the host
            inputs, args, kwargs = calling.on_device((inputs, args, kwargs), device)
        try:
            if not self.built:
                self._require_init()
            dtype = self.dtype if self.autocast else None
            if type(inputs) is not Tensor or args or kwargs:
                if inputs is _BY_NAME:
                    inputs = calling.first_argument(self._call_parameters, kwargs)
                if args:
                    args = calling.by_name(self._call_parameters, args, kwargs)
                    training = kwargs.pop("training", training)
                if symbolic.among((inputs, *args, *kwargs.values())):
                    return self._call_symbolically(inputs, args, kwargs, training)
                mask = kwargs.pop("mask", None)
                inputs = calling.as_input(inputs, dtype)
                args = calling.as_argument(args, dtype) if args else args
                for key, arg in kwargs.items():
                    kwargs[key] = calling.as_argument(arg, dtype)
                if mask is not None:
                    inputs = masking.with_masks(inputs, mask)
            elif dtype is not None and inputs.data.dtype is not dtype:
                inputs = calling.as_argument(inputs, dtype)
            if outermost:
                context.calling = True
                context.outermost_calls += 1
                if context.losses:
                    penalties.forget(self.flatten_layers())
            if training is None:
                training = inherited
            else:
                training = context.training = bool(training)
            if training is not None and "training" in self._call_parameters.names:
                kwargs["training"] = training
            if not self.built:
                self._build_for(inputs, kwargs)
            outputs = self._call_with_masks(inputs, args, kwargs)
            if self.activity_regularizer is not None:
                penalties.add_activity(self, outputs)
            if self._first_shapes is None or modes.in_trial:
                self._note_shapes(outputs)
            return outputs
        except (ValueError, TypeError, IndexError) as error:
            if not str(error).startswith(f"{self!r}: "):  # as it does after a trial run
                name_in_error(repr(self), error)
            raise
        finally:
            context.training = inherited
            if outermost:
                context.calling = False

    def _must_switch_device(self) -> bool:
        """For a call that comes from another device. A layer without weights runs on any."""
        self._require_init()
        self._follow_if_new()
        if self._placed_on == modes.device:
            return False
        anywhere = self.built and not self.weights
        if not context.calling:
            return not anywhere or "_placed_on" in vars(self)
        if anywhere:
            return False
        raise ValueError(
            f'{self!r} is on "{self._placed_on}", but is called by a layer on "{modes.device}". '
            "Call to(device) on the outermost layer or model, which moves all that it holds in "
            "attributes, and on any layer that it uses without holding it."
        )

    def _call_with_masks(self, inputs: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        plain = isinstance(inputs, Tensor) and inputs.mask is None
        mask = None if plain else masking.masks_of(inputs)
        if mask is None and not self._computes_mask and "constants" not in kwargs:
            return self.call(inputs, *args, **kwargs)
        takes_mask = "mask" in self._call_parameters.names
        stepwise = self.supports_masking and not takes_mask
        # A cell answers for the masks of its constants, such as an attention memory.
        if (
            (mask is not None or "constants" in kwargs)
            and modes.watching_masks
            and self._honours_masks()
        ):
            return self._call_watched(False, inputs, args, kwargs)
        if mask is not None:
            if takes_mask:
                kwargs["mask"] = mask
            elif stepwise and not self._computes_mask and masking.is_zeroing_padding(self.call):
                return self.call(inputs, *args, **kwargs)
            elif stepwise or self._computes_mask:
                inputs = nest.map_leaves(masking.zero_padding, inputs)
            elif not self._masks_left_to_nested_layers:
                raise ValueError(
                    "got a masked input but does not support masking. Set supports_masking = True "
                    "if it treats each step by itself, or give its call a mask parameter."
                )
        outputs = self.call(inputs, *args, **kwargs)
        if self._computes_mask:
            output_mask = self.compute_mask(inputs, mask)
            if mask is None and output_mask is None:
                return outputs
            outputs = masking.with_masks(outputs, output_mask)
        elif mask is None or not self.supports_masking:
            return outputs
        elif isinstance(mask, Tensor):
            outputs = masking.with_masks(outputs, mask)
        return nest.map_leaves(masking.zero_padding, outputs) if stepwise else outputs

    def _honours_masks(self) -> bool:
        return self.supports_masking or self._computes_mask or "mask" in self._call_parameters.names

    def _call_watched(
        self, watched: bool, inputs: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """If `watched`, an op that loses a mask meanwhile raises."""
        outer, modes.watching_masks = modes.watching_masks, watched
        try:
            return Layer._call_with_masks(self, inputs, args, kwargs)
        finally:
            modes.watching_masks = outer

    def _build_for(self, inputs: Any, kwargs: dict[str, Any]) -> None:
        shape, declared = calling.shapes_of(inputs), self._declared_shape
        if declared is not None and not inference.fits(shape, declared):
            raise ValueError(f"expected an input of shape {declared}, as declared, got {shape}")
        shapes = {f"{key}_shape": calling.shapes_of(arg) for key, arg in kwargs.items()}
        self.build_from_shapes(shape, **shapes)

    def build_from_shapes(self, input_shape: Any, **other_shapes: Any) -> None:
        """`build`, if it has not run, with those of `other_shapes` that it names."""
        wanted = calling.parameters_of(type(self).build).names
        chosen = {key: other_shapes.get(key) for key in wanted if key.endswith("_shape")}
        once(type(self).build)(self, input_shape, **chosen)

    def _note_shapes(self, outputs: Any) -> None:
        shapes = tuple(y.shape for y in nest.leaves(outputs) if isinstance(y, Tensor))
        earlier = self._first_shapes or shapes
        if list(map(len, earlier)) == list(map(len, shapes)):
            self._first_shapes = tuple(map(inference.merged_shape, earlier, shapes))

    def add_loss(self, loss: Any) -> None:
        """In `call`: add a tensor, or each of a list, to `losses`. Its real elements are summed.

        In the step of a recurrent cell it is averaged over the real steps. There it is one value a
        row, (batch, ...), or if the rows are padded alike it may be a single number.
        """
        if symbolic.among(loss) or sys._getframe(1).f_code.co_name in ("__init__", "build"):
            raise ValueError(
                "add_loss adds to the loss of one batch, so it belongs in a layer's call. For a "
                "penalty on a weight, give add_weight a regularizer."
            )
        for part in nest.leaves(loss) or [loss]:
            penalties.add(self, part)

    @property
    def losses(self) -> list[Tensor]:
        """What this layer and those in it added in their latest call in this thread, then the
        penalty of each trainable weight that has a regularizer."""
        added = penalties.added_by(self.flatten_layers()) if context.losses else []
        weights = [w for w in self.trainable_weights if w.regularizer is not None]
        found = [entry.value for entry in added]
        if weights:
            with self._on_own_device():
                found += [w.regularizer(w) for w in weights]  # type: ignore[misc]
        return found

    def _call_symbolically(self, inputs: Any, args: Any, kwargs: Any, training: Any) -> Any:
        args, kwargs = symbolic.with_constants_fixed(((inputs, *args), kwargs))
        if not self.built:
            self._build_for(inputs, kwargs)
        specs = self._output_specs(*symbolic.specs_of((args, kwargs)))
        if training is not None:
            kwargs["training"] = training
        return symbolic.Call(self, args, kwargs, specs).results

    def compute_output_shape(self, input_shape: Any) -> Any:
        """The output's shape, or a nest of them, from a trial run, which also builds the layer."""
        if not self.built:
            self.build_from_shapes(input_shape)
        specs = inference.specs_for(input_shape, self.dtype)
        results = inference.run_specs(self, (specs,), {}, self._arguments)
        return nest.map_leaves(lambda spec: spec.shape, results)

    def _output_specs(self, args: Any, kwargs: dict[str, Any]) -> Any:
        return inference.layer_specs(self, args, kwargs)

    def _first_call(self) -> Any:
        if not self._symbolic_calls:
            raise AttributeError(f"{self!r} has not been called on a symbolic value, from nk.Input")
        return self._symbolic_calls[0]

    @overridable
    def input(self) -> Any:
        """The symbolic input of this layer's first symbolic call."""
        return self._first_call().input

    @overridable
    def output(self) -> Any:
        """The symbolic output of this layer's first symbolic call."""
        return self._first_call().output
