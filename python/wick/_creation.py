"""Tensors from Python's data, from NumPy's, and in the likeness of others."""

from __future__ import annotations

import array
import functools
import itertools
import operator
from collections.abc import Sequence, Sized
from typing import TYPE_CHECKING, Any

from . import _C
from ._capturing import outside_capture, this_thread
from ._dlpack import from_dlpack
from ._grad_mode import no_grad
from ._keywords import shared_keywords
from ._types import Device, DType, Operand, Shape, Size, bool_, float32, float64, int64

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = [
    "arange", "as_tensor", "empty_like", "from_bytes", "from_numpy", "full_like", "ones_like", "promote_types",
    "result_type", "tensor", "zeros_like",
]  # fmt: skip

MAX_RANK = 8
EXACT_IN_DOUBLE = 1 << 53


def result_type(tensor: Operand, other: Operand) -> DType:
    both_numbers = not isinstance(tensor, _C.TensorBase) and not isinstance(other, _C.TensorBase)
    promoted = _C._promoted(tensor, other).dtype
    return float32 if both_numbers and promoted.is_floating_point else promoted


def promote_types(type1: DType, type2: DType) -> DType:
    return result_type(_C.empty(0, dtype=type1), _C.empty(0, dtype=type2))


def from_bytes(data: Any, dtype: DType, shape: Shape, device: Device = "cpu") -> Tensor:
    """A copy of a buffer that holds what `Tensor.tobytes` gives."""
    made = _C.empty(shape, dtype=dtype, device=device)
    made._write(data)
    return made


def _is_nested(item: Any) -> bool:
    return isinstance(item, Sequence) and not isinstance(item, str)


def _flatten(data: Any) -> tuple[list[int], list[Any]]:
    shape: list[int] = []
    level = [data]
    while level and _is_nested(level[0]):
        length = len(level[0])
        if len(shape) == MAX_RANK:
            raise ValueError(f"the data is nested too deeply: a tensor has at most {MAX_RANK} dimensions")
        if not all(hasattr(item, "__len__") and len(item) == length for item in level):
            raise ValueError(f"expected sequences of length {length} at dimension {len(shape)}")
        shape.append(length)
        level = list(itertools.chain.from_iterable(level))
    return shape, level


def _from_numbers(numbers: list[Any], kinds: set[type], shape: list[int], dtype: DType | None) -> Tensor:
    if dtype is None:
        dtype = float32 if float in kinds or not kinds else int64 if int in kinds else bool_
    dtype = _C.empty(0, dtype=dtype).dtype

    if numbers and dtype is not bool_ and not dtype.is_floating_point:
        numbers = [int(number) for number in numbers] if float in kinds else numbers
        _C.full((), min(numbers), dtype=dtype)  # raises for a value that does not fit
        _C.full((), max(numbers), dtype=dtype)
        return _C._cast(from_bytes(array.array("q", numbers), int64, shape), dtype)
    return _C._cast(from_bytes(array.array("d", numbers), float64, shape), dtype)


def _from_sequence(data: Any, dtype: DType | None) -> Tensor:
    shape, items = _flatten(data)
    kinds = set(map(type, items))
    if kinds <= {bool, int, float}:
        return _from_numbers(items, kinds, shape, dtype)
    if not shape and isinstance(data, int | float):
        return _from_sequence(int(data) if isinstance(data, int) else float(data), dtype)
    if not shape:
        raise TypeError(f"cannot make a tensor of {type(data).__name__}")

    parts = [_from_item(item, dtype) for item in items]
    if any(part.shape != parts[0].shape for part in parts):
        raise ValueError(f"the items at dimension {len(shape)} differ in shape")

    # Items are read anew, since a float that became float32 on its own has lost digits that float64 would keep.
    common = functools.reduce(promote_types, {part.dtype for part in parts})
    parts = [
        part if part.dtype is common else _from_item(item, common) for item, part in zip(items, parts, strict=True)
    ]
    return _C.stack(parts).reshape(*shape, *parts[0].shape)


def _from_item(item: Any, dtype: DType | None) -> Tensor:
    """Within a list, an array has its dimensions and a tensor stands for one number."""
    part = as_tensor(item, dtype, "cpu")
    if not isinstance(item, _C.TensorBase):
        return part
    if part.numel() != 1:
        raise ValueError(f"a tensor in a list must hold one number, not {part.numel()}; use stack")
    return part.detach().reshape(())


def _from_array(data: Any, dtype: DType | None) -> Tensor:
    """Shares the memory of whatever NumPy can read, where its layout and its dtype allow."""
    import numpy

    values = numpy.asarray(data)
    if dtype is not None and values.dtype.name in ("uint16", "uint64"):
        values = values.astype("float64" if _C.empty(0, dtype=dtype).is_floating_point() else "int64")
    if not (values.dtype.isnative and values.flags.aligned and min(values.strides, default=0) >= 0):
        values = values.astype(values.dtype.newbyteorder("="), order="C")
    return from_numpy(values)


