"""Gradients. Each op NAME has the op grad_NAME, with those of its cases that have ordinary floats and a modest size.
The rows here add what has no cases of its own in this suite, and short programs of views and in-place ops."""

# ruff: noqa: F403, F405
import dataclasses
import math

from table import *

# fmt: off

MOST_ELEMENTS = 40_000
ORDINARY = {"normal", "positive", "nonzero", "small", "ones"}
WITHOUT_ARITHMETIC = {"shape", "index"}
ANY_FLOAT = Any(*FLOATS)
HALVES_AND_F32 = [f32, Any(f16, bf16)]


def is_ordinary(values):
    if isinstance(values, list):
        return all(abs(value) < 100 for value in values)
    return values.__name__ not in ("far_from_zero", "sprinkled_near_one") if callable(values) else values in ORDINARY


def has_no_derivative(op, case):
    """A variance with no degree of freedom, and running statistics, for which PyTorch gives what it happens to."""
    if op in ("var", "std"):
        return len(case.arguments) == 4 and case.arguments[3] >= case.operands[0].shape[-1]
    return op == "batch_norm" and (case.row.reference is not None or 0 in case.operands[0].shape)


def suits(op, case):
    floats = [x for x in case.operands if x.is_data and x.dtype.is_floating_point]
    return (floats and not case.row.script and not case.row.refused and not has_no_derivative(op, case)
        and all(math.prod(x.shape) <= MOST_ELEMENTS for x in case.operands)
        and (FAMILIES[op] in WITHOUT_ARITHMETIC or all(is_ordinary(x.values) for x in floats)))


def reference_for(op, case):
    plain = case.row.reference or case.row.expression

    def nearest(T, x, *rest):
        """PyTorch's own gradient rounds positions otherwise than its op does, so this goes by what the op picks."""
        positions = T.arange(x.numel(), dtype=f64 if case.operands[0].dtype == f64 else f32).view(x.shape)
        return x.flatten()[plain(T, positions, *rest).long()]

    def packed(T, x, *rest):
        """PyTorch's gradient crashes on some inputs with their channels last."""
        return plain(T, x.contiguous(), *rest)

    if op == "interpolate" and "nearest" in case.arguments[1]:
        return nearest
    return packed if op == "group_norm" else plain


for op in [op for op in CASES if FAMILIES[op] not in ("faults", "large") and op not in ("save", "load")]:
    for case in CASES[op]:
        if suits(op, case):
            FAMILIES[f"grad_{op}"] = "gradients"
            backward = dataclasses.replace(case.row, gradient=True, writes=op.endswith("_") or op == "fill",
                reference=reference_for(op, case))
            CASES[f"grad_{op}"].append(Case(backward, case.arguments))


def gradient(op, expression, *arguments, **options):
    row(f"grad_{op}", expression, *arguments, gradient=True, **options)


# Points where a rule has a choice: zeros, ties and bounds.
for op in ["abs", "relu", "sign"]:
    gradient(op, function(op), X((40,), "small"))
for op in ["leaky_relu", "elu"]:
    gradient(op, layer(op), X((40,), "small"), 0.3)
for op in ["maximum", "minimum"]:
    gradient(op, function(op), X((40,), "small"), X((40,), "small"))
gradient("clamp", function("clamp"), X((90,), "small"), Each(-1, X((90,), "small")), None)
gradient("clamp", function("clamp"), X((90,), "small"), None, Each(2, X((90,), "small")))
gradient("clamp", function("clamp"), X((90,), "small"), X((90,), "small"), X((90,), "small"))
gradient("pow", function("pow"), X((12, 1), [0, 1, 2.5]), Each(X((5,), [0, 1, 2, 3, 1.5]), 0, 1, 2, 2.5))
gradient("pow", function("pow"), Each(0, 2.5), X((5,), [0, 1, 2, 3, 1.5]))
for op, name in [("max", "amax"), ("min", "amin"), ("prod", "prod"), ("std", "std")]:
    gradient(op, function(name), X((60, 3), "small"), 1)
    gradient(op, function(op), X((60, 3), "small"), *[1] * (op != "std"))
gradient("norm", function("norm"), X((200, 2), "small"), Each(0.5, 1, 2, 3, INF), 1)
gradient("max_pool2d", layer("max_pool2d"), X((2, 3, 9, 11), "small"), 3, 2, Each(0, 1))
gradient("to", lambda T, x, device: (x.cpu().double().sin().float().to(device) * x).cpu(), X((4, 5)), DEVICE,
    dtypes=HALVES_AND_F32)
gradient("to", lambda T, x, y: (x * y.cpu()).pow(2) / y.cpu(), X((4, 5)), X((), "positive"))


def rope_by_definition(T, x, cosines, sines, interleaved):
    pairs = cosines.shape[-1]
    a, b = (x[..., 0 : 2 * pairs : 2], x[..., 1 : 2 * pairs : 2]) if interleaved else (
        x[..., :pairs], x[..., pairs : 2 * pairs])
    turned = [a * cosines - b * sines, b * cosines + a * sines]
    return T.cat([T.stack(turned, -1).flatten(-2) if interleaved else T.cat(turned, -1), x[..., 2 * pairs :]], -1)


for table in [(5, 8), (2, 1, 5, 6)]:
    gradient("rope", lambda T, *operands: T.rope(*operands[:3], interleaved=operands[3]), X((2, 3, 5, 16)), X(table),
        X(table), Each(False, True), dtypes=HALVES_AND_F32, layouts=len(table) == 2, reference=rope_by_definition)


