"""Remove one person from the statements that intervals, standard errors and centres add mechanisms to. See tape.py."""

import pytest

from tests.privacy.neighbours import assert_none, errors, open_bench, removal_faults
from tests.privacy.tape import Choices
from tests.privacy.town import EXTREME, HEAVY, generate

MEDIAN = "percentile_disc(0.5) WITHIN GROUP (ORDER BY amount)"
STATEMENTS = {
    "gauge": ["SELECT status, dp.low(sum(amount)), dp.high(count(*)) FROM orders GROUP BY 1"],
    "influences": [
        "SELECT status, dp.stderr(sum(amount) / count(DISTINCT person)) FROM orders GROUP BY 1",
        "SELECT dp.stderr(sum(exact) - sum(ratio)), dp.stderr(avg(units)) FROM orders",
    ],
    "ranks": [f"SELECT count(*), dp.low({MEDIAN}), dp.high({MEDIAN}) FROM orders"],
    "far from zero": [
        "SELECT avg(id + 5000000) FROM people",
        "SELECT avg(extract(epoch FROM placed)) FROM orders",
    ],
}


@pytest.mark.parametrize("accounting", ["sum", "zcdp"])
@pytest.mark.parametrize("family", STATEMENTS)
def test_one_person_moves_only_what_is_paid_for(town, family, accounting):
    with open_bench(town, accounting) as bench:
        bench.session.execute("SET dp.epsilon = 60")
        rows = generate(seed=7, people=60)
        runs = bench.record(rows, STATEMENTS[family])
        assert_none(errors(runs))
        assert all(any(None not in row for row in run.seen.rows) for run in runs)
        assert_none(removal_faults(bench, rows, runs, people=[HEAVY, EXTREME], must_move=True))


@pytest.mark.parametrize("accounting", ["sum", "zcdp"])
def test_a_far_quantile_pays_for_its_anchor(town, accounting):
    sql = "SELECT status, percentile_disc(0.99) WITHIN GROUP (ORDER BY amount) FROM orders GROUP BY 1"
    with open_bench(town, accounting) as bench:
        bench.session.execute("SET dp.epsilon = 40")
        rows = generate(seed=7, people=60)
        [run] = bench.record(rows, [sql])
        by_group = [step for step in run.tape.steps if isinstance(step, Choices) and len(step.lists) > 1]
        assert any(min(each.weights) < 1 for step in by_group for each in step.lists), "no prior fades"
        assert_none(removal_faults(bench, rows, [run], people=[HEAVY, EXTREME], must_move=True))
