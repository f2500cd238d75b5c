"""Optimizers and schedules, as torch.optim has them."""

from . import lr_scheduler
from ._fused import SGD, Adam, AdamW
from ._optimizer import Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "lr_scheduler"]
