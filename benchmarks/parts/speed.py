"""Time for a new answer on TPC-H at scale 1, beside plain PostgreSQL and the peers."""

import psycopg

from benchmarks.bench import Bench
from benchmarks.datasets import TPCH_LARGE, TPCH_SMALL
from benchmarks.markdown import duration, print_table
from benchmarks.meters import query, seconds
from benchmarks.peers.declarations import declare
from benchmarks.peers.process import PEER_NAMES, PeerError
from benchmarks.results import DPPROXY, PLAIN, Cell, Results, Row, Table, best_peer, failure, figure, ratio, summarize
from benchmarks.workload import Question

TABLE = "seconds on tpch_large"
RUNS = 3


def saved_seconds(results: Results) -> Table:
    return results.rows(TABLE, (question.name for question in TPCH_LARGE.questions))


def measure(bench: Bench) -> None:
    with (
        bench.serve(TPCH_LARGE) as proxy,
        proxy.connect(fresh=True) as session,
        bench.postgres.connect(TPCH_LARGE.database) as plain,
    ):
        for question in bench.questions(TPCH_LARGE):
            plain.execute(question.sql)  # reads the tables into memory
            timings = {PLAIN: _fastest(bench, plain, question), DPPROXY: _fastest(bench, session, question)}
            if bench.peers:
                timings |= _peer_seconds(bench, question, plain)
            bench.results.record(TABLE, question.name, timings)


def report(results: Results) -> None:
    if table := saved_seconds(results):
        columns = dict.fromkeys((PLAIN, DPPROXY, *PEER_NAMES), duration)
        ratios = {"dpproxy / PostgreSQL": _slowdown, "faster peer / dpproxy": _gain_over_peers}
        print_table(f"Time: {TPCH_LARGE.title}", table, columns, ratios)
        print(f"\ndpproxy's time against plain PostgreSQL's: {summarize(table.values(), _slowdown)}.")
        print(f"The faster peer's time against dpproxy's: {summarize(table.values(), _gain_over_peers)}.")


def _slowdown(row: Row) -> float | None:
    return ratio(figure(row, DPPROXY), figure(row, PLAIN))


def _gain_over_peers(row: Row) -> float | None:
    return ratio(best_peer(row), figure(row, DPPROXY))


def _fastest(bench: Bench, session: psycopg.Connection, question: Question) -> Cell:
    try:
        return min(seconds(query(session, question.sql)) for _ in range(bench.repeats(RUNS)))
    except psycopg.Error as error:
        return failure(error)


def _peer_seconds(bench: Bench, question: Question, plain: psycopg.Connection) -> Row:
    """One run each, on data that the other runs left cached."""
    bench.postgres.load(TPCH_SMALL)
    with bench.postgres.connect(TPCH_SMALL.database) as small:  # the same keys, found ten times sooner
        declaration = declare(question, small, quantile=1)
    declaration.create_view(plain, stored=False)
    timings: Row = {}
    for peer in bench.peers:
        try:
            _, timings[peer.name] = peer.ask(declaration.task(bench.postgres.url(TPCH_LARGE.database)))
        except PeerError as error:
            timings[peer.name] = failure(error)
    return timings
