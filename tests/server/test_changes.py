"""Migrations upstream and reloads of the policy, with sessions open."""

import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from dpproxy.wire import messages
from dpproxy.wire.messages import SYNC, Bind
from tests.server.test_operation import get
from tests.support.commands import Operator
from tests.support.postgres import eventually
from tests.support.proxy import ProxyProcess, failure, spent, value
from tests.support.raw import logged_in, states

CLUB = """
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TABLE shops (id int PRIMARY KEY, name text, wage int);
INSERT INTO shops VALUES (1, 'north', 77), (2, 'south', 78);
CREATE TABLE users (id int PRIMARY KEY, nick text, age int, height int, mood mood, shop int REFERENCES shops, ssn text);
INSERT INTO users SELECT i, 'n', 20 + i % 50, 170, 'glad', 1, 'secret' FROM generate_series(1, 500) i;
CREATE TABLE carts (id int PRIMARY KEY, user_id int REFERENCES users, total int);
INSERT INTO carts SELECT i, i, 5 FROM generate_series(1, 500) i;
CREATE TABLE items (cart int, price int);
CREATE TABLE spare (user_id int);
CREATE FUNCTION is_adult(age int) RETURNS boolean LANGUAGE sql AS 'SELECT age >= 18';
CREATE TABLE members AS SELECT id, age FROM users;
CREATE VIEW grown AS SELECT id, age FROM members WHERE is_adult(age);
CREATE VIEW adults AS SELECT id FROM grown;
CREATE TABLE notes (user_id int, kind text);
ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
CREATE POLICY open_ones ON notes USING (kind = 'open')"""
POLICY = """metrics = "127.0.0.1:0"
[tables.shops]
public = true
expose = ["id", "name"]
[tables.users]
person = "id"
columns.ssn = { hidden = true }
[tables.carts]
person = "user_id"
[tables.items]
via = { column = "cart", table = "carts", key = "id" }
[tables.adults]
person = "id"
[tables.notes]
person = "user_id"
"""


@pytest.fixture(scope="module")
def club(postgres, tmp_path_factory):
    """The tests share it, and each leaves every table open."""
    database, reader = postgres.create_database(CLUB), f"reader_{uuid.uuid4().hex[:8]}"
    with postgres.connect() as admin:
        admin.execute(f"CREATE ROLE {reader} LOGIN IN ROLE pg_read_all_data")
    proxy = ProxyProcess(postgres, database, tmp_path_factory.mktemp("club"), POLICY)
    as_reader = postgres.url(database=database, user=reader)
    proxy.config.write_text(proxy.config.read_text().replace(postgres.url(database=database), as_reader))
    with proxy:
        yield proxy
        assert not logged(proxy, "internal error", "mirror failed")


@pytest.fixture
def upstream(club):
    with club.plain() as connection:
        yield connection


@pytest.fixture
def edit(club):
    """Changes the policy file and reloads it, until the test ends. Gives the event that ends the reload."""
    original = club.config.read_text()

    def change(old="", new=""):
        club.config.write_text(original.replace(old, new))
        return reload(club)

    yield change
    assert change()["event"] == "reloaded"


def logged(proxy, *names):
    return [event for event in proxy.events() if event["event"] in names]


def reload(proxy):
    done = len(logged(proxy, "reloaded", "reload failed"))
    proxy.process.send_signal(signal.SIGHUP)
    return eventually(lambda: logged(proxy, "reloaded", "reload failed")[done:], 60)[0]


def columns(session, table):
    sql = "SELECT array_agg(column_name::text ORDER BY ordinal_position) FROM information_schema.columns"
    return value(session, f"{sql} WHERE table_name = %s", table)


