"""The parts of neural networks, as torch.nn has them."""

# ruff: noqa: F403
from .. import _surface
from . import functional as functional
from . import init as init
from . import parallel as parallel
from . import utils as utils
from ._activations import *
from ._attention import *
from ._containers import *
from ._linear import *
from ._loss_modules import *
from ._module import *
from ._norms import *
from ._recurrent import *
from ._spatial import *
from ._transformer import *
from .parameter import *

# Pickles know these by their names here, which stay when the private modules change.
for _pickled in [each for each in globals().values() if isinstance(each, type)]:
    _pickled.__module__ = __name__


_surface.publish(globals())
