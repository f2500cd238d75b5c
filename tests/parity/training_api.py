"""Moving tensors and states between PyTorch and Wick, on $WICK_TEST_DEVICE."""

import os

import torch

import wick

DEVICE = os.environ.get("WICK_TEST_DEVICE", "cpu")


def to_wick(value, device=DEVICE):
    """A copy of a tensor, or of a dict, list or tuple with tensors in it."""
    if isinstance(value, torch.Tensor):
        return wick.from_dlpack(value.detach().clone()).to(device)
    if isinstance(value, dict):
        return {key: to_wick(each, device) for key, each in value.items()}
    return type(value)(to_wick(each, device) for each in value) if isinstance(value, list | tuple) else value


def to_torch(value):
    if isinstance(value, wick.Tensor):
        return torch.from_dlpack(value.detach().cpu()).clone()
    if isinstance(value, dict):
        return {key: to_torch(each) for key, each in value.items()}
    return type(value)(map(to_torch, value)) if isinstance(value, list | tuple) else value


def twins(build, device=DEVICE):
    """Wick's module and PyTorch's from `build(library)`, with PyTorch's weights."""
    torch.manual_seed(0)
    ours, theirs = build(wick).to(device), build(torch)
    ours.load_state_dict(to_wick(theirs.state_dict()))
    return ours, theirs


def assert_close(ours, theirs, tolerance=1e-5):
    torch.testing.assert_close(to_torch(ours), theirs, rtol=tolerance, atol=tolerance)
