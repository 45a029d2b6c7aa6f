"""Statements in the shapes that BI tools write. No tool runs here: `scripts/superset` runs a real one."""

import pytest

from tests.support.proxy import failure

SAME_AS_UPSTREAM = {
    "metabase privileges": """
        SELECT t.tablename FROM pg_tables t JOIN pg_stat_user_tables s ON s.relname = t.tablename
        WHERE t.tablename LIKE 'order%' AND has_table_privilege(current_user, s.relid, 'SELECT') ORDER BY 1""",
    "metabase question": """-- Metabase:: userID: 1 queryType: MBQL
        SELECT "public"."customers"."tier" AS "tier", COUNT(*) AS "count" FROM "public"."customers"
        GROUP BY "public"."customers"."tier" ORDER BY "public"."customers"."tier" ASC""",
    "grafana buckets": """
        SELECT floor(extract(epoch FROM joined) / 2592000) * 2592000 AS "time", count(*) FROM customers
        WHERE joined BETWEEN '2023-02-01T00:00:00Z' AND '2023-12-01T00:00:00Z' GROUP BY 1 ORDER BY 1""",
    "tableau total": 'SELECT SUM(1) AS "cnt:ok" FROM "public"."customers" "customers" HAVING (COUNT(1) > 0)',
    "tableau columns": 'SELECT * FROM (SELECT * FROM "public"."orders") "Custom SQL Query" LIMIT 0',
    "power bi types": "SELECT typname FROM pg_type WHERE typtype = 'e'",
    "power bi layers": """
        SELECT "rows"."tier" AS "tier", count(1) AS "a0"
        FROM (SELECT "_"."id", "_"."surname", "_"."tier" FROM "public"."customers" "_" WHERE "_"."age" > 30) "rows"
        GROUP BY "tier" ORDER BY 1 LIMIT 1000001""",
    "superset top n": """
        SELECT region, tier, count(*) FROM customers
        JOIN (SELECT region AS region__, count(*) AS inner__ FROM customers GROUP BY region ORDER BY 2 DESC LIMIT 2) top
        ON region = region__ GROUP BY region, tier ORDER BY 1, 2""",
    "filter list": "SELECT DISTINCT tier FROM customers ORDER BY 1 LIMIT 1000",
}


@pytest.mark.parametrize("name", SAME_AS_UPSTREAM)
def test_without_noise_the_rows_are_the_upstreams(shop, role, truth, name):
    with shop.connect(role, epsilon=1000) as session:
        assert session.execute(SAME_AS_UPSTREAM[name]).fetchall() == truth(SAME_AS_UPSTREAM[name])


def test_probes_and_samples_are_harmless_and_free(shop, role, bill):
    with shop.connect(role, row_queries="empty") as session:
        assert failure(session, 'CREATE LOCAL TEMPORARY TABLE "#Tableau_1" ("COL" integer)').sqlstate == "25006"
        assert session.execute("SELECT substring(surname, 1, 1234), age FROM customers LIMIT 10000").fetchall() == []
    assert bill() == 0
