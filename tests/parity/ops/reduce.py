"""Reductions, running sums, softmax and the normalization layers."""

# ruff: noqa: F403, F405
import itertools

import numpy as np

from table import *

# fmt: off

SHAPE = (3, 5, 7)
KEEP = Any(False, True)
ANY_FLOAT = Any(*FLOATS)
WIDTHS_OF_ROWS = around(*powers(1, 16)) + [n + 8 for n in powers(4, 16)] + [3 * 2**10, 5000, 50_257, 131_073]
ROWS = [(3, width) for width in WIDTHS_OF_ROWS] + [(1031, 3), (517, 24), (300, 136), (70_001, 2), (1, 300_007)]
COLUMNS = [(height, width) for height in around(*powers(2, 12)) for width in (5, 16)] + [(37, width)
    for width in around(*powers(2, 10))]
COLUMNS += [(70_001, 3), (2, 70_001), (1031, 264), (3, 130, 40), (40, 9, 3), (300, 15), (2049, 15)]
TRIPLES = [value for triple in itertools.product([NAN, INF, -INF, 1.0, -2.0, 0.0], repeat=3) for value in triple]


def near_one(rng, shape):
    return rng.uniform(0.99, 1.01, shape) * rng.choice([-1, 1], shape)


def sprinkled_near_one(rng, shape):
    """Factors for a product. With smaller ones a part of it may underflow, and infinity times that part is NaN, so
    the answer would depend on the order of multiplying. PyTorch's does."""
    chosen = rng.random(shape) * shape[-1] < 1
    return np.where(chosen, rng.choice([NAN, INF, -INF, 0.0, -0.0], shape), near_one(rng, shape))


def far_from_zero(rng, shape):
    """The mean dwarfs the spread."""
    return 10_000 + rng.standard_normal(shape)


