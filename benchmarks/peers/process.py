"""Installs each peer, starts its worker and puts tasks to it."""

import json
import subprocess
import sys
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.peers.worker import Task

SECONDS_ALLOWED = 45  # for one statement in PostgreSQL


@dataclass(frozen=True)
class Peer:
    name: str
    module: str
    requirement: str


PEERS = (
    Peer("SmartNoise SQL", "smartnoise", "smartnoise-sql==1.0.10"),
    Peer("pyqrlew", "qrlew", "pyqrlew==0.9.27"),
)
PEER_NAMES = tuple(peer.name for peer in PEERS)


class PeerError(Exception):
    """The peer gave no answer."""


@dataclass(frozen=True)
class Worker:
    name: str
    process: subprocess.Popen[str]

    def ask(self, task: Task) -> tuple[list[list[Any]], float]:
        """Return the peer's rows and the seconds that it took, set-up aside."""
        capped = replace(task, url=f"{task.url}?options=-cstatement_timeout%3D{SECONDS_ALLOWED}s")
        print(json.dumps(asdict(capped)), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"the worker for {self.name} ended; see its log in the cache folder")
        reply = json.loads(line)
        if "error" not in reply:
            return reply["rows"], reply["seconds"]
        if "statement timeout" in reply["error"]:
            raise PeerError(f"over {SECONDS_ALLOWED} s")
        raise PeerError(reply["error"])


@contextmanager
def running_worker(peer: Peer, cache: Path) -> Iterator[Worker]:
    command = [_install(peer, cache / "environments" / peer.module), "-m", f"benchmarks.peers.{peer.module}"]
    with (
        (cache / f"{peer.module}.log").open("w") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        yield Worker(peer.name, process)


def _install(peer: Peer, environment: Path) -> Path:
    """Return the interpreter of an environment that has the peer."""
    python, stamp = environment / "bin" / "python", environment / "installed"
    if not stamp.exists() or stamp.read_text() != peer.requirement:
        print(f"Installing {peer.requirement} into {environment}", file=sys.stderr)
        venv.create(environment, clear=True, symlinks=True, with_pip=True)
        pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, peer.requirement, "psycopg2-binary"], check=True, stdout=sys.stderr)
        stamp.write_text(peer.requirement)
    return python
