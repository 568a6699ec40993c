"""Objects that remember how they were made, so that a model file can make them again."""

from __future__ import annotations

import dis
import functools
import inspect
import threading
from collections.abc import Iterator, MappingView
from typing import Any, ClassVar, NamedTuple, Self

from ..tensor import nest
from ..tensor.core import Tensor

POSITIONAL = "*args"
"""The key, in a config, of arguments that have no name."""


class _Rebuilding(threading.local):
    sandbox: Any = None  # while this thread makes a saved model again: see training/saving


rebuilding = _Rebuilding()


class ClassKey(NamedTuple):
    """What tells one class from another."""

    module: str
    qualname: str
    variant: str


subclasses: dict[ClassKey, type[Configurable]] = {}
"""Every subclass of `Configurable`. One that is defined again replaces the earlier one."""


class Spent(NamedTuple):
    """Stands for an argument that can be neither copied nor read again, such as a generator."""

    kind: str


class AsGiven(dict[str, Any]):
    """A config whose layers `from_config` is to use themselves, and not make anew."""


class Configurable:
    """Notes the arguments of its constructor, so that it saves without a `get_config` of its own.

    Attributes
    ----------
    not_saved : names of attributes that saving leaves out, such as caches. Set it on the class.
    """

    not_saved: ClassVar[tuple[str, ...]] = ()
    _class_key: ClassVar[ClassKey]
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._class_key = ClassKey(cls.__module__, cls.__qualname__, _variant(cls))
        subclasses.pop(cls._class_key, None)  # so that the newest comes last
        subclasses[cls._class_key] = cls

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        vars(instance)["_arguments"] = _snapshot(args), _snapshot(kwargs)
        if rebuilding.sandbox is not None:
            rebuilding.sandbox.admit(instance)
        return instance

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments by name, as they were given. Objects among them are shared.

        An override that calls this gets them less those that only its own class knows of.
        """
        kind: Any = type(self)
        parameters = _parameters(kind)
        config = {p.name: p.default for p in parameters if p.default is not p.empty}
        given = given_arguments(self)
        config = given if POSITIONAL in given else config | given
        if not is_built_in(kind.get_config):
            own = {p.name for p in parameters if not _known_to_base(kind, p.name)}
            config = {name: value for name, value in config.items() if name not in own}
        if hasattr(self, "trainable"):  # a layer
            open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters)
            for name in ("name", "trainable"):
                if open_ended or name in config:
                    config[name] = getattr(self, name)
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """A new object from the result of `get_config`, with new layers for those in there."""
        return construct(cls, renewed(config))


def renewed(config: dict[str, Any], made: dict[int, Any] | None = None) -> AsGiven:
    """`config` with a new layer, from its own config, for each. Shared ones stay shared."""
    if isinstance(config, AsGiven):
        return config
    layers = {} if made is None else made

    def anew(part: Any) -> Any:
        if isinstance(part, Tensor) and hasattr(part, "trainable"):
            raise ValueError(
                f"from_config cannot make anew what was given {part!r}; use copy.deepcopy"
            )
        if not (isinstance(part, Configurable) and hasattr(part, "trainable")):
            return part
        if id(part) not in layers:
            own = renewed(part.get_config(), layers)
            layers[id(part)] = part, type(part).from_config(as_given(own))
        return layers[id(part)][1]

    return AsGiven(nest.map_leaves(anew, dict(config)))


def as_given(config: dict[str, Any]) -> AsGiven:
    """A functional model's config has its layers one level down."""
    return AsGiven(
        {k: AsGiven(x) if type(x) is dict and k == "graph" else x for k, x in config.items()}
    )


def serialize(thing: Any) -> Any:
    """For a `get_config` written for Keras. A config here holds objects as they are."""
    return thing


def construct(kind: Any, arguments: dict[str, Any]) -> Any:
    keywords = dict(arguments)
    return kind(*keywords.pop(POSITIONAL, ()), **keywords)


def given_arguments(instance: Configurable) -> dict[str, Any]:
    """What the constructor got, by name where the arguments have names."""
    args, kwargs = _snapshot(instance._arguments)
    kind: type = type(instance)
    parameters = _parameters(kind)[: len(args)]
    names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    if len(names) < len(args):
        return {POSITIONAL: args, **kwargs}
    return dict(zip(names, args, strict=True)) | kwargs


def is_built_in(thing: Any) -> bool:
    """Whether a class or function is nnkit's own."""
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "nnkit"


@functools.cache
def assigned_by(kind: type) -> set[str]:
    """The attributes that the methods of this very class assign, as Python 3.13 would list them."""
    methods = [getattr(member, "fset", member) for member in vars(kind).values()]
    return {
        instruction.argval
        for method in filter(inspect.isfunction, methods)
        for instruction in dis.get_instructions(inspect.unwrap(method))
        if instruction.opname == "STORE_ATTR"
    }


def refuse_taken_names(kind: type) -> None:
    """A user's private method would replace one of nnkit's, or be hidden by an attribute."""
    private = [name for name in vars(kind) if name[0] == "_" and name[:2] != "__"]
    for base in filter(is_built_in, kind.__mro__) if private and not is_built_in(kind) else ():
        for name in private:
            if name in vars(base) or name in assigned_by(base):
                raise TypeError(
                    f"{kind.__name__} defines {name}, which its base class {base.__name__} uses "
                    "for itself. Give it another name."
                )


@functools.cache
def _parameters(kind: type) -> list[inspect.Parameter]:
    if kind.__init__ is object.__init__:  # type: ignore[misc]
        return []
    found = list(inspect.signature(kind.__init__).parameters.values())[1:]  # type: ignore[misc]
    if found and found[0].kind is found[0].VAR_POSITIONAL and hasattr(kind, "cell_class"):
        return _parameters(kind.cell_class) + found[1:]  # LSTM and its like hand theirs on
    return found


def _known_to_base(kind: type, name: str) -> bool:
    return any(
        p.name == name for base in kind.__mro__ if is_built_in(base) for p in _parameters(base)
    )


def _snapshot(value: Any) -> Any:
    """Containers are copied, since the caller or the constructor may go on to change them."""
    kind = type(value)
    if kind is dict:
        return {key: _snapshot(item) for key, item in value.items()}
    if kind in (list, tuple, set):
        return kind(map(_snapshot, value))
    if isinstance(value, MappingView):
        return list(value)  # type: ignore[call-overload]
    return Spent(kind.__name__) if isinstance(value, Iterator) else value


def _variant(kind: type) -> str:
    """The plain values that set apart the classes which one function makes."""
    if "<locals>" not in kind.__qualname__:
        return ""
    values = {name: value for name, value in vars(kind).items() if not name.startswith("_")}
    for method in filter(inspect.isfunction, vars(kind).values()):
        for name, cell in zip(method.__code__.co_freevars, method.__closure__ or (), strict=True):
            if cell != type(cell)():  # an empty cell awaits a later assignment
                values[name] = cell.cell_contents
    plain = {name: x for name, x in values.items() if type(x) in (bool, int, float, str)}
    return ", ".join(f"{name}={value!r}" for name, value in sorted(plain.items()))
