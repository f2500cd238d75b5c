"""Wick's image API through ctypes. Images and results are NumPy arrays."""

import ctypes
import os
from ctypes import POINTER, Structure, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p

import numpy
from files_api import Shape, WickError, declare, open_source, owned, wick

BICUBIC, BILINEAR = 0, 1
DTYPES = {"u8": numpy.uint8, "f16": numpy.float16, "f32": numpy.float32}


class Preparation(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("height", c_int64),
        ("width", c_int64),
        ("shortest_edge", c_int64),
        ("filter", c_int),
        ("like_pillow", c_bool),
        ("crop_height", c_int64),
        ("crop_width", c_int64),
        ("rescale", c_double),
        ("mean", c_double * 3),
        ("std", c_double * 3),
        ("dtype", c_int),
    ]

    def __init__(self, **settings):
        super().__init__(size=ctypes.sizeof(self), **settings)


declare("wk_image_decode", c_void_p, c_char_p, c_size_t, c_void_p)
declare("wk_image_resize", c_void_p, c_void_p, POINTER(Preparation))
declare("wk_image_prepare", c_void_p, c_void_p, c_void_p, POINTER(Preparation))
declare("wk_image_read_preparation", c_int, c_void_p, POINTER(Preparation))
declare("wk_check", c_int, c_void_p)


def array_of(handle):
    with owned(handle, wick.wk_release) as tensor:
        if wick.wk_check(tensor):
            raise WickError
        shape = wick.wk_shape_of(tensor)
        values = numpy.empty(shape.sizes[: shape.rank], DTYPES[wick.wk_dtype_name(wick.wk_dtype_of(tensor)).decode()])
        if wick.wk_read(tensor, values.ctypes.data, values.nbytes):
            raise WickError
        return values


def tensor_of(pixels):
    u8 = wick.wk_dtype_from_name(b"u8")
    handle = wick.wk_from_data(wick.wk_device_open(b"cpu"), u8, Shape(3, pixels.shape), pixels.tobytes())
    return owned(handle, wick.wk_release)


def decode(data):
    return array_of(wick.wk_image_decode(data, len(data), None))


def resize(pixels, preparation):
    with tensor_of(pixels) as image:
        return array_of(wick.wk_image_resize(image, preparation))


def prepare(pixels, preparation):
    device = wick.wk_device_open(os.environ.get("WICK_TEST_DEVICE", "cpu").encode())
    with tensor_of(pixels) as image:
        return array_of(wick.wk_image_prepare(image, device, preparation))


def read_preparation(folder, **defaults):
    preparation = Preparation(**defaults)
    with open_source(folder) as source:
        if wick.wk_image_read_preparation(source, preparation):
            raise WickError
    return preparation
