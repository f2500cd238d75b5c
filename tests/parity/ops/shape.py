"""Creating tensors, random numbers, views, joining and rearranging, and files."""

# ruff: noqa: F403, F405
import math
import random
import tempfile
from pathlib import Path

import numpy as np
from compare import check_exact
from trial import download

from table import *

# fmt: off

SHAPE = (3, 5, 7)
SHAPES = Each((), (0,), (1,), (2, 0, 3), SHAPE, (2, 1, 3, 1, 2, 3, 1, 2), (1031,), (70_001,))
ANY_LAYOUT = Any(*LAYOUTS)
ANY_DTYPE = Any(*DTYPES)


def creator(name):
    return lambda T, device, dtype, *arguments: getattr(T, name)(*arguments, dtype=dtype, device=device)


for op in ["zeros", "ones"]:
    row(op, creator(op), DEVICE, Each(*DTYPES), SHAPES)
    row(op, creator(op), DEVICE, f32, (2, -1), refused=True)
row("empty", lambda T, *arguments: creator("empty")(T, *arguments).fill_(1), DEVICE, Each(*DTYPES), Any(*SHAPES))
row("full", creator("full"), DEVICE, Each(*DTYPES), Any(*SHAPES), Each(0, 1, 100, 2.5))
row("full", creator("full"), DEVICE, Each(*FLOATS), (9,), Each(NAN, -INF, -0.0, 0.1))
row("full", creator("full"), DEVICE, i64, (3,), Each(2**53 + 1, -(2**63)))
row("full", creator("full"), DEVICE, Each(u8, i8, i16), (3,), 40_000, refused=True)
row("full", creator("full"), DEVICE, None, (3,), Each(True, 2, 0.5))

arange, linspace = creator("arange"), creator("linspace")
for bounds in [(0,), (1,), (100,), (3, 90, 7), (90, 3, -7), (5, 5)]:
    row("arange", arange, DEVICE, Each(None, *NUMBERS), *bounds)
row("arange", arange, DEVICE, Each(i32, i64, f32), Each(*around(4, 256, 1024, 4096), 70_001))
row("arange", arange, DEVICE, i64, 2**40, 2**40 + 50, 3)
row("arange", arange, DEVICE, f32, 0, 5, Each(0, -1, NAN), refused=True)
row("arange", arange, DEVICE, f32, 0, INF, refused=True)
# PyTorch truncates such a step, and may then divide by zero.
row("arange", arange, DEVICE, Each(i32, i64), 0, 5, 1.5, refused=True)

# Each value is a sum of terms as large as the ends.
ENDS = Within(1, lambda T, device, dtype, start, stop, _: T.tensor(max(abs(start), abs(stop)), dtype=T.float64))
for bounds in [(0, 1, 0.1), (-2.5, 7.3, 0.37), (1, -1, -0.001)]:
    row("arange", arange, DEVICE, Each(*FLOATS), *bounds, within=ENDS)
for bounds in [(0, 1), (-2.5, 7.3), (100, -3)]:
    row("linspace", linspace, DEVICE, Each(*FLOATS), *bounds, Each(0, 1, 2, 7, 1000, 4097), within=ENDS)
row("linspace", lambda T, *a: linspace(T, *a)[::96], DEVICE, Each(f32, f64), 0.1, 7.3, 97)
row("linspace", linspace, DEVICE, Each(u8, i32, i64), 0, 100, Each(1, 5, 9, 101))
row("linspace", linspace, DEVICE, Each(i16, i64), Each(0, -7.5), 10, Each(*range(2, 60)))
row("linspace", linspace, DEVICE, f32, 0, 1, -1, refused=True)

row("eye", creator("eye"), DEVICE, Each(*DTYPES), Each(0, 1, 5, 67), Any(0, 1, 3, 130))
row("eye", creator("eye"), DEVICE, f32, Each(4, -1), may_refuse=True)
for op in ["tril", "triu"]:
    row(op, function(op), X(SHAPE, "special"), Any(-1, 0, 2), dtypes=DTYPES, layouts=True)
    row(op, function(op), X(Each((1, 1), (0, 3), (9, 4), (2, 65, 128), (300, 257))), Each(-400, -3, 0, 1, 64, 2**40),
        dtypes=ANY_DTYPE)
    row(op, function(op), X(Each((), (3,))), refused=True)
