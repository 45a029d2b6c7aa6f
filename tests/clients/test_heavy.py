"""pgJDBC, psqlODBC and node-postgres print the same through the proxy as on the upstream.

`scripts/test-clients` installs them.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
JAR = Path("/usr/share/java/postgresql.jar")
NODE_MODULES = HERE.parent.parent / ".venv/node/node_modules"
TIERS = "SELECT tier, count(*) FROM customers GROUP BY 1 ORDER BY 1"


def needs(found):
    return pytest.mark.skipif(not found, reason="run scripts/test-clients, which installs this client")


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture
def both(shop, role):
    """What a client prints through the proxy, once that is found equal to what it prints on the upstream."""

    def compare(client):
        urls = shop.url(role), shop.postgres.url(database=shop.database)
        proxied, direct = (client(urlsplit(url)) for url in urls)
        assert proxied == direct
        return proxied

    return compare


@needs(JAR.exists() and shutil.which("java"))
def test_pgjdbc(both, bill):
    def client(url):
        address = f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}"
        return output("java", "-cp", JAR, HERE / "Jdbc.java", address, url.username, url.password or "")

    assert "25006\nbasic " in both(client)
    assert bill() == 9


@needs(shutil.which("isql"))
@pytest.mark.parametrize("settings", ["", "UseDeclareFetch=1;Fetch=2", "UseServerSidePrepare=0;Protocol=7.4-2"])
def test_psqlodbc(both, bill, settings):
    def client(url):
        address = f"Server={url.hostname};Port={url.port};Database={url.path[1:]};Uid={url.username};Pwd={url.password}"
        script = f"help products\n{TIERS}\nSELECT count(nope) FROM customers\nSELECT 1; {TIERS}\n"
        command = ["isql", "-b", "-3", "-d|", "-k", f"Driver=PostgreSQL Unicode;{address};{settings}"]
        printed = subprocess.run(command, input=script, capture_output=True, text=True, check=True).stdout
        return re.sub(r"\|\d{5,}\|", "|oid|", printed)

    printed = both(client)
    assert "|category|" in printed and printed.count("basic|") == 2
    assert bill() == 2


@needs(NODE_MODULES.exists())
def test_node_postgres(both, bill):
    environment = {**os.environ, "NODE_PATH": str(NODE_MODULES)}
    assert "42703" in both(lambda url: output("node", HERE / "node.js", url.geturl(), env=environment))
    assert bill() == 4
