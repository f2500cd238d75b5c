"""A trainable model of Wick's through ctypes."""

import ctypes
from contextlib import contextmanager
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint32, c_void_p

import torch
from model_api import DTYPES, ModelOptions, Shape, library, options_type, require, token_array

I64 = 7
ADAMW = 2
REDUCTIONS = {"mean": 0, "sum": 1, "none": 2}

TrainableOptions = options_type(
    weights=POINTER(c_char_p),
    weight_count=c_size_t,
    lora_rank=c_int64,
    lora_alpha=c_double,
    lora_targets=POINTER(c_char_p),
    lora_target_count=c_size_t,
)
PassOptions = options_type(recompute=c_bool, reduction=c_int)
OptimizerOptions = options_type(learning_rate=c_double, weight_decay=c_double)


class Scope(ctypes.Structure):
    _fields_ = [("depth", c_uint32), ("serial", c_uint32), ("mark", c_size_t)]


for name, (result, *arguments) in {
    "wk_scope_begin": (Scope,),
    "wk_scope_end": (None, Scope),
    "wk_cast": (c_void_p, c_void_p, c_int),
    "wk_grad": (c_void_p, c_void_p),
    "wk_write": (c_int, c_void_p, c_void_p, c_size_t),
    "wk_backward": (c_int, c_void_p, c_void_p),
    "wk_capture_begin": (c_int, c_void_p),
    "wk_capture_end": (c_void_p,),
    "wk_graph_run": (c_int, c_void_p),
    "wk_graph_free": (None, c_void_p),
    "wk_module_count": (c_int64, c_void_p),
    "wk_module_name": (c_char_p, c_void_p, c_int64),
    "wk_module_get": (c_void_p, c_void_p, c_char_p),
    "wk_optimizer_new": (c_void_p, c_void_p, c_int, c_void_p),
    "wk_optimizer_free": (None, c_void_p),
    "wk_optimizer_backward": (c_int, c_void_p, c_void_p),
    "wk_optimizer_step": (c_int, c_void_p, c_void_p),
    "wk_model_make_trainable": (c_void_p, c_void_p, c_void_p),
    "wk_model_logits": (c_void_p, c_void_p, c_void_p, c_void_p),
    "wk_model_loss": (c_void_p, c_void_p, c_void_p, c_void_p, c_void_p),
    "wk_save_model": (c_int, c_char_p, c_void_p, c_void_p, c_void_p),
}.items():
    getattr(library, name).restype = result
    getattr(library, name).argtypes = arguments


@contextmanager
def scope():
    opened = library.wk_scope_begin()
    try:
        yield
    finally:
        library.wk_scope_end(opened)


def check(status):
    require(status == 0)


def read(tensor):
    with scope():
        shape = library.wk_shape_of(tensor)
        values = torch.empty(shape.sizes[: shape.rank])
        check(library.wk_read(library.wk_cast(tensor, DTYPES[torch.float32]), values.data_ptr(), values.nbytes))
    return values


def write(tensor, values):
    values = values.contiguous()
    check(library.wk_write(tensor, values.data_ptr(), values.nbytes))


def patterns(texts):
    return (c_char_p * len(texts))(*(text.encode() for text in texts))


class Trainable:
    def __init__(self, folder, device, dtype=None, weights=(), lora_targets=(), **lora):
        self.model = self.source = None
        self.device = require(library.wk_device_open(device.encode()))
        self.source = require(library.wk_source_open(bytes(folder), None))
        options = ModelOptions(device=self.device, dtype=DTYPES.get(dtype, 0))
        self.model = require(library.wk_model_open(self.source, byref(options)))

        options = TrainableOptions(
            weights=patterns(weights),
            weight_count=len(weights),
            lora_targets=patterns(lora_targets),
            lora_target_count=len(lora_targets),
            **lora,
        )
        self.module = require(library.wk_model_make_trainable(self.model, byref(options)))
        count = library.wk_module_count(self.module)
        self.names = [library.wk_module_name(self.module, index).decode() for index in range(count)]

    def __del__(self):
        library.wk_model_close(self.model)
        library.wk_source_close(self.source)

    def parameters(self, part=lambda tensor: tensor):
        with scope():
            return {name: read(part(library.wk_module_get(self.module, name.encode()))) for name in self.names}

    def upload(self, tokens):
        tokens = tokens.contiguous()
        return library.wk_from_data(self.device, I64, Shape(2, tuple(tokens.shape)), tokens.data_ptr())

    def logits(self, ids):
        with scope():
            return read(library.wk_model_logits(self.model, self.upload(ids), None))

    def fed_logits(self, tokens):
        """Through a state, as generation gets them."""
        state = require(library.wk_state_new(self.model, None))
        with scope():
            library.wk_state_feed(state, token_array(tokens[:-1]), len(tokens) - 1, None)
            logits = read(library.wk_state_step(state, token_array(tokens[-1:]), 1))[0]
        library.wk_state_free(state)
        return logits

    def loss(self, ids, targets, reduction="mean"):
        options = PassOptions(reduction=REDUCTIONS[reduction])
        with scope():
            return read(library.wk_model_loss(self.model, self.upload(ids), self.upload(targets), byref(options)))

    def gradients(self, ids, targets, recompute=False):
        options = PassOptions(recompute=recompute)
        with scope():
            loss = library.wk_model_loss(self.model, self.upload(ids), self.upload(targets), byref(options))
            check(library.wk_backward(loss, None))
        return self.parameters(library.wk_grad)

    def train(self, batches, recompute=False, **settings):
        """The losses of AdamW steps, from one captured graph."""
        optimizer = require(library.wk_optimizer_new(self.module, ADAMW, byref(OptimizerOptions(**settings))))
        with scope():
            inputs = [self.upload(tokens) for tokens in batches[0]]
            check(library.wk_capture_begin(self.device))
            loss = library.wk_model_loss(self.model, *inputs, byref(PassOptions(recompute=recompute)))
            library.wk_optimizer_backward(optimizer, loss)
            library.wk_optimizer_step(optimizer, None)
            graph = require(library.wk_capture_end())

            losses = []
            for batch in batches:
                for tensor, tokens in zip(inputs, batch, strict=True):
                    write(tensor, tokens)
                check(library.wk_graph_run(graph))
                losses.append(read(loss).item())

        library.wk_graph_free(graph)
        library.wk_optimizer_free(optimizer)
        return losses

    def save(self, folder):
        check(library.wk_save_model(bytes(folder), self.model, self.source, None))
