"""Attention and GEMV on an NVIDIA GPU, beside the fastest of PyTorch's kernels, and decoding a batch beside one."""

import argparse
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import wick
from binding import run_command
from ceilings import Cost
from shapes import LLAMA_8B
from table import OURS, Row, figure, print_table, timed_row
from tensor_ops import Bench
from timing import DTYPE_NAMES, ROUNDS, TOLERANCES, medians, require_close

BENCH = Bench("cuda")
BACKENDS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "FlashAttention-2": SDPBackend.FLASH_ATTENTION,
    "memory-efficient": SDPBackend.EFFICIENT_ATTENTION,
}
BATCHES = (1, 2, 4, 8, 16, 32)
TUNED_HEADS = (32, 64, 80, 96, 256, 512)

Work = Callable[[], torch.Tensor]


@dataclass(frozen=True)
class Problem:
    batch: int = 4
    heads: int = 32
    kv_heads: int = 8
    length: int = 4096
    keys: int = 4096
    head_dim: int = 128
    dtype: torch.dtype = torch.bfloat16
    causal: bool = True
    mask: Callable[[], torch.Tensor] | None = None

    def operands(self) -> list[torch.Tensor]:
        sizes = ((self.heads, self.length), (self.kv_heads, self.keys), (self.kv_heads, self.keys))
        return [BENCH.random(self.batch, *each, self.head_dim, dtype=self.dtype) for each in sizes]

    def cost(self) -> Cost:
        """The bytes of the keys and values, and the operations on visible scores."""
        read = 2 * self.batch * self.kv_heads * self.keys * self.head_dim * self.dtype.itemsize
        scores = self.batch * self.heads * self.length * self.keys / (2 if self.causal else 1)
        return Cost("cuda", read, 4 * scores * self.head_dim, self.dtype)

    def row(self, work: str, seconds: dict[str, float], must: float | None, cost: Cost) -> Row:
        unit, amount = ("TB/s", cost.bytes) if self.length == 1 else ("TFLOP/s", cost.operations)
        return timed_row(work, seconds, must, unit, cost.repeats * amount, cost)


PREFILL = Problem()
DECODE = Problem(batch=32, length=1, causal=False)


