"""The backward walk: `grad`, `backward`, custom gradients, anomalies, memory and `gradcheck`."""

import inspect
import weakref

import numpy as np
import pytest

import nnkit as nk
from tests.helpers import bytes_gained


def leaf(values):
    return nk.Tensor(values, "float64", requires_grad=True)


def test_grad_returns_a_list_and_leaves_grad_alone():
    a, b = leaf(2), leaf([3, 4])
    assert [g.tolist() for g in nk.grad((a * b).sum(), [a, b])] == [7, [2, 2]]
    assert a.grad is None and b.grad is None


def test_higher_orders():
    x = leaf(0.5)
    y = nk.exp(2 * x)
    for order in range(1, 5):
        (y,) = nk.grad(y, x, create_graph=True)
        assert y.item() == pytest.approx(2**order * np.e)


def test_gradients_hold_no_graph_unless_asked():
    x, weights = leaf([1, 2]), leaf([3, 4])
    assert not nk.grad(x + 1, x, grad_outputs=weights)[0].requires_grad
    (g,) = nk.grad(x * x, x, create_graph=True, grad_outputs=weights)
    assert nk.grad(g.sum(), weights)[0].tolist() == [2, 4]


def test_unused_inputs_raise_unless_allowed():
    x, unused = leaf(1), leaf(2)
    with pytest.raises(ValueError, match=r"does not depend on xs\[1\].*allow_unused"):
        nk.grad(x * 3, [x, unused])
    with pytest.raises(ValueError, match=r"requires_grad is off on xs\[0\]"):
        nk.grad(x * 3, nk.Tensor(1.0))
    used, none = nk.grad(x * 3, [x, unused], allow_unused=True)
    assert used.item() == 3 and none is None


@pytest.mark.parametrize("function", [nk.tanh, nk.custom_gradient(lambda x: (x, lambda g: g))])
def test_a_second_pass_needs_retain_graph(function):
    x = leaf(0)
    y = function(x)
    assert nk.grad(y, x, retain_graph=True)[0].item() == nk.grad(y, x)[0].item() == 1
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        nk.grad(y, x)


def test_gradient_at_an_intermediate_result_and_behind_it():
    x = leaf(3)
    h = x * x
    y = h * x
    assert [g.item() for g in nk.grad(y, [y, h, x])] == [1, 3, 27]


def test_a_pass_frees_only_what_it_used():
    x = leaf(3)
    h = x * x
    nk.grad(h * 2, h)
    assert nk.grad(h, x)[0].item() == 6


def test_several_outputs_with_weights():
    x = leaf([1, 2])
    (g,) = nk.grad([x * x, x.sum()], x, grad_outputs=[[1, 10], 100])
    assert g.tolist() == [102, 140]


def test_one_output_named_twice_has_the_sum_of_its_weights():
    x, weights = leaf([1, 2]), leaf([3, 4])
    y = x * x
    with nk.no_grad():
        (g,) = nk.grad([y, y], x, create_graph=True, grad_outputs=[weights, weights])
    assert g.tolist() == [12, 32] and nk.grad(g.sum(), weights)[0].tolist() == [4, 8]


def test_gradients_at_the_outputs_of_a_compiled_call():
    x = leaf(3)
    a, b = nk.jit(lambda x: (x * x, x * x * x))(x)
    only = nk.jit(lambda x: (x > 0, x * x))(a)[1]
    assert [g.item() for g in nk.grad(only * b, [only, a, b, x])] == [27, 486, 81, 7 * 3**6]


def test_grad_accumulates_until_cleared():
    x = leaf([1, 2])
    for expected in ([2, 4], [4, 8]):
        (x * x).sum().backward()
        assert x.grad.tolist() == expected
    x.grad = None
    x.backward([5, 6])
    assert x.grad.tolist() == [5, 6]


