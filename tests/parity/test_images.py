"""Decoded images equal transformers' load_image, and prepared ones its processors, bit for bit."""

import io
import json
import struct
import zlib

import numpy
import PIL
import pytest
import torch
import transformers
from files_api import CORRUPT, NOT_FOUND, UNSUPPORTED, WickError
from image_api import BICUBIC, BILINEAR, Preparation, decode, prepare, read_preparation, resize, wick
from numpy.testing import assert_array_equal
from PIL import Image, PngImagePlugin
from transformers.image_utils import load_image

ORIENTATION = 0x0112
FORMATS = ["JPEG", "PNG", "WEBP"]


def noise(*shape, top=256):
    return numpy.random.default_rng(list(shape)).integers(0, top, shape).astype(numpy.uint8 if top <= 256 else ">u2")


def picture(mode="RGB", height=70, width=133):
    if mode in ("1", "P"):
        return picture().convert(mode)
    return Image.frombytes(mode, (width, height), noise(height, width, len(mode)).tobytes())


def saved(image, kind, **options):
    image.save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def assert_decodes_alike(data):
    assert_array_equal(decode(data), numpy.asarray(load_image(Image.open(io.BytesIO(data)))), strict=True)


def exif_with(orientation, order=">"):
    exif = Image.Exif()
    exif.endian = order
    exif[0x010F] = "A maker"
    exif[ORIENTATION] = orientation
    return exif


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_of(samples, kind, depth, interlaced=False, before=b"", after=b""):
    """Pillow writes few of PNG's kinds."""
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = b""
    for top, left, down, across in passes if interlaced else [(0, 0, 1, 1)]:
        for row in samples[top::down, left::across]:
            bits = row.reshape(-1, 1).astype(int) >> numpy.arange(depth)[::-1] & 1
            rows += b"\0" + numpy.packbits(bits).tobytes() if row.size else b""
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *samples.shape[1::-1], depth, kind, 0, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + before + chunk(b"IDAT", zlib.compress(rows)) + after + chunk(b"IEND", b"")


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg(mode):
    for size in (1, 1), (2, 3), (17, 9), (70, 133):
        for subsampling in 0, 1, 2:
            for progressive in False, True:
                assert_decodes_alike(
                    saved(picture(mode, *size), "JPEG", subsampling=subsampling, progressive=progressive)
                )


def test_rarer_jpeg():
    inks = saved(picture("CMYK"), "JPEG")
    transform = inks.index(b"Adobe") + 11
    plain = saved(picture(), "JPEG")
    tables = plain.index(b"\xff\xdb")

    assert_decodes_alike(inks[:transform] + b"\2" + inks[transform + 1 :])  # YCCK
    assert_decodes_alike(inks.replace(b"Adobe", b"Other"))
    assert_decodes_alike(plain[: plain.index(b"\xff\xc4")] + plain[plain.index(b"\xff\xda") :])  # a webcam's frame
    assert_decodes_alike(saved(picture(), "JPEG", keep_rgb=True))
    assert_decodes_alike(saved(picture(), "JPEG", restart_marker_rows=1, optimize=True, icc_profile=bytes(99999)))
    assert_decodes_alike(saved(picture(), "MPO", save_all=True, append_images=[picture("L")]))
    assert_decodes_alike(plain[:tables] + b"\0\0\0" + plain[tables:] + b"the video of a motion photo")


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(
    ("kind", "channels", "depths"),
    [(0, 1, [1, 2, 4, 8, 16]), (2, 3, [8, 16]), (3, 1, [1, 2, 4, 8]), (4, 2, [8, 16]), (6, 4, [8, 16])],
)
@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
def test_png(kind, channels, depths, interlaced):
    for depth in depths:
        for size in (1, 1), (3, 2), (19, 21):
            samples = noise(*size, channels, top=2**depth)
            samples[::2] %= min(2**depth - 1, 400) if depth > 1 else 2
            palette = chunk(b"PLTE", noise(2**depth, 3).tobytes()) if kind == 3 else b""
            clear = {0: b"\0\1", 2: samples[0, 0].astype(">u2").tobytes(), 3: b"\0\x80"}.get(kind)
            extras = chunk(b"gAMA", struct.pack(">I", 100000)) + palette + (chunk(b"tRNS", clear) if clear else b"")
            for before in palette, extras:
                assert_decodes_alike(png_of(samples, kind, depth, interlaced, before))


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_webp(mode):
    for size in (1, 1), (17, 9), (70, 133):
        for options in {}, {"lossless": True, "exact": True}:
            assert_decodes_alike(saved(picture(mode, *size), "WEBP", method=0, **options))


