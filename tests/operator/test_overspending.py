"""Random sequences of statements, roles, days and changes of limits, against a model of the books."""

from collections import Counter
from contextlib import ExitStack
from fractions import Fraction

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.operator.ledgers import age_releases, age_spending, forget_everything
from tests.support.proxy import PASSWORD, failure

ROLES, CAP, UNDATED = ("ana", "bo"), "", "undated"
DATED = "SELECT count(*) FROM visits {} WHERE at >= '2026-03-0{}' AND at < '2026-03-0{}'"
# Each question with the books that it is paid from: days of March, and the budget for undated tables.
QUESTIONS = {
    "SELECT count(*) FROM customers": [UNDATED],
    "SELECT count(*) FROM customers WHERE active": [UNDATED],
    DATED.format("", 1, 2): [1],
    DATED.format("", 2, 3): [2],
    DATED.format("", 1, 3): [1, 2],
    DATED.format("", 2, 4): [2, 3],
    DATED.format("JOIN customers ON id = customer_id", 3, 4): [3, UNDATED],
}
amounts = st.sampled_from(["0.1", "0.2", "0.3", "0.6", "1.5"])
asking = st.tuples(
    st.just("ask"),
    st.sampled_from(ROLES),
    st.sampled_from(list(QUESTIONS)),
    st.sampled_from(["0.1", "0.2"]),
    st.booleans(),
)
changes = st.one_of(
    st.tuples(st.just("limit"), st.sampled_from([*ROLES, CAP]), amounts, amounts),
    st.tuples(st.just("add_again"), st.sampled_from(ROLES)),
    st.tuples(st.sampled_from(["expire", "next_month"])),
)
rounds = st.lists(st.tuples(st.lists(asking, min_size=6, max_size=12), changes), min_size=3, max_size=5)


class Books:
    """Takes each step on the proxy and in a model. Ana's budget renews each month, and Bo's never does."""

    def __init__(self, operator, ledger, sessions):
        self.operator, self.ledger, self.sessions = operator, ledger, sessions
        self.limits, self.spent, self.stored, self.paid = {}, Counter(), set(), set()

    def ask(self, role, sql, epsilon, fresh):
        release, cost = (sql, epsilon), Fraction(epsilon)
        is_new = fresh or release not in self.stored
        payers = [role, CAP] if is_new else [] if (role, release) in self.paid else [role]
        due = [(payer, book) for payer in payers for book in QUESTIONS[sql]]
        affordable = all(self.spent[payer, book] + cost <= self.limits[payer][book != UNDATED] for payer, book in due)
        self.sessions[role].execute(f"SET dp.epsilon = {epsilon}; SET dp.fresh = {fresh}")
        error = failure(self.sessions[role], sql)
        assert (error and error.sqlstate) == (None if affordable else "53400")
        if affordable:
            self.spent.update(dict.fromkeys(due, cost))
            self.stored.add(release)
            self.paid.add((role, release))

    def limit(self, holder, epsilon, daily):
        whose = ["cap"] if holder == CAP else ["set", holder, "--renew", "month" if holder == "ana" else "never"]
        self.operator.run("budget", *whose, "--epsilon", epsilon, "--daily-epsilon", daily)
        self.limits[holder] = (Fraction(epsilon), Fraction(daily))

    def add(self, role):
        self.operator.run("role", "add", role, "--password-stdin", stdin=PASSWORD.encode())

    def add_again(self, role):
        self.operator.run("role", "remove", role)
        self.add(role)
        self.limit(role, *(str(float(limit)) for limit in self.limits[role]))

    def expire(self):
        age_releases(self.ledger, "25 hours")
        self.stored, self.paid = set(), set()

    def next_month(self):
        age_spending(self.ledger, 32)
        self.spent["ana", UNDATED] = 0

    def assert_balanced(self):
        shown, in_ledger = self.operator.json("budget", "show"), Counter()
        for account in (*shown["roles"], shown["cap"]):
            holder = account.get("role", CAP)
            in_ledger[holder, UNDATED] = Fraction(str(account["epsilon_spent"]))
            for day in account["days"]:
                in_ledger[holder, int(day["day"][-2:])] = Fraction(str(day["epsilon_spent"]))
        assert in_ledger == self.spent
        totals = "SELECT holder, epsilon FROM dpproxy.spending WHERE book = 'lifetime'"
        debits = """SELECT role, sum(epsilon) FROM dpproxy.debits JOIN dpproxy.statements ON id = statement
                    WHERE undated GROUP BY 1"""
        assert set(self.ledger.execute(debits)) == set(self.ledger.execute(f"{totals} AND holder <> ''"))


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(limits=st.lists(st.tuples(amounts, amounts), min_size=3, max_size=3), rounds=rounds)
def test_a_statement_is_answered_exactly_when_no_budget_or_cap_would_be_overspent(
    proxy, operator, ledger, limits, rounds
):
    forget_everything(ledger)
    with ExitStack() as stack:
        books = Books(operator, ledger, sessions={})
        for role in ROLES:
            books.add(role)
            books.sessions[role] = stack.enter_context(proxy.connect(role))
        for holder, pair in zip((*ROLES, CAP), limits, strict=True):
            books.limit(holder, *pair)
        for statements, change in rounds:
            for step, *arguments in (*statements, change):
                getattr(books, step)(*arguments)
        books.assert_balanced()
