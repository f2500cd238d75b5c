"""Products, convolutions and ops on rows on the CPU in shapes that could hide a cliff, beside PyTorch's."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

import wick
from ceilings import Cost
from gpu_convolution import PARTS, RESNET, Layer, our_parts, their_parts
from table import OURS, Row, timed_row
from tensor_ops import TURN_SECONDS, Bench
from timing import DTYPE_NAMES, TOLERANCES, require_close, settle

BENCH = Bench("cpu")
ROUNDS = 3
IMAGES = 4

# The shapes of both operands as they are stored, and which of them is transposed.
PRODUCTS = (
    ((1001, 999), (999, 1003), ""),
    ((257, 511), (129, 511), "right"),
    *(((rows, 2048), (2048, 2048), side) for side in ("right", "") for rows in (2, 7, 16)),
    ((16384, 64), (16384, 64), "left"),
    ((512, 17, 17), (512, 17, 17), ""),
    ((96, 128, 64), (96, 128, 64), "right"),
)
DEPTHWISE = (Layer(96, 96, 56, 3, groups=96), Layer(144, 144, 56, 3, 2, groups=144))

# Of the rows into which a million elements are cut.
WIDTHS = (8, 33, 200)
ON_ROWS: dict[str, Callable[..., Any]] = {
    "times a column": lambda _, x, row, column: x * column,
    "a column times a row": lambda _, x, row, column: column * row,
    "softmax": lambda f, x, row, column: f.softmax(x, -1),
    "log_softmax": lambda f, x, row, column: f.log_softmax(x, -1),
    "RMS norm": lambda f, x, row, column: f.rms_norm(x, row.shape, row, 1e-5),
    "layer norm": lambda f, x, row, column: f.layer_norm(x, row.shape, row, row),
}


@dataclass(frozen=True)
class Work:
    name: str
    calls: dict[str, Callable[[], Any]]
    operations: int = 0
    bytes: int = 0


def product(left: tuple[int, ...], right: tuple[int, ...], transposed: str) -> Work:
    a, b = BENCH.random(*left), BENCH.random(*right)
    a, b = a.mT if transposed == "left" else a, b.mT if transposed == "right" else b
    x, y = wick.from_dlpack(a), wick.from_dlpack(b)

    name = " by ".join("x".join(map(str, each.shape)) for each in (a, b))
    calls: dict[str, Callable[[], Any]] = {OURS: lambda: x @ y, "PyTorch": lambda: a @ b}
    return Work(f"{name}, {transposed} transposed" if transposed else name, calls, 2 * a.numel() * b.shape[-1])


def convolutions(layer: Layer) -> Iterator[Work]:
    x = BENCH.random(layer.batch, layer.channels, layer.side, layer.side)
    weight = BENCH.random(layer.outputs, layer.channels // layer.groups, layer.kernel, layer.kernel)
    grad = torch.randn_like(layer.convolve(torch, x, weight))
    operands = x, weight, grad

    operations = 2 * grad.numel() * math.prod(weight.shape[1:])
    sides = our_parts(layer, *map(wick.from_dlpack, operands)), their_parts(layer, *operands)
    for part, ours, theirs in zip(PARTS, *sides, strict=True):
        yield Work(f"{layer}: {part}", {OURS: ours, "PyTorch": theirs}, operations)


def on_rows(width: int, dtype: torch.dtype) -> Iterator[Work]:
    count = (1 << 20) // width
    operands = [BENCH.random(*shape, dtype=dtype) for shape in ((count, width), (width,), (count, 1))]
    for name, expression in ON_ROWS.items():
        calls: dict[str, Callable[[], Any]] = {
            OURS: partial(expression, wick.nn.functional, *map(wick.from_dlpack, operands)),
            "PyTorch": partial(expression, torch.nn.functional, *operands),
        }
        yield Work(f"{count}x{width}, {DTYPE_NAMES[dtype]}: {name}", calls, bytes=operands[0].nbytes)


def turn(works: list[Work], side: str) -> list[float]:
    """One side's turn covers every row, so that the other's threads need to settle only once."""
    settle()
    estimates = (BENCH.seconds_a_call(None, work.calls[side], 1) for work in works)
    return [
        BENCH.seconds_a_call(None, work.calls[side], math.ceil(TURN_SECONDS / seconds))
        for work, seconds in zip(works, estimates, strict=True)
    ]


def rows() -> Iterator[Row]:
    works = [product(*shapes) for shapes in PRODUCTS]
    works += [work for layer in RESNET + DEPTHWISE for work in convolutions(replace(layer, batch=IMAGES))]
    works += [work for dtype in (torch.float32, torch.bfloat16) for width in WIDTHS for work in on_rows(width, dtype)]
    for work in works:
        ours, theirs = (call() for call in work.calls.values())
        require_close(work.name, torch.from_dlpack(ours), theirs, TOLERANCES[theirs.dtype])

    rounds = [{side: turn(works, side) for side in (OURS, "PyTorch")} for _ in range(ROUNDS)]
    for index, work in enumerate(works):
        seconds = {side: statistics.median(times[side][index] for times in rounds) for side in work.calls}
        yield timed_row(work.name, seconds, 0.7, "us", cost=Cost("cpu", work.bytes, work.operations))
