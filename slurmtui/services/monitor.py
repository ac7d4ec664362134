"""Watches every cluster of a workspace, each at its own speed."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from slurmtui.errors import SlurmtuiError
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job
from slurmtui.model.outcome import Effect, Outcome
from slurmtui.model.snapshot import DEFAULT_WINDOW, Snapshot
from slurmtui.remote.reconnect import attended
from slurmtui.schedulers import breathing
from slurmtui.services import actions
from slurmtui.services.cluster import Cluster
from slurmtui.services.own_cancels import OwnCancels
from slurmtui.services.poller import Poller
from slurmtui.services.workspace import Workspace

if TYPE_CHECKING:
    from slurmtui.services.submit import Submitter
    from slurmtui.services.submitting.planning import Plan


class Monitor:
    def __init__(
        self, workspace: Workspace, changed: Callable[[], object], window: int = DEFAULT_WINDOW
    ) -> None:
        self.workspace = workspace
        self.window = window
        """How far back finished jobs are listed, in seconds."""
        self.actions_under_way = 0
        self.own_cancels = OwnCancels()
        self._changed = changed
        self._pollers: dict[str, Poller] = {}
        self.watched: asyncio.Queue[tuple[Cluster, Poller]] = asyncio.Queue()
        """Each cluster as it is taken in, for the notifications."""
        self._unstarted: asyncio.Queue[Poller] = asyncio.Queue()
        for cluster in workspace.clusters:
            self.watch(cluster)

    @property
    def snapshots(self) -> list[Snapshot]:
        snapshots = [poller.snapshot for poller in self._pollers.values()]
        # There is one store, so only the first says what is wrong with it.
        if snapshots and (notes := self.workspace.notes):
            snapshots[0] = replace(snapshots[0], notes=snapshots[0].notes + notes)
        return snapshots

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                group.create_task((await self._unstarted.get()).run())

    async def until_opened(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for poller in list(self._pollers.values()):
                    await poller.opened.wait()

    def watch(self, cluster: Cluster) -> None:
        if cluster.name not in self._pollers:
            self._pollers[cluster.name] = Poller(cluster, self._changed, self.window)
            self._unstarted.put_nowait(self._pollers[cluster.name])
            self.watched.put_nowait((cluster, self._pollers[cluster.name]))

    def log_in_again(self, cluster: str) -> None:
        self._pollers[cluster].refresh()

    def refresh(self) -> None:
        for poller in self._pollers.values():
            poller.refresh()

    def set_window(self, seconds: int) -> None:
        self.window = seconds
        for poller in self._pollers.values():
            poller.set_window(seconds)

    def notice_activity(self, *, answered: bool = False) -> None:
        """`answered` is for a key whose effect is already on the screen."""
        breathing.yield_to_person(answered=answered)
        for poller in self._pollers.values():
            poller.notice_activity()

    async def act(self, change: Change, jobs: Sequence[Job]) -> list[Outcome]:
        """Each cluster at once. One that cannot be asked fails only its own jobs."""

        async def act_on(cluster: str) -> list[Outcome]:
            own = [job for job in jobs if job.cluster == cluster]
            with self.acting(cluster):
                try:
                    return await actions.act(self.workspace.cluster(cluster), change, own)
                except SlurmtuiError as error:
                    return [Outcome(job.ref, Effect.FAILED, f"was not changed: {error.title}") for job in own]

        if change.verb is Verb.CANCEL:
            # Beforehand, as a poll can see the end before the change is confirmed.
            self.own_cancels.add(job.ref for job in jobs)
        answers = await asyncio.gather(*map(act_on, dict.fromkeys(job.cluster for job in jobs)))
        outcomes = [outcome for each in answers for outcome in each]
        if change.verb is Verb.CANCEL:
            self.own_cancels.discard(each.ref for each in outcomes if each.effect is not Effect.DONE)
        return outcomes

    async def submit(self, submitter: "Submitter", planned: "Plan | None" = None) -> bool:
        """As its `submit`, and closes it unless it is in doubt.

        If only some parts are refused it succeeds with a notice, so that the others are not repeated.
        """
        try:
            with self.acting(*(cluster.name for cluster in submitter.clusters)):
                return await submitter.submit(planned)
        except SlurmtuiError as error:
            if submitter.in_doubt or not submitter.receipts:
                raise
            submitter.notices.insert(0, str(error))
            return True
        finally:
            if not submitter.in_doubt:
                await submitter.close()

    @contextmanager
    def acting(self, *clusters: str) -> Iterator[None]:
        """Wraps a change that a key asked for. Quitting meanwhile asks first, and a poll follows it."""
        self.actions_under_way += 1
        try:
            with attended():
                yield
        finally:
            self.actions_under_way -= 1
            for cluster in clusters:
                self._pollers[cluster].expect_change()
