"""dpproxy audit: who asked what, when, and at what cost."""

import csv
import json
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer

from dpproxy.cli.common import DEFAULT_CONFIG, Config, in_ledger, printable
from dpproxy.errors import UsageError
from dpproxy.ledger import history
from dpproxy.policy.file import Policy, parse_duration
from dpproxy.pool import Connection

_LINE = "{at:19}  {role:16}  {outcome:14}  {epsilon:>8}  {delta:>7}  {query}"


def audit(
    role: Annotated[str | None, typer.Option(metavar="NAME", help="Only this role.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="A time (2026-03-01 14:00) or an age (24h).")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List the statements on exposed tables, refusals included, oldest first."""
    if as_json and as_csv:
        raise UsageError("Choose one of --json and --csv.")

    async def write(ledger: Connection, policy: Policy) -> None:
        zone = ZoneInfo(policy.privacy.time_zone)
        start = _parse_time(since, zone) if since is not None else None
        sheet, separator = csv.writer(sys.stdout), ""
        if as_csv:
            sheet.writerow(history.AUDIT_COLUMNS)
        else:
            print(
                "[" if as_json else _LINE.format(**{name: name for name in history.AUDIT_COLUMNS}),
                end="" if as_json else "\n",
            )
        async for entry in history.audit(ledger, role, start):
            entry |= {
                "at": entry["at"].astimezone(zone).isoformat(timespec="milliseconds"),
                "days": list(map(str, entry["days"])),
            }
            if as_json:
                print(f"{separator}\n  {json.dumps(entry, default=float)}", end="")
                separator = ","
            elif as_csv:
                sheet.writerow(map(_cell, entry.values()))
            else:
                print(_line(entry))
        if as_json:
            print("\n]")

    in_ledger(config, write)


def _parse_time(text: str, zone: ZoneInfo) -> datetime:
    with suppress(ValueError, OverflowError):
        return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise UsageError(
            f'--since: "{text}" is neither a time such as 2026-03-01 14:00 nor an age such as 24h.'
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)


def _cell(value: object) -> str:
    """A leading quote keeps a spreadsheet from running text as a formula."""
    if isinstance(value, Decimal):
        return f"{value:f}"
    text = printable(" ".join(value) if isinstance(value, list) else str(value or ""))
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _line(entry: dict[str, Any]) -> str:
    days = entry["days"]
    return _LINE.format(
        at=entry["at"][:19].replace("T", " "),
        role=printable(entry["role"]),
        outcome=f"{entry['outcome']} {entry['sqlstate'] or ''}",
        epsilon=f"{float(entry['epsilon']):.4g}",
        delta=f"{float(entry['delta']):.2g}",
        query=(f"[{len(days)} days from {days[0]}] " if days else "") + printable(entry["query"]),
    )
