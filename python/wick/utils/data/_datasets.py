"""Datasets, and ways to join and divide them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from ..._random import Generator, randperm
from ..._tensor import Tensor

__all__ = ["ConcatDataset", "Dataset", "IterableDataset", "Subset", "TensorDataset", "random_split"]

Item = TypeVar("Item", covariant=True)


class Dataset(Generic[Item]):
    """A subclass defines `__getitem__` and `__len__`, and may define `__getitems__` to fetch a list at once."""

    def __getitem__(self, index: Any) -> Item:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __add__(self, other: Dataset[Item]) -> ConcatDataset[Item]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Item]):
    """A subclass defines `__iter__`. Each worker of a loader goes through its own copy: see `get_worker_info`."""

    def __iter__(self) -> Iterator[Item]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    def __init__(self, *tensors: Tensor) -> None:
        if not tensors or not all(isinstance(each, Tensor) for each in tensors):
            raise TypeError(f"TensorDataset takes tensors, not {[type(each).__name__ for each in tensors]}")
        if len(set(map(len, tensors))) > 1:
            raise ValueError(f"the tensors must have one length, not {list(map(len, tensors))}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(each[index] for each in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[Item]):
    def __init__(self, dataset: Dataset[Item], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: Any) -> Item:
        return self.dataset[[self.indices[each] for each in idx] if isinstance(idx, list) else self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[Item]):
    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(each, IterableDataset) for each in self.datasets):
            raise TypeError("ConcatDataset takes one or more datasets that have lengths and indices")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> Item:
        if not -len(self) <= idx < len(self):
            raise IndexError(f"index {idx} is out of range for {len(self)} items")
        place = int(idx) % len(self)
        part = bisect.bisect_right(self.cumulative_sizes, place)
        return self.datasets[part][place - self.cumulative_sizes[part - 1] if part else place]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset[Any]]:
    """`lengths` are counts, or shares of 1. What shares leave over goes to the first parts, an item each."""
    total, counts = len(dataset), [int(each) for each in lengths]
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(share * total) for share in lengths]
        counts = [count + (at < total - sum(counts)) for at, count in enumerate(counts)]
    if sum(counts) != total or min(lengths, default=0) < 0:
        raise ValueError(f"the lengths {list(lengths)} must add up to 1, or to the dataset's {total}")

    order = randperm(total, generator=generator).tolist()
    ends = itertools.accumulate(counts)
    return [Subset(dataset, order[end - count : end]) for end, count in zip(ends, counts, strict=True)]
