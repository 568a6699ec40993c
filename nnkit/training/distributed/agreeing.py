"""Keeping the ranks of a `fit` alike: the same job, the same batches, the same model."""

from __future__ import annotations

import itertools
import tempfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import saving
from ..callbacks.fingerprints import arrays_of, data_digest, model_description
from ..feeding import Batch
from ..feeding.streams import StreamFeed
from ..passes import Passes
from .world import World

if TYPE_CHECKING:
    from ..fitting import Fitting
    from ..run import TrainingRun


_GIVE_ALL_DATA = (
    "Give every rank all the data, and seed what shuffles, splits or augments it; fit shares out "
    "each batch."
)


def is_made_as_it_goes(data: Passes) -> bool:
    """Such data may change by being read, so each batch is compared when its turn comes."""
    return isinstance(data.feed, StreamFeed)


def require_same_job(world: World, run: TrainingRun) -> None:
    """Ranks that differ in any of this would wait for each other, or drop and leak rows."""
    data = run.all_data()
    job = [
        f"the epochs {run.epochs.start} to {run.epochs.stop}",
        f"the callbacks {[type(callback).__name__ for callback in run.listeners.callbacks]}",
        *(
            f"{role} data in {x.feed.batch_count} batches, steps={x.steps} and shuffle={x.shuffle}"
            for role, x in data.items()
        ),
        *model_description(run.model),
    ]
    digests = {role: is_made_as_it_goes(x) or data_digest(x) for role, x in data.items()}
    first, *others = world.gathered((job, digests))
    for rank, (theirs, their_digests) in enumerate(others, 1):
        for ours, other in itertools.zip_longest(first[0], theirs, fillvalue="nothing more"):
            if ours != other:
                raise ValueError(
                    f"fit: expected the same call on all ranks, but rank 0 has {ours} where rank "
                    f"{rank} has {other}"
                )
        for role in (role for role in data if first[1][role] != their_digests[role]):
            raise ValueError(
                f"fit: rank {rank} has other {role} data than rank 0. {_GIVE_ALL_DATA}"
            )


def require_same_batch(world: World, batch: Batch) -> None:
    checksum, checksums = 0, np.zeros(world.size, np.int64)
    for array in arrays_of(batch):
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    checksums[world.rank] = checksum
    checksums = world.summed(checksums)
    for rank in np.flatnonzero(checksums != checksums[0]):
        raise ValueError(f"fit: rank {rank} has another batch than rank 0. {_GIVE_ALL_DATA}")


def copy_model_of_first(world: World, model: Fitting) -> None:
    """Its weights, optimizers and random streams, as a backup would hold them."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rank-0.h5")
        if world.rank == 0:
            saving.save_state(model, path)
            world.from_first(np.fromfile(path, np.uint8))
        else:
            world.from_first(None).tofile(path)
            saving.restore(model, path)


def copy_weights_of_first(world: World, model: Fitting) -> None:
    """For what layers assign from their own rows, and for machines that round differently."""
    own = [weight.numpy() for weight in model.weights]
    first, model._run_stream.draws = world.from_first((own, model._run_stream.draws))
    strays = []
    for weight, ours, theirs in zip(model.weights, own, first, strict=True):
        if ours is theirs or np.array_equal(ours, theirs):
            continue
        if weight.trainable and not np.allclose(ours, theirs, 1e-3, 1e-5, equal_nan=True):
            strays.append(weight.name)
        weight.assign(theirs)
    for name in itertools.chain(*world.gathered(strays[:1])):
        raise ValueError(
            f"fit: the ranks have come to differ in the weight {name}. Change trainable weights "
            "only through an optimizer, with the same settings on all ranks."
        )
