"""One native pass over many weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nnkit as nk
from nnkit import optim
from nnkit.compiler.sweeps import sums_of_squares

SHAPES = [(), (0, 3), (1,), (7,), (33,), (5, 13), (3, 70_001)]


@pytest.fixture(params=[1, 3])
def arrays(request):
    nk.set_num_threads(request.param)
    random = np.random.default_rng(0)
    yield [np.asarray(random.normal(size=shape)) for shape in SHAPES]
    nk.set_num_threads(None)


@pytest.mark.parametrize("dtypes", [["float32"], ["float64"], ["float32", "float64", "float16"]])
def test_sums_of_squares(arrays, dtypes):
    arrays = [x.astype(dtypes[at % len(dtypes)]) for at, x in enumerate(arrays)]
    arrays += [arrays[-1].T, arrays[-1][:, ::3], np.full(40, 1e30, "float32")]
    expected = [np.square(x, dtype=float).sum() for x in arrays]
    assert_allclose(sums_of_squares(arrays), expected, rtol=1e-12)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_bad_element_shows_wherever_it_is(arrays, bad):
    for place in (0, 70_001, -1):
        spoilt = arrays[-1].copy()
        spoilt.flat[place] = bad
        assert np.isfinite(sums_of_squares([arrays[3], spoilt])).tolist() == [True, False]


def test_weights_of_all_sizes_and_dtypes_are_updated_in_place(arrays):
    def trained():
        weights = [
            nk.layers.Weight(x, dtype, name=dtype)
            for x in arrays
            for dtype in ("float32", "float64")
        ]
        optimizer, places = optim.AdamW(0.1, 0.5, clipnorm=3, use_ema=True, ema_momentum=0.5), []
        optimizer.exclude_from_weight_decay(weights[::3])
        for _ in range(3):
            optimizer.apply([np.cos(w.numpy()) for w in weights], weights)
            held = [x for w, s in optimizer.slots.items() for x in (w, *s, *s.named.values())]
            places.append([x.data.ctypes.data for x in held])
        return held, places

    found, places = trained()
    with nk.eager():
        expected, _ = trained()
    assert places[1] == places[2]
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


def test_a_gradient_that_is_another_weight_is_read_before_that_changes():
    first, second = nk.layers.Weight([1.0, 2.0]), nk.layers.Weight([10.0, 20.0])
    optim.SGD(1.0).apply([second, first], [first, second])
    assert (first.tolist(), second.tolist()) == ([-9, -18], [9, 18])


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.ones((2, 3), "float32", order="F"),
        lambda: np.ones((2, 6), "float32")[:, ::2],
        lambda: read_only(np.ones((2, 3), "float32")),
    ],
)
def test_state_in_any_layout_is_read_rightly(make):
    optimizer, weights = (
        optim.SGD(1.0, 0.5),
        [nk.layers.Weight(np.zeros((2, 3), "f")) for _ in "ab"],
    )
    optimizer.apply([np.zeros((2, 3))] * 2, weights)
    optimizer.slots[weights[1]][0].data = make()
    gradient = np.arange(6, dtype="float32").reshape(3, 2).T
    optimizer.apply([gradient] * 2, weights)
    assert_allclose(weights, [-gradient, 0.5 - gradient])


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [(shape, "float32") for shape in [(2,), (3, 2), (1, 3), (2, 3, 1)]]
    + [((2, 3), dtype) for dtype in ["float16", "int32", np.dtype("float32").newbyteorder()]],
)
def test_state_of_another_shape_or_dtype_is_refused(shape, dtype):
    optimizer, weights = optim.Adam(), [nk.layers.Weight(np.zeros((2, 3), "f")) for _ in "ab"]
    optimizer.apply([np.zeros((2, 3))] * 2, weights)
    optimizer.slots[weights[1]][0].data = np.zeros(shape, dtype)
    with pytest.raises(ValueError, match="its state has"):
        optimizer.apply([np.ones((2, 3))] * 2, weights)
    assert not np.any(weights)
