"""The best GPU of any make, as torch.accelerator presents it."""

from . import _surface
from ._devices import best_device, synchronize
from ._types import device

__all__ = ["current_accelerator", "is_available", "synchronize"]


def is_available() -> bool:
    return best_device().type != "cpu"


def current_accelerator(check_available: bool = False) -> device | None:
    """None without a GPU that opens, whatever `check_available` says."""
    return device(best_device().type) if is_available() else None


_surface.publish(globals())
