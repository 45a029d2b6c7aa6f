"""Imports go one way, the privacy core has an edge, and the pure stages do no I/O."""

import ast
import sys
from pathlib import Path

import pytest

import dpproxy

PACKAGE = Path(dpproxy.__file__).parent
LEAVES = ["errors", "quoting", "amounts", "logs", "pool", "threads"]
# Each may import only from itself and from those before it.
LAYERS = [
    *LEAVES,
    "ir",
    "privacy.accounting",
    "privacy.mechanisms",
    "privacy.planning",
    "privacy.ownership",
    "privacy.sql",
    "privacy.wellformed",
    "privacy.check",
    "privacy.execute",
    "lexer",
    "cluster",
    "policy",
    "settings",
    "lowering",
    "postprocess",
    "advice",
    "admin",
    "wire",
    "mirror",
    "engine",
    "server",
    "demo",
    "recommender",
    "cli",
    "__main__",
]
PURE = ["ir", "advice", "lowering", "privacy.mechanisms", "privacy.planning", "privacy.ownership", "privacy.sql"]


def module_name(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts)


def layer_of(module):
    return next((layer for layer in LAYERS if f"{module}.".startswith(f"{layer}.")), None)


def imports(layer):
    for path in PACKAGE.rglob("*.py"):
        if layer_of(module_name(path)) == layer:
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ImportFrom):
                    yield from (f"{node.module}.{each.name}" for each in node.names)
                elif isinstance(node, ast.Import):
                    yield from (each.name for each in node.names)


def libraries(layer):
    return {name.split(".")[0] for name in imports(layer)}


def test_every_module_has_a_layer():
    modules = (module_name(path) for path in PACKAGE.rglob("*.py") if path.name != "__init__.py")
    assert [module for module in modules if layer_of(module) is None] == []


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_no_later_one(layer):
    used = {layer_of(name.removeprefix("dpproxy.")) for name in imports(layer) if name.startswith("dpproxy.")}
    assert used <= set(LAYERS[: LAYERS.index(layer) + 1])


@pytest.mark.parametrize("layer", LAYERS[: LAYERS.index("privacy.execute") + 1])
def test_the_privacy_core_uses_two_libraries_only(layer):
    assert libraries(layer) - sys.stdlib_module_names <= {"dpproxy", "numpy", "psycopg"}


@pytest.mark.parametrize("layer", PURE)
def test_a_pure_layer_opens_no_connection(layer):
    assert libraries(layer).isdisjoint({"psycopg", "asyncio", "socket", "subprocess"})


@pytest.mark.parametrize(
    ("call", "home"),
    [
        ("Receipt", "privacy.accounting.debits"),
        ("Accountant", "privacy.execute.statement"),
        ("perturb", "privacy.mechanisms.accountant"),
        ("pick", "privacy.mechanisms.accountant"),
        ("sample", "privacy.mechanisms.noise"),
        ("discrete_gaussian", "privacy.mechanisms.mechanism"),
    ],
)
def test_noise_is_reached_only_by_way_of_a_committed_debit(call, home):
    def calls_it(path):
        functions = (node.func for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Call))
        return call in {getattr(function, "id", None) or getattr(function, "attr", None) for function in functions}

    assert [module_name(path) for path in PACKAGE.rglob("*.py") if call in path.read_text() and calls_it(path)] == [
        home
    ]
