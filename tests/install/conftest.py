"""An installed copy of the build, and a tiny model."""

import os
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("WICK_BUILD", "build")).resolve()


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")

    # Naming the components spares the manifest of a real install, which may be root's.
    for component in ["Unspecified", "zsh"]:
        command = ["cmake", "--install", BUILD, "--component", component, "--prefix", folder]
        subprocess.run(command, env={**os.environ, "DESTDIR": ""}, check=True)
    return folder


@pytest.fixture(scope="session")
def libdir(prefix):
    return next(prefix.rglob("libwick.a")).parent


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """It follows each letter with the next one of the alphabet."""
    folder = tmp_path_factory.mktemp("model")
    subprocess.run([BUILD / "tests/test_write_model"], cwd=folder, check=True)
    return folder / "tiny"