def from_numpy(ndarray: Any) -> Tensor:
    """A tensor over the array's memory. It is read-only if the array is."""
    if not hasattr(ndarray, "__array_interface__") or not hasattr(ndarray, "__dlpack__"):
        raise TypeError(f"from_numpy needs a NumPy array, not {type(ndarray).__name__}")
    if ndarray.dtype.kind not in "biuf":
        raise TypeError(f"Wick has no dtype for NumPy's {ndarray.dtype}")
    if ndarray.size and any(
        stride < 0 and size > 1 for stride, size in zip(ndarray.strides, ndarray.shape, strict=True)
    ):
        raise ValueError("a tensor cannot share an array that has a negative stride; pass a copy")
    if not (ndarray.dtype.isnative and ndarray.flags.aligned):
        raise ValueError("a tensor cannot share an array that is unaligned or in another byte order; pass a copy")
    return from_dlpack(ndarray)


def _constant(data: Any, dtype: DType | None, device: Device | None) -> Tensor:
    """In a compiled function. Each call gets a copy, which it may change."""
    with outside_capture():
        made = _convert(data, dtype, device, copy=True)
    return made.clone() if made.device == this_thread.device else made


def _convert(data: Any, dtype: DType | None, device: Device | None, copy: bool) -> Tensor:
    source: Any = data
    if isinstance(data, _C.TensorBase):
        pass
    elif this_thread.device is not None:
        return _constant(data, dtype, device)
    elif hasattr(data, "__dlpack__") and not hasattr(data, "__array_interface__"):
        source = from_dlpack(data)
    elif hasattr(data, "__array__"):
        source = _from_array(data, dtype)
    else:
        source, copy = _from_sequence(data, dtype), False
    return source.to(device=device, dtype=dtype, copy=copy)


def tensor(
    data: Any, *, dtype: DType | None = None, device: Device | None = None, requires_grad: bool = False
) -> Tensor:
    """A copy of a number, nested sequences, an array or a tensor."""
    with no_grad():
        return _convert(data, dtype, device, copy=True).requires_grad_(requires_grad)


def as_tensor(data: Any, dtype: DType | None = None, device: Device | None = None) -> Tensor:
    """As `tensor`, but it shares the memory of an array or a tensor that needs no conversion."""
    return _convert(data, dtype, device, copy=False)


def from_data_or_sizes(given: tuple[Any, ...], dtype: DType, device: Device | None) -> Tensor:
    """What the tensor classes make of their arguments: one sequence or array, or else sizes."""
    if len(given) == 1 and isinstance(given[0], Sized) and not isinstance(given[0], Size):
        return as_tensor(given[0], dtype, device)
    return _C.empty(*given or (0,), dtype=dtype, device=device)


def convert_for_subscript(data: Any, destination: Tensor | None) -> Tensor:
    """A value to assign to `destination`, or with None an index, from what the extension does not read itself."""
    if destination is not None:
        return as_tensor(data, destination.dtype)
    if not _is_nested(data) and not hasattr(data, "__array__"):
        if not hasattr(data, "__index__"):
            raise IndexError(f"an index is an int, a slice, None, ..., a list or a tensor, not {type(data).__name__}")
        data = operator.index(data)

    index = as_tensor(data)
    return index.long() if index.numel() == 0 and _is_nested(data) else index


@shared_keywords
def arange(
    start: Operand = 0,
    end: Operand | None = None,
    step: Operand = 1,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    given = (0, start, step) if end is None else (start, end, step)
    first, last, stride = (bound.item() if hasattr(bound, "item") else bound for bound in given)
    if not (isinstance(first, int) and isinstance(last, int) and isinstance(stride, int)):
        return _C._arange(first, last, stride, dtype or float32, device, requires_grad)
    if max(abs(first), abs(last)) <= EXACT_IN_DOUBLE or stride == 0 or (last - first) * stride < 0:
        return _C._arange(first, last, stride, dtype or int64, device, requires_grad)

    steps = _C._arange(0, len(range(first, last, stride)), 1, int64, device)
    return _C._cast(steps * stride + first, dtype or int64).requires_grad_(requires_grad)


def given_sizes(spread: tuple[Shape, ...], size: Shape | None) -> tuple[Shape, ...]:
    if bool(spread) == (size is not None):
        raise TypeError("the size must be given once, as numbers or as a tuple")
    return spread if size is None else (size,)


def like(input: Tensor, dtype: DType | None, device: Device | None, requires_grad: bool) -> dict[str, Any]:
    return dict(
        dtype=dtype or input.dtype, device=input.device if device is None else device, requires_grad=requires_grad
    )


def empty_like(
    input: Tensor, *, dtype: DType | None = None, device: Device | None = None, requires_grad: bool = False
) -> Tensor:
    return _C.empty(input.shape, **like(input, dtype, device, requires_grad))


def zeros_like(
    input: Tensor, *, dtype: DType | None = None, device: Device | None = None, requires_grad: bool = False
) -> Tensor:
    return _C.zeros(input.shape, **like(input, dtype, device, requires_grad))


def ones_like(
    input: Tensor, *, dtype: DType | None = None, device: Device | None = None, requires_grad: bool = False
) -> Tensor:
    return _C.ones(input.shape, **like(input, dtype, device, requires_grad))


def full_like(
    input: Tensor,
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    return _C.full(input.shape, fill_value, **like(input, dtype, device, requires_grad))
