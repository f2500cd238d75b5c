"""wick.compile: a function that captures itself once for each kind of arguments."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, TypeVar, overload

from . import _C, _graphs, _nests, _types
from ._capturing import this_thread
from ._devices import best_device
from ._guards import Guards
from ._locks import Lock
from ._random import checkpoints
from ._routines import Routine
from ._tensor import Tensor
from ._types import Device
from .nn import Module, Parameter

__all__ = ["compile"]

Function = TypeVar("Function", bound=Callable[..., Any])

# How many kinds of arguments a function keeps captures for; and how many for each, which differ in the state of the
# modules and gradients that it reaches.
MOST_KINDS = 64
MOST_STATES = 4


class _Same:
    """In a key, an object that is equal to itself alone."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


class _Arguments:
    """Sorts a call's arguments into the tensors that get stand-ins, and the rest, which are fixed in the capture."""

    def __init__(self, nest: Any) -> None:
        self.nest = nest
        self.tensors: list[Tensor] = []
        self.fixed: list[Any] = []
        self.places: dict[int, int] = {}
        self.key = _nests.outline(nest, self._describe)

    def _describe(self, value: Any) -> Hashable:
        if isinstance(value, Tensor):
            # Optimizers and hooks need the gradients to reach the very tensors that they were given.
            is_trained = isinstance(value, Parameter) or id(value) in _graphs.trained
            if is_trained or vars(value).get("_hooks") or value.is_quantized:
                self.fixed.append(value)
                return _Same(value)

            place = self.places.setdefault(id(value), len(self.tensors))
            if place < len(self.tensors):
                return place
            self.tensors.append(value)
            return _C._layout(value)

        self.fixed.append(value)
        if isinstance(value, float):
            return float, value.hex()
        if isinstance(value, slice):
            return slice, value.start, value.stop, value.step
        if not isinstance(value, Hashable):
            raise TypeError(f"compile: cannot tell whether an argument of type {type(value).__name__} has changed")
        return type(value), value

    def call_with(self, function: Callable[..., Any], stand_ins: list[Tensor]) -> Any:
        places = self.places
        nest = _nests.mapped(self.nest, lambda value: stand_ins[places[id(value)]] if id(value) in places else value)
        before = _nests.outline(nest, _Same)
        result = function(*nest[0], **nest[1])
        if _nests.outline(nest, _Same) != before:
            raise RuntimeError("compile: the function changes a list, dict or dataclass among its arguments")
        return result


class _Compiled:
    def __init__(self, function: Callable[..., Any], device: Device | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._device = device
        self._lock = Lock()
        self._routines: OrderedDict[Hashable, list[Routine]] = OrderedDict()  # the least recently used first

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        # A checkpoint must see what the ops save and draw.
        if this_thread.graph is not None or checkpoints.notes or checkpoints.stand_ins is not None:
            return self._function(*arguments, **options)

        given = _Arguments((arguments, options))
        with self._lock.held:
            routine = self._routine_for(given)
        return routine(given.tensors)

    def _routine_for(self, given: _Arguments) -> Routine:
        key = given.key, _C._is_grad_enabled()
        known = self._routines.get(key, [])
        for routine in known:
            if routine.fits_gradients(given.tensors) and routine.try_to_prepare():
                self._routines.move_to_end(key)
                return routine

        guards = Guards()
        for value in (self._function, *given.fixed):
            guards.note(value)
        run = functools.partial(given.call_with, self._function)
        routine = Routine(run, given.tensors, self._device_for(given, guards), guards)
        routine.prepare()

        if routine.is_reusable:
            self._routines[key] = [routine, *known][:MOST_STATES]
            self._routines.move_to_end(key)
            if len(self._routines) > MOST_KINDS:
                self._routines.popitem(last=False)
        return routine

    def _device_for(self, given: _Arguments, guards: Guards) -> _types.device:
        devices = {tensor.device for tensor in given.tensors}
        if len(devices) > 1:
            raise RuntimeError(
                f"compile: the arguments are on {' and '.join(sorted(map(str, devices)))}, not on one device"
            )
        if self._device is not None:
            return _C.empty(0, device=self._device).device
        return devices.pop() if devices else guards.device() or _C.empty(0, device=best_device()).device


def _sharing_state(kind: type[Module], module: Module) -> Module:
    made = object.__new__(kind)
    object.__setattr__(made, "__dict__", vars(module))
    return made


def _compile_module(module: Module, device: Device | None) -> Module:
    kind = type(module)
    members = {
        "__call__": _Compiled(kind.__call__, device),
        "__reduce_ex__": lambda self, _: (_compile_module, (_sharing_state(kind, self), device)),
        "__module__": kind.__module__,
    }
    return _sharing_state(type(kind.__name__, (kind,), members), module)


@overload
def compile(model: Function, *, device: Device | None = None) -> Function: ...
@overload
def compile(model: None = None, *, device: Device | None = None) -> Callable[[Function], Function]: ...
def compile(model: Any = None, *, device: Device | None = None, **options: Any) -> Any:
    """A function or a module that runs fused and without Python, forward and backward. docs/capture.md has its rules.

    It runs on the device of its arguments, or else of the tensors that it reaches, unless `device` names one. A
    module's result is a module that shares all its attributes.
    """
    if options:
        raise NotImplementedError(f"Wick's compile lacks PyTorch's options: leave out {', '.join(options)}")
    if model is None:
        return functools.partial(compile, device=device)
    if not callable(model):
        raise TypeError(f"compile takes a function or a module, not {type(model).__name__}")
    return _compile_module(model, device) if isinstance(model, Module) else _Compiled(model, device)
