"""scripts/planted_bugs takes minutes. These tests keep it from going stale in between."""

import ast

import pytest

from tests.privacy.planting import BUGS, HERE, ROOT, Bug, StalePatchError


@pytest.mark.parametrize("name", BUGS)
def test_the_patch_still_applies_and_its_tests_exist(name):
    for path, text in BUGS[name].patched(ROOT).items():
        assert ast.dump(ast.parse(text)) != ast.dump(ast.parse(path.read_text()))
    for test in BUGS[name].tests:
        file, function = test.partition("[")[0].split("::")
        assert f"def {function}(" in (HERE / file).read_text()


def test_a_patch_that_finds_nothing_to_change_is_an_error():
    with pytest.raises(StalePatchError, match="0 times"):
        Bug("stale", [["cost.py", "no such text", ""]], [], "").patched(ROOT)


@pytest.mark.parametrize(
    ("outcomes", "caught"),
    [
        ({"a": "E  moved by 2"}, True),
        ({"a": "E  moved by 2", "b": None}, False),
        ({"a": "assert moved by 1\nE  ImportError"}, False),
        ({}, False),
    ],
)
def test_only_failures_of_the_expected_kind_count(outcomes, caught):
    assert Bug("any", [], [], "moved by").verdict(outcomes)[0] is caught
