"""Runs the person's command for a notice. The notice is in its environment and on stdin, never in it."""

import asyncio
import json
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from slurmtui.base.text import decode, printable
from slurmtui.config.schema import CommandConfig
from slurmtui.errors import ActionFailed
from slurmtui.model.notification import Notice, shortened
from slurmtui.services.notifying.channel import TryLater

_CHECK_COMMAND = "Check run under [notifications.command], then run `slurmtui watch --test`."
_OF_THE_JOB = {"CLUSTER": "cluster", "JOB_ID": "id", "JOB_NAME": "name", "JOB_STATE": "state"}


async def run_command(config: CommandConfig, folder: Path, notice: Notice) -> None:
    # In a thread and not by asyncio, which would end the command when slurmtui quits.
    await asyncio.to_thread(_run, config, folder, notice)


def variables(notice: Notice) -> dict[str, str]:
    """People's commands read these: add, but never rename or remove."""
    job = notice.job or {}
    values = {name: shortened(printable(job.get(field, "")), 1024) for name, field in _OF_THE_JOB.items()}
    values |= {"EVENT": notice.event, "TITLE": notice.shown_title, "TEXT": notice.shown_text}
    return {f"SLURMTUI_{name}": value for name, value in values.items()}


def _run(config: CommandConfig, folder: Path, notice: Notice) -> None:
    try:
        # Files, since a pipe would block on a command that reads nothing or leaves a child behind.
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as complaints:
            given.write(f"{json.dumps(notice.as_json())}\n".encode())
            given.seek(0)
            process = subprocess.Popen(
                ["/bin/sh", "-c", config.run],
                stdin=given,
                stdout=subprocess.DEVNULL,
                stderr=complaints,
                cwd=folder,
                env=os.environ | variables(notice),
                start_new_session=True,
            )
            _wait(process, config.timeout)
            complaints.seek(max(0, complaints.seek(0, os.SEEK_END) - 300))
            last_words = decode(complaints.read(300)).strip().rpartition("\n")[2]
    except OSError as error:
        raise TryLater(
            f"The notification command cannot be started: {error.strerror}", _CHECK_COMMAND
        ) from None
    if code := process.returncode:
        how = f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
        # curl, for one, quotes the address that it was given.
        raise ActionFailed(
            f"The notification command {how}", "" if "://" in last_words else last_words, _CHECK_COMMAND
        )


def _wait(process: "subprocess.Popen[bytes]", timeout: float) -> None:
    try:
        process.wait(timeout)
    except subprocess.TimeoutExpired:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        hint = "Raise timeout under [notifications.command], or end the command with &."
        raise ActionFailed(f"The notification command was ended after {timeout:g} s", hint=hint) from None
