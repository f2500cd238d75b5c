"""What a GGUF file's weights give in f32, by transformers and ggml."""

from pathlib import Path

import gguf
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import ggml
from shapes import LlamaShape


def exact_logits(path: Path, shape: LlamaShape, tokens: list[int], positions: list[int]) -> torch.Tensor:
    config = LlamaConfig.from_dict(shape.config())
    with torch.device("meta"):
        model = LlamaForCausalLM(config)
    model.model.rotary_emb = type(model.model.rotary_emb)(config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape.layers)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    weights = {}
    for name, sizes in shape.weight_shapes().items():
        tensor = stored[str(names.get_name(name, try_suffixes=[".weight"]))]
        values = ggml.dequantize(tensor.data, tensor.tensor_type.name) if sizes[1:] else torch.tensor(tensor.data)
        if "q_proj" in name or "k_proj" in name:
            values = values.view(-1, shape.head_dim // 2, 2, shape.hidden).transpose(1, 2).reshape(sizes)
        weights[name] = values
    model.load_state_dict({"lm_head.weight": weights["model.embed_tokens.weight"]} | weights, assign=True)

    with torch.no_grad():
        logits: torch.Tensor = model(torch.tensor([tokens]), logits_to_keep=torch.tensor(positions)).logits[0]
    return logits
