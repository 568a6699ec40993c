"""A loss or metric is written once, as a function. Its options become those of its class."""

from __future__ import annotations

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from ..layers.arguments import is_whole, unexpected
from ..layers.checks import name_in_error
from ..tensor.core import Tensor, TensorLike
from .fusing import fused_values
from .items import ItemFunction, item_values


def _number(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, numbers.Real) and math.isfinite(value) and test(value)


NEGATIVE = "negative"  # as `ignore_class`: every label below 0
_FLAG = "True or False", lambda value: value in (True, False)
_NOT_NEGATIVE = "a number from 0 up", _number(lambda value: value >= 0)
_POSITIVE = "a positive number", _number(lambda value: value > 0)
_COUNT = "a positive integer", lambda value: is_whole(value) and value > 0
_INDEX = "an integer from 0 up", lambda value: is_whole(value) and value >= 0
_SHARE = "from 0 to 1", _number(lambda value: 0 <= value <= 1)
_WEIGHTS = "numbers from 0 up", lambda value: all(map(_NOT_NEGATIVE[1], np.ravel(value)))
_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "alpha": _WEIGHTS,
    "apply_class_balancing": _FLAG,
    "axis": ("an integer", is_whole),
    "beta": _POSITIVE,
    "blank": _INDEX,
    "class_id": _INDEX,
    "class_weights": _WEIGHTS,
    "delta": _POSITIVE,
    "from_logits": _FLAG,
    "from_sorted_ids": _FLAG,
    "gamma": _NOT_NEGATIVE,
    "ignore_class": ('an integer or "negative"', lambda x: is_whole(x) or str(x) == NEGATIVE),
    "k": _COUNT,
    "label_smoothing": _SHARE,
    "margin": _NOT_NEGATIVE,
    "multi_label": _FLAG,
    "multilabel": _FLAG,
    "normalize": _FLAG,
    "num_classes": _COUNT,
    "num_labels": _COUNT,
    "num_regressors": _INDEX,
    "num_thresholds": ("an integer from 2 to 100000", lambda n: is_whole(n) and 1 < n <= 100_000),
    "sampled": _FLAG,
    "self_label_threshold": _SHARE,
    "temperature": _NOT_NEGATIVE,
    "threshold": ("a number", _number(lambda value: True)),
    "top_k": _COUNT,
}
_MAY_BE_NONE = {
    "blank", "class_id", "class_weights", "ignore_class", "num_classes", "num_labels",
    "self_label_threshold", "threshold", "top_k",
}  # fmt: skip


def check_options(owner: str, **options: Any) -> None:
    """An option's name means the same in every loss and metric, and so has one rule."""
    for name, value in options.items():
        expected, test = _RULES[name]
        if not (name in _MAY_BE_NONE if value is None else test(value)):
            raise unexpected(owner, f"{name} to be {expected}", value)


def per_item(function: ItemFunction) -> ItemFunction:
    """Decorator: `function(y_true, y_pred, ...)` never sees padding, and gives 0 for it."""
    return _guarded(function, fuses=False)


def fused_per_item(function: ItemFunction) -> ItemFunction:
    """`per_item`, for a module's function that reads values only through `targets.to_check`."""
    return _guarded(function, fuses=True)


def _guarded(function: ItemFunction, fuses: bool) -> ItemFunction:
    signature, defaults = inspect.signature(function), _defaults(function)

    @functools.wraps(function)
    def guarded(y_true: TensorLike, y_pred: TensorLike, *args: Any, **options: Any) -> Tensor:
        if args or not options.keys() <= defaults.keys():
            options = dict(
                [*signature.bind(y_true, y_pred, *args, **options).arguments.items()][2:]
            )
        check_options(function.__name__, **options)
        return values_by(guarded, y_true, y_pred, defaults | options)

    guarded.fuses = fuses  # type: ignore[attr-defined]
    return guarded


def _defaults(function: ItemFunction) -> dict[str, Any]:
    """Of the options."""
    return {p.name: p.default for p in [*inspect.signature(function).parameters.values()][2:]}


def values_by(
    function: Any,
    y_true: TensorLike,
    y_pred: TensorLike,
    options: dict[str, Any],
    dtype: np.dtype | None = None,
) -> Tensor:
    """The values of a `per_item` function, given all of its options, checked and in their order."""
    axis = options.get("axis", -1)
    if function.fuses:
        return fused_values(function, y_true, y_pred, options.values(), axis, dtype)
    with_options = functools.partial(function.__wrapped__, **options)
    return item_values(with_options, y_true, y_pred, axis, dtype)


class FromFunction:
    """`class Huber(Base, function=huber)` takes the options of `huber`, and keeps them as
    attributes. They come after the arguments named in `first`, and before the `_common` ones.
    """

    _common: ClassVar[Mapping[str, Any]]
    _first: ClassVar[tuple[str, ...]] = ()
    _function: ClassVar[ItemFunction]
    _formula: ClassVar[ItemFunction]
    """The function without its care for padding."""
    _options: tuple[str, ...]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def __init_subclass__(
        cls,
        function: ItemFunction | None = None,
        name: str | None = None,
        first: tuple[str, ...] = (),
        **others: Any,
    ) -> None:
        super().__init_subclass__(**others)
        if function is None:
            return
        formula, own = inspect.unwrap(function), _defaults(function)
        defaults = {**own, **cls._common, "name": name or function.__name__}
        order = dict.fromkeys([*(first or cls._first), *defaults])
        cls._function, cls._formula = staticmethod(function), staticmethod(formula)
        cls._options = tuple(own)
        cls.__init__ = _constructor(cls, {key: defaults[key] for key in order})  # type: ignore[method-assign]

    def _option_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._options}


def _constructor(cls: Any, defaults: dict[str, Any]) -> Any:
    parameter = functools.partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = inspect.Signature(
        [parameter("self"), *[parameter(name, default=value) for name, value in defaults.items()]]
    )

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        try:
            given = {**defaults, **signature.bind(self, *args, **kwargs).arguments}
        except TypeError as error:
            name_in_error(cls.__name__, error)
            raise
        options = {name: given[name] for name in cls._options}
        check_options(cls.__name__, **options)
        vars(self).update(options)
        super(cls, self).__init__(**{name: given[name] for name in cls._common})

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return __init__
