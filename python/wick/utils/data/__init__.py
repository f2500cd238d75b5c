"""Datasets, samplers and loaders, as torch.utils.data has them."""

# ruff: noqa: F403
from ... import _surface
from . import distributed as distributed
from ._batches import *
from ._datasets import *
from ._loader import *
from ._samplers import *
from ._workers import *

# Pickles know these by their names here, which stay when the private modules change.
for _pickled in [each for each in globals().values() if callable(each)]:
    _pickled.__module__ = __name__

_surface.publish(globals())
