"""The jobs that qmaster holds. A poll is one qstat, and a job's details are asked for once."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from msgspec.structs import replace

from slurmtui.base.text import encode
from slurmtui.errors import NotAnswering, Unreachable
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import group_id, is_task_group, overlaps
from slurmtui.model.merge import outcome_unknown
from slurmtui.remote.command import NO_SUCH_PROGRAM, Command, Result, script
from slurmtui.remote.host import Host
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.gridengine import qacct, qstat, values
from slurmtui.schedulers.gridengine.metadata import Cell, Deletion, JobMetadataFiles, JobRequest, Names
from slurmtui.schedulers.gridengine.qacct import QacctRecord
from slurmtui.schedulers.gridengine.qstat import Details, QstatRow

# A job's common records, from the queue, from accounting and from the notebook.

# For a job that ended before qstat could be asked, the time noted is from just before its qsub.
LONGEST_QSUB = 600


def in_error(reason: str | None) -> str:
    if reason and reason.endswith("exit_status of job start = 100"):
        return "exited with code 100, which puts a job in an error state"
    return f"failed to start: {reason}" if reason else "is in an error state"


def queued(cell: Cell, facts: JobRequest, row: QstatRow, now: int, *, held: bool, error: str | None) -> Job:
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


def is_of(facts: JobRequest, submit: int) -> bool:
    return 0 <= submit - facts.submit <= LONGEST_QSUB


def ended(cell: Cell, facts: JobRequest | None, record: QacctRecord, deletions: Sequence[Deletion]) -> Job:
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
    facts: JobRequest | None,
    live: Sequence[Job],
    accounted: Sequence[QacctRecord],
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


def of_the_last_job(
    facts: JobRequest | None, accounted: Sequence[QacctRecord]
) -> tuple[JobRequest | None, list[QacctRecord]]:
    """Numbers are reused."""
    last = max((record.facts.submit for record in accounted), default=0)
    if facts and facts.submit > last:
        return facts, []
    records = [record for record in accounted if record.facts.submit == last]
    return facts if facts and is_of(facts, last) else None, records


def _deleted(cell: Cell, facts: JobRequest, job_id: str, deletion: Deletion) -> Job:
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


Parsed = TypeVar("Parsed")

_JOBS_AT_ONCE = 500
_WHICH_ARE_FOLDERS = script(
    "find-log-folders",
    r"""xargs -0 sh -c 'for path; do [ ! -d "$path" ] || printf "%s\0" "$path"; done' sh""",
)


def failure(host: Host, program: str, result: Result) -> Unreachable:
    if result.status == NO_SUCH_PROGRAM or "SGE_ROOT" in result.stderr_text:
        return Unreachable(
            f"Grid Engine was not found on {host.name}",
            result.stderr_text,
            'Give the cluster a line in the config such as setup = ". /opt/sge/default/common/settings.sh".',
        )
    return NotAnswering(
        f"{program} on {host.name} failed",
        result.stderr_text or result.output[:500],
        "Grid Engine's qmaster may be down, or this may not be one of its submit hosts.",
    )


class Queue:
    def __init__(self, host: Host, names: Names, metadata_files: JobMetadataFiles) -> None:
        self._host = host
        self._names = names
        self._metadata_files = metadata_files
        self._learnt: dict[str, tuple[JobRequest, object]] = {}
        self._errors: dict[str, str | None] = {}
        self.now = 0
        """By the cluster's clock, at the last answer."""

    @property
    def cell(self) -> Cell:
        return Cell(self._host.name, self._host.account, self._names)

    async def jobs(self, lane: Lane, only: Collection[str] | None = None) -> list[Job]:
        user = self._host.account.user
        everything = await self._ask(qstat.rows_command(user), qstat.parse_rows, lane)
        rows = [row for row in everything if only is None or row.number in only]
        now = self.now
        await self._learn_stale(rows, lane)
        # A job that waits for another shows as held too, and counts as held by the system (hs).
        by_hand: Sequence[QstatRow] = ()
        if any("h" in row.letters and row.waits_for for row in rows):
            by_hand = await self._ask(qstat.rows_command(user, "huho"), qstat.parse_rows, lane)
        jobs = [job for row in rows for job in self._records(row, now, by_hand)]
        self._forget_all_but(everything)
        return jobs

    async def details(self, numbers: Collection[str], lane: Lane) -> dict[str, Details]:
        found: dict[str, Details] = {}
        ordered = sorted(numbers)
        for start in range(0, len(ordered), _JOBS_AT_ONCE):
            command = qstat.details_command(ordered[start : start + _JOBS_AT_ONCE])
            found |= await self._ask(command, qstat.parse_details, lane)
        return found

    async def learn(self, numbers: Collection[str], lane: Lane) -> dict[str, Details]:
        """As `details`, and the notebook keeps them for when the jobs have left."""
        found = await self.details(numbers, lane)
        await self._metadata_files.read(numbers, lane)
        noted = await self.note([each.facts for each in found.values()], lane)
        return {facts.number: replace(found[facts.number], facts=facts) for facts in noted}

    async def note(self, jobs: Sequence[JobRequest], lane: Lane) -> list[JobRequest]:
        """Where -o or -e names a folder, the log has its usual name in there."""
        cell = self.cell
        paths = {cell.fixed_path(facts, each) for facts in jobs for each in (facts.stdout, facts.stderr)}
        folders: Collection[str] = ()
        if listing := b"".join(encode(path) + b"\0" for path in paths if path):
            folders = (await self._host.run(Command(_WHICH_ARE_FOLDERS, input=listing), lane)).output.split(
                "\0"
            )

        def marked(facts: JobRequest, pattern: str | None) -> str | None:
            return (
                f"{pattern.rstrip('/')}/"
                if pattern and cell.fixed_path(facts, pattern) in folders
                else pattern
            )

        jobs = [
            replace(each, stdout=marked(each, each.stdout), stderr=marked(each, each.stderr)) for each in jobs
        ]
        await self._metadata_files.write(jobs, lane)
        return jobs

    async def _learn_stale(self, rows: Sequence[QstatRow], lane: Lane) -> None:
        """Asks for the details of the jobs that are new, were altered or have newly failed."""
        if stale := {row.number: row for row in rows if self._is_stale(row)}:
            found = await self.learn(stale, lane)
            self._learnt |= {number: (new.facts, _asked(stale[number])) for number, new in found.items()}
            for row in rows:
                if row.state is State.FAILED and row.number in found:
                    errors = found[row.number].errors
                    self._errors |= {job_id: errors.get(job_id) for job_id in _each_task(row)}

    def _forget_all_but(self, everything: Sequence[QstatRow]) -> None:
        """Drops the details of jobs that have left the queue, and the errors that were cleared."""
        present = {row.number for row in everything}
        failed = {job_id for row in everything if row.state is State.FAILED for job_id in _each_task(row)}
        self._learnt = {number: known for number, known in self._learnt.items() if number in present}
        self._errors = {job_id: error for job_id, error in self._errors.items() if job_id in failed}

    def _is_stale(self, row: QstatRow) -> bool:
        facts, asked = self._learnt.get(row.number, (None, None))
        if facts is None or asked != _asked(row) or row.submit not in (None, facts.submit):
            return True
        return row.state is State.FAILED and not self._errors.keys() >= set(_each_task(row))

    def _records(self, row: QstatRow, now: int, by_hand: Sequence[QstatRow]) -> list[Job]:
        facts, _ = self._learnt.get(row.number, (None, None))
        if facts is None:
            # It left between the two questions, and the next poll will say so.
            facts = self._metadata_files.facts.get(row.number)
        if facts is None:
            return []
        held = "h" in row.letters and (
            not row.waits_for or any(overlaps(row.id, each.id) for each in by_hand)
        )
        # Each task that failed has its own reason, and later its own record in accounting.
        job_ids = _each_task(row) if row.state is State.FAILED else [row.id]
        cell = self.cell
        return [
            queued(cell, facts, replace(row, id=each), now, held=held, error=self._errors.get(each))
            for each in job_ids
        ]

    async def _ask(self, command: Command, parse: Callable[[str], tuple[Parsed, int]], lane: Lane) -> Parsed:
        result = await self._host.run(command, lane)
        if result.status:
            raise failure(self._host, "qstat", result)
        try:
            parsed, self.now = await asyncio.to_thread(parse, result.output)
        except ValueError as error:
            raise Unreachable(
                f"The answer of qstat on {self._host.name} cannot be read: {error}",
                result.stderr_text or result.output[:500],
                "Check that this qstat is Grid Engine's, and not that of PBS or Slurm.",
            ) from None
        return parsed


def _asked(row: QstatRow) -> object:
    """What shows that qalter has changed a job."""
    return row.name, row.requests


def _each_task(row: QstatRow) -> list[str]:
    return [f"{row.number}_{index}" for index in sorted(values.indexes(row.id))] or [row.id]
