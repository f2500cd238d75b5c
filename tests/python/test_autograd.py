"""Autograd's surface in Python. Each scenario runs with PyTorch and with Wick, and must give or raise the same."""

import copy
import gc
import os
import pickle
import threading
import weakref

import numpy
import pytest
import torch
import torch.utils.checkpoint

import wick

DEVICE = os.environ.get("WICK_TEST_DEVICE", "cpu")
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def leaf(T, *values):
    return T.tensor(values or [1.0, 2.0, 3.0], requires_grad=True, device=DEVICE if T is wick else "cpu")


def plain(value):
    if isinstance(value, (torch.Tensor, wick.Tensor)):
        return value.tolist(), value.requires_grad, value.is_leaf
    return [plain(item) for item in value] if isinstance(value, (tuple, list)) else value


def raised(function, *arguments, **options):
    """The first of Python's own classes that the error is an instance of."""
    with pytest.raises(Exception) as caught:
        function(*arguments, **options)
    return next(kind for kind in type(caught.value).__mro__ if kind.__module__ == "builtins")


@scenario
def making_leaves(T):
    x = T.ones(2)
    for name, arguments in [("zeros", [2]), ("full", [(2,), 1.5]), ("eye", [2]), ("linspace", [0, 1, 3]),
                            ("arange", [2.0]), ("ones_like", [x]), ("tensor", [[1.0]])]:  # fmt: skip
        yield getattr(T, name)(*arguments, requires_grad=True)
    for made in (T.rand(2, requires_grad=True), T.randn_like(x, requires_grad=True), T.empty(2, requires_grad=True)):
        yield made.requires_grad, made.is_leaf, made.grad, made.grad_fn
    yield x.new_ones(2, requires_grad=True), x.requires_grad_() is x, x.to(T.float32) is x, T.as_tensor(x) is x
    yield x.double(), x.long(), x[0], x.detach(), x.data, x > 0, T.zeros_like(x), x.sort().indices, (x * 2).detach_()
    yield raised(T.ones, 2, dtype=T.int64, requires_grad=True), raised(setattr, x * 2, "requires_grad", False)


@scenario
def backward_and_grad(T):
    x = leaf(T)
    y = x * x
    y.retain_grad()
    y.sum().backward(retain_graph=True)
    yield x.grad, y.grad, y.grad_fn is None
    y.backward(x.detach())
    yield x.grad, y.grad, raised(y.sum().backward), raised((x * 2).backward), raised(x.detach().sum().backward)
    x.grad -= 1
    x.grad[0] = 7
    yield x.grad, raised(setattr, x, "grad", x[:2].detach()), raised(setattr, x, "grad", 1)
    yield raised(setattr, x, "grad", x), raised(T.autograd.backward, [y, y], [x, 1.0])
    x.grad = None
    yield x.grad


@scenario
def changing_in_place(T):
    x = leaf(T)
    yield raised(x.add_, 1), raised(x.__setitem__, 0, 1), raised(x[1:].zero_), raised(x.normal_)
    y = x.exp()
    y += 1
    yield raised(y.sum().backward)
    with T.no_grad():
        x -= 1
    x.data *= 2
    yield x
    x = leaf(T)
    x.data = x.new_ones(2, 2)
    (x * x).sum().backward()
    yield x, x.grad


@scenario
def chosen_gradients(T):
    x, unused = leaf(T), leaf(T)
    y = x * x
    z = y * x
    yield T.autograd.grad(z.sum(), [y, x], retain_graph=True), x.grad
    yield T.autograd.grad([y.sum(), z], x, [None, x.detach()], retain_graph=True)
    yield T.autograd.grad(z.sum(), [x, unused], allow_unused=True, retain_graph=True)
    yield T.autograd.grad(z.sum(), unused, materialize_grads=True, retain_graph=True)[0].tolist()
    yield raised(T.autograd.grad, z.sum(), unused), raised(T.autograd.grad, z.sum(), x.detach())
    (z * unused).sum().backward(inputs=[unused])
    yield x.grad, unused.grad


@scenario
def modes(T):
    x = leaf(T)

    @T.no_grad()
    def generate():
        while True:
            yield (yield T.is_grad_enabled())

    with T.no_grad():
        yield x * 2, T.is_grad_enabled(), T.enable_grad()(lambda: x * 2)()
        with T.set_grad_enabled(True):
            yield x * 2
        yield T.is_grad_enabled()
    with T.inference_mode():
        yield x * 2
    yield T.no_grad(lambda: x * 2)(), T.inference_mode(lambda: x * 2)(), T.inference_mode(False)(lambda: x * 2)()
    yield T.set_grad_enabled(False)(lambda: x * 2)(), T.is_grad_enabled()
    steps = generate()
    yield next(steps), T.is_grad_enabled(), steps.send(5), raised(steps.throw, KeyError()), T.is_grad_enabled()

    T.set_grad_enabled(False)
    seen = [T.is_grad_enabled()]
    thread = threading.Thread(target=lambda: seen.append(T.is_grad_enabled()))
    thread.start()
    thread.join()
    T.set_grad_enabled(True)
    yield seen


