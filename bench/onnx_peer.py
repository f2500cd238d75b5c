"""ONNX Runtime as a peer on the CPU."""

import importlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

VERSIONS = {"onnx": "1.24.0", "onnxruntime": "1.32.0"}


def package() -> Any:
    """The module onnxruntime, installed first if it is missing."""
    if missing := [f"{name}=={version}" for name, version in VERSIONS.items() if not importlib.util.find_spec(name)]:
        if os.environ.get("INSTALL_MISSING") == "no":
            raise SystemExit(f"{sys.prefix} lacks {' and '.join(missing)}")

        print(f"Installing {' and '.join(missing)} into {sys.prefix}.", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *missing], check=True)
        importlib.invalidate_caches()
    return importlib.import_module("onnxruntime")


def exported(module: torch.nn.Module, given: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Runs `module` on `given`. The graph has just that shape, which lets the runtime fold the most."""
    onnxruntime = package()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder) / "model.onnx"
        torch.onnx.export(module, (given,), path, input_names=["input"], dynamo=False)
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: torch.from_numpy(session.run(None, {"input": given.numpy()})[0])
