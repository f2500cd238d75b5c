"""SGD, Adam and AdamW, over C's optimizer."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from .. import _C
from .._capturing import this_thread
from .._grad_mode import enable_grad
from .._locks import Lock
from .._tensor import Tensor
from ._optimizer import Group, Optimizer, States

# The values of wk_algorithm and wk_setting.
_SGD, _ADAM, _ADAMW = range(3)
_RATE, _WEIGHT_DECAY, _MOMENTUM, _DAMPENING, _NESTEROV, _BETA1, _BETA2, _EPSILON, _MAXIMIZE = range(9)

_PARTS = ("momentum_buffer", "exp_avg", "exp_avg_sq", "master")


class _Engine:
    """C's optimizer of those parameters that have or require a gradient. Each is named GROUP.INDEX."""

    def __init__(self, groups: list[Group], algorithm: int, max_grad_norm: float) -> None:
        names = {each: f"{g}.{i}" for g, group in enumerate(groups) for i, each in enumerate(group["params"])}
        named = {name: each for each, name in names.items()}
        members = {name: each for name, each in named.items() if each.requires_grad or each.grad is not None}
        self.idle = [each for name, each in named.items() if name not in members]
        self.sizes = [len(group["params"]) for group in groups]
        self.forms = {each: (each.device, each.dtype, each.shape) for each in members.values()}
        self.has_momentum = algorithm == _SGD and any(group["momentum"] for group in groups)
        self.sent: dict[int, dict[int, float]] = {int(name.partition(".")[0]): {} for name in members}

        frozen = [each for each in members.values() if not each.requires_grad]
        try:
            self.handle = _C._new_optimizer(members, algorithm, self.has_momentum, max_grad_norm) if members else None
        finally:
            for each in frozen:
                each.requires_grad_(False)

        tensors = _C._optimizer_tensors(self.handle) if members else {}
        self.norm = tensors.get("norm")
        self.states: States = {
            each: {key: tensors[f"{name}.{key}"] for key in ("step", *_PARTS) if f"{name}.{key}" in tensors}
            for name, each in members.items()
        }

    def covers(self, groups: list[Group]) -> bool:
        if self.sizes != [len(group["params"]) for group in groups] or any(p.grad is not None for p in self.idle):
            return False
        return self.has_momentum or not any(group.get("momentum") for group in groups)

    def has_moved(self) -> bool:
        return any(form != (each.device, each.dtype, each.shape) for each, form in self.forms.items())

    def take(self, states: States) -> None:
        for parameter, own in self.states.items():
            given = {key: value for key, value in states.get(parameter, {}).items() if value is not None}
            given.setdefault("step", int("momentum_buffer" in given))  # PyTorch's SGD counts none
            for key, tensor in own.items():
                tensor.copy_(given.get(key, 0))


