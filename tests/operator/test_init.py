"""dpproxy init, and the way from its draft to a first answer."""

import re
import subprocess
import tomllib
import uuid

import pytest

from tests.support.commands import Operator, command
from tests.support.noise import NoNoise
from tests.support.proxy import Proxy

INVOICES = 'Billing Dept.invoice "lines" 100%'


def init(url, *arguments):
    return command("init", "--upstream", url, *arguments)


@pytest.fixture(scope="module")
def draft(postgres, clinic):
    """Made by a role that may read no table."""
    role = f"outsider_{uuid.uuid4().hex[:8]}"
    with postgres.connect() as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN")
    return init(postgres.url(database=clinic, user=f"{role}:hunter2"), "--person", "care.Patients").out


def test_keys_are_followed_to_the_person(draft):
    tables = tomllib.loads(draft)["tables"]
    assert tables.pop("care.Patients")["person"] == "PatientId"
    exposed = {name: entry.pop("expose") for name, entry in tables.items()}
    assert exposed["care.readings"] == ["patient", "taken", "pulse"]
    assert tables == {
        "care.readings": {"person": "patient"},
        "care.stays": {"person": "patient"},
        "v1.2.surveys": {"via": {"column": "patient_number", "table": "care.Patients", "key": "number"}},
        INVOICES: {"via": {"column": ["site", "stay"], "table": "care.stays", "key": ["site", "number"]}},
    }


def test_identifiers_are_hidden_however_they_are_spelt(draft):
    entry = tomllib.loads(draft)["tables"]["care.Patients"]
    assert entry["columns"] == {name: {"hidden": True} for name in ("FirstName", "e-mail", "dateOfBirth", "nhs")}
    assert "number" in entry["expose"] and entry["columns"].keys().isdisjoint(entry["expose"])


def test_tables_with_two_paths_or_none_are_questions(draft):
    questions = dict(re.findall(r'# QUESTION: "(.*?)" (.*?)(?:\n\n|\Z)', draft, re.DOTALL))
    assert '# person = "donor"\n# person = "recipient"' in questions["care.transplants"]
    assert "still in question" in questions["care.follow_ups"]
    assert "# public = true" in questions["care.wards"]
    assert '# person = "patient"\n# expose = [' in questions["care.long_stays"]
    assert "readings_2025" not in draft


def test_the_password_stays_out_of_the_draft(draft):
    assert "hunter2" not in draft
    assert "PGPASSWORD" in draft


def test_another_column_may_name_the_person(postgres, clinic):
    done = init(postgres.url(database=clinic), "--person", "care.Patients", "--column", "number")
    tables = tomllib.loads(done.out)["tables"]
    assert tables["v1.2.surveys"] == {"person": "patient_number", "expose": ["patient_number", "score"]}
    assert tables["care.stays"]["via"]["key"] == "PatientId"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--person", "patients"], 'did you mean "care.Patients"?'),
        (["--person", "care.stays"], "--column"),
        (["--person", "care.stays", "--column", "patent"], 'did you mean "patient"?'),
    ],
)
def test_a_wrong_person_is_explained(postgres, clinic, arguments, words):
    done = init(postgres.url(database=clinic), *arguments)
    assert (done.status, done.out) == (1, "")
    assert words in done.err


def test_from_the_draft_to_answers_in_psql(postgres, clinic, draft, tmp_path):
    answered = '[tables."care.wards"]\npublic = true\n[tables."care.long_stays"]\nperson = "patient"\n'
    proxy = Proxy(postgres, clinic, tmp_path, policy="")
    with proxy.config.open("a", encoding="utf-8") as config:
        config.write(draft[draft.index("\n[tables.") :] + answered)
    operator = Operator(proxy.config)
    assert "Next: dpproxy role add" in operator.run("check").out
    operator.run("role", "add", "Data Team", "--password-stdin", stdin="pässword\n".encode())
    operator.run("budget", "set", "Data Team", "--epsilon", 6000, "--delta", "1e-5", "--query-epsilon", 1000)
    script = """
        SELECT sex, count(*) FROM care."Patients" GROUP BY 1 ORDER BY 1;
        SELECT name, count(*) FROM care.long_stays JOIN care.wards ON code = ward GROUP BY 1 ORDER BY 1;
        SELECT round(sum("net amount"), -3) FROM "Billing Dept"."invoice ""lines"" 100%";
        SELECT round(avg(score)) FROM "v1.2".surveys;
        SELECT count(DISTINCT patient) FROM care.readings;
    """
    proxy.new_noise = NoNoise
    with proxy:
        psql = ["psql", "-XAt", "-v", "ON_ERROR_STOP=1", proxy.url("Data%20Team", "p%C3%A4ssword")]
        done = subprocess.run(psql, input=script, capture_output=True, text=True)
    groups = ["f|500", "m|500", 'not "said"|500', "Acute|500", "Births|500", "Cardiac|500"]
    assert done.stdout.splitlines() == [*groups, "300000", "4", "1500"], done.stderr
    assert operator.balance("Data Team")["epsilon_left"] == 1000
    assert [entry["outcome"] for entry in operator.json("audit")] == ["answered"] * 5
