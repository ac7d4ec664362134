"""How a job was launched: its command, its resources, and the commit of its code.

A command can hold a secret, so nothing here goes into a notification.
"""

import re
import shlex

from msgspec import Struct
from msgspec.structs import asdict

from slurmtui.base.text import decode
from slurmtui.model.spec import Resources
from slurmtui.model.submission import Submission

LONGEST_LISTED = 300
"""The most characters of a command that a job's record holds. A workflow tool's can have thousands."""

WRAPPED = re.compile(r"# This script was created by sbatch --wrap\.\n\n(.*)\n", re.DOTALL)


class GitState(Struct, frozen=True, kw_only=True):
    """The state of a git repository at a submit."""

    commit: str
    dirty: bool
    path: str
    """The folder or script in it that was asked about: on the cluster if `runs_in_place`."""
    runs_in_place: bool = False
    """Whether the job uses that working tree itself, so that a rerun gets it as it is then."""


class Launch(Struct, frozen=True, kw_only=True):
    """What is known of how one job was launched."""

    command: str | None = None
    is_partial: bool = False
    """Whether the command may have had arguments that the scheduler does not give."""
    options: str = ""
    """The scheduler's options on the command line."""
    resources: Resources = Resources()
    git: GitState | None = None
    note: str | None = None

    def as_json(self) -> dict[str, object]:
        resources = asdict(self.resources)
        keys = ("cpus", "gpus", "gpu_type", "memory", "time", "nodes", "partition", "account", "qos", "array")
        return {
            "command": self.command,
            "resources": {key: resources[key] for key in keys} | {"options": self.options or None},
            "git": self.git and {"commit": self.git.commit, "dirty": self.git.dirty},
            "note": self.note,
        }


def submitted_command(submission: Submission) -> str:
    """Returns the script's name with its arguments, or the command that sbatch --wrap made it from."""
    if wrapped := WRAPPED.search(decode(submission.script)):
        return wrapped[1]
    return shlex.join((submission.file_name, *submission.arguments))


def listed_command(command: str | None) -> str | None:
    """Returns the command as `Job.command` holds it."""
    if command and len(command) > LONGEST_LISTED:
        return command[: LONGEST_LISTED - 1] + "…"
    return command or None


def fuller_command(first: str | None, second: str | None) -> str | None:
    """Returns the one that says more of the same command. Slurm's queue may lack the arguments."""
    if not first or not second:
        return first or second
    return min(first, second, key=lambda command: (-command.count(" "), len(command), command))
