"""What can be asked of any device."""

from . import _C
from ._types import Device, device

__all__ = [
    "best_device",
    "empty_cache",
    "get_num_threads",
    "memory_stats",
    "reset_peak_memory_stats",
    "set_num_threads",
    "synchronize",
]

# In the order of wk_memory_kind.
MEMORY_KINDS = ("total", "available", "used", "cached", "peak", "peak_held", "allocations")

get_num_threads = _C.get_num_threads
set_num_threads = _C.set_num_threads


def best_device() -> device:
    """The first GPU that opens, or else the CPU."""
    return device(_C._resolve("auto") or "cpu")


def synchronize(device: Device | None = None) -> None:
    """Waits for the work queued on a device, by default the best, and raises its failure."""
    _C._synchronize(best_device() if device is None else device)


def empty_cache(device: Device | None = None) -> None:
    """Hands the memory that a device keeps for reuse back to the system."""
    _C._empty_cache(best_device() if device is None else device)


def memory_stats(device: Device | None = None) -> dict[str, int]:
    """A device's memory in bytes, and under "allocations" how many buffers it has taken from the system."""
    device = best_device() if device is None else device
    return {name: _C._memory(device, kind) for kind, name in enumerate(MEMORY_KINDS)}


def reset_peak_memory_stats(device: Device | None = None) -> None:
    """Starts the peaks again from what is used and cached now."""
    _C._reset_peak_memory(best_device() if device is None else device)
