"""SigLIP-base's vision tower with random weights, for transformers and for Wick: from pixels to a unit embedding."""

import ctypes
import tempfile
from ctypes import c_int, c_void_p

import torch
from transformers import SiglipConfig, SiglipModel

from binding import MODEL_SIGNATURES, ModelOptions, Shape, Wick, load_library
from ceilings import Cost
from shapes import encoder_cost

NAME = "SigLIP-base"
SIDE = 224
SIGNATURES = MODEL_SIGNATURES | {
    "wk_from_data": (c_void_p, c_void_p, c_int, Shape, c_void_p),
    "wk_embed_pixels": (c_void_p, c_void_p, c_void_p),
}


def random_model() -> torch.nn.Module:
    """Its text tower, which is not timed, is small."""
    text = {"num_hidden_layers": 1, "bos_token_id": None, "eos_token_id": None}
    model: torch.nn.Module = SiglipModel(SiglipConfig(text_config=text))
    return model.eval().requires_grad_(False)


def random_pixels(count: int) -> torch.Tensor:
    return torch.randn(count, 3, SIDE, SIDE)


def cost(device: str, dtype: torch.dtype, images: int) -> Cost:
    return encoder_cost(device, dtype, images, (SIDE // 16) ** 2)


class Peer(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.vision = model.vision_model
        self.eval()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(self.vision(pixels).pooler_output.float(), dim=-1)


class Tower:
    """A copy of a model, and of pixels that are on the host, on Wick's device. A call gives embeddings on the host."""

    def __init__(self, wick: Wick, model: torch.nn.Module, pixels: torch.Tensor) -> None:
        self.wick = wick
        self.c = load_library("wick-models", SIGNATURES)
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            source = wick.require(self.c.wk_source_open(folder.encode(), None))
            options = ModelOptions(ctypes.sizeof(ModelOptions), wick.device)
            self.model = wick.require(self.c.wk_model_open(source, options))
            self.c.wk_source_close(source)

        shape = Shape(pixels.dim(), tuple(pixels.shape))
        self.pixels = self.c.wk_from_data(wick.device, wick.dtype(pixels.dtype), shape, pixels.data_ptr())

    def __call__(self) -> torch.Tensor:
        with self.wick.scope():
            return self.wick.read(self.c.wk_embed_pixels(self.model, self.pixels))

    def close(self) -> None:
        self.c.wk_model_close(self.model)
