"""Wick and llama.cpp on one Llama model on the CPU: opening both, checking their logits, and timing them in turns."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import torch

import llama_peer
from binding import Model, Wick
from table import OURS
from timing import ROUNDS, require_close, time_calls

AnyModel = Model | llama_peer.Model
Contenders = Mapping[str, Callable[[], torch.Tensor]]

# From the logits in f32. In bf16 Wick rounds every activation, as PyTorch does, and llama.cpp keeps them in f32.
LOGIT_TOLERANCE = 2**-4

# From each other. With random weights in Q4_K_M, llama.cpp's own logits are about 0.09 from those in f32.
PEER_TOLERANCE = LOGIT_TOLERANCE + 0.09

TURN_SECONDS = 0.06
SETTLE_SECONDS = 0.02  # longer than either side's threads spin


@contextmanager
def opened(wick: Wick, ours: Path, theirs: Path, length: int, batch: int = 1) -> Iterator[dict[str, AnyModel]]:
    """llama.cpp repacks the types that it can, as it does by default."""
    open_peer = partial(llama_peer.Model, theirs, length, wick.c.wk_get_num_threads(), batch=batch)
    with ExitStack() as stack:
        yield {
            OURS: stack.enter_context(closing(Model(wick, ours, batch))),
            "llama.cpp": stack.enter_context(closing(open_peer(flash_attention=False))),
            "llama.cpp (flash)": stack.enter_context(closing(open_peer(flash_attention=True))),
        }


def prefills(models: Mapping[str, AnyModel], tokens: Sequence[int], after: int = 0) -> Contenders:
    def prefill(model: AnyModel) -> torch.Tensor:
        model.rewind(after)
        return model.feed(tokens)

    return {name: partial(prefill, model) for name, model in models.items()}


def steps(models: Mapping[str, AnyModel], tokens: Sequence[int], after: int) -> Contenders:
    """With a token for each sequence."""

    def step(model: AnyModel) -> torch.Tensor:
        model.rewind(after)
        return model.step(*tokens)

    return {name: partial(step, model) for name, model in models.items()}


def short_turn(work: Callable[[], object]) -> float:
    """With no call to warm up, since one may take seconds."""
    time.sleep(SETTLE_SECONDS)
    return time_calls(work, TURN_SECONDS)


def race(contenders: Contenders, seconds: float, least_rounds: int = 1) -> dict[str, float]:
    """Each contender's median seconds over its turns, which stop early once `seconds` have passed."""
    deadline = time.perf_counter() + seconds
    rounds: list[dict[str, float]] = []
    while len(rounds) < least_rounds or (len(rounds) < ROUNDS and time.perf_counter() < deadline):
        rounds.append({name: short_turn(work) for name, work in contenders.items()})
    return {name: statistics.median(times[name] for times in rounds) for name in contenders}


def with_faster_peer(contenders: Contenders, seconds: Mapping[str, float]) -> Contenders:
    peer = min(seconds.keys() - {OURS}, key=seconds.__getitem__)
    return {name: contenders[name] for name in (OURS, peer)}


def require_agreement(work: str, contenders: Contenders) -> torch.Tensor:
    """Gives our logits."""
    logits = {name: contender() for name, contender in contenders.items()}
    for peer in logits.keys() - {OURS}:
        require_close(work, logits[OURS], logits[peer], PEER_TOLERANCE)
    return logits[OURS]