row("one_hot", layer("one_hot"), Index(SHAPE, 6), Each(6, 33), layouts=True)
row("one_hot", layer("one_hot"), Index(Each((), (0,), (1031,)), 1), Each(1, 2, 300))
row("one_hot", layer("one_hot"), Index((3,), Each([0, 4, 1], [0, -1, 1], [2**32, 0, 0])), 4, refused=True)

# Views

FEW = X(Each((), (1,), (3,), (0, 2), (2, 1, 4)))
AXES = Each(*range(-4, 4))
BOUNDS = Any(*range(-5, 6))
for op in ["squeeze", "unsqueeze"]:
    row(op, function(op), FEW, AXES, may_refuse=True)
for op in ["transpose", "select", "flatten"]:
    row(op, function(op), FEW, AXES, Each(-5, -2, -1, 0, 1, 3), may_refuse=True)
row("narrow", function("narrow"), FEW, Each(-1, 0, 2), Each(*range(-5, 6)), Each(-1, 0, 1, 3), may_refuse=True)
row("slice", lambda T, x, *s: x[..., slice(*s)], X(Each((0,), (2, 4))), Each(None, *BOUNDS), Each(None, *BOUNDS),
    Any(1, 1, 2, 3, 0), may_refuse=True)
row("expand", method("expand"), X(Each((), (1,), (3,), (2, 1), (0, 1))),
    Each((), (0,), (3,), (-1,), (2, 3), (-1, 4), (0, 3), (4, 2, 3), (-1, -1, -1)), may_refuse=True)
row("reshape", function("reshape"), X(Each((), (0, 3), (6,), (2, 3))),
    Each((), (-1,), (1, 1), (3, -1), (0, -1), (3, 0), (-1, -1), (4, -1), (-2, 3)), may_refuse=True)
row("permute", function("permute"), X(SHAPE), Each((0, 1), (0, 0, 1), (0, 1, 3)), refused=True)
row("unfold", method("unfold"), X(Each((), (5,), (4, 0), SHAPE)), Each(0, -1), Each(0, 1, 3, 6), Each(0, 1, 2, 9),
    may_refuse=True)
row("as_strided", method("as_strided"), X((24,)), (2, 3), Each((100, 1), (-1, 1)), refused=True)
row("split", function("split"), X(Each(SHAPE, (0, 7))), Each(1, 3, 9, [7], [2, 0, 5], [3, 3], [8, -1]), Each(0, -1, 3),
    may_refuse=True)
row("squeeze", function("squeeze"), X(Each((1, 3, 1, 2), (1, 1), ())))

VIEWS = {
    "reshape": lambda T, x: (x.reshape(15, 7), x.reshape(3, 35), x.reshape(3, 1, 5, 7, 1), x.reshape(7, -1)),
    "flatten": lambda T, x: (x.flatten(), x.flatten(0, 1), x.flatten(1)),
    "squeeze": lambda T, x: x[:, 2:3].squeeze(1),
    "unsqueeze": lambda T, x: x.unsqueeze(-2),
    "transpose": lambda T, x: x.transpose(0, -1),
    "permute": lambda T, x: x.permute(2, 0, -2),
    "expand": lambda T, x: x[:, :1].expand(2, -1, 4, 7),
    "narrow": lambda T, x: x.narrow(1, -4, 3),
    "select": lambda T, x: x.select(1, -2),
    "slice": lambda T, x: (x[1:, ::2, 1:6:3], x[-1, None, ..., 2]),
    "unfold": lambda T, x: x.unfold(2, 3, 2).unfold(1, 2, 1),
    "as_strided": lambda T, x: x.as_strided((2, 2), (0, 0)),
    "split": lambda T, x: x.split([2, 1, 4], -1),
}
for op, expression in VIEWS.items():
    row(op, expression, X(SHAPE, "wide"), dtypes=ANY_DTYPE, layouts=True, fresh=True)
    row(op, expression, X(SHAPE, "special"), dtypes=DTYPES)
