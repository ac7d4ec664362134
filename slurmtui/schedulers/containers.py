"""Capabilities of a scheduler whose jobs run in containers, apart from the account that talks to it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.spec import JobSpec
from slurmtui.model.submission import Receipt, Submission
from slurmtui.remote.command import Command

RELAYED_LOGS = "/pod-logs"
"""A folder that is on no machine. What is under it is read through `RelaysLogs`."""


@runtime_checkable
class Containers(Protocol):
    """A job's paths mean nothing on the host. It honours secrets, volumes, shared memory and retries."""

    @property
    def usual_folder(self) -> str | None:
        """Where a job runs unless told. None leaves that to its image."""

    async def manifest(self, submission: Submission) -> bytes:
        """What would be sent. A submission may also be a manifest already."""


@runtime_checkable
class RelaysLogs(Protocol):
    """Its logs are not files. `locate_log` names a path under RELAYED_LOGS."""

    async def copy_of_log(self, path: str) -> Path:
        """A file on this machine that only grows, brought up to date. It exists once the job has run."""


@runtime_checkable
class Replaces(Protocol):
    """Its `submit` raises NameTaken."""

    async def replace(self, submission: Submission) -> Receipt:
        """Submits it in place of the jobs that have its name."""


@runtime_checkable
class Tunnels(Protocol):
    """It has a way of its own into a job."""

    def tunnel(self, node: str, port: int) -> Command:
        """Listens on a free port of the host's loopback, and prints `127.0.0.1:PORT`."""

    async def private_tunnel(self, node: str, port: int, socket_path: str) -> tuple[Command, str]:
        """A command that serves HTTP on that Unix socket and prints a line, and the port's WebSocket path."""

    def denial(self, said: str) -> SlurmtuiError | None:
        """From what those or `enter` printed, if it was refused for who the user is."""


@runtime_checkable
class HasEvents(Protocol):
    async def events(self, job: Job) -> Sequence[str]:
        """What has lately happened to it, a line each, the oldest first."""


def only_for_containers(spec: JobSpec) -> list[str]:
    """The keys of a job file that any other scheduler has no use for."""
    given: Mapping[str, object] = {
        "environment.secrets": spec.environment.secrets,
        "environment.volumes": spec.environment.volumes,
        "resources.shared_memory": spec.resources.shared_memory,
        "resources.retries": spec.resources.retries,
    }
    return [key for key, value in given.items() if value]
