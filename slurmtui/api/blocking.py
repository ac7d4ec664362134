"""The API without `await`: `Client` and `Job`, and the thread that runs their event loop."""

import asyncio
import os
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Literal, Self, TypeVar

from slurmtui.api.arguments import Clusters, LocalPath, Submittable
from slurmtui.api.client import AsyncClient
from slurmtui.api.job import AsyncJob
from slurmtui.api.lifetime import closed_error
from slurmtui.api.records import Downloaded, JobInfo, LogChunk, LoginMessage, Question, Uploaded
from slurmtui.api.rows import CurvePoint, Ranked, Task
from slurmtui.errors import LoginRefused, SlurmtuiError, UsageError
from slurmtui.model.job import State
from slurmtui.services.local import never_wait_for_threads

Result = TypeVar("Result")

_TIME_TO_CLOSE = 5
# A signal that comes just before a wait, or that goes to another thread, is noticed only when the wait ends.
_LONGEST_WAIT = 0.1


class LoopThread:
    """An event loop in its own thread, so that blocking calls work beside a loop that is already running.

    A waiting caller takes no lock, as Ctrl+C could leave it held.
    """

    def __init__(self) -> None:
        self._process = os.getpid()
        self._callbacks: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._stopping = self._stopped = False
        self._stop = asyncio.Event()
        self._in_callback = threading.local()

    def start(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        self._loop = asyncio.new_event_loop()
        # A daemon, as Python waits for the others before it runs what would stop this one.
        self._thread = threading.Thread(target=self._serve, args=(clean_up,), name="slurmtui", daemon=True)
        self._thread.start()

    def call(self, work: Callable[[], Awaitable[Result]]) -> Result:
        """Runs `work` in the loop and returns its result. Ctrl+C cancels it, and leaves the loop usable."""
        if os.getpid() != self._process:
            raise UsageError("This client was opened before a fork", hint="Open one in each process.")
        if threading.current_thread() is self._thread or getattr(self._in_callback, "now", False):
            hint = "Use another client in an ask callback or a log handler."
            raise UsageError("The client was called from inside one of its own calls", hint=hint)

        if self._stopping:
            raise closed_error()
        started: list[asyncio.Task[Result]] = []
        done: SimpleQueue[asyncio.Task[Result]] = SimpleQueue()

        async def run() -> Result:
            return await work()

        def begin() -> None:
            started.append(self._loop.create_task(run()))
            started[0].add_done_callback(done.put)

        def abandon() -> None:
            for task in started:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # Or asyncio would print it.

        try:
            self._call_soon(begin)
            task = self._wait_for(done)
        except BaseException:
            self._call_soon(abandon)
            raise
        if task.cancelled():
            raise closed_error()
        return task.result()

    async def run_in_caller(self, callback: Callable[[], Result]) -> Result:
        """Runs a callback in a thread that waits in `call`, as Jupyter's `input` and Ctrl+C need."""
        future: Future[Result] = Future()
        self._callbacks.append((callback, future))
        return await asyncio.wrap_future(future)

    def stop(self) -> None:
        if os.getpid() != self._process:
            return
        self._stopping = True
        self._call_soon(self._stop.set)
        # The garbage collector can call this in any thread.
        if threading.current_thread() is not self._thread:
            self._thread.join(_TIME_TO_CLOSE)

    def _serve(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        async def until_stopped() -> None:
            never_wait_for_threads()
            await self._stop.wait()
            await clean_up()

        try:
            # Python 3.12 starts no thread once it is exiting, and closing the store or the loop asks for one.
            with suppress(RuntimeError), asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(until_stopped())
        finally:
            self._stopped = True

    def _call_soon(self, callback: Callable[[], None]) -> None:
        # It may be closed by now.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback)

    def _wait_for(self, done: SimpleQueue[Result]) -> Result:
        while not (self._stopped and done.empty()):
            with suppress(Empty):
                return done.get(timeout=_LONGEST_WAIT)
            with suppress(IndexError):
                self._run_callback(*self._callbacks.popleft())
        raise closed_error()

    def _run_callback(self, callback: Callable[[], Result], future: Future[Result]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        self._in_callback.now = True
        try:
            future.set_result(callback())
        except Exception as error:
            future.set_exception(error)
        except BaseException:
            future.set_exception(LoginRefused("The login was interrupted", hint="Call again to answer."))
            raise
        finally:
            self._in_callback.now = False


class Runner:
    """Stops the thread when the client and its handles are all gone, or else when Python exits."""

    def __init__(self, thread: LoopThread) -> None:
        self.call = thread.call
        self.stop = thread.stop
        weakref.finalize(self, thread.stop)

    def submit(self, work: Callable[[], Awaitable[AsyncJob]]) -> "Job":
        """Runs a submit. The handle that it returns, or that its error holds, becomes a blocking one."""
        try:
            return Job(self.call(work), self)
        except SlurmtuiError as error:
            error.job = error.job and Job(error.job, self)
            raise


class Job:
    """A job, an array, or the arrays of one sweep. It comes from `Client.submit` or `attach`."""

    def __init__(self, job: AsyncJob, runner: Runner) -> None:
        self._job = job
        self._runner = runner

    def __repr__(self) -> str:
        return f"<Job {' '.join(self.refs)}>"

    def _repr_html_(self) -> str:
        return self._job._repr_html_()

    @property
    def cluster(self) -> str:
        """The name of the job's cluster, or the first of a sweep's."""
        return self._job.cluster

    @property
    def id(self) -> str:
        """The scheduler's id for the job, or for the first array of a sweep that was split."""
        return self._job.id

    @property
    def refs(self) -> tuple[str, ...]:
        """`cluster:id` for each of its arrays or jobs. `attach(*refs)` gives the same handle again."""
        return self._job.refs

    def status(self) -> State:
        """Return the job's state. An array is active while any task is, and COMPLETED only if all were."""
        return self._runner.call(self._job.status)

    def info(self) -> JobInfo:
        """Return all that is known of the job, with why it waits or failed."""
        return self._runner.call(self._job.info)

    def wait(self, *, timeout: float | None = None, progress: bool = False) -> JobInfo:
        """Return the job's info once it has ended, or raise WaitTimedOut. See `AsyncJob.wait`."""
        return self._runner.call(lambda: self._job.wait(timeout=timeout, progress=progress))

    def cancel(self) -> bool:
        """Cancel the job, with all its tasks. Returns False if it had already ended."""
        return self._runner.call(self._job.cancel)

    def logs(self, *, stderr: bool = False, lines: int | None = None) -> str:
        """Return `log_bytes` as text. What is not UTF-8 becomes U+FFFD."""
        return self._runner.call(lambda: self._job.logs(stderr=stderr, lines=lines))

    def log_bytes(self, *, stderr: bool = False, lines: int | None = None) -> bytes:
        """Return the job's log so far, or the last `lines` of it. See `AsyncJob.log_bytes`."""
        return self._runner.call(lambda: self._job.log_bytes(stderr=stderr, lines=lines))

    def follow(self, *, stderr: bool = False, lines: int | None = None) -> Generator[LogChunk, None, None]:
        """Yield the job's log as it grows, until the job has ended. See `AsyncJob.follow`."""
        # If this is left early, the loop closes `chunks` as soon as it is dropped.
        chunks = self._job.follow(stderr=stderr, lines=lines)
        while chunk := self._runner.call(lambda: anext(chunks, None)):
            yield chunk

    def download(self, *paths: str, to: LocalPath | None = None, overwrite: bool = False) -> Downloaded:
        """Copy paths or globs from its working directory into the folder `to`. See `AsyncJob.download`."""
        return self._runner.call(lambda: self._job.download(*paths, to=to, overwrite=overwrite))

    def pull(self, *, timeout: float | None = None) -> Downloaded:
        """Download the `results` of its whole run as its tasks end. See `AsyncJob.pull`."""
        return self._runner.call(lambda: self._job.pull(timeout=timeout))

    def upload(self, *paths: LocalPath, to: str = ".", overwrite: bool = False) -> Uploaded:
        """Copy local files, folders or globs into its working directory. See `AsyncJob.upload`."""
        return self._runner.call(lambda: self._job.upload(*paths, to=to, overwrite=overwrite))

    def tasks(self, *, metrics: bool = True, file: str | None = None, stderr: bool = False) -> list[Task]:
        """Return each task of its run, with its parameters, state and metrics. See `AsyncJob.tasks`."""
        return self._runner.call(lambda: self._job.tasks(metrics=metrics, file=file, stderr=stderr))

    def curves(
        self, *metrics: str, over: str | Sequence[str] = (), file: str | None = None, stderr: bool = False
    ) -> list[CurvePoint]:
        """Return every point of the metrics, merged over the seeds. See `AsyncJob.curves`."""
        return self._runner.call(lambda: self._job.curves(*metrics, over=over, file=file, stderr=stderr))

    def ranking(
        self,
        metric: str,
        *,
        by: Literal["last", "best"] = "last",
        best: Literal["lowest", "highest"] | None = None,
        over: str | Sequence[str] = (),
        file: str | None = None,
        stderr: bool = False,
    ) -> list[Ranked]:
        """Return its run's configurations, best first. See `AsyncJob.ranking`."""
        return self._runner.call(
            lambda: self._job.ranking(metric, by=by, best=best, over=over, file=file, stderr=stderr)
        )

    def rerun(
        self,
        *,
        failed: bool = False,
        code: Literal["new", "same"] | None = None,
        more: bool = False,
        native_options: Sequence[str] = (),
        inexact: bool = False,
        allow_large_code: bool = False,
        allow_cost: bool = False,
    ) -> "Job":
        """Submit it again, or only its run's `failed` tasks. See `AsyncJob.rerun`."""
        return self._runner.submit(
            lambda: self._job.rerun(
                failed=failed,
                code=code,
                more=more,
                native_options=native_options,
                inexact=inexact,
                allow_large_code=allow_large_code,
                allow_cost=allow_cost,
            )
        )


class Client:
    """`AsyncClient` with blocking calls, for any number of threads, and for a notebook.

    `ask` is a plain function here, and runs in a thread that is waiting for the client. `show` runs in the
    client's own thread. Ctrl+C ends a call and leaves the client usable. One that is never closed logs out
    when it is dropped, or at exit.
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
        relay = None if ask is None else lambda question: thread.run_in_caller(lambda: ask(question))
        self._client = AsyncClient(config=config, clusters=clusters, ask=relay, show=show)
        thread.start(self._client.close)
        self._runner = Runner(thread)

    @property
    def clusters(self) -> tuple[str, ...]:
        """The names of the clusters. The client reaches no other."""
        return self._client.clusters

    def submit(
        self,
        job: Submittable,
        *,
        cluster: str | Sequence[str] | None = None,
        workdir: str | None = None,
        code: LocalPath | None = None,
        arguments: Iterable[object] = (),
        native_options: Sequence[str] = (),
        allow_large_code: bool = False,
        allow_cost: bool = False,
        replace: bool = False,
        skip_unreachable: bool = False,
    ) -> Job:
        """Submit a path, a ScriptText, a RemoteScript or a dict. See `AsyncClient.submit`."""
        return self._runner.submit(
            lambda: self._client.submit(
                job,
                cluster=cluster,
                workdir=workdir,
                code=code,
                arguments=arguments,
                native_options=native_options,
                allow_large_code=allow_large_code,
                allow_cost=allow_cost,
                replace=replace,
                skip_unreachable=skip_unreachable,
            )
        )

    def attach(self, ref: str, /, *more: str) -> Job:
        """Return the handle on an existing job, by `cluster:id` or its bare id. See `AsyncClient.attach`."""
        return Job(self._runner.call(lambda: self._client.attach(ref, *more)), self._runner)

    def jobs(self, filter: str = "", *, since: str = "7d", cluster: str | None = None) -> list[JobInfo]:
        """Return your jobs that match a filter, such as "state:failed lr-". See `AsyncClient.jobs`."""
        return self._runner.call(lambda: self._client.jobs(filter, since=since, cluster=cluster))

    def upload(self, *paths: LocalPath, to: str, overwrite: bool = False) -> Uploaded:
        """Copy local files, folders or globs into the folder `cluster:PATH`. See `AsyncClient.upload`."""
        return self._runner.call(lambda: self._client.upload(*paths, to=to, overwrite=overwrite))

    def close(self) -> None:
        """Log out. Calls that are under way raise UsageError, and the jobs go on."""
        self._runner.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
