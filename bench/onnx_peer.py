"""ONNX Runtime as a peer on the CPU."""

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import torch


def exported(module: torch.nn.Module, given: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Runs `module` on `given`. The graph has just that shape, which lets the runtime fold the most."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder) / "model.onnx"
        torch.onnx.export(module, (given,), path, input_names=["input"], dynamo=False)
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: torch.from_numpy(session.run(None, {"input": given.numpy()})[0])
