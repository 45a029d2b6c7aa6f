"""The SQL reference says what the code does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.proxy import ENVIRONMENT, failure

ROOT = Path(__file__).parent.parent.parent
REFUSALS = re.findall(r"(?m)^-- refused.*\n([^;]*);\n-- answered.*\n([^;]*);", (ROOT / "docs/sql.md").read_text())


def test_the_function_reference_is_current():
    command = [sys.executable, ROOT / "scripts/function_reference"]
    written = subprocess.run(command, capture_output=True, text=True, check=True, env=ENVIRONMENT).stdout
    assert (ROOT / "docs/functions.md").read_text() == written, "run scripts/function_reference"


def test_every_refusal_in_the_reference_has_a_rewrite():
    assert len(REFUSALS) == (ROOT / "docs/sql.md").read_text().count("-- refused") > 0


@pytest.mark.parametrize(("refused", "rewritten"), REFUSALS, ids=range(len(REFUSALS)))
def test_the_rewrites_in_the_reference_work(noiseless, refused, rewritten):
    assert failure(noiseless, refused).sqlstate in ("42501", "0A000")
    assert noiseless.execute(rewritten).rowcount > 0
