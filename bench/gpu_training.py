"""An AdamW step of GPT-2 in bf16 with f32 masters, beside transformers under autocast and torch.compile."""

import argparse
import ctypes
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from ctypes import c_bool, c_double, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch

from binding import MODEL_SIGNATURES, Shape, Signatures, Wick, WickError, load_library
from ceilings import Cost
from table import OURS, Row, figure, print_table, timed_row
from timing import race

LEARNING_RATE = 3e-4
WEIGHT_DECAY = 0.1
ROUNDS = 5

# Every step has the same batch, so the loss falls, and by how much depends on the gradients.
COMPARED_STEPS = 5
LOSS_TOLERANCE = 0.005

WK_ADAMW = 2
WK_MEMORY_PEAK = 4


@dataclass(frozen=True)
class Work:
    name: str
    batch: int
    config: dict[str, int]

    def cost(self, device: str) -> Cost:
        """Each weight's three products, and the seven of causal attention and its gradient."""
        width, length = self.config["n_embd"], self.config["n_positions"]
        layer = 6 * 12 * width**2 + 7 * length * width
        token = self.config["n_layer"] * layer + 6 * width * self.config["vocab_size"]
        return Cost(device, operations=self.batch * length * token, dtype=torch.bfloat16)


FULL = Work("GPT-2 124M", 16, {"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12})
TINY = Work("a tiny GPT-2", 2, {"vocab_size": 257, "n_positions": 32, "n_embd": 64, "n_layer": 1, "n_head": 2})


class ModelOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("device", c_void_p), ("dtype", c_int), ("random_weights", c_bool))


class OptimizerOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("learning_rate", c_double), ("weight_decay", c_double))


SIGNATURES: Signatures = MODEL_SIGNATURES | {
    "wk_model_open": (c_void_p, c_void_p, ctypes.POINTER(ModelOptions)),
    "wk_model_make_trainable": (c_void_p, c_void_p, c_void_p),
    "wk_model_loss": (c_void_p, c_void_p, c_void_p, c_void_p, c_void_p),
    "wk_optimizer_new": (c_void_p, c_void_p, c_int, ctypes.POINTER(OptimizerOptions)),
    "wk_optimizer_backward": (c_int, c_void_p, c_void_p),
    "wk_optimizer_step": (c_int, c_void_p, c_void_p),
    "wk_from_data": (c_void_p, c_void_p, c_int, Shape, c_void_p),
    "wk_capture_begin": (c_int, c_void_p),
    "wk_capture_end": (c_void_p,),
    "wk_graph_run": (c_int, c_void_p),
    "wk_read": (c_int, c_void_p, c_void_p, c_size_t),
    "wk_device_memory": (c_size_t, c_void_p, c_int),
}
c = load_library("wick-models", SIGNATURES)

# Runs a step, waits for it, and gives its loss.
Step = Callable[[], float]


def wick_step(wick: Wick, folder: Path, ids: torch.Tensor, targets: torch.Tensor) -> Step:
    """A folder with only a config gets made-up weights."""
    made_up = not (folder / "model.safetensors").exists()
    options = ModelOptions(ctypes.sizeof(ModelOptions), wick.device, wick.dtype(torch.bfloat16), made_up)
    model = wick.require(c.wk_model_open(wick.require(c.wk_source_open(bytes(folder), None)), options))
    module = wick.require(c.wk_model_make_trainable(model, None))
    settings = OptimizerOptions(ctypes.sizeof(OptimizerOptions), LEARNING_RATE, WEIGHT_DECAY)
    optimizer = wick.require(c.wk_optimizer_new(module, WK_ADAMW, settings))

    shape = Shape(2, (c_int64 * 8)(*ids.shape))
    inputs = [c.wk_from_data(wick.device, wick.dtype(torch.int64), shape, each.data_ptr()) for each in (ids, targets)]
    wick.require(c.wk_capture_begin(wick.device) == 0)
    loss = c.wk_model_loss(model, *inputs, None)
    wick.require(c.wk_optimizer_backward(optimizer, loss) == 0 and c.wk_optimizer_step(optimizer, None) == 0)
    graph = wick.require(c.wk_capture_end())

    def step() -> float:
        value = ctypes.c_float()
        wick.require(c.wk_graph_run(graph) == 0 and c.wk_read(loss, ctypes.byref(value), 4) == 0)
        return value.value

    return step


