"""Attention and the KV cache against PyTorch's scaled_dot_product_attention and transformers."""

import itertools
import math
import os
import threading
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.models.gemma2 import modeling_gemma2

import wick

DEVICE = os.environ.get("WICK_TEST_DEVICE", "cpu")
our_sdpa = wick.nn.functional.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def upload(value):
    return wick.tensor(value, device=DEVICE) if isinstance(value, torch.Tensor) else value


def download(tensor):
    return torch.from_dlpack(tensor.cpu())


def run(op, *tensors, **options):
    return download(op(*map(upload, tensors), **{name: upload(value) for name, value in options.items()}))


def their_sdpa(*tensors, **options):
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(*tensors, **options)


def assert_sdpa_agrees(*tensors, **options):
    torch.testing.assert_close(run(our_sdpa, *tensors, **options), their_sdpa(*tensors, **options))


def test_defaults():
    q, k, v = torch.randn(2, 6, 9, 16), torch.randn(2, 2, 9, 16), torch.randn(2, 2, 9, 16)
    for causal, scale in itertools.product([False, True], [None, 0.7]):
        wanted = their_sdpa(q, k, v, is_causal=causal, scale=scale, enable_gqa=True)
        torch.testing.assert_close(run(wick.attention, q, k, v, causal=causal, scale=scale), wanted)


@pytest.mark.parametrize("length", [1, 3, 12])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("window", [0, 1, 4])
def test_windows_and_key_lengths(length, causal, window):
    counts = [12, 7, 2, 0]
    q, k, v = torch.randn(4, 4, length, 8), torch.randn(4, 2, 12, 8), torch.randn(4, 2, 12, 8)

    mask = torch.zeros(4, 1, length, 12, dtype=torch.bool)
    for sequence, count in enumerate(counts):
        seen = torch.ones(length, count, dtype=torch.bool)
        seen = seen.tril(count - length) if causal else seen
        seen = seen.triu(count - length - window + 1).tril(count - length + window - 1) if window else seen
        mask[sequence, 0, :, :count] = seen

    got = run(wick.attention, q, k, v, causal=causal, window=window, key_lengths=torch.tensor(counts))
    torch.testing.assert_close(got, their_sdpa(q, k, v, mask, enable_gqa=True))


def test_a_batch_padded_on_the_right():
    q, k, v = torch.randn(3, 2, 2, 12, 8)
    got = run(wick.attention, q, k, v, is_causal=True, window=4, key_lengths=torch.tensor([12, 7]))
    seen = torch.ones(7, 7, dtype=torch.bool).tril().triu(-3)
    torch.testing.assert_close(got[1, :, :7], their_sdpa(*(x[1, :, :7] for x in (q, k, v)), seen))


def test_softcap_is_that_of_gemma():
    q, k, v = 4 * torch.randn(2, 4, 20, 16), torch.randn(2, 2, 20, 16), torch.randn(2, 2, 20, 16)
    mask = torch.full((1, 1, 20, 20), torch.finfo(torch.float32).min).triu(1)
    layer = SimpleNamespace(num_key_value_groups=2, training=False)
    wanted, _ = modeling_gemma2.eager_attention_forward(layer, q, k, v, mask, scaling=0.3, softcap=5.0)
    torch.testing.assert_close(run(wick.attention, q, k, v, mask=mask, scale=0.3, softcap=5), wanted.transpose(1, 2))


@pytest.mark.parametrize("batch", [(), (2,)])
def test_heads_side_by_side(batch):
    projected = torch.randn(*batch, 9, 8 * 16)
    parts = [4 * 16, 2 * 16, 2 * 16]
    apart = [part.unflatten(-1, (-1, 16)).transpose(-3, -2) for part in projected.split(parts, -1)]
    wanted = their_sdpa(*apart, is_causal=True, enable_gqa=True).transpose(-3, -2).flatten(-2)

    got = wick.attention(*upload(projected).split(parts, -1), heads=4, causal=True)
    assert got.is_contiguous()
    torch.testing.assert_close(download(got), wanted)


