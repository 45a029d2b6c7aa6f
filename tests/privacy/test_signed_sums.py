"""A sum by group is bounded on a person's group totals, however large the rows that cancel within them."""

import pytest

from tests.support.noise import NoNoise
from tests.support.proxy import Proxy

# Each person pays 1,000 and gets 990 back in both accounts, but for the last hundred, who just pay 10.
DATA = """
CREATE TABLE entries (person int NOT NULL, is_savings bool NOT NULL, cents numeric(12, 2), units int, ratio float8);
INSERT INTO entries SELECT person, is_savings, amount, amount, amount
FROM generate_series(1, 2000) person, unnest(ARRAY[true, false]) is_savings,
     unnest(CASE WHEN person <= 1900 THEN ARRAY[1000, -990] ELSE ARRAY[10] END) amount;
CREATE VIEW seen AS SELECT * FROM entries"""
POLICY = '[tables.entries]\nperson = "person"\n[tables.seen]\nperson = "person"'


@pytest.fixture(scope="module")
def session(postgres, tmp_path_factory):
    with Proxy(postgres, postgres.create_database(DATA), tmp_path_factory.mktemp("entries"), POLICY) as proxy:
        proxy.new_noise = NoNoise
        with proxy.connect(fresh="on") as session:
            yield session


@pytest.mark.parametrize("column", ["cents", "units", "ratio"])
def test_a_table_has_no_more_noise_than_a_view_of_it(session, column):
    select = f"SELECT is_savings, sum({column}), dp.margin(sum({column})) FROM {{}} GROUP BY 1 ORDER BY 1"
    of_table, of_view = (session.execute(select.format(name)).fetchall() for name in ("entries", "seen"))
    assert [row[2] for row in of_table] == pytest.approx([row[2] for row in of_view], rel=0.2)
    assert [(total, margin < 300) for _, total, margin in of_table] == [(20_000, True)] * 2
