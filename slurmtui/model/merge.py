"""The one policy for merging live, accounting and stored records: weaker evidence never replaces stronger.

Of two records of one job, the first of these rules that tells them apart picks the one that wins:

1. The one that the queue lists now, unless the scheduler has lost the details of its end and rule 4 applies.
2. That of the later run, after a requeue.
3. The one that knows how the run ended.
4. The controller's, over accounting's copy. That copy takes 128 off an exit code, drops the signal of a
   cancelled job and the resources of one that never ran, and garbles names.
5. The one that was read later, unless both tell of the same end.

The other record then fills in what that one lacks. `merge_live`, `merge_accounting` and `merge_stored` apply
the first rule for their source, and `merge_records` the rest. Each keeps the key of its first argument.
"""

import re
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from slurmtui.base.text import encode
from slurmtui.model.completeness import indexes_of
from slurmtui.model.job import Job, State, with_cause, with_run_of
from slurmtui.model.job_id import (
    group_id,
    is_heterogeneous,
    is_task_group,
    overlaps,
    parent_id_of,
    records_under,
)
from slurmtui.model.job_identity import is_earlier_run, is_same_job
from slurmtui.model.launch import fuller_command

_TEXTS = ("name", "workdir", "stdout_pattern", "stderr_pattern")
_ONLY_IN_THE_QUEUE = ("gpus", "memory", "time_limit", "restarts")
# Accounting cuts a name at 255 bytes, or just before, so as not to split a character.
_CUT_AT = 252


def merge_live(known: Job, live: Job) -> Job:
    """Returns the known record, merged with the one that the queue lists now."""
    if _outranks(known, live):
        return _filled_from(live, known)
    return with_key_of(known, _filled_from(known, _with_final_figures(live, known)))


def merge_accounting(known: Job, past: Job, *, is_queued: bool) -> Job:
    """Returns the known record, merged with accounting's, which trails the queue."""
    if is_queued and not (_is_same_end(known, past) or _outranks(past, known)):
        return known
    return merge_records(known, past)


def merge_stored(known: Job, stored: Job, *, is_queued: bool) -> Job:
    """Returns the known record, merged with the store's, which can tell no more than how the job ended."""
    if _outranks(stored, known) or (stored.has_ended and not is_queued):
        return merge_records(known, stored, is_stale=True)
    return _filled_from(stored, known)


def merge_records(known: Job, seen: Job, *, is_stale: bool = False) -> Job:
    """Returns one record for two of the same job. `is_stale` says that `seen` was read before `known`."""
    if known.submit != seen.submit:
        is_stale = is_earlier_run(seen, known)
    elif known.has_ended != seen.has_ended:
        is_stale = known.has_ended
    elif _outranks(seen, known):
        stronger = _filled_from(known, _with_final_figures(seen, known))
        return with_key_of(known, stronger) if known.first_submit else stronger
    elif _outranks(known, seen) or (_is_same_end(known, seen) and not is_stale):
        return _filled_from(seen, _with_final_figures(known, seen))
    return _filled_from(seen, known) if is_stale else with_key_of(known, _filled_from(known, seen))


def with_key_of(known: Job, job: Job) -> Job:
    """Returns the record under the key of the known one, which a requeue does not change."""
    first = known.first_submit or known.submit
    first_submit = None if first == job.submit else first
    return job if job.first_submit == first_submit else replace(job, first_submit=first_submit)


def _is_same_end(first: Job, second: Job) -> bool:
    return first.state is second.state and first.submit == second.submit and first.has_ended


def _with_final_figures(job: Job, past: Job) -> Job:
    """Returns the record with what accounting adds to it, once both agree on how it ended."""
    if not _is_same_end(job, past):
        return job
    # As from CANCELLED to CANCELLED by 1000.
    says_more = (past.native_state or "").startswith(job.native_state or "")
    return replace(
        job,
        native_state=past.native_state if says_more else job.native_state,
        cpu_time=job.cpu_time if past.cpu_time is None else past.cpu_time,
        consumed_energy=past.consumed_energy or job.consumed_energy,
    )


