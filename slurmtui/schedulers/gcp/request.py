"""What a submission's options ask of Batch, and the most that it can cost."""

import hashlib
import posixpath
import re

from msgspec.structs import replace

from slurmtui.base.text import counted, decode, encode
from slurmtui.base.units import format_duration
from slurmtui.errors import WrongOption, WrongWorkdir
from slurmtui.model.spec import Environment, JobSpec, Resources
from slurmtui.model.submission import Submission
from slurmtui.model.sweep import TaskRange
from slurmtui.schedulers.batch_script import posix_script
from slurmtui.schedulers.gcp.config import DISK_FORM, disk_size
from slurmtui.schedulers.gcp.machines import choose_machine
from slurmtui.schedulers.sbatch.options import (
    WAITING_OPTIONS,
    array_tasks,
    refuse_stray_arguments,
    time_limit,
)
from slurmtui.schedulers.sbatch.request import effective_request, sbatch_header, with_own_options
from slurmtui.schedulers.sbatch.resources import ONE_NODE_OPTIONS, needs_of_one_node

DEFAULT_TIME_LIMIT = 3600
DEFAULT_AT_ONCE = 10
DEFAULT_RESTARTS = 3

# Batch's own limits.
LONGEST_RUN = 14 * 86400
_MOST_AT_ONCE = 5000
_MOST_RESTARTS = 10

_SUPPORTED = ONE_NODE_OPTIONS | {
    *("--job-name", "--time", "--array"),
    *("--image", "--requirements", "--spot", "--max-restarts", "--machine-type", "--disk"),
}


