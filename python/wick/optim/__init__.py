"""Optimizers and schedules, as torch.optim has them."""

from . import lr_scheduler
from ._fused import SGD, Adam, AdamW
from ._optimizer import Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "lr_scheduler"]

# Pickles know these by their names here, which stay when the private modules change.
for _pickled in SGD, Adam, AdamW, Optimizer:
    _pickled.__module__ = __name__
