"""What a scheduler offers to those who want to get inside a job.

`text` is POSIX sh for the far end to run. Each command is for the host to run on a session of its own.
"""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from slurmtui.model.job import Job
from slurmtui.remote.command import Command


@runtime_checkable
class Enterable(Protocol):
    async def nodes_of(self, job: Job) -> Sequence[str]:
        """Those of a running job, first the one that runs its script."""

    async def address_of(self, node: str) -> str:
        """By which the host reaches it just now. A node's name may mean nothing to the network."""

    def enter(self, job: Job, node: str, text: str, *, terminal: bool) -> Command:
        """Runs `text` with the job's resources, in its folder. If it cannot, it says why and ends."""


@runtime_checkable
class Allocates(Protocol):
    async def allocate(self, native_options: Sequence[str], text: str) -> Command:
        """Waits for a new job, and runs `text` as that job, in the terminal."""
