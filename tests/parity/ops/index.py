"""Sorting, and picking and placing elements by index."""

# ruff: noqa: F403, F405
import numpy as np

from table import *

# fmt: off

SHAPE = (3, 5, 7)
ANY_DTYPE = Any(*DTYPES)
ANY_WIDTH = Any(*WIDTHS)
BOTH = Each(False, True)
EITHER = Any(False, True)
INDEX_DTYPE = Any(i64, i32)
LENGTHS = around(*powers(1, 14)) + [3 * 2048 + 5, 32_769, 131_073, 300_007]


def one_half_differs(rng, shape):
    return rng.integers(-3, 4, shape) * 2**32 + rng.choice([0, 1, 2**31, 2**32 - 1], shape)


def stable_sort(T, x, axis, descending):
    return T.sort(x, dim=axis, descending=descending, stable=True)


def stable_argsort(T, x, axis, descending):
    return T.argsort(x, dim=axis, descending=descending, stable=True)


def first_of_sorted(T, x, k, axis, largest):
    """PyTorch leaves the order of equals open; ours is that of a stable sort."""
    T.topk(x.float(), k, axis)
    return [part.narrow(axis, 0, k).clone() if x.dim() else part for part in stable_sort(T, x, axis, largest)]


for op, expression in [("sort", stable_sort), ("argsort", stable_argsort)]:
    row(op, expression, X(Each((3, 41), (2, 2500)), Each("special", "wide", "small")), -1, BOTH, dtypes=DTYPES)
    row(op, expression, X(SHAPE, "small"), Each(0, 1, 2), EITHER, dtypes=ANY_DTYPE, layouts=True)
    row(op, expression, X(Each((), (1,), (0,), (0, 3), (3, 0))), Each(-1, 0, 2), EITHER, dtypes=ANY_DTYPE,
        may_refuse=True)
row("sort", stable_sort, X(Each(*[(3 if n < 9000 else 1, n) for n in LENGTHS]), Any("wide", "small", "sprinkled")), 1,
    EITHER, dtypes=[f32, ANY_DTYPE])
row("sort", stable_sort, X(Each((1031, 3), (517, 9), (130, 100), (40, 4100)), "wide"), Each(0, 1), BOTH,
    dtypes=ANY_DTYPE)
row("sort", stable_sort, X(Each((2, 100), (2, 5000)), one_half_differs), 1, BOTH, dtypes=[i64, f64])
row("sort", stable_sort, X((5000,), Each("ones", range(5000), range(5000, 0, -1), [0.0, -0.0], [NAN, -NAN, INF])), 0,
    BOTH)

