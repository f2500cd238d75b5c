"""Dtypes, devices, sizes and errors, and the types that the extension's signatures name. The extension imports this."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, TypeAlias, overload

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = [
    "OutOfMemoryError", "OutOfRangeError", "Selection", "Size", "bfloat16", "device", "dtype", "finfo", "float16",
    "float32", "float64", "iinfo", "int8", "int16", "int32", "int64", "q2_k", "q3_k", "q4_0", "q4_1", "q4_k", "q5_0",
    "q5_1", "q5_k", "q6_k", "q8_0", "uint8", "uint32",
]  # fmt: skip


class OutOfRangeError(IndexError, RuntimeError):
    """An index, a dimension or a value out of range. PyTorch raises either base class for these."""


class OutOfMemoryError(MemoryError, RuntimeError):
    """The host or a device has too little memory."""


class dtype:
    """The type of a tensor's elements. Each has one instance, such as `wick.float32`.

    A quantized dtype keeps `block_size` elements in each item of `itemsize` bytes.
    """

    __slots__ = ("_name", "block_size", "is_floating_point", "is_quantized", "is_signed", "itemsize")
    is_complex = False

    def __init__(self, name: str, itemsize: int, block_size: int = 1) -> None:
        self._name = name
        self.itemsize = itemsize
        self.block_size = block_size
        self.is_quantized = block_size > 1
        self.is_floating_point = "float" in name
        self.is_signed = not name.startswith(("uint", "bool"))

    def __repr__(self) -> str:
        return f"wick.{self._name}"

    def __reduce__(self) -> str:
        return self._name


bool_ = dtype("bool", 1)
uint8 = dtype("uint8", 1)
int8 = dtype("int8", 1)
int16 = dtype("int16", 2)
int32 = dtype("int32", 4)
uint32 = dtype("uint32", 4)
int64 = dtype("int64", 8)
float16 = dtype("float16", 2)
bfloat16 = dtype("bfloat16", 2)
float32 = dtype("float32", 4)
float64 = dtype("float64", 8)
q4_0 = dtype("q4_0", 18, 32)
q4_1 = dtype("q4_1", 20, 32)
q5_0 = dtype("q5_0", 22, 32)
q5_1 = dtype("q5_1", 24, 32)
q8_0 = dtype("q8_0", 34, 32)
q2_k = dtype("q2_k", 84, 256)
q3_k = dtype("q3_k", 110, 256)
q4_k = dtype("q4_k", 144, 256)
q5_k = dtype("q5_k", 176, 256)
q6_k = dtype("q6_k", 210, 256)

# By their names in C.
DTYPES = dict(
    bool=bool_, u8=uint8, i8=int8, i16=int16, i32=int32, u32=uint32, i64=int64,
    f16=float16, bf16=bfloat16, f32=float32, f64=float64,
    q4_0=q4_0, q4_1=q4_1, q5_0=q5_0, q5_1=q5_1, q8_0=q8_0, q2_k=q2_k, q3_k=q3_k, q4_k=q4_k, q5_k=q5_k, q6_k=q6_k,
)  # fmt: skip


class finfo:
    """The limits of a floating dtype."""

    def __init__(self, type: dtype = float32) -> None:
        formats = {float16: (10, 15), bfloat16: (7, 127), float32: (23, 127), float64: (52, 1023)}
        if type not in formats:
            raise TypeError(f"finfo needs a floating dtype, not {type}")

        fraction_bits, top_exponent = formats[type]
        self.dtype = type._name
        self.bits = 8 * type.itemsize
        self.eps = math.ldexp(1, -fraction_bits)
        self.max = math.ldexp(2 - self.eps, top_exponent)
        self.min = -self.max
        self.tiny = self.smallest_normal = math.ldexp(1, 1 - top_exponent)
        self.resolution = 10.0 ** -int(fraction_bits * math.log10(2))


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        if not isinstance(type, dtype) or type.is_floating_point or type.is_quantized or type is bool_:
            raise TypeError(f"iinfo needs an integer dtype, not {type}")

        self.dtype = type._name
        self.bits = 8 * type.itemsize
        self.max = (1 << (self.bits - type.is_signed)) - 1
        self.min = -self.max - 1 if type.is_signed else 0


class device:
    """A device's name: "cpu", "cuda", "cuda:1", "metal" (or "mps") or "metal-sim". Naming one does not open it."""

    __slots__ = ("_name", "index", "type")
    _name: str
    index: int | None
    type: str

    def __init__(self, type: Device, index: int | None = None) -> None:
        name = f"cuda:{type}" if isinstance(type, int) else str(type)
        if index is not None:
            name += f":{index}"

        parts = re.fullmatch(r"(cpu|cuda|metal|mps|metal-sim)(?::([0-9]+))?", name)
        if not parts:
            raise RuntimeError(
                f"there is no device called {name!r}; the names are cpu, cuda, cuda:N, metal and metal-sim"
            )

        self.type = "metal" if parts[1] == "mps" else parts[1]
        self.index = int(parts[2]) if parts[2] else None
        self._name = self.type if self.index is None else f"{self.type}:{self.index}"

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and self._name == other._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self._name,)


devices_in_use: dict[Device, device] = {}


def device_named(name: Device) -> device:
    if name not in devices_in_use:
        devices_in_use[name] = device(name)
    return devices_in_use[name]


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    @overload
    def __getitem__(self, key: SupportsIndex, /) -> int: ...
    @overload
    def __getitem__(self, key: slice, /) -> Size: ...
    def __getitem__(self, key: SupportsIndex | slice, /) -> int | Size:
        part = tuple.__getitem__(self, key)
        return Size(part) if isinstance(part, tuple) else part

    def __add__(self, other: tuple[int, ...], /) -> Size:  # type: ignore[override]
        return Size(tuple.__add__(self, other))

    def __repr__(self) -> str:
        return f"wick.Size({list(self)})"


class Selection(NamedTuple):
    """What sort, topk, max and min give along a dimension."""

    values: Tensor
    indices: Tensor


Operand: TypeAlias = "Tensor | float"
Tensors: TypeAlias = "Sequence[Tensor]"
Indices: TypeAlias = "Sequence[Tensor | None]"
Dim: TypeAlias = int
Shape: TypeAlias = int | Sequence[int]
DType: TypeAlias = dtype
Device: TypeAlias = device | str | int
