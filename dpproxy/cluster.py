"""A throwaway PostgreSQL cluster that cannot outlive the process that started it."""

import os
import pwd
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from glob import glob
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from dpproxy.errors import UsageError

SUPERUSER = "postgres"
_START_SECONDS = 60
_USUAL_PLACES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/usr/local/pgsql/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)
# The shell waits on a pipe from its parent. However the parent ends, the pipe closes and the shell cleans up.
_KEEPER = """
folder=$1 kilobytes=$2; shift 2
[ "$kilobytes" = 0 ] || ulimit -d "$kilobytes"
"$@" </dev/null >"$folder/log" 2>&1 &
server=$!
read -r _
kill -QUIT "$server"; wait "$server"
rm -rf "$folder"
"""


def find_programs() -> Path:
    """The folder that holds initdb and postgres: DPPROXY_PG_BIN, else PATH, else the newest in the usual places."""
    if chosen := os.environ.get("DPPROXY_PG_BIN"):
        if not Path(chosen, "initdb").exists():
            raise UsageError(f"DPPROXY_PG_BIN is {chosen}, which holds no initdb.")
        return Path(chosen)
    installed = [path for pattern in _USUAL_PLACES for path in glob(f"{pattern}/initdb")]
    newest = max(installed, key=lambda path: [int(n) for n in re.findall(r"\d+", path)], default=None)
    if found := shutil.which("initdb") or newest:
        return Path(found).resolve().parent
    raise UsageError(
        "PostgreSQL's server programs (initdb, postgres) were not found. Install them with "
        "`apt-get install postgresql`, `brew install postgresql` or `conda install -c conda-forge postgresql`, "
        "or name their folder in DPPROXY_PG_BIN."
    )


def server_user() -> str | None:
    """The account to run PostgreSQL as, which refuses to run as root. None means the current one."""
    return "nobody" if os.geteuid() == 0 else None


class Cluster:
    """Listens on a Unix socket in a private folder, and nowhere else."""

    PORT = 5432

    def __init__(self, settings: Mapping[str, object], memory_mb: int = 0) -> None:
        programs = find_programs()
        self.folder = Path(tempfile.mkdtemp(prefix="dpproxy-"))
        data = self.folder / "data"
        launch: dict[str, Any] = {"cwd": "/", "start_new_session": True, "env": _without_libpq_variables()}
        if user := server_user():
            account = pwd.getpwnam(user)
            os.chown(self.folder, account.pw_uid, account.pw_gid)
            launch |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        initdb = [str(programs / "initdb"), "-D", str(data), "-U", SUPERUSER, "-A", "trust", "-E", "UTF8", "--locale=C"]
        try:
            subprocess.run([*initdb, "--no-sync"], check=True, capture_output=True, text=True, **launch)
        except (OSError, subprocess.CalledProcessError) as error:
            shutil.rmtree(self.folder)
            cause = getattr(error, "stderr", None) or error
            raise UsageError(f"{programs / 'initdb'} failed, run as {user or 'you'}: {cause}") from None
        fixed = {"listen_addresses": "", "unix_socket_directories": self.folder, "port": self.PORT, "fsync": "off"}
        options = [f"--{name}={value}" for name, value in {**fixed, **settings}.items()]
        self._keeper = subprocess.Popen(
            [
                "sh",
                "-c",
                _KEEPER,
                "sh",
                self.folder,
                str(memory_mb * 1024),
                programs / "postgres",
                "-D",
                data,
                *options,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **launch,
        )
        self._wait_until_ready()

    def conninfo(self, database: str = "postgres") -> str:
        return make_conninfo(host=str(self.folder), port=self.PORT, user=SUPERUSER, dbname=database)

    def is_up(self) -> bool:
        return psycopg.pq.PGconn.ping(self.conninfo().encode()) == psycopg.pq.Ping.OK

    def stop(self) -> None:
        self._keeper.communicate()

    def _wait_until_ready(self) -> None:
        log, deadline = self.folder / "log", time.monotonic() + _START_SECONDS
        while not self.is_up():
            if time.monotonic() > deadline:
                printed = log.read_text(errors="replace")
                self.stop()
                raise UsageError(f"PostgreSQL did not start:\n{printed[-1000:]}")
            time.sleep(0.02)


def _without_libpq_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(("PG", "DPPROXY_"))}
