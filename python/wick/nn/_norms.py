"""The norms as modules."""

from collections.abc import Sequence

from .. import _C
from .._tensor import Tensor
from .._types import Device, DType, int64
from . import functional, init
from ._linear import new_parameter
from ._module import Module

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "LayerNorm", "RMSNorm"]


class _Norm(Module):
    _unnamed = 1

    def __init__(
        self, shape: Sequence[int], weight: bool, bias: bool, device: Device | None, dtype: DType | None
    ) -> None:
        super().__init__()
        for name, wanted in (("weight", weight), ("bias", weight and bias)):
            self.register_parameter(name, new_parameter(*shape, device=device, dtype=dtype) if wanted else None)
        _Norm.reset_parameters(self)

    def reset_parameters(self) -> None:
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                init.constant_(parameter, value)


class LayerNorm(_Norm):
    _shown = "normalized_shape", "eps", "elementwise_affine"

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.normalized_shape = functional._each(normalized_shape, 1)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        super().__init__(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    _shown = LayerNorm._shown

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.normalized_shape = functional._each(normalized_shape, 1)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        super().__init__(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    _shown = "num_groups", "num_channels", "eps", "affine"
    _unnamed = 2

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"{num_channels} channels do not divide into {num_groups} groups")
        super().__init__((num_channels,), affine, True, device, dtype)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine

    def forward(self, input: Tensor) -> Tensor:
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm(_Norm):
    _shown = "num_features", "eps", "momentum", "affine", "track_running_stats"
    _ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__((num_features,), affine, True, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats

        statistics = {
            "running_mean": _C.zeros(num_features, device=device, dtype=dtype),
            "running_var": _C.ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": _C.zeros((), device=device, dtype=int64),
        }
        for name, each in statistics.items():
            self.register_buffer(name, each if track_running_stats else None)

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        """A momentum of None keeps plain averages, which takes a wait for the device."""
        if input.ndim not in self._ranks:
            raise ValueError(f"{type(self).__name__} cannot take an input of {input.ndim} dimensions")

        tracks = self.training and self.track_running_stats and self.running_mean is not None
        momentum = 1 / (int(self.num_batches_tracked) + 1) if tracks and self.momentum is None else self.momentum
        mean, variance = (self.running_mean, self.running_var) if tracks or not self.training else (None, None)
        result = functional.batch_norm(
            input, mean, variance, self.weight, self.bias, self.training or mean is None, momentum or 0, self.eps
        )
        if tracks:
            self.num_batches_tracked.add_(1)
        return result


class BatchNorm1d(_BatchNorm):
    _ranks = 2, 3


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)