@scenario
def functions(T):
    seen = []

    class Scale(T.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor, y):
            product, order = x * y * factor, x.flip(0)
            ctx.save_for_backward(x, None, y, product)
            ctx.mark_non_differentiable(order)
            ctx.factor = factor
            seen.append((ctx.needs_input_grad, T.is_grad_enabled()))
            return product, "text", x + 1, order

        @staticmethod
        def backward(ctx, first, text, second, order):
            seen.append((first, text, second, order, [item is None or item.tolist() for item in ctx.saved_tensors]))
            return first * ctx.saved_tensors[2] * ctx.factor + second, None, None

    class Reverse(T.autograd.Function):
        @staticmethod
        def forward(x, error):
            return x

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.error = inputs[1]

        @staticmethod
        def backward(ctx, gradient):
            if ctx.error:
                raise ctx.error
            return -gradient, None

    x = leaf(T)
    outputs = Scale.apply(x, 2, x.detach() + 1)
    Reverse.apply(outputs[0], None).sum().backward()
    yield outputs, x.grad, seen, raised(Reverse.apply(x, KeyError()).sum().backward), T.is_grad_enabled()


@scenario
def functions_whose_outputs_share_memory(T):
    class Pass(T.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            doubled = x * 2
            return x, doubled, doubled[:]

        @staticmethod
        def backward(ctx, same, doubled, again):
            return same + 2 * (doubled + again)

    x = leaf(T)
    y = x + 1
    same, _, again = Pass.apply(y)
    earlier = same.sum() + again.sum()
    y.mul_(5)
    earlier.backward(retain_graph=True)
    yield x.grad, raised(same.sum), raised(again.mul_, 5)


@scenario
def hooks(T):
    x, seen = leaf(T), []
    handle = x.register_post_accumulate_grad_hook(lambda given: seen.append((given is x, given.grad.clone())))
    for _ in range(2):
        (x * x + x).sum().backward()
    handle.remove()
    handle.remove()
    x.register_post_accumulate_grad_hook(lambda _: {}[0])
    yield raised(x.sum().backward), seen, raised((x * 2).register_post_accumulate_grad_hook, print)


@scenario
def hooks_that_change_a_gradient(T):
    x, seen = leaf(T), []
    first = x.register_hook(lambda gradient: gradient * 10)
    x.register_hook(lambda gradient: seen.append(gradient.clone()))
    y = x * x
    y.retain_grad()
    y.register_hook(lambda gradient: gradient + 1)
    y.mul_(3)
    dropped = x + 1
    dropped.register_hook(lambda gradient: -gradient)
    removed = dropped.register_hook(lambda _: {}[0])
    loss = (y + dropped).sum() + y[0]
    del dropped
    removed.remove()
    loss.backward(retain_graph=True)
    yield x.grad, y.grad
    yield T.autograd.grad(loss, x, retain_graph=True), seen
    y.grad = None
    first.remove()
    loss.backward(inputs=[x, y])
    yield x.grad, y.grad, seen, raised(x.detach().register_hook, print)
    for hook in (lambda gradient: gradient[:1], lambda _: {}[0]):
        with x.register_hook(hook):
            yield raised(x.sum().backward), T.is_grad_enabled()


@scenario
def views_made_with_recording_off(T):
    x = leaf(T)
    rows, y = x.new_zeros(2, 3), x * 2
    with T.no_grad():
        row, part, product = rows[0], y[1:], x.expand(2, 2, 3) @ x.expand(3, 3)
    yield raised(row.copy_, x), raised(row.__setitem__, 0, x[0]), raised(part.zero_), raised(part[0].zero_), y
    yield row.add_(1), rows
    product[1][0] = x
    product += x
    product.sum().backward()
    yield x.grad


@scenario
def checkpoints(T):
    x, weight, calls = leaf(T), leaf(T, 2.0), []

    def block(x, power, *, shift):
        calls.append(power)
        noise = T.rand_like(x)
        return {"exact": (x * weight + shift) ** power, "noisy": x * noise}

    results = T.utils.checkpoint.checkpoint(block, x, 2, shift=x * 2, use_reentrant=False)
    (gradient,) = T.autograd.grad(results["noisy"].sum(), x)
    yield T.allclose(gradient * x, results["noisy"]), T.allclose(T.rand_like(x), gradient)
    results["exact"].sum().backward()
    yield x.grad, weight.grad, raised(T.utils.checkpoint.checkpoint, lambda x: {}[0], x, use_reentrant=False)


@scenario
def leaving_the_library(T):
    x = T.ones(2, requires_grad=True)
    (x * 3).sum().backward()
    yield raised(x.numpy), raised(numpy.asarray, x), raised(x.__dlpack__), raised(copy.deepcopy, x * 2)
    yield x.numpy(force=True).tolist(), x.detach().numpy().tolist(), x.tolist(), x[0].item(), repr(x)
    yield copy.deepcopy(x), copy.deepcopy(x).grad, copy.copy(x), pickle.loads(pickle.dumps(x))


@pytest.mark.parametrize("run", SCENARIOS, ids=lambda run: run.__name__)
def test_a_scenario_means_what_it_does_in_pytorch(run):
    assert [plain(value) for value in run(wick)] == [plain(value) for value in run(torch)]


def test_a_checkpoint_repeats_every_generator_that_it_draws_from():
    own = wick.Generator(DEVICE).manual_seed(1)
    checkpoint = wick.utils.checkpoint.checkpoint

    def inner(listed):
        return wick.nn.functional.dropout(listed[0], 0.5) * wick.rand(64).to(DEVICE)

    def outer(listed):
        noise = wick.rand(64, generator=own, device=DEVICE) + wick.rand(64, generator=own.manual_seed(2), device=DEVICE)
        return checkpoint(inner, [listed[0] * noise]) * wick.rand(64, device=DEVICE)

    x = wick.ones(64, device=DEVICE, requires_grad=True)
    y = checkpoint(outer, [x])
    wick.rand(1, generator=own, device=DEVICE)
    states = own.get_state().tolist(), wick.get_rng_state().tolist()
    y.sum().backward()
    assert y.any() and wick.allclose(x.grad, y)
    assert (own.get_state().tolist(), wick.get_rng_state().tolist()) == states


def test_a_hook_that_holds_its_tensor_does_not_leak_it():
    def step():
        x = leaf(wick)
        y = x + 1
        x.register_hook(lambda gradient: gradient * x)
        y.register_hook(lambda gradient: gradient * y)
        y.sum().backward()
        assert x.grad.tolist() == [2, 6, 12]
        return weakref.ref(x), weakref.ref(y)

    watched = step()
    gc.collect()
    assert [reference() for reference in watched] == [None] * 2


class Marked(wick.Tensor):
    pass


def test_a_subclass_is_a_leaf_over_the_same_memory():
    data = wick.zeros(2)
    marked = wick.Tensor._make_subclass(Marked, data, True)
    marked.note = "kept"
    data += 1
    assert type(marked * 2) is wick.Tensor and type(Marked([1.0])) is Marked
    for same in (marked, copy.deepcopy(marked), pickle.loads(pickle.dumps(marked))):
        assert (type(same), same.note, plain(same)) == (Marked, "kept", ([1, 1], True, True))


class Same(wick.autograd.Function):
    @staticmethod
    def forward(ctx, x, held):
        ctx.held = held
        result = x + 0
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx, gradient):
        return gradient, None


