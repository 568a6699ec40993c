"""Printing tables, a line at a time."""

from __future__ import annotations


def heading(title: str, columns: str) -> None:
    """`columns` are joined by " | "."""
    print(f"\n### {title}\n\n| {columns} |\n{'|---' * (columns.count('|') + 1)}|", flush=True)


def line(*cells: object) -> None:
    """Tuples lose their brackets."""
    texts = [str(cell).strip("()") if isinstance(cell, tuple) else str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


def ms(seconds: float) -> str:
    """Milliseconds, to three digits."""
    return f"{seconds * 1000:.3g}" if seconds < 0.1 else f"{seconds * 1000:.0f}"