@pytest.mark.parametrize("length", [1, 5, 30])
@pytest.mark.parametrize("axes", ["LK", "1K", "L1", "HLK", "B11K", "1HLK", "BHLK"])
def test_sdpa_masks(length, axes):
    q, k, v = torch.randn(2, 4, length, 16), torch.randn(2, 2, 21, 16), torch.randn(2, 2, 21, 16)
    added = torch.randn([{"B": 2, "H": 4, "L": length, "K": 21, "1": 1}[axis] for axis in axes])
    seen = added > -0.5
    seen[..., 1:2, :] = False

    for hidden in (-math.inf, torch.finfo(torch.float32).min):
        assert_sdpa_agrees(q, k, v, added.masked_fill(~seen, hidden), enable_gqa=True)
    assert_sdpa_agrees(q, k, v, seen, enable_gqa=True)


@pytest.mark.parametrize(("length", "keys"), [(1, 9), (4, 9), (20, 20), (20, 3)])
def test_sdpa_causal_alignment(length, keys):
    q, k, v = torch.randn(2, 3, length, 16), *torch.randn(2, 2, 3, keys, 16)
    assert_sdpa_agrees(q, k, v, is_causal=True)

    seen = torch.rand(length, keys) > 0.3
    torch.testing.assert_close(run(our_sdpa, q, k, v, seen, is_causal=True), their_sdpa(q, k, v, seen.tril()))


# The axes before the last two, of the queries, keys, values and mask.
LEADING_AXES = [
    ((), (), (), ()),
    ((3,), (3,), (3,), (3,)),
    ((), (3,), (3,), (1,)),
    ((2, 3), (3,), (), (2, 1)),
    ((1, 3), (2, 3), (2, 3), (2, 3)),
    ((2, 1), (2, 3), (2, 3), ()),
    ((2, 3), (2, 1), (2, 3), (3,)),
    ((2, 3), (2, 3), (1, 1), (1, 1)),
    ((2, 1, 3), (4, 3), (1, 4, 1), (2, 1, 1)),
    ((2, 4, 3), (2, 4, 3), (2, 4, 3), (4, 1)),
    ((0, 3), (1, 3), (1, 3), ()),
]


@pytest.mark.parametrize("leading", LEADING_AXES, ids=str)
def test_sdpa_broadcasts(leading):
    q, k, v, mask = (torch.randn(*a, *b) for a, b in zip(leading, [(5, 16), (7, 16), (7, 16), (5, 7)], strict=True))
    assert_sdpa_agrees(q, k, v, mask)


@pytest.mark.parametrize(("leading", "value_width"), [((4,), 8), ((2, 3, 4), 8), ((2, 4), 3)])
def test_sdpa_of_other_shapes_is_contiguous(leading, value_width):
    tensors = *torch.randn(2, *leading, 5, 8), torch.randn(*leading, 5, value_width)
    assert F.scaled_dot_product_attention(*tensors).is_contiguous()
    assert our_sdpa(*map(upload, tensors)).is_contiguous()


@pytest.mark.parametrize("masking", ["none", "causal", "bool", "added"])
def test_sdpa_with_dropout(masking):
    """The first values are the identity, which shows each weight and so which of them were dropped."""
    q, k = torch.randn(2, 4, 20, 8), torch.randn(2, 2, 24, 8)
    v = torch.cat([torch.eye(24).expand(2, 2, -1, -1), torch.randn(2, 2, 24, 3)], -1)
    seen = (torch.rand(2, 1, 20, 24) > 0.3).index_fill(2, torch.tensor(1), False)
    masks = {"bool": [seen], "added": [torch.randn(20, 24).masked_fill(~seen[0, 0], -math.inf)]}.get(masking, [])
    options = {"is_causal": masking == "causal", "enable_gqa": True}
    ours, theirs = [upload(x).requires_grad_() for x in (q, k, v)], [x.clone().requires_grad_() for x in (q, k, v)]

    result = our_sdpa(*ours, *map(upload, masks), dropout_p=0.25, **options)
    got = torch.tensor(result.tolist())
    weights = F.scaled_dot_product_attention(*theirs[:2], v[..., :24], *masks, **options)
    kept = got[..., :24] > 0
    assert kept[weights > 0].float().mean().item() == pytest.approx(0.75, abs=0.06)

    wanted = (weights * kept / 0.75) @ theirs[2].repeat_interleave(2, 1)
    torch.testing.assert_close(got, wanted.detach())
    slope = torch.randn_like(got)
    result.backward(upload(slope))
    wanted.backward(slope)
    for own, other in zip(ours, theirs, strict=True):
        torch.testing.assert_close(torch.tensor(own.grad.tolist()), other.grad)


