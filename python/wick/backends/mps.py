"""Whether there is an Apple GPU, as torch.backends.mps says it."""

import sys

from .. import _C, _surface

__all__ = ["is_available", "is_built"]


def is_available() -> bool:
    return _C._resolve("metal") is not None


def is_built() -> bool:
    return sys.platform == "darwin"


_surface.publish(globals())
