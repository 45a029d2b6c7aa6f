"""Daily budgets and grain: a statement pays on the days that it reads, and reads no other."""

from fractions import Fraction

import pytest

from tests.support.commands import Operator
from tests.support.noise import NoNoise, seeded
from tests.support.proxy import SHOP_POLICY, Proxy, failure, spent, value

DAILY = {"daily_epsilon": 10**6, "daily_delta": "0.1"}


def visits(first, last, select="count(*)"):
    return f"SELECT {select} FROM visits WHERE at >= '2026-03-{first}' AND at < '2026-03-{last}'"


def days_spent(session):
    return {day.day: Fraction(epsilon) for day, epsilon, _ in session.execute("SELECT * FROM dp.daily_budget")}


def assert_pays_and_counts(proxy, where, days, session_zone="UTC", policy_zone="UTC"):
    proxy.new_noise = NoNoise
    seen = f"(SELECT date_trunc('hour', at, '{policy_zone}') AS at, page FROM visits WHERE customer_id IS NOT NULL) v"
    with proxy.connect(proxy.role(**DAILY), epsilon=1000) as session, proxy.plain() as plain:
        for each in (session, plain):
            each.execute(f"SET TimeZone = '{session_zone}'")
        truth = value(plain, f"SELECT count(*) FROM {seen} WHERE {where}")
        assert value(session, f"SELECT count(*) FROM visits WHERE {where}") == pytest.approx(truth, abs=2)
        assert (days_spent(session), spent(session)) == (dict.fromkeys(days, 1000), 0)


@pytest.mark.parametrize(
    ("where", "days"),
    [
        ("at >= '2026-03-02' AND at < '2026-03-03'", [2]),
        ("at BETWEEN '2026-03-02' AND '2026-03-03'", [2, 3]),
        ("at >= '2026-03-01 23:00' AND at < '2026-03-02 01:00'", [1, 2]),
        ("at >= '2026-03-02 00:00+09' AND at < '2026-03-03 00:00+09'", [1, 2]),
        ("at >= date '2026-03-04' - 2 AND at < timestamp '2026-03-02' + interval '1 day'", [2]),
        ("at = '2026-03-04 10:00'", [4]),
        ("at::date = '2026-03-02'", [2]),
        ("at::date IN ('2026-03-01', '2026-03-04')", [1, 4]),
        ("at::date = '2026-03-01' OR (at::date = '2026-03-05' AND page = '/pay')", [1, 5]),
        ("date_trunc('day', at) = '2026-03-03'", [3]),
        ("(at AT TIME ZONE 'Asia/Tokyo')::date = '2026-03-03'", [2, 3]),
        ("at >= '2026-03-20' AND at < '2026-03-21'", [20]),
    ],
)
def test_a_statement_pays_on_the_days_that_it_covers(proxy, where, days):
    assert_pays_and_counts(proxy, where, days)


@pytest.mark.parametrize(("zone", "days"), [("Asia/Tokyo", [2, 3]), ("America/Lima", [3, 4])])
def test_the_sessions_time_zone_does_not_move_the_budgets_days(proxy, zone, days):
    assert_pays_and_counts(proxy, "at::date = '2026-03-03'", days, session_zone=zone)


@pytest.mark.parametrize(
    ("sql", "state"),
    [
        ("SELECT count(*) FROM visits", "42501"),
        ("SELECT count(*) FROM visits WHERE at >= '2026-03-02'", "42501"),
        ("SELECT count(*) FROM visits WHERE at >= '2026-03-02' AND at < 'infinity'", "42501"),
        (visits("02", "03") + " OR page = '/pay'", "42501"),
        ("SELECT count(*) FILTER (WHERE at::date = '2026-03-02') FROM visits", "42501"),
        ("SELECT count(*) FROM visits a JOIN visits b USING (customer_id) WHERE a.at::date = '2026-03-02'", "42501"),
        ("SELECT count(*) FROM visits WHERE at >= '2000-01-01' AND at < '2026-03-02'", "54000"),
    ],
)
def test_a_statement_with_no_bounded_range_is_refused_for_free(proxy, sql, state):
    with proxy.connect(proxy.role(**DAILY)) as session:
        error = failure(session, sql)
        assert (error.sqlstate, bool(error.diag.message_hint)) == (state, True)
        assert (days_spent(session), spent(session)) == ({}, 0)


def test_one_spent_day_refuses_the_statement_and_no_day_is_charged(proxy):
    with proxy.connect(proxy.role(epsilon=None, daily_epsilon="0.1", query_epsilon=None)) as session:
        session.execute(visits("03", "04"))
        assert "epsilon 0 left on that day" in session.notices[-1]
        assert "2026-03-03" in failure(session, visits("01", "06")).diag.message_primary
        assert days_spent(session) == {3: Fraction(1, 10)}
        session.execute(visits("04", "06"))
        assert "cost epsilon 0.1 on each of 2 days" in session.notices[-1]
        assert value(session, "SELECT max(epsilon_left) FROM dp.daily_budget") == 0


