"""Marks that skip a test, with the reason, where the Metal simulator cannot run."""

import os
import shutil
import sys

import pytest


def why_not():
    if sys.platform != "linux":
        return "the Metal simulator is built on Linux"
    named = os.environ.get("WICK_SIM_CLANG")
    compilers = [named] if named else ["clang++", *(f"clang++-{version}" for version in range(17, 31))]
    return "" if any(map(shutil.which, compilers)) else "the Metal simulator needs clang++ 17 or later"


def needs_simulator(device="metal-sim"):
    """For a test that runs on `device`."""
    reason = why_not() if device == "metal-sim" else ""
    return pytest.mark.skipif(bool(reason), reason=reason)
