"""Times Wick's tokenizer beside the tokenizers library, on one thread: bench/tokenizer.py TOKENIZER_JSON TEXT..."""

import argparse
import ctypes
import os
import statistics
import sys
import time
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int32, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

ROUNDS = 7


def load_wick() -> ctypes.CDLL:
    suffix = "dylib" if sys.platform == "darwin" else "so"
    wick = ctypes.CDLL(str(Path(os.environ.get("WICK_BUILD", "build")).resolve() / f"libwick-models.{suffix}"))
    signatures: dict[str, tuple[Any, ...]] = {
        "wk_last_error": (c_char_p,),
        "wk_source_open": (c_void_p, c_char_p, c_void_p),
        "wk_tokenizer_open": (c_void_p, c_void_p),
        "wk_encode": (c_void_p, c_void_p, c_char_p, c_size_t, c_void_p),
        "wk_encoding_length": (c_size_t, c_void_p),
        "wk_encoding_ids": (POINTER(c_int32), c_void_p),
        "wk_encoding_free": (None, c_void_p),
    }
    for name, (result, *arguments) in signatures.items():
        getattr(wick, name).restype = result
        getattr(wick, name).argtypes = arguments
    return wick


def compare(label: str, ours: Callable[[], object], peer: Callable[[], object]) -> None:
    """Prints the median processor time of each, taken in turns. Results are freed outside the timing."""
    times: dict[Callable[[], object], list[float]] = {ours: [], peer: []}
    for _ in range(ROUNDS):
        for work, taken in times.items():
            start = time.process_time()
            result = work()
            taken.append(1000 * (time.process_time() - start))
            del result

    our_time, peer_time = (statistics.median(taken) for taken in times.values())
    print(f"{label}: Wick {our_time:.1f} ms, tokenizers {peer_time:.1f} ms, ratio {peer_time / our_time:.1f}")


def compare_encoding(wick: ctypes.CDLL, ours: int, peer: Tokenizer, path: Path) -> None:
    data = path.read_bytes()
    texts = [data.decode()]

    encoding = wick.wk_encode(ours, data, len(data), None)
    if not encoding or wick.wk_encoding_ids(encoding)[: wick.wk_encoding_length(encoding)] != peer.encode(texts[0]).ids:
        sys.exit(f"{path}: the ids differ")
    wick.wk_encoding_free(encoding)

    # encode_batch_fast is the library's quickest call, since it keeps no offsets.
    compare(
        f"encode {path.name}, {len(data) / 1e6:.2f} MB",
        lambda: wick.wk_encoding_free(wick.wk_encode(ours, data, len(data), None)),
        partial(peer.encode_batch_fast, texts),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("texts", type=Path, nargs="*")
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"

    wick = load_wick()
    open_ours = partial(wick.wk_tokenizer_open, wick.wk_source_open(bytes(arguments.tokenizer), None))
    open_peer = partial(Tokenizer.from_file, str(arguments.tokenizer))
    ours = open_ours()
    if not ours:
        sys.exit(wick.wk_last_error().decode(errors="replace"))

    compare("load", open_ours, open_peer)
    for path in arguments.texts:
        compare_encoding(wick, ours, open_peer(), path)


if __name__ == "__main__":
    main()
