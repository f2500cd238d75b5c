"""Rotary embedding, cache writes and printing against their peers. The other ops are in ops/."""

import itertools
import math
import os

import numpy as np
import pytest
import torch
from transformers.models.gptj import modeling_gptj
from transformers.models.llama import modeling_llama

import wick

DEVICE = os.environ.get("WICK_TEST_DEVICE", "cpu")
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.uint32, torch.int64]
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.3, -2.5, 20.6, -50.0]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def upload(tensor):
    return wick.tensor(tensor, device=DEVICE)


def run(op, *tensors, **options):
    return torch.from_dlpack(op(*map(upload, tensors), **options).cpu())


def assert_same(got, wanted):
    torch.testing.assert_close(got, wanted, equal_nan=True)


def test_rope_pairings_are_those_of_transformers():
    x = torch.randn(2, 3, 5, 16)
    angles = torch.randn(2, 5, 8) * 100
    cosines, sines = angles.cos(), angles.sin()

    wanted, _ = modeling_llama.apply_rotary_pos_emb(x, x, cosines.repeat(1, 1, 2), sines.repeat(1, 1, 2))
    assert_same(run(wick.rope, x, cosines[:, None], sines[:, None]), wanted)

    wanted = modeling_gptj.apply_rotary_pos_emb(x.transpose(1, 2), sines, cosines).transpose(1, 2)
    assert_same(run(wick.rope, x, cosines[:, None], sines[:, None], interleaved=True), wanted)


def test_cache_writes_are_slice_assignments():
    cache, values, starts = torch.randn(3, 2, 9, 8), torch.randn(3, 2, 4, 8), torch.tensor([5, 0, 2])
    got = run(wick.Tensor.cache_write_, cache, values, starts)
    for sequence, start in enumerate(starts):
        cache[sequence, :, start : start + 4] = values[sequence]
    assert torch.equal(got, cache)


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


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_print_as_in_numpy(dtype):
    for shape, limit in itertools.product(PRINTED_SHAPES, [2, 1000, 2**62]):
        x = torch.randint(-limit, limit, shape).to(dtype)
        assert upload(x)._text() == str(x.numpy())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_floats_print_as_in_numpy(dtype):
    scales = [1e-300, 1e-40, 1e-7, 1e-4, 0.01, 1, 100, 1e3, 1e5, 1e6, 1e7, 1e8, 1e16, 1e30, 1e200]
    for shape, scale in itertools.product(PRINTED_SHAPES, scales):
        noise = torch.randn(shape, dtype=torch.float64)
        special = torch.tensor(SPECIAL, dtype=torch.float64)[torch.randint(len(SPECIAL), shape)]
        for values in (noise, noise.round(), noise.abs() + 1, torch.where(noise > 0, special, noise.round(decimals=1))):
            x = (values * scale).to(dtype)
            with np.errstate(over="ignore"):
                assert upload(x)._text() == str(x.numpy())
