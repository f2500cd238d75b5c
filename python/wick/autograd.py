"""Gradients of chosen tensors, and ops with a gradient of the user's own."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _C, _surface
from ._grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = [
    "Function", "FunctionCtx", "backward", "enable_grad", "grad", "inference_mode", "no_grad", "set_grad_enabled",
]  # fmt: skip


class Node(NamedTuple):
    """What `grad_fn` gives: the name of the op that made a tensor."""

    op: str

    def name(self) -> str:
        return self.op

    def __repr__(self) -> str:
        return f"<{self.op}>"


class _Held:
    def __init__(self, hook: Callable[[Tensor], Tensor | None] | None) -> None:
        self.hook = hook


class RemovableHandle:
    """A hook on a tensor, which it does not keep alive. One that `filters` is given the gradient, else the leaf."""

    def __init__(self, tensor: Tensor, hook: Callable[[Tensor], Tensor | None], *, filters: bool) -> None:
        self._tensor = owner = weakref.ref(tensor)
        held = _Held(hook)
        self._held = find = weakref.ref(held)

        # A leaf's attributes hold its hooks, where the garbage collector can see a cycle. Others outlive their tensors.
        def call(gradient: Tensor | None = None, _: _Held | None = None if tensor.is_leaf else held) -> Tensor | None:
            found, given = find(), owner() if gradient is None else gradient
            result = found.hook(given) if found and found.hook and given is not None else None
            if filters and result is not None and not _is_tensor(result):
                raise TypeError(f"a hook must return a tensor or None, not {type(result).__name__}")
            return gradient if result is None else result

        (_C._add_filter if filters else _C._add_hook)(tensor, call)
        self._call = weakref.ref(call)
        if tensor.is_leaf:
            vars(tensor).setdefault("_hooks", set()).add(held)

    def remove(self) -> None:
        if (held := self._held()) is None:
            return
        held.hook = None
        if (tensor := self._tensor()) is not None:
            _C._remove_hook(tensor, self._call())
            vars(tensor).get("_hooks", set()).discard(held)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _is_tensor(item: object) -> bool:
    return isinstance(item, _C.TensorBase)


def _listed(items: Any) -> tuple[Any, ...]:
    return (items,) if _is_tensor(items) else tuple(items)


def _inputs(items: Any) -> tuple[Tensor, ...]:
    inputs = _listed(items)
    if not inputs:
        raise RuntimeError("the list of inputs is empty")
    if not all(map(_is_tensor, inputs)):
        raise TypeError("the inputs must be tensors")
    return inputs


def _start(outputs: Any, gradients: Any, create_graph: bool) -> tuple[Tensor, Tensor | None]:
    """One output and its gradient. Several are joined by an op that hands each its own."""
    if create_graph:
        raise NotImplementedError(
            "Wick lacks create_graph, since its gradients are not themselves differentiable: "
            "write the first derivative out in ops, or take finite differences"
        )

    outputs = _listed(outputs)
    gradients = (None,) * len(outputs) if gradients is None else _listed(gradients)
    if len(gradients) != len(outputs) or not outputs:
        raise RuntimeError(f"there are {len(outputs)} outputs and {len(gradients)} gradients for them")
    if not all(map(_is_tensor, (*outputs, *(given for given in gradients if given is not None)))):
        raise TypeError("the outputs and their gradients must be tensors")
    if len(outputs) == 1:
        return outputs[0], gradients[0]

    for place, (output, gradient) in enumerate(zip(outputs, gradients, strict=True)):
        if not output.requires_grad:
            raise RuntimeError(f"output {place} does not require a gradient")
        if output.numel() != 1 if gradient is None else gradient.shape != output.shape:
            raise RuntimeError(f"output {place} needs a gradient of its shape, {list(output.shape)}")

    seeds = tuple(y.new_ones(y.shape) if given is None else given for y, given in zip(outputs, gradients, strict=True))
    with enable_grad():
        return _C._custom_gradient("the outputs", lambda *_: seeds, outputs, (outputs[0].new_empty(()),), ())[0], None


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Adds the gradients of `tensors` to the `grad` of every leaf that they depend on, or of `inputs` alone."""
    chosen = () if inputs is None else _inputs(inputs)
    _C._backward(*_start(tensors, grad_tensors, create_graph), retain_graph, chosen)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool | None = None,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` for each of `inputs`. No tensor's `grad` changes."""
    chosen = _inputs(inputs)
    start = _start(outputs, grad_outputs, create_graph)
    gradients = _C._gradients(*start, chosen, retain_graph, allow_unused or materialize_grads)
    if not materialize_grads:
        return gradients
    return tuple(x.new_zeros(x.shape) if found is None else found for x, found in zip(chosen, gradients, strict=True))


class FunctionCtx:
    """What a Function's forward tells its backward. Attributes of the user's own may be set too."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._constants: tuple[Tensor, ...] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = value

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the context has no attribute {name!r}")

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        if not all(tensor is None or _is_tensor(tensor) for tensor in tensors):
            raise TypeError("save_for_backward takes tensors and None; set an attribute for anything else")
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._constants = outputs

    def mark_dirty(self, *inputs: Tensor) -> None:
        raise NotImplementedError("Wick lacks mark_dirty: leave the inputs as they are, and return a changed copy")


class Function:
    """An op with a gradient of its own. Give a subclass static `forward` and `backward`, and call `apply`."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]

    # If a subclass has this, it takes (ctx, inputs, output), and `forward` takes no ctx.
    setup_context: Callable[..., Any] | None = None

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        ctx = FunctionCtx(tuple(_is_tensor(item) and item.requires_grad for item in inputs))
        with no_grad():
            if cls.setup_context is None:
                result = cls.forward(ctx, *inputs)
            else:
                result = cls.forward(*inputs)
                cls.setup_context(ctx, inputs, result)

        outputs = list(result) if isinstance(result, tuple) else [result]
        constants = set(map(id, ctx._constants))
        places = [at for at, item in enumerate(outputs) if _is_tensor(item) and id(item) not in constants]
        backward = cls._backward_for(ctx, len(inputs), outputs, places)

        saved, ctx.saved_tensors, ctx._constants = ctx.saved_tensors, (), ()
        recorded = _C._custom_gradient(cls.__name__, backward, inputs, tuple(outputs[at] for at in places), saved)
        outputs = [item.detach() if id(item) in constants else item for item in outputs]
        for at, output in zip(places, recorded, strict=True):
            outputs[at] = output
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]

    @classmethod
    def _backward_for(cls, ctx: FunctionCtx, count: int, outputs: list[Any], places: list[int]) -> Callable[..., Any]:
        """The callback, which holds no input and no output."""
        forms = [(item.shape, item.dtype, item.device) if _is_tensor(item) else None for item in outputs]

        def call(saved: tuple[Any, ...], arrived: tuple[Any, ...], needed: bytes) -> tuple[Any, ...]:
            given = dict(zip(places, arrived, strict=True))
            gradients = [
                _C.zeros(form[0], dtype=form[1], device=form[2]) if form and given.get(at) is None else given.get(at)
                for at, form in enumerate(forms)
            ]

            ctx.saved_tensors, ctx.needs_input_grad = saved, tuple(map(bool, needed))
            try:
                result = cls.backward(ctx, *gradients)
            finally:
                ctx.saved_tensors = ()

            results = result if isinstance(result, tuple) else (result,)
            if len(results) < count or any(extra is not None for extra in results[count:]):
                raise RuntimeError(f"{cls.__name__}.backward gave {len(results)} gradients for {count} inputs")
            return results

        return call


_surface.publish(globals())