def masked(rng, shape):
    """Rows whose first half is -inf."""
    return rng.standard_normal(shape) + ([-INF] * (shape[-1] // 2) + [0] * (shape[-1] - shape[-1] // 2))


def along_one_axis(op, expression, *rest, values="normal", sprinkled="sprinkled", usual=FLOATS, **options):
    def add(x, axis, dtypes, **more):
        row(op, expression, x, axis, *rest, dtypes=dtypes, **options, **more)

    some = Any(*usual)
    add(X(SHAPE, values if isinstance(values, str) else "small"), Each(0, -1), DTYPES, may_refuse=True)
    add(X(Each(SHAPE, (4, 40, 72)), values), Each(0, 1, 2), some, layouts=True)
    add(X(Each((), (1,), (0,), (0, 3), (3, 0), (2, 1, 4)), values), Each(-3, -1, 0, 1), some, may_refuse=True)
    add(X((2, 1, 3, 2, 2, 3, 1, 2), values, layout=Any(*LAYOUTS)), Each(0, 3, 7), some)
    add(X(Each(*ROWS), values, layout=Any("contiguous", "contiguous", "offset")), -1, [Any(f16, bf16), f32, some])
    add(X(Each(*COLUMNS), values), -2, [f32, some])
    add(X((216, 3), TRIPLES, layout=Each("contiguous", "transposed")), 1, FLOATS)
    add(X(Each((9, 70), (9, 1031), (5, 20_000)), sprinkled, layout=Each("contiguous", "transposed")), 1, ANY_FLOAT)


def reduction(op, expression, values="normal", usual=FLOATS, **options):
    along_one_axis(op, expression, KEEP, values=values, usual=usual, **options)
    some = Any(*usual)
    subsets = [axes for count in (2, 3, 4) for axes in itertools.combinations(range(-1, 3), count)]
    row(op, expression, X((3, 4, 5, 6), values, layout=Each("contiguous", "transposed", "stepped")), Each(*subsets),
        KEEP, dtypes=some, **options)
    row(op, expression, X((9, 12, 33, 16), values), Each((0, 2, 3), (0, 1, 2, 3)), KEEP, dtypes=some, layouts=True,
        **options)
    row(op, expression, X((2, 3, 2, 3, 2, 3, 2, 3), values), Each((0, 2, 4, 6), (1, 3, 5, 7)), KEEP, dtypes=some,
        **options)
    row(op, expression, X(SHAPE, values), Each((0, 0), (1, -2), (0, 3)), False, refused=True)


def count_of(x, axes):
    return x.new_ones(x.shape).sum(axes).max().item() if x.numel() else 1


def refined(plain, from_sums):
    """A reference for an op in which PyTorch adds terms one by one, and so strays by more than the bound in float64.
    Its own sum is pairwise, so finite values come from a formula made of that."""

    def reference(T, x, *rest):
        result = plain(T, x, *rest)
        return T.where(result.isfinite(), from_sums(x, *rest), result) if x.dtype == f64 and x.numel() else result

    return reference


reduction("sum", function("sum"), usual=DTYPES, within=SUMS)
reduction("mean", function("mean"), within=SUMS)
for op in ["max", "min"]:
    reduction(op, function(f"a{op}"), usual=DTYPES, signed_zeros=False)
for op, share in [("any", 0.002), ("all", 0.998)]:
    reduction(op, function(op), values="small", usual=DTYPES)
    row(op, function(op), Mask(Each((40, 300), (3, 1031), (300, 40), (700, 9)), share), Each(0, 1))
    row(op, lambda T, x, at, op=op: getattr(T, op)((x == at) if op == "any" else (x != at)),
        X((70_001,), range(70_001)), Each(0, 4096, 70_000, -1), dtypes=[i32])
for op in ["sum", "max", "min", "prod", "argmax", "argmin"]:
    name = f"a{op}" if op in ("max", "min") else op
    row(op, function(name), X(Each((5, 3), (5, 1031)), Each("wide", "special")), Each(0, 1), dtypes=INTEGERS)
for op in ["sum", "mean", "prod", "max", "min", "any", "all", "argmax", "argmin"]:
    row(op, function(op), X(Each((), (0,), SHAPE), "nonzero"), dtypes=[f32], layouts=True,
        within=Within(105 if op == "prod" else 4, MAGNITUDES), may_refuse=True)
for op in ["sum", "mean"]:
    row(op, function(op), X(Each((2, 300_007), (300_007, 2)), "positive"), Each(0, 1), dtypes=[bf16, f32], within=SUMS)

# Each factor adds a rounding, and they add up as a random walk does.
PRODUCT = Within(3, lambda T, x, axis, keep: x.prod(axis, keep).abs() * count_of(x, axis) ** 0.5)
along_one_axis("prod", function("prod"), KEEP, values=near_one, sprinkled=sprinkled_near_one, within=PRODUCT)

# A variance is a sum of squares, each of a difference that was rounded.
for op in ["var", "std"]:

    def spread(T, x, axes, keepdim, correction=1, op=op):
        return getattr(T, op)(x, axes, correction=correction, keepdim=keepdim)

    def spread_from_sums(x, axes, keepdim, power=1 if op == "var" else 0.5):
        offsets = x - x.mean(axes, True)
        return ((offsets - offsets.mean(axes, True)).square().sum(axes, keepdim) / (count_of(x, axes) - 1)) ** power

    reduction(op, spread, within=Within(12), reference=refined(spread, spread_from_sums))
    row(op, spread, X(Each((4, 1), (4, 2), (4, 9))), 1, False, Each(0, 0.5, 2, 9), dtypes=ANY_FLOAT, within=Within(12))
    row(op, spread, X(Each((5, 30), (5, 1031), (3, 70_001)), far_from_zero, layout=Each("contiguous", "transposed")),
        1, False, dtypes=[f16, f32], within=Within(12))
    row(op, spread, X((5, 1031), [0.1]), Each(0, 1), False, dtypes=FLOATS, reference=lambda T, x, axis,
        _: x.sum(axis) * 0)

# The logarithm of a sum of at least 1, added to the largest value.
LOGARITHM = Within(4, lambda T, x, axes, keep: x.abs().nan_to_num(0, 0, 0).logsumexp(axes, keep) + 1)
reduction("logsumexp", function("logsumexp"), within=LOGARITHM)
row("logsumexp", function("logsumexp"), X(Each((5, 30), (3, 5000)), Each(far_from_zero, masked)), Each(0, 1), False,
    dtypes=FLOATS, within=LOGARITHM)


def norm(T, x, axes, keepdim, p=2):
    return T.norm(x, p, axes, keepdim)


reduction("norm", norm, within=Within(4), reference=refined(norm, lambda x, *axes: x.square().sum(*axes).sqrt()))
row("norm", norm, X(Each(SHAPE, (3, 1031), (3, 0)), Each("normal", "small")), Each(0, -1), KEEP, Each(0, 1, INF, -INF),
    dtypes=ANY_FLOAT, within=Within(4), may_refuse=True)
row("norm", norm, X(Each(SHAPE, (3, 1031))), Each(0, -1), KEEP, Each(3, 0.5, 1.5, -1), dtypes=FLOATS, within=Within(12))
row("norm", norm, X((216, 3), TRIPLES), 1, False, Each(0, 1, 3, INF, -INF), within=Within(12))

for op in ["argmax", "argmin"]:
    along_one_axis(op, function(op), KEEP, usual=NUMBERS)
    row(op, function(op), X(Each((7, 33), (3, 5000), (2, 131_073)), Each("small", "ones", [0.0, -0.0], [-INF], [INF]),
        layout=Each("contiguous", "transposed")), 1, dtypes=ANY_FLOAT)

along_one_axis("cumsum", function("cumsum"), usual=DTYPES, within=Within(8, MAGNITUDES))
row("cumsum", function("cumsum"), X(Each((5, 1031), (1031, 5)), "wide"), Each(0, 1), dtypes=INTEGERS)
row("cumsum", function("cumsum"), X((300_007,), "positive"), 0, dtypes=[bf16, f32], within=Within(8))


def distance_from_top(x, axis):
    return (x.amax(axis, True) - x).nan_to_num(0, 0, 0) if x.numel() else x


# Rounding x - max, which may be large, changes its exponential by as many ulps.
SOFTMAX = Within(4, lambda T, x, axis: x.softmax(axis) * (2 + distance_from_top(x, axis)))
LOG_SOFTMAX = Within(4, lambda T, x, axis: x.log_softmax(axis).abs() + 1)
RENORMALIZED = refined(function("softmax"), lambda x, axis: x.softmax(axis) / x.softmax(axis).sum(axis, True))
for op, bound, reference in [("softmax", SOFTMAX, RENORMALIZED), ("log_softmax", LOG_SOFTMAX, None)]:
    along_one_axis(op, function(op), within=bound, reference=reference)
    row(op, function(op), X(Each((5, 30), (3, 5000), (2, 70_001)), Each(far_from_zero, masked, "wide", [-INF])),
        Each(0, 1), dtypes=ANY_FLOAT, within=bound, reference=reference)

# Normalization layers. The errors of the statistics scale the normalized value, and shift it by ulps of 1.


def normalized(expression, shift=1):
    def scale(T, x, weight, bias, *rest):
        weight, bias = (None if given is None else given.abs() for given in (weight, bias))
        plain = expression(T, x, None, None, *rest)
        shape = (-1,) + (1,) * (x.dim() - 2) * (expression in (group_norm, batch_norm))
        size = (plain.abs() + shift) * (1 if weight is None else weight.reshape(shape))
        return size + (0 if bias is None else bias.reshape(shape))

    return Within(6, scale)


def rms_norm(T, x, weight, bias, epsilon):
    return T.nn.functional.rms_norm(x, (x.shape[-1],), weight, epsilon)


def layer_norm(T, x, weight, bias, epsilon):
    return T.nn.functional.layer_norm(x, (x.shape[-1],), weight, bias, epsilon)


def group_norm(T, x, weight, bias, epsilon, groups):
    return T.nn.functional.group_norm(x, groups, weight, bias, epsilon)


def batch_norm(T, x, weight, bias, epsilon, mean=None, variance=None):
    return T.nn.functional.batch_norm(x, mean, variance, weight, bias, mean is None, 0.1, epsilon)


def running_statistics(T, x, mean, variance, momentum):
    T.nn.functional.batch_norm(x, mean, variance, None, None, True, momentum)
    return mean, variance


def running_statistics_from_sums(T, x, mean, variance, momentum):
    """PyTorch's, but with the variance from a pairwise sum in float64, for the reason given at `refined`."""
    axes = [0, *range(2, x.dim())]
    unbiased = (x - x.mean(axes, True)).square().sum(axes) / (x.numel() // x.shape[1] - 1)
    moved = variance * (1 - momentum) + unbiased * momentum
    mean, variance = running_statistics(T, x, mean, variance, momentum)
    return mean, variance.copy_(moved) if x.dtype == f64 else variance


EPSILON = Any(1e-5, 0.1)
for op, expression in [("rms_norm", rms_norm), ("layer_norm", layer_norm)]:
    bound, biased = normalized(expression, shift=op == "layer_norm"), op == "layer_norm"
    for shape in [SHAPE, (4, 72)]:
        row(op, expression, X(shape), X(shape[-1:]), X(shape[-1:]) if biased else None, EPSILON, dtypes=FLOATS,
            layouts=True, within=bound)
    for shape in [*ROWS, (5,), (0, 4), (4, 1), (3, 0)]:
        row(op, expression, X(shape), Any(X(shape[-1:]), None), Any(X(shape[-1:]), None) if biased else None, EPSILON,
            dtypes=[Any(f16, bf16), f32, ANY_FLOAT], within=bound)
    row(op, expression, X(Each((5, 30), (5, 1031), (2, 70_001)), Each(far_from_zero, "ones", [0.0], "sprinkled")),
        None, None, 1e-5, dtypes=[f16, f32], within=bound)
    row(op, expression, X((4, 72)), X((72,), dtype=f32), X((72,), dtype=f32) if biased else None, 1e-5,
        dtypes=[f16, bf16], within=bound, reference=lambda T, x, *rest,
        plain=expression: plain(T, x.to(rest[0].dtype), *rest).to(x.dtype))
    row(op, expression, X(SHAPE), X(Each((5,), (1, 7))), None, 1e-5, refused=True)
    row(op, expression, X(SHAPE), None, None, 1e-5, dtypes=[i32], refused=True)

IMAGES = [(4, 6), (3, 6, 7), (2, 6, 5, 7), (2, 6, 16, 24), (3, 6, 2, 3, 4), (2, 6, 9001), (1031, 6), (0, 6, 3)]
CHANNELS = Any(X((6,)), X((6,)), None)
for op, expression, rest in [("group_norm", group_norm, [Each(1, 3)]), ("batch_norm", batch_norm, [])]:
    bound = normalized(expression)
    row(op, expression, X((2, 6, 5, 7)), X((6,)), X((6,)), EPSILON, *rest, dtypes=ANY_FLOAT, layouts=True, within=bound)
    row(op, expression, X(Each(*IMAGES)), X((6,)), CHANNELS, EPSILON, *rest, dtypes=FLOATS, within=bound)
    row(op, expression, X(Each((4, 6, 35), (2, 6, 9001)), Each(far_from_zero, "sprinkled")), None, None, 1e-5, *rest,
        dtypes=[f16, f32], within=bound)
    row(op, expression, X(Each((6,), (2, 5, 3))), X((6,)), None, 1e-5, *rest, refused=True)
row("group_norm", group_norm, X((2, 6, 5)), None, None, 1e-5, Each(4, -1), refused=True)
row("batch_norm", batch_norm, X((1, 6)), None, None, 1e-5, refused=True)
STATISTICS = [X((6,)), X((6,), "positive")]
row("batch_norm", batch_norm, X(Each(*IMAGES, (1, 6))), CHANNELS, CHANNELS, EPSILON, *STATISTICS, dtypes=[f32, f64],
    within=normalized(batch_norm))
row("batch_norm", batch_norm, X((2, 6, 5, 7)), X((6,)), X((6,)), EPSILON, *STATISTICS, dtypes=ANY_FLOAT, layouts=True,
    within=normalized(batch_norm))
MOVED = Within(12, lambda T, x, mean, variance, _: (mean.abs() + 1, variance + 1))
row("batch_norm", running_statistics, X(Each(*IMAGES[:-1])), X((6,), layout=Any("contiguous", "stepped")),
    STATISTICS[1], Any(0.1, 1.0), dtypes=FLOATS, within=MOVED, reference=running_statistics_from_sums)
