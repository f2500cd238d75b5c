"""Ops and products on an NVIDIA GPU in shapes that could hide a cliff, beside PyTorch's."""

from collections.abc import Iterator
from functools import partial

import torch

import wick
from ceilings import Cost
from gpu_attention import BENCH, multiply_each
from table import OURS, Row, print_table, timed_row
from tensor_ops import EXPRESSIONS, Expression
from timing import DTYPE_NAMES, TOLERANCES, medians, require_close

ROUNDS = 3
CLIFF = 0.7
BF16 = torch.bfloat16

# Rows that start off every alignment, very short ones, and a few very long ones.
MATRICES = ((8191, 4097), (1000003, 17), (17, 1000003), (4096, 50257))
ON_MATRICES = ("sum", "sum over axis 0", "argmin", "softmax", "transposed copy")

# The sizes m, n and k, with a batch before them or without.
PRODUCTS = ((1023, 1025, 1027), (4097, 4095, 4099), (4096, 50257, 768), (64, 64, 65536), (4096, 17, 17, 17))
SORTED = (
    (torch.float32, (16793603,)),
    (torch.float32, (1200007,)),
    (torch.float32, (4097, 4099)),
    (torch.float32, (8191, 2001)),
    (BF16, (64, 128256)),
)
WEIGHTS = ((14336, 4096), (4099, 4097), (2048, 2048))
ROW_COUNTS = (1, 2, 3, 8, 9, 16)
PAST_THE_CACHE = 256 << 20


def row(work: str, expression: Expression, *inputs: torch.Tensor, operations: float = 0) -> Row:
    ours, theirs = expression(wick, *map(wick.from_dlpack, inputs)), expression(torch, *inputs)
    expected = theirs()
    require_close(work, torch.from_dlpack(ours()), expected, 2 * TOLERANCES[expected.dtype])

    seconds = medians({OURS: BENCH.turn(wick, ours), "PyTorch": BENCH.turn(torch, theirs)}, ROUNDS)
    cost = Cost("cuda", sum(each.nbytes for each in (*inputs, expected)), operations, inputs[0].dtype)
    return timed_row(f"{work}, {DTYPE_NAMES[inputs[0].dtype]}", seconds, CLIFF, "us", cost=cost)


def op_rows(rows: int, width: int) -> Iterator[Row]:
    x, (weight, bias) = BENCH.random(rows, width, dtype=BF16), BENCH.random(2, width, dtype=BF16)
    for name in ON_MATRICES:
        yield row(f"{name} {rows}x{width}", EXPRESSIONS[name], x)
    yield row(f"add a row to {rows}x{width}", EXPRESSIONS["add"], x, bias)
    yield row(f"layer norm {rows}x{width}", EXPRESSIONS["layer norm"], x, weight, bias)


def product_row(dtype: torch.dtype, *sizes: int) -> Row:
    *batch, m, n, k = sizes
    a, b = BENCH.random(*batch, m, k, dtype=dtype), BENCH.random(*batch, k, n, dtype=dtype)
    return row(f"matmul {'x'.join(map(str, sizes))}", EXPRESSIONS["matmul"], a, b, operations=2 * a.numel() * n)


def linear_rows(outputs: int, inputs: int) -> Iterator[Row]:
    weights = [BENCH.random(outputs, inputs, dtype=BF16) for _ in range(PAST_THE_CACHE // (2 * outputs * inputs) + 1)]
    for rows in ROW_COUNTS:
        work = f"{rows} rows by {len(weights)} weights of {outputs}x{inputs}"
        x = BENCH.random(rows, inputs, dtype=BF16)
        yield row(work, lambda library, x, *each: partial(multiply_each, library, x, list(each)), x, *weights)


def sort_rows() -> Iterator[Row]:
    for dtype, shape in SORTED:
        x, sizes = BENCH.random(*shape, dtype=dtype), "x".join(map(str, shape))
        yield row(f"sort of {sizes}", lambda _, x: lambda: x.sort(-1)[0], x)
        yield row(f"top-1000 of {sizes}", lambda _, x: lambda: x.topk(1000)[0], x)


def put_rows() -> Iterator[Row]:
    x = BENCH.random(4097, 4099)
    rows, columns = (torch.randint(4097, shape, device="cuda") for shape in ((4097,), x.shape))
    shuffled = x.argsort(1)
    yield row("index_add of 4097x4099", lambda _, x, ids: partial(x.index_add, 0, ids, x), x, rows)
    yield row("scatter of 4097x4099", lambda _, x, ids: partial(x.scatter, 1, ids, x), x, shuffled)
    yield row("scatter_add of 4097x4099", lambda _, x, ids: partial(x.scatter_add, 1, ids, x), x, columns)
    yield row("the same down its columns", lambda _, x, ids: partial(x.scatter_add, 0, ids, x), x, columns)
    for size in (1000, 1 << 20):
        sums, ids = BENCH.random(size), torch.randint(size, (1 << 22,), device="cuda")
        values = torch.randint(9, ids.shape, device="cuda").float()
        work = f"index_add of {len(ids)} into {size}"
        for is_fixed in (False, True):
            torch.use_deterministic_algorithms(is_fixed)
            named = f"{work}, with PyTorch's order {'fixed too' if is_fixed else 'free'}"
            yield row(named, lambda _, x, ids, values: partial(x.index_add, 0, ids, values), sums.round(), ids, values)
        torch.use_deterministic_algorithms(False)


def other_rows() -> Iterator[Row]:
    x, images = BENCH.random(16793603), BENCH.random(32, 64, 57, 57, dtype=BF16)
    yield row("running sum of 16793603", lambda _, x: partial(x.cumsum, 0), x)
    yield row("padding 32x64x57x57", lambda library, x: partial(library.nn.functional.pad, x, (1, 1, 1, 1)), images)


def gpu_rows() -> Iterator[Row]:
    yield from sort_rows()
    yield from put_rows()
    yield from other_rows()
    for shape in MATRICES:
        yield from op_rows(*shape)
    for sizes in PRODUCTS:
        for dtype in (BF16, torch.float32):
            yield product_row(dtype, *sizes)
    for shape in WEIGHTS:
        yield from linear_rows(*shape)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    print_table(gpu_rows())
