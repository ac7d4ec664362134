"""The API without `await`."""

import asyncio
import os
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

from slurmtui.api.arguments import Clusters, LocalPath, Submittable
from slurmtui.api.client import AsyncClient
from slurmtui.api.job import AsyncJob
from slurmtui.api.lifetime import closed
from slurmtui.api.records import Downloaded, JobInfo, LogChunk, LoginMessage, Question
from slurmtui.errors import LoginRefused, SlurmtuiError, UsageError
from slurmtui.model.job import State
from slurmtui.services.local import never_wait_for_threads

# An event loop in a thread of its own, so that blocking calls work beside a loop that is already running.

Result = TypeVar("Result")

_TIME_TO_CLOSE = 5
# A signal that comes just before a wait, or that goes to another thread, is noticed only when the wait ends.
_LONGEST_WAIT = 0.1


class LoopThread:
    """A waiting caller takes no lock, as Ctrl+C could leave it held."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self._errands: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._stopping = self._stopped = False
        self._stop = asyncio.Event()
        self._on_an_errand = threading.local()

    def start(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        self._loop = asyncio.new_event_loop()
        # A daemon, as Python waits for the others before it runs what would stop this one.
        self._thread = threading.Thread(target=self._serve, args=(clean_up,), name="slurmtui", daemon=True)
        self._thread.start()

    def call(self, work: Callable[[], Awaitable[Result]]) -> Result:
        """Ctrl+C cancels the work, and leaves the loop fit for the next call."""
        if os.getpid() != self._process:
            raise UsageError("This client was opened before a fork", hint="Open one in each process.")
        if threading.current_thread() is self._thread or getattr(self._on_an_errand, "now", False):
            hint = "Use another client in an ask callback or a log handler."
            raise UsageError("The client was called from inside one of its own calls", hint=hint)

        if self._stopping:
            raise closed()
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
            self._tell_the_loop(begin)
            task = self._wait_for(done)
        except BaseException:
            self._tell_the_loop(abandon)
            raise
        if task.cancelled():
            raise closed()
        return task.result()

    async def in_a_caller(self, errand: Callable[[], Result]) -> Result:
        """Runs it in a thread that waits in `call`: a notebook's `input` and Ctrl+C work only there."""
        future: Future[Result] = Future()
        self._errands.append((errand, future))
        return await asyncio.wrap_future(future)

    def stop(self) -> None:
        if os.getpid() != self._process:
            return
        self._stopping = True
        self._tell_the_loop(self._stop.set)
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

    def _tell_the_loop(self, callback: Callable[[], None]) -> None:
        # It may be closed by now.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback)

    def _wait_for(self, done: SimpleQueue[Result]) -> Result:
        while not (self._stopped and done.empty()):
            with suppress(Empty):
                return done.get(timeout=_LONGEST_WAIT)
            with suppress(IndexError):
                self._do(*self._errands.popleft())
        raise closed()

    def _do(self, errand: Callable[[], Result], future: Future[Result]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        self._on_an_errand.now = True
        try:
            future.set_result(errand())
        except Exception as error:
            future.set_exception(error)
        except BaseException:
            future.set_exception(LoginRefused("The login was interrupted", hint="Call again to answer."))
            raise
        finally:
            self._on_an_errand.now = False


class Runner:
    """Stops the thread when the client and its handles are all gone, or else when Python exits."""

    def __init__(self, thread: LoopThread) -> None:
        self.call = thread.call
        self.stop = thread.stop
        weakref.finalize(self, thread.stop)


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
