"""Timing several contenders in turns, so that a change in the machine's load falls on all of them alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial

import torch

DTYPE_NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}

# One rounding to a half type on either side, or f32 sums in another order. Indices must be equal.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2**-10, torch.bfloat16: 2**-7, torch.int64: 0}

ROUNDS = 9
TURN_SECONDS = 0.15

# A library's threads spin for a while after its work, and would take cores from the next contender.
SETTLE_SECONDS = 0.2


def settle() -> None:
    time.sleep(SETTLE_SECONDS)


def time_calls(work: Callable[[], object], seconds: float) -> float:
    """The median seconds of as many calls as fill the time."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_turn(work: Callable[[], object]) -> float:
    settle()
    work()
    return time_calls(work, TURN_SECONDS)


def medians(turns: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The median of what each contender's turns report."""
    times = [{name: turn() for name, turn in turns.items()} for _ in range(rounds)]
    return {name: statistics.median(seconds[name] for seconds in times) for name in turns}


def race(contenders: Mapping[str, Callable[[], object]], rounds: int = ROUNDS) -> dict[str, float]:
    """Each contender's median seconds over its turns. A call must not return before its work is done."""
    return medians({name: partial(time_turn, work) for name, work in contenders.items()}, rounds)


def race_reported(contenders: Mapping[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, float]:
    """The same for calls that give the seconds of the part of them that counts."""

    def turn(work: Callable[[], float]) -> float:
        reported: list[float] = []
        time_turn(lambda: reported.append(work()))
        return statistics.median(reported[1:])

    return medians({name: partial(turn, work) for name, work in contenders.items()}, rounds)


def drift(values: torch.Tensor, exact: torch.Tensor) -> float:
    """The norm of the difference over the norm of the exact values."""
    return float((values - exact).norm() / exact.norm())


def require_close(what: str, ours: torch.Tensor, theirs: torch.Tensor, tolerance: float) -> None:
    """Stops the run unless no element differs by more than `tolerance` times the largest of theirs."""
    if ours.shape != theirs.shape:
        raise SystemExit(f"{what}: the shapes differ, {list(ours.shape)} and {list(theirs.shape)}")

    error = float((ours.float() - theirs.float()).abs().max() / theirs.float().abs().max())
    if not error <= tolerance:
        raise SystemExit(f"{what}: the outputs differ by {error:.2g} of the largest value, more than {tolerance:.2g}")
