"""Reporting the proxy's own faults to the operator."""

import logging
import traceback

from dpproxy.logs import log


def log_bug(error: Exception) -> None:
    """The exception's own text is left out, because it could hold a value from a row."""
    log("internal error", logging.ERROR, kind=type(error).__name__, trace=traceback.format_tb(error.__traceback__))
