"""Each conversation is held with the proxy, its noise removed, and with the upstream itself. They must not differ."""

import struct

import pytest

from dpproxy.wire.messages import FLUSH, SYNC, Message
from tests.support.noise import NoNoise
from tests.support.raw import Raw, bind, close, describe, execute, kinds, logged_in, parse, query, run, transcript

COUNT = "SELECT count(*) FROM customers"
TIERS = "SELECT tier, count(*) FROM customers GROUP BY 1 ORDER BY 1"
OLDER = "SELECT count(*) FROM customers WHERE age > $1"
SINCE = "SELECT count(*) FROM customers WHERE joined > $1"
CITIES = "SELECT city, count(*) FROM customers WHERE city IN ('Łódź', 'O''Hare') GROUP BY 1 ORDER BY 1"
MIXED = """SELECT active, tier, date_trunc('year', joined), count(*), count(*)::float8, count(*)::numeric(9, 2),
           NULL::date FROM customers WHERE joined >= '2023-01-01' AND joined < '2025-01-01'
           GROUP BY 1, 2, 3 ORDER BY 1, 2, 3"""
LONG = "n" * 63
BEGIN, COMMIT, ROLLBACK = query("BEGIN"), query("COMMIT"), query("ROLLBACK")


def queries(*texts):
    return [query(text) for text in texts]


