"""A job's record on its host: `job.json` says what was asked, and `events` what happened since.

Its folder is `jobs/MACHINE/ID` in the state folder, and `jobs/MACHINE.ids` keeps the latest ids from reuse.
`jobs/MACHINE.slots` says which tasks hold GPUs or wait: see slots.sh.

    job.json                     the version, and what was asked
    events, cancelled            lines of an epoch time and an event
    spare/TASK                   room for a running task's events, and those that came on a full disk
    script, settings, runner.sh  the job and the code that runs it, which an upgrade leaves alone
    errors                       the runner's own stderr
    done                         exists once no process is left

Where a file system copies on write, as ZFS does, the spare block may not help. A task that ends on a full
disk then shows as running until there is room.
"""

import json
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.text import counted
from slurmtui.base.versioned_json import NewerVersion, from_json
from slurmtui.model.job import NO_DETAILS, Details, Job, State
from slurmtui.model.job_id import group_id
from slurmtui.remote.command import SIGNALLED
from slurmtui.schedulers.base import Listing

RECORD_VERSION = 1

Template = tuple[str | int, ...]
"""A path in parts. A number stands for the task's index, padded with zeros to that width."""

_RUNNER_GONE = "the machine restarted, or its runner was killed"
_STOPPED = {
    "cancel": (State.CANCELLED, None),
    "timeout": (State.TIMEOUT, None),
    "unwritable": (State.FAILED, "could not write its log"),
}
_WAITS_FOR = {
    "gpu": "waiting for a free GPU",
    "others": "waiting for a GPU that someone else is using",
    "too-few": "waiting for a GPU that someone else is using",
    "slot": "waiting for a slot: max_running tasks are running",
    "nvidia-smi": "waiting for nvidia-smi, which fails",
}


class Description(Struct, frozen=True, kw_only=True):
    """The contents of `job.json`."""

    version: int = RECORD_VERSION
    name: str
    user: str
    machine: str
    workdir: str
    stdout: Template
    stderr: Template
    time_limit: int | None = None
    array: tuple[tuple[int, int, int], ...] | None = None
    """The task ranges, each as first, last and step. A job that is no array has the one task 0."""
    tag: str | None = None
    command: str | None = None
    records_every_start: bool = False
    """Whether its runner records every task that it starts. An older one went on when the disk was full."""
    gpus: int | None = None

    @property
    def ranges(self) -> tuple[tuple[int, int, int], ...]:
        return self.array or ((0, 0, 1),)

    def to_json(self) -> str:
        # ASCII on one line. Unlike msgspec, json can write the surrogates of a name that is not UTF-8.
        return json.dumps(msgspec.structs.asdict(self))


class _Task(Struct):
    start: int
    processes: list[str]
    gpu_ids: str | None = None
    stopped_by: str | None = None
    end: int | None = None
    status: int | None = None


class _Events:
    def __init__(self, lines: Iterable[str]) -> None:
        self.submit: int | None = None
        self.lost: int | None = None
        self.alive: set[str] = set()
        self.unchecked = False
        self.disk_full = False
        self.waiting: str | None = None
        self.workers: set[str] = set()
        self.tasks: dict[int, _Task] = {}
        self.cancels: list[tuple[int, range]] = []
        for line in lines:
            try:
                self._add(line.split())
            except (ValueError, KeyError):
                # A full disk or a power cut can leave half a line.
                continue

    def _add(self, fields: list[str]) -> None:
        match fields:
            case [time, "submit"]:
                self.submit = int(time)
            case [time, "lost"]:
                self.lost = int(time)
            case [_, "alive", process]:
                self.alive.add(process)
            case [_, "unchecked"]:
                self.unchecked = True
            case [_, "full"]:
                self.disk_full = True
            case [_, "waits", what]:
                self.waiting = self.waiting or _WAITS_FOR[what]
            case [_, "gpus", index, ids]:
                self.tasks[int(index)].gpu_ids = ids
            case [_, "worker", process]:
                self.workers.add(process)
            case [time, "start", index, *processes] if processes and all(
                ":" in process for process in processes
            ):
                self.tasks[int(index)] = _Task(int(time), processes)
            case [_, "stop", index, cause] if cause in _STOPPED:
                task = self.tasks[int(index)]
                if task.end is None and task.stopped_by is None:
                    task.stopped_by = cause
            case [time, "end", index, status]:
                task = self.tasks.setdefault(int(index), _Task(int(time), []))
                task.end, task.status = int(time), int(status)
            case [time, "cancel", first, last, step]:
                self.cancels.append((int(time), range(int(first), int(last) + 1, int(step))))


