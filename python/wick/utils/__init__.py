"""Tools for training."""

from . import checkpoint as checkpoint
