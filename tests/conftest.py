"""Finds the package in the build folder that $WICK_BUILD names."""

import os
import sys
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("WICK_BUILD", "build")).resolve()
sys.path.insert(0, str(BUILD / "python"))

# PyTorch's threads would spin between its ops, on cores that Wick and the other checks need.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# The C tests have compiled many of the same kernels.
os.environ.setdefault("WICK_CACHE", str(BUILD / "tests" / "cache"))


@pytest.fixture
def build():
    return BUILD


@pytest.fixture
def child_environment():
    return {**os.environ, "PYTHONPATH": str(BUILD / "python")}
