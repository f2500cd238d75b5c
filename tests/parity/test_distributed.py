"""Ranks under mpirun against PyTorch in one process, and what happens when a group cannot form or falls apart."""

import subprocess
import sys
from pathlib import Path

import distributed_rank
import pytest
import torch
from safetensors.torch import load_file, save_file

import wick

LAUNCH = Path(__file__).parent.parent / "distributed/launch.sh"
JOIN = "import sys, wick; dist = wick.distributed; dist.init_process_group()\n"


@pytest.fixture
def python(child_environment):
    def run(*arguments, ranks=0, mpi="openmpi", **settings):
        command = [*([LAUNCH, mpi, str(ranks)] if ranks else []), sys.executable, *arguments]
        done = subprocess.run(command, env=child_environment | settings, capture_output=True, text=True, timeout=120)
        if done.returncode == 77:
            pytest.skip(done.stdout)
        return done

    return run


@pytest.mark.parametrize("ranks", [1, 2])
def test_ranks_equal_pytorch_on_the_joined_batch(python, tmp_path, ranks):
    torch.manual_seed(0)
    model = distributed_rank.network(torch)
    shape = distributed_rank.STEPS, distributed_rank.ROWS
    data = {"x": torch.randn(*shape, 6), "y": torch.randint(4, shape)}
    save_file(model.state_dict(), tmp_path / "start.safetensors")
    save_file(data, tmp_path / "data.safetensors")
    distributed_rank.train(torch, model.double(), data | {"x": data["x"].double()})

    done = python(distributed_rank.__file__, tmp_path, ranks=ranks)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    results = [load_file(tmp_path / f"{rank}.safetensors") for rank in range(ranks)]
    torch.testing.assert_close(results[0], dict(model.float().state_dict()))
    torch.testing.assert_close(results[-1], results[0], rtol=0, atol=0)


def test_a_program_without_mpirun_is_a_group_of_one():
    dist = wick.distributed
    with pytest.raises(ValueError, match="init_process_group"):
        wick.nn.parallel.DistributedDataParallel(wick.nn.Linear(1, 1))
    with pytest.raises(ValueError, match="started with mpirun"):
        dist.init_process_group("gloo", rank=1, world_size=2)

    dist.init_process_group()
    assert (dist.is_initialized(), dist.get_rank(), dist.get_world_size(), dist.get_backend()) == (True, 0, 1, "none")
    distributed_rank.check_collectives(wick, "cpu")
    distributed_rank.check_no_sync_and_buffers(wick, "cpu")
    with pytest.raises(ValueError, match="a list of 1 tensors"):
        dist.all_gather([wick.ones(3)], wick.ones(1))
    dist.destroy_process_group()
    assert not dist.is_initialized()


def test_a_missing_library_is_named(python):
    done = python("-c", JOIN, PMI_SIZE="2", WICK_MPI_LIBRARY="/no/such/libmpi.so")
    assert "cannot open the MPI library that WICK_MPI_LIBRARY names" in done.stderr
    assert "/no/such/libmpi.so" in done.stderr


def test_a_rank_that_fails_ends_the_job(python):
    done = python("-c", JOIN + "sys.exit(3) if dist.get_rank() else __import__('time').sleep(600)", ranks=2)
    assert done.returncode == 3


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's library")
def test_the_program_may_run_mpi_itself(python):
    program = f"""
import ctypes
mpi = ctypes.CDLL("libmpi.so.40")
assert mpi.MPI_Init(None, None) == 0
{JOIN}
x = wick.ones(1)
dist.all_reduce(x)
assert x.item() == 2 and mpi.MPI_Finalize() == 0
try:
    dist.barrier()
except RuntimeError as error:
    print(error)
"""
    done = python("-c", program, ranks=2)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("the program has already ended MPI") == 2
