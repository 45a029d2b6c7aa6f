"""Costs of running the proxy: logging in, idle sessions, many sessions at once, and a long history."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import psycopg

from benchmarks.bench import Bench
from benchmarks.datasets import SYNTHETIC
from benchmarks.markdown import duration, megabytes, number, print_table
from benchmarks.meters import median_seconds, proportional_bytes, query, seconds
from benchmarks.proxy import LEDGER, Proxy
from benchmarks.results import DPPROXY, PLAIN, Results
from benchmarks.workload import SMALL_QUERY

CONNECTING = "connecting"
IDLE = "memory of an idle session"
CROWD = "sessions at once"
HISTORY = "length of history"
ROUNDS = 50
SESSIONS = 200
HISTORY_ROWS = (10, 1_000_000)


def measure(bench: Bench) -> None:
    with bench.serve(SYNTHETIC) as proxy:
        _measure_connecting(bench, proxy)
        _measure_crowd(bench, proxy)
    with bench.serve(SYNTHETIC) as proxy:
        _measure_history(bench, proxy)


def report(results: Results) -> None:
    print_table("Time to connect", results.table(CONNECTING), {PLAIN: duration, DPPROXY: duration})
    print_table("Memory of an idle session", results.table(IDLE), {"PSS": megabytes})
    crowd_columns = {"sessions": number, "answered": number, "to connect": duration, "to answer": duration}
    print_table("Many sessions, each asking for a new answer at once", results.table(CROWD), crowd_columns)
    history_columns = {"new answer": duration, "dp.budget": duration}
    print_table("Time with a long history", results.table(HISTORY), history_columns)


def _measure_connecting(bench: Bench, proxy: Proxy) -> None:
    def log_in(url: str) -> None:
        with psycopg.connect(url, autocommit=True) as session:
            session.execute("select 1")

    actions = [partial(log_in, bench.postgres.url(SYNTHETIC.database)), partial(log_in, proxy.url)]
    direct, proxied = median_seconds(actions, bench.repeats(ROUNDS))
    bench.results.record(CONNECTING, "SCRAM login and select 1", {PLAIN: direct, DPPROXY: proxied})


def _measure_crowd(bench: Bench, proxy: Proxy) -> None:
    sessions: list[psycopg.Connection] = []
    answered: list[bool] = []
    with proxy.connect(fresh=True) as first:
        first.execute(SMALL_QUERY)  # what the proxy loads once is no session's memory
    memory_before = proportional_bytes(proxy.pid)

    with ExitStack() as stack, ThreadPoolExecutor(SESSIONS) as pool:
        opening = (stack.enter_context(proxy.connect(fresh=True)) for _ in range(SESSIONS))
        to_connect = seconds(lambda: sessions.extend(opening))
        backends = [session.execute("select pg_backend_pid()").fetchall()[0][0] for session in sessions]
        _record_memory(bench, "after login", proportional_bytes(proxy.pid) - memory_before, backends)
        to_answer = seconds(lambda: answered.extend(pool.map(_is_answered, sessions)))
        _record_memory(bench, "after an answer", proportional_bytes(proxy.pid) - memory_before, backends)

    figures = {"sessions": SESSIONS, "answered": sum(answered), "to connect": to_connect, "to answer": to_answer}
    bench.results.record(CROWD, "in all", figures)


def _record_memory(bench: Bench, when: str, proxy_growth: int, backends: list[int]) -> None:
    bench.results.record(IDLE, f"proxy, {when}", {"PSS": proxy_growth / SESSIONS})
    bench.results.record(IDLE, f"mirror backend, {when}", {"PSS": sum(map(proportional_bytes, backends)) / SESSIONS})


def _is_answered(session: psycopg.Connection) -> bool:
    try:
        session.execute(SMALL_QUERY)
    except psycopg.Error:
        return False
    return True


def _measure_history(bench: Bench, proxy: Proxy) -> None:
    """A debit cannot be timed alone from outside, so time the smallest statement that makes one."""
    with proxy.connect(fresh=True) as session, bench.postgres.connect(LEDGER) as ledger:
        actions = [query(session, SMALL_QUERY), query(session, "select * from dp.budget")]
        session.execute(SMALL_QUERY)
        for rows in HISTORY_ROWS:
            _lengthen_history(ledger, rows)
            new, budget = median_seconds(actions, bench.repeats(ROUNDS))
            bench.results.record(HISTORY, f"from {rows:,} rows", {"new answer": new, "dp.budget": budget})


def _lengthen_history(ledger: psycopg.Connection, rows: int) -> None:
    """Add copies of the role's first statement, each with a debit of nothing, until it has this many."""
    ledger.execute(
        """
        with copies as (
            insert into dpproxy.statements (role, query, outcome)
            select role, query, outcome
            from (select * from dpproxy.statements order by id limit 1) as first,
                generate_series(1, %s - (select count(*) from dpproxy.statements))
            returning id
        )
        insert into dpproxy.debits (statement, release, epsilon, delta, rho, undated, days, is_new)
        select id, gen_random_uuid(), 0, 0, 0, true, '{}', true from copies
        """,
        [rows],
    )
    ledger.execute("vacuum analyze")
    ledger.execute("checkpoint")  # so that writing these rows out does not slow the timed commits
