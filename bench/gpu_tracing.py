"""What tracing costs beside PyTorch's profiler, and how close its times are to those of an untraced run.

Usage: gpu_tracing.py [DEVICE], by default cuda.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch

import wick
from table import OURS, Row, figure, print_table, timed_row
from timing import medians

ROUNDS = 5
ADDS = 2000

Watcher = Callable[[], AbstractContextManager[Any]]


def seconds_a_call(work: Callable[[], Any], calls: int, wait: Callable[[], Any], watcher: Watcher) -> float:
    """With the watcher's own start and end, in which it writes its file."""
    work()
    wait()
    start = time.perf_counter()
    with watcher():
        for _ in range(calls):
            work()
        wait()
    return (time.perf_counter() - start) / calls


@contextmanager
def their_profiler(path: Path) -> Iterator[None]:
    with torch.profiler.profile(record_shapes=True, profile_memory=True, with_flops=True) as profile:
        yield
    profile.export_chrome_trace(str(path))


def cost_rows(device: str, path: Path) -> Iterator[Row]:
    ours, theirs = wick.ones(16, device=device), torch.ones(16, device=device)
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    watchers: dict[str, tuple[Watcher, Watcher]] = {
        "untraced": (nullcontext, nullcontext),
        "traced to a file": (partial(wick.record_trace, path), partial(their_profiler, path.with_stem("theirs"))),
    }
    for name, (our_watcher, their_watcher) in watchers.items():
        turns = {
            OURS: partial(seconds_a_call, lambda: ours + ours, ADDS, partial(wick.synchronize, device), our_watcher),
            "PyTorch": partial(seconds_a_call, lambda: theirs + theirs, ADDS, wait, their_watcher),
        }
        yield timed_row(f"add of 16 elements, {name}", medians(turns, ROUNDS), None, "us")


def accuracy_row(name: str, work: Callable[[], Any], device: str) -> Row:
    """The untraced time is that of a replayed graph, which the host does not hold up."""
    calls = 20
    with wick.capture(device) as graph:
        for _ in range(calls):
            work()

    def traced() -> float:
        with wick.record_trace() as trace:
            graph.replay()
        return sum(row.seconds for row in trace.rows()) / calls

    wait = partial(wick.synchronize, device)
    plain = statistics.median(seconds_a_call(graph.replay, 3, wait, nullcontext) for _ in range(ROUNDS)) / calls
    shown = statistics.median(traced() for _ in range(ROUNDS))
    return Row(f"the time shown for {name}", figure(shown * 1e6, "us"), f"untraced {figure(plain * 1e6, 'us')}",
               plain / shown, None)  # fmt: skip


def rows(device: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from cost_rows(device, Path(folder) / "trace.json")

    for side in (64, 512) if device == "cpu" else (256, 4096):
        x = wick.randn(side, side, device=device).bfloat16()
        yield accuracy_row(f"softmax, {side}x{side}", partial(x.softmax, -1), device)
        yield accuracy_row(f"matmul, {side}x{side}", partial(x.matmul, x), device)


if __name__ == "__main__":
    print_table(rows(sys.argv[1] if len(sys.argv) > 1 else "cuda"))
