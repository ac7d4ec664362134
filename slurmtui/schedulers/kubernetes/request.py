"""What a submission's options ask of a pod, and the script and command line that run in it."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from msgspec.structs import replace

from slurmtui.base.text import decode
from slurmtui.errors import WrongOption
from slurmtui.model.spec import (
    Environment,
    JobSpec,
    Resources,
)
from slurmtui.model.submission import Submission
from slurmtui.model.sweep import TaskRange
from slurmtui.schedulers.batch_script import (
    TASK_ID,
    portable_interpreter,
    posix_script,
)
from slurmtui.schedulers.kubernetes.config import (
    SECRET_FORM,
    SHARED_MEMORY_FORM,
    VOLUME_FORM,
    is_secret,
    is_shared_memory,
    is_volume,
)
from slurmtui.schedulers.sbatch import request
from slurmtui.schedulers.sbatch.options import (
    WAITING_OPTIONS,
    array_tasks,
    directives,
    expand_node_lists,
    refuse_stray_arguments,
    time_limit,
)
from slurmtui.schedulers.sbatch.request import effective_request
from slurmtui.schedulers.sbatch.resources import ONE_NODE_OPTIONS, needs_of_one_node

_SUPPORTED = ONE_NODE_OPTIONS | {
    *("--job-name", "--time", "--array", "--exclude"),
    *("--image", "--secret", "--volume", "--shared-memory", "--retries", "--hold"),
}

TASKS = "SLURMTUI_TASKS"

# Process 1 gets only the signals that it traps, so without the trap a cancel would take the whole grace time.
_STARTER = f"""\
index=$JOB_COMPLETION_INDEX
for run in ${TASKS}; do
  first=${{run%+*}} count=${{run#*+}}
  [ "$index" -ge "$count" ] || {{ export {TASK_ID}=$((first + index)); break; }}
  index=$((index - count))
done
trap 'trap "" TERM; kill -s TERM 0; wait; exit 143' TERM
script=$1; shift
printf %s "$script" | {{interpreter}} /dev/fd/3 "$@" 3<&0 </dev/null &
wait $!
"""


class PodRequest:
    """A submission's options: sbatch's, and a few for what only a pod has.

    Raises UsageError for an option that is wrong, or that cannot safely be left out.
    """

    def __init__(self, submission: Submission) -> None:
        refuse_stray_arguments(submission.native_options)
        if not is_script(submission):
            submission = replace(submission, script=b"")
        self._arguments = [*directives(decode(submission.script)), *submission.native_options]
        self._options = options = effective_request(submission).values
        if refused := [name for name in WAITING_OPTIONS if name in options and name not in _SUPPORTED]:
            raise WrongOption(
                f"Kubernetes has nothing like {refused[0]}",
                hint="A Job cannot wait for another, or for a time. Submit it when it should start.",
            )
        self.asked = needs_of_one_node(options)
        self.name = options.get("--job-name")
        self.image = options.get("--image")
        self.held = "--hold" in options
        self.exclude = expand_node_lists([options.get("--exclude", "")])
        self.time_limit = time_limit(options.get("--time", "0"))
        ranges, self.max_running = array_tasks(options.get("--array"))
        self.tasks = sorted({number for indexes in ranges for number in indexes})
        self.secrets = self._pairs("--secret", is_secret, f"NAME={SECRET_FORM}")
        self.volumes = self._pairs("--volume", is_volume, f"/path={VOLUME_FORM}")
        self.shared_memory = options.get("--shared-memory")
        retries = options.get("--retries", "0")
        for option, is_valid, form in (
            ("--shared-memory", is_shared_memory(self.shared_memory or ""), SHARED_MEMORY_FORM),
            ("--retries", re.fullmatch("[0-9]{1,4}", retries), "a whole number"),
        ):
            if option in options and not is_valid:
                raise WrongOption(f"{option}={options[option]} cannot be read", hint=f"Write it as {form}.")
        self.retries = int(retries)

    @property
    def is_empty(self) -> bool:
        return not self._options

    @property
    def warnings(self) -> list[str]:
        used = _SUPPORTED if self.asked.gpus else _SUPPORTED - {"--cpus-per-gpu", "--mem-per-gpu"}
        options = [f"{name} {value}".strip() for name, value in self._options.items() if name not in used]
        unused = [option for option in options if option != "--nodes 1"]
        return [f"Not used, as a pod has no such setting: {', '.join(unused)}"] if unused else []

    def _pairs(self, option: str, is_valid: Callable[[str, str], bool], form: str) -> dict[str, str]:
        """Returns the KEY=VALUE pairs of an option that may be repeated."""
        pairs = {}
        for argument, following in pairwise([*self._arguments, ""]):
            name, is_attached, attached = argument.partition("=")
            if name == option:
                key, _, value = (attached if is_attached else following).partition("=")
                if not is_valid(key, value):
                    raise WrongOption(
                        f"A {option} option cannot be read", hint=f"Write it as {option}={form}."
                    )
                pairs[key] = value
        return pairs


def is_script(submission: Submission) -> bool:
    """Whether the submission is a script, and not a manifest."""
    return submission.script.startswith(b"#!")


def with_pod_options(resources: Resources, environment: Environment) -> Resources:
    """Returns the resources with what only a pod has as further options, which `PodRequest` reads back."""
    own = {**resources.scheduler_keys, **environment.scheduler_keys}
    options = [
        ("--image", environment.container),
        ("--shared-memory", own.get("shared_memory")),
        ("--retries", own.get("retries")),
        ("--modules", ",".join(environment.modules)),
        *(("--secret", f"{name}={source}") for name, source in own.get("secrets", {}).items()),
        *(("--volume", f"{mount}={source}") for mount, source in own.get("volumes", {}).items()),
    ]
    return request.with_own_options(resources, options)


def render_script(spec: JobSpec, task_range: TaskRange | None) -> bytes:
    resources = with_pod_options(spec.resources, spec.environment)
    return posix_script(
        spec, request.sbatch_header(replace(spec, resources=resources), task_range), task_range
    )


def command_for(script: str, arguments: Sequence[str]) -> list[str]:
    """Returns the container's command for a script."""
    starter = _STARTER.replace("{interpreter}", portable_interpreter(script))
    return [unexpanded(argument) for argument in ("sh", "-c", starter, "job", script, *arguments)]


def unexpanded(text: str) -> str:
    """Returns the text escaped for Kubernetes, which would replace `$(NAME)` and turn `$$` into `$`."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def runs_of(numbers: Sequence[int]) -> str:
    """Returns task numbers as `_STARTER` reads them: `1+3 7+1` is the tasks 1, 2, 3 and 7."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and sum(runs[-1]) == number:
            runs[-1][1] += 1
        else:
            runs.append([number, 1])
    return " ".join(f"{first}+{count}" for first, count in runs)
