"""The `watch` command, which sends notifications and pulls results with no screen."""

import os
import sys
import time
from functools import partial
from typing import TYPE_CHECKING

import click

from slurmtui.base.units import format_time
from slurmtui.cli.invocation import cluster_option, finish, run
from slurmtui.cli.output import log, print_data, print_error, warn
from slurmtui.errors import ActionFailed, UsageError

if TYPE_CHECKING:
    from slurmtui.model.notification import Notification
    from slurmtui.services.workspace import Workspace


@click.command()
@cluster_option
@click.option("--test", is_flag=True, help="Send a test notification through each channel, and exit.")
def watch(test: bool) -> None:
    """Send notifications and download results without the app.

    Runs until it is stopped, and prints each event. The channels are those under [notifications] in the
    config.
    """
    finish(run(_send_test if test else _watch, unattended=True))


async def _watch(workspace: "Workspace") -> int:
    from slurmtui.config.schema import ChannelConfig
    from slurmtui.services.notifications.channels import (
        NotificationChannel,
        configured_channels,
        own_terminal,
    )
    from slurmtui.services.watch import Watch

    workspace.require_clusters()
    channels = configured_channels(workspace, own_terminal())
    names = ", ".join(channel.name for channel in channels)
    log(
        f"Notifying by {names}" if names else "Events are only printed: no notification channel is configured"
    )
    printed = NotificationChannel("stdout", workspace.config.notifications.events_of(ChannelConfig()), _print)
    await Watch(workspace, [*channels, printed], log, partial(_may_log_in, workspace)).run()


async def _print(notification: "Notification") -> None:
    from slurmtui.services.notifications.channels import TryLater

    text = notification.shown_text.replace("\n", "; ")
    try:
        print_data(
            f"{format_time(notification.time)} {notification.shown_title}" + (f": {text}" if text else "")
        )
    except BrokenPipeError:
        raise
    except OSError as error:
        # A full disk under the log must not stop the other channels.
        raise TryLater(f"stdout cannot be written to: {error.strerror}") from None


async def _may_log_in(workspace: "Workspace", cluster: str, only_lost: bool) -> bool:
    """Whether to log in again now.

    The server soon drops a login that waits for its one-time code, so on a terminal it starts only on a yes.
    """
    from slurmtui.cli.prompts import askpass_comes_first, askpass_program
    from slurmtui.model.question import AnswerKind, Question

    if not _in_the_foreground() or askpass_comes_first():
        # Once for each lost connection. More tries with nobody there could lock the account.
        return only_lost and bool(askpass_program())
    question = Question(host=cluster, prompt="Log in again?", kind=AnswerKind.YES_OR_NO)
    return await workspace.transports.prompter.ask(question) is not None


def _in_the_foreground() -> bool:
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (OSError, ValueError, AttributeError):
        return False


async def _send_test(workspace: "Workspace") -> int:
    from slurmtui.model.notification import Notification
    from slurmtui.services.notifications.channels import configured_channels, own_terminal

    config, terminal = workspace.config.notifications, own_terminal()
    channels = configured_channels(workspace, terminal)
    if not terminal and (config.terminal or config.bell):
        warn("The terminal's notification and bell are skipped, as stderr is not a terminal.")
    if not channels:
        raise UsageError(
            "There is no notification channel to test",
            hint=f"Add a channel, such as [notifications.webhook], to {workspace.config_path}.",
        )
    notification = Notification(
        event="test", title="Test from slurmtui", text="This channel works.", time=time.time()
    )
    code = 0
    for channel in channels:
        try:
            await channel.send(notification)
        except ActionFailed as failure:
            print_data(f"{channel.name}: failed")
            print_error(failure)
            code = failure.exit_code
        else:
            print_data(f"{channel.name}: sent")
    return code
