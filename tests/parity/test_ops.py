"""The meaning of the ops against PyTorch, where the C tests' own references could share a misreading with the code."""

import ctypes
import itertools
import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tensor_api import DTYPES, AttentionOptions, Scope, Selection, WickError, call, download, run, to_string, upload
from transformers.models.gptj import modeling_gptj
from transformers.models.llama import modeling_llama

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
COMPUTED = [dtype for dtype in DTYPES if dtype not in (torch.uint32, torch.float64)]
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.3, -2.5, 20.6, -50.0]

UNARY = {name: getattr(torch, name) for name in "neg abs relu sqrt rsqrt exp log sin cos tanh sigmoid".split()}
UNARY |= {"silu": F.silu, "gelu": F.gelu, "gelu_tanh": lambda x: F.gelu(x, approximate="tanh")}
BINARY = {name: getattr(torch, name) for name in "add sub mul div maximum minimum".split()}


@pytest.fixture(autouse=True)
def seeded_scope():
    random.seed(0)
    torch.manual_seed(0)
    scope = call("scope_begin", returns=Scope)
    yield
    call("scope_end", scope, returns=None)


def assert_same(got, wanted, case=""):
    torch.testing.assert_close(got, wanted, equal_nan=True, msg=lambda message: f"{case}: {message}")


def compare(name, reference, *arguments):
    """Both give the same tensor, or both refuse."""
    try:
        wanted = reference(*arguments)
    except (RuntimeError, IndexError):
        with pytest.raises(WickError, match=f"wk_{name}"):
            run(name, *arguments)
    else:
        assert_same(run(name, *arguments), wanted, (name, arguments))


def small_integers(shape, dtype):
    return torch.randint(-4, 5, shape).to(dtype)


def shapes_up_to(rank, sizes):
    return [shape for axes in range(rank + 1) for shape in itertools.product(sizes, repeat=axes)]


@pytest.mark.parametrize("name", UNARY)
def test_unary_dtypes(name):
    for dtype in COMPUTED:
        compare(name, UNARY[name], small_integers((9,), dtype))


@pytest.mark.parametrize("name", UNARY)
def test_unary_special_values(name):
    # In float64, because PyTorch's own vector kernels disagree with its scalar ones at infinity.
    for dtype in FLOATS:
        compare(name, lambda x: UNARY[name](x.double()).to(x.dtype), torch.tensor(SPECIAL, dtype=dtype))


@pytest.mark.parametrize("name", BINARY)
def test_type_promotion(name):
    for first, second in itertools.product(COMPUTED, repeat=2):
        for left, right in itertools.product([(), (1,), (5,)], repeat=2):
            compare(name, BINARY[name], small_integers(left, first), small_integers(right, second))


@pytest.mark.parametrize("name", BINARY)
def test_binary_special_values(name):
    for dtype in FLOATS:
        values = torch.tensor(SPECIAL, dtype=dtype)
        compare(name, BINARY[name], values[:, None], values)


def test_a_scalar_is_rounded_to_the_dtype_beside_it():
    """A documented difference: PyTorch's CPU kernel multiplies by the f32 value."""
    x = torch.tensor([0.001], dtype=torch.float16)
    scalar = torch.tensor(1e5)
    assert_same(run("mul", x, scalar), x * scalar.half())
    assert_same(run("affine", x, 1e5, 0.0), x * scalar)


def test_swiglu():
    for first, second in itertools.product(FLOATS, repeat=2):
        gate, up = torch.randn(3, 1).to(first), torch.randn(7).to(second)
        assert_same(run("swiglu", gate, up), (F.silu(gate.float()) * up.float()).to(torch.result_type(gate, up)))


def test_casts():
    for first, second in itertools.product(DTYPES, repeat=2):
        x = (
            torch.rand(50, dtype=torch.float64) * 127
            if first.is_floating_point
            else torch.randint(-(2**40), 2**40, (50,))
        )
        x = x.to(first)
        torch.testing.assert_close(run("cast", x, second), x.to(second), rtol=0, atol=0)


