"""What the container would run, run here: the entry point and the health check, with the compose file's settings."""

import json
import re
import subprocess

import psycopg

from tests.operator.pages import ROOT
from tests.support.commands import command
from tests.support.postgres import eventually
from tests.support.proxy import value

DOCKERFILE, COMPOSE = ((ROOT / "docker" / name).read_text() for name in ("Dockerfile", "compose.yaml"))
HEALTH_CHECK = json.loads(re.search(r"^HEALTHCHECK .*\\\n +CMD (.*)", DOCKERFILE, re.MULTILINE)[1])


def compose_setting(name):
    return re.search(f"{name}: (.*)", COMPOSE)[1]


def test_the_image_copies_files_that_exist_and_does_not_run_as_root():
    copied = [source for line in re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.MULTILINE) for source in line.split()]
    assert copied
    assert [source for source in copied if not (ROOT / source).exists()] == []
    assert re.findall(r"^USER (.*)", DOCKERFILE, re.MULTILINE) == ["10001"]


def test_the_entry_point_serves_and_a_restart_keeps_the_budget(demo_server, tmp_path, shell_environment, monkeypatch):
    here = f"@127.0.0.1:{demo_server.settings['port']}/"
    settings = {
        **{name: compose_setting(name).replace("@postgres/", here) for name in ("DPPROXY_UPSTREAM", "DPPROXY_LEDGER")},
        "DPPROXY_CONFIG": str(ROOT / "docker" / re.search(r"- (\S+):/etc/dpproxy/dpproxy.toml", COMPOSE)[1]),
        "DPPROXY_LISTEN": "127.0.0.1:0",
        "DPPROXY_METRICS": "127.0.0.1:0",
        "ANALYST_PASSWORD": "a b\\n$c",
        "ANALYST_BUDGET": compose_setting("ANALYST_BUDGET"),
    }
    assert here in settings["DPPROXY_UPSTREAM"] and here in settings["DPPROXY_LEDGER"]
    for name, setting in settings.items():
        monkeypatch.setenv(name, setting)
    environment, log = shell_environment | settings, tmp_path / "log"

    def port_of(event):
        return json.loads(next(line for line in log.read_text().splitlines() if f'"{event}"' in line))["port"]

    def health():
        address = {"DPPROXY_METRICS": f"127.0.0.1:{port_of('serving metrics')}"}
        return subprocess.run(HEALTH_CHECK, env=environment | address, capture_output=True).returncode

    for left in (9, 4):
        with log.open("w") as output:
            process = subprocess.Popen([ROOT / "docker/entrypoint", "serve"], env=environment, stderr=output)
        try:
            eventually(lambda: '"listening"' in log.read_text() or process.poll() is not None, seconds=90)  # noqa: B023
            assert process.poll() is None, log.read_text()
            assert health() == 0
            login = {"user": "analyst", "password": settings["ANALYST_PASSWORD"], "dbname": "shop"}
            with psycopg.connect(host="127.0.0.1", port=port_of("listening"), **login) as session:
                assert value(session, "SELECT count(*) FROM customers") > 1000
                assert value(session, "SELECT epsilon_left FROM dp.budget") == left
            assert command("budget", "set", "analyst", "--epsilon", 5, "--query-epsilon", 1).status == 0
            with demo_server.connect("shop") as upstream:
                upstream.execute("ALTER TABLE countries RENAME TO moved")
                unhealthy = health()
                upstream.execute("ALTER TABLE moved RENAME TO countries")
            assert unhealthy == 1
        finally:
            process.terminate()
            status = process.wait(30)
        assert status == 0
