"""What the API takes and gives. Fields may be added, but never renamed or removed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from slurmtui.model.job import State


@dataclass(frozen=True)
class ScriptText:
    """A batch script given as text. `name` stands for its file's name, and so names the job."""

    text: str
    name: str = field(default="job.sh", kw_only=True)


@dataclass(frozen=True)
class RemoteScript:
    """A batch script that is on the cluster. A relative path starts at the home folder there."""

    path: str


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One try at a job or a task: the first, a requeue or a rerun."""

    cluster: str
    id: str
    state: State
    native_state: str | None
    start: datetime | None
    end: datetime | None


@dataclass(frozen=True, kw_only=True)
class JobInfo:
    """A job at one moment, with the fields of `slurmtui info --json`. What is not known is None.

    Times have a zone, durations are seconds, and energy is joules.
    """

    cluster: str
    id: str
    name: str
    user: str | None
    state: State
    native_state: str | None
    reason: str | None
    explanation: str | None
    partition: str | None
    node_list: str | None
    node_count: int | None
    cpus: int | None
    gpus: int | None
    submit: datetime | None
    start: datetime | None
    end: datetime | None
    elapsed: int | None
    cpu_time: int | None
    time_limit: int | None
    exit_code: int | None
    signal: int | None
    restarts: int | None
    consumed_energy: int | None
    workdir: str | None
    stdout: str | None
    stderr: str | None
    run: str
    """A key that the jobs of one run share."""
    task: int | None
    parameters: Mapping[str, str] | None = field(hash=False)
    command: str | None = field(repr=False)
    """The script or command, with its arguments."""
    resources: Mapping[str, int | str | None] | None = field(hash=False, repr=False)
    git: Mapping[str, str | bool] | None = field(hash=False)
    note: str | None
    """These three are given only by `info`."""
    attempts: tuple[Attempt, ...] = field(repr=False)
    """Oldest first. For an array, the arrays that had any of its tasks. Empty except from `info`."""
    total_elapsed: int | None
    """The time of all the job's requeues, from `info`."""
    facts: tuple[str, ...]
    events: tuple[str, ...]
    estimated_start: datetime | None
    queue_position: int | None
    causes: Mapping[str, tuple[int, ...]] = field(hash=False)
    """For an array, the tasks that failed of each cause."""
    tasks: tuple["JobInfo", ...] = field(repr=False)
    """For an array, one for each task. Those that have not started share one."""


@dataclass(frozen=True, kw_only=True)
class LogChunk:
    """The next piece of a log, which need not end with a line."""

    id: str
    """The id of the job, or of the array's task, that wrote it."""
    data: bytes
    text: str
    """`data` as UTF-8. A character that is split between chunks comes whole with the later one."""


@dataclass(frozen=True, kw_only=True)
class Downloaded:
    """A download in which everything arrived."""

    folder: Path
    paths: tuple[Path, ...]
    """Where each path that was asked for is now. After `pull`, each result of each task."""
    copied: int
    """How many files were copied, which leaves out those that were up to date."""


@dataclass(frozen=True, kw_only=True)
class Uploaded:
    """An upload in which everything arrived."""

    folders: tuple[str, ...]
    """Where it went, as `cluster:PATH`. A sweep has a folder on each of its clusters."""
    copied: int
    """How many files were copied, which leaves out those that were up to date."""


@dataclass(frozen=True, kw_only=True)
class Question:
    """What a login asks: a password, a passphrase, a one-time code, or whether to trust a host key."""

    host: str
    """Who asks, as `user@host`."""
    prompt: str
    instructions: str
    """The text to show before the prompt. For a host key it holds the fingerprint."""
    kind: Literal["secret", "text", "yes or no"]
    target: str = ""
    """The cluster and the hop: `alpha`, or `alpha's jump host gate`."""
    banner: str = ""
    """What the server said before the login's first question."""


@dataclass(frozen=True, kw_only=True)
class LoginMessage:
    """What a server says while it keeps a login waiting, such as a link to open. It takes no answer."""

    host: str
    """Who says it, as `user@host`."""
    target: str
    """The cluster and the hop, as for a Question."""
    text: str
