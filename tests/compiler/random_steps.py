"""Random step functions, and the comparison of compiled with eager on them."""

import contextlib
import math

import numpy as np

import nnkit as nk
from nnkit.compiler import scan_layer
from nnkit.tensor import nest

SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 20, 33]
UNARY = [
    nk.tanh,
    nk.sigmoid,
    nk.softplus,
    nk.sin,
    nk.cos,
    nk.negative,
    nk.stop_gradient,
    lambda x: nk.square(nk.tanh(x)),
    lambda x: nk.exp(nk.tanh(x)),
    lambda x: nk.expm1(nk.tanh(x)),
    lambda x: nk.log(x * x + 0.5),
    lambda x: nk.log1p(x * x),
    lambda x: nk.sqrt(x * x + 1),
    lambda x: (x * x + 1) ** 0.3,
    lambda x: 1 - 0.7 * x,
    lambda x: nk.cast(nk.cast(x, "float64") * 0.5, x.dtype),
    lambda x: x + 0.1 * nk.random.normal(x.shape, dtype=x.dtype),
    lambda x: nk.random.dropout(x, 0.3),
]
KINKED = [nk.relu, nk.abs, lambda x: nk.clip(x, -0.41, 0.63), lambda x: nk.floor(x + 0.137) * 0.1]
BINARY = [nk.add, nk.add, nk.subtract, nk.multiply, nk.logaddexp, lambda a, b: a / (b * b + 1)]
SELECTING = [
    lambda a, b: nk.maximum(a, b + 0.013),
    lambda a, b: nk.minimum(a + 0.013, b),
    lambda a, b: nk.where(a > b + 0.013, a, b * 2),
]


