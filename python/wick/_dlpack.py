"""Sharing memory with other libraries, by the DLPack protocol."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _C
from ._types import Device

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = ["from_dlpack", "to_dlpack"]

VERSION = (1, 0)
DEVICE_TYPES = {"cpu": 1, "cuda": 2, "metal": 8, "metal-sim": 8}
CUDA_DEVICE_TYPES = (2, 13)  # plain and managed memory
LEGACY_DEFAULT_STREAM = 1
NO_ORDERING = -1


def dlpack_device(self: Tensor) -> tuple[int, int]:
    return DEVICE_TYPES[self.device.type], self.device.index or 0


def _stream_to_order(tensor: Tensor, stream: int | None) -> int | None:
    if stream is not None and type(stream) is not int:
        raise TypeError(f"stream must be an int or None, not {type(stream).__name__}")
    if stream == NO_ORDERING:
        return None
    if tensor.is_cuda:
        if stream is not None and stream < 1:
            raise ValueError(f"{stream} names no stream: 1 is CUDA's legacy default and 2 its per-thread default")
        return stream or LEGACY_DEFAULT_STREAM
    if stream is not None:
        raise ValueError("stream must be None for a tensor on the CPU")
    return None


def export(
    self: Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A capsule over the tensor's memory. On CUDA, `stream` is made to wait for the work that Wick has queued."""
    if self.requires_grad:
        raise BufferError("a tensor that requires a gradient cannot share its memory; call detach() first")

    tensor = self
    if dl_device is not None and tuple(dl_device) != dlpack_device(self):
        if copy is False or dl_device[0] not in (DEVICE_TYPES["cpu"], DEVICE_TYPES["cuda"]):
            raise BufferError(f"a tensor on {self.device} cannot be shared with DLPack's device {tuple(dl_device)}")
        tensor = self.cpu() if dl_device[0] == DEVICE_TYPES["cpu"] else self.cuda(dl_device[1])
    elif copy:
        tensor = self.clone()

    if not (tensor.is_cpu or tensor.is_cuda):
        raise BufferError(f"a tensor on {tensor.device} cannot share its memory; call cpu() first")

    versioned = max_version is not None and max_version[0] >= VERSION[0]
    index = tensor.device.index or 0
    return _C._to_capsule(tensor, index, _stream_to_order(tensor, stream), versioned, tensor is not self)


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule of DLPack's first kind. On CUDA its values are ready for the default stream."""
    return export(tensor.detach())


def _borrow(producer: Any) -> Tensor:
    if not hasattr(producer, "__dlpack__"):
        return _C._from_capsule(producer, False)

    device_type, index = producer.__dlpack_device__()
    ordering = {"stream": _C._stream(index)} if device_type in CUDA_DEVICE_TYPES else {}
    try:
        capsule = producer.__dlpack__(max_version=VERSION, **ordering)
    except TypeError:  # how the standard tells a producer from before version 1
        capsule = producer.__dlpack__(**ordering)
    return _C._from_capsule(capsule, True)


def from_dlpack(ext_tensor: Any, *, device: Device | None = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of an object that has `__dlpack__`, or of a capsule."""
    shared = _borrow(ext_tensor)
    placed = shared if device is None else _C._move(shared, device)
    if placed is not shared and copy is False:
        raise ValueError(f"memory on {shared.device} reaches {placed.device} only by a copy")
    return placed.clone() if copy and placed is shared else placed
