"""Makes placeholder records for the tasks of a job array that no record accounts for.

So whatever sums up, counts, filters or waits for an array's records is right about the whole array.
"""

from collections.abc import Iterable, Sequence
from itertools import compress

from msgspec.structs import replace

from slurmtui.model.job import Job, State
from slurmtui.model.job_id import (
    OTHER_TASKS,
    group_id,
    index_list,
    index_ranges,
    is_task_group,
    parent_id_of,
    task_list,
    task_ranges,
)
from slurmtui.model.job_identity import is_same_job
from slurmtui.model.run import ArrayRecord, Part, SubmitState

NEVER_SUBMITTED = "never submitted"


def indexes_of(jobs: Iterable[Job]) -> set[int]:
    return {index for job in jobs for span in task_ranges(job.id) for index in span}


def indexes_in(text: str | None) -> set[int]:
    return {index for span in index_ranges(text or "") for index in span}


def as_index_list(records: Sequence[Job]) -> str:
    """Returns the records' task indexes as a list like `1,3-9`, without expanding groups of millions."""
    groups = [task_list(job.id) for job in records if is_task_group(job.id)]
    singles = sorted(indexes_of(job for job in records if not is_task_group(job.id)))
    return ",".join(filter(None, (index_list(singles), *groups)))


def split_by_array(records: Sequence[Job]) -> list[list[Job]]:
    """Splits records that share an id into the job arrays that have had that id, the newest first."""
    arrays = []
    while records:
        newest = max(records, key=lambda job: job.submit or 0)
        latest = {job.id: job for job in records if job.submit == newest.submit}
        # One task that was there twice shows that all those submitted with it were another array's.
        apart = {job.submit for job in records if job.id in latest and not is_same_job(job, latest[job.id])}
        belongs = [
            job.submit == newest.submit or (job.submit not in apart and is_same_job(job, newest))
            for job in records
        ]
        arrays.append(list(compress(records, belongs)))
        records = [job for job, is_in in zip(records, belongs, strict=True) if not is_in]
    return arrays


def missing_tasks(
    records: Sequence[Job],
    expected: Iterable[str | None],
    known: ArrayRecord | None,
    *,
    may_lack_some: bool,
    at_least: str | None = None,
) -> list[Job]:
    """Returns records for the tasks that `records` lack. `expected` are index lists, most trusted first.

    Where no list is known and `may_lack_some`, one record with no indexes says that there may be others.
    """
    lists = list(filter(None, expected))
    cancelled = indexes_in(known.cancelled if known else None)
    # Slurm can list the tasks that were cancelled together under the array's bare id.
    remainder = next((job for job in records if not job.array_id), None)
    if remainder and (remainder.active or remainder.start):
        return []
    if lists and not cancelled and _is_whole_by_count(records, lists[0]):
        return []
    present = indexes_of(records) if lists or cancelled or at_least else set()
    # A site's wrapper or an SBATCH_ARRAY_INX can change what was asked for.
    wanted = next((indexes for indexes in map(indexes_in, lists) if present <= indexes), None)
    absent = ((wanted or set()) | cancelled | indexes_in(at_least)) - present
    missing = _placeholders(records[0], absent, cancelled, known, remainder)
    if wanted is None and may_lack_some and not _has_yet_to_begin(records):
        missing.append(placeholder_record(records[0], (), State.UNKNOWN, "it may have had more tasks"))
    return missing


def _is_whole_by_count(records: Sequence[Job], expected: str) -> bool:
    """Whether an active array has as many tasks as expected. It can have too many to list one by one."""
    count = sum(job.task_count for job in records)
    return any(job.active for job in records) and sum(map(len, index_ranges(expected))) == count


def _placeholders(
    sample: Job, absent: set[int], cancelled: set[int], known: ArrayRecord | None, remainder: Job | None
) -> list[Job]:
    """Returns a record for the absent tasks that were cancelled, and one for the others."""
    cancelled = absent if remainder and remainder.state is State.CANCELLED else cancelled & absent
    missing = []
    if cancelled:
        end = remainder.end if remainder else known and known.cancelled_at
        missing.append(
            replace(
                placeholder_record(sample, cancelled, State.CANCELLED, "cancelled before it started"), end=end
            )
        )
    if unknown := absent - cancelled:
        missing.append(
            placeholder_record(sample, unknown, State.UNKNOWN, "left the queue; final state unknown")
        )
    return missing


def _has_yet_to_begin(records: Sequence[Job]) -> bool:
    """Whether all its tasks wait, from the first index on."""
    if any(job.state is not State.PENDING for job in records):
        return False
    return any(span.start <= 1 for job in records for span in task_ranges(job.id)[:1])


def unlisted_tasks(sample: Job, parts: Iterable[Part]) -> list[Job]:
    """Returns records for parts of a sweep that have no job, or one that cannot be asked about.

    Their ids are made of the sample's array id and their own task numbers.
    """
    state_and_note = {
        SubmitState.NEVER: (State.CANCELLED, NEVER_SUBMITTED),
        SubmitState.NOT_YET: (State.UNKNOWN, "not submitted yet"),
        SubmitState.UNCERTAIN: (State.UNKNOWN, "perhaps submitted"),
    }
    return [
        placeholder_record(
            sample,
            numbers_of(part),
            *state_and_note.get(part.sent, (State.UNKNOWN, f"in {part.ref}, which is not watched")),
        )
        for part in parts
    ]


def numbers_of(part: Part) -> list[int]:
    """Returns the numbers that the part's tasks have in the whole run."""
    return [part.share.number_of(index) for index in part.indexes] if part.share else part.indexes


def placeholder_record(sample: Job, indexes: Iterable[int], state: State, note: str) -> Job:
    """Returns a record for these tasks of the sample's array, with only what all its tasks share."""
    array, in_order = parent_id_of(sample.id), sorted(indexes)
    return Job(
        cluster=sample.cluster,
        id=group_id(array, in_order) if in_order else f"{array}{OTHER_TASKS}",
        name=sample.name,
        state=state,
        note=note,
        user=sample.user,
        partition=sample.partition,
        submit=sample.submit,
        first_submit=sample.first_submit,
        workdir=sample.workdir,
        uid=sample.uid,
        tag=sample.tag,
        stdout_pattern=sample.stdout_pattern,
        stderr_pattern=sample.stderr_pattern,
    )
