"""One capture of a compiled function, forward and backward, and calling it on other tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from numbers import Number
from types import NoneType
from typing import Any

from . import _C, _graphs, _nests, _types
from ._capturing import this_thread
from ._grad_mode import enable_grad, no_grad
from ._guards import Guards
from ._tensor import Tensor

# The values of wk_watched_event.
_TRACKED_INPUT, _GRADIENT_READ, _GRADIENT_SET, _GRADIENTS_FILLED = range(4)

_ARGUMENT = "an argument"

_UNCHANGING = NoneType, Number, str, bytes, range, slice, frozenset, Enum, type, _types.dtype, _types.device


class _Slot:
    """A tensor's place among a call's arguments and then its outputs."""

    def __init__(self, index: int) -> None:
        self.index = index


@dataclass
class _Gradient:
    """The `grad` of an argument, by its place, or of another tensor, which the function reads or sets."""

    owner: int | Tensor
    is_read: bool  # before it is set
    layout: bytes | None  # of the one that was read, which is then an input
    output: int | None = None  # the one that is left

    def owner_in(self, arguments: Sequence[Tensor]) -> Tensor:
        return arguments[self.owner] if isinstance(self.owner, int) else self.owner


def _layout_or_none(tensor: Tensor | None) -> bytes | None:
    return None if tensor is None else _C._layout(tensor)


class _Watch:
    """The stand-ins of a capture in progress, and what autograd has told of the tensors that the function reaches."""

    def __init__(self, arguments: Sequence[Tensor]) -> None:
        self.arguments = arguments
        self.is_open = is_open = [True]

        def end_history(*_: Any) -> tuple[None]:
            if not is_open:
                raise RuntimeError("a tensor that the function stored has no gradient for its arguments; return it")
            return (None,)

        self.stand_ins = [_C._stand_in(argument) for argument in arguments]
        self.aliases = [stand_in.detach() for stand_in in self.stand_ins]
        self.places: dict[int, int] = {}
        for place, argument in enumerate(arguments):
            if argument.requires_grad:
                origin = argument.new_empty(0).requires_grad_()
                with enable_grad():
                    (made,) = _C._custom_gradient(_ARGUMENT, end_history, (origin,), (self.stand_ins[place],), ())
                made.retain_grad()
                self.stand_ins[place] = made
                self.places[_C._identify(made)[0]] = place

        self.reached: dict[int, Tensor] = {}
        self.gradients: dict[int, tuple[_Gradient, Tensor]] = {}
        self.former_gradients: list[tuple[Tensor, Tensor | None]] = []
        self.gradient_stand_ins: list[Tensor] = []

    def thawed(self) -> list[int]:
        """The places of the arguments that the function has made require a gradient. From now on they are followed."""
        pairs = enumerate(zip(self.arguments, self.stand_ins, strict=True))
        found = [at for at, (given, own) in pairs if own.requires_grad and own.is_leaf and not given.requires_grad]
        self.places.update({_C._identify(self.stand_ins[place])[0]: place for place in found})
        return found

    def sources(self) -> list[tuple[int | Tensor, Tensor]]:
        """What gradients may flow to: each as a call knows it, and as the capture does."""
        tracked = [
            (place, self.stand_ins[place]) for place in self.places.values() if self.stand_ins[place].requires_grad
        ]
        return [*tracked, *((each, each) for each in self.reached.values())]

    def __call__(self, event: int, tensor: Tensor) -> None:
        if event != _TRACKED_INPUT:
            self.thawed()
        if event == _GRADIENTS_FILLED:
            for _, source in self.sources():
                self._touch(source, is_read=True)
        elif event == _TRACKED_INPUT:
            self.reached.setdefault(_C._identify(tensor)[0], tensor)
        else:
            self._touch(tensor, is_read=event == _GRADIENT_READ)

    def _touch(self, tensor: Tensor, *, is_read: bool) -> None:
        identity, is_captured = _C._identify(tensor)
        if identity in self.gradients or (is_captured and identity not in self.places):
            return

        gradient = _Gradient(self.places.get(identity, tensor), is_read, None)
        self.gradients[identity] = gradient, tensor
        found = gradient.owner_in(self.arguments).grad
        if gradient.owner is tensor:
            self.former_gradients.append((tensor, found))
        if is_read and found is not None:
            gradient.layout = _C._layout(found)
            self.gradient_stand_ins.append(_C._stand_in(found))
            tensor.grad = self.gradient_stand_ins[-1]

    def check(self) -> None:
        if not all(tensor.is_leaf for tensor in self.reached.values()):
            raise RuntimeError("compile: the function reaches a tensor with a history; pass that as an argument")
        for argument, stand_in, alias in zip(self.arguments, self.stand_ins, self.aliases, strict=True):
            if not stand_in.is_set_to(alias):
                raise RuntimeError("compile: the function cannot assign to an argument's data; use copy_")
            if stand_in._grad_fn != (_ARGUMENT if argument.requires_grad else None):
                raise RuntimeError("compile: an op that is recorded for a gradient cannot change an argument in place")

    def close(self) -> None:
        self.is_open.clear()
        for tensor, gradient in self.former_gradients:
            tensor.grad = gradient


class Routine:
    """`run` calls the function with stand-ins for the tensors in `arguments`."""

    def __init__(
        self, run: Callable[[list[Tensor]], Any], arguments: Sequence[Tensor], device: _types.device, guards: Guards
    ) -> None:
        self._guards = guards
        self._graph = _graphs.Graph()
        self._gradients: list[_Gradient] = []
        self._result: Any = None
        self._returns_new_object = False  # which calls must not share
        self._output_count = 0
        self._tracked: list[int] = []  # among the outputs
        self._thawed: list[int] = []  # among the arguments
        self._sources: list[int | Tensor] = []
        self._has_gradient: list[bool] = []  # for each source
        self._seed_layouts: list[bytes] = []
        self._failure: str | None = None  # of the backward part

        self._handle = _C._begin_routine(device)
        this_thread.begin(self._graph, device, guards.note)
        try:
            self._capture(run, arguments)
        except BaseException:
            guards.restore_tensors()
            raise
        finally:
            this_thread.end()
            stores_nothing = _C._end_routine(self._handle)

        # A later call would not repeat a change that the function made, such as to a position that it counts.
        guards.close()
        self.is_reusable = stores_nothing and not self._returns_new_object and guards.hold()

    # The capture's tensors must die with this call, or they count as stored by the function.
    def _capture(self, run: Callable[[list[Tensor]], Any], arguments: Sequence[Tensor]) -> None:
        watch = _Watch(arguments)
        try:
            _C._watch(watch, False)
            outputs = self._capture_forward(run(watch.stand_ins), watch)
            if self._tracked:
                self._capture_backward(tuple(outputs[place] for place in self._tracked), watch)
            for tensor in watch.reached.values():
                self._guards.note(tensor)
        finally:
            try:
                _C._watch(None, False)
            finally:
                watch.close()

    def _capture_forward(self, result: Any, watch: _Watch) -> list[Tensor]:
        watch.check()
        self._thawed = watch.thawed()
        outputs: list[Tensor] = []
        slots = {id(tensor): _Slot(place) for place, tensor in enumerate(watch.stand_ins)}

        def slot_for(value: Any) -> Any:
            if not isinstance(value, Tensor):
                self._returns_new_object |= not isinstance(value, _UNCHANGING) and not self._guards.has_met(value)
                return value
            if id(value) not in slots:
                slots[id(value)] = _Slot(len(watch.stand_ins) + len(outputs))
                outputs.append(value)
            return slots[id(value)]

        self._result = _nests.mapped(result, slot_for)
        self._tracked = [
            place
            for place, output in enumerate(outputs)
            if output.requires_grad and (_C._is_grad_enabled() or not output.is_leaf)  # it may enable recording itself
        ]

        for gradient, tensor in watch.gradients.values():
            self._gradients.append(gradient)
            if (left := tensor.grad) is not None:
                gradient.output = len(outputs)
                outputs.append(left)

        self._output_count = len(outputs)
        _C._add_part(self._handle, (*watch.stand_ins, *watch.gradient_stand_ins), tuple(outputs))
        return outputs

    # A failure counts only if a gradient is asked for, as it would without the capture.
    def _capture_backward(self, outputs: tuple[Tensor, ...], watch: _Watch) -> None:
        _C._watch(watch, True)
        try:
            seeds = tuple(output.new_empty(output.shape) for output in outputs)
            nothing = outputs[0].new_empty(0)
            with enable_grad():
                (joined,) = _C._custom_gradient("the outputs", lambda *_: seeds, outputs, (nothing,), ())
            watch.check()

            found = _C._gradients(joined, nothing, tuple(source for _, source in watch.sources()), True, True)
            _C._add_part(self._handle, seeds, tuple(gradient for gradient in found if gradient is not None))
            self._seed_layouts = [_C._layout(seed) for seed in seeds]
            self._has_gradient = [gradient is not None for gradient in found]
        except Exception as error:
            self._failure = str(error)
        self._sources = [source for source, _ in watch.sources()]

    @property
    def steps(self) -> tuple[int, int]:
        """Forward and backward, after fusion."""
        return _C._routine_steps(self._handle)

    def prepare(self) -> None:
        """Has its optimizers send their settings. Call it before each call."""
        for prepare in self._graph._preparations:
            prepare()

    def try_to_prepare(self) -> bool:
        """False if what it reaches has changed, such as a module's mode or an optimizer's parameters."""
        if not self._guards.hold():
            return False
        try:
            self.prepare()
        except RuntimeError:
            return False
        return True

    def fits_gradients(self, arguments: Sequence[Tensor]) -> bool:
        return all(
            not each.is_read or _layout_or_none(each.owner_in(arguments).grad) == each.layout
            for each in self._gradients
        )

    def _take_gradients(self, arguments: Sequence[Tensor]) -> list[Any]:
        """Returns those that are inputs, and frees those that the function would."""
        if any(each.output is not None and not each.owner_in(arguments).is_leaf for each in self._gradients):
            raise RuntimeError("compile: a backward pass in the function cannot go on into an argument's history")
        for each in self._gradients:
            if not each.is_read:
                each.owner_in(arguments).grad = None
        return [each.owner_in(arguments).grad for each in self._gradients if each.layout is not None]

    def __call__(self, arguments: Sequence[Tensor]) -> Any:
        for place in self._thawed:
            arguments[place].requires_grad_()
        read = self._take_gradients(arguments) if self._gradients else ()
        made = _C._call_routine(self._handle, False, (*arguments, *read))

        outputs = list(made[: self._output_count])
        for each in self._gradients:
            each.owner_in(arguments).grad = None if each.output is None else outputs[each.output]
        if self._tracked:
            sources = tuple(arguments[each] if isinstance(each, int) else each for each in self._sources)
            tracked = tuple(outputs[place] for place in self._tracked)
            with enable_grad():
                recorded = _C._custom_gradient("compile", self._backward, sources, tracked, made[self._output_count :])
            for place, output in zip(self._tracked, recorded, strict=True):
                outputs[place] = output

        tensors = (*arguments, *outputs)
        return _nests.mapped(self._result, lambda value: tensors[value.index] if type(value) is _Slot else value)

    def _backward(self, saved: tuple[Tensor, ...], arrived: tuple[Tensor, ...], _: bytes) -> tuple[Tensor | None, ...]:
        if self._failure is not None:
            raise RuntimeError(self._failure)

        with no_grad():
            seeds = [
                seed if _C._layout(seed) == layout else seed.new_empty(seed.shape).copy_(seed)
                for seed, layout in zip(arrived, self._seed_layouts, strict=True)
            ]
        found = iter(_C._call_routine(self._handle, True, (*seeds, *saved)))
        return tuple(next(found) if has_gradient else None for has_gradient in self._has_gradient)
