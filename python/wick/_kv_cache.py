"""The KV cache."""

from typing import Any

from . import _C
from ._locks import Lock
from ._tensor import Tensor
from ._types import Device, DType, float32

__all__ = ["KVCache"]


class KVCache:
    """One layer's keys and values for a batch of sequences, each of its own length.

    `sequence` picks one of them, whose tensors then have a batch of 1; None means all. A call that fails leaves the
    cache as it was. `limit` is the most keys that a sequence may hold.
    """

    def __init__(
        self,
        kv_heads: int,
        head_dim: int,
        *,
        batch: int = 1,
        limit: int | None = None,
        dtype: DType | None = None,
        device: Device | None = None,
    ) -> None:
        if batch == 0 or limit == 0:
            raise RuntimeError(f"KVCache: a cache cannot have a {'batch' if batch == 0 else 'limit'} of 0")
        self._cache = _C._new_kv_cache(device, dtype or float32, kv_heads, head_dim, batch, limit or 0)
        self._batch = batch
        self._lock = Lock()

    def _call(self, method: str, *arguments: object) -> Any:
        with self._lock.held:
            return _C._call_kv_cache(self._cache, method, *arguments)

    @property
    def lengths(self) -> list[int]:
        """Each sequence's count of keys."""
        return [self._call("length", sequence) for sequence in range(self._batch)]

    @property
    def capacity(self) -> int:
        """How many keys each sequence has room for."""
        return int(self._call("capacity"))

    def reserve(self, length: int) -> None:
        """Makes room for `length` keys in every sequence."""
        self._call("reserve", length)

    def append(self, key: Tensor, value: Tensor, *, sequence: int | None = None) -> None:
        """Takes [batch, kv_heads, length, head_dim], or the heads side by side as [batch, length, width]."""
        self._call("append", sequence, key, value)

    def rewind(self, length: int, *, sequence: int | None = None) -> None:
        """Keeps the first `length` keys."""
        self._call("rewind", sequence, length)

    def attend(
        self,
        query: Tensor,
        *,
        sequence: int | None = None,
        scale: float | None = None,
        softcap: float = 0,
        causal: bool = False,
        is_causal: bool = False,
        window: int = 0,
        mask: Tensor | None = None,
        heads: int = 0,
    ) -> Tensor:
        """wick.attention over each sequence's keys."""
        result: Tensor = self._call("attend", sequence, query, scale, softcap, causal, is_causal, window, mask, heads)
        return result

    def keys(self, sequence: int | None = None) -> Tensor:
        """A view [batch, kv_heads, length, head_dim]. Past the end of a shorter sequence its values are undefined."""
        result: Tensor = self._call("keys", sequence)
        return result

    def values(self, sequence: int | None = None) -> Tensor:
        """A view like that of `keys`."""
        result: Tensor = self._call("values", sequence)
        return result
