"""What a script's sbatch options mean on a plain machine, and which of them mean nothing there."""

import posixpath
import re

from msgspec import Struct

from slurmtui.base.text import counted
from slurmtui.errors import WrongOption
from slurmtui.model.launch import submitted_command
from slurmtui.model.submission import Submission
from slurmtui.schedulers.process.config import MAX_RUNNING, ProcessConfig
from slurmtui.schedulers.process.gpus import Gpus
from slurmtui.schedulers.process.record import Description, Template
from slurmtui.schedulers.sbatch.options import (
    WAITING_OPTIONS,
    array_tasks,
    refuse_stray_arguments,
    time_limit,
)
from slurmtui.schedulers.sbatch.request import effective_request
from slurmtui.schedulers.sbatch.resources import GPU_OPTIONS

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

    def __init__(
        self, submission: Submission, machine: Machine, config: ProcessConfig, gpus: Gpus, gpu_count: int
    ) -> None:
        refuse_stray_arguments(submission.native_options)
        self._machine = machine
        self.config, self.gpus = config, gpus
        self.gpu_count = gpu_count if gpus.ids else 0
        """How many GPUs each task is given. On a machine with none, a job runs without."""
        if self.gpu_count > len(gpus.ids):
            raise WrongOption(
                f"It asks for {gpu_count} GPUs, and {machine.name} offers {len(gpus.ids)}",
                hint="Ask for fewer" + (", or add to gpu_ids in the config." if config.gpu_ids else "."),
            )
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
        return max(1, min(self._task_count, *(limit for limit, _ in self._limits)))

    @property
    def capacity(self) -> int:
        """The number of such tasks that the machine has room for."""
        room = self._by_gpus if self.gpu_count else max(1, self._by_cpus)
        return min(room, self.config.max_running or MAX_RUNNING)

    @property
    def _by_gpus(self) -> int:
        return len(self.gpus.ids) * self.config.tasks_per_gpu // self.gpu_count

    @property
    def _by_cpus(self) -> int:
        cpus = self._options.get("--cpus-per-task", "")
        return self._machine.cpus // max(1, int(cpus) if cpus.isdecimal() else 1)

    @property
    def _limits(self) -> list[tuple[int, str]]:
        """Each bound on the tasks that run at once, with its reason for a warning."""
        limits = [(self._cap, "")] if self._cap else []
        if self.gpu_count:
            limits.append((self._by_gpus, f"for {counted(len(self.gpus.ids), 'GPU')}"))
        elif not self._cap:
            reason = f"for {counted(self._machine.cpus, 'CPU')}; max_running or --array=...%N changes that"
            limits.append((self._by_cpus, reason))
        if self.config.max_running:
            limits.append((self.config.max_running, "by max_running in the config"))
        return [*limits, (MAX_RUNNING, "the most allowed")]

    @property
    def warnings(self) -> tuple[str, ...]:
        warnings = []
        enforced = (*_SUPPORTED, *((*GPU_OPTIONS, "--gres") if self.gpu_count else ()))
        if ignored := [
            f"{name} {value}".strip() for name, value in self._options.items() if name not in enforced
        ]:
            warnings.append(f"Not enforced, as this machine has no scheduler: {', '.join(ignored)}")
        if self.gpus.failure:
            warnings.append(f"nvidia-smi fails on {self._machine.name}: {self.gpus.failure}")
        if self.workers < min(self._cap or self._task_count, self._task_count):
            warnings.append(f"Runs {counted(self.workers, 'task')} at a time, {min(self._limits)[1]}")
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
            gpus=self.gpu_count or None,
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
