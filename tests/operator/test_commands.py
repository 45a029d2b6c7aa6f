"""What all commands have in common."""

import pytest

from tests.support.commands import command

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
