"""Loss scaling for float16, with no wait for the device."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from . import _C, _surface
from ._tensor import Tensor
from ._types import Device, DType, float16
from .optim._fused import FusedOptimizer
from .optim._optimizer import Optimizer

__all__ = ["GradScaler", "autocast"]


@contextmanager
def _unchanged() -> Iterator[None]:
    yield


def autocast(
    device_type: str, dtype: DType | None = None, enabled: bool = True, cache_enabled: bool | None = None
) -> Any:
    """Wick lacks it, so it can only be entered when it is not enabled."""
    if enabled:
        raise NotImplementedError(
            "Wick lacks autocast: cast the model and its inputs, as with bfloat16(); "
            "SGD, Adam and AdamW keep float32 copies of the weights"
        )
    return _unchanged()


class GradScaler:
    """torch.amp's. The scale starts on `device`, or on the CPU if there is no such device, and follows the loss."""

    def __init__(
        self,
        device: Device = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled
        self._rule = self._checked(growth_factor, backoff_factor, growth_interval)
        self._state = _C._loss_scale(_C._resolve(str(device)) or "cpu", init_scale)
        self._norms: dict[Optimizer, Tensor] = {}  # since the last update
        self._stepped: set[Optimizer] = set()

    @staticmethod
    def _checked(growth: float, backoff: float, interval: int) -> tuple[float, float, int]:
        if not (growth > 1 and 0 < backoff < 1 and 0 < interval <= 1 << 24):
            raise ValueError(f"a scale cannot grow by {growth} every {interval} steps and back off by {backoff}")
        return growth, backoff, interval

    def scale(self, outputs: Any) -> Any:
        if not self._enabled:
            return outputs
        if not isinstance(outputs, Tensor):
            return type(outputs)(map(self.scale, outputs))

        self._state = self._state.to(outputs.device)
        return outputs * self._state[0]

    def unscale_(self, optimizer: Optimizer) -> None:
        if not self._enabled:
            return
        if optimizer in self._norms:
            raise RuntimeError("this optimizer's gradients have been unscaled since the last update()")

        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        gradients = [each.grad for each in parameters if each.grad is not None]
        if any(each.dtype is float16 for each in gradients):
            raise ValueError(
                "float16 gradients would underflow if unscaled in place; to clip them, give the optimizer max_grad_norm"
            )

        inverse = self._state[0].reciprocal()
        for gradient in gradients:
            gradient.mul_(inverse)
        self._norms[optimizer] = _C._grad_norm(parameters)

    def step(self, optimizer: Optimizer, *arguments: Any, **options: Any) -> Any:
        """Steps unless a gradient has overflowed. For an optimizer that is not Wick's, that waits for the device."""
        if not self._enabled:
            return optimizer.step(*arguments, **options)
        if "closure" in options:
            raise RuntimeError("a scaled step takes no closure")
        if optimizer in self._stepped:
            raise RuntimeError("this optimizer has stepped since the last update()")

        if not isinstance(optimizer, FusedOptimizer):
            if optimizer not in self._norms:
                self.unscale_(optimizer)
            self._stepped.add(optimizer)
            return optimizer.step(*arguments, **options) if self._norms[optimizer].isfinite() else None

        # Unscaled gradients have a scale of 1, or NaN if they overflowed, which clipping may since have hidden.
        known = self._norms.get(optimizer)
        optimizer._loss_scale = self._state if known is None else known.expand(2).affine(0, 1)
        try:
            result = optimizer.step(*arguments, **options)
        finally:
            optimizer._loss_scale = None

        if optimizer.grad_norm is not None:
            self._norms[optimizer] = optimizer.grad_norm
        self._stepped.add(optimizer)
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        if not self._enabled:
            return
        if new_scale is None and not self._stepped and not self._norms:
            raise RuntimeError("update() comes after step()")

        if new_scale is not None:
            self._state[:1] = new_scale
        elif self._norms:
            first, *others = self._norms.values()
            _C._update_loss_scale(self._state, sum(others, first), *self._rule)
        self._norms.clear()
        self._stepped.clear()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return float(self._state[0]) if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._rule[0]

    def get_backoff_factor(self) -> float:
        return self._rule[1]

    def get_growth_interval(self) -> int:
        return self._rule[2]

    def state_dict(self) -> dict[str, Any]:
        if not self._enabled:
            return {}

        scale, streak = self._state.tolist()
        names = "scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker"
        return dict(zip(names, (scale, *self._rule, int(streak)), strict=True))

    def _loader(self, state: Mapping[str, Any]) -> Callable[[], None]:
        if not self._enabled:
            return lambda: None
        if "scale" not in state:
            raise RuntimeError("the state has no scale; a disabled GradScaler saves none")

        rule = self._checked(state["growth_factor"], state["backoff_factor"], state["growth_interval"])
        values = _C._loss_scale("cpu", state["scale"])
        values[1] = state["_growth_tracker"]

        def load() -> None:
            self._rule = rule
            self._state.copy_(values)

        return load

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._loader(state_dict)()


_surface.publish(globals())
