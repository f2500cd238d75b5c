"""Single ops on the CPU, beside PyTorch, NumPy and ggml."""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing

import torch
from torch.nn import functional

import ggml
from binding import AttentionOptions, Wick
from table import OURS, Row, timed_row
from timing import ROUNDS, race, require_close

Peers = Mapping[str, Callable[[], torch.Tensor]]

# One rounding to bf16 on either side, or f32 sums in another order.
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 2**-7}
DTYPE_NAMES = {torch.float32: "f32", torch.bfloat16: "bf16"}

# The contenders lie within a few percent of each other, and a turn holds only a few calls.
GEMM_ROUNDS = 21


def check_and_race(
    wick: Wick, work: str, dtype: torch.dtype, ours: Callable[[], int], peers: Peers, rounds: int = ROUNDS
) -> dict[str, float]:
    result = wick.read(ours())
    for name, peer in peers.items():
        require_close(f"{work}, {name}", result, peer(), TOLERANCES[dtype])

    def run_ours() -> None:
        with wick.scope():
            ours()

    return race({OURS: run_ours, **peers}, rounds)


def gemm_row(wick: Wick, dtype: torch.dtype, transposed: bool) -> Row:
    size = 2048
    a = torch.randn(size, size).to(dtype)
    stored = torch.randn(size, size).to(dtype)
    b = stored.T if transposed else stored

    # PyTorch's own product goes to MKL in f32, and to oneDNN in bf16.
    peers = {"PyTorch": lambda: a @ b}
    if dtype == torch.float32:
        peers["OpenBLAS"] = lambda: torch.from_numpy(a.numpy() @ b.numpy())
    if torch.backends.mkldnn.is_available() and (
        dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()
    ):
        peers["oneDNN"] = lambda: torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")

    x = wick.copy_of(a)
    y = wick.copy_of(stored)
    work = f"GEMM {size}, {DTYPE_NAMES[dtype]}, {'linear' if transposed else 'matmul'}"
    ours = (lambda: wick.c.wk_linear(x, y, None)) if transposed else (lambda: wick.c.wk_matmul(x, y))
    seconds = check_and_race(wick, work, dtype, ours, peers, GEMM_ROUNDS)
    return timed_row(work, seconds, 1.0, "GFLOP/s", 2 * size**3)


def gemm_rows(wick: Wick) -> Iterator[Row]:
    for dtype in DTYPE_NAMES:
        for transposed in (False, True):
            yield gemm_row(wick, dtype, transposed)


def gemv_rows(wick: Wick) -> Iterator[Row]:
    """Both sides read the very same memory, which is far more than any cache holds."""
    count, rows, columns = 32, 8192, 2048
    work = f"GEMV {rows}x{columns}, bf16, {count} matrices in turn"

    with closing(ggml.Products(count, rows, columns, wick.c.wk_get_num_threads())) as peer, wick.scope():
        x = wick.copy_of(peer.x.copy_(torch.randn(1, columns).bfloat16()).bfloat16())
        matrices = [wick.view_of(matrix.copy_(torch.randn(rows, columns))) for matrix in peer.matrices]

        peer.run()
        for matrix, result in zip(matrices, peer.results, strict=True):
            require_close(work, wick.read(wick.c.wk_linear(x, matrix, None)), result, TOLERANCES[torch.bfloat16])

        def run_ours() -> None:
            with wick.scope():
                for matrix in matrices:
                    wick.c.wk_linear(x, matrix, None)

        yield timed_row(work, race({OURS: run_ours, "ggml": peer.run}), 1.1, "GB/s", 2 * count * rows * columns)


def square_rows(wick: Wick) -> Iterator[Row]:
    values = torch.randn(1024, 1024)
    x = wick.copy_of(values)
    cases: dict[str, tuple[float, Callable[[], int], Callable[[], torch.Tensor]]] = {
        "softmax": (1.5, lambda: wick.c.wk_softmax(x, -1), lambda: values.softmax(-1)),
        "gelu": (1.0, lambda: wick.c.wk_gelu(x), lambda: functional.gelu(values)),
        "transposed copy": (3.0, lambda: wick.c.wk_contiguous(wick.c.wk_transpose(x, 0, 1)), values.T.contiguous),
    }
    for name, (must, ours, peer) in cases.items():
        work = f"{name} 1024x1024, f32"
        yield timed_row(work, check_and_race(wick, work, torch.float32, ours, {"PyTorch": peer}), must, "us")


def attention_row(wick: Wick, dtype: torch.dtype) -> Row:
    work = f"causal attention 8x1024x64, {DTYPE_NAMES[dtype]}"
    q, k, v = torch.randn(3, 1, 8, 1024, 64).to(dtype)
    operands = [wick.copy_of(operand) for operand in (q, k, v)]
    options = AttentionOptions(size=ctypes.sizeof(AttentionOptions), causal=True)

    peers = {"PyTorch": lambda: functional.scaled_dot_product_attention(q, k, v, is_causal=True)}
    seconds = check_and_race(wick, work, dtype, lambda: wick.c.wk_attention(*operands, options), peers)
    return timed_row(work, seconds, 1.3, "ms")


def attention_rows(wick: Wick) -> Iterator[Row]:
    for dtype in DTYPE_NAMES:
        yield attention_row(wick, dtype)