CONVERSATIONS = {
    "empty queries": [*queries("", " ; ; ", "-- nothing"), *run(""), SYNC],
    "no columns": queries("SELECT FROM (SELECT count(*) FROM customers) c"),
    "equal and odd column names": queries('SELECT count(*) a, count(*) a, 1 AS "x""; y" FROM customers'),
    "several statements": queries(f"SELECT 1; {COUNT};; SHOW TimeZone; {TIERS} -- the end"),
    "semicolons that end nothing": queries(f"SELECT ';', $a$;$a$, E'\\';' /* ; /* ; */ */; {COUNT}"),
    "an error ends the query": queries(f"{COUNT}; SELECT 1 / 0; {COUNT}", COUNT),
    "a syntax error runs nothing": queries(f"{COUNT}; SELECT 1 +", f"{COUNT}; SELEC 1", f"{COUNT} /* open"),
    "error positions": queries("SELECT 'é'; SELECT count(agee) FROM customers", f"/* é */ {COUNT} WHERE nope"),
    "a query is one transaction": queries(f"SET TimeZone = 'Asia/Tokyo'; {COUNT}; SELECT 1 / 0", "SHOW TimeZone"),
    "transaction left open": queries(f"BEGIN; {COUNT}", f"SELECT 1 / 0; {COUNT}", COUNT, f"ROLLBACK; {COUNT}"),
    "savepoints": queries(
        "BEGIN; SAVEPOINT budget", "SELECT count(nope) FROM customers", COUNT, "ROLLBACK TO budget", COUNT, "COMMIT"
    ),
    "isolation level": queries(f"BEGIN; SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; {COUNT}; COMMIT"),
    "parameter in a simple query": queries(OLDER),
    "describe": [parse(OLDER, "s"), describe("S", "s"), bind("s", "p", [b"40"]), describe("P", "p"), SYNC],
    "describe what is not there": [describe("S", "s"), SYNC, describe("P", "p"), SYNC, execute("p"), SYNC],
    "row limits": [parse(TIERS), bind(), execute(rows=1), execute(rows=2), execute(rows=2), execute(), SYNC],
    "a portal outlives sync in a transaction": [
        *(BEGIN, parse(TIERS), bind(portal="p"), SYNC, execute("p", 1), SYNC, query(COUNT), execute("p"), SYNC),
        *(COMMIT, execute("p"), SYNC),
    ],
    "a portal ends with its transaction": [parse(TIERS), bind(portal="p"), SYNC, execute("p"), SYNC],
    "a portal ends with its savepoint": [
        *(query("BEGIN; SAVEPOINT s"), parse(TIERS), bind(portal="p"), SYNC),
        *(query("ROLLBACK TO s"), execute("p"), SYNC),
    ],
    "a portal's name is taken again": [
        *(BEGIN, parse(TIERS), bind(portal="p"), SYNC),
        *(query("CLOSE p; DECLARE p CURSOR FOR SELECT 7"), execute("p"), SYNC),
    ],
    "interleaved portals": [
        *(parse(OLDER, "s"), bind("s", "a", [b"30"]), bind("s", "b", [b"60"]), close("S", "s")),
        *(execute("b"), execute("a"), close("P", "a"), execute("a"), SYNC),
    ],
    "names in use": [
        *(parse(COUNT, "s"), parse(TIERS, "s"), SYNC, bind("s", "p"), execute("p"), bind("s", "p"), SYNC),
    ],
    "long names": [parse(COUNT, LONG + "a"), bind(LONG + "b"), execute(), SYNC],
    "the unnamed statement outlives sync": [
        parse(OLDER),
        SYNC,
        describe("S"),
        SYNC,
        bind(values=[b"40"]),
        execute(),
        SYNC,
    ],
    "a query ends the unnamed statement": [parse(COUNT), SYNC, query(TIERS), bind(), execute(), SYNC],
    "the unnamed statement is replaced": [parse(COUNT), parse("SELECT 5"), bind(), execute(), *run(TIERS), SYNC],
    "an ignored parse replaces nothing": [
        parse(COUNT),
        SYNC,
        bind("nope"),
        parse("SELECT 5"),
        SYNC,
        bind(),
        execute(),
        SYNC,
    ],
    "an ignored close closes nothing": [
        parse(COUNT, "s"),
        bind("nope"),
        close("S", "s"),
        SYNC,
        bind("s"),
        execute(),
        SYNC,
    ],
    "recovery at sync": [*run(COUNT), *run("SELECT 1 / 0"), *run(COUNT), query(COUNT), SYNC, *run(TIERS), SYNC, SYNC],
    "a long pipeline": [*(m for n in range(150) for m in run("SELECT $1::int" if n % 50 else OLDER, b"%d" % n)), SYNC],
    "parse takes one statement": [*run(f"{COUNT}; {COUNT}"), SYNC],
    "wrong parameters": [*run(OLDER), SYNC, *run(OLDER, b"1", b"2"), SYNC, *run(OLDER, b"old"), SYNC],
    "null and quoted parameters": [
        *run(OLDER, None),
        *run(f"{COUNT} WHERE city = $1 AND '$1' <> $2", b"O'Hare", b"\\' $1"),
        SYNC,
    ],
    "binary parameters": [
        parse(f"{OLDER} AND score < $2 AND city = $3", types=[21, 701]),
        bind(values=[struct.pack("!h", 40), struct.pack("!d", 2.5), b"Bern"], formats=[1, 1, 0]),
        *(execute(), bind(values=[b"\0", b"", b""], formats=[1]), SYNC),
    ],
    "many parameters": [
        *run(
            f"{COUNT} WHERE age IN ({', '.join(f'${n}' for n in range(1, 901))})",
            *(b"%d" % (3 * n) for n in range(900)),
        ),
        SYNC,
    ],
    "parameters under lossy styles": [
        query("SET TimeZone = 'Asia/Kolkata'; SET DateStyle = 'German'; SET extra_float_digits = -14"),
        *run(SINCE, b"2023-06-01 12:00+00"),
        *run(f"{COUNT} WHERE score > $1", b"2.449"),
        SYNC,
    ],
    "formats by column": [
        *(parse(MIXED), bind(results=[1]), describe("P"), execute()),
        *(bind(results=[0, 1, 1, 0, 1, 1, 0]), describe("P"), execute(), bind(results=[0, 1]), SYNC),
    ],
    "time zone and date style": queries(
        "SET TIME ZONE 'America/St_Johns'; SET DateStyle = 'SQL, DMY'", MIXED, f"{COUNT} WHERE joined < '02/03/2023'"
    ),
    "client encoding": [*queries("SET client_encoding = 'LATIN2'"), Message(b"Q", CITIES.encode("latin2") + b"\0")],
    "client encoding within a pipeline": [
        *run("SET client_encoding = 'LATIN2'"),
        *run("SELECT $1::text, count(*) FROM customers WHERE city = $1", "Łódź".encode("latin2")),
        SYNC,
    ],
    "bad encoding": [Message(b"Q", b"SELECT '\xff'\0"), *run(f"{COUNT} WHERE city = $1", b"\xff"), SYNC],
    "search path": queries("SET search_path = ''", COUNT, "SELECT count(*) FROM public.customers", "RESET ALL", COUNT),
    "a table's name that is no table": queries("WITH customers AS (SELECT 1) SELECT * FROM customers"),
    "prepare": queries(
        f"PREPARE p(int) AS {OLDER}",
        "EXECUTE p(40)",
        "EXECUTE p(20 + 30); EXECUTE p(NULL)",
        "EXECUTE p",
        "EXECUTE p(1, 2)",
        "EXECUTE p(1",
        "EXECUTE p 1",
        "PREPARE p AS SELECT 1",
        "EXECUTE p('60')",
        "DEALLOCATE p",
        "EXECUTE p(1)",
        "PREPARE p AS SELECT 1",
        "EXECUTE p",
    ),
    "prepare outlives a rollback": queries(f"BEGIN; PREPARE p AS {COUNT}; ROLLBACK", "EXECUTE p"),
    "statements cross the protocols": [
        *(parse(OLDER, "a"), SYNC, query("EXECUTE a(40)"), query(f"PREPARE b AS {OLDER}")),
        *(
            bind("b", values=[b"50"]),
            execute(),
            *run("EXECUTE b(60)"),
            *run("DEALLOCATE ALL"),
            bind("a", values=[b"1"]),
            SYNC,
        ),
    ],
    "discard": [
        *queries(f"PREPARE p AS {COUNT}", "SET TimeZone = 'Asia/Tokyo'", f"DECLARE c CURSOR WITH HOLD FOR {TIERS}"),
        *queries("DISCARD PLANS", "EXECUTE p", "DISCARD ALL", "EXECUTE p", "FETCH c", "SHOW TimeZone"),
        *queries("BEGIN", "DISCARD ALL", "ROLLBACK"),
    ],
    "a pool's reset": queries("SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL"),
    "cursors": queries(
        f"BEGIN; DECLARE c SCROLL CURSOR FOR {TIERS}; FETCH 2 c",
        "FETCH PRIOR c",
        "MOVE LAST c",
        "FETCH BACKWARD ALL c",
        f"DECLARE c CURSOR FOR {COUNT}",
        "ROLLBACK",
        "FETCH c",
    ),
    "binary cursor": queries(f"BEGIN; DECLARE c BINARY CURSOR FOR {COUNT}", "FETCH c"),
    "a cursor needs a transaction": [
        *queries(f"DECLARE c CURSOR FOR {TIERS}", f"DECLARE c CURSOR WITHOUT HOLD FOR {TIERS}"),
    ],
    "cursor with hold": queries(
        f'DECLARE "C 1" CURSOR WITH HOLD FOR {TIERS}', 'FETCH 2 "C 1"', 'FETCH ALL "C 1"; CLOSE "C 1"'
    ),
    "cursor with a parameter": [
        BEGIN,
        *run(f"DECLARE c CURSOR FOR {OLDER}", b"40"),
        describe("P", "c"),
        execute("c"),
        SYNC,
    ],
    "copy": [
        *queries(f"COPY ({CITIES}) TO STDOUT", f"COPY ({TIERS}) TO STDOUT (FORMAT csv, HEADER); SELECT 1"),
        *queries(f"COPY ({MIXED}) TO STDOUT (FORMAT binary)", f"COPY ({TIERS}) TO STDOUT (FORMAT nope)"),
        *queries(
            "COPY regions TO STDOUT", "COPY public.regions (coast) TO STDOUT CSV", "COPY pg_am (amname) TO STDOUT"
        ),
        *(*run(f"COPY ({TIERS}) TO STDOUT"), SYNC),
    ],
    "stray copy messages": [Message(b"d", b"x"), Message(b"c"), Message(b"f", b"no\0"), query(COUNT)],
    "malformed bodies": [
        *(Message(b"Q", COUNT.encode()), Message(b"Q", COUNT.encode() + b"\0more"), Message(b"P", b"s\0"), SYNC),
        *(Message(b"D", b"X\0"), SYNC, Message(b"C"), SYNC, parse(COUNT), Message(b"B", b"\0\0\0"), SYNC),
        *(bind(), Message(b"E", b"\0\0"), SYNC),
    ],
}


