"""The main job: a client gets a private answer, and its role is debited."""

import statistics
import subprocess
from fractions import Fraction

import pytest

from tests.support.noise import seeded
from tests.support.proxy import failure, spent, value

COUNT = "SELECT count(*) FROM customers"


def test_psql_gets_an_answer_and_one_notice(shop):
    shop.new_noise = seeded(1)
    url = shop.url(shop.role(epsilon=5, settings={"dp.fresh": "on"}))
    done = subprocess.run(["psql", "-XAt", url, "-c", COUNT], capture_output=True, text=True, check=True)
    assert abs(int(done.stdout) - 2000) < 15
    assert done.stderr == "NOTICE:  dpproxy: cost epsilon 1; epsilon 4 left; 95% noise: count +/-3 (0.15%).\n"


def test_noise_has_the_scale_that_epsilon_asks_for(shop):
    shop.new_noise = seeded(2)
    with shop.connect(fresh="on", epsilon=0.05) as session:
        errors = [abs(value(session, COUNT) - 2000) for _ in range(200)]
    assert 16 < statistics.mean(errors) < 24


def test_three_debits_of_a_tenth_use_up_three_tenths(shop):
    with shop.connect(shop.role(epsilon=0.3, query_epsilon=0.1), fresh="on") as session:
        assert [failure(session, COUNT) for _ in range(3)] == [None] * 3
        assert failure(session, COUNT).sqlstate == "53400"
        assert spent(session) == Fraction(3, 10)


def test_a_rollback_refunds_nothing(shop):
    with shop.connect(fresh="on") as session:
        with session.transaction(force_rollback=True):
            session.execute(COUNT)
        assert spent(session) == 1


@pytest.mark.parametrize(
    ("sql", "state"),
    [
        ("SELECT * FROM customers", "42501"),
        ("DELETE FROM customers", "25006"),
        ("SELECT sum(length(quote_ident(surname))) FROM customers", "0A000"),
        ("SET dp.epsilon = -1", "22023"),
        ("SET dp.epsilom = 1", "22023"),
    ],
)
def test_bad_input_is_free_and_explained(shop, sql, state):
    with shop.connect() as session:
        error = failure(session, sql)
        assert (error.sqlstate, bool(error.diag.message_hint)) == (state, True)
        assert spent(session) == 0
