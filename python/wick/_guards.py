"""What a compiled function's capture took for granted about the Python objects that it reaches."""

import dis
import functools
from collections.abc import Iterable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from . import _types
from ._tensor import Tensor
from .nn import Module
from .optim import Optimizer
from .optim._fused import FusedOptimizer

_ABSENT = object()
_PLAIN = (bool, int, float, str)
_TABLES = "_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks"


class _Cell:
    """A variable of a closure, read as a dict's entry is."""

    def __init__(self, cell: CellType) -> None:
        self._cell = cell

    def get(self, key: object, default: Any) -> Any:
        try:
            return self._cell.cell_contents
        except ValueError:
            return default


Entry = tuple[Mapping[Any, Any] | _Cell, Any, Any]


def _holds(entry: Entry) -> bool:
    holder, key, value = entry
    found = holder.get(key, _ABSENT)
    return found is value or (type(found) is type(value) and isinstance(value, _PLAIN) and found == value)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


class Guards:
    """Each object is noted before the function runs, or when a module is first called."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}
        self._attributes: set[str] = set()  # that the functions' code names
        self._entries: list[Entry] = []
        self._states: list[Entry] = []
        self._lengths: list[tuple[Mapping[Any, Any], int]] = []
        self._tensors: list[tuple[Tensor, Tensor, bool]] = []

    def note(self, value: Any, home: Mapping[str, Any] | None = None) -> None:
        """Functions are followed only within the module whose globals are `home`, if there is one."""
        if isinstance(value, _PLAIN) or id(value) in self._seen:
            return
        self._seen[id(value)] = value

        if isinstance(value, Tensor):
            self._tensors.append((value, value.detach(), value.requires_grad))
        elif isinstance(value, Module):
            self._note_entries(vars(value), [name for name in vars(value) if name not in _TABLES], {})
            for table in (vars(value)[name] for name in _TABLES):
                self._lengths.append((table, len(table)))
                self._note_entries(table, table, {})
        elif isinstance(value, Optimizer):
            self._note_optimizer(value)
        elif isinstance(value, list | tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                if isinstance(item, Tensor | Module):
                    self.note(item)
        else:
            self._note_callable(value, home)

    def note_argument(self, value: Any) -> None:
        """Of any other object, the attributes that the function names."""
        self.note(value)
        if hasattr(value, "__dict__") and not isinstance(value, Tensor | Module | Optimizer | type):
            self._note_entries(vars(value), self._attributes.intersection(vars(value)), {})

    def _note_entries(self, holder: Mapping[Any, Any] | _Cell, keys: Iterable[Any], home: Mapping[str, Any]) -> None:
        for key in keys:
            value = holder.get(key, _ABSENT)
            self._entries.append((holder, key, value))
            self.note(value, home)

    def _note_callable(self, value: Any, home: Mapping[str, Any] | None) -> None:
        if callable(value):
            self.note(getattr(value, "__dict__", {}).get("__wrapped__"), home)

        if isinstance(value, MethodType):
            self.note(value.__func__, home)
            self.note_argument(value.__self__)
        elif isinstance(value, functools.partial):
            for part in (value.func, value.args, value.keywords):
                self.note(part, home)
        elif isinstance(value, FunctionType) and (home is None or value.__globals__ is home):
            names = [(each.opname, each.argval) for each in _instructions(value.__code__)]
            self._attributes.update(name for kind, name in names if kind in ("LOAD_ATTR", "LOAD_METHOD"))

            home = value.__globals__
            self._note_entries(home, {name for kind, name in names if kind == "LOAD_GLOBAL"}, home)
            for cell in value.__closure__ or ():
                self._note_entries(_Cell(cell), [None], home)

    # Wick's own keep their settings and counts on the device, where a capture finds them.
    def _note_optimizer(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, FusedOptimizer):
            for holder in (*optimizer.param_groups, *optimizer.state.values()):
                self._states += [(holder, key, value) for key, value in holder.items()]
        self.note(optimizer._parameters())

    def device(self) -> _types.device | None:
        """That of the tensors noted so far; a GPU if any is on one."""
        return min((tensor.device for tensor, _, _ in self._tensors), key=lambda each: each.type == "cpu", default=None)

    def settle(self) -> None:
        """What the function has changed itself, such as a count of its calls, is no longer checked."""
        self._entries = [entry for entry in self._entries if _holds(entry)] + self._states
        self._lengths = [(table, length) for table, length in self._lengths if len(table) == length]
        self._tensors = [(tensor, alias, tensor.requires_grad) for tensor, alias, _ in self._tensors]
        self._seen.clear()

    def hold(self) -> bool:
        return (
            all(map(_holds, self._entries))
            and all(len(table) == length for table, length in self._lengths)
            and all(now.is_set_to(then) and now.requires_grad == tracked for now, then, tracked in self._tensors)
        )
