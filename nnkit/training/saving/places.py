"""Where each weight sits in a model, which shows when a file lists them in another order."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from ...layers.config import is_built_in
from ...layers.layer import Layer
from ...layers.names import snake_case
from ...layers.weight import Weight
from .errors import Refusal
from .fields import fields_of, held_by


def places_of(model: Layer) -> list[str]:
    """A path for each of `model.weights`, which does not depend on the order of named parts."""
    found: dict[int, str] = {id(model): ""}
    waiting = [model]
    for layer in waiting:
        for label, part in sorted(_labelled(layer).items()):
            if id(part) not in found:
                found[id(part)] = f"{found[id(layer)]}/{label}"
                waiting += [part] if isinstance(part, Layer) else []
    return [found.get(id(weight), "") for weight in model.weights]


def _labelled(layer: Layer) -> dict[str, Any]:
    """By the user's attribute, or else by a name that the user chose, or by kind and number."""
    parts = {
        id(x): x
        for x in (
            *layer._own_trainable_weights,
            *layer._own_fixed_weights,
            *layer._inventory().children,
        )
    }
    labelled = {}
    if not is_built_in(type(layer)):
        for path, part in held_by(fields_of(layer)):
            named = all(type(key) in (int, str) for key in path) and path[0][0] != "#"
            if named and isinstance(part, Layer | Weight):
                labelled[".".join(map(str, path))] = part
                parts.pop(id(part), None)
    counts: Counter[str] = Counter()
    for part in parts.values():
        stem = snake_case(type(part).__name__)
        if isinstance(part, Layer) and not re.fullmatch(rf"{stem}(_\d+)?", part.name):
            stem = part.name
        counts[stem] += 1
        labelled[f"{stem}#{counts[stem]}"] = part
    return labelled


def in_model_order(model: Layer, manifest: dict[str, Any], movable: bool) -> dict[str, Any]:
    """If the file has the same places in another order, its weights go by place."""
    mine, theirs = places_of(model), manifest.get("places", [])
    if mine == theirs or sorted(mine) != sorted(theirs) or len(set(mine)) < len(mine):
        return manifest
    if not movable or manifest["buffers"]:
        here, there = next(pair for pair in zip(mine, theirs, strict=True) if pair[0] != pair[1])
        raise Refusal(f"it has the weight {there} where {model!r} has {here}; restore that order")
    entries = dict(zip(theirs, manifest["weights"], strict=True))
    return manifest | {"weights": [entries[place] for place in mine]}
