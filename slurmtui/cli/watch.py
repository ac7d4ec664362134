"""The `watch` command, which sends notifications and pulls results with no screen."""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import click

from slurmtui.base.units import format_time
from slurmtui.cli.invocation import cluster_option, finish, invocation, run
from slurmtui.cli.output import log, print_data, print_error, print_notes, warn
from slurmtui.errors import ActionFailed, UsageError

if TYPE_CHECKING:
    from slurmtui.model.notification import Notification
    from slurmtui.services.notifications.channels import NotificationChannel, Write
    from slurmtui.services.workspace import Workspace


@click.command()
@cluster_option
@click.option("--test", is_flag=True, help="Send a test notification through each channel, and exit.")
@click.option("--detach", is_flag=True, help="Log in, and go on in the background.")
@click.option("--stop", is_flag=True, help="End the one in the background.")
@click.option("--in-background", is_flag=True, hidden=True)
def watch(test: bool, detach: bool, stop: bool, in_background: bool) -> None:
    """Send notifications and download results without the app.

    Runs until it is stopped, and prints each event. The channels are those under [notifications] in the
    config.
    """
    if test + detach + stop > 1:
        raise UsageError("--test, --detach and --stop do not go together", hint="Give one of them.")
    work = _send_test if test else _detach if detach else _stop if stop else _watch
    finish(run(_watch_in_background if in_background else work, unattended=not detach))


def _channels(
    workspace: "Workspace", terminal: "Write | None", say: Callable[[str], None]
) -> "list[NotificationChannel]":
    from slurmtui.services.notifications.channels import configured_channels

    workspace.require_clusters()
    channels = configured_channels(workspace, terminal)
    names = ", ".join(channel.name for channel in channels)
    say(
        f"Notifying by {names}" if names else "Events are only printed: no notification channel is configured"
    )
    return channels


def _printing(workspace: "Workspace", write: "Callable[[Notification, str], None]") -> "NotificationChannel":
    from slurmtui.config.schema import ChannelConfig
    from slurmtui.services.notifications.channels import NotificationChannel, TryLater

    async def send(notification: "Notification") -> None:
        text = notification.shown_text.replace("\n", "; ")
        try:
            write(notification, notification.shown_title + (f": {text}" if text else ""))
        except BrokenPipeError:
            raise
        except OSError as error:
            # A full disk under the log must not stop the other channels.
            raise TryLater(f"stdout cannot be written to: {error.strerror}") from None

    return NotificationChannel("stdout", workspace.config.notifications.events_of(ChannelConfig()), send)


async def _watch(workspace: "Workspace") -> int:
    from slurmtui.services.notifications.channels import own_terminal
    from slurmtui.services.watch import Watch

    printed = _printing(workspace, lambda event, line: print_data(f"{format_time(event.time)} {line}"))
    channels = [*_channels(workspace, own_terminal(), log), printed]
    await Watch(workspace, channels, log, partial(_may_log_in, workspace)).run()


async def _watch_in_background(workspace: "Workspace") -> int:
    from slurmtui.services.detached_watch import as_the_watcher
    from slurmtui.services.watch import Watch

    async with as_the_watcher(workspace) as write:
        channels = [*_channels(workspace, None, write), _printing(workspace, lambda _, line: write(line))]
        await Watch(workspace, channels, write, None).run()


async def _detach(workspace: "Workspace") -> int:
    from slurmtui.services.detached_watch import start_watcher

    watcher, is_new = await start_watcher(workspace, invocation().picked)
    print_data(f"{'Now' if is_new else 'Already'} {watcher}")
    print_data(f"Its log is {watcher.log}")
    config = workspace.config.notifications
    if not (config.webhook or config.command):
        print_notes(["To be notified, add a webhook or a command under [notifications]."])
    return 0


async def _stop(workspace: "Workspace") -> int:
    from slurmtui.services.detached_watch import find_watcher

    if watcher := await find_watcher(stop=True):
        print_data(f"Stopped watching {', '.join(watcher.clusters)}")
    else:
        warn("No watcher is running in the background.")
    return 0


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
