"""What can be asked of any device."""

from . import _C
from ._types import Device, device

__all__ = ["best_device", "empty_cache", "get_num_threads", "set_num_threads", "synchronize"]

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
