"""What `slurmtui watch` does: polls, notifications and pending pulls, with no screen."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NoReturn

from slurmtui.base.text import first_few
from slurmtui.errors import LoginNeeded, SlurmtuiError
from slurmtui.model.notification import Notification
from slurmtui.model.snapshot import Health, Snapshot
from slurmtui.services.monitor import Monitor
from slurmtui.services.notifications.channels import NotificationChannel
from slurmtui.services.transfer_queue import QueuedTransfer, TransferPhase
from slurmtui.services.workspace import Workspace


class Watch:
    """Runs a monitor, and reports its connections and transfers as lines of text."""

    def __init__(
        self,
        workspace: Workspace,
        channels: Sequence[NotificationChannel],
        warn: Callable[[str], None],
        may_log_in: Callable[[str, bool], Awaitable[bool]] | None,
    ) -> None:
        """`may_log_in` is given a cluster that needs the user, and whether only its connection was lost.

        Without it, the user is notified, and the cluster waits for a login that another slurmtui shares.
        """
        workspace.warn = warn
        self.monitor = Monitor(workspace)
        self._notifications = self.monitor.notify(channels)
        self.monitor.transfers.on_end = self._announce
        self._warn = warn
        self._may_log_in = may_log_in
        self._last_status: dict[str, str] = {}
        self._notes: set[str] = set()
        self._logged_in: set[str] = set()
        self._login_errors: dict[str, SlurmtuiError] = {}
        self._given_up: dict[str, SlurmtuiError] = {}

    async def run(self) -> NoReturn:
        """Runs until it is cancelled, or no cluster is left that it can log in to."""
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self.monitor.run())
                while True:
                    await self.monitor.changed.wait()
                    self.monitor.changed.clear()
                    self._report_changes(group)
        except* (SlurmtuiError, OSError) as errors:
            error: BaseException = errors
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
        finally:
            await self.monitor.close()
        raise error

    def _report_changes(self, group: asyncio.TaskGroup) -> None:
        snapshots = self.monitor.snapshots
        notes = {note for snapshot in snapshots for note in snapshot.notes}
        for note in sorted(notes - self._notes):
            self._warn(f"note: {note}")
        self._notes = notes
        for snapshot in snapshots:
            name, error = snapshot.cluster, snapshot.error
            if snapshot.health is Health.LIVE:
                self._logged_in.add(name)
                self._given_up.pop(name, None)
                self._report_status(name, f"{name}: watching")
            elif error and snapshot.health is Health.RETRYING:
                # Once for an outage, however its errors vary.
                self._report_status(
                    name, f"{name}: {error.title}. Trying again until it answers.", "retrying"
                )
            elif (
                error and snapshot.health is Health.LOGIN_NEEDED and error is not self._login_errors.get(name)
            ):
                self._login_errors[name] = error
                group.create_task(self._handle_login(snapshot, error))

    async def _handle_login(self, snapshot: Snapshot, error: SlurmtuiError) -> None:
        name = snapshot.cluster
        only_lost = isinstance(error, LoginNeeded) and name in self._logged_in
        self._logged_in.discard(name)
        self._last_status.pop(name, None)
        self._warn(f"{name}: {error.title}")
        if not self._may_log_in:
            text = f"{error.title}. To go on, run `slurmtui login -c {name}`."
            title = f"{name} is no longer watched"
            await self._notifications.send(
                Notification(event="login", title=title, text=text, time=time.time())
            )
            return
        if await self._may_log_in(name, only_lost):
            self.monitor.log_in_again(name)
            return
        self._given_up[name] = error
        if len(self._given_up) == len(self.monitor.snapshots):
            raise error
        cure = "you restart this command or run `slurmtui login`"
        self._warn(f"{name} is not watched until {cure}. {error.hint}".strip())

    def _report_status(self, cluster: str, text: str, kind: str = "") -> None:
        if self._last_status.get(cluster) != (kind or text):
            self._last_status[cluster] = kind or text
            self._warn(text)

    def _announce(self, transfer: QueuedTransfer) -> None:
        report, request = transfer.report, transfer.request
        if transfer.error or report is None:
            self._warn(f"{transfer.label} was not {request.direction}ed: {transfer.error}")
        else:
            lines = [f"{transfer.label}: {report.summary}, in {request.destination}"]
            self._warn("\n  ".join(lines + first_few(report.problems + report.notes, 10)))
        # Nothing here lists it later. A failed one stays, or each poll would resume it again.
        if transfer.phase is not TransferPhase.FAILED and not (transfer.pull and transfer.pull.needs_pull):
            self.monitor.transfers.remove(transfer)
