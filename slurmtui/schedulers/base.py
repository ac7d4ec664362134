"""The interface that every scheduler implements. The optional parts are in `capabilities.py`.

- A job that has left the queue is UNKNOWN until something says how it ended. A state that the scheduler's
  parser does not know goes in `native_state`, and is no error.
- An id has no `_` or `+` of its own: task 3 of array `42` is `42_3`, and waiting tasks share `42_[4-9]`.
- Each job has the `tag` of its submit. `describe` gives every task of an array, or names it in `partial`.
- A poll is one call where possible, on `Lane.POLL`. Slow calls go on `Lane.HISTORY`.
- Commands are argv lists, and replies may hold any bytes.
- Whatever changes a job is an async method without `@reads`, so that a read-only cluster refuses it.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from msgspec import Struct

from slurmtui.errors import Unreachable
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job
from slurmtui.model.job_id import records_under
from slurmtui.model.launch import Launch
from slurmtui.model.limits import ClusterLimits
from slurmtui.model.log_file import LogFile
from slurmtui.model.spec import JobSpec, Resources
from slurmtui.model.submission import OriginalSubmission, Submission, SubmitResult
from slurmtui.model.sweep import TaskRange
from slurmtui.schedulers.capabilities import reads


class Listing(Struct, frozen=True):
    """The jobs that a query found, and what may be missing from them."""

    jobs: list[Job]
    notes: tuple[str, ...] = ()
    """What is missing from `jobs`, such as a record that could not be read."""
    partial: frozenset[str] = frozenset()
    """From `describe`: the arrays that may have had tasks which are not in `jobs`."""
    history_down: bool = False
    """From `describe`: accounting did not answer, so it may yet show how an unknown job ended."""


class SubmittedTasks(Struct):
    """The task indexes that job arrays were submitted with, by array id."""

    indexes: dict[str, str] = {}
    """Such as `0-9:2`. An array is left out if its indexes are unknown."""
    with_line: set[str] = set()
    """The arrays whose submit line is known. In the others, it may have overridden the script."""
    unanswered: set[str] = set()
    """The arrays for which accounting or the script could not be read."""


def under(job_ids: Sequence[str], jobs: Sequence[Job]) -> list[Job]:
    """Returns the jobs that these ids name, in whole or in part."""
    found = records_under(job_ids, [job.id for job in jobs])
    return [jobs[index] for index in sorted(set().union(*found.values()))]


class Scheduler(ABC):
    """The base of every scheduler. A query that fails raises Unreachable; it never returns an empty list."""

    verbs: frozenset[Verb]
    """The changes that it can make."""
    first_index: int
    """The lowest index that a task of a job array can have."""
    unused_resources: frozenset[str] = frozenset()
    """The keys of `[resources]` that mean nothing to it. The submit form leaves them out."""

    @reads
    @abstractmethod
    async def version(self) -> str | None:
        """Returns its name and version for display, or None if it is not installed. Changes nothing."""

    @reads
    @abstractmethod
    async def list_jobs(self) -> Listing:
        """Returns all the user's active jobs, and any finished ones that the scheduler still holds."""

    @reads
    @abstractmethod
    async def describe(self, *job_ids: str) -> Listing:
        """Returns the records with these ids: one, a job array's many, or none if there is no such job."""

    @abstractmethod
    def render(self, spec: JobSpec, task_range: TaskRange | None = None) -> bytes:
        """Returns the script that runs a job description's command here, for these tasks of its sweep."""

    @abstractmethod
    def with_resources(self, submission: Submission, wanted: Resources, name: str | None) -> Submission:
        """Returns the submission with these resources, which override what it asked for before."""

    @abstractmethod
    def with_options(self, submission: Submission, options: Sequence[str]) -> Submission:
        """Returns the submission with these native options, which override what it asked for before."""

    @abstractmethod
    def requested_resources(self, submission: Submission) -> Resources:
        """Returns what it finally asks for, with the CPUs, GPUs and memory that one node must have."""

    def folder_option(self, submission: Submission) -> tuple[str, str] | None:
        """Returns the name and value of the option by which it chooses its own working directory, if any."""
        return None

    @abstractmethod
    def without_dependencies(self, submission: Submission) -> Submission:
        """Returns it for a rerun, without the options that made it wait for other jobs or for a time."""

    @reads
    @abstractmethod
    async def cluster_limits(self) -> ClusterLimits:
        """Returns its partitions and accounts. An empty `ClusterLimits()` limits nothing."""

    @reads
    @abstractmethod
    async def largest_array(self) -> int:
        """Returns the most tasks that one job array may have. A larger sweep is split."""

    @reads
    @abstractmethod
    async def warnings_for(self, submission: Submission) -> tuple[str, ...]:
        """Returns warnings for the user about what it asks for and will not get. Changes nothing."""

    @abstractmethod
    async def submit(self, submission: Submission) -> SubmitResult:
        """Submits it, even across a lost connection. Raises Uncertain only if a job may or may not exist."""

    @abstractmethod
    async def find_submitted(self, submission: Submission, age: float) -> SubmitResult | None:
        """Returns the job of a submit that was interrupted `age` seconds ago, after finishing that submit.

        None if there is none, and never will be. It makes no job, and raises Unreachable if it cannot tell.
        """

    @reads
    @abstractmethod
    async def original_submission(self, job: Job) -> OriginalSubmission:
        """Returns how the job was submitted. Raises NotFound if its script is lost."""

    @reads
    async def launch_of(self, job: Job) -> Launch:
        """Returns the job's whole command and its options, where the scheduler has more than the record."""
        return Launch(command=job.command)

    @abstractmethod
    async def change(self, change: Change, job_ids: Sequence[str]) -> Mapping[str, str]:
        """Sends the change for all the jobs at once, and returns the reason for each that was refused.

        That a job has just ended is no refusal. A task's id never stands for its array.
        """

    @reads
    @abstractmethod
    async def locate_log(self, job: Job, *, stderr: bool = False) -> Sequence[LogFile]:
        """Returns the log file, or guesses with the likeliest first. An interactive job has none."""


class HistoryDown(Unreachable):
    """Accounting is not answering. From `describe` it also means that the queue has none of the jobs."""


class WindowTooWide(Unreachable):
    """Accounting refuses so long a time span, and would answer for a shorter one."""


class NoHistory(Unreachable):
    """This cluster keeps no history, so waiting for it is no use."""
