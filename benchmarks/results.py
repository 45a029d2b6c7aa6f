"""The figures of all parts, as tables in one JSON file. A run replaces only the cells that it measures."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from statistics import geometric_mean

from benchmarks.peers.process import PEER_NAMES

Cell = float | str  # a figure, or why there is none
Row = dict[str, Cell]
Table = dict[str, Row]

PLAIN = "PostgreSQL"
DPPROXY = "dpproxy"
HINDSIGHT = "hindsight bound"


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._tables: dict[str, Table] = json.loads(path.read_text()) if path.exists() else {}

    def table(self, name: str) -> Table:
        return self._tables.get(name, {})

    def rows(self, table: str, names: Iterable[str]) -> Table:
        """The named rows that the table has, in the order given."""
        saved = self.table(table)
        return {name: saved[name] for name in names if name in saved}

    def record(self, table: str, row: str, cells: Mapping[str, Cell]) -> None:
        self._tables.setdefault(table, {}).setdefault(row, {}).update(cells)
        self.path.write_text(json.dumps(self._tables, indent=1))


def failure(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:120] or type(error).__name__


def figure(row: Row, column: str) -> float | None:
    cell = row.get(column)
    return None if isinstance(cell, str) else cell


def best_peer(row: Row) -> float | None:
    return min((value for name in PEER_NAMES if (value := figure(row, name)) is not None), default=None)


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def summarize(rows: Iterable[Row], ratio_of: Callable[[Row], float | None]) -> str:
    """The geometric mean and range of a ratio, over the rows that have it."""
    ratios = [value for row in rows if (value := ratio_of(row)) is not None]
    if not ratios:
        return "not measured"
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return f"{geometric_mean(ratios):.2f} times (geometric mean of {len(ratios)} queries, from {spread})"