class RandomStep:
    """Built by trying random ops on real tensors, and keeping those that fit their operands."""

    def __init__(self, rng, dtype):
        self.rng, self.dtype = rng, np.dtype(dtype)
        self.numbers = np.random.default_rng(rng.getrandbits(32))
        self.exact = self.dtype == np.float64  # in float32, rounding would flip choices
        self.mixes_rows = rng.random() < 0.2
        self.batch, self.length = rng.choice([1, 2, 3, 5, 8, 13]), rng.choice([1, 2, 3, 6])
        self.widths = rng.sample(SIZES, 3)
        self.weights, self.instructions = [], []
        self.init = [self.tensor(self.row_shape()) for _ in range(rng.randint(1, 3))]
        self.xs = [self.tensor((self.length, *self.row_shape())) for _ in range(rng.randint(1, 2))]
        self.tokens = self.numbers.integers(-4, 4, (self.length, self.batch), dtype="int32")
        self.mask = self.numbers.random(self.tokens.shape) < 0.7 if rng.random() < 0.5 else None
        if self.mask is not None and rng.random() < 0.6:  # padding at one end, which is skipped
            self.mask = np.sort(self.mask, 0)[:: rng.choice([1, -1])]
        self.reverse, self.last_only = rng.random() < 0.3, rng.random() < 0.3
        self.values = [nk.Tensor(self.tokens[0]), *self.init, *[x[0] for x in self.xs]]
        first = len(self.values)
        for _ in range(rng.randint(3, 22)):
            self.try_instruction(rng.choice(MAKERS))
        self.carries = [self.next_carry(at) for at in range(1, 1 + len(self.init))]
        rows = [at for at, v in enumerate(self.values) if at and self.may_be_output(v)]
        self.outputs = [rng.choice([at for at in rows if at >= first] or rows) for _ in range(2)]

    def may_be_output(self, value):
        return self.mask is None or value.shape[:1] == (self.batch,)

    def row_shape(self):
        return (self.batch, *self.rng.choices(self.widths, k=self.rng.choice([0, 1, 1, 1, 1, 2])))

    def tensor(self, shape, scale=1.0):
        """Random values in an awkward memory layout."""
        array = (self.numbers.normal(size=shape) * scale).astype(self.dtype)
        layout = self.rng.randrange(5) if shape else 0
        axis = self.rng.randrange(len(shape)) if shape else 0
        if layout == 1:
            array = np.flip(np.flip(array, axis).copy(), axis)
        elif layout == 2:
            array = np.repeat(array, 2, axis)[(slice(None),) * axis + (slice(None, None, 2),)]
        elif layout == 3:
            array = array.swapaxes(0, axis).copy().swapaxes(0, axis)
        return nk.Tensor(array, requires_grad=self.rng.random() < 0.8)

    def weight(self, shape, scale=1.0):
        self.weights.append(self.tensor(shape, scale))
        return self.weights[-1]

    def axis(self, x, extra=0):
        first = 0 if self.mixes_rows else 1
        return self.rng.randrange(first, x.ndim + extra)

    def pick(self):
        count = len(self.values)
        return self.rng.randrange(max(1, count - 3) if self.rng.random() < 0.6 else 1, count)

    def try_instruction(self, maker, operands=None):
        for _ in range(6):
            chosen = operands or (self.pick(), self.pick())
            with contextlib.suppress(ValueError, IndexError), nk.no_grad():
                a, b = (self.values[at] for at in chosen)
                function = maker(self, a, b)
                result = function(a, b, self.values[0])
                if 0 < result.size < 6000 and result.ndim < 5:
                    self.instructions.append((function, chosen))
                    self.values.append(result)
                    return True
        return False

    def next_carry(self, old):
        def mixing(self, h, other):
            if np.broadcast_shapes(h.shape, other.shape) != h.shape:
                raise ValueError
            return lambda h, other, _: nk.tanh(other + 0.5 * h)

        if self.rng.random() < 0.15:  # unchanged, or another value as it is
            alike = [
                at for at, v in enumerate(self.values) if at and v.shape == self.values[old].shape
            ]
            return self.rng.choice(alike)
        for other in reversed(range(1, len(self.values))):
            if self.try_instruction(mixing, (old, other)):
                return len(self.values) - 1
        return old

    def step(self, carry, x):
        values = [x[0], *carry, *x[1]]
        for function, (a, b) in self.instructions:
            values.append(function(values[a], values[b], values[0]))
        return [values[at] for at in self.carries], [values[at] for at in self.outputs]

    def scanned(self):
        return nk.scan(self.step, self.init, (self.tokens, self.xs), self.reverse, self.mask)

    def scanned_batch_first(self):
        xs, mask = nest.map_leaves(
            lambda x: nk.swapaxes(x, 0, 1), ((self.tokens, self.xs), self.mask)
        )
        options = {"reverse": self.reverse, "mask": mask, "last_only": self.last_only}
        return scan_layer(self, self.step, self.init, xs, time_axis=1, **options)

    def jitted(self):
        return nk.jit(self.step)(self.init, (nk.Tensor(self.tokens[0]), [x[0] for x in self.xs]))

    def results(self, run, seed):
        """Outputs, then the gradients of a random projection of some of them."""
        nk.seed(seed)
        numbers = np.random.default_rng(seed)
        outputs = nest.leaves(run())
        used = [y for y in outputs if numbers.random() < 0.7]
        leaves = [x for x in self.init + self.xs + self.weights if x.requires_grad]
        seeds = [numbers.normal(size=y.shape) for y in used]
        grads = nk.grad(used, leaves, grad_outputs=seeds, allow_unused=True)
        grads = [nk.zeros_like(x) if g is None else g for x, g in zip(leaves, grads, strict=True)]
        return [y.numpy() for y in outputs + grads]

    def check(self):
        seed = self.rng.getrandbits(16)
        runs = [self.jitted, self.scanned, self.scanned]
        if all(self.values[at].shape[:1] == (self.batch,) for at in self.outputs):
            runs += [self.scanned_batch_first] * 2
        run = self.rng.choice(runs)
        with nk.eager():
            expected = self.results(run, seed)
        tolerance = 1e-9 if self.exact else 1e-3
        for ours, theirs in zip(self.results(run, seed), expected, strict=True):
            scale = max(1.0, np.abs(theirs).max())
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, strict=True)


def unary(s, a, b):
    function = s.rng.choice(UNARY + KINKED * s.exact)
    return lambda a, b, tokens: function(a)


def binary(s, a, b):
    function = s.rng.choice(BINARY + SELECTING * s.exact)
    return lambda a, b, tokens: function(a, b)


def with_weight(s, a, b):
    shape = [n if s.rng.random() < 0.7 else 1 for n in a.shape[s.rng.randint(0, a.ndim) :]]
    w, function = s.weight(tuple(shape)), s.rng.choice(BINARY)
    return lambda a, b, tokens: function(a, w)


def product(s, a, b):
    s.axis(a)
    width = s.rng.choice(s.widths) * s.rng.choice([1, 1, 2, 3])
    w = s.weight((a.shape[-1], width), a.shape[-1] ** -0.5)
    return lambda a, b, tokens: a @ w


def product_of_join(s, a, b):
    s.axis(a)
    depth = nk.concatenate([a, b], -1).shape[-1]
    w = s.weight((s.rng.choice(s.widths), depth), depth**-0.5)
    return lambda a, b, tokens: nk.concatenate([a, b], -1) @ w.T


