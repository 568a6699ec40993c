"""`scan` and `jit`: trace, differentiate, schedule, generate."""

from . import draws, large_ops, large_pointwise
from .api import eager, jit, scan, scan_layer
from .cpu.threads import get_num_threads, set_num_threads
from .errors import FallbackWarning, ImpureStepError
from .explaining import explain
from .plans import compilation_count

draws.install()
large_ops.install()
large_pointwise.install()

__all__ = [
    "FallbackWarning",
    "ImpureStepError",
    "compilation_count",
    "eager",
    "explain",
    "get_num_threads",
    "jit",
    "scan",
    "scan_layer",
    "set_num_threads",
]
