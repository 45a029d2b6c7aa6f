"""A dpproxy in front of a test database: in a thread of this process, or as a program of its own."""

import asyncio
import signal
import subprocess
import threading
import uuid
from concurrent.futures import Future
from fractions import Fraction

import psycopg
import pytest

from dpproxy.policy.check import build_catalog
from dpproxy.policy.file import load_policy
from dpproxy.server.listener import running
from testbed.proxy import ENVIRONMENT, PROGRAM, serve, write_config
from tests.support.mirrors import mirror_programs
from tests.support.noise import seeded
from tests.support.postgres import DATA
from tests.support.roles import PASSWORD, Roles

SHOP_POLICY = (DATA / "shop.toml").read_text()


class Proxy:
    """Runs in a thread, so that a test can hand it a Noise of its own through `new_noise`.

    `policy` is the file after the upstream and the ledger: more [server] keys may come first, then other sections.
    """

    def __init__(self, postgres, database, folder, policy=SHOP_POLICY, ledger_url=None):
        self.postgres, self.database, self.new_noise = postgres, database, seeded(0)
        self.ledger_url = ledger_url or postgres.url(database=postgres.create_database())
        self._roles = Roles(self.ledger_url)
        path = folder / f"dpproxy-{uuid.uuid4().hex[:6]}.toml"
        self.config = write_config(path, postgres.url(database=database), self.ledger_url, policy)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._roles.close()

    def start(self):
        policy, ready = load_policy(self.config), Future()

        async def run():
            try:
                async with running(policy, build_catalog(policy, self.config), lambda: self.new_noise()) as address:
                    stop, loop = asyncio.Event(), asyncio.get_running_loop()
                    ready.set_result((address.port, lambda: loop.call_soon_threadsafe(stop.set)))
                    await stop.wait()
            except Exception as error:
                ready.set_exception(error)

        self._thread = threading.Thread(target=asyncio.run, args=[run()], daemon=True)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DPPROXY_PG_BIN", mirror_programs())
            self._thread.start()
            self.port, self._ask_to_stop = ready.result()

    def stop(self):
        self._ask_to_stop()
        self._thread.join()

    def role(self, epsilon=10**9, delta="0.9", query_epsilon=1, settings=None, **limits):
        """Add a role and return its name. `limits` are the other fields of a Budget; None leaves one out."""
        name = f"analyst_{uuid.uuid4().hex[:8]}"
        given = {"epsilon": epsilon, "delta": delta, "query_epsilon": query_epsilon, **limits}
        budget = {
            key: v if key in ("renew", "accounting") else Fraction(str(v)) for key, v in given.items() if v is not None
        }
        self._roles.add(name, budget, settings or {})
        return name

    def url(self, role, password=PASSWORD):
        return f"postgresql://{role}:{password}@127.0.0.1:{self.port}/{self.database}"

    def connect(self, role=None, **settings):
        """A session with these dp.* settings, as a new role if none is given. Its notices are in `.notices`."""
        session = psycopg.connect(self.url(role or self.role()), autocommit=True)
        session.notices = []
        session.add_notice_handler(lambda notice: session.notices.append(notice.message_primary))
        for name, setting in settings.items():
            session.execute(f"SET dp.{name} = '{setting}'")
        return session

    def plain(self):
        return self.postgres.connect(self.database)

    def cli(self, *arguments, stdin=None):
        return run_cli(*arguments, "--config", self.config, stdin=stdin)


class ProxyProcess(Proxy):
    """`dpproxy serve`, for tests of signals, crashes and logs."""

    def start(self):
        self.log = self.config.with_suffix(".log")
        self._server = serve(self.config, self.log, ENVIRONMENT | {"DPPROXY_PG_BIN": mirror_programs()})
        self.process, self.port = self._server.process, self._server.port

    def stop(self, how=signal.SIGTERM):
        return self._server.stop(how)

    def events(self):
        return self._server.events()


def run_cli(*arguments, stdin=None):
    return subprocess.run(
        [*PROGRAM, *map(str, arguments)], input=stdin, capture_output=True, text=True, env=ENVIRONMENT
    )


def value(session, sql, *parameters):
    return session.execute(sql, parameters or None).fetchone()[0]


def spent(session):
    return Fraction(value(session, "SELECT epsilon_spent FROM dp.budget"))


def failure(session, sql):
    """The statement's error, or None if it succeeds."""
    try:
        session.execute(sql)
    except psycopg.Error as error:
        return error
    return None
