"""Convolutions, pooling and resizing."""

from __future__ import annotations

from .cases import LayerCase

CASES: dict[str, LayerCase] = {}
