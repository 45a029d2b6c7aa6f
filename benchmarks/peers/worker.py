"""The loop inside a peer's process: one JSON request a line in, one JSON reply a line out."""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

SCHEMA = "peer"
VIEW = "flat_rows"

Ask = Callable[[], Sequence[Sequence[Any]]]


@dataclass(frozen=True)
class Task:
    """A statement over the view SCHEMA.VIEW, and what is declared about that view."""

    url: str
    sql: str
    epsilon: float
    delta: float
    keys: dict[str, list[str]]  # each key column's public values
    values: list[str]  # columns declared to lie in [-1, 1]
    max_rows: int  # of one person
    max_row_norm: float  # the L2 norm of one person's row counts over the groups


def serve(prepare: Callable[[Task], Ask]) -> None:
    """Answer each request with the rows and the time taken, or with the peer's error."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # peers print, which must not reach the replies
    prepared_for, ask = None, None
    for request in sys.stdin:
        try:
            if ask is None or request != prepared_for:
                ask, prepared_for = prepare(Task(**json.loads(request))), request
            start = time.perf_counter()
            rows = [list(row) for row in ask()]
            reply = {"rows": rows, "seconds": time.perf_counter() - start}
        except KeyboardInterrupt:
            return
        except BaseException as error:  # a Rust panic is not an Exception
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply, default=float), file=replies, flush=True)
