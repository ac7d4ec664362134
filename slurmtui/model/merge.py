"""How two records of a job become one: the home of the rule that weaker evidence never replaces stronger.

What the controller said outranks accounting's copy, whichever of them was read first. That copy takes 128 off
an exit code, drops the signal of a cancelled job and the resources of one that never ran, and garbles names.
"""

import re
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_task_group, overlaps
from slurmtui.model.job_identity import is_earlier_run, one_job
from slurmtui.model.text import encode

_TEXTS = ("name", "workdir", "stdout_pattern", "stderr_pattern")
_ASKED_FOR = ("gpus", "memory", "time_limit")
# Accounting cuts a name at 255 bytes, or just before, so as not to split a character.
_CUT_AT = 252


def merge_record(live: Job, past: Job | None) -> Job:
    """The live record wins, as history trails it. History adds the final figures once both agree."""
    if past is None or live.active or (past.state, past.submit) != (live.state, live.submit):
        return live
    return replace(
        live,
        native_state=past.native_state,
        cpu_time=past.cpu_time,
        consumed_energy=past.consumed_energy or live.consumed_energy,
    )


def succeed(known: Job, newer: Job) -> Job:
    """The newer record under the known one's key, with all that the known one tells better."""
    first = known.first_submit or known.submit
    first_submit = None if first == newer.submit else first
    if newer.first_submit != first_submit:
        newer = replace(newer, first_submit=first_submit)
    return with_best_of(known, newer)


def settle(known: Job, past: Job) -> Job:
    """A later word on a job that has ended, with what only the queue knew."""
    if is_earlier_run(past, known) or _outranks(past, known):
        return with_best_of(past, known)
    if known.submit == past.submit and known.state is past.state:
        return with_best_of(past, merge_record(known, past))
    return succeed(known, past)


def with_best_of(source: Job, job: Job) -> Job:
    """The record, with all that `source`, a record of the same job, alone has or tells more exactly."""
    if _outranks(source, job):
        own = {
            "first_submit": job.first_submit or source.first_submit,
            "parameters": job.parameters or source.parameters,
        }
        source, job = job, replace(merge_record(source, job), **own)
    elif job.from_accounting and source.submit == job.submit:
        lost = {
            name: value for name in _ASKED_FOR if (value := getattr(source, name)) and not getattr(job, name)
        }
        job = replace(job, **lost) if lost else job
    elif job.gpus is None and source.gpus and source.submit == job.submit:
        # Slurm 20.11 drops the count of tasks, and so of GPUs for each task, when a job ends.
        job = replace(job, gpus=source.gpus)
    job = _with_texts_of(source, job)
    if (source.tag and not job.tag) or (job.tag is None and source.tag is not None):
        job = replace(job, tag=source.tag)
    if source.sweep and not job.sweep:
        job = replace(job, sweep=source.sweep)
    if source.cause and not job.cause and source.start == job.start:
        job = replace(job, cause=source.cause)
    if job.stdout or not source.stdout:
        return job
    # A pattern can name the node, which a job does not have while it waits, and may change in another run.
    if source.stdout_pattern and (source.submit != job.submit or not source.start):
        return job
    return replace(job, stdout=source.stdout, stderr=source.stderr)


def inherit(array: Job | None, task: Job) -> Job:
    """`array` is any record that had the task's array id, which may since have been reused."""
    return _with_texts_of(array, task) if array and one_job(array, task) else task


def _outranks(first: Job, second: Job) -> bool:
    """Whether both tell how one run ended, the first from the controller and the second from accounting."""
    is_stronger = second.from_accounting and not first.from_accounting
    return is_stronger and first.submit == second.submit and first.has_ended and second.has_ended


def _with_texts_of(source: Job, job: Job) -> Job:
    """With the log patterns that it lacks, and the originals of the texts that accounting has garbled."""
    for name in _TEXTS if job.from_accounting else ():
        if _is_garbled(getattr(job, name), original := getattr(source, name)):
            # Its log paths were made from the garbled text.
            job = replace(job, **{name: original}, stdout=None, stderr=None)
    if job.stdout_pattern or not source.stdout_pattern:
        return job
    return replace(job, stdout_pattern=source.stdout_pattern, stderr_pattern=source.stderr_pattern)


def _is_garbled(text: str | None, original: str | None) -> bool:
    """Accounting has `?` for an emoji or a byte that is not UTF-8, and a backquote for a double quote."""
    if text == original or not text or not original:
        return False
    ours, theirs = (re.sub(r"[?\x80-\U0010ffff]+", "?", each.replace('"', "`")) for each in (text, original))
    if len(encode(text)) >= _CUT_AT and len(original) > len(text):
        return theirs.startswith(ours)
    return ours == theirs and any(text.count(each) > original.count(each) for each in "?`")


def last_moment(job: Job) -> int:
    """When it ended, or else the latest that is known of it."""
    return job.end or (job.start and job.start + (job.elapsed or 0)) or job.submit or 0


def outcome_unknown(job: Job) -> Job:
    """A job that left the queue unseen did not necessarily complete."""
    return replace(
        job,
        state=State.UNKNOWN,
        native_state=None,
        reason=None,
        stops_if_held=False,
        note="left the queue; outcome not known yet",
    )


def is_folded_into(groups: Iterable[Job], task: Job) -> bool:
    """Whether one of these records of waiting tasks stands for the task.

    From 23.02 squeue folds a held or requeued task back into its array's range. Accounting keeps it apart.
    """
    return not is_task_group(task.id) and any(
        overlaps(task.id, group.id) and one_job(task, group) for group in groups
    )


def as_part(part: Job | None, job: Job) -> Job:
    """The record under the id of that part of a heterogeneous job, if it is accounting's copy of it.

    Until such a job starts, newer releases account for `66+0` and `66+1` as the plain jobs `66` and `67`.
    """
    is_copy = part and job.from_accounting and (job.id, job.submit) == (part.raw_id, part.submit)
    return replace(job, id=part.id) if part and is_copy else job


def without_doubles(jobs: Collection[Job]) -> list[Job]:
    """An array's cancelled remainder can be `52` or `52_[2-4]` in the queue, and `52_[2-5]` in history."""
    remainders: dict[str | None, Job] = {}
    for job in jobs:
        if job.start is None and job.has_ended and job.raw_id and job.array_id:
            rival = remainders.setdefault(job.raw_id, job)
            remainders[job.raw_id] = min(rival, job, key=lambda each: each.task_count)
    return [job for job in jobs if job.start or job.active or remainders.get(job.raw_id, job) is job]
