"""Quantizes a model with Wick and with llama.cpp, and runs both files in both.

It fails if token ids differ, if the two programs' perplexities on one file differ by over 1%, or if that of Wick's file
is over 1% above that of llama.cpp's.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import llama_files
import llama_peer
from binding import run_command

TYPES = ["Q8_0", "Q6_K", "Q5_K_M", "Q5_K", "Q5_1", "Q5_0", "Q4_K_M", "Q4_K", "Q4_1", "Q4_0", "Q3_K", "Q2_K"]
WINDOW = 512
TOLERANCE = 0.01
ROUNDING = """\
Each rounds a product's inputs to 8 bits in its own way.
That is known to pass the bound for SmolLM2-135M-Instruct in Q2_K, and for DistilGPT2 in most types.
"Beside llama.cpp" in docs/gguf.md has the figures; a failure that is not among them is new."""


def perplexities(path: Path, text: Path, threads: int) -> tuple[float, float]:
    """In Wick and in llama.cpp."""
    flags = ["--cpu", "--threads", str(threads), "--dtype", "f32", "--context", str(WINDOW)]
    (result,) = run_command("perplexity", "-m", str(path), "--input", str(text), *flags)
    with llama_files.Model(path, WINDOW, threads) as peer:
        return result["perplexity"], peer.perplexity(text.read_text(encoding="utf-8"), WINDOW)


def quantize(source: str | Path, path: Path, kind: str, threads: int) -> Path:
    run_command("quantize", "-m", str(source), "-o", str(path), "--type", kind, "--threads", str(threads))
    return path


def same_ids(model: str, path: Path, text: str) -> bool:
    with llama_files.Model(path, WINDOW) as peer:
        expected = peer.encode(text)
    return all(run_command("tokenize", "-m", name, "-s", text)[0]["ids"] == expected for name in (model, str(path)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=TYPES, metavar="TYPE")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--input", type=Path, help="the text; by default, parts of Python's language reference")
    parser.add_argument("--characters", type=int, default=20000, help="how much of the text to use")
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()

    reference = " ".join(" ".join(topics[name] for name in ("objects", "execmodel", "types")).split())
    text = (given.input.read_text(encoding="utf-8") if given.input else reference)[: given.characters]
    print(llama_peer.describe())
    differing: list[str] = []
    worse: list[str] = []

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        text_path = scratch / "text.txt"
        text_path.write_text(text, encoding="utf-8")
        dense = quantize(given.model, scratch / "dense.gguf", "F32", given.threads)
        ids_agree = same_ids(given.model, dense, text[:30000])
        print("Token ids are equal.\n" if ids_agree else "Failed: token ids are NOT equal.\n")

        print("| Type | MiB | Wick's file in Wick | in llama.cpp | llama.cpp's file in Wick | in llama.cpp | |")
        print("|---|---|---|---|---|---|---|")
        for kind in ["F32", *given.types]:
            ours = dense if kind == "F32" else quantize(given.model, scratch / "ours.gguf", kind, given.threads)
            results = [perplexities(ours, text_path, given.threads)]
            if kind != "F32":
                theirs = llama_files.quantize(dense, scratch / "theirs.gguf", kind, given.threads)
                results.append(perplexities(theirs, text_path, given.threads))

            agree = all(abs(wick / peer - 1) <= TOLERANCE for wick, peer in results)
            as_good = results[0][1] <= results[-1][1] * (1 + TOLERANCE)
            differing += [] if agree else [kind]
            worse += [] if as_good else [kind]
            cells = [f"{value:.3f}" for pair in results for value in pair] + ["", ""] * (kind == "F32")
            verdict = "the programs differ" if not agree else "" if as_good else "Wick's file is worse"
            print(f"| {kind} | {ours.stat().st_size / 2**20:.1f} | {' | '.join(cells)} | {verdict} |", flush=True)

    if differing:
        print(f"\nFailed: the programs differ by over {TOLERANCE:.0%} on {', '.join(differing)}. {ROUNDING}")
    if worse:
        print(f"\nFailed: Wick's file is over {TOLERANCE:.0%} worse than llama.cpp's in {', '.join(worse)}.")
    return 0 if ids_agree and not differing and not worse else 1


if __name__ == "__main__":
    sys.exit(main())
