"""What a scheduler may do beyond `Scheduler`. It has a capability by inheriting from its class."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

# Every start imports this file, and few need these.
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from slurmtui.errors import NotFound, SlurmtuiError
    from slurmtui.model.explanation import Explanation
    from slurmtui.model.job import Job
    from slurmtui.model.nodes import FairShare, FreeResources
    from slurmtui.model.spec import JobSpec
    from slurmtui.model.submission import Submission, SubmitResult
    from slurmtui.model.usage import Measured
    from slurmtui.remote.command import Command
    from slurmtui.remote.files.access import Files
    from slurmtui.remote.transport import Stream
    from slurmtui.schedulers.base import Listing, SubmittedTasks
    from slurmtui.schedulers.sbatch.request import EffectiveRequest

_Method = TypeVar("_Method", bound="Callable[..., object]")

READING_METHODS: set[str] = set()


def reads(method: _Method) -> _Method:
    """Marks an async method of the seam that changes no job. A read-only cluster refuses every other."""
    READING_METHODS.add(method.__name__)
    return method


# Finished jobs


class History(ABC):
    """For a scheduler whose finished jobs move to a separate, slower record."""

    @reads
    @abstractmethod
    async def list_history(self, seconds: int, until: int = 0) -> Listing:
        """Jobs that were active between `seconds` and `until` seconds ago. It may trail `list_jobs`.

        Raises WindowTooWide if a shorter span would be answered, and NoHistory if none is kept.
        """

    @reads
    @abstractmethod
    async def look_up_history(self, job_ids: Sequence[str]) -> Listing:
        """For jobs whose end is awaited. It finds some that no window does, and spares the controller."""


class SlowHistory(ABC):
    """For a scheduler whose `describe` also asks accounting, which can hang while the controller is well."""

    @reads
    @abstractmethod
    async def describe_queued(self, *job_ids: str) -> Listing:
        """What the controller alone has under these ids. Of several, it may leave out other users' jobs."""

    @reads
    @abstractmethod
    async def describe_briefly(self, *job_ids: str) -> Listing:
        """As `describe`, but accounting counts as down unless it answers within a moment."""

    @reads
    @abstractmethod
    async def check_history(self) -> None:
        """Raises HistoryDown unless accounting answers the smallest of queries."""


class ForgetsTasks(ABC):
    """For a scheduler whose records say neither which tasks an array has nor, once it has ended, its tag."""

    @reads
    @abstractmethod
    async def keeps_ended_for(self) -> float:
        """Seconds for which `list_jobs` still has a task that has ended."""

    @reads
    @abstractmethod
    async def submitted_tasks(self, jobs: Sequence[Job]) -> SubmittedTasks:
        """For the array of each of these tasks."""

    @reads
    @abstractmethod
    async def tag_of(self, job: Job) -> str | None:
        """As `Job.tag`."""


# Submitting and cancelling


class Estimates(ABC):
    @reads
    @abstractmethod
    async def estimate(self, submission: Submission) -> int:
        """Seconds until it would start. Raises ActionFailed if it would be refused. Submits nothing."""


class ResolvesRequests(ABC):
    """For a scheduler that also takes options from the environment, and has rival spellings of them."""

    @abstractmethod
    def effective_request(self, submission: Submission) -> EffectiveRequest: ...


class LimitsIndexes(ABC):
    @reads
    @abstractmethod
    async def highest_index(self) -> int:
        """The highest that a task can have, however few tasks its array has."""


class Replaces(ABC):
    """Its `submit` raises NameTaken."""

    @abstractmethod
    async def replace(self, submission: Submission) -> SubmitResult:
        """Submits it in place of the jobs that have its name."""


class CancelsPending(ABC):
    @abstractmethod
    async def cancel_pending(self, job_ids: Sequence[str]) -> None:
        """Never one that has started, however late. Only a later listing tells which were cancelled."""


# More about a job or the cluster


class Explains(ABC):
    @reads
    @abstractmethod
    async def why_waiting(self, job: Job) -> Explanation:
        """For a pending record. It may ask about other people's jobs, so it is not for every poll."""

    @reads
    @abstractmethod
    async def who_cancelled(self, job: Job) -> str | None:
        """A user's name."""


