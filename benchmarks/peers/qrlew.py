"""Worker for pyqrlew, which rewrites a statement to SQL that clips in the L2 norm and adds Gaussian noise."""

import json
from collections.abc import Sequence
from typing import Any

import psycopg2
import pyqrlew

from benchmarks.peers.worker import SCHEMA, VIEW, Ask, Task, serve

# pyqrlew caps a noisy count at the declared size of the table. `Dataset.from_database` declares the true size,
# and half of all answers to count(*) are then the exact private count. So declare a size that no table here reaches.
DECLARED_ROWS = 10**9


def prepare(task: Task) -> Ask:
    dataset = _describe(task)
    connection = psycopg2.connect(task.url)
    connection.autocommit = True

    def ask() -> Sequence[Sequence[Any]]:
        private = dataset.relation(task.sql).rewrite_with_differential_privacy(
            dataset,
            privacy_unit=([(VIEW, [], "person")], False),  # False: do not spend time hashing the person
            epsilon_delta={"epsilon": task.epsilon, "delta": task.delta},
            max_multiplicity=task.max_row_norm,
            max_multiplicity_share=1.0,
        )
        with connection.cursor() as cursor:
            cursor.execute(private.relation().to_query())
            return cursor.fetchall()

    return ask


def _describe(task: Task) -> pyqrlew.Dataset:
    """The view's columns and size, in the JSON form of pyqrlew's protocol buffers."""
    columns = {
        "person": {"integer": {"min": 0, "max": DECLARED_ROWS}},
        **{key: {"text": {"possible_values": values}} for key, values in task.keys.items()},
        **{value: {"float": {"min": -1.0, "max": 1.0}} for value in task.values},
    }
    fields = [{"name": name, "type": kind} for name, kind in columns.items()]
    schema = _under_view("type", {"struct": {"fields": fields}})
    size = _under_view("statistics", {"struct": {"size": DECLARED_ROWS}})
    return pyqrlew.Dataset.from_str("{}", json.dumps({"name": "benchmark", **schema}), json.dumps(size))


def _under_view(aspect: str, description: dict[str, Any]) -> dict[str, Any]:
    for name in (VIEW, SCHEMA):
        description = {"union": {"fields": [{"name": name, aspect: description}]}}
    return {aspect: description}


if __name__ == "__main__":
    serve(prepare)
