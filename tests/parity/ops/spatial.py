"""Matrix products, convolution, pooling and resizing."""

# ruff: noqa: F403, F405
import itertools

from table import *

# fmt: off

ANY_FLOAT = Any(*FLOATS)
ANY_ORDER = Any("contiguous", "transposed")
PRODUCTS = Within(8, MAGNITUDES)

matmul, linear = function("matmul"), layer("linear")
row("matmul", matmul, X((2, 9, 24)), X((2, 24, 17)), dtypes=FLOATS, layouts=True, within=PRODUCTS)
row("matmul", matmul, X((2, 9, 24), "wide"), X((2, 24, 17), "wide"), dtypes=Any(*INTEGERS), layouts=True)
row("matmul", matmul, X((67, 35), "wide"), X((35, 130), "wide"), dtypes=INTEGERS)
row("matmul", matmul, X((136, 72)), X((72, 264)), dtypes=FLOATS, layouts=True, within=PRODUCTS)
row("matmul", matmul, X((9, 24), "sprinkled"), X((24, 17)), dtypes=FLOATS, within=PRODUCTS)
row("matmul", matmul, X((2, 3)), X((3, 2), dtype=Each(f16, i32)), refused=True)
row("matmul", matmul, X((2, 3)), X((3, 2)), dtypes=[b8], refused=True)
SHAPES = Each((), (0,), (1,), (3,), (2, 0), (0, 3), (1, 3), (3, 1), (2, 3), (3, 2), (0, 2, 3), (1, 3, 2), (2, 2, 3),
    (3, 3, 2), (2, 1, 3, 2), (1, 3, 2, 3))
row("matmul", matmul, X(SHAPES), X(SHAPES), may_refuse=True, within=PRODUCTS)
for left, right in [((5, 30, 16), (16, 24)), ((3, 130, 16), (16, 24)), ((30, 16), (5, 16, 24)),
    ((2, 1, 3, 1, 2, 1, 4, 8), (3, 1, 2, 1, 2, 8, 5)), ((1031, 2, 3), (1031, 3, 4)),
    ((2, 1, 9, 16), (3, 16, 24)), ((2, 3, 4, 5, 16), (2, 3, 1, 16, 24))]:
    row("matmul", matmul, X(left, layout=Each("contiguous", "transposed", "narrowed")), X(right, layout=ANY_ORDER),
        dtypes=FLOATS, within=PRODUCTS)
# More matrices than cuBLASLt takes at once.
row("matmul", matmul, X((65_537, 2, 3)), X((65_537, 3, 1)), dtypes=[f32, bf16], within=PRODUCTS)

# Each of m, k and n crosses every tile size while the other two stay small, and then all are large.
EDGES = around(*powers(1, 9), 6, 192)
SIZES = [size for n in EDGES for size in [(n, 40, 24), (20, n, 24), (20, 40, n), (1, n, 70)]]
SIZES += [(1, 4100, 33), (3, 70_001, 2), (1, 64, 4100), (4100, 64, 1), (257, 264, 136), (256, 512, 384),
    (385, 129, 259)]
for m, k, n in SIZES:
    row("matmul", matmul, X((m, k), layout=ANY_ORDER), X((k, n), layout=ANY_ORDER),
        dtypes=[f32, Any(f16, bf16), Any(f64, i32, i64)], within=PRODUCTS)
    row("linear", linear, X((m, k)), X((n, k)), Any(X((n,)), None), dtypes=[f32, ANY_FLOAT], within=PRODUCTS)
row("linear", linear, X((2, 9, 24)), X((17, 24)), X((17,)), dtypes=FLOATS, layouts=True, within=PRODUCTS)
row("linear", linear, X(Each((4,), (0, 4), (3, 0), (2, 5))), X(Each((3, 4), (0, 4), (3, 0))), None, may_refuse=True,
    within=PRODUCTS)

# Convolution. A setting is the channels in and out, the image, the kernel, and the keywords.

