"""Einstein's notation, as views, sums and matrix products."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _C
from ._creation import MAX_RANK
from ._shapes import diagonal

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = ["einsum"]

TERM = re.compile(r"([a-zA-Z]*)(?:(\.\.\.)([a-zA-Z]*))?")

# The labels of the dimensions that "..." covers, which line up at their ends.
COVERED = "76543210"


class Labelled(NamedTuple):
    tensor: Tensor
    labels: str


def _spelt_out(term: str, covered: int) -> str:
    return term.replace("...", COVERED[len(COVERED) - covered :] if covered > 0 else "")


@functools.lru_cache(maxsize=256)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[list[str], str]:
    """A label for each dimension of each operand, and of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if not all(map(TERM.fullmatch, (*terms, right))):
        raise RuntimeError(f"einsum: each term of {equation!r} must be letters, with at most one '...'")
    if len(terms) != len(ranks):
        raise RuntimeError(f"einsum: {equation!r} has {len(terms)} terms for {len(ranks)} operands")

    inputs = [_spelt_out(term, rank - len(term.replace("...", ""))) for term, rank in zip(terms, ranks, strict=True)]
    for term, labels, rank in zip(terms, inputs, ranks, strict=True):
        if len(labels) != rank:
            raise RuntimeError(f"einsum: the term {term!r} does not fit an operand of {rank} dimensions")

    every = "".join(inputs)
    if not arrow:
        right = "..." + "".join(sorted(label for label in every if label.isalpha() and every.count(label) == 1))
    output = _spelt_out(right, len(set(every) & set(COVERED)))
    if len(set(output)) != len(output) or not set(output) <= set(every):
        raise RuntimeError(f"einsum: each letter of the result {right!r} must come once, and be in an operand")
    return inputs, output


def _simplified(tensor: Tensor, labels: str, sizes: dict[str, int]) -> Labelled:
    """With each label once, and no dimension of size 1, so that nothing is left to broadcast. Fills in `sizes`."""
    while len(set(labels)) < len(labels):
        label = next(each for each in labels if labels.count(each) > 1)
        first, last = labels.index(label), labels.rindex(label)
        if tensor.size(first) != tensor.size(last):
            raise RuntimeError(f"einsum: {label!r} repeats over different sizes of {list(tensor.shape)}")
        tensor = diagonal(tensor, 0, first, last)
        labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label

    kept = ""
    for label, size in zip(labels, tensor.shape, strict=True):
        if size != 1 and sizes.setdefault(label, size) != size:
            name = label if label.isalpha() else "..."
            raise RuntimeError(f"einsum: {name!r} has the size {sizes[label]} in one operand, and {size} in another")
        kept += label * (size != 1)
    return Labelled(tensor if kept == labels else tensor.squeeze(), kept)


def _summed_to(operand: Labelled, needed: Collection[str]) -> Labelled:
    dims = [dim for dim, label in enumerate(operand.labels) if label not in needed]
    if not dims:
        return operand
    return Labelled(operand.tensor.sum(dims), "".join(label for label in operand.labels if label in needed))


def _arranged(operand: Labelled, groups: list[str], sizes: dict[str, int]) -> Tensor:
    """One dimension for each group of labels. A label that the operand lacks has the size 1."""
    tensor, labels = operand
    order = [labels.index(label) for group in groups for label in group if label in labels]
    shape = [math.prod([sizes[label] for label in group if label in labels]) for group in groups]
    return tensor.permute(order).reshape(shape)


def _contracted(first: Labelled, second: Labelled, needed: str, sizes: dict[str, int]) -> Labelled:
    first, second = _summed_to(first, needed + second.labels), _summed_to(second, needed + first.labels)
    shared = [label for label in first.labels if label in second.labels]
    batch, inner = ("".join(label for label in shared if (label in needed) == kept) for kept in (True, False))
    rows, columns = ("".join(label for label in each.labels if label not in shared) for each in (first, second))

    labels = batch + rows + columns
    if not inner:
        return Labelled(_arranged(first, [*labels], sizes) * _arranged(second, [*labels], sizes), labels)

    # The product takes a batch of any strides, so joining its dimensions could only cost a copy.
    outer = [*batch] if len(batch) + 2 <= MAX_RANK else [batch]
    product = _arranged(first, [*outer, rows, inner], sizes) @ _arranged(second, [*outer, inner, columns], sizes)
    return Labelled(product.reshape([sizes[label] for label in labels]), labels)


def einsum(equation: str, *operands: Any) -> Tensor:
    """The operands are multiplied from left to right."""
    if not isinstance(equation, str):
        raise NotImplementedError("einsum: Wick lacks the form with lists of numbers; write an equation, as 'ij,j->i'")
    tensors = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    if not all(isinstance(each, _C.TensorBase) for each in tensors):
        raise TypeError("einsum: the operands must be tensors")

    inputs, output = _parse(equation, tuple(each.ndim for each in tensors))
    sizes: dict[str, int] = {}
    result, *others = (_simplified(each, labels, sizes) for each, labels in zip(tensors, inputs, strict=True))
    for at, other in enumerate(others, 1):
        result = _contracted(result, other, output + "".join(each.labels for each in others[at:]), sizes)
    return _arranged(_summed_to(result, output), [*output], sizes)
