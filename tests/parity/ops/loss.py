"""The losses and dropout. ../test_fused_gradients.py has their gradients at the kernels' edges."""

# ruff: noqa: F403, F405
import numpy as np

from table import *

# fmt: off

ANY_FLOAT = Any(*FLOATS)
REDUCTIONS = Each("mean", "sum", "none")
ANY_REDUCTION = Any(*REDUCTIONS)
COUNTS = Each(*[(count,) for count in [0, 1, *around(8, 1024), 2056, 4096, 32_768, 32_776, 70_001, 2_200_000]], ())


def fractions(rng, shape):
    return rng.uniform(0.02, 0.98, shape)


def pairs(name, setting=None):
    def loss(T, x, target, reduction, *rest):
        keywords = {setting: rest[0]} if rest else {}
        return getattr(T.nn.functional, name)(x, target, reduction=reduction, **keywords)

    return loss


for op, setting in [("mse_loss", None), ("l1_loss", None), ("huber_loss", "delta"), ("smooth_l1_loss", "beta")]:
    loss = pairs(op, setting)
    row(op, loss, X((5, 24)), X((5, 24)), REDUCTIONS, dtypes=FLOATS, within=Within(6))
    row(op, loss, X((3, 5, 7)), X((3, 5, 7)), ANY_REDUCTION, dtypes=ANY_FLOAT, layouts=True, within=Within(6))
    row(op, loss, X((9, 8), "sprinkled"), X((9, 8)), "none", dtypes=FLOATS, within=Within(6))
    row(op, loss, X((2, 3)), X((2, 4)), "mean", refused=True)
    row(op, loss, X((2, 3)), X((2, 3)), "average", refused=True)
    if setting:
        row(op, loss, X((5, 24)), X((5, 24)), ANY_REDUCTION, Each(0.25, 3.0), dtypes=FLOATS, within=Within(6))
        row(op, loss, X((5, 24)), X((5, 24)), "mean", Each(0.0, -1.0), may_refuse=True, within=Within(6))

mse_loss = pairs("mse_loss")
for shape in COUNTS:
    row("mse_loss", mse_loss, X(shape), X(shape), Each("mean", "none"), dtypes=[f32, Any(f16, bf16, f64)],
        within=Within(6))
row("mse_loss", mse_loss, X((4, 1)), X(Each((5,), (), (2, 4, 5))), REDUCTIONS, within=Within(6))
row("mse_loss", mse_loss, X((5, 24), dtype=bf16), X((5, 24)), REDUCTIONS, within=Within(6))
row("mse_loss", mse_loss, X((2, 3)), X((2, 3)), "mean", dtypes=[i64], refused=True)


def binary(T, x, target, weight, reduction):
    return T.nn.functional.binary_cross_entropy(x, target, weight, reduction=reduction)


def with_logits(T, x, target, weight, reduction, positive=None):
    return T.nn.functional.binary_cross_entropy_with_logits(x, target, weight, reduction=reduction, pos_weight=positive)


# PyTorch takes one large term from another.
def logit_sizes(T, x, target, weight, reduction, positive=None):
    sizes = x.abs() * (1 if weight is None else weight) * (1 if positive is None else positive + 1)
    return sizes if reduction == "none" else getattr(sizes, reduction)()


TARGETS = X((5, 24), Any(fractions, [0, 1, 1]))
WEIGHTS = Each(None, X((24,), "positive"), X((5, 1), "positive"))
op = "binary_cross_entropy"
row(op, binary, X((5, 24), fractions), TARGETS, WEIGHTS, REDUCTIONS, dtypes=FLOATS, within=Within(8))
row(op, binary, X((5, 24), fractions), TARGETS, None, ANY_REDUCTION, dtypes=ANY_FLOAT, layouts=True, within=Within(8))
row(op, binary, X((6,), [0, 1]), X((6,), [0, 1, 0.5]), None, "none", dtypes=FLOATS, within=Within(8),
    signed_zeros=False)
row(op, binary, X((5, 24), fractions), X((24,), fractions), None, "mean", refused=True)
row(op, binary, X((5, 24), fractions), TARGETS, X((5,)), "mean", refused=True)

op, BOUND = "binary_cross_entropy_with_logits", Within(8, logit_sizes)
row(op, with_logits, X((5, 24)), TARGETS, WEIGHTS, ANY_REDUCTION, Each(*WEIGHTS[:2]), dtypes=FLOATS, within=BOUND)
row(op, with_logits, X((5, 24)), TARGETS, None, ANY_REDUCTION, dtypes=ANY_FLOAT, layouts=True, within=BOUND)
row(op, with_logits, X((5, 24), "wide"), TARGETS, None, "none", Each(*WEIGHTS[:2]), dtypes=FLOATS, within=BOUND)
row(op, with_logits, X((0, 3)), X((0, 3)), None, REDUCTIONS, within=BOUND)
row(op, with_logits, X((5, 24)), TARGETS, None, "mean", X((5,)), refused=True)


def cross_entropy(T, x, targets, weight, reduction, smoothing=0.0, ignored=-100):
    return T.nn.functional.cross_entropy(x, targets, weight, reduction=reduction, label_smoothing=smoothing,
        ignore_index=ignored)


def nll_loss(T, x, targets, weight, reduction, smoothing=0.0, ignored=-100):
    return T.nn.functional.nll_loss(x, targets, weight, reduction=reduction, ignore_index=ignored)