topk, TOPK = function("topk"), {"reference": first_of_sorted}
row("topk", topk, X((3, 41), Each("special", "small")), Each(1, 5, 41), -1, BOTH, dtypes=NUMBERS, **TOPK)
row("topk", topk, X(SHAPE, "small"), 2, Each(0, 1, 2), EITHER, dtypes=Any(*NUMBERS), layouts=True, **TOPK)
row("topk", topk, X(Each((0, 3), (3, 0), (4,))), Each(-1, 0, 1, 5), -1, True, may_refuse=True, **TOPK)
row("topk", topk, X(()), Each(-1, 1, 5), -1, True, may_refuse=True, **TOPK)
# None of a scalar is an empty vector here, and the scalar itself in PyTorch.
row("topk", topk, X(()), 0, reference=lambda T, x, k: T.topk(x.reshape(1), k))
for width in [*around(64, 2048, 4096), 32_769, 131_073]:
    counts = {k for k in [1, 50, *around(8, width // 32, 1024), width] if k <= width}
    row("topk", topk, X((2, width), Any("wide", "small", "sprinkled")), Each(*sorted(counts)), 1, EITHER,
        dtypes=Any(f32, *NUMBERS), **TOPK)

# Picking

select, gather, embedding = function("index_select"), function("gather"), layer("embedding")
row("index_select", select, X(SHAPE, "special"), Each(0, 1, -1), Index((9,), 3, INDEX_DTYPE), dtypes=ANY_WIDTH,
    layouts=True)
row("index_select", select, X(Each((40, 64), (40, 1031), (1031, 40)), "wide"), Each(0, 1),
    Index(Any((1,), (300,)), 40), dtypes=DTYPES)
row("index_select", select, X(Each((), (4,), (0, 3), (3, 0))), Each(0, 1), Index(Each((), (0,), (1,), (2, 2)), 1),
    may_refuse=True)
row("gather", gather, X(SHAPE, "special"), Each(0, 1, -1), Index(Each(SHAPE, (2, 4, 3)), 3, INDEX_DTYPE),
    dtypes=ANY_WIDTH, layouts=True)
row("gather", gather, X((40, 1031), "wide"), Each(0, 1), Index(Each((40, 1031), (33, 1)), 40), dtypes=DTYPES)
row("gather", gather, X(Each((), (4,), (2, 3))), Each(0, 1), Index(Each((), (9,), (2, 9), (9, 2), (2, 0)), 1),
    may_refuse=True)
row("gather", gather, X((2, 3, 2, 3, 2, 3, 2, 3)), Each(0, 5), Index((2, 2, 2, 2, 2, 2, 2, 2), 2))
row("embedding", embedding, Index((3, 5), 11, INDEX_DTYPE), X((11, 24), "special"), dtypes=WIDTHS, layouts=True)
row("embedding", embedding, Index(Any((), (7,), (2, 130)), 9),
    X(Each(*[(9, n) for n in around(1, 8, 256, 1024)]), "wide"), dtypes=DTYPES)
row("padded_embedding", embedding, Index((3, 9), 5, INDEX_DTYPE), X((5, 24)), Each(0, 3, -1), dtypes=FLOATS)
row("padded_embedding", embedding, Index((3,), 5), X((5, 24)), Each(5, -6), refused=True)
row("embedding", embedding, Index((2, 0), 1), X(Each((9, 4), (0, 4))))

# Placing. Sums of small whole numbers are exact in any order.


def distinct(axis, limit):
    def distinct_indices(rng, shape):
        whole = [limit if at == axis % len(shape) else size for at, size in enumerate(shape)]
        return np.take(rng.random(whole).argsort(axis), range(shape[axis]), axis)

    return distinct_indices


def through_f64(expression):
    """PyTorch rounds a 16-bit float after each addend, and we do once."""

    def reference(T, x, *rest):
        if not x.is_floating_point():
            return expression(T, x, *rest)
        wide = x.to(T.float64, copy=True)
        result = expression(T, wide, *(a.double() if T.is_tensor(a) and a.dtype == x.dtype else a for a in rest))
        return x.copy_(result) if result is wide else result.to(x.dtype)

    return reference


REPEATS = around(16, 32, 1024) + [32_769, 70_001]
for op in ["index_add", "index_add_"]:
    add, exact = method(op), {"reference": through_f64(method(op)), "signed_zeros": False}
    for axis, shape in enumerate([(9, 5, 7), (3, 9, 7), (3, 5, 9)]):
        row(op, add, X(SHAPE, "small"), axis, Index((9,), 3, INDEX_DTYPE), X(shape, "small"), dtypes=Any(*NUMBERS),
            layouts=True, **exact)
    for width in [1, 8, *around(64, 2048)]:
        row(op, add, X((11, width), "small"), 0, Index((40,), 11), X((40, width), "small"), dtypes=DTYPES, **exact)
    for count in REPEATS:
        row(op, add, X((5, 4)), 0, Index((count,), 5 if count % 2 else 1), X((count, 4)), dtypes=[f32, Any(*FLOATS)],
            within=SUMS)
    row(op, add, X(Each((4, 3), (4, 0))), 0, Index(Each((0,), (2,)), 4), X(Each((0, 3), (2, 3), (2, 0), (2,))),
        may_refuse=True, within=SUMS)
    row(op, add, X((4,)), 0, Index((2,), 4), X((2,), dtype=i32), refused=True)

for op in ["scatter", "scatter_", "scatter_add", "scatter_add_"]:
    put, adds = method(op), "add" in op
    exact = {"reference": through_f64(put), "signed_zeros": False} if adds else {}
    for axis in range(3):
        row(op, put, X(SHAPE, "small"), axis, Index((3, 4, 6), 3, INDEX_DTYPE), X((4, 5, 6), "small"),
            dtypes=ANY_DTYPE, layouts=True, **exact)
    row(op, put, X((40, 65), "small"), Each(0, 1), Index(Each((40, 40), (9, 17)), 40), X((40, 65), "small"),
        dtypes=DTYPES, **exact)
    row(op, put, X((3, 5000)), 1, Index((3, 4100), distinct(1, 5000)), X((3, 4100)), dtypes=[f32, ANY_WIDTH], **exact)
    for count in REPEATS:
        row(op, put, X((2, 5)), 1, Index((2, count), 5 if count % 2 else 1), X((2, count)), dtypes=[f32, ANY_DTYPE],
            within=SUMS if adds else None)
    row(op, put, X(Each((), (4,), (2, 3)), "small"), 0, Index(Each((), (3,), (3, 2), (2, 4)), 1),
        X(Each((), (3,), (3, 4)), "small"), may_refuse=True)
    row(op, put, X((2, 3)), 0, Index((0, 3), 1), X((2, 3)))
    row(op, put, X((4,)), 0, Index((2,), 4), X((2,), dtype=i32), refused=True)
    if not adds:
        row(op, put, X(SHAPE), Any(0, 2), Index((2, 4, 6), 3), Each(1, 2.5), dtypes=DTYPES)

# Python's brackets

KEYS = {
    "a": lambda a, b: a,
    ":, a": lambda a, b: (slice(None), a),
    "..., a": lambda a, b: (..., a),
    "a, b": lambda a, b: (a, b),
    ":, a, b": lambda a, b: (slice(None), a, b),
    "a, :, b": lambda a, b: (a, slice(None), b),
    "1:, None, a, ::2": lambda a, b: (slice(1, None), None, a, slice(None, None, 2)),
    "1, a": lambda a, b: (1, a),
}
PAIR = [Index((4, 1), 3, INDEX_DTYPE, low=-3), Index((2,), 3, low=-3)]
DISTINCT_PAIR = [Index((2, 1), [-1, 0], INDEX_DTYPE), Index((2,), [1, -3])]


def pick(T, x, key, a, b):
    return x[KEYS[key](a, b)]


def assign(T, x, key, a, b, values):
    x[KEYS[key](a, b)] = values
    return x


def assign_slice(T, x, key, values):
    x[key] = values
    return x


row("index", pick, X(SHAPE, "special"), Each(*KEYS), *PAIR, dtypes=DTYPES)
row("index", pick, X(SHAPE, "wide"), Each("a", "a, :, b"), *PAIR, dtypes=ANY_WIDTH, layouts=True)
row("index", pick, X((40, 33, 64)), Each(*KEYS), Index(Each((0,), (300,)), 33), Index((1,), 33), dtypes=ANY_WIDTH)
row("index", pick, X(SHAPE), "a", Mask(Each((3,), (3, 5), SHAPE, (4,))), None, dtypes=ANY_WIDTH, may_refuse=True)
row("index", pick, X(SHAPE), "a, b", Index((2,), 3), Each(Index((3,), 3), X((2,))), refused=True)
row("index_put_", assign, X(SHAPE), Each(*KEYS), *DISTINCT_PAIR, Each(1, X(())), dtypes=PROMOTED)
row("index_put_", assign, X(SHAPE), "a, :, b", *DISTINCT_PAIR, X((2, 2, 5)), dtypes=ANY_WIDTH, layouts=True)
row("index_put_", assign, X(SHAPE), "a", Mask(Each((3, 5), SHAPE)), None, Each(2, X((1,))), dtypes=WIDTHS)
row("index_put_", assign, X(SHAPE), "a, b", *DISTINCT_PAIR, X(Each((7,), (2, 1), (3,))), may_refuse=True)
for op in ["index_put", "index_put_"]:

    def put(T, x, a, b, values, accumulate, op=op):
        return getattr(x, op)((a, b), values, accumulate)

    row(op, put, X(SHAPE, "small"), *PAIR, X((4, 2, 7), "small"), BOTH, dtypes=DTYPES, signed_zeros=False)
    row(op, put, X(SHAPE, "small"), *PAIR, X((2, 7), "small"), EITHER, dtypes=ANY_WIDTH, layouts=True,
        signed_zeros=False)
    row(op, put, X(SHAPE), Index((1031,), 3), Index((1031,), 5), X((1031, 7)), True, dtypes=FLOATS, within=SUMS)

SLICES = Each(1, (slice(None), slice(1, None, 2)), (..., slice(None, None, 1)), (-1, 2), (slice(2, 2),))
row("copy_", assign_slice, X(SHAPE), SLICES, Each(3, X((7,)), X((7,), "positive", f16)), dtypes=Any(*NUMBERS))

# An index out of range, anywhere in the list, is an error.

for bad in [5, -6, 2**31 - 1, 2**32 + 1, -(2**63)]:
    for good in [2, 1030]:
        wrong = Index((good + 1,), Any([1] * good + [bad], [bad] + [1] * good),
            INDEX_DTYPE if abs(bad) < 2**31 else i64)
        source = X((good + 1,))
        row("embedding", embedding, wrong, X((5, 8)), refused=True)
        row("index", lambda T, x, a: x[a], X((5,)), wrong, refused=True)
        row("index_put_", assign, X((5,)), "a", wrong, None, source, refused=True)
        for op in ["index_select", "gather"]:
            row(op, method(op), X((5,)), 0, wrong, refused=True)
        for op in ["index_add", "index_add_", "scatter", "scatter_", "scatter_add", "scatter_add_"]:
            row(op, method(op), X((5,)), 0, wrong, source, refused=True)
for op in ["index_select", "gather"]:
    row(op, method(op), X(Each((5,), (0,))), 0, Index((2,), [0, -1]), refused=True)
row("scatter", method("scatter"), X((5,)), 0, Index((2,), [0, -1]), X((2,)), refused=True)
row("embedding", embedding, Index((2,), [0, -1]), X((5, 8)), refused=True)

# Results whose shapes depend on values

SIZES = [(), (0,), (2, 0, 3), (2, 1, 3, 1, 2, 3, 1, 2), (130, 257), (300_007,),
    *[(n,) for n in around(32, 256, 4096, 8192)]]
row("nonzero", function("nonzero"), X(SHAPE, Each("small", "special")), dtypes=DTYPES)
row("nonzero", function("nonzero"), X((4, 40, 72), "small"), dtypes=ANY_DTYPE, layouts=True)
row("masked_select", function("masked_select"), X(SHAPE, "special"), Mask(SHAPE), dtypes=WIDTHS, layouts=True)
row("masked_select", function("masked_select"), X((5, 1), "wide"), Mask(Each((3, 1, 7), ())), dtypes=DTYPES)
row("masked_select", function("masked_select"), X((5,)), Each(Mask((4,)), X((5,), dtype=i32)), refused=True)
for share in [0, 0.01, 0.5, 1]:
    for shape in SIZES:
        row("nonzero", function("nonzero"), Mask(shape, share))
        row("masked_select", function("masked_select"), X(shape, "wide"), Mask(shape, share), dtypes=ANY_WIDTH)
