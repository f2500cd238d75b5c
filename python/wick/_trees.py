"""Nested data as named tensors and an outline in JSON. docs/checkpoints.md has the format."""

import json
from collections.abc import Mapping
from typing import Any

from ._tensor import Tensor

KEY = "wick_outline"
VERSION = 1


def _outline(value: Any, path: tuple[str, ...], tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        name = ".".join(path) if path else "tensor"
        while name in tensors:
            name += "'"
        tensors[name] = value
        return {"tensor": name}
    if isinstance(value, Mapping):
        pairs = [(key, (*path, str(key)), each) for key, each in value.items()]
        return {"dict": [[_outline(key, at, tensors), _outline(each, at, tensors)] for key, at, each in pairs]}
    if isinstance(value, list | tuple):
        items = [_outline(each, (*path, str(index)), tensors) for index, each in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    if value is None or isinstance(value, int | float | str):
        return value
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):  # one of NumPy's numbers
        return _outline(value.item(), path, tensors)

    place = f" at '{'.'.join(path)}'" if path else ""
    if hasattr(value, "state_dict"):
        raise TypeError(f"cannot save the {type(value).__name__}{place}: Wick pickles nothing; save its state_dict()")
    raise TypeError(f"cannot save the {type(value).__name__}{place}: it is no tensor and no plain data")


def flatten(value: Any) -> tuple[dict[str, Tensor], str]:
    tensors: dict[str, Tensor] = {}
    return tensors, json.dumps({"version": VERSION, "value": _outline(value, (), tensors)}, separators=(",", ":"))


def _value(outline: Any, tensors: Mapping[str, Tensor]) -> Any:
    match outline:
        case {"tensor": str(name)}:
            return tensors[name]
        case {"dict": list(pairs)}:
            return {_value(key, tensors): _value(each, tensors) for key, each in pairs}
        case {"tuple": list(items)}:
            return tuple(_value(items, tensors))
        case {"set": list(items)}:
            return set(_value(items, tensors))
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"integer": str(digits)}:
            return int.from_bytes(bytes.fromhex(digits), "little", signed=True)
        case list():
            return [_value(each, tensors) for each in outline]
        case dict():
            raise ValueError(f"no value has the keys {list(outline)}")
    return outline


def _whole(outline: Any, tensors: Mapping[str, Tensor]) -> Any:
    """A plain dict's outline only gives an order, since other tools keep the metadata as they add or drop tensors."""
    match outline:
        case {"dict": list(pairs)} if all(each == {"tensor": name} for name, each in pairs):
            return {**{name: tensors[name] for name, _ in pairs if name in tensors}, **tensors}
    return _value(outline, tensors)


def rebuild(path: str, text: str, tensors: Mapping[str, Tensor]) -> Any:
    try:
        outline = json.loads(text)
        if outline["version"] == VERSION:
            return _whole(outline["value"], tensors)
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: the outline of its contents is damaged: {error!r}") from error
    raise NotImplementedError(f"{path} has an outline of version {outline['version']}, and this Wick reads {VERSION}")