def test_broadcasting():
    for left, right in itertools.product(shapes_up_to(3, [0, 1, 2]), shapes_up_to(2, [0, 1, 2, 3])):
        compare("sub", torch.sub, torch.randn(left), torch.randn(right))
        compare("expand", torch.Tensor.expand, torch.randn(right), left)


def test_copy_broadcasts_its_source():
    for left, right in itertools.product(shapes_up_to(2, [1, 2, 3]), repeat=2):
        compare("copy_", lambda target, source: target.clone().copy_(source), torch.randn(left), torch.randn(right))


def test_matmul_shapes():
    shapes = shapes_up_to(3, [1, 2, 3]) + [(0,), (2, 0), (0, 3), (0, 2, 3), (2, 1, 3, 2), (1, 3, 2, 3)]
    for left, right in itertools.product(shapes, repeat=2):
        compare("matmul", torch.matmul, torch.randn(left), torch.randn(right))


def test_axes_and_bounds():
    bounds = range(-5, 6)
    for shape, axis in itertools.product([(), (1,), (3,), (0, 2), (2, 1, 4)], range(-4, 4)):
        x = torch.randn(shape)
        compare("squeeze", torch.squeeze, x, axis)
        compare("unsqueeze", torch.unsqueeze, x, axis)
        compare("softmax", torch.softmax, x, axis)
        compare("argmax", torch.argmax, x, axis, True)
        compare("argmax", torch.argmax, x, axis, False)
        for number in bounds:
            compare("transpose", torch.transpose, x, axis, number)
            compare("select", torch.select, x, axis, number)
        for start, stop in itertools.product(bounds, repeat=2):
            compare("narrow", torch.narrow, x, axis, start, stop)
            compare("slice", torch.ops.aten.slice.Tensor, x, axis, start, stop, random.randint(0, 3))


def random_factors(count):
    sizes = []
    for _ in range(random.randint(0, 4)):
        sizes.append(random.choice([size for size in range(1, count + 1) if count % size == 0]))
        count //= sizes[-1]
    return (*sizes, random.choice([count, -1]))


def random_view(x):
    """An op's name, PyTorch's function for it, and its arguments."""
    axis = random.randrange(x.dim())
    start = random.randrange(x.size(axis)) // 2
    grown = tuple(2 if size == 1 and x.numel() < 500 else -1 for size in x.shape)
    return random.choice(
        [
            ("permute", torch.permute, [tuple(random.sample(range(x.dim()), x.dim()))]),
            ("slice", torch.ops.aten.slice.Tensor, [axis, start, x.size(axis), random.randint(1, 2)]),
            ("expand", torch.Tensor.expand, [grown]),
            ("reshape", torch.reshape, [random_factors(x.numel())]),
        ]
    )


def test_chains_of_views_copy_only_where_pytorch_does():
    for _ in range(400):
        x = torch.arange(288).reshape(4, 6, 12)
        handle = upload(x)
        for _ in range(6):
            name, reference, arguments = random_view(x)
            x, handle = reference(x, *arguments), call(name, handle, *arguments)

            assert_same(download(handle), x)
            assert call("is_contiguous", handle, returns=ctypes.c_bool) == x.is_contiguous()
            for axis in range(x.dim()):
                assert x.size(axis) == 1 or call("stride", handle, axis, returns=ctypes.c_int64) == x.stride(axis)


def test_rows_with_special_values():
    rows = torch.tensor(list(itertools.product([math.nan, math.inf, -math.inf, 1.0, -2.0], repeat=3)))
    compare("softmax", torch.softmax, rows, 1)
    compare("argmax", torch.argmax, rows, 1, False)

    # torch.topk leaves the order of equals open; ours is that of a stable sort.
    for largest in (True, False):
        top = call("topk", rows, 2, -1, largest, returns=Selection)
        assert_same(download(top.values), rows.topk(2, largest=largest).values)
        assert_same(download(top.indices), rows.sort(stable=True, descending=largest).indices[:, :2])


