"""NVIDIA GPUs, as torch.cuda presents them. The current device is always the first."""

import sys

from . import _C, _random, _surface
from ._types import Device, OutOfMemoryError, devices_in_use

__all__ = [
    "OutOfMemoryError", "current_device", "device_count", "empty_cache", "get_device_name", "is_available",
    "is_bf16_supported", "manual_seed", "manual_seed_all", "max_memory_allocated", "max_memory_reserved",
    "mem_get_info", "memory_allocated", "memory_reserved", "reset_peak_memory_stats", "synchronize",
]  # fmt: skip

_TOTAL, _AVAILABLE, _USED, _CACHED, _PEAK, _PEAK_HELD = range(6)


def _or_first(device: Device | None) -> Device:
    return "cuda" if device is None else device


def _held(device: Device | None, kind: int) -> int:
    return _C._memory(_or_first(device), kind) if is_available() else 0


def is_available() -> bool:
    return _C._resolve("cuda") is not None


def device_count() -> int:
    """Opens only the first. Every listed device but the CPU is NVIDIA's, except on a Mac."""
    return _C._device_count() - 1 if sys.platform != "darwin" and is_available() else 0


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return is_available()


def current_device() -> int:
    return 0


def get_device_name(device: Device | None = None) -> str:
    return _C._description(_or_first(device))


def synchronize(device: Device | None = None) -> None:
    """Waits for the work that Wick has queued, and raises its failure."""
    _C._synchronize(_or_first(device))


def empty_cache() -> None:
    for device in set(devices_in_use.values()):
        if device.type == "cuda" and _C._resolve(str(device)):
            _C._empty_cache(device)


def memory_allocated(device: Device | None = None) -> int:
    return _held(device, _USED)


def max_memory_allocated(device: Device | None = None) -> int:
    return _held(device, _PEAK)


def memory_reserved(device: Device | None = None) -> int:
    return memory_allocated(device) + _held(device, _CACHED)


def max_memory_reserved(device: Device | None = None) -> int:
    return _held(device, _PEAK_HELD)


def reset_peak_memory_stats(device: Device | None = None) -> None:
    if is_available():
        _C._reset_peak_memory(_or_first(device))


def mem_get_info(device: Device | None = None) -> tuple[int, int]:
    return _C._memory(_or_first(device), _AVAILABLE), _C._memory(_or_first(device), _TOTAL)


def manual_seed(seed: int) -> None:
    if is_available():
        _random._default_for("cuda").manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    _random.seed_defaults(seed, ("cuda",))


_surface.publish(globals())
