"""The seam between the product and a scheduler."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from msgspec import Struct

from slurmtui.errors import Unreachable
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job
from slurmtui.model.job_id import records_under
from slurmtui.model.log_file import LogFile
from slurmtui.model.offer import Offer
from slurmtui.model.spec import JobSpec, Resources
from slurmtui.model.submission import Recalled, Receipt, Submission
from slurmtui.model.sweep import Share
from slurmtui.schedulers.sbatch_request import EffectiveRequest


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


class Scheduler(Protocol):
    """A query that fails raises Unreachable. It never returns an empty list instead."""

    verbs: frozenset[Verb]
    """The changes that it can make."""
    first_index: int
    """The lowest that a task of an array can have."""

    async def version(self) -> str | None:
        """Its name and version, for people, or None if it is not installed. Changes nothing."""

    async def list_jobs(self) -> Listing:
        """All the user's active jobs, and any finished ones that the scheduler still holds."""

    async def describe(self, *job_ids: str) -> Listing:
        """The records under these ids: one, an array's many, or none where there is no such job."""

    def render(self, spec: JobSpec, share: Share | None = None) -> bytes:
        """The script that runs a job description's command here, for these tasks of its sweep."""

    def with_resources(self, submission: Submission, wanted: Resources, name: str | None) -> Submission:
        """These win over what it asked for before."""

    def with_options(self, submission: Submission, options: Sequence[str]) -> Submission:
        """The same for options in the scheduler's own words."""

    def asked_for(self, submission: Submission) -> Resources:
        """What it asks for in the end, with the CPUs, GPUs and memory that one node must have."""

    def afresh(self, submission: Submission) -> Submission:
        """For a rerun: without the options that made it wait for other jobs or for a time."""

    async def offer(self) -> Offer: ...

    async def largest_array(self) -> int: ...

    async def review(self, submission: Submission) -> tuple[str, ...]:
        """What it asks for and will not get, in words for the person. Changes nothing."""

    async def submit(self, submission: Submission) -> Receipt:
        """Rides out a lost link. Raises Uncertain only if it cannot find out whether there is a job."""

    async def find_submitted(self, submission: Submission, age: float) -> Receipt | None:
        """The job of a submit that was interrupted `age` seconds ago, once what followed it is finished.

        None if there is none, and never will be. It makes no job, and raises Unreachable if it cannot tell.
        """

    async def recall(self, job: Job) -> Recalled:
        """How it was submitted. Raises NotFound if its script is lost."""

    async def change(self, change: Change, job_ids: Sequence[str]) -> Mapping[str, str]:
        """Send it for all at once, and return the reason for each that was refused.

        That a job has just ended is no refusal. A task's id never stands for its array.
        """

    async def locate_log(self, job: Job, *, stderr: bool = False) -> Sequence[LogFile]:
        """The one file, or guesses with the likeliest first. Nothing for an interactive job."""


@runtime_checkable
class History(Protocol):
    """For a scheduler whose finished jobs move to a separate, slower record."""

    async def list_history(self, seconds: int, until: int = 0) -> Listing:
        """Jobs that were active between `seconds` and `until` seconds ago. It may trail `list_jobs`.

        Raises WindowTooWide if a shorter span would be answered, and NoHistory if none is kept.
        """

    async def look_up_history(self, job_ids: Sequence[str]) -> Listing:
        """For jobs whose end is awaited. It finds some that no window does, and spares the controller."""


@runtime_checkable
class Estimates(Protocol):
    async def estimate(self, submission: Submission) -> int:
        """Seconds until it would start. Raises ActionFailed if it would be refused. Submits nothing."""


@runtime_checkable
class ResolvesRequests(Protocol):
    """For a scheduler that also takes options from the environment, and has rival spellings of them."""

    def effective_request(self, submission: Submission) -> EffectiveRequest: ...


@runtime_checkable
class RenamesJobs(Protocol):
    async def first_name(self, job: Job, sent: Submission | None) -> str | None:
        """The name that it was submitted under, as far as it can be told. `sent` is our record of that."""


@runtime_checkable
class LimitsIndexes(Protocol):
    async def highest_index(self) -> int:
        """The highest that a task can have, however few tasks its array has."""


@runtime_checkable
class FindsFolders(Protocol):
    async def find_folder(self, job_id: str) -> str | None:
        """A short cut to a job's working directory. None says nothing of whether there is such a job."""


@runtime_checkable
class CancelsPending(Protocol):
    async def cancel_pending(self, job_ids: Sequence[str]) -> None:
        """Never one that has started, however late. Only a later listing tells which were cancelled."""


@runtime_checkable
class ForgetsTasks(Protocol):
    """For a scheduler whose records say neither which tasks an array has nor, once it has ended, its tag."""

    async def keeps_ended_for(self) -> float:
        """Seconds for which `list_jobs` still has a task that has ended."""

    async def submitted_tasks(self, jobs: Sequence[Job]) -> SubmittedTasks:
        """For the array of each of these tasks."""

    async def tag_of(self, job: Job) -> str | None:
        """As `Job.tag`."""


@runtime_checkable
class SlowHistory(Protocol):
    """For a scheduler whose `describe` also asks accounting, which can hang while the controller is well."""

    async def describe_queued(self, *job_ids: str) -> Listing:
        """What the controller alone has under these ids. Of several, it may leave out other users' jobs."""

    async def describe_briefly(self, *job_ids: str) -> Listing:
        """As `describe`, but accounting counts as down unless it answers within a moment."""

    async def check_history(self) -> None:
        """Raises HistoryDown unless accounting answers the smallest of queries."""


class HistoryDown(Unreachable):
    """Accounting is not answering. From `describe` it also means that the queue has none of the jobs."""


class WindowTooWide(Unreachable):
    pass


class NoHistory(Unreachable):
    """This cluster keeps no history, so waiting for it is no use."""
