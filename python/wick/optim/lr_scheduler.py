"""Schedules of learning rates, as torch.optim.lr_scheduler has them. They run on the host."""

import bisect
import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .. import _surface
from .._capturing import this_thread
from ._optimizer import Optimizer

__all__ = [
    "ChainedScheduler", "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "ExponentialLR",
    "LRScheduler", "LambdaLR", "LinearLR", "MultiStepLR", "OneCycleLR", "ReduceLROnPlateau", "SequentialLR", "StepLR",
]  # fmt: skip


def _for_groups(optimizer: Optimizer, value: Any) -> list[Any]:
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise ValueError(f"{len(values)} values were given for {count} groups of parameters")
    return values


def _half_cosine(share: float) -> float:
    return (1 + math.cos(math.pi * share)) / 2


class LRScheduler:
    """A subclass defines `get_lr`, which gives the groups' rates for `last_epoch`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError("to resume at an epoch, each group needs an 'initial_lr'")
            group.setdefault("initial_lr", group["lr"])

        self.optimizer = optimizer
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._start()

    def _start(self) -> None:
        self.step()

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set(self, rates: Iterable[float]) -> None:
        if this_thread.graph is not None:
            raise RuntimeError("a scheduler runs on the host; step it between replays, outside the capture")
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = rate
        self._last_lr = self._rates()

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def step(self) -> None:
        self.last_epoch += 1
        self._set(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        """Functions are left out."""
        state = {name: value for name, value in vars(self).items() if name not in ("optimizer", "lr_lambdas")}
        if "_schedulers" in state:
            state["_schedulers"] = [each.state_dict() for each in state["_schedulers"]]
        return copy.deepcopy(state)

    def _loader(self, state_dict: Mapping[str, Any]) -> Callable[[], None]:
        state = copy.deepcopy(dict(state_dict))
        if missing := self.state_dict().keys() - state.keys():
            raise ValueError(f"the state has no {min(missing)!r}, so it is not that of {type(self).__name__}")
        inner = zip(getattr(self, "_schedulers", ()), state.pop("_schedulers", ()), strict=True)
        loaders = [scheduler._loader(each) for scheduler, each in inner]
        state.pop("lr_lambdas", None)

        def load() -> None:
            for each in loaders:
                each()
            vars(self).update(state)

        return load

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._loader(state_dict)()


_LRScheduler = LRScheduler


class _Scaling(LRScheduler):
    """Keeps a share of what lies above any `eta_min`. It works from the present rates, so several of them compound."""

    def _share(self, epoch: int) -> float:
        raise NotImplementedError

    def _start(self) -> None:
        if self.last_epoch == -1:
            self.step()
        else:  # the groups are taken to have this epoch's rates
            self.last_epoch += 1
            self._set(self._rates())

    def get_lr(self) -> list[float]:
        before = self._share(self.last_epoch - 1) if self.last_epoch > 0 else 1
        factor = self._share(self.last_epoch) / (before or 1)
        least = getattr(self, "eta_min", 0.0)
        return [least + (rate - least) * factor for rate in (self._rates() if before else self.base_lrs)]


class StepLR(_Scaling):
    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _share(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_Scaling):
    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = sorted(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _share(self, epoch: int) -> float:
        return self.gamma ** sum(milestone <= epoch for milestone in self.milestones)


class ExponentialLR(_Scaling):
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _share(self, epoch: int) -> float:
        return self.gamma**epoch


class ConstantLR(_Scaling):
    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"the factor must be from 0 to 1, not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _share(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


class LinearLR(_Scaling):
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(f"the factors cannot go from {start_factor} to {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _share(self, epoch: int) -> float:
        done = min(epoch, self.total_iters) / max(self.total_iters, 1)
        return self.start_factor * (1 - done) + self.end_factor * done


class CosineAnnealingLR(_Scaling):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _share(self, epoch: int) -> float:
        return _half_cosine(epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if T_0 < 1 or T_mult < 1:
            raise ValueError(f"T_0 and T_mult must be at least 1, not {T_0} and {T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        since, period = self.last_epoch, self.T_0
        while self.T_mult > 1 and since >= period:
            since, period = since - period, period * self.T_mult
        return [self.eta_min + (base - self.eta_min) * _half_cosine(since % period / period) for base in self.base_lrs]


class LambdaLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, lr_lambda: Any, last_epoch: int = -1) -> None:
        self.lr_lambdas = _for_groups(optimizer, lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * share(self.last_epoch) for base, share in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class OneCycleLR(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | list[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.85,
        max_momentum: float | list[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self.total_steps = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        if self.total_steps < 1 or not 0 <= pct_start <= 1 or anneal_strategy not in ("cos", "linear"):
            raise ValueError("a cycle needs a count of steps, a pct_start from 0 to 1, and the strategy cos or linear")
        self.anneal_strategy, self.cycle_momentum = anneal_strategy, cycle_momentum

        # The step at which each of a group's values is reached.
        peak = pct_start * self.total_steps - 1
        back = [(2 * peak, "initial_lr", "max_momentum")] if three_phase else []
        start, end = (0, "initial_lr", "max_momentum"), (self.total_steps - 1, "min_lr", "max_momentum")
        self._marks = [start, (peak, "max_lr", "base_momentum"), *back, end]

        settings = (_for_groups(optimizer, each) for each in (max_lr, base_momentum, max_momentum))
        for group, top, low, high in zip(optimizer.param_groups, *settings, strict=True):
            if last_epoch == -1:
                first = top / div_factor
                group.update(initial_lr=first, max_lr=top, min_lr=first / final_div_factor)
                group.update(base_momentum=low, max_momentum=high)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"the cycle has {self.total_steps} steps, and this is step {self.last_epoch}")

        phase = sum(self.last_epoch > mark[0] for mark in self._marks[1:-1])
        start, end = self._marks[phase : phase + 2]
        done = (self.last_epoch - start[0]) / (end[0] - start[0]) if end[0] != start[0] else 1
        left = _half_cosine(done) if self.anneal_strategy == "cos" else 1 - done

        rates = []
        for group in self.optimizer.param_groups:
            rate, momentum = (group[b] + (group[a] - group[b]) * left for a, b in zip(start[1:], end[1:], strict=True))
            rates.append(rate)
            if self.cycle_momentum:
                group.update({"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum})
        return rates


class SequentialLR(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        if len(milestones) != len(schedulers) - 1 or any(each.optimizer is not optimizer for each in schedulers):
            raise ValueError("the schedulers must be of this optimizer, with one milestone between each two")
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        current = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch == 0 or self.last_epoch in self._milestones:
            self._set(self.base_lrs)
            _rewind(current)
        current.step()
        return self._rates()


class ChainedScheduler(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        if not schedulers or any(each.optimizer is not (optimizer or schedulers[0].optimizer) for each in schedulers):
            raise ValueError("a chain needs schedulers, all of one optimizer")
        self._schedulers = list(schedulers)
        super().__init__(schedulers[0].optimizer)

    def _start(self) -> None:
        self.last_epoch = 0
        self._set(self._rates())

    def get_lr(self) -> list[float]:
        for each in self._schedulers:
            each.step()
        return self._rates()


def _rewind(scheduler: LRScheduler) -> None:
    scheduler.last_epoch = -1
    for each in getattr(scheduler, "_schedulers", ()):
        _rewind(each)


class ReduceLROnPlateau(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | list[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if factor >= 1 or mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError("the factor must be under 1, the mode min or max, and the threshold's rel or abs")
        self.mode, self.factor, self.patience, self.cooldown, self.eps = mode, factor, patience, cooldown, eps
        self.threshold, self.threshold_mode, self.min_lrs = threshold, threshold_mode, _for_groups(optimizer, min_lr)
        self.best = math.inf if mode == "min" else -math.inf
        self.num_bad_epochs = self.cooldown_counter = self.last_epoch = 0
        self.optimizer = optimizer
        self._set(self._rates())

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        sign = -1 if self.mode == "min" else 1
        margin = sign * self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if sign * float(metrics) > sign * bar:
            self.best, self.num_bad_epochs = float(metrics), 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0

        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            lowered = [max(rate * self.factor, least) for rate, least in zip(rates, self.min_lrs, strict=True)]
            rates = [low if rate - low > self.eps else rate for rate, low in zip(rates, lowered, strict=True)]
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set(rates)


_surface.publish(globals())
