"""dpproxy budget, and what its limits do to statements."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from fractions import Fraction

import pytest

from tests.operator.ledgers import age_spending
from tests.support.proxy import failure, spent, value

COUNT = "SELECT count(*) FROM customers"
BY_CITY = "SELECT city, count(*) FROM customers GROUP BY 1"


def state(session, sql):
    error = failure(session, sql)
    return error and error.sqlstate


@pytest.mark.parametrize(
    ("option", "text", "words"),
    [
        ("--epsilon", "0", "must be positive"),
        ("--epsilon", "-1", "must be positive"),
        ("--epsilon", "1e-9", "at least 1e-06"),
        ("--epsilon", "inf", "not a finite number"),
        ("--epsilon", "1e999", "more than 40 digits"),
        ("--daily-epsilon", "NaN", "not a finite number"),
        ("--query-epsilon", "0,5", "not a number such as 0.5"),
        ("--max-query-epsilon", "", "not a number"),
        ("--max-query-epsilon", "0.5", "every statement would be refused"),
        ("--delta", "1", "below 1"),
        ("--daily-delta", "-1e-9", "at least 0"),
        ("--renew", "year", "is not one of"),
    ],
)
def test_a_bad_value_is_explained_and_changes_nothing(proxy, operator, option, text, words):
    role = proxy.role(epsilon=3)
    before = operator.balance(role)
    message = operator.fails("budget", "set", role, "--daily-delta", "1e-9", option, text)
    assert option in message
    assert words in message
    assert operator.balance(role) == before


def test_a_command_with_no_limit_or_no_role_is_explained(proxy, operator):
    assert "at least one limit" in operator.fails("budget", "set", proxy.role())
    assert "at least one limit" in operator.fails("budget", "cap")
    assert "Name a role" in operator.fails("budget", "set", "", "--epsilon", 1)
    assert "There is no role" in operator.fails("budget", "set", "nobody", "--epsilon", 1)
    assert "There is no role" in operator.fails("budget", "show", "")
    assert "must be positive" in operator.fails("budget", "cap", "--epsilon", 0)


def test_limits_that_are_left_out_stay_and_none_removes_one(proxy, operator):
    role = proxy.role(epsilon=4, delta="1e-6", max_query_epsilon=2, renew="day")
    done = operator.run("budget", "set", role, "--query-epsilon", "none", "--renew", "never")
    assert done.out.splitlines() == [
        f"The budget of {role} is now: --epsilon 4 --delta 1e-06 --max-query-epsilon 2",
        "A statement costs epsilon 0.4 unless dp.epsilon is set.",
        "Accounting: Laplace noise, with costs added (sum). What is left lasts 10 statements.",
        "A count of people will have noise with a standard deviation of 3.5.",
    ]
    assert done.err == ""


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--epsilon", 50], "--epsilon 50 is weak"),
        (["--daily-delta", 0.01], "--daily-delta 0.01 is weak"),
        (["--epsilon", 0.5], "--query-epsilon is above --epsilon"),
        (["--daily-epsilon", 1], "without --daily-delta"),
    ],
)
def test_weak_or_awkward_limits_get_a_warning(proxy, operator, options, words):
    assert words in operator.run("budget", "set", proxy.role(), *options).err


@pytest.mark.parametrize(("option", "words"), [("--query-epsilon", "wins over"), ("--max-query-epsilon", "refuses")])
def test_a_roles_own_epsilon_is_told_with_its_budget(proxy, operator, option, words):
    done = operator.run("budget", "set", proxy.role(query_epsilon=None, settings={"dp.epsilon": "0.5"}), option, 0.2)
    assert "A statement costs epsilon 0.5 " in done.out
    assert words in done.err


def test_a_change_takes_effect_in_open_sessions_and_keeps_the_spending(proxy, operator):
    role = proxy.role(epsilon=5)
    with proxy.connect(role, fresh="on") as session:
        session.execute(COUNT)
        operator.run("budget", "set", role, "--epsilon", 0.5)
        assert state(session, COUNT) == "53400"
        assert session.execute("SELECT epsilon_spent, epsilon_left FROM dp.budget").fetchone() == (1, 0)
        operator.run("budget", "set", role, "--epsilon", 2)
        assert [state(session, COUNT) for _ in range(2)] == [None, "53400"]


def test_the_hint_names_an_epsilon_that_is_affordable(proxy):
    with proxy.connect(proxy.role(epsilon="0.666666666666666"), fresh="on") as session:
        advice = failure(session, COUNT).diag.message_hint.partition(" or less")[0]
        session.execute(advice)
        session.execute(COUNT)
        assert failure(session, COUNT).diag.message_hint.startswith("Repeat an earlier question")


def test_the_largest_epsilon_of_a_role_holds(proxy):
    with proxy.connect(proxy.role(max_query_epsilon=2), epsilon=2) as session:
        assert (state(session, "SET dp.epsilon = 2.01") or state(session, COUNT)) == "22023"
        assert spent(session) == 0


def test_delta_is_charged_only_for_selected_keys_and_runs_out(proxy):
    with proxy.connect(proxy.role(delta="2e-7"), delta="1e-7", fresh="on") as session:
        assert [state(session, sql) for sql in (COUNT, BY_CITY, BY_CITY, BY_CITY, COUNT)] == [None] * 3 + [
            "53400",
            None,
        ]
        assert (spent(session), value(session, "SELECT delta_left FROM dp.budget")) == (4, 0)


def test_the_default_delta_lasts_as_long_as_epsilon(proxy):
    with proxy.connect(proxy.role(epsilon=3, delta="1e-6"), fresh="on") as session:
        assert [state(session, BY_CITY) for _ in range(3)] == [None] * 3


def test_a_role_without_delta_is_told_so(proxy):
    with proxy.connect(proxy.role(delta=None), delta="1e-7") as session:
        assert "--delta" in failure(session, BY_CITY).diag.message_hint


@pytest.mark.parametrize(("period", "days"), [("day", 1), ("week", 7), ("month", 31)])
def test_a_renewed_budget_starts_afresh_and_shows_the_lifetime_total(proxy, operator, ledger, period, days):
    role = proxy.role(epsilon=1, renew=period)
    with proxy.connect(role, fresh="on") as session:
        session.execute(COUNT)
        assert "It renews at" in failure(session, COUNT).diag.message_hint
        age_spending(ledger, days)
        assert [state(session, COUNT) for _ in range(2)] == [None, "53400"]
        now, renews_at, *totals = session.execute(
            "SELECT now(), renews_at, epsilon_spent, epsilon_lifetime FROM dp.budget"
        ).fetchone()
    assert totals == [1, 2]
    assert now < renews_at <= now + timedelta(days)
    assert datetime.fromisoformat(operator.balance(role)["renews_at"]) == renews_at
    operator.run("budget", "set", role, "--renew", "never")
    assert operator.balance(role)["epsilon_spent"] == 2


def test_the_cap_counts_earlier_spending_and_keeps_its_balance_to_itself(proxy, operator):
    with proxy.connect(fresh="on") as one, proxy.connect(fresh="on") as other:
        one.execute(COUNT)
        operator.run("budget", "cap", "--epsilon", "2.375")
        other.execute(COUNT)
        error = failure(other, COUNT)
        assert error.sqlstate == "53400"
        assert not any(map(str.isdigit, error.diag.message_primary + error.diag.message_hint))
        assert (spent(other), operator.cap()["epsilon_left"]) == (1, 0.375)
        operator.run("budget", "cap", "--clear")
        assert state(other, COUNT) is None
    assert (operator.cap()["epsilon_limit"], operator.cap()["epsilon_spent"]) == (None, 3)


def test_neither_renewal_nor_removal_gives_the_cap_anything_back(proxy, operator, ledger):
    role = proxy.role(renew="day")
    operator.run("budget", "cap", "--epsilon", 1)
    with proxy.connect(role, fresh="on") as session:
        session.execute(COUNT)
        age_spending(ledger, 40)
        assert state(session, COUNT) == "53400"
    operator.run("role", "remove", role)
    with proxy.connect(fresh="on") as session:
        assert state(session, COUNT) == "53400"


def test_a_spent_cap_on_delta_leaves_public_keys_open(proxy, operator):
    operator.run("budget", "cap", "--delta", 0)
    with proxy.connect() as session:
        assert [state(session, sql) for sql in (BY_CITY, COUNT)] == ["53400", None]


def test_racing_sessions_spend_exactly_the_budget(proxy):
    role = proxy.role(epsilon="1.3", query_epsilon="0.1")

    def ask(_):
        with proxy.connect(role, fresh="on") as session:
            return [state(session, COUNT) for _ in range(4)]

    with ThreadPoolExecutor(6) as threads:
        states = [each for some in threads.map(ask, range(6)) for each in some]
    assert (states.count(None), states.count("53400")) == (13, 11)
    with proxy.connect(role) as session:
        assert spent(session) == Fraction("1.3")


def test_show_draws_what_is_spent(proxy, operator):
    role = proxy.role(epsilon=5, delta="1e-6", daily_epsilon=4)
    with proxy.connect(role, fresh="on") as session:
        session.execute(COUNT)
        for last in ("03", "02"):
            session.execute(f"SELECT count(*) FROM visits WHERE at >= '2026-03-01' AND at < '2026-03-{last}'")

    def lines(*arguments):
        return [" ".join(line.split()) for line in operator.run("budget", "show", *arguments).out.splitlines()]

    assert lines()[1:] == [
        f"{role} in all ██░░░░░░░░ 1 of 5 4 0 of 1e-06 1",
        "data of 2026-03-01 █████░░░░░ 2 of 4 2 0",
        "(all roles) in all 1 no cap 0 1",
        "data of 2026-03-01 2 no cap 0",
    ]
    assert "data of 2026-03-02 ██░░░░░░░░ 1 of 4 3 0" in lines(role)
    second_day = {"day": "2026-03-02", "epsilon_spent": 1, "delta_spent": 0, "rho_spent": 0}
    assert operator.balance(role)["days"][1] == second_day


def test_show_marks_epsilons_that_are_converted_at_different_deltas_and_gives_their_rho(proxy, operator):
    role = proxy.role(epsilon=3, delta="1e-6", query_epsilon="0.4", accounting="zcdp")
    with proxy.connect(role) as session:
        session.execute(COUNT)
    own, cap = operator.balance(role), operator.cap()
    assert cap["epsilon_spent"] < own["epsilon_spent"]
    assert cap["rho_spent"] == own["rho_spent"] == 0.08
    heading, *rows, note = (" ".join(line.split()) for line in operator.run("budget", "show").out.splitlines())
    assert heading.endswith("lifetime rho spent")
    assert rows == [
        f"{role} in all, zcdp █████░░░░░ {own['epsilon_spent']:g}* of 3 54.4%, 1 statement 5e-07 of 1e-06 "
        f"{own['epsilon_spent']:g}* 0.08",
        f"(all roles) in all {cap['epsilon_spent']:g}* no cap 1e-06 {cap['epsilon_spent']:g}* 0.08",
    ]
    assert note.startswith("* Converted from rho") and "compare these rows by rho" in note
