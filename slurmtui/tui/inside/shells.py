"""Lends the app's terminal to a shell in a job, old or new."""

from collections.abc import Awaitable, Callable
from functools import partial

from textual.dom import DOMNode

from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.question import attended
from slurmtui.services.attach.shell import INTERRUPTED, allocator, run_allocation, run_shell, split_options
from slurmtui.services.cluster import Cluster
from slurmtui.services.monitor import Monitor
from slurmtui.tui.dialogs.ask import Ask
from slurmtui.tui.handover import with_terminal
from slurmtui.tui.inside.places import choose_place
from slurmtui.tui.toasts import toast

_ABOUT_OPTIONS = (
    "The scheduler's own options, such as --partition=gpu --gpus=1 --time=1:00:00, or none for its defaults. "
    "The job ends when you leave its shell."
)


class Shells:
    def __init__(self, owner: DOMNode, monitor: Monitor) -> None:
        self._owner = owner
        self._monitor = monitor
        self._busy = False
        self._last_options: dict[str, str] = {}

    def enter(self, cluster: Cluster, job: Job) -> None:
        self._start(partial(self._enter, cluster, job))

    def allocate(self, cluster: Cluster) -> None:
        self._start(partial(self._allocate, cluster))

    def _start(self, work: Callable[[], Awaitable[None]]) -> None:
        async def reporting() -> None:
            try:
                await work()
            except SlurmtuiError as error:
                toast(self._owner, str(error), "warning")
            finally:
                self._busy = False

        # There is one terminal, however often the key is pressed.
        if not self._busy:
            self._busy = True
            self._owner.app.run_worker(reporting())

    async def _enter(self, cluster: Cluster, job: Job) -> None:
        if place := await choose_place(self._owner, cluster, job):
            await self._lend(cluster, partial(run_shell, place))

    async def _allocate(self, cluster: Cluster) -> None:
        def parse(text: str) -> list[str]:
            self._last_options[cluster.name] = text
            return split_options(text)

        allocator(cluster)
        last = self._last_options.get(cluster.name, "")
        question: Ask[list[str]] = Ask(f"Interactive job on {cluster.name}", _ABOUT_OPTIONS, parse, last)
        if (options := await self._owner.app.push_screen_wait(question)) is not None:
            # While the app can still ask for a code.
            with attended():
                await cluster.connect()
            await self._lend(cluster, partial(run_allocation, cluster, options))

    async def _lend(self, cluster: Cluster, shell: Callable[[], Awaitable[int]]) -> None:
        status = 0

        async def work() -> None:
            nonlocal status
            status = await shell()

        with self._monitor.acting(cluster.name):
            await with_terminal(self._owner, work)
        if status not in (0, INTERRUPTED):
            # The app now covers its last words.
            toast(self._owner, f"The shell ended with code {status}")
