"""The seam between the product and a scheduler."""

from typing import Protocol, runtime_checkable

from msgspec import Struct

from slurmtui.model.job import Job, LogFiles
from slurmtui.model.spec import JobSpec
from slurmtui.model.submission import Receipt, Submission


class Listing(Struct, frozen=True):
    jobs: list[Job]
    notes: tuple[str, ...] = ()
    """What is missing from `jobs`, such as a record that could not be read."""


class Scheduler(Protocol):
    """A query that fails raises Unreachable. It never returns an empty list instead."""

    async def version(self) -> str | None:
        """Its name and version, for people, or None if it is not installed. Changes nothing."""

    async def list_jobs(self) -> Listing:
        """All the user's active jobs, and any finished ones that the scheduler still holds."""

    async def describe(self, job_id: str) -> Listing:
        """The records under an id: one, an array's many, or none if there is no such job."""

    def render(self, spec: JobSpec) -> bytes:
        """The script that runs a job description here."""

    async def review(self, submission: Submission) -> tuple[str, ...]:
        """What it asks for and will not get, in words for the person. Changes nothing."""

    async def submit(self, submission: Submission) -> Receipt: ...

    async def cancel(self, job_id: str) -> None:
        """Ask for the job to end. One that has already ended is no error."""

    async def locate_logs(self, job: Job) -> LogFiles | None:
        """None if the job writes no log, as with an interactive one."""


@runtime_checkable
class History(Protocol):
    """For a scheduler whose finished jobs move to a separate, slower record."""

    async def list_history(self, seconds: int) -> Listing:
        """Jobs that were active in the last `seconds`. It may trail `list_jobs`."""
