"""Finds and ends every process of one demo. Jobs detach themselves, so no list of children would do."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slurmtui.demo.layout import MARK

# A process may be out of reach, such as one started through sudo.
_SECONDS_TO_TRY = 5


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    marked: bool


def end_processes(root: Path, ancestor: int | None = None) -> None:
    """Kills at once, since whatever a job saved on a gentler signal would be deleted with its folder."""
    read_table = table_from_proc if os.path.exists("/proc/self/stat") else table_from_ps
    deadline = time.monotonic() + _SECONDS_TO_TRY
    while time.monotonic() < deadline and (groups := _groups(list(read_table(root)), ancestor)):
        for group in groups:
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
        time.sleep(0.01)


def table_from_proc(root: Path) -> Iterator[Process]:
    mark = os.fsencode(f"{MARK}={root}")
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            state, parent, group = (folder / "stat").read_bytes().rpartition(b")")[2].split()[:3]
        except (OSError, ValueError):
            continue
        marked = False
        with suppress(OSError):
            marked = mark in (folder / "environ").read_bytes().split(b"\0")
        if state != b"Z":
            yield Process(int(folder.name), int(parent), int(group), marked)


def table_from_ps(root: Path) -> Iterator[Process]:
    argv = ["ps", "axeww", *(f"-o{column}=" for column in ("pid", "ppid", "pgid", "state", "command"))]
    for line in os.fsdecode(subprocess.run(argv, capture_output=True).stdout).split("\n"):
        match line.split(None, 4):
            case [pid, parent, group, state, command] if pid.isdecimal() and not state.startswith("Z"):
                # A Mac may hide the environment of its own shells, so a job's runner is known by its path.
                marked = f" {MARK}={root} " in f"{command} " or command.startswith(f"sh {root}/system/")
                yield Process(int(pid), int(parent), int(group), marked)


def _groups(table: list[Process], ancestor: int | None) -> set[int]:
    """Those of the marked processes, of their descendants, and of the descendants of `ancestor`."""
    ours = {process.pid for process in table if process.marked or process.pid == ancestor}
    while children := {process.pid for process in table if process.parent in ours} - ours:
        ours |= children
    return {process.group for process in table if process.pid in ours} - {0, os.getpgrp()}
