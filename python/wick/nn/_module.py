"""The class Module: a tree of parameters, buffers and other modules."""

from __future__ import annotations

import textwrap
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from .. import _C, _types
from .._C import _spans_are_seen
from .._capturing import this_thread
from .._grad_mode import no_grad
from .._tensor import Tensor
from .._tracing import begin_span
from .parameter import Parameter

__all__ = ["Module"]

_MEMBERS = "_parameters", "_buffers", "_modules"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class RemovableHandle:
    def __init__(self, hooks: dict[RemovableHandle, Any], hook: Callable[..., Any]) -> None:
        self._hooks = hooks
        hooks[self] = hook

    def remove(self) -> None:
        self._hooks.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.remove()


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class _Naming(threading.local):
    paths: dict[int, str] | None = None  # by id, of the modules in the outermost one that is being called in a span


_naming = _Naming()


class Module:
    """A subclass calls `super().__init__()`, assigns its parameters and modules, and defines `forward`."""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _unsaved_buffers: set[str]
    _forward_hooks: dict[RemovableHandle, Any]
    _forward_pre_hooks: dict[RemovableHandle, Any]

    # The attributes that extra_repr lists; how many of the first go without their names; and values that it leaves out.
    _shown: tuple[str, ...] = ()
    _unnamed = 0
    _usual: Mapping[str, Any] = {}

    forward: Callable[..., Any]

    def __init__(self) -> None:
        tables: dict[str, Any] = {name: {} for name in (*_MEMBERS, "_forward_hooks", "_forward_pre_hooks")}
        vars(self).update(tables, training=True, _unsaved_buffers=set())

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if _spans_are_seen():
            return self._call_in_span(arguments, options)
        if not self._forward_hooks and not self._forward_pre_hooks:
            return self.forward(*arguments, **options)
        return self._call_with_hooks(arguments, options)

    def _call_in_span(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """For a call in a trace or in a capture."""
        if note := this_thread.note_module:
            note(self)

        outer = _naming.paths
        paths = {id(each): path for path, each in self.named_modules()} if outer is None else outer
        path, kind = paths.get(id(self)), type(self).__name__

        serials: list[int] = []
        try:
            _naming.paths = paths
            begin_span(f"{path} ({kind})" if path else kind, serials)
            return self._call_with_hooks(arguments, options)
        finally:
            _naming.paths = outer
            if serials:
                _C._end_span(serials[0])

    def _call_with_hooks(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        for hook in list(self._forward_pre_hooks.values()):
            if (changed := hook(self, arguments)) is not None:
                arguments = changed if isinstance(changed, tuple) else (changed,)
        result = self.forward(*arguments, **options)
        for hook in list(self._forward_hooks.values()):
            if (changed := hook(self, arguments, result)) is not None:
                result = changed
        return result

    def register_forward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return RemovableHandle(self._forward_hooks, hook)

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return RemovableHandle(self._forward_pre_hooks, hook)

    # Members

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        for table in _MEMBERS:
            if name in own.get(table, ()):
                return own[table][name]
        if name == "forward":
            return self._lack_forward
        if name in ("register_backward_hook", "register_full_backward_hook", "register_full_backward_pre_hook"):
            raise AttributeError(f"Wick lacks Module.{name}: call register_hook on the output, in a forward hook")
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def _lack_forward(self, *arguments: Any, **options: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def _table_of(self, name: str) -> str | None:
        return next((table for table in _MEMBERS if name in self.__dict__.get(table, ())), None)

    def _register(self, table: str, name: str, value: Any, kind: type) -> None:
        if table not in self.__dict__:
            raise AttributeError(f"cannot assign '{name}' before Module.__init__() has been called")
        if not isinstance(name, str) or not (value is None or isinstance(value, kind)):
            given = f"the class {value.__name__} itself" if isinstance(value, type) else type(value).__name__
            raise TypeError(f"'{name}' of {type(self).__name__} must be a {kind.__name__} or None, not {given}")
        if not name or "." in name or (hasattr(self, name) and self._table_of(name) != table):
            raise KeyError(f"'{name}' is empty, has a dot, or is taken")
        self.__dict__[table][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        self._register("_buffers", name, tensor, Tensor)
        (self._unsaved_buffers.discard if persistent else self._unsaved_buffers.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", name, module, Module)

    register_module = add_module

    def __setattr__(self, name: str, value: Any) -> None:
        present = self._table_of(name)
        table = "_parameters" if isinstance(value, Parameter) else "_modules" if isinstance(value, Module) else present
        if table is None:
            return object.__setattr__(self, name, value)

        if table != present and (present or name in self.__dict__):
            delattr(self, name)
        self._register(table, name, value, {"_parameters": Parameter, "_buffers": Tensor, "_modules": Module}[table])

    def __delattr__(self, name: str) -> None:
        if table := self._table_of(name):
            del self.__dict__[table][name]
        else:
            object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._parameters, *self._buffers, *self._modules})

    # Walking the tree

    def named_children(self) -> Iterator[tuple[str, Module]]:
        first = {id(each): name for name, each in reversed(self._modules.items())}
        return (
            (name, each) for name, each in list(self._modules.items()) if each is not None and first[id(each)] == name
        )

    def children(self) -> Iterator[Module]:
        return (each for _, each in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)

        yield prefix, self
        for name, each in self._modules.items():
            if each is not None:
                yield from each.named_modules(memo, _joined(prefix, name), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        return (each for _, each in self.named_modules())

    def _named(self, table: str, prefix: str, recurse: bool, remove_duplicate: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]:
            for name, each in module.__dict__[table].items():
                if each is not None and not (remove_duplicate and id(each) in seen):
                    seen.add(id(each))
                    yield _joined(path, name), each

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named("_buffers", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (each for _, each in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (each for _, each in self.named_buffers(recurse=recurse))

    def _find(self, target: str, kind: type) -> Any:
        found: Any = self
        for name in target.split(".") if target else ():
            found = getattr(found, name)
        if not isinstance(found, kind):
            raise AttributeError(f"'{target}' is not a {kind.__name__}")
        return found

    def get_submodule(self, target: str) -> Module:
        return self._find(target, Module)

    def get_parameter(self, target: str) -> Parameter:
        return self._find(target, Parameter)

    def get_buffer(self, target: str) -> Tensor:
        return self._find(target, Tensor)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes and gradients

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"the mode must be a bool, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for each in self.parameters():
            each.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for each in self.parameters():
            if set_to_none:
                each.grad = None
            elif each.grad is not None:
                each.grad.zero_()

    # State

    def _saved(self) -> Iterator[tuple[str, Module, str, Tensor]]:
        for path, module in self.named_modules(remove_duplicate=False):
            for name, each in (*module._parameters.items(), *module._buffers.items()):
                if each is not None and name not in module._unsaved_buffers:
                    yield _joined(path, name), module, name, each

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> OrderedDict[str, Tensor]:
        return OrderedDict((prefix + key, each if keep_vars else each.detach()) for key, _, _, each in self._saved())

    def _loader(
        self, state: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Callable[[], IncompatibleKeys]:
        """Checks a state, and returns what loads it."""
        if not isinstance(state, Mapping):
            raise TypeError(f"a state is a dict of tensors, as from state_dict() or load(), not {type(state).__name__}")

        saved = list(self._saved())
        own = {key: each for key, _, _, each in saved}
        keys = IncompatibleKeys([key for key in own if key not in state], [key for key in state if key not in own])
        faults = [f"Missing key(s): {keys.missing_keys}"] if strict and keys.missing_keys else []
        faults += [f"Unexpected key(s): {keys.unexpected_keys}"] if strict and keys.unexpected_keys else []
        for key, each in own.items():
            given = state.get(key, each)
            if not isinstance(given, Tensor):
                faults.append(f"{key} is a {type(given).__name__}, and no tensor")
            elif given.shape != each.shape:
                faults.append(f"size mismatch for {key}: {list(given.shape)} is given for {list(each.shape)}")
        if faults:
            raise RuntimeError(f"the state does not fit {type(self).__name__}:\n\t" + "\n\t".join(faults))

        def load() -> IncompatibleKeys:
            with no_grad():
                for key, module, name, each in saved:
                    if key in state and assign:
                        is_parameter = isinstance(each, Parameter)
                        setattr(module, name, Parameter(state[key], each.requires_grad) if is_parameter else state[key])
                    elif key in state:
                        each.copy_(state[key])
            return keys

        return load

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Changes nothing unless all of the state fits."""
        return self._loader(state_dict, strict, assign)()

    def extra_repr(self) -> str:
        settings = [(name, getattr(self, name)) for name in self._shown]
        return ", ".join(
            repr(value) if at < self._unnamed else f"{name}={value!r}"
            for at, (name, value) in enumerate(settings)
            if (name, value) not in self._usual.items()
        )

    def _described_children(self) -> list[str]:
        return [f"({name}): {each!r}" for name, each in self._modules.items()]

    def __repr__(self) -> str:
        lines = [*self.extra_repr().splitlines(), *self._described_children()]
        if len(lines) <= 1 and not self._modules:
            return f"{type(self).__name__}({''.join(lines)})"
        return f"{type(self).__name__}(\n" + textwrap.indent("\n".join(lines), "  ") + "\n)"

    # Dtypes and devices. These come last, since `float` hides the name of Python's type.

    def _apply(self, convert: Callable[[Tensor], Tensor]) -> Self:
        with no_grad():
            for each in self.parameters():
                gradient, moved = each.grad, convert(each)
                if moved is not each:
                    each.grad = None
                    each.data = moved
                    each.grad = None if gradient is None else convert(gradient)
            for module in self.modules():
                module._buffers.update({name: convert(x) for name, x in module._buffers.items() if x is not None})
        return self

    def to(self, *arguments: Any, **options: Any) -> Self:
        """As Tensor.to, in place. A dtype bears on floats alone."""
        if not _C.empty(0).to(*arguments, **options).is_floating_point():
            raise TypeError("a module can be cast only to a dtype of floats")

        def convert(each: Tensor) -> Tensor:
            if each.is_floating_point():
                return each.to(*arguments, **options)
            return each.to(_C.empty(0, device=each.device).to(*arguments, **options).device)

        return self._apply(convert)

    def cpu(self) -> Self:
        return self._apply(Tensor.cpu)

    def cuda(self, device: _types.Device | None = None) -> Self:
        return self._apply(lambda each: each.cuda(device))

    def half(self) -> Self:
        return self.to(_types.float16)

    def bfloat16(self) -> Self:
        return self.to(_types.bfloat16)

    def double(self) -> Self:
        return self.to(_types.float64)

    def float(self) -> Self:
        return self.to(_types.float32)
