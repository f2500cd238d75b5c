"""A compiled function's arguments and results: tensors and other values in tuples, lists, dicts and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any


def _is_record(value: Any) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """A nest like `value`, with what `change` makes of each leaf."""
    if isinstance(value, tuple):
        items = [mapped(item, change) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if not isinstance(value, list | dict) and not _is_record(value):
        return change(value)

    made = copy.copy(value)
    if isinstance(made, list | dict):
        for key in list(made) if isinstance(made, dict) else range(len(made)):
            made[key] = mapped(value[key], change)
    else:
        for field in dataclasses.fields(made):
            object.__setattr__(made, field.name, mapped(getattr(value, field.name), change))
    return made


def outline(value: Any, describe: Callable[[Any], Hashable]) -> Hashable:
    """The nest's structure, with what `describe` says of each leaf. It meets them in the order that `mapped` does."""
    if isinstance(value, tuple | list):
        return type(value), *[outline(item, describe) for item in value]
    if isinstance(value, dict):
        return type(value), *[(key, outline(item, describe)) for key, item in value.items()]
    if _is_record(value):
        return type(value), *[outline(getattr(value, field.name), describe) for field in dataclasses.fields(value)]
    return describe(value)
