"""The settings of a client's session that bear on an answer. The mirror keeps them, and is asked for each statement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dpproxy import settings
from dpproxy.errors import unsupported
from dpproxy.mirror.binder import Reading
from dpproxy.policy.file import parse_duration
from dpproxy.quoting import identifier

_READING = ("search_path", "TimeZone", "DateStyle", "IntervalStyle")
# Other values would change what a statement or its restated rows mean.
_REQUIRED = {"array_nulls": "on", "standard_conforming_strings": "on", "transform_null_equals": "off"}
_NAMES = ("client_encoding", "client_min_messages", "statement_timeout", *_READING, *_REQUIRED, *settings.NAMES)
READ_SETTINGS = "SELECT " + ", ".join(f"current_setting('{name}', true)" for name in _NAMES)
"""Gives one row, with client_encoding first."""


@dataclass(frozen=True)
class SessionSettings:
    reading: Reading
    chosen: settings.Settings
    is_quiet: bool
    """Whether notices are unwanted."""
    timeout: float | None
    """statement_timeout, in seconds."""


def understand(role: str, row: Sequence[str | None], unchosen: Mapping[str, str]) -> SessionSettings:
    """From the row of READ_SETTINGS. `unchosen` are dp.* settings with the values that they were given at login."""
    read = dict(zip(_NAMES, row, strict=True))
    for name, needed in _REQUIRED.items():
        if read[name] != needed:
            raise unsupported(f"reading an exposed table with {name} = {read[name]}", f"RESET {name}.")
    chosen = settings.parse_settings({name: read[name] for name in settings.NAMES if read[name] != unchosen.get(name)})
    path, zone, dates, intervals = (read[name] or "" for name in _READING)
    return SessionSettings(
        Reading(path.replace('"$user"', identifier(role)), zone, dates, intervals),
        chosen,
        is_quiet=read["client_min_messages"] in ("warning", "error"),
        timeout=_seconds(read["statement_timeout"]),
    )


def _seconds(text: str | None) -> float | None:
    if text == "0":
        return None
    return int(text.removesuffix("ms")) / 1000 if text and text.endswith("ms") else parse_duration(text)
