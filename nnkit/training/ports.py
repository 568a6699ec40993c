"""Matching targets, losses and inputs to a model's several outputs or inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

Path = tuple[Any, ...]
_NESTS = (list, tuple, dict)


def walk(nested: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each leaf with the keys that lead to it. Dicts go in the order of their keys, as in Keras."""
    if isinstance(nested, _NESTS):
        keys = sorted(nested, key=str) if isinstance(nested, dict) else range(len(nested))
        for key in keys:
            yield from walk(nested[key], (*path, key))
    elif nested is not None:
        yield path, nested


def in_order(nested: Any) -> list[Any]:
    return [leaf for _, leaf in walk(nested)]


class Ports:
    """The inputs or the outputs of a model: how they are nested, and their names.

    One in a dict is named by its key; others by `names`, or else output_1, output_2 and so on.
    """

    def __init__(self, kind: str, nested: Any, names: Sequence[str] = ()) -> None:
        self.kind = kind
        self.paths = [path for path, _ in walk(nested)]
        self._positions = {path: position for position, path in enumerate(self.paths)}
        self._skeleton = _skeleton(nested)
        self.is_flat_list = self._skeleton == [...] * len(self.paths)
        if len(names) != len(self.paths):
            names = [f"{kind}_{position}" for position in range(1, len(self.paths) + 1)]
        self.names: list[str] = []
        for path, name in zip(self.paths, names, strict=True):
            keyed = path and isinstance(path[-1], str)
            stem = name = "/".join(map(str, path if keyed else (*path[:-1], name)))
            serial = 0
            while name in self.names:
                serial += 1
                name = f"{stem}_{serial}"
            self.names.append(name)

    def __len__(self) -> int:
        return len(self.paths)

    def spread(self, role: str, given: Any, one_for_all: bool = False) -> list[Any]:
        """The part of `given` for each port, or None. `given` is nested like the ports, or is a
        dict by name or a flat list. With `one_for_all`, a single thing serves all below it."""
        parts: list[Any] = [None] * len(self)
        if isinstance(given, dict) and given.keys() <= set(self.names):
            return [given.get(name) for name in self.names]
        if len(self) == 1 and not isinstance(given, _NESTS):
            return [given]
        if self._place(given, self._skeleton, (), parts, one_for_all):
            return parts
        if isinstance(given, (list, tuple)) and len(given) == len(self):
            if _is_sorted(self._skeleton):
                return list(given)
            raise ValueError(f"expected {role} as a dict, like the {self.kind}s {self.names}")
        raise ValueError(
            f"expected {role} for the {len(self)} {self.kind}{'s' * (len(self) != 1)} "
            f"{self.names}, in a list or in a dict by name, got {_described(given)}"
        )

    def _place(self, given: Any, skeleton: Any, path: Path, parts: list[Any], shared: bool) -> bool:
        if given is None:
            return True
        if skeleton is None:
            return False
        if skeleton is ...:
            parts[self._positions[path]] = given
            return bool(path) and not isinstance(given, dict)
        keys = list(skeleton if isinstance(skeleton, dict) else range(len(skeleton)))
        if shared and not isinstance(given, _NESTS):
            given = {key: given for key in keys if skeleton[key] is not None}
        elif isinstance(given, (list, tuple)) and isinstance(skeleton, list):
            if len(given) != len(keys):
                return False
            given = dict(enumerate(given))
        return (
            isinstance(given, dict)
            and given.keys() <= set(keys)
            and all(
                self._place(x, skeleton[k], (*path, k), parts, shared) for k, x in given.items()
            )
        )


def _skeleton(nested: Any) -> Any:
    if isinstance(nested, dict):
        return {key: _skeleton(item) for key, item in nested.items()}
    if isinstance(nested, (list, tuple)):
        return list(map(_skeleton, nested))
    return None if nested is None else ...


def _is_sorted(skeleton: Any) -> bool:
    """Otherwise a list could mean the order of writing, or Keras's order, which is by key."""
    if isinstance(skeleton, dict):
        return list(skeleton) == sorted(skeleton, key=str) and _is_sorted(list(skeleton.values()))
    return not isinstance(skeleton, list) or all(map(_is_sorted, skeleton))


def _described(given: Any) -> str:
    if isinstance(given, dict):
        return f"the keys {list(given)}"
    return f"a list of {len(given)}" if isinstance(given, (list, tuple)) else "a single one"
