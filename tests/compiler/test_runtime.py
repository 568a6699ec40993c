"""Compiled code among threads, processes and signals, and the memory that it holds."""

import contextlib
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnkit as nk
from nnkit import recurrent
from nnkit.compiler import plans, purity
from nnkit.compiler.cpu import interpreter, memory, runtime, threads
from nnkit.compiler.resident import make_resident
from tests.helpers import bytes_gained

X = np.random.default_rng(0).normal(size=(24, 30, 16)).astype("float32")


def outputs_and_gradients(layer):
    y = layer(X)
    return [x.numpy() for x in [y, *nk.grad(y.sum(), layer.trainable_weights)]]


def test_callers_in_many_threads_get_the_same_bits(tiny_pieces):
    nk.set_num_threads(3)
    layer = recurrent.LSTM(24, return_sequences=True)
    expected = outputs_and_gradients(layer)
    with ThreadPoolExecutor(6) as pool:
        for found in pool.map(outputs_and_gradients, [layer] * 60):
            assert all(map(np.array_equal, found, expected))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_and_compiles(tiny_pieces):
    nk.set_num_threads(2)
    layer = recurrent.GRU(8)
    expected = outputs_and_gradients(layer)

    def child():
        same = all(map(np.array_equal, outputs_and_gradients(layer), expected))
        fresh = nk.jit(lambda x: x * x - x * x * x)(nk.Tensor(2.0)).item() == -4
        os._exit(0 if same and fresh and threading.active_count() == 2 else 1)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_a_long_scan_returns_to_python_often_enough_to_be_interrupted(monkeypatch):
    def launch(tables, span, *arrays):
        spans.append(span[3] - span[2])
        real(tables, span, *arrays)
        signal.raise_signal(signal.SIGINT)

    spans, w, real = [], nk.eye(512), runtime.crew().launch
    monkeypatch.setattr(runtime.crew(), "launch", launch)
    with pytest.raises(KeyboardInterrupt):
        nk.scan(lambda h, x: (h @ w + x, None), nk.ones((64, 512)), nk.zeros(1_000_000))
    assert len(spans) == 1 and spans[0] < 5000
    monkeypatch.undo()
    assert nk.scan(lambda h, x: (h @ w + x, None), nk.ones((64, 512)), nk.ones(2))[0].min() == 3


def test_so_does_one_of_tiny_steps(monkeypatch):
    def launch(tables, span, *arrays):
        spans.append(span[3] - span[2])

    spans, xs = [], np.broadcast_to(np.float32(1), 10**8)
    monkeypatch.setattr(runtime.crew(), "launch", launch)
    nk.scan(lambda h, x: (h + x, None), nk.ones((1, 1)), xs)
    assert sum(spans) == len(xs) and max(spans) <= 10**7


def test_native_code_takes_only_arrays_like_those_that_it_was_bound_to():
    a, b = np.zeros((4, 6), "float32"), np.zeros((), "int64")
    forms = interpreter.described([(x.shape, x.strides, x.dtype) for x in (a, b)])
    fits = runtime.crew().fits
    assert fits(forms, a, b) and fits(forms, a.copy(), b.copy())
    other_forms = [a[:3], a[:, :5], a[::-1], a[:, ::-1], a[None], a[0], a.view("int32"), b]
    for other in [*other_forms, a.T.copy().T, a.view(np.matrix), memoryview(a), None]:
        assert not fits(forms, other, b)
    assert not any([fits(forms, a), fits(forms, a, b, b), fits(forms, a, b[None]), fits(forms)])


def test_arrays_of_one_shape_may_change_their_strides_from_call_to_call():
    layer, base = nk.layers.Dense(3, use_bias=False), X[0, :12, :12]
    views = [base[:6, :6].copy(), base[:6, :6], base[::2, :6], base[:6, ::2], base[6:, 6:].T]
    for x in [*views, np.broadcast_to(base[0, :6], (6, 6)), *views]:
        np.testing.assert_allclose(layer(x), x @ layer.kernel.numpy(), atol=1e-5)


def test_a_numpy_scalar_as_data_is_not_read_as_an_array():
    scaled, weight = nk.jit(lambda x, w: x * w), nk.Tensor(2.0, requires_grad=True)
    for expected in (1.5, 1.0):
        weight.data = weight.data - np.float32(0.5)  # numpy gives no array for shape ()
        assert scaled(nk.ones(2), weight).tolist() == [expected] * 2
    nk.optim.SGD(0.25).apply([nk.Tensor(1.0)], [weight])
    assert weight.item() == 0.75


def test_a_resident_step_keeps_its_code_when_all_caches_forget_it():
    def step(carry, xs):
        return [carry[0] * 3 - xs[0]], carry[0]

    start = nk.Tensor(1.0)
    start.data = np.float32(2)
    resident = make_resident(step, step, [start], [nk.Tensor(1.0)])
    plan = plans.plan_for(resident._recording.loop)[0]
    code = weakref.ref(plan.forward((False,) * len(plan.inputs), "cpu").code._code)
    del plan
    purity._verified.clear()
    plans.clear_caches()
    gc.collect()
    assert code() is not None
    assert [resident(np.float32(1)).item() for _ in range(3)] == [2, 5, 14]


def test_the_floating_point_mode_is_left_alone():
    outputs_and_gradients(recurrent.LSTM(8))
    assert (np.full(4, 1e-30, "float32") * np.float32(1e-10) > 0).all()


