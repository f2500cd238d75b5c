"""libwick's tensor API through ctypes, with PyTorch tensors going in and coming out."""

import ctypes
import os
import sys
from pathlib import Path

import torch

SUFFIX = "dylib" if sys.platform == "darwin" else "so"
library = ctypes.CDLL(str(Path(os.environ.get("WICK_BUILD", "build")).resolve() / f"libwick.{SUFFIX}"))

# In the order of wk_dtype, from 1.
DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.uint32, torch.int64]
DTYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]


class WickError(Exception):
    pass


class Handle(ctypes.c_void_p):
    """A pointer that ctypes does not turn into an int."""


class Shape(ctypes.Structure):
    _fields_ = [("rank", ctypes.c_int), ("sizes", ctypes.c_int64 * 8)]


class Scope(ctypes.Structure):
    _fields_ = [("depth", ctypes.c_size_t), ("mark", ctypes.c_size_t)]


class AttentionOptions(ctypes.Structure):
    _fields_ = [
        ("size", ctypes.c_size_t),
        ("scale", ctypes.c_double),
        ("causal", ctypes.c_bool),
        ("window", ctypes.c_int64),
        ("key_lengths", Handle),
    ]


def as_argument(value: object) -> object:
    """Integers go as 64 bits, of which a function that takes an int reads the low half."""
    if isinstance(value, torch.Tensor):
        return upload(value)
    if isinstance(value, torch.dtype):
        return DTYPES.index(value) + 1
    if isinstance(value, (tuple, list)):
        return Shape(len(value), tuple(value))
    if isinstance(value, int):
        return ctypes.c_int64(value)
    return ctypes.c_double(value) if isinstance(value, float) else value


def call(name: str, *arguments: object, returns: type | None = Handle):
    function = library[f"wk_{name}"]
    function.restype = returns
    return function(*map(as_argument, arguments))


def check(succeeded: object) -> None:
    if not succeeded:
        raise WickError(call("last_error", returns=ctypes.c_char_p).decode())


def upload(tensor: torch.Tensor) -> Handle:
    device = call("device_open", os.environ.get("WICK_TEST_DEVICE", "cpu").encode())
    check(device)
    packed = tensor.contiguous()
    return call("from_data", device, packed.dtype, packed.shape, Handle(packed.data_ptr()))


def download(handle: Handle) -> torch.Tensor:
    check(call("check", handle, returns=ctypes.c_int) == 0)
    shape = call("shape_of", handle, returns=Shape)
    tensor = torch.empty(shape.sizes[: shape.rank], dtype=DTYPES[call("dtype_of", handle, returns=ctypes.c_int) - 1])
    check(call("read", handle, Handle(tensor.data_ptr()), tensor.nbytes, returns=ctypes.c_int) == 0)
    return tensor


def run(name: str, *arguments: object) -> torch.Tensor:
    return download(call(name, *arguments))


def to_string(tensor: torch.Tensor) -> str:
    pointer = call("to_string", tensor)
    check(pointer)
    text = ctypes.string_at(pointer).decode()
    call("free", pointer, returns=None)
    return text