@pytest.mark.parametrize(("kind", "options"), [("PNG", {}), ("WEBP", {}), ("WEBP", {"lossless": True})])
def test_an_animation_gives_its_first_frame(kind, options):
    inset = Image.new("RGBA", picture().size)
    inset.paste(picture("RGB", 20, 30), (12, 8))
    for first in picture("RGBA"), inset:
        assert_decodes_alike(saved(first, kind, save_all=True, append_images=[picture("RGBA").rotate(9)], **options))


@pytest.mark.parametrize("kind", FORMATS)
def test_orientations(kind):
    for orientation in range(10):
        data = saved(picture(), kind, exif=exif_with(orientation, "<>"[orientation % 2]))
        assert decode(data).shape == ((133, 70, 3) if 5 <= orientation <= 8 else (70, 133, 3))
        assert_decodes_alike(data)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("xmp", ['<a tiff:Orientation="6"/>', "<tiff:Orientation>8</tiff:Orientation>"])
def test_xmp_orients_what_exif_does_not(kind, xmp):
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", xmp)
    options = {"pnginfo": texts} if kind == "PNG" else {"xmp": xmp.encode()}
    assert decode(saved(picture(), kind, **options)).shape == (133, 70, 3)
    for exif in b"", exif_with(1), exif_with(3):
        assert_decodes_alike(saved(picture(), kind, exif=exif, **options))


def test_other_places_of_exif_in_a_png():
    exif = exif_with(6).tobytes()
    spelled = f"\nexif\n{len(exif):8}\n{exif.hex(chr(10), -36)}\n".encode()
    wide = b"II*\0" + struct.pack("<IHHHIII", 8, 1, ORIENTATION, 4, 1, 6, 0)
    for extra in (
        chunk(b"eXIf", exif[6:]),
        chunk(b"eXIf", exif),
        chunk(b"eXIf", wide),
        chunk(b"tEXt", b"a\0b") * 300 + chunk(b"prVt", bytes(9_000_000)) + chunk(b"eXIf", exif[6:]),
        chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(spelled)),
    ):
        for place in "before", "after":
            data = png_of(noise(5, 7, 3), 2, 8, **{place: extra})
            assert decode(data).shape == (7, 5, 3)
            assert_decodes_alike(data)


@pytest.mark.parametrize("kind", ["GIF", "BMP", "TIFF", "PDF"])
def test_other_formats_are_named(kind):
    with pytest.raises(WickError, match=f"is a {kind} .*; Wick reads JPEG, PNG and WebP"):
        decode(saved(picture(), kind))


SIZES = [
    (1, 1, 5, 4),
    (7, 9, 1, 2),
    (7, 9, 2, 1),
    (30, 20, 10, 10),
    (31, 20, 10, 10),
    (40, 33, 40, 33),
    (40, 33, 40, 9),
    (40, 33, 91, 33),
    (333, 500, 224, 224),
]
SIZES += [(5, 3000, 3, 7), (700, 3, 20, 8), *numpy.random.default_rng(0).integers(1, 120, (40, 4)).tolist()]


PILLOW_13 = pytest.mark.skipif(
    int(PIL.__version__.split(".")[0]) < 13, reason="Pillow before 13 resizes tall images in another order"
)


