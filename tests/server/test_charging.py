"""What each step of the protocol costs, and the session's dp.* settings."""

import pytest

from dpproxy.wire.messages import SYNC, Message, decode_rows
from tests.support.proxy import failure, spent, value
from tests.support.raw import bind, describe, execute, kinds, logged_in, parse, query, run, states

COUNT = "SELECT count(*) FROM customers"
TIERS = "SELECT tier, count(*) FROM customers GROUP BY 1 ORDER BY 1"
BEGIN = query("BEGIN")
CHARGES = {
    "parse, bind and describe": (0, [parse(TIERS), describe("S"), bind(), describe("P"), SYNC]),
    "prepare": (0, [query(f"PREPARE p AS {TIERS}")]),
    "explain": (0, [query(f"EXPLAIN {TIERS}"), *run(f"EXPLAIN (FORMAT JSON) {TIERS}"), SYNC]),
    "no rows by construction": (0, [query(f"{TIERS} LIMIT 0")]),
    "skipped until sync": (0, [*run("SELECT 1 / 0"), *run(TIERS), SYNC]),
    "in an aborted transaction": (0, [BEGIN, parse(TIERS), bind(portal="p"), *run("x"), SYNC, execute("p"), SYNC]),
    "an ended portal": (0, [parse(TIERS), bind(portal="p"), *run("COMMIT"), execute("p"), SYNC]),
    "a later syntax error": (0, [query(f"{TIERS}; SELECT 1 +")]),
    "a wrong copy option": (0, [query(f"COPY ({TIERS}) TO STDOUT (FORMAT nope)")]),
    "a wrong result format": (0, [parse(TIERS), bind(results=[7]), execute(), SYNC]),
    "a cursor outside a transaction": (0, [query(f"DECLARE c CURSOR FOR {TIERS}")]),
    "a cursor's name in use": (0, [query(f"BEGIN; DECLARE c CURSOR FOR SELECT 1; DECLARE c CURSOR FOR {TIERS}")]),
    "one portal in pages": (1, [parse(TIERS), bind(), execute(rows=1), execute(rows=1), execute(), execute(), SYNC]),
    "one cursor in pages": (1, [query(f"DECLARE c CURSOR WITH HOLD FOR {TIERS}"), *[query("FETCH c")] * 3]),
    "copy": (1, [query(f"COPY ({TIERS}) TO STDOUT")]),
    "a later error": (1, [query(f"{TIERS}; SELECT 1 / 0")]),
    "two portals": (2, [parse(TIERS), bind(portal="a"), bind(portal="b"), execute("a"), execute("b"), SYNC]),
    "two executions": (2, [query(f"PREPARE p AS {TIERS}; EXECUTE p; EXECUTE p")]),
}


@pytest.mark.parametrize("name", CHARGES)
def test_cost_and_notices(shop, name):
    cost, conversation = CHARGES[name]
    role = shop.role(settings={"dp.fresh": "on"})
    with logged_in(shop, role) as client, shop.connect(role) as session:
        client.send(*conversation, Message(b"X"))
        notices = sum(b"dpproxy: cost epsilon 1" in reply.body for reply in client.rest())
        assert (spent(session), notices) == (cost, cost)


def test_a_cursor_gives_the_same_noise_when_read_again(shop):
    with logged_in(shop, options="-c dp.fresh=on -c dp.epsilon=0.1") as client:
        first = decode_rows(client.ask(f"BEGIN; DECLARE c SCROLL CURSOR FOR {TIERS}; FETCH ALL c"))
        assert first and decode_rows(client.ask("MOVE ABSOLUTE 0 c; FETCH ALL c")) == first


def test_an_unpaid_portal_cannot_be_fetched(shop):
    with logged_in(shop) as client:
        client.send(parse(COUNT), bind(portal="p"), *run("FETCH p"), SYNC)
        replies = client.until()
        assert states(replies) == ["0A000"] and "D" not in kinds(replies)


@pytest.mark.parametrize("refused", ["SELECT * FROM customers", "DELETE FROM orders", "SET dp.epsilon = 0", "LISTEN a"])
def test_a_refusal_aborts_the_transaction(shop, refused):
    with logged_in(shop) as client:
        assert client.ask(f"BEGIN; SAVEPOINT s; {refused}")[-1].body == b"E"
        assert states(client.ask(COUNT)) == ["25P02"]
        assert kinds(client.ask(f"ROLLBACK TO s; {COUNT}")) == "CNTDCZ"


@pytest.mark.parametrize(
    ("statements", "cost"),
    [
        (["SET dp.epsilon = 0.5", COUNT], "0.5"),
        (["SELECT set_config('dp.epsilon', '0.5', false)", COUNT], "0.5"),
        ([f"SET LOCAL dp.epsilon = 0.25; {COUNT}", COUNT], "1.25"),
        (["BEGIN", "SET dp.epsilon = 0.5", "ROLLBACK", COUNT], "1"),
        (["SET dp.epsilon = 0.5", "RESET dp.epsilon", COUNT], "1"),
        (["SET dp.epsilon = 0.5", "DISCARD ALL", COUNT], "1"),
        ([f"PREPARE p AS {COUNT}", "SET dp.epsilon = 0.5", "EXECUTE p"], "0.5"),
    ],
)
def test_epsilon_is_a_setting_like_any_other(shop, statements, cost):
    with shop.connect(shop.role(settings={"dp.fresh": "on"})) as session:
        for statement in statements:
            session.execute(statement)
        assert float(spent(session)) == float(cost)
        assert all(notice.startswith("dpproxy:") for notice in session.notices)


def test_a_bad_value_from_set_config_is_refused_when_used(shop):
    with shop.connect() as session:
        session.execute("SELECT set_config('dp.epsilon', 'NaN', false)")
        assert failure(session, COUNT).sqlstate == "22023"
        assert spent(session) == 0


@pytest.mark.parametrize("setting", ["array_nulls = off", "transform_null_equals = on"])
def test_a_setting_that_would_change_the_answer_is_refused(shop, setting):
    with shop.connect() as session:
        assert setting in str(failure(session, f"SET {setting}; {COUNT}"))
        assert spent(session) == 0


def test_a_prepared_read_of_the_budget_is_current(shop):
    with shop.connect(fresh="on") as session:
        session.execute("PREPARE b AS SELECT epsilon_spent FROM dp.budget")
        for expected in range(2):
            assert value(session, "EXECUTE b") == expected
            assert session.execute("SELECT epsilon_spent FROM dp.budget", prepare=True).fetchone() == (expected,)
            session.execute(COUNT)


def test_a_role_can_have_row_queries_come_back_empty(shop):
    with logged_in(shop, shop.role(settings={"dp.row_queries": "empty"})) as client:
        client.send(*run("SELECT * FROM customers LIMIT $1", b"10"), SYNC)
        replies = client.until()
        assert kinds(replies) == "12TNCZ" and replies[3].body.startswith(b"SWARNING")
        assert client.value("SELECT epsilon_spent FROM dp.budget") == "0"


def test_client_min_messages_silences_the_notice(shop):
    with logged_in(shop, client_min_messages="warning") as client:
        assert kinds(client.ask(COUNT)) == "TDCZ"
