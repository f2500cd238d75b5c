"""A token classifier in the shape of DeBERTa-v3-base, with random weights, for transformers and for Wick."""

import ctypes
import tempfile
from ctypes import c_size_t, c_void_p

import torch
import transformers
from transformers import DebertaV2Config, DebertaV2ForTokenClassification

from binding import MODEL_SIGNATURES, ModelOptions, Wick, load_library
from ceilings import Cost
from shapes import encoder_cost

NAME = "DeBERTa-v3-base"
CONFIG = {
    "vocab_size": 128100,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "relative_attention": True,
    "position_buckets": 256,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "pos_att_type": ["p2c", "c2p"],
    "position_biased_input": False,
    "num_labels": 9,
}
SIGNATURES = MODEL_SIGNATURES | {"wk_run_encoder": (c_void_p, c_void_p, c_void_p, c_size_t, c_size_t, c_void_p)}


class Peer(torch.nn.Module):
    """Takes ids to logits."""

    def __init__(self) -> None:
        super().__init__()
        self.model = DebertaV2ForTokenClassification(DebertaV2Config(**CONFIG))
        self.eval().requires_grad_(False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.model(ids).logits


def random_ids(batch: int, length: int) -> torch.Tensor:
    return torch.randint(CONFIG["vocab_size"], (batch, length), dtype=torch.int32)


def cost(device: str, dtype: torch.dtype, batch: int, length: int) -> Cost:
    return encoder_cost(device, dtype, batch, length, products_a_score=4)


class Encoder:
    """Wick's copy of a peer, in the same dtype."""

    def __init__(self, wick: Wick, peer: Peer) -> None:
        self.wick = wick
        self.c = load_library("wick-models", SIGNATURES)
        transformers.logging.disable_progress_bar()
        with tempfile.TemporaryDirectory() as folder:
            peer.model.save_pretrained(folder)
            source = wick.require(self.c.wk_source_open(folder.encode(), None))
            self.model = wick.require(
                self.c.wk_model_open(source, ModelOptions(ctypes.sizeof(ModelOptions), wick.device))
            )
            self.c.wk_source_close(source)

    def __call__(self, ids: torch.Tensor) -> torch.Tensor:
        """From i32 ids on the host to f32 logits on the host."""
        with self.wick.scope():
            return self.wick.read(self.c.wk_run_encoder(self.model, ids.data_ptr(), *ids.shape, None))

    def close(self) -> None:
        self.c.wk_model_close(self.model)
