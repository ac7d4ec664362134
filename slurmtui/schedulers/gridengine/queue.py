"""Builds `Job` records from qstat, qacct and the metadata files, and polls the queue."""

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
from slurmtui.schedulers.gridengine.limits import QueueLimits
from slurmtui.schedulers.gridengine.metadata import Cell, Deletion, JobMetadataFiles, JobRequest, SiteNames
from slurmtui.schedulers.gridengine.qacct import QacctRecord
from slurmtui.schedulers.gridengine.qstat import Details, QstatRow

# For a job that ended before qstat could be asked, the recorded submit time is from just before its qsub.
LONGEST_QSUB = 600

Parsed = TypeVar("Parsed")

_JOBS_AT_ONCE = 500
_WHICH_ARE_FOLDERS = script(
    "find-log-folders",
    r"""xargs -0 sh -c 'for path; do [ ! -d "$path" ] || printf "%s\0" "$path"; done' sh""",
)


def error_note(reason: str | None) -> str:
    if reason and reason.endswith("exit_status of job start = 100"):
        return "exited with code 100, which puts a job in an error state"
    return f"failed to start: {reason}" if reason else "is in an error state"


def queued(cell: Cell, request: JobRequest, row: QstatRow, now: int, *, held: bool, error: str | None) -> Job:
    """Returns the record of a job that qstat lists."""
    state = row.state
    start = row.start if state in (State.RUNNING, State.SUSPENDED) else None
    note = None
    if state is State.FAILED:
        note = error_note(error)
    elif "d" in row.letters:
        note = "being deleted"
    elif state is State.SUSPENDED:
        note = "suspended" if "s" in row.letters else "suspended with its queue"
    elif state is State.PENDING:
        waits = f"waiting for {', '.join(row.waits_for)} to end" if row.waits_for else None
        capped = f"in the queue, to run {request.cap} at a time" if request.cap else "in the queue"
        note = "held" if held else waits or capped
    job = cell.job(replace(request, slots=row.slots, queue=row.queue), row.id, state, row.node)
    return _with_times(replace(job, native_state=row.letters, note=note, held=held), start, now)


def matches_submit(request: JobRequest, submit: int) -> bool:
    """Whether the request is that of the job submitted at this time, and not of another with its number."""
    return 0 <= submit - request.submit <= LONGEST_QSUB


def ended(cell: Cell, request: JobRequest | None, record: QacctRecord, deletions: Sequence[Deletion]) -> Job:
    """Returns the record of a job or task in accounting. `deletions` are those that include it."""
    # Accounting does not keep the tag.
    known, tag = record.request, None
    if request and matches_submit(request, known.submit):
        known = replace(request, submit=known.submit, slots=known.slots, queue=known.queue)
        tag = request.tag or ""
    # Open Cluster Scheduler's accounting does not print what was asked for.
    requested = record.request.requests or known.requests
    ending = qacct.ending(replace(record, request=replace(record.request, requests=requested)))
    deletion = next((deletion for deletion in deletions if deletion.submit == known.submit), None)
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
    return _with_times(job, record.start, record.end or 0)


def gone(
    cell: Cell,
    request: JobRequest | None,
    live: Sequence[Job],
    accounted: Sequence[QacctRecord],
    deletions: Sequence[Deletion],
    *,
    unknown: bool = True,
) -> list[Job]:
    """Returns the records of one job's tasks that are not `live`.

    A task with neither an accounting record nor a deletion is UNKNOWN, or left out if `unknown` is false.
    """
    by_task: dict[int, list[Deletion]] = {}
    for deletion in deletions:
        for task in _tasks(deletion.id):
            by_task.setdefault(task, []).append(deletion)
    covered = {task for job in live for task in _tasks(job.id)}
    jobs = []
    for record in accounted:
        (task,) = _tasks(record.id)
        if task not in covered:
            covered.add(task)
            jobs.append(ended(cell, request, record, by_task.get(task, ())))
    if request is None:
        return jobs
    for deletion in deletions:
        if matches_submit(request, deletion.submit) and (tasks := sorted(_tasks(deletion.id) - covered)):
            covered.update(tasks)
            jobs.append(
                _deleted(
                    cell, request, group_id(request.number, tasks) if tasks[0] else deletion.id, deletion
                )
            )
    if not unknown:
        return jobs
    missing = (job_id for job_id in request.task_ids if int(job_id.partition("_")[2] or 0) not in covered)
    return jobs + [outcome_unknown(cell.job(request, job_id, State.UNKNOWN)) for job_id in missing]


