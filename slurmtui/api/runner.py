"""An event loop in a thread of its own, so that blocking calls work beside a loop that is already running."""

import asyncio
import os
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from slurmtui.api.lifetime import closed
from slurmtui.errors import LoginRefused, UsageError
from slurmtui.services.local import never_wait_for_threads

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