def test_assigning_to_one_gradient_spares_the_others():
    a, b, weights = leaf([1]), leaf([2]), nk.ones(1, "float64")
    (a + b).backward(weights)
    a.grad.assign([0])
    assert b.grad.tolist() == weights.tolist() == [1]


def test_each_gradient_has_its_inputs_dtype():
    narrow, wide = nk.Tensor([1.0], requires_grad=True), leaf([2])
    assert [g.dtype for g in nk.grad(narrow * wide, [narrow, wide])] == ["float32", "float64"]


def test_detach_and_no_grad_stop_gradients():
    x = leaf(3)
    assert nk.grad(x * x.detach(), x)[0].item() == 3
    with nk.no_grad():
        y = x * x
    with pytest.raises(ValueError, match="no_grad"):
        y.backward()


def test_gradients_flow_through_lists_of_tensors():
    x = leaf(3)
    assert nk.grad(nk.sum([[x, 1], [x * x, 2]]), x)[0].item() == 7


def test_assignment_after_the_forward_pass_keeps_the_gradient():
    w = leaf(2)
    y = w * w * w
    w.assign(5)
    (first,) = nk.grad(y, w, create_graph=True)
    assert (first.item(), nk.grad(first, w)[0].item(), w.item()) == (12, 12, 5)


def test_assignment_to_a_constant_or_an_index_keeps_the_gradient():
    w, scale, index = leaf([1, 2]), nk.Tensor([3.0, 4.0]), nk.Tensor([1])
    y = (w * scale)[index]
    scale.assign([0, 0])
    index.assign([0])
    assert nk.grad(y, w)[0].tolist() == [0, 4]


@pytest.mark.filterwarnings("ignore:invalid value")
def test_an_unselected_nan_shows_and_detect_anomaly_names_it():
    x = leaf([-1, 4])
    (g,) = nk.grad(nk.where(x > 0, nk.sqrt(x), x).sum(), x)
    np.testing.assert_array_equal(g.numpy(), [np.nan, 0.25])
    with nk.detect_anomaly():
        y, line = nk.where(x > 0, nk.sqrt(x), x), inspect.currentframe().f_lineno
        with pytest.raises(FloatingPointError, match=rf"sqrt.*test_autograd.py:{line}\b"):
            y.sum().backward()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "function, at, value, gradient",
    [
        (nk.sigmoid, [-1e4, 1e4, np.inf], [0, 1, 1], [0, 0, 0]),
        (nk.softplus, [-np.inf, 0, 1e4], [0, np.log(2), 1e4], [0, 0.5, 1]),
        (nk.softmax, [1e4, -np.inf], [1, 0], [0, 0]),
        (nk.log_softmax, [1e4, 0], [0, -1e4], [-1, 1]),
        (nk.logsumexp, [-np.inf, -np.inf], -np.inf, [0, 0]),
        (nk.logsumexp, [1e4, -np.inf], 1e4, [1, 0]),
        (lambda x: nk.logaddexp(x, -np.inf), [-np.inf, 1e4], [-np.inf, 1e4], [0, 1]),
        (nk.norm, [0, 0], 0, [0, 0]),
        (lambda x: nk.norm(x, 3), [0, 0], 0, [0, 0]),
        (lambda x: nk.norm(x, 0.5), [0, 4], 4, [0, 1]),
        (nk.std, [2, 2], 0, [0, 0]),
        (nk.prod, [0, 2, 3], 0, [6, 0, 0]),
        (nk.cumprod, [2, 0, 3], [2, 0, 0], [1, 8, 0]),
        (nk.max, [3, 3, 1], 3, [0.5, 0.5, 0]),
        (lambda x: nk.maximum(x, 1), [0, 1, 2], [1, 1, 2], [0, 0.5, 1]),
        (lambda x: nk.clip(x, 0, 1), [-1, 0, 1, 2], [0, 0, 1, 1], [0, 1, 1, 0]),
        (nk.relu, [0], [0], [0]),
        (lambda x: x**0, [0], [1], [0]),
        (lambda x: 0**x, [2], [0], [0]),
    ],
)
def test_values_and_gradients_at_edges(function, at, value, gradient):
    x = leaf(at)
    y = function(x)
    np.testing.assert_allclose(y.numpy(), value)
    np.testing.assert_allclose(nk.grad(y.sum(), x)[0].numpy(), gradient)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    "function",
    [nk.relu, nk.sigmoid, nk.softplus, nk.max, nk.min, nk.logsumexp, nk.softmax, nk.norm, nk.std]
    + [lambda x: nk.clip(x, 0, 1), lambda x: nk.clip(0.5, x, 1), lambda x: nk.logaddexp(np.inf, x)],
)
def test_nan_is_not_hidden(function):
    assert np.isnan(function(nk.Tensor([np.nan, 1.0])).numpy().flat[0])