def test_sdpa_with_other_groups_for_keys_and_values():
    assert_sdpa_agrees(torch.randn(2, 6, 5, 16), torch.randn(2, 2, 7, 16), torch.randn(2, 3, 7, 16), enable_gqa=True)


@pytest.mark.parametrize("scale", [None, 0.0, -0.4])
@pytest.mark.parametrize(("key_width", "value_width"), [(16, 16), (16, 5), (5, 16)])
def test_sdpa_scales_and_widths(scale, key_width, value_width):
    q, k, v = torch.randn(2, 3, 5, key_width), torch.randn(2, 3, 7, key_width), torch.randn(2, 3, 7, value_width)
    assert_sdpa_agrees(q, k, v, scale=scale, is_causal=True)


@pytest.mark.parametrize(
    ("shapes", "options", "words"),
    [
        ([(1, 4, 5, 8), (1, 2, 7, 8), (1, 2, 7, 8)], {}, "4 heads can share 2"),
        ([(1, 4, 5, 8), (1, 3, 7, 8), (1, 3, 7, 8)], {"enable_gqa": True}, "4 query heads do not divide among 3"),
        ([(5, 8), (7, 4), (7, 8)], {}, r"\[5, 8\], \[7, 4\]"),
        ([(8,), (7, 8), (7, 8)], {}, r"\[8\]"),
        ([(5, 8), (7, 8), (7, 8), (5, 6)], {}, r"mask \[5, 6\]"),
        ([(2, 1, 5, 8), (3, 1, 7, 8), (3, 1, 7, 8)], {}, r"\[2, 1, 5, 8\] to \[3, 1, 5, 8\]"),
    ],
)
def test_sdpa_refuses_what_pytorch_does(shapes, options, words):
    tensors = [torch.randn(shape) for shape in shapes]
    with pytest.raises((RuntimeError, IndexError)):
        their_sdpa(*tensors, **options)
    with pytest.raises(RuntimeError, match=words):
        run(our_sdpa, *tensors, **options)


def test_a_cache_fed_in_pieces_equals_the_whole():
    q, k, v = torch.randn(2, 4, 80, 16), *torch.randn(2, 2, 2, 80, 16)
    wanted = their_sdpa(q, k, v, is_causal=True, scale=0.4, enable_gqa=True)
    cache = wick.KVCache(2, 16, batch=2, device=DEVICE)

    def feed(count, sequence=None):
        starts = [(i, start) for i, start in enumerate(cache.lengths) if sequence in (None, i)]
        queries, keys, values, answers = (
            torch.stack([x[i, :, start : start + count] for i, start in starts]) for x in (q, k, v, wanted)
        )
        cache.append(upload(keys), upload(values), sequence=sequence)
        torch.testing.assert_close(run(cache.attend, queries, sequence=sequence, causal=True, scale=0.4), answers)

    feed(60, sequence=1)
    feed(1)
    feed(19)
    cache.rewind(3, sequence=1)
    feed(2)
    assert cache.lengths == [22, 5]
    assert torch.equal(download(cache.keys(1)), k[1:, :, :5])
    assert torch.equal(download(cache.values())[0], v[0, :, :22])