def attention_by_definition(T, q, k, v, mask, lengths, options):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * options.get("scale", q.shape[-1] ** -0.5)
    if cap := options.get("softcap"):
        scores = cap * (scores / cap).tanh()

    count = k.shape[2] if lengths is None else lengths.view(-1, 1, 1, 1)
    key, query = T.arange(k.shape[2]), T.arange(q.shape[2])[:, None]
    query = query if options.get("is_causal") else query + count - q.shape[2]
    seen = (key < count) & ((key - query).abs() < options.get("window", INF))
    seen = seen & (key <= query) if options.get("causal") or options.get("is_causal") else seen
    if mask is not None:
        scores, seen = (scores, seen & mask) if mask.dtype == b8 else (scores + mask, seen)
    return (scores.masked_fill(~seen, T.finfo(q.dtype).min).softmax(-1) * seen) @ v


def attention(T, q, k, v, mask, lengths, options):
    return T.attention(q, k, v, mask=mask, key_lengths=lengths, **options)


ATTENTIONS = Each({}, {"causal": True}, {"is_causal": True}, {"window": 3, "scale": 0.4},
    {"causal": True, "window": 4, "softcap": 1.5})
for length, kv_heads, width in [(9, 4, 16), (5, 2, 8), (1, 1, 24), (14, 2, 64)]:
    keys = X((3, kv_heads, 9, width))
    gradient("attention", attention, X((3, 4, length, width)), keys, keys,
        Each(None, Mask((3, 1, length, 9), 0.7), X((4, length, 9))), Each(None, Index((3,), [9, 4, 0])), ATTENTIONS,
        dtypes=Any(f32, f32, f16, bf16), reference=attention_by_definition)
gradient("attention", attention, *[X((2, 2, 9, 16))] * 3, None, None, {"causal": True}, layouts=True,
    reference=attention_by_definition)
gradient("attention", lambda T, x: T.attention(*x.chunk(3, -1), heads=2, causal=True), X((2, 9, 48)),
    dtypes=HALVES_AND_F32, reference=lambda T, x: attention_by_definition(
        T, *x.unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4), None, None, {"causal": True}).transpose(1, 2).flatten(2))
gradient("attention", layer("scaled_dot_product_attention", is_causal=True), X((2, 5, 8)), X((2, 7, 8)), X((2, 7, 8)))


def linear_attention_by_definition(T, q, k, v, lengths, causal, feature_map, normalize):
    features = {"elu": lambda x: T.nn.functional.elu(x) + 1, "relu": T.relu, "identity": lambda x: x}[feature_map]
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    count = k.shape[2] if lengths is None else lengths.view(-1, 1, 1, 1)
    key, query = T.arange(k.shape[2]), T.arange(q.shape[2])[:, None]
    weights = features(q) @ features(k).mT * ((key < count) & ((key <= query) & (query < count) if causal else True))
    return weights @ v / (weights.sum(-1, True) + 0.01) if normalize else weights @ v


def linear_attention(T, q, k, v, lengths, causal, feature_map, normalize):
    return T.linear_attention(q, k, v, lengths=lengths, causal=causal, feature_map=feature_map, normalize=normalize,
        eps=0.01)


for length, kv_heads, width in [(9, 2, 8), (70, 1, 5), (3, 2, 520)]:
    for features, values in [("elu", "normal"), ("relu", "normal"), ("identity", "positive")]:
        gradient("linear_attention", linear_attention, X((3, 2, length, 8), values),
            X((3, kv_heads, length, 8), values), X((3, kv_heads, length, width)),
            Each(None, Index((3,), [length, 2, 0])), Each(False, True), features, Each(False, True),
            dtypes=Any(f32, f32, bf16), reference=linear_attention_by_definition)


# Programs, each of x and y [6, 6]. They are given copies, which they may change.

def filled_in_a_loop(T, x, y):
    rows = T.zeros(6, 6, dtype=x.dtype, device=x.device)
    earlier_view = rows.t()
    state = x[0]
    for at in range(6):
        rows[at] = state = (state * y[at]).tanh()
    return earlier_view * x


def siblings_follow_a_write(T, x, y):
    column, flat = x[:, 1], x.view(-1)
    x.t()[1:4, ::2].mul_(y[:3, :3])
    x[2].sin_()
    x[::2] += y[1::2].exp()
    return column * 2, flat, x


def assigned_by_index(T, x, y):
    x[[0, 2], [1, 3]] = y[0, :2]
    x[y > 0] = 0.5
    x[:, [4, 1]] *= y[:, :2]
    x[5] = 2
    return x * x.t()


def parts_in_any_order(T, x, y):
    return x[4:] * 2, x[:1], x[2:3] * y[0], x[1:5], x[:, 2], x[::3], x[3:3], y[3:], y[:2], y.sum()


def parts_of_a_split(T, x, y):
    first, _, last = x.t().split([1, 3, 2])
    return first * last, T.stack([row * at for at, row in enumerate(y.unbind(1))][::-1])


def shared_gradients(T, x, y):
    total = x + y
    return total + total, total.view(-1), (total + x) * (y + 1), x[1:]


def windows_of_a_write(T, x, y):
    windows = x.unfold(1, 3, 2)
    x.as_strided((3, 2), (7, 1), 2).add_(y[:3, :2].cos())
    return windows * y[0, :3], x[0].expand(4, 6)


for program in [filled_in_a_loop, siblings_follow_a_write, assigned_by_index, parts_in_any_order, parts_of_a_split,
    shared_gradients, windows_of_a_write]:
    gradient("programs", lambda T, x, y, program=program: program(T, x.clone(), y.t() * 1), X((6, 6)), X((6, 6)),
        dtypes=[f32, f32, f64, bf16])
