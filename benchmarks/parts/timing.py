"""The timing channel: how well one response time tells whether a person with many rows is in the data."""

import random

import numpy as np

from benchmarks.bench import Bench
from benchmarks.datasets import SYNTHETIC
from benchmarks.markdown import duration, percent, print_table
from benchmarks.meters import query, seconds
from benchmarks.results import Results

TABLE = "timing channel"
WITHOUT, WITH, SLOWER = "median without", "median with", "slower with the person"
ROUNDS = 40
MIN_RESPONSE_TIMES = ("0s", "0.2s")
BASELINE = "visits"
NEIGHBOURS = {"visits_plus_1000": "1,000 rows", "visits_plus_100000": "100,000 rows"}


def measure(bench: Bench) -> None:
    for padding in MIN_RESPONSE_TIMES:
        timings: dict[str, list[float]] = {table: [] for table in (BASELINE, *NEIGHBOURS)}
        with bench.serve(SYNTHETIC, padding) as proxy, proxy.connect(fresh=True) as session:
            actions = {table: query(session, f"select count(*), sum(minutes) from {table}") for table in timings}
            for warm_up in actions.values():
                warm_up()
            for _ in range(bench.repeats(ROUNDS)):
                for table in random.sample(list(actions), len(actions)):
                    timings[table].append(seconds(actions[table]))
        for table, size in NEIGHBOURS.items():
            slower = np.greater.outer(timings[table], timings[BASELINE]).mean()
            figures = {WITHOUT: np.median(timings[BASELINE]), WITH: np.median(timings[table]), SLOWER: slower}
            bench.results.record(TABLE, f"a person with {size}, min_response_time {padding}", figures)


def report(results: Results) -> None:
    if table := results.table(TABLE):
        print_table("Timing channel", table, {WITHOUT: duration, WITH: duration, SLOWER: percent})
        print("\nThe last column is the share of pairs of responses in which the one with the person took longer")
        print("(the area under the ROC curve): 50% tells nothing, and 0% or 100% tells all.")
