"""Single tensor ops from Python, beside PyTorch. Both run the same expression on the same memory.

As a program it prints the GPU's rows.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import wick
from ceilings import Cost
from table import OURS, Row, figure, print_table, timed_row
from timing import DTYPE_NAMES, TOLERANCES, medians, require_close, settle

TURN_SECONDS = 0.02
ROUNDS = 15

# Makes the call to time, from a library and that library's tensors.
Expression = Callable[..., Callable[[], Any]]

EXPRESSIONS: dict[str, Expression] = {
    "copy": lambda _, x: x.clone,
    "add": lambda _, a, b: lambda: a + b,
    "gelu": lambda lib, x: partial(lib.nn.functional.gelu, x),
    "sum": lambda _, x: partial(x.sum, -1),
    "sum over axis 0": lambda _, x: partial(x.sum, 0),
    "argmin": lambda _, x: partial(x.argmin, -1),
    "softmax": lambda _, x: partial(x.softmax, -1),
    "RMS norm": lambda lib, x, weight: partial(lib.nn.functional.rms_norm, x, x.shape[-1:], weight, 1e-5),
    "layer norm": lambda lib, x, weight, bias: partial(lib.nn.functional.layer_norm, x, x.shape[-1:], weight, bias),
    "transposed copy": lambda _, x: x.T.contiguous,
    "argsort": lambda _, x: partial(x.argsort, -1),
    "top-50": lambda _, x: partial(x.topk, 50),
    "matmul": lambda _, a, b: lambda: a @ b,
}


@dataclass(frozen=True)
class Bench:
    device: str

    def random(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn(shape, device=self.device, dtype=dtype)

    def distinct(self, rows: int, width: int) -> torch.Tensor:
        """PyTorch's fastest sort may put equal values in any order, so these rows have none."""
        ranks = self.random(rows, width).argsort().double()
        return torch.special.ndtri((ranks + 0.5) / width).float()

    def seconds_a_call(self, library: Any, work: Callable[[], Any], calls: int) -> float:
        """Calls follow one another with one wait at the end, so the slower of the host and the device sets the time."""
        wait = library.cuda.synchronize if self.device == "cuda" else lambda: None
        work()
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        return (time.perf_counter() - start) / calls

    def turn(self, library: Any, work: Callable[[], Any]) -> Callable[[], float]:
        calls = max(3, round(TURN_SECONDS / self.seconds_a_call(library, work, 10)))

        def timed() -> float:
            if self.device == "cpu":
                settle()
            return self.seconds_a_call(library, work, calls)

        return timed

    def race(self, name: str, *inputs: torch.Tensor) -> tuple[dict[str, float], int]:
        """Both sides' seconds, and the bytes that one call must read and write."""
        ours = EXPRESSIONS[name](wick, *map(wick.from_dlpack, inputs))
        theirs = EXPRESSIONS[name](torch, *inputs)

        results, expected = (out if isinstance(out, tuple) else (out,) for out in (ours(), theirs()))
        for result, reference in zip(results, expected, strict=True):
            require_close(name, torch.from_dlpack(result), reference, TOLERANCES[reference.dtype])

        seconds = medians({OURS: self.turn(wick, ours), "PyTorch": self.turn(torch, theirs)}, ROUNDS)
        return seconds, sum(tensor.nbytes for tensor in (*inputs, *expected))

    def row(self, name: str, must: float, *inputs: torch.Tensor) -> Row:
        x = inputs[0]
        layout = "" if x.is_contiguous() else ", transposed"
        work = f"{name} {'x'.join(map(str, x.shape))}, {DTYPE_NAMES[x.dtype]}{layout}"
        seconds, moved = self.race(name, *inputs)
        return timed_row(work, seconds, must, "us", cost=Cost(self.device, moved))


def cpu_rows(bench: Bench) -> Iterator[Row]:
    x = bench.random(1024, 1024)
    for name, must in {"sum": 1.0, "argmin": 2.0, "softmax": 1.5, "gelu": 1.0, "transposed copy": 3.0}.items():
        yield bench.row(name, must, x)
    yield bench.row("argsort", 3.0, bench.distinct(16, 16000))
    yield bench.row("add", 2.0, bench.random(16), bench.random(16))


def bandwidth_rows(bench: Bench) -> Iterator[Row]:
    """The ratio here is to the bandwidth of PyTorch's copy."""
    x, y = bench.random(2, 65536, 4096, dtype=torch.bfloat16)
    weight, bias = bench.random(2, 4096, dtype=torch.bfloat16)
    seconds, moved = bench.race("copy", x)
    copy = moved / seconds["PyTorch"]

    def row(work: str, must: float, name: str, *inputs: torch.Tensor) -> Row:
        seconds, moved = bench.race(name, *inputs)
        ours, theirs, limit = (rate / 1e12 for rate in (moved / seconds[OURS], moved / seconds["PyTorch"], copy))
        peer = f"copy {figure(limit, 'TB/s')}; PyTorch {figure(theirs, 'TB/s')}"
        share = Cost("cuda", moved).share(seconds[OURS])
        return Row(f"{work} 65536x4096, bf16", figure(ours, "TB/s"), peer, ours / limit, must, share)

    yield row("add", 0.9, "add", x, y)
    for name in ("gelu", "sum", "sum over axis 0"):
        yield row(name, 0.9, name, x)
    yield row("add a row to", 0.85, "add", x, bias)
    for name, *others in (("softmax",), ("RMS norm", weight), ("layer norm", weight, bias), ("argmin",)):
        yield row(name, 0.85, name, x, *others)
    yield row("transposed copy", 0.7, "transposed copy", x)


def small_rows(bench: Bench) -> Iterator[Row]:
    for dtype in DTYPE_NAMES:
        x = bench.random(1, 1024, 1024, dtype=dtype)
        for operand in (x, x.mT):
            for name in ("sum", "argmin", "softmax"):
                yield bench.row(name, 1.2, operand)
    yield bench.row("add", 1.3, bench.random(16), bench.random(16))


def sort_rows(bench: Bench) -> Iterator[Row]:
    yield bench.row("argsort", 1.0, bench.distinct(16, 16000))
    yield bench.row("argsort", 0.8, bench.distinct(1, 128256))
    yield bench.row("top-50", 2.0, bench.distinct(1, 128256))


def gemm_rows(bench: Bench) -> Iterator[Row]:
    for size in (4096, 8192):
        seconds, _ = bench.race("matmul", *bench.random(2, size, size, dtype=torch.bfloat16))
        cost = Cost("cuda", operations=2 * size**3, dtype=torch.bfloat16)
        yield timed_row(f"GEMM {size}, bf16", seconds, 0.97, "TFLOP/s", cost.operations, cost)


GROUPS = {"cpu": [cpu_rows], "cuda": [bandwidth_rows, small_rows, sort_rows, gemm_rows]}


def rows(device: str) -> Iterator[Row]:
    for group in GROUPS[device]:
        torch.manual_seed(0)
        yield from group(Bench(device))


if __name__ == "__main__":
    print_table(rows("cuda"))
