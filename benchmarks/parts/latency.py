"""A small query, new and reused: its latency against a plain scan, and answers per second."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg

from benchmarks.bench import Bench
from benchmarks.datasets import SYNTHETIC
from benchmarks.markdown import duration, number, print_table, times
from benchmarks.meters import median_seconds, query
from benchmarks.proxy import Proxy
from benchmarks.results import Results
from benchmarks.workload import SMALL_QUERY, SMALL_SCAN

LATENCY = "latency"
THROUGHPUT = "answers per second"
ROUNDS = 200
SECONDS = 2
CLIENTS = {"1 client": 1, "16 clients": 16}


def measure(bench: Bench) -> None:
    with bench.serve(SYNTHETIC) as proxy:
        _measure_latency(bench, proxy)
        for name, fresh in (("new answer", True), ("reused answer", False)):
            rates = {label: _rate(proxy, clients, fresh, SECONDS * bench.effort) for label, clients in CLIENTS.items()}
            bench.results.record(THROUGHPUT, name, rates)


def report(results: Results) -> None:
    print_table("Latency of a small query", results.table(LATENCY), {"median": duration, "against the scan": times})
    print_table("Answers per second", results.table(THROUGHPUT), dict.fromkeys(CLIENTS, number))


def _measure_latency(bench: Bench, proxy: Proxy) -> None:
    with (
        bench.postgres.connect(SYNTHETIC.database) as plain,
        proxy.connect(fresh=True) as paying,
        proxy.connect(fresh=False) as reusing,
    ):
        actions = [query(plain, SMALL_SCAN), query(paying, SMALL_QUERY), query(reusing, SMALL_QUERY)]
        scan, new, reused = median_seconds(actions, bench.repeats(ROUNDS))
    for name, taken in (("plain scan of 6,000 rows", scan), ("new answer", new), ("reused answer", reused)):
        bench.results.record(LATENCY, name, {"median": taken, "against the scan": taken / scan})


def _rate(proxy: Proxy, clients: int, fresh: bool, seconds: float) -> float:
    """Answers per second when each client asks again as soon as it is answered."""

    def keep_asking(session: psycopg.Connection) -> int:
        answers = 0
        while time.perf_counter() < start + seconds:
            session.execute(SMALL_QUERY).fetchall()
            answers += 1
        return answers

    with ExitStack() as stack, ThreadPoolExecutor(clients) as pool:
        sessions = [stack.enter_context(proxy.connect(fresh=fresh)) for _ in range(clients)]
        list(pool.map(lambda session: session.execute(SMALL_QUERY), sessions))  # warms each session
        start = time.perf_counter()
        return sum(pool.map(keep_asking, sessions)) / (time.perf_counter() - start)
