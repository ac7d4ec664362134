"""Picks tasks out of a record that several tasks of a job array share.

A shared record, such as `12_[2-9%1]`, is narrowed without listing its tasks one by one. A mask is an int with
a bit for each task of the record, the first task's highest. So `&`, `|` and `~` combine masks, 0 is no task
and -1 is every task.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec.structs import replace

from slurmtui.model.job import Job
from slurmtui.model.job_id import (
    common_tasks,
    is_task_group,
    lists_tasks,
    parent_id_of,
    task_id,
    task_index,
    task_list,
    task_ranges,
)

_EVENLY_SPACED = re.compile(r"11+|1(0+)1(?:\1(?:1))++|1")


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
