"""The table under pytest: one item for each op, from one run of the suite. See __main__.py for its settings."""

import json
import math
import re
import subprocess
import sys
from pathlib import Path

import plan
import pytest
import torch
from compare import Mismatch
from gradient_trial import GradientTrial

from table import CASES, bf16, f32, f64

HERE = Path(__file__).parent
TOP = HERE.parents[2]
HEADERS = "create elementwise functional indexing loss norms ops random reduce shapes sort spatial views".split()

# The first three are in ../test_ops.py. Sharing is a copy whose only difference is the memory that it takes.
TESTED_ELSEWHERE = {"rope", "attention", "linear_attention", "cache_write", "cache_write_", "share"}
TESTED_ELSEWHERE |= {"quantize", "dequantize", "repack", "embedding_as"}  # in ../test_quantized.py
TESTED_ELSEWHERE |= {"add_layer_norm"}  # Python lacks it, so in tests/ops/test_norms.c

plan.load()


@pytest.fixture(scope="module")
def report(request, tmp_path_factory):
    items = [item for item in request.session.items if getattr(item, "function", None) is test_op]
    path = tmp_path_factory.mktemp("ops") / "report.json"
    command = [sys.executable, HERE, "--json", path, *(item.callspec.params["op"] for item in items)]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert path.exists(), finished.stderr
    return json.loads(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("op", CASES)
def test_op(op, report):
    outcomes = {target: ops[op] for target, ops in report.items() if op in ops}
    failures = [f"{target}: {line}" for target, outcome in outcomes.items() for line in outcome["failures"]]
    if failures:
        pytest.fail("\n".join([f"{len(failures)} cases failed", *failures[:100]]), pytrace=False)

    counts = [outcome["counts"] for outcome in outcomes.values()]
    assert not any(count.get("not reached") for count in counts)
    if not any(count.get("passed") or count.get("refused") for count in counts):
        pytest.skip(next(iter(outcomes.values()))["skips"][0] if outcomes else "not in this sample")


def test_every_documented_op_has_cases():
    rows = re.findall(r"^\| *`(?:wk_)?(\w+)`", (TOP / "docs/ops.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert len(rows) > 100
    assert set(rows) - set(CASES) - TESTED_ELSEWHERE == set()


def test_every_differentiable_op_has_gradient_cases():
    rows = re.findall(r"^\| `(\w+)`.*\| yes \|$", (TOP / "docs/ops.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert len(rows) > 100
    assert {op for op in rows if not {f"grad_{op}", f"grad_{op}_"} & set(CASES)} == set()


@pytest.mark.parametrize("op", ["grad_mean", "grad_mse_loss", "grad_matmul"])
@pytest.mark.parametrize(("dtype", "error"), [(f64, 1e-11), (f32, 1e-3), (bf16, 0.2)], ids=str)
def test_a_planted_error_in_a_large_gradient_is_found(op, dtype, error):
    class Planted(GradientTrial):
        def our_gradients(self):
            return [gradient * (1 + error) for gradient in super().our_gradients()]

    cases = [case for case in CASES[op] if set(case.dtypes) == {dtype}]
    case = max(cases, key=lambda case: math.prod(case.operands[0].shape))
    assert GradientTrial(torch, "cpu", case, op).run() == "passed"
    with pytest.raises(Mismatch):
        Planted(torch, "cpu", case, op).run()


def test_every_declared_op_has_cases():
    text = "".join((TOP / f"include/wick/{name}.h").read_text(encoding="utf-8") for name in HEADERS)
    declared = re.findall(r"^WK_API [^(]*\bwk_(\w+)\(", text, re.MULTILINE)
    assert len(declared) > 100
    assert set(declared) - set(CASES) - TESTED_ELSEWHERE == set()
