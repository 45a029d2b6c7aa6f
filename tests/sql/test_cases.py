"""The statements in cases/*.sql. Each follows a line `-- name: NAME [WORD...]`.

With no word, the answer has PostgreSQL's names, types and rows, and costs epsilon but no delta.
  selects   keys are selected, so delta is charged
  near      it holds estimates of ranks, which are within 2%
  shape     only the number of rows is compared
  free      it costs nothing
  SQLSTATE  it is refused at no cost; the words after it are in the message or the hint
"""

import re
from pathlib import Path

import psycopg
import pytest

from tests.support.answers import EXACT, HUGE_EPSILON, assert_same_rows, columns
from tests.support.noise import seeded
from tests.support.proxy import failure


def load():
    for path in sorted((Path(__file__).parent / "cases").glob("*.sql")):
        parts = re.split(r"(?m)^-- name: (\S+) *(.*)\n", path.read_text())
        for name, words, sql in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            yield pytest.param(sql.strip(), words.split(), id=f"{path.stem}.{name}")


def is_refusal(case):
    return any(re.fullmatch(r"\d[\dA-Z]{4}", word) for word in case.values[1][:1])


@pytest.fixture(scope="module")
def spending(shared_proxy):
    """Gives the sums of a session's debits, on days of data too. dp.history would cost as much as the case does."""
    sums = """SELECT coalesce(sum(epsilon), 0), coalesce(sum(delta), 0)
              FROM dpproxy.debits JOIN dpproxy.statements s ON s.id = statement WHERE role = %s"""
    with psycopg.connect(shared_proxy.ledger_url, autocommit=True) as ledger:
        yield lambda session: ledger.execute(sums, [session.info.user]).fetchone()


def is_ordered(sql):
    while sql != (sql := re.sub(r"\([^()]*\)", "", sql)):
        pass
    return "order by" in sql.lower()


@pytest.mark.parametrize(("sql", "words"), [case for case in load() if not is_refusal(case)])
def test_answered(noiseless, plain, spending, sql, words):
    assert set(words) <= {"selects", "near", "shape", "free"}
    before = spending(noiseless)
    answer, truth = noiseless.execute(sql), plain.execute(sql)
    epsilon, delta = (now - then for now, then in zip(spending(noiseless), before, strict=True))
    assert columns(answer) == columns(truth)
    if "shape" in words:
        assert answer.rowcount == truth.rowcount
    else:
        assert_same_rows(truth.fetchall(), answer.fetchall(), 0.02 if "near" in words else EXACT, is_ordered(sql))
    assert epsilon == 0 if "free" in words else 0 < epsilon <= HUGE_EPSILON
    assert (delta > 0) == ("selects" in words), "delta is charged exactly when keys are selected"


@pytest.mark.parametrize(("sql", "words"), [case for case in load() if is_refusal(case)])
def test_refused(noiseless, spending, sql, words):
    before = spending(noiseless)
    error = failure(noiseless, sql)
    assert error is not None, "it was answered"
    assert error.sqlstate == words[0], str(error)
    assert " ".join(words[1:]) in f"{error.diag.message_primary} {error.diag.message_hint}"
    assert error.diag.message_hint or words[0] not in ("42501", "0A000", "54000")
    assert spending(noiseless) == before


@pytest.mark.parametrize("zone", ["Australia/Lord_Howe", "-03:30"])
def test_time_buckets_lose_no_group_in_other_time_zones(noiseless, plain, zone):
    timed = re.compile("joined|date_trunc|epoch")
    cases = [case for case in load() if case.id.startswith("keys.") and not case.values[1]]
    with noiseless.transaction(), plain.transaction():
        for session in (noiseless, plain):
            session.execute(f"SET LOCAL TimeZone = '{zone}'")
        for sql in filter(timed.search, (case.values[0] for case in cases)):
            print(sql)
            assert_same_rows(plain.execute(sql).fetchall(), noiseless.execute(sql).fetchall())


@pytest.mark.slow
@pytest.mark.parametrize("epsilon", [0.01, 1])
def test_every_case_is_answered_with_real_noise(shop, epsilon):
    shop.new_noise = seeded(1)
    with shop.connect(shop.role(daily_epsilon=1000, daily_delta=0.5), epsilon=epsilon, fresh="on") as session:
        errors = {case.id: failure(session, case.values[0]) for case in load() if not is_refusal(case)}
    assert not {name: str(error) for name, error in errors.items() if error}
