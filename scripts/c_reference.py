"""Rewrites the list of headers and functions at the end of docs/c-reference.md, from include/wick.

Usage: python3 scripts/c_reference.py, which `make generate` runs too.
"""

import functools
import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HEADERS = ROOT / "include/wick"
PAGE = ROOT / "docs/c-reference.md"
MARK = "<!-- The rest is written by scripts/c_reference.py, from the headers. -->\n"


def included_by(text: str) -> list[str]:
    """The headers that `text` brings in, directly or not, with the most basic first."""
    names = re.findall(r"^#include <wick/(.*)>", text, re.MULTILINE)
    every = {*names, *(inner for name in names for inner in needed_by(name))}
    return sorted(every, key=lambda name: (len(needed_by(name)), name))


@functools.cache
def needed_by(name: str) -> list[str]:
    return included_by((HEADERS / name).read_text())


def libraries() -> dict[str, list[str]]:
    """wick.h has a paragraph of includes for each library."""
    core, models = (part for part in (HEADERS / "wick.h").read_text().split("\n\n") if part.startswith("#include"))
    first = included_by(core)
    return {"libwick": first, "libwick-models": [name for name in included_by(models) if name not in first]}


def entry(name: str) -> str:
    text = (HEADERS / name).read_text()
    opening = " ".join(line[2:].strip() for line in text[: text.index("#ifndef")].splitlines())
    sentence = re.split(r"(?<=\.) ", opening)[0]
    functions = ", ".join(f"`{function}`" for function in re.findall(r"^WK_API [^(]*?(\w+)\(", text, re.MULTILINE))
    item = f"- **[{name}](../include/wick/{name})**. {sentence} {functions}"
    return textwrap.fill(item, 120, subsequent_indent="  ", break_on_hyphens=False)


def page() -> str:
    parts = [PAGE.read_text().partition(MARK)[0] + MARK.rstrip()]
    for library, names in libraries().items():
        parts += [f"### {library}", "\n".join(map(entry, names))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
