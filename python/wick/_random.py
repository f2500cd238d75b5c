"""Random numbers. A seed gives the same stream on every device, and not PyTorch's."""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _C
from ._capturing import outside_capture
from ._creation import given_sizes, like
from ._grad_mode import no_grad
from ._keywords import shared_keywords
from ._locks import Lock
from ._types import Device, DType, Operand, Shape, iinfo, int64

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = [
    "Generator", "default_generator", "get_rng_state", "initial_seed", "manual_seed", "normal", "rand", "rand_like",
    "randint", "randint_like", "randn", "randn_like", "randperm", "seed", "set_rng_state",
]  # fmt: skip

SEEDS = 1 << 64


class Checkpoints(threading.local):
    """The checkpoints that this thread is in."""

    notes: tuple[dict[Generator, Tensor], ...] = ()  # for each first run, the states before it used them
    stand_ins: dict[Generator, Tensor] | None = None  # for a second run, copies of those


checkpoints = Checkpoints()


def _seeded(device: Device, seed: int) -> Tensor:
    return _C._generator(device, seed - SEEDS if seed >= SEEDS // 2 else seed)


class Generator:
    """A stream of random numbers on one device. Threads may share it."""

    def __init__(self, device: Device = "cpu") -> None:
        self._lock = Lock()
        self._state = _C._generator(device, 0)
        self.device = self._state.device

    def _use_state(self) -> Tensor:
        """Call it under the lock."""
        stand_ins = checkpoints.stand_ins
        state = stand_ins.get(self, self._state) if stand_ins else self._state
        for note in checkpoints.notes:
            if self not in note:
                note[self] = state.clone()
        return state

    def manual_seed(self, seed: int) -> Generator:
        seed = operator.index(seed)
        if not -SEEDS // 2 <= seed < SEEDS:
            raise ValueError(f"the seed {seed} does not fit in 64 bits")
        return self.set_state(_seeded(self.device, seed))

    def seed(self) -> int:
        """Takes a seed from the system, and returns it."""
        seed = int.from_bytes(os.urandom(8))
        self.manual_seed(seed)
        return seed

    def initial_seed(self) -> int:
        return int(self.get_state()[0]) % SEEDS

    def get_state(self) -> Tensor:
        with self._lock.held:
            return self._use_state().clone().cpu()

    def set_state(self, new_state: Tensor) -> Generator:
        if new_state.dtype is not int64 or new_state.shape != self._state.shape:
            raise RuntimeError("the state must be one that get_state gave")
        with self._lock.held:
            self._use_state().copy_(new_state)  # in place, for the graphs that draw from it
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.device,), self.get_state()

    def __setstate__(self, state: Tensor) -> None:
        self.set_state(state)


default_generator = Generator()

# Each device's own, under every name that it has been asked for by; and the seed that a new one of each type gets.
_defaults: dict[Device | None, Generator] = {None: default_generator, default_generator.device: default_generator}
_seeds = dict.fromkeys(("cpu", "cuda", "metal", "metal-sim"), default_generator.seed())


def _default_for(device: Device | None) -> Generator:
    if device is not None and device not in _defaults:
        # One that was seeded in a capture would start again at each run.
        with outside_capture():
            made = Generator(device)
            if made.device not in _defaults:
                made._state.copy_(_seeded(made.device, _seeds[made.device.type]))
        _defaults[device] = _defaults.setdefault(made.device, made)
    return _defaults[device]


def seed_defaults(seed: int, types: tuple[str, ...]) -> None:
    for generator in set(_defaults.values()):
        if generator.device.type in types:
            generator.manual_seed(int(seed))
    _seeds.update(dict.fromkeys(types, int(seed)))


def manual_seed(seed: int) -> Generator:
    """Seeds the default generator of every device, and returns the CPU's."""
    seed_defaults(seed, tuple(_seeds))
    return default_generator


def seed() -> int:
    return manual_seed(default_generator.seed()).initial_seed()


def initial_seed() -> int:
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)


def _draw(op: Any, generator: Generator | None, device: Device | None, *arguments: Any) -> Tensor:
    if generator is None:
        generator = _default_for(device)
    elif not isinstance(generator, Generator):
        raise TypeError(f"generator must be a wick.Generator, not {type(generator).__name__}")
    elif device is not None and _default_for(device).device != generator.device:
        raise RuntimeError(f"a generator on {generator.device} cannot make numbers on {device}")

    with generator._lock.held:
        return op(generator._use_state(), *arguments)


@shared_keywords
def rand(
    *sizes: Shape,
    size: Shape | None = None,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    return _draw(_C._uniform, generator, device, dtype, 0, 1, *given_sizes(sizes, size)).requires_grad_(requires_grad)


@shared_keywords
def randn(
    *sizes: Shape,
    size: Shape | None = None,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    return _draw(_C._normal, generator, device, dtype, 0, 1, *given_sizes(sizes, size)).requires_grad_(requires_grad)


@shared_keywords
def randint(
    low: int | None = None,
    high: Shape | None = None,
    size: Shape | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """randint(high, size) or randint(low, high, size)."""
    if size is None:
        low, high, size = 0, low, high
        if not isinstance(size, Sequence):
            raise TypeError("randint needs a size, as in randint(0, 10, (5,)) or randint(10, (5,))")
    elif high is None:
        low, high = 0, low
    return _draw(_C._randint, generator, device, dtype or int64, low or 0, high, size).requires_grad_(requires_grad)


@shared_keywords
def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    limits = iinfo(int64)
    keys = randint(0, limits.max, (n,), generator=generator, device=device)
    if dtype is not None and n > 0 and _C.full((), n - 1, dtype=dtype).item() != n - 1:
        raise RuntimeError(f"randperm: {dtype} cannot hold {n - 1}")
    return keys.argsort().to(dtype or int64).requires_grad_(requires_grad)


@shared_keywords
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Shape | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Numbers for `mean` and `std` need a size. Tensors give their own, with their dtype and device."""
    if size is not None:
        return _draw(_C._normal, generator, device, dtype, mean, std, size).requires_grad_(requires_grad)
    if isinstance(mean, int | float) and isinstance(std, int | float):
        raise TypeError("normal: a size is needed when mean and std are numbers")
    if not _C.ge(std, 0).all():
        raise RuntimeError("normal: std must not be negative")
    with no_grad():
        drawn = randn_like(_C.add(mean, std), generator=generator, dtype=dtype, device=device)
        return drawn.mul_(std).add_(mean).requires_grad_(requires_grad)


def rand_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    return rand(input.shape, generator=generator, **like(input, dtype, device, requires_grad))


def randn_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    return randn(input.shape, generator=generator, **like(input, dtype, device, requires_grad))


def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    return randint(low, high, input.shape, generator=generator, **like(input, dtype, device, requires_grad))


def uniform_(input: Tensor, low: float = 0, /, to: float = 1, *, generator: Generator | None = None) -> Tensor:
    return input.copy_(_draw(_C._uniform, generator, input.device, input.dtype, low, to, input.shape))


def normal_(input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    return input.copy_(_draw(_C._normal, generator, input.device, input.dtype, mean, std, input.shape))
