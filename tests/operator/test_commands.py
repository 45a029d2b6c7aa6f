"""What all commands have in common."""

import re
import subprocess

import pytest

from tests.operator.pages import page
from tests.support.commands import command
from tests.support.proxy import ENVIRONMENT, PROGRAM

FACTORIZE = ["factorize", "--table=t", "--person=p", "--item=i", "--rating=r", "--rank=1", "--epsilon=1", "--out=m.npz"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("arguments", [["init", "--person", "a", "--upstream"], FACTORIZE])
@pytest.mark.parametrize("dsn", ["postgresql+psycopg://ana:hunter2@localhost/shop", "postgresql://ana:hunter2%@/shop"])
def test_a_malformed_connection_string_is_explained_and_not_quoted(arguments, dsn):
    message = command(*arguments, dsn).err
    assert "write a connection string" in message
    assert "hunter2" not in message


@pytest.mark.parametrize("arguments", [["init", "--person", "a"], ["role", "list"], FACTORIZE])
def test_a_missing_password_gets_advice(proxy, tmp_path, monkeypatch, arguments):
    url = proxy.url(proxy.role(), password="")
    monkeypatch.setenv("DPPROXY_UPSTREAM", url)
    (tmp_path / "dpproxy.toml").touch()
    assert "PGPASSWORD" in command(*arguments, *([url] if arguments is FACTORIZE else [])).err


@pytest.mark.parametrize("group", [[], ["role"], ["budget"]])
def test_each_command_has_a_whole_summary_and_is_in_the_guide(group):
    summaries = dict(re.findall(r"(?m)^  (\w+) +(.*)", command(*group, "-h").out.partition("Commands:")[2]))
    assert summaries
    assert [name for name, summary in summaries.items() if summary.endswith("...")] == []
    assert [name for name in summaries if f"`{' '.join([*group, name])}" not in page("operator")] == []


def test_output_is_utf8_in_any_locale(proxy):
    proxy.role()
    arguments = [*PROGRAM, "budget", "show", "--config", proxy.config]
    done = subprocess.run(arguments, capture_output=True, env=ENVIRONMENT | {"PYTHONIOENCODING": "latin-1"})
    assert "░" in done.stdout.decode(), done.stderr


@pytest.mark.parametrize("name", ["ana ", " ana"])
def test_a_role_cannot_differ_from_another_by_a_stray_space(operator, name):
    assert "no space at its ends" in operator.fails("role", "add", name, "--password-stdin", stdin=b"secret")
