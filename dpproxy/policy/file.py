"""The policy file's format, and reading it with errors that name the entry and the likely fix."""

import datetime
import difflib
import os
import re
import tomllib
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self
from zoneinfo import ZoneInfo

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from dpproxy.errors import UsageError

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


class Address(NamedTuple):
    host: str
    port: int


def _address(text: object) -> Address:
    match = re.fullmatch(r"\[?(.+?)\]?:(\d+)", text) if isinstance(text, str) else None
    if not match or int(match[2]) > 65535:
        raise ValueError('write a host and a port, such as "127.0.0.1:6543"')
    return Address(match[1], int(match[2]))


def parse_duration(text: object) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([a-z]+)", text.strip()) if isinstance(text, str) else None
    if not match or match[2] not in _SECONDS:
        raise ValueError('write a duration with its unit, such as "250ms", "30s", "5m", "24h" or "7d"')
    return float(match[1]) * _SECONDS[match[2]]


def _connection_string(text: str) -> str:
    try:
        conninfo_to_dict(text)
    except ProgrammingError:
        raise ValueError('write a connection string, such as "postgresql://user@host/database"') from None
    return text


def _zone(name: str) -> str:
    try:
        ZoneInfo(name if "/" in name or name == "UTC" else "")  # PostgreSQL reads "CET" as a fixed offset
    except (KeyError, ValueError, OSError):
        raise ValueError(f'"{name}" is not a time zone; write "UTC" or a place such as "Europe/Paris"') from None
    return name


def _as_text(value: object) -> str:
    if not isinstance(value, str | int | Decimal | datetime.date | datetime.time):
        raise ValueError("write a string, a number, a boolean or a date")
    return str(value).lower() if isinstance(value, bool) else str(value)


Listen = Annotated[Address, BeforeValidator(_address)]
Seconds = Annotated[float, BeforeValidator(parse_duration)]
Timeout = Annotated[Seconds, Field(gt=0)]
Count = Annotated[int, Field(gt=0)]
Conninfo = Annotated[str, AfterValidator(_connection_string)]
Value = Annotated[str, BeforeValidator(_as_text)]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v), Field(min_length=1)]
Grain = Literal["second", "minute", "hour", "day", "week", "month", "year"]


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if close := difflib.get_close_matches(wrong.lower(), choices, n=1):
        return f'did you mean "{close[0]}"?'
    return f"choose from: {', '.join(choices[:20]) or 'nothing'}"


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, entries: Any) -> Any:
        if not isinstance(entries, dict):
            raise ValueError(f"write a table with keys such as {', '.join(cls.model_fields)}")
        for key in entries:
            if key not in cls.model_fields:
                raise ValueError(f'unknown key "{key}"; {suggestion(key, cls.model_fields)}')
        return entries


class Tls(_Section):
    cert: Path
    key: Path
    require: bool = False


class Server(_Section):
    listen: Listen = Address("127.0.0.1", 6543)
    upstream: Conninfo = ""
    ledger: Conninfo = ""
    mirror: Conninfo = ""
    tls: Tls | None = None
    metrics: Listen | None = None


class Privacy(_Section):
    reuse_for: Seconds = 24 * 3600
    min_response_time: Seconds = 0
    time_zone: Annotated[str, AfterValidator(_zone)] = "UTC"


class Limits(_Section):
    message_bytes: Count = 4 * 2**20
    statement_bytes: Count = 2**20
    nesting: Annotated[int, Field(gt=0, le=1000)] = 200
    joins: Count = 64
    releases: Count = 64
    groups: Count = 100_000
    result_rows: Count = 1_000_000
    days: Count = 3660
    connections: Count = 300
    connections_per_role: Count = 250
    upstream_connections: Annotated[int, Field(ge=2)] = 16
    mirror_memory_mb: Annotated[int, Field(ge=64)] = 1024
    login_time: Timeout = 30
    idle_time: Timeout = 8 * 3600
    mirror_time: Timeout = 30
    upstream_time: Timeout = 300
    drain_time: Timeout = 10


class ColumnEntry(_Section):
    hidden: bool = False
    values: Annotated[tuple[Value, ...], Field(min_length=1)] | None = None
    values_from: str | None = None
    min: Value | None = None
    max: Value | None = None
    grain: Grain | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.values and self.values_from:
            raise ValueError("give values or values_from, not both")
        return self


class ViaEntry(_Section):
    column: Names
    table: str
    key: Names

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.column) != len(self.key):
            raise ValueError("column and key must list the same number of columns")
        return self


class TableEntry(_Section):
    person: str | None = None
    via: ViaEntry | None = None
    public: bool = False
    day: str | None = None
    columns: dict[str, ColumnEntry] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum((self.person is not None, self.via is not None, self.public)) != 1:
            raise ValueError('give exactly one of person = "column", via = {...} and public = true')
        if self.public and self.day:
            raise ValueError("a public table has no budget, so remove day")
        return self


class Policy(_Section):
    server: Server = Field(default_factory=Server)
    privacy: Privacy = Field(default_factory=Privacy)
    limits: Limits = Field(default_factory=Limits)
    tables: dict[str, TableEntry] = {}


def load_policy(path: Path, from_environment: bool = True) -> Policy:
    """Read a policy file. DPPROXY_UPSTREAM and DPPROXY_LEDGER override it; paths in it are relative to it."""
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"), parse_float=Decimal)
    except FileNotFoundError:
        raise UsageError(f"{path}: no such file. Name one with --config, or draft one with `dpproxy init`.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"{path}: {error}") from None
    server = entries.setdefault("server", {})
    for key in ("upstream", "ledger") if from_environment else ():
        if isinstance(server, dict) and (override := os.environ.get(f"DPPROXY_{key.upper()}")):
            server[key] = override
    try:
        policy = Policy.model_validate(entries)
    except ValidationError as error:
        problems = (
            f"{path}: {'.'.join(map(str, e['loc'])) or 'top level'}: {e['msg'].removeprefix('Value error, ')}"
            for e in error.errors()
        )
        raise UsageError("\n".join(problems)) from None
    if not policy.server.upstream:
        raise UsageError(f'{path}: server.upstream is missing. Set it to "postgresql://...", or set DPPROXY_UPSTREAM.')
    resolved: dict[str, object] = {"ledger": policy.server.ledger or policy.server.upstream}
    if tls := policy.server.tls:
        resolved["tls"] = tls.model_copy(update={"cert": path.parent / tls.cert, "key": path.parent / tls.key})
    return policy.model_copy(update={"server": policy.server.model_copy(update=resolved)})
