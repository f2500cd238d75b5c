"""Kinds of fault that other libraries have shipped, each at the smallest input that showed it.

Those that need more than 2^31 elements are in large.py.
"""

# ruff: noqa: F403, F405
import resource
import sys

import torch
from shape import saved
from trial import download, upload

from table import *

# fmt: off

PRODUCTS = Within(8, MAGNITUDES)
SHORT_FLOATS = [f16, bf16]

# Views and broadcasts

for axes in (1, 2):
    row(
        "fault_conv_weight_sliced_and_transposed",
        lambda T, x, weight, axes=axes: layer(f"conv{axes}d")(T, x, weight[1:].transpose(0, 1)),
        X((2, 3, 9, 8)[: 2 + axes]),
        X(Each((4, 5, 3, 2)[: 2 + axes], (4, 12, 3, 2)[: 2 + axes])),
        dtypes=[f32, f16],
        within=PRODUCTS,
    )
row("fault_offset_in_elements_for_bytes", lambda T, a, b: a[1] @ b[1].t(), X((2, 5, 8)), X((2, 7, 8)),
    dtypes=[f32, f16], within=PRODUCTS)
for layout in ["contiguous", "transposed"]:
    row("fault_in_place_on_strided_tensors", lambda T, x, y, z: x.add_(y / z), X((2, 3), layout=layout),
        *[X((2, 3), layout=Each("contiguous", "transposed", "stepped"))] * 2)
row("fault_broadcast_batch_in_vector_kernel", lambda T, q, k: q @ k.transpose(-1, -2),
    X(Each(*[(2, 2, 3, m, 32) for m in (1, 2, 4, 8, 9, 33)])), X((2, 2, 1, 19, 32)), dtypes=[f32, f16], within=PRODUCTS)
row("fault_empty_comparison", function("eq"), X((2, 1, 1, 0)), X((2, 1, 1, 0)))
row("fault_saving_strided_tensors", saved, X((2, 3), layout=Each("transposed", "stepped")), Each("safetensors", "npy"),
    reference=lambda T, x, _: x.clone())

# NaN and infinity

row("fault_argmax_skips_nan", lambda T, x: (x.argmax(), x.argmin(), x.max(), x.min()), X((4,), [3, NAN, 1, 5]),
    dtypes=FLOATS)
row("fault_tanh_overflows", function("tanh"), X((2,), [50, -50]), dtypes=FLOATS)
row("fault_tanh_overflows", layer("gelu", approximate="tanh"), X((2,), [20.6, 100]), dtypes=FLOATS, reference=lambda T,
    x: x.clone())
row("fault_fully_masked_softmax", lambda T, x, mask: x.masked_fill(mask, -INF).softmax(-1), X((2, 2)),
    X((2, 2), [1, 1, 0, 1], b8, is_data=False), dtypes=FLOATS)

# Precision

row("fault_accumulating_in_16_bits", function("sum"), X((4096, 3), "ones", layout=Each("contiguous", "transposed")), 0,
    dtypes=SHORT_FLOATS)
row("fault_accumulating_in_16_bits", function("softmax"),
    X((4096, 3), "ones", layout=Each("contiguous", "transposed")), 0, dtypes=SHORT_FLOATS)
row("fault_accumulating_in_16_bits", function("mean"), X((65_520,), "ones"), dtypes=SHORT_FLOATS)
row("fault_accumulating_in_16_bits", function("cumsum"), X((4096,), "ones"), 0, dtypes=SHORT_FLOATS, within=Within(0))
row("fault_f32_narrowed_in_matmul", layer("linear"),
    X(Each((1, 64), (63, 64), (64, 64), (129, 64)), [1e5] + [0.3] * 63), X((40, 64)), within=PRODUCTS)
row("fault_angles_in_16_bits", lambda T, device, dtype: T.arange(250, 260, device=device).cos().to(dtype), DEVICE, bf16)

# Sorting and scattering

row("fault_sort_limited_by_threadgroup", lambda T, x, down: x.argsort(dim=-1, descending=down, stable=True),
    X(Each(*[(1, n) for n in (1024, 1025, 2048, 8193, 32_769, 128_256)])), Each(False, True))
row("fault_repeated_indices_overwrite", method("scatter_add"), X((1,), [0]), 0, Index((2,), [0, 0]),
    X((2,), [0.2, 0.3]))
row("fault_sub_word_atomics", lambda T, x, at, source: x[1:5].scatter_add_(0, at, source), X((8,), [0]),
    Index((2,), [0, 2]), X((2,), [1]), dtypes=[b8, u8, i16, f16])


@script("fault_upload_reads_freed_memory")
def uploads_outlive_their_sources(T, device):
    tensors = []
    for value in range(3):
        source = torch.tensor([float(value)])
        tensors.append(T.from_dlpack(source).to(device).clone())
        source.fill_(-1)
    assert [download(tensor).item() for tensor in tensors] == [0, 1, 2]


@script("fault_error_lost_before_the_wait")
def an_error_in_queued_work_reaches_the_read(T, device):
    x = upload(T, torch.ones(4), device)
    try:
        download(x.index_select(0, upload(T, torch.tensor([4]), device)).clone().clone())
    except (IndexError, RuntimeError) as error:
        assert "out of range" in str(error)
    else:
        raise AssertionError("the error was lost")
    assert download(x.clone()).tolist() == [1] * 4


@script("fault_memory_grows_in_a_loop")
def discarded_results_are_freed(T, device):
    def peak_after(steps):
        for _ in range(steps):
            result = a @ b
        download(result)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    # Each result takes 1 MiB on the CPU. The simulator is too slow for that, and watches for leaks itself.
    rows = 8 if device == "metal-sim" else 512
    a, b = upload(T, torch.ones(rows, 4), device), upload(T, torch.ones(4, rows), device)
    settled = peak_after(100)
    assert peak_after(1000) - settled < 64 * 2**20


@script("fault_random_draws_repeat")
def draws_differ_and_replay(T, device):
    generator = T.Generator(device).manual_seed(3)
    first, second = (download(T.rand(4, generator=generator, device=device)).tolist() for _ in range(2))
    assert len({0.0, *first, *second}) == 9

    generator.manual_seed(3)
    assert [download(T.rand(4, generator=generator, device=device)).tolist() for _ in range(2)] == [first, second]
