"""The orders in which a loader takes a dataset's indices."""

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from ... import distributed
from ..._creation import as_tensor
from ..._random import Generator, randint, randperm
from ..._types import float64

__all__ = [
    "BatchSampler", "DistributedSampler", "RandomSampler", "Sampler", "SequentialSampler", "SubsetRandomSampler",
    "WeightedRandomSampler",
]  # fmt: skip

Index = TypeVar("Index", covariant=True)


def positive(name: str, count: Any) -> int:
    if not isinstance(count, int) or isinstance(count, bool) or count < 1:
        raise ValueError(f"{name} must be a positive int, not {count!r}")
    return count


def in_batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(items)
    while len(batch := list(itertools.islice(rest, size))) >= (size if drop_last else 1):
        yield batch


def count_batches(items: Any, size: int, drop_last: bool) -> int:
    return (len(items) + (0 if drop_last else size - 1)) // size


class Sampler(Generic[Index]):
    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequentialSampler(Sampler[int]):
    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if len(data_source) == 0:
            raise ValueError("the dataset is empty, so there is nothing to shuffle")
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = None if num_samples is None else positive("num_samples", num_samples)

    @property
    def num_samples(self) -> int:
        return self._num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        total, left = len(self.data_source), self.num_samples
        while left > 0 < total:
            if self.replacement:
                drawn = randint(total, (min(left, 1 << 16),), generator=self.generator)
            else:
                drawn = randperm(total, generator=self.generator)[:left]
            yield from drawn.tolist()
            left -= len(drawn)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return (self.indices[at] for at in randperm(len(self), generator=self.generator).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    def __init__(
        self, weights: Sequence[float], num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        self.weights = as_tensor(weights, float64, "cpu")
        if self.weights.ndim != 1:
            raise ValueError(f"the weights must be one number for each item, not {list(self.weights.shape)}")
        self.num_samples = positive("num_samples", num_samples)
        self.replacement, self.generator = replacement, generator

    def __iter__(self) -> Iterator[int]:
        return iter(self.weights.multinomial(self.num_samples, self.replacement, generator=self.generator).tolist())

    def __len__(self) -> int:
        return self.num_samples


class DistributedSampler(Sampler[int]):
    """One rank's equal share. Unless `drop_last` is set, the first indices repeat to make the shares equal."""

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = distributed.get_world_size() if num_replicas is None else num_replicas
        self.rank = distributed.get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"there is no rank {self.rank} among {self.num_replicas}")
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = dataset, shuffle, seed, drop_last, 0

    def set_epoch(self, epoch: int) -> None:
        """Without this, every epoch has the same order."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        total, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        order = randperm(total, generator=generator).tolist() if self.shuffle else range(total)
        return itertools.islice(itertools.cycle(order), self.rank, len(self) * self.num_replicas, self.num_replicas)

    def __len__(self) -> int:
        return count_batches(self.dataset, self.num_replicas, self.drop_last)


class BatchSampler(Sampler[list[int]]):
    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, positive("batch_size", batch_size), drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_batches(self.sampler, self.batch_size, self.drop_last)
