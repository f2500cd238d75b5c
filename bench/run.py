"""Measures Wick beside its fastest peers, and prints a table. A ratio above 1 means that Wick is ahead."""

import argparse
import ctypes
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

import torch

import backward
import ceilings
import cpu_encoders
import cpu_limits
import cpu_models
import cpu_ops
import cpu_shapes
import cpu_vision
import gpu_fusion
import gpu_tracing
import images
import linear_attention
import llama_peer
import llama_scaling
import tensor_ops
import tokenizing
import training
from binding import Wick, WickError, run_command
from table import Row, print_table

CPU_GROUPS: dict[str, Callable[[Wick], Iterator[Row]]] = {
    "gemm": lambda _: cpu_ops.gemm_rows(),
    "shapes": lambda _: cpu_shapes.rows(),
    "small-ops": lambda _: tensor_ops.rows("cpu"),
    "fusion": lambda _: gpu_fusion.cpu_rows(),
    "tracing": lambda _: gpu_tracing.rows("cpu"),
    "attention": lambda _: cpu_ops.attention_rows(),
    "linear-attention": lambda _: linear_attention.cpu_rows(),
    "backward": lambda _: backward.cpu_rows(),
    "gemv": lambda _: cpu_ops.gemv_rows(),
    "training": lambda _: training.rows("cpu"),
    "llama-135m": cpu_models.small_rows,
    "llama-1b": cpu_models.large_rows,
    "llama-135m-quantized": lambda wick: cpu_models.small_rows(wick, quantized=True),
    "llama-1b-quantized": lambda wick: cpu_models.large_rows(wick, quantized=True),
    "llama-sizes": llama_scaling.size_rows,
    "scaling": llama_scaling.scaling_rows,
    "quantizers": lambda _: cpu_ops.quantizer_rows(),
    "siglip": cpu_vision.rows,
    "deberta": cpu_encoders.rows,
    "images": images.rows,
    "tokenizers": tokenizing.rows,
    "memory": cpu_limits.memory_rows,
    "start": cpu_limits.start_rows,
}
GPU_GROUPS = {
    "gpu-ops": "tensor_ops.py",
    "gpu-shapes": "gpu_shapes.py",
    "gpu-custom": "gpu_custom.py",
    "gpu-fusion": "gpu_fusion.py",
    "gpu-tracing": "gpu_tracing.py",
    "gpu-attention": "gpu_attention.py",
    "gpu-linear-attention": "linear_attention.py",
    "gpu-training": "training.py",
    "gpu-gpt2": "gpu_training.py",
    "gpu-backward": "backward.py",
    "gpu-convolution": "gpu_convolution.py",
    "gpu-quantized": "gpu_quantized.py",
    "gpu-models": "gpu.py",
    "gpu-deberta": "gpu_encoders.py",
    "gpu-siglip": "gpu_vision.py",
}
BESIDE_LLAMA_CPP = {"gemv", "quantizers", "scaling", *(group for group in CPU_GROUPS if group.startswith("llama-"))}


def cpu_rows(wick: Wick, groups: list[str]) -> Iterator[Row]:
    for group in groups:
        torch.manual_seed(0)
        with wick.scope():
            yield from CPU_GROUPS[group](wick)


def keep_freed_memory() -> None:
    """Wick's pool reuses its outputs. glibc may unmap a peer's, which would then pay for page faults in every call."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def run_cpu(groups: list[str]) -> None:
    keep_freed_memory()
    wick = Wick("cpu")
    torch.set_num_threads(wick.c.wk_get_num_threads())

    print(f"{wick.description}, {torch.get_num_threads()} threads")
    print(f"PyTorch {version('torch')}, NumPy {version('numpy')}")
    print(ceilings.describe_cpu())
    if BESIDE_LLAMA_CPP.intersection(groups):
        print(llama_peer.describe())
    print()
    print_table(cpu_rows(wick, groups))


def run_gpu(groups: list[str]) -> int:
    if not any(device["name"].startswith("cuda") for device in run_command("devices")):
        print("\nThe GPU rows are skipped: there is no CUDA device.")
        return 0

    print(f"\n{ceilings.describe_gpu()}")
    for group in groups:
        print(flush=True)
        if status := subprocess.call([sys.executable, Path(__file__).with_name(GPU_GROUPS[group])]):
            return status
    return 0


def main() -> int:
    names = ["cpu", *CPU_GROUPS, "growth", "gpu", *GPU_GROUPS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(names)}; all by default")
    chosen = parser.parse_args().groups or names
    if unknown := [name for name in chosen if name not in names]:
        parser.error(f"there is no group {unknown[0]!r}; choose from {', '.join(names)}")

    if groups := [group for group in CPU_GROUPS if group in chosen or "cpu" in chosen]:
        run_cpu(groups)
    if "growth" in chosen and (status := subprocess.call([sys.executable, Path(__file__).with_name("growth.py")])):
        return status
    groups = [group for group in GPU_GROUPS if group in chosen or "gpu" in chosen]
    return run_gpu(groups) if groups else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except WickError as error:
        sys.exit(str(error))
