"""transformers' Llama on an NVIDIA GPU, at its fastest for each phase."""

import copy
import time

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, StaticCache

from shapes import LlamaShape

WARM_UP_STEPS = 3


def random_llama(shape: LlamaShape) -> torch.nn.Module:
    with torch.device("cuda"):
        model: torch.nn.Module = AutoModelForCausalLM.from_config(LlamaConfig(**shape.config()), dtype=torch.bfloat16)
    return model.eval()


def eager_prefill(model: torch.nn.Module, prompt: torch.Tensor) -> torch.Tensor:
    """Fills a cache, and brings the last position's logits to the host."""
    logits: torch.Tensor = model(prompt[None], use_cache=True, logits_to_keep=1).logits
    return logits[0, 0].float().cpu()


def exact_logits(model: torch.nn.Module, prompt: torch.Tensor) -> torch.Tensor:
    """The last position's logits, computed in f32."""
    logits = eager_prefill(copy.deepcopy(model).float(), prompt)
    torch.cuda.empty_cache()
    return logits


class CompiledDecoder:
    """A greedy step over a static cache, compiled whole by torch.compile and replayed as one CUDA graph."""

    def __init__(self, model: torch.nn.Module, capacity: int) -> None:
        self.model = model
        self.cache = StaticCache(config=model.config, max_cache_len=capacity)
        self.token = torch.zeros(1, 1, dtype=torch.long, device="cuda")
        self.token_on_host = self.token.cpu().pin_memory()
        self.copied = torch.Event("cuda")
        self.graph = torch.cuda.CUDAGraph()
        self.prompt_length = 0

        self.feed([0])
        step = torch.compile(self._step, fullgraph=True)
        for _ in range(WARM_UP_STEPS):
            step()
        with torch.cuda.graph(self.graph):
            self.logits = step()

    def _step(self) -> torch.Tensor:
        logits: torch.Tensor = self.model(self.token, past_key_values=self.cache, use_cache=True).logits
        self.token.copy_(logits.argmax(-1))
        return logits

    def _start_from(self, token: int) -> None:
        self.token.fill_(token)
        for layer in self.cache.layers:
            layer.cumulative_length.fill_(self.prompt_length)

    def feed(self, prompt: list[int]) -> None:
        self.cache.reset()
        self.model(torch.tensor([prompt], device="cuda"), past_key_values=self.cache, use_cache=True, logits_to_keep=1)
        self.prompt_length = len(prompt)

    def logits_after(self, token: int) -> torch.Tensor:
        self._start_from(token)
        self.graph.replay()
        return self.logits[0, 0].float().cpu()

    def _start_timing(self, token: int) -> float:
        self._start_from(token)
        torch.cuda.synchronize()
        return time.perf_counter()

    def decode(self, token: int, steps: int) -> float:
        """The seconds of steps whose tokens each reach the host before the next one starts."""
        start = self._start_timing(token)
        for _ in range(steps):
            self.graph.replay()
            self.token.item()
        return time.perf_counter() - start

    def decode_ahead(self, token: int, steps: int) -> float:
        """The same with the next step queued before the host waits for a token, as Wick does."""
        start = self._start_timing(token)
        self.graph.replay()
        for left in reversed(range(steps)):
            self.token_on_host.copy_(self.token, non_blocking=True)
            self.copied.record()
            if left:
                self.graph.replay()
            self.copied.synchronize()
            self.token_on_host.item()
        return time.perf_counter() - start
