"""dpproxy as an operator runs it: a policy file, its commands, and sessions over the wire."""

import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg

from benchmarks.datasets import Dataset
from benchmarks.postgres import Postgres, unused_port
from benchmarks.workload import DELTA, EPSILON

PROGRAM = Path(sys.executable).with_name("dpproxy")
LEDGER = "ledger"
ROLE = "analyst"
START_SECONDS = 60
STOP_SECONDS = 20


@dataclass(frozen=True)
class Proxy:
    pid: int
    url: str

    def connect(self, *, fresh: bool) -> psycopg.Connection:
        """A session that pays for a new release each time if `fresh`, and otherwise reuses stored ones."""
        session = psycopg.connect(self.url, autocommit=True)
        session.execute(f"set dp.delta = '{DELTA}'")
        session.execute(f"set dp.fresh = {'on' if fresh else 'off'}")
        return session


@contextmanager
def running_proxy(postgres: Postgres, dataset: Dataset, log: Path, min_response_time: str = "0s") -> Iterator[Proxy]:
    """Serve the dataset with an empty ledger and one role whose budget outlasts any run."""
    postgres.create_empty(LEDGER)
    port, password = unused_port(), secrets.token_hex()
    with tempfile.TemporaryDirectory() as folder, log.open("a") as output:
        config = Path(folder, "dpproxy.toml")
        config.write_text(
            f'[server]\nlisten = "127.0.0.1:{port}"\n'
            f'upstream = "{postgres.url(dataset.database)}"\nledger = "{postgres.url(LEDGER)}"\n\n'
            f'[privacy]\nmin_response_time = "{min_response_time}"\n\n{dataset.policy.read_text()}'
        )
        _command(config, "role", "add", ROLE, "--password-stdin", stdin=f"{password}\n")
        _command(config, "budget", "set", ROLE, "--epsilon=1e9", "--delta=0.5", f"--query-epsilon={EPSILON}")
        process = subprocess.Popen([PROGRAM, "serve", "--config", config], stdout=output, stderr=output)
        try:
            if not _comes_up(process, port):
                raise RuntimeError(f"dpproxy did not start; see {log}")
            yield Proxy(process.pid, f"postgresql://{ROLE}:{password}@127.0.0.1:{port}/{dataset.database}")
        finally:
            _stop(process)


def _command(config: Path, *arguments: str, stdin: str = "") -> None:
    result = subprocess.run([PROGRAM, *arguments, "--config", config], input=stdin, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"dpproxy {' '.join(arguments)} failed:\n{result.stderr}")


def _comes_up(process: subprocess.Popen[bytes], port: int) -> bool:
    give_up = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < give_up:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return True
        time.sleep(0.05)
    return False


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
