"""Wick's vision models through ctypes."""

import ctypes
from ctypes import byref, c_bool, c_char_p, c_int32, c_int64, c_size_t, c_void_p

import model_api
import torch
from model_api import DTYPES, GenerateOptions, ModelOptions, Shape, library, options_type, require, take_logits

U8 = 2
VisionOptions = options_type(height=c_int64, width=c_int64)
OnToken = ctypes.CFUNCTYPE(c_bool, c_void_p, c_size_t, c_int32, c_char_p, c_size_t)
StreamOptions = options_type(**dict(GenerateOptions._fields_[1:]), on_token=OnToken)

for name, (result, *arguments) in {
    "wk_cast": (c_void_p, c_void_p, ctypes.c_int),
    "wk_state_feed_embeddings": (c_void_p, c_void_p, c_void_p, c_void_p),
    "wk_tokenizer_open": (c_void_p, c_void_p),
    "wk_tokenizer_close": (None, c_void_p),
    "wk_embed_pixels": (c_void_p, c_void_p, c_void_p),
    "wk_embed_images": (c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "wk_embed_labels": (c_void_p, c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "wk_match_logits": (c_void_p, c_void_p, c_void_p, c_void_p),
    "wk_describe": (c_void_p, c_void_p, c_void_p, c_void_p, c_char_p, c_void_p),
    "wk_generation_text": (c_char_p, c_void_p, c_size_t, c_void_p),
}.items():
    getattr(library, name).restype = result
    getattr(library, name).argtypes = arguments


class Tensor:
    """A copy of a PyTorch tensor on Wick's CPU."""

    def __init__(self, values):
        values = values.contiguous()
        shape = Shape(values.dim(), tuple(values.shape))
        cpu = library.wk_device_open(b"cpu")
        self._as_parameter_ = c_void_p(
            library.wk_from_data(cpu, DTYPES.get(values.dtype, U8), shape, values.data_ptr())
        )

    def __del__(self):
        library.wk_release(self)


def take(tensor):
    wide = library.wk_cast(tensor, DTYPES[torch.float32])
    library.wk_release(tensor)
    return take_logits(wide)


class Model:
    def __init__(self, folder, device, dtype=None):
        self.handle = self.tokenizer = self.state = None
        options = ModelOptions(device=require(library.wk_device_open(device.encode())), dtype=DTYPES.get(dtype, 0))
        source = require(library.wk_source_open(str(folder).encode(), None))
        try:
            self.handle = require(library.wk_model_open(source, byref(options)))
            self.tokenizer = require(library.wk_tokenizer_open(source))
        finally:
            library.wk_source_close(source)

    def __del__(self):
        library.wk_state_free(self.state)
        library.wk_tokenizer_close(self.tokenizer)
        library.wk_model_close(self.handle)

    def embed_pixels(self, pixels):
        return take(library.wk_embed_pixels(self.handle, Tensor(pixels)))

    def embed_images(self, images, **options):
        tensors = [Tensor(image) for image in images]
        array = (c_void_p * len(images))(*(tensor._as_parameter_ for tensor in tensors))
        return take(library.wk_embed_images(self.handle, array, len(images), byref(VisionOptions(**options))))

    def embed_labels(self, labels):
        array = (c_char_p * len(labels))(*(label.encode() for label in labels))
        return take(library.wk_embed_labels(self.handle, self.tokenizer, array, len(labels), None))

    def match_logits(self, images, labels):
        return take(library.wk_match_logits(self.handle, Tensor(images), Tensor(labels)))

    def open_state(self):
        self.state = self.state or require(library.wk_state_new(self.handle, None))
        return self.state

    def feed(self, inputs):
        """The logits after each of some tokens, or of some embeddings."""
        options = byref(model_api.FeedOptions(all_logits=True))
        if isinstance(inputs, list):
            return take(library.wk_state_feed(self.open_state(), model_api.token_array(inputs), len(inputs), options))
        return take(library.wk_state_feed_embeddings(self.open_state(), Tensor(inputs), options))

    def describe(self, image, question, max_tokens):
        """The answer's text, the pieces that it was streamed in, and its tokens."""
        pieces, tokens = [], []

        def on_token(_context, _prompt, token, text, _length):
            pieces.append(text.decode())
            tokens.append(token)
            return True

        options = StreamOptions(max_tokens=max_tokens, on_token=OnToken(on_token))
        image = None if image is None else Tensor(image)
        generation = library.wk_describe(self.open_state(), self.tokenizer, image, question.encode(), byref(options))
        text = library.wk_generation_text(require(generation), 0, None).decode()
        library.wk_generation_free(generation)
        return text, pieces, tokens
