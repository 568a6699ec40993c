"""The survey of speed leaves no public class out."""

import pytest

from benchmarks.workloads.wide import WORKLOADS
from nnkit import attention, layers, losses, optim, recurrent

BASES = layers.Layer, losses.Loss, optim.Optimizer
NOT_RUN_ALONE = {"Cell", "InputLayer", "Layer", "Loss", "Optimizer", "Transform"}
CELLS_OF_NAMED_LAYERS = {f"{name}Cell" for name in WORKLOADS}


@pytest.mark.parametrize("package", [layers, recurrent, attention, losses, optim])
def test_every_public_class_has_a_case(package):
    public = [getattr(package, name) for name in package.__all__]
    names = {x.__name__ for x in public if isinstance(x, type) and issubclass(x, BASES)}
    assert names - NOT_RUN_ALONE - CELLS_OF_NAMED_LAYERS - WORKLOADS.keys() == set()
