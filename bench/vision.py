"""SigLIP-base's vision tower, from pixels to an embedding of length 1, with the same random weights on each side.

As a script, this gives the rows of an NVIDIA GPU.
"""

import copy
import ctypes
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from ctypes import c_int, c_void_p
from importlib.metadata import version
from pathlib import Path

import torch
from transformers import SiglipConfig, SiglipModel

from binding import MODEL_SIGNATURES, ModelOptions, Shape, Wick, WickError, load_library
from table import OURS, Row, print_table, timed_row
from timing import race, require_close

SIDE = 224
GPU_IMAGES = 64
WARM_UP_RUNS = 3
F32_TOLERANCE = 1e-4

# In bf16 both sides drift from the exact embeddings. Wick may drift this much more than the peer.
ERROR_RATIO_LIMIT = 1.25

SIGNATURES = MODEL_SIGNATURES | {
    "wk_from_data": (c_void_p, c_void_p, c_int, Shape, c_void_p),
    "wk_embed_pixels": (c_void_p, c_void_p, c_void_p),
}


class Ours:
    """A copy of a model, and of its pixels, on Wick's device."""

    def __init__(self, wick: Wick, model: torch.nn.Module, pixels: torch.Tensor, folder: Path) -> None:
        self.wick = wick
        self.c = load_library("wick-models", SIGNATURES)
        model.save_pretrained(folder)

        source = wick.require(self.c.wk_source_open(bytes(folder), None))
        self.model = wick.require(self.c.wk_model_open(source, ModelOptions(ctypes.sizeof(ModelOptions), wick.device)))
        self.c.wk_source_close(source)

        shape = Shape(pixels.dim(), tuple(pixels.shape))
        self.pixels = self.c.wk_from_data(wick.device, wick.dtype(pixels.dtype), shape, pixels.data_ptr())

    def __call__(self) -> torch.Tensor:
        with self.wick.scope():
            return self.wick.read(self.c.wk_embed_pixels(self.model, self.pixels))

    def close(self) -> None:
        self.c.wk_model_close(self.model)


class Tower(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.vision = model.vision_model
        self.eval()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(self.vision(pixels).pooler_output.float(), dim=-1)


def random_siglip() -> torch.nn.Module:
    """Its text tower, which is not timed, is small."""
    model: torch.nn.Module = SiglipModel(SiglipConfig(text_config={"num_hidden_layers": 1}))
    return model.eval()


def onnx_runtime(tower: Tower, pixels: torch.Tensor, path: Path) -> Callable[[], torch.Tensor]:
    import onnxruntime

    torch.onnx.export(tower, (pixels,), path, input_names=["pixels"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: torch.from_numpy(session.run(None, {"pixels": pixels.numpy()})[0])


def cpu_rows(wick: Wick) -> Iterator[Row]:
    work = "SigLIP-base, f32, one image"
    model = random_siglip()
    tower = Tower(model)
    pixels = torch.randn(1, 3, SIDE, SIDE)

    with torch.no_grad(), tempfile.TemporaryDirectory() as scratch:
        with closing(Ours(wick, model, pixels, Path(scratch))) as ours:
            peers = {
                "PyTorch": lambda: tower(pixels),
                "ONNX Runtime": onnx_runtime(tower, pixels, Path(scratch) / "tower.onnx"),
            }
            for name, peer in peers.items():
                require_close(f"{work}, {name}", ours(), peer(), F32_TOLERANCE)
            row = timed_row(work, race({OURS: ours, **peers}), 1.0, "ms")
    yield row


def compiled_peers(tower: Tower, pixels: torch.Tensor) -> dict[str, Callable[[], torch.Tensor]]:
    compiled = torch.compile(tower, fullgraph=True)
    for _ in range(WARM_UP_RUNS):
        compiled(pixels)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        embeddings = compiled(pixels)

    def replay() -> torch.Tensor:
        graph.replay()
        return embeddings.cpu()

    return {"compiled": lambda: compiled(pixels).cpu(), "compiled, in a graph": replay}


def gpu_rows(wick: Wick) -> Iterator[Row]:
    """The pixels start on the GPU, and the embeddings end on the host."""
    work = f"SigLIP-base, bf16, {GPU_IMAGES} images"
    model = random_siglip().bfloat16()
    pixels = torch.randn(GPU_IMAGES, 3, SIDE, SIDE).bfloat16()

    with tempfile.TemporaryDirectory() as scratch, closing(Ours(wick, model, pixels, Path(scratch))) as ours:
        tower, pixels = Tower(model).cuda(), pixels.cuda()
        exact = copy.deepcopy(tower).float()(pixels.float()).cpu()
        peers = compiled_peers(tower, pixels)

        our_error, their_error = (float((run() - exact).norm() / exact.norm()) for run in (ours, peers["compiled"]))
        note = f"{work}: the embeddings are {our_error:.4f} from those of f32, and the peer's {their_error:.4f}"
        if not our_error <= ERROR_RATIO_LIMIT * their_error:
            sys.exit(note)

        yield timed_row(work, race({OURS: ours, **peers}), 0.95, "ms")
        print(f"\n{note}")


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("The GPU rows need a PyTorch that was built for CUDA.")

    wick = Wick("cuda")
    print(f"{wick.description}\nPyTorch {version('torch')}, transformers {version('transformers')}\n")
    torch.manual_seed(0)
    with torch.no_grad(), wick.scope():
        print_table(gpu_rows(wick))


if __name__ == "__main__":
    try:
        main()
    except WickError as error:
        sys.exit(str(error))
