"""The channels that the config asks for, and sending one notice through them."""

import asyncio
import os
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from slurmtui.config.schema import WebhookConfig
from slurmtui.errors import ActionFailed
from slurmtui.model.notice import Event, Notice
from slurmtui.services.notifying.channel import TOAST, Channel, TryLater
from slurmtui.services.notifying.command import run_command
from slurmtui.services.notifying.terminal import notification
from slurmtui.services.workspace import Workspace
from slurmtui.store.memory import identity_of
from slurmtui.store.outbox import Outbox

Write = Callable[[str], object]

_MOST_TRIES = 5


async def send_notice(workspace: Workspace, title: str, text: str, event: Event = "pool") -> list[str]:
    """For a command with no screen. Returns what went wrong, for it to print, and never raises.

    Each call sends. A webhook in trouble can take minutes, so a loop should make a task of it.
    """
    notice = Notice(event=event, title=title, text=text, time=time.time())
    if workspace.clusters:
        # An app shows it at its next poll, or its next start.
        cluster = identity_of(workspace.clusters[0].config)
        with closing(Outbox(workspace.database)) as outbox:
            await outbox.add_for(TOAST, [(cluster, notice)])
    channels = [each for each in configured_channels(workspace, own_terminal()) if event in each.events]
    failures = await asyncio.gather(*(deliver(channel, notice, _MOST_TRIES) for channel in channels))
    return [str(failure) for failure in failures if failure]


async def deliver(channel: Channel, notice: Notice, tries: int) -> ActionFailed | None:
    failures = 0
    while True:
        try:
            await channel.send(notice)
        except ActionFailed as error:
            failures += 1
            if failures == tries or not isinstance(error, TryLater):
                return error
            await asyncio.sleep(error.pause(failures))
        else:
            return None


def own_terminal() -> Write | None:
    def write(text: str) -> None:
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except OSError as error:
            raise ActionFailed(f"The terminal cannot be written to: {error.strerror}") from None

    return write if sys.stderr.isatty() else None


def configured_channels(workspace: Workspace, terminal: Write | None) -> list[Channel]:
    """All but the toast, which only the app has."""
    config = workspace.config.notifications
    channels = []
    if terminal and config.terminal:
        sequence = config.terminal.sequence

        async def show(notice: Notice) -> None:
            terminal(notification(notice, sequence, os.environ))

        channels.append(Channel("terminal", config.events_of(config.terminal), show, most_singly=3))
    if terminal and config.bell:

        async def ring(_: Notice) -> None:
            terminal("\a")

        channels.append(Channel("bell", config.events_of(config.bell), ring, most_singly=1))
    if config.webhook:
        # Slack allows one message a second.
        post = partial(_post, config.webhook)
        channels.append(Channel("webhook", config.events_of(config.webhook), post, most_singly=5, spacing=1))
    if config.command:
        run = partial(run_command, config.command, workspace.config_path.parent)
        channels.append(Channel("command", config.events_of(config.command), run))
    return channels


async def _post(config: WebhookConfig, notice: Notice) -> None:
    # urllib and ssl are slow to import.
    from slurmtui.services.notifying.webhook import post

    await post(config, notice)
