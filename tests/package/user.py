"""What check.sh runs in each environment, which holds Wick and nothing else."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

import wick

folder = Path(wick.__file__).parent
assert folder.is_relative_to(sys.prefix)
assert (folder / "py.typed").exists() and (folder / "_C.pyi").exists()
assert wick.__version__ == importlib.metadata.version("wick")

x = wick.tensor([[1.0, -2.0], [3.0, 4.0]])
assert (x.relu() @ x + 1).tolist() == [[2, -1], [16, 11]]
if sys.platform == "linux":
    assert (folder / "libwick-metal-sim.so").exists()

wick.save({"greeting": x}, "x.safetensors")
assert wick.load("x.safetensors")["greeting"].equal(x)
assert "greeting" in subprocess.check_output(["wick", "inspect", "x.safetensors"], text=True)
assert wick.__version__ in subprocess.check_output(["wick", "--version"], text=True)
assert subprocess.run(["wick", "no-such-command"], capture_output=True).returncode == 2