def _filled_from(source: Job, job: Job) -> Job:
    """Returns the record with all that `source`, of the same job, alone has or tells more exactly."""
    job = _with_texts_of(source, _with_resources_of(source, job))
    if (source.tag and not job.tag) or (job.tag is None and source.tag is not None):
        job = replace(job, tag=source.tag)
    job = with_run_of(source, job)
    if source.command != job.command:
        job = replace(job, command=fuller_command(source.command, job.command))
    if source.parameters and not job.parameters:
        job = replace(job, parameters=source.parameters)
    if source.details.cause and not job.details.cause and source.start == job.start:
        job = with_cause(job, source.details.cause)
    return _with_log_paths_of(source, job)


def _with_resources_of(source: Job, job: Job) -> Job:
    if source.submit != job.submit:
        return job
    if job.from_accounting:
        lost = {
            name: value
            for name in _ONLY_IN_THE_QUEUE
            if (value := getattr(source, name)) and not getattr(job, name)
        }
        return replace(job, **lost) if lost else job
    # Slurm 20.11 drops the count of tasks, and so of GPUs for each task, when a job ends.
    return replace(job, gpus=source.gpus) if job.gpus is None and source.gpus else job


def _with_log_paths_of(source: Job, job: Job) -> Job:
    if job.stdout or not source.stdout:
        return job
    # A pattern can name the node, which a job does not have while it waits, and may change in another run.
    if source.stdout_pattern and (source.submit != job.submit or not source.start):
        return job
    return replace(job, stdout=source.stdout, stderr=source.stderr)


def inherit(array: Job | None, task: Job) -> Job:
    """Returns the task with its array's log patterns and ungarbled texts.

    `array` is any record that had the task's array id, which may since have been reused.
    """
    return _with_texts_of(array, task) if array and is_same_job(array, task) else task


def _outranks(first: Job, second: Job) -> bool:
    """Whether both tell how one run ended, the first from the controller and the second from accounting."""
    is_stronger = second.from_accounting and not first.from_accounting
    return is_stronger and first.submit == second.submit and first.has_ended and second.has_ended


def _with_texts_of(source: Job, job: Job) -> Job:
    """Returns the record with any log patterns that it lacks, and with its garbled texts restored."""
    for name in _TEXTS if job.from_accounting else ():
        if _is_garbled(getattr(job, name), original := getattr(source, name)):
            # Its log paths were made from the garbled text.
            job = replace(job, **{name: original}, stdout=None, stderr=None)
    if job.stdout_pattern or not source.stdout_pattern:
        return job
    return replace(job, stdout_pattern=source.stdout_pattern, stderr_pattern=source.stderr_pattern)


def _is_garbled(text: str | None, original: str | None) -> bool:
    """Whether `text` is accounting's lossy copy of `original`.

    Accounting has `?` for an emoji or a byte that is not UTF-8, and a backquote for a double quote.
    """
    if text == original or not text or not original:
        return False
    ours, theirs = (re.sub(r"[?\x80-\U0010ffff]+", "?", one.replace('"', "`")) for one in (text, original))
    if len(encode(text)) >= _CUT_AT and len(original) > len(text):
        return theirs.startswith(ours)
    return ours == theirs and any(text.count(mark) > original.count(mark) for mark in "?`")


def last_moment(job: Job) -> int:
    """Returns when the job ended, or else the latest time that is known of it."""
    return job.end or (job.start and job.start + (job.elapsed or 0)) or job.submit or 0


def outcome_unknown(job: Job) -> Job:
    """Returns the record as UNKNOWN. A job that left the queue unseen did not necessarily complete."""
    return replace(
        job,
        state=State.UNKNOWN,
        native_state=None,
        reason=None,
        stops_if_held=False,
        note="left the queue; outcome not known yet",
    )


def after_leaving_queue(job: Job) -> Job | None:
    """Returns what is left of an active record that the queue no longer lists.

    Nothing is left of one for waiting tasks, which get a new id each time that one of them starts.
    """
    return None if is_task_group(job.id) else outcome_unknown(job)


def merge_listings(live: Sequence[Job], past: Iterable[Job]) -> list[Job]:
    """Returns one record for each id, from the queue's and from those that accounting gave just before."""
    parts = {job.raw_id: job for job in live if is_heterogeneous(job.id)}
    accounted = {job.id: job for job in (as_part(parts.get(record.id), record) for record in past)}
    live = with_requeued_apart(live, accounted.values())
    jobs = [
        merge_accounting(job, record, is_queued=True) if (record := accounted.pop(job.id, None)) else job
        for job in live
    ]
    waiting = [job for job in live if job.active and is_task_group(job.id)]
    rest = (job for job in accounted.values() if not (job.array_id and is_folded_into(waiting, job)))
    return jobs + [left for job in rest if (left := after_leaving_queue(job) if job.active else job)]


