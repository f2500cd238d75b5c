"""The fused gradients at the edges of their kernels' tiles, against PyTorch's in float64.

Each test lists its cases. The simulator, which must compile each kernel, takes one in WICK_TEST_SAMPLE of them,
and unless WICK_TEST_DEVICE names it, only in the tests whose kernels depend most on the shape.
"""

import itertools
import math
import os
import random
import sys

import pytest
import torch

import wick

f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
FUSED = (f32, bf16, f16)  # a norm's gradient in f64 is a formula of other ops
NAMED = os.environ.get("WICK_TEST_DEVICE")
ALSO_SIMULATED = pytest.mark.parametrize(
    "device", [NAMED] if NAMED else ["cpu", "metal-sim"][: 1 + (sys.platform == "linux")]
)
SIMULATED_SAMPLE = int(os.environ.get("WICK_TEST_SAMPLE", 80))
SEED = int(os.environ.get("WICK_TEST_SEED", 0))

# Units of f32 that its arithmetic may be off by, at the size of the largest gradient in a row.
ULPS = 32

# Each takes a tensor whose rows have 16 more elements than are wanted.
LAYOUTS = {
    "packed": lambda x: x[..., :-16].contiguous(),
    "padded": lambda x: x[..., :-16],
    "shifted": lambda x: x[..., 3:-13],
    "transposed": lambda x: x[..., :-16].transpose(0, -1).contiguous().transpose(0, -1),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(SEED)


@pytest.fixture
def device():
    return NAMED or "cpu"


def cases(device, *choices, dtypes=(f32, bf16, f16, f64)):
    """Every combination, in each dtype, with a layout that is drawn."""
    rng = random.Random(SEED)
    usable = [dtype for dtype in dtypes if dtype != f64 or not device.startswith("metal")]
    every = [
        (*chosen, dtype, rng.choice([*LAYOUTS, "packed"])) for chosen in itertools.product(*choices) for dtype in usable
    ]
    return rng.sample(every, math.ceil(len(every) / SIMULATED_SAMPLE)) if device == "metal-sim" else every


def values(shape, dtype, scale=1.0, shift=0.0):
    return (torch.randn(*shape[:-1], shape[-1] + 16, dtype=f64) * scale + shift).to(dtype)


def upload(tensor, device):
    return wick.from_dlpack(tensor.clone()).to(device)


def gradients(T, expression, inputs, others, g):
    inputs = [x.detach().requires_grad_() for x in inputs]
    return T.autograd.grad(expression(T, T.nn.functional, *inputs, *others), inputs, g)


def check(device, layout, expression, inputs, others=(), floor=0.0, reads_result=False, result_dtype=None):
    """`inputs` come from values(). A gradient may be off by its own rounding, and by ULPS of `floor` or of the largest
    in its row. One that `reads_result` is also off by that result's rounding."""
    cut = LAYOUTS[layout]
    wide = [cut(x).double().contiguous() for x in inputs]
    wide_others = [x.double() if x.is_floating_point() else x for x in others]
    shape = expression(torch, torch.nn.functional, *wide, *wide_others).shape
    g = values(shape or (1,), result_dtype or inputs[0].dtype)

    def shaped(g):
        return cut(g) if shape else cut(g)[0]

    wanted = gradients(torch, expression, wide, wide_others, shaped(g).double().contiguous())
    own = [cut(upload(x, device)) for x in inputs]
    got = gradients(wick, expression, own, [upload(x, device) for x in others], shaped(upload(g, device)))

    for at, (ours, theirs) in enumerate(zip(got, wanted, strict=True)):
        ours = torch.from_dlpack(ours.cpu())
        what = f"input {at} of {[(x.dtype, list(cut(x).shape)) for x in inputs]}, {layout}"
        assert (ours.dtype, ours.shape) == (inputs[at].dtype, theirs.shape), what
        if not theirs.numel():
            continue

        limits = torch.finfo(ours.dtype)
        size = theirs.abs().nan_to_num(0, 0).amax(-1, keepdim=True).clamp_min(floor)
        share = ULPS * torch.finfo(f64 if ours.dtype == f64 else f32).eps + reads_result * limits.eps
        allowed = limits.eps / 2 * (theirs.abs() + limits.tiny) + share * size
        right = ((ours - theirs).abs() <= allowed) | (ours == theirs.to(ours.dtype)) | (ours.isnan() & theirs.isnan())
        assert right.all(), f"{what}: {ours[~right][:4].tolist()}, not {theirs[~right][:4].tolist()}"


ACTIVATIONS = {
    "relu": lambda T, F, x: F.relu(x),
    "leaky_relu": lambda T, F, x: F.leaky_relu(x, 0.2),
    "elu": lambda T, F, x: F.elu(x, 0.7),
    "sigmoid": lambda T, F, x: F.sigmoid(x),
    "tanh": lambda T, F, x: F.tanh(x),
    "silu": lambda T, F, x: F.silu(x),
    "gelu": lambda T, F, x: F.gelu(x),
    "gelu_tanh": lambda T, F, x: F.gelu(x, approximate="tanh"),
}


def test_activations(device):
    for name, scale, dtype, layout in cases(device, ACTIVATIONS, [2, 40]):
        x = values((5, 203), dtype, scale)
        x[0, 4:9] = torch.tensor([0, -0.0, math.inf, -math.inf, 1e4])
        check(device, layout, ACTIVATIONS[name], [x], floor=1, reads_result=name in ("sigmoid", "tanh"))


def test_gated_activations(device):
    activations = {"swiglu": "silu", "geglu": "gelu", "geglu_tanh": "gelu_tanh"}
    shapes = [((3, 5, 24),) * 2, ((7, 1032),) * 2, ((3, 1025),) * 2, ((4, 1), (3, 4, 8)), ((0, 8),) * 2]
    for name, pair, dtype, layout in cases(device, activations, shapes):

        def gated(T, F, gate, up, name=name):
            return getattr(T, name)(gate, up) if T is wick else ACTIVATIONS[activations[name]](T, F, gate) * up

        inputs = [values(shape, dtype, 3) for shape in pair]
        check(device, layout, gated, inputs, floor=3 if pair[0] == pair[1] else 100, reads_result=pair[0] != pair[1])


WIDTHS = [1, 2, 7, 8, 9, 24, 37, 96, 768, 776, 1024, 2049, 4096, 4097, 8192, 8196, 12288, 12296, 33_000]


@ALSO_SIMULATED
def test_softmax(device):
    shapes = [((3, width), -1) for width in WIDTHS] + [((300, 40), -1), ((3, 37, 5), 1), ((0, 5), -1), ((5, 0), -1)]
    for name, (shape, axis), dtype, layout in cases(device, ["softmax", "log_softmax"], shapes):
        x = values(shape, dtype)
        x[:1, ..., 4:5] = -math.inf if shape[-1] > 8 else 0

        # A logarithm's rounding grows with it, and the exponential passes that on to a term of at most g's size.
        floor = 1 / max(shape[axis], 1) ** 0.5 if name == "softmax" else 4
        check(device, layout, lambda T, F, x, n=name, a=axis: getattr(F, n)(x, a), [x], floor=floor, reads_result=True)


def layer_norm(T, F, x, *vectors):
    return F.layer_norm(x, x.shape[-1:], *vectors, eps=0.01)


def rms_norm(T, F, x, *weight):
    return F.rms_norm(x, x.shape[-1:], *weight, eps=0.01)


def bias_alone(T, F, x, bias):
    return F.layer_norm(x, x.shape[-1:], None, bias, 0.01)


@ALSO_SIMULATED
def test_row_norms(device):
    shapes = [(3, width) for width in WIDTHS] + [(2, 9, 768), (5000, 40), (600, 2048), (140, 4099), (0, 8)]
    forms = [(layer_norm, 2), (rms_norm, 1)]
    for (norm, count), shape, dtype, layout in cases(device, forms, shapes, dtypes=FUSED):
        inputs = [values(shape, dtype), *(values(shape[-1:], dtype) for _ in range(count))]
        check(device, layout, norm, inputs, floor=10 if shape[-1] < 3 else 1)


def test_row_norms_with_fewer_vectors_or_wider_ones(device):
    forms = [(layer_norm, 0), (layer_norm, 1), (layer_norm, 2), (bias_alone, 1), (rms_norm, 0), (rms_norm, 1)]
    for (norm, count), width, dtype, layout in cases(device, forms, [37, 776, 12296], dtypes=[f32, bf16]):
        check(device, layout, norm, [values((19, width), dtype), *(values((width,), f32) for _ in range(count))])


def test_a_frozen_weight_and_a_frozen_input(device):
    for norm, dtype, _ in cases(device, [layer_norm, rms_norm], dtypes=[f32, bf16]):
        x, weight = values((19, 96), dtype), values((96,), dtype)
        check(device, "packed", norm, [x], [weight[:96]])
        check(device, "packed", lambda T, F, weight, x, norm=norm: norm(T, F, x, weight), [weight], [x[:, :96]])


def group_norm(T, F, x, *vectors):
    return F.group_norm(x, 3, *vectors, eps=0.01)


def batch_norm(T, F, x, *vectors):
    return F.batch_norm(x, None, None, *vectors, training=True, eps=0.01)


@ALSO_SIMULATED
def test_channel_norms(device):
    shapes = [(4, 6, width) for width in (1, 7, 8, 1032, 8200, 40_001)] + [
        (300, 12),
        (2, 6, 5, 8),
        (1, 900, 16),
        (33, 69, 3),
    ]
    for norm, shape, count, dtype, layout in cases(device, [group_norm, batch_norm], shapes, [0, 2], dtypes=FUSED):
        inputs = [values(shape, dtype, shift=1), *(values(shape[1:2], dtype) for _ in range(count))]
        check(device, layout, norm, inputs, floor=10)


def test_batch_norm_with_fixed_statistics(device):
    def fixed(T, F, x, *rest):
        return F.batch_norm(x, *rest[-2:], *rest[:-2], training=False)

    for shape, count, dtype, layout in cases(device, [(4, 6, 7), (4, 6, 1032), (9, 6)], [0, 2]):
        inputs = [values(shape, dtype), *(values((6,), dtype) for _ in range(count))]
        check(device, layout, fixed, inputs, [torch.randn(6).to(dtype), (torch.rand(6) + 0.5).to(dtype)], floor=1)


def test_norms_of_data_far_from_zero(device):
    for norm, width, _, layout in cases(device, [layer_norm, group_norm, batch_norm], [6, 9000], dtypes=[f32]):
        x = values((6, 6, width), f32, shift=10_000)
        vectors = [values((width if norm is layer_norm else 6,), f32) for _ in range(2)]
        check(device, layout, norm, [x, *vectors], floor=10)


PAIR_LOSSES = {
    "mse_loss": {},
    "l1_loss": {},
    "huber_loss": {"delta": 0.25},
    "smooth_l1_loss": {"beta": 0.25},
    "binary_cross_entropy": {},
    "binary_cross_entropy_with_logits": {},
}
REDUCTIONS = ["mean", "sum", "none"]


def fractions(shape, dtype):
    return values(shape, f64).sigmoid().clamp(0.02, 0.98).to(dtype)


def test_pair_losses(device):
    for name, shape, reduction, dtype, layout in cases(device, PAIR_LOSSES, [(3, 37), (9, 1032), (0, 3)], REDUCTIONS):

        def loss(T, F, x, target, name=name, reduction=reduction):
            return getattr(F, name)(x, target, reduction=reduction, **PAIR_LOSSES[name])

        check(device, layout, loss, [fractions(shape, dtype), fractions(shape, dtype)])


def test_weighted_and_broadcast_pair_losses(device):
    losses = [
        lambda T, F, x, y, w: F.binary_cross_entropy(x, y, w),
        lambda T, F, x, y, w: F.binary_cross_entropy_with_logits(x, y, w, reduction="none"),
        lambda T, F, x, y, w: F.binary_cross_entropy_with_logits(x, y, pos_weight=w),
        lambda T, F, x, y, w: F.mse_loss(x[:, :1].expand(-1, 24), y),
    ]
    for loss, dtype, layout in cases(device, losses, dtypes=[f32, f64]):
        check(device, layout, loss, [fractions((5, 24), dtype) for _ in range(2)], [torch.rand(24).to(dtype)], 0.01)


def test_certain_probabilities(device):
    x, target = torch.tensor([0, 0, 1, 1.0] * 5), torch.tensor([0, 1, 0, 1.0])
    check(device, "packed", lambda T, F, x, y: F.binary_cross_entropy(x, y, reduction="none"), [x], [target])


def class_loss(name, **options):
    return lambda T, F, x, *rest: getattr(F, name)(x, *rest, **options)


def targets_for(shape):
    targets = torch.randint(shape[len(shape) > 1], shape[:1] + shape[2:] if len(shape) > 1 else ())
    targets.view(-1)[1::3] = -100
    return targets


@ALSO_SIMULATED
def test_class_losses(device):
    shapes = [(7, classes) for classes in (1, 2, 7, 8, 15, 16, 17, 33, 1023, 1024, 8200, 50_257)]
    shapes += [(13,), (700, 10), (3, 5, 2, 7), (0, 5)]
    rng = random.Random(SEED)
    for name, shape, reduction, dtype, layout in cases(device, ["cross_entropy", "nll_loss"], shapes, REDUCTIONS):
        options = {"label_smoothing": rng.choice([0, 0.1])} if name == "cross_entropy" else {}
        weights = [(torch.rand(shape[len(shape) > 1]) + 0.5).to(dtype)] * rng.randrange(2)
        loss = class_loss(name, reduction=reduction, **options)
        check(device, layout, loss, [values(shape, dtype)], [targets_for(shape), *weights], floor=0.5)


def test_class_losses_with_nothing_to_count_or_with_infinities(device):
    for name, reduction, dtype, layout in cases(device, ["cross_entropy", "nll_loss"], REDUCTIONS):
        loss, x = class_loss(name, reduction=reduction), values((4, 37), dtype)
        check(device, layout, loss, [x], [torch.full((4,), -100)])

        x[0, 4:20], x[1, 5], x[2], x[3, 6] = -math.inf, math.inf, -math.inf, math.nan
        check(device, layout, loss, [x], [torch.tensor([25, 0, 36, 9])])


def test_cross_entropy_in_f32_and_of_probabilities(device):
    def widened(T, F, x, targets):
        return F.cross_entropy(x, targets, **({"dtype": T.float32} if T is wick else {}))

    for dtype, layout in cases(device, dtypes=[f16, bf16]):
        check(device, layout, widened, [values((9, 301), dtype)], [targets_for((9, 301))], result_dtype=f32)
    for shape, dtype, layout in cases(device, [(7, 13), (3, 13, 5)]):
        loss = class_loss("cross_entropy", label_smoothing=0.1)
        check(device, layout, loss, [values(shape, dtype), fractions(shape, dtype)], floor=1)


def test_the_gradient_of_padded_logits_has_aligned_rows(device):
    x = upload(torch.randn(4, 64).bfloat16(), device)[:, :53].detach().requires_grad_()
    (gradient,) = wick.autograd.grad(wick.nn.functional.cross_entropy(x, upload(torch.arange(4), device)), [x])
    assert gradient.stride(0) % 8 == 0 and gradient.storage_offset() % 8 == 0


def test_class_weights_cannot_require_a_gradient():
    with pytest.raises(RuntimeError, match="weight"):
        wick.nn.functional.cross_entropy(wick.ones(2, 3), wick.arange(2), wick.ones(3).requires_grad_())


def test_embedding(device):
    for count, rows, dtype, layout in cases(device, [5, 5000], [1, 3, 900]):
        ids = torch.randint(rows, (count,))
        check(device, layout, lambda T, F, table, ids: F.embedding(ids, table), [values((rows, 40), dtype)], [ids])


def test_pooling(device):
    windows = [(2, None, 0), (3, 2, 1), ((2, 3), (1, 2), (1, 0)), (1, 3, 0), ((3, 5), 4, (0, 2))]
    forms = [("max_pool2d", {"dilation": 1}), ("max_pool2d", {"dilation": 2})]
    forms += [("avg_pool2d", {"count_include_pad": counts}) for counts in (False, True)]
    for (name, options), window, ceil_mode, dtype, layout in cases(device, forms, windows, [False, True]):
        x = values((5, 12, 37), dtype, 2).round()  # with many ties
        x[0, 2:9, 5:14], x[1, 3, 6:8] = -math.inf, math.nan

        def pool(T, F, x, name=name, window=window, options=options | {"ceil_mode": ceil_mode}):
            return getattr(F, name)(x, *window, **options)

        check(device, layout, pool, [x], floor=1)


def test_convolution_weights(device):
    settings = [{}, {"stride": (2, 3), "padding": (2, 1), "dilation": (3, 2)}, {"stride": 3}, {"padding": 3}]
    forms = [(name, options) for name in ("conv2d", "conv_transpose2d") for options in settings]
    forms += [("conv_transpose2d", {"stride": 2, "dilation": 3, "padding": 1, "output_padding": (1, 2)})]
    for (name, options), dtype, layout in cases(device, forms):

        def convolve(T, F, weight, x, name=name, options=options):
            return getattr(F, name)(x, weight, **options)

        check(device, layout, convolve, [values((4, 4, 3, 2), dtype)], [torch.randn(2, 4, 11, 9).to(dtype)], floor=10)


def test_a_convolution_whose_patches_come_in_pieces(device):
    x, weight = torch.randint(-2, 3, (128, 40, 11, 11)).float(), torch.randint(-2, 3, (3, 40, 5, 5)).float()
    g = torch.randint(-2, 3, (128, 3, 11, 11)).float()  # small whole numbers have exact sums

    def convolve(T, F, weight, x):
        return F.conv2d(x, weight, padding=2)

    if device == "metal-sim":
        pytest.skip("too large for the simulator")
    (got,) = gradients(wick, convolve, [upload(weight, device)], [upload(x, device)], upload(g, device))
    assert got.tolist() == gradients(torch, convolve, [weight.double()], [x.double()], g.double())[0].tolist()


def test_dropout_passes_the_gradient_through_its_own_mask(device):
    for count, dtype, layout in cases(device, [1, 37, 4104]):
        x = LAYOUTS[layout](upload(values((3, count), dtype, shift=9), device)).detach().requires_grad_()
        results = [wick.nn.functional.dropout(x, 0.3) for _ in range(2)]
        for result in results:
            (gradient,) = wick.autograd.grad(result, [x], x.detach())
            assert gradient.tolist() == result.tolist()


def test_results_do_not_depend_on_the_threads():
    x, vector, ids = wick.randn(600, 1030), wick.randn(1030), wick.randint(600, (600,))
    works = [
        (layer_norm, [x, vector, vector], []),
        (group_norm, [x.view(100, 6, 1030), vector[:6], vector[:6]], []),
        (lambda T, F, x, ids: F.cross_entropy(x, ids) ** 2, [x], [ids]),
        (lambda T, F, x, y: F.mse_loss(x, y) ** 2, [x], [x.flip(0)]),
        (lambda T, F, x, ids: F.embedding(ids, x), [x], [ids % 3]),
        (lambda T, F, weight, x: F.conv2d(x, weight), [wick.randn(5, 6, 3, 3)], [x.view(10, 6, 100, 103)]),
    ]

    def run(threads):
        wick.set_num_threads(threads)
        for expression, inputs, others in works:
            result = expression(wick, wick.nn.functional, *inputs, *others)
            yield from gradients(wick, expression, inputs, others, result)

    before = wick.get_num_threads()
    try:
        for alone, shared in zip(list(run(1)), list(run(3)), strict=True):
            assert wick.equal(alone, shared)
    finally:
        wick.set_num_threads(before)
