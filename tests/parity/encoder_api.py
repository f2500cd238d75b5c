"""Wick's text encoders through ctypes and through the command, and random-weight models to run in them."""

import json
import subprocess
from ctypes import byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p

import pytest
import torch
import transformers
from model_api import BUILD, DEVICE, DTYPES, library, options_type, require, take_logits

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)

ModelOptions = options_type(
    device=c_void_p,
    dtype=c_int,
    random_weights=c_bool,
    planned_batch=c_int64,
    planned_length=c_int64,
    quantization=c_char_p,
)
EncoderOptions = options_type(lengths=c_void_p, types=c_void_p, hidden_states=c_bool)

library.wk_run_encoder.restype = library.wk_cast.restype = c_void_p
library.wk_run_encoder.argtypes = (c_void_p, c_void_p, c_size_t, c_size_t, c_void_p)
library.wk_cast.argtypes = (c_void_p, c_int)

HAS_SIMULATOR = pytest.mark.skipif(
    not (BUILD / "libwick-metal-sim.so").exists(), reason="the Metal simulator is built only on Linux"
)
CLASSES = {
    "ner": transformers.AutoModelForTokenClassification,
    "classify": transformers.AutoModelForSequenceClassification,
    "embed": transformers.AutoModel,
}


class Encoder:
    def __init__(self, name, dtype=None, device=DEVICE, **options):
        self.handle = None
        options = ModelOptions(
            device=require(library.wk_device_open(device.encode())), dtype=DTYPES.get(dtype, 0), **options
        )
        source = require(library.wk_source_open(str(name).encode(), None))
        self.handle = library.wk_model_open(source, byref(options))
        library.wk_source_close(source)
        require(self.handle)

    def __del__(self):
        library.wk_model_close(self.handle)

    def run(self, ids, hidden_states=False, **rows):
        """`rows` are the lengths and the types."""
        ids = ids.int().contiguous()
        rows = {name: values.int().contiguous() for name, values in rows.items()}
        options = EncoderOptions(hidden_states=hidden_states, **{name: row.data_ptr() for name, row in rows.items()})
        output = library.wk_run_encoder(self.handle, ids.data_ptr(), *ids.shape, byref(options))
        values = library.wk_cast(output, DTYPES[torch.float32])
        library.wk_release(output)
        return take_logits(values)


def make_model(folder, config, task, dtype=torch.float32):
    """Saves a model whose every weight matters, and returns it in f32 with its weights rounded to `dtype`."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    model = CLASSES[task].from_config(transformers.AutoConfig.from_pretrained(folder))

    for name, weight in model.named_parameters():
        if weight.dim() > 1:
            weight.data.normal_(0, weight[0].numel() ** -0.5)
        else:
            weight.data.normal_(0 if name.endswith("bias") else 1, 0.2)

    model.to(dtype).save_pretrained(folder)
    return model.float().eval()


def run_wick(*words, stdin=b"", device=DEVICE):
    command = [BUILD / "wick", *words, "--device", device, "--threads", "1"]
    result = subprocess.run(command, input=stdin, capture_output=True)
    return result.returncode, result.stdout.decode(), result.stderr.decode()


def wick(*words, texts=(), **how):
    """The objects that a command prints for these texts."""
    status, output, errors = run_wick(*words, "--json", stdin="\n".join(texts).encode(), **how)
    assert status == 0, errors
    return [json.loads(line) for line in output.split("\n")[:-1]]


def assert_same_entities(ours, theirs, tolerance):
    keys = ("word", "start", "end", "index") if theirs and "index" in theirs[0] else ("word", "start", "end")
    assert [[each["entity"], *(each[key] for key in keys)] for each in ours] == [
        [each.get("entity") or each["entity_group"], *(each[key] for key in keys)] for each in theirs
    ]
    assert all(abs(a["score"] - b["score"]) < tolerance for a, b in zip(ours, theirs, strict=True))
