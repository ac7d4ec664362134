"""Makes the demo's folders, starts its server, and removes them all when its own stdin ends.

That happens however the app ends, even by SIGKILL. Run as `python -m slurmtui.demo.janitor TEMP`.
"""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slurmtui.demo.layout import MARK, Layout

# A process may be out of reach, such as one started through sudo.
_SECONDS_TO_TRY = 5
_PR_SET_CHILD_SUBREAPER = 36


class Process(NamedTuple):
    """A row of the process table. `marked` is whether it is known to be the demo's, as by `MARK`."""

    pid: int
    parent: int
    group: int
    marked: bool


def end_processes(root: Path, ancestor: int | None = None) -> None:
    """Kills every process of one demo. Jobs detach themselves, so no list of children would do.

    It uses SIGKILL, since whatever a job saved on a gentler signal would be deleted with its folder.
    """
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
    """Returns the process groups of the marked processes, of `ancestor`, and of their descendants."""
    ours = {process.pid for process in table if process.marked or process.pid == ancestor}
    while children := {process.pid for process in table if process.parent in ours} - ours:
        ours |= children
    return {process.group for process in table if process.pid in ours} - {0, os.getpgrp()}


def main(temp: str) -> None:
    # A signal meant for the whole demo ends the app, and so comes back as the end of stdin.
    # Not SIG_IGN, which jobs would inherit.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    _adopt_orphans()
    root = Path(tempfile.mkdtemp(prefix="slurmtui-demo-", dir=temp))
    downloads = Path(tempfile.mkdtemp(prefix="slurmtui-downloads-", dir=temp))
    try:
        with suppress(BrokenPipeError):
            os.write(1, f"{json.dumps([str(root), str(downloads)])}\n".encode())
        with Layout(root).server_log.open("wb") as log:
            subprocess.Popen(
                [sys.executable, "-m", "slurmtui.demo.server", root],
                stdin=subprocess.DEVNULL,
                stderr=log,
                # Importing asyncssh can run gcc to look for libraries, and a killed gcc leaves files.
                env=os.environ | {MARK: str(root), "TMPDIR": str(root)},
                start_new_session=True,
            )
        # The server alone holds stdout now, so the app learns of it if the server dies.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        signal.signal(signal.SIGCHLD, _reap)
        sys.stdin.buffer.read()
    finally:
        clean_up(root, downloads, os.getpid())
        _reap()


def clean_up(root: Path, downloads: Path, ancestor: int | None = None) -> None:
    """Kills the demo's processes and removes its folders, apart from finished downloads."""
    end_processes(root, ancestor)
    _remove(root)
    if not _keep_whole_files(downloads):
        _remove(downloads)
        return
    with suppress(OSError):
        os.write(2, os.fsencode(f"Your downloads are kept in {downloads}\n"))


def _adopt_orphans() -> None:
    """Becomes a subreaper on Linux, so even a daemon that drops its environment stays our descendant."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _reap(*_: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _keep_whole_files(downloads: Path) -> bool:
    """Removes partial downloads, which a killed app leaves behind. Returns whether any file is left."""
    for partial in list(downloads.rglob(".slurmtui-*.part")):
        with suppress(OSError):
            partial.unlink()
    return any(files for _, _, files in os.walk(downloads))


def _remove(folder: Path) -> None:
    # A job may have made a folder read-only.
    for parent, children, _ in os.walk(folder):
        for child in (Path(parent, name) for name in children):
            with suppress(OSError):
                if not child.is_symlink():
                    child.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
