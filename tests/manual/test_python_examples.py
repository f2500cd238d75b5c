"""The Python examples of each page run in their order, and print what the page shows."""

import subprocess
import sys

import pytest
from frames import FRAMES
from pages import assert_shows, examples_in

# Its kernels are slow to compile, and tests/python/test_custom_kernels.py runs every one of its examples.
ELSEWHERE = "custom-kernels.md"
NAMES = sorted({example.page.name for example in examples_in("python")} - {ELSEWHERE})


def test_no_frame_has_lost_its_page():
    assert set(FRAMES) <= set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_page(name, tmp_path, child_environment):
    examples = [example for example in examples_in("python") if example.page.name == name]
    before, after = FRAMES.get(name, ("", ""))

    # A NUL ends each example's output. The blank lines put a traceback at the page's own line.
    steps = ["import wick" if name in FRAMES else "", before]
    for example in examples:
        code = "\n" * (example.line - 1) + example.code
        steps += [f"exec(compile({code!r}, {str(example.page)!r}, 'exec'))", "print(end='\\0')"]
    (tmp_path / "page.py").write_text("\n".join([*steps, after]))

    command = [sys.executable, "-W", "error", "page.py"]
    result = subprocess.run(command, cwd=tmp_path, env=child_environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for example, printed in zip(examples, result.stdout.split("\0")[:-1], strict=True):
        if example.output is not None:
            assert_shows(example.output, printed)
