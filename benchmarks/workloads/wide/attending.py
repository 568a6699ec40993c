"""The attention layers."""

from __future__ import annotations

from .cases import LayerCase

CASES: dict[str, LayerCase] = {}