def product_of_values(s, a, b):
    forms = ["bi,bj->bij", "bij,bj->bi", "bij,bi->bj", "bij,bkj->bik", "bij,bjk->bik", "bi,bi->b"]
    form = s.rng.choice(forms + ["bi,bj->ij", "ai,bi->ab", "ab,bi->ai"] * s.mixes_rows)
    return lambda a, b, tokens: nk.tanh(nk.einsum(form, a, b) * 0.2)


def product_of_stacks(s, a, b):
    """With a stack that each row has or that all share, on either side, and perhaps transposed."""
    if a.ndim < 3:
        raise ValueError
    stack = [n if s.rng.random() < 0.8 else 1 for n in a.shape[:-2]]
    w = s.weight((*stack, s.rng.choice(s.widths), a.shape[-1]), a.shape[-1] ** -0.5)
    function = s.rng.choice(
        [
            lambda a: a @ nk.matrix_transpose(w),
            lambda a: w @ nk.flip(nk.matrix_transpose(a), -1),
            lambda a: nk.tanh(a @ nk.matrix_transpose(a) * 0.1) @ a,
            lambda a: nk.broadcast_to(nk.tanh(w.sum()), w.shape) @ nk.matrix_transpose(a),
        ]
    )
    return lambda a, b, tokens: function(a)


def attention(s, a, b):
    if a.ndim != 2:
        raise ValueError
    memory = s.weight((a.shape[0], s.rng.choice(SIZES), a.shape[1]))
    v = s.weight(a.shape[1:])

    def attend(query, b, tokens):
        weights = nk.softmax(nk.tanh(memory + query[:, None]) @ v)
        return nk.sum(weights[..., None] * memory, axis=1)

    return attend


def reduction(s, a, b):
    axes = tuple({s.axis(a) for _ in range(s.rng.randint(1, 2))})
    keep = s.rng.random() < 0.5
    function = s.rng.choice([nk.mean, nk.var, nk.logsumexp] + [nk.max, nk.min] * s.exact)
    return lambda a, b, tokens: function(a, axes, keep)


def along_axis(s, a, b):
    axis = s.axis(a)
    function = s.rng.choice(
        [
            nk.softmax,
            nk.log_softmax,
            nk.flip,
            lambda x, axis: nk.cumsum(x, axis) * 0.3,
            lambda x, axis: nk.roll(x, 1, axis),
            lambda x, axis: nk.prod(nk.tanh(x), axis),
            lambda x, axis: nk.repeat(x, 2, axis),
            lambda x, axis: nk.take(x, [0, -1, 0], axis),
            lambda x, axis: nk.pad(x, [(at == axis, 2 * (at == axis)) for at in range(x.ndim)]),
        ]
    )
    return lambda a, b, tokens: function(a, axis)


def slicing(s, a, b):
    axis = s.axis(a)
    start, stop = sorted(s.rng.sample(range(a.shape[axis] + 1), 2))
    item = s.rng.choice([slice(start, stop), slice(start, stop), slice(start, None, 2), start])
    key = (slice(None),) * axis + (item,)
    return lambda a, b, tokens: a[key]


def gating(s, a, b):
    axis = s.axis(a)
    return lambda a, b, tokens: nk.multiply(*nk.split(nk.tanh(a) + 1, 2, axis))


def joining(s, a, b):
    function, extra = s.rng.choice([(nk.concatenate, 0), (nk.stack, 1)])
    axis = s.axis(a, extra)
    return lambda a, b, tokens: function([a, b], axis)


def reshaping(s, a, b):
    kept = s.axis(a, 1)
    count = math.prod(a.shape[kept:])
    factor = s.rng.choice([n for n in range(1, count + 1) if count % n == 0])
    tail = s.rng.choice([(count,), (factor, count // factor)])
    return lambda a, b, tokens: a.reshape(*a.shape[:kept], *tail)


def transposing(s, a, b):
    first, second = s.axis(a), s.axis(a)
    return lambda a, b, tokens: nk.swapaxes(a, first, second)


def embedding(s, a, b):
    table = s.weight((4, *s.rng.choices(s.widths, k=s.rng.randint(0, 1))))
    return lambda a, b, tokens: table[tokens]


def choosing(s, a, b):
    axis = s.axis(a)
    if not s.exact or b.shape[axis] < a.shape[axis]:
        raise ValueError
    tilt = s.weight(a.shape)  # breaks the ties that rounding would break either way
    return lambda a, b, tokens: nk.take_along_axis(b, nk.argmax(a + tilt, axis, True), axis)


MAKERS = [unary, unary, binary, binary, binary, with_weight, product, product, product_of_join]
MAKERS += [product_of_values, attention, reduction, along_axis, slicing, gating, joining]
MAKERS += [reshaping, transposing, embedding, choosing, product_of_stacks]
