"""Top-k selection: its exact distribution, what one person can move, and when a statement uses it."""

import math
import random
from collections import Counter
from fractions import Fraction
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from dpproxy.privacy.mechanisms import ranking
from dpproxy.privacy.mechanisms.mechanism import GAUSSIAN, LAPLACE
from dpproxy.privacy.mechanisms.noise import Noise
from dpproxy.privacy.mechanisms.ranking import SCORE_UNIT, SHORTLIST, Scores, pick_until_stop, rank_listed, stop_rule
from testbed.accountant import accountant_for
from tests.privacy.neighbours import assert_none, errors, open_bench, removal_faults
from tests.privacy.tape import Choices, Shortlist, Tape, taping
from tests.privacy.town import EXTREME, HEAVY, Row, generate, load
from tests.support.proxy import spent

each_mechanism = pytest.mark.parametrize("mechanism", [LAPLACE, GAUSSIAN], ids=str)
each_accounting = pytest.mark.parametrize("accounting", ["sum", "zcdp"])
LISTED = "FROM orders WHERE slot BETWEEN 0 AND 999 GROUP BY 1"


def scores_of(people):
    scores = Scores(caps=1, shortlisted=False)
    scores.add(list(people), [[0, count, count * SCORE_UNIT] for count in people.values()])
    return scores


def chance_of(order, weights):
    left, chance = dict(weights), 1.0
    for key in order:
        chance *= left[key] / sum(left.values())
        del left[key]
    return chance


def assert_follows(seen, chances):
    assert set(seen) <= set(chances)
    expected = [chance * seen.total() for chance in chances.values()]
    assert stats.chisquare([seen[outcome] for outcome in chances], expected).pvalue > 1e-4


def shoppers(people, tags):
    """Person p has tag t unless t * t > 6 * p, so the first tags have the most people. Slots are the same numbers."""
    pairs = [(person, tag) for person in range(10, 10 + people) for tag in range(tags) if tag * tag <= 6 * person]
    values = ({"person": p, "tag": f"t{t}", "slot": t, "amount": 40 / (t + 1) + p % 3} for p, t in pairs)
    return [Row("orders", each["person"], {"id": 10**6 + i, **each}) for i, each in enumerate(values)]


@pytest.mark.parametrize(("paid", "epsilon"), [({"epsilon": 1}, 0.5), ({"rho": Fraction(1, 16)}, 0.5)])
def test_listed_keys_are_picked_as_often_as_the_exponential_mechanism_says(paid, epsilon):
    people, noise = {("a",): 4, ("b",): 3, ("c",): 1}, Noise(random.Random(1).randbytes)
    listed, [loss] = [*people, ("nobody's",)], paid.values()
    seen = Counter(
        frozenset(rank_listed(accountant_for(noise, **paid), scores_of(people), listed, 2, Fraction(loss)).keys)
        for _ in range(1500)
    )
    weights, chances = {key: math.exp(epsilon * people.get(key, 0)) for key in listed}, Counter()
    for order in permutations(listed, 2):
        chances[frozenset(order)] += chance_of(order, weights)
    assert_follows(seen, chances)


@each_mechanism
def test_unlisted_keys_are_picked_as_often_as_the_exponential_mechanism_says(mechanism):
    loss, delta, noise = Fraction(1), Fraction(1, 1000), Noise(random.Random(2).randbytes)
    rule, paid = stop_rule(mechanism, 2, loss, delta), {mechanism.loss_name: loss, "delta": delta}
    above_stop = {"a": 1, "b": -0.5, "c": 0}
    shortlist = {key: 7 + rule.margin + round(people * SCORE_UNIT) for key, people in above_stop.items()}
    seen = Counter(tuple(pick_until_stop(accountant_for(noise, **paid), shortlist, 7, rule)) for _ in range(1500))
    epsilon = {LAPLACE: 0.5, GAUSSIAN: 2}[mechanism] / 1.01
    weights = {"stop": 1} | {key: math.exp(epsilon * people) for key, people in above_stop.items()}
    chances = {order: chance_of(order, weights) for order in permutations(shortlist, 2)}
    chances |= {order: chance_of((*order, "stop"), weights) for order in [(), ("a",), ("b",), ("c",)]}
    assert_follows(seen, chances)


@each_mechanism
@pytest.mark.parametrize("delta", ["1e-30", "1e-6", "0.9"])
@pytest.mark.parametrize("loss", ["0.0001", "1", "1000"])
def test_a_shortlist_of_strays_passes_the_stop_with_less_than_delta(loss, delta, mechanism):
    rule = stop_rule(mechanism, 10, Fraction(loss), Fraction(delta))
    epsilon = float(mechanism.choice_epsilon(rule.loss))
    strays = SHORTLIST * math.exp(epsilon / rule.sensitivity * (2 * SCORE_UNIT - rule.margin))
    assert strays <= float(delta)
    assert epsilon * SCORE_UNIT / rule.sensitivity + math.log1p(strays) <= epsilon


