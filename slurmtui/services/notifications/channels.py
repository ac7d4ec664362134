"""The notification channels: the terminal, a webhook and a command."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from slurmtui.base.backoff import backoff
from slurmtui.base.text import decode, printable
from slurmtui.config.schema import CommandConfig
from slurmtui.errors import ActionFailed
from slurmtui.model.notification import Notification, for_terminal, shortened
from slurmtui.services.workspace import Workspace

TOAST = "toast"
_CHECK_COMMAND = "Check run under [notifications.command], then run `slurmtui watch --test`."
_JOB_VARIABLES = {"CLUSTER": "cluster", "JOB_ID": "id", "JOB_NAME": "name", "JOB_STATE": "state"}
Write = Callable[[str], object]


class TryLater(ActionFailed):
    """The notification has not arrived, and another try may work."""

    def __init__(self, title: str, hint: str = "", after: float | None = None) -> None:
        super().__init__(title, hint=hint)
        self.after = after
        """The seconds that the receiver asked for."""

    def pause(self, failures: int) -> float:
        return max(1, self.after) if self.after is not None else backoff(failures, 1, 300)


class Unconfirmed(TryLater):
    """The notification may have arrived, so it is sent again only a few times."""


@dataclass(frozen=True)
class NotificationChannel:
    """A way to reach the user."""

    name: str
    events: Collection[str]
    send: Callable[[Notification], Awaitable[None]]
    """Sends one notification, or raises `ActionFailed`."""
    max_unbatched: int | None = None
    """More notifications than this at once go as one digest."""
    spacing: float = 0
    """The minimum seconds between two notifications."""
    bundle: Callable[[Sequence[Notification]], Sequence[Notification]] | None = None
    """Combines many notifications into few, in place of the digest."""
    log_text: bool = True
    """Whether it may be given text from a log."""
    ready: asyncio.Event | None = None
    """While this is not set, its notifications stay in the outbox."""


async def run_command(config: CommandConfig, folder: Path, notification: Notification) -> None:
    """Runs the user's command. The notification is in its environment and on stdin, never in its text."""
    # In a thread and not by asyncio, which would end the command when slurmtui quits.
    await asyncio.to_thread(_run, config, folder, notification)


def variables(notification: Notification) -> dict[str, str]:
    """Returns the command's environment variables.

    Users' commands read these: add, but never rename or remove.
    """
    job = notification.job or {}
    values = {name: shortened(printable(job.get(field, "")), 1024) for name, field in _JOB_VARIABLES.items()}
    values |= {
        "EVENT": notification.event,
        "TITLE": notification.shown_title,
        "TEXT": notification.shown_text,
    }
    return {f"SLURMTUI_{name}": value for name, value in values.items()}


def _run(config: CommandConfig, folder: Path, notification: Notification) -> None:
    try:
        # Files, since a pipe would block on a command that reads nothing or leaves a child behind.
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
            stdin.write(f"{json.dumps(notification.as_json())}\n".encode())
            stdin.seek(0)
            process = subprocess.Popen(
                ["/bin/sh", "-c", config.run],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                cwd=folder,
                env=os.environ | variables(notification),
                start_new_session=True,
            )
            _wait(process, config.timeout)
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 300))
            last_stderr = decode(stderr.read(300)).strip().rpartition("\n")[2]
    except OSError as error:
        raise TryLater(
            f"The notification command cannot be started: {error.strerror}", _CHECK_COMMAND
        ) from None
    if code := process.returncode:
        how = f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
        # curl, for one, quotes the address that it was given.
        raise ActionFailed(
            f"The notification command {how}", "" if "://" in last_stderr else last_stderr, _CHECK_COMMAND
        )


def _wait(process: "subprocess.Popen[bytes]", timeout: float) -> None:
    try:
        process.wait(timeout)
    except subprocess.TimeoutExpired:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        hint = "Raise timeout under [notifications.command], or end the command with &."
        raise ActionFailed(f"The notification command timed out after {timeout:g} s", hint=hint) from None


def terminal_escape(notification: Notification, sequence: str, environment: Mapping[str, str]) -> str:
    """Returns the escape sequence that makes the terminal show a desktop notification."""
    text = for_terminal(notification, _guess_sequence(environment) if sequence == "auto" else sequence)
    if "TMUX" in environment:
        # tmux swallows these unless they are wrapped, and allow-passthrough is on.
        return "\x1bPtmux;" + text.replace("\x1b", "\x1b\x1b") + "\x1b\\"
    return text


def _guess_sequence(environment: Mapping[str, str]) -> str:
    term = environment.get("TERM", "")
    if "kitty" in term or "KITTY_WINDOW_ID" in environment:
        return "osc99"
    if term.startswith(("foot", "rxvt")) or {"VTE_VERSION", "KONSOLE_VERSION"} & environment.keys():
        return "osc777"
    return "osc9"


def own_terminal() -> Write | None:
    """Returns a function that writes to stderr, or None if that is not a terminal."""

    def write(text: str) -> None:
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except OSError as error:
            raise TryLater(f"The terminal cannot be written to: {error.strerror}") from None

    return write if sys.stderr.isatty() else None


def configured_channels(workspace: Workspace, terminal: Write | None) -> list[NotificationChannel]:
    """Returns the channels that the config asks for, except the toast, which only the app has."""
    config = workspace.config.notifications
    channels = []
    if terminal and config.terminal:
        sequence = config.terminal.sequence

        async def show(notification: Notification) -> None:
            terminal(terminal_escape(notification, sequence, os.environ))

        channels.append(
            NotificationChannel("terminal", config.events_of(config.terminal), show, max_unbatched=3)
        )
    if terminal and config.bell:

        async def ring(_: Notification) -> None:
            terminal("\a")

        channels.append(NotificationChannel("bell", config.events_of(config.bell), ring, max_unbatched=1))
    if config.webhook:
        from slurmtui.services.notifications.webhook import post

        # Slack allows one message a second.
        events, send = config.events_of(config.webhook), partial(post, config.webhook)
        channels.append(
            NotificationChannel(
                "webhook", events, send, max_unbatched=5, spacing=1, log_text=config.webhook.log_text
            )
        )
    if config.command:
        run = partial(run_command, config.command, workspace.config_path.parent)
        channels.append(NotificationChannel("command", config.events_of(config.command), run))
    return channels
