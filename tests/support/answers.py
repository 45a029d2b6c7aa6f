"""Comparing the proxy's answers, with the noise taken out, to plain PostgreSQL's."""

import datetime
from decimal import Decimal

HUGE_EPSILON = 10**6
# Sums are exact, but means and the like are shown to ten digits, and a float4 has seven.
EXACT = 1e-6
_FIRST_USER_OID = 16384


def columns(cursor):
    """Names and types. An enum's OID is the mirror's own, so all that a user defined count as one type."""
    return [(column.name, min(column.type_code, _FIRST_USER_OID)) for column in cursor.description]


def is_close(true, got, tolerance):
    if true is None or got is None or true == got:
        return true == got
    if isinstance(true, list):
        return len(true) == len(got) and all(is_close(a, b, tolerance) for a, b in zip(true, got, strict=True))
    if isinstance(true, datetime.timedelta):
        return is_close(true.total_seconds(), got.total_seconds(), tolerance)
    if isinstance(true, datetime.date):
        return abs(true - got) <= tolerance * datetime.timedelta(days=100) - datetime.timedelta(seconds=9)
    if isinstance(true, bool) or not isinstance(true, int | float | Decimal):
        return False
    return abs(float(true) - float(got)) <= tolerance * max(abs(float(true)), 1)


def assert_same_rows(true_rows, rows, tolerance=EXACT, ordered=False):
    unmatched, missing = [list(row) for row in rows], []
    for true in map(list, true_rows):
        candidates = unmatched[:1] if ordered else unmatched
        if true in candidates:
            unmatched.remove(true)
        elif (near := next((row for row in candidates if is_close(true, row, tolerance)), None)) is not None:
            unmatched.remove(near)
        else:
            missing.append(true)
    assert not missing and not unmatched, f"of {len(true_rows)} rows, missing {missing[:3]}, extra {unmatched[:3]}"
