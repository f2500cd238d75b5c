"""DeBERTa on the CPU, beside PyTorch and ONNX Runtime, with the same weights."""

import copy
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import torch
from torch.utils.mkldnn import to_mkldnn

import deberta
import onnx_peer
from binding import Wick
from table import OURS, Row, timed_row
from timing import race, require_close

SHAPES = ((2, 16), (8, 128))

# Twelve layers of f32 sums in another order.
TOLERANCE = 1e-4


def rows(wick: Wick) -> Iterator[Row]:
    peer = deberta.Peer()
    on_torch = {"PyTorch": peer}
    if torch.backends.mkldnn.is_available():
        on_torch["PyTorch with oneDNN"] = to_mkldnn(copy.deepcopy(peer))

    with closing(deberta.Encoder(wick, peer)) as ours:
        for batch, length in SHAPES:
            work = f"{deberta.NAME}, f32, {batch}x{length}"
            ids = deberta.random_ids(batch, length)
            contenders: dict[str, Callable[[], torch.Tensor]] = {
                OURS: partial(ours, ids),
                **{name: partial(torch.no_grad()(module), ids) for name, module in on_torch.items()},
                "ONNX Runtime": onnx_peer.exported(peer, ids),
            }

            for name in contenders.keys() - {OURS}:
                require_close(f"{work}, {name}", ours(ids), contenders[name](), TOLERANCE)
            yield timed_row(work, race(contenders), 1.0, "ms", cost=deberta.cost("cpu", torch.float32, batch, length))