def test_memory_is_flat_without_the_cycle_collector(no_cycle_collector):
    w = leaf(np.zeros(1000))

    def step():
        nk.tanh(w[1:] * w[:-1]).sum().backward()
        w.assign(w - 0.1 * w.grad)

    assert bytes_gained(step) < 50_000


def test_a_graph_keeps_only_values_that_backward_reads(no_cycle_collector):
    total = leaf(np.ones(4)) + 1
    squashed = nk.tanh(total)
    y, unread, read = squashed.sum(), weakref.ref(total.data), weakref.ref(squashed.data)
    del total, squashed
    assert unread() is None and read() is not None
    y.backward()
    assert read() is None


def test_a_deep_graph_needs_no_recursion():
    x = y = leaf(1)
    for _ in range(30_000):
        y = -y
    assert nk.grad(y, x)[0].item() == 1


def scaled_square(factor):
    return nk.custom_gradient(lambda x: (x * x, lambda g: g * x * factor))


def test_custom_gradient_replaces_the_rule_and_sums_over_broadcasts():
    product = nk.custom_gradient(lambda a, b, c: (a * b * c, lambda g: (g * 7, g, None)))
    a, b, c = leaf([1, 2]), leaf(3), leaf(1)
    grads = nk.grad(product(a, b, c).sum(), [a, b, c], allow_unused=True)
    assert (grads[0].tolist(), grads[1].item(), grads[2]) == ([7, 7], 2, None)


def test_custom_gradient_refuses_what_would_be_wrong():
    x, w = leaf([1, 2]), leaf(2)
    with pytest.raises(ValueError, match="not one of its positional inputs"):
        nk.custom_gradient(lambda x: (x * w, lambda g: g))(x)
    for rule, message in [(lambda g: (g, g), "expected 1"), (lambda g: g.sum(), "does not fit")]:
        with pytest.raises(ValueError, match=message):
            nk.custom_gradient(lambda x, rule=rule: (x, rule))(x).sum().backward()


def test_gradcheck_rejects_a_slightly_wrong_rule():
    x = np.linspace(1, 2, 5)
    assert nk.gradcheck(scaled_square(2), x, order=2)
    with pytest.raises(AssertionError, match="order-1 gradient of input 1"):
        nk.gradcheck(lambda a, b: a + scaled_square(2.001)(b), [x, x])


def test_gradcheck_rejects_a_rule_that_is_right_only_to_first_order():
    square = nk.custom_gradient(lambda x: (x * x, lambda g: g * 2 * x.detach()))
    assert nk.gradcheck(square, np.ones(3))
    with pytest.raises(AssertionError, match="order-2"):
        nk.gradcheck(square, np.ones(3), order=2)


@pytest.mark.parametrize(
    "function, x, order", [(nk.exp, np.arange(3), 1), (nk.argmax, np.ones(3), 1), (nk.exp, 1.0, 0)]
)
def test_gradcheck_never_passes_for_lack_of_anything_to_check(function, x, order):
    with pytest.raises(ValueError, match="gradcheck: expected"):
        nk.gradcheck(function, x, order)
