"""Chains of eight elementwise ops under wick.compile, beside a copy, PyTorch and torch.compile.

As a program it prints the GPU's rows. Each input and output counts once in a rate.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

import wick
from ceilings import Cost
from table import OURS, Row, figure, print_table, timed_row
from tensor_ops import Bench
from timing import DTYPE_NAMES, medians, require_close

GPU_SHAPE = 65536, 4096
CPU_SHAPE = 2048, 2048
ROUNDS = 7

# Where each side keeps what it has compiled.
CACHES = "WICK_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"

# Both sides round after each op, and a last place that differs there grows in the next.
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 2**-6}


def arithmetic(x: Any, y: Any) -> Any:
    return (((x * y + x) * 0.3 - y).relu().square() + 1.5) * x


def gate(x: Any, y: Any, scale: Any, shift: Any) -> Any:
    opened = (x * scale + shift).sigmoid()
    return (opened * y + (1 - opened) * x).abs()


def gelu(x: Any) -> Any:
    return 0.5 * x * (1 + (0.7978845608 * (x + 0.044715 * x**3)).tanh())


# Each with how many whole tensors, and how many rows, it takes.
CHAINS: dict[str, tuple[Callable[..., Any], int, int]] = {
    "arithmetic": (arithmetic, 2, 0),
    "sigmoid gate": (gate, 2, 2),
    "GELU by tanh": (gelu, 1, 0),
}


def inputs_of(bench: Bench, name: str, shape: tuple[int, int], dtype: torch.dtype) -> list[torch.Tensor]:
    _, wholes, rows = CHAINS[name]
    return [bench.random(*sizes, dtype=dtype) for sizes in [shape] * wholes + [shape[1:]] * rows]


def compiled_call(name: str, inputs: list[torch.Tensor]) -> Callable[[], Any]:
    return partial(wick.compile(CHAINS[name][0]), *map(wick.from_dlpack, inputs))


def check(name: str, inputs: list[torch.Tensor]) -> None:
    """The compiled chain gives the bits of Wick's eager ops, and about PyTorch's values."""
    chain = CHAINS[name][0]
    result = torch.from_dlpack(compiled_call(name, inputs)())
    eager = torch.from_dlpack(chain(*map(wick.from_dlpack, inputs)))
    if differing := int((result != eager).sum()):
        raise SystemExit(f"{name}: {differing} fused results differ from the eager ones")
    require_close(name, result, chain(*inputs), TOLERANCES[result.dtype])


def cpu_rows() -> Iterator[Row]:
    bench = Bench("cpu")
    for dtype in TOLERANCES:
        for name, (chain, _, _) in CHAINS.items():
            inputs = inputs_of(bench, name, CPU_SHAPE, dtype)
            check(name, inputs)
            turns = {
                OURS: bench.turn(wick, compiled_call(name, inputs)),
                "PyTorch": bench.turn(torch, partial(chain, *inputs)),
            }
            yield timed_row(f"8 ops, {name}, 2048x2048, {DTYPE_NAMES[dtype]}", medians(turns, ROUNDS), 1.0, "ms")


def bandwidth_row(bench: Bench, name: str) -> Row:
    """The ratio here is to the bandwidth of PyTorch's copy."""
    inputs = inputs_of(bench, name, GPU_SHAPE, torch.bfloat16)
    turns = {OURS: bench.turn(wick, compiled_call(name, inputs)), "copy": bench.turn(torch, inputs[0].clone)}
    seconds = medians(turns, ROUNDS)

    cost = Cost("cuda", inputs[0].nbytes + sum(each.nbytes for each in inputs))
    ours = cost.bytes / seconds[OURS] / 1e12
    copy = 2 * inputs[0].nbytes / seconds["copy"] / 1e12
    work = f"8 ops, {name}, 65536x4096, bf16"
    return Row(work, figure(ours, "TB/s"), f"copy {figure(copy, 'TB/s')}", ours / copy, 0.9, cost.share(seconds[OURS]))


def time_first_call(side: str, name: str) -> float:
    """From the first call to its finished result. The inputs exist, and no kernel has been compiled to make them."""
    library: Any = wick if side == OURS else torch
    inputs = [library.from_dlpack(each) for each in inputs_of(Bench("cuda"), name, GPU_SHAPE, torch.bfloat16)]
    compiled = library.compile(CHAINS[name][0])
    torch.cuda.synchronize()

    start = time.perf_counter()
    compiled(*inputs)
    library.cuda.synchronize()
    return time.perf_counter() - start


def cold_seconds(side: str, name: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {variable: os.path.join(folder, variable) for variable in CACHES}
        output = subprocess.check_output([sys.executable, __file__, side, name], env=environment, text=True)
    return float(output.split()[-1])


def gpu_rows() -> Iterator[Row]:
    torch.manual_seed(0)
    for name in CHAINS:
        yield bandwidth_row(Bench("cuda"), name)

    name = "GELU by tanh"
    seconds = {side: cold_seconds(side, name) for side in (OURS, "torch.compile")}
    yield timed_row(f"first call, {name}, empty caches", seconds, 5.0, "ms")

    for name in CHAINS:
        check(name, inputs_of(Bench("cuda"), name, GPU_SHAPE, torch.bfloat16))


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(time_first_call(*sys.argv[1:]))
    else:
        print_table(gpu_rows())
