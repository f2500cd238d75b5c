"""What the wick command costs on the CPU: its resident memory, and its time from start to first token."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from binding import COMMAND, Wick, run_command
from shapes import LLAMA_1B, LLAMA_135M, SMOLLM2, LlamaShape
from table import Row, limit_row
from timing import ROUNDS

MIB = 1 << 20
GENERATE = ("generate", "--cpu", "--model", SMOLLM2, "--temperature", 0)

# A child's peak starts at its parent's, so a small process stands between this one and the command.
PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def peak_row(name: str, tokens: int, needed: int, *arguments: object) -> Row:
    peak = int(subprocess.check_output([sys.executable, "-c", PRINT_PEAK, COMMAND, *map(str, arguments)]))
    limit = needed + max(0.15 * needed, 64 * MIB)
    return limit_row(f"{name}, peak memory, {tokens} tokens", peak / MIB, limit / MIB, "MiB")


def memory_row(shape: LlamaShape, tokens: int, *arguments: object) -> Row:
    return peak_row(shape.name, tokens, shape.weight_bytes + tokens * shape.cache_bytes_per_token, *arguments)


def quantized_memory_row(path: Path) -> Row:
    """Beside quantized weights the cache is f32, and so twice the size."""
    tokens = 512 + 16
    needed = path.stat().st_size + 2 * tokens * LLAMA_135M.cache_bytes_per_token
    sizes = ("--prompt-tokens", 512, "--new-tokens", 16, "--runs", 1)
    return peak_row(f"{LLAMA_135M.name}, {path.stem}", tokens, needed, "bench", "--cpu", "--model", path, *sizes)


def memory_rows(_: Wick) -> Iterator[Row]:
    for repeats in (1, 200):
        arguments = (*GENERATE, "--max-tokens", 64, "--prompt", " ".join(["Once upon a time there was a"] * repeats))
        (result,) = run_command(*arguments)
        yield memory_row(LLAMA_135M, result["prompt_tokens"] + len(result["tokens"]), *arguments)

    with tempfile.TemporaryDirectory() as folder:
        LLAMA_1B.write_config(Path(folder))
        sizes = ("--prompt-tokens", 512, "--new-tokens", 16, "--runs", 1)
        yield memory_row(LLAMA_1B, 512 + 16, "bench", "--cpu", "--model", folder, "--random-weights", *sizes)

        path = Path(folder) / "Q4_K_M.gguf"
        run_command("quantize", "--model", SMOLLM2, "--type", path.stem, "-o", path)
        yield quantized_memory_row(path)


def start_rows(_: Wick) -> Iterator[Row]:
    """Times a whole process that makes one token. The first run fills the caches."""
    times = []
    for _run in range(1 + ROUNDS):
        start = time.perf_counter()
        run_command(*GENERATE, "--max-tokens", 1, "--prompt", "Once upon a time")
        times.append(time.perf_counter() - start)
    yield limit_row(f"{LLAMA_135M.name}, start to first token", 1000 * statistics.median(times[1:]), 500, "ms")
