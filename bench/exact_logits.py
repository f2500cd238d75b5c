"""What a GGUF file's weights give in f32, by transformers and the gguf package."""

from pathlib import Path

import gguf
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from shapes import LlamaShape


def exact_logits(path: Path, shape: LlamaShape, tokens: list[int], positions: list[int]) -> torch.Tensor:
    model = LlamaForCausalLM(LlamaConfig.from_dict(shape.config())).float()
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape.layers)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}

    with torch.no_grad():
        for name, parameter in model.named_parameters():
            tensor = stored[str(names.get_name(name, try_suffixes=[".weight"]))]
            values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
            if "q_proj" in name or "k_proj" in name:
                values = values.view(-1, shape.head_dim // 2, 2, shape.hidden).transpose(1, 2)
            parameter.copy_(values.reshape(parameter.shape))

        logits: torch.Tensor = model(torch.tensor([tokens]), logits_to_keep=torch.tensor(positions)).logits[0]
    return logits
