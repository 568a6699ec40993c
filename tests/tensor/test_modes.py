"""Modes belong to a thread, and nnkit leaves the process as it found it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import nnkit as nk
from nnkit.tensor.modes import switched

w = nk.Tensor(2.0, requires_grad=True)


def records():
    return (w * w).requires_grad


def test_no_grad_nests_decorates_and_survives_an_error():
    with pytest.raises(KeyError), nk.no_grad():
        with nk.no_grad():
            assert not records()
        assert not records()
        raise KeyError
    assert not nk.no_grad()(records)()
    assert records()


@pytest.mark.parametrize("place", [("__enter__", "return"), ("__exit__", "call")])
def test_ctrl_c_at_the_edge_of_a_context_leaves_no_mode_switched(place):
    def interrupt(frame, event, _):
        if (frame.f_code.co_name, event) == place:
            raise KeyboardInterrupt

    with switched("recording", True):  # so that a failure spoils no other test
        try:
            sys.setprofile(interrupt)
            with nk.no_grad():
                pass
        except KeyboardInterrupt:
            interrupted = True
        finally:
            sys.setprofile(None)
        assert interrupted and records()


def test_modes_belong_to_a_thread():
    def nan_gradient():
        return nk.grad(w * float("nan"), w)[0]

    with ThreadPoolExecutor(1) as pool, nk.no_grad(), nk.detect_anomaly():
        assert pool.submit(records).result()
        assert nk.isnan(pool.submit(nan_gradient).result())


def test_threads_differentiate_by_one_weight_at_once():
    def slope(factor):
        return {nk.grad(w * w * factor, w)[0].item() for _ in range(200)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slope, range(4))) == [{0}, {4}, {8}, {12}]


SIDE_EFFECTS = """
import os, random, sys, warnings
import numpy as np
from threadpoolctl import threadpool_info

def state():
    _, words, *rest = np.random.get_state()
    denormal = float(np.float32(1e-40) * np.float32(1))
    pools = [pool["num_threads"] for pool in threadpool_info()]
    settings = np.geterr(), np.get_printoptions(), dict(os.environ)
    return words.tolist(), rest, random.getstate(), denormal, pools, settings

before = state()
import nnkit as nk
nk.seed(0)
x = nk.Tensor(nk.random.normal((4, 4)), requires_grad=True)
nk.softmax(x @ x).max().backward()
assert state() == before
assert not {"cupy", "torch", "jax", "keras"} & set(sys.modules)

if hasattr(os, "fork"):
    if os.fork() == 0:
        os._exit(int(nk.random.randint((), 7, 8)))
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
"""


def test_no_global_side_effects_and_draws_work_after_fork():
    root = Path(nk.__file__).parents[1]
    subprocess.run([sys.executable, "-c", SIDE_EFFECTS], cwd=root, check=True, timeout=120)
