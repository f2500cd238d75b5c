"""Traces from Python: the file as JSON, modules' spans, and each op's bytes and FLOPs."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch
from simulator import needs_simulator
from torch.utils.flop_counter import FlopCounterMode

import wick

DEVICE = os.environ.get("WICK_TEST_DEVICE", "cpu")


def ones(*shape, dtype=wick.float32):
    return wick.ones(shape, dtype=dtype, device=DEVICE)


def integers(*values):
    return wick.tensor(values, device=DEVICE)


def events_of(path, category=None):
    events = json.loads(path.read_bytes().decode())["traceEvents"]
    return [each for each in events if category is None or each.get("cat") == category]


def spans_around(path, op):
    """The names of the spans on an op's track that hold it, the outermost first."""
    start, end = round(op["ts"] * 1000), round((op["ts"] + op["dur"]) * 1000)
    return [
        each["name"]
        for each in reversed(events_of(path, "span"))
        if each["tid"] == op["tid"]
        and round(each["ts"] * 1000) <= start
        and end <= round((each["ts"] + each["dur"]) * 1000)
    ]


def rows_of(work):
    with wick.record_trace() as trace:
        work()
    return {row.op: row for row in trace.rows()}


def test_an_op_has_its_name_operands_and_time(tmp_path):
    path = tmp_path / "trace.json"
    a, b = ones(5, 7, dtype=wick.bfloat16), ones(3, 7, dtype=wick.bfloat16)
    with wick.record_trace(path) as trace:
        with pytest.raises(RuntimeError, match="still running"):
            trace.rows()
        wick.nn.functional.linear(a, b)

    ops = events_of(path, "op")
    assert {each["name"] for each in ops} == {"linear"}
    assert ops[-1]["args"] == {
        "id": 1,
        "device": wick._C._resolve(DEVICE),
        "operands": "bf16[5, 7], bf16[3, 7] -> bf16[5, 3]",
        "bytes": 2 * (35 + 21 + 15),
        "flops": 2 * 5 * 7 * 3,
    }
    [row] = trace.rows()
    assert row.calls == 1 and row.seconds == pytest.approx(sum(each["dur"] for each in ops) * 1e-6)
    assert [line.split()[0] for line in trace.table().splitlines()] == ["op", "linear", "total"]


