"""Fetching a dataset's items, and making a batch of them."""

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

from ... import _C
from ..._creation import as_tensor, tensor
from ..._types import float64
from ._datasets import Subset, TensorDataset

__all__ = ["default_collate"]


def _is_array(item: Any) -> bool:
    """Of NumPy or of another library, or one of NumPy's numbers."""
    return hasattr(item, "__array__") and not isinstance(item, str | bytes)


def _like(nest: Any, parts: Any) -> Any:
    """A container like `nest`, though a plain tuple becomes a list, as in PyTorch."""
    if isinstance(nest, MutableMapping):
        made = copy.copy(nest)
        made.update(parts)
        return made
    if isinstance(nest, Mapping):
        return parts
    return type(nest)(*parts) if hasattr(nest, "_fields") else parts


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks tensors, arrays and numbers, also within tuples, lists and dicts. Python's floats become float64."""
    first = batch[0]
    if isinstance(first, _C.TensorBase):
        return _C.stack(list(batch))
    if _is_array(first):
        return _C.stack([as_tensor(item) for item in batch])
    if isinstance(first, int | float):
        return tensor(batch, dtype=float64 if isinstance(first, float) else None)
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        return _like(first, {key: default_collate([item[key] for item in batch]) for key in first})
    if not isinstance(first, Sequence):
        raise TypeError(f"cannot make a batch of {type(first).__name__}; give tensors, or give the loader a collate_fn")
    if any(len(item) != len(first) for item in batch):
        raise RuntimeError("the items of a batch differ in length; pad them, or give the loader a collate_fn")
    return _like(first, [default_collate(column) for column in zip(*batch, strict=True)])


def default_convert(data: Any) -> Any:
    """For a loader that makes no batches: arrays become tensors."""
    if _is_array(data):
        return as_tensor(data)
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(each) for key, each in data.items()})
    return _like(data, list(map(default_convert, data))) if isinstance(data, list | tuple) else data


def fetch_batch(dataset: Any, collate: Callable[[Any], Any], indices: Any) -> Any:
    while type(dataset) is Subset:
        dataset, indices = dataset.dataset, [dataset.indices[each] for each in indices]

    # One gather for each tensor gives what stacking its rows would.
    if type(dataset) is TensorDataset and collate is default_collate and set(map(type, indices)) == {int}:
        return list(dataset[tensor(indices)])

    several = getattr(dataset, "__getitems__", None)
    return collate(several(indices) if several else [dataset[each] for each in indices])
