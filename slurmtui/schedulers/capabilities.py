"""What a scheduler may do beyond `Scheduler`. It has a capability by inheriting from its class."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

# Every start imports this file, and few need these.
if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable, Mapping, Sequence
    from pathlib import Path

    from slurmtui.errors import NotFound, SlurmtuiError
    from slurmtui.model.explanation import Explanation
    from slurmtui.model.files import FileEntry
    from slurmtui.model.job import Job
    from slurmtui.model.nodes import FairShare, FreeResources
    from slurmtui.model.spec import JobSpec
    from slurmtui.model.submission import Submission, SubmitResult
    from slurmtui.model.usage import MeasuredUsage
    from slurmtui.remote.command import Command
    from slurmtui.remote.files.access import Files
    from slurmtui.remote.transport import Stream
    from slurmtui.schedulers.base import Listing, SubmittedTasks
    from slurmtui.schedulers.sbatch.request import EffectiveRequest

_Method = TypeVar("_Method", bound="Callable[..., object]")

READING_METHODS: set[str] = set()


def reads(method: _Method) -> _Method:
    """Marks an async scheduler method that changes no job. A read-only cluster refuses every other."""
    READING_METHODS.add(method.__name__)
    return method


# Finished jobs


class History(ABC):
    """A scheduler whose finished jobs move to a separate, slower record."""

    @reads
    @abstractmethod
    async def list_history(self, seconds: int, until: int = 0) -> Listing:
        """Returns the jobs that were active between `seconds` and `until` seconds ago.

        It may lag behind `list_jobs`. Raises WindowTooWide if a shorter span would be answered, and NoHistory
        if none is kept.
        """

    @reads
    @abstractmethod
    async def look_up_history(self, job_ids: Sequence[str]) -> Listing:
        """Returns these jobs' history, to learn how they ended.

        It finds some that no time window does, and spares the controller.
        """


class SlowHistory(ABC):
    """A scheduler whose `describe` also asks accounting, which can hang while the controller is healthy."""

    @reads
    @abstractmethod
    async def describe_queued(self, *job_ids: str) -> Listing:
        """Returns the controller's records only. Given several ids, it may leave out other users' jobs."""

    @reads
    @abstractmethod
    async def describe_briefly(self, *job_ids: str) -> Listing:
        """Returns what `describe` does, but accounting counts as down unless it answers within a moment."""

    @reads
    @abstractmethod
    def expect_history(self) -> None:
        """Has what the first query of history needs to know go with the next command."""

    @reads
    @abstractmethod
    async def check_history(self) -> None:
        """Raises HistoryDown unless accounting answers the smallest of queries."""


class ForgetsTasks(ABC):
    """A scheduler whose records say neither which tasks a job array has nor, once it has ended, its tag."""

    @reads
    @abstractmethod
    async def keeps_ended_for(self) -> float:
        """Returns the seconds for which `list_jobs` still lists a task that has ended."""

    @reads
    @abstractmethod
    async def submitted_tasks(self, jobs: Sequence[Job]) -> SubmittedTasks:
        """Returns the indexes that the job array of each of these tasks was submitted with."""

    @reads
    @abstractmethod
    async def tag_of(self, job: Job) -> str | None:
        """Returns the job's tag, with the same meaning as `Job.tag`."""


class Requeues(ABC):
    """A scheduler that can run a job again under the same id, and keeps a record of each attempt.

    Its `render` honours `max_restarts`, or `warnings_for` says how far it does.
    """

    @reads
    @abstractmethod
    async def list_attempts(self, job_ids: Sequence[str]) -> Sequence[Job]:
        """Returns every record that has had one of these ids, even those of another job before it."""

    @abstractmethod
    def max_restarts(self, submission: Submission) -> int:
        """Returns how often the job requeues itself at its time limit."""


# Submitting and cancelling


class Estimates(ABC):
    """A scheduler that can estimate when a job would start."""

    @reads
    @abstractmethod
    async def estimate(self, submission: Submission) -> int:
        """Returns the seconds until it would start, without submitting. Raises ActionFailed for a refusal."""


