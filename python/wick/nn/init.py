"""Initial values, as torch.nn.init has them. Each function fills its tensor in place, unrecorded, and returns it."""

import math

from .. import _C, _random, _surface
from .._random import Generator
from .._tensor import Tensor

__all__ = [
    "calculate_gain", "constant_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_", "orthogonal_",
    "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip


def constant_(tensor: Tensor, val: float) -> Tensor:
    tensor.detach().fill_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    if tensor.ndim != 2:
        raise ValueError(f"eye_ takes a matrix, not a tensor of shape {list(tensor.shape)}")
    tensor.detach().copy_(_C.eye(tensor.size(0), tensor.size(1), device=tensor.device))
    return tensor


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    tensor.detach().uniform_(a, b, generator=generator)
    return tensor


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    tensor.detach().normal_(mean, std, generator=generator)
    return tensor


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draws again wherever a value is rejected, so it waits for the device."""
    if not (a < b and 0 < std < math.inf and math.isfinite(mean)):
        raise ValueError(f"trunc_normal_: cannot draw from {a} to {b} with a mean of {mean} and a std of {std}")

    # Wide bounds about the mean keep most normal draws. Otherwise draws are uniform, over all but a share of e^-18
    # of the mass, and are kept in proportion to the density.
    low, high = (a - mean) / std, (b - mean) / std
    nearest = min(max(0, low), high)
    is_wide = nearest == 0 and high - low > 2
    reach = math.hypot(nearest, 6)

    values = _C.zeros(tensor.shape, device=tensor.device)
    lacking = values == 0
    while lacking.any():
        if is_wide:
            drawn = _random.randn_like(values, generator=generator)
            kept = (drawn >= low) & (drawn <= high)
        else:
            first, last = max(low, -reach) - nearest, min(high, reach) - nearest
            drawn = _random.rand_like(values, generator=generator).affine(last - first, first)
            kept = _random.rand_like(values, generator=generator) <= (drawn * (drawn / -2 - nearest)).exp()
        values, lacking = drawn.where(lacking, values), lacking & ~kept

    tensor.detach().copy_(values.affine(std, mean + nearest * std).clamp(a, b))
    return tensor


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    slope = 0.01 if param is None else param
    gains = {
        "sigmoid": 1,
        "tanh": 5 / 3,
        "relu": math.sqrt(2),
        "leaky_relu": math.sqrt(2 / (1 + slope**2)),
        "selu": 0.75,
    }
    if nonlinearity in ("linear", *(f"{kind}{n}d" for kind in ("conv", "conv_transpose") for n in (1, 2, 3))):
        return 1
    if nonlinearity not in gains:
        raise ValueError(f"there is no gain for {nonlinearity!r}")
    return gains[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(f"a tensor of shape {list(tensor.shape)} has no fan in and fan out")
    field = tensor.shape[2:].numel()
    return tensor.size(1) * field, tensor.size(0) * field


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _kaiming_deviation(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"the mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_fan_in_and_fan_out(tensor)[mode == "fan_out"], 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return normal_(tensor, 0, _xavier_deviation(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return normal_(tensor, 0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Gram and Schmidt's method on the CPU, in float64, with each projection done twice."""
    rows, columns = tensor.size(0), _calculate_fan_in_and_fan_out(tensor)[0]
    device = tensor.device if generator is None else generator.device
    basis = _random.randn(min(rows, columns), max(rows, columns), generator=generator, device=device).cpu().double()
    for done, row in enumerate(basis):
        for _ in range(2):
            row -= (basis[:done] @ row) @ basis[:done]
        row /= row.norm()

    tensor.detach().copy_((basis if rows <= columns else basis.T).reshape(tensor.shape) * gain)
    return tensor


def _as_layers_do(weight: Tensor, bias: Tensor | None) -> None:
    """What PyTorch's linear and convolutional layers come to."""
    bound = 1 / math.sqrt(fan_in) if (fan_in := _calculate_fan_in_and_fan_out(weight)[0]) else 0
    for each in (weight,) if bias is None else (weight, bias):
        uniform_(each, -bound, bound)


_surface.publish(globals())
