"""An event loop whose clock jumps to the next timer, so hours pass at once and in a repeatable order."""

import asyncio
import contextvars
import selectors
import time

from slurmtui.services.jobs.schedule import PollSchedule

_EPOCH = 1_800_000_000
_TIME_IN_A_THREAD = 0.001
_tasks_of_the_process = contextvars.ContextVar("tasks", default=None)


class _Selector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, patch):
        """`patch` is a MonkeyPatch, by which `time.time` and `time.monotonic` follow this loop."""
        self._clock = _Selector()
        super().__init__(self._clock)
        patch.setattr(time, "monotonic", self.time)
        patch.setattr(time, "time", lambda: _EPOCH + self.time())
        patch.setattr(PollSchedule.__init__, "__defaults__", (time.time,))

    def time(self):
        return self._clock.now

    def run_in_executor(self, executor, function, *arguments):
        """In this thread, a moment later."""
        future = self.create_future()

        def work():
            if not future.cancelled():
                try:
                    future.set_result(function(*arguments))
                except Exception as error:
                    future.set_exception(error)

        self.call_later(_TIME_IN_A_THREAD, work)
        return future

    def create_task(self, coroutine, **options):
        task = super().create_task(coroutine, **options)
        if (tasks := _tasks_of_the_process.get()) is not None:
            tasks[task] = None
            task.add_done_callback(tasks.pop)
        return task


class Process:
    """A task and all that it starts, which end together as those of a program do."""

    def __init__(self, coroutine):
        self._tasks = {}
        context = contextvars.copy_context()
        context.run(_tasks_of_the_process.set, self._tasks)
        self.main = context.run(asyncio.create_task, coroutine)

    def interrupt(self):
        for task in self._tasks:
            task.cancel()

    async def end(self):
        """Raises what its main task raised."""
        while self._tasks:
            self.interrupt()
            await asyncio.wait(self._tasks, timeout=2)
        if not self.main.cancelled():
            self.main.result()