def test_the_daily_cap_binds_all_roles_and_a_stored_report_is_shared(proxy, operator):
    operator.run("budget", "cap", "--daily-epsilon", 1)
    with proxy.connect(proxy.role(**DAILY)) as one, proxy.connect(proxy.role(**DAILY)) as other:
        first = value(one, visits("01", "03"))
        assert failure(other, visits("02", "04")).sqlstate == "53400"
        assert value(other, visits("01", "03")) == first
        other.execute(visits("03", "04"))
        assert days_spent(other) == {1: 1, 2: 1, 3: 1}
    assert [day["epsilon_spent"] for day in operator.cap()["days"]] == [1, 1, 1]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT tier, count(*) FROM visits JOIN customers ON id = customer_id WHERE at::date = '2026-03-02' GROUP BY 1",
        "SELECT count(*) FROM customers WHERE id IN (SELECT customer_id FROM visits WHERE at::date = '2026-03-02')",
    ],
)
def test_an_undated_input_is_paid_from_both_budgets_or_from_neither(proxy, sql):
    with proxy.connect(proxy.role(epsilon=1, **DAILY), fresh="on") as session:
        session.execute(sql)
        assert failure(session, sql).sqlstate == "53400"
        assert (days_spent(session), spent(session)) == ({2: 1}, 1)
    with proxy.connect(proxy.role(), fresh="on") as session:
        assert "--daily-epsilon" in failure(session, sql).diag.message_hint
        assert spent(session) == 0


def test_releases_over_different_days_each_pay_their_share(proxy):
    with proxy.connect(proxy.role(**DAILY)) as session:
        session.execute(f"SELECT ({visits('01', '03')}) - ({visits('02', '04')})")
        assert days_spent(session) == {1: 0.5, 2: 1, 3: 0.5}


def test_selected_keys_spend_each_days_delta(proxy):
    sql = visits("01", "03", "ms / 100, count(*)") + " GROUP BY 1"
    with proxy.connect(proxy.role(daily_epsilon=9, daily_delta="1e-7"), delta="1e-7", fresh="on") as session:
        session.execute(sql)
        assert "costs delta 1e-07 and 0 is left" in failure(session, sql).diag.message_primary
        assert value(session, "SELECT delta_spent FROM dp.budget") == 0


def test_a_sliding_window_reuses_its_release_until_the_grain_moves(proxy):
    with proxy.connect(proxy.role(**DAILY)) as session:
        assert value(session, visits("02 03:05", "02 09:05")) == value(session, visits("02 03:59:59", "02 09:59:59"))
        assert days_spent(session) == {2: 1}
        session.execute(visits("02 04:05", "02 10:05"))
        assert days_spent(session) == {2: 2}


def test_nothing_finer_than_the_grain_can_be_seen(proxy):
    proxy.new_noise = NoNoise
    with proxy.connect(proxy.role(**DAILY), epsilon=1000) as session:
        assert value(session, visits("02", "03") + " AND extract(minute FROM at) > 0") == 0


def test_days_follow_the_policys_zone_which_then_cannot_change(postgres, own_shop, tmp_path):
    utc = Proxy(postgres, own_shop, tmp_path)
    india = Proxy(postgres, own_shop, tmp_path, f'[privacy]\ntime_zone = "Asia/Kolkata"\n{SHOP_POLICY}', utc.ledger_url)
    with utc, india:
        assert_pays_and_counts(india, "at::date = '2026-03-03'", [3], "Asia/Kolkata", "Asia/Kolkata")
        assert_pays_and_counts(india, "at::date = '2026-03-03'", [3, 4], "UTC", "Asia/Kolkata")
        with utc.connect(utc.role(**DAILY)) as session:
            assert (failure(session, visits("02", "03")).sqlstate, days_spent(session)) == ("58000", {})
    for name in ("check", "serve"):
        assert 'set it back to "Asia/Kolkata"' in Operator(utc.config).fails(name)


def test_a_person_with_100000_requests_does_not_swamp_the_report(postgres, own_shop, tmp_path):
    sql = visits("02", "03", "page, count(*)") + " GROUP BY 1"
    with Proxy(postgres, own_shop, tmp_path) as proxy, proxy.plain() as plain:
        truth = dict(plain.execute(sql).fetchall())
        plain.execute("INSERT INTO visits SELECT 7, '2026-03-02 04:00Z', '/search', 9 FROM generate_series(1, 100000)")
        proxy.new_noise = seeded(3)
        with proxy.connect(proxy.role(daily_epsilon="0.1"), epsilon="0.1") as session:
            assert dict(session.execute(sql).fetchall()) == pytest.approx(truth, rel=0.4)
