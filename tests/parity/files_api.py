"""Wick's source, weights and saving API through ctypes. Run as a program, it prints the path of MODEL's FILE."""

import ctypes
import os
import sys
from contextlib import ExitStack, contextmanager
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

UNSUPPORTED, NOT_FOUND, CORRUPT, NETWORK, CANCELLED = 2, 5, 7, 8, 9

Progress = CFUNCTYPE(c_bool, c_void_p, c_char_p, c_int64, c_int64)


class Shape(Structure):
    _fields_ = [("rank", c_int), ("sizes", c_int64 * 8)]


class SourceOptions(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("revision", c_char_p),
        ("refresh", c_bool),
        ("progress", Progress),
        ("progress_context", c_void_p),
        ("prefer_pytorch", c_bool),
    ]


class SaveOptions(Structure):
    _fields_ = [("size", c_size_t), ("count", c_int64), ("keys", POINTER(c_char_p)), ("values", POINTER(c_char_p))]


suffix = "dylib" if sys.platform == "darwin" else "so"
wick = ctypes.CDLL(str(Path(os.environ.get("WICK_BUILD", "build")).resolve() / f"libwick-models.{suffix}"))


def declare(name, result, *arguments):
    function = getattr(wick, name)
    function.restype = result
    function.argtypes = arguments


declare("wk_last_error", c_char_p)
declare("wk_source_open", c_void_p, c_char_p, POINTER(SourceOptions))
declare("wk_source_file", c_int, c_void_p, c_char_p, POINTER(c_char_p))
declare("wk_source_close", None, c_void_p)
declare("wk_weights_from_source", c_void_p, c_void_p)
declare("wk_weights_close", None, c_void_p)
declare("wk_weights_format", c_char_p, c_void_p)
declare("wk_weights_count", c_int64, c_void_p)
declare("wk_weights_name", c_char_p, c_void_p, c_int64)
declare("wk_weights_bytes", c_int64, c_void_p, c_char_p)
declare("wk_weights_metadata", c_char_p, c_void_p, c_char_p)
declare("wk_weights_get", c_void_p, c_void_p, c_char_p)
declare("wk_dtype_of", c_int, c_void_p)
declare("wk_dtype_name", c_char_p, c_int)
declare("wk_shape_of", Shape, c_void_p)
declare("wk_read", c_int, c_void_p, c_void_p, c_size_t)
declare("wk_release", None, c_void_p)
declare("wk_device_open", c_void_p, c_char_p)
declare("wk_dtype_from_name", c_int, c_char_p)
declare("wk_from_data", c_void_p, c_void_p, c_int, Shape, c_char_p)
declare("wk_expand", c_void_p, c_void_p, Shape)
declare("wk_save", c_int, c_char_p, POINTER(c_char_p), POINTER(c_void_p), c_int64, POINTER(SaveOptions))


class WickError(Exception):
    def __init__(self):
        super().__init__(wick.wk_last_error().decode(errors="replace"))
        self.status = wick.wk_last_status()


@contextmanager
def owned(handle, close):
    if not handle:
        raise WickError
    try:
        yield handle
    finally:
        close(handle)


@contextmanager
def open_source(model, revision=None, progress=None, prefer_pytorch=False):
    options = SourceOptions(ctypes.sizeof(SourceOptions), revision and revision.encode(), prefer_pytorch=prefer_pytorch)
    if progress:
        options.progress = Progress(lambda _, name, done, total: progress(done, total))
    with owned(wick.wk_source_open(os.fsencode(model), options), wick.wk_source_close) as source:
        yield source


def fetch(model, name, **options):
    path = c_char_p()
    with open_source(model, **options) as source:
        if wick.wk_source_file(source, name.encode(), byref(path)):
            raise WickError
        return Path(os.fsdecode(path.value))


@contextmanager
def open_weights(model, **options):
    with (
        open_source(model, **options) as source,
        owned(wick.wk_weights_from_source(source), wick.wk_weights_close) as weights,
    ):
        yield weights


def tensor_names(weights):
    return [wick.wk_weights_name(weights, index).decode() for index in range(wick.wk_weights_count(weights))]


def read_tensor(weights, name):
    """The dtype's name, the shape and the bytes."""
    with owned(wick.wk_weights_get(weights, name.encode()), wick.wk_release) as tensor:
        data = ctypes.create_string_buffer(wick.wk_weights_bytes(weights, name.encode()))
        if wick.wk_read(tensor, data, len(data)):
            raise WickError
        shape = wick.wk_shape_of(tensor)
        return wick.wk_dtype_name(wick.wk_dtype_of(tensor)).decode(), shape.sizes[: shape.rank], data.raw


def c_texts(texts):
    return (c_char_p * len(texts))(*(text.encode() for text in texts))


def save_tensors(path, tensors, metadata=None, device="cpu"):
    """Each tensor is as read_tensor gives it. One that has only a single element's bytes is filled with that."""
    metadata = metadata or {}
    options = SaveOptions(ctypes.sizeof(SaveOptions), len(metadata), c_texts(metadata), c_texts(metadata.values()))
    with ExitStack() as stack:
        handles = []
        for name, sizes, data in tensors.values():
            dtype = wick.wk_dtype_from_name(name.encode())
            shape = Shape(len(sizes), tuple(sizes))
            given = Shape() if len(data) == wick.wk_dtype_bytes(dtype, c_int64(1)) else shape
            tensor = wick.wk_from_data(wick.wk_device_open(device.encode()), dtype, given, data)
            handles.append(stack.enter_context(owned(wick.wk_expand(tensor, shape), wick.wk_release)))
            wick.wk_release(tensor)
        if wick.wk_save(
            os.fsencode(path), c_texts(tensors), (c_void_p * len(handles))(*handles), len(handles), options
        ):
            raise WickError


if __name__ == "__main__":
    print(fetch(*sys.argv[1:]))
