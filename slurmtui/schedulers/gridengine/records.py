"""A job's common records, from the queue, from accounting and from the notebook."""

from collections.abc import Sequence

from msgspec.structs import replace

from slurmtui.model.job import Job, State
from slurmtui.model.job_id import group_id, is_task_group
from slurmtui.model.merge import outcome_unknown
from slurmtui.schedulers.gridengine import qacct, values
from slurmtui.schedulers.gridengine.facts import Cell, Facts
from slurmtui.schedulers.gridengine.notebook import Deletion
from slurmtui.schedulers.gridengine.qacct import Record
from slurmtui.schedulers.gridengine.qstat import Row

# For a job that ended before qstat could be asked, the time noted is from just before its qsub.
LONGEST_QSUB = 600


def in_error(reason: str | None) -> str:
    if reason and reason.endswith("exit_status of job start = 100"):
        return "exited with code 100, which puts a job in an error state"
    return f"failed to start: {reason}" if reason else "is in an error state"


def queued(cell: Cell, facts: Facts, row: Row, now: int, *, held: bool, error: str | None) -> Job:
    state = row.state
    start = row.start if state in (State.RUNNING, State.SUSPENDED) else None
    note = None
    if state is State.FAILED:
        note = in_error(error)
    elif "d" in row.letters:
        note = "being deleted"
    elif state is State.SUSPENDED:
        note = "suspended" if "s" in row.letters else "suspended with its queue"
    elif state is State.PENDING:
        waits = f"waiting for {', '.join(row.waits_for)} to end" if row.waits_for else None
        capped = f"in the queue, to run {facts.cap} at a time" if facts.cap else "in the queue"
        note = "held" if held else waits or capped
    job = cell.job(replace(facts, slots=row.slots, queue=row.queue), row.id, state, row.node)
    return _timed(replace(job, native_state=row.letters, note=note, held=held), start, now)


def is_of(facts: Facts, submit: int) -> bool:
    return 0 <= submit - facts.submit <= LONGEST_QSUB


def ended(cell: Cell, facts: Facts | None, record: Record, deletions: Sequence[Deletion]) -> Job:
    """`deletions` are those that took in this job or task."""
    # Accounting does not keep the tag.
    known, tag = record.facts, None
    if facts and is_of(facts, known.submit):
        known = replace(facts, submit=known.submit, slots=known.slots, queue=known.queue)
        tag = facts.tag or ""
    # Open Cluster Scheduler's accounting does not print what was asked for.
    asked = record.facts.requests or known.requests
    ending = qacct.ending(replace(record, facts=replace(record.facts, requests=asked)))
    deletion = next((each for each in deletions if each.submit == known.submit), None)
    if deletion and deletion.error and not record.is_final:
        ending = replace(ending, note=deletion.error)
    elif deletion and ending.state is State.FAILED and record.was_killed:
        ending = qacct.Ending(State.CANCELLED, signal=ending.signal)
    job = replace(
        cell.job(known, record.id, ending.state, record.node),
        native_state=f"failed {record.failed}" if record.failed else None,
        note=ending.note,
        tag=tag,
        exit_code=ending.exit_code,
        signal=ending.signal,
        end=record.end or (deletion.at if deletion else known.submit),
    )
    return _timed(job, record.start, record.end or 0)


def gone(
    cell: Cell,
    facts: Facts | None,
    live: Sequence[Job],
    accounted: Sequence[Record],
    deletions: Sequence[Deletion],
    *,
    unknown: bool = True,
) -> list[Job]:
    """The records of one job's tasks that are not `live`. Those with no word on their end are unknown."""
    by_task: dict[int, list[Deletion]] = {}
    for deletion in deletions:
        for task in _tasks(deletion.id):
            by_task.setdefault(task, []).append(deletion)
    told = {task for job in live for task in _tasks(job.id)}
    jobs = []
    for record in accounted:
        (task,) = _tasks(record.id)
        if task not in told:
            told.add(task)
            jobs.append(ended(cell, facts, record, by_task.get(task, ())))
    if facts is None:
        return jobs
    for deletion in deletions:
        if is_of(facts, deletion.submit) and (tasks := sorted(_tasks(deletion.id) - told)):
            told.update(tasks)
            jobs.append(
                _deleted(cell, facts, group_id(facts.number, tasks) if tasks[0] else deletion.id, deletion)
            )
    if not unknown:
        return jobs
    untold = (job_id for job_id in facts.task_ids if int(job_id.partition("_")[2] or 0) not in told)
    return jobs + [outcome_unknown(cell.job(facts, job_id, State.UNKNOWN)) for job_id in untold]


def of_the_last_job(facts: Facts | None, accounted: Sequence[Record]) -> tuple[Facts | None, list[Record]]:
    """Numbers are reused."""
    last = max((record.facts.submit for record in accounted), default=0)
    if facts and facts.submit > last:
        return facts, []
    records = [record for record in accounted if record.facts.submit == last]
    return facts if facts and is_of(facts, last) else None, records


def _deleted(cell: Cell, facts: Facts, job_id: str, deletion: Deletion) -> Job:
    job = cell.job(facts, job_id, State.FAILED if deletion.error else State.CANCELLED, deletion.node)
    return _timed(replace(job, note=deletion.error, end=deletion.at), deletion.start, deletion.at)


def _tasks(job_id: str) -> set[int]:
    """A job that is no array has the one task 0."""
    return values.indexes(job_id) if is_task_group(job_id) else {int(job_id.partition("_")[2] or 0)}


def _timed(job: Job, start: int | None, until: int) -> Job:
    if start is None:
        return job
    elapsed = max(0, until - start)
    return replace(job, start=start, elapsed=elapsed, cpu_time=elapsed * (job.cpus or 1))
