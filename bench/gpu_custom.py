"""Custom ops on an NVIDIA GPU: a vector kernel beside Triton's, and the manual's examples beside PyTorch's own ops."""

import ctypes
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton  # type: ignore[import-not-found, import-untyped, unused-ignore]
import triton.language as tl  # type: ignore[import-not-found, import-untyped, unused-ignore]

import wick
from gpu_attention import BENCH, race
from table import OURS, Row, print_table, timed_row
from timing import ROUNDS, medians, require_close

BLOCK = 1024
SOURCE = """
struct Count { uint vectors; };

template <typename T> void square(device const T *x, device T *y, constant Count &count, Thread t) {
    const uint i = t.thread_position_in_grid.x;
    if (i >= count.vectors) return;

    const vec<T, 4> values = ((device const vec<T, 4> *)x)[i];
    ((device vec<T, 4> *)y)[i] = values * values;
}
"""
SQUARE = wick.CustomOp("square", SOURCE)


@triton.jit
def square_kernel(x: tl.tensor, y: tl.tensor, count: tl.tensor, block: tl.constexpr) -> None:
    places = tl.program_id(0) * block + tl.arange(0, block)
    values = tl.load(x + places, mask=places < count)
    tl.store(y + places, values * values, mask=places < count)


def squares(count: int) -> tuple[Callable[[], wick.Tensor], Callable[[], torch.Tensor]]:
    x = BENCH.random(count)
    y = torch.empty_like(x)
    shared = wick.from_dlpack(x)
    groups = count // BLOCK

    def theirs() -> torch.Tensor:
        square_kernel[(groups,)](x, y, count, BLOCK)
        return y

    vectors = ctypes.c_uint32(count // 4)
    return partial(
        SQUARE, shared, wick.empty_like(shared), groups=groups, threads=BLOCK // 4, parameters=vectors
    ), theirs


def first_call(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def square_rows() -> Iterator[Row]:
    ours, theirs = squares(BLOCK)
    yield timed_row("square, first call", {OURS: first_call(ours), "Triton": first_call(theirs)}, None, "ms")
    yield timed_row(f"square of {BLOCK} f32", race("square", ours, {"Triton": theirs}), None, "us")

    ours, theirs = squares(1 << 28)
    yield timed_row("square of 2^28 f32", race("square", ours, {"Triton": theirs}), None, "TB/s", 8 << 28)


def manual_rows() -> Iterator[Row]:
    manual = (Path(__file__).resolve().parents[1] / "docs/custom-kernels.md").read_text()
    names: dict[str, Any] = {"device": "cuda"}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[:-1]:
        exec(example, names)

    x = BENCH.random(65536, 4096)
    seconds = race("norms", partial(names["row_norm"], wick.from_dlpack(x)), {"PyTorch": partial(x.norm, dim=1)})
    yield timed_row("the manual's row_norm, 65536x4096 f32", seconds, None, "TB/s", x.nbytes)

    a, b = (BENCH.random(2048, 2048, dtype=torch.float16) for _ in "ab")
    ours = partial(names["product"], wick.from_dlpack(a), wick.from_dlpack(b))
    require_close("product", torch.from_dlpack(ours()), a.float() @ b.float().T, 1e-4)
    seconds = medians({OURS: BENCH.turn(wick, ours), "PyTorch": BENCH.turn(torch, partial(torch.mm, a, b.T))}, ROUNDS)
    yield timed_row("the manual's product, 2048^3 f16", seconds, None, "TFLOP/s", 2 * 2048**3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(WICK_CACHE=cache, TRITON_CACHE_DIR=cache)
        print_table(row for rows in (square_rows, manual_rows) for row in rows())
