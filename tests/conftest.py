"""Finds the package in the build folder that $WICK_BUILD names."""

import gc
import os
import sys
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("WICK_BUILD", "build")).resolve()
sys.path.insert(0, str(BUILD / "python"))

# PyTorch's threads would spin between its ops, on cores that Wick and the other checks need.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# The C tests have compiled many of the same kernels, and in the same way.
os.environ.setdefault("WICK_CACHE", str(BUILD / "tests" / "cache"))
os.environ.setdefault("WICK_SIM_OPTIMIZE", "0")


def pytest_collection_finish():
    """Every later collection of garbage would walk all that PyTorch and transformers have imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def optimize_long_simulations(request, monkeypatch):
    if request.node.get_closest_marker("slow"):
        monkeypatch.setenv("WICK_SIM_OPTIMIZE", "1")


@pytest.fixture
def build():
    return BUILD


@pytest.fixture
def child_environment():
    return {**os.environ, "PYTHONPATH": str(BUILD / "python")}