def peer_step(work: Work, device: str, folder: Path, ids: torch.Tensor, targets: torch.Tensor) -> Step:
    """Leaves the first weights in the folder, rounded to bf16 on both sides."""
    from transformers import GPT2Config, GPT2LMHeadModel  # noqa: PLC0415 (slow, and Wick alone does without)

    config = GPT2Config.from_dict(work.config | {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0})
    model: torch.nn.Module = GPT2LMHeadModel(config)
    model.bfloat16().save_pretrained(folder)
    model.to(device, torch.float32).train()
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    ids, targets = ids.to(device), targets.to(device)

    @torch.compile(backend="inductor" if device == "cuda" else "eager")
    def loss_of(ids: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16):
            logits = model(ids, use_cache=False).logits
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

    def step() -> float:
        loss = loss_of(ids, targets)
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def compare_losses(steps: dict[str, Step]) -> None:
    losses = {name: [step() for _ in range(COMPARED_STEPS)] for name, step in steps.items()}
    for name, values in losses.items():
        print(f"{name}: losses", *(f"{value:.4f}" for value in values))

    for values in losses.values():
        if not all(abs(a - b) <= LOSS_TOLERANCE * b for a, b in zip(losses[OURS], values, strict=True)):
            sys.exit(f"The losses differ by more than {LOSS_TOLERANCE:.1%}.")


def rows(name: str, seconds: dict[str, float], cost: Cost, our_mebibytes: float) -> Iterator[Row]:
    yield timed_row(f"{name}, an AdamW step", seconds, 1.0, "ms", cost=cost)
    if theirs := torch.cuda.max_memory_allocated() / 2**20:
        peer = f"PyTorch {figure(theirs, 'MiB')}"
        yield Row(f"{name}, peak memory", figure(our_mebibytes, "MiB"), peer, theirs / our_mebibytes, 1.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="time Wick alone, on made-up weights")
    parser.add_argument("--tiny", action="store_true", help="check this script on the CPU, with a tiny model")
    given = parser.parse_args()
    work, device = (TINY, "cpu") if given.tiny else (FULL, "cuda")
    if device == "cuda" and not given.alone and not torch.cuda.is_available():
        sys.exit("The GPU rows need a PyTorch that was built for CUDA.")

    wick = Wick(device)
    print(f"{wick.description}\nPyTorch {version('torch')}, transformers {version('transformers')}\n")
    torch.manual_seed(0)
    tokens = torch.randint(work.config["vocab_size"], (work.batch, work.config["n_positions"] + 1))
    batch = tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "config.json").write_text(json.dumps({"model_type": "gpt2"} | work.config))
        steps = {} if given.alone else {"compiled": peer_step(work, device, folder, *batch)}
        steps[OURS] = wick_step(wick, folder, *batch)
    compare_losses(steps)

    name = f"{work.name}, {work.batch}x{work.config['n_positions']}"
    seconds = race(steps, ROUNDS)
    mebibytes = c.wk_device_memory(wick.device, WK_MEMORY_PEAK) / 2**20
    print()
    if given.alone:
        print(f"{name}: {figure(seconds[OURS] * 1e3, 'ms')} a step, and {figure(mebibytes, 'MiB')} at the peak")
    else:
        print_table(rows(name, seconds, work.cost(device), mebibytes))


if __name__ == "__main__":
    try:
        main()
    except WickError as error:
        sys.exit(str(error))
