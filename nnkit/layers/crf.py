"""The layer that tags a sequence with a linear-chain conditional random field."""

from __future__ import annotations

import math
from typing import Any

from .. import tensor as ops
from ..compiler import jit
from ..tensor.core import Tensor
from ..tensor.dispatch import apply
from ..tensor.indexing import positions
from ..tensor.pointwise import IDENTITY
from . import activations, constraints, initializers, regularizers
from .arguments import checked_count
from .chains import Chain
from .checks import feature_size, require_features
from .configured import add_configured
from .dense import activated
from .layer import Layer
from .masking import where_real, with_mask, zero_padding

_AXES = ("batch", "time", "features")


class Tagging(Tensor):
    """A `CRF`'s output. The likelihood needs more than it shows, so it keeps its `chain`."""

    __slots__ = ("chain",)

    def __init__(self, values: Tensor, chain: Chain) -> None:
        for name in set(Tensor.__slots__) - {"__weakref__"}:
            setattr(self, name, getattr(values, name))
        self.mask, self.chain = chain.mask, chain


class CRF(Layer):
    """The best sequence of tags, one-hot: (batch, time, features) to (batch, time, units).

    With potentials u = x @ kernel + bias, the probability of tags y is proportional to the exp of

        start[y₁] + Σₜ u[t, yₜ] + Σₜ transitions[yₜ₋₁, yₜ] + end[y_last]

    over the real steps. Make it the model's last layer, and train it with the loss "crf".
    The weights are `kernel` (features, units), `bias` (units,), `transitions` (units, units),
    `start` (units,) and `end` (units,).

    Parameters
    ----------
    units : the number of tags
    use_kernel : if False, the inputs are the potentials, and there is no kernel or bias
    use_boundary : if False, there is no start or end
    return_marginals : give each step's probabilities of the tags instead of the best path
    """

    supports_masking = True

    def __init__(
        self,
        units: int,
        use_kernel: bool = True,
        use_boundary: bool = True,
        return_marginals: bool = False,
        kernel_initializer: Any = "glorot_uniform",
        transitions_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        transitions_regularizer: Any = None,
        kernel_constraint: Any = None,
        transitions_constraint: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.units = checked_count(self, "units", units)
        self.use_kernel, self.use_boundary = use_kernel, use_boundary
        self.return_marginals = return_marginals
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.transitions_initializer = initializers.get(transitions_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.transitions_regularizer = regularizers.get(transitions_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.transitions_constraint = constraints.get(transitions_constraint)

    def build(self, input_shape: Any) -> None:
        features, units = feature_size(input_shape, _AXES), self.units
        if self.use_kernel:
            self.kernel = add_configured(self, "kernel", (features, units))
            self.bias = self.add_weight((units,), "zeros", name="bias")
        elif features != units:
            raise ValueError(f"without a kernel, expected {units} features, got {features}")
        self.transitions = add_configured(self, "transitions", (units, units))
        if self.use_boundary:
            self.start = self.add_weight((units,), "zeros", name="start")
            self.end = self.add_weight((units,), "zeros", name="end")

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        require_features(inputs, self.kernel.shape[0] if self.use_kernel else self.units, _AXES)
        potentials = with_mask(zero_padding(inputs), None)
        if self.use_kernel:
            potentials = activated(potentials, self.kernel, self.bias, activations.linear)
        start: Tensor
        end: Tensor
        if self.use_boundary:
            start, end = self.start, self.end
        else:
            start = end = ops.zeros((self.units,), self.dtype, potentials.device)
        # As they are now, since a metric may read the chain after an optimizer has changed them.
        transitions, start, end = (apply(IDENTITY, w) for w in (self.transitions, start, end))
        chain = Chain(potentials, transitions, start, end, mask)
        if self.return_marginals:
            return Tagging(chain.marginals(), chain)
        return Tagging(_one_hot(*chain.best_path(), potentials, mask), chain)


@jit
def _one_hot(tags: Tensor, scores: Tensor, like: Tensor, mask: Tensor | None) -> Tensor:
    path = ops.cast(positions(like, 2) == tags[..., None], like.dtype)
    path = ops.where(ops.isfinite(scores)[:, None, None], path, math.nan)  # none is the best
    return path if mask is None else where_real(mask, path, 0)