row("as_strided", method("as_strided"), X((24,)), (3, 4), Each((4, 1), (1, 3), (2, 2), (0, 5)), Each(0, 2),
    dtypes=ANY_DTYPE)


def chain_of_views(T, x, seed):
    """It stays a view of x exactly as long as PyTorch's does."""
    rng = random.Random(seed)
    for _ in range(5):
        axis, count, sizes = rng.randrange(x.dim()), x.numel(), []
        for _ in range(rng.randint(0, 4)):
            sizes.append(rng.choice([size for size in range(1, count + 1) if count % size == 0]))
            count //= sizes[-1]
        match rng.randrange(4):
            case 0:
                x = x.permute(rng.sample(range(x.dim()), x.dim()))
            case 1:
                x = x[(slice(None),) * axis + (slice(rng.randrange(x.size(axis)) // 2, None, rng.randint(1, 2)),)]
            case 2:
                x = x.expand([2 if size == 1 and x.numel() < 500 else -1 for size in x.shape])
            case 3:
                return x.reshape(*sizes, -1), x.is_contiguous()
    return x, x.is_contiguous()


row("reshape", chain_of_views, X((4, 6, 12)), Each(*range(300)))

# Joining and rearranging

for op in ["cat", "stack"]:

    def join(T, axis, *tensors, op=op):
        return getattr(T, op)(tensors, axis)

    row(op, join, Each(0, 1, -1), X(SHAPE, "special"), X(SHAPE), dtypes=Any(*WIDTHS), layouts=True)
    row(op, join, Any(0, -1), X((2, 3), "small"), X((2, 3), "small", Each(*PROMOTED)), dtypes=PROMOTED)
    row(op, join, Each(-4, -1, 0, 1, 2), X(Each((), (0,), (2, 3), (2, 0))), X(Each((), (0,), (2, 3), (4, 3))),
        may_refuse=True)
    row(op, join, 0, X(SHAPE), dtypes=DTYPES, fresh=True)
    row(op, join, 0, refused=True)
    row(op, lambda T, x, n, axis, join=join: join(T, axis, *[x[i] for i in range(n)]), X((130, 3, 8)),
        Each(*around(8, 16, 32, 64, 128)), Each(0, 1), dtypes=Any(*WIDTHS))
for width in [1, 7, 8, 64, 1031]:
    row("cat", lambda T, *xs: T.cat(xs, 1), X((33, width)), X((33, 0)), X((33, 24 if width % 2 else 8)),
        X((33, 2 * width)), dtypes=WIDTHS)

row("repeat", method("repeat"), X(SHAPE, "special"), Each((2, 1, 3), (2, 1, 2, 1)), dtypes=ANY_DTYPE, layouts=True)
row("repeat", method("repeat"), X(Each((), (3,), (0, 2), (33, 64))), Each((1,), (1, 1), (0, 2), (3, 5)),
    dtypes=ANY_DTYPE, may_refuse=True, fresh=True)
# PyTorch lets a negative count pass on an empty axis.
row("repeat", method("repeat"), X(Each((3,), (0, 2))), (-1, 1), refused=True)
row("repeat", method("repeat"), X((2, 1, 3, 2, 2, 3, 1, 2)), (2, 3, 2, 2, 2, 2, 2, 2), dtypes=DTYPES)
row("flip", function("flip"), X(SHAPE, "special"), Each((0,), (-1,), (0, 2), (0, 1, 2)), dtypes=ANY_DTYPE, layouts=True)
row("flip", function("flip"), X(SHAPES), Each((), (0,), (-1,), (0, 0), (3,)), dtypes=ANY_DTYPE, may_refuse=True,
    fresh=True)
row("flip", function("flip"), X((33, 64), "wide"), Each((0,), (1,)), dtypes=DTYPES)
for shifts, axes in [(2, 0), (-9, -1), ((1, 15), (0, 2)), ((1, 2), (1, 1)), ((1, 2, 3), (0, 1, 2)), (11, ())]:
    row("roll", function("roll"), X(SHAPE, "special"), shifts, axes, dtypes=ANY_DTYPE, layouts=True)
row("roll", function("roll"), X(SHAPES), Each(0, 1, -(2**40)), Each((), 0, -1), dtypes=ANY_DTYPE, may_refuse=True,
    fresh=True)
row("roll", function("roll"), X((33, 64), "wide"), Each(8, 3), Each(0, 1), dtypes=DTYPES)
row("roll", function("roll"), X(SHAPE), (1, 2), Each((0,), ()), refused=True)

pad = layer("pad")
MODES = Each("constant", "reflect", "replicate", "circular")
row("pad", pad, X(SHAPE, "special"), Each((2, 3), (1, 0, 4, 2)), MODES, dtypes=Any(*NUMBERS), layouts=True)
row("pad", pad, X((2, 3, 4, 5, 6)), (1, 2, 3, 0, 2, 1), MODES, dtypes=NUMBERS)
row("pad", pad, X(Each(SHAPE, (2, 33, 64))), Each((0, 0), (-1, 2), (8, 8), (6, 6), (7, 7), (1, -2, -1, 3)),
    MODES, dtypes=Any(*NUMBERS), may_refuse=True)
# PyTorch allows only a batch axis to be empty.
row("pad", pad, X((0, 5, 7)), Each((-1, 2, 0, 0), (6, 6, 1, 1), (1, -2, -1, 3)), MODES, dtypes=Any(*NUMBERS),
    reference=lambda T, x, *how: pad(T, x[:, None], *how)[:, 0])
row("pad", pad, X(Each((5,), (0, 2), SHAPE)), Each((1, 2), (-1, -1), (-4, -4), (1, 1, 2, 0, 0, 3), (1,)), "constant",
    1, dtypes=DTYPES, may_refuse=True, fresh=True)
row("pad", pad, X((4, 5)), (1, 2), "constant", Each(NAN, -INF, 0.1), dtypes=FLOATS)

# Random numbers. PyTorch has another stream, so these check the distributions, and the stream against the CPU's.

DRAWS = 100_003
SIGMAS = 5


def draw(T, device, op, dtype, shape, seed=7):
    options = {"generator": T.Generator(device).manual_seed(seed), "dtype": dtype, "device": device}
    if op == "randint":
        return download(T.randint(3, 100, shape, **options))
    return download({"uniform": T.rand, "normal": T.randn}[op](shape, **options))


def assert_distributed(values, points, cdf):
    """The share of the values below each point, and the correlation of neighbours, are what chance allows."""
    for point in points:
        share, wanted = (values < point).double().mean().item(), cdf(point)
        assert abs(share - wanted) <= SIGMAS * math.sqrt(wanted * (1 - wanted) / len(values)), (point, share, wanted)
    for lag in [1, 2, 4, 256]:
        correlation = np.corrcoef(values[:-lag], values[lag:])[0, 1]
        assert abs(correlation) < SIGMAS / math.sqrt(len(values)), (lag, correlation)


@script("uniform", Each(*FLOATS))
def is_uniform(T, device, dtype):
    values = draw(T, device, "uniform", dtype, (DRAWS,)).double()
    assert 0 <= values.min() and values.max() < 1
    assert_distributed(values, [1 / 32, 0.25, 0.5, 0.875], lambda point: point)


@script("uniform", Each(*FLOATS), Each((-3, 5), (100, 101)))
def stays_below_its_bound(T, device, dtype, bounds):
    values = download(T.zeros(DRAWS, dtype=dtype, device=device).uniform_(*bounds)).double()
    assert bounds[0] <= values.min() < bounds[0] + 0.1 and bounds[1] - 0.6 < values.max() < bounds[1]


@script("normal", Each(*FLOATS))
def is_normal(T, device, dtype):
    values = draw(T, device, "normal", dtype, (DRAWS,)).double()
    assert 3.5 < values.abs().max() < 7

    # Each point lies halfway between two bf16 numbers, which rounding moves no value across.
    points = [sign * size * (1 + 2**-8) for sign in (-1, 1) for size in (0.125, 1, 2)]
    assert_distributed(values, points, lambda point: (1 + math.erf(point / math.sqrt(2))) / 2)


@script("normal")
def has_its_mean_and_deviation(T, device):
    values = download(T.zeros(DRAWS, device=device).normal_(10, 3, generator=T.Generator(device).manual_seed(1)))
    assert abs(values.mean() - 10) < SIGMAS * 3 / math.sqrt(DRAWS)
    assert abs(values.std() - 3) < SIGMAS * 3 / math.sqrt(2 * DRAWS)


@script("randint", Each(*NUMBERS))
def is_even(T, device, dtype):
    values = draw(T, device, "randint", dtype, (DRAWS,)).double()
    assert values.unique().tolist() == list(range(3, 100))
    assert_distributed(values, [4, 30, 64, 99], lambda point: (point - 3) / 97)


@script("randint", Each(3 * 2**30, 3 * 2**61))
def has_no_bias_in_a_wide_range(T, device, high):
    values = download(T.randint(0, high, (DRAWS,), generator=T.Generator(device).manual_seed(1), device=device))
    assert_distributed(values.double(), [high / 3, high / 2], lambda point: point / high)
    assert_distributed(values.remainder(3).double(), [1, 2], lambda point: point / 3)


def gives_the_stream_of_the_cpu(T, device, op, dtype, shape):
    ours, again, cpu = (draw(T, where, op, dtype, shape) for where in (device, device, "cpu"))
    assert ours.shape == shape
    check_exact(again, ours, "a second draw from the same seed")
    check_exact(ours, cpu)


for op, dtypes in [("uniform", FLOATS), ("normal", FLOATS), ("randint", INTEGERS)]:
    script(op, op, Each(*dtypes), Each((), (0, 2), (3,), (5, 7), (1025,), (70_001,)))(gives_the_stream_of_the_cpu)
row("randint", creator("randint"), DEVICE, u8, Each(5, 6, -1), 5, (3,), refused=True)
row("randint", creator("randint"), DEVICE, u8, 0, 257, (3,), refused=True)
row("uniform", creator("rand"), DEVICE, i32, (3,), refused=True)
row("normal", creator("randn"), DEVICE, i32, (3,), refused=True)


@script("generator", Each(1, 2**32, 2**63 + 7))
def seeds_differ(T, device, seed):
    assert (draw(T, device, "uniform", T.float32, (64,), seed) != draw(T, device, "uniform", T.float32, (64,), 0)).all()


# Files


def saved(T, x, ending):
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, f"x.{ending}"))
        T.save({"x": x}, path)
        if ending == "safetensors":
            return T.load(path)["x"].clone()
        return T.from_dlpack(np.load(path) if ending == "npy" else np.load(path)["x"])


def loaded(T, x, order, write):
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "x.npy" if write == "save" else "x.npz"))
        getattr(np, write)(path, np.asarray(download(x).numpy(), order=order))
        return [tensor.clone() for tensor in T.load(path).values()]


IN_NUMPY = [dtype for dtype in DTYPES if dtype != bf16]
SAME = {"reference": lambda T, x, *_: x.clone()}
row("save", saved, X(Each(SHAPE, (), (0, 2)), "special", layout=ANY_LAYOUT), Each("npy", "npz"), dtypes=IN_NUMPY,
    **SAME)
row("save", saved, X(Each(SHAPE, (), (0, 2)), "special", layout=ANY_LAYOUT), "safetensors", dtypes=DTYPES, **SAME)
row("load", loaded, X(Any(SHAPE, (), (0, 2)), "wide"), Each("C", "F"), Each("save", "savez", "savez_compressed"),
    dtypes=IN_NUMPY, **SAME)
