"""What the tests of SigLIP and Moondream share."""

import json
import os
import sys

import numpy as np
import pytest
import torch
from gguf_files import run
from model_api import DEVICE
from PIL import Image

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
SIMULATED = "WICK_TEST_DEVICE" not in os.environ and sys.platform == "linux"

# The simulator compiles each kernel for each dtype.
DEVICES_AND_DTYPES = [(DEVICE, dtype) for dtype in DTYPES] + [
    pytest.param("metal-sim", dtype, marks=[] if dtype == torch.float32 else pytest.mark.slow)
    for dtype in (DTYPES if SIMULATED else [])
]


def randomize(model):
    """Makes every weight matter, with values that both half types hold exactly."""
    for name, weight in model.named_parameters():
        if weight.dim() == 1:
            weight.data.normal_(0 if name.endswith("bias") else 1, 0.2)
        else:
            weight.data.normal_(0, 1 if "probe" in name or "n_embedding" in name else weight[0].numel() ** -0.5)
        weight.data.copy_(weight.data.half().bfloat16())
    return model.eval()


def photo(width, height):
    """Patches of colour, with noise."""
    random = np.random.default_rng(width)
    smooth = Image.fromarray(random.integers(0, 200, (4, 4, 3), np.uint8)).resize((width, height), Image.BILINEAR)
    return Image.fromarray(np.asarray(smooth) + random.integers(0, 56, (height, width, 3), np.uint8))


def as_tensor(image):
    return torch.from_numpy(np.array(image))


def results_of(*words, stdin=b""):
    """The objects that the command prints, and its notes."""
    result = run(*words, "--json", "--device", DEVICE, stdin=stdin)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr.decode()