def with_requeued_apart(live: Iterable[Job], past: Iterable[Job]) -> list[Job]:
    """Returns the queue's records, with requeued tasks taken out of their ranges, since those have logs."""
    requeued = [job for job in past if job.restarts and job.state is State.PENDING]
    return [record for job in live for record in _split_off(job, requeued)]


def _split_off(group: Job, requeued: Sequence[Job]) -> list[Job]:
    if not (group.state is State.PENDING and is_task_group(group.id)):
        return [group]
    tasks = [
        replace(group, id=task.id, raw_id=task.raw_id, submit=task.submit, restarts=task.restarts)
        for task in requeued
        if is_folded_into([group], task)
    ]
    if not tasks:
        return [group]
    rest = sorted(indexes_of([group]) - indexes_of(tasks))
    return [*tasks, replace(group, id=group_id(parent_id_of(group.id), rest))] if rest else tasks


def only_stored(stored: Sequence[Job], described: Sequence[Job]) -> list[Job]:
    """Returns the stored records that the scheduler has lost, of the last job that has had each id."""
    described_ids = {job.id for job in described}
    described_parents = set(map(parent_id_of, described_ids))
    in_order = sorted(stored, key=lambda job: job.submit or 0)
    newest = {parent_id_of(job.id): job for job in (*in_order, *described)}

    def may_live_on(job: Job) -> bool:
        """Whether it was only seen waiting, and so may have another id by now."""
        is_renamed = parent_id_of(job.id) in described_parents or is_task_group(job.id)
        return is_renamed and not (job.has_ended or job.start)

    lost = {
        job.id: outcome_unknown(job) if job.active else job
        for job in in_order
        if job.id not in described_ids
        and is_same_job(job, newest[parent_id_of(job.id)])
        and not may_live_on(job)
    }
    overlapping = records_under(list(lost), list(described_ids))
    return [job for job in lost.values() if not overlapping[job.id]]


def is_folded_into(groups: Iterable[Job], task: Job) -> bool:
    """Whether one of these records of waiting tasks stands for the task.

    From 23.02 squeue folds a held or requeued task back into its array's range. Accounting keeps it apart.
    """
    return not is_task_group(task.id) and any(
        overlaps(task.id, group.id) and is_same_job(task, group) for group in groups
    )


def as_part(part: Job | None, job: Job) -> Job:
    """Returns the record under the id of that part of a heterogeneous job, if it is accounting's copy of it.

    Until such a job starts, newer releases account for `66+0` and `66+1` as the plain jobs `66` and `67`.
    """
    is_copy = part and job.from_accounting and (job.id, job.submit) == (part.raw_id, part.submit)
    return replace(job, id=part.id) if part and is_copy else job


def without_duplicates(jobs: Collection[Job]) -> list[Job]:
    """Returns the records, with only one for each array's cancelled remainder.

    That remainder can be `52` or `52_[2-4]` in the queue, and `52_[2-5]` in history.
    """
    remainders: dict[str | None, Job] = {}
    for job in jobs:
        if job.start is None and job.has_ended and job.raw_id and job.array_id:
            rival = remainders.setdefault(job.raw_id, job)
            remainders[job.raw_id] = min(rival, job, key=lambda record: record.task_count)
    return [job for job in jobs if job.start or job.active or remainders.get(job.raw_id, job) is job]


def without_started_tasks(jobs: list[Job]) -> list[Job]:
    """Returns the jobs, with tasks that started taken out of the records of tasks that never did.

    Tasks that are cancelled just after others started can be recorded under a list that has those too.
    """
    groups = {job for job in jobs if job.start is None and job.has_ended and is_task_group(job.id)}
    if not groups:
        return jobs
    started: dict[tuple[str | None, int | None], list[Job]] = {
        (job.array_id, job.submit): [] for job in groups
    }
    for job in jobs:
        if job.start and (key := (job.array_id, job.submit)) in started:
            started[key].append(job)
    result = []
    for job in jobs:
        if job.start is None and job in groups:
            listed, own = indexes_of([job]), indexes_of(started[job.array_id, job.submit])
            if listed <= own:
                continue
            if listed & own:
                job = replace(job, id=group_id(parent_id_of(job.id), sorted(listed - own)))
        result.append(job)
    return result
