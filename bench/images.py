"""Decoding and preparing an image for SigLIP, on one thread, beside Pillow, torchvision and transformers."""

import ctypes
import io
from collections.abc import Callable, Iterator
from ctypes import c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from functools import partial

import numpy
import torch
import transformers
from PIL import Image
from torchvision.io import decode_image

from binding import Signatures, Wick, load_library
from table import OURS, Row, timed_row
from timing import race, require_close

SIZES = [(480, 640), (3000, 4000)]
SIDE = 224

SIGNATURES: Signatures = {
    "wk_image_decode": (c_void_p, c_char_p, c_size_t, c_void_p),
    "wk_image_prepare": (c_void_p, c_void_p, c_void_p, c_void_p),
}


class Preparation(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("height", c_int64),
        ("width", c_int64),
        ("shortest_edge", c_int64),
        ("filter", c_int),
        ("like_pillow", c_bool),
        ("crop", c_int64 * 2),
        ("rescale", c_double),
        ("mean", c_double * 3),
        ("std", c_double * 3),
    )


def scene(height: int, width: int) -> numpy.ndarray:
    """Smooth colours with some grain, which compress about as a photograph does."""
    smooth = torch.nn.functional.interpolate(torch.rand(1, 3, 30, 40) * 255, (height, width), mode="bicubic")[0]
    return (smooth + 4 * torch.randn_like(smooth)).clamp(0, 255).byte().permute(1, 2, 0).contiguous().numpy()


def compare(
    wick: Wick, work: str, ours: Callable[[], int], expected: torch.Tensor, peers: dict[str, Callable[[], object]]
) -> Row:
    def run() -> None:
        with wick.scope():
            ours()

    with wick.scope():
        require_close(work, wick.read(ours()), expected, 0)
    return timed_row(work, race({OURS: run, **peers}, rounds=3), None, "ms")


def rows_of_size(wick: Wick, height: int, width: int) -> Iterator[Row]:
    library = load_library("wick-models", SIGNATURES)
    for kind in "JPEG", "WEBP", "PNG":
        Image.fromarray(scene(height, width)).save(file := io.BytesIO(), kind, quality=90, compress_level=1, method=0)
        data = file.getvalue()
        decode = partial(library.wk_image_decode, data, len(data), None)
        image = Image.open(file).convert("RGB")
        peers: dict[str, Callable[[], object]] = {
            "Pillow": partial(lambda source: Image.open(source).load(), file),
            "torchvision": partial(decode_image, torch.frombuffer(bytearray(data), dtype=torch.uint8)),
        }
        yield compare(wick, f"decode {kind} {width}x{height}", decode, torch.tensor(numpy.asarray(image)), peers)

    pixels = decode()
    for processor in transformers.SiglipImageProcessor(), transformers.SiglipImageProcessorPil():
        how = Preparation(ctypes.sizeof(Preparation), SIDE, SIDE, mean=(0.5,) * 3, std=(0.5,) * 3)
        how.like_pillow = processor.backend == "pil"
        ours = partial(library.wk_image_prepare, pixels, wick.device, ctypes.byref(how))

        # Each backend gets the image in the form that suits it.
        given = image if how.like_pillow else torch.tensor(numpy.asarray(image)).permute(2, 0, 1).contiguous()
        theirs = partial(processor, given, return_tensors="pt")
        work = f"prepare {width}x{height}, as {processor.backend}"
        yield compare(wick, work, ours, theirs()["pixel_values"][0], {"transformers": theirs})


def rows(wick: Wick) -> Iterator[Row]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for height, width in SIZES:
        yield from rows_of_size(wick, height, width)
    torch.set_num_threads(threads)
