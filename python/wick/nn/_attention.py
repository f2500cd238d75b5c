"""Multi-head attention as a module, with PyTorch's names for its weights."""

import math

from .. import _C
from .._tensor import Tensor
from .._types import Device, DType, bool_
from . import functional, init
from ._linear import Linear, new_parameter
from ._module import Module

__all__ = ["MultiheadAttention"]


def _additive(mask: Tensor, name: str, shapes: list[tuple[int, ...]], dtype: DType) -> Tensor:
    """Here, unlike in scaled_dot_product_attention, True hides a key."""
    if mask.shape not in shapes:
        wanted = " or ".join(str(list(shape)) for shape in shapes)
        raise RuntimeError(f"{name} must have the shape {wanted}, not {list(mask.shape)}; is batch_first as you mean?")
    if mask.dtype is bool_:
        return mask.new_zeros(mask.shape, dtype=dtype).masked_fill_(mask, -math.inf)
    if not mask.is_floating_point():
        raise RuntimeError(f"{name} must be of bools, with True where a key is hidden, or of floats; not {mask.dtype}")
    return mask.to(dtype)


class MultiheadAttention(Module):
    """With `need_weights=False` and no dropout it runs the fused attention, which never holds the scores."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        functional._refuse("MultiheadAttention", add_bias_kv=add_bias_kv, add_zero_attn=add_zero_attn)
        if embed_dim < 1 or num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"an embed_dim of {embed_dim} does not divide among {num_heads} heads")

        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if width is None else width for width in (kdim, vdim))
        self.dropout, self.batch_first = dropout, batch_first

        is_packed = self.kdim == self.vdim == embed_dim
        shapes = {
            "q_proj_weight": None if is_packed else (embed_dim, embed_dim),
            "k_proj_weight": None if is_packed else (embed_dim, self.kdim),
            "v_proj_weight": None if is_packed else (embed_dim, self.vdim),
            "in_proj_weight": (3 * embed_dim, embed_dim) if is_packed else None,
            "in_proj_bias": (3 * embed_dim,) if bias else None,
        }
        for name, shape in shapes.items():
            self.register_parameter(name, new_parameter(*shape, device=device, dtype=dtype) if shape else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)

        for name, each in self.named_parameters():
            if name.endswith("bias"):
                init.zeros_(each)
            elif name.endswith("_weight"):
                init.xavier_uniform_(each)

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key is value:
            return list(_C._linear(query, packed, bias).chunk(3, -1))

        weights = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight) if packed is None else packed.chunk(3)
        return list(map(_C._linear, (query, key, value), weights, [None] * 3 if bias is None else bias.chunk(3)))

    def _split_heads(self, x: Tensor) -> Tensor:
        """As [batch, heads, length, head_dim]."""
        heads = x.view(*x.shape[:-1], self.num_heads, self.head_dim)
        if x.ndim == 2:
            return heads.transpose(0, 1)[None]
        return heads.transpose(1, 2) if self.batch_first else heads.permute(1, 2, 0, 3)

    def _mask(
        self, q: Tensor, keys: int, attn_mask: Tensor | None, padding: Tensor | None, is_batched: bool
    ) -> Tensor | None:
        """What to add to the scores."""
        batch, heads, queries, _ = q.shape
        if attn_mask is not None:
            attn_mask = _additive(attn_mask, "attn_mask", [(queries, keys), (batch * heads, queries, keys)], q.dtype)
            attn_mask = attn_mask if attn_mask.ndim == 2 else attn_mask.reshape(batch, heads, queries, keys)
        if padding is None:
            return attn_mask

        padding = _additive(padding, "key_padding_mask", [(batch, keys) if is_batched else (keys,)], q.dtype)
        padding = padding.reshape(batch, 1, 1, keys)
        return padding if attn_mask is None else attn_mask + padding

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """`is_causal` promises that `attn_mask` is the causal mask, which then need not be read."""
        if is_causal and attn_mask is None:
            raise RuntimeError("is_causal needs attn_mask too: see Transformer.generate_square_subsequent_mask")

        is_batched, batch_dim = query.ndim == 3, int(not self.batch_first)
        if (
            not 2 <= query.ndim == key.ndim <= 3
            or key.shape[:-1] != value.shape[:-1]
            or (is_batched and query.size(batch_dim) != key.size(batch_dim))
            or (query.size(-1), key.size(-1), value.size(-1)) != (self.embed_dim, self.kdim, self.vdim)
        ):
            raise RuntimeError(
                f"the query {list(query.shape)}, key {list(key.shape)} and value {list(value.shape)} must be "
                f"[{'batch, length' if self.batch_first else 'length, batch'}, width] or [length, width], "
                f"with the widths {self.embed_dim}, {self.kdim} and {self.vdim}"
            )

        q, k, v = map(self._split_heads, self._project(query, key, value))
        is_causal = is_causal and not need_weights and key_padding_mask is None
        mask = None if is_causal else self._mask(q, k.size(2), attn_mask, key_padding_mask, is_batched)
        dropout = self.dropout if self.training else 0.0

        weights = None
        if need_weights:
            scores = (q * self.head_dim**-0.5) @ k.mT
            weights = functional.dropout((scores if mask is None else scores + mask).softmax(-1), dropout)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if is_batched else weights[0]
        else:
            mixed = functional.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal)

        mixed = mixed.transpose(1, 2) if self.batch_first else mixed.permute(2, 0, 1, 3)
        return self.out_proj(mixed.reshape(query.shape)), weights
