"""Modules that hold other modules, or parameters, in a list or a dict."""

from __future__ import annotations

import itertools
import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from .._tensor import Tensor
from ._module import Module
from .parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Module):
    _holds_parameters = False

    @property
    def _items(self) -> dict[str, Any]:
        return self._parameters if self._holds_parameters else self._modules

    def _put(self, name: str, item: Any) -> None:
        if not self._holds_parameters:
            self.add_module(name, item)
        else:
            self.register_parameter(name, Parameter(item) if type(item) is Tensor else item)

    def __len__(self) -> int:
        return len(self._items)


class _List(_Container):
    def __init__(self, items: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if items is None else items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def _part(self, items: dict[str, Any]) -> Any:
        return (ParameterList if self._holds_parameters else ModuleList)(items.values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._part(dict(list(self._items.items())[index]))
        return list(self._items.values())[operator.index(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(list(self._items)[index], item)

    def _renumber(self, items: list[Any]) -> None:
        self._items.clear()
        self.extend(items)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def append(self, item: Any, /) -> Self:
        self._put(str(len(self)), item)
        return self

    def extend(self, items: Iterable[Any], /) -> Self:
        for item in list(items):
            self.append(item)
        return self

    def __iadd__(self, items: Iterable[Any]) -> Self:
        return self.extend(items)

    def __add__(self, items: Iterable[Any]) -> Self:
        return self._part({}).extend(self).extend(items)

    def insert(self, index: int, item: Any, /) -> Self:
        items = list(self.append(item))
        items.insert(index, items.pop())
        self._renumber(items)
        return self

    def pop(self, key: int | slice) -> Any:
        item = self[key]
        del self[key]
        return item


class Sequential(_List):
    def __init__(self, *modules: Any) -> None:
        named = len(modules) == 1 and isinstance(modules[0], Mapping)
        super().__init__(() if named else modules)
        for name, each in modules[0].items() if named else ():
            self.add_module(name, each)

    def _part(self, items: dict[str, Any]) -> Sequential:
        return Sequential(items)

    def forward(self, input: Any) -> Any:
        for each in self._modules.values():
            input = each(input)
        return input


class ModuleList(_List):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__(modules)

    def _described_children(self) -> list[str]:
        lines, first = [], 0
        for text, same in itertools.groupby(map(repr, self)):
            count = len(list(same))
            lines.append(f"({first}): {text}" if count == 1 else f"({first}-{first + count - 1}): {count} x {text}")
            first += count
        return lines


class ParameterList(_List):
    _holds_parameters = True

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__(values)


class _Dict(_Container):
    def __init__(self, items: Any = None) -> None:
        super().__init__()
        self.update(() if items is None else items)

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def keys(self) -> KeysView[str]:
        return self._items.keys()

    def values(self) -> ValuesView[Any]:
        return self._items.values()

    def items(self) -> ItemsView[str, Any]:
        return self._items.items()

    def update(self, items: Any, /) -> None:
        for key, item in dict(items).items():
            self[key] = item

    def pop(self, key: str) -> Any:
        return self._items.pop(key)

    def clear(self) -> None:
        self._items.clear()


class ModuleDict(_Dict):
    def __init__(self, modules: Any = None) -> None:
        super().__init__(modules)


class ParameterDict(_Dict):
    _holds_parameters = True

    def __init__(self, parameters: Any = None) -> None:
        super().__init__(parameters)
