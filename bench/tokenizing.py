"""Loading tokenizers and encoding text, on one thread, beside the tokenizers library."""

import os
from collections.abc import Callable, Iterator
from ctypes import CDLL, POINTER, Structure, byref, c_bool, c_char_p, c_int32, c_size_t, c_void_p, sizeof
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from binding import Signatures, Wick, load_library
from table import OURS, Row, timed_row
from timing import race

MODELS = {
    "BPE": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "WordPiece": "google-bert/bert-base-uncased",
    "Unigram": "FacebookAI/xlm-roberta-base",
}
MANY_LANGUAGES = Path(__file__).parents[1] / "tests/parity/multilingual.txt"
ROUNDS = 5

SIGNATURES: Signatures = {
    "wk_source_open": (c_void_p, c_char_p, c_void_p),
    "wk_source_close": (None, c_void_p),
    "wk_tokenizer_open": (c_void_p, c_void_p),
    "wk_tokenizer_close": (None, c_void_p),
    "wk_encode": (c_void_p, c_void_p, c_char_p, c_size_t, c_void_p),
    "wk_encoding_length": (c_size_t, c_void_p),
    "wk_encoding_ids": (POINTER(c_int32), c_void_p),
    "wk_encoding_free": (None, c_void_p),
}


class EncodeOptions(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("no_special_tokens", c_bool),
        ("split_special_tokens", c_bool),
        ("details", c_bool),
    )


def encoding_row(work: str, library: CDLL, ours: int, peer: Tokenizer, text: str, offsets: bool) -> Row:
    data = text.encode()
    options = EncodeOptions(size=sizeof(EncodeOptions), details=offsets)
    encode = partial(library.wk_encode, ours, data, len(data), byref(options))

    encoding = encode()
    if library.wk_encoding_ids(encoding)[: library.wk_encoding_length(encoding)] != peer.encode(text).ids:
        raise SystemExit(f"{work}: the ids differ")
    library.wk_encoding_free(encoding)

    # encode_batch_fast is the library's quickest call, since it keeps no offsets.
    theirs = partial(peer.encode, text) if offsets else partial(peer.encode_batch_fast, [text])
    seconds = race({OURS: lambda: library.wk_encoding_free(encode()), "tokenizers": theirs}, ROUNDS)
    return timed_row(work, seconds, 1.0, "ms" if len(data) > 10_000 else "us")


def model_rows(library: CDLL, kind: str, path: str) -> Iterator[Row]:
    source = library.wk_source_open(os.fsencode(path), None)
    ours, peer = library.wk_tokenizer_open(source), Tokenizer.from_file(path)
    loaders: dict[str, Callable[[], object]] = {
        OURS: lambda: library.wk_tokenizer_close(library.wk_tokenizer_open(source)),
        "tokenizers": partial(Tokenizer.from_file, path),
    }
    yield timed_row(f"{kind}, load and free", race(loaders, ROUNDS), None, "ms")

    english = "".join(topics.values())[:200_000]
    yield encoding_row(f"{kind}, English", library, ours, peer, english, False)
    yield encoding_row(f"{kind}, English, with offsets", library, ours, peer, english, True)
    yield encoding_row(f"{kind}, many languages", library, ours, peer, MANY_LANGUAGES.read_text("utf-8"), False)
    library.wk_tokenizer_close(ours)
    library.wk_source_close(source)


def rows(_: Wick) -> Iterator[Row]:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    library = load_library("wick-models", SIGNATURES)
    for kind, name in MODELS.items():
        yield from model_rows(library, kind, hf_hub_download(name, "tokenizer.json"))
