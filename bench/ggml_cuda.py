"""Quantized products in ggml on an NVIDIA GPU, if llama-cpp-python was built with its CUDA back end."""

import ctypes
import functools
import importlib.util
from ctypes import c_int, c_size_t, c_void_p
from pathlib import Path

import gguf
import torch

import ggml
from binding import Signatures, load_library

HOW_TO_GET = "ggml is left out. For it, install llama-cpp-python from source with CMAKE_ARGS=-DGGML_CUDA=ON."
DESCRIPTIONS_BYTES = 4 << 20

SIGNATURES: Signatures = {
    "ggml_init": (c_void_p, ggml.InitParams),
    "ggml_free": (None, c_void_p),
    **{name: ggml.SIGNATURES[name] for name in ("ggml_new_tensor_2d", "ggml_mul_mat", "ggml_new_graph")},
    "ggml_build_forward_expand": (None, c_void_p, c_void_p),
    "ggml_backend_cuda_init": (c_void_p, c_int),
    "ggml_backend_free": (None, c_void_p),
    "ggml_backend_alloc_ctx_tensors": (c_void_p, c_void_p, c_void_p),
    "ggml_backend_buffer_free": (None, c_void_p),
    "ggml_backend_tensor_set": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "ggml_backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "ggml_backend_graph_compute_async": (c_int, c_void_p, c_void_p),
    "ggml_backend_synchronize": (None, c_void_p),
}


@functools.cache
def library() -> ctypes.CDLL | None:
    package = importlib.util.find_spec("llama_cpp")
    folder = Path(package.origin).with_name("lib") if package and package.origin else None
    return load_library("ggml-cuda", SIGNATURES, folder) if folder and any(folder.glob("libggml-cuda.*")) else None


class Products:
    """For each x, a graph that multiplies it by every matrix. The matrices are ggml's blocks, on the host."""

    def __init__(self, c: ctypes.CDLL, kind: str, rows: int, matrices: list[bytes], xs: list[torch.Tensor]) -> None:
        self.c = c
        self.backend = c.ggml_backend_cuda_init(0)
        self.context = c.ggml_init(ggml.InitParams(DESCRIPTIONS_BYTES, None, True))
        self.rows = rows

        def new(kind: str, rows: int) -> int:
            return c.ggml_new_tensor_2d(self.context, gguf.GGMLQuantizationType[kind], xs[0].shape[1], rows)

        weights = [new(kind, rows) for _ in matrices]
        inputs = [new("F32", len(x)) for x in xs]
        self.graphs = {len(x): c.ggml_new_graph(self.context) for x in xs}
        self.last_results = {}
        for count, x in zip(self.graphs, inputs, strict=True):
            for weight in weights:
                self.last_results[count] = c.ggml_mul_mat(self.context, weight, x)
                c.ggml_build_forward_expand(self.graphs[count], self.last_results[count])

        self.buffer = c.ggml_backend_alloc_ctx_tensors(self.context, self.backend)
        values = [x.float().cpu().numpy().tobytes() for x in xs]
        for tensor, data in zip(weights + inputs, matrices + values, strict=True):
            c.ggml_backend_tensor_set(tensor, data, 0, len(data))

    def queue(self, count: int) -> None:
        """The products of the x that has `count` rows."""
        self.c.ggml_backend_graph_compute_async(self.backend, self.graphs[count])

    def last_result(self, count: int) -> torch.Tensor:
        self.queue(count)
        self.c.ggml_backend_synchronize(self.backend)
        result = torch.empty(count, self.rows)
        self.c.ggml_backend_tensor_get(self.last_results[count], result.data_ptr(), 0, result.nbytes)
        return result

    def close(self) -> None:
        self.c.ggml_backend_buffer_free(self.buffer)
        self.c.ggml_backend_free(self.backend)
        self.c.ggml_free(self.context)