def peers(
    problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None
) -> dict[str, Work]:
    """PyTorch's kernels that take the problem. One that lacks grouped heads gets them repeated, outside the timing."""

    def attend(backend: SDPBackend, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, mask, is_causal=problem.causal, enable_gqa=True
            )

    def runs(work: Work) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                work()
        except RuntimeError:
            return False
        return True

    repeated = [each.repeat_interleave(problem.heads // problem.kv_heads, 1) for each in (k, v)]
    found: dict[str, Work] = {}
    for name, backend in BACKENDS.items():
        if work := next(filter(runs, (partial(attend, backend, k, v), partial(attend, backend, *repeated))), None):
            found[name] = work
    return found


def race(work: str, ours: Callable[[], wick.Tensor], theirs: dict[str, Work]) -> dict[str, float]:
    result = torch.from_dlpack(ours())
    for peer in theirs.values():
        require_close(work, result, peer(), 2 * TOLERANCES[result.dtype])

    turns = {name: BENCH.turn(torch, peer) for name, peer in theirs.items()}
    return medians({OURS: BENCH.turn(wick, ours), **turns}, ROUNDS)


def attention_row(work: str, problem: Problem, must: float | None = None) -> Row:
    q, k, v = problem.operands()
    mask = problem.mask() if problem.mask else None
    shared_mask = None if mask is None else wick.from_dlpack(mask)
    ours = partial(wick.attention, *map(wick.from_dlpack, (q, k, v)), causal=problem.causal, mask=shared_mask)

    work = f"{work}, {DTYPE_NAMES[problem.dtype]}"
    return problem.row(work, race(work, ours, peers(problem, q, k, v, mask)), must, problem.cost())


def backward_row(work: str, problem: Problem) -> Row:
    """The gradients of q, k and v alone. The rate counts the five products that they take at the least."""
    operands = problem.operands()
    grad = torch.randn_like(operands[0])
    shared = [wick.from_dlpack(each).requires_grad_() for each in operands]
    result = wick.attention(*shared, causal=problem.causal)
    ours = partial(first_gradient, wick, result, shared, wick.from_dlpack(grad))

    q, k, v = (each.requires_grad_() for each in operands)
    theirs: dict[str, Work] = {
        name: partial(first_gradient, torch, peer(), operands, grad)
        for name, peer in peers(problem, q, k, v, None).items()
    }
    work = f"{work}, {DTYPE_NAMES[problem.dtype]}"
    return problem.row(work, race(work, ours, theirs), None, problem.cost() * 2.5)


def first_gradient(library: Any, result: Any, inputs: list[Any], grad: Any) -> Any:
    return library.autograd.grad(result, inputs, grad, retain_graph=True)[0]


def multiply_each(library: Any, x: Any, weights: list[Any]) -> Any:
    return [library.nn.functional.linear(x, weight) for weight in weights][-1]


def target_rows() -> Iterator[Row]:
    yield attention_row("causal, head 128", PREFILL, 0.95)
    yield attention_row("decode, batch 32, head 128", DECODE, 0.95)

    # Two matrices in turn, so that no part of either is found in the cache.
    x, weights = BENCH.random(1, 4096, dtype=torch.bfloat16), BENCH.random(2, 65536, 4096, dtype=torch.bfloat16)
    ours = partial(multiply_each, wick, wick.from_dlpack(x), list(map(wick.from_dlpack, weights)))
    seconds = race("GEMV", ours, {"PyTorch": partial(multiply_each, torch, x, list(weights))})
    yield timed_row("GEMV 65536x4096, bf16", seconds, 1.05, "TB/s", weights.nbytes, Cost("cuda", weights.nbytes))


def prefill_rows() -> Iterator[Row]:
    for head_dim in (*TUNED_HEADS, 100):
        yield attention_row(f"causal, head {head_dim}", replace(PREFILL, head_dim=head_dim))
    for head_dim in (64, 128, 512):
        problem = replace(PREFILL, batch=1, head_dim=head_dim, dtype=torch.float32)
        yield attention_row(f"causal, batch 1, head {head_dim}", problem)

    masks: dict[str, Callable[[], torch.Tensor] | None] = {
        "no mask": None,
        "bool mask of keys": lambda: BENCH.random(PREFILL.batch, 1, 1, PREFILL.keys) > -1,
        "bool mask of scores": lambda: BENCH.random(PREFILL.length, PREFILL.keys) > -1,
        "additive mask of scores": lambda: BENCH.random(PREFILL.length, PREFILL.keys, dtype=PREFILL.dtype),
    }
    for name, mask in masks.items():
        yield attention_row(f"{name}, head 128", replace(PREFILL, causal=False, mask=mask))


def shape_rows() -> Iterator[Row]:
    encoder = Problem(heads=12, kv_heads=12, head_dim=64, causal=False)
    for batch, length in ((64, 197), (32, 577), (256, 77), (512, 32)):
        problem = replace(encoder, batch=batch, length=length, keys=length)
        yield attention_row(f"no mask, {batch}x12x{length}x64", problem)
    yield attention_row("causal, batch 8, length 1000", replace(PREFILL, batch=8, length=1000, keys=1000))

    long = replace(PREFILL, batch=1, heads=8, length=32768, keys=32768)
    yield attention_row("causal, 8 heads, length 32768", long)
    for batch, length, keys in ((1, 8, 32768), (1, 128, 32768), (8, 64, 4096)):
        problem = replace(DECODE, batch=batch, length=length, keys=keys)
        yield attention_row(f"batch {batch}, {length} queries, {keys} keys", problem)


def decode_rows() -> Iterator[Row]:
    for head_dim in (64, 256, 512):
        yield attention_row(f"decode, batch 32, head {head_dim}", replace(DECODE, head_dim=head_dim))
    yield attention_row("decode, batch 32, head 128", replace(DECODE, dtype=torch.float32))
    yield attention_row("decode, batch 8, 32 key heads", replace(DECODE, batch=8, kv_heads=32))
    yield attention_row("decode, batch 1, 65536 keys", replace(DECODE, batch=1, keys=65536))


def backward_rows() -> Iterator[Row]:
    short = replace(PREFILL, batch=16, heads=12, kv_heads=12, length=1024, keys=1024, head_dim=64)
    yield backward_row("gradient, 16x12x1024x64", short)
    for head_dim in (64, 128, 256):
        yield backward_row(f"gradient, head {head_dim}", replace(PREFILL, head_dim=head_dim))
    yield backward_row("gradient, 16x12x1024x64", replace(short, dtype=torch.float32))


def batch_rows(*weights: str) -> Iterator[Row]:
    """`weights` are flags of `wick bench`. The ratio is of tokens a second, over those of one sequence."""
    with tempfile.TemporaryDirectory() as folder:
        LLAMA_8B.write_config(Path(folder))
        flags = ("-m", folder, "--random-weights", "--device", "cuda", "--prompt-tokens", "128", "--new-tokens", "64")
        steps = {size: run_command("bench", *flags, *weights, "--batch", size)[0]["decode_step_ms"] for size in BATCHES}

    one = steps.pop(1)
    for size, step in steps.items():
        work = f"{LLAMA_8B.name}, {weights[-1] if weights else 'bf16'}, a step of batch {size}"
        must = 20 if size == 32 and not weights else None
        yield Row(work, figure(step, "ms"), f"batch 1 {figure(one, 'ms')}", size * one / step, must)


GROUPS = {
    "targets": target_rows,
    "prefill": prefill_rows,
    "shapes": shape_rows,
    "decode": decode_rows,
    "backward": backward_rows,
    "batch": batch_rows,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=GROUPS, help="may be repeated; all by default")
    torch.manual_seed(0)
    print_table(row for group in parser.parse_args().only or GROUPS for row in GROUPS[group]())
