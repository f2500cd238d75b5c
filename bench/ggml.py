"""Matrix-vector products and quantizers in ggml, through the libraries that llama-cpp-python built."""

import ctypes
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import gguf
import numpy as np
import torch

import llama_peer
from binding import Signatures, load_library

# Room for the graph, the results and the working memory that every run takes anew.
SPARE_BYTES = 256 << 20


class InitParams(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


SIGNATURES: Signatures = {
    "ggml_init": (c_void_p, InitParams),
    "ggml_free": (None, c_void_p),
    "ggml_new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
    "ggml_get_data": (c_void_p, c_void_p),
    "ggml_mul_mat": (c_void_p, c_void_p, c_void_p, c_void_p),
    "ggml_new_graph": (c_void_p, c_void_p),
    "ggml_build_forward_expand": (None, c_void_p, c_void_p),
    "ggml_graph_compute_with_ctx": (c_int, c_void_p, c_void_p, c_int),
    "ggml_quantize_chunk": (c_size_t, c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p),
}


def library() -> ctypes.CDLL:
    return load_library("ggml-cpu", SIGNATURES, Path(llama_peer.package().__file__).parent / "lib")


def byte_count(kind: str, values: int) -> int:
    """`kind` is one of ggml's names, such as BF16 or Q4_K."""
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    return values // block_size * block_bytes


def quantize(matrix: torch.Tensor, kind: str) -> torch.Tensor:
    """The bytes that llama-quantize makes of a contiguous f32 matrix, on one thread."""
    blocks = torch.empty(byte_count(kind, matrix.numel()), dtype=torch.uint8)
    number = gguf.GGMLQuantizationType[kind]
    library().ggml_quantize_chunk(number, matrix.data_ptr(), blocks.data_ptr(), 0, *matrix.shape, None)
    return blocks


def dequantize(blocks: np.ndarray, kind: str) -> torch.Tensor:
    """The f32 values of a matrix that has a row of bytes for each row."""
    values = torch.empty(gguf.quant_shape_from_byte_shape(blocks.shape, gguf.GGMLQuantizationType[kind]))
    convert = library()["ggml_bf16_to_fp32_row" if kind == "BF16" else f"dequantize_row_q{kind[1:]}"]
    convert(c_void_p(blocks.ctypes.data), c_void_p(values.data_ptr()), c_int64(values.numel()))
    return values


class Products:
    """One graph that multiplies `x` by each of `count` matrices, which ggml does not repack.

    The tensors here are views of ggml's memory, and the matrices are its bytes.
    """

    def __init__(self, kind: str, count: int, rows: int, columns: int, threads: int) -> None:
        self.c = library()
        self.context = self.c.ggml_init(InitParams(count * byte_count(kind, rows * columns) + SPARE_BYTES, None, False))
        self.graph = self.c.ggml_new_graph(self.context)
        self.threads = threads

        x = self.c.ggml_new_tensor_2d(self.context, gguf.GGMLQuantizationType.F32, columns, 1)
        self.x = self._view(x, torch.float32, 1, columns)
        self.matrices = []
        self.results = []
        for _ in range(count):
            matrix = self.c.ggml_new_tensor_2d(self.context, gguf.GGMLQuantizationType[kind], columns, rows)
            result = self.c.ggml_mul_mat(self.context, matrix, x)
            self.c.ggml_build_forward_expand(self.graph, result)
            self.matrices.append(self._view(matrix, torch.uint8, rows, byte_count(kind, columns)))
            self.results.append(self._view(result, torch.float32, 1, rows))

    def run(self) -> None:
        self.c.ggml_graph_compute_with_ctx(self.context, self.graph, self.threads)

    def close(self) -> None:
        self.c.ggml_free(self.context)

    def _view(self, tensor: int, dtype: torch.dtype, rows: int, columns: int) -> torch.Tensor:
        memory = (ctypes.c_byte * (rows * columns * dtype.itemsize)).from_address(self.c.ggml_get_data(tensor))
        return torch.frombuffer(memory, dtype=dtype).view(rows, columns)