PRODUCTS = {
    "linear": (lambda lib, x, w, b: lib.nn.functional.linear(x, w, b), [(2, 9, 16), (24, 16), (24,)]),
    "matmul": (lambda _, a, b: a @ b, [(3, 2, 9, 16), (2, 16, 5)]),
    "conv1d": (lambda lib, x, w: lib.nn.functional.conv1d(x, w, stride=2, padding=1), [(2, 4, 21), (6, 4, 3)]),
    "conv2d": (lambda lib, x, w: lib.nn.functional.conv2d(x, w, groups=2, dilation=2), [(2, 4, 9, 11), (6, 2, 3, 2)]),
    "attention": (
        lambda lib, q, k, v: lib.nn.functional.scaled_dot_product_attention(q, k, v),
        [(2, 3, 5, 16), (2, 3, 9, 16), (2, 3, 9, 16)],
    ),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_has_the_flops_that_pytorch_counts(name):
    function, shapes = PRODUCTS[name]
    theirs = [torch.empty(shape, device="meta") for shape in shapes]
    with FlopCounterMode(display=False) as counter:
        result = function(torch, *theirs)

    operands = [ones(*shape) for shape in shapes]
    row = rows_of(lambda: function(wick, *operands))[name]
    assert row.flops == counter.get_total_flops() > 0
    assert row.bytes == sum(each.nbytes for each in (*theirs, result))


@pytest.mark.parametrize("window", [0, 3])
@pytest.mark.parametrize("rule", [None, "causal", "is_causal"])
def test_attention_counts_the_keys_that_are_seen(rule, window):
    lengths, heads, kv_heads, queries, capacity, dim = (2, 11, 0), 4, 2, 4, 16, 8
    pairs = keys = 0
    for count in lengths:
        first = 0 if rule == "is_causal" else count - queries
        distance = torch.arange(first, first + queries)[:, None] - torch.arange(count)
        seen = (distance >= (0 if rule else -capacity)) & (distance.abs() < (window or 2 * capacity))
        pairs, keys = pairs + int(seen.sum()), keys + int(seen.any(0).sum())

    q, k, v = ones(3, heads, queries, dim), ones(3, kv_heads, capacity, dim), ones(3, kv_heads, capacity, dim)
    options = {"window": window, "key_lengths": integers(*lengths)} | ({rule: True} if rule else {})
    row = rows_of(lambda: wick.attention(q, k, v, **options))["attention"]
    assert row.flops == 4 * pairs * heads * dim
    assert row.bytes == 4 * (2 * q.numel() + 2 * keys * kv_heads * dim) + 8 * len(lengths)


def test_only_what_is_touched_counts():
    table, ids, row = ones(1000, 32), integers(1, 5, 7), ones(32)
    cache, step, start = ones(1, 2, 100, 32), ones(1, 2, 1, 32), integers(9)
    weight = wick.ones(64, 32).quantize(wick.q8_0).to(DEVICE)
    cases = [
        ("embedding", lambda: wick.nn.functional.embedding(ids, table), 3 * 8 + 2 * 3 * 32 * 4),
        ("index_select", lambda: table.index_select(0, ids), 3 * 8 + 2 * 3 * 32 * 4),
        ("add", lambda: table + row, (2 * 1000 + 1) * 32 * 4),
        ("mul", lambda: table * table, 2 * 1000 * 32 * 4),
        ("cast", table.half, 1000 * 32 * 6),
        ("cache_write", lambda: cache.cache_write_(step, start), 8 + 2 * 64 * 4),
        ("linear", lambda: wick.nn.functional.linear(row, weight), 64 * 34 + (32 + 64) * 4),  # 34 bytes a block
    ]
    assert {op: rows_of(work)[op].bytes for op, work, _ in cases} == {op: count for op, _, count in cases}


class Block(wick.nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = wick.nn.Sequential(wick.nn.Linear(8, 8), wick.nn.Softmax(-1))

    def forward(self, x):
        return self.parts(x).cumsum(0)


@pytest.mark.parametrize("captured", [False, True])
def test_modules_are_spans(tmp_path, captured):
    path, model, x = tmp_path / "trace.json", Block().to(DEVICE).requires_grad_(False), ones(2, 8)
    if captured:
        with wick.capture(DEVICE) as graph:
            model(x)
        graph.replay()
        graph.replay()

    with wick.record_trace(path), wick.span("step"):
        graph.replay() if captured else model(x)
    assert {op["name"]: spans_around(path, op) for op in events_of(path, "op")} == {
        "linear": ["step", "Block", "parts (Sequential)", "parts.0 (Linear)"],
        "softmax": ["step", "Block", "parts (Sequential)", "parts.1 (Softmax)"],
        "cumsum": ["step", "Block"],
    }


def test_a_fused_call_lies_in_the_span_that_holds_all_its_parts(tmp_path):
    path, x = tmp_path / "trace.json", wick.ones(1, 64)
    model = wick.nn.Sequential(wick.nn.RMSNorm(64), wick.nn.Linear(64, 64)).requires_grad_(False)
    with wick.capture("cpu") as graph:
        result = model(x)
    with wick.record_trace(path):
        graph.replay()

    [op] = events_of(path, "op")
    assert (op["name"], spans_around(path, op)) == ("rms_norm+linear", ["Sequential"])
    assert result.shape == (1, 64)


def test_a_training_step_has_spans_and_counts_the_optimizers_state(tmp_path):
    path, weight = tmp_path / "trace.json", ones(4096).requires_grad_()
    optimizer = wick.optim.AdamW([weight])
    with wick.record_trace(path) as trace:
        weight.sin().sum().backward()
        optimizer.step()

    spans = {op["name"]: spans_around(path, op) for op in events_of(path, "op")}
    assert (spans["sin"], spans["cos"], spans["update"]) == ([], ["backward"], ["optimizer"])

    # The gradient is read, and the weight and two moments are read and written. The plan is a few numbers more.
    [update] = [row for row in trace.rows() if row.op == "update"]
    assert 0 < update.bytes - 7 * 4 * 4096 < 256


def test_names_stay_text(tmp_path):
    path = tmp_path / 'a "trace" %s é.json'
    names = ['"},{"ph":"X"', "back\\slash \n\t\x01\x7f", "%s %n %d", "日本語 🙂", ""]
    with wick.record_trace(path):
        for name in [*names, "a" + "日" * 200, "nul\0\ud800"]:
            with wick.span(name):
                pass
        for raw in (b"\xff \xc0\xaf \xed\xa0\x80 \xf4\x90\x80\x80 \xe6", b"\x01" * 1000):
            wick._C._end_span(wick._C._begin_span(raw))

    mended = " ".join("\ufffd" * count for count in (1, 2, 3, 4, 1))
    expected = [*names, "a" + "日" * 84, "nul\ufffd?", mended, "\x01" * 255]
    assert [each["name"] for each in events_of(path, "span")] == expected


def test_memory_is_counted(tmp_path):
    path = tmp_path / "trace.json"
    wick.empty_cache(DEVICE)
    wick.reset_peak_memory_stats(DEVICE)
    before = wick.memory_stats(DEVICE)
    with wick.record_trace(path):
        wick.empty(1 << 20, device=DEVICE)
        wick.empty_cache(DEVICE)

    size, used = 4 << 20, before["used"]
    counters = [each for each in events_of(path) if each["ph"] == "C"]
    assert {each["name"] for each in counters} == {f"memory {wick._C._resolve(DEVICE)}"}
    assert [tuple(each["args"].values()) for each in counters] == [(used + size, 0), (used, size), (used, 0)]

    after = wick.memory_stats(DEVICE)
    growth = {name: after[name] - before[name] for name in ("used", "cached", "peak", "peak_held", "allocations")}
    assert growth == {"used": 0, "cached": 0, "peak": size, "peak_held": size, "allocations": 1}
    if DEVICE == "cuda":
        assert wick.cuda.max_memory_reserved() == used + size
        wick.cuda.reset_peak_memory_stats()
        assert wick.cuda.max_memory_allocated() == used


@needs_simulator("metal-sim" if DEVICE == "cpu" else DEVICE)
def test_each_device_has_its_track_and_its_table(tmp_path):
    path, gpu = tmp_path / "trace.json", wick._C._resolve("metal-sim" if DEVICE == "cpu" else DEVICE)
    here, there = wick.tensor([1.0] * 16), wick.tensor([1.0] * 16, device=gpu)
    with wick.record_trace(path) as trace:
        assert (here + here).tolist() == (there + there).tolist()

    tracks = {each["tid"]: each["args"]["name"] for each in events_of(path) if each["name"] == "thread_name"}
    assert [tracks[op["tid"]].split(",")[0] for op in events_of(path, "op")] == ["thread 1", gpu]
    assert sorted(line.split()[2] for line in trace.table().splitlines() if line.startswith("op on")) == ["cpu", gpu]


def test_a_failure_leaves_a_whole_trace_and_is_the_error_seen(tmp_path):
    path, x = tmp_path / "trace.json", ones(16)
    with pytest.raises(KeyError), wick.record_trace(path) as trace, wick.span("doomed"):
        x + x
        raise KeyError
    assert [spans_around(path, op) for op in events_of(path, "op")] == [["doomed"]]
    assert trace.rows()[0].op == "add"


def test_a_killed_process_leaves_a_valid_file(tmp_path, child_environment):
    path = tmp_path / "trace.json"
    program = f"""
import os, wick
x = wick.ones(4)
with wick.record_trace({str(path)!r}):
    for _ in range(2000):
        x.neg_()
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", program], env=child_environment).returncode == -signal.SIGKILL
    assert len(events_of(path, "op")) > 1000


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    causes = {tmp_path: "Is a directory", tmp_path / "no" / "x": "No such file", tmp_path / "pipe": "it is a pipe"}
    if sys.platform == "linux":
        causes["/dev/full"] = "No space left"
    for path, cause in causes.items():
        with pytest.raises(OSError, match=f"cannot write the trace {path}: {cause}"), wick.record_trace(path):
            pass
    os.close(reader)

    with (
        wick.record_trace(),
        pytest.raises(RuntimeError, match="already running"),
        wick.record_trace(tmp_path / "second.json"),
    ):
        pass
    assert not (tmp_path / "second.json").exists()
    with pytest.raises(NotImplementedError, match="needs a Metal device"), wick.metal_capture("a.gputrace", "cpu"):
        pass