class FusedOptimizer(Optimizer):
    """`foreach`, `fused` and `capturable` pick one of PyTorch's implementations, and here change nothing."""

    _loss_scale: Tensor | None = None  # a GradScaler's, during its step

    def __init__(
        self, params: Iterable[Any], defaults: Group, algorithm: int, max_grad_norm: float | None, differentiable: bool
    ) -> None:
        if differentiable:
            raise NotImplementedError("Wick lacks differentiable optimizers: write the step in ops, not in place")
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise ValueError(f"max_grad_norm must be positive, not {max_grad_norm}")

        super().__init__(params, defaults)
        self._algorithm = algorithm
        self._max_grad_norm = max_grad_norm or 0
        self._lock = Lock()
        self._build({})

    def _build(self, states: States) -> None:
        if this_thread.graph is not None:
            raise RuntimeError("make an optimizer before the capture, once its parameters are placed and thawed")

        engine = _Engine(self.param_groups, self._algorithm, self._max_grad_norm)
        if states:
            engine.take(states)
        self._engine = engine

        # What a parameter that is frozen for now had is kept for when it thaws.
        self.state = defaultdict(dict, {each: dict(state) for each, state in (states | engine.states).items()})

    def _restart_removed(self) -> None:
        """Taking entries out of `state`, as by `state.clear()`, is how PyTorch's optimizers are reset."""
        if len(self.state) >= len(self._engine.states):
            return
        for parameter, own in self._engine.states.items():
            if not self.state.get(parameter):
                self.state[parameter] = {key: tensor.zero_() for key, tensor in own.items()}

    def _states(self) -> States:
        return self.state | self._engine.states

    def _settings(self, group: Group) -> dict[int, float]:
        raise NotImplementedError

    def _check_group(self, group: Group) -> None:
        if group.get("amsgrad"):
            raise NotImplementedError("Wick lacks amsgrad: leave it out, or derive an optimizer from Optimizer")
        for name in ("lr", "weight_decay", "momentum", "dampening", "eps"):
            if not 0 <= group.get(name, 0) < math.inf:
                raise ValueError(f"{name} cannot be {group[name]}")
        if not all(0 <= beta < 1 for beta in group.get("betas", ())):
            raise ValueError(f"betas must be from 0 to under 1, not {group['betas']}")
        if group.get("nesterov") and (not group["momentum"] or group["dampening"]):
            raise ValueError("Nesterov's momentum needs a momentum, and no dampening")

    def _send_settings(self) -> None:
        for index, sent in self._engine.sent.items():
            settings = self._settings(self.param_groups[index])
            if settings == sent:
                continue
            for setting, value in settings.items():
                if sent.get(setting) != value:
                    _C._set_optimizer(self._engine.handle, f"{index}.*", setting, value)
                    sent[setting] = value

    def _prepare_replay(self, engine: _Engine) -> None:
        with self._lock.held:
            if engine is not self._engine or not engine.covers(self.param_groups):
                raise RuntimeError("the optimizer's parameters have changed since the capture; capture the step again")
            self._restart_removed()
            self._send_settings()

    def _update(self) -> None:
        graph = this_thread.graph
        with self._lock.held:
            if graph is None:
                self._restart_removed()
            if not self._engine.covers(self.param_groups) or (graph is not None and self._engine.has_moved()):
                self._build(self._states())
            if self._engine.handle is None:
                return

            if graph is None:
                self._send_settings()
            else:
                graph._preparations.append(partial(self._prepare_replay, self._engine))

            # C refuses a parameter that has moved before it changes anything, which saves asking at every step.
            try:
                _C._step_optimizer(self._engine.handle, self._loss_scale)
            except RuntimeError:
                if not self._engine.has_moved():
                    raise
                self._build(self._states())
                self._send_settings()
                _C._step_optimizer(self._engine.handle, self._loss_scale)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._update()
        return loss

    @property
    def grad_norm(self) -> Tensor | None:
        """The last step's, unscaled and before clipping, if `max_grad_norm` or a GradScaler had it measured."""
        return self._engine.norm

    def state_dict(self) -> dict[str, Any]:
        self._restart_removed()
        self.state.update({each: dict(state) for each, state in self._engine.states.items()})
        return super().state_dict()

    def _state_loader(self, states: States) -> Callable[[], None]:
        own = {"momentum_buffer"} if self._algorithm == _SGD else {"exp_avg", "exp_avg_sq"}
        for parameter, state in states.items():
            moments = state.keys() - {"step", "master"}
            if moments != own and (moments or (state and self._algorithm != _SGD)):
                raise ValueError(f"a state of {sorted(state)} is not that of {type(self).__name__}")
            for key, value in state.items():
                shape = () if key == "step" else parameter.shape
                is_count = key == "step" and isinstance(value, int | float)
                if not (value is None or is_count or (isinstance(value, Tensor) and value.shape == shape)):
                    raise ValueError(f"the state's {key} is no tensor of shape {list(shape)}")

        def load() -> None:
            with self._lock.held:
                engine = self._engine
                if (
                    engine.covers(self.param_groups)
                    and not engine.has_moved()
                    and states.keys() <= engine.states.keys()
                ):
                    engine.take(states)
                    self.state = defaultdict(dict, {each: dict(state) for each, state in engine.states.items()})
                else:
                    self._build(states)

        return load

    def __getstate__(self) -> dict[str, Any]:
        self._restart_removed()
        kept = {name: value for name, value in vars(self).items() if name not in ("_engine", "_lock")}
        return {**kept, "state": self._states()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=Lock())
        self._build(state["state"])


class SGD(FusedOptimizer):
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        defaults = dict(
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
        )
        super().__init__(params, defaults, _SGD, max_grad_norm, differentiable)

    def _settings(self, group: Group) -> dict[int, float]:
        return {
            _RATE: float(group["lr"]), _WEIGHT_DECAY: group["weight_decay"], _MOMENTUM: group["momentum"],
            _DAMPENING: group["dampening"], _NESTEROV: group["nesterov"], _MAXIMIZE: group["maximize"],
        }  # fmt: skip


class Adam(FusedOptimizer):
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        max_grad_norm: float | None = None,
    ) -> None:
        defaults = dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad, maximize=maximize)
        super().__init__(params, defaults, _ADAMW if decoupled_weight_decay else _ADAM, max_grad_norm, differentiable)

    def _settings(self, group: Group) -> dict[int, float]:
        return {
            _RATE: float(group["lr"]), _WEIGHT_DECAY: group["weight_decay"], _BETA1: group["betas"][0],
            _BETA2: group["betas"][1], _EPSILON: group["eps"], _MAXIMIZE: group["maximize"],
        }  # fmt: skip


class AdamW(Adam):
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        options: dict[str, Any] = dict(maximize=maximize, differentiable=differentiable, max_grad_norm=max_grad_norm)
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options)
