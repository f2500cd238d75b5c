"""Wick's tokenizer and chat API through ctypes."""

import ctypes
import os
from ctypes import POINTER, Structure, byref, c_bool, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p

from files_api import WickError, declare, owned, wick

INVALID = 1

# In the order of the header's enums.
JOBS = ("unk", "pad", "bos", "eos", "cls", "sep", "mask")
DETAILS = (
    "types",
    "attention",
    "special",
    "sequences",
    "words",
    "starts",
    "ends",
    "start_bytes",
    "end_bytes",
    "subwords",
)
STRATEGIES = {"longest_first": 0, "only_first": 1, "only_second": 2}
SIDES = {"left": 1, "right": 2}

declare("wk_free", None, c_void_p)
declare("wk_tokenizer_open", c_void_p, c_void_p)
declare("wk_tokenizer_close", None, c_void_p)
declare("wk_tokenizer_size", c_int32, c_void_p)
declare("wk_tokenizer_max_length", c_size_t, c_void_p)
declare("wk_special_token_id", c_int32, c_void_p, c_int)
declare("wk_token_to_id", c_int32, c_void_p, c_char_p, c_size_t)
declare("wk_encode", c_void_p, c_void_p, c_char_p, c_size_t, c_void_p)
declare("wk_encoding_length", c_size_t, c_void_p)
declare("wk_encoding_ids", POINTER(c_int32), c_void_p)
declare("wk_encoding_detail", POINTER(c_int32), c_void_p, c_int)
declare("wk_encoding_cut", c_size_t, c_void_p)
declare("wk_encoding_next", c_void_p, c_void_p)
declare("wk_encoding_free", None, c_void_p)
declare("wk_decode", c_void_p, c_void_p, c_void_p, c_size_t, c_void_p, c_void_p)
declare("wk_decode_tokens", c_void_p, c_void_p, c_void_p, c_void_p, c_size_t, c_void_p)
declare("wk_decoder_new", c_void_p, c_void_p, c_void_p, c_size_t, c_void_p)
declare("wk_decoder_push", c_void_p, c_void_p, c_int32, c_void_p)
declare("wk_decoder_finish", c_void_p, c_void_p, c_void_p)
declare("wk_decoder_free", None, c_void_p)
declare("wk_chat_open", c_void_p, c_void_p)
declare("wk_chat_close", None, c_void_p)
declare("wk_chat_add", c_int, c_void_p, c_char_p, c_char_p, c_size_t)
declare("wk_chat_length", c_size_t, c_void_p)
declare("wk_chat_remove", c_int, c_void_p, c_size_t)
declare("wk_chat_render", c_void_p, c_void_p, c_void_p, c_void_p)


class EncodeOptions(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("no_special_tokens", c_bool),
        ("split_special_tokens", c_bool),
        ("details", c_bool),
        ("windows", c_bool),
        ("pair", c_char_p),
        ("pair_length", c_size_t),
        ("max_length", c_size_t),
        ("stride", c_size_t),
        ("truncation", c_int),
        ("truncation_side", c_int),
        ("pad_to", c_size_t),
        ("pad_to_multiple", c_size_t),
        ("padding_side", c_int),
    )


class DecodeOptions(Structure):
    _fields_ = (("size", c_size_t), ("skip_special_tokens", c_bool))


class ChatOptions(Structure):
    _fields_ = (("size", c_size_t), ("time", c_int64), ("no_generation_prompt", c_bool), ("no_thinking", c_bool))


def options(kind, **fields):
    return byref(kind(size=ctypes.sizeof(kind), **fields))


def checked(handle):
    if not handle:
        raise WickError
    return handle


def call_for_text(function, *arguments, free=lambda _: None):
    """Calls a function that returns text and its length. The text must be valid UTF-8."""
    length = c_size_t()
    with owned(function(*arguments, byref(length)), free) as text:
        return ctypes.string_at(text, length.value).decode()


def open_from_folder(function, folder):
    with owned(wick.wk_source_open(os.fsencode(folder), None), wick.wk_source_close) as source:
        return checked(function(source))


def id_array(ids):
    return (c_int32 * len(ids))(*ids), len(ids)


class Tokenizer:
    handle = None

    def __init__(self, folder):
        self.handle = open_from_folder(wick.wk_tokenizer_open, folder)

    def __del__(self, close=wick.wk_tokenizer_close):
        close(self.handle)

    def size(self):
        return wick.wk_tokenizer_size(self.handle)

    def max_length(self):
        return wick.wk_tokenizer_max_length(self.handle)

    def special_ids(self):
        return {job: wick.wk_special_token_id(self.handle, index) for index, job in enumerate(JOBS)}

    def token_to_id(self, token):
        return wick.wk_token_to_id(self.handle, token.encode(), len(token.encode()))

    def encode(self, text, **fields):
        data = text.encode()
        handle = wick.wk_encode(self.handle, data, len(data), options(EncodeOptions, **fields))
        with owned(handle, wick.wk_encoding_free):
            return wick.wk_encoding_ids(handle)[: wick.wk_encoding_length(handle)]

    def windows(self, text, pair=None, **fields):
        """The ids and details of the encoding, and of each that follows it."""
        data = text.encode()
        if pair is not None:
            fields.update(pair=pair.encode(), pair_length=len(pair.encode()))

        found = []
        handle = wick.wk_encode(self.handle, data, len(data), options(EncodeOptions, details=True, **fields))
        with owned(handle, wick.wk_encoding_free):
            while handle:
                length = wick.wk_encoding_length(handle)
                details = {name: wick.wk_encoding_detail(handle, index)[:length] for index, name in enumerate(DETAILS)}
                found.append(
                    {"ids": wick.wk_encoding_ids(handle)[:length], "cut": wick.wk_encoding_cut(handle), **details}
                )
                handle = wick.wk_encoding_next(handle)
        return found

    def decode_tokens(self, tokens):
        data = [token.encode() for token in tokens]
        lists = (c_char_p * len(data))(*data), (c_size_t * len(data))(*map(len, data))
        return call_for_text(wick.wk_decode_tokens, self.handle, *lists, len(data), free=wick.wk_free)

    def decode(self, ids, **fields):
        chosen = options(DecodeOptions, **fields)
        return call_for_text(wick.wk_decode, self.handle, *id_array(ids), chosen, free=wick.wk_free)

    def stream(self, ids, prompt=(), **fields):
        handle = wick.wk_decoder_new(self.handle, *id_array(prompt), options(DecodeOptions, **fields))
        with owned(handle, wick.wk_decoder_free):
            pieces = [call_for_text(wick.wk_decoder_push, handle, token) for token in ids]
            return [*pieces, call_for_text(wick.wk_decoder_finish, handle)]


class Chat:
    handle = None

    def __init__(self, folder):
        self.handle = open_from_folder(wick.wk_chat_open, folder)

    def __del__(self, close=wick.wk_chat_close):
        close(self.handle)

    def render(self, messages, **fields):
        while wick.wk_chat_length(self.handle):
            wick.wk_chat_remove(self.handle, 0)
        for message in messages:
            content = message["content"].encode()
            checked(wick.wk_chat_add(self.handle, message["role"].encode(), content, len(content)) == 0)
        return call_for_text(wick.wk_chat_render, self.handle, options(ChatOptions, **fields), free=wick.wk_free)
