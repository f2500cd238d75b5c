"""Products and attention on the CPU, beside PyTorch, NumPy and ggml."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing

import torch
from torch.nn import functional

import ggml
import wick
from ceilings import Cost
from table import OURS, Row, figure, timed_row
from timing import DTYPE_NAMES, ROUNDS, TOLERANCES, drift, race, require_close

Peers = Mapping[str, Callable[[], torch.Tensor]]

DTYPES = (torch.float32, torch.bfloat16)

# The contenders lie within a few percent of each other, and a turn holds only a few calls.
GEMM_ROUNDS = 21

# Both sides round x to 8 bits, but beside a K type ggml has one scale for 256 values, where Wick has one for 32.
QUANTIZED_TOLERANCE = 2**-6


def copy_of(values: torch.Tensor) -> wick.Tensor:
    return wick.from_dlpack(values).clone()


def check_and_race(work: str, ours: Callable[[], wick.Tensor], peers: Peers, rounds: int = ROUNDS) -> dict[str, float]:
    result = torch.from_dlpack(ours())
    for name, peer in peers.items():
        require_close(f"{work}, {name}", result, peer(), TOLERANCES[result.dtype])
    return race({OURS: ours, **peers}, rounds)


def gemm_row(dtype: torch.dtype, transposed: bool) -> Row:
    size = 2048
    a = torch.randn(size, size).to(dtype)
    stored = torch.randn(size, size).to(dtype)
    b = stored.T if transposed else stored

    # PyTorch's own product goes to MKL in f32, and to oneDNN in bf16. Where that lacks bf16, a call takes many seconds.
    has_onednn = torch.backends.mkldnn.is_available()
    peers = {"OpenBLAS": lambda: torch.from_numpy(a.float().numpy() @ b.float().numpy()).to(dtype)}
    if dtype == torch.float32 or (has_onednn and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        peers["PyTorch"] = lambda: a @ b
        if has_onednn:
            peers["oneDNN"] = lambda: torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")

    x = copy_of(a)
    y = copy_of(stored)
    work = f"GEMM {size}, {DTYPE_NAMES[dtype]}, {'linear' if transposed else 'matmul'}"
    ours = (lambda: wick.nn.functional.linear(x, y)) if transposed else (lambda: x @ y)
    seconds = check_and_race(work, ours, peers, GEMM_ROUNDS)
    return timed_row(work, seconds, 1.0, "GFLOP/s", 2 * size**3, Cost("cpu", operations=2 * size**3, dtype=dtype))


def gemm_rows() -> Iterator[Row]:
    for dtype in DTYPES:
        for transposed in (False, True):
            yield gemm_row(dtype, transposed)


def fill_matrix(memory: torch.Tensor, kind: str, values: wick.Tensor) -> wick.Tensor:
    """Writes ggml's matrix, and gives Wick's: the very same memory in bf16, and else a repacked copy."""
    if kind == "BF16":
        return wick.from_dlpack(memory.view(torch.bfloat16)).copy_(values)

    blocks = values.quantize(getattr(wick, kind.lower()))
    memory.view(-1).copy_(torch.frombuffer(bytearray(blocks.tobytes()), dtype=torch.uint8))
    return blocks.repack()


def gemv_row(kind: str) -> Row:
    """The matrices are far more than any cache holds."""
    count, rows, columns = 32, 8192, 2048
    work = f"GEMV {rows}x{columns}, {'bf16' if kind == 'BF16' else kind}, {count} matrices in turn"
    dtype = torch.bfloat16 if kind == "BF16" else torch.float32

    with closing(ggml.Products(kind, count, rows, columns, wick.get_num_threads())) as peer:
        x = copy_of(peer.x.copy_(torch.randn(1, columns).to(dtype)).to(dtype))
        matrices = [fill_matrix(memory, kind, wick.randn(rows, columns)) for memory in peer.matrices]

        peer.run()
        for matrix, result in zip(matrices, peer.results, strict=True):
            ours = torch.from_dlpack(wick.nn.functional.linear(x, matrix))
            require_close(work, ours, result, TOLERANCES[dtype] if kind == "BF16" else QUANTIZED_TOLERANCE)

        def run_ours() -> None:
            for matrix in matrices:
                wick.nn.functional.linear(x, matrix)

        seconds = race({OURS: run_ours, "ggml": peer.run})
        read = count * ggml.byte_count(kind, rows * columns)
        return timed_row(work, seconds, 1.1, "GB/s", read, Cost("cpu", read))


def gemv_rows() -> Iterator[Row]:
    for kind in ("BF16", "Q8_0", "Q4_0", "Q4_K", "Q6_K"):
        yield gemv_row(kind)


def quantizer_rows() -> Iterator[Row]:
    """The root mean square error of each type on normal values, as a share of theirs."""
    values = torch.randn(512, 2048)
    for kind in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"):
        dtype = getattr(wick, kind.lower())
        both = (
            copy_of(values).quantize(dtype),
            wick.from_bytes(ggml.quantize(values, kind).numpy(), dtype, values.shape),
        )
        ours, theirs = (drift(torch.from_dlpack(x.dequantize()), values) for x in both)
        yield Row(
            f"quantizer's error, {kind}",
            figure(100 * ours, "%"),
            f"ggml {figure(100 * theirs, '%')}",
            theirs / ours,
            1.0,
        )


def attention_row(dtype: torch.dtype) -> Row:
    work = f"causal attention 8x1024x64, {DTYPE_NAMES[dtype]}"
    q, k, v = torch.randn(3, 1, 8, 1024, 64).to(dtype)
    operands = [copy_of(operand) for operand in (q, k, v)]

    peers = {"PyTorch": lambda: functional.scaled_dot_product_attention(q, k, v, is_causal=True)}
    seconds = check_and_race(work, lambda: wick.attention(*operands, causal=True), peers)
    return timed_row(work, seconds, 1.3, "ms", cost=Cost("cpu", operations=2 * q.numel() * k.shape[-2], dtype=dtype))


def attention_rows() -> Iterator[Row]:
    for dtype in DTYPES:
        yield attention_row(dtype)
