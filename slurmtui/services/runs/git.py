"""Asks git on this machine which commit a launch's code is at, and what that commit holds."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from slurmtui.model.launch import GitState
from slurmtui.services.runs.code_files import run_git

# A submit waits for it, and goes on without the commit.
_TIMEOUT = 10


def git_state(path: Path, *, is_uploaded: bool) -> GitState | None:
    """Returns the state of the repository that tracks this folder or script, if any does.

    In a folder that `is_uploaded` new files count as changes. Elsewhere they may be the jobs' own output.
    """
    folder, name = (path, ".") if os.path.isdir(path) else (path.parent, path.name)
    if not any(os.path.exists(above / ".git") for above in (folder, *folder.parents)):
        return None
    commit = _output(folder, "rev-parse", "--verify", "HEAD")
    if not commit or not _output(folder, "--literal-pathspecs", "ls-files", "--", name):
        return None
    scope = ("--untracked-files=normal", "--", ".") if is_uploaded else ("--untracked-files=no",)
    if (changes := _output(folder, "--no-optional-locks", "status", "--porcelain", *scope)) is None:
        return None
    return GitState(commit=commit.decode().strip(), dirty=bool(changes), path=str(path))


def committed_file(folder: Path, commit: str, name: str) -> bytes | None:
    """Returns a file of the folder as the commit has it, or None if git cannot say."""
    return _output(folder, "cat-file", "blob", "--", f"{commit}:./{name}")


def _output(folder: Path, *arguments: str) -> bytes | None:
    with suppress(OSError, subprocess.TimeoutExpired):
        result = run_git(folder, arguments, _TIMEOUT)
        return None if result.returncode else result.stdout
    return None
