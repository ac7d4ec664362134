"""Ties every call to its client, so that none outlives it and logs in again."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from slurmtui.errors import UsageError
from slurmtui.model.question import attended

Result = TypeVar("Result")


def closed_error() -> UsageError:
    return UsageError("The client is closed", hint="Open another, and attach to the job by its refs.")


class Lifetime:
    """The running calls of one client, which `end` cancels when the client closes."""

    def __init__(self) -> None:
        self.ended = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> asyncio.Task[Result]:
        if self.ended:
            raise closed_error()
        self._require_its_loop()

        async def call() -> Result:
            with attended():
                return await work()

        task = asyncio.create_task(call(), name="a call of the API")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def run(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        return await self.result_of(self.start(work))

    async def result_of(self, task: asyncio.Task[Result]) -> Result:
        try:
            return await task
        except asyncio.CancelledError:
            caller = asyncio.current_task()
            if self.ended and not (caller and caller.cancelling()):
                raise closed_error() from None
            raise

    async def end(self) -> None:
        self._require_its_loop()
        self.ended = True
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _require_its_loop(self) -> None:
        self._loop = self._loop or asyncio.get_running_loop()
        if self._loop is not asyncio.get_running_loop():
            raise UsageError(
                "This client belongs to another event loop",
                hint="Open an AsyncClient in each loop, or use Client, which works from any thread.",
            )
