"""Quantized products on an NVIDIA GPU, beside ggml's and PyTorch's in bf16, and a quantized decode step."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import torch

import ggml_cuda
import wick
from binding import run_command
from ceilings import Cost
from gpu_attention import BENCH, batch_rows, multiply_each
from shapes import LLAMA_8B
from table import OURS, Row, print_table, timed_row
from timing import ROUNDS, medians, require_close

OUTPUTS, INPUTS = 14336, 4096
MATRICES = 32  # in turn, so that none is found in the cache
DTYPES = ("Q8_0", "Q4_0", "Q4_K", "Q6_K")
ROW_COUNTS = (1, 4, 8, 16, 32, 128, 512)
MUSTS = {1: 1.0, 512: 1.5}

# Two roundings to bf16, or one and ggml's of x to 8 bits.
TOLERANCE = 2**-6

Work = Callable[[], object]


def product_row(
    name: str, x: torch.Tensor, weights: list[wick.Tensor], peer: str, theirs: Work, result: torch.Tensor
) -> Row:
    """`result` is the peer's last."""
    work = f"{name} {OUTPUTS}x{INPUTS}, {len(x)} rows"
    ours = partial(multiply_each, wick, wick.from_dlpack(x), weights)
    require_close(work, torch.from_dlpack(ours()), result.cuda(), TOLERANCE)

    turns = medians({OURS: BENCH.turn(wick, ours), peer: BENCH.turn(torch, theirs)}, ROUNDS)
    seconds = {who: total / MATRICES for who, total in turns.items()}
    cost = Cost("cuda", weights[0].nbytes, 2 * len(x) * OUTPUTS * INPUTS, x.dtype)
    return timed_row(work, seconds, MUSTS.get(len(x)) if peer == "ggml" else None, "us", cost=cost)


def product_rows(name: str) -> Iterator[Row]:
    dtype = getattr(wick, name.lower())
    weights = [wick.randn(OUTPUTS, INPUTS, device="cuda").quantize(dtype) for _ in range(MATRICES)]
    xs = [BENCH.random(rows, INPUTS, dtype=torch.bfloat16) for rows in ROW_COUNTS]

    if c := ggml_cuda.library():
        with closing(ggml_cuda.Products(c, name, OUTPUTS, [each.tobytes() for each in weights], xs)) as peer:
            for x in xs:
                yield product_row(name, x, weights, "ggml", partial(peer.queue, len(x)), peer.last_result(len(x)))

    dense = [torch.from_dlpack(each.dequantize(wick.bfloat16)) for each in weights]
    for x in xs:
        theirs = partial(multiply_each, torch, x, dense)
        yield product_row(name, x, weights, "PyTorch in bf16", theirs, theirs())


def decode_row() -> Row:
    """It has no peer, so the ratio is to the time in which a copy moves as many bytes as a step reads."""
    with tempfile.TemporaryDirectory() as folder:
        LLAMA_8B.write_config(Path(folder))
        flags = ("--random-weights", "--quantize", "Q4_K_M", "--device", "cuda", "--dtype", "bf16")
        report = run_command("bench", "-m", folder, *flags, "--prompt-tokens", "256", "--new-tokens", "64")[0]

    embeddings = wick.zeros(1, LLAMA_8B.hidden).quantize(wick.q4_k).nbytes * LLAMA_8B.vocabulary
    cost = Cost("cuda", report["weight_bytes"] - embeddings)
    seconds = {OURS: report["decode_step_ms"] / 1e3, "the floor": cost.floors()["copying"]}
    return timed_row(f"{LLAMA_8B.name}, Q4_K_M, a decode step", seconds, None, "ms", cost=cost)


def gpu_rows() -> Iterator[Row]:
    for name in DTYPES:
        yield from product_rows(name)
    yield decode_row()
    yield from batch_rows("--quantize", "Q4_K_M")


if __name__ == "__main__":
    torch.manual_seed(0)
    print_table(gpu_rows())
    if not ggml_cuda.library():
        print(f"\n{ggml_cuda.HOW_TO_GET}")
