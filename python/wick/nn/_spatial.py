"""Convolution, pooling and resizing as modules."""

from typing import Any

from .._tensor import Tensor
from .._types import Device, DType, Shape
from . import functional, init
from ._linear import new_parameter
from ._module import Module

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AvgPool1d", "AvgPool2d", "Conv1d", "Conv2d", "ConvTranspose1d",
    "ConvTranspose2d", "MaxPool1d", "MaxPool2d", "Upsample",
]  # fmt: skip


class _Convolution(Module):
    _axes: int
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Shape,
        stride: Shape = 1,
        padding: Shape | str = 0,
        dilation: Shape = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{in_channels} and {out_channels} channels do not both divide into {groups} groups")
        if padding_mode not in (("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")):
            raise ValueError(f"{type(self).__name__} has no padding_mode {padding_mode!r}")

        self.in_channels, self.out_channels, self.groups, self.padding_mode = (
            in_channels,
            out_channels,
            groups,
            padding_mode,
        )
        self.kernel_size, self.stride, self.dilation = (
            functional._each(x, self._axes) for x in (kernel_size, stride, dilation)
        )
        self.padding: Any = padding if isinstance(padding, str) else functional._each(padding, self._axes)
        if isinstance(padding, str) and padding != "valid" and (padding != "same" or set(self.stride) != {1}):
            raise ValueError(f"padding must be numbers, 'valid' or, with a stride of 1, 'same'; not {padding!r}")

        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = new_parameter(first, second // groups, *self.kernel_size, device=device, dtype=dtype)
        self.register_parameter("bias", new_parameter(out_channels, device=device, dtype=dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._as_layers_do(self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._axes, (1,) * self._axes
        usual = dict(padding=zeros, dilation=ones, output_padding=zeros, groups=1, bias=True, padding_mode="zeros")
        own = {**usual, **vars(self), "bias": self.bias is not None}
        names = "kernel_size", "stride", *(name for name in usual if own[name] != usual[name])
        return ", ".join([str(self.in_channels), str(self.out_channels), *(f"{name}={own[name]}" for name in names)])

    def _reaches(self) -> list[int]:
        return [step * (size - 1) for step, size in zip(self.dilation, self.kernel_size, strict=True)]

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            totals = self._reaches() if padding == "same" else [2 * each for each in padding]
            widths = [width for total in reversed(totals) for width in (total // 2, total - total // 2)]
            input, padding = functional.pad(input, widths, self.padding_mode), 0

        convolve = functional.conv1d if self._axes == 1 else functional.conv2d
        return convolve(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class Conv1d(_Convolution):
    _axes = 1


class Conv2d(_Convolution):
    _axes = 2


class _TransposedConvolution(_Convolution):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Shape,
        stride: Shape = 1,
        padding: Shape = 0,
        output_padding: Shape = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Shape = 1,
        padding_mode: str = "zeros",
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = functional._each(output_padding, self._axes)

    def forward(self, input: Tensor, output_size: Any = None) -> Tensor:
        extra = self.output_padding
        if output_size is not None:
            sizes = tuple(output_size)[-self._axes :], input.shape[-self._axes :]
            axes = zip(*sizes, self.stride, self.padding, self._reaches(), strict=True)
            extra = tuple(out - ((size - 1) * stride - 2 * pad + reach + 1) for out, size, stride, pad, reach in axes)

        convolve = functional.conv_transpose1d if self._axes == 1 else functional.conv_transpose2d
        return convolve(input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation)


class ConvTranspose1d(_TransposedConvolution):
    _axes = 1


class ConvTranspose2d(_TransposedConvolution):
    _axes = 2


class _Function(Module):
    """Calls a function with the attributes in `_shown`, in their order."""

    _function: Any

    def __init__(self, *values: Any) -> None:
        super().__init__()
        vars(self).update(zip(self._shown, values, strict=True))

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, *(getattr(self, name) for name in self._shown))


class _MaxPool(_Function):
    _shown = "kernel_size", "stride", "padding", "dilation", "ceil_mode"

    def __init__(
        self,
        kernel_size: Shape,
        stride: Shape | None = None,
        padding: Shape = 0,
        dilation: Shape = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        functional._refuse(type(self).__name__, return_indices=return_indices)
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding, dilation, ceil_mode)


class MaxPool1d(_MaxPool):
    _function = functional.max_pool1d


class MaxPool2d(_MaxPool):
    _function = functional.max_pool2d


class _AvgPool(_Function):
    _shown = "kernel_size", "stride", "padding", "ceil_mode", "count_include_pad"
    _usual = {"ceil_mode": False, "count_include_pad": True}

    def __init__(
        self,
        kernel_size: Shape,
        stride: Shape | None = None,
        padding: Shape = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding, ceil_mode, count_include_pad)


class AvgPool1d(_AvgPool):
    _function = functional.avg_pool1d


class AvgPool2d(_AvgPool):
    _function = functional.avg_pool2d

    def __init__(
        self,
        kernel_size: Shape,
        stride: Shape | None = None,
        padding: Shape = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        functional._refuse("AvgPool2d", divisor_override=divisor_override is not None)
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)


class _AdaptivePool(_Function):
    _shown = ("output_size",)

    def __init__(self, output_size: Any) -> None:
        super().__init__(output_size)


class AdaptiveAvgPool1d(_AdaptivePool):
    _function = functional.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptivePool):
    _function = functional.adaptive_avg_pool2d


class Upsample(_Function):
    _shown = "size", "scale_factor", "mode", "align_corners", "recompute_scale_factor"
    _usual = dict.fromkeys(_shown)
    _function = functional.interpolate

    def __init__(
        self,
        size: Shape | None = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__(size, scale_factor, mode, align_corners, recompute_scale_factor)
