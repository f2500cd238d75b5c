"""What each rank of test_distributed.py does. Usage: distributed_rank.py FOLDER"""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

STEPS, ROWS = 6, 8


def network(library):
    nn = library.nn
    model = nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4))
    model.register_parameter("unused", nn.Parameter(library.ones(3)))
    return model


def train(library, model, data, rank=0, size=1, parts=1):
    optimizer = library.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1)
    rows = data["x"].shape[1] // size // parts
    for step in range(STEPS):
        optimizer.zero_grad()
        for part in range(parts):
            start = (rank * parts + part) * rows
            with model.no_sync() if part < parts - 1 else nullcontext():
                logits = model(data["x"][step, start : start + rows])
                loss = library.nn.functional.cross_entropy(logits, data["y"][step, start : start + rows])
                (loss / parts).backward()
        library.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()


def check_collectives(wick, device):
    dist = wick.distributed
    rank, size = dist.get_rank(), dist.get_world_size()
    assert dist.get_node_local_rank() == rank

    x = wick.tensor([1.0, rank], device=device, requires_grad=True)
    assert dist.all_reduce(x, dist.ReduceOp.MAX, async_op=True).wait()
    assert x.tolist() == [1, size - 1]

    own = wick.tensor([rank, 7], device=device)
    parts = [wick.empty_like(own) for _ in range(size)]
    dist.all_gather(parts, own)
    assert [each.tolist() for each in parts] == [[each, 7] for each in range(size)]
    joined = wick.empty(2 * size, dtype=own.dtype, device=device)
    dist.all_gather_into_tensor(joined, own)
    assert joined.tolist() == wick.cat(parts).tolist()

    dist.broadcast(own, size - 1)
    assert own.tolist() == [size - 1, 7]
    dist.barrier()


def check_no_sync_and_buffers(wick, device):
    rank, size = wick.distributed.get_rank(), wick.distributed.get_world_size()
    norm = wick.nn.BatchNorm1d(1, momentum=1.0).to(device)
    model = wick.nn.parallel.DistributedDataParallel(norm)
    x = wick.tensor([[rank + 1.0], [rank + 3.0]], device=device)

    with model.no_sync():
        y = model(x)
    (y.sum() * rank).backward()
    assert (norm.bias.grad.item(), norm.running_mean.item()) == (2 * rank, rank + 2)

    model(x).sum().backward()
    assert (norm.bias.grad.item(), norm.running_mean.item()) == (size - 1 + 2, 2)


def main(folder):
    import wick

    device = os.environ.get("WICK_TEST_DEVICE", "cpu")
    dist = wick.distributed
    dist.init_process_group("nccl")
    rank, size = dist.get_rank(), dist.get_world_size()
    check_collectives(wick, device)
    check_no_sync_and_buffers(wick, device)

    data = {name: each.to(device) for name, each in wick.load(folder / "data.safetensors").items()}
    model = network(wick).to(device)
    if rank == 0:
        model.load_state_dict(wick.load(folder / "start.safetensors"))
    parallel = wick.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.0003)
    train(wick, parallel, data, rank, size, parts=2)

    wick.save(model.state_dict(), folder / f"{rank}.safetensors")
    print(f"rank {rank} of {size} through {dist.get_backend(device=device)}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
