"""Tensors on the CPU and on GPUs, with PyTorch's names and meanings: `import wick as torch`."""

# ruff: noqa: F401, F403
import builtins as _builtins
from math import e, inf, nan, pi

try:
    from . import _C
except ImportError as _error:
    raise ImportError(
        f"{_error}\nWick needs the system's json-c, PCRE2 and utf8proc. Install them with "
        "`apt-get install libjson-c-dev libpcre2-dev libutf8proc-dev`, "
        "or `brew install json-c pcre2 utf8proc`."
    ) from _error

from . import _types, cuda, linalg, nn
from ._C import *
from ._C import get_num_threads, set_num_threads
from ._creation import (
    arange, as_tensor, empty_like, from_numpy, full_like, ones_like, promote_types, result_type, tensor, zeros_like,
)  # fmt: skip
from ._devices import best_device, empty_cache, synchronize
from ._dlpack import from_dlpack, to_dlpack
from ._files import load, save
from ._random import (
    Generator, default_generator, get_rng_state, initial_seed, manual_seed, normal, rand, rand_like, randint,
    randint_like, randn, randn_like, randperm, seed, set_rng_state,
)  # fmt: skip
from ._reductions import allclose, bmm, dot, equal, isclose, max, min, mm, mv, nonzero, norm, outer, std, var, where
from ._shapes import as_strided, broadcast_to, chunk, split, t, unbind, unflatten
from ._tensor import Tensor
from ._types import (
    OutOfMemoryError, OutOfRangeError, Size, bfloat16, device, dtype, finfo, float16, float32, float64, iinfo, int8,
    int16, int32, int64, uint8, uint32,
)  # fmt: skip

__version__ = _C._version

bool = _types.bool_
short = int16
int = int32
long = int64
half = float16
float = float32
double = float64
newaxis = None

clip = _C.clamp
concat = concatenate = _C.cat
divide = _C.div
multiply = _C.mul
subtract = _C.sub
swapaxes = _C.transpose


def get_default_dtype() -> dtype:
    return float32


def is_tensor(obj: object) -> _builtins.bool:
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> _builtins.bool:
    return input.is_floating_point()


def numel(input: Tensor) -> _builtins.int:
    return input.numel()
