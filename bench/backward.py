"""The fused gradients and the losses, beside PyTorch's eager ones. Both differentiate the same expression on the same
memory, and the bandwidth counts each operand, gradient and result that the work cannot do without once.

As a program it prints the GPU's rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import wick
from ceilings import Cost
from table import OURS, Row, print_table, timed_row
from tensor_ops import Bench
from timing import DTYPE_NAMES, TOLERANCES, medians, require_close

ROUNDS = 3

# Takes a library's nn.functional, and then its tensors.
Expression = Callable[..., Any]

EXPRESSIONS: dict[str, Expression] = {
    "relu": lambda f, x: f.relu(x),
    "gelu": lambda f, x: f.gelu(x),
    "gelu_tanh": lambda f, x: f.gelu(x, approximate="tanh"),
    "swiglu": lambda f, gate, up: wick.swiglu(gate, up) if f is wick.nn.functional else f.silu(gate) * up,
    "softmax": lambda f, x: f.softmax(x, -1),
    "log_softmax": lambda f, x: f.log_softmax(x, -1),
    "RMS norm": lambda f, x, weight: f.rms_norm(x, x.shape[-1:], weight, 1e-5),
    "layer norm": lambda f, x, weight, bias: f.layer_norm(x, x.shape[-1:], weight, bias),
    "group norm": lambda f, x, weight, bias: f.group_norm(x, 32, weight, bias),
    "batch norm": lambda f, x, weight, bias: f.batch_norm(x, None, None, weight, bias, True),
    "embedding": lambda f, table, ids: f.embedding(ids, table),
    "embedding of one id": lambda f, table, ids: f.embedding(ids, table),
    "dropout": lambda f, x: f.dropout(x, 0.1),
    "MSE": lambda f, x, target: f.mse_loss(x, target),
    "cross-entropy": lambda f, x, targets: f.cross_entropy(x, targets),
    "convolution": lambda f, x, weight: f.conv2d(x, weight, padding=1),
    "max pool": lambda f, x: f.max_pool2d(x, 2),
    "average pool": lambda f, x: f.avg_pool2d(x, 2),
}

# PyTorch rounds between some of its steps, and adds in other orders.
ROUNDINGS = 4


@dataclass(frozen=True)
class Work:
    bench: Bench
    name: str
    inputs: tuple[torch.Tensor, ...]  # those that get a gradient
    others: tuple[torch.Tensor, ...] = ()

    def tensors(self, library: Any) -> list[Any]:
        own = [wick.from_dlpack(x) if library is wick else x.detach() for x in (*self.inputs, *self.others)]
        return [x.requires_grad_() if at < len(self.inputs) else x for at, x in enumerate(own)]

    def forward(self, library: Any) -> Callable[[], Any]:
        call = partial(EXPRESSIONS[self.name], library.nn.functional, *self.tensors(library))
        return lambda: (call().detach(),)

    def backward(self, library: Any, g: torch.Tensor) -> Callable[[], Any]:
        tensors = self.tensors(library)
        result = EXPRESSIONS[self.name](library.nn.functional, *tensors)
        own = wick.from_dlpack(g) if library is wick else g
        return partial(library.autograd.grad, result, tensors[: len(self.inputs)], own, retain_graph=True)

    def race(self, kind: str, ours: Callable[[], Any], theirs: Callable[[], Any], moved: float) -> Row:
        x = self.inputs[0]
        work = f"{self.name} {kind} {'x'.join(map(str, x.shape))}, {DTYPE_NAMES[x.dtype]}"
        for result, reference in zip(ours(), theirs(), strict=True) if self.name != "dropout" else ():
            require_close(work, torch.from_dlpack(result), reference, ROUNDINGS * TOLERANCES[reference.dtype])

        seconds = medians({OURS: self.bench.turn(wick, ours), "PyTorch": self.bench.turn(torch, theirs)}, ROUNDS)
        return timed_row(work, seconds, 1.0, "us", cost=Cost(self.bench.device, moved) if moved else None)

    def forward_row(self, passes: float) -> Row:
        """`passes` is the memory that must move, in sizes of the first input."""
        return self.race("forward", self.forward(wick), self.forward(torch), passes * self.inputs[0].nbytes)

    def row(self, passes: float = 0) -> Row:
        g = torch.randn_like(self.forward(torch)()[0])
        return self.race("backward", self.backward(wick, g), self.backward(torch, g), passes * self.inputs[0].nbytes)


def model_rows(bench: Bench, dtype: torch.dtype, tokens: int, width: int, hidden: int, classes: int) -> Iterator[Row]:
    """GPT-2's ops if it is that narrow, and else Llama's."""
    random = partial(bench.random, dtype=dtype)
    x, vectors = random(tokens, width), (random(width), random(width))
    if width < 1024:
        yield Work(bench, "layer norm", (x, *vectors)).row(3)
        for name in ("relu", "gelu", "gelu_tanh"):
            yield Work(bench, name, (random(tokens, hidden),)).row(3)
        yield Work(bench, "dropout", (x,)).forward_row(2)
        yield Work(bench, "dropout", (x,)).row(2)
    else:
        yield Work(bench, "RMS norm", (x, vectors[0])).row(3)
        yield Work(bench, "swiglu", (random(tokens, hidden), random(tokens, hidden))).row(5)

    ids = torch.randint(classes, (tokens,), device=bench.device)
    table = random(classes, width)
    yield Work(bench, "embedding", (table,), (ids,)).row(1 + tokens / classes)
    yield Work(bench, "embedding of one id", (table.float(),), (ids * 0,)).row(1 + tokens / classes)

    loss = Work(bench, "cross-entropy", (random(tokens, classes),), (ids,))
    yield loss.forward_row(1)
    yield loss.row(2)


def other_rows(bench: Bench, dtype: torch.dtype, rows: int, batch: int) -> Iterator[Row]:
    random = partial(bench.random, dtype=dtype)
    for name in ("softmax", "log_softmax"):
        yield Work(bench, name, (random(rows, 1024),)).row(3)

    loss = Work(bench, "MSE", (bench.random(128, 256),), (bench.random(128, 256),))
    yield loss.forward_row(2)
    yield loss.row(3)

    images = random(batch, 64, 56, 56)
    for name in ("group norm", "batch norm"):
        yield Work(bench, name, (images, random(64), random(64))).row(3)
    yield Work(bench, "convolution", (images, random(64, 64, 3, 3))).row()
    for name in ("max pool", "average pool"):
        yield Work(bench, name, (images,)).row()


def cpu_rows() -> Iterator[Row]:
    bench = Bench("cpu")
    yield from model_rows(bench, torch.float32, 512, 768, 3072, 50257)
    yield from model_rows(bench, torch.float32, 256, 2048, 8192, 32000)
    yield from other_rows(bench, torch.float32, 1024, 8)


def gpu_rows() -> Iterator[Row]:
    bench = Bench("cuda")
    yield from model_rows(bench, torch.bfloat16, 16384, 768, 3072, 50257)
    yield from model_rows(bench, torch.bfloat16, 8192, 4096, 14336, 128256)
    yield from other_rows(bench, torch.bfloat16, 65536, 128)


if __name__ == "__main__":
    torch.manual_seed(0)
    print_table(gpu_rows())
