"""The channels that the config asks for, and sending a pool's notice through them."""

import asyncio
import os
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from slurmtui.config.schema import WebhookConfig
from slurmtui.model.notification import Notice
from slurmtui.services.notifying.channel import TOAST, Channel, TryLater
from slurmtui.services.notifying.command import run_command
from slurmtui.services.notifying.courier import Courier
from slurmtui.services.notifying.terminal import terminal_escape
from slurmtui.services.workspace import Workspace
from slurmtui.store.outbox import POOLS, Entry, Outbox

Write = Callable[[str], object]


async def send_pool_notice(
    workspace: Workspace, title: str, text: str, remark: Callable[[str], None], without_log: str | None = None
) -> None:
    """Returns once this process's channels have had it, which a webhook in trouble can put off for a day.

    An app or `watch` takes it to the other channels, and to those that had not had it if this is cancelled.
    Give `without_log` if the text quotes a log or a command's output.
    """
    channels = configured_channels(workspace, own_terminal())
    with closing(Outbox(workspace.database, workspace.runs.claims)) as outbox:
        plain = text if without_log is None else without_log
        notice = Notice(event="pool", title=title, text=text, text_without_log=plain, time=time.time())
        await outbox.begin(POOLS, [TOAST, *(each.name for each in channels)], notice.time)
        await outbox.add([Entry(POOLS, None, notice)])
        couriers = [Courier(each, outbox, [POOLS], remark) for each in channels]
        try:
            await asyncio.gather(*(courier.carry_all() for courier in couriers))
        finally:
            await asyncio.gather(*(courier.close() for courier in couriers))


def own_terminal() -> Write | None:
    def write(text: str) -> None:
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except OSError as error:
            raise TryLater(f"The terminal cannot be written to: {error.strerror}") from None

    return write if sys.stderr.isatty() else None


def configured_channels(workspace: Workspace, terminal: Write | None) -> list[Channel]:
    """All but the toast, which only the app has."""
    config = workspace.config.notifications
    channels = []
    if terminal and config.terminal:
        sequence = config.terminal.sequence

        async def show(notice: Notice) -> None:
            terminal(terminal_escape(notice, sequence, os.environ))

        channels.append(Channel("terminal", config.events_of(config.terminal), show, most_singly=3))
    if terminal and config.bell:

        async def ring(_: Notice) -> None:
            terminal("\a")

        channels.append(Channel("bell", config.events_of(config.bell), ring, most_singly=1))
    if config.webhook:
        # Slack allows one message a second.
        events, post = config.events_of(config.webhook), partial(_post_to_webhook, config.webhook)
        channels.append(
            Channel("webhook", events, post, most_singly=5, spacing=1, log_text=config.webhook.log_text)
        )
    if config.command:
        run = partial(run_command, config.command, workspace.config_path.parent)
        channels.append(Channel("command", config.events_of(config.command), run))
    return channels


async def _post_to_webhook(config: WebhookConfig, notice: Notice) -> None:
    # urllib and ssl are slow to import.
    from slurmtui.services.notifying.webhook import post

    await post(config, notice)
