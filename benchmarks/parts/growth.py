"""Time, and the peak memory of the proxy's process, when rows, groups or sessions grow tenfold."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace

import psycopg

from benchmarks.bench import Bench
from benchmarks.datasets import SYNTHETIC, TPCH_LARGE, TPCH_SMALL, Dataset
from benchmarks.markdown import duration, megabytes, print_table, times
from benchmarks.meters import Action, median_seconds, peak_resident_bytes, query
from benchmarks.results import DPPROXY, PLAIN, Results
from benchmarks.workload import TPCH

LOADS = "growth: loads"
FACTORS = "growth: factors"
MEMORY = "proxy's peak memory"
ROUNDS = 3


@dataclass(frozen=True)
class Load:
    name: str
    dataset: Dataset
    sql: str
    sessions: int = 1


_SQL = {question.name: question.sql for question in TPCH}
_ROWS = Load("150,000 orders", TPCH_SMALL, _SQL["nations"])
_SESSIONS = Load("4 sessions", TPCH_SMALL, _SQL["revenue"], sessions=4)
STEPS = {
    "rows": (_ROWS, replace(_ROWS, name="1,500,000 orders", dataset=TPCH_LARGE)),
    "groups": (
        Load("1,000 groups", SYNTHETIC, "select site_id, count(*) from clicks group by 1"),
        Load("10,000 groups", SYNTHETIC, "select page_id, count(*) from clicks group by 1"),
    ),
    "sessions": (_SESSIONS, replace(_SESSIONS, name="40 sessions", sessions=40)),
}


def measure(bench: Bench) -> None:
    for what, loads in STEPS.items():
        before, after = (_measure_load(bench, load) for load in loads)
        bench.results.record(FACTORS, what, {column: after[column] / before[column] for column in before})


def report(results: Results) -> None:
    columns = {PLAIN: duration, DPPROXY: duration, MEMORY: megabytes}
    print_table("Time and memory under load", results.table(LOADS), columns)
    print_table("Growth when the load grows tenfold", results.table(FACTORS), dict.fromkeys(columns, times))


def _measure_load(bench: Bench, load: Load) -> dict[str, float]:
    """Time until every session has its answer. Each load gets a new proxy, so that peaks do not carry over."""

    def all_at_once(sessions: list[psycopg.Connection]) -> Action:
        return lambda: list(pool.map(lambda session: query(session, load.sql)(), sessions))

    with bench.serve(load.dataset) as proxy, ExitStack() as stack, ThreadPoolExecutor(load.sessions) as pool:
        plain = [stack.enter_context(bench.postgres.connect(load.dataset.database)) for _ in range(load.sessions)]
        private = [stack.enter_context(proxy.connect(fresh=True)) for _ in range(load.sessions)]
        direct, proxied = median_seconds([all_at_once(plain), all_at_once(private)], bench.repeats(ROUNDS))
        figures = {PLAIN: direct, DPPROXY: proxied, MEMORY: peak_resident_bytes(proxy.pid)}
    bench.results.record(LOADS, load.name, figures)
    return figures