class HasEvents(ABC):
    @reads
    @abstractmethod
    async def events(self, job: Job) -> Sequence[str]:
        """What has lately happened to it, a line each, the oldest first."""


class Measures(ABC):
    @reads
    @abstractmethod
    async def measure(self, jobs: Sequence[Job]) -> Mapping[str, Measured]:
        """By id, for each of these jobs, which have started. Raises Unreachable if nothing answers."""


class Nodes(ABC):
    @reads
    @abstractmethod
    async def list_nodes(self) -> FreeResources: ...

    @reads
    @abstractmethod
    async def fair_shares(self) -> Sequence[FairShare]:
        """The user's own. Raises ActionFailed where the cluster keeps none."""


# Logs and files


class RenamesJobs(ABC):
    @reads
    @abstractmethod
    async def first_name(self, job: Job, sent: Submission | None) -> str | None:
        """The name that it was submitted under, as far as it can be told. `sent` is our record of that."""


class FindsFolders(ABC):
    @reads
    @abstractmethod
    async def find_folder(self, job_id: str) -> str | None:
        """A short cut to a job's working directory. None says nothing of whether there is such a job."""


class RelaysLogs:
    """Its logs are not files. `locate_log` names a path that only its `PathMap` can read."""


class PathMap(ABC):
    """The paths that jobs see, mapped to where their files are stored."""

    files: Files
    """By the jobs' paths."""
    how_to_reach: str
    """Advice on what to put in the config for a path that it does not reach."""

    @abstractmethod
    def reaches(self, path: str) -> bool: ...

    @abstractmethod
    def stored_at(self, path: str) -> str:
        """The same file's path in the storage. Raises, with the cure, unless it reaches it."""

    @abstractmethod
    def no_workdir(self, job: Job) -> NotFound:
        """The error for a job whose working directory is not known."""


class NativeFile(NamedTuple):
    """A job in the scheduler's own format, where that is no script."""

    name: str
    content: bytes


class Containers(ABC):
    """Its jobs run in containers, so their paths mean nothing on the host."""

    @property
    @abstractmethod
    def usual_folder(self) -> str | None:
        """Where a job runs unless told. None leaves that to its image."""

    @abstractmethod
    def path_map(self, storage: Files) -> PathMap:
        """`storage` is the files host's files, or else the host's own."""

    @abstractmethod
    def check_native_file(self, spec: JobSpec, file_name: str) -> None:
        """Raises UsageError unless it takes this file of its `native_format` with the rest of `spec`."""

    @reads
    @abstractmethod
    async def native_file(self, submission: Submission) -> NativeFile:
        """What would be sent. A submission may also be such a file already."""


# Getting inside a job


class SupportsExec(ABC):
    """Shells and port forwards. `text` is POSIX sh, and a command is for a session of its own."""

    @reads
    @abstractmethod
    async def nodes_of(self, job: Job) -> Sequence[str]:
        """Those of a running job, first the one that runs its script."""

    @reads
    @abstractmethod
    async def address_of(self, node: str) -> str:
        """By which the host reaches it just now. A node's name may mean nothing to the network."""

    @abstractmethod
    def enter(self, job: Job, node: str, text: str, *, terminal: bool) -> Command:
        """Runs `text` with the job's resources, in its folder. If it cannot, it says why and ends."""


class Allocates(ABC):
    @abstractmethod
    async def allocate(self, native_options: Sequence[str], text: str) -> Command:
        """Waits for a new job, and runs `text` as that job, in the terminal."""


class Dial(Protocol):
    async def __call__(self, on_error: Callable[[str], None]) -> Stream:
        """A new connection to a job's port. Raises OSError. `on_error` is told of later failures."""


class Tunnels(ABC):
    """It has a way of its own into a job."""

    @abstractmethod
    def tunnel(self, node: str, port: int) -> Command:
        """Listens on a free port of the host's loopback, and prints `127.0.0.1:PORT`."""

    @reads
    @abstractmethod
    async def private_tunnel(self, node: str, port: int, socket_path: str) -> tuple[Command, Dial]:
        """A command that listens on that Unix socket and prints a line, and how to reach the port by it."""

    @abstractmethod
    def denial(self, said: str) -> SlurmtuiError | None:
        """From what those or `enter` printed, if it was refused for who the user is."""
