"""What a script's sbatch options mean on a plain machine, and which of them mean nothing there."""

import posixpath
import re

from msgspec import Struct

from slurmtui.base.text import counted
from slurmtui.errors import WrongOption
from slurmtui.model.launch import submitted_command
from slurmtui.model.submission import Submission
from slurmtui.schedulers.process.record import Description, Template
from slurmtui.schedulers.sbatch.options import (
    WAITING_OPTIONS,
    array_tasks,
    refuse_stray_arguments,
    time_limit,
)
from slurmtui.schedulers.sbatch.request import effective_request

MAX_RUNNING = 1000

_SUPPORTED = ("--job-name", "--time", "--array", "--output", "--error", "--chdir")
_MAX_PADDING = 10


class Machine(Struct, frozen=True):
    """The host that runs the jobs, and the folder of their records."""

    name: str
    cpus: int
    user: str
    jobs_folder: str


class ProcessRequest:
    """A submission's sbatch options, as they apply on a plain machine.

    Raises UsageError for an option that is wrong, or that cannot safely be left out.
    """

    def __init__(self, submission: Submission, machine: Machine) -> None:
        refuse_stray_arguments(submission.native_options)
        self._machine = machine
        self._tag = submission.tag
        self._command = submitted_command(submission)
        self._options = effective_request(submission).values
        if refused := [name for name in WAITING_OPTIONS if name in self._options]:
            raise WrongOption(
                f"{refused[0]} needs a scheduler, and {machine.name} has none",
                hint="A job there starts at once. Remove the option, and submit when it should start.",
            )
        self.name = self._options.get("--job-name") or submission.file_name
        self.workdir = posixpath.normpath(
            posixpath.join(submission.workdir, self._options.get("--chdir", ""))
        )
        self.time_limit = time_limit(self._options.get("--time", "0"))
        self.array, self._cap = array_tasks(self._options.get("--array"))
        self._task_count = sum(map(len, self.array)) if self.array else 1

    @property
    def workers(self) -> int:
        """The number of tasks that run at once."""
        cpus = self._options.get("--cpus-per-task", "")
        default = self._machine.cpus // max(1, int(cpus) if cpus.isdecimal() else 1)
        return max(1, min(self._cap or default, self._task_count, MAX_RUNNING))

    @property
    def warnings(self) -> tuple[str, ...]:
        warnings = []
        if ignored := [
            f"{name} {value}".strip() for name, value in self._options.items() if name not in _SUPPORTED
        ]:
            warnings.append(f"Not enforced, as this machine has no scheduler: {', '.join(ignored)}")
        if self.workers < min(self._cap or self._task_count, self._task_count):
            reason = "the most allowed" if self._cap else f"for {counted(self._machine.cpus, 'CPU')}"
            fix = "" if self._cap else "; max_running or --array=...%N changes that"
            warnings.append(f"Runs {counted(self.workers, 'task')} at a time, {reason}{fix}")
        return tuple(warnings)

    def describe(self, job_id: str) -> Description:
        # With the machine's name, because machines that share a home folder each count from 1.
        stdout = self._options.get("--output") or "job-%j.%N.out"
        return Description(
            name=self.name,
            user=self._machine.user,
            machine=self._machine.name,
            workdir=self.workdir,
            stdout=self._template(stdout, job_id),
            stderr=self._template(self._options.get("--error") or stdout, job_id),
            time_limit=self.time_limit,
            array=tuple((tasks.start, tasks[-1], tasks.step) for tasks in self.array) or None,
            tag=self._tag,
            command=self._command,
            records_every_start=True,
        )

    def _template(self, pattern: str, job_id: str) -> Template:
        texts = {"x": self.name.replace("/", "_"), "u": self._machine.user, "N": self._machine.name, "%": "%"}
        parts: list[str | int] = [] if pattern.startswith("/") else [f"{self.workdir.rstrip('/')}/"]
        for literal, digits, letter in re.findall(r"([^%]+|%(?![0-9]{0,9}[jJAaxuN%]))|%([0-9]*)(.)", pattern):
            width = min(int(digits or 0), _MAX_PADDING)
            if literal or letter in texts:
                parts.append(literal or texts[letter])
            elif letter == "a":
                parts.append(width)
            else:
                # A task has no number of its own, so its %j is its whole id.
                parts += [job_id.zfill(width), *(("_", 0) if self.array and letter != "A" else ())]
        return tuple(parts)
