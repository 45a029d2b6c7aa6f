"""A proxy, a ledger and an upstream that are each a process of their own, so that any of them can be killed."""

import os
import signal
import socket
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path

from tests.privacy.analyst import see
from tests.support.postgres import eventually
from tests.support.proxy import value

# The sweep of expired releases may wait for a lock too.
_WAITING = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query !~ 'DELETE FROM'"


class Rig:
    def __init__(self, proxy, ledger):
        self.proxy, self.upstream, self.ledger = proxy, proxy.postgres, ledger

    @contextmanager
    def stopped(self, server, obstacle, sql, *sessions):
        """Run a statement in each session until it waits, as `obstacle` takes a lock. Gives the holder and futures."""
        database = self.proxy.database if server is self.upstream else "postgres"
        with ThreadPoolExecutor(len(sessions)) as threads, closing(server.connect(database)) as holder:
            holder.execute(f"BEGIN; {obstacle}")
            futures = [threads.submit(see, session, sql) for session in sessions]
            with server.connect() as watcher:
                eventually(lambda: any(map(Future.done, futures)) or value(watcher, _WAITING) >= len(sessions))
            assert not any(map(Future.done, futures)), "a statement was not stopped"
            yield holder, *futures

    def debited(self, role):
        """From the ledger's own record of committed debits."""
        total = "SELECT sum(epsilon) FROM dpproxy.debits JOIN dpproxy.statements s ON s.id = statement WHERE role = %s"
        with self.ledger.connect() as ledger:
            return Fraction(value(ledger, total, role) or 0)

    def kill(self, victim, session, mirror_backend):
        if victim == "proxy":
            self.proxy.stop(signal.SIGKILL)
        elif victim == "client":
            with socket.socket(fileno=os.dup(session.fileno())) as connection:
                connection.shutdown(socket.SHUT_RDWR)
        elif victim == "mirror":
            os.kill(int(_process(mirror_backend, "ppid")), signal.SIGQUIT)
            eventually(lambda: _process(mirror_backend, "stat")[:1] in ("", "Z"))
        else:
            getattr(self, victim).crash()

    def revive(self):
        """Start what has died, as a supervisor would. The mirror is the proxy's own to restart."""
        for server in (self.upstream, self.ledger):
            if server.child_process.poll() is not None:
                server.start()
        if self.proxy.process.poll() is not None:
            self.proxy.start()

    def upstream_log(self):
        return Path(self.upstream.base_dir, f"{self.upstream.name}.log").read_text(errors="replace")


def _process(pid, field):
    return subprocess.run(["ps", "-o", f"{field}=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
