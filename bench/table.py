"""The table of results, printed in Markdown a row at a time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ceilings import Cost

OURS = "Wick"
COLUMNS = {"Work": 44, OURS: 16, "Peer": 40, "Ratio": 6, "Share of the limit": 18, "Must": 14}

# How many of a unit make a second, and how many things make one of a rate's.
TIME_UNITS = {"us": 1e6, "ms": 1e3}
RATE_UNITS = {"tokens/s": 1.0, "GB/s": 1e9, "TB/s": 1e12, "GFLOP/s": 1e9, "TFLOP/s": 1e12}


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    peer: str
    ratio: float  # above 1 where Wick is ahead
    must: float | None
    share: str = ""


def figure(value: float, unit: str) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def timed_row(
    work: str, seconds: Mapping[str, float], must: float | None, unit: str, amount: float = 1, cost: Cost | None = None
) -> Row:
    """Sets OURS beside the fastest of the others. For a rate, `amount` is the tokens, bytes or FLOP of one call."""

    def shown(name: str) -> str:
        if unit in TIME_UNITS:
            return figure(seconds[name] * TIME_UNITS[unit], unit)
        return figure(amount / seconds[name] / RATE_UNITS[unit], unit)

    peer = min((name for name in seconds if name != OURS), key=lambda name: seconds[name])
    share = cost.share(seconds[OURS]) if cost else ""
    return Row(work, shown(OURS), f"{peer} {shown(peer)}", seconds[peer] / seconds[OURS], must, share)


def limit_row(work: str, value: float, limit: float, unit: str) -> Row:
    return Row(work, figure(value, unit), f"limit {figure(limit, unit)}", limit / value, 1.0)


def print_line(cells: Iterable[str]) -> None:
    padded = (cell.ljust(width) for cell, width in zip(cells, COLUMNS.values(), strict=True))
    print("|", " | ".join(padded), "|", flush=True)


def print_table(rows: Iterable[Row]) -> None:
    print_line(COLUMNS)
    print_line("-" * width for width in COLUMNS.values())
    for row in rows:
        verdict = f"{row.must:.2f}x {'met' if row.ratio >= row.must else 'MISSED'}" if row.must else ""
        print_line((row.work, row.ours, row.peer, f"{row.ratio:.2f}x", row.share, verdict))
