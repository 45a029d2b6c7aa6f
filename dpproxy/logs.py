"""The server's log: one JSON object a line. No password, statement text or value from a row goes into it."""

import json
import logging
from datetime import UTC, datetime

import psycopg

_logger = logging.getLogger("dpproxy")
# Connections, logins, rights, resources and shutdowns. The messages of other errors can quote a cell.
_SAFE_STATES = ("08", "25", "28", "3D", "40001", "42501", "53", "57")


def log(event: str, level: int = logging.INFO, /, **fields: object) -> None:
    if _logger.isEnabledFor(level):
        head = {
            "at": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "level": logging.getLevelName(level).lower(),
        }
        _logger.log(level, json.dumps({**head, "event": event, **fields}, default=str))


def log_database_error(event: str, error: psycopg.Error) -> None:
    safe = error.sqlstate is None or error.sqlstate.startswith(_SAFE_STATES)
    cause = (error.diag.message_primary or str(error)) if safe else type(error).__name__
    log(event, logging.ERROR, sqlstate=error.sqlstate, cause=cause)
