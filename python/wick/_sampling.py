"""Drawing by given probabilities."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from . import _C
from ._capturing import this_thread
from ._formulas import widened
from ._keywords import shared_keywords
from ._random import Generator, _draw
from ._statistics import searchsorted
from ._types import Operand, Shape, finfo, float32

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = ["bernoulli", "multinomial"]

TINY = finfo(float32).tiny


def _uniform(like: Tensor, shape: Shape, generator: Generator | None) -> Tensor:
    return _draw(_C._uniform, generator, like.device, like.dtype, 0, 1, shape)


def _can_read() -> bool:
    """No value can be checked in a capture."""
    return this_thread.graph is None


def _coins(p: Tensor, generator: Generator | None) -> Tensor:
    if not p.is_floating_point() or (_can_read() and not ((p >= 0) & (p <= 1)).all()):
        raise RuntimeError("bernoulli: probabilities must be floats from 0 to 1")
    chances = widened(p.detach())
    return _uniform(chances, p.shape, generator) < chances


@shared_keywords
def bernoulli(input: Tensor, *, generator: Generator | None = None) -> Tensor:
    return _coins(input, generator).to(input.dtype)


def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    chances = p if isinstance(p, _C.TensorBase) else _C.full((), p, dtype=float32, device=input.device)
    return input.copy_(_coins(chances.expand(input.shape), generator))


@shared_keywords
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices into each row, as likely as their weights say. Checking those takes a wait for the device."""
    if input.ndim not in (1, 2) or not input.is_floating_point() or input.size(-1) == 0:
        raise RuntimeError(f"multinomial takes one or more rows of floats, not {input.dtype} {list(input.shape)}")
    if num_samples < 1 or (num_samples > input.size(-1) and not replacement):
        raise RuntimeError(f"multinomial: cannot draw {num_samples} of {input.size(-1)}, with {replacement=}")

    weights = widened(input.detach())
    largest = weights.amax(-1, keepdim=True)
    if _can_read() and not ((weights.amin(-1, keepdim=True) >= 0) & (largest > 0) & (largest < math.inf)).all():
        raise RuntimeError(
            "multinomial: the weights must be finite, not negative, and not all zero; for logits, call softmax first"
        )

    if num_samples == 1 or not replacement:
        # The order of arrival, after exponential waits whose rates are the weights.
        waits = _uniform(weights, weights.shape, generator).clamp_(min=TINY).log_().neg_()
        earliness = weights.log().sub_(waits.log_())
        return earliness.argmax(-1, keepdim=True) if num_samples == 1 else earliness.topk(num_samples).indices

    # With the smallest first, rounding loses none of them, and cannot give a weight of zero a share.
    ordered, order = weights.sort()
    bounds = (ordered / largest).cumsum(-1)
    points = _uniform(bounds, (*weights.shape[:-1], num_samples), generator).mul_(bounds[..., -1:])
    return order.gather(-1, searchsorted(bounds[..., :-1], points, right=True))