PLAIN = [
    (3, 4, (9, 11), (3, 2), {}),
    (3, 16, (9, 11), (3, 3), {"padding": 1}),
    (4, 10, (13, 11), (2, 3), {"stride": (2, 3), "padding": (2, 1), "dilation": (3, 2)}),
    (6, 6, (9, 11), (3, 3), {"groups": 6, "padding": 1}),
    (6, 12, (12, 17), (5, 4), {"groups": 6, "stride": 2}),
    (6, 27, (9, 11), (3, 2), {"groups": 3, "stride": (1, 2)}),
    (24, 17, (5, 7), (1, 1), {}),
    (24, 17, (5, 7), (1, 1), {"stride": 2, "padding": 1}),
    (3, 20, (4, 6), (4, 6), {}),
    (3, 20, (16, 24), (4, 4), {"stride": 4}),
    (5, 9, (7, 8), (2, 2), {"stride": 3}),
    (5, 9, (9, 10), (3, 3), {"stride": 2, "dilation": 2, "padding": 2}),
    (33, 40, (17, 19), (3, 3), {"padding": 1}),
    *[(2, out, (6, 9), (2, 3), {}) for out in around(6, 8)],
    *[(2, out, (3, n), (2, 3), {"padding": (0, 1)}) for n in [*around(256), 600] for out in (3, 9)],
    (4, 4, (40, 520), (3, 3), {"groups": 4, "stride": 2}),
]
EXTENDED = [(4, out, (5, 7), (3, 4), {"stride": (2, 3), "output_padding": (1, 2), "padding": 1}) for out in (3, 9)]

for axes, transposed in itertools.product((1, 2), (False, True)):
    op = f"conv_transpose{axes}d" if transposed else f"conv{axes}d"

    def convolve(T, x, weight, bias, settings, op=op):
        return getattr(T.nn.functional, op)(x, weight, bias, **settings)

    for at, (inputs, outputs, image, kernel, keywords) in enumerate(PLAIN + EXTENDED * transposed):
        settings = {name: value[-axes:] if isinstance(value, tuple) else value for name, value in keywords.items()}
        groups = settings.get("groups", 1)
        channels = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
        x, weight, bias = X((2, inputs, *image[-axes:])), X((*channels, *kernel[-axes:])), X((outputs,))
        row(op, convolve, x, weight, Any(bias, None), settings, dtypes=FLOATS, within=PRODUCTS)
        if at in (0, 2, 6):
            row(op, convolve, x, weight, bias, settings, dtypes=ANY_FLOAT, layouts=True, within=PRODUCTS)
            others = X(Each(x.shape[1:], (0, *x.shape[1:])))
            row(op, convolve, others, weight, bias, settings, dtypes=ANY_FLOAT, within=PRODUCTS)
            row(op, convolve, x._replace(values="sprinkled"), weight, None, settings, within=PRODUCTS)

    x, weight = X((2, 4, 9, 9)[: 2 + axes]), X((4, 4, 3, 3)[: 2 + axes])
    wrong = [{"stride": 0}, {"padding": -1}, {"dilation": 0}, {"groups": 3},
        {"output_padding": 1} if transposed else {"dilation": 5}]
    row(op, convolve, x, weight, None, Each(*wrong), refused=True)
    row(op, convolve, Each(X((2, 5, 9, 9)[: 2 + axes]), X((9,)), x._replace(dtype=f16)), weight, None, {}, refused=True)
    row(op, convolve, x, weight, X((5,)), {}, refused=True)

# A GPU unfolds these in pieces: of one image, and of the batch.
for shape in [(1, 8, 200, 180), (9, 8, 64, 64)]:
    row("conv2d", layer("conv2d"), X(shape), X((8, 8, 6, 6)), X((8,)), within=PRODUCTS)

# Pooling

IMAGES = [(2, 3, 9, 11), (5, 12, 17), (1, 9, 33, 16), (1, 2, 17, 257), (1, 1, 3, 520), (0, 3, 9, 11)]
WINDOWS = [(2, None, 0), (3, 2, 1), ((2, 3), (1, 2), (1, 0)), (3, 1, 1), (1, 3, 0), ((3, 5), 4, (0, 2))]

