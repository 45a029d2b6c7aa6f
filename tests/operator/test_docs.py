"""The operator's docs: their commands run, their policies fit the demo, and their tables match the code."""

import re
import shlex
import subprocess
from fractions import Fraction

import pytest

from dpproxy.policy import file
from dpproxy.policy.check import build_catalog
from tests.operator.pages import ROOT, examples, page
from tests.support.commands import Operator, command
from tests.support.noise import seeded
from tests.support.proxy import Proxy

POLICIES = [text for name in ("policy", "deployment", "access-logs") for _, text in examples(name, "toml")]


@pytest.mark.parametrize("text", POLICIES, ids=range(len(POLICIES)))
def test_each_policy_example_fits_the_demo(small_demo_server, tmp_path, monkeypatch, text):
    for name in ("UPSTREAM", "LEDGER"):
        monkeypatch.setenv(f"DPPROXY_{name}", small_demo_server.url(database="shop"))
    path = tmp_path / "dpproxy.toml"
    path.write_text(text if "[tables." in text else f'{text}[tables.customers]\nperson = "id"')
    policy = file.load_policy(path)
    assert {name for _, name in build_catalog(policy, path).tables} == set(policy.tables)


def test_every_key_is_documented():
    sections = (file.Server, file.Tls, file.Privacy, file.Limits, file.TableEntry, file.ViaEntry, file.ColumnEntry)
    text = page("policy")
    assert [key for each in sections for key in each.model_fields if not re.search(f"`{key}[` ]| {key} =", text)] == []


@pytest.mark.parametrize("section", ["privacy", "limits"])
def test_the_documented_defaults_are_the_real_ones(tmp_path, section):
    table = page("policy").partition(f"## `[{section}]`")[2].partition("\n## ")[0]
    lines = [f"{key} = {default}" for key, default in re.findall(r"^\| `(\w+)` \| `(.*?)` \|", table, re.MULTILINE)]
    path = tmp_path / "dpproxy.toml"
    path.write_text("\n".join(['server.upstream = "dbname=shop"', f"[{section}]", *lines]))
    documented, real = getattr(file.load_policy(path), section), getattr(file.Policy(), section)
    assert documented.model_dump(exclude_unset=True) == real.model_dump()


def test_the_commands_of_the_first_five_minutes_and_of_budgets_run(postgres, own_shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DPPROXY_UPSTREAM", postgres.url(database=own_shop))
    lines = [line for name in ("operator", "budgets") for _, text in examples(name, "sh") for line in text.splitlines()]
    for line in lines:
        if line.startswith("dpproxy ") and line != "dpproxy serve":
            typed, _, target = line.partition(" > ")
            asks_for_password = ["--password-stdin"] if "role add" in line else []
            done = command(*shlex.split(typed)[1:], *asks_for_password, stdin=b"secret\n")
            assert (done.status, done.err) == (0, ""), line
            if target:
                (tmp_path / target).write_text(done.out)
    assert Operator("dpproxy.toml").balance("ana")["renew"] == "month"


@pytest.mark.slow
def test_the_guide_to_access_logs(demo_server, tmp_path, shell_environment):
    policy = (ROOT / "dpproxy/demo/policy.toml").read_text()
    assert examples("access-logs", "toml")[0][1] in policy
    proxy, printed = Proxy(demo_server, "shop", tmp_path, policy), []
    proxy.new_noise = seeded(1)
    with proxy:
        programs = {"sh": ["sh", "-e"], "sql": ["psql", "-XAtq", proxy.url("security", "try-it")]}
        environment = {**shell_environment, "DPPROXY_CONFIG": str(proxy.config)}
        for language, text in examples("access-logs", "sh", "sql"):
            done = subprocess.run(programs[language], input=text, capture_output=True, text=True, env=environment)
            assert (done.returncode, done.stderr.count("ERROR:")) == (0, text.count("-- refused")), done.stderr
            printed.append(done.stdout)
    searches = [Fraction(line.partition("|")[2]) for line in printed[2].splitlines()]
    assert searches == pytest.approx([18_700] * 5, rel=0.2)
    days = Operator(proxy.config).cap()["days"]
    assert [day["epsilon_spent"] for day in days] == [0.1] * 5 + [0.06]
