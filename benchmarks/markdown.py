"""Prints tables of figures as Markdown."""

from collections.abc import Callable, Mapping

from benchmarks.results import Row, Table

Format = Callable[[float], str]


def number(value: float) -> str:
    """Three significant digits, or the whole number where that is longer."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def percent(value: float) -> str:
    return f"{number(100 * value)}%"


def times(value: float) -> str:
    return f"{number(value)}x"


def duration(seconds: float) -> str:
    return f"{number(1000 * seconds)} ms" if seconds < 1 else f"{number(seconds)} s"


def megabytes(size: float) -> str:
    return f"{number(size / 1e6)} MB"


def print_table(
    title: str,
    table: Table,
    columns: Mapping[str, Format],
    ratios: Mapping[str, Callable[[Row], float | None]] | None = None,
) -> None:
    """Print the given columns and then the ratios. The reason for each failure follows the table."""
    if not table:
        return
    ratios = ratios or {}
    lines, failures = [["", *columns, *ratios]], []
    for name, row in table.items():
        line = [name]
        for column, show in columns.items():
            cell = row.get(column)
            if isinstance(cell, str):
                failures.append(f"- {column} failed on {name}: `{cell}`")
                line.append("failed")
            else:
                line.append("" if cell is None else show(cell))
        line += ["" if (value := ratio_of(row)) is None else times(value) for ratio_of in ratios.values()]
        lines.append(line)

    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])])
    print(f"\n### {title}\n")
    for name, *cells in lines:
        print("|", " | ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]), "|")
    if failures:
        print("", *failures, sep="\n")
