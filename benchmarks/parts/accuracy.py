"""Median relative error at epsilon 1: dpproxy, its peers, and the best L1 bound chosen with hindsight."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import psycopg

from benchmarks import hindsight
from benchmarks.bench import Bench
from benchmarks.datasets import HEAVY_TAILS, TPCH_SMALL, Dataset
from benchmarks.markdown import percent, print_table
from benchmarks.peers.declarations import Declaration, declare
from benchmarks.peers.process import PEER_NAMES, PeerError, Worker
from benchmarks.results import (
    DPPROXY,
    HINDSIGHT,
    Cell,
    Results,
    Row,
    Table,
    best_peer,
    failure,
    figure,
    ratio,
    summarize,
)
from benchmarks.workload import Answer, Question

DATASETS = (TPCH_SMALL, *HEAVY_TAILS)

# A question is asked MIN_RUNS times and for MIN_CELLS cells at least, then on until SECONDS or MAX_RUNS is reached.
MIN_RUNS = 3
MIN_CELLS = 21
MAX_RUNS = 201
SECONDS = 1

# Peers are scored with their bounds at each of these quantiles of the data, and keep their best score.
PEER_QUANTILES = {
    TPCH_SMALL: (1,),
    HEAVY_TAILS[0]: (1, 0.99, 0.9),
    HEAVY_TAILS[1]: (1, 0.99, 0.9),
    HEAVY_TAILS[2]: (1, 0.9999, 0.999, 0.99),
}


def saved_errors(results: Results, dataset: Dataset) -> Table:
    return results.rows(_table_name(dataset), (question.name for question in dataset.questions))


def measure(bench: Bench) -> None:
    for dataset in filter(bench.questions, DATASETS):
        with (
            bench.serve(dataset) as proxy,
            proxy.connect(fresh=True) as session,
            bench.postgres.connect(dataset.database) as plain,
        ):
            for question in bench.questions(dataset):
                truth = _ask(plain, question)
                errors = {DPPROXY: _median_error(bench, truth, partial(_ask, session, question))}
                if question.additive:
                    answers = hindsight.simulate(question, plain)
                    errors[HINDSIGHT] = median(error for answer in answers for error in _errors(truth, answer))
                if bench.peers:
                    errors |= _peer_errors(bench, dataset, question, truth, plain)
                bench.results.record(_table_name(dataset), question.name, errors)


def report(results: Results) -> None:
    columns = dict.fromkeys((DPPROXY, *PEER_NAMES, HINDSIGHT), percent)
    ratios = {"better peer / dpproxy": _gain_over_peers, "dpproxy / hindsight": _loss_to_hindsight}
    for dataset in DATASETS:
        if table := saved_errors(results, dataset):
            print_table(f"Median relative error: {dataset.title}", table, columns, ratios)
            print(f"\nThe better peer's error against dpproxy's: {summarize(table.values(), _gain_over_peers)}.")
            print(f"dpproxy's error against the hindsight bound's: {summarize(table.values(), _loss_to_hindsight)}.")


def _table_name(dataset: Dataset) -> str:
    return f"error on {dataset.database}"


def _gain_over_peers(row: Row) -> float | None:
    return ratio(best_peer(row), figure(row, DPPROXY))


def _loss_to_hindsight(row: Row) -> float | None:
    return ratio(figure(row, DPPROXY), figure(row, HINDSIGHT))


def _ask(session: psycopg.Connection, question: Question) -> Answer:
    return question.answer(session.execute(question.sql).fetchall())


def _peer_errors(bench: Bench, dataset: Dataset, question: Question, truth: Answer, plain: psycopg.Connection) -> Row:
    def score(declaration: Declaration, peer: Worker) -> Cell:
        task = declaration.task(bench.postgres.url(dataset.database))
        return _median_error(bench, truth, lambda: declaration.answer(peer.ask(task)[0]))

    scores = []
    for quantile in PEER_QUANTILES[dataset]:
        declaration = declare(question, plain, quantile)
        declaration.create_view(plain, stored=True)
        with ThreadPoolExecutor() as pool:
            scores.append(list(pool.map(partial(score, declaration), bench.peers)))
    return {
        peer.name: min((cell for cell in cells if not isinstance(cell, str)), default=cells[0])
        for peer, *cells in zip(bench.peers, *scores, strict=True)
    }


def _median_error(bench: Bench, truth: Answer, ask: Callable[[], Answer]) -> Cell:
    errors: list[float] = []
    deadline = time.monotonic() + SECONDS * bench.effort
    for runs in range(1, bench.repeats(MAX_RUNS) + 1):
        try:
            errors += _errors(truth, ask())
        except (psycopg.Error, PeerError) as error:
            return failure(error)
        if runs >= bench.repeats(MIN_RUNS) and len(errors) >= bench.repeats(MIN_CELLS) and time.monotonic() > deadline:
            break
    return median(errors)


def _errors(truth: Answer, answer: Answer) -> list[float]:
    """The relative error of each true cell. A missing cell scores 1; a count is off by at least a half."""
    errors = []
    for key, exact_values in truth.items():
        for exact, given in zip(exact_values, answer.get(key, [None] * len(exact_values)), strict=True):
            floor = 0.5 if isinstance(exact, int) else 1e-9  # keeps ratios and log scales finite
            errors.append(1 if given is None else max(abs(float(given) - float(exact)), floor) / abs(float(exact)))
    return errors
