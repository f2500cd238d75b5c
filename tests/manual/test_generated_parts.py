"""The C reference lists what the libraries export, and the README's speeds agree with their chart and their source."""

import re
import runpy
import subprocess
import sys

import pytest
from pages import ROOT

REFERENCE = runpy.run_path(str(ROOT / "scripts/c_reference.py"))
CHART = runpy.run_path(str(ROOT / "scripts/speed_chart.py"))


def test_the_reference_is_current():
    assert REFERENCE["PAGE"].read_text() == REFERENCE["page"](), "run python3 scripts/c_reference.py"


def test_the_reference_has_every_header():
    listed = re.findall(r"^- \*\*\[(\w+\.h)\]", REFERENCE["PAGE"].read_text(), re.MULTILINE)
    assert sorted([*listed, "wick.h"]) == sorted(path.name for path in (ROOT / "include/wick").iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="it reads ELF's dynamic symbols")
def test_each_function_is_listed_under_the_library_that_has_it(build):
    """The compiler says what the headers declare. The libraries also export a few functions for each other."""
    headers = subprocess.check_output(["cc", "-E", "-I", "include", "include/wick/wick.h"], cwd=ROOT, text=True)
    declared = set(re.findall(r'visibility\("default"\)\)\)[^(;]*?(\w+)\(', headers))
    _, *sections = REFERENCE["PAGE"].read_text().partition(REFERENCE["MARK"])[2].split("\n### ")

    listed = set()
    for section in sections:
        library = section.partition("\n")[0]
        symbols = subprocess.check_output(["nm", "-D", "--defined-only", build / f"{library}.so"], text=True)
        functions = set(re.findall(r"`(wk_\w+)`", section))
        assert functions == declared & set(re.findall(r"wk_\w+", symbols))
        listed |= functions
    assert listed == declared


def test_the_chart_is_current():
    assert CHART["CHART"].read_text() == CHART["chart"](), "run python3 scripts/speed_chart.py"


@pytest.mark.parametrize("row", CHART["rows"](), ids=lambda row: row.work)
def test_a_speed_of_the_readme(row):
    (ours, unit), (theirs, their_unit) = (
        re.match(r"([\d.]+) ([\w/]+)", cell).groups() for cell in (row.wick, row.peer)
    )
    ratio = float(ours) / float(theirs) if unit.endswith("/s") else float(theirs) / float(ours)

    # Each of the three is rounded to three digits.
    assert unit == their_unit and float(row.ratio) == pytest.approx(ratio, rel=0.015)
    lines = (ROOT / "docs/performance.md").read_text().splitlines()
    assert any({ours, theirs, row.ratio} <= set(re.findall(r"[\d.]+", line)) for line in lines)
