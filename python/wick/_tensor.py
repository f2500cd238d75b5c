"""The class Tensor: what the extension's TensorBase leaves to Python."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar, cast, overload

from . import (
    _C,
    _arranging,
    _creation,
    _dlpack,
    _formulas,
    _keywords,
    _printing,
    _random,
    _reductions,
    _sampling,
    _shapes,
    _statistics,
    _surface,
    _types,
    autograd,
)
from ._types import Device, DType, Operand, Shape, Size

__all__ = ["Tensor"]

Subclass = TypeVar("Subclass", bound="Tensor")

BUFFER_FORMATS: dict[DType, Any] = {
    _types.bool_: "?", _types.uint8: "B", _types.int8: "b", _types.int16: "h", _types.int32: "i", _types.uint32: "I",
    _types.int64: "q", _types.float32: "f", _types.float64: "d",
}  # fmt: skip


def _restore_tensor(
    data: bytes,
    dtype: DType,
    shape: tuple[int, ...],
    device: str,
    requires_grad: bool = False,
    cls: type[Tensor] | None = None,
) -> Tensor:
    """Stored pickles call this with little-endian, row-major values. A new parameter must have a default."""
    return Tensor._make_subclass(cls or Tensor, _creation.from_bytes(data, dtype, shape, device), requires_grad)


def _empty_lists(shape: Sequence[int]) -> list[Any]:
    return [_empty_lists(shape[1:]) for _ in range(shape[0])]


class Tensor(_C.TensorBase):
    """A strided view of elements of one dtype on one device."""

    __array_priority__ = 1000  # NumPy's operators then defer to the tensor's
    __hash__ = object.__hash__

    def __new__(cls, *data: Any, device: Device | None = None) -> Self:
        """float32 from sequences or an array, an empty tensor of the given sizes, or another view of a tensor."""
        if len(data) == 1 and isinstance(data[0], Tensor):
            made = data[0].to(device=device)
        else:
            made = _creation.from_data_or_sizes(data, _types.float32, device)
        return cast(Self, made[...] if cls is Tensor else _C._make_subclass(cls, made))

    @staticmethod
    def _make_subclass(cls: type[Subclass], data: Tensor, require_grad: bool = False) -> Subclass:
        """A leaf of that class over the memory of `data`. The results of its ops are plain tensors."""
        made: Subclass = _C._make_subclass(cls, data)
        made.requires_grad = require_grad
        return made

    # Gradients

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        if create_graph or inputs is not None:
            autograd.backward(self, gradient, retain_graph, create_graph, inputs=inputs)
        else:
            _C._backward(self, gradient, retain_graph)

    @property
    def grad_fn(self) -> autograd.Node | None:
        name = self._grad_fn
        return None if name is None else autograd.Node(name)

    def retain_grad(self) -> None:
        _C._retain_grad(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> autograd.RemovableHandle:
        """Calls `hook(gradient)` in each backward pass. A tensor that it returns takes the gradient's place."""
        return autograd.RemovableHandle(self, hook, filters=True)

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], None]) -> autograd.RemovableHandle:
        """Calls `hook(self)` in each backward pass, as soon as this leaf's gradient is complete."""
        return autograd.RemovableHandle(self, hook, filters=False)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, tensor: Tensor) -> None:
        # `x.data -= step` ends by assigning the view that it has changed.
        if not self.is_set_to(tensor):
            _C._set_data(self, tensor)

    def __copy__(self) -> Self:
        return Tensor._make_subclass(type(self), self, self.requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        if not self.is_leaf:
            raise RuntimeError("only a leaf can be deep-copied; call detach() first")

        made = memo[id(self)] = Tensor._make_subclass(type(self), self.detach().clone(), self.requires_grad)
        made.grad = copy.deepcopy(self.grad, memo)
        vars(made).update(copy.deepcopy(self._attributes(), memo))
        return made

    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_hooks"}

    # Asking

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Size | int:
        return self.shape if dim is None else self.shape[self._existing(dim)]

    @overload
    def stride(self, dim: None = None) -> tuple[int, ...]: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> tuple[int, ...] | int:
        return self._strides if dim is None else self._strides[self._existing(dim)]

    def _existing(self, dim: int) -> int:
        if not -self.ndim <= dim < self.ndim:
            raise _types.OutOfRangeError(f"dimension {dim} is out of range for a tensor of shape {list(self.shape)}")
        return dim

    def dim(self) -> int:
        return self.ndim

    ndimension = dim

    def nelement(self) -> int:
        return self.numel()

    def element_size(self) -> int:
        return self.dtype.itemsize

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    @property
    def nbytes(self) -> int:
        return self.numel() // self.dtype.block_size * self.dtype.itemsize

    @property
    def is_quantized(self) -> bool:
        return self.dtype.is_quantized

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    # Python's protocols

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a tensor with no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self.select(0, index) for index in range(len(self)))

    def __reversed__(self) -> Iterator[Tensor]:
        return (self.select(0, index) for index in reversed(range(len(self))))

    def __contains__(self, element: Operand) -> bool:
        return bool(self.eq(element).any())

    def __bool__(self) -> bool:
        if self.numel() != 1:
            raise RuntimeError(f"the truth of a tensor with {self.numel()} elements is ambiguous; use any() or all()")
        return bool(self.item())

    def _number(self) -> Any:
        if self.numel() != 1:
            raise ValueError(f"a tensor with {self.numel()} elements is not one number")
        return self.item()

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __index__(self) -> int:
        if self.is_floating_point() or self.numel() != 1:
            raise TypeError("only a tensor of one integer can stand for an index")
        return int(self.item())

    def __neg__(self) -> Tensor:
        return self.neg()

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return self.abs()

    def __invert__(self) -> Tensor:
        return self.bitwise_not()

    def __repr__(self) -> str:
        return _printing.text_of(self)

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if self.ndim == 0 else object.__format__(self, specification)

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.is_leaf:
            raise RuntimeError("only a leaf can be pickled; call detach() first")

        extras = (self.requires_grad, type(self)) if self.requires_grad or type(self) is not Tensor else ()
        values = (self._read(), self.dtype, tuple(self.shape), str(self.device))
        return _restore_tensor, (*values, *extras), self._attributes() or None

    __dlpack__ = _dlpack.export
    __dlpack_device__ = _dlpack.dlpack_device

    # Values

    def tolist(self) -> Any:
        if self.numel() == 0:
            return _empty_lists(self.shape)
        if self.is_quantized:
            return self.dequantize().tolist()
        source = self if self.dtype in BUFFER_FORMATS else self.float()
        return memoryview(source._read()).cast(BUFFER_FORMATS[source.dtype], list(self.shape)).tolist()

    def tobytes(self) -> bytes:
        """The values, row-major and little-endian; GGML's blocks for a quantized dtype. See `wick.from_bytes`."""
        return self._read()

    def numpy(self, *, force: bool = False) -> Any:
        """An array over the tensor's memory. With `force`, it is first detached, and copied from a GPU."""
        import numpy

        if self.requires_grad and not force and _C._is_grad_enabled():
            raise RuntimeError("NumPy cannot read a tensor that requires a gradient; call detach() first")
        if not (self.is_cpu or force):
            raise TypeError(f"NumPy cannot read a tensor on {self.device}; call cpu() first")
        if self.dtype is _types.bfloat16:
            raise TypeError("NumPy has no bfloat16; call float() first")
        if self.is_quantized:
            raise TypeError(f"NumPy has no {self.dtype._name}; call dequantize() or tobytes() first")
        return numpy.from_dlpack(self.detach().cpu())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy

        return numpy.array(self.numpy(), dtype=dtype, copy=copy)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
        """Makes a tensor of what NumPy computes from one, as in `tensor * array`."""
        return _creation.as_tensor(array)

    # New tensors on the same device, and of the same dtype

    def new_empty(
        self,
        *sizes: Shape,
        size: Shape | None = None,
        dtype: DType | None = None,
        device: Device | None = None,
        requires_grad: bool = False,
    ) -> Tensor:
        return _C.empty(*_creation.given_sizes(sizes, size), **_creation.like(self, dtype, device, requires_grad))

    def new_zeros(
        self,
        *sizes: Shape,
        size: Shape | None = None,
        dtype: DType | None = None,
        device: Device | None = None,
        requires_grad: bool = False,
    ) -> Tensor:
        return _C.zeros(*_creation.given_sizes(sizes, size), **_creation.like(self, dtype, device, requires_grad))

    def new_ones(
        self,
        *sizes: Shape,
        size: Shape | None = None,
        dtype: DType | None = None,
        device: Device | None = None,
        requires_grad: bool = False,
    ) -> Tensor:
        return _C.ones(*_creation.given_sizes(sizes, size), **_creation.like(self, dtype, device, requires_grad))

    def new_full(
        self,
        size: Shape,
        fill_value: Operand,
        *,
        dtype: DType | None = None,
        device: Device | None = None,
        requires_grad: bool = False,
    ) -> Tensor:
        return _C.full(size, fill_value, **_creation.like(self, dtype, device, requires_grad))

    def new_tensor(
        self, data: Any, *, dtype: DType | None = None, device: Device | None = None, requires_grad: bool = False
    ) -> Tensor:
        return _creation.tensor(data, **_creation.like(self, dtype, device, requires_grad))

    # Ops

    @property
    def T(self) -> Tensor:
        return self.transpose(0, 1) if self.ndim == 2 else self.permute(tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Tensor:
        return self.transpose(-2, -1)

    def zero_(self) -> Tensor:
        return self.fill_(0)

    def lerp_(self, end: Tensor, weight: Operand) -> Tensor:
        return self._update(_formulas.lerp, end, weight)

    def addcmul_(self, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
        return self._update(_formulas.addcmul, tensor1, tensor2, value=value)

    def addcdiv_(self, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
        return self._update(_formulas.addcdiv, tensor1, tensor2, value=value)

    def _update(self, formula: Callable[..., Tensor], *operands: Operand, **options: float) -> Tensor:
        """An operand that is recorded is copied, since it may be a view of the values that are about to change."""
        is_recorded = _C._is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in (self, *operands))
        result = formula(
            *(x.clone() if is_recorded and isinstance(x, Tensor) else x for x in (self, *operands)), **options
        )
        if result.is_floating_point() and not self.is_floating_point():
            raise RuntimeError(f"{formula.__name__}_: a {result.dtype} result cannot go in {self.dtype}")
        return self.copy_(result)

    def where(self, condition: Tensor, other: Operand) -> Tensor:
        return _C._where(condition, self, other)

    def split(self, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
        return _shapes.split(self, split_size, dim)

    def view_as(self, other: Tensor) -> Tensor:
        return self.view(other.shape)

    def reshape_as(self, other: Tensor) -> Tensor:
        return self.reshape(other.shape)

    def expand_as(self, other: Tensor) -> Tensor:
        return self.expand(other.shape)

    clip = _C.TensorBase.clamp
    clip_ = _C.TensorBase.clamp_
    divide = _C.TensorBase.div
    multiply = _C.TensorBase.mul
    subtract = _C.TensorBase.sub
    swapaxes = _C.TensorBase.transpose
    addcdiv = _formulas.addcdiv
    addcmul = _formulas.addcmul
    addmm = _reductions.addmm
    allclose = _reductions.allclose
    as_strided = _shapes.as_strided
    bernoulli = _sampling.bernoulli
    bernoulli_ = _sampling.bernoulli_
    bincount = _statistics.bincount
    bmm = _reductions.bmm
    broadcast_to = _shapes.broadcast_to
    chunk = _shapes.chunk
    count_nonzero = _statistics.count_nonzero
    cumprod = _statistics.cumprod
    diag = _arranging.diag
    diagonal = _shapes.diagonal
    diff = _arranging.diff
    dot = _reductions.dot
    equal = _reductions.equal
    isclose = _reductions.isclose
    lerp = _formulas.lerp
    log10 = _formulas.log10
    log2 = _formulas.log2
    max = _reductions.max
    median = _statistics.median
    min = _reductions.min
    mm = _reductions.mm
    movedim = _shapes.movedim
    multinomial = _sampling.multinomial
    mv = _reductions.mv
    nan_to_num = _formulas.nan_to_num
    nonzero = _reductions.nonzero
    norm = _reductions.norm
    normal_ = _random.normal_
    outer = _reductions.outer
    ravel = _shapes.ravel
    repeat_interleave = _arranging.repeat_interleave
    std = _reductions.std
    t = _shapes.t
    tan = _formulas.tan
    tile = _arranging.tile
    trace = _reductions.trace
    unbind = _shapes.unbind
    unflatten = _shapes.unflatten
    uniform_ = _random.uniform_
    unique = _statistics.unique
    var = _reductions.var

    # Dtypes and devices. These come last, since four of them hide the names of Python's types.

    def to(
        self,
        target: Device | DType | Tensor | None = None,
        /,
        dtype: DType | bool | None = None,
        non_blocking: bool = False,
        copy: bool = False,
        *,
        device: Device | None = None,
    ) -> Tensor:
        """to(dtype), to(device, dtype) or to(other). A copy is done with the host's memory when this returns."""
        if isinstance(dtype, bool):  # with no dtype in second place, the flags come one place sooner
            dtype, copy = None, copy or non_blocking
        if isinstance(target, Tensor) and dtype is None and device is None:
            dtype, device = target.dtype, target.device
        elif isinstance(target, _types.dtype | type) and dtype is None:
            dtype = target
        elif target is not None:
            if device is not None or isinstance(target, Tensor | _types.dtype):
                raise TypeError("to: the dtype or the device is given twice")
            device = target

        # Casting on the CPU's side of a move lets float64 reach and leave a device that lacks it.
        result = _C._cast(self, dtype) if dtype is not None and (device is None or self.is_cpu) else self
        if device is not None:
            result = _C._move(result, device)
            result = result if dtype is None else _C._cast(result, dtype)
        return result.clone() if copy and result is self else result

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other)

    def cpu(self) -> Tensor:
        return _C._move(self, "cpu")

    def cuda(self, device: Device | None = None, non_blocking: bool = False) -> Tensor:
        if device is not None and _types.device_named(device).type != "cuda":
            raise RuntimeError(f"{device} is not a CUDA device")
        return _C._move(self, "cuda" if device is None else device)

    def byte(self) -> Tensor:
        return _C._cast(self, _types.uint8)

    def char(self) -> Tensor:
        return _C._cast(self, _types.int8)

    def short(self) -> Tensor:
        return _C._cast(self, _types.int16)

    def long(self) -> Tensor:
        return _C._cast(self, _types.int64)

    def half(self) -> Tensor:
        return _C._cast(self, _types.float16)

    def bfloat16(self) -> Tensor:
        return _C._cast(self, _types.bfloat16)

    def double(self) -> Tensor:
        return _C._cast(self, _types.float64)

    def type(self, dtype: Any = None, non_blocking: bool = False) -> Tensor:
        """To a dtype, or as a class such as `FloatTensor` would make it."""
        if dtype is None or isinstance(dtype, str):
            raise NotImplementedError("Wick lacks the names of tensor types; use dtype and device")
        is_class = isinstance(dtype, type) and isinstance(vars(dtype).get("dtype"), _types.dtype)
        return self.to("cpu", cast(Any, dtype).dtype) if is_class else _C._cast(self, dtype)

    def bool(self) -> Tensor:
        return _C._cast(self, _types.bool_)

    def int(self) -> Tensor:
        return _C._cast(self, _types.int32)

    def float(self) -> Tensor:
        return _C._cast(self, _types.float32)


_surface.mark_lacking_methods(Tensor)
_C._register(Tensor, _creation.convert_for_subscript, _keywords.store)
