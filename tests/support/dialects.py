"""How the contract tests say one thing to each scheduler, and what each truly lacks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from tests.support.twins import NAME


class Lack(Enum):
    """The contract tests then check that it is refused or said."""

    FREE_NAMES = auto()
    """An awkward name is changed, with a warning that holds the new one."""
    LOG_FILES = auto()
    """Its logs are not files, and both streams are in one."""
    TASK_CHANGES = auto()
    """One task of an array cannot be changed alone."""
    PROMPT_OUTCOMES = auto()
    """A job is unknown for a moment between leaving the queue and reaching accounting."""
    OWNERS = auto()
    """A job does not belong to the account that is logged in."""
    SHARED_FILES = auto()
    """A job runs in a copy of its folder, so it sees no later change there."""
    EXACT_SIZES = auto()
    """A job gets a whole machine, which may have more than it asked for."""


@dataclass(frozen=True, kw_only=True)
class Dialect:
    task_index: str
    """The variable that holds a task's index."""
    first_task: int = 0
    """The lowest index that an array may have."""
    options: Callable[[str | None, int | None, str | None], Sequence[str]] | None = None
    """Native options for a name, seconds and an array such as `1-5%2`. With None, job files say these."""
    log_header: str = ""
    """Script lines that send stdout to `log_name`, and stderr to another file."""
    log_name: Callable[[str], str] = str
    """For the job `job.sh` with this id."""
    refused_options: Sequence[Sequence[str]] = ()
    """A wrong time and a wrong array, in its own syntax."""
    not_granted: Sequence[str] = ()
    """Phrases in the warnings for 2 GPUs, 4 CPUs and 1 GiB, where a job does not get them."""
    lacks: frozenset[Lack] = frozenset()
    defaults: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """Tables that every job file needs here."""
    awkward_name: str = NAME


def _sbatch_options(name, seconds, array):
    time = seconds and (seconds // 60 if seconds % 60 == 0 else f"{seconds // 60}:{seconds % 60:02}")
    options = {"--job-name": name, "--time": time, "--array": array}
    return [f"{option}={value}" for option, value in options.items() if value]


def _qsub_options(name, seconds, array):
    tasks, _, cap = (array or "").partition("%")
    options = {"-N": name, "-l": seconds and f"h_rt={seconds}", "-t": tasks, "-tc": cap}
    return [word for option, value in options.items() if value for word in (option, value)]


SBATCH = Dialect(
    task_index="SLURM_ARRAY_TASK_ID",
    options=_sbatch_options,
    log_header='#SBATCH -o "my logs-%x-%4j.out"\n#SBATCH --error=errors\n',
    log_name=lambda job_id: f"my logs-job.sh-{job_id:0>4}.out",
    refused_options=(["--time=soon"], ["--array=9-1"]),
    not_granted=("gpu:2", "cpus", "1024M"),
)

QSUB = Dialect(
    task_index="SGE_TASK_ID",
    first_task=1,
    options=_qsub_options,
    log_header='#$ -o "my-logs-$JOB_NAME-$JOB_ID.out"\n#$ -e errors\n',
    log_name=lambda job_id: f"my-logs-job.sh-{job_id}.out",
    refused_options=(["-l", "h_rt=soon"], ["-t", "0-9"]),
    lacks=frozenset({Lack.FREE_NAMES, Lack.PROMPT_OUTCOMES}),
    # What qsub takes of the others' name.
    awkward_name="train|a<&x",
)
