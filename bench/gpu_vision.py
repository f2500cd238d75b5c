"""SigLIP's vision tower on an NVIDIA GPU, beside transformers on PyTorch, with the same weights. On both sides the
pixels start on the GPU, and the embeddings end on the host."""

import copy
from collections.abc import Callable, Iterator
from contextlib import closing

import torch

import siglip
from binding import Wick
from gpu import main, memory_row, require_as_exact
from gpu_peer import WARM_UP_STEPS
from table import OURS, Row, timed_row
from timing import race

# The count of images.
GROUPS = {"batch": 64}


def compiled_peers(peer: siglip.Peer, pixels: torch.Tensor) -> dict[str, Callable[[], torch.Tensor]]:
    compiled = torch.compile(peer, fullgraph=True)
    for _ in range(WARM_UP_STEPS):
        compiled(pixels)

    graph = torch.cuda.CUDAGraph()
    torch.cuda.reset_peak_memory_stats()
    with torch.cuda.graph(graph):
        embeddings = compiled(pixels)

    def replay() -> torch.Tensor:
        graph.replay()
        return embeddings.cpu()

    return {"compiled": lambda: compiled(pixels).cpu(), "compiled, in a graph": replay}


def rows_for(wick: Wick, images: int) -> Iterator[Row]:
    work = f"{siglip.NAME}, bf16, {images} images"
    model, pixels = siglip.random_model().bfloat16(), siglip.random_pixels(images).bfloat16()

    with wick.scope(), closing(siglip.Tower(wick, model, pixels)) as ours:
        peer, pixels = siglip.Peer(model).cuda(), pixels.cuda()
        exact = copy.deepcopy(peer).float()(pixels.float()).cpu()
        peers = compiled_peers(peer, pixels)

        require_as_exact(work, ours(), peers["compiled"](), exact)
        yield timed_row(work, race({OURS: ours, **peers}), 0.95, "ms", cost=siglip.cost("cuda", torch.bfloat16, images))
        yield memory_row(work, wick)


def rows(wick: Wick, groups: list[str]) -> Iterator[Row]:
    for group in groups:
        torch.manual_seed(0)
        yield from rows_for(wick, GROUPS[group])


if __name__ == "__main__":
    main(rows, GROUPS, __doc__)
