"""The start of a connection."""

import re
import subprocess

import psycopg
import pytest

from dpproxy.errors import UsageError
from dpproxy.wire import messages
from dpproxy.wire.messages import Message, int32
from tests.support.proxy import value
from tests.support.raw import Raw, kinds, logged_in, states

SSL, GSS = Message(b"", int32(messages.SSL_REQUEST)), Message(b"", int32(messages.GSS_REQUEST))


def attempt(proxy, role, **parameters):
    with Raw(proxy.port) as client:
        return client.log_in(role, parameters.pop("database", proxy.database), **parameters)


def test_an_unknown_role_looks_like_a_wrong_password(shop):
    known, unknown = shop.role(), "analyst_00000000"
    seen = {}
    for role in (known, unknown):
        first, again = (attempt(shop, role, password="wrong", database="nope") for _ in range(2))
        assert first[1].body.split(b",")[1:] == again[1].body.split(b",")[1:]
        seen[role] = kinds(first), len(first[1].body), first[1].body[-7:], first[-1].body.replace(role.encode(), b"")
        assert states(first) == ["28P01"]
    assert seen[known] == seen[unknown]


@pytest.mark.parametrize("role", ["postgres", "dpproxy_binder", ""])
def test_the_mirrors_own_roles_are_unknown(shop, role):
    assert states(attempt(shop, role)) == ["28P01"]


def test_a_query_in_place_of_a_password_is_not_run(shop):
    with Raw(shop.port) as client:
        client.send(messages.startup({"user": shop.role(), "database": shop.database}))
        replies = client.ask("SELECT 1")
        assert (kinds(replies), states(replies)) == ("RE", ["08P01"])


@pytest.mark.parametrize(
    ("parameters", "state"),
    [
        ({"database": "other"}, "3D000"),
        ({"replication": "database"}, "0A000"),
        ({"version": 2 << 16}, "0A000"),
        ({"version": 4 << 16}, "0A000"),
        ({"options": "-c dp.epsilon=-1"}, "22023"),
        ({"dp.epsilom": "1"}, "22023"),
        ({"options": "-W 100"}, "0A000"),
        ({"options": "--post-auth-delay=100"}, "0A000"),
        ({"options": "-c"}, "0A000"),
        ({"a b": "1"}, "0A000"),
        ({"options": "-c no_such_setting=1"}, "42704"),
        ({"options": "-c temp_file_limit=-1"}, "42501"),
        ({"TimeZone": "Nowhere/Land"}, "22023"),
        ({"standard_conforming_strings": "off"}, "0A000"),
        ({"client_encoding": "EUC_TW"}, "0A000"),
        ({"application_name": " " * 9000}, "54000"),
    ],
)
def test_a_bad_startup_packet_is_refused(shop, parameters, state):
    replies = attempt(shop, shop.role(), **parameters)
    assert states(replies) == [state] and replies[-1].body.startswith(b"SFATAL")


def test_startup_settings_apply_and_reset_returns_to_them(shop):
    role = shop.role(settings={"dp.epsilon": "0.5", "dp.fresh": "on"})
    options = r"-c dp.epsilon=0.25 -cTimeZone=Asia/Tokyo  --search-path=public,\ dp -c datestyle=SQL"
    with logged_in(shop, role, options=options, DateStyle="German", client_encoding="'utf-8'") as client:
        client.ask("SET dp.epsilon = 2; RESET ALL; SELECT count(*) FROM customers")
        shown = [client.value(f"SHOW {name}") for name in ("dp.fresh", "TimeZone", "search_path", "DateStyle")]
        assert shown == ["on", "Asia/Tokyo", "public, dp", "German, DMY"]
        assert client.value("SELECT epsilon_spent FROM budget") == "0.25"


def test_the_usual_parameters_are_reported(shop):
    role = shop.role()
    reported = dict(
        r.body.decode().split("\0")[:2] for r in attempt(shop, role, application_name="a") if r.kind == b"S"
    )
    expected = {"session_authorization": role, "is_superuser": "off", "TimeZone": "UTC", "application_name": "a"}
    assert reported.items() >= expected.items() and re.match(r"\d\d", reported["server_version"])


def test_encryption_is_declined_without_a_certificate(shop):
    with Raw(shop.port) as client:
        for request in (GSS, SSL):
            client.send(request)
            assert client.take(1) == b"N"
        assert kinds(client.log_in(shop.role(), shop.database)).endswith("KZ")


def test_a_newer_minor_version_and_its_extensions_are_declined(shop):
    replies = attempt(shop, shop.role(), version=messages.PROTOCOL_3 + 2, **{"_pq_.new": "on"})
    assert replies[0] == Message(b"v", int32(messages.PROTOCOL_3) + int32(1) + b"_pq_.new\0")
    assert kinds(replies).endswith("KZ")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout key -out cert"
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def secure(make_proxy, certificate):
    with make_proxy(f'tls = {{ cert = "{certificate}/cert", key = "{certificate}/key", require = true }}') as proxy:
        yield proxy


def test_tls_serves_the_operators_certificate(secure, certificate):
    with psycopg.connect(secure.url(secure.role()), sslmode="verify-full", sslrootcert=certificate / "cert") as session:
        assert session.pgconn.ssl_in_use
        assert abs(value(session, "SELECT count(*) FROM customers") - 2000) < 50
        assert len(value(session, "SELECT repeat('x', 3000000)")) == 3000000


def test_required_tls_refuses_before_any_password_is_asked_for(secure):
    replies = attempt(secure, secure.role())
    assert (kinds(replies), states(replies)) == ("E", ["28000"])


def test_plain_text_sent_ahead_of_the_handshake_is_refused(secure):
    with Raw(secure.port) as client:
        client.send(SSL, messages.startup({"user": secure.role()}))
        assert states(client.rest()) == ["08P01"]


def test_a_failed_handshake_closes_the_connection(secure):
    with Raw(secure.port) as client:
        client.send(SSL)
        assert client.take(1) == b"S"
        client.send(messages.startup({"user": secure.role()}))
        assert not client.take(100).startswith(b"R")


def test_a_missing_certificate_is_named(make_proxy):
    with pytest.raises(UsageError, match=r"server\.tls: cannot load .*no\.crt"):
        make_proxy('tls = { cert = "no.crt", key = "no.key" }').start()