def latest_with_number(
    request: JobRequest | None, accounted: Sequence[QacctRecord]
) -> tuple[JobRequest | None, list[QacctRecord]]:
    """Returns the request and records of the last job to have this number, as numbers are reused."""
    last = max((record.request.submit for record in accounted), default=0)
    if request and request.submit > last:
        return request, []
    records = [record for record in accounted if record.request.submit == last]
    return request if request and matches_submit(request, last) else None, records


def _deleted(cell: Cell, request: JobRequest, job_id: str, deletion: Deletion) -> Job:
    job = cell.job(request, job_id, State.FAILED if deletion.error else State.CANCELLED, deletion.node)
    return _with_times(replace(job, note=deletion.error, end=deletion.at), deletion.start, deletion.at)


def _tasks(job_id: str) -> set[int]:
    """Returns the task indexes in an id. A job that is no array has the one task 0."""
    return values.indexes(job_id) if is_task_group(job_id) else {int(job_id.partition("_")[2] or 0)}


def _with_times(job: Job, start: int | None, until: int) -> Job:
    if start is None:
        return job
    elapsed = max(0, until - start)
    return replace(job, start=start, elapsed=elapsed, cpu_time=elapsed * (job.cpus or 1))


def failure(host: Host, program: str, result: Result) -> Unreachable:
    """Returns the error for a Grid Engine command that failed."""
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
    """The jobs that qmaster holds. A poll is one qstat, and a job's details are fetched once."""

    def __init__(self, host: Host, names: SiteNames, metadata_files: JobMetadataFiles) -> None:
        self._host = host
        self._names = names
        self._metadata_files = metadata_files
        self._requests: dict[str, tuple[JobRequest, object]] = {}
        self._errors: dict[str, str | None] = {}
        self._limits = QueueLimits(host)
        self.now = 0
        """The cluster's time at qstat's last answer."""

    @property
    def cell(self) -> Cell:
        return Cell(self._host.name, self._host.account, self._names)

    async def jobs(self, lane: Lane, only: Collection[str] | None = None) -> list[Job]:
        user = self._host.account.user
        all_rows = await self._query(qstat.rows_command(user), qstat.parse_rows, lane)
        rows = [row for row in all_rows if only is None or row.number in only]
        now = self.now
        await self._refresh_stale(rows, lane)
        # A job that waits for another shows as held too, and counts as held by the system (hs).
        held_by_user: Sequence[QstatRow] = ()
        if any("h" in row.letters and row.waits_for for row in rows):
            held_by_user = await self._query(qstat.rows_command(user, "huho"), qstat.parse_rows, lane)
        if any(_is_in_line(row) and (row.requests or row.slots > 1) for row in rows):
            await self._limits.read(lane)
        jobs = [job for row in rows for job in self._records(row, now, held_by_user)]
        self._forget_all_but(all_rows)
        return jobs

    def excesses(self, request: JobRequest) -> list[str]:
        """Returns why each of its queues cannot take a job that will never start."""
        return [sentence for _, sentence in self._limits.known.excesses(request)]

    async def details(self, numbers: Collection[str], lane: Lane) -> dict[str, Details]:
        found: dict[str, Details] = {}
        ordered = sorted(numbers)
        for start in range(0, len(ordered), _JOBS_AT_ONCE):
            command = qstat.details_command(ordered[start : start + _JOBS_AT_ONCE])
            found |= await self._query(command, qstat.parse_details, lane)
        return found

    async def fetch_and_save(self, numbers: Collection[str], lane: Lane) -> dict[str, Details]:
        """Returns the jobs' details, and saves their requests for when they have left the queue."""
        found = await self.details(numbers, lane)
        await self._metadata_files.read(numbers, lane)
        saved = await self.save_requests([details.request for details in found.values()], lane)
        return {request.number: replace(found[request.number], request=request) for request in saved}

    async def save_requests(self, jobs: Sequence[JobRequest], lane: Lane) -> list[JobRequest]:
        """Saves and returns the requests, with a `/` added where -o or -e names a folder.

        The log then has its default name in that folder.
        """
        cell = self.cell
        paths = {
            cell.fixed_path(request, pattern)
            for request in jobs
            for pattern in (request.stdout, request.stderr)
        }
        folders: Collection[str] = ()
        if listing := b"".join(encode(path) + b"\0" for path in paths if path):
            folders = (await self._host.run(Command(_WHICH_ARE_FOLDERS, input=listing), lane)).output.split(
                "\0"
            )

        def marked(request: JobRequest, pattern: str | None) -> str | None:
            return (
                f"{pattern.rstrip('/')}/"
                if pattern and cell.fixed_path(request, pattern) in folders
                else pattern
            )

        jobs = [
            replace(request, stdout=marked(request, request.stdout), stderr=marked(request, request.stderr))
            for request in jobs
        ]
        await self._metadata_files.write(jobs, lane)
        return jobs

    async def _refresh_stale(self, rows: Sequence[QstatRow], lane: Lane) -> None:
        """Fetches the details of the jobs that are new, were altered or have newly failed."""
        if stale := {row.number: row for row in rows if self._is_stale(row)}:
            found = await self.fetch_and_save(stale, lane)
            self._requests |= {
                number: (new.request, _fingerprint(stale[number])) for number, new in found.items()
            }
            for row in rows:
                if row.state is State.FAILED and row.number in found:
                    errors = found[row.number].errors
                    self._errors |= {job_id: errors.get(job_id) for job_id in _task_ids(row)}

    def _forget_all_but(self, all_rows: Sequence[QstatRow]) -> None:
        """Drops the details of jobs that have left the queue, and the errors that were cleared."""
        present = {row.number for row in all_rows}
        failed = {job_id for row in all_rows if row.state is State.FAILED for job_id in _task_ids(row)}
        self._requests = {number: known for number, known in self._requests.items() if number in present}
        self._errors = {job_id: error for job_id, error in self._errors.items() if job_id in failed}

    def _is_stale(self, row: QstatRow) -> bool:
        request, fingerprint = self._requests.get(row.number, (None, None))
        if request is None or fingerprint != _fingerprint(row) or row.submit not in (None, request.submit):
            return True
        return row.state is State.FAILED and not self._errors.keys() >= set(_task_ids(row))

    def _records(self, row: QstatRow, now: int, held_by_user: Sequence[QstatRow]) -> list[Job]:
        request, _ = self._requests.get(row.number, (None, None))
        if request is None:
            # It left between the two qstat calls, and the next poll will say so.
            request = self._metadata_files.facts.get(row.number)
        if request is None:
            return []
        held = "h" in row.letters and (
            not row.waits_for or any(overlaps(row.id, held_row.id) for held_row in held_by_user)
        )
        # Each task that failed has its own reason, and later its own record in accounting.
        job_ids = _task_ids(row) if row.state is State.FAILED else [row.id]
        cell = self.cell
        jobs = [
            queued(cell, request, replace(row, id=job_id), now, held=held, error=self._errors.get(job_id))
            for job_id in job_ids
        ]
        if not _is_in_line(row):
            return jobs
        asked = replace(request, slots=row.slots, queue=row.queue)
        return [self._limits.marked(job, asked) for job in jobs]

    async def _query(
        self, command: Command, parse: Callable[[str], tuple[Parsed, int]], lane: Lane
    ) -> Parsed:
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


def _is_in_line(row: QstatRow) -> bool:
    """Whether it waits for nothing but a place to run."""
    return row.state is State.PENDING and "h" not in row.letters


def _fingerprint(row: QstatRow) -> object:
    """Returns the fields that change when qalter changes a job."""
    return row.name, row.requests, row.slots


def _task_ids(row: QstatRow) -> list[str]:
    return [f"{row.number}_{index}" for index in sorted(values.indexes(row.id))] or [row.id]
