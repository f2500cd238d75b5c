"""DeBERTa on an NVIDIA GPU, beside transformers on PyTorch, with the same weights. Both sides take ids from the host
and bring f32 logits back to it."""

import copy
from collections.abc import Iterator
from contextlib import closing

import torch

import deberta
from binding import Wick
from gpu import core, main, memory_row, require_as_exact
from gpu_peer import WARM_UP_STEPS
from table import OURS, Row, timed_row
from timing import DTYPE_NAMES, race, require_close

# The dtype, the batch, the length and the ratio to meet. Wick's peak memory is the process's, so they go up in size.
GROUPS = {"small": (torch.float32, 2, 16, 1.0), "large": (torch.float16, 32, 512, 1.2)}

# Twelve layers of f32 sums in another order.
F32_TOLERANCE = 1e-4


class CompiledPeer:
    """Compiled by torch.compile, and replayed as one CUDA graph."""

    def __init__(self, peer: deberta.Peer, ids: torch.Tensor) -> None:
        self.ids = ids.cuda()
        self.graph = torch.cuda.CUDAGraph()

        compiled = torch.compile(peer, fullgraph=True, dynamic=False)
        for _ in range(WARM_UP_STEPS):
            compiled(self.ids)
        torch.cuda.reset_peak_memory_stats()
        with torch.cuda.graph(self.graph):
            self.logits = compiled(self.ids).float()

    def __call__(self, ids: torch.Tensor) -> torch.Tensor:
        self.ids.copy_(ids)
        self.graph.replay()
        return self.logits.cpu()


def rows_for(wick: Wick, dtype: torch.dtype, batch: int, length: int, must: float) -> Iterator[Row]:
    work = f"{deberta.NAME}, {DTYPE_NAMES[dtype]}, {batch}x{length}"
    peer = deberta.Peer().to("cuda", dtype)
    ids = deberta.random_ids(batch, length)
    exact = copy.deepcopy(peer).float()(ids.cuda()).cpu()
    compiled = CompiledPeer(peer, ids)

    with closing(deberta.Encoder(wick, peer)) as ours:
        if dtype == torch.float32:
            require_close(work, ours(ids), compiled(ids), F32_TOLERANCE)
        else:
            require_as_exact(work, ours(ids), compiled(ids), exact)

        seconds = race({OURS: lambda: ours(ids), "compiled, in a graph": lambda: compiled(ids)})
        yield timed_row(work, seconds, must, "ms", cost=deberta.cost("cuda", dtype, batch, length))
        yield memory_row(work, wick)


def rows(wick: Wick, groups: list[str]) -> Iterator[Row]:
    for group in groups:
        torch.manual_seed(0)
        core.wk_reset_peak_memory(wick.device)
        yield from rows_for(wick, *GROUPS[group])
        torch.compiler.reset()


if __name__ == "__main__":
    main(rows, GROUPS, __doc__)
