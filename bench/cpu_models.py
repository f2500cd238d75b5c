"""Prefill and decode of Llama models on the CPU, beside llama.cpp: in bf16, and quantized."""

import tempfile
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.utils import disable_progress_bars
from tokenizers import Tokenizer

import llama_files
import llama_gguf
from binding import Wick
from exact_logits import exact_logits
from llama_race import LOGIT_TOLERANCE, Contenders, opened, prefills, race, steps, with_faster_peer
from shapes import LLAMA_1B, LLAMA_135M, SMOLLM2, LlamaShape
from table import OURS, Row, figure, timed_row
from timing import drift, require_close

PROMPT_TOKENS = 256
QUANTIZED = ("Q8_0", "Q4_0", "Q4_K_M")
ROW_SECONDS = 3
LEAST_ROUNDS = 3


def drift_row(work: str, logits: Mapping[str, torch.Tensor], exact: torch.Tensor) -> Row:
    """Quantized products round their activations to 8 bits, each side in its own way, so neither is the measure."""
    require_close(work, logits[OURS], exact, LOGIT_TOLERANCE)

    drifts = {name: 100 * drift(each, exact) for name, each in logits.items()}
    peer = min(drifts.keys() - {OURS}, key=drifts.__getitem__)
    ours, theirs = drifts[OURS], drifts[peer]
    return Row(f"{work}, drift", figure(ours, "%"), f"{peer} {figure(theirs, '%')}", theirs / ours, None)


def first_calls(contenders: Contenders) -> tuple[dict[str, torch.Tensor], dict[str, float]]:
    """Each contender's logits, and its seconds."""
    logits, seconds = {}, {}
    for name, contender in contenders.items():
        start = time.perf_counter()
        logits[name] = contender()
        seconds[name] = time.perf_counter() - start
    return logits, seconds


def rows_for(wick: Wick, shape: LlamaShape, kind: str, ours: Path, theirs: Path, tokens: list[int]) -> Iterator[Row]:
    exact = exact_logits(theirs, shape, tokens, [PROMPT_TOKENS - 1, PROMPT_TOKENS])
    cost = partial(shape.cost, "cpu", stored=None if kind == "bf16" else theirs.stat().st_size)

    with opened(wick, ours, theirs, len(tokens)) as models:
        work = f"{shape.name}, {kind}, prefill of {PROMPT_TOKENS}"
        contenders = prefills(models, tokens[:PROMPT_TOKENS])
        logits, seconds = first_calls(contenders)
        yield drift_row(work, logits, exact[0])

        # A prefill takes long, so only the faster of llama.cpp's two settings goes on.
        seconds = race(with_faster_peer(contenders, seconds), ROW_SECONDS, LEAST_ROUNDS)
        yield timed_row(work, seconds, 1.0, "tokens/s", PROMPT_TOKENS, cost(PROMPT_TOKENS))

        work = f"{shape.name}, {kind}, decode"
        contenders = steps(models, tokens[PROMPT_TOKENS:], PROMPT_TOKENS)
        yield drift_row(work, first_calls(contenders)[0], exact[1])
        yield timed_row(work, race(contenders, ROW_SECONDS, LEAST_ROUNDS), 1.05, "tokens/s", 1, cost(1, PROMPT_TOKENS))


def small_rows(wick: Wick, quantized: bool = False) -> Iterator[Row]:
    """Real weights, which llama.cpp quantizes, and real text. Random tokens can give them outsize errors."""
    disable_progress_bars()
    hf_hub_download(SMOLLM2, "config.json")
    weights = Path(hf_hub_download(SMOLLM2, "model.safetensors"))
    tokenizer = Tokenizer.from_file(hf_hub_download(SMOLLM2, "tokenizer.json"))
    tokens = tokenizer.encode(topics["execmodel"]).ids[: PROMPT_TOKENS + 1]

    with tempfile.TemporaryDirectory() as folder:
        converted = llama_gguf.convert(Path(folder) / "model.gguf", LLAMA_135M, weights)
        if not quantized:
            yield from rows_for(wick, LLAMA_135M, "bf16", weights.parent, converted, tokens)

        for kind in QUANTIZED if quantized else ():
            path = llama_files.quantize(converted, Path(folder) / f"{kind}.gguf", kind, wick.c.wk_get_num_threads())
            yield from rows_for(wick, LLAMA_135M, kind, path, path, tokens)


def large_rows(wick: Wick, quantized: bool = False) -> Iterator[Row]:
    for kind in QUANTIZED if quantized else ("bf16",):
        with llama_gguf.random_file(LLAMA_1B, kind) as path:
            tokens = torch.randint(LLAMA_1B.vocabulary, (PROMPT_TOKENS + 1,)).tolist()
            yield from rows_for(wick, LLAMA_1B, kind, path, path, tokens)
