"""The README and the pages under docs, taken apart."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)


class Example(NamedTuple):
    page: Path
    line: int
    language: str
    code: str
    output: str | None

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def examples_of(page):
    text = page.read_text()
    return [Example(page, text.count("\n", 0, found.start()) + 2, *found.groups()) for found in FENCE.finditer(text)]


EXAMPLES = [example for page in PAGES for example in examples_of(page)]


def examples_in(*languages):
    return [example for example in EXAMPLES if example.language in languages]


def prose_of(page):
    return FENCE.sub("", page.read_text())


def quoted_in(page):
    """What the prose has between backticks."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose_of(page))]


def assert_shows(shown, printed):
    """A fraction's last digit may differ by one, since processors add in different orders."""
    theirs, ours = (re.split(r"(-?\d+\.\d+)", text) for text in (shown, printed))
    assert theirs[::2] == ours[::2], printed
    for expected, actual in zip(theirs[1::2], ours[1::2], strict=True):
        digits = len(expected.partition(".")[2])
        assert abs(float(expected) - float(actual)) < 1.5 * 10**-digits, printed
