"""Where PyTorch's programs look for DistributedSampler."""

from ... import _surface
from ._samplers import DistributedSampler

__all__ = ["DistributedSampler"]

_surface.publish(globals())
