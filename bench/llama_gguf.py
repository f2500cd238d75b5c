"""GGUF files of Llama models, without a tokenizer: converted from bf16 weights, or made up in any type."""

import functools
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import gguf
import numpy as np
import torch
from safetensors.torch import load_file

import ggml
from shapes import LlamaShape

# A weight's name in transformers, ggml's name for its type, and its values: f32, or else a row of bytes for each row.
Weight = tuple[str, str, np.ndarray]

# Random weights are drawn from this many runs of values, since quantizing a billion would take minutes.
RUNS = 4096
LONG_BLOCK = 256
SHORT_BLOCK = 32


def write(path: Path, shape: LlamaShape, weights: Iterable[Weight]) -> Path:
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
    for name, kind, values in weights:
        writer.add_tensor(names.get_name(name, [".weight"]), values, raw_dtype=gguf.GGMLQuantizationType[kind])

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def converted(shape: LlamaShape, name: str, values: torch.Tensor) -> Weight:
    if values.dim() == 1:
        return name, "F32", values.float().numpy()

    # llama.cpp's RoPE pairs neighbouring channels, where transformers' pairs the halves of a head.
    if "q_proj" in name or "k_proj" in name:
        values = values.view(-1, 2, shape.head_dim // 2, shape.hidden).transpose(1, 2).reshape(values.shape)
    return name, "BF16", values.view(torch.uint8).numpy()


def convert(path: Path, shape: LlamaShape, safetensors: Path) -> Path:
    return write(path, shape, (converted(shape, name, values) for name, values in load_file(safetensors).items()))


def type_in_mix(mix: str, shape: LlamaShape, name: str, columns: int) -> str:
    """The type that llama-quantize gives a matrix in BF16, Q8_0, Q4_0 or Q4_K_M."""
    kind = mix.removesuffix("_M")
    if name == ("model.embed_tokens.weight" if shape.tied else "lm_head.weight") and kind.startswith("Q4"):
        kind = "Q6_K"
    elif mix.endswith("_M") and ("v_proj" in name or "down_proj" in name):
        layer, eighth = int(name.split(".")[2]), shape.layers // 8
        if not eighth <= layer < 7 * shape.layers // 8 or (layer - eighth) % 3 == 2:
            kind = "Q6_K"
    return {"Q4_K": "Q5_0", "Q6_K": "Q8_0"}.get(kind, kind) if columns % LONG_BLOCK else kind


@functools.cache
def random_runs(kind: str, length: int) -> np.ndarray:
    """With the spread that transformers gives new weights."""
    values = np.random.default_rng(0).standard_normal((RUNS, length), dtype=np.float32) * np.float32(0.02)
    return ggml.quantize(torch.from_numpy(values), kind).numpy().reshape(RUNS, -1)


def random_weights(shape: LlamaShape, mix: str) -> Iterable[Weight]:
    generator = np.random.default_rng(0)
    for name, sizes in shape.weight_shapes().items():
        if len(sizes) == 1:
            yield name, "F32", np.ones(sizes, np.float32)
            continue

        rows, columns = sizes
        kind = type_in_mix(mix, shape, name, columns)
        length = SHORT_BLOCK if columns % LONG_BLOCK else LONG_BLOCK
        choices = generator.integers(RUNS, size=rows * columns // length)
        yield name, kind, random_runs(kind, length).take(choices, axis=0).reshape(rows, -1)


@contextmanager
def random_file(shape: LlamaShape, mix: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield write(Path(folder) / "model.gguf", shape, random_weights(shape, mix.upper()))
