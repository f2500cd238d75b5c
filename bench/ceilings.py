"""What the hardware can do at most, as measured, and the share of that which a piece of work reaches.

As a program it prints the GPU's ceilings as JSON.
"""

import ctypes
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from timing import settle

ROUNDS = 5
PAST_EVERY_CACHE = 1 << 30

# Carries the GPU's ceilings from `run.py` to its groups.
GPU_VARIABLE = "BENCH_GPU_CEILINGS"

best_read_rates: dict[int, float] = {}


@dataclass(frozen=True)
class Cost:
    """The least that one call must do: the bytes that it reads and writes, and the operations of its products."""

    device: str
    bytes: float = 0
    operations: float = 0
    dtype: torch.dtype = torch.float32
    repeats: float = 1

    def __mul__(self, count: float) -> "Cost":
        return replace(self, repeats=count * self.repeats)

    def floors(self) -> dict[str, float]:
        """The seconds that each part of the hardware needs."""
        if self.device == "cpu":
            products = self.operations and self.operations / cpu_product_rate(self.dtype)
            reading = self.bytes and self.bytes / cpu_read_rate(min(int(self.bytes), PAST_EVERY_CACHE))
            return {"reading": reading, "products": products}

        gpu = gpu_ceilings()
        rate = gpu["f32" if self.dtype == torch.float32 else "bf16"]
        return {"copying": self.bytes / gpu["copy"], "products": self.operations / rate, "a launch": gpu["launch"]}

    def share(self, seconds: float) -> str:
        floor, name = max((floor, name) for name, floor in self.floors().items())
        return f"{self.repeats * floor / seconds:.0%} of {name}"


@functools.cache
def cpu_loops() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "ceilings.so"
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(
            [os.environ.get("CC", "cc"), *flags, "-o", library, Path(__file__).with_suffix(".c")], check=True
        )
        loops = ctypes.CDLL(str(library))

    loops.ceiling_read.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_bool)
    for name in ("read", "f32", "bf16", "i8"):
        getattr(loops, f"ceiling_{name}").restype = ctypes.c_double
    return loops


def best_cpu_rate(loop: Callable[[int], float]) -> float:
    """Runs `loop` on every thread at once, with that thread's number."""
    threads = torch.get_num_threads()
    settle()
    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(ROUNDS):
            start = time.perf_counter()
            rates.append(sum(pool.map(loop, range(threads))) / (time.perf_counter() - start))
    return max(rates)


def cpu_read_rate(size: int) -> float:
    """For that many bytes read over and over, and so from whichever cache holds them.

    A shared machine's memory is slow for whole minutes, so each row measures again, and takes the best so far.
    """
    each = -(-size // torch.get_num_threads() // 4096) * 4096
    parts = torch.ones(torch.get_num_threads(), each, dtype=torch.uint8)
    read, rounds = cpu_loops().ceiling_read, max(1, 2 * PAST_EVERY_CACHE // parts.nbytes)

    def rate(apart: bool) -> float:
        return best_cpu_rate(lambda thread: read(parts[thread].data_ptr(), each, rounds, apart))

    best_read_rates[size] = max(rate(apart=False), rate(apart=True), best_read_rates.get(size, 0))
    return best_read_rates[size]


@functools.cache
def cpu_product_rate(dtype: torch.dtype) -> float:
    loop = getattr(cpu_loops(), "ceiling_" + {torch.bfloat16: "bf16", torch.int8: "i8"}.get(dtype, "f32"))
    return best_cpu_rate(lambda _: loop(20_000_000))


def describe_cpu() -> str:
    f32, bf16, i8 = (cpu_product_rate(dtype) / 1e9 for dtype in (torch.float32, torch.bfloat16, torch.int8))
    return (
        f"Ceilings: reading memory {cpu_read_rate(PAST_EVERY_CACHE) / 1e9:.1f} GB/s; "
        f"products {f32:.0f} GFLOP/s in f32, {bf16:.0f} in bf16 and {i8:.0f} in 8 bits"
    )


def best_gpu_seconds(work: Callable[[], object], calls: int) -> float:
    """Of one call among several in a graph."""
    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(calls):
            work()

    times = []
    for _ in range(ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / calls)
    return min(times)


def measure_gpu() -> dict[str, float]:
    def product_rate(side: int, dtype: torch.dtype) -> float:
        a, b = torch.randn(2, side, side, device="cuda", dtype=dtype)
        return 2 * side**3 / best_gpu_seconds(lambda: a @ b.T, 3)

    large, tiny = (torch.randn(count, device="cuda") for count in (PAST_EVERY_CACHE // 4, 1))
    return {
        "copy": 2 * large.nbytes / best_gpu_seconds(large.neg, 10),
        "bf16": product_rate(8192, torch.bfloat16),
        "f32": product_rate(4096, torch.float32),
        "launch": best_gpu_seconds(tiny.neg_, 1000),
    }


@functools.cache
def gpu_ceilings() -> dict[str, float]:
    """Another process measures them, so that they add nothing to a peer's peak memory."""
    if GPU_VARIABLE not in os.environ:
        os.environ[GPU_VARIABLE] = subprocess.check_output([sys.executable, __file__], text=True)
    return json.loads(os.environ[GPU_VARIABLE])


def describe_gpu() -> str:
    gpu = gpu_ceilings()
    return (
        f"Ceilings: copying {gpu['copy'] / 1e12:.2f} TB/s; products {gpu['bf16'] / 1e12:.0f} TFLOP/s in bf16 and "
        f"{gpu['f32'] / 1e12:.1f} in f32; a launch {gpu['launch'] * 1e6:.2f} us"
    )


if __name__ == "__main__":
    print(json.dumps(measure_gpu()))
