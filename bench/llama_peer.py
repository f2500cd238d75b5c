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

import gguf
import torch
from safetensors.torch import load_file

from shapes import LlamaShape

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


def write_gguf(path: Path, shape: LlamaShape, safetensors: Path) -> None:
    """Converts bf16 weights. The file has no tokenizer."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(shape.layers)
    writer.add_context_length(shape.context)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.feed_forward)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_rope_freq_base(shape.rope_theta)
    writer.add_layer_norm_rms_eps(shape.epsilon)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape.layers)
    for name, values in load_file(safetensors).items():
        # llama.cpp's RoPE pairs neighbouring channels, where transformers' pairs the halves of a head.
        if "q_proj" in name or "k_proj" in name:
            values = values.view(-1, 2, shape.head_dim // 2, shape.hidden).transpose(1, 2).reshape(values.shape)

        new_name = names.get_name(name, try_suffixes=[".weight"])
        if values.dim() == 1:
            writer.add_tensor(new_name, values.float().numpy())
        else:
            writer.add_tensor(new_name, values.view(torch.uint8).numpy(), raw_dtype=gguf.GGMLQuantizationType.BF16)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Model:
    """The counterpart of binding.Model."""

    def __init__(self, path: Path, shape: LlamaShape, length: int, threads: int, flash_attention: bool) -> None:
        self.c = package()
        self.vocabulary = shape.vocabulary

        options = self.c.llama_context_default_params()
        options.n_ctx = length
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(flash_attention)

        self.model = self.c.llama_model_load_from_file(bytes(path), self.c.llama_model_default_params())
        self.context = self.model and self.c.llama_init_from_model(self.model, options)
        if not self.context:
            raise SystemExit(f"llama.cpp cannot load {path}")

    def feed(self, tokens: Sequence[int]) -> torch.Tensor:
        ids = (ctypes.c_int32 * len(tokens))(*tokens)
        if self.c.llama_decode(self.context, self.c.llama_batch_get_one(ids, len(ids))):
            raise SystemExit("llama_decode failed")

        address = ctypes.addressof(self.c.llama_get_logits_ith(self.context, -1).contents)
        return torch.frombuffer((ctypes.c_float * self.vocabulary).from_address(address), dtype=torch.float32)

    def step(self, token: int) -> torch.Tensor:
        return self.feed([token])

    def rewind(self, count: int) -> None:
        self.c.llama_memory_seq_rm(self.c.llama_get_memory(self.context), 0, count, -1)

    def close(self) -> None:
        self.c.llama_free(self.context)
        self.c.llama_model_free(self.model)