@each_mechanism
def test_a_person_who_changes_a_full_shortlist_stays_within_delta(mechanism, monkeypatch):
    monkeypatch.setattr(ranking, "SHORTLIST", 3)
    rng, loss, delta, with_strays = random.Random(3), Fraction(1), Fraction(1, 100), 0
    for _ in range(100):
        without = {(str(key),): rng.choice([50, 51, 52, 90]) for key in range(7)}
        steps = []
        for people in (without, {key: count + rng.randrange(2) for key, count in without.items()}):
            tape = Tape()
            accountant = accountant_for(tape.new_noise(), **{mechanism.loss_name: loss}, delta=delta)
            with taping():
                ranking.rank_unlisted(accountant, scores_of(people), 2, loss, delta)
            steps += tape.steps[:1]
        a, b = steps
        assert a.moved(b) <= a.sensitivity
        assert max(a.delta(b), b.delta(a)) <= delta
        with_strays += a.scores.keys() != b.scores.keys()
    assert with_strays > 20


@each_mechanism
def test_what_an_early_stop_leaves_buys_more_keys_within_the_price(mechanism):
    loss, delta = Fraction(1, 10), Fraction(1, 10**6)
    needed = stop_rule(mechanism, 20, loss, delta).margin // SCORE_UNIT
    people = {(str(key),): needed * 3 // 4 - key for key in range(30)} | {("top",): 2 * needed}
    runs = []
    for extra in (0, 1):
        runs.append(Tape(*runs))
        accountant = accountant_for(runs[-1].new_noise(), **{mechanism.loss_name: loss}, delta=delta)
        with taping():
            scores = scores_of({key: count + extra for key, count in people.items()} | {("stray",): extra})
            assert len(ranking.rank_unlisted(accountant, scores, 20, loss, delta).keys) >= 5
    pairs = list(zip(runs[0].steps, runs[1].steps, strict=True))
    assert len(pairs) > 1 and sum(a.loss for a, _ in pairs) <= loss
    assert all(a.moved(b) <= a.sensitivity for a, b in pairs)
    assert 0 < sum(b.delta(a) for a, b in pairs) <= delta


def test_forgetting_low_keys_changes_no_shortlist(monkeypatch):
    monkeypatch.setattr(ranking, "_KEPT_BEFORE_PRUNING", 1500)
    rng, pruned, whole = np.random.default_rng(0), Scores(3, shortlisted=True), Scores(3, shortlisted=False)
    for batch in range(4):
        cells = [[rng.integers(3), count, count * SCORE_UNIT] for count in rng.integers(1, 500, 1000)]
        for scores in (pruned, whole):
            scores.add([(f"{batch} {key}",) for key in range(1000)], cells)
    assert len(pruned.keys) < len(whole.keys)
    for cap in range(3):
        bars = [scores.largest(cap, SHORTLIST + 1)[-1] for scores in (pruned, whole)]
        lists = [{k: s for k, s in zip(e.keys, e.by_cap[cap], strict=True) if s > bars[1]} for e in (pruned, whole)]
        assert bars[0] == bars[1]
        assert lists[0] == lists[1]


@each_accounting
def test_one_person_moves_a_ranking_only_as_far_as_is_paid_for(town, accounting):
    statements = [
        f"SELECT slot, sum(amount) {LISTED} ORDER BY 2 DESC LIMIT 2",
        f"SELECT slot, count(DISTINCT person) {LISTED} ORDER BY 2 DESC LIMIT 2",
        "SELECT tag, count(*) FROM orders GROUP BY 1 ORDER BY 2 DESC LIMIT 2",
        "SELECT tag, sum(exact), sum(ratio) FROM orders GROUP BY 1 ORDER BY 3 DESC LIMIT 1",
    ]
    rows = generate(seed=1, people=5) + shoppers(people=100, tags=9)
    with open_bench(town, accounting) as bench:
        bench.session.execute("SET dp.epsilon = 8")
        runs = bench.record(rows, statements)
        assert_none(errors(runs))
        assert [len(run.seen.rows) for run in runs[:3]] == [2, 2, 2]
        assert all(isinstance(step, Choices) for run in runs[:2] for step in run.tape.steps[:3])
        assert all(any(isinstance(step, Shortlist) for step in run.tape.steps) for run in runs[2:])
        assert_none(removal_faults(bench, rows, runs, people=[HEAVY, EXTREME], must_move=True))


@each_accounting
def test_people_with_few_keys_get_the_full_release_for_the_same_price(town, accounting):
    rows = generate(seed=1, people=5) + shoppers(people=100, tags=3)
    with open_bench(town, accounting) as bench:
        bench.session.execute("SET dp.epsilon = 8")
        [run] = bench.record(rows, ["SELECT tag, count(*) FROM orders GROUP BY 1 ORDER BY 2 DESC LIMIT 2"])
        assert len(run.seen.rows) == 2
        assert not any(isinstance(step, Shortlist) for step in run.tape.steps)
        assert_none(removal_faults(bench, rows, [run], people=[HEAVY], must_move=True))


@pytest.fixture
def session(town):
    with town.plain() as upstream:
        load(upstream, shoppers(people=400, tags=12))
    with town.connect(epsilon=4, delta="1e-5") as opened:
        yield opened


@pytest.mark.parametrize(
    "sql", [f"SELECT slot, sum(amount) {LISTED}", "SELECT slot, sum(amount) FROM orders GROUP BY 1"]
)
def test_a_longer_ranking_answers_a_shorter_one(session, sql):
    three = session.execute(f"{sql} ORDER BY 2 DESC LIMIT 3").fetchall()
    assert [slot for slot, _ in three] == [0, 1, 2]
    assert "picked with noise" in session.notices[-1]
    assert session.execute(f"{sql} ORDER BY 2 DESC LIMIT 1 OFFSET 1").fetchall() == three[1:2]
    assert spent(session) == 4
    assert len(session.execute(f"{sql} ORDER BY 2 DESC LIMIT 4").fetchall()) == 4
    assert spent(session) == 8


def test_a_stored_full_release_answers_first(session):
    sql = f"SELECT slot, sum(amount) {LISTED} ORDER BY 2 DESC"
    every = session.execute(sql).fetchall()
    assert session.execute(f"{sql} LIMIT 2").fetchall() == every[:2] != []
    assert spent(session) == 4


@pytest.mark.parametrize(
    ("sql", "is_ranked"),
    [
        (f"SELECT slot, round(sum(amount) / 100, 1) {LISTED} HAVING sum(amount) > 5 ORDER BY 2 DESC, 1 LIMIT 3", True),
        (f"SELECT count(*) FROM orders WHERE slot IN (SELECT slot {LISTED} ORDER BY count(*) DESC LIMIT 3)", True),
        (f"SELECT slot, count(*) {LISTED} ORDER BY 2 LIMIT 3", False),
        (f"SELECT slot, count(*) {LISTED} ORDER BY 1 DESC LIMIT 3", False),
        (f"SELECT slot, avg(amount) {LISTED} ORDER BY 2 DESC LIMIT 3", False),
        (f"SELECT slot, sum(amount) * -1 {LISTED} ORDER BY 2 DESC LIMIT 3", False),
        (f"SELECT slot, count(*) {LISTED} ORDER BY 2 DESC LIMIT 101", False),
        (f"SELECT slot, count(*) {LISTED} HAVING count(*) < 9 ORDER BY 2 DESC LIMIT 3", False),
        (f"SELECT slot, count(*), count(*) / sum(count(*)) OVER () {LISTED} ORDER BY 2 DESC LIMIT 3", False),
        (f"WITH t AS (SELECT slot, count(*) n {LISTED}) SELECT *, (SELECT sum(n) FROM t) FROM t "
         "ORDER BY n DESC LIMIT 3", False),
        ("SELECT status, count(*) FROM orders GROUP BY 1 ORDER BY 2 DESC LIMIT 1", False),
        ("SELECT city, count(*) FROM people GROUP BY 1 ORDER BY 2 DESC LIMIT 3", False),
    ],
)  # fmt: skip
def test_a_ranking_is_used_only_where_it_is_all_that_is_needed(town, sql, is_ranked):
    with town.connect(delta="1e-5") as session:
        assert any("the largest" in line for (line,) in session.execute(f"EXPLAIN {sql}")) is is_ranked


def test_a_ranking_that_falls_short_says_so(session):
    rows = session.execute("SELECT tag, count(*) FROM orders GROUP BY 1 ORDER BY 2 DESC LIMIT 3").fetchall()
    assert len(rows) == 3 and "stood out" not in session.notices[-1]
    session.execute("SET dp.epsilon = 0.3")
    rows = session.execute("SELECT tag, count(*) FROM orders GROUP BY 1 ORDER BY 2 DESC LIMIT 9").fetchall()
    assert f"Only {len(rows)} of the 9 groups asked for stood out" in session.notices[-1]
