"""What differs on macOS and Windows. Only `sys.platform` is theirs: neither has run for real."""

import os
import subprocess
import sys

import pytest

from slurmtui.tui.toasts import copy_with_toast

ON_WINDOWS = (
    "import runpy, sys; sys.platform = 'win32'; sys.modules.update(fcntl=None, termios=None, pwd=None)\n"
)


@pytest.mark.parametrize(
    "start",
    [
        "from slurmtui.cli.main import main",
        "runpy.run_module('slurmtui', run_name='__main__')",
        "try: from slurmtui import Client\nexcept ImportError as error: sys.exit(str(error))",
    ],
)
def test_windows_is_pointed_to_wsl_in_one_line(start):
    ended = subprocess.run([sys.executable, "-c", ON_WINDOWS + start], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("\n"), "WSL" in ended.stderr) == (1, 1, True)


async def test_a_mac_copies_with_pbcopy_unless_that_fails_or_is_far_away(offline_laptop, monkeypatch):
    laptop = offline_laptop.configure(here={"scheduler": "process"})
    pasteboard = laptop.folder / "pasteboard"
    laptop.file("pbcopy", f"#!/bin/sh\ncat >{pasteboard}; ! grep -q fail {pasteboard}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{laptop.folder}:{os.environ['PATH']}")
    for name in ("SSH_CONNECTION", "SSH_CLIENT", "SSH_TTY"):
        monkeypatch.delenv(name, raising=False)
    async with laptop.app() as user:
        await user.see("No jobs")
        with monkeypatch.context() as mac:
            mac.setattr(sys, "platform", "darwin")
            copy_with_toast(user.app, "fail", "one")
            await user.see("Sent to the terminal's clipboard: one")
            copy_with_toast(user.app, "größe", "two")
            await user.see("Copied: two")
            mac.setenv("SSH_CONNECTION", "192.0.2.1 5 192.0.2.2 22")
            copy_with_toast(user.app, "far", "three")
            await user.see("Sent to the terminal's clipboard: three")
        assert (pasteboard.read_text(), user.app.clipboard) == ("größe", "far")
