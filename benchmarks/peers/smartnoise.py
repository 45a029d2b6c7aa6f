"""Worker for SmartNoise SQL, which samples a person's rows, clamps values and adds Laplace noise."""

import psycopg2
import snsql

from benchmarks.peers.worker import SCHEMA, VIEW, Ask, Task, serve


def prepare(task: Task) -> Ask:
    table = {
        "max_ids": task.max_rows,
        "censor_dims": False,  # the keys are public
        "person": {"type": "int", "private_id": True},
        **{key: {"type": "string"} for key in task.keys},
        **{value: {"type": "float", "lower": -1.0, "upper": 1.0} for value in task.values},
    }
    metadata = {"benchmark": {SCHEMA: {VIEW: table}}}
    connection = psycopg2.connect(task.url)

    def reader(epsilon: float) -> snsql.sql.PrivateReader:
        privacy = snsql.Privacy(epsilon=epsilon, delta=task.delta)
        return snsql.from_connection(connection, privacy=privacy, metadata=metadata, engine="postgres")

    # Its epsilon is for each noisy column, so divide by what its own accountant says the statement costs.
    cost_at_one, _ = reader(1.0).get_privacy_cost(task.sql)
    private = reader(task.epsilon / cost_at_one)
    return lambda: private.execute(task.sql)[1:]  # the first row holds the column names


if __name__ == "__main__":
    serve(prepare)
