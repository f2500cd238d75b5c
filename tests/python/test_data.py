"""Datasets, samplers and loaders, beside PyTorch's."""

import collections
import multiprocessing
import os
import random
import time

import numpy
import pytest
import torch
from test_surface import assert_same

import wick
from wick.utils import data

Pair = collections.namedtuple("Pair", "left right")

RECORDS = [
    {"x": numpy.full(2, n, "f4"), "y": n, "p": n / 4, "name": str(n), "pair": Pair(n > 2, (numpy.int16(n), [n, 1]))}
    for n in range(7)
]

LOADERS = """
    DataLoader(rows); DataLoader(rows, 3); DataLoader(rows, 3, drop_last=True); DataLoader(rows, None)
    DataLoader(rows, 8, drop_last=True); DataLoader(RECORDS, 4); DataLoader(RECORDS, None); DataLoader(x, 4)
    DataLoader(x.numpy(), 2); DataLoader(rows, 2, sampler=[6, -1, 0]); DataLoader(rows, batch_sampler=[[1], [4, 2]])
    DataLoader(rows, 3, collate_fn=len); DataLoader(Subset(Subset(rows, [5, 1, 3]), range(1, 3)), 2)
    DataLoader(Subset(rows, numpy.arange(3)), 2); DataLoader(rows + Subset(rows, []) + rows, 5); DataLoader([], 2)
    DataLoader(rows, None, sampler=BatchSampler(SequentialSampler(rows), 4, False)); DataLoader(Stream(), 2)
    DataLoader(Stream(), 2, drop_last=True); DataLoader(Stream(), None); DataLoader(Stream(), 2, num_workers=2)
    DataLoader(RECORDS, 2, num_workers=2, pin_memory=True); DataLoader(Several(), 2)
    DataLoader(rows, sampler=distributed.DistributedSampler(rows, 3, 2, False))
    DataLoader(rows, sampler=DistributedSampler(rows, 3, 1, False, drop_last=True))
"""


def batches(library, expression):
    module = library.utils.data

    class Stream(module.IterableDataset):
        def __iter__(self):
            worker = module.get_worker_info()
            return iter(range(5) if worker is None else range(worker.id * 10, worker.id * 14 + 1))

        def __len__(self):
            return 5

    class Several(module.Dataset):
        def __getitems__(self, indices):
            return [-each for each in indices]

        def __len__(self):
            return 3

    x = library.arange(14.0).view(7, 2)
    names = dict(x=x, rows=module.TensorDataset(x, library.arange(7)), Stream=Stream, Several=Several)
    loader = eval(expression, {**globals(), **vars(module), **names})
    return [len(loader), *(plain(batch) for _ in range(2) for batch in loader)]


def plain(value):
    if isinstance(value, dict):
        return [[key, plain(each)] for key, each in value.items()]
    return [type(value).__name__, *map(plain, value)] if isinstance(value, tuple | list) else value


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("expression", [each.strip() for each in LOADERS.strip().replace("\n", ";").split(";")])
def test_a_loader_gives_pytorchs_batches(expression):
    assert_same(batches(wick, expression), batches(torch, expression))


def test_items_may_be_pytorchs_tensors():
    assert_same(data.default_collate([torch.ones(2), torch.zeros(2)]), torch.tensor([[1.0, 1], [0, 0]]))


def test_a_shuffle_is_new_in_each_pass_and_a_seed_repeats_it():
    def passes(**options):
        wick.manual_seed(0)
        loader = data.DataLoader(range(50), 8, shuffle=True, **options)
        return [wick.cat(list(loader)).tolist() for _ in range(2)]

    first, second = passes()
    assert sorted(first) == sorted(second) == list(range(50)) and first != second
    assert passes(num_workers=2) == [first, second] != passes(generator=wick.Generator().manual_seed(1))


def test_samplers_and_splits_cover_what_they_should():
    for lengths in ([0.5, 0.25, 0.25], [0.8, 0.2], [4, 0, 7], [1.0]):
        parts = data.random_split(range(11), lengths)
        assert sorted(item for part in parts for item in part) == list(range(11))
        if 0 not in lengths:
            assert list(map(len, parts)) == list(map(len, torch.utils.data.random_split(range(11), lengths)))

    assert sorted(data.RandomSampler(range(3), num_samples=6)) == [0, 0, 1, 1, 2, 2]
    assert set(data.RandomSampler(range(3), True, 200)) == {0, 1, 2}
    assert sorted(data.SubsetRandomSampler([9, 4, 7])) == [4, 7, 9]
    assert set(data.WeightedRandomSampler([0, 1, 3], 200)) == {1, 2}

    ranks = [data.DistributedSampler(range(30), 3, rank) for rank in range(3)]
    before = [list(each) for each in ranks]
    ranks[0].set_epoch(1)
    assert sorted(sum(before, [])) == list(range(30)) and list(ranks[0]) != before[0]


class Calling(data.Dataset):
    def __init__(self, function):
        self.function = function

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return 4


def test_each_worker_draws_its_own_numbers():
    def draws():
        wick.manual_seed(0)
        dataset = Calling(lambda _: wick.tensor([random.random(), numpy.random.rand(), wick.rand(()).item()]))
        loader = data.DataLoader(dataset, num_workers=2)
        return wick.cat([*loader, *loader])

    assert len(draws().unique()) == 24 and draws().equal(draws())


@pytest.mark.parametrize(
    ("function", "timeout", "kind", "words"),
    [
        (lambda index: {0: 0}[index], 0, KeyError, "In worker 1"),
        (lambda index: index and os._exit(3), 0, RuntimeError, "worker 1 .* code 3"),
        (lambda _: time.sleep(600), 0.01, RuntimeError, "no batch in 0.01 seconds"),
        (lambda _: None, 0, TypeError, "batch of NoneType"),
    ],
)
def test_a_workers_failure_is_told_and_ends_them_all(function, timeout, kind, words):
    with pytest.raises(kind, match=words):
        list(data.DataLoader(Calling(function), num_workers=2, timeout=timeout))
    assert not multiprocessing.active_children()


def test_workers_may_be_spawned_and_end_with_their_pass():
    rows = data.Subset(data.TensorDataset(wick.arange(9)), [8, 2, 4])
    assert next(iter(data.DataLoader(rows, 2, num_workers=1, multiprocessing_context="spawn")))[0].tolist() == [8, 2]
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("DataLoader(range(3), 0)", "batch_size must be"),
        ("DataLoader([], shuffle=True)", "is empty"),
        ("DataLoader(range(3), shuffle=True, sampler=[0])", "at most one"),
        ("DataLoader(iter([1]))", "IterableDataset"),
        ("list(DataLoader([[1], [1, 2]], 2))", "collate_fn"),
        ("TensorDataset(wick.ones(2), wick.ones(3))", r"one length, not \[2, 3\]"),
        ("TensorDataset(numpy.ones(2))", "ndarray"),
        ("random_split(range(5), [3, 3])", "add up"),
    ],
)
def test_a_mistake_is_named(expression, words):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=words):
        eval(expression, {**globals(), **vars(data)})
