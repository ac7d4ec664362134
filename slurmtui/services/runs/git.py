"""Asks git which commit a launch's code is at, and what that commit holds."""

import asyncio
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from slurmtui.errors import SlurmtuiError
from slurmtui.model.launch import GitState
from slurmtui.remote.command import Command, script
from slurmtui.services.cluster import Cluster
from slurmtui.services.runs.code_files import run_git

# A submit waits for it, and goes on without the commit.
_TIMEOUT = 5

# $1 must be tracked, and the rest are for `git status`. Without a repository git is not even started,
# as a Mac would offer to install it.
_STATE = """
top=$PWD
until [ -e "$top/.git" ]; do [ -n "$top" ] || exit 0; top=${top%/*}; done
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR
ask() { GIT_OPTIONAL_LOCKS=0 git -c core.fsmonitor= --literal-pathspecs "$@"; }
[ -n "$(ask ls-files -- "$1" | head -n 1)" ] || exit 0
shift
commit=$(ask rev-parse --verify HEAD) && changes=$(ask status --porcelain "$@") || exit 0
echo "$commit ${changes:+dirty}"
"""
# Where jobs run, a new file may be their output.
_TRACKED_ONLY = ("-uno",)
_ALL_IN_THE_FOLDER = ("-unormal", "--", ".")


async def local_state(path: str, *, is_uploaded: bool = False) -> GitState | None:
    """Returns the state of the repository on this machine that tracks a folder or script, if any does."""

    def ask() -> bytes:
        folder, name = (path, ".") if os.path.isdir(path) else os.path.split(path)
        argv = script("git-state", _STATE, name, *(_ALL_IN_THE_FOLDER if is_uploaded else _TRACKED_ONLY))
        return subprocess.run(argv, cwd=folder, input=b"", capture_output=True, timeout=_TIMEOUT).stdout

    path = os.path.abspath(path)
    with suppress(OSError, subprocess.TimeoutExpired):
        return _parse(await asyncio.to_thread(ask), path, runs_in_place=False)
    return None


async def workdir_state(cluster: Cluster, workdir: str) -> GitState | None:
    """Returns the state of the repository on a cluster that a job runs in, if it does."""
    command = Command(script("git-state", _STATE, ".", *_TRACKED_ONLY), cwd=workdir, timeout=_TIMEOUT)
    with suppress(SlurmtuiError):
        return _parse((await cluster.host.run(command)).stdout, workdir, runs_in_place=True)
    return None


def _parse(output: bytes, path: str, *, runs_in_place: bool) -> GitState | None:
    if not (found := re.fullmatch(rb"([0-9a-f]{40,64}) (dirty)?\n", output)):
        return None
    return GitState(commit=found[1].decode(), dirty=bool(found[2]), path=path, runs_in_place=runs_in_place)


def committed_file(folder: Path, commit: str, name: str) -> bytes | None:
    """Returns a file of a local folder as the commit has it, or None if git cannot say."""
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        result = run_git(folder, ("cat-file", "blob", "--", f"{commit}:./{name}"), _TIMEOUT)
        return None if result.returncode else result.stdout
    return None
