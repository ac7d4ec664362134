"""The app's own channels for notices: toasts, and the terminal that it runs in."""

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
_MOST_TOASTS = 2
_TO_READ_MANY = 12
_LINES_IN_A_DIGEST = 4
# Any other is out of date by the time that the app opens.
_LASTING = ("end", "fail", "pool")


class AppChannels:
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
        app.app_resume_signal.subscribe(app, self._let_out, immediate=True)

    def _bundle(self, notifications: Sequence[Notification]) -> list[Notification]:
        notifications = [each for each in notifications if not self._own_cancels.account_for(each)]
        missed = [each for each in notifications if self._was_missed(each) and each.event in _LASTING]
        fresh = [each for each in notifications if not self._was_missed(each)]
        return [
            *([digest(missed, _LINES_IN_A_DIGEST, "While slurmtui was closed")] if missed else []),
            *(fresh if len(fresh) <= _MOST_TOASTS else [digest(fresh, _LINES_IN_A_DIGEST)]),
        ]

    def _was_missed(self, notification: Notification) -> bool:
        return notification.late or notification.time < self._started

    async def _toast(self, notification: Notification) -> None:
        is_bad = notification.event in ("fail", "limit", "pool")
        toast(
            self._app,
            notification.shown,
            "warning" if is_bad else "information",
            0 if notification.job else _TO_READ_MANY,
        )

    def _write(self, text: str) -> None:
        if self._held_back is not None:
            self._held_back.append(text)
        else:
            write_to_terminal(self._app, text)

    def _hold_back(self, _: object) -> None:
        """Textual's writer is stopped while a shell or an editor has the terminal."""
        self._held_back = []
        self._has_terminal.clear()

    def _let_out(self, _: object) -> None:
        held_back, self._held_back = self._held_back, None
        self._write("".join(held_back or ()))
        self._has_terminal.set()
