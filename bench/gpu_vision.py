"""SigLIP's vision tower on an NVIDIA GPU, beside transformers on PyTorch, with the same weights. On both sides the
pixels start on the GPU, and the embeddings end on the host."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from importlib.metadata import version

import torch

import siglip
from binding import Wick, WickError
from gpu import notes, require_as_exact
from gpu_peer import WARM_UP_STEPS
from table import OURS, Row, print_table, timed_row
from timing import race

IMAGES = 64


def compiled_peers(peer: siglip.Peer, pixels: torch.Tensor) -> dict[str, Callable[[], torch.Tensor]]:
    compiled = torch.compile(peer, fullgraph=True)
    for _ in range(WARM_UP_STEPS):
        compiled(pixels)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        embeddings = compiled(pixels)

    def replay() -> torch.Tensor:
        graph.replay()
        return embeddings.cpu()

    return {"compiled": lambda: compiled(pixels).cpu(), "compiled, in a graph": replay}


def rows(wick: Wick) -> Iterator[Row]:
    work = f"{siglip.NAME}, bf16, {IMAGES} images"
    model, pixels = siglip.random_model().bfloat16(), siglip.random_pixels(IMAGES).bfloat16()

    with closing(siglip.Tower(wick, model, pixels)) as ours:
        peer, pixels = siglip.Peer(model).cuda(), pixels.cuda()
        exact = copy.deepcopy(peer).float()(pixels.float()).cpu()
        peers = compiled_peers(peer, pixels)

        require_as_exact(work, ours(), peers["compiled"](), exact)
        yield timed_row(work, race({OURS: ours, **peers}), 0.95, "ms")


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("The GPU rows need a PyTorch that was built for CUDA.")

    wick = Wick("cuda")
    print(f"{wick.description}\nPyTorch {version('torch')}, transformers {version('transformers')}\n")
    torch.manual_seed(0)
    with torch.no_grad(), wick.scope():
        print_table(rows(wick))
    print("", *notes, sep="\n")


if __name__ == "__main__":
    try:
        main()
    except WickError as error:
        sys.exit(str(error))
