"""Quantized products on an NVIDIA GPU, beside PyTorch's with the same weights in bf16, and a quantized decode step."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import wick
from binding import run_command
from gpu_attention import BENCH, batch_rows, multiply_each, race
from shapes import LLAMA_8B
from table import OURS, Row, figure, print_table, timed_row
from timing import ROUNDS, medians

OUTPUTS, INPUTS = 14336, 4096
MATRICES = 32  # in turn, so that none is found in the cache
DTYPES = ("q8_0", "q4_0", "q4_k", "q6_k")


def product_rows(name: str) -> Iterator[Row]:
    dense = BENCH.random(MATRICES, OUTPUTS, INPUTS, dtype=torch.bfloat16)
    weights = [wick.from_dlpack(each).quantize(getattr(wick, name)) for each in dense]
    theirs = [torch.from_dlpack(each.dequantize(wick.bfloat16)) for each in weights]

    for rows in (1, 4, 8, 32, 512):
        work = f"{name} {OUTPUTS}x{INPUTS}, {rows} rows"
        x = BENCH.random(rows, INPUTS, dtype=torch.bfloat16)
        ours = partial(multiply_each, wick, wick.from_dlpack(x), weights)
        turns = race(work, ours, {"PyTorch in bf16": partial(multiply_each, torch, x, theirs)})
        seconds = {who: total / MATRICES for who, total in turns.items()}

        row = timed_row(work, seconds, None, "us")
        rate = (
            figure(2 * rows * OUTPUTS * INPUTS / seconds[OURS] / 1e12, "TFLOP/s")
            if rows > 1
            else figure(weights[0].nbytes / seconds[OURS] / 1e12, "TB/s")
        )
        yield Row(work, f"{row.ours}, {rate}", row.peer, row.ratio, None)


def copy_rate() -> float:
    x = BENCH.random(1 << 28)
    return 2 * x.nbytes / medians({"copy": BENCH.turn(torch, x.clone)}, ROUNDS)["copy"]


def decode_row() -> Row:
    """The floor is the time in which a copy moves as many bytes as a step reads: all weights but the embeddings."""
    with tempfile.TemporaryDirectory() as folder:
        LLAMA_8B.write_config(Path(folder))
        flags = ("--random-weights", "--quantize", "Q4_K_M", "--device", "cuda", "--dtype", "bf16")
        report = run_command("bench", "-m", folder, *flags, "--prompt-tokens", "256", "--new-tokens", "64")[0]

    embeddings = wick.zeros(1, LLAMA_8B.hidden).quantize(wick.q4_k).nbytes * LLAMA_8B.vocabulary
    floor = 1e3 * (report["weight_bytes"] - embeddings) / copy_rate()
    step = report["decode_step_ms"]
    work = f"{LLAMA_8B.name}, Q4_K_M, a decode step"
    return Row(work, figure(step, "ms"), f"the floor {figure(floor, 'ms')}", floor / step, None)


def gpu_rows() -> Iterator[Row]:
    for name in DTYPES:
        yield from product_rows(name)
    yield decode_row()
    yield from batch_rows("--quantize", "Q4_K_M")


if __name__ == "__main__":
    torch.manual_seed(0)
    print_table(gpu_rows())
