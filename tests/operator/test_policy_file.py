"""Reading the policy file: what editors make of it, and mistakes that need no database to find."""

import pytest

from dpproxy.errors import UsageError
from dpproxy.policy.file import Address, load_policy

SERVER = '[server]\nupstream = "postgresql://reader:hunter2@/shop"\n'
TABLE = '[tables.orders]\nperson = "größe"  # whose row\ncolumns.total = { min = 0, max = 0.1 }\n'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "dpproxy.toml"


def mistake(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(UsageError) as raised:
        load_policy(path)
    assert str(raised.value).startswith(f"{path}: ")
    assert "hunter2" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", " \t\n\t").replace('"', "'").strip().encode(),
    ],
    ids=["byte-order mark", "CRLF", "CR", "tabs, single quotes and no last line break"],
)
def test_what_editors_save_is_read_alike(path, saved):
    path.write_bytes(saved(SERVER + TABLE))
    entry = load_policy(path).tables["orders"]
    assert (entry.person, entry.columns["total"].max) == ("größe", "0.1")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(path, encoding):
    assert "Save it as UTF-8" in mistake(path, (SERVER + TABLE).encode(encoding))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[tables.a]\nperson = \u201cid\u201d", "line 4, column 10). It has LEFT DOUBLE QUOTATION MARK"),
        ('[tables.a]\nperson =\u00a0"id"', "NO-BREAK SPACE"),
        ("[tables.a]\nperson = id\n", "straight quotes"),
        ("[tables.a]\npublic = True\n", "true or false"),
        ("[tables.order lines]\n", 'as in [tables."order lines"]'),
        ("[tables.a]\npublic = true\n[tables.a]\n", "merge the two"),
        ('[tables.a]\nperson = "x"\nperson = "y"\n', "keep one"),
        ('[tables.a]\nvia = {\n column = "x" }', "on one line"),
        ('tls = { cert = "C:\\certs", key = "k" }', "backslash twice"),
        ('[tables.a]\npersn = "id"', 'tables.a: unknown key "persn"; did you mean "person"?'),
        ('[table.a]\nperson = "id"', 'top level: unknown key "table"; did you mean "tables"?'),
        ('[tables.sales.orders]\nperson = "id"', 'as in [tables."schema.orders"]'),
        ('[tables.a]\nperson = "id"\nemail = { hidden = true }', "write columns.email"),
        ('[tables.a]\nperson = "id"\nhidden = ["email"]', "columns.NAME = { hidden"),
        ('reuse_for = "1h"', 'server: unknown key "reuse_for"; it belongs under [privacy]'),
        ('[tables."my table"]', 'tables."my table": give exactly one of'),
        ('[tables.a]\nperson = "id"\npublic = true', "exactly one of"),
        ('[tables.a]\npublic = true\nday = "at"', "remove day"),
        ('[tables.a]\npublic = "yes"', "tables.a.public: write true or false"),
        ('[tables.a]\nperson = ""', "tables.a.person: is empty"),
        ('[tables.a]\nperson = "id"\nday = ""', "tables.a.day: is empty"),
        ('[tables.a]\nperson = "i\\u0000d"', "NUL"),
        ('[tables.a]\nperson = ["a", "b"]', "write one name"),
        ('[[tables]]\nperson = "id"', "single brackets"),
        ('[tables.a]\nvia = "orders"', "tables.a.via: write a table with keys such as column, table, key"),
        ('[tables.a]\nvia = { column = "x", table = "b" }', "tables.a.via.key: is missing"),
        ('[tables.a]\nvia = { column = ["x", "y"], table = "b", key = "id" }', "the same number"),
        ('[tables.a]\npublic = true\ncolumns.c = { values = "x" }', "tables.a.columns.c.values: write a list"),
        ("[tables.a]\npublic = true\ncolumns.c = { values = [] }", "the list is empty"),
        ("[tables.a]\npublic = true\ncolumns.c = { values = [[1]] }", "write a string, a number"),
        ('[tables.a]\npublic = true\ncolumns.c = { values = [1], values_from = "b.c" }', "not both"),
        ('[tables.a]\npublic = true\ncolumns.c = { grain = "hours" }', "must be 'second', 'minute', 'hour'"),
        ("listen = 6543", "server.listen: write a host and a port"),
        ('listen = "::1"', "server.listen: write a host and a port"),
        ('listen = "localhost:70000"', "server.listen: write a host and a port"),
        ('ledger = "hunter2 at the bank"', "server.ledger: write a connection string"),
        ('tls = { cert = "a" }', "server.tls.key: is missing"),
        ("[privacy]\nreuse_for = 3600", "privacy.reuse_for: write a duration with its unit"),
        ('[privacy]\nreuse_for = "999999999d"', 'to "36500d"'),
        ('[privacy]\ntime_zone = "CET"', '"Europe/Paris"'),
        ('[privacy]\ntime_zone = "Europe/Pariss"', "is not a time zone"),
        ('[limits]\nupstream_time = "0.1ms"', 'from "1ms" to "24d"'),
        ('[limits]\nupstream_time = "30d"', 'from "1ms" to "24d"'),
        ("[limits]\ngroups = true", "limits.groups: write a whole number"),
        ("[limits]\ngroups = 0", "limits.groups: must be greater than 0"),
        ("[limits]\nupstream_connections = 1", "greater than or equal to 2"),
    ],
)
def test_a_mistake_names_the_entry_and_the_fix(path, text, words):
    assert words in mistake(path, SERVER + text)


def test_mistakes_in_several_entries_come_together(path):
    assert len(mistake(path, f"{SERVER}[tables.a]\n[tables.b]\n[limits]\ndays = 0").splitlines()) == 3


def test_an_empty_file_asks_for_the_upstream(path):
    assert "server.upstream is missing" in mistake(path, "")


def test_a_path_that_is_no_file(path):
    with pytest.raises(UsageError, match=r"no such file.*dpproxy init"):
        load_policy(path)
    with pytest.raises(UsageError, match="Is a directory"):
        load_policy(path.parent)


def test_the_ledger_defaults_to_the_upstream_and_paths_are_relative_to_the_file(path):
    path.write_text(SERVER + 'listen = "[::1]:7"\ntls = { cert = "a.crt", key = "/keys/a.key" }')
    server = load_policy(path).server
    assert (server.ledger, server.listen) == (server.upstream, Address("::1", 7))
    assert (server.tls.cert, str(server.tls.key)) == (path.parent / "a.crt", "/keys/a.key")


def test_the_environment_overrides_the_file(path, monkeypatch):
    path.write_text(SERVER)
    monkeypatch.setenv("DPPROXY_UPSTREAM", "dbname=other")
    monkeypatch.setenv("DPPROXY_LISTEN", "localhost:9")
    server = load_policy(path).server
    assert (server.upstream, server.ledger, server.listen) == ("dbname=other", "dbname=other", ("localhost", 9))
    assert load_policy(path, from_environment=False).server.upstream.endswith("/shop")
    monkeypatch.setenv("DPPROXY_LEDGER", "nonsense")
    with pytest.raises(UsageError, match=r"^DPPROXY_LEDGER: write a connection string"):
        load_policy(path)
