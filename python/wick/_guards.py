"""What a compiled function's capture took for granted about the Python objects that it reaches."""

import dis
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from . import _types
from ._tensor import Tensor
from .nn import Module
from .optim import Optimizer
from .optim._fused import FusedOptimizer

# In a longer container, such as a vocabulary, only the tensors and the modules are checked.
MOST_ITEMS = 1024

_ABSENT = object()
_PLAIN = (bool, int, float, str)
_TABLES = "_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks"


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _tracking(tensor: Tensor) -> Any:
    return tensor.requires_grad and frozenset(vars(tensor).get("_hooks", ()))


def _equal(found: Any, value: Any) -> bool:
    return type(found) is type(value) and isinstance(value, _PLAIN) and repr(found) == repr(value)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _loads_method(instruction: dis.Instruction) -> bool:
    return instruction.opname == "LOAD_METHOD" or "NULL|self" in instruction.argrepr


def _is_programs(definition: type | FunctionType) -> bool:
    """Whether it is neither Wick's nor the standard library's."""
    package = str(definition.__module__).partition(".")[0]
    return package != __package__ and package not in sys.stdlib_module_names


class Guards:
    """Each object is noted before the function runs, or when a module is first called.

    Of most objects, only the attributes that some noted code names can matter, and only those are followed.
    """

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}
        self._waiting: deque[Any] = deque()
        self._objects: list[Any] = []
        self._names = {"forward", "__call__", "__getitem__", "__wrapped__"}
        self._uncalled: set[str] = set()  # of those, since `optimizer.step()` says nothing of a count named `step`
        self._reads: list[tuple[Callable[[], Any], Any]] = []  # each with what it gave; a length before its items
        self._tensors: list[tuple[Tensor, Tensor, Any]] = []

    def note(self, value: Any) -> None:
        self._follow(value)
        while self._waiting:
            self._visit(self._waiting.popleft())

    def has_met(self, value: Any) -> bool:
        return id(value) in self._seen

    def _follow(self, value: Any) -> None:
        if not isinstance(value, _PLAIN) and id(value) not in self._seen:
            self._seen[id(value)] = value
            self._waiting.append(value)

    def _guard(self, read: Callable[..., Any], *arguments: Any) -> Any:
        value = read(*arguments)
        self._reads.append((partial(read, *arguments), value))
        return value

    def _visit(self, value: Any) -> None:
        if isinstance(value, Tensor):
            self._tensors.append((value, value.detach(), _tracking(value)))
            return

        parts: Iterable[Any] = ()
        if isinstance(value, Module):
            parts = self._visit_module(value)
        elif isinstance(value, FusedOptimizer):
            parts = value._parameters()  # its settings and counts are on the device, where a capture finds them
        elif isinstance(value, Optimizer):
            parts = value.param_groups, value.state, *value.state.values()
        elif isinstance(value, list | tuple | deque | dict):
            parts = self._visit_container(value)
        elif isinstance(value, set):
            self._guard(value.__eq__, frozenset(value))
        elif isinstance(value, FunctionType) and _is_programs(value):
            parts = self._visit_function(value)
        elif isinstance(value, MethodType):
            parts = value.__func__, value.__self__
        elif isinstance(value, partial):
            parts = value.func, value.args, value.keywords
        elif isinstance(value, property):
            parts = (value.fget,)
        elif isinstance(value, staticmethod | classmethod):
            parts = (value.__func__,)
        for part in parts:
            self._follow(part)

        if hasattr(value, "__dict__") and not isinstance(value, ModuleType | type | FunctionType | MethodType):
            self._guard(len, vars(value))
        self._objects.append(value)
        self._visit_attributes(value, self._names)

    def _visit_module(self, module: Module) -> Iterator[Any]:
        attributes = vars(module)
        for name in list(attributes):
            if name in _TABLES:
                yield attributes[name]
            elif isinstance(value := self._guard(attributes.get, name, _ABSENT), Tensor | Module):
                yield value

    def _visit_container(self, container: Any) -> Iterator[Any]:
        is_dict = isinstance(container, dict)
        items = list(dict.items(container) if is_dict else enumerate(container))
        can_change = not isinstance(container, tuple)
        if can_change:
            self._guard(len, container)
        for key, item in items:
            if len(items) > MOST_ITEMS and not isinstance(item, Tensor | Module):
                continue
            if is_dict:
                self._guard(dict.get, container, key, _ABSENT)
            elif can_change:
                self._guard(container.__getitem__, key)
            yield item

    def _visit_function(self, function: FunctionType) -> Iterator[Any]:
        instructions = list(_instructions(function.__code__))
        named = [each for each in instructions if each.opname.endswith(("_ATTR", "_METHOD"))]
        uncalled = {each.argval for each in named if not _loads_method(each)} - self._uncalled
        names = ({each.argval for each in named} - self._names) | uncalled
        self._uncalled |= uncalled
        self._names |= names
        for value in self._objects if names else ():
            self._visit_attributes(value, names)

        for name in {each.argval for each in instructions if each.opname.endswith("_GLOBAL")}:
            yield self._guard(function.__globals__.get, name, _ABSENT)
        for cell in function.__closure__ or ():
            yield self._guard(_contents, cell)
        yield from (function.__defaults__, function.__kwdefaults__)

    def _visit_attributes(self, value: Any, names: set[str]) -> None:
        own: Mapping[str, Any] = getattr(value, "__dict__", {})
        for name in own.keys() & names:
            if name not in self._uncalled and not callable(own[name]) and not isinstance(own[name], classmethod):
                continue
            found = self._guard(own.get, name, _ABSENT)
            # A function such as `numpy.prod` would lead on through its whole library.
            if not (isinstance(value, ModuleType) and callable(found) and not isinstance(found, Module)):
                self._follow(found)

        for kind in filter(_is_programs, value.__mro__[1:] if isinstance(value, type) else type(value).__mro__):
            self._follow(kind)
            for name in vars(kind).keys() & names:
                if isinstance(vars(kind)[name], MemberDescriptorType):
                    self._follow(self._guard(getattr, value, name, _ABSENT))

    def device(self) -> _types.device | None:
        """That of the tensors noted so far; a GPU if any is on one."""
        return min((tensor.device for tensor, _, _ in self._tensors), key=lambda each: each.type == "cpu", default=None)

    def restore_tensors(self) -> None:
        """After a capture that failed, since what it assigned to a tensor's `data` has no values."""
        for now, then, _ in self._tensors:
            now.data = then

    def close(self) -> None:
        self._seen.clear()
        self._objects.clear()

    def hold(self) -> bool:
        return all((found := read()) is value or _equal(found, value) for read, value in self._reads) and all(
            now.is_set_to(then) and _tracking(now) == tracking for now, then, tracking in self._tensors
        )
