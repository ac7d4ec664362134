"""Running programs to their end."""

import shlex
import subprocess
from pathlib import Path
from typing import Any

# Fixed, so that the caller's virtual environment or version manager never reaches a job.
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
BASE_ENVIRONMENT = {"PATH": PATH, "LANG": "C.UTF-8"}


class SandboxError(Exception):
    """A part of the sandbox failed."""


def execute(*argv: str | Path, input: str | None = None, **options: Any) -> subprocess.CompletedProcess[str]:
    """Run a program with its output captured. `options` go to `subprocess.run`."""
    return subprocess.run(
        argv,
        input=input or "",
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        **{"env": BASE_ENVIRONMENT, "cwd": "/", "timeout": 120, **options},
    )


def output(*argv: str | Path, check: bool = True, **options: Any) -> str:
    """Run a program and return what it printed on stdout."""
    result = execute(*argv, **options)
    if check and result.returncode:
        command = shlex.join(map(str, argv))
        raise SandboxError(f"{command} exited with {result.returncode}: {result.stderr or result.stdout}")
    return result.stdout
