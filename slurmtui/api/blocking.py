"""The API without `await`."""

from collections.abc import Callable, Generator, Sequence
from typing import Self

from slurmtui.api.arguments import Clusters, LocalPath, Submittable
from slurmtui.api.client import AsyncClient
from slurmtui.api.job import AsyncJob
from slurmtui.api.records import Downloaded, JobInfo, LogChunk, LoginMessage, Question
from slurmtui.api.runner import LoopThread, Runner
from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import State


class Job:
    """A job, an array, or the arrays of one sweep. It comes from `Client.submit` or `attach`."""

    def __init__(self, job: AsyncJob, runner: Runner) -> None:
        self._job = job
        self._runner = runner

    def __repr__(self) -> str:
        return f"<Job {' '.join(self.refs)}>"

    @property
    def cluster(self) -> str:
        """The name of its cluster."""
        return self._job.cluster

    @property
    def id(self) -> str:
        """The scheduler's id for it, or for the first array of a sweep that was split."""
        return self._job.id

    @property
    def refs(self) -> tuple[str, ...]:
        """`cluster:id` for each of its arrays or jobs. `attach(*refs)` gives the same handle again."""
        return self._job.refs

    def status(self) -> State:
        """Its state now. An array is active while any task is, and COMPLETED only if all were."""
        return self._runner.call(self._job.status)

    def info(self) -> JobInfo:
        """All that is known of it, with why it waits or failed."""
        return self._runner.call(self._job.info)

    def wait(self, *, timeout: float | None = None) -> JobInfo:
        """Return it once it has ended, or raise WaitTimedOut. See `AsyncJob.wait`."""
        return self._runner.call(lambda: self._job.wait(timeout=timeout))

    def cancel(self) -> bool:
        """Cancel it, with all its tasks. Returns False if it had already ended."""
        return self._runner.call(self._job.cancel)

    def logs(self, *, stderr: bool = False, lines: int | None = None) -> str:
        """`log_bytes` as text. What is not UTF-8 becomes U+FFFD."""
        return self._runner.call(lambda: self._job.logs(stderr=stderr, lines=lines))

    def log_bytes(self, *, stderr: bool = False, lines: int | None = None) -> bytes:
        """Its log so far, or the last `lines` of it. See `AsyncJob.log_bytes`."""
        return self._runner.call(lambda: self._job.log_bytes(stderr=stderr, lines=lines))

    def follow(self, *, stderr: bool = False, lines: int | None = None) -> Generator[LogChunk, None, None]:
        """Yield its log as it grows, until the job has ended. See `AsyncJob.follow`."""
        # If this is left early, the loop closes `chunks` as soon as it is dropped.
        chunks = self._job.follow(stderr=stderr, lines=lines)
        while chunk := self._runner.call(lambda: anext(chunks, None)):
            yield chunk

    def download(self, *paths: str, to: LocalPath | None = None, overwrite: bool = False) -> Downloaded:
        """Copy paths or globs from its working directory into the folder `to`. See `AsyncJob.download`."""
        return self._runner.call(lambda: self._job.download(*paths, to=to, overwrite=overwrite))

    def pull(self, *, timeout: float | None = None) -> Downloaded:
        """Download the `results` that its description names as its tasks end. See `AsyncJob.pull`."""
        return self._runner.call(lambda: self._job.pull(timeout=timeout))


class Client:
    """`AsyncClient` with blocking calls, for any number of threads, and for a notebook.

    `ask` is a plain function here, and runs in a thread that is waiting for the client. `show` runs in the
    client's own thread.
    """

    def __init__(
        self,
        *,
        config: LocalPath | None = None,
        clusters: Clusters | None = None,
        ask: Callable[[Question], str | None] | None = None,
        show: Callable[[LoginMessage], object] | None = None,
    ) -> None:
        thread = LoopThread()
        relay = None if ask is None else lambda question: thread.in_a_caller(lambda: ask(question))
        self._client = AsyncClient(config=config, clusters=clusters, ask=relay, show=show)
        thread.start(self._client.close)
        self._runner = Runner(thread)

    @property
    def clusters(self) -> tuple[str, ...]:
        """Their names. The client reaches no other."""
        return self._client.clusters

    def submit(
        self,
        job: Submittable,
        *,
        cluster: str | None = None,
        workdir: str | None = None,
        arguments: Sequence[str] = (),
        native_options: Sequence[str] = (),
        allow_large_code: bool = False,
    ) -> Job:
        """Submit a path, a ScriptText, a RemoteScript or a dict. See `AsyncClient.submit`."""
        try:
            handle = self._runner.call(
                lambda: self._client.submit(
                    job,
                    cluster=cluster,
                    workdir=workdir,
                    arguments=arguments,
                    native_options=native_options,
                    allow_large_code=allow_large_code,
                )
            )
        except SlurmtuiError as error:
            error.job = error.job and Job(error.job, self._runner)
            raise
        return Job(handle, self._runner)

    def attach(self, ref: str, /, *more: str) -> Job:
        """The handle on an existing job, by `cluster:id` or its bare id. See `AsyncClient.attach`."""
        return Job(self._runner.call(lambda: self._client.attach(ref, *more)), self._runner)

    def close(self) -> None:
        """Log out. Calls that are under way raise UsageError, and the jobs go on."""
        self._runner.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
