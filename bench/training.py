"""An SGD step of an MLP, and AdamW's update alone, beside PyTorch. Both libraries run the same Python.

As a program it prints the GPU's rows.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch

import wick
from ceilings import Cost
from table import OURS, Row, print_table, timed_row
from tensor_ops import Bench
from timing import TOLERANCES, medians, require_close

ROUNDS = 9
BATCH, IN, HIDDEN, OUT = 128, 512, 1024, 256
MLP = f"MLP {IN}-{HIDDEN}-{OUT}, batch {BATCH}, SGD"
WARM_UP_STEPS = 3

GPT2_BLOCK = [
    (768,),
    (768,),
    (768, 2304),
    (2304,),
    (768, 768),
    *[(768,)] * 3,
    (768, 3072),
    (3072,),
    (3072, 768),
    (768,),
]
GPT2_SHAPES = [(50257, 768), (1024, 768), *GPT2_BLOCK * 12, (768,), (768,)]

Work = Callable[[], Any]


def own_copy(library: Any, tensor: torch.Tensor) -> Any:
    return library.from_dlpack(tensor.detach()).clone()


class Trainer:
    def __init__(self, library: Any, data: list[torch.Tensor], **options: bool) -> None:
        self.library, nn = library, library.nn
        self.x, self.y, *weights = (own_copy(library, each) for each in data)
        self.model = nn.Sequential(nn.Linear(IN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, OUT)).to(self.x.device)
        self.model.load_state_dict(dict(zip(self.model.state_dict(), weights, strict=True)))
        self.optimizer = library.optim.SGD(self.model.parameters(), 0.01, **options)

    def step(self) -> Any:
        loss = self.library.nn.functional.mse_loss(self.model(self.x), self.y)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def captured_step(self) -> Work:
        if self.library is wick:
            with wick.capture(self.x.device) as graph:
                loss = self.step()
        else:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                loss = self.step()

        def replay() -> Any:
            graph.replay()
            return loss

        return replay


def race(bench: Bench, work: str, ours: Work, theirs: dict[str, Work]) -> dict[str, float]:
    """Each call gives a tensor, and all must agree after as many calls."""
    results = {name: [call() for _ in range(WARM_UP_STEPS)][-1] for name, call in {OURS: ours, **theirs}.items()}
    for name in theirs:
        require_close(work, torch.from_dlpack(results[OURS]), results[name], TOLERANCES[torch.float32])

    turns = {name: bench.turn(torch, call) for name, call in theirs.items()}
    return medians({OURS: bench.turn(wick, ours), **turns}, ROUNDS)


def mlp_rows(bench: Bench) -> Iterator[Row]:
    layers = torch.nn.Sequential(torch.nn.Linear(IN, HIDDEN), torch.nn.Linear(HIDDEN, OUT)).to(bench.device)
    data = [bench.random(BATCH, IN), bench.random(BATCH, OUT), *layers.parameters()]
    ours = Trainer(wick, data)
    peers = {"PyTorch": Trainer(torch, data), "PyTorch, fused": Trainer(torch, data, fused=True)}

    cost = Cost(bench.device, operations=2 * BATCH * HIDDEN * (2 * IN + 3 * OUT))
    seconds = race(bench, MLP, ours.step, {name: peer.step for name, peer in peers.items()})
    yield timed_row(MLP, seconds, 1.5 if bench.device == "cpu" else 3.0, "us", cost=cost)
    if bench.device == "cpu":
        return

    # The turns have given each a different number of steps.
    with torch.cuda.stream(torch.cuda.Stream()):
        peers = {
            "PyTorch in a graph": Trainer(torch, data),
            "PyTorch in a graph, fused": Trainer(torch, data, fused=True),
        }
        ours = Trainer(wick, data)
        for each in ours, *peers.values():
            each.step()
    torch.cuda.synchronize()
    seconds = race(bench, MLP, ours.captured_step(), {name: peer.captured_step() for name, peer in peers.items()})
    yield timed_row(f"{MLP}, captured", seconds, 1.0, "us", cost=cost)


def update_row(bench: Bench, work: str, shapes: list[Any]) -> Row:
    values = [bench.random(2, *shape) for shape in shapes]

    def prepare(library: Any, **options: bool) -> Work:
        parameters = [library.nn.Parameter(own_copy(library, each[0])) for each in values]
        for parameter, each in zip(parameters, values, strict=True):
            parameter.grad = own_copy(library, each[1])
        optimizer = library.optim.AdamW(parameters, **options)
        result = parameters[2].detach()

        def update() -> Any:
            optimizer.step()
            return result

        return update

    # A weight and its two moments are read and written, and its gradient read.
    cost = Cost(bench.device, 7 * sum(each[0].nbytes for each in values))
    seconds = race(bench, work, prepare(wick), {"PyTorch, fused": prepare(torch, fused=True)})
    return timed_row(work, seconds, None, "us", cost=cost)


def rows(device: str) -> Iterator[Row]:
    bench = Bench(device)
    yield from mlp_rows(bench)
    if device == "cpu":
        yield update_row(bench, "AdamW's update of a GPT-2 block, f32", GPT2_BLOCK)
    else:
        yield update_row(bench, "AdamW's update of GPT-2 124M, f32", GPT2_SHAPES)


if __name__ == "__main__":
    torch.manual_seed(0)
    print_table(rows("cuda"))