for axes in (1, 2):
    images = Each(*[shape if axes == 2 else shape[:-2] + shape[-1:] for shape in IMAGES])
    image, large = images[0], (2, 3, 24, 300) if axes == 2 else (2, 3, 300)
    largest, average, adaptive = (layer(f"{kind}_pool{axes}d") for kind in ("max", "avg", "adaptive_avg"))

    op = f"max_pool{axes}d"
    for window in WINDOWS:
        window = [value[-axes:] if isinstance(value, tuple) else value for value in window]
        row(op, largest, X(images, Any("normal", "sprinkled")), *window, Each(1, 2), Each(False, True),
            dtypes=ANY_FLOAT, may_refuse=True, signed_zeros=False)
        row(f"avg_pool{axes}d", average, X(images), *window, Each(False, True), Each(False, True), dtypes=ANY_FLOAT,
            within=SUMS)
    row(op, largest, X(image), 3, 2, 1, dtypes=FLOATS, layouts=True)
    row(op, largest, X(image, [-INF]), 3, 2, 1, dtypes=FLOATS)
    row(op, largest, X(large), Each(*[(1, n)[-axes:] for n in around(128)], large[-axes:]), dtypes=ANY_FLOAT)

    op = f"avg_pool{axes}d"
    row(op, average, X(image, Any("normal", "sprinkled")), 3, 2, 1, dtypes=FLOATS, layouts=True, within=SUMS)
    row(op, average, X(large), Each(*[(1, n)[-axes:] for n in around(128)], large[-axes:]), dtypes=ANY_FLOAT,
        within=SUMS)
    for name, expression in [(f"max_pool{axes}d", largest), (op, average)]:
        for window in [(0, 1, 0), (3, 1, 2), (30, 1, 0), (2, -1, 0)]:
            row(name, expression, X(image), *window, refused=True)

    op = f"adaptive_avg_pool{axes}d"
    sizes = Each(*[size[-axes:] for size in [(1, 1), (3, 4), (7, 5), (9, 11), (20, 30)]])
    row(op, adaptive, X(Each(*images, large)), sizes, dtypes=[f32, ANY_FLOAT], within=SUMS)
    row(op, adaptive, X(image, Any("normal", "sprinkled")), (4, 3)[-axes:], dtypes=FLOATS, layouts=True, within=SUMS)
    row(op, adaptive, X(image), (2, -1)[-axes:], refused=True)

# Resizing


def resize(T, x, mode, size, settings):
    return T.nn.functional.interpolate(x, mode=mode, **{"size" if isinstance(size, tuple) else "scale_factor": size},
        **settings)


def slope_times_position(T, x, *_):
    """A position is rounded to f32, which moves the result by its ulp times the difference of two neighbours."""
    return x.abs().max() * max(x.shape[2:]) if x.numel() else x.new_zeros(())


RESIZED = Within(4, slope_times_position)
PICTURES = Each((2, 3, 9, 11), (1, 5, 1, 1), (1, 2, 33, 257))
TARGETS = Each((1, 1), (4, 5), (9, 11), (18, 22), (17, 300), 2.0, 0.5, 1.7)
CORNERS = [{}, {"align_corners": True}]
for mode in ["nearest", "nearest-exact"]:
    row("interpolate", resize, X(PICTURES, "wide"), mode, TARGETS, {}, dtypes=[f32, Any(u8, f16, bf16)],
        may_refuse=True)
    row("interpolate", resize, X((2, 3, 11), "special"), mode, Each((4,), (30,), 2.0), {}, dtypes=[u8, *FLOATS])
    row("interpolate", resize, X(PICTURES[0], "special"), mode, (13, 7), {}, dtypes=ANY_FLOAT, layouts=True)
    row("interpolate", resize, X(Each((1, 2, 10, 8), (1, 2, 10, 130))), mode, Each(1.05, 2.05), {}, dtypes=[f32, f64])
    row("interpolate", resize, X((1, 2, 8)), mode, (242,), {}, dtypes=[f32, f64])
for mode in ["bilinear", "bicubic"]:
    row("interpolate", resize, X(PICTURES), mode, TARGETS, Each(*CORNERS, {"antialias": True}),
        dtypes=[f32, ANY_FLOAT], within=RESIZED, may_refuse=True)
    row("interpolate", resize, X(PICTURES[0]), mode, (13, 7), Each({}, {"antialias": True}), dtypes=ANY_FLOAT,
        layouts=True, within=RESIZED)
    row("interpolate", resize, X((0, 3, 4, 5)), mode, (2, 3), {}, within=RESIZED)
    row("interpolate", resize, X(Each((2, 3, 4), (1, 1, 0, 4))), mode, (2, 3), {}, refused=True)
row("interpolate", resize, X((2, 3, 11)), "linear", Each((1,), (4,), (300,), 1.7), Each(*CORNERS), dtypes=FLOATS,
    within=RESIZED)
row("interpolate", resize, X(PICTURES[0]), "nearest", (0, 3), {}, refused=True)