class VmRequest:
    """A submission's options: sbatch's, and a few for what only a VM has.

    Raises UsageError for an option that is wrong, or that cannot safely be left out.
    """

    def __init__(self, submission: Submission) -> None:
        refuse_stray_arguments(submission.native_options)
        self.submission = submission
        self._options = options = effective_request(submission).values
        if refused := [name for name in WAITING_OPTIONS if name in options]:
            raise WrongOption(
                f"Google Cloud has nothing like {refused[0]}",
                hint="A job there cannot wait for another, or for a time. Submit it when it should start.",
            )
        if submission.workdir == "/":
            raise WrongWorkdir(
                "A job cannot run in the top of the bucket, which each VM would download whole",
                hint="Name a folder in it, or none to get a new one.",
            )
        self.name = options.get("--job-name") or submission.file_name
        self.asked = needs_of_one_node(options)
        self.spot = _is_spot(options.get("--spot", "no"))
        self.machine = choose_machine(self.asked, options.get("--machine-type"), spot=self.spot)
        self.time_limit = _time_limit(options.get("--time"))
        self.tasks, cap = array_tasks(options.get("--array"))
        self.task_count = len({index for indexes in self.tasks for index in indexes}) or 1
        self.at_once = min(self.task_count, cap or DEFAULT_AT_ONCE, _MOST_AT_ONCE)
        self.image = _image(options.get("--image"))
        self.requirements = options.get("--requirements")
        if not (disk := disk_size(options.get("--disk", "50G"))):
            raise WrongOption(f"--disk={options['--disk']} cannot be used", hint=f"Give {DISK_FORM}.")
        self.disk = disk
        restarts = options.get("--max-restarts", str(DEFAULT_RESTARTS))
        if not re.fullmatch("[0-9]{1,9}", restarts):
            raise WrongOption(f"--max-restarts={restarts} cannot be read", hint="Write it as a whole number.")
        self._wanted_restarts = int(restarts)
        self.restarts = min(self._wanted_restarts, _MOST_RESTARTS) if self.spot else 0

    @property
    def job_id(self) -> str:
        """The same for each try of one submit. Batch refuses an id that is taken, and so a second job."""
        word = re.sub("[^a-z0-9]+", "-", self.name.lower().removesuffix(".sh"))
        word = re.sub("^[^a-z]+", "", word)[:16].rstrip("-")
        return f"{word or 'job'}-{hashlib.sha256(encode(self.submission.tag)).hexdigest()[:6]}"

    @property
    def cost(self) -> str:
        hours = self.task_count * (1 + self.restarts) * self.time_limit / 3600
        tasks = f"{self.task_count:,} tasks, {self.at_once:,} at once" if self.task_count > 1 else "1 VM"
        limit = format_duration(self.time_limit) + ("" if "--time" in self._options else " (the default)")
        restarts = f", up to {counted(self.restarts, 'restart')}" if self.restarts else ""
        amount = f"{-(-round(hours * 100, 6) // 1) / 100:,.2f}".rstrip("0").rstrip(".")
        return (
            f"{'Spot ' * self.spot}{self.machine}, {self.disk:,} GB disk\n"
            f"{tasks}, time limit {limit}{restarts}\n"
            f"At most {amount} VM-hour{'s' * (amount != '1')}, and a few minutes to start each VM"
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        options = (
            f"{name} {value}".strip() for name, value in self._options.items() if name not in _SUPPORTED
        )
        unused = [option for option in options if option != "--nodes 1"]
        warnings = [f"Not used, as a task gets one new VM: {', '.join(unused)}"] if unused else []
        script = re.sub(r"(?m)^\s*#.*", "", decode(self.submission.script))
        if of_slurm := set(re.findall(r"\bsrun\b|\bSLURM_(?!ARRAY_TASK_ID)[A-Z_]+", script)):
            warnings.append(f"A VM has no Slurm, and so no {', '.join(sorted(of_slurm))}")
        if "--max-restarts" in self._options and self._wanted_restarts:
            what = f"only after a preemption, up to {counted(self.restarts, 'time')}"
            warnings.append(
                f"A task restarts {what if self.spot else 'only with spot'}, and never after its time limit"
            )
        if -(-self.task_count // self.at_once) * self.time_limit > LONGEST_RUN:
            warnings.append("Batch ends a job after 14 days, which these tasks may take. Run more at once")
        return tuple(warnings)


def _is_spot(text: str) -> bool:
    if text.lower() not in ("", "yes", "true", "no", "false"):
        raise WrongOption(f"--spot={text} cannot be read", hint="Write it as --spot or --spot=no.")
    return text.lower() in ("", "yes", "true")


def _time_limit(text: str | None) -> int:
    seconds = DEFAULT_TIME_LIMIT if text is None else time_limit(text)
    if not seconds or seconds > LONGEST_RUN:
        raise WrongOption(
            f"--time={text} is not a time limit of up to 14 days",
            hint="Every job on Google Cloud needs one, as a VM is paid for until it ends.",
        )
    return seconds


def _image(text: str | None) -> str | None:
    if not text:
        return None
    image = text.removeprefix("docker://")
    if not re.fullmatch(r"\w[\w.:/@-]*", image) or "://" in image or image.endswith((".sif", ".simg")):
        raise WrongOption(
            f"The container {text} is not an image in a registry",
            hint="Name one such as docker://python:3.12, which Apptainer can run too.",
        )
    return image


def with_vm_options(resources: Resources, environment: Environment) -> Resources:
    """Returns the resources with what only a VM has as further options, which `VmRequest` reads back."""
    own = {**resources.scheduler_keys, **environment.scheduler_keys}
    restarts = resources.max_restarts
    options = [
        ("--image", environment.container),
        ("--requirements", own.get("requirements") and posixpath.normpath(own["requirements"])),
        ("--spot", own.get("spot") and "yes"),
        ("--max-restarts", None if restarts is None else str(restarts)),
        ("--machine-type", own.get("machine_type")),
        ("--disk", own.get("disk")),
        ("--modules", ",".join(environment.modules)),
        ("--conda", environment.conda),
        ("--venv", environment.venv),
    ]
    return with_own_options(resources, options)


def render_script(spec: JobSpec, task_range: TaskRange | None) -> bytes:
    """Returns a job file's job as a script."""
    environment = spec.environment
    # Only an image can have them. Elsewhere they become options, to be named as unused.
    bare = replace(environment, conda=None, venv=None)
    in_image = environment.container and "requirements" not in environment.scheduler_keys
    resources = with_vm_options(spec.resources, bare if in_image else environment)
    header = sbatch_header(replace(spec, resources=resources), task_range)
    return posix_script(spec if in_image else replace(spec, environment=bare), header, task_range)
