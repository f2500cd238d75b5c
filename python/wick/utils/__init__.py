"""Tools for training."""

from .. import _surface
from . import checkpoint as checkpoint
from . import data as data

_surface.publish(globals())
