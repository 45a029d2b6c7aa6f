"""Limits on groups, releases and days. Each counts public or released things only."""

import pytest

from tests.support.noise import seeded
from tests.support.proxy import SHOP_POLICY, Proxy, failure, spent, value

LIMITS = "[limits]\ngroups = 6\nreleases = 2\ndays = 3\n"


@pytest.fixture(scope="module")
def strict(postgres, shared_proxy, tmp_path_factory):
    with Proxy(postgres, shared_proxy.database, tmp_path_factory.mktemp("strict"), LIMITS + SHOP_POLICY) as proxy:
        proxy.new_noise = seeded(1)
        yield proxy


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT tier, active, count(*) FROM customers GROUP BY CUBE (tier, active)",
        "SELECT count(*) FROM visits WHERE at >= '2026-03-01' AND at < '2026-03-05'",
    ],
)
def test_too_many_releases_or_days_are_refused_at_no_cost(strict, sql):
    with strict.connect(strict.role(daily_epsilon=10)) as session:
        assert failure(session, sql).sqlstate == "54000"
        assert value(session, "SELECT sum(epsilon) FROM dp.history") == 0


def test_a_public_domain_past_the_limit_is_selected_instead(strict):
    with strict.connect() as session:
        [release] = value(session, "EXPLAIN (FORMAT JSON) SELECT age FROM customers GROUP BY 1")["releases"]
    assert release["selects_keys"]


def test_only_released_groups_count_towards_the_limit(strict):
    with strict.connect(epsilon=50) as session:
        assert session.execute("SELECT surname FROM customers GROUP BY 1").fetchall() == []
        assert failure(session, "SELECT age FROM customers GROUP BY 1").sqlstate == "54000"
        assert spent(session) == 100


def test_a_join_to_a_top_list_has_only_its_groups(shop):
    shop.new_noise = seeded(2)
    top = "SELECT status FROM orders GROUP BY 1 ORDER BY count(*) DESC LIMIT 1"
    with shop.connect(fresh="on", empty_groups="keep") as session:
        rows = session.execute(f"SELECT o.status, sum(total) FROM orders o JOIN ({top}) t USING (status) GROUP BY 1")
        assert [status for status, _ in rows] == ["paid"]
