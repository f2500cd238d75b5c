"""llama.cpp as a peer: built for this very CPU, and run on the same weights as Wick."""

import ctypes
import functools
import importlib
import importlib.util
import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

DISTRIBUTION = "llama-cpp-python"
VERSION = "0.3.38"


def install() -> None:
    if os.environ.get("INSTALL_MISSING") == "no":
        raise SystemExit(f"{sys.prefix} lacks {DISTRIBUTION}")

    # A wheel from elsewhere, or from pip's cache, would be built for another CPU.
    print(f"Building {DISTRIBUTION} into {sys.prefix}, which takes several minutes.", file=sys.stderr)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-cache-dir", "--no-binary", DISTRIBUTION]
    flags = {"CMAKE_ARGS": "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF"}
    subprocess.run([*pip, f"{DISTRIBUTION}=={VERSION}"], env=os.environ | flags, check=True)
    importlib.invalidate_caches()


@functools.cache
def package() -> Any:
    """The module llama_cpp, installed first if it is missing."""
    if not importlib.util.find_spec("llama_cpp"):
        install()

    # The package takes llama.cpp's warnings for errors, and a file with no tokenizer draws one.
    logging.getLogger(DISTRIBUTION).setLevel(logging.CRITICAL)
    llama = importlib.import_module("llama_cpp")
    llama.llama_backend_init()
    return llama


def describe() -> str:
    return f"{DISTRIBUTION} {package().__version__}: {package().llama_print_system_info().decode().strip(' |')}"


class Model:
    """The counterpart of binding.Model, with room for `length` tokens in each sequence."""

    def __init__(self, path: Path, length: int, threads: int, flash_attention: bool, batch: int = 1) -> None:
        self.c = package()
        self.batch = batch
        self.length = 0

        options = self.c.llama_context_default_params()
        options.n_ctx = options.n_batch = length * batch
        options.n_seq_max = batch
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(flash_attention)

        self.model = self.c.llama_model_load_from_file(bytes(path), self.c.llama_model_default_params())
        self.context = self.model and self.c.llama_init_from_model(self.model, options)
        if not self.context:
            raise SystemExit(f"llama.cpp cannot load {path}")
        self.vocabulary = self.c.llama_vocab_n_tokens(self.c.llama_model_get_vocab(self.model))
        self.inputs = self.c.llama_batch_init(length * batch, 0, 1)

    def feed(self, tokens: Sequence[int]) -> torch.Tensor:
        return self._extend([tokens] * self.batch)

    def step(self, *tokens: int) -> torch.Tensor:
        return self._extend([[token] for token in tokens])

    def rewind(self, count: int) -> None:
        self.c.llama_memory_seq_rm(self.c.llama_get_memory(self.context), -1, count, -1)
        self.length = count

    def set_threads(self, count: int) -> None:
        self.c.llama_set_n_threads(self.context, count, count)

    def close(self) -> None:
        self.c.llama_batch_free(self.inputs)
        self.c.llama_free(self.context)
        self.c.llama_model_free(self.model)

    def _extend(self, sequences: Sequence[Sequence[int]]) -> torch.Tensor:
        inputs, count = self.inputs, len(sequences[0])
        inputs.n_tokens = count * len(sequences)
        for at in range(inputs.n_tokens):
            sequence, place = divmod(at, count)
            inputs.token[at], inputs.pos[at] = sequences[sequence][place], self.length + place
            inputs.n_seq_id[at], inputs.seq_id[at][0], inputs.logits[at] = 1, sequence, place == count - 1

        if self.c.llama_decode(self.context, inputs):
            raise SystemExit("llama_decode failed")
        self.length += count

        address = ctypes.addressof(self.c.llama_get_logits_ith(self.context, -1).contents)
        return torch.frombuffer((ctypes.c_float * self.vocabulary).from_address(address), dtype=torch.float32)
