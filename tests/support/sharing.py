"""A laptop whose user types one-time codes, and the processes that it leaves behind."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.sandbox import wait_until


class Typist:
    """An SSH_ASKPASS that answers with fresh codes, and counts them."""

    def __init__(self, sandbox, folder):
        self._asked = folder / "asked"
        self._asked.touch()
        (folder / "codes").write_text("".join(f"{sandbox.next_code()}\n" for _ in range(4)))
        program = folder / "askpass"
        program.write_text(f'#!/bin/sh\ncd "{folder}"; echo "$1" >>asked; sed -n "$(wc -l <asked)p" codes\n')
        program.chmod(0o755)
        self.env = {"SSH_ASKPASS": str(program)}

    @property
    def codes(self):
        return self._asked.read_text().count("\n")


def _read(pid, name):
    with suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_bytes()
    return b""


def processes_here():
    """Returns the ids of this test's slurmtui processes, apart from forks of the warm interpreter."""
    mark = f"SLURMTUI_SOCKET_DIR={os.environ['SLURMTUI_SOCKET_DIR']}\0".encode()
    pids = filter(str.isdigit, os.listdir("/proc"))
    return [
        int(pid) for pid in pids if b"\0slurmtui\0" in _read(pid, "cmdline") and mark in _read(pid, "environ")
    ]


def processes_of(user):
    """Returns the command lines of the user's living processes on the cluster."""
    listed = subprocess.run(["ps", "-u", user.name, "-o", "stat=,args="], capture_output=True, text=True)
    return [line for line in listed.stdout.splitlines() if not line.startswith("Z")]


def sockets():
    return sorted(Path(os.environ["SLURMTUI_SOCKET_DIR"]).iterdir())


def log_in(laptop, *options, env=None):
    """Runs `login`, and returns the id of the process that holds it."""
    laptop.run("login", *options, env=env, fresh=True)
    return holder(laptop)


def holder(laptop):
    return int(re.search(r"held .*\(process (\d+)\)", laptop.run("doctor").stdout)[1])


def wait_until_nothing_runs():
    wait_until(lambda: not processes_here(), what="every slurmtui to end")


@pytest.fixture
def typist(sandbox, tmp_path):
    """Also ends what the test has left in the background."""
    yield Typist(sandbox, tmp_path)
    for pid in processes_here():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
