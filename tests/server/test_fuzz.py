"""Random conversations with a running proxy: it answers in step or closes cleanly, and never fails by itself."""

import logging
import socket

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dpproxy.wire import messages
from dpproxy.wire.messages import FLUSH, SYNC, Message, int32
from tests.support.noise import NoNoise
from tests.support.raw import (
    Raw,
    bind,
    close,
    describe,
    execute,
    kinds,
    logged_in,
    parse,
    query,
    run,
    states,
    transcript,
)
from tests.support.soup import SOUP

COUNT = "SELECT count(*) FROM customers"
TIERS = "SELECT tier, count(*) FROM customers GROUP BY 1 ORDER BY 1"
OLDER = f"{COUNT} WHERE age > $1"
NAMES = st.sampled_from(["", "p"])
SENSIBLE = st.sampled_from([
    COUNT, TIERS, "SELECT 1", "SELECT 1 / 0", "SELECT nope", "", "BEGIN", "COMMIT", "ROLLBACK", "DEALLOCATE p",
    "DEALLOCATE ALL", f"PREPARE p AS {TIERS}", "PREPARE p AS SELECT 2", f"COPY ({TIERS}) TO STDOUT",
    f"DECLARE c CURSOR WITH HOLD FOR {TIERS}", "CLOSE c",
])  # fmt: skip


def steps(texts):
    single = st.one_of(
        st.builds(parse, texts, NAMES),
        st.builds(bind, NAMES, NAMES, st.sampled_from([(), (), [b"40"]])),
        st.builds(describe, st.sampled_from("SP"), NAMES),
        st.builds(close, st.sampled_from("SP"), NAMES),
        st.builds(execute, NAMES, st.integers(0, 2)),
        st.sampled_from([SYNC, FLUSH]),
    )
    # Executing the portal of a failed Query can crash PostgreSQL, and the upstream is shared with other tests.
    simple = texts.map(lambda sql: [SYNC, query(sql), close("P")])
    return st.one_of(single.map(lambda message: [message]), texts.map(run), simple)


def conversations(texts):
    return st.lists(steps(texts), min_size=1, max_size=12).map(lambda parts: [m for part in parts for m in part])


def fuzzed(examples):
    """Runs the test briefly, and at length among the slow ones."""

    def decorate(make_check):
        @pytest.mark.parametrize("count", [examples, pytest.param(20 * examples, marks=pytest.mark.slow)])
        def test(shop, caplog, count):
            role = shop.role(query_epsilon=10**4, settings={"dp.fresh": "on"})
            shop.new_noise = NoNoise
            with caplog.at_level(logging.ERROR):
                settings(max_examples=count, suppress_health_check=list(HealthCheck))(make_check(shop, role))()
            assert not caplog.records

        return test

    return decorate


@fuzzed(100)
def test_sensible_statements_in_any_order_get_postgresqls_replies(shop, role):
    @given(conversations(SENSIBLE | st.just(OLDER)))
    def check(conversation):
        with logged_in(shop, role) as proxied, Raw(shop.postgres.settings["port"]) as direct:
            direct.log_in("postgres", shop.database)
            assert transcript(proxied, [*conversation, SYNC]) == transcript(direct, [*conversation, SYNC])

    return check


@fuzzed(100)
def test_any_text_leaves_the_session_in_step(shop, role):
    @given(conversations(SOUP | SENSIBLE))
    def check(conversation):
        sent = [*conversation, SYNC, query("ROLLBACK"), query("SELECT 1")]
        with logged_in(shop, role) as client:
            client.send(*sent, Message(b"X"))
            replies = client.rest()
        assert kinds(replies).count("Z") == kinds(sent).count("S") + kinds(sent).count("Q")
        assert kinds(replies).endswith("TDCZ") and "XX000" not in states(replies)

    return check


def damaged(data):
    changes = st.lists(st.tuples(st.integers(0, len(data) - 1), st.integers(0, 255)), min_size=1, max_size=3)
    return changes.map(dict).map(lambda new: bytes(new.get(at, byte) for at, byte in enumerate(data)))


def said_to(client, data):
    client.socket.sendall(data)
    client.socket.shutdown(socket.SHUT_WR)
    return client.take(2**20)


@fuzzed(100)
def test_damaged_messages_end_in_an_error_or_a_closed_connection(shop, role):
    @given(damaged(b"".join(m.encode() for m in [*run(OLDER, b"40"), close("S"), SYNC, query(COUNT)])))
    def check(data):
        with logged_in(shop, role) as client:
            assert b"XX000" not in said_to(client, data)

    return check


@fuzzed(100)
def test_damaged_logins_never_succeed(shop, role):
    first = Message(b"p", b"SCRAM-SHA-256\0" + int32(9) + b"n,,n=,r=a")
    login = [
        messages.startup({"user": role, "options": "-c a=b"}),
        first,
        Message(b"p", b"c=biws,r=a,p=" + b"A" * 43 + b"="),
    ]

    @given(damaged(b"".join(message.encode() for message in login)) | st.binary(max_size=30))
    def check(data):
        with Raw(shop.port) as client:
            assert messages.authentication(messages.AUTH_OK).encode() not in said_to(client, data)

    return check
