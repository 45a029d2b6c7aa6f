"""The yardstick: L1 clipping and Laplace noise, with each bound chosen after seeing the data, at no cost."""

import numpy as np
import psycopg

from benchmarks.workload import EPSILON, Answer, Question

TRIALS = 400
CANDIDATES = 120


def simulate(question: Question, connection: psycopg.Connection) -> list[Answer]:
    """Simulate answers to an additive question. Its sums share epsilon equally, and each gets its own best bound."""
    columns = ", ".join(["person", *question.key_columns])
    sums = ", ".join(f"sum({column})" for column in question.term_columns)
    cells = connection.execute(f"select {columns}, {sums} from ({question.flat_rows}) r group by {columns}").fetchall()
    first_sum = 1 + len(question.keys)
    index_of: dict[tuple[object, ...], int] = {}
    groups = np.array([index_of.setdefault(cell[1:first_sum], len(index_of)) for cell in cells])
    _, people = np.unique([cell[0] for cell in cells], return_inverse=True)

    random, epsilon = np.random.default_rng(seed=0), EPSILON / len(question.terms)
    noisy = {
        term: _noisy_sums(people, groups, np.array([cell[column] for cell in cells]), epsilon, random)
        for column, term in enumerate(question.terms, start=first_sum)
    }
    return [
        {
            key: question.measures_from({term: noisy[term][trial, group] for term in noisy})
            for key, group in index_of.items()
        }
        for trial in range(TRIALS)
    ]


def _noisy_sums(
    people: np.ndarray, groups: np.ndarray, values: np.ndarray, epsilon: float, random: np.random.Generator
) -> np.ndarray:
    """Each group's noisy sum in each trial, under the bound with the lowest median relative error."""
    norms, exact = np.bincount(people, np.abs(values)), np.bincount(groups, values)

    def release(bound: float, noise: np.ndarray) -> np.ndarray:
        kept = bound / np.maximum(norms, bound)
        return np.bincount(groups, values * kept[people]) + noise * bound / epsilon

    # Candidates are dense in the upper tail, where the best bound lies. Choosing and scoring use separate noise.
    shares_clipped = np.append(0, np.geomspace(1 / len(norms), 1, CANDIDATES))
    candidates = np.unique(np.quantile(norms[norms > 0], 1 - shares_clipped))
    choosing, scoring = random.laplace(size=(2, TRIALS, len(exact)))
    best = min(candidates, key=lambda bound: np.median(np.abs(release(bound, choosing) / exact - 1)))
    return release(best, scoring)