def some_ignored(shape, classes):
    def targets(rng, shape):
        return np.where(rng.random(shape) < 0.3, -100, rng.integers(0, classes, shape))

    return Index(shape, targets)


def negative(rng, shape):
    return -rng.uniform(0.1, 9, shape)


def far_from_zero(rng, shape):
    return 10_000 + rng.standard_normal(shape)


# A logarithm near 0 is off by ulps of 1.
CLASSES = Within(8, lambda T, *_: T.ones(()))
WEIGHT = Each(None, X((13,), "positive"))
for op, loss, values in [("cross_entropy", cross_entropy, "normal"), ("nll_loss", nll_loss, negative)]:
    smoothing = Each(0.0, 0.2) if op == "cross_entropy" else 0.0
    row(op, loss, X((7, 13), values), some_ignored((7,), 13), WEIGHT, REDUCTIONS, smoothing, dtypes=FLOATS,
        within=CLASSES)
    row(op, loss, X((3, 13, 2, 5), values), some_ignored((3, 2, 5), 13), WEIGHT[1], ANY_REDUCTION, dtypes=ANY_FLOAT,
        layouts=True, within=CLASSES)
    row(op, loss, X((13,), values), Index((), 13), WEIGHT, REDUCTIONS, within=CLASSES)
    row(op, loss, X((40, 13), values), Index((40,), 13), None, REDUCTIONS, smoothing, Each(0, 5), within=CLASSES)
    row(op, loss, X((4, 13), values), Index((4,), [-100]), WEIGHT, REDUCTIONS, smoothing, within=CLASSES)
    row(op, loss, X((0, 13)), Index((0,), 13), None, REDUCTIONS, within=CLASSES)
    row(op, loss, X((70_000, 3), values), some_ignored((70_000,), 3), None, Each("mean", "none"), within=CLASSES)
    row(op, loss, X((4, 13)), Index((4,), Each([0, 13], [-1, 2])), None, REDUCTIONS, refused=True)
    row(op, loss, X((4, 13)), Each(Index((5,), 13), Index((4, 1), 13), X((4,))), None, "mean", refused=True)
    row(op, loss, X((4, 13)), Index((4,), 13), X((12,)), "mean", refused=True)
    row(op, loss, X(()), Index((), 1), None, "mean", refused=True)

op = "cross_entropy"
for classes in [1, 2, *around(8, 16, 32, 1024), 8200, 50_257]:
    row(op, cross_entropy, X((9, classes), layout=Each("contiguous", "offset", "narrowed")),
        some_ignored((9,), classes), Any(None, X((classes,), "positive")), ANY_REDUCTION, Any(0.0, 0.1),
        dtypes=[f32, Any(f16, bf16, f64)], within=CLASSES)
row(op, cross_entropy, X((9, 300), far_from_zero), Index((9,), 300), None, "none", Each(0.0, 0.1), within=CLASSES)
row(op, cross_entropy, X((40, 37), "sprinkled"), Index((40,), 37), None, "none", Each(0.0, 0.1), dtypes=FLOATS,
    within=CLASSES)
row(op, cross_entropy, X((2, 37), [-INF]), Index((2,), 37), None, "none", dtypes=FLOATS, within=CLASSES)
row(op, cross_entropy, X((4, 13)), Index((4,), 13), None, "mean", Each(1.5, NAN), refused=True)
for shape in [(13,), (7, 13), (3, 13, 5)]:
    row(op, cross_entropy, X(shape), X(shape, fractions), WEIGHT, ANY_REDUCTION, Each(0.0, 0.2), dtypes=ANY_FLOAT,
        within=CLASSES)
row(op, cross_entropy, X((7, 13)), X((7, 13), fractions), None, "mean", 0.0, 3, refused=True)
row(op, lambda T, x, targets: T.nn.functional.cross_entropy(x, targets, dtype=T.float32), X((9, 301)),
    Index((9,), 301, Each(i64, i32)), dtypes=[f16, bf16, f32], within=CLASSES,
    reference=lambda T, x, targets: T.nn.functional.cross_entropy(x if x.dtype == f64 else x.float(), targets.long()))


@script("dropout", Each(*FLOATS), Each(1, 255, 4099), Each(0.1, 0.5))
def keeps_what_a_uniform_draw_would(T, device, dtype, count, p):
    values = (torch.arange(count + 1) % 61 - 30.5).to(torch.float64)
    x = T.from_dlpack(values).to(dtype).to(device)[count % 2 :][:count]
    T.manual_seed(count)
    results = [T.nn.functional.dropout(x, p) for _ in range(2)]
    T.manual_seed(count)
    for result in results:
        kept = torch.from_dlpack(T.rand(count, device=device).cpu()).double() >= p
        got = torch.from_dlpack(result.cpu())
        scale = torch.tensor(1 / (1 - p), dtype=torch.promote_types(got.dtype, f32))
        assert torch.equal(got, (torch.from_dlpack(x.cpu()).to(scale.dtype) * scale * kept).to(got.dtype))


dropout = layer("dropout")
row("dropout", dropout, X((3, 5, 7)), Each(0.0, 1.0), dtypes=ANY_FLOAT, layouts=True)
row("dropout", dropout, X(Each((3, 5), (0, 3))), 0.5, False)
row("dropout", dropout, X((0, 3)), 0.5)
row("dropout", dropout, X((3, 5)), Each(-0.1, 1.1, NAN), refused=True)
row("dropout", dropout, X((3, 5)), 0.5, dtypes=[i32], refused=True)
