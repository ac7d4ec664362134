"""An array's tasks, or a pool's workers, folded into one row."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from slurmtui.model.job import FAILED_STATES, Job, State
from slurmtui.model.job_id import in_array, is_task_group, natural_order, split_id
from slurmtui.model.job_report import summarise, tally
from slurmtui.model.pool import is_worker
from slurmtui.model.task_mask import joined_id

ArrayKey = tuple[str, str, str | None]
"""Cluster, id, and uid or working directory. The last tells it from an earlier array with the same id."""


def array_key(task: Job) -> ArrayKey:
    return (task.cluster, split_id(task.id)[0], task.uid or task.workdir)


def is_folded(job: Job) -> bool:
    return in_array(job.id) or is_worker(job)


def fold_key(job: Job) -> ArrayKey:
    """Of the row that a task or a worker is folded into."""
    return (job.cluster, job.name, None) if is_worker(job) else array_key(job)


def fold(records: list[Job], whole: "Array | None" = None) -> "Array":
    return (PoolRow if is_worker(records[0]) else Array)(records, whole)


class Array:
    def __init__(self, records: list[Job], whole: "Array | None" = None) -> None:
        """With `whole`, the records are those of its tasks that pass a filter."""
        self.key = fold_key(records[0])
        self.records = records
        self.whole = whole or self
        self.counts: Counter[State] = tally(records)
        self.summary = self._summarise()

    def _summarise(self) -> Job:
        return summarise(self.key[1], self.records)

    @property
    def label(self) -> str:
        return f"{self.key[1]} ×{self.counts.total():,}"

    @property
    def to_act_on(self) -> list[tuple[Job, Sequence[Job]]]:
        """Under a filter the row stands for the tasks that match, and never for the rest of its array."""
        if self.whole is self:
            return [(self.summary, self.records)]
        return [(task, [task]) for task in self.in_order]

    @property
    def as_one_job(self) -> Job:
        """For an action that takes one job. Under a filter its id names the tasks that match."""
        if self.whole is self:
            return self.summary
        return replace(self.summary, id=joined_id(self.key[1], (task.id for task in self.in_order)))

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


class PoolRow(Array):
    """No id means all its workers. So its summary is a copy of one, and a key for one job finds a job."""

    def _summarise(self) -> Job:
        states = (State.RUNNING, State.PENDING, State.SUSPENDED)
        state = next((each for each in states if self.counts[each]), None)
        speaker = self.most_telling
        if state and speaker.state is not state:
            speaker = next(job for job in self.records if job.state is state)
        return replace(speaker)

    @property
    def label(self) -> str:
        return f"pool ×{self.counts.total():,}"

    @property
    def to_act_on(self) -> list[tuple[Job, Sequence[Job]]]:
        """Its past workers are only in the way, unless a filter picked them."""
        picked = self.in_order if self.whole is not self else self._live or [self.most_telling]
        return [(job, [job]) for job in picked]

    @property
    def as_one_job(self) -> Job:
        return self.summary

    @cached_property
    def _live(self) -> list[Job]:
        return sorted((job for job in self.records if job.active), key=_liveliness, reverse=True)

    @cached_property
    def in_order(self) -> list[Job]:
        return sorted(self.records, key=_liveliness, reverse=True)

    @cached_property
    def most_telling(self) -> Job:
        """The oldest worker that runs, else the last that ran."""
        if self.counts[State.RUNNING]:
            running = (job for job in self.records if job.state is State.RUNNING)
            return min(running, key=lambda job: (job.start or 0, len(job.id), job.id))
        return max(self.records, key=lambda job: (job.start is not None, job.end or 0, len(job.id), job.id))


def _liveliness(job: Job) -> tuple[bool, int, str]:
    return (job.active, len(job.id), job.id)