@pytest.mark.parametrize(
    "migration",
    [
        "ALTER TABLE users ADD added text DEFAULT 'secret'",
        "CREATE UNIQUE INDEX ON users (id, age)",
        "ALTER TYPE mood ADD VALUE 'calm' BEFORE 'glad'",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'low'",
        "ALTER TABLE users ALTER age TYPE bigint, ALTER id TYPE bigint",
        "ALTER TABLE users DROP added",
        "CREATE TABLE copy (LIKE users INCLUDING ALL); INSERT INTO copy TABLE users; DROP TABLE users CASCADE;"
        "ALTER TABLE copy RENAME TO users; ALTER TABLE carts ADD FOREIGN KEY (user_id) REFERENCES users",
    ],
)
def test_a_safe_migration_is_followed_at_no_cost(club, upstream, migration):
    with club.connect(fresh="on") as session, club.connect() as holder:
        holder.execute("BEGIN; EXPLAIN SELECT mood, count(*) FROM users JOIN carts ON user_id = users.id GROUP BY 1")
        holder.execute("PREPARE held AS SELECT mood FROM users JOIN carts ON user_id = users.id")
        upstream.execute(migration)
        assert session.execute("SELECT mood, avg(age) FROM users GROUP BY 1").fetchall()
        assert spent(session) == 1
        assert value(session, "SELECT count(*) FROM dp.history") == 1
        assert columns(session, "users") == ["id", "nick", "age", "height", "mood", "shop"]
        labels = "SELECT enum_range(NULL::mood)::text"
        assert value(session, labels) == value(upstream, labels)
        keys = "SELECT count(*) FROM pg_constraint WHERE conrelid = 'carts'::regclass AND confrelid = 'users'::regclass"
        assert value(session, keys) == 1


def test_a_column_stays_invisible_until_a_reload_lists_it(club, upstream, edit):
    upstream.execute("ALTER TABLE shops ADD city text DEFAULT 'Oslo'; ALTER TABLE carts ADD coupon text")
    assert get(club, "/health") == (200, "ok\n")
    assert [event["columns"] for event in logged(club, "new columns stay invisible")[-2:]] == [["city"], ["coupon"]]
    with club.connect() as session:
        edit('expose = ["id", "name"]\n', "")
        assert columns(session, "shops") == ["id", "name", "wage"]
        assert failure(session, "SELECT count(coupon) FROM carts").sqlstate == "42703"
        edit('"name"]', '"name", "city"]')
        assert session.execute("SELECT * FROM shops WHERE id = 1").fetchall() == [(1, "north", "Oslo")]


def test_a_materialized_view_follows_a_migration_too(club, upstream):
    with club.connect() as session:
        session.execute("CREATE MATERIALIZED VIEW cart_count AS SELECT count(*) FROM carts")
        upstream.execute("ALTER TABLE carts ADD gift boolean")
        session.execute("REFRESH MATERIALIZED VIEW cart_count")
        assert spent(session) == 2


def test_a_hidden_column_does_not_show_under_a_visible_name(club, upstream, edit):
    swap = (
        "ALTER TABLE shops RENAME name TO x; ALTER TABLE shops RENAME wage TO name; ALTER TABLE shops RENAME x TO wage"
    )
    with club.connect() as session:
        upstream.execute(swap)
        assert failure(session, "SELECT name FROM shops").sqlstate == "42703"
        upstream.execute(swap)


@pytest.mark.parametrize(
    ("closed", "change", "undo"),
    [
        (["users"], "ALTER TABLE users RENAME id TO key", "ALTER TABLE users RENAME key TO id"),
        (
            ["carts", "items"],
            "ALTER TABLE carts ALTER id TYPE text",
            "ALTER TABLE carts ALTER id TYPE int USING id::int",
        ),
        (["items"], "ALTER TABLE carts DROP CONSTRAINT carts_pkey", "ALTER TABLE carts ADD PRIMARY KEY (id)"),
        (
            ["items"],
            "ALTER TABLE items RENAME TO kept; CREATE VIEW items AS TABLE kept",
            "DROP VIEW items; ALTER TABLE kept RENAME TO items",
        ),
        (
            ["adults"],
            "CREATE OR REPLACE FUNCTION is_adult(age int) RETURNS boolean LANGUAGE sql AS 'SELECT true'",
            "CREATE OR REPLACE FUNCTION is_adult(age int) RETURNS boolean LANGUAGE sql AS 'SELECT age >= 18'",
        ),
        (["notes"], "CREATE POLICY more ON notes USING (true)", "DROP POLICY more ON notes"),
    ],
)
def test_a_change_that_bears_on_privacy_closes_its_table_alone(club, upstream, closed, change, undo):
    sql = f"SELECT count(*) FROM {closed[-1]}"
    with club.connect(fresh="on") as session:
        upstream.execute(change)
        try:
            assert "until the operator has reviewed" in str(failure(session, sql))
            assert spent(session) == 0
            assert value(session, "SELECT count(*) FROM shops") == 2
            assert get(club, "/health") == (200, "ok\n" + "".join(f"closed: {name}\n" for name in closed))
            assert sorted(event["table"] for event in logged(club, "table closed")[-len(closed) :]) == closed
        finally:
            upstream.execute(undo)
        assert failure(session, sql) is None
    assert get(club, "/health") == (200, "ok\n")


