"""The owner of a workspace's polling, transfers and notifications.

The app and `watch` call `run`, which polls for all the user's jobs and resumes every pending transfer,
and `notify`. The API and `--follow` call neither: they ask about their own jobs through `status_batcher`, and
finish their own pulls with `transfers.follow`.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from msgspec.structs import replace

from slurmtui.base import cooperative
from slurmtui.errors import SlurmtuiError
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job
from slurmtui.model.question import attended
from slurmtui.model.snapshot import DEFAULT_WINDOW, Snapshot
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs import actions
from slurmtui.services.jobs.actions import Effect, Outcome, OwnCancels
from slurmtui.services.jobs.poller import Poller
from slurmtui.services.jobs.wait import StatusBatcher
from slurmtui.services.transfer_queue import TransferQueue
from slurmtui.services.workspace import Workspace

if TYPE_CHECKING:
    from slurmtui.services.cause_finder import CauseFinder
    from slurmtui.services.explain import Explainer
    from slurmtui.services.notifications.channels import NotificationChannel
    from slurmtui.services.notifications.service import NotificationService
    from slurmtui.services.submit.plan import SubmitPlan
    from slurmtui.services.submit.submitter import Submitter


class Monitor:
    """Polls each cluster at its own speed, and starts the pulls and notifications that a poll makes due."""

    def __init__(
        self,
        workspace: Workspace,
        window: int = DEFAULT_WINDOW,
        before_login: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        """Each cluster that has stored jobs awaits `before_login` once they are in `snapshots`.

        Saved transfers wait for it too.
        """
        self.workspace = workspace
        self.window = window
        """How far back finished jobs are listed, in seconds."""
        self.started = time.time()
        self.changed = asyncio.Event()
        """Set when there are new `snapshots`, for their one reader to wait on and clear."""
        self.transfers = TransferQueue(workspace)
        self.actions_under_way = 0
        self.own_cancels = OwnCancels()
        self._before_login = before_login
        self._pollers: dict[str, Poller] = {}
        self._cause_finders: dict[str, CauseFinder] = {}
        # Weak, or an error among the last answers would keep a dropped handle, and so its pull, alive.
        self._batchers: WeakValueDictionary[Cluster, StatusBatcher] = WeakValueDictionary()
        self._notifications: NotificationService | None = None
        self._watched: asyncio.Queue[tuple[Cluster, Poller]] = asyncio.Queue()
        """The clusters that were added, for the notification service to pick up."""
        self._unstarted: asyncio.Queue[Callable[[], Coroutine[Any, Any, None]]] = asyncio.Queue()
        for cluster in workspace.clusters:
            self.watch(cluster)

    @cached_property
    def explainer(self) -> "Explainer":
        from slurmtui.services.explain import Explainer

        return Explainer(lambda job: self._pollers[job.cluster].note_cause(job))

    @property
    def snapshots(self) -> list[Snapshot]:
        snapshots = [poller.snapshot for poller in self._pollers.values()]
        # There is one store, so only the first says what is wrong with it.
        if snapshots and (notes := self.workspace.notes):
            snapshots[0] = replace(snapshots[0], notes=snapshots[0].notes + notes)
        return snapshots

    def status_batcher(self, cluster: Cluster) -> StatusBatcher:
        """Returns the batcher shared by all who ask this cluster about particular jobs."""
        return self._batchers.setdefault(cluster, StatusBatcher(cluster))

    async def run(self) -> None:
        """Polls, and resumes the transfers that no other slurmtui has, until it is cancelled."""
        self._unstarted.put_nowait(self._resume_transfers)
        async with asyncio.TaskGroup() as group:
            while True:
                group.create_task((await self._unstarted.get())())

    async def _resume_transfers(self) -> None:
        if self._before_login:
            await self._before_login()
        await self.transfers.resume_saved()

    def notify(self, channels: "Sequence[NotificationChannel]") -> "NotificationService":
        """Makes `run` send notifications too, through these channels."""
        from slurmtui.services.notifications.service import NotificationService

        self._notifications = NotificationService(self.workspace, channels, self.started, lambda: self.window)
        self._unstarted.put_nowait(partial(self._notifications.run, self._watched))
        return self._notifications

    async def close(self) -> None:
        """Ends the transfers and notifications, once `run` is cancelled. The rest stays for the next run."""
        await asyncio.gather(
            self.transfers.close(), *([self._notifications.close()] if self._notifications else [])
        )

    async def until_opened(self, seconds: float) -> None:
        """Waits at most `seconds` for each snapshot to have its first stored jobs."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for poller in list(self._pollers.values()):
                    await poller.opened.wait()

    def watch(self, cluster: Cluster) -> None:
        """Adds a cluster to those that are polled."""
        if cluster.name not in self._pollers:
            poller = self._pollers[cluster.name] = Poller(cluster, self._on_snapshot, self.window)
            self._unstarted.put_nowait(partial(poller.run, self._before_login))
            self._watched.put_nowait((cluster, poller))
            self.changed.set()

    def _on_snapshot(self) -> None:
        self.transfers.on_snapshots(self.snapshots)
        self.changed.set()

    def find_causes(self, visible: Sequence[Job], selected: Job | None) -> None:
        """Has `run` find why these jobs failed, in place of those before. The causes come in `snapshots`."""
        from slurmtui.services.cause_finder import CauseFinder

        for name in self._pollers.keys() - self._cause_finders.keys():
            self._cause_finders[name] = CauseFinder(self.workspace.cluster(name), self.explainer)
            self._unstarted.put_nowait(self._cause_finders[name].run)
        for finder in self._cause_finders.values():
            finder.want(visible, selected)

    def log_in_again(self, cluster: str) -> None:
        self._pollers[cluster].refresh()

    def refresh(self) -> None:
        for poller in self._pollers.values():
            poller.refresh()

    def set_window(self, seconds: int) -> None:
        self.window = seconds
        for poller in self._pollers.values():
            poller.set_window(seconds)

    def note_activity(self, *, answered: bool = False) -> None:
        """Records that the user is active. `answered` is for a key whose effect is already on the screen."""
        cooperative.note_keypress(answered=answered)
        for poller in self._pollers.values():
            poller.note_activity()

    async def act(self, change: Change, jobs: Sequence[Job]) -> list[Outcome]:
        """Changes the jobs, on all clusters at once.

        A cluster that cannot be asked fails only its own jobs.
        """

        async def act_on(cluster: str) -> list[Outcome]:
            own = [job for job in jobs if job.cluster == cluster]
            with self.acting(cluster):
                try:
                    done = await actions.act(self.workspace.cluster(cluster), change, own)
                except SlurmtuiError as error:
                    return [Outcome(job.ref, Effect.FAILED, f"was not changed: {error.title}") for job in own]
            if actions.forgets(self.workspace.cluster(cluster), change.verb):
                for job in actions.removed(own, done):
                    self._pollers[cluster].forget(job)
            return done

        if change.verb is Verb.CANCEL:
            # Beforehand, as a poll can see the end before the change is confirmed.
            self.own_cancels.add(job.ref for job in jobs)
        answers = await asyncio.gather(*map(act_on, dict.fromkeys(job.cluster for job in jobs)))
        outcomes = [outcome for answer in answers for outcome in answer]
        if change.verb is Verb.CANCEL:
            self.own_cancels.discard(outcome.ref for outcome in outcomes if outcome.effect is not Effect.DONE)
        return outcomes

    async def submit(self, submitter: "Submitter", planned: "SubmitPlan | None" = None) -> bool:
        """Returns the result of `submitter.submit`, and closes the submitter unless the outcome is uncertain.

        If only some parts are refused it succeeds with a warning, so that the others are not repeated.
        """
        try:
            with self.acting(*(cluster.name for cluster in submitter.clusters)):
                return await submitter.submit(planned)
        except SlurmtuiError as error:
            if submitter.is_uncertain or not submitter.submit_results:
                raise
            submitter.warnings.insert(0, str(error))
            return True
        finally:
            # A run's rerun also goes to the other clusters that its tasks were on.
            for cluster in {result.cluster for result in submitter.submit_results} & self._pollers.keys():
                self._pollers[cluster].expect_change()
            if not submitter.is_uncertain:
                await submitter.close()
                self.transfers.resume_in_background()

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
