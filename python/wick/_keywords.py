"""The keywords that most of PyTorch's functions share: `out`, and NumPy's names for `dim` and `keepdim`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from . import _C

Function = TypeVar("Function", bound=Callable[..., Any])

NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


def _kind(tensor: Any) -> int:
    """Bools, integers and floats. A result is never stored as an earlier kind."""
    return 2 if tensor.is_floating_point() else int(tensor.dtype._name != "bool")


def _check(result: Any, out: Any) -> None:
    if not isinstance(out, _C.TensorBase):
        raise TypeError(f"out must be a tensor, not {type(out).__name__}")
    if result.requires_grad or (out.requires_grad and _C._is_grad_enabled()):
        raise RuntimeError("out= has no gradient; use the result instead, or no_grad")
    if _kind(result) > _kind(out) or result.device != out.device:
        raise RuntimeError(f"a {result.dtype} result on {result.device} cannot go in {out.dtype} on {out.device}")
    if out.shape != result.shape and out.numel():
        raise RuntimeError(f"out must be empty or of the result's shape {list(result.shape)}, not {list(out.shape)}")


def store(result: Any, out: Any) -> Any:
    """Copies a tensor, or each of a tuple, into `out`, and returns that."""
    several = isinstance(result, tuple)
    if several and not (isinstance(out, tuple | list) and len(out) == len(result)):
        raise TypeError(f"out must be a tuple of {len(result)} tensors")

    pairs = list(zip(result, out, strict=True)) if several else [(result, out)]
    for pair in pairs:
        _check(*pair)
    for source, target in pairs:
        if target.shape != source.shape:
            target.data = target.new_empty(source.shape)
        target.copy_(source)
    return getattr(result, "_make", tuple)(out) if several else out


def shared_keywords(function: Function) -> Function:
    """For a function that is written in Python. The extension does the same for its own."""
    takes_dtype = "dtype" in (function.__kwdefaults__ or ())

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if not options:
            return function(*arguments)

        for theirs, ours in NUMPY_NAMES.items():
            if theirs in options and ours not in options:
                options[ours] = options.pop(theirs)
        out = options.pop("out", None)
        if takes_dtype and options.get("dtype") is None and isinstance(out, _C.TensorBase):
            options["dtype"] = out.dtype
        result = function(*arguments, **options)
        return result if out is None else store(result, out)

    return cast(Function, call)
