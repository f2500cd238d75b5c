"""A tensor as text, laid out as PyTorch lays it out."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _C
from ._types import bool_, float32, int64

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = ["set_printoptions"]

OPENING = "tensor("


@dataclasses.dataclass(frozen=True)
class Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


PROFILES = {"default": Options(), "short": Options(precision=2, edgeitems=2), "full": Options(threshold=math.inf)}

options = Options()


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """A tensor of more than `threshold` elements shows only `edgeitems` at each end of each dimension."""
    global options
    if profile is not None and profile not in PROFILES:
        raise ValueError(f"the profiles are {', '.join(PROFILES)}, not {profile!r}")

    given: dict[str, Any] = dict(precision=precision, threshold=threshold, edgeitems=edgeitems, linewidth=linewidth)
    changes = {name: value for name, value in given.items() if value is not None}
    if min(changes.values(), default=0) < 0:
        raise ValueError(f"no option of printing can be negative: {changes}")
    options = dataclasses.replace(options if profile is None else PROFILES[profile], sci_mode=sci_mode, **changes)


def _notation(values: list[float]) -> Callable[[float], str]:
    """One for all the values, which are finite and not zero."""
    sizes = [abs(value) for value in values] or [1]
    is_wide = max(sizes) / min(sizes) > 1000 or max(sizes) > 1e8 or min(sizes) < 1e-4
    if values and (is_wide if options.sci_mode is None else options.sci_mode):
        return lambda value: f"{value:.{options.precision}e}"
    if all(value.is_integer() for value in values):
        return lambda value: f"{value:#.0f}"
    return lambda value: f"{value:.{options.precision}f}"


def _words(values: list[Any], is_float: bool) -> tuple[list[str], int]:
    """The values, and the width of their columns, in which zeros, infinities and NaNs have no say."""
    counted = [value for value in values if value and math.isfinite(value)] if is_float else values
    write: Callable[[Any], str] = _notation(counted) if is_float else str
    width = max((len(write(value)) for value in counted), default=1)
    return [write(value).rjust(width) for value in values], width


def _bracketed(words: list[str], width: int, axes: list[tuple[int, bool]], indent: int) -> str:
    """Each axis has its count of shown entries, and whether others are left out in their middle."""
    (count, has_gap), *inner = axes
    margin = " " * (indent + 1)
    if inner:
        step = len(words) // max(count, 1)
        parts = [_bracketed(words[at * step : (at + 1) * step], width, inner, indent + 1) for at in range(count)]
    else:
        parts = list(words)
    if has_gap:
        parts.insert(count // 2, "..." if inner or not count else " ...")
    if inner:
        return "[" + ("," + "\n" * len(inner) + margin).join(parts) + "]"

    in_a_line = max((options.linewidth - indent) // (width + 2), 1)
    lines = (", ".join(parts[at : at + in_a_line]) for at in range(0, len(parts), in_a_line))
    return "[" + f",\n{margin}".join(lines) + "]"


def _values(tensor: Tensor) -> str:
    shown = tensor.dequantize() if tensor.is_quantized else tensor.detach()
    edge = options.edgeitems
    gaps = [tensor.numel() > options.threshold and size > 2 * edge for size in tensor.shape]
    for dim in (dim for dim, has_gap in enumerate(gaps) if has_gap):
        shown = _C.cat([shown.narrow(dim, 0, edge), shown.narrow(dim, shown.size(dim) - edge, edge)], dim)

    words, width = _words(shown.cpu().flatten().tolist(), shown.is_floating_point())
    return _bracketed(words, width, list(zip(shown.shape, gaps, strict=True)), len(OPENING)) if gaps else words[0]


def _notes(tensor: Tensor) -> list[str]:
    notes = [] if tensor.is_cpu else [f"device='{tensor.device}'"]
    if tensor.numel() == 0 and tensor.ndim != 1:
        notes.append(f"size={tuple(tensor.shape)}")
    if tensor.dtype is not float32 and (tensor.dtype not in (int64, bool_) or tensor.numel() == 0):
        notes.append(f"dtype={tensor.dtype}")
    if tensor.requires_grad:
        notes.append("requires_grad=True" if tensor.is_leaf else f"grad_fn={tensor.grad_fn}")
    return notes


def text_of(tensor: Tensor) -> str:
    text = OPENING + (_values(tensor) if tensor.numel() else "[]")
    column = len(text.rpartition("\n")[2]) + 2
    for note in _notes(tensor):
        fits = column + len(note) + 2 <= options.linewidth
        text += f", {note}" if fits else f",\n{' ' * len(OPENING)}{note}"
        column = len(note) + (column + 2 if fits else len(OPENING))
    return text + ")"
