"""Decode and prefill of bf16 Llama models on an NVIDIA GPU, beside transformers on PyTorch, with the same weights."""

import argparse
import ctypes
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import torch
from safetensors.torch import save_file

from binding import Model, Wick, WickError, load_library
from gpu_peer import CompiledDecoder, eager_prefill, exact_logits, random_llama
from shapes import LLAMA_1B, LLAMA_8B, LlamaShape
from table import OURS, Row, figure, print_table, timed_row
from timing import drift, race, race_reported

DECODE_PROMPT = 256
DECODE_STEPS = 32
PREFILL_PROMPT = 2048

# In bf16 both sides drift from the exact logits, further with each layer. Wick may drift this much more than the peer.
ERROR_RATIO_LIMIT = 1.25

WK_MEMORY_PEAK = 4
SIGNATURES = {
    "wk_device_memory": (ctypes.c_size_t, ctypes.c_void_p, ctypes.c_int),
    "wk_reset_peak_memory": (None, ctypes.c_void_p),
}
core = load_library("wick", SIGNATURES)
notes: list[str] = []


def require_greedy(work: str, model: Model, prompt: list[int]) -> None:
    """wk_generate's tokens must be those of the steps whose logits are compared."""
    tokens, _ = model.generate(prompt, DECODE_STEPS)
    model.rewind(len(prompt))
    if [int(model.step(token).argmax()) for token in tokens[:-1]] != tokens[1:]:
        sys.exit(f"{work}: the generated tokens are not the likeliest of single steps")


def require_as_exact(work: str, ours: torch.Tensor, theirs: torch.Tensor, exact: torch.Tensor) -> None:
    our_error, their_error = drift(ours, exact), drift(theirs, exact)
    notes.append(f"{work}: the logits are {our_error:.4f} from those of f32, and the peer's {their_error:.4f}")
    if not our_error <= ERROR_RATIO_LIMIT * their_error:
        sys.exit(notes[-1])


def memory_row(work: str, wick: Wick) -> Row:
    """Neither side counts what the driver keeps for itself. Wick's peak includes its model's loading."""
    ours = core.wk_device_memory(wick.device, WK_MEMORY_PEAK) / 2**20
    theirs = torch.cuda.max_memory_allocated() / 2**20
    return Row(f"{work}, peak memory", figure(ours, "MiB"), f"PyTorch {figure(theirs, 'MiB')}", theirs / ours, 1.0)


def decode_rows(shape: LlamaShape, model: Model, peer: torch.nn.Module, must: float) -> Iterator[Row]:
    work = f"{shape.name}, decode"
    *prompt, token = torch.randint(shape.vocabulary, (DECODE_PROMPT + 1,)).tolist()
    exact = exact_logits(peer, torch.tensor([*prompt, token]).cuda())
    decoder = CompiledDecoder(peer, DECODE_PROMPT + DECODE_STEPS)

    torch.cuda.reset_peak_memory_stats()
    decoder.feed(prompt)
    model.feed(prompt)
    require_as_exact(work, model.step(token), decoder.logits_after(token), exact)
    require_greedy(work, model, prompt)

    decoders: dict[str, Callable[[], float]] = {
        OURS: lambda: model.generate(prompt, DECODE_STEPS)[1],
        "compiled, in a graph": lambda: decoder.decode(token, DECODE_STEPS),
        "compiled, running ahead": lambda: decoder.decode_ahead(token, DECODE_STEPS),
    }
    seconds = race_reported(decoders)
    step = {name: total / DECODE_STEPS for name, total in seconds.items()}
    yield timed_row(f"{work}, a step", step, must, "ms", cost=shape.cost("cuda", 1, DECODE_PROMPT))
    yield memory_row(work, model.wick)


def prefill_rows(shape: LlamaShape, model: Model, peer: torch.nn.Module, must: float) -> Iterator[Row]:
    work = f"{shape.name}, prefill of {PREFILL_PROMPT}"
    prompt = torch.randint(shape.vocabulary, (PREFILL_PROMPT,))
    on_gpu = prompt.cuda()
    exact = exact_logits(peer, on_gpu)

    def ours() -> torch.Tensor:
        model.rewind(0)
        return model.feed(prompt.tolist())

    torch.cuda.reset_peak_memory_stats()
    require_as_exact(work, ours(), eager_prefill(peer, on_gpu), exact)
    seconds = race({OURS: ours, "eager": lambda: eager_prefill(peer, on_gpu)})
    yield timed_row(work, seconds, must, "ms", cost=shape.cost("cuda", PREFILL_PROMPT))
    yield memory_row(work, model.wick)


def open_copy(wick: Wick, shape: LlamaShape, peer: torch.nn.Module) -> Model:
    weights = peer.state_dict()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shape.write_config(folder)
        save_file({name: weights[name] for name in shape.weight_shapes()}, folder / "model.safetensors")
        return Model(wick, folder)


Measure = Callable[[LlamaShape, Model, torch.nn.Module, float], Iterator[Row]]

GROUPS: dict[str, tuple[LlamaShape, Measure, float]] = {
    "decode-1b": (LLAMA_1B, decode_rows, 1.4),
    "decode-8b": (LLAMA_8B, decode_rows, 1.2),
    "prefill-8b": (LLAMA_8B, prefill_rows, 1.2),
}


def rows(wick: Wick, groups: list[str]) -> Iterator[Row]:
    for shape in dict.fromkeys(GROUPS[group][0] for group in groups):
        torch.manual_seed(0)
        peer = random_llama(shape)
        with closing(open_copy(wick, shape, peer)) as model:
            for group_shape, measure, must in (GROUPS[group] for group in groups):
                if group_shape == shape:
                    yield from measure(shape, model, peer, must)

        del peer
        torch.compiler.reset()


def main(measure: Callable[[Wick, list[str]], Iterator[Row]], groups: Collection[str], about: str | None) -> None:
    """The command line of each benchmark of whole models on a GPU."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--only", action="append", choices=groups, help="may be repeated; all by default")
    chosen = parser.parse_args().only or groups
    if not torch.cuda.is_available():
        sys.exit("The GPU rows need a PyTorch that was built for CUDA.")

    try:
        wick = Wick("cuda")
        print(f"{wick.description}\nPyTorch {version('torch')}, transformers {version('transformers')}\n")
        with torch.no_grad():
            print_table(measure(wick, [group for group in groups if group in chosen]))
    except WickError as error:
        sys.exit(str(error))
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main(rows, GROUPS, __doc__)
