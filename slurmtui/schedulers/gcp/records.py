"""Turns Batch's jobs and tasks into job records."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from slurmtui.model.job import NO_DETAILS, Details, Job, State
from slurmtui.model.job_id import group_id
from slurmtui.model.launch import listed_command, submitted_command
from slurmtui.schedulers.gcp.definition import PREEMPTED
from slurmtui.schedulers.gcp.messages import ENDED, BatchJob, BatchTask, Event
from slurmtui.schedulers.gcp.vm import NOT_DOWNLOADED, NOT_UPLOADED, log_name

_TIME_LIMIT = 50005
# Batch's own exit codes: the state to show, and what happened.
_ENDS = {
    PREEMPTED: ("PREEMPTED", "its Spot VM was preempted"),
    50002: ("VM_LOST", "its VM stopped answering, as when it runs out of memory"),
    50003: ("VM_REBOOTED", "its VM rebooted"),
    50004: ("VM_LOST", "its VM stopped answering, and the task could not be stopped"),
    50006: ("VM_RECREATED", "its VM was recreated"),
}
_OUR_ENDS = {
    NOT_DOWNLOADED: "its VM could not download its folder; may the VMs' account use the bucket?",
    NOT_UPLOADED: "its VM could not upload its results; may the VMs' account write to the bucket?",
}
_STOPPING = ("CANCELLATION_IN_PROGRESS", "DELETION_IN_PROGRESS")
# A task that is said to run for so much longer than its limit does not.
_OVERDUE = 600


class JobRecords:
    """The records of one job: one for each task that has started, and one for all that have not."""

    def __init__(self, common: Job, job: BatchJob, tasks: Sequence[BatchTask], now: float) -> None:
        """`common` has the cluster and the user."""
        self._job, self._now = job, now
        self._indexes = job.indexes
        self._tasks = [task for task in tasks if task.position < job.task_count]
        settings = job.settings
        self._common = replace(
            common,
            id=job.id,
            uid=job.uid,
            name=settings.name if settings else job.id,
            tag=settings.submission.tag if settings else "",
            command=listed_command(submitted_command(settings.submission)) if settings else None,
            workdir=settings.submission.workdir if settings else None,
            submit=job.created,
            time_limit=job.time_limit,
            node_count=1,
            cpus=job.cpus,
            gpus=job.gpus,
            memory=job.memory,
            restarts=0,
            details=Details(image=job.image) if job.image else NO_DETAILS,
        )
        self._cancel = job.first_event_about("to (CANCEL|DELETION)")
        # FAILED says only that one task has. Another that is within its time may well be running.
        self._is_over = job.has_ended and not (job.state == "FAILED" and any(map(self._may_run, self._tasks)))

    def _may_run(self, task: BatchTask) -> bool:
        since = task.events[-1].time if task.events else 0
        return task.state == "RUNNING" and self._now < since + (self._job.time_limit or 0) + _OVERDUE

    @property
    def latest(self) -> list[Job]:
        started = [task for task in self._tasks if _has_started(task)]
        records = [self._attempts(task)[-1] for task in started]
        rest = set(range(self._job.task_count)) - {task.position for task in started}
        # Batch lists no task of a job that never ran. Of one that did, it is not known how those ended.
        listed = {task.position for task in self._tasks}
        has_run = self._job.state != "CANCELLED" and (started or self._job.first_event_about("to RUNNING"))
        lost = rest - listed if self._is_over and (has_run or self._job.state == "SUCCEEDED") else set()
        if rest - lost:
            records.append(self._unstarted(self._with_id(rest - lost), has_others=bool(started)))
        if lost and self._job.state == "SUCCEEDED":
            done = replace(self._common, state=State.COMPLETED, exit_code=0, end=self._job.end)
            records += (self._with_log(replace(done, id=self._with_id([each]).id)) for each in sorted(lost))
        elif lost:
            records.append(
                replace(self._with_id(lost), state=State.UNKNOWN, note="Batch does not list its tasks")
            )
        return records

    @property
    def every_attempt(self) -> list[Job]:
        return [record for task in self._tasks if _has_started(task) for record in self._attempts(task)]

    def _with_id(self, positions: Iterable[int]) -> Job:
        if not self._indexes:
            return self._common
        indexes = sorted(self._indexes[position] for position in positions)
        return replace(self._common, id=group_id(self._job.id, indexes))

    def _with_log(self, record: Job) -> Job:
        log = record.workdir and posixpath.join(record.workdir, log_name(record.id))
        return replace(record, stdout=log, stderr=log)

    def _unstarted(self, record: Job, *, has_others: bool) -> Job:
        job = self._job
        if not self._is_over:
            return self._waiting(record, "waiting for a slot in its array" if has_others else None)
        if job.state == "CANCELLED":
            return replace(record, state=State.CANCELLED, native_state=job.state, end=job.end)
        last = job.events[-1].text if job.events else ""
        why = _trouble(job.events, is_over=True) or (
            "Batch ended the job before its turn" if has_others else last
        )
        return replace(record, state=State.FAILED, native_state="UNEXECUTED", note=why or None, end=job.end)

    def _waiting(self, record: Job, usual: str | None) -> Job:
        job = self._job
        # An earlier shortage is over once a task has started since.
        since = max(
            (event.time for task in self._tasks for event in task.events if event.state == "RUNNING"),
            default=0,
        )
        note = _trouble([event for event in job.events if event.time >= since], is_over=False) or usual
        if job.state in _STOPPING:
            note = "being cancelled"
        note = note or (
            "queued by Batch" if job.state == "QUEUED" else f"its {job.machine_type} VM is starting"
        )
        return replace(record, state=State.PENDING, native_state=job.state, note=note)

    def _attempts(self, task: BatchTask) -> list[Job]:
        """Returns a record for each time that it ran or waited to, the oldest first."""
        fresh = self._with_log(
            replace(self._with_id([task.position]), node_list=self._job.machine_type or None)
        )
        attempts, record, since = list[Job](), fresh, 0
        for position, event in enumerate(task.events):
            if event.state == "RUNNING":
                record = replace(record, start=record.start or event.time)
            is_retried = task.state not in ENDED or any(
                later.state in ("RUNNING", "ASSIGNED") for later in task.events[position + 1 :]
            )
            if event.exit_code and is_retried and len(attempts) < self._job.max_restarts:
                attempts.append(_ended(record, event))
                # As Slurm does at a requeue. It is by this time that attempts are told apart.
                again = max(event.time, (record.submit or 0) + 1)
                record = replace(fresh, submit=again, first_submit=fresh.submit, restarts=len(attempts))
                since = position + 1
        return [*attempts, self._outcome(record, task, task.events[since:])]

    def _outcome(self, record: Job, task: BatchTask, events: Sequence[Event]) -> Job:
        job = self._job
        last = next((event for event in reversed(events) if event.exit_code), events[-1] if events else None)
        last = last or Event(job.end, "")
        if task.state == "SUCCEEDED":
            return _timed(
                replace(record, state=State.COMPLETED, native_state=task.state, exit_code=0), last.time
            )
        was_cut_off = self._cancel and last.time >= self._cancel.time and not 0 < (last.exit_code or 0) < 128
        if task.state == "FAILED" and not was_cut_off:
            ended = _ended(record, last)
            if last.exit_code == PREEMPTED:
                return replace(ended, note=f"{ended.note}, with no restart left")
            return ended
        return self._without_an_end(record, task)

    def _without_an_end(self, record: Job, task: BatchTask) -> Job:
        """Returns the record of a task that has not ended by itself."""
        job = self._job
        if self._is_over:
            is_cancelled = job.state == "CANCELLED"
            state = (
                State.CANCELLED
                if is_cancelled
                else State.COMPLETED
                if job.state == "SUCCEEDED"
                else State.UNKNOWN
            )
            note = f"Batch ended the job while this task was {task.state}" if state is State.UNKNOWN else None
            return _timed(replace(record, state=state, native_state=job.state, note=note), job.end)
        if task.state == "RUNNING" or (record.start and job.state in _STOPPING):
            elapsed = max(0, int(self._now) - record.start) if record.start else None
            note = "being cancelled" if job.state in _STOPPING else None
            return replace(record, state=State.RUNNING, native_state="RUNNING", elapsed=elapsed, note=note)
        usual = "preempted; waiting for a new VM" if record.restarts else None
        return self._waiting(replace(record, node_list=None), usual)


def _has_started(task: BatchTask) -> bool:
    ran = any(event.state == "RUNNING" or event.exit_code for event in task.events)
    return ran or task.state in ("RUNNING", "SUCCEEDED", "FAILED")


def _timed(record: Job, end: int) -> Job:
    return replace(record, end=end, elapsed=None if record.start is None else max(0, end - record.start))


def _ended(record: Job, event: Event) -> Job:
    """Returns the record of an attempt that failed with this event."""
    code, record = event.exit_code or 0, _timed(record, event.time)
    if code == _TIME_LIMIT:
        return replace(record, state=State.TIMEOUT, native_state="FAILED")
    if 0 < code < 256:
        return replace(
            record, state=State.FAILED, native_state="FAILED", exit_code=code, note=_OUR_ENDS.get(code)
        )
    native_state, note = _ENDS.get(code, ("FAILED", event.text or None))
    return replace(record, state=State.FAILED, native_state=native_state, note=note)


def _trouble(events: Sequence[Event], *, is_over: bool) -> str | None:
    """Returns the last reason why Batch could not make a VM, in plain words. It is only in events' texts."""
    text = next((event.text for event in reversed(events) if "CODE_GCE_" in event.text), None)
    if text is None:
        return None
    if "QUOTA_EXCEEDED" in text:
        found = re.search(r"Quota '(\w+)' exceeded\.\s+Limit: ([0-9]+)", text)
        return f"over quota: {found[1]} allows {found[2]}" if found else "over a quota of the project"
    if "RESOURCE_POOL_EXHAUSTED" in text:
        return "the region had no such VM free" if is_over else "waiting, as the region has no such VM free"
    if found := re.search(r"/(?:acceleratorTypes|machineTypes)/([\w-]+)' was not found", text):
        return f"the region has no {found[1]}"
    return text.partition("description - ")[2] or text
