"""The log says why a database failed, unless the reason could quote a cell."""

import json

import psycopg
import pytest

from dpproxy.logs import log_database_error


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT email::int FROM customers", "InvalidTextRepresentation"),
        ("SELECT (id || 'x')::regclass FROM customers", "UndefinedTable"),
        ("SET ROLE pg_monitor; SELECT * FROM customers", "permission denied for table customers"),
    ],
)
def test_a_database_error_is_logged_without_values(postgres, own_shop, caplog, sql, cause):
    with postgres.connect(own_shop) as connection, pytest.raises(psycopg.Error) as raised:
        connection.execute(sql)
    log_database_error("upstream failed", raised.value)
    assert json.loads(caplog.messages[-1])["cause"] == cause
