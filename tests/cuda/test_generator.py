"""Generated CUDA equals eager: on a GPU, or through the harness that runs it on the CPU."""

import random

import numpy as np
import pytest

import nnkit as nk
from nnkit.compiler import running
from nnkit.compiler.cuda import executable, kernels, layout
from tests.compiler import test_pointwise_code as pointwise
from tests.compiler import test_scan as scans
from tests.compiler.random_steps import RandomStep
from tests.compiler.random_windows import RandomWindows
from tests.cuda import harness


@pytest.fixture(autouse=True)
def compiled_code_runs_on_cuda(cupy, monkeypatch):
    """So the checks of the CPU's generator serve here too, with numpy as their reference."""

    def run(plan, sizes, loop, inputs, length, time_axis, device, original=running.run):
        moved = [x.to("cuda") for x in inputs]
        return [y.to("cpu") for y in original(plan, sizes, loop, moved, length, time_axis, "cuda")]

    monkeypatch.setattr(running, "run", run)


@pytest.mark.parametrize("seed", range(40))
def test_random_steps(seed, monkeypatch):
    rng = random.Random(seed)
    for name, small in {"_RESIDENT_BLOCKS": 2, "_RESIDENT_STEPS": 2, "_RESIDENT_TURNS": 0}.items():
        if rng.random() < 0.4:
            monkeypatch.setattr(layout, name, small)
    RandomStep(rng, rng.choice(["float32", "float64"])).check()


@pytest.mark.parametrize("seed", range(10))
def test_random_windows(seed):
    RandomWindows(random.Random(seed)).check()


@pytest.mark.parametrize("dtype", pointwise.DTYPES)
def test_every_op(dtype, request):
    flushed = request.node.get_closest_marker("gpu") is not None
    pointwise.check_every_op(np.dtype(dtype), denormals=not flushed)


def test_every_cast():
    pointwise.test_every_cast_agrees_with_numpy()


@pytest.mark.parametrize("lengths", [None, [3, 1, 0, 2, 3]])
def test_products_of_stacks(lengths):
    scans.check_products_of_stacks(lengths)


def test_an_index_out_of_range_raises():
    table, tokens = nk.ones((4, 3)), np.array([[0, 1], [2, 7]])
    with pytest.raises(IndexError, match="index 7 is out of range for an axis of size 4"):
        nk.scan(lambda h, token: (h + table[token], ()), nk.zeros((2, 3)), tokens)


def test_a_product_is_rounded_before_it_is_added():
    a, b = np.random.default_rng(0).normal(size=(2, 20)).astype("float32")
    rest = nk.jit(lambda a, b, c: a * b - c)(*map(nk.Tensor, (a, b, a * b)))
    assert not rest.numpy().any()


def test_the_harness_catches_products_that_may_be_fused(monkeypatch, stand_in):
    monkeypatch.setattr(executable, "_OPTIONS", ())
    with pytest.raises(AssertionError, match="may be fused"):
        test_a_product_is_rounded_before_it_is_added()


def test_a_sum_over_rows_from_before_the_loop_counts_once():
    """The backward pass hoists the product, and with it the sum of the output's gradient."""
    rng = np.random.default_rng(0)
    v, w = nk.Tensor(rng.normal(size=3), requires_grad=True), nk.Tensor(rng.normal(size=(3, 3)))
    xs = rng.normal(size=(4, 5, 3)), rng.normal(size=(4, 1, 1))

    def step(h, inputs):
        x, time = inputs
        return h + x, h + nk.tanh(time * v) @ w

    def gradient():
        v.grad = None
        nk.scan(step, xs[0][0], xs)[1].sum().backward()
        return v.grad

    with nk.eager():
        expected = gradient()
    np.testing.assert_allclose(gradient(), expected)


def compare_a_normalised_step():
    rng = np.random.default_rng(0)
    w, xs = nk.Tensor(rng.normal(size=(20, 20))), rng.normal(size=(6, 2, 20))

    def step(h, x):
        return nk.softmax(h @ w + x), h

    with nk.eager():
        expected = nk.scan(step, xs[0], xs)[0]
    np.testing.assert_allclose(nk.scan(step, xs[0], xs)[0], expected)


def test_a_small_cell_runs_its_loop_in_one_launch(monkeypatch):
    launched, original = [], executable._Call._launch

    def launch(self, kernel, *args):
        launched.append(kernel.name)
        original(self, kernel, *args)

    monkeypatch.setattr(executable._Call, "_launch", launch)
    compare_a_normalised_step()
    assert len(launched) == 3 and launched[1] == "run_steps"


@pytest.mark.parametrize("barrier", [0, 3], ids=["in a team", "between passes"])
def test_the_harness_catches_a_missing_barrier(barrier, monkeypatch, stand_in):
    def planted(self, lowered, original=kernels.Kernels.__init__):
        original(self, lowered)
        parts = self.source.split("__syncthreads();")
        parts[barrier : barrier + 2] = ["".join(parts[barrier : barrier + 2])]
        self.source = "__syncthreads();".join(parts)

    monkeypatch.setattr(kernels.Kernels, "__init__", planted)
    with pytest.raises(AssertionError, match="Not equal"):
        compare_a_normalised_step()


def test_nvrtc_catches_a_call_of_a_host_function(monkeypatch, stand_in):
    """The harness gives every source to the real NVRTC. A C++ compiler would take this one."""

    def planted(self, lowered, original=kernels.Kernels.__init__):
        original(self, lowered)
        calling = self.source.replace("__syncthreads();", "on_the_host(); __syncthreads();")
        self.source = "void on_the_host() {}\n" + calling

    monkeypatch.setattr(kernels.Kernels, "__init__", planted)
    with pytest.raises(harness.nvrtc().CompileException, match="host function"):
        compare_a_normalised_step()
