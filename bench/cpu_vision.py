"""SigLIP's vision tower on the CPU, beside PyTorch and ONNX Runtime, with the same weights."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import torch

import onnx_peer
import siglip
from binding import Wick
from table import OURS, Row, timed_row
from timing import race, require_close

# Twelve layers of f32 sums in another order.
TOLERANCE = 1e-4


def rows(wick: Wick) -> Iterator[Row]:
    work = f"{siglip.NAME}, f32, one image"
    model, pixels = siglip.random_model(), siglip.random_pixels(1)
    peer = siglip.Peer(model)
    peers: dict[str, Callable[[], torch.Tensor]] = {
        "PyTorch": partial(torch.inference_mode()(peer), pixels),
        "ONNX Runtime": onnx_peer.exported(peer, pixels),
    }

    with closing(siglip.Tower(wick, model, pixels)) as ours:
        for name, theirs in peers.items():
            require_close(f"{work}, {name}", ours(), theirs(), TOLERANCE)
        yield timed_row(work, race({OURS: ours, **peers}), 1.0, "ms", cost=siglip.cost("cpu", torch.float32, 1))
