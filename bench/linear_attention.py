"""Linear attention, beside the chunked formula in PyTorch and, on a GPU, beside Wick's own flash attention.

As a program it prints the GPU's rows.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import wick
from ceilings import Cost
from table import OURS, Row, limit_row, print_table, timed_row
from tensor_ops import Bench
from timing import DTYPE_NAMES, TOLERANCES, medians, require_close

ROUNDS = 5
CHUNK = 64
EPSILON = 1e-6
LENGTHS = (4096, 16384, 65536)
FIRST_LENGTH_AHEAD = 16384

# How much more a token may cost at the last length than at the first, for the time to count as linear.
GROWTH_LIMIT = 1.1

Work = Callable[[], Any]


def features(x: torch.Tensor) -> torch.Tensor:
    return functional.elu(x) + 1


def with_ones(v: torch.Tensor) -> torch.Tensor:
    return functional.pad(v, (0, 1), value=1)


def normalized(sums: torch.Tensor) -> torch.Tensor:
    return sums[..., :-1] / (sums[..., -1:] + EPSILON)


def in_chunks(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    q, k, v = features(q), features(k), with_ones(v)
    if not causal:
        return normalized(q @ (k.mT @ v))

    q, k, v = (x.reshape(*x.shape[:2], -1, CHUNK, x.shape[-1]) for x in (q, k, v))
    sums = (q @ k.mT).tril_() @ v
    sums[:, :, 1:] += q[:, :, 1:] @ (k[:, :, :-1].mT @ v[:, :, :-1]).cumsum_(2)
    return normalized(sums).flatten(2, 3)


def step(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
    state.addcmul_(with_ones(v.float()).mT, features(k.float()))
    return normalized(features(q.float()) @ state.mT)


def require_right(work: str, ours: wick.Tensor, exact: torch.Tensor) -> None:
    """Beyond the result's own rounding, tensor cores round three factors of each term to f16's precision."""
    result = torch.from_dlpack(ours)
    factors = 3 * 2**-11 if result.is_cuda and result.dtype != torch.float32 else 0
    require_close(work, result, exact, TOLERANCES[result.dtype] + factors)


def race(bench: Bench, ours: Work, name: str, library: Any, theirs: Work) -> dict[str, float]:
    return medians({OURS: bench.turn(wick, ours), name: bench.turn(library, theirs)}, ROUNDS)


def label(kind: str, x: torch.Tensor) -> str:
    return f"{kind} {'x'.join(map(str, x.shape))}, {DTYPE_NAMES[x.dtype]}"


def prepare(work: str, inputs: torch.Tensor, causal: bool) -> Work:
    """The call to time, once its first head has been checked."""
    ours = partial(wick.linear_attention, *map(wick.from_dlpack, inputs), causal=causal)
    q, k, v = inputs[:, :1, :1].double()
    require_right(work, ours()[:1, :1], in_chunks(q, k, v, causal))
    return ours


def formula_row(bench: Bench, shape: tuple[int, ...], dtype: torch.dtype, causal: bool = True) -> Row:
    inputs = bench.random(3, *shape, dtype=dtype)
    work = label("causal linear" if causal else "linear", inputs[0])
    theirs = partial(in_chunks, inputs[0], inputs[1], inputs[2], causal)
    return timed_row(work, race(bench, prepare(work, inputs, causal), "PyTorch", torch, theirs), 1.0, "ms")


def step_row(bench: Bench, batch: int, dtype: torch.dtype, heads: int = 32, head_dim: int = 128) -> Row:
    q, k, v = inputs = bench.random(3, batch, heads, 1, head_dim, dtype=dtype)
    state = bench.random(batch, heads, head_dim + 1, head_dim).abs()
    work = label("linear step", q)
    ours = partial(
        wick.linear_attention, *map(wick.from_dlpack, inputs), causal=True, state=wick.from_dlpack(state.clone())
    )
    theirs = partial(step, q, k, v, state)
    require_right(work, ours(), theirs())
    return timed_row(work, race(bench, ours, "PyTorch", torch, theirs), 1.0, "us")


def flash_rows(bench: Bench, heads: int, head_dim: int) -> Iterator[Row]:
    inputs = {length: bench.random(3, 1, heads, length, head_dim, dtype=torch.bfloat16) for length in LENGTHS}
    works = {length: label("causal linear", inputs[length][0]) for length in LENGTHS}
    ours = {length: prepare(works[length], inputs[length], True) for length in LENGTHS}

    # The lengths take turns with one another alone, since flash attention's long calls lower the GPU's clock.
    first, last = LENGTHS[0], LENGTHS[-1]
    seconds = race(bench, ours[last], "first", wick, ours[first])
    growth = seconds[OURS] / last / (seconds["first"] / first)
    yield limit_row(f"{heads} heads of {head_dim}, time a token, {last} : {first}", growth, GROWTH_LIMIT, "x")

    for length in LENGTHS:
        flash = partial(wick.attention, *map(wick.from_dlpack, inputs[length]), causal=True)
        seconds = race(bench, ours[length], "Wick's flash attention", wick, flash)
        cost = Cost(bench.device, 4 * inputs[length][0].nbytes)
        yield timed_row(works[length], seconds, 1.0 if length >= FIRST_LENGTH_AHEAD else 0.0, "us", cost=cost)


def cpu_rows() -> Iterator[Row]:
    bench = Bench("cpu")
    for dtype in (torch.float32, torch.bfloat16):
        yield formula_row(bench, (1, 8, 4096, 64), dtype)
    yield formula_row(bench, (1, 8, 4096, 128), torch.float32)
    yield formula_row(bench, (1, 1, 16384, 64), torch.float32)
    yield formula_row(bench, (1, 8, 4096, 64), torch.float32, causal=False)
    yield step_row(bench, 1, torch.float32)


def gpu_rows() -> Iterator[Row]:
    bench = Bench("cuda")
    for heads in (32, 1):
        for head_dim in (128, 64):
            yield from flash_rows(bench, heads, head_dim)

    yield formula_row(bench, (1, 32, 16384, 128), torch.bfloat16, causal=False)
    yield formula_row(bench, (1, 32, 16384, 128), torch.float32)
    for head_dim in (128, 256, 512):
        yield formula_row(bench, (1, 8, 16384, head_dim), torch.bfloat16)
    for batch in (1, 32):
        yield step_row(bench, batch, torch.bfloat16)


if __name__ == "__main__":
    torch.manual_seed(0)
    print_table(gpu_rows())