def test_a_graph_frees_its_python_objects_without_the_collector():
    gc.disable()
    try:
        x, first, second = leaf(wick), Marked(1), Marked(1)
        watched = [weakref.ref(item) for item in (x, first, second)]
        x.register_post_accumulate_grad_hook(print)
        y = wick.utils.checkpoint.checkpoint(lambda x, held: Same.apply(x, held).sin(), Same.apply(x, first), [second])
        del x, first, second
        assert [reference() is None for reference in watched] == [True, False, False]
        del y
        assert [reference() for reference in watched] == [None] * 3
    finally:
        gc.enable()


def test_a_long_chain_of_functions_that_hold_their_inputs():
    y = x = wick.ones(1, requires_grad=True)
    for _ in range(10_000):
        y = Same.apply(y, y)
    y.backward()
    del y
    assert x.grad.item() == 1


def test_what_has_no_gradient_says_so():
    x = leaf(wick).view(1, 1, 1, 3)
    state = wick.zeros(1, 1, 4, 3, device=DEVICE)
    for attempt in (
        lambda: (x // 2).sum().backward(),
        lambda: wick.linear_attention(x, x, x, state=state),
        lambda: wick.zeros_like(x).cache_write_(x, wick.tensor([0], device=DEVICE)),
        lambda: wick.nn.functional.batch_norm(x.detach(), x[0, 0, 0, :1], x[0, 0, 0, :1]),
    ):
        with pytest.raises(NotImplementedError, match="gradient"):
            attempt()
