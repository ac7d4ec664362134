"""The app's own notification channels: toasts, and the terminal that it runs in."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from textual.app import App

from slurmtui.model.notification import Notification
from slurmtui.services.monitor import Monitor
from slurmtui.services.notifications.channels import TOAST, NotificationChannel, configured_channels
from slurmtui.services.notifications.messages import digest
from slurmtui.tui.compat import write_to_terminal
from slurmtui.tui.toasts import toast

_ON_THE_TERMINAL = (TOAST, "terminal", "bell")
_MAX_TOASTS = 2
_DIGEST_SECONDS = 12
_LINES_IN_A_DIGEST = 4
# Any other event is out of date by the time that the app opens.
_EVENTS_SHOWN_LATE = ("end", "fail", "pool")


class AppChannels:
    """Builds the app's channels. Those that use the terminal wait while another program has it."""

    def __init__(self, app: App[None], monitor: Monitor) -> None:
        self._app = app
        self._started = monitor.started
        self._own_cancels = monitor.own_cancels
        self._held_back: list[str] | None = None
        config = monitor.workspace.config.notifications
        toasts = NotificationChannel(
            TOAST, config.events_of(config.toast), self._toast, 0, bundle=self._bundle
        )
        channels = [toasts, *configured_channels(monitor.workspace, self._write)]
        self._has_terminal = asyncio.Event()
        self._has_terminal.set()
        self.channels = [
            replace(channel, ready=self._has_terminal) if channel.name in _ON_THE_TERMINAL else channel
            for channel in channels
        ]
        app.app_suspend_signal.subscribe(app, self._hold_back, immediate=True)
        app.app_resume_signal.subscribe(app, self._flush_held_back, immediate=True)

    def _bundle(self, notifications: Sequence[Notification]) -> list[Notification]:
        notifications = [item for item in notifications if not self._own_cancels.account_for(item)]
        missed = [
            item for item in notifications if self._was_missed(item) and item.event in _EVENTS_SHOWN_LATE
        ]
        fresh = [item for item in notifications if not self._was_missed(item)]
        return [
            *([digest(missed, _LINES_IN_A_DIGEST, "While slurmtui was closed")] if missed else []),
            *(fresh if len(fresh) <= _MAX_TOASTS else [digest(fresh, _LINES_IN_A_DIGEST)]),
        ]

    def _was_missed(self, notification: Notification) -> bool:
        return notification.late or notification.time < self._started

    async def _toast(self, notification: Notification) -> None:
        is_bad = notification.event in ("fail", "limit", "pool")
        toast(
            self._app,
            notification.shown,
            "warning" if is_bad else "information",
            0 if notification.job else _DIGEST_SECONDS,
        )

    def _write(self, text: str) -> None:
        if self._held_back is not None:
            self._held_back.append(text)
        else:
            write_to_terminal(self._app, text)

    def _hold_back(self, _: object) -> None:
        """Starts buffering, since Textual's writer is stopped while a shell or an editor has the terminal."""
        self._held_back = []
        self._has_terminal.clear()

    def _flush_held_back(self, _: object) -> None:
        held_back, self._held_back = self._held_back, None
        self._write("".join(held_back or ()))
        self._has_terminal.set()