class Charges(ABC):
    """A scheduler whose jobs cost money, so that the user is asked before each submit."""

    @abstractmethod
    def cost(self, submission: Submission) -> str:
        """Returns a few lines on the most that it can use."""


class ResolvesRequests(ABC):
    """A scheduler that also takes options from the environment, and has conflicting spellings of them."""

    @abstractmethod
    def effective_request(self, submission: Submission) -> EffectiveRequest: ...


class LimitsIndexes(ABC):
    """A scheduler that limits the indexes of a job array, and not only its size."""

    @reads
    @abstractmethod
    async def highest_index(self) -> int:
        """Returns the highest index that a task can have, however few tasks its array has."""


class HasCapacity(ABC):
    """A scheduler that knows how many of a job's tasks it can run at once."""

    @reads
    @abstractmethod
    async def capacity(self, submission: Submission) -> int:
        """Returns that number, apart from the job's own cap. It is 0 without the GPUs that a task needs."""


class Replaces(ABC):
    """A scheduler where a job's own name can be taken, so that its `submit` may raise NameTaken."""

    @abstractmethod
    async def replace(self, submission: Submission, on_wait: Callable[[str], None]) -> SubmitResult:
        """Submits it in place of any jobs that have its name. `on_wait` is told what it is waiting for."""


class CancelsPending(ABC):
    """A scheduler that can cancel jobs on the condition that they are still pending."""

    @abstractmethod
    async def cancel_pending(self, job_ids: Sequence[str]) -> None:
        """Cancels pending jobs, never one that has just started. Only a later listing shows which."""


# More about a job or the cluster


class Explains(ABC):
    """A scheduler that can say why a job is pending, and who cancelled one."""

    @reads
    @abstractmethod
    async def why_waiting(self, job: Job) -> Explanation:
        """Returns why a job is pending. It may query other users' jobs, so it is not for every poll."""

    @reads
    @abstractmethod
    async def who_cancelled(self, job: Job) -> str | None:
        """Returns the name of the user who cancelled the job, if that is known."""


class HasEvents(ABC):
    """A scheduler that keeps a list of events for each job."""

    @reads
    @abstractmethod
    async def events(self, job: Job) -> Sequence[str]:
        """Returns the job's recent events, a line each, the oldest first."""


class Finding(NamedTuple):
    """What one step of `doctor` found."""

    text: str
    is_warning: bool = False


class ChecksSetup(ABC):
    """A scheduler that is reached with no host, and so has its own steps for `doctor`."""

    setup_steps: Sequence[str]

    @abstractmethod
    def check_setup(self) -> AsyncIterator[Finding]:
        """Yields a finding for each of the steps, and raises at the one that fails. Changes nothing."""


class Measures(ABC):
    """A scheduler that measures the resources that jobs use."""

    @reads
    @abstractmethod
    async def measure(self, jobs: Sequence[Job]) -> Mapping[str, MeasuredUsage]:
        """Returns the usage of these started jobs, by id. Raises Unreachable if nothing answers."""


class Nodes(ABC):
    """A scheduler that can list what its nodes have free."""

    @reads
    @abstractmethod
    async def list_nodes(self) -> FreeResources: ...

    @reads
    @abstractmethod
    async def fair_shares(self) -> Sequence[FairShare]:
        """Returns the user's own fair shares. Raises ActionFailed where the cluster keeps none."""


# Logs and files


class RenamesJobs(ABC):
    """A scheduler whose jobs can be renamed after they are submitted."""

    @reads
    @abstractmethod
    async def first_name(self, job: Job, sent: Submission | None) -> str | None:
        """Returns the name that the job was submitted under, if known. `sent` is our record of the submit."""


class FindsFolders(ABC):
    """A scheduler that can find a job's working directory faster than by `describe`."""

    @reads
    @abstractmethod
    async def find_folder(self, job_id: str) -> str | None:
        """Returns the job's working directory. None says nothing of whether there is such a job."""


class RelaysLogs:
    """A scheduler whose logs are not files. `locate_log` names a path that only its `PathMap` can read."""


