"""`Feed`: what `fit`, `evaluate` and `predict` need of any kind of data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from ...tensor.random import Seed

Batch: TypeAlias = tuple[Any, ...]  # (x,), (x, y) or (x, y, sample_weight), as nests of tensors


class Feed:
    """A source of batches."""

    indexable = False
    """Whether the seed alone fixes the batches, so that a pass can resume at any of them."""
    one_shot = False
    """Whether, like a generator, it cannot start again: a new pass goes on from the last."""

    @property
    def batch_count(self) -> int | None:
        """The number of batches in a pass, if it is known."""
        raise NotImplementedError

    def batches(self, shuffle_seed: int | None = None, start: int = 0) -> Iterator[Batch]:
        """One pass from batch number `start`: in the data's order or one that the seed fixes."""
        raise NotImplementedError

    def selection(self, shuffle_seed: int | None, number: int) -> list[int] | int | None:
        """What that batch of a pass is in the user's data: some rows, or one item. For errors."""
        return None

    def in_any_order(self) -> Feed:
        """The same data, free to regroup its rows to save padding even when not shuffled."""
        return self

    def keep_on_cuda(self) -> None:
        """Copy to the GPU once what fits there. Other batches are moved one by one."""

    def without_hooks(self) -> Feed:
        """The same data, for a look that its `on_epoch_begin` and `on_epoch_end` do not see."""
        return self

    def with_batch_size(self, batch_size: int) -> Feed:
        """The same data in batches of another size."""
        raise ValueError("cannot change the batch size of data that comes in batches")

    def split(self, fraction: float, seed: Seed) -> tuple[Feed, Feed]:
        """Training rows and `fraction` of validation rows: the last, or with a seed random ones."""
        raise ValueError(
            "validation_split needs data with rows, got data that comes in batches. Pass "
            "validation_data instead."
        )

    def warn_of_untrained_classes(self, held_out: Feed) -> None:
        """Splitting off the tail of sorted data validates on classes that training never sees."""

    def assembled(self, outputs: Iterable[Any], of_all: bool = False) -> Any:
        """The outputs of the unshuffled batches, joined in the rows' order and nested alike.

        Each is an array, or a list with an array for each row where their lengths vary. `of_all`
        says that no batch is expected to be left out, so that room for all can be made at once.
        """
        raise NotImplementedError
