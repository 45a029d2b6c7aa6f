"""dpproxy role."""

import psycopg
import pytest

from tests.support.commands import command
from tests.support.proxy import PASSWORD, failure, spent, value

COUNT = "SELECT count(*) FROM customers"
TYPED = f"{PASSWORD}\n".encode()


def add(operator, name, *options, stdin=TYPED):
    return operator.run("role", "add", name, "--password-stdin", *options, stdin=stdin)


@pytest.mark.parametrize("stdin", [TYPED, PASSWORD.encode(), f"{PASSWORD}\r\n".encode("utf-8-sig")])
def test_a_new_role_logs_in_and_has_no_budget(proxy, operator, ledger, stdin):
    add(operator, "ana", stdin=stdin)
    with proxy.connect("ana") as session:
        error = failure(session, COUNT)
        assert (error.sqlstate, "budget set" in error.diag.message_hint) == ("53400", True)
        assert error.diag.message_primary == "this role has no privacy budget"
        assert value(session, "SELECT count(*) FROM regions") == 5
    assert value(ledger, "SELECT verifier FROM dpproxy.roles").startswith("SCRAM-SHA-256$")


def test_passwd_replaces_the_password(proxy, operator):
    add(operator, "ana")
    operator.run("role", "passwd", "ana", "--password-stdin", stdin=b"another\n")
    psycopg.connect(proxy.url("ana", "another")).close()
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        proxy.connect("ana")


def test_defaults_reach_new_sessions_and_can_be_removed(proxy, operator):
    add(operator, "bi", "--set", "dp.row_queries='empty'", "--set", "DP.EPSILON = 0.25")
    operator.run("role", "set", "bi", "dp.max_error=2%", "dp.row_queries=default")
    assert operator.run("role", "list").out == "bi  dp.epsilon=0.25  dp.max_error=2%\n"
    with proxy.connect("bi") as session:
        shown = [value(session, f"SHOW dp.{name}") for name in ("epsilon", "max_error", "row_queries")]
    assert shown == ["0.25", "2%", "error"]


def test_removal_stops_open_sessions_and_adding_again_keeps_the_spending(proxy, operator):
    role = proxy.role(epsilon=2)
    with proxy.connect(role) as session:
        session.execute(COUNT)
        operator.run("role", "remove", role)
        assert failure(session, COUNT).sqlstate == "28000"
    assert len(operator.json("audit", "--role", role)) == 2
    add(operator, role)
    assert (operator.balance(role)["epsilon_limit"], operator.balance(role)["epsilon_spent"]) == (None, 1)
    operator.run("budget", "set", role, "--epsilon", 2, "--query-epsilon", 1)
    with proxy.connect(role, fresh="on") as session:
        assert failure(session, COUNT) is None
        assert failure(session, COUNT).sqlstate == "53400"
        assert spent(session) == 2


@pytest.mark.parametrize(
    ("arguments", "stdin", "words"),
    [
        (["add", "ana", "--password-stdin"], TYPED, "exists already"),
        (["add", "", "--password-stdin"], TYPED, "1 to 63 bytes"),
        (["add", "é" * 32, "--password-stdin"], TYPED, "1 to 63 bytes"),
        (["add", "a\nb", "--password-stdin"], TYPED, "printable"),
        (["add", "postgres", "--password-stdin"], TYPED, "Choose another"),
        (["add", "pg_monitor", "--password-stdin"], TYPED, "Choose another"),
        (["add", "bo", "--password-stdin"], b"\n", "not empty"),
        (["add", "bo", "--password-stdin"], b"caf\xe9\n", "UTF-8"),
        (["add", "bo", "--password-stdin"], b"a\0b\n", "UTF-8"),
        (["add", "bo"], TYPED, "--password-stdin"),
        (["add", "bo", "--set", "dp.epsilon=0"], TYPED, "must be positive"),
        (["set", "ana", "dp.epsilom=1"], b"", 'Did you mean "dp.epsilon"?'),
        (["set", "ana", "dp.epsilom=default"], b"", 'Did you mean "dp.epsilon"?'),
        (["set", "ana", "work_mem=1GB"], b"", "there is no setting"),
        (["set", "ana", "dp.fresh"], b"", "dp.NAME=VALUE"),
        (["set", "anna", "dp.fresh=on"], b"", 'did you mean "ana"?'),
        (["passwd", "anna"], b"", 'did you mean "ana"?'),
        (["remove", "Ana"], b"", 'did you mean "ana"?'),
        (["remove", ""], b"", "There is no role"),
    ],
)
def test_a_bad_command_is_explained_and_changes_nothing(operator, arguments, stdin, words):
    add(operator, "ana")
    assert words in operator.fails("role", *arguments, stdin=stdin)
    assert operator.run("role", "list").out == "ana\n"


def test_the_environment_may_name_the_policy(proxy, monkeypatch):
    role = proxy.role()
    monkeypatch.setenv("DPPROXY_CONFIG", str(proxy.config))
    assert command("role", "list").out == f"{role}\n"
