"""The shapes of the models that are measured."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import torch

from ceilings import Cost


@dataclass(frozen=True)
class LlamaShape:
    name: str
    layers: int
    hidden: int
    feed_forward: int
    heads: int
    kv_heads: int
    vocabulary: int
    tied: bool
    rope_theta: float
    context: int = 8192
    epsilon: float = 1e-5

    @property
    def head_dim(self) -> int:
        return self.hidden // self.heads

    @property
    def cache_bytes_per_token(self) -> int:
        """In bf16."""
        return 2 * 2 * self.layers * self.kv_heads * self.head_dim

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """By the names that transformers uses."""
        keys = self.kv_heads * self.head_dim
        layer = {
            "input_layernorm": (self.hidden,),
            "self_attn.q_proj": (self.hidden, self.hidden),
            "self_attn.k_proj": (keys, self.hidden),
            "self_attn.v_proj": (keys, self.hidden),
            "self_attn.o_proj": (self.hidden, self.hidden),
            "post_attention_layernorm": (self.hidden,),
            "mlp.gate_proj": (self.feed_forward, self.hidden),
            "mlp.up_proj": (self.feed_forward, self.hidden),
            "mlp.down_proj": (self.hidden, self.feed_forward),
        }
        modules = {"model.embed_tokens": (self.vocabulary, self.hidden), "model.norm": (self.hidden,)}
        modules |= {f"model.layers.{i}.{name}": sizes for i in range(self.layers) for name, sizes in layer.items()}
        if not self.tied:
            modules["lm_head"] = (self.vocabulary, self.hidden)
        return {f"{name}.weight": sizes for name, sizes in modules.items()}

    @property
    def weight_bytes(self) -> int:
        """In bf16."""
        return 2 * sum(math.prod(sizes) for sizes in self.weight_shapes().values())

    def cost(self, device: str, tokens: int, cached: int = 0, stored: int | None = None) -> Cost:
        """Of a pass over `tokens` that ends in one row of logits. `stored` is the bytes of quantized weights."""
        table = self.vocabulary * self.hidden
        values = self.weight_bytes // 2
        used = values - (0 if self.tied else table)
        read = (stored or self.weight_bytes) * used / values + cached * self.cache_bytes_per_token

        attention = self.layers * self.hidden * (2 * cached + tokens)
        operations = 2 * (tokens * (used - table + attention) + table)
        return Cost(device, read, operations, torch.int8 if stored else torch.bfloat16)

    def config(self) -> dict[str, object]:
        return {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "dtype": "bfloat16",
            "num_hidden_layers": self.layers,
            "hidden_size": self.hidden,
            "intermediate_size": self.feed_forward,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "vocab_size": self.vocabulary,
            "tie_word_embeddings": self.tied,
            "rope_theta": self.rope_theta,
            "max_position_embeddings": self.context,
            "rms_norm_eps": self.epsilon,
        }

    def write_config(self, folder: Path) -> None:
        """Makes `folder` a model for `wick bench --random-weights`."""
        (folder / "config.json").write_text(json.dumps(self.config()), encoding="utf-8")


def encoder_cost(device: str, dtype: torch.dtype, batch: int, length: int, products_a_score: int = 2) -> Cost:
    """Of the twelve layers that DeBERTa-v3-base and SigLIP-base both have."""
    layers, width = 12, 768
    weights = layers * 12 * width**2
    operations = 2 * batch * length * (weights + layers * products_a_score * length * width)
    return Cost(device, weights * dtype.itemsize, operations, dtype)


SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

# SmolLM2-135M, Llama-3.2-1B and Llama-3-8B.
LLAMA_135M = LlamaShape("Llama 135M", 30, 576, 1536, 9, 3, 49152, tied=True, rope_theta=1e5)
LLAMA_1B = LlamaShape("Llama 1B", 16, 2048, 8192, 32, 8, 128256, tied=True, rope_theta=5e5)
LLAMA_8B = LlamaShape("Llama 8B", 32, 4096, 14336, 32, 8, 128256, tied=False, rope_theta=5e5)
