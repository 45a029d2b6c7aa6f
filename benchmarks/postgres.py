"""The upstream: a PostgreSQL on loopback that runs for one benchmark run and keeps its data for the next."""

import secrets
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg

from benchmarks.datasets import Dataset
from dpproxy.cluster import find_programs, server_user

SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "max_connections": "300",
    "shared_buffers": "2GB",
    "work_mem": "256MB",
    "max_wal_size": "4GB",
    "jit": "off",
    "TimeZone": "UTC",
}


def unused_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass(frozen=True)
class Postgres:
    port: int
    password: str

    def url(self, database: str) -> str:
        return f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/{database}"

    def connect(self, database: str) -> psycopg.Connection:
        return psycopg.connect(self.url(database), autocommit=True)

    def create_empty(self, database: str) -> None:
        with self.connect("postgres") as admin:
            admin.execute(f"drop database if exists {database} with (force)")
            admin.execute(f"create database {database}")

    def load(self, dataset: Dataset) -> None:
        """Generate the dataset unless it is there. It gets its name last, so half-built data is never used."""
        with self.connect("postgres") as admin:
            if admin.execute("select from pg_database where datname = %s", [dataset.database]).rowcount:
                return
            print(f"Generating {dataset.title}", file=sys.stderr)
            self.create_empty("unfinished")
            with self.connect("unfinished") as connection:
                dataset.fill(connection)
                connection.execute("vacuum (freeze, analyze)")
            admin.execute(f"alter database unfinished rename to {dataset.database}")
            admin.execute("checkpoint")


@contextmanager
def running_postgres(folder: Path) -> Iterator[Postgres]:
    data, password_file = folder / "data", folder / "password"
    if not (data / "PG_VERSION").exists():
        _initialize(data, password_file)
    postgres = Postgres(unused_port(), password_file.read_text())
    options = " ".join(f"-c {name}={value}" for name, value in {**SETTINGS, "port": postgres.port}.items())
    if (data / "postmaster.pid").exists():  # left by a run that was killed
        _run("pg_ctl", "stop", "--pgdata", data, "--mode=fast", check=False)
    _run("pg_ctl", "start", "--pgdata", data, "--log", folder / "log", "--options", options)
    try:
        yield postgres
    finally:
        _run("pg_ctl", "stop", "--pgdata", data, "--mode=fast")


def _initialize(data: Path, password_file: Path) -> None:
    data.parent.mkdir(mode=0o700, exist_ok=True)
    password_file.write_text(secrets.token_hex())
    if user := server_user():
        shutil.chown(data.parent, user)
        shutil.chown(password_file, user)
    login = ["--username=postgres", "--auth=scram-sha-256", f"--pwfile={password_file}"]
    _run("initdb", "--pgdata", data, "--encoding=UTF8", "--locale=C.UTF-8", *login)


def _run(program: str, *arguments: str | Path, check: bool = True) -> None:
    command = [find_programs() / program, *arguments]
    subprocess.run(command, check=check, user=server_user(), cwd="/", stdout=subprocess.DEVNULL)
