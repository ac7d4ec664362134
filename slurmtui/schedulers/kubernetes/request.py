"""What a submission's options ask of a pod, and the script and command line that run in it."""

import re
import shlex
from collections.abc import Callable, Sequence
from itertools import pairwise

from msgspec.structs import replace

from slurmtui.base.text import decode, encode
from slurmtui.errors import WrongOption
from slurmtui.model.spec import (
    OUT,
    Environment,
    JobSpec,
    Resources,
    names_in,
    out_stem,
    substitute,
    sweep_variables,
)
from slurmtui.model.submission import Submission
from slurmtui.model.sweep import TaskRange
from slurmtui.remote.command import quote
from slurmtui.schedulers.batch_script import activations, quote_for_script, task_folder, task_line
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
from slurmtui.schedulers.sbatch.resources import MEMORY_OPTIONS, needs, parse_memory

_GPU_OPTIONS = ("--gpus", "--gpus-per-node", "--gpus-per-task")
_GPU_COUNT = re.compile(r"(?:[^:,]+:)?[0-9]{1,9}")
_SUPPORTED = frozenset(
    {"--job-name", "--time", "--array", "--cpus-per-task", "--mem", "--mem-per-cpu", "--gres", "--exclude"}
    | {"--image", "--secret", "--volume", "--shared-memory", "--retries", "--hold"}
    | {*_GPU_OPTIONS, "--cpus-per-gpu", "--mem-per-gpu"}
)

JOB_ID, TASK_ID, TASKS = "SLURMTUI_JOB_ID", "SLURMTUI_TASK_ID", "SLURMTUI_TASKS"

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
_BEST_SHELL = '"$(command -v bash || echo sh)"'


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
        self.asked = needs({name: options[name] for name in _SUPPORTED & options.keys()} | {"--nodes": "1"})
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
            ("--cpus-per-task", options.get("--cpus-per-task", "").isdecimal(), "a whole number"),
            ("--mem", self.asked.memory, "16G or 500M"),
            ("--gres", self.asked.gpus is not None, "gpu:2 or gpu:TYPE:2"),
            *((name, _GPU_COUNT.fullmatch(options.get(name, "")), "2 or TYPE:2") for name in _GPU_OPTIONS),
            ("--cpus-per-gpu", options.get("--cpus-per-gpu", "").isdecimal(), "a whole number"),
            *(
                (name, parse_memory(options.get(name, "")) is not None, "16G or 500M")
                for name in MEMORY_OPTIONS[1:]
            ),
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
    native = (*(f"{name}={shlex.quote(str(value))}" for name, value in options if value), *resources.native)
    return replace(resources, native=native)


def render_script(spec: JobSpec, task_range: TaskRange | None) -> bytes:
    """Returns a job file's job as a script for any POSIX shell."""
    environment, resources = spec.environment, with_pod_options(spec.resources, spec.environment)
    lines = ["#!/bin/sh", *request.sbatch_header(replace(spec, resources=resources), task_range)]
    variables: dict[str, str] = {}
    if sweep := spec.sweep:
        lines.append(task_line(TASK_ID, task_range))
        for name, (variable, values, stride) in sweep_variables(sweep, spec.command).items():
            variables[name] = variable
            lines.append(f"set -- {' '.join(map(quote_for_script, values))}")
            lines.append(f"shift $((task / {stride} % {len(values)})); {variable}=$1; set --")
    if OUT in names_in(spec.command):
        variables[OUT] = f"sweep_{OUT}"
        task = task_folder(task_range) if sweep else f"/${TASK_ID}" if resources.array else ""
        lines.append(f'{variables[OUT]}="${{PWD%/}}/{out_stem(spec)}${JOB_ID}{task}"')
        lines.append(f'mkdir -p "${variables[OUT]}" || exit')
    lines += activations(environment)
    return encode("\n".join([*lines, substitute(spec.command, variables).rstrip(), ""]))


def command_for(script: str, arguments: Sequence[str]) -> list[str]:
    """Returns the container's command for a script.

    A shell script gets bash where the image has it, as it would on other schedulers.
    """
    shebang = script.partition("\n")[0].removeprefix("#!").split()
    program, *options = shebang[1:] if shebang[0].endswith("/env") and shebang[1:] else shebang
    is_shell = program.rpartition("/")[2] in ("sh", "bash")
    interpreter = " ".join([_BEST_SHELL, *map(quote, options)] if is_shell else map(quote, shebang))
    starter = _STARTER.replace("{interpreter}", interpreter)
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