@pytest.fixture(scope="module")
def role(shared_proxy):
    return shared_proxy.role(query_epsilon=10**5, settings={"dp.fresh": "on"})


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_conversation(shop, role, name):
    shop.new_noise = NoNoise
    with logged_in(shop, role) as proxied, Raw(shop.postgres.settings["port"]) as direct:
        direct.log_in("postgres", shop.database)
        expected = transcript(direct, CONVERSATIONS[name])
        assert expected[-1].kind == b"Z"
        assert transcript(proxied, CONVERSATIONS[name]) == expected


def test_flush_gives_replies_without_ending_the_transaction(shop, role):
    with logged_in(shop, role) as client:
        client.send(parse(TIERS), describe("S"), FLUSH)
        assert kinds(client.until("T")) == "1tT"
        client.send(bind(), execute(rows=1), FLUSH)
        assert kinds(client.until("s")) == "2NDs"
        client.send(execute(), SYNC)
        assert kinds(client.until()) == "DDCZ"


@pytest.mark.parametrize("sql", ["SELECT nope", "DELETE FROM customers"])
def test_an_error_is_sent_without_waiting_for_flush(shop, role, sql):
    with logged_in(shop, role) as client:
        client.send(parse(sql))
        assert kinds(client.until("E")) == "E"


def test_messages_may_come_a_byte_at_a_time(shop, role):
    with logged_in(shop, role) as client:
        for byte in b"".join(message.encode() for message in [*run(OLDER, b"40"), SYNC, query("SELECT 1")]):
            client.socket.sendall(bytes([byte]))
        assert kinds(client.until() + client.until()) == "12TNDCZTDCZ"
