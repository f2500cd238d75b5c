"""Linear layers, embeddings and low-rank adapters."""

from typing import Any, Self

from .. import _C
from .._grad_mode import no_grad
from .._tensor import Tensor
from .._types import Device, DType
from . import functional, init
from ._activations import Dropout
from ._module import Module
from .parameter import Parameter

__all__ = ["Embedding", "Linear", "LoRA"]


def new_parameter(*shape: int, device: Device | None, dtype: DType | None) -> Parameter:
    return Parameter(_C.empty(shape, device=device, dtype=dtype))


class Linear(Module):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = new_parameter(out_features, in_features, device=device, dtype=dtype)
        self.register_parameter("bias", new_parameter(out_features, device=device, dtype=dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._as_layers_do(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return _C._linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class Embedding(Module):
    _shown = "num_embeddings", "embedding_dim", "padding_idx"
    _unnamed, _usual = 2, {"padding_idx": None}

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        functional._refuse("Embedding", max_norm=max_norm, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"padding_idx {padding_idx} is not among {num_embeddings} embeddings")

        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        table = _C.empty(num_embeddings, embedding_dim, device=device, dtype=dtype) if _weight is None else _weight
        self.weight = Parameter(table, not _freeze)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None, **options: Any
    ) -> Self:
        entries, width = embeddings.shape
        return cls(entries, width, padding_idx, _weight=embeddings, _freeze=freeze, **options)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        return functional.embedding(input, self.weight, self.padding_idx)


class LoRA(Module):
    """Freezes a linear layer, and adds an adapter that starts out adding nothing. The names are PEFT's."""

    _shown = ("scale",)

    def __init__(
        self,
        base_layer: Linear,
        rank: int,
        alpha: float | None = None,
        dropout: float = 0.0,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if rank < 1:
            raise ValueError(f"the rank must be positive, not {rank}")

        weight = base_layer.weight
        dtype = dtype or (None if weight.is_quantized else weight.dtype)
        self.scale = 1.0 if alpha is None else alpha / rank
        self.lora_dropout = Dropout(dropout)
        self.base_layer = base_layer.requires_grad_(False)
        self.lora_A = Linear(weight.size(1), rank, False, weight.device, dtype)
        self.lora_B = Linear(rank, weight.size(0), False, weight.device, dtype)
        init.zeros_(self.lora_B.weight)

    def forward(self, input: Tensor) -> Tensor:
        change = _C._lora(self.lora_dropout(input), self.lora_A.weight, self.lora_B.weight, self.scale)
        return self.base_layer(input) + change

    def merged(self) -> Linear:
        """A new layer that does the work of both."""
        base = self.base_layer
        merged = Linear(0, 0, False)
        merged.in_features, merged.out_features = base.in_features, base.out_features
        with no_grad():
            merged.weight = Parameter(_C._lora_merge(base.weight, self.lora_A.weight, self.lora_B.weight, self.scale))
            merged.register_parameter("bias", None if base.bias is None else Parameter(base.bias.clone()))
        return merged
