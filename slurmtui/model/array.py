"""An array's tasks, folded into one row."""

from collections import Counter
from functools import cached_property

from slurmtui.model.job import FAILED_STATES, Job, State
from slurmtui.model.job_id import is_task_group, natural_order
from slurmtui.model.job_report import summarise, tally

ArrayKey = tuple[str, str, str | None]
"""Cluster, id, and uid or working directory. The last tells it from an earlier array with the same id."""


def array_key(task: Job) -> ArrayKey:
    return (task.cluster, task.id.partition("_")[0], task.uid or task.workdir)


class Array:
    def __init__(self, records: list[Job], whole: "Array | None" = None) -> None:
        """With `whole`, the records are those of its tasks that pass a filter."""
        self.key = array_key(records[0])
        self.records = records
        self.whole = whole or self
        self.summary = summarise(self.key[1], records)
        self.counts: Counter[State] = tally(records)

    @cached_property
    def in_order(self) -> list[Job]:
        return sorted(self.records, key=lambda task: natural_order(task.id))

    @cached_property
    def most_telling(self) -> Job:
        """The task whose log stands for the array: the oldest that runs, else one that failed."""

        def rank(task: Job) -> tuple[int, int, int, str]:
            if task.state is State.RUNNING:
                return (0, task.start or 0, len(task.id), task.id)
            group = (
                3 if task.start is None or is_task_group(task.id) else 1 if task.state in FAILED_STATES else 2
            )
            return (group, -(task.end or 0), len(task.id), task.id)

        return min(self.records, key=rank)
