"""Llama models with random weights on the CPU, beside llama.cpp: by threads, and by batch, prompt and context."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from binding import Wick
from llama_gguf import random_file
from llama_race import Contenders, opened, prefills, race, require_agreement, steps, with_faster_peer
from shapes import LLAMA_1B, LLAMA_135M, LlamaShape
from table import OURS, Row, timed_row

ROW_SECONDS = 0.4
PROMPT_TOKENS = 64

BATCHES = (2, 4, 8, 16)
SHORT_PROMPTS = (4, 16, 40)
LONG_CONTEXT = 4096
NO_CLIFF = 0.7

# In the whole model's proportions, since llama.cpp would take minutes to fill that one's long context.
EIGHTH_OF_1B = replace(LLAMA_1B, name="1/8 of Llama 1B", layers=2, vocabulary=LLAMA_1B.vocabulary // 8)


def thread_rows(wick: Wick, shape: LlamaShape, kind: str, path: Path) -> Iterator[Row]:
    """From all of the threads down to one. Our logits must be the same, to the bit, with each number."""
    most = wick.c.wk_get_num_threads()
    counts = sorted({most, *(2**power for power in range(most.bit_length()))}, reverse=True)
    tokens = torch.randint(shape.vocabulary, (PROMPT_TOKENS + 1,)).tolist()

    with opened(wick, path, path, len(tokens)) as models:
        phases = {
            f"prefill of {PROMPT_TOKENS}": (prefills(models, tokens[:-1]), PROMPT_TOKENS),
            "decode": (steps(models, tokens[-1:], PROMPT_TOKENS), 1),
        }
        for phase, (every_contender, count) in phases.items():
            work = f"{shape.name}, {kind}, {phase}"
            logits = require_agreement(work, every_contender)
            contenders = with_faster_peer(every_contender, race(every_contender, 0))

            for threads in counts:
                for model in models.values():
                    model.set_threads(threads)
                if not torch.equal(contenders[OURS](), logits):
                    raise SystemExit(f"{work}: the logits of {threads} threads differ from those of {most}")
                yield timed_row(f"{work}, threads: {threads}", race(contenders, ROW_SECONDS), 1.0, "tokens/s", count)

            for model in models.values():
                model.set_threads(most)


def scaling_rows(wick: Wick) -> Iterator[Row]:
    for shape in (LLAMA_135M, LLAMA_1B):
        for kind in ("Q4_K_M", "Q8_0", "bf16"):
            with random_file(shape, kind) as path:
                yield from thread_rows(wick, shape, kind, path)


def checked_row(work: str, contenders: Contenders, tokens: int) -> Row:
    require_agreement(work, contenders)
    return timed_row(work, race(contenders, ROW_SECONDS, 3), NO_CLIFF, "tokens/s", tokens)


def size_rows_for(wick: Wick, shape: LlamaShape, kind: str, path: Path) -> Iterator[Row]:
    name = f"{shape.name}, {kind}"
    tokens = torch.randint(shape.vocabulary, (LONG_CONTEXT + PROMPT_TOKENS,)).tolist()

    for batch in BATCHES:
        with opened(wick, path, path, SHORT_PROMPTS[1] + 1, batch) as models:
            require_agreement(name, prefills(models, tokens[: SHORT_PROMPTS[1]]))
            yield checked_row(f"{name}, decode, batch {batch}", steps(models, tokens[-batch:], SHORT_PROMPTS[1]), batch)

    with opened(wick, path, path, len(tokens)) as models:
        for count in SHORT_PROMPTS:
            yield checked_row(f"{name}, prefill of {count}", prefills(models, tokens[:count]), count)

        require_agreement(name, prefills(models, tokens[:LONG_CONTEXT]))
        more = prefills(models, tokens[LONG_CONTEXT:], LONG_CONTEXT)
        yield checked_row(f"{name}, prefill of {PROMPT_TOKENS} after {LONG_CONTEXT}", more, PROMPT_TOKENS)
        yield checked_row(f"{name}, decode after {LONG_CONTEXT}", steps(models, tokens[-1:], LONG_CONTEXT), 1)


def size_rows(wick: Wick) -> Iterator[Row]:
    for kind in ("Q4_K_M", "bf16"):
        with random_file(EIGHTH_OF_1B, kind) as path:
            yield from size_rows_for(wick, EIGHTH_OF_1B, kind, path)
