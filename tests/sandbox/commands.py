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
    options = {"env": BASE_ENVIRONMENT, "cwd": "/", "timeout": 120, **options}
    # Not text mode, which would turn the \r of a progress bar into \n.
    result = subprocess.run(argv, input=(input or "").encode(), capture_output=True, **options)
    stdout, stderr = (data.decode(errors="replace") for data in (result.stdout, result.stderr))
    return subprocess.CompletedProcess(argv, result.returncode, stdout, stderr)


def output(*argv: str | Path, check: bool = True, **options: Any) -> str:
    """Run a program and return what it printed on stdout."""
    result = execute(*argv, **options)
    if check and result.returncode:
        command = shlex.join(map(str, argv))
        raise SandboxError(f"{command} exited with {result.returncode}: {result.stderr or result.stdout}")
    return result.stdout
