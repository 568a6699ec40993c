"""`Tensor`, and making one from other data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from . import devices
from .devices import Array
from .modes import modes
from .op import Shape

TensorLike: TypeAlias = Any  # a Tensor, an array, a number or nested lists of numbers
Axes: TypeAlias = int | Sequence[int] | None
FLOAT: np.dtype = np.dtype("float32")
INT: np.dtype = np.dtype("int64")
BOOL: np.dtype = np.dtype("bool")
_USUAL = frozenset({FLOAT, INT, BOOL, np.dtype("float64"), np.dtype("int32")})


class Tensor:
    """An array that remembers how it was computed.

    nnkit never writes into an array that anything else refers to: `assign` swaps it for another.
    So views are safe, and a backward pass always sees the values of its forward pass.

    Parameters
    ----------
    data : array, number, nested lists or Tensor
        Arrays keep their dtype and are not copied. Python floats become float32.
    dtype : optional
    requires_grad : bool
        Whether `backward` adds to this tensor's `grad`.
    device : "cpu" or "cuda", optional
        By default that of `data`; host data goes where `nk.device`, or the running layer, says.

    Attributes
    ----------
    data : the numpy or CuPy array
    grad : Tensor or None; accumulates until set to None
    mask : (batch, time) boolean Tensor or None; False marks padding
    """

    __slots__ = (
        "__weakref__",
        "data",
        "grad",
        "mask",
        "origin",
        "requires_grad",
        "squashed",
        "trace",
    )
    data: Array
    grad: Tensor | None
    mask: Tensor | None
    origin: autograd.Origin | None
    requires_grad: bool
    squashed: tuple[str, Tensor] | None
    """For exact cross-entropies: "softmax" or "sigmoid", and the logits that it was applied to."""
    trace: Any

    def __init__(
        self,
        data: TensorLike,
        dtype: Any = None,
        requires_grad: bool = False,
        device: str | None = None,
    ) -> None:
        self.grad = self.mask = self.origin = self.squashed = self.trace = None
        if isinstance(data, Tensor):
            self.mask = data.mask if device is None else _moved_mask(data, device)
            data = data._values("copies a tensor with nk.Tensor(...)")
        elif device is None and modes.device != "cpu":
            device = modes.device
        array = _as_array(data, dtype)
        if modes.trace is not None:
            modes.trace.note_array(array)
        self.data = array if device is None else devices.moved(array, device)
        if requires_grad and array.dtype.kind != "f":
            raise TypeError(f"only floating-point tensors have gradients, got {array.dtype}")
        self.requires_grad = requires_grad

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self.data.shape

    @property
    def dtype(self) -> np.dtype:
        """The elements' numpy dtype."""
        return self.data.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.data.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.data.shape)

    @property
    def device(self) -> str:
        """Where the values are: "cpu" or "cuda"."""
        if self.trace is not None:
            return getattr(self.trace, "device", modes.device)
        return devices.device_of(self.data)

    @property
    def T(self) -> Tensor:
        """The tensor with its axes in reverse order."""
        return shapes.transpose(self)

    def _values(self, use: str = "reads a tensor's values") -> Array:
        if self.trace is not None:
            self.trace.refuse(use)
        return self.data

    def numpy(self) -> np.ndarray:
        """The values as a numpy array, which on the CPU shares the tensor's memory."""
        array = self._values()
        return array if type(array) is np.ndarray else devices.moved(array, "cpu")

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._values().item()

    def tolist(self) -> Any:
        """The values as nested Python lists."""
        return self._values().tolist()

    def detach(self) -> Tensor:
        """The same values, with no gradient flowing back."""
        return pointwise.stop_gradient(self)

    def to(self, device: str) -> Tensor:
        """The tensor on "cpu" or "cuda". Gradients flow back across the move."""
        if device == self.device:
            return self
        home = self.device
        result = wrap(devices.moved(self._values(), device))
        result.mask = _moved_mask(self, device)
        autograd.attach([result], [self], lambda grads, wanted: [grads[0].to(home)])
        return result

    def assign(self, value: TensorLike) -> Tensor:
        """Take a copy of `value`, of this tensor's shape. Existing graphs keep the old values."""
        if modes.trace is not None:
            modes.trace.refuse_assignment()
        if self.origin is not None:
            raise ValueError("cannot assign to the result of an op; assign to a weight instead")
        array = _as_array(value._values() if isinstance(value, Tensor) else value, self.dtype)
        if array.shape != self.shape:
            raise ValueError(f"assign: expected shape {self.shape}, got {array.shape}")
        self.data, self.squashed = devices.moved(array, self.device).copy(), None
        return self

    def assign_add(self, value: TensorLike) -> Tensor:
        """`assign(self + value)`."""
        return self.assign(self.detach() + value)

    def assign_sub(self, value: TensorLike) -> Tensor:
        """`assign(self - value)`."""
        return self.assign(self.detach() - value)

    def backward(
        self, gradient: TensorLike = None, retain_graph: bool = False, create_graph: bool = False
    ) -> None:
        """Add this tensor's gradient to `grad` of every tensor made with `requires_grad=True`.

        `gradient` weights the elements, and is needed unless there is just one.
        """
        autograd.backward(self, gradient, retain_graph, create_graph)

    def astype(self, dtype: Any) -> Tensor:
        """See `nk.cast`."""
        return pointwise.cast(self, dtype)

    def reshape(self, *shape: Any) -> Tensor:
        """See `nk.reshape`."""
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        """See `nk.transpose`."""
        return shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def squeeze(self, axis: Axes = None) -> Tensor:
        """See `nk.squeeze`."""
        return shapes.squeeze(self, axis)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `nk.sum`."""
        return reductions.sum(self, axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `nk.mean`."""
        return reductions.mean(self, axis, keepdims)

    def var(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `nk.var`."""
        return reductions.var(self, axis, keepdims)

    def std(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `nk.std`."""
        return reductions.std(self, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `nk.max`."""
        return reductions.max(self, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `nk.min`."""
        return reductions.min(self, axis, keepdims)

    def any(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `nk.any`."""
        return reductions.any(self, axis, keepdims)

    def all(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `nk.all`."""
        return reductions.all(self, axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """See `nk.argmax`."""
        return reductions.argmax(self, axis, keepdims)

    def __getitem__(self, key: Any) -> Tensor:
        return subscripts.getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("tensors are not changed in place; use nk.where or nk.scatter_update")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._values("branches on a tensor's value"))

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return self.numpy().__index__()

    def __repr__(self) -> str:
        if self.trace is not None:
            return f"Tensor(traced, shape={self.shape}, dtype={self.dtype})"
        values = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
        device = "" if self.device == "cpu" else f", device={self.device!r}"
        tracked = ", requires_grad=True" if self.requires_grad else ""
        return f"Tensor({values}, dtype={self.dtype}{device}{tracked})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return numpy_calls.call_ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return numpy_calls.call_function(function, args, kwargs)

    def __dlpack__(self, **options: Any) -> Any:
        array = self._values()
        # Importers expect writable memory and forward strides; PyTorch aborts on a flipped view.
        if min(array.strides, default=0) < 0 or not getattr(array.flags, "writeable", True):
            if options.get("copy") is False:
                raise BufferError("a flipped or read-only tensor can only be exported as a copy")
            array = array.copy()
        return array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._values().__dlpack_device__()

    def __getstate__(self) -> object:
        self._values("copies a tensor with copy or pickle")
        if self.origin is not None:
            raise TypeError("cannot copy or pickle a tensor that is part of a graph; detach it")
        return object.__getstate__(self)

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        if other is None or isinstance(other, str):
            return NotImplemented
        return pointwise.equal(self, other)

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        if other is None or isinstance(other, str):
            return NotImplemented
        return pointwise.not_equal(self, other)

    def __iadd__(self, other: TensorLike) -> Any:
        # Python would rebind the name and leave the weight as it was, without a word.
        if self.requires_grad and self.origin is None and self.trace is None:
            raise TypeError(
                "augmented assignment does not change a weight. Write w.assign(w - step) to "
                "change it, or h = w + x for a new tensor."
            )
        return NotImplemented

    __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __iadd__
    __imod__ = __ipow__ = __imatmul__ = __iadd__

    def __neg__(self) -> Tensor:
        return pointwise.negative(self)

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return pointwise.abs(self)

    def __invert__(self) -> Tensor:
        return pointwise.invert(self)

    def __add__(self, other: TensorLike) -> Tensor:
        return pointwise.add(self, other)

    def __radd__(self, other: TensorLike) -> Tensor:
        return pointwise.add(other, self)

    def __sub__(self, other: TensorLike) -> Tensor:
        return pointwise.subtract(self, other)

    def __rsub__(self, other: TensorLike) -> Tensor:
        return pointwise.subtract(other, self)

    def __mul__(self, other: TensorLike) -> Tensor:
        return pointwise.multiply(self, other)

    def __rmul__(self, other: TensorLike) -> Tensor:
        return pointwise.multiply(other, self)

    def __truediv__(self, other: TensorLike) -> Tensor:
        return pointwise.divide(self, other)

    def __rtruediv__(self, other: TensorLike) -> Tensor:
        return pointwise.divide(other, self)

    def __floordiv__(self, other: TensorLike) -> Tensor:
        return pointwise.floor_divide(self, other)

    def __rfloordiv__(self, other: TensorLike) -> Tensor:
        return pointwise.floor_divide(other, self)

    def __mod__(self, other: TensorLike) -> Tensor:
        return pointwise.mod(self, other)

    def __rmod__(self, other: TensorLike) -> Tensor:
        return pointwise.mod(other, self)

    def __pow__(self, other: TensorLike) -> Tensor:
        return pointwise.power(self, other)

    def __rpow__(self, other: TensorLike) -> Tensor:
        return pointwise.power(other, self)

    def __matmul__(self, other: TensorLike) -> Tensor:
        return products.matmul(self, other)

    def __rmatmul__(self, other: TensorLike) -> Tensor:
        return products.matmul(other, self)

    def __and__(self, other: TensorLike) -> Tensor:
        return pointwise.bitwise_and(self, other)

    def __rand__(self, other: TensorLike) -> Tensor:
        return pointwise.bitwise_and(other, self)

    def __or__(self, other: TensorLike) -> Tensor:
        return pointwise.bitwise_or(self, other)

    def __ror__(self, other: TensorLike) -> Tensor:
        return pointwise.bitwise_or(other, self)

    def __xor__(self, other: TensorLike) -> Tensor:
        return pointwise.bitwise_xor(self, other)

    def __rxor__(self, other: TensorLike) -> Tensor:
        return pointwise.bitwise_xor(other, self)

    def __lshift__(self, other: TensorLike) -> Tensor:
        return pointwise.left_shift(self, other)

    def __rlshift__(self, other: TensorLike) -> Tensor:
        return pointwise.left_shift(other, self)

    def __rshift__(self, other: TensorLike) -> Tensor:
        return pointwise.right_shift(self, other)

    def __rrshift__(self, other: TensorLike) -> Tensor:
        return pointwise.right_shift(other, self)

    def __lt__(self, other: TensorLike) -> Tensor:
        return pointwise.less(self, other)

    def __le__(self, other: TensorLike) -> Tensor:
        return pointwise.less_equal(self, other)

    def __gt__(self, other: TensorLike) -> Tensor:
        return pointwise.greater(self, other)

    def __ge__(self, other: TensorLike) -> Tensor:
        return pointwise.greater_equal(self, other)


def _moved_mask(x: Tensor, device: str) -> Tensor | None:
    return None if x.mask is None else as_tensor(x.mask).to(device)


def checked_dtype(dtype: Any) -> np.dtype:
    """`dtype` in the machine's byte order, if a tensor can hold it."""
    found = np.dtype(dtype)
    if found.kind not in "fiub":
        raise TypeError(f"a tensor holds real numbers or booleans, got dtype {found}")
    return found if found.isnative else np.dtype(found.name)


def _as_array(data: Any, dtype: Any) -> Array:
    if type(data) is np.ndarray and dtype is None and data.dtype in _USUAL:
        return data
    array = data if devices.is_cuda(data) else np.asarray(data)
    if array.dtype.kind not in "fiub":
        raise TypeError(
            f"a tensor holds real numbers or booleans, got {type(data).__name__} "
            f"of dtype {array.dtype}"
        )
    if dtype is None:
        dtype = FLOAT if array.dtype.kind == "f" and _is_plain_python(data) else array.dtype
    return array.astype(checked_dtype(dtype), copy=False)


def _is_plain_python(data: Any) -> bool:
    while isinstance(data, (list, tuple)) and data:
        data = data[0]
    return not hasattr(data, "__array__") and not devices.is_cuda(data)


_new = object.__new__


def wrap(array: Array, origin: autograd.Origin | None = None, trace: Any = None) -> Tensor:
    """A tensor around an array that needs no checks."""
    tensor = _new(Tensor)
    tensor.data = array
    tensor.origin = origin
    tensor.trace = trace
    tensor.requires_grad = origin is not None
    tensor.grad = tensor.mask = tensor.squashed = None
    return tensor


def as_tensor(x: TensorLike) -> Tensor:
    if isinstance(x, Tensor):
        return x
    if isinstance(x, (list, tuple)) and any(isinstance(item, Tensor) for item in nest.leaves(x)):
        return shapes.stack(x)  # going through numpy would cut the gradient
    return Tensor(x)


def with_logits_alike(change: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`change(x)`, for a change that moves, selects or relabels values in a new tensor."""
    changed = change(x)
    if x.squashed is not None:
        changed.squashed = x.squashed[0], change(x.squashed[1])
    return changed


# These build on Tensor, and its methods call them. Every op module needs `dispatch`.
from . import dispatch  # noqa: E402, F401

# isort: split
from . import (  # noqa: E402
    autograd,
    nest,
    numpy_calls,
    pointwise,
    products,
    reductions,
    shapes,
    subscripts,
)
