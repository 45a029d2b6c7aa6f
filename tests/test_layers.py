"""Imports go one way, and the pure stages do no I/O."""

import ast
from pathlib import Path

import pytest

import dpproxy

PACKAGE = Path(dpproxy.__file__).parent
STAGES = [
    "policy",
    "plan",
    "mechanisms",
    "rewrite",
    "ledger",
    "wire",
    "mirror",
    "engine",
    "server",
    "demo",
    "factors",
    "cli",
]


def imports(stage):
    nodes = (node for path in (PACKAGE / stage).glob("*.py") for node in ast.walk(ast.parse(path.read_bytes())))
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{node.module}.{n.name}" if isinstance(node, ast.ImportFrom) else n.name for n in node.names)


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_imports_no_later_one(stage):
    used = {name.split(".")[1] for name in imports(stage) if name.startswith("dpproxy.")}
    assert used.isdisjoint(STAGES[STAGES.index(stage) + 1 :])


@pytest.mark.parametrize("stage", ["plan", "mechanisms", "rewrite"])
def test_a_pure_stage_opens_no_connection(stage):
    assert {name.split(".")[0] for name in imports(stage)}.isdisjoint({"psycopg", "asyncio", "socket", "subprocess"})
