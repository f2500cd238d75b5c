"""The class DataLoader."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

from ..._random import Generator, randint
from ._batches import default_collate, default_convert, fetch_batch
from ._datasets import Item, IterableDataset
from ._samplers import BatchSampler, RandomSampler, SequentialSampler, count_batches, in_batches, positive
from ._workers import batches_from_workers

__all__ = ["DataLoader"]


class DataLoader(Generic[Item]):
    """Batches of a dataset, made here or by `num_workers` processes that last for one pass.

    `pin_memory`, `prefetch_factor` and `persistent_workers` are hints for speed, and change nothing.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
    ) -> None:
        self._is_stream = isinstance(dataset, IterableDataset)
        if not hasattr(dataset, "__getitem__"):
            raise TypeError(f"a dataset has __getitem__ or is an IterableDataset, unlike {type(dataset).__name__}")
        if num_workers < 0 or timeout < 0:
            raise ValueError(f"num_workers and timeout cannot be {num_workers} and {timeout}")

        orders = bool(shuffle) + (sampler is not None) + (batch_sampler is not None)
        if orders > (0 if self._is_stream else 1):
            raise ValueError("give at most one of shuffle, sampler and batch_sampler, and none for an IterableDataset")
        if (batch_sampler is not None and (batch_size != 1 or drop_last)) or (batch_size is None and drop_last):
            raise ValueError("a batch_sampler takes no batch_size, and drop_last needs one")

        if sampler is None and not self._is_stream:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        self.batch_size = (
            None if batch_size is None or batch_sampler is not None else positive("batch_size", batch_size)
        )
        if sampler is not None and self.batch_size is not None:
            batch_sampler = BatchSampler(sampler, self.batch_size, drop_last)

        self.dataset, self.sampler, self.batch_sampler, self.drop_last = dataset, sampler, batch_sampler, drop_last
        self.collate_fn = collate_fn or (default_convert if batch_size is None else default_collate)
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.multiprocessing_context, self.generator = multiprocessing_context, generator

    def _requests(self) -> Any:
        """For each batch its indices, or for a stream None."""
        if self._is_stream:
            return itertools.repeat(None)
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def _batches_for(self, requests: Iterable[Any]) -> Iterator[Any]:
        if self._is_stream:
            items = in_batches(self.dataset, self.batch_size, self.drop_last) if self.batch_size else self.dataset
            return (self.collate_fn(item) for _, item in zip(requests, items, strict=False))
        if self.batch_sampler is None:
            return (self.collate_fn(self.dataset[index]) for index in requests)
        return (fetch_batch(self.dataset, self.collate_fn, indices) for indices in requests)

    def __iter__(self) -> Iterator[Any]:
        # Drawn in either case, so that the count of workers has no bearing on a seeded order.
        seed = int(randint(1 << 62, (), generator=self.generator))
        if self.num_workers:
            return batches_from_workers(self, self._requests(), seed)
        return self._batches_for(self._requests())

    def __len__(self) -> int:
        if self._is_stream:
            return count_batches(self.dataset, self.batch_size or 1, self.drop_last)
        return len(self._requests())