@pytest.mark.parametrize("dtype", FLOATS)
def test_layers(dtype):
    x, weight, bias, matrix = (torch.randn(shape).to(dtype) for shape in [(2, 3, 24), (24,), (24,), (24, 24)])
    wide_x, wide_weight, wide_bias = x.double(), weight.double(), bias.double()

    assert_same(run("linear", x, matrix, bias), F.linear(wide_x, matrix.double(), wide_bias).to(dtype))
    assert_same(run("rms_norm", x, weight, 0.1), F.rms_norm(wide_x, (24,), wide_weight, 0.1).to(dtype))
    assert_same(
        run("layer_norm", x, weight, bias, 0.1), F.layer_norm(wide_x, (24,), wide_weight, wide_bias, 0.1).to(dtype)
    )
    compare("embedding", F.embedding, torch.randint(24, (2, 5)), matrix)


def test_rope_pairings_are_those_of_transformers():
    halves, adjacent = 0, 1
    x = torch.randn(2, 3, 5, 16)
    angles = torch.randn(2, 5, 8) * 100
    cosines, sines = angles.cos(), angles.sin()

    wanted, _ = modeling_llama.apply_rotary_pos_emb(x, x, cosines.repeat(1, 1, 2), sines.repeat(1, 1, 2))
    assert_same(run("rope", x, cosines[:, None], sines[:, None], halves), wanted)

    wanted = modeling_gptj.apply_rotary_pos_emb(x.transpose(1, 2), sines, cosines).transpose(1, 2)
    assert_same(run("rope", x, cosines[:, None], sines[:, None], adjacent), wanted)


def attention(q, k, v, **options):
    return run("attention", q, k, v, ctypes.byref(AttentionOptions(ctypes.sizeof(AttentionOptions), **options)))


def test_attention_defaults():
    q, k, v = torch.randn(2, 6, 9, 16), torch.randn(2, 2, 9, 16), torch.randn(2, 2, 9, 16)
    for causal, scale in itertools.product([False, True], [None, 0.7]):
        wanted = F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale, enable_gqa=True)
        assert_same(attention(q, k, v, causal=causal, scale=scale or 0), wanted)


@pytest.mark.parametrize("length", [1, 3, 12])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("window", [0, 1, 4])
def test_attention_masks(length, causal, window):
    counts = [12, 7, 2, 0]
    q, k, v = torch.randn(4, 4, length, 8), torch.randn(4, 2, 12, 8), torch.randn(4, 2, 12, 8)

    mask = torch.zeros(4, 1, length, 12, dtype=torch.bool)
    for sequence, count in enumerate(counts):
        seen = torch.ones(length, count, dtype=torch.bool)
        seen = seen.tril(count - length) if causal else seen
        mask[sequence, 0, :, :count] = seen.triu(count - length - window + 1) if window else seen

    got = attention(q, k, v, causal=causal, window=window, key_lengths=upload(torch.tensor(counts)))
    assert_same(got, F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True))


PRINTED_SHAPES = [
    (),
    (1,),
    (4,),
    (40,),
    (0, 3),
    (3, 5),
    (2, 2, 17),
    (1001,),
    (7, 150),
    (3, 400),
    (11, 10, 10),
    (2,) * 5,
]


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if not dtype.is_floating_point])
def test_integers_print_as_in_numpy(dtype):
    for shape, limit in itertools.product(PRINTED_SHAPES, [2, 1000, 2**62]):
        x = torch.randint(-limit, limit, shape).to(dtype)
        assert to_string(x) == str(x.numpy())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_floats_print_as_in_numpy(dtype):
    scales = [1e-300, 1e-40, 1e-7, 1e-4, 0.01, 1, 100, 1e3, 1e5, 1e6, 1e7, 1e8, 1e16, 1e30, 1e200]
    for shape, scale in itertools.product(PRINTED_SHAPES, scales):
        noise = torch.randn(shape, dtype=torch.float64)
        special = torch.tensor(SPECIAL, dtype=torch.float64)[torch.randint(len(SPECIAL), shape)]
        for values in (noise, noise.round(), noise.abs() + 1, torch.where(noise > 0, special, noise.round(decimals=1))):
            x = (values * scale).to(dtype)
            with np.errstate(over="ignore"):
                assert to_string(x) == str(x.numpy())
