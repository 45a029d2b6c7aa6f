"""The databases that are measured: how each is generated, its policy, and the questions asked of it."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import psycopg

from benchmarks import workload
from benchmarks.workload import Question

DATA = Path(__file__).parent / "data"
TPCH_TABLES = ("nation", "customer", "orders", "lineitem")
CATEGORIES = "abcdefgh"


@dataclass(frozen=True)
class Dataset:
    database: str
    title: str
    policy: Path
    fill: Callable[[psycopg.Connection], None]
    questions: tuple[Question, ...] = ()


def fill_tpch(scale: float, connection: psycopg.Connection) -> None:
    connection.execute((DATA / "tpch_tables.sql").read_text())
    generator = Path(sys.executable).with_name("tpchgen-cli")
    for table in TPCH_TABLES:
        with tempfile.TemporaryDirectory() as folder:
            command = [generator, "csv", f"--scale-factor={scale}", f"--tables={table}", f"--output-dir={folder}"]
            subprocess.run(command, check=True, capture_output=True)
            with (
                Path(folder, f"{table}.csv").open("rb") as source,
                connection.cursor().copy(f"copy {table} from stdin (format csv, header)") as target,
            ):
                for chunk in iter(partial(source.read, 2**20), b""):
                    target.write(chunk)
    connection.execute((DATA / "tpch_keys.sql").read_text())


def fill_heavy_tails(people: int, connection: psycopg.Connection) -> None:
    """Rows per person are Pareto (index 1.5), amounts log-normal with a level per person, categories Zipf."""
    random = np.random.default_rng(seed=people)
    owners = np.repeat(np.arange(people), (1 + random.pareto(1.5, people)).astype(int))
    amounts = random.lognormal(3, 0.75, people)[owners] * random.lognormal(0, 1, len(owners))
    popularity = 1 / np.arange(1, len(CATEGORIES) + 1)
    categories = random.choice(list(CATEGORIES), len(owners), p=popularity / popularity.sum())
    connection.execute("create table purchases (person_id integer, category text, amount numeric(12, 2))")
    with connection.cursor().copy("copy purchases from stdin") as target:
        for row in zip(owners.tolist(), categories.tolist(), amounts.tolist(), strict=True):
            target.write_row(row)


def fill_synthetic(connection: psycopg.Connection) -> None:
    connection.execute((DATA / "synthetic.sql").read_text())


TPCH_SMALL = Dataset("tpch_small", "TPC-H, scale 0.1", DATA / "tpch.toml", partial(fill_tpch, 0.1), workload.TPCH)
TPCH_LARGE = Dataset("tpch_large", "TPC-H, scale 1", DATA / "tpch.toml", partial(fill_tpch, 1), workload.TPCH)
HEAVY_TAILS = tuple(
    Dataset(
        f"heavy_{people}",
        f"Heavy tails, {people:,} people",
        DATA / "heavy_tails.toml",
        partial(fill_heavy_tails, people),
        workload.HEAVY_TAILS,
    )
    for people in (100, 1_000, 100_000)
)
SYNTHETIC = Dataset("synthetic", "Synthetic tables", DATA / "synthetic.toml", fill_synthetic)
