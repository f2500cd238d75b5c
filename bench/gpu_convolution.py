"""ResNet-50's convolutions and their gradients on an NVIDIA GPU, beside PyTorch's, which are cuDNN's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import wick
from ceilings import Cost
from gpu_attention import BENCH, race
from table import Row, print_table, timed_row
from timing import DTYPE_NAMES

BATCH = 64


@dataclass(frozen=True)
class Layer:
    channels: int
    outputs: int
    side: int
    kernel: int
    stride: int = 1

    def __str__(self) -> str:
        stride = f", stride {self.stride}" if self.stride > 1 else ""
        return f"{self.kernel}x{self.kernel}{stride}, {self.channels} to {self.outputs} at {self.side}x{self.side}"


LAYERS = (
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


def parts(library: Any, layer: Layer, x: Any, weight: Any, grad: Any) -> dict[str, Callable[[], Any]]:
    convolve = partial(library.nn.functional.conv2d, stride=layer.stride, padding=layer.kernel // 2)

    def gradient(of: int) -> Callable[[], Any]:
        operands = [x.detach(), weight.detach()]
        result = convolve(*(each.requires_grad_(index == of) for index, each in enumerate(operands)))
        return lambda: library.autograd.grad(result, operands[of], grad, retain_graph=True)[0]

    return {"result": partial(convolve, x, weight), "input's gradient": gradient(0), "weight's gradient": gradient(1)}


def layer_rows(layer: Layer, dtype: torch.dtype) -> Iterator[Row]:
    side = layer.side // layer.stride
    operands = (
        BENCH.random(BATCH, layer.channels, layer.side, layer.side, dtype=dtype),
        BENCH.random(layer.outputs, layer.channels, layer.kernel, layer.kernel, dtype=dtype),
        BENCH.random(BATCH, layer.outputs, side, side, dtype=dtype),
    )
    theirs = parts(torch, layer, *operands)
    operations = 2 * BATCH * side * side * operands[1].numel()
    cost = Cost("cuda", sum(each.nbytes for each in operands), operations, dtype)
    for name, ours in parts(wick, layer, *map(wick.from_dlpack, operands)).items():
        work = f"{layer}, {DTYPE_NAMES[dtype]}: {name}"
        yield timed_row(work, race(work, ours, {"PyTorch": theirs[name]}), None, "us", cost=cost)


def gpu_rows() -> Iterator[Row]:
    for layer in LAYERS:
        yield from layer_rows(layer, torch.bfloat16)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    print_table(gpu_rows())
