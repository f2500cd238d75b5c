"""wick.linear_attention against its formula in PyTorch's float64."""

import itertools
import os

import pytest
import torch
import torch.nn.functional as F

import wick

DEVICE = os.environ.get("WICK_TEST_DEVICE", "cpu")
MAPS = {None: lambda x: F.elu(x) + 1, "elu": lambda x: F.elu(x) + 1, "relu": F.relu, "identity": lambda x: x}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def upload(tensor):
    return wick.tensor(tensor, device=DEVICE)


def run(*tensors, **options):
    return torch.from_dlpack(wick.linear_attention(*map(upload, tensors), **options).cpu())


def formula(q, k, v, causal=False, feature_map=None, normalize=True, eps=1e-6):
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = MAPS[feature_map](q.double()) @ MAPS[feature_map](k).mT
    if causal:
        scores = scores.tril()
    return scores @ v / (scores.sum(-1, keepdim=True) + eps if normalize else 1)


def assert_follows_formula(got, q, k, v, **options):
    """f32's 1e-5 or three factors in TF32, of the terms' magnitudes, above and below the line; then one rounding."""
    wanted = formula(q, k, v, **options)
    share = 1e-5 if q.dtype == torch.float32 else 1e-5 + 3 * 2**-11
    bound = 2 * share * formula(q, k, v.abs(), **options) + torch.finfo(q.dtype).eps * wanted.abs()
    assert got.dtype == q.dtype and got.shape == wanted.shape
    assert ((got - wanted).abs() <= bound).all()


def operands(dtype=torch.float32):
    return [torch.randn(2, heads, 70, width).to(dtype) for heads, width in ((4, 16), (2, 16), (2, 24))]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_options(dtype):
    for causal, feature_map, normalize in itertools.product((False, True), MAPS, (False, True)):
        q, k, v = operands(dtype)
        if feature_map == "identity":
            q, k = q.abs(), k.abs()
        options = {"causal": causal, "feature_map": feature_map, "normalize": normalize, "eps": 0.5}
        assert_follows_formula(run(q, k, v, **options), q, k, v, **options)


def test_defaults():
    q, k, v = operands()
    assert_follows_formula(run(q, k, v), q, k, v)
    assert_follows_formula(run(q - 9, k - 9, v), q - 9, k - 9, v)  # totals near eps


def test_lengths_and_side_by_side_heads():
    q, k, v = operands()
    merged = [x.transpose(1, 2).flatten(2) for x in (q, k, v)]
    got = run(*merged, causal=True, heads=4, lengths=upload(torch.tensor([70, 33]))).view(2, 70, 4, 24).transpose(1, 2)
    assert_follows_formula(got[:1], q[:1], k[:1], v[:1], causal=True)
    assert_follows_formula(*(x[1:, :, :33] for x in (got, q, k, v)), causal=True)
    assert not got[1, :, 33:].any()


def test_a_prompt_and_then_steps_through_the_state():
    q, k, v = operands()
    state = wick.zeros(2, 2, 25, 16, device=DEVICE)
    pieces = zip(*(x.split([67, 1, 1, 1], 2) for x in (q, k, v)), strict=True)
    got = torch.cat([run(*piece, causal=True, state=state) for piece in pieces], 2)
    assert_follows_formula(got, q, k, v, causal=True)

    z = torch.from_dlpack(state.cpu())[:, :, -1]
    torch.testing.assert_close(z.double(), MAPS["elu"](k.double()).sum(2), rtol=1e-5, atol=0)


def test_wrong_arguments():
    with pytest.raises(RuntimeError, match="'elu', 'relu' or 'identity', not 'gelu'"):
        run(*operands(), feature_map="gelu")
    with pytest.raises(RuntimeError, match="eps must not be 0"):
        run(*operands(), eps=0)
