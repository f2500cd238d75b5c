"""Draws docs/speed.svg from the README's table of speeds.

Usage: python3 scripts/speed_chart.py, which `make generate` runs too.
"""

import itertools
import math
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

ROOT = Path(__file__).resolve().parent.parent
CHART = ROOT / "docs/speed.svg"

WIDTH = 760
MARGIN = 20
LETTER_WIDTH = 7.5  # on average, in the widest usual font
BARS_END = 690
ROW_HEIGHT = 28
BAR_HEIGHT = 18
TITLE = "Wick's speed, as a multiple of the fastest peer's"

# The chart has a background of its own, since a page's theme need not be the system's.
STYLE = """\
<style>
text { font: 14px system-ui, sans-serif; fill: #1f2328 }
.strong { font-weight: 600 }
.card { fill: #ffffff; stroke: #d1d9e0 }
.bar { fill: #d9730d }
.peer { stroke: #1f2328; stroke-dasharray: 4 3 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .card { fill: #151b23; stroke: #3d444d }
  .peer { stroke: #f0f6fc }
}
</style>"""


class Row(NamedTuple):
    machine: str
    work: str
    wick: str
    peer: str
    ratio: str


def rows() -> list[Row]:
    section = (ROOT / "README.md").read_text().partition("\n## Speed\n")[2].partition("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")][2:]
    return [Row(*(cell.strip() for cell in line.strip("|").split("|"))) for line in lines]


def label(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}"{attributes}>{escape(words)}</text>'


def chart() -> str:
    table = rows()
    start = 2 * MARGIN + round(LETTER_WIDTH * max(len(row.work) for row in table))
    unit = math.floor((BARS_END - start) / max(1, *(float(row.ratio) for row in table)))
    y = MARGIN + 14
    shapes = [label(MARGIN, y, TITLE, ' class="strong"')]

    top = y + ROW_HEIGHT
    for machine, group in itertools.groupby(table, key=lambda row: row.machine):
        y += ROW_HEIGHT + 6
        shapes.append(label(MARGIN, y, machine, ' class="strong"'))
        for row in group:
            y += ROW_HEIGHT
            length = round(unit * float(row.ratio))
            shapes.append(label(MARGIN, y, row.work))
            shapes.append(f'<rect class="bar" x="{start}" y="{y - 14}" width="{length}" height="{BAR_HEIGHT}"/>')
            shapes.append(label(start + max(length, unit) + 8, y, f"{row.ratio}×"))

    peer = start + unit
    shapes.append(label(peer, top + 4, "the peer, 1×", ' text-anchor="middle"'))
    shapes.append(f'<line class="peer" x1="{peer}" y1="{top + 12}" x2="{peer}" y2="{y + 12}"/>')

    height = y + MARGIN + 8
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    head = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">', f"<title>{TITLE}</title>", STYLE]
    card = f'<rect class="card" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6"/>'
    return "\n".join([*head, card, *shapes, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(chart(), encoding="utf-8")
