"""Prefill and decode of Llama models on the CPU, beside llama.cpp: in bf16, and from the files that it quantizes."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.utils import disable_progress_bars
from safetensors.torch import save_file

import llama_files
import llama_peer
from binding import Model, Wick
from exact_logits import exact_logits
from shapes import LLAMA_1B, LLAMA_135M, SMOLLM2, LlamaShape
from table import OURS, Row, figure, timed_row
from timing import drift, race, require_close

AnyModel = Model | llama_peer.Model

PROMPT_TOKENS = 256
STEPS = 8
QUANTIZED = ("Q8_0", "Q4_0", "Q4_K_M")

# From the logits in f32. In bf16 Wick rounds every activation, as PyTorch does, and llama.cpp keeps them in f32.
LOGIT_TOLERANCE = 2**-4


def prefill(model: AnyModel, tokens: list[int]) -> torch.Tensor:
    model.rewind(0)
    return model.feed(tokens[:PROMPT_TOKENS])


def decode(model: AnyModel, tokens: list[int]) -> torch.Tensor:
    model.rewind(PROMPT_TOKENS)
    for token in tokens[PROMPT_TOKENS:]:
        logits = model.step(token)
    return logits


def drift_row(work: str, logits: Mapping[str, torch.Tensor], exact: torch.Tensor) -> Row:
    """Quantized products round their activations to 8 bits, each side in its own way, so neither is the measure."""
    require_close(work, logits[OURS], exact, LOGIT_TOLERANCE)

    drifts = {name: 100 * drift(each, exact) for name, each in logits.items()}
    peer = min(drifts.keys() - {OURS}, key=drifts.__getitem__)
    ours, theirs = drifts[OURS], drifts[peer]
    return Row(f"{work}, drift", figure(ours, "%"), f"{peer} {figure(theirs, '%')}", theirs / ours, None)


def compare(shape: LlamaShape, kind: str, path: Path, models: Mapping[str, AnyModel]) -> Iterator[Row]:
    tokens = torch.randint(shape.vocabulary, (PROMPT_TOKENS + STEPS,)).tolist()
    cost = partial(shape.cost, "cpu", stored=None if kind == "bf16" else path.stat().st_size)
    phases = {
        f"prefill of {PROMPT_TOKENS}": (prefill, PROMPT_TOKENS, 1.0, cost(PROMPT_TOKENS)),
        "decode": (decode, STEPS, 1.05, cost(1, PROMPT_TOKENS) * STEPS),
    }
    exact = exact_logits(path, shape, tokens, [PROMPT_TOKENS - 1, len(tokens) - 1])

    for (phase, (run, count, must, least)), expected in zip(phases.items(), exact, strict=True):
        work = f"{shape.name}, {kind}, {phase}"
        contenders = {name: partial(run, model, tokens) for name, model in models.items()}

        yield drift_row(work, {name: contender() for name, contender in contenders.items()}, expected)
        yield timed_row(work, race(contenders), must, "tokens/s", count, least)


def rows_for(wick: Wick, shape: LlamaShape, kind: str, ours: Path, theirs: Path) -> Iterator[Row]:
    """llama.cpp repacks the types that it can, as it does by default."""
    open_peer = partial(llama_peer.Model, theirs, shape, PROMPT_TOKENS + STEPS, wick.c.wk_get_num_threads())
    with ExitStack() as stack:
        models: dict[str, AnyModel] = {
            OURS: Model(wick, ours),
            "llama.cpp": open_peer(flash_attention=False),
            "llama.cpp (flash)": open_peer(flash_attention=True),
        }
        for model in models.values():
            stack.enter_context(closing(model))
        yield from compare(shape, kind, theirs, models)


def model_rows(wick: Wick, shape: LlamaShape, folder: Path, quantized: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        converted = Path(scratch) / "model.gguf"
        llama_peer.write_gguf(converted, shape, folder / "model.safetensors")
        if not quantized:
            yield from rows_for(wick, shape, "bf16", folder, converted)

        for kind in QUANTIZED if quantized else ():
            path = llama_files.quantize(converted, Path(scratch) / f"{kind}.gguf", kind, wick.c.wk_get_num_threads())
            yield from rows_for(wick, shape, kind, path, path)
            path.unlink()


def write_random_model(folder: Path, shape: LlamaShape) -> None:
    """With the spread that transformers gives new weights."""
    weights = {
        name: (torch.ones(sizes) if len(sizes) == 1 else torch.empty(sizes).normal_(std=0.02)).bfloat16()
        for name, sizes in shape.weight_shapes().items()
    }
    save_file(weights, folder / "model.safetensors")
    shape.write_config(folder)


def small_rows(wick: Wick, quantized: bool = False) -> Iterator[Row]:
    disable_progress_bars()
    hf_hub_download(SMOLLM2, "config.json")
    weights = Path(hf_hub_download(SMOLLM2, "model.safetensors"))
    yield from model_rows(wick, LLAMA_135M, weights.parent, quantized)


def large_rows(wick: Wick, quantized: bool = False) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        write_random_model(Path(folder), LLAMA_1B)
        yield from model_rows(wick, LLAMA_1B, Path(folder), quantized)
