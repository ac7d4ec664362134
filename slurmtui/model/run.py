"""A run: what was launched, its expected tasks, each attempt at them, and the results still to be pulled.

All of it is stored by field name, so a field with a default can be added without a new version.
"""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any

from msgspec import Struct

from slurmtui.model.job import Job
from slurmtui.model.job_id import array_of, index_ranges
from slurmtui.model.job_identity import was_submitted
from slurmtui.model.launch import GitState
from slurmtui.model.sweep import Sweep, TaskRange

UNTAGGED = "untagged-"
"""Begins the tag of a part whose job was submitted elsewhere, or whose real tag was lost."""


class PullSpec(Struct, frozen=True, kw_only=True):
    """Which results of a run to pull, and whether to clean up afterwards."""

    pull: tuple[str, ...]
    """Paths and patterns from the working directory, with placeholders."""
    out_stem: str
    """`{out}` is this, then the job's id, and then the task's number."""
    clean_up: bool = False
    to: str | None = None
    """The local folder for them, in place of one under `download_dir`."""


class FormValues(Struct, frozen=True, kw_only=True):
    """A launch as the submit form holds it."""

    kind: str
    values: dict[str, str]
    """The fields that are not empty."""
    path: str
    rest: dict[str, Any] = {}
    """The job file that it was loaded from, and the keys of that which the form has no field for."""


class Run(Struct, frozen=True, kw_only=True):
    """What the parts of a run share. A rerun adds a part, unless it is given other inputs."""

    tag: str
    name: str
    created_at: int
    sweep: Sweep | None = None
    results: PullSpec | None = None
    code_copy: str | None = None
    """The local folder from which its code was uploaded, which is there only during the submit."""
    form: FormValues | None = None
    records: tuple[str, ...] = ()
    """The names of other machines' records of it that have been read."""


class UploadedFile(Struct, frozen=True, array_like=True):
    """A file of a run's code, as it was when it was uploaded."""

    size: int
    modified: float
    digest: str
    """The SHA-256 of a file in hex, or `-> TARGET` for a link."""


class Source(Struct, frozen=True, kw_only=True):
    """The paths that a job's script and code were read from, so that a rerun can look for changes."""

    script: str = ""
    script_on_cluster: bool = False
    code: str = ""
    """The local folder of which the job's working directory is a snapshot."""
    snapshot: str = ""
    """The tag of the submit that uploaded it, which may be another run's."""
    include: tuple[str, ...] = ()
    input_files: tuple[str, ...] = ()
    job_file: str = ""
    job_file_digest: str = ""


class SubmitState(StrEnum):
    """How far a part's submit has got."""

    NOT_YET = "not yet"
    UNCERTAIN = "in doubt"
    """Written before the scheduler is called, and replaced by its answer."""
    ACCEPTED = "accepted"
    NEVER = "never"


class PullState(StrEnum):
    """How far the pull of a part's results has got."""

    NONE = "none"
    """It has no results, or their pull was called off."""
    TO_PULL = "owed"
    """Its results are still to be pulled."""
    TO_PULL_BY_HANDLE = "owed to a handle"
    """An API handle is to pull it. Its cluster is in no config file, so the app and `watch` do not."""
    INCOMPLETE = "incomplete"
    DONE = "done"


class Part(Struct, frozen=True, kw_only=True):
    """One job or array of a run, and so one attempt at each of its tasks."""

    tag: str
    """The tag that its job carries."""
    run: str
    submit: str
    """The tag of the submit or rerun that it went with. The first submit has the run's."""
    cluster: str
    identity: str
    place: str
    """Hashes of where the cluster's config pointed, with and without its `setup`."""
    workdir: str
    command: str = ""
    """A job file's command, or the script with its arguments."""
    git: GitState | None = None
    array: str | None = None
    """The indexes that are expected of it, such as `0-3,7`."""
    share: TaskRange | None = None
    sent: SubmitState = SubmitState.NOT_YET
    sent_between: tuple[int, int] = (0, 0)
    """The span of time in which it was submitted, by the cluster's clock."""
    job_id: str = ""
    uid: str | None = None
    """The `Job.uid` of a job that was submitted elsewhere, and so has no tag."""
    download_dir: str = ""
    destination: str = ""
    """The folder for its results. A rerun of some tasks has that of the others."""
    pull: PullState = PullState.NONE
    cleaned_up: bool = False
    is_from_record: bool = False
    """Whether another machine submitted it. This one never pulls it or cleans up after it."""
    source: Source | None = None
    code_copy: str | None = None
    """As `Run.code_copy`, for a rerun with new code."""

    @property
    def ref(self) -> str:
        return f"{self.cluster}:{self.job_id}"

    @property
    def is_rerun(self) -> bool:
        return self.submit != self.run

    @property
    def is_resolved(self) -> bool:
        """Whether it is known if there is a job."""
        return self.sent in (SubmitState.ACCEPTED, SubmitState.NEVER)

    @property
    def job_tag(self) -> str | None:
        return None if self.tag.startswith(UNTAGGED) else self.tag

    @property
    def indexes(self) -> list[int]:
        return sorted({index for span in index_ranges(self.array or "") for index in span})

    @property
    def tasks(self) -> Sequence[int | None]:
        """Its indexes. A job that is no array has one task, with none."""
        return self.indexes or (None,)

    @property
    def task_count(self) -> int:
        return sum(map(len, index_ranges(self.array or ""))) or 1

    def made(self, job: Job) -> bool:
        """Whether a job with this part's id is its job, and not an earlier or later one."""
        if self.uid and job.uid:
            return self.uid == job.uid
        return was_submitted(job, self.job_tag, self.sent_between)

    def number_of(self, index: int | None) -> int | None:
        """Returns a task's number in the whole run. A job that is no array has neither index nor number."""
        return self.share.number_of(index) if self.share and index is not None else index


class ArrayRecord(Struct, frozen=True, kw_only=True):
    """What is known of an array's tasks that its scheduler may forget, also for an array of no run."""

    job_id: str
    submit: int
    tag: str | None = None
    tasks: str | None = None
    is_final: bool = False
    """Whether accounting was asked after the array ended, so that `tasks` cannot get more complete."""
    cancelled: str = ""
    """The indexes that were seen to vanish when slurmtui cancelled them in the queue."""
    cancelled_at: int | None = None


def latest_attempts(parts: Sequence[Part]) -> dict[int | None, tuple[Part, int | None]]:
    """Returns by task number the last of these parts that has the task, and its index there."""
    return {
        part.number_of(index): (part, index)
        for part in parts
        if part.sent is SubmitState.ACCEPTED
        for index in part.tasks
    }


def snapshot_tag(parts: Sequence[Part], workdir: str) -> str | None:
    """Returns the tag of the submit that uploaded a run's folder, if any can have.

    That tag ends the folder's name, is in its marker file, and is the key of its uploaded files.
    """
    first = next((part for part in parts if part.workdir == workdir), None)
    tags = (first.submit, first.run) if first else ()
    return next((tag for tag in tags if workdir.endswith(tag)), None)


def job_folder(download_dir: str, cluster: str, job_id: str) -> Path:
    """Returns the local folder of a job or an array. Each has its own, so that file names never collide."""
    return Path(download_dir, as_file_name(f"{cluster}-{array_of(job_id) or job_id}"))


def as_file_name(text: str) -> str:
    return text.replace("/", "_").replace(":", "_")