def test_a_cache_takes_the_options_of_attention():
    q, k, v = torch.randn(9, 4 * 16), *torch.randn(2, 12, 2 * 16)
    options = {"heads": 4, "softcap": 2.0, "is_causal": True, "window": 5, "mask": torch.randn(9, 12)}
    cache = wick.KVCache(2, 16, device=DEVICE)
    cache.append(upload(k), upload(v))
    torch.testing.assert_close(run(cache.attend, q, **options), run(wick.attention, q, k, v, **options))


def test_a_cache_names_what_is_wrong():
    cache = wick.KVCache(2, 16, limit=5, dtype=wick.bfloat16, device=DEVICE)
    x = wick.zeros(1, 2, 3, 16, dtype=wick.bfloat16, device=DEVICE)
    cache.append(x, x)

    for error, words, call in [
        (RuntimeError, "3 keys after 3 would pass the cache's limit of 5", lambda: cache.append(x, x)),
        (RuntimeError, "bf16 and f32", lambda: cache.append(x.float(), x)),
        (TypeError, "argument 'value'", lambda: cache.append(x, [1.0])),
        (IndexError, r"sequence -1 is out of range \(0 to 0\)", lambda: cache.keys(-1)),
        (IndexError, r"length 6 is out of range \(0 to 5\)", lambda: cache.reserve(6)),
        (RuntimeError, "cannot keep 4 keys of 3", lambda: cache.rewind(4)),
        (RuntimeError, "scale must not be 0", lambda: cache.attend(x, scale=0)),
        (RuntimeError, "batch of 0", lambda: wick.KVCache(2, 16, batch=0)),
        (NotImplementedError, "i64", lambda: wick.KVCache(2, 16, dtype=wick.int64)),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert (cache.lengths, cache.capacity) == ([3], 5)


def test_threads_may_share_a_cache():
    cache = wick.KVCache(1, 16, batch=4, device=DEVICE)

    def fill(sequence):
        x = wick.full((1, 16), float(sequence), device=DEVICE)
        for _ in range(200):
            cache.append(x, x, sequence=sequence)

    threads = [threading.Thread(target=fill, args=(sequence,)) for sequence in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert torch.equal(download(cache.keys()), torch.arange(4.0).view(4, 1, 1, 1).expand(4, 1, 200, 16))


@pytest.mark.parametrize("tracked", [False, True])
def test_relative_terms_and_their_gradients(tracked):
    shapes = [(2, 4, 9, 16), (2, 2, 11, 16), (2, 2, 11, 16), (4, 6, 16), (1, 6, 16)]
    theirs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    ours = [upload(x.detach()).requires_grad_(tracked) for x in theirs]
    buckets, lengths, seen = torch.randint(6, (19,)), torch.tensor([7, 11]), torch.rand(9, 11) < 0.8

    q, k, v, relative_keys, relative_queries = theirs
    k, v = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)
    rows = buckets[torch.arange(9)[:, None] - torch.arange(11) + 10]
    terms = torch.einsum("bhid,hijd->bhij", q, relative_keys[:, rows])
    terms = terms + torch.einsum("bhjd,ijd->bhij", k, relative_queries[0, rows])
    hidden = ~seen | (torch.arange(11) >= lengths[:, None, None, None])
    wanted = their_sdpa(q, k, v, attn_mask=(terms / 4).masked_fill(hidden, -math.inf))

    options = {"relative_buckets": upload(buckets), "key_lengths": upload(lengths), "mask": upload(seen)}
    got = wick.attention(*ours[:3], relative_keys=ours[3], relative_queries=ours[4], **options)
    torch.testing.assert_close(download(got.detach()), wanted.detach())
    if tracked:
        gradient = torch.randn_like(wanted)
        wanted.backward(gradient)
        got.backward(upload(gradient))
        for our, their in zip(ours, theirs, strict=True):
            torch.testing.assert_close(download(our.grad), their.grad)