@pytest.mark.parametrize("like_pillow", [False, pytest.param(True, marks=PILLOW_13)])
@pytest.mark.parametrize(("ours", "name"), [(BILINEAR, "bilinear"), (BICUBIC, "bicubic")])
def test_resize(ours, name, like_pillow):
    for old_height, old_width, height, width in SIZES:
        # Black and white alone overshoot the most.
        for pixels in noise(old_height, old_width, 3), noise(old_height, old_width, 3, top=2) * 255:
            if like_pillow:
                expected = Image.fromarray(pixels).resize((width, height), Image.Resampling[name.upper()])
            else:
                planes = torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous()
                planes = torch.nn.functional.interpolate(planes, (height, width), mode=name, antialias=True)
                expected = planes[0].permute(1, 2, 0)
            how = Preparation(height=height, width=width, filter=ours, like_pillow=like_pillow)
            assert_array_equal(resize(pixels, how), numpy.asarray(expected), strict=True)


PROCESSORS = [
    ("Siglip", {}),
    ("Siglip", {"size": {"height": 20, "width": 45}, "resample": 2, "image_mean": 0.25, "image_std": [1, 2, 0.3]}),
    ("Siglip", {"do_resize": False, "do_normalize": False}),
    ("Siglip", {"do_rescale": False}),
    ("Siglip", {"rescale_factor": 0.01}),
    ("CLIP", {"size": {"shortest_edge": 33}, "crop_size": {"height": 30, "width": 32}}),
    ("CLIP", {"size": {"shortest_edge": 20}, "crop_size": {"height": 25, "width": 27}}),
]


@pytest.mark.parametrize("backend", ["", pytest.param("Pil", marks=PILLOW_13)])
@pytest.mark.parametrize(("family", "settings"), PROCESSORS)
def test_processors(family, settings, backend, tmp_path):
    processor = getattr(transformers, f"{family}ImageProcessor{backend}")(**settings)
    assert processor.backend == ("pil" if backend else "torchvision")
    processor.save_pretrained(tmp_path)
    how = read_preparation(tmp_path, like_pillow=bool(backend))
    for image in picture(), picture("RGB", 301, 47):
        expected = processor(image, return_tensors="np")["pixel_values"][0]
        assert_array_equal(prepare(numpy.asarray(image), how), expected, strict=True)

    how.dtype = wick.wk_dtype_from_name(b"f16")
    assert_array_equal(prepare(numpy.asarray(image), how), expected.astype(numpy.float16), strict=True)


def settings_from(folder, settings, **defaults):
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return read_preparation(folder, **defaults)


def test_a_file_overwrites_only_what_it_states(tmp_path):
    how = settings_from(tmp_path, {"size": 30, "crop_size": 20, "resample": None}, filter=BILINEAR, std=(2, 3, 4))
    assert (how.height, how.width, how.crop_height, how.filter, how.std[:]) == (30, 30, 0, BILINEAR, [2, 3, 4])

    how = settings_from(tmp_path, {"size": 30, "crop_size": [20, 10]}, shortest_edge=9, crop_height=9, crop_width=9)
    assert (how.height, how.shortest_edge, how.crop_height, how.crop_width) == (0, 30, 20, 10)

    (tmp_path / "processor_config.json").write_text("{}")
    assert read_preparation(tmp_path).height == 30
    (tmp_path / "processor_config.json").write_text('{"image_processor": {"size": 8}}')
    assert read_preparation(tmp_path).height == 8


@pytest.mark.parametrize(
    ("settings", "status", "words"),
    [
        (None, NOT_FOUND, "preprocessor_config.json"),
        ({"resample": 1}, UNSUPPORTED, "resample"),
        ({"crop_pct": 0.875}, UNSUPPORTED, "crop_pct"),
        ({"do_pad": True}, UNSUPPORTED, "do_pad"),
        ({"size": {"shortest_edge": 8, "longest_edge": 9}}, UNSUPPORTED, "longest_edge"),
        ({"size": {"height": 8}}, CORRUPT, "size"),
        ({"size": -1}, CORRUPT, "size"),
        ({"do_center_crop": True}, CORRUPT, "crop_size"),
        ({"do_resize": "yes"}, CORRUPT, "do_resize"),
        ({"image_mean": [1, 2]}, CORRUPT, "image_mean"),
        ({"image_std": [1, 0, 1]}, CORRUPT, "image_std"),
    ],
)
def test_wrong_settings_are_named(settings, status, words, tmp_path):
    with pytest.raises(WickError, match=words) as caught:
        settings_from(tmp_path, settings) if settings else read_preparation(tmp_path)
    assert caught.value.status == status
