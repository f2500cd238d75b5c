"""llama.cpp on GGUF files: its quantizer, its tokenizer, and its perplexity."""

import ctypes
import math
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType

import gguf
import numpy as np

from llama_peer import package

# llama-quantize takes these names for its mixes. With --pure it stores every matrix in the type itself, as Wick does.
PURE = {"Q2_K": "Q2_K", "Q3_K": "Q3_K_S", "Q4_K": "Q4_K_S", "Q5_K": "Q5_K_S"}


def quantize(source: Path, path: Path, kind: str, threads: int = 1) -> Path:
    """Calls what llama-quantize calls, with the options under which a type's name means what it does in Wick."""
    c = package()
    options = c.llama_model_quantize_default_params()
    options.nthread = threads
    options.ftype = gguf.LlamaFileType[f"MOSTLY_{PURE.get(kind, kind)}"]
    if kind in PURE:
        shapes = {tensor.name: tensor.shape for tensor in gguf.GGUFReader(source).tensors}
        output = gguf.GGMLQuantizationType["Q8_0" if shapes["token_embd.weight"][0] % 256 else "Q6_K"]
        options.pure = True
        setattr(options, "output_tensor_type" if "output.weight" in shapes else "token_embedding_type", output)

    if c.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options)):
        raise SystemExit(f"llama.cpp cannot quantize {source}")
    return path


class Model:
    def __init__(self, path: Path, length: int, threads: int = 1) -> None:
        self.c = package()
        options = self.c.llama_context_default_params()
        options.n_ctx = options.n_batch = length
        options.n_threads = options.n_threads_batch = threads

        self.model = self.c.llama_model_load_from_file(bytes(path), self.c.llama_model_default_params())
        self.context = self.model and self.c.llama_init_from_model(self.model, options)
        if not self.context:
            raise SystemExit(f"llama.cpp cannot load {path}")
        self.vocabulary = self.c.llama_model_get_vocab(self.model)

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.c.llama_free(self.context)
        self.c.llama_model_free(self.model)

    def encode(self, text: str, special_tokens: bool = True) -> list[int]:
        data = text.encode()
        ids = (ctypes.c_int32 * (3 * len(data) + 8))()
        return ids[: self.c.llama_tokenize(self.vocabulary, data, len(data), ids, len(ids), True, special_tokens)]

    def logits(self, tokens: Sequence[int], first: int = 0) -> np.ndarray:
        """At each position from `first` on, starting from an empty cache."""
        self.c.llama_memory_clear(self.c.llama_get_memory(self.context), True)
        batch = self.c.llama_batch_init(len(tokens), 0, 1)
        batch.n_tokens = len(tokens)
        for at, token in enumerate(tokens):
            batch.token[at], batch.pos[at], batch.logits[at] = token, at, at >= first
            batch.n_seq_id[at], batch.seq_id[at][0] = 1, 0

        status = self.c.llama_decode(self.context, batch)
        self.c.llama_batch_free(batch)
        if status:
            raise SystemExit("llama_decode failed")
        shape = (len(tokens) - first, self.c.llama_vocab_n_tokens(self.vocabulary))
        return np.ctypeslib.as_array(self.c.llama_get_logits(self.context), shape).copy()

    def perplexity(self, text: str, window: int) -> float:
        """By the method of llama-perplexity, which the package does not include."""
        ids = self.encode(text, special_tokens=False)
        losses = []
        for start in range(0, len(ids) - window + 1, window):
            tokens = ids[start : start + window]
            if self.c.llama_vocab_get_add_bos(self.vocabulary):
                tokens[0] = self.c.llama_vocab_bos(self.vocabulary)

            for row, token in zip(self.logits(tokens, window // 2)[:-1], tokens[window // 2 + 1 :], strict=True):
                losses.append(math.log(np.exp(row - row.max()).sum(dtype=np.float64)) + float(row.max() - row[token]))
        return math.exp(sum(losses) / len(losses))
