"""Convolutions and their gradients on an NVIDIA GPU, beside PyTorch's: ResNet-50's layers, and some of other kinds."""

import math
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

BENCH = Bench("cuda")
BATCH = 64
PARTS = ("result", "input's gradient", "weight's gradient")
ROUNDS = 5
CALLS = 30  # in a turn

# The products of bf16 that make one of f32. That is the fastest way to f32's precision, and so sets the limit.
F32_PRODUCTS = 6


@dataclass(frozen=True)
class Layer:
    channels: int
    outputs: int
    side: int
    kernel: int
    stride: int = 1
    groups: int = 1
    batch: int = BATCH
    axes: int = 2
    transposed: bool = False
    channels_last: bool = False

    def __str__(self) -> str:
        kernel, side = ("x".join([str(size)] * self.axes) for size in (self.kernel, self.side))
        notes = {
            f" by {self.stride}": self.stride > 1,
            " transposed": self.transposed,
            f", {self.channels} to {self.outputs} at {side}": True,
            f", {self.groups} groups": self.groups > 1,
            f", batch {self.batch}": self.batch != BATCH,
            ", channels last": self.channels_last,
        }
        return kernel + "".join(note for note, holds in notes.items() if holds)

    @property
    def padding(self) -> int:
        return (self.kernel - 1) // 2

    def convolve(self, library: Any, x: Any, weight: Any) -> Any:
        name = f"conv_transpose{self.axes}d" if self.transposed else f"conv{self.axes}d"
        return getattr(library.nn.functional, name)(x, weight, None, self.stride, self.padding, groups=self.groups)

    def operands(self, dtype: torch.dtype) -> list[torch.Tensor]:
        """The input, the weight and the result's gradient."""
        first, second = (self.channels, self.outputs) if self.transposed else (self.outputs, self.channels)
        x = BENCH.random(self.batch, self.channels, *[self.side] * self.axes, dtype=dtype)
        weight = BENCH.random(first, second // self.groups, *[self.kernel] * self.axes, dtype=dtype)
        if self.channels_last:
            x, weight = (each.contiguous(memory_format=torch.channels_last) for each in (x, weight))
        return [x, weight, torch.randn_like(self.convolve(torch, x, weight))]


RESNET = (
    Layer(3, 64, 224, 7, 2),
    Layer(64, 64, 56, 3),
    Layer(64, 256, 56, 1),
    Layer(128, 128, 56, 3, 2),
    Layer(256, 512, 56, 1, 2),
    Layer(512, 128, 28, 1),
    Layer(256, 256, 14, 3),
    Layer(1024, 256, 14, 1),
    Layer(512, 512, 7, 3),
    Layer(512, 2048, 7, 1),
)
OTHERS = (
    Layer(64, 64, 56, 3, batch=1),
    Layer(512, 512, 7, 3, batch=1),
    Layer(128, 128, 28, 3, channels_last=True),
    Layer(144, 144, 56, 3, groups=144),
    Layer(256, 256, 28, 3, groups=32),
    Layer(768, 768, 3000, 3, 2, batch=8, axes=1),
    Layer(256, 128, 32, 4, 2, transposed=True),
)


def our_parts(layer: Layer, x: wick.Tensor, weight: wick.Tensor, grad: wick.Tensor) -> list[Callable[[], Any]]:
    def gradient(of: int) -> Callable[[], Any]:
        operands = [each.detach().requires_grad_(index == of) for index, each in enumerate((x, weight))]
        result = layer.convolve(wick, *operands)
        return lambda: wick.autograd.grad(result, operands[of], grad, retain_graph=True)[0]

    return [partial(layer.convolve, wick, x, weight), gradient(0), gradient(1)]


def their_parts(layer: Layer, x: torch.Tensor, weight: torch.Tensor, grad: torch.Tensor) -> list[Callable[[], Any]]:
    """The gradients are asked for directly, since PyTorch's autograd takes longer than many of these kernels."""
    stride, padding, dilation, extra = ([value] * layer.axes for value in (layer.stride, layer.padding, 1, 0))
    settings = (None, stride, padding, dilation, layer.transposed, extra, layer.groups)

    def gradient(of: int) -> torch.Tensor:
        return torch.ops.aten.convolution_backward(grad, x, weight, *settings, (of == 0, of == 1, False))[of]

    return [partial(layer.convolve, torch, x, weight), partial(gradient, 0), partial(gradient, 1)]


def layer_rows(layer: Layer, dtype: torch.dtype) -> Iterator[Row]:
    """Wick is checked against float64, since some of cuDNN's algorithms for f32 are far less exact than f32."""
    x, weight, grad = operands = layer.operands(dtype)
    with torch.backends.cudnn.flags(enabled=True, benchmark=False):
        exact = [part() for part in their_parts(layer, *(each.double() for each in operands))]

    windows = layer.batch * math.prod((x if layer.transposed else grad).shape[2:])
    operations = 2 * windows * weight.numel() * (F32_PRODUCTS if dtype == torch.float32 else 1)
    cost = Cost("cuda", sum(each.nbytes for each in operands), operations, torch.bfloat16)

    sides = our_parts(layer, *map(wick.from_dlpack, operands)), their_parts(layer, *operands)
    for name, wanted, ours, theirs in zip(PARTS, exact, *sides, strict=True):
        work = f"{layer}, {DTYPE_NAMES[dtype]}: {name}"
        require_close(work, torch.from_dlpack(ours()), wanted, TOLERANCES[dtype])

        turns = {
            OURS: partial(BENCH.seconds_a_call, wick, ours, CALLS),
            "PyTorch": partial(BENCH.seconds_a_call, torch, theirs, CALLS),
        }
        yield timed_row(work, medians(turns, ROUNDS), None, "us", cost=cost)


def gpu_rows() -> Iterator[Row]:
    for layers, dtype in ((RESNET + OTHERS, torch.bfloat16), (RESNET, torch.float32)):
        for layer in layers:
            yield from layer_rows(layer, dtype)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    print_table(gpu_rows())
