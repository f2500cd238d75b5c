"""What Wick has of torch.backends."""

from .. import _surface
from . import mps as mps

_surface.publish(globals())