def parse(output: str, cluster: str) -> Listing:
    """Returns the jobs in the output of `commands.list_jobs`.

    That is the host's time on one line, then for each job `= ID`, its description and its events.
    """
    clock, *sections = output.split("\n= ")
    jobs: list[Job] = []
    newer = damaged = 0
    for section in sections:
        job_id, written, *lines = [*section.split("\n"), ""]
        try:
            description = from_json(written, Description, RECORD_VERSION)
        except NewerVersion:
            # Before its events are read, which a newer runner may word in another way.
            newer += 1
            continue
        except ValueError:
            description = None
        events = _Events(lines)
        if events.submit is None:
            continue
        if events.unchecked or description is None:
            # Calling its tasks dead would be a guess.
            damaged += 1
            continue
        try:
            jobs += _jobs(cluster, job_id, description, events, int(clock))
        except (ValueError, TypeError):
            damaged += 1
    notes = [f"{counted(damaged, 'job record')} on {cluster} could not be read"] if damaged else []
    if newer:
        notes.append(f"{counted(newer, 'job')} on {cluster} can be shown only by a newer slurmtui")
    return Listing(jobs, tuple(notes))


def _jobs(cluster: str, job_id: str, description: Description, events: _Events, now: int) -> Iterator[Job]:
    waiting = Job(
        cluster=cluster,
        id=job_id,
        name=description.name,
        user=description.user,
        state=State.PENDING,
        submit=events.submit,
        time_limit=description.time_limit,
        workdir=description.workdir,
        tag=description.tag,
        command=description.command,
        gpus=description.gpus,
    )
    unseen = _RUNNER_GONE if description.records_every_start else f"the disk was full, {_RUNNER_GONE}"
    for index, task in events.tasks.items():
        job = replace(
            waiting,
            id=f"{job_id}_{index}" if description.array else job_id,
            node_list=description.machine,
            node_count=1,
            start=task.start,
            details=Details(gpu_ids=task.gpu_ids) if task.gpu_ids else NO_DETAILS,
            stdout=fill(description.stdout, index),
            stderr=fill(description.stderr, index),
        )
        job = _with_outcome(job, task, events, now, unseen)
        yield replace(job, native_state=job.state.value)
    every = {index for first, last, step in description.ranges for index in range(first, last + 1, step)}
    left = sorted(every - events.tasks.keys())
    groups: list[tuple[list[int], dict[str, object]]] = []
    for time, cancelled in events.cancels:
        groups.append(
            ([index for index in left if index in cancelled], {"state": State.CANCELLED, "end": time})
        )
        left = [index for index in left if index not in cancelled]
    groups.append((left, _without_a_start(description, events)))
    for indexes, changes in groups:
        if indexes:
            job = replace(waiting, id=group_id(job_id, indexes) if description.array else job_id, **changes)
            yield replace(job, native_state=job.state.value)


def _without_a_start(description: Description, events: _Events) -> dict[str, object]:
    """Returns the `Job` fields of the tasks that have no event and were not cancelled."""
    if events.workers & events.alive:
        if events.disk_full:
            return {"note": "waiting for room, as the disk of its record in the state folder is full"}
        return {
            "note": events.waiting or ("waiting for a slot in its array" if description.array else "starting")
        }
    if description.records_every_start:
        return {"state": State.FAILED, "end": events.lost, "note": f"never started: {_RUNNER_GONE}"}
    return {"state": State.UNKNOWN, "note": "no record: it never started, or ran while the disk was full"}


def _with_outcome(job: Job, task: _Task, events: _Events, now: int, unseen: str) -> Job:
    """Returns the job with its task's state and end. `unseen` says why an end may be missing."""
    # While its worker lives, the end of a task whose process has gone is about to be recorded.
    if task.end is None and events.alive.intersection(task.processes):
        note = "ending" if task.stopped_by else None
        return replace(job, state=State.RUNNING, elapsed=max(0, now - task.start), note=note)
    if task.end is not None:
        job = replace(job, end=task.end, elapsed=max(0, task.end - task.start), exit_code=task.status)
    if task.stopped_by:
        state, note = _STOPPED[task.stopped_by]
        if task.status is not None and task.status > SIGNALLED:
            job = replace(job, exit_code=0, signal=task.status - SIGNALLED)
        return replace(job, state=state, note=note)
    if task.end is None:
        return replace(job, state=State.UNKNOWN, note=f"outcome unknown: {unseen}")
    return replace(job, state=State.FAILED if task.status else State.COMPLETED)


def fill(template: Template, index: int) -> str:
    """Returns the path for the task with this index."""
    return "".join(part if isinstance(part, str) else str(index).zfill(part) for part in template)
