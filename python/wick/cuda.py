"""NVIDIA GPUs, as torch.cuda presents them. The current device is always the first."""

import itertools

from . import _C, _random
from ._types import Device
from ._types import OutOfMemoryError as OutOfMemoryError

_TOTAL, _AVAILABLE, _USED, _CACHED, _PEAK = range(5)


def _or_first(device: Device | None) -> Device:
    return "cuda" if device is None else device


def is_available() -> bool:
    return _C._resolve("cuda") is not None


def device_count() -> int:
    return next(index for index in itertools.count() if _C._resolve(f"cuda:{index}") is None)


def current_device() -> int:
    return 0


def get_device_name(device: Device | None = None) -> str:
    return _C._description(_or_first(device))


def synchronize(device: Device | None = None) -> None:
    """Waits for the work that Wick has queued, and raises its failure."""
    _C._synchronize(_or_first(device))


def empty_cache() -> None:
    for index in range(device_count()):
        _C._empty_cache(index)


def memory_allocated(device: Device | None = None) -> int:
    return _C._memory(_or_first(device), _USED)


def max_memory_allocated(device: Device | None = None) -> int:
    return _C._memory(_or_first(device), _PEAK)


def memory_reserved(device: Device | None = None) -> int:
    return memory_allocated(device) + _C._memory(_or_first(device), _CACHED)


def mem_get_info(device: Device | None = None) -> tuple[int, int]:
    return _C._memory(_or_first(device), _AVAILABLE), _C._memory(_or_first(device), _TOTAL)


def manual_seed(seed: int) -> None:
    if is_available():
        _random._default_for("cuda").manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    for index in range(device_count()):
        _random._default_for(index).manual_seed(seed)
