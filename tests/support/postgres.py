"""A real PostgreSQL on loopback, through testing.postgresql."""

import os
import shutil
import signal
import subprocess
import time
import uuid
from pathlib import Path

import psycopg
import testing.postgresql

from dpproxy.cluster import find_programs, server_user

DATA = Path(__file__).parent.parent / "data"
PROGRAMS = find_programs()
# A crash in a test is the server's and never the machine's, so no page is torn. Autovacuum would start a process for
# each of the hundreds of databases, every minute.
_SETTINGS = {
    "TimeZone": "UTC",
    "jit": "off",
    "fsync": "off",
    "full_page_writes": "off",
    "wal_init_zero": "off",
    "autovacuum": "off",
}


class Postgres(testing.postgresql.Postgresql):
    """The stock class cannot run as root, so this one starts its programs as an ordinary user."""

    DEFAULT_BOOT_TIMEOUT = DEFAULT_KILL_TIMEOUT = 60

    def __init__(self, **settings):
        self.options = [f"--{name}={value}" for name, value in (_SETTINGS | settings).items()]
        super().__init__(initdb=str(PROGRAMS / "initdb"), postgres=str(PROGRAMS / "postgres"))

    def initialize_database(self):
        if user := server_user():
            for folder in (self.base_dir, self.get_data_directory(), os.path.join(self.base_dir, "tmp")):
                shutil.chown(folder, user)
        command = [*self.filling_command(), "-D", self.get_data_directory(), "--no-sync"]
        subprocess.run(command, check=True, capture_output=True, user=user, cwd="/")

    def filling_command(self):
        """The program that fills the data folder."""
        return [self.initdb, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C"]

    def start(self):
        self.prestart()
        with open(os.path.join(self.base_dir, f"{self.name}.log"), "a") as log:
            command = self.get_server_commandline() + self.options
            self.child_process = subprocess.Popen(command, stdout=log, stderr=log, user=server_user(), cwd="/")
        self.wait_booting()

    def is_server_available(self):
        return psycopg.pq.PGconn.ping(self.url(database="postgres").encode()) == psycopg.pq.Ping.OK

    def __exit__(self, *_):
        """The data is deleted next, so nothing is written out first."""
        self.crash()
        self.stop()

    def crash(self):
        """Stop at once, keeping the data. `start` brings the server back on the same port."""
        self.child_process.send_signal(signal.SIGQUIT)
        self.child_process.wait()

    def connect(self, database="postgres"):
        return psycopg.connect(self.url(database=database), autocommit=True)

    def create_database(self, sql="", template="template0"):
        name = f"db_{uuid.uuid4().hex[:10]}"
        with self.connect() as admin:
            admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        if sql:
            with self.connect(name) as database:
                database.execute(sql)
        return name


def eventually(condition, seconds=20):
    """Wait for something that another process does, and return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return outcome
