"""RMSprop, in plain ops."""

from collections.abc import Callable, Iterable
from typing import Any

from .._grad_mode import enable_grad, no_grad
from .._tensor import Tensor
from ._optimizer import Group, Optimizer


class RMSprop(Optimizer):
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        rates = dict(lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum)
        super().__init__(params, dict(rates, centered=centered, maximize=maximize))

    def _check_group(self, group: Group) -> None:
        for name in ("lr", "alpha", "eps", "weight_decay", "momentum"):
            if not group[name] >= 0:
                raise ValueError(f"{name} cannot be {group[name]}")

    def _update(self, parameter: Tensor, gradient: Tensor, group: Group) -> None:
        state = self.state[parameter]

        def kept(name: str, shape: tuple[int, ...] = parameter.shape, **options: Any) -> Tensor:
            if name not in state:
                state[name] = parameter.new_zeros(shape, **options)
            return state[name]

        kept("step", (), dtype=int).add_(1)
        gradient = -gradient if group["maximize"] else gradient
        if group["weight_decay"]:
            gradient = gradient.add(parameter, alpha=group["weight_decay"])

        keep = group["alpha"]
        variance = kept("square_avg").mul_(keep).add_(gradient.square(), alpha=1 - keep)
        if group["centered"]:
            variance = variance - kept("grad_avg").mul_(keep).add_(gradient, alpha=1 - keep).square()

        change = gradient / variance.sqrt().add_(group["eps"])
        if group["momentum"]:
            change = kept("momentum_buffer").mul_(group["momentum"]).add_(change)
        parameter.sub_(change, alpha=group["lr"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with enable_grad():
            loss = None if closure is None else closure()
        with no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if (gradient := parameter.grad) is not None:
                        self._update(parameter, gradient, group)
        return loss
