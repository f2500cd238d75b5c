"""NumPy's keywords, which PyTorch takes too, for functions that are written in Python."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


def numpy_keywords(function: Function) -> Function:
    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        for theirs, ours in NUMPY_NAMES.items():
            if theirs in options and ours not in options:
                options[ours] = options.pop(theirs)
        return function(*arguments, **options)

    return cast(Function, call)
