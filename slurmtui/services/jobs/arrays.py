"""Folds an array's tasks or a pool's workers into one row, and picks tasks out of a shared record.

A shared record, such as `12_[2-9%1]`, is narrowed without listing its tasks one by one. A mask is an int with
a bit for each task of the record, the first task's highest. So `&`, `|` and `~` combine masks, 0 is no task
and -1 is every task.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from msgspec.structs import replace

from slurmtui.model.job import FAILED_STATES, Job, State
from slurmtui.model.job_id import (
    common_tasks,
    in_array,
    is_task_group,
    lists_tasks,
    natural_order,
    parent_id_of,
    split_id,
    task_id,
    task_index,
    task_list,
    task_ranges,
)
from slurmtui.model.job_report import count_states, summarise
from slurmtui.model.pool import is_worker

_EVENLY_SPACED = re.compile(r"11+|1(0+)1(?:\1(?:1))++|1")
ArrayKey = tuple[str, str, str | None]
"""Cluster, id, and uid or working directory. The last tells it from an earlier array with the same id."""


def is_shared(job: Job) -> bool:
    """Whether the job's id lists tasks, which `12_[?]` does not."""
    return lists_tasks(job.id)


def mask_of(job_id: str, wanted: str) -> int:
    """Returns the mask of the tasks of `job_id` that the id `wanted` has too."""
    own = task_ranges(job_id)
    digits, offset = bytearray(b"0") * sum(map(len, own)), 0
    for indexes in own:
        for both in common_tasks(wanted, indexes):
            first, last = offset + indexes.index(both[0]), offset + indexes.index(both[-1])
            digits[first : last + 1 : both.step // indexes.step] = b"1" * len(both)
        offset += len(indexes)
    return int(digits or b"0", 2)


def mask_from(job_id: str, digits: str, first_index: int) -> int:
    """Returns a mask, given a 0 or a 1 for each index of the array from `first_index` on."""
    parts = (
        digits[indexes.start - first_index : indexes.stop - first_index : indexes.step].ljust(
            len(indexes), "0"
        )
        for indexes in task_ranges(job_id)
    )
    return int("".join(parts) or "0", 2)


def narrowed(job: Job, mask: int) -> Job | None:
    """Returns the record of the tasks in the mask: the same object for all of them, and None for none."""
    return _with_id(job, _masked_id(job.id, mask))


def part_in(job: Job, wanted: str, *, inverse: bool = False) -> Job | None:
    """Returns the record narrowed to the tasks that the id `wanted` has, or with `inverse` to the others."""
    if is_task_group(job.id):
        return _with_id(job, _part_id(job.id, wanted, inverse))
    index = task_index(job.id)
    is_in = index is not None and any(common_tasks(wanted, range(index, index + 1)))
    return job if is_in != inverse else None


def each_task(job: Job) -> Iterator[Job]:
    """Yields a record for each task of a shared record."""
    array = parent_id_of(job.id)
    return (_one_task(job, array, index) for indexes in task_ranges(job.id) for index in indexes)


def joined_id(array: str, job_ids: Iterable[str]) -> str:
    """Returns one id for the tasks of all these ids."""
    return task_id(array, ",".join(filter(None, map(task_list, job_ids))))


@lru_cache(maxsize=64)
def _part_id(job_id: str, wanted: str, inverse: bool) -> str | None:
    mask = mask_of(job_id, wanted)
    return _masked_id(job_id, ~mask if inverse else mask)


def _masked_id(job_id: str, mask: int) -> str | None:
    if mask in (0, -1):
        return job_id if mask else None
    own = task_ranges(job_id)
    count = sum(map(len, own))
    every = (1 << count) - 1
    if (mask := mask & every) in (0, every):
        return job_id if mask else None
    digits, offset, parts = f"{mask:0{count}b}", 0, []
    for indexes in own:
        for run in _EVENLY_SPACED.finditer(digits, offset, offset + len(indexes)):
            selected = indexes[run.start() - offset : run.end() - offset : len(run[1] or "") + 1]
            step = f":{selected.step}" if selected.step > 1 else ""
            parts.append(f"{selected[0]}-{selected[-1]}{step}" if len(selected) > 1 else str(selected[0]))
        offset += len(indexes)
    return task_id(parent_id_of(job_id), ",".join(parts))


def _with_id(job: Job, job_id: str | None) -> Job | None:
    if job_id is None or job_id == job.id:
        return job if job_id else None
    if is_task_group(job_id):
        return replace(job, id=job_id)
    return _one_task(job, parent_id_of(job_id), task_ranges(job_id)[0].start)


def _one_task(job: Job, array: str, index: int) -> Job:
    # The shared record's own number is the array's, and would be taken for the task's.
    return replace(
        job, id=task_id(array, index), raw_id=None, parameters=job.sweep and job.sweep.values_of(index)
    )


def array_key(task: Job) -> ArrayKey:
    return (task.cluster, split_id(task.id)[0], task.uid or task.workdir)


def is_folded(job: Job) -> bool:
    """Whether the job is an array task or a pool worker, and so has no top-level row."""
    return in_array(job.id) or is_worker(job)


def fold_key(job: Job) -> ArrayKey:
    """Returns the key of the row that a task or a worker is folded into."""
    return (job.cluster, job.name, None) if is_worker(job) else array_key(job)


def fold(records: list[Job], whole: "Array | None" = None) -> "Array":
    return (PoolRow if is_worker(records[0]) else Array)(records, whole)


class Array:
    """A job array's records, folded into one row."""

    def __init__(self, records: list[Job], whole: "Array | None" = None) -> None:
        """With `whole`, the records are those of its tasks that pass a filter."""
        self.key = fold_key(records[0])
        self.records = records
        self.whole = whole or self
        self.counts: Counter[State] = count_states(records)
        self.summary = self._summarise()

    def _summarise(self) -> Job:
        return summarise(self.key[1], self.records)

    @property
    def label(self) -> str:
        return f"{self.key[1]} ×{self.counts.total():,}"

    @property
    def to_act_on(self) -> list[tuple[Job, Sequence[Job]]]:
        """The jobs for an action, each with its records. Under a filter, only the tasks that match."""
        if self.whole is self:
            return [(self.summary, self.records)]
        return [(task, [task]) for task in self.in_order]

    @property
    def as_one_job(self) -> Job:
        """The job for an action that takes only one. Under a filter its id names the tasks that match."""
        if self.whole is self:
            return self.summary
        return replace(self.summary, id=joined_id(self.key[1], (task.id for task in self.in_order)))

    @cached_property
    def in_order(self) -> list[Job]:
        return sorted(self.records, key=lambda task: natural_order(task.id))

    @cached_property
    def representative(self) -> Job:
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
    """A pool's workers, folded into one row.

    No id means all its workers. So its summary is a copy of one, and a key for one job finds a job.
    """

    def _summarise(self) -> Job:
        states = (State.RUNNING, State.PENDING, State.SUSPENDED)
        state = next((candidate for candidate in states if self.counts[candidate]), None)
        worker = self.representative
        if state and worker.state is not state:
            worker = next(job for job in self.records if job.state is state)
        return replace(worker)

    @property
    def label(self) -> str:
        return f"pool ×{self.counts.total():,}"

    @property
    def to_act_on(self) -> list[tuple[Job, Sequence[Job]]]:
        """The live workers, else the last that ran. Under a filter, those that match."""
        picked = self.in_order if self.whole is not self else self._live or [self.representative]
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
    def representative(self) -> Job:
        """The oldest worker that runs, else the last that ran."""
        if self.counts[State.RUNNING]:
            running = (job for job in self.records if job.state is State.RUNNING)
            return min(running, key=lambda job: (job.start or 0, len(job.id), job.id))
        return max(self.records, key=lambda job: (job.start is not None, job.end or 0, len(job.id), job.id))


def _liveliness(job: Job) -> tuple[bool, int, str]:
    return (job.active, len(job.id), job.id)
