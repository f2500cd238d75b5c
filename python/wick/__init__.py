"""Tensors on the CPU and on GPUs, with PyTorch's names and meanings: `import wick as torch`."""

# ruff: noqa: F403, F405
import builtins as _builtins
import math as _math

try:
    from . import _C
except ImportError as _error:
    raise ImportError(
        f"{_error}\nWick needs the system's json-c, PCRE2 and utf8proc. Install them with "
        "`apt-get install libjson-c-dev libpcre2-dev libutf8proc-dev`, "
        "or `brew install json-c pcre2 utf8proc`."
    ) from _error

from . import _surface, _types
from . import accelerator as accelerator
from . import amp as amp
from . import autograd as autograd
from . import backends as backends
from . import cuda as cuda
from . import distributed as distributed
from . import linalg as linalg
from . import nn as nn
from . import optim as optim
from . import utils as utils
from ._arranging import *
from ._C import *
from ._checkpoints import *
from ._compile import *
from ._creation import *
from ._custom import *
from ._devices import *
from ._dlpack import *
from ._einsum import *
from ._files import *
from ._formulas import *
from ._grad_mode import *
from ._graphs import *
from ._kv_cache import *
from ._printing import *
from ._random import *
from ._reductions import *
from ._sampling import *
from ._shapes import *
from ._statistics import *
from ._tensor import *
from ._tensor import _restore_tensor
from ._tracing import *
from ._typed import *
from ._types import *
from .amp import autocast as autocast

__version__ = _C._version

# Pickles know these by their names here, which stay when the private modules change.
for _pickled in (
    Generator, KVCache, OutOfMemoryError, OutOfRangeError, Selection, Size, Tensor, _restore_tensor, device, dtype,
    enable_grad, finfo, iinfo, inference_mode, no_grad, set_grad_enabled,
):  # fmt: skip
    _pickled.__module__ = __name__

bool = _types.bool_
short = int16
int = int32
long = int64
half = float16
float = float32
double = float64
newaxis = None
e, inf, nan, pi = _math.e, _math.inf, _math.nan, _math.pi

clip = _C.clamp
concat = concatenate = _C.cat
divide = _C.div
multiply = _C.mul
subtract = _C.sub
swapaxes = _C.transpose


def get_default_dtype() -> dtype:
    return float32


def set_default_dtype(d: dtype, /) -> None:
    if d is not float32:
        raise NotImplementedError(f"Wick's default dtype is always float32, and cannot be {d}")


def is_tensor(obj: object) -> _builtins.bool:
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> _builtins.bool:
    return input.is_floating_point()


def numel(input: Tensor) -> _builtins.int:
    return input.numel()


_surface.publish(globals())
