"""Optimizers and schedules, as torch.optim has them."""

from .. import _surface
from . import lr_scheduler
from ._fused import SGD, Adam, AdamW
from ._optimizer import Optimizer
from ._rmsprop import RMSprop

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]

# Pickles know these by their names here, which stay when the private modules change.
for _pickled in SGD, Adam, AdamW, Optimizer, RMSprop:
    _pickled.__module__ = __name__


_surface.publish(globals())
