"""The record of a job and its states, in the terms that all schedulers share."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct, field
from msgspec.structs import replace

from slurmtui.model.job_id import array_of, count_tasks, task_ranges
from slurmtui.model.sweep import SweepTasks


class State(StrEnum):
    """A job's state, the same for every scheduler."""

    PENDING = "PENDING"
    RUNNING = "RUNNING"
    SUSPENDED = "SUSPENDED"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMEOUT = "TIMEOUT"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    UNKNOWN = "UNKNOWN"


ACTIVE_STATES = frozenset({State.PENDING, State.RUNNING, State.SUSPENDED})
FAILED_STATES = frozenset({State.FAILED, State.TIMEOUT, State.OUT_OF_MEMORY})
LIVE_FIRST = {State.RUNNING: 0, State.SUSPENDED: 1, State.PENDING: 2}
"""The order of a list of jobs. Every other state has the rank 3."""
_ARRAY_STATE_PRIORITY = (
    State.RUNNING,
    State.PENDING,
    State.SUSPENDED,
    State.FAILED,
    State.OUT_OF_MEMORY,
    State.TIMEOUT,
    State.CANCELLED,
    State.UNKNOWN,
    State.COMPLETED,
)


class Details(Struct, frozen=True, kw_only=True, gc=False, omit_defaults=True):
    """What few jobs have. As a field of `Job`, each would cost 0.8 MB in a history of 100,000."""

    cause: str | None = None
    """Why it failed, as read from its log."""
    gpu_ids: str | None = None
    """Which GPUs it was given, such as `0,2`, as nvidia-smi numbers them."""
    image: str | None = None
    node_selector: str | None = None
    """The labels that its node must have, such as `disk=ssd, zone=a`."""
    sluid: str | None = None
    """Slurm's unique id for this run of the job. Kept only where its log is named after it."""
    is_deleted: bool = False
    """The scheduler no longer has it, and this is the record that was archived on this machine."""


NO_DETAILS = Details()


class Job(Struct, frozen=True, kw_only=True, gc=False, omit_defaults=True):
    """One record of a job, of an array's task, or of a group of tasks.

    Times are epoch seconds, durations seconds and energy joules. None means not known.
    """

    cluster: str
    id: str
    name: str
    state: State
    native_state: str | None = None
    user: str | None = None
    command: str | None = None
    """The script or command with its arguments, cut if it is very long. It may hold secrets."""
    reason: str | None = None
    note: str | None = None
    """Why it waits or how it ended, in plain words, where only the scheduler can tell."""
    partition: str | None = None
    node_list: str | None = None
    node_count: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    memory: int | None = None
    """Bytes for each node."""
    submit: int | None = None
    start: int | None = None
    end: int | None = None
    elapsed: int | None = None
    cpu_time: int | None = None
    time_limit: int | None = None
    exit_code: int | None = None
    signal: int | None = None
    consumed_energy: int | None = None
    workdir: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    raw_id: str | None = None
    """The scheduler's own number for an array task, where it has one."""
    uid: str | None = None
    """What tells jobs with one id apart, where ids are names that can be reused at once."""
    tag: str | None = None
    """The tag of the slurmtui submit that made it. Empty if it is known to have none."""
    restarts: int | None = None
    from_accounting: bool = False
    """Its state is known only from accounting's lossy copy, and not from the controller."""
    held: bool = False
    stops_if_held: bool = False
    """It runs, and can be held all the same. Once released, it starts from the beginning."""
    never_starts: bool = field(default=False, name="doomed")
    """It will never start unless it is changed."""
    stdout_pattern: str | None = None
    stderr_pattern: str | None = None
    """The log paths as the scheduler gave them, unexpanded, for array tasks that were never seen running."""
    first_submit: int | None = None
    """The original submit time, set once a requeue has changed `submit`."""
    parameters: tuple[tuple[str, str], ...] | None = None
    """The parameters of a sweep's task."""
    details: Details = NO_DETAILS
    sweep: SweepTasks | None = None
    """The sweep's tasks, on every record of a sweep's array, even a group's. It is never stored."""
    run: str | None = None
    """The tag of the recorded run that it is a part of. It is never stored."""

    @property
    def key(self) -> tuple[str, str, int | None]:
        """The job's identity: the same through a requeue, and different once the scheduler reuses the id."""
        return (self.cluster, self.id, self.first_submit or self.submit)

    @property
    def ref(self) -> str:
        """`cluster:id`, which is unique across clusters."""
        return f"{self.cluster}:{self.id}"

    @property
    def active(self) -> bool:
        return self.state in ACTIVE_STATES

    @property
    def has_ended(self) -> bool:
        """Whether it is known to have ended. A job in an unknown state is not."""
        return not self.active and self.state is not State.UNKNOWN

    @property
    def was_requeued(self) -> bool:
        """Whether it is known to have had an earlier attempt under this id."""
        return self.first_submit is not None if self.restarts is None else self.restarts > 0

    @property
    def array_id(self) -> str | None:
        return array_of(self.id)

    @property
    def task_count(self) -> int:
        return count_tasks(self.id)

    @property
    def task(self) -> int | None:
        """Its task number, if it is one task of an array."""
        ranges = task_ranges(self.id) if self.task_count == 1 else ()
        return self.number_of(ranges[0].start) if ranges else None

    def number_of(self, index: int) -> int:
        """Returns the number of the array's task with that index. The two can differ only in a sweep."""
        return self.sweep.share.number_of(index) if self.sweep else index


def with_cause(job: Job, cause: str | None) -> Job:
    return job if cause == job.details.cause else replace(job, details=replace(job.details, cause=cause))


def without_run(job: Job) -> Job:
    """Returns the record as it is stored: without what is looked up in its run each time."""
    return replace(job, run=None, sweep=None) if job.run or job.sweep else job


def with_run_of(source: Job, job: Job) -> Job:
    """Returns the record with what `source`, of the same job, alone has from its run."""
    if (source.run and not job.run) or (source.sweep and not job.sweep):
        return replace(job, run=job.run or source.run, sweep=job.sweep or source.sweep)
    return job


def combined_state(jobs: Iterable[Job]) -> State:
    """Returns one state for an array: active while any task is, and completed only if all were."""
    present = {job.state for job in jobs}
    return next((state for state in _ARRAY_STATE_PRIORITY if state in present), State.UNKNOWN)
