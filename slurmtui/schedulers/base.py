"""The seam between the product and a scheduler. What is optional is in `capabilities.py`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from msgspec import Struct

from slurmtui.errors import Unreachable
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job
from slurmtui.model.job_id import records_under
from slurmtui.model.limits import ClusterLimits
from slurmtui.model.log_file import LogFile
from slurmtui.model.spec import JobSpec, Resources
from slurmtui.model.submission import OriginalSubmission, Submission, SubmitResult
from slurmtui.model.sweep import TaskRange
from slurmtui.schedulers.capabilities import reads


class Listing(Struct, frozen=True):
    jobs: list[Job]
    notes: tuple[str, ...] = ()
    """What is missing from `jobs`, such as a record that could not be read."""
    partial: frozenset[str] = frozenset()
    """From `describe`: the arrays that may have had tasks which are not in `jobs`."""
    history_down: bool = False
    """From `describe`: accounting did not answer, so it may yet tell how an unknown job ended."""


class SubmittedTasks(Struct):
    """What arrays were submitted with, by their ids."""

    indexes: dict[str, str] = {}
    """Such as `0-9:2`. An array is left out where nothing tells."""
    with_line: set[str] = set()
    """Those whose submit line is known. In the others, it may have overridden the script."""
    unanswered: set[str] = set()
    """Those for which accounting or the script could not be read."""


def under(job_ids: Sequence[str], jobs: Sequence[Job]) -> list[Job]:
    """Those that these ids name, in whole or in part."""
    found = records_under(job_ids, [job.id for job in jobs])
    return [jobs[place] for place in sorted(set().union(*found.values()))]


class Scheduler(ABC):
    """A query that fails raises Unreachable. It never returns an empty list instead."""

    verbs: frozenset[Verb]
    """The changes that it can make."""
    first_index: int
    """The lowest that a task of an array can have."""

    @reads
    @abstractmethod
    async def version(self) -> str | None:
        """Its name and version, for people, or None if it is not installed. Changes nothing."""

    @reads
    @abstractmethod
    async def list_jobs(self) -> Listing:
        """All the user's active jobs, and any finished ones that the scheduler still holds."""

    @reads
    @abstractmethod
    async def describe(self, *job_ids: str) -> Listing:
        """The records under these ids: one, an array's many, or none where there is no such job."""

    @abstractmethod
    def render(self, spec: JobSpec, share: TaskRange | None = None) -> bytes:
        """The script that runs a job description's command here, for these tasks of its sweep."""

    @abstractmethod
    def with_resources(self, submission: Submission, wanted: Resources, name: str | None) -> Submission:
        """These win over what it asked for before."""

    @abstractmethod
    def with_options(self, submission: Submission, options: Sequence[str]) -> Submission:
        """The same for options in the scheduler's own words."""

    @abstractmethod
    def requested_resources(self, submission: Submission) -> Resources:
        """What it asks for in the end, with the CPUs, GPUs and memory that one node must have."""

    @abstractmethod
    def without_dependencies(self, submission: Submission) -> Submission:
        """For a rerun: without the options that made it wait for other jobs or for a time."""

    @reads
    @abstractmethod
    async def cluster_limits(self) -> ClusterLimits: ...

    @reads
    @abstractmethod
    async def largest_array(self) -> int: ...

    @reads
    @abstractmethod
    async def warnings_for(self, submission: Submission) -> tuple[str, ...]:
        """What it asks for and will not get, in words for the person. Changes nothing."""

    @abstractmethod
    async def submit(self, submission: Submission) -> SubmitResult:
        """Rides out a lost link. Raises Uncertain only if it cannot find out whether there is a job."""

    @abstractmethod
    async def find_submitted(self, submission: Submission, age: float) -> SubmitResult | None:
        """The job of a submit that was interrupted `age` seconds ago, once what followed it is finished.

        None if there is none, and never will be. It makes no job, and raises Unreachable if it cannot tell.
        """

    @reads
    @abstractmethod
    async def original_submission(self, job: Job) -> OriginalSubmission:
        """How it was submitted. Raises NotFound if its script is lost."""

    @abstractmethod
    async def change(self, change: Change, job_ids: Sequence[str]) -> Mapping[str, str]:
        """Send it for all at once, and return the reason for each that was refused.

        That a job has just ended is no refusal. A task's id never stands for its array.
        """

    @reads
    @abstractmethod
    async def locate_log(self, job: Job, *, stderr: bool = False) -> Sequence[LogFile]:
        """The one file, or guesses with the likeliest first. Nothing for an interactive job."""


class HistoryDown(Unreachable):
    """Accounting is not answering. From `describe` it also means that the queue has none of the jobs."""


class WindowTooWide(Unreachable):
    pass


class NoHistory(Unreachable):
    """This cluster keeps no history, so waiting for it is no use."""