def test_the_interpreter_exits_while_helpers_poll():
    code = "import nnkit as nk; nk.set_num_threads(4); nk.jit(nk.tanh)(nk.ones((999, 999)))"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_thread_count_follows_the_affinity(monkeypatch):
    monkeypatch.setattr(threads, "_preset", None)  # from OMP_NUM_THREADS
    allowed = os.sched_getaffinity(0)
    assert nk.get_num_threads() == len(allowed)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert nk.get_num_threads() == 1
    finally:
        os.sched_setaffinity(0, allowed)
    with pytest.raises(ValueError, match="thread count"):
        nk.set_num_threads(0)


def peak_bytes(function):
    function()
    gc.collect()
    memory._free.clear()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_inference_keeps_nothing_for_each_step():
    layer, x = recurrent.LSTM(64), nk.ones((8, 10_000, 8))
    one_state_a_step = 8 * 10_000 * 64 * 4
    assert peak_bytes(nk.no_grad()(lambda: layer(x))) < one_state_a_step / 10
    assert 4 * one_state_a_step < peak_bytes(lambda: layer(x)) < 8 * one_state_a_step


def test_the_pool_does_not_hoard_blocks_of_ever_new_sizes(monkeypatch):
    monkeypatch.setattr(memory, "_most_in_use", 0)

    def shrinking():
        for step in range(40):
            memory.allocator((int(20e6 * 0.79 ** (step % 20)) + step,), np.dtype("float32"))()

    assert peak_bytes(shrinking) < 2 * 80e6 + 60e6


def test_only_scratch_borrows_a_much_larger_block():
    memory._free.clear()
    address = memory.Arena([10**7]).lease().ctypes.data
    small = memory.Arena([2 * 10**6])
    assert small.borrow().ctypes.data == address != small.lease().ctypes.data


def test_training_steps_leave_nothing_behind_without_the_cycle_collector(no_cycle_collector):
    layer, x = recurrent.GRU(4), nk.ones((2, 3, 4))

    def step():
        layer(x).sum().backward()

    for _ in range(2000):  # fills the interpreter's own free lists
        step()
    assert bytes_gained(step) < 50_000


def test_small_calls_give_idle_blocks_back(monkeypatch):
    nk.jit(nk.tanh)(nk.ones((1000, 1000)))
    assert memory._free
    monkeypatch.setattr(memory, "_PATIENCE", 0)
    nk.jit(nk.tanh)(nk.ones((2, 2)))
    assert not memory._free


@pytest.mark.parametrize("batch", [1, 3])
def test_threads_split_the_products_of_a_small_batch(batch, tiny_pieces):
    layer, x = recurrent.LSTM(230, dtype="float64"), X[:batch]
    nk.set_num_threads(3)
    found = []
    for mode in (contextlib.nullcontext, nk.eager):
        with mode():
            y = layer(x)
            found.append([y, *nk.grad(y.sum(), layer.trainable_weights)])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-11)


@pytest.mark.parametrize("shape", [(300, 333), (7, 50, 301)])
def test_threads_share_the_kernels_of_rows_that_mix_and_change_no_bit(shape, monkeypatch):
    @nk.jit
    def standardised(x):
        centred = x - x.mean(0)
        return nk.cumsum(centred / nk.sqrt(nk.mean(centred * centred, 0)), 1)

    def results(count):
        nk.set_num_threads(count)
        y = standardised(x)
        return y.numpy(), nk.grad(y, x, grad_outputs=x.numpy())[0].numpy()

    x, woken = nk.Tensor(np.random.default_rng(0).normal(size=shape), requires_grad=True), []
    alone, wake = results(1), runtime.crew().wake
    monkeypatch.setattr(runtime.crew(), "wake", lambda count: (woken.append(count), wake(count)))
    assert all(map(np.array_equal, results(3), alone)) and woken == [2, 2]
    with nk.eager():
        np.testing.assert_allclose(alone, results(1), atol=1e-10)


@pytest.mark.parametrize("shape", [(700, 200), (50, 40, 9, 8)])
def test_a_large_embedding_gradient_has_numpys_bits(shape):
    rng = np.random.default_rng(0)
    lead = len(shape) // 2
    ids, g = rng.integers(-30, 30, shape[:lead]), rng.normal(size=shape).astype("float32")
    table = nk.Tensor(np.zeros((30, *shape[lead:]), "float32"), requires_grad=True)
    expected = np.zeros(table.shape, "float32")
    np.add.at(expected, ids, g)
    np.testing.assert_array_equal(nk.grad(table[ids], table, grad_outputs=g)[0], expected)


def test_a_plain_jitted_call_needs_no_collection(monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda generation: pytest.fail("it left a cycle"))
    assert nk.jit(lambda pair: pair[0] * pair[1])([nk.ones(2), nk.ones(2)]).sum() == 2


def test_a_cycle_is_no_escape_while_another_thread_collects(no_cycle_collector):
    collecting, traced = threading.Event(), threading.Event()

    class Slow:
        def __del__(self):
            collecting.set()
            traced.wait(5)
            time.sleep(0.05)

    def with_a_cycle(x):
        cycle = [x]
        cycle.append(cycle)
        traced.set()
        return x + 1

    garbage = Slow()
    garbage.itself = garbage
    del garbage
    with ThreadPoolExecutor(1) as pool:
        pool.submit(gc.collect)
        collecting.wait()
        assert nk.jit(with_a_cycle)(nk.ones(2)).sum() == 4
