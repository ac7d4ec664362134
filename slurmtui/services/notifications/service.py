"""Runs the notifications of all the clusters that a monitor watches, and sends them from the outbox."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import takewhile

from slurmtui.base.text import counted
from slurmtui.base.units import parse_duration
from slurmtui.errors import ActionFailed
from slurmtui.model.notification import Notification
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.poller import Poller
from slurmtui.services.notifications.arrays import ArrayEvents
from slurmtui.services.notifications.channels import (
    TOAST,
    NotificationChannel,
    TryLater,
    Unconfirmed,
    configured_channels,
    own_terminal,
)
from slurmtui.services.notifications.dedupe import EventFilter
from slurmtui.services.notifications.events import EventDetector
from slurmtui.services.notifications.messages import digest
from slurmtui.services.workspace import Workspace
from slurmtui.store.cluster_store import identity_of
from slurmtui.store.outbox import POOLS, Outbox, OutboxEntry, Pending

_LINES_IN_A_DIGEST = 12
_GIVE_UP_AFTER = 86400
_MOST_UNCONFIRMED_TRIES = 3
_TIME_TO_FINISH = 0.5
_WAIT_FOR_ALL_CLUSTERS = 5


class Sender:
    """Sends notifications from the outbox to one channel, apart from the polls and from other channels.

    A notification stays in the outbox until it is sent. So a kill can repeat one, but never lose it.
    """

    def __init__(
        self,
        channel: NotificationChannel,
        outbox: Outbox,
        clusters: Sequence[str],
        warn: Callable[[str], None],
    ) -> None:
        self.channel = channel
        self.wanted = asyncio.Event()
        self._outbox = outbox
        self._clusters = clusters
        self._warn = warn
        self._sending: asyncio.Task[float | None] | None = None
        self._closed = False
        self._failures = self._unconfirmed = 0
        self._last_warning = ""

    async def run(self) -> None:
        while not self._closed:
            await self.send_all()
            await self.wanted.wait()

    async def send_all(self) -> None:
        while not self._closed:
            self.wanted.clear()
            if not self.channel.events:
                return
            if self.channel.ready:
                await self.channel.ready.wait()
            self._sending = asyncio.create_task(self._send_pending(), name=f"notify by {self.channel.name}")
            # Shielded, or quitting could fall between sending a notification and recording that.
            if (pause := await asyncio.shield(self._sending)) is None:
                return
            await asyncio.sleep(pause)

    async def close(self) -> None:
        self._closed = True
        if self._sending:
            with suppress(TimeoutError, OSError):
                await asyncio.wait_for(self._sending, _TIME_TO_FINISH)

    async def _send_pending(self) -> float | None:
        """Sends what is due. Returns how long to pause, or None if nothing is left."""
        channel = self.channel
        async with self._outbox.turn(channel.name):
            pending = await self._outbox.pending(
                channel.name,
                list(self._clusters),
                # A watcher's lost login ends all other events, so it is of interest wherever any is.
                [*channel.events, "login"],
                channel.max_unbatched,
                channel.spacing,
            )
            if not pending.notifications or self._closed:
                return pending.pause or None
            notifications = [
                notification if channel.log_text else notification.without_log_text()
                for notification in pending.notifications
            ]
            try:
                for notification in (channel.bundle or _as_one)(notifications):
                    await channel.send(notification)
            except TryLater as error:
                await self._postpone(pending, error)
                return channel.spacing
            except ActionFailed as error:
                # The signal that stops slurmtui may be what ended the command.
                if self._closed:
                    return None
                self._warn_once(f"A notification failed. {error}")
            else:
                self._last_warning = ""
            self._failures = self._unconfirmed = 0
            await self._outbox.mark_sent(channel.name, pending, len(notifications))
        return channel.spacing

    async def _postpone(self, pending: Pending, error: TryLater) -> None:
        self._failures += 1
        self._unconfirmed += isinstance(error, Unconfirmed)
        dropped = len(
            list(
                takewhile(
                    lambda notification: time.time() - notification.time > _GIVE_UP_AFTER,
                    pending.notifications,
                )
            )
        )
        why = "after a day"
        if self._unconfirmed == _MOST_UNCONFIRMED_TRIES:
            dropped, why = (
                len(pending.notifications),
                f"that may have arrived, after {self._unconfirmed} tries",
            )
            self._unconfirmed, self._last_warning = 0, ""
        if dropped:
            self._warn_once(f"Gave up on {counted(dropped, 'notification')} {why}. {error}")
        elif self._failures > 1:
            self._warn_once(f"Notifications are queued, and will be retried. {error}")
        await self._outbox.mark_sent(self.channel.name, pending, dropped, error.pause(self._failures))

    def _warn_once(self, text: str) -> None:
        if text != self._last_warning:
            self._last_warning = text
            self._warn(text)


def _as_one(notifications: Sequence[Notification]) -> Sequence[Notification]:
    return notifications if len(notifications) == 1 else [digest(notifications, _LINES_IN_A_DIGEST)]


class NotificationService:
    """Runs an event detector for each cluster and a sender for each channel."""

    def __init__(
        self,
        workspace: Workspace,
        channels: Sequence[NotificationChannel],
        started: float,
        window: Callable[[], int],
    ) -> None:
        self._window = window
        self._started = started
        self._outbox = Outbox(workspace.database, workspace.runs.claims)
        self._identities = [POOLS]
        self._arrays: list[ArrayEvents] = []
        self._senders = [
            Sender(channel, self._outbox, self._identities, workspace.warn) for channel in channels
        ]
        config = workspace.config.notifications
        self._limit_warning = parse_duration(config.limit_warning) or 0
        # The toast's too, even with no screen: the app shows them at its next start.
        self._channels = {TOAST, *(channel.name for channel in channels)}
        self._events = {
            *config.events_of(config.toast),
            *(event for channel in channels for event in channel.events),
        }

    async def run(self, watched: asyncio.Queue[tuple[Cluster, Poller]]) -> None:
        await self._outbox.begin(POOLS, self._channels, self._started)
        async with asyncio.TaskGroup() as group:
            first = [
                await self._create_detector(*watched.get_nowait(), self._started)
                for _ in range(watched.qsize())
            ]
            for detector in first:
                group.create_task(detector.run())
            for sender in self._senders:
                group.create_task(self._deliver(sender, first))
            while True:
                cluster, poller = await watched.get()
                group.create_task((await self._create_detector(cluster, poller, time.time())).run())

    async def send(self, notification: Notification) -> None:
        """Queues a notification that is about no job."""
        await self._outbox.begin(POOLS, self._channels, self._started)
        await self._outbox.add([OutboxEntry(POOLS, None, notification)])
        self._wake_senders()

    async def close(self) -> None:
        """Stops the senders, after `run` is cancelled. What has not been sent stays for the next run."""
        await asyncio.gather(*(sender.close() for sender in self._senders))
        self._outbox.close()

    async def _create_detector(self, cluster: Cluster, poller: Poller, started: float) -> EventDetector:
        identity = identity_of(cluster.config)
        event_filter = EventFilter(
            self._outbox,
            identity,
            self._events,
            limit_warning=self._limit_warning,
            started=started,
            window=self._window(),
        )
        await event_filter.begin(self._channels)
        if identity not in self._identities:
            self._identities.append(identity)
        self._arrays.append(ArrayEvents(cluster, event_filter, self._arrays))
        return EventDetector(cluster, poller, event_filter, self._arrays[-1], self._wake_senders)

    async def _deliver(self, sender: Sender, detectors: Sequence[EventDetector]) -> None:
        # So that what ended meanwhile comes as one message, and not one for each cluster.
        if sender.channel.max_unbatched is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_FOR_ALL_CLUSTERS):
                    for detector in detectors:
                        await detector.caught_up.wait()
        await sender.run()

    def _wake_senders(self) -> None:
        """Wakes every sender, even if nothing was added to the outbox, since another process may have."""
        for sender in self._senders:
            sender.wanted.set()


async def send_pool_notification(
    workspace: Workspace, title: str, text: str, warn: Callable[[str], None], without_log: str | None = None
) -> None:
    """Sends a pool's notification through the configured channels.

    Returns once this process's channels have had it, which a failing webhook can put off for a day.
    An app or `watch` takes it to the other channels, and to those that had not had it if this is cancelled.
    Give `without_log` if the text quotes a log or a command's output.
    """
    channels = configured_channels(workspace, own_terminal())
    with closing(Outbox(workspace.database, workspace.runs.claims)) as outbox:
        plain = text if without_log is None else without_log
        notification = Notification(
            event="pool", title=title, text=text, text_without_log=plain, time=time.time()
        )
        await outbox.begin(POOLS, [TOAST, *(channel.name for channel in channels)], notification.time)
        await outbox.add([OutboxEntry(POOLS, None, notification)])
        senders = [Sender(channel, outbox, [POOLS], warn) for channel in channels]
        try:
            await asyncio.gather(*(sender.send_all() for sender in senders))
        finally:
            await asyncio.gather(*(sender.close() for sender in senders))
