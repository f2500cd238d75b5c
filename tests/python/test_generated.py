"""The stubs and docs/ops.md follow from the tables, and the tables cover the headers."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import wick

ROOT = Path(__file__).resolve().parents[2]

TYPED_PROGRAM = """
from typing import assert_type

import wick as torch
import wick.nn.functional as F

x = F.gelu(torch.randn(2, 3, dtype=torch.half) @ torch.ones(size=(3, 4)).half() + 1)
x += x[0].view(1, -1).sum(dim=0, keepdim=True)
assert_type(x.max(1).indices, torch.Tensor)
assert_type(x.size(0), int)
assert_type(torch.cuda.is_available(), bool)
x.softmax("last")  # type: ignore[arg-type]
"""


def test_the_generated_files_are_current():
    for path, contents in runpy.run_path(str(ROOT / "python/generate.py"))["generated"]().items():
        assert path.read_text() == contents, f"{path.name} is out of date: run make generate"


def test_every_op_has_a_name_in_python():
    other_names = dict(
        slice="__getitem__", index="__getitem__", cast="to", share="to", copy="copy_", fill="fill_", uniform="uniform_",
        generator="Generator", cache_write="cache_write_",
    )  # fmt: skip
    for _, name, *_ in wick._C._describe_ops():
        assert any(hasattr(owner, other_names.get(name, name)) for owner in (wick, wick.Tensor, wick.nn.functional)), (
            name
        )

    for name in re.findall(r"\*wk_(\w+)\(", (ROOT / "include/wick/elementwise.h").read_text()):
        assert any(hasattr(owner, name) for owner in (wick, wick.Tensor, wick.nn.functional)), name


def test_the_stubs_match_the_extension(child_environment, tmp_path):
    def run(*arguments):
        result = subprocess.run(
            [sys.executable, "-m", *arguments], env=child_environment, cwd=tmp_path, capture_output=True
        )
        assert result.returncode == 0, result.stdout.decode() + result.stderr.decode()

    run("mypy.stubtest", "wick._C")
    run("mypy", "--strict", "-c", TYPED_PROGRAM)
