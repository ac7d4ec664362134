"""The capability to say more of a job than its record does."""

from typing import Protocol, runtime_checkable

from slurmtui.model.explanation import Explanation
from slurmtui.model.job import Job


@runtime_checkable
class Explains(Protocol):
    async def why_waiting(self, job: Job) -> Explanation:
        """For a pending record. It may ask about other people's jobs, so it is not for every poll."""

    async def who_cancelled(self, job: Job) -> str | None:
        """A user's name."""