def test_a_redefined_view_stays_closed_until_a_reload(club, upstream):
    upstream.execute("CREATE OR REPLACE VIEW grown AS SELECT id, age FROM members WHERE age > 21")
    assert get(club, "/health") == (200, "ok\nclosed: adults\n")
    reload(club)
    with club.connect() as session:
        assert failure(session, "SELECT count(*) FROM adults") is None


def test_a_statement_that_waits_for_a_migration_pays_once(club, upstream):
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'carts'::regclass"
    with club.connect(fresh="on") as session, ThreadPoolExecutor() as pool:
        with upstream.transaction():
            upstream.execute("ALTER TABLE carts ALTER total TYPE bigint")
            answer = pool.submit(value, session, "SELECT count(total) FROM carts")
            eventually(lambda: value(upstream, waiting))
        assert answer.result() > 400
        assert spent(session) == 1


def test_a_hidden_column_is_gone_at_once(club, edit):
    role, ask = club.role(), b"SELECT avg(height) FROM users"
    with club.connect(role) as session, club.connect(role) as holder, logged_in(club, role) as client:
        session.execute("CREATE VIEW tall AS SELECT id, height FROM users")
        session.execute("CREATE TEMP VIEW mine AS SELECT id, height FROM users")
        session.execute("CREATE MATERIALIZED VIEW heights AS SELECT avg(height) AS mean FROM users")
        session.execute("CREATE MATERIALIZED VIEW ages AS SELECT avg(age) AS mean FROM users")
        stored = [value(session, sql) for sql in ("TABLE ages", "SELECT sum(age) FROM users")]
        holder.execute(f"BEGIN; PREPARE p AS {ask.decode()}; EXECUTE p")
        client.send(messages.parse(b"", ask), Bind(b"open", b"").message(), messages.FLUSH)
        client.until("2")
        before = spent(session)

        assert edit("columns.ssn", "columns.height = { hidden = true }\ncolumns.ssn")["event"] == "reloaded"

        client.send(messages.execute(b"open"), SYNC)
        assert states(client.until()) == ["42703"]
        assert failure(holder, "EXECUTE p").sqlstate == "42703"
        for sql in ("SELECT avg(height) FROM tall", "SELECT avg(height) FROM mine", "TABLE heights"):
            assert failure(session, sql).sqlstate == "55000"
        assert "height" not in columns(session, "users")
        assert value(session, "SELECT count(*) FROM dp.columns WHERE column_name = 'height'") == 0
        assert [value(session, sql) for sql in ("TABLE ages", "SELECT sum(age) FROM users")] == stored
        assert spent(session) == before


def test_a_reload_adds_and_removes_tables_and_takes_a_name_from_a_view(club, edit):
    with club.connect() as session:
        session.execute("CREATE VIEW spare AS SELECT 1 AS one; CREATE VIEW moods AS SELECT id, mood FROM users")
        edit("[tables.notes]", "[tables.spare]")
        assert failure(session, "SELECT count(user_id) FROM spare") is None
        assert failure(session, "SELECT count(*) FROM notes").sqlstate == "42P01"
        assert session.execute("SELECT mood, count(*) FROM moods GROUP BY 1").fetchall()
        edit()
        assert value(session, "SELECT one FROM spare") == 1


@pytest.mark.parametrize(("old", "new"), [('"user_id"', '"nobody"'), ("[tables.notes]", "[tables.nobody")])
def test_a_wrong_policy_changes_nothing(club, edit, old, new):
    with club.connect() as session:
        ending = edit(old, new)
        assert ending["event"] == "reload failed" and str(club.config) in ending["cause"]
        assert failure(session, "SELECT count(*) FROM notes") is None


def test_limits_change_at_once_and_the_log_names_what_needs_a_restart(club, edit):
    with club.connect() as session:
        edit("[tables.shops]", "[limits]\nresult_rows = 1\nconnections = 7\n[tables.shops]")
        assert failure(session, "TABLE shops").sqlstate == "54000"
    assert logged(club, "some settings need a restart")[-1]["settings"] == ["limits.connections"]


def test_check_and_serve_name_what_is_left_out_and_what_has_no_list(club):
    done = Operator(club.config).run("check")
    assert "shops: public: every row is shown exactly; leaves out wage" in done.out
    assert "no expose list for users, carts, items, adults, notes." in done.err
    assert logged(club, "columns left out")[0]["columns"] == ["wage"]
    assert logged(club, "tables have no expose list")[0]["tables"] == ["users", "carts", "items", "adults", "notes"]
