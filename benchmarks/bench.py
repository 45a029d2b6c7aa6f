"""What every part works with: the upstream, the peers, the results and the options of this run."""

import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.datasets import Dataset
from benchmarks.peers.process import Worker
from benchmarks.postgres import Postgres
from benchmarks.proxy import Proxy, running_proxy
from benchmarks.results import Results
from benchmarks.workload import Question


@dataclass(frozen=True)
class Bench:
    postgres: Postgres
    peers: list[Worker]
    results: Results
    proxy_log: Path
    only: re.Pattern[str]
    effort: float

    def serve(self, dataset: Dataset, min_response_time: str = "0s") -> AbstractContextManager[Proxy]:
        self.postgres.load(dataset)
        return running_proxy(self.postgres, dataset, self.proxy_log, min_response_time)

    def questions(self, dataset: Dataset) -> list[Question]:
        return [question for question in dataset.questions if self.only.search(f"{dataset.database}/{question.name}")]

    def repeats(self, usual: int) -> int:
        return max(round(usual * self.effort), 1)
