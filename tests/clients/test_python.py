"""Each Python driver, used in the ways that set it apart."""

import asyncio
import datetime

import asyncpg
import pg8000.dbapi
import psycopg
import psycopg2
import pytest

from tests.support.proxy import PASSWORD

TIERS = "SELECT tier, count(*) FROM customers GROUP BY 1 ORDER BY 1"
OLDER = "SELECT count(*) FROM customers WHERE age > {}"


def test_psycopg_prepares_by_itself_and_pipelines(shop, role, truth, bill):
    with psycopg.connect(shop.url(role)) as session:
        with session.pipeline():
            cursors = [session.execute(OLDER.format("%s"), [age], binary=True) for age in range(30, 38)]
        assert [cursor.fetchall() for cursor in cursors] == [truth(OLDER.format(age)) for age in range(30, 38)]
    assert bill() == 8


def test_psycopg_sends_binary_dates_and_arrays(shop, role, truth):
    sql = "SELECT count(*) FROM customers WHERE joined > {} AND region = ANY({})"
    since = datetime.datetime(2023, 6, 1, tzinfo=datetime.UTC)
    with psycopg.connect(shop.url(role)) as session:
        rows = session.execute(sql.format("%b", "%b"), [since, ["bay", "alps"]]).fetchall()
    assert rows == truth(sql.format("'2023-06-01Z'", "'{bay,alps}'"))


def test_psycopg_cursors_copy_and_streams(shop, role, truth, bill):
    with psycopg.connect(shop.url(role)) as session:
        with session.cursor("pages") as cursor:
            cursor.execute(TIERS.replace("GROUP", "WHERE id > %s GROUP"), [0])
            assert cursor.fetchmany(2) + cursor.fetchall() == truth(TIERS)
        with session.cursor().copy(f"COPY ({TIERS}) TO STDOUT") as copy:
            copy.set_types(["text", "int8"])
            assert list(copy.rows()) == truth(TIERS)
        assert list(session.cursor().stream(TIERS)) == truth(TIERS)
    assert bill() == 3


def test_psycopg2_transactions_named_cursors_and_reset(shop, role, truth, bill):
    session = psycopg2.connect(shop.url(role))
    with pytest.raises(psycopg2.errors.InsufficientPrivilege), session, session.cursor() as cursor:
        cursor.execute("SELECT * FROM customers")
    with session, session.cursor("pages") as cursor:
        cursor.itersize = 1
        cursor.execute(TIERS)
        assert list(cursor) == truth(TIERS)
    assert "dpproxy: cost epsilon 1" in session.notices[-1]
    session.reset()
    with session.cursor() as cursor:
        cursor.execute(OLDER.format("%s"), [40])
        assert cursor.fetchall() == truth(OLDER.format(40))
    session.close()
    assert bill() == 2


def test_asyncpg_pools_introspects_and_abandons_portals(shop, role, truth, bill):
    async def work():
        async with asyncpg.create_pool(shop.url(role), min_size=1, max_size=1) as pool:
            gold = await pool.fetchval("SELECT count(*) FROM customers WHERE tier = ANY($1)", ["gold"])
            first = await pool.fetchrow(TIERS)
            async with pool.acquire() as session, session.transaction():
                return gold, tuple(first), [tuple(row) async for row in session.cursor(TIERS, prefetch=2)]

    rows = truth(TIERS)
    assert asyncio.run(work()) == (dict(rows)["gold"], rows[0], rows)
    assert bill() == 3


def test_pg8000_syncs_after_every_step(shop, role, truth, bill):
    with pg8000.dbapi.connect(role, "127.0.0.1", shop.database, shop.port, PASSWORD) as session:
        cursor = session.cursor()
        for age in (30, 60):
            cursor.execute(OLDER.format("%s"), [age])
            assert list(map(tuple, cursor.fetchall())) == truth(OLDER.format(age))
    assert bill() == 2


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "pg8000"])
def test_sqlalchemy_reflects_and_pandas_reads(shop, role, truth, bill, driver):
    # Here, so that only one worker spends seconds loading them.
    import pandas as pd
    import sqlalchemy

    engine = sqlalchemy.create_engine(shop.url(role).replace(":", f"+{driver}:", 1), pool_pre_ping=True)
    tables = sqlalchemy.MetaData()
    tables.reflect(engine)
    assert set(tables.tables) == {"customers", "order_lines", "orders", "products", "regions", "visits"}
    customers = tables.tables["customers"].c
    assert "email" not in customers and tables.tables["orders"].c.customer_id.references(customers.id)
    people = sqlalchemy.func.count().label("people")
    top = sqlalchemy.select(customers.region, people).where(customers.age >= 30).group_by(customers.region)
    frame = pd.read_sql(top.order_by(people.desc()).limit(2), engine)
    expected = truth("SELECT region, count(*) FROM customers WHERE age >= 30 GROUP BY 1 ORDER BY 2 DESC LIMIT 2")
    assert list(frame.itertuples(index=False, name=None)) == expected
    assert len(pd.read_sql_table("products", engine)) == 12
    engine.dispose()
    assert bill() == 1