class PathMap(ABC):
    """The paths that jobs see, mapped to where their files are stored."""

    files: Files
    """Access to the files, by the paths that jobs see."""
    how_to_reach: str
    """Advice on what to put in the config for a path that it does not reach."""

    @abstractmethod
    def reaches(self, path: str) -> bool: ...

    @abstractmethod
    def stored_at(self, path: str) -> str:
        """Returns the same file's path in the storage. Raises, with a hint, for a path it does not reach."""

    @abstractmethod
    def no_workdir(self, job: Job) -> NotFound:
        """Returns the error for a job whose working directory is not known."""


class ObjectStore(PathMap):
    """Storage that no shell reaches, and that tasks copy to and from instead of sharing."""

    @reads
    @abstractmethod
    async def digests(self, folder: str, entries: Sequence[FileEntry]) -> dict[str, str]:
        """Returns the SHA-256 of each of these files that is still as listed, by name."""

    @abstractmethod
    async def remove(self, folder: str, entries: Sequence[FileEntry]) -> None:
        """Removes those of the files that are still as listed, and the empty folders."""

    @reads
    @abstractmethod
    async def is_copy(self, path: str, local: Path) -> bool:
        """Whether the local file has the stored one's checksum."""

    @reads
    @abstractmethod
    async def other_versions(self, path: str) -> list[str]:
        """Returns the paths at which other tasks saved their own versions of this file."""


class NativeFile(NamedTuple):
    """A job in the scheduler's own format, where that is no script."""

    name: str
    content: bytes


class Containers(ABC):
    """A scheduler whose jobs run in containers or VMs, so that their paths mean nothing on the host."""

    copies_folder = False
    """Whether each task runs in a copy of its folder. A submit that names none then gets a new one."""

    @property
    @abstractmethod
    def usual_folder(self) -> str | None:
        """The default working directory of a job. None leaves that to its image."""

    @abstractmethod
    def path_map(self, storage: Files) -> PathMap:
        """Returns the map of jobs' paths into `storage`: the files host's files, or else the host's own."""

    def check_native_file(self, spec: JobSpec, file_name: str) -> None:  # noqa: B027
        """Raises UsageError unless it takes this file of its `native_format` with the rest of `spec`."""

    @reads
    async def native_file(self, submission: Submission) -> NativeFile | None:
        """Returns the file to show in place of the script. A submission may also be such a file already."""
        return None


# Getting inside a job


class SupportsExec(ABC):
    """A scheduler that can run shells and port forwards inside a job.

    `text` is POSIX sh, and each returned command is for a session of its own.
    """

    ends_commands = True
    """Whether a job's end also ends what `enter` has started."""

    @reads
    @abstractmethod
    async def nodes_of(self, job: Job) -> Sequence[str]:
        """Returns the nodes of a running job, first the one that runs its script."""

    @reads
    @abstractmethod
    async def address_of(self, node: str) -> str:
        """Returns the address at which the host now reaches the node, whose name may not resolve."""

    @abstractmethod
    def enter(self, job: Job, node: str, text: str, *, terminal: bool) -> Command:
        """Returns a command that runs `text` with the job's resources, in its folder, or prints why not."""


class Allocates(ABC):
    """A scheduler that can start an interactive job."""

    @abstractmethod
    async def allocate(self, native_options: Sequence[str], text: str) -> Command:
        """Returns a command that waits for a new job, and runs `text` as that job, in the terminal."""


class Dial(Protocol):
    """A function that opens a connection to a job's port."""

    async def __call__(self, on_error: Callable[[str], None]) -> Stream:
        """Returns a new connection. Raises OSError. `on_error` is called for later failures."""


class Tunnels(ABC):
    """A scheduler that has its own way to forward a port into a job."""

    @abstractmethod
    def tunnel(self, node: str, port: int) -> Command:
        """Returns a command that listens on a free loopback port of the host and prints `127.0.0.1:PORT`."""

    @reads
    @abstractmethod
    async def private_tunnel(self, node: str, port: int, socket_path: str) -> tuple[Command, Dial]:
        """Returns a command that listens on that Unix socket and prints a line, and a Dial to the port."""

    @abstractmethod
    def denial(self, output: str) -> SlurmtuiError | None:
        """Returns the error if the output of a tunnel or of `enter` shows that the user lacks permission."""
