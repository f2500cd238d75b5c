"""The fuzzers start from inputs that Wick takes and runs, so that their changes reach past the first check."""

import subprocess

import pytest
import seeds
from model_api import BUILD

from run import TARGETS


@pytest.mark.parametrize("target", [name for name in TARGETS if name != "calls"])
def test_seeds_are_taken(target, tmp_path):
    (tmp_path / "scratch").mkdir()
    paths = seeds.write_seeds(target, tmp_path / "seeds", tmp_path / "scratch")
    assert max(path.stat().st_size for path in paths) < TARGETS[target][1]

    result = subprocess.run([BUILD / "tests/wick-fuzz-replay", target, *paths], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    # Some of the random templates ask for what Wick lacks.
    assert len(result.stdout.splitlines()) <= (len(paths) // 2 if target == "jinja" else 0), result.stdout
